/* A small host FFT for the work that no backend does (the search for the shift, the simulator), so that a GPU build
 * needs no FFTW. */
#ifndef PD_MATH_FFT_H
#define PD_MATH_FFT_H

/* In place on size x size values, where size is a power of two. `sign` is the exponent's: -1 forward, +1 inverse.
 * Neither direction is scaled. */
void pd_fft_2d(float *re, float *im, int size, int sign);

#endif
