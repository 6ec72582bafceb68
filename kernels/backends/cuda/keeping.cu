/* What a linearisation leaves in an anchor in the same way on both backends. */
#include "kernels/backends/cuda/cells.cuh"
#include "kernels/backends/cuda/gpu.cuh"

namespace pd
{

constexpr int keeping_threads = 256;

/* A thread a bin of a scene's filter, or a word of a point's table. */
static __global__ void __launch_bounds__(keeping_threads)
    keeping_kernel(const __grid_constant__ Arrays arrays, const Columns columns, const Anchor anchor, int parameters)
{
    const pd_shape &shape = arrays.shape;
    const int i = blockIdx.x * keeping_threads + threadIdx.x;
    await_previous_kernel();
    if (i == 0)
        *anchor.d_head = { *arrays.d_weights, *arrays.d_balance, *arrays.d_star, parameters };
    if (!shape.is_point) {
        if (i < pd_band_size(&shape))
            anchor.d_root_filter[i] = arrays.d_root_filter[i];
        return;
    }
    const int words = table_words(shape, parameters), pixels = pd_frame_pixels(&shape);
    const int row = i / words, word = i % words, channel = row / pixels;
    if (channel >= PD_CHANNELS)
        return;
    const int pixel = placed_pixel(arrays.detector.placements[channel], row % pixels);
    const float *d_pixel = &columns.at_pixel(shape, pixel % shape.width_px, pixel / shape.width_px)->re + channel;
    const auto image = [&](int k) { return d_pixel[2 * min(8 * word + k, parameters - 1) * columns.parameter_step]; };
    __half2 entries[4];
#pragma unroll
    for (int k = 0; k < 4; k++)
        entries[k] = table_entries(image(2 * k), image(2 * k + 1));
    uint4 packed;
    memcpy(&packed, entries, sizeof packed);
    anchor.d_table[i] = packed;
    if (word == 0)
        anchor.d_model[row] = image(PD_PARAM_RESIDUAL);
}

cudaError_t launch_keeping(const Gpu &gpu, int parameters)
{
    const pd_shape &shape = gpu.arrays.shape;
    *gpu.kept.parameters = parameters;
    const int count =
        shape.is_point ? PD_CHANNELS * pd_frame_pixels(&shape) * table_words(shape, parameters) : pd_band_size(&shape);
    return gpu.chain(keeping_kernel, groups_of(count, keeping_threads), keeping_threads, 0, gpu.arrays, gpu.columns,
                     gpu.kept, parameters);
}

void Gpu::keep_anchor(void *state, void *tracker)
{
    state_as<Gpu>(state).kept = spare_anchor(tracker);
}

} // namespace pd
