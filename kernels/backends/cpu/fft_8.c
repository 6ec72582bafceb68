/* A transform's passes in the vectors of AVX-512. */
#define PD_LANES 8
#include "kernels/backends/cpu/fft_passes.h"

PD_WIDE void pd_fft_run_in_8(const struct pd_fft *fft, int sign, pd_complex *in, pd_complex *out)
{
    run_passes(fft, sign, in, out);
}
