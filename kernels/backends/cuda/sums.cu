/* The last step of a sum over the grid. */
#include "kernels/backends/cuda/sums.cuh"

#include "kernels/backends/cuda/cells.cuh"

namespace pd
{

constexpr int posting_threads = 512, posting_warps = posting_threads / warp_threads;

/* Layout: a lane a sum, and a warp for each share of the blocks. */
static __global__ void __launch_bounds__(posting_threads)
    post_sums_kernel(const float *d_partials, int blocks, int count, Letter *mailbox, int first_word,
                     const unsigned long long *d_call)
{
    __shared__ float by_warp[posting_warps][warp_threads];
    const int lane = threadIdx.x % warp_threads, warp = threadIdx.x / warp_threads,
              i = blockIdx.x * warp_threads + lane;
    await_previous_kernel();
    const unsigned long long call = *d_call;

    constexpr int in_flight = 9;
    float sum = 0;
    for (int first = warp; first < blocks && i < count; first += in_flight * posting_warps) {
#pragma unroll
        for (int k = 0; k < in_flight; k++) {
            const int block = first + k * posting_warps;
            sum += block < blocks ? d_partials[block * count + i] : 0;
        }
    }
    by_warp[warp][lane] = sum;
    __syncthreads();
    if (warp == 0 && i < count) {
        for (int other = 1; other < posting_warps; other++)
            sum += by_warp[other][lane];
        post(mailbox, first_word + i, sum, call);
    }
}

cudaError_t launch_posting_of_sums(const Gpu &gpu, const float *d_partials, int count, int first_word)
{
    return gpu.chain(post_sums_kernel, groups_of(count, warp_threads), posting_threads, 0, d_partials,
                     gpu.multiprocessors, count, gpu.arrays.mailbox, first_word, gpu.arrays.d_call);
}

} // namespace pd
