/* Sums of products of many long vectors, taken a run of their values at a time so that those stay in the cache. */
#ifndef PD_MATH_GRAM_H
#define PD_MATH_GRAM_H

#include <stddef.h>

#define PD_GRAM_RUN 400      /* a multiple of 16, and no power of two, at which the runs would evict each other */
#define PD_GRAM_SPARE_RUNS 3 /* are read after the last, and may hold anything */
#define PD_GRAM_TILE_ROWS 3  /* are computed together */

/* Adds the products of each run from `first` up to `end` with itself and with those before it, to a lower triangle that
 * is packed by rows. Only its first `columns` are sure to be added to. The runs start `pitch` values apart. */
void pd_add_rows_to_gram(const float *runs, size_t pitch, int first, int end, int columns, double *gram);

static inline void pd_add_to_gram(float (*runs)[PD_GRAM_RUN], int count, int columns, double *gram)
{
    pd_add_rows_to_gram((const float *)runs, PD_GRAM_RUN, 0, count, columns, gram);
}

#endif
