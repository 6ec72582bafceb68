/* Repairing a loaded pair: a kernel a pass, a thread a pixel. */
#include "kernels/backends/cuda/load.cuh"
#include "kernels/backends/cuda/loader.cuh"
#include "kernels/models/repair.h"

namespace pd
{

constexpr int pixel_threads = 256, finishing_threads = 1024;

struct Pixel {
    int channel, x, y, index;
};

/* blockIdx.y is the channel. */
template <class Body>
static __device__ __forceinline__ void with_pixel(const pd_shape &shape, Body body)
{
    const int i = blockIdx.x * pixel_threads + threadIdx.x, channel = blockIdx.y, pixels = pd_frame_pixels(&shape);
    await_previous_kernel();
    if (i < pixels)
        body(Pixel{ channel, i % shape.width_px, i / shape.width_px, channel * pixels + i });
}

static __device__ __forceinline__ pd_plane plane_of(const pd_shape &shape, const float *d_pair, int channel)
{
    return { d_pair + channel * pd_frame_pixels(&shape), shape.width_px, shape.height_px };
}

static __global__ void __launch_bounds__(pixel_threads)
    mark_kernel(const __grid_constant__ Arrays arrays, float2 ceilings_counts)
{
    with_pixel(arrays.shape, [&](const Pixel &pixel) {
        arrays.marked.d_pixels[pixel.index] =
            pd_mark_pixel(&arrays.detector, plane_of(arrays.shape, arrays.frames.d_pixels, pixel.channel),
                          pixel.channel ? ceilings_counts.y : ceilings_counts.x, pixel.x, pixel.y);
    });
}

static __global__ void __launch_bounds__(pixel_threads)
    fill_kernel(const __grid_constant__ Arrays arrays, float2 ceilings_counts, float *d_filled)
{
    with_pixel(arrays.shape, [&](const Pixel &pixel) {
        d_filled[pixel.index] =
            pd_fill_pixel(&arrays.detector, plane_of(arrays.shape, arrays.marked.d_pixels, pixel.channel),
                          pixel.channel ? ceilings_counts.y : ceilings_counts.x, pixel.x, pixel.y);
    });
}

static __global__ void __launch_bounds__(pixel_threads) resample_kernel(const __grid_constant__ Arrays arrays)
{
    with_pixel(arrays.shape, [&](const Pixel &pixel) {
        arrays.frames.d_pixels[pixel.index] = pd_resample_pixel(
            &arrays.detector, pixel.channel, plane_of(arrays.shape, arrays.marked.d_pixels, pixel.channel),
            plane_of(arrays.shape, arrays.d_filled, pixel.channel), pixel.x, pixel.y);
    });
}

/* A block a load task, whose sum it replaces. */
static __global__ void __launch_bounds__(finishing_threads)
    finish_kernel(const __grid_constant__ Arrays arrays, unsigned long long call)
{
    const int task = blockIdx.x, part = task % load_parts, pixels = pd_frame_pixels(&arrays.shape);
    const int first = task / load_parts * pixels;
    RepairSums sums;
    await_previous_kernel();
    for (int i = first + part_row(pixels, part) + threadIdx.x; i < first + part_row(pixels, part + 1);
         i += finishing_threads) {
        const pd_loaded_pixel pixel =
            pd_finish_pixel(&arrays.detector, arrays.marked.d_pixels[i], arrays.frames.d_pixels[i]);
        if (pixel.stats.unfilled_px)
            arrays.frames.d_pixels[i] = pixel.value;
        sums.add(pixel.stats);
    }
    sums.publish<finishing_threads>(arrays.mailbox, arrays.frames, task, call);
}

cudaError_t Loader::launch_repair(const pd_roi *rois) const
{
    const pd_detector &detector = arrays.detector;
    const dim3 blocks(groups_of(pd_frame_pixels(&arrays.shape), pixel_threads), PD_CHANNELS);
    const float2 ceilings_counts = { rois[0].saturation_counts - detector.bias_counts[0],
                                     rois[1].saturation_counts - detector.bias_counts[1] };
    chain(mark_kernel, blocks, pixel_threads, 0, arrays, ceilings_counts);
    chain(fill_kernel, blocks, pixel_threads, 0, arrays, ceilings_counts,
          detector.resamples ? arrays.d_filled : arrays.frames.d_pixels);
    if (detector.resamples)
        chain(resample_kernel, blocks, pixel_threads, 0, arrays);
    chain(finish_kernel, load_tasks, finishing_threads, 0, arrays, call);
    return cudaGetLastError();
}

} // namespace pd
