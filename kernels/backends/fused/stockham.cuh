/* One line's transform in shared memory, by three warps.
 *
 * A stage can do nothing until its line is done, so what counts is the time of one thread. Stockham passes of small
 * radix leave each thread few instructions. Shared memory is addressed by number here: with pointers, the compiler
 * reads a slow special register again for each access. */
#pragma once

#include <cmath>

#include "kernels/backends/cuda/gpu.cuh"
#include "kernels/backends/fused/dft.cuh"
#include "kernels/math/lengths.h"

namespace pd
{

constexpr int line_threads = 96;

constexpr __host__ __device__ bool is_power_of_four(int n)
{
    return n == 1 || (n % 4 == 0 && is_power_of_four(n / 4));
}

/* The radix of the pass that has `rest` of the length still to do. */
constexpr __host__ __device__ int next_radix(int rest)
{
    return rest % 11 == 0 ? 11 : rest % 3 == 0 ? (is_power_of_four(rest / 3) ? 3 : 6) : is_power_of_four(rest) ? 4 : 8;
}

/* A table holds each pass's factors in turn, in the order in which threads read them. */
constexpr int elevenfold_factors = 5 * 6;

constexpr __host__ __device__ int factor_room(int length)
{
    return length + 32;
}

inline void fill_factors(int length, pd_complex *table)
{
    const auto turn = [](int k, int n) { return pd_cx(float(cos(2 * M_PI * k / n)), float(-sin(2 * M_PI * k / n))); };
    for (int done = 1; done < length; done *= next_radix(length / done)) {
        const int radix = next_radix(length / done);
        for (int i = 0; radix == 11 && i < elevenfold_factors; i++)
            *table++ = turn((i / 6 + 1) * (i % 6), radix);
        for (int i = 0; done > 1 && i < (radix - 1) * done; i++)
            *table++ = turn((i / done + 1) * (i % done), done * radix);
    }
}

/* Complex values in shared memory. */
struct SharedValues {
    unsigned address;

    __device__ __forceinline__ SharedValues operator+(int count) const
    {
        return { address + count * unsigned(sizeof(pd_complex)) };
    }

    __device__ __forceinline__ pd_complex get(int i) const
    {
        pd_complex z;
        asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];" : "=f"(z.re), "=f"(z.im) : "r"((*this + i).address) : "memory");
        return z;
    }

    /* Anything, if it is not wanted. */
    __device__ __forceinline__ pd_complex get(int i, bool wanted) const
    {
        pd_complex z;
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; @p ld.shared.v2.f32 {%0, %1}, [%2]; }"
                     : "=f"(z.re), "=f"(z.im) : "r"((*this + i).address), "r"(unsigned(wanted)) : "memory");
        return z;
    }

    /* The condition is a predicate, where an `if` would be a branch. */
    __device__ __forceinline__ void set(int i, pd_complex z, bool wanted = true) const
    {
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; @p st.shared.v2.f32 [%0], {%1, %2}; }" ::"r"((*this + i).address),
                     "f"(z.re), "f"(z.im), "r"(unsigned(wanted)) : "memory");
    }
};

/* One thread's part. The inverse is the forward transform between two conjugations, which `flip` = -1 makes.
 * A pass reads the line from place `from` on and writes it from `to` on. */
struct LineWorker {
    SharedValues line;
    unsigned t, barrier;
    float flip;

    __device__ __forceinline__ void sync() const
    {
        asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(line_threads) : "memory");
    }

    __device__ __forceinline__ pd_complex flipped(pd_complex z) const
    {
        return pd_cx(z.re, flip * z.im);
    }

    /* A first pass of radix 11. Six threads share a butterfly: each makes outputs k and 11 - k. */
    template <int length, int from, int to>
    __device__ __forceinline__ void elevenfold_pass(SharedValues factors) const
    {
        constexpr int radix = 11, half = radix / 2, count = length / radix, side_by_side = line_threads / (half + 1);
        constexpr int rounds = count / side_by_side;
        static_assert(count % side_by_side == 0, "every thread has the same work");
        const int k = t / side_by_side, first = t % side_by_side;
        const SharedValues in = line + from + first, out = line + to + first * radix;
        pd_complex turns[half], even[rounds], odd[rounds] = {};
#pragma unroll
        for (int i = 0; i < half; i++)
            turns[i] = (factors + k).get(i * (half + 1));
#pragma unroll
        for (int round = 0; round < rounds; round++) {
            even[round] = in.get(round * side_by_side);
#pragma unroll
            for (int i = 0; i < half; i++) {
                const pd_complex up = in.get(round * side_by_side + (i + 1) * count);
                const pd_complex down = in.get(round * side_by_side + (radix - 1 - i) * count);
                even[round] = pd_add(even[round], pd_scale(pd_add(up, down), turns[i].re));
                odd[round] = pd_add(odd[round], pd_scale(pd_sub(up, down), turns[i].im));
            }
        }
        if (to == from)
            sync();
#pragma unroll
        for (int round = 0; round < rounds; round++) {
            const pd_complex cosines = flipped(even[round]), sines = pd_times_i(flipped(odd[round]));
            (out + k).set(round * side_by_side * radix, pd_add(cosines, sines));
            (out + (radix - k)).set(round * side_by_side * radix, pd_sub(cosines, sines), k > 0);
        }
    }

    /* `done` is the product of the earlier passes' radices. */
    template <int length, int done, int radix, int from, int to>
    __device__ __forceinline__ void pass(SharedValues factors) const
    {
        constexpr int count = length / radix, rounds = groups_of(count, line_threads);
        constexpr bool last = done * radix == length; /* which writes where it read */
        const auto has = [&](int round) {
            return (round + 1) * line_threads <= count || t + round * line_threads < count;
        };
        pd_complex v[rounds][radix], turns[rounds][radix];
#pragma unroll
        for (int round = 0; round < rounds; round++)
#pragma unroll
            for (int r = 1; r < radix && done > 1; r++)
                turns[round][r] = (factors + (t + round * line_threads) % done).get((r - 1) * done);
        if (done > 1)
            sync();
#pragma unroll
        for (int round = 0; round < rounds; round++) {
            const SharedValues in = line + from + t;
#pragma unroll
            for (int r = 0; r < radix; r++) {
                const pd_complex value = in.get(round * line_threads + r * count, has(round));
                v[round][r] = done == 1 ? flipped(value) : r ? pd_mul(value, turns[round][r]) : value;
            }
            dft<radix, -1>(v[round]);
        }
        if (!last && to == from)
            sync();
#pragma unroll
        for (int round = 0; round < rounds; round++) {
            const unsigned j = t + round * line_threads, first = last ? j : j / done * done * radix + j % done;
#pragma unroll
            for (int r = 0; r < radix; r++)
                (line + to + first).set(r * done, last ? flipped(v[round][r]) : v[round][r], has(round));
        }
    }

    /* A line that fills no more than half its room goes back and forth between the halves, which saves barriers. */
    template <int length, int done = 1, int from = 0>
    __device__ __forceinline__ void run(SharedValues factors) const
    {
        constexpr int radix = next_radix(length / done), half = PD_MAX_LENGTH / 2;
        constexpr int to = done * radix == length || length > half ? 0 : half - from;
        if constexpr (radix == 11)
            elevenfold_pass<length, from, to>(factors);
        else
            pass<length, done, radix, from, to>(factors);
        if constexpr (done * radix < length)
            run<length, done * radix, to>(factors + (radix == 11 ? elevenfold_factors : done > 1 ? (radix - 1) * done : 0));
    }
};

} // namespace pd
