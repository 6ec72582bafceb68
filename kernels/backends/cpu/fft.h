/* Fourier transforms of eight lines at once, one in each lane of the vectors, so that no butterfly shuffles them. */
#ifndef PD_CPU_FFT_H
#define PD_CPU_FFT_H

#include <stddef.h>

#include "kernels/math/complex.h"

/* Eight complex values fill a cache line, and every length is a multiple of twice that. */
#define PD_STRIP 8

struct pd_fft;

/* For a length of kernels/math/lengths.h. NULL if memory ran out; free() releases it. */
struct pd_fft *pd_fft_create(int length);

/* Both are [position][PD_STRIP], and `in` is overwritten. `sign` is the exponent's. Nothing is scaled. */
void pd_fft_run(const struct pd_fft *fft, int sign, pd_complex *in, pd_complex *out);
/* What it chooses between, by the values in a vector. 4 needs pd_has_fma(), and 8 pd_has_wide_vectors(). */
void pd_fft_run_in_2(const struct pd_fft *fft, int sign, pd_complex *in, pd_complex *out);
void pd_fft_run_in_4(const struct pd_fft *fft, int sign, pd_complex *in, pd_complex *out);
void pd_fft_run_in_8(const struct pd_fft *fft, int sign, pd_complex *in, pd_complex *out);

#endif
