/* A point source's kernels between cuFFT's transforms. Both channels stay packed in one plane, [x][y]. */
#pragma once

#include "kernels/backends/cufft/kernels.cuh"

namespace pd
{

__device__ __forceinline__ pd_star_bin star_bin_at(const Arrays &arrays, int i)
{
    const int grid_px = arrays.shape.grid_px;
    return pd_star_bin_at(&arrays.shape, arrays.d_star, pd_frequency(i / grid_px, grid_px),
                          pd_frequency(i % grid_px, grid_px));
}

/* blockIdx.y is the parameter whose images' spectra it makes. */
static __global__ void transfer_kernel(const __grid_constant__ Arrays arrays, const pd_complex *d_otfs,
                                       const pd_complex *d_otf_derivatives, pd_complex *d_spectra)
{
    const pd_shape &shape = arrays.shape;
    const int plane = shape.grid_px * shape.grid_px, parameter = blockIdx.y;
    const pd_complex *d_in =
        parameter < shape.pupil_index ? d_otfs : d_otf_derivatives + (parameter - shape.pupil_index) * plane;
    for_each_point(plane, [&](int i) {
        const pd_star_bin bin = star_bin_at(arrays, i);
        d_spectra[parameter * plane + i] = pd_scale(d_in[i], pd_star_factor(&shape, &bin, parameter));
    });
}

/* Replaces the models by the gradient by their pixels. */
static __global__ void __launch_bounds__(plane_threads)
    pixel_kernel(const __grid_constant__ Arrays arrays, pd_complex *d_images)
{
    const pd_shape &shape = arrays.shape;
    float sums[sum_of_parameter + PD_PARAM_BLUR] = {};
    for_each_point(shape.grid_px * shape.grid_px, [&](int i) {
        const int x = pd_star_pixel_of(&shape, i / shape.grid_px, shape.width_px),
                  y = pd_star_pixel_of(&shape, i % shape.grid_px, shape.height_px);
        float images[PD_CHANNELS] = { d_images[i].re, d_images[i].im };
#pragma unroll
        for (int channel = 0; channel < PD_CHANNELS; channel++) {
            const float counts = x >= 0 && y >= 0
                                     ? arrays.frames.d_pixels[(channel * shape.height_px + y) * shape.width_px + x]
                                     : PD_MARK_BAD;
            const pd_star_pixel pixel = pd_star_pixel_at(arrays.d_star, channel, images[channel], counts);
#pragma unroll
            for (int parameter = 0; parameter < PD_PARAM_BLUR; parameter++)
                sums[sum_of_parameter + parameter] +=
                    pixel.residual * pd_star_entry(pixel, channel, parameter, images[channel]);
            images[channel] = pixel.residual * pixel.by_image;
        }
        d_images[i] = pd_cx(images[0], images[1]);
    });
    store_partials(arrays, gradient_sums(arrays), 0, sums);
}

/* Takes the gradient by bin back to the OTFs, in place. Without a halo its parameters' sums are zero, and are
 * overwritten.
 */
static __global__ void __launch_bounds__(plane_threads)
    star_adjoint_kernel(const __grid_constant__ Arrays arrays, const pd_complex *d_otfs, pd_complex *d_adjoints)
{
    float sums[PD_STAR_BIN_DERIVATIVES] = {};
    for_each_point(arrays.shape.grid_px * arrays.shape.grid_px, [&](int i) {
        const pd_star_bin bin = star_bin_at(arrays, i);
        const pd_complex adjoint = d_adjoints[i];
#pragma unroll
        for (int k = 0; k < PD_STAR_BIN_DERIVATIVES; k++)
            sums[k] += bin.derivatives[k] * pd_dot(adjoint, d_otfs[i]);
        d_adjoints[i] = pd_scale(adjoint, bin.transfer);
    });
    store_partials(arrays, gradient_sums(arrays), sum_of_parameter + PD_PARAM_BLUR, sums);
}

} // namespace pd
