/* Sums of products of many long vectors, taken a run of their values at a time so that those stay in the cache. */
#ifndef PD_MATH_GRAM_H
#define PD_MATH_GRAM_H

#define PD_GRAM_RUN 400      /* a multiple of 8, and no power of two, at which the runs would evict each other */
#define PD_GRAM_SPARE_RUNS 3 /* are read after the last, and may hold anything */

/* Adds the products of each of `count` runs with itself and with those before it, to a lower triangle that is packed by
 * rows. Only its first `columns` are sure to be added to. */
void pd_add_to_gram(float (*runs)[PD_GRAM_RUN], int count, int columns, double *gram);

#endif
