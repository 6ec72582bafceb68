/* Sums over a warp, a block and a grid. Their order is fixed, so results repeat to the bit. */
#pragma once

#include "kernels/backends/cuda/layout.cuh"

namespace pd
{

constexpr unsigned whole_warp = 0xffffffff;

/* Every lane gets the sum over its aligned group of `width` lanes. */
template <int width = warp_threads>
__device__ __forceinline__ float lane_sum(float value)
{
#pragma unroll
    for (int step = width / 2; step > 0; step /= 2)
        value += __shfl_xor_sync(whole_warp, value, step);
    return value;
}

__device__ __forceinline__ int warp_count(int count)
{
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(whole_warp, count);
#else
    return int(lane_sum(float(count)));
#endif
}

/* Sums `count` values over an aligned group of lanes. Each step halves what a lane keeps, so lane l of the group ends
 * with count / lanes sums, from l count / lanes on. */
template <int count, int lanes>
__device__ __forceinline__ void scatter_sums(float *values)
{
    const bool upper = threadIdx.x & lanes / 2;
#pragma unroll
    for (int i = 0; i < count / 2; i++) {
        const float kept = upper ? values[count / 2 + i] : values[i], given = upper ? values[i] : values[count / 2 + i];
        values[i] = kept + __shfl_xor_sync(whole_warp, given, lanes / 2);
    }
    if constexpr (lanes > 2)
        scatter_sums<count / 2, lanes / 2>(values);
}

/* Thread i < count gets the block's sum of values[i]. */
template <int threads, int count>
__device__ __forceinline__ float block_sums(const float (&values)[count])
{
    __shared__ float by_warp[threads / warp_threads][count];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < count; i++) {
        const float sum = lane_sum(values[i]);
        if (threadIdx.x % warp_threads == 0)
            by_warp[threadIdx.x / warp_threads][i] = sum;
    }
    __syncthreads();
    float sum = 0;
    if (threadIdx.x < count)
        for (int warp = 0; warp < threads / warp_threads; warp++)
            sum += by_warp[warp][threadIdx.x];
    return sum;
}

/* The Gram matrix's triangle, and the two informed sums. */
inline int gram_sums(int parameters)
{
    return pd_triangle(parameters, 0) + 2;
}

} // namespace pd
