/* An anchor on the device, as a linearisation writes it and a tracker reads it. */
#pragma once

#include <cuda_fp16.h>

#include "kernels/backends/cuda/layout.cuh"

namespace pd
{

struct AnchorHead {
    pd_weights weights;
    pd_balance balance;
    pd_star star;
    int parameters;
};

/* The table has a row for each bin of a scene's band, or for each pixel of a point's regions of interest in the order
 * in which they are read. A row is whole words of eight halves: pd_scene_cross for each phase, or the image's
 * derivative by each parameter. Their rounding moves a step by about 3e-4 of its own size and the noise. */
struct Anchor {
    AnchorHead *d_head;
    float *d_root_filter; /* a scene's, over the band */
    float4 *d_otfs;       /* likewise */
    float *d_model;       /* a point's image of a unit flux, by row */
    uint4 *d_table;
    int *parameters; /* where the host keeps the head's */
};

/* Both kinds of entry are under 4 or so, and this keeps those down to 1e-8 at full precision. */
constexpr float table_scale = 8192;

constexpr __host__ __device__ int first_in_table(const pd_shape &shape)
{
    return shape.is_point ? 0 : shape.tilt_index;
}

constexpr __host__ __device__ int table_words(const pd_shape &shape, int parameters)
{
    return groups_of(parameters - first_in_table(shape), shape.is_point ? 8 : 4);
}

/* Always finite, since a row that has no weight must add nothing. */
__device__ __forceinline__ __half2 table_entries(float first, float second)
{
    const auto held = [](float value) { return fmaxf(fminf(table_scale * value, 65504.0f), -65504.0f); };
    return __floats2half2_rn(held(first), held(second));
}

__device__ __forceinline__ void keep_cross(const Anchor &anchor, const pd_shape &shape, int parameters, int bin,
                                           int parameter, pd_complex cross)
{
    reinterpret_cast<__half2 *>(anchor.d_table +
                                size_t(bin) * table_words(shape, parameters))[parameter - shape.tilt_index] =
        table_entries(cross.re, cross.im);
}

/* Where row i of a channel's part of a point's table lies in its frame. */
__device__ __forceinline__ int placed_pixel(const pd_placement &place, int i)
{
    return place.first + i / place.roi_width_px * place.y_step + i % place.roi_width_px * place.x_step;
}

} // namespace pd
