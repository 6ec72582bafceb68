/* Complex values side by side in a vector. gcc would part the real from the imaginary and join them again, across the
 * halves of a register, which takes several times as long as the arithmetic. */
#ifndef PD_CPU_LANES_H
#define PD_CPU_LANES_H

#include <stddef.h>

#include "kernels/math/complex.h"

/* A file may choose how many first. */
#if !defined(PD_LANES) && defined(__x86_64__)
#define PD_LANES 4
#elif !defined(PD_LANES)
#define PD_LANES 2
#endif

/* Lists X(k, ...) for each lane k. */
#if PD_LANES == 8
#define PD_BY_LANE(X, ...) PD_FOUR_LANES(X, 0, __VA_ARGS__), PD_FOUR_LANES(X, 4, __VA_ARGS__)
#elif PD_LANES == 4
#define PD_BY_LANE(X, ...) PD_FOUR_LANES(X, 0, __VA_ARGS__)
#else
#define PD_BY_LANE(X, ...) X(0, __VA_ARGS__), X(1, __VA_ARGS__)
#endif
#define PD_FOUR_LANES(X, k, ...)                                                                                       \
    X(k, __VA_ARGS__), X((k) + 1, __VA_ARGS__), X((k) + 2, __VA_ARGS__), X((k) + 3, __VA_ARGS__)

/* a[i] and b[j] of each value, where 0 is its real part and 1 its imaginary. */
#define PD_PICK(a, i, b, j) ((pd_lanes){ PD_BY_LANE(PD_PICK_LANE, a, i, b, j) })
#define PD_PICK_LANE(k, a, i, b, j) (a)[2 * (k) + (i)], (b)[2 * (k) + (j)]
/* One value, given as the bits of a double, in every lane. */
#define PD_SPREAD(bits) ((pd_lanes)(pd_wholes){ PD_BY_LANE(PD_SPREAD_LANE, bits) })
#define PD_SPREAD_LANE(k, bits) (bits)

typedef float pd_lanes __attribute__((vector_size(PD_LANES * sizeof(pd_complex)), aligned(sizeof(float)), may_alias));
/* The same, with each value in one piece. */
typedef double pd_wholes __attribute__((vector_size(sizeof(pd_lanes)), aligned(sizeof(float)), may_alias));

#define PD_LANES_AT(address) (*(pd_lanes *)(address))
#define PD_WHOLES_AT(address) (*(pd_wholes *)(address))
#define PD_SWAP(a) PD_PICK(a, 1, a, 0)

/* For a count that is known when compiled, and whole vectors. */
PD_SHARED void pd_copy_lanes(const pd_complex *from, ptrdiff_t count, pd_complex *to)
{
#pragma GCC unroll 32
    for (ptrdiff_t i = 0; i < count; i += PD_LANES)
        PD_LANES_AT(to + i) = PD_LANES_AT(from + i);
}

PD_SHARED void pd_clear_lanes(pd_complex *values, ptrdiff_t count)
{
#pragma GCC unroll 32
    for (ptrdiff_t i = 0; i < count; i += PD_LANES)
        PD_LANES_AT(values + i) = (pd_lanes){ 0 };
}

/* As pd_unpack, for both images. */
PD_SHARED void pd_unpack_lanes(const pd_complex *here, const pd_complex *mirror, pd_complex *first, pd_complex *second)
{
    const pd_lanes a = 0.5f * PD_LANES_AT(here), b = 0.5f * PD_LANES_AT(mirror);
    const pd_lanes sum = a + b, less = a - b, more = b - a, crossed = PD_PICK(more, 0, sum, 1);
    PD_LANES_AT(first) = PD_PICK(sum, 0, less, 1);
    PD_LANES_AT(second) = PD_SWAP(crossed);
}

#endif
