/* Complex values side by side in a vector. gcc would part the real from the imaginary and join them again, across the
 * halves of a register, which takes several times as long as the arithmetic. */
#ifndef PD_CPU_LANES_H
#define PD_CPU_LANES_H

#include "kernels/math/complex.h"

/* PD_PICK has a[i] and b[j] of each value, where 0 is its real part and 1 its imaginary. */
#ifdef __x86_64__
#define PD_LANES 4
#define PD_PICK(a, i, b, j)                                                                                            \
    ((pd_lanes){ (a)[i], (b)[j], (a)[2 + (i)], (b)[2 + (j)], (a)[4 + (i)], (b)[4 + (j)], (a)[6 + (i)], (b)[6 + (j)] })
#else
#define PD_LANES 2
#define PD_PICK(a, i, b, j) ((pd_lanes){ (a)[i], (b)[j], (a)[2 + (i)], (b)[2 + (j)] })
#endif

typedef float pd_lanes __attribute__((vector_size(PD_LANES * sizeof(pd_complex)), aligned(sizeof(float)), may_alias));

#define PD_LANES_AT(address) (*(pd_lanes *)(address))

#endif
