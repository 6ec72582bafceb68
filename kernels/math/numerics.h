/* Small numerical routines for the host: an FFT, robust statistics, and dense symmetric matrices. */
#ifndef PD_MATH_NUMERICS_H
#define PD_MATH_NUMERICS_H

#include <stddef.h>

/* fft.c: for the work that no backend does (the search for the shift, the simulator), so that a GPU build needs no
 * FFTW. */

/* In place on size x size values, where size is a power of two. `sign` is the exponent's: -1 forward, +1 inverse.
 * Neither direction is scaled. */
void pd_fft_2d(float *re, float *im, int size, int sign);

/* statistics.c: estimates that a few wild values do not move. */

/* The value of rank count / 2. Reorders the values, none of which is NaN, and unlike qsort never allocates. */
float pd_median(float *values, int count);

/* These two leave out values that are not finite; with none left the result is NaN.
 * The value that a share of the others lies below, judged from two thousand of them. */
float pd_sampled_quantile(const float *values, size_t count, double share);

/* The mean, with each value brought into a range first. */
double pd_clamped_mean(const float *values, size_t count, float low, float high);

/* matrix.c: matrices are [row][column]. */

/* Replaces the lower triangle by L, where matrix = L L'. Returns n, or the first row that is a combination of those
 * before it to within `min_share` of its diagonal. */
int pd_cholesky(double *matrix, int n, double min_share);

/* Replaces `vector` by the solution of L L' x = vector. */
void pd_cholesky_solve(const double *factor, int n, double *vector);

/* Leaves the eigenvalues on the diagonal, in no order, and writes a row of `vectors` for each. */
void pd_diagonalise(double *matrix, int n, double *vectors);

#endif
