/* A block's lines in shared memory, and their transforms.
 *
 * One warp issues an instruction only every other cycle or so, and a stage can do nothing until its line is done. So a
 * line is spread over three warps, in Stockham passes of small radix that leave each thread few instructions. */
#pragma once

#include "kernels/backends/fused/dft.cuh"
#include "kernels/backends/fused/fused.cuh"
#include "kernels/math/lengths.h"

namespace pd
{

constexpr int pipeline_threads = 384;
constexpr int line_count = 4;

constexpr int line_threads = pipeline_threads / line_count;

static __shared__ pd_complex lines[line_count][PD_MAX_LENGTH];

/* The barrier of one line's threads. */
__device__ __forceinline__ void sync_line(int line)
{
    asm volatile("bar.sync %0, %1;" ::"r"(line + 1), "n"(line_threads) : "memory");
}

__device__ __forceinline__ pd_complex flipped(pd_complex z, float flip)
{
    return pd_cx(z.re, flip * z.im);
}

/* A first pass of radix 11. Six threads share a butterfly: each makes outputs k and 11 - k. */
template <int length>
__device__ __forceinline__ void elevenfold_pass(int line, int t, float flip, const pd_complex *d_turns)
{
    constexpr int radix = 11, half = radix / 2, count = length / radix, side_by_side = line_threads / (half + 1);
    constexpr int rounds = count / side_by_side;
    static_assert(count % side_by_side == 0, "every thread has the same work");
    const int k = t / side_by_side, first = t % side_by_side;
    pd_complex turns[half], even[rounds], odd[rounds];
#pragma unroll
    for (int i = 0, step = k; i < half; i++, step += step + k < radix ? k : k - radix)
        turns[i] = load_turn(d_turns, step * count);
#pragma unroll
    for (int round = 0; round < rounds; round++) {
        const pd_complex *in = &lines[line][first + round * side_by_side];
        even[round] = in[0];
        odd[round] = pd_cx(0, 0);
#pragma unroll
        for (int i = 0; i < half; i++) {
            const pd_complex up = in[(i + 1) * count], down = in[(radix - 1 - i) * count];
            even[round] = pd_add(even[round], pd_scale(pd_add(up, down), turns[i].re));
            odd[round] = pd_add(odd[round], pd_scale(pd_sub(up, down), turns[i].im));
        }
    }
    sync_line(line);
#pragma unroll
    for (int round = 0; round < rounds; round++) {
        pd_complex *out = &lines[line][(first + round * side_by_side) * radix];
        const pd_complex cosines = flipped(even[round], flip), sines = pd_times_i(flipped(odd[round], flip));
        out[k] = pd_add(cosines, sines);
        if (k > 0)
            out[radix - k] = pd_sub(cosines, sines);
    }
}

/* `done` is the product of the earlier passes' radices. */
template <int length, int done, int radix>
__device__ __forceinline__ void stockham_pass(int line, int t, float flip, const pd_complex *d_turns)
{
    constexpr int count = length / radix, rounds = groups_of(count, line_threads);
    constexpr bool last = done * radix == length; /* which writes where it read */
    pd_complex v[rounds][radix], turns[rounds][radix];
#pragma unroll
    for (int round = 0; round < rounds; round++)
#pragma unroll
        for (int r = 1; r < radix && done > 1; r++)
            turns[round][r] = load_turn(d_turns, r * (unsigned(t + round * line_threads) % done) * (count / done));
    if (done > 1)
        sync_line(line);
#pragma unroll
    for (int round = 0; round < rounds; round++) {
        const int j = t + round * line_threads;
#pragma unroll
        for (int r = 0; r < radix; r++) {
            const pd_complex value = j < count ? lines[line][j + r * count] : pd_cx(0, 0);
            v[round][r] = done == 1 ? flipped(value, flip) : r ? pd_mul(value, turns[round][r]) : value;
        }
        dft<radix, -1>(v[round]);
    }
    if (!last)
        sync_line(line);
#pragma unroll
    for (int round = 0; round < rounds; round++) {
        const unsigned j = t + round * line_threads, first = last ? j : j / done * done * radix + j % done;
#pragma unroll
        for (int r = 0; r < radix; r++)
            if (j < count)
                lines[line][first + r * done] = last ? flipped(v[round][r], flip) : v[round][r];
    }
}

constexpr __device__ bool is_power_of_four(int n)
{
    return n == 1 || (n % 4 == 0 && is_power_of_four(n / 4));
}

template <int length, int done = 1>
__device__ __forceinline__ void run_passes(int line, int t, float flip, const pd_complex *d_turns)
{
    constexpr int rest = length / done;
    constexpr int radix = rest % 11 == 0  ? 11
                          : rest % 3 == 0 ? (is_power_of_four(rest / 3) ? 3 : 6)
                                          : (is_power_of_four(rest) ? 4 : 8);
    if constexpr (radix == 11)
        elevenfold_pass<length>(line, t, flip, d_turns);
    else
        stockham_pass<length, done, radix>(line, t, flip, d_turns);
    if constexpr (radix < rest)
        run_passes<length, done * radix>(line, t, flip, d_turns);
}

/* The line that this thread helps to transform. */
__device__ __forceinline__ int own_line()
{
    return threadIdx.x / line_threads;
}

/* Every transform of the kernel runs this one copy, which therefore stays in the instruction cache. The inverse is the
 * forward transform between two conjugations. */
static __device__ __noinline__ void transform_own_line(int length, int sign, const pd_complex *d_turns)
{
    const int line = own_line(), t = threadIdx.x % line_threads;
    switch (length) {
#define PD_TRANSFORM_CASE(A, B)                                                                                        \
    case (A) * (B):                                                                                                    \
        return run_passes<(A) * (B)>(line, t, float(-sign), d_turns);
        PD_FOR_EACH_LENGTH(PD_TRANSFORM_CASE)
#undef PD_TRANSFORM_CASE
    }
}

/* Transforms the first `count` lines, with the block's barrier before and after. */
__device__ __forceinline__ void transform_lines(int count, int length, int sign, const pd_complex *d_turns)
{
    __syncthreads();
    if (own_line() < count)
        transform_own_line(length, sign, d_turns);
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
