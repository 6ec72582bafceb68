/* cuFFT, opened on demand, so that the programs start on a machine that lacks it. */
#pragma once

#include <cufft.h>

#include "kernels/backends/cuda/gpu.cuh"

namespace pd
{

pd_status open_cufft(pd_error *err);

/* A batch of complex transforms, of squares or of lines. At these sizes cuFFT's real transforms take more kernels than
 * a complex one that carries two real signals. */
class Plan
{
  public:
    Plan() = default;
    Plan(const Plan &) = delete;
    Plan &operator=(const Plan &) = delete;
    ~Plan();

    pd_status open(int length, int batch, cudaStream_t stream, pd_error *err);
    pd_status open_lines(int length, int batch, cudaStream_t stream, pd_error *err);
    /* `sign` is the exponent's. Out of place, the input is kept. */
    pd_status run(const pd_complex *d_in, pd_complex *d_out, int sign, pd_error *err) const;

  private:
    cufftHandle handle = 0;
    bool opened = false;

    pd_status open_with_rank(int rank, int length, int batch, cudaStream_t stream, pd_error *err);
};

} // namespace pd
