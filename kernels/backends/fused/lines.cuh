/* A block's lines in shared memory, and their transforms: a warp a line. */
#pragma once

#include "kernels/backends/fused/dft.cuh"
#include "kernels/backends/fused/fused.cuh"
#include "kernels/math/lengths.h"

namespace pd
{

constexpr int pipeline_threads = 384;
constexpr int line_count = 4;

/* Between the passes a line is padded, so that neither meets a bank twice. */
static __shared__ pd_complex lines[line_count][PD_MAX_LENGTH + warp_threads];

template <int a, int b>
__device__ __forceinline__ void transform_line_as(pd_complex *line, float flip, const pd_complex *d_turns)
{
    /* Spare lanes repeat the last one's work, so that only the stores diverge. */
    const int lane = threadIdx.x % warp_threads, t = min(lane, b - 1), s = min(lane, a - 1);
    pd_complex first[a], second[b];
#pragma unroll
    for (int e = 0; e < a; e++)
        first[e] = pd_cx(line[t + b * e].re, flip * line[t + b * e].im);
    first_pass<a, -1>(first, t, d_turns);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < a; i++)
        if (lane < b)
            line[i * (b + 1) + t] = first[i];
    __syncwarp();
#pragma unroll
    for (int i = 0; i < b; i++)
        second[i] = line[s * (b + 1) + i];
    dft<b, -1>(second);
    __syncwarp();
#pragma unroll
    for (int f = 0; f < b; f++)
        if (lane < a)
            line[s + a * f] = pd_cx(second[f].re, flip * second[f].im);
}

/* Every transform of the kernel runs this one copy, which therefore stays in the instruction cache. The inverse is the
 * forward transform between two conjugations. */
static __device__ __noinline__ void transform_line(int line, int length, int sign, const pd_complex *d_turns)
{
    switch (length) {
#define PD_TRANSFORM_CASE(A, B)                                                                                        \
    case (A) * (B):                                                                                                    \
        return transform_line_as<A, B>(lines[line], float(-sign), d_turns);
        PD_FOR_EACH_LENGTH(PD_TRANSFORM_CASE)
#undef PD_TRANSFORM_CASE
    }
}

/* Transforms the first `count` lines, with the block's barrier before and after. */
__device__ __forceinline__ void transform_lines(int count, int length, int sign, const pd_complex *d_turns)
{
    __syncthreads();
    if (threadIdx.x < count * warp_threads)
        transform_line(threadIdx.x / warp_threads, length, sign, d_turns);
    __syncthreads();
}

/* Calls body(line, i) for `count` lines of `length` values, spread evenly over the block. */
template <int count, class Body>
__device__ __forceinline__ void for_each_value(int length, Body body)
{
    constexpr int sharing = pipeline_threads / count;
    for (int i = threadIdx.x % sharing; i < length; i += sharing)
        body(int(threadIdx.x / sharing), i);
}

/* The same with neighbouring threads on neighbouring lines, for values that are stored across the lines. */
template <int count, class Body>
__device__ __forceinline__ void for_each_value_across(int length, Body body)
{
    for (int i = threadIdx.x / count; i < length; i += pipeline_threads / count)
        body(int(threadIdx.x % count), i);
}

/* One of the two real signals whose packed transform a line holds. */
__device__ __forceinline__ pd_complex unpack_line(int line, int length, int k, int which)
{
    return pd_unpack(lines[line][k], lines[line][pd_wrap(-k, length)], which);
}

} // namespace pd
