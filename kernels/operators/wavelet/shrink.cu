/* The stages of denoising on a GPU: a thread to each pixel, or to each band. */
#include "kernels/operators/device.cuh"
#include "kernels/operators/wavelet/shrink.h"

namespace
{

__global__ void pixel_kernel(const __grid_constant__ pd_shrinkage job, pd_shrink_stage stage)
{
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= job.canvas_width_px || y >= job.canvas_height_px)
        return;
    if (stage == PD_SHRINK_SPIN) {
        pd_shrink_spin(&job, x, y);
    } else if (stage == PD_SHRINK_TAKE_AWAY) {
        if (x < job.width_px && y < job.height_px)
            pd_shrink_take_away(&job, x, y);
    } else {
        const pd_band band = pd_band_at(&job, x, y);
        if (stage == PD_SHRINK_SPLIT)
            pd_shrink_split(&job, band, x, y);
        else if (pd_band_is_measured(&job, band))
            pd_shrink_count(&job, band, x, y);
    }
}

__global__ void measure_kernel(const __grid_constant__ pd_shrinkage job)
{
    if (pd_band_is_measured(&job, pd_band_of(&job, blockIdx.x)))
        pd_shrink_measure(&job, blockIdx.x);
}

} // namespace

pd_status pd_shrink_on_gpu(pd_device *device, const pd_shrinkage *job, pd_shrink_stage stage, pd_error *err)
{
    const dim3 threads(pd::warp_threads, 8);
    const dim3 blocks(pd::groups_of(job->canvas_width_px, threads.x), pd::groups_of(job->canvas_height_px, threads.y));
    if (stage == PD_SHRINK_MEASURE)
        measure_kernel<<<job->levels * PD_DETAIL_PHASES, 1, 0, pd::stream_of(device)>>>(*job);
    else
        pixel_kernel<<<blocks, threads, 0, pd::stream_of(device)>>>(*job, stage);
    PD_CUDA(cudaGetLastError());
    return PD_OK;
}
