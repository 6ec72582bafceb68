#ifndef PD_MATH_MEDIAN_H
#define PD_MATH_MEDIAN_H

/* The value of rank count / 2. Reorders the values, none of which is NaN, and unlike qsort never allocates. */
float pd_median(float *values, int count);

#endif
