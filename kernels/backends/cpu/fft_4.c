/* A transform's passes in the vectors of AVX and FMA. */
#define PD_LANES 4
#include "kernels/backends/cpu/fft_passes.h"

PD_WITH_FMA void pd_fft_run_in_4(const struct pd_fft *fft, int sign, pd_complex *in, pd_complex *out)
{
    run_passes(fft, sign, in, out);
}
