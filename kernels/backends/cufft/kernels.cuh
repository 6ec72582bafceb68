/* The kernels between cuFFT's transforms. Each does all the arithmetic that lies between two of them.
 *
 * Layout: planes are [x][y]. A kernel that sums runs a block a multiprocessor, and writes its columns of
 * d_partials[block][sum], in the mailbox's order from mail_channel_sums on. */
#pragma once

#include "kernels/backends/cuda/anchor.cuh"
#include "kernels/backends/cuda/load.cuh"
#include "kernels/backends/cuda/pupil.cuh"

namespace pd
{

constexpr int plane_threads = 512, line_threads = 384;

template <class Body>
__device__ __forceinline__ void for_each_point(int count, Body body)
{
    await_previous_kernel();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        body(i);
}

struct Bin {
    int index, kx, ky;
    int here, mirror; /* in a plane */
};

/* The bins of the band, placed in a plane of that length. */
template <class Body>
__device__ __forceinline__ void for_each_bin(const pd_shape &shape, int length, Body body)
{
    for_each_point(pd_band_size(&shape), [&](int index) {
        const int kx = index / pd_band_width(&shape), ky = index % pd_band_width(&shape) - shape.band_bins;
        body(Bin{ index, kx, ky, kx * length + pd_wrap(ky, length),
                  pd_wrap(-kx, length) * length + pd_wrap(-ky, length) });
    });
}

__device__ __forceinline__ pd_complex unpack(const pd_complex *d_plane, const Bin &bin, int which)
{
    return pd_unpack(d_plane[bin.here], d_plane[bin.mirror], which);
}

/* Outside the band the plane stays zero. The line kx = 0 is its own mirror image. */
__device__ __forceinline__ void pack(pd_complex *d_plane, const Bin &bin, pd_complex first, pd_complex second)
{
    d_plane[bin.here] = pd_pack(first, second);
    if (bin.kx > 0)
        d_plane[bin.mirror] = pd_pack_mirror(first, second);
}

template <int count>
__device__ __forceinline__ void store_partials(const Arrays &arrays, int row_sums, int first,
                                               const float (&sums)[count])
{
    const float sum = block_sums<plane_threads>(sums);
    if (threadIdx.x < count)
        arrays.d_partials[blockIdx.x * row_sums + first + threadIdx.x] = sum;
}

__device__ __forceinline__ int gradient_sums(const Arrays &arrays)
{
    return sum_of_parameter + arrays.shape.parameters;
}

/* Both channels' windowed frames, packed. This one plane is [y][x]. */
static __global__ void window_kernel(const __grid_constant__ Arrays arrays, const pd_view *d_view, pd_complex *d_plane)
{
    await_previous_kernel();
    const pd_view view = *d_view;
    const float2 means = await_frames(arrays.shape, arrays.frames, 0);
    const int length = arrays.shape.padded_px;
    for_each_point(length * length, [&](int i) {
        const auto pixel = [&](int channel, float mean_counts) {
            return pd_view_pixel(pd_view_tap(&view, &arrays.shape, channel, i % length, i / length),
                                 arrays.frames.d_pixels, pd_view_level(&view, mean_counts));
        };
        d_plane[i] = pd_cx(pixel(0, means.x), pixel(1, means.y));
    });
}

__device__ __forceinline__ pd_complex frame_bin(const pd_complex *d_plane, int length, int kx, int ky, int channel)
{
    return pd_unpack(d_plane[pd_wrap(ky, length) * length + kx],
                     d_plane[pd_wrap(-ky, length) * length + pd_wrap(-kx, length)], channel);
}

/* `band` is [channel][band]. */
static __global__ void unpack_frames_kernel(const __grid_constant__ Arrays arrays, const pd_complex *d_plane,
                                            pd_complex *band)
{
    const pd_shape &shape = arrays.shape;
    for_each_bin(shape, shape.padded_px, [&](const Bin &bin) {
        for (int channel = 0; channel < PD_CHANNELS; channel++)
            band[channel * pd_band_size(&shape) + bin.index] =
                frame_bin(d_plane, shape.padded_px, bin.kx, bin.ky, channel);
    });
}

static __global__ void __launch_bounds__(plane_threads)
    noise_kernel(const __grid_constant__ Arrays arrays, const pd_complex *d_plane, unsigned long long call)
{
    const int length = arrays.shape.padded_px, half = length / 2;
    float powers[PD_CHANNELS] = {};
    for_each_point(half * length, [&](int i) {
        const int kx = i % half, ky = i / half - half;
#pragma unroll
        for (int channel = 0; channel < PD_CHANNELS; channel++) {
            const pd_complex d = frame_bin(d_plane, length, kx, ky, channel);
            powers[channel] += pd_is_noise_bin(&arrays.shape, kx, ky) ? pd_dot(d, d) : 0;
        }
    });
    store_partials(arrays, PD_CHANNELS, 0, powers);
    if (blockIdx.x == 0 && threadIdx.x == 0)
        *arrays.d_call = call;
}

/* Focal planes are [wavelength][channel], and `channel` runs on through the wavelengths. */
__device__ __forceinline__ pd_complex kept_focal(const pd_shape &shape, const pd_complex *d_focal, int channel, int i)
{
    const bool kept = 2 * shape.psf_half_px == shape.grid_px ||
                      (pd_psf_keeps(&shape, i / shape.grid_px) && pd_psf_keeps(&shape, i % shape.grid_px));
    return kept ? d_focal[channel * shape.grid_px * shape.grid_px + i] : pd_cx(0, 0);
}

/* Both channels' sums over the wavelengths of Re(conj(focal) other). */
__device__ __forceinline__ pd_complex focal_products(const pd_shape &shape, const pd_complex *d_focal,
                                                     const pd_complex *d_other, int i)
{
    const int plane = shape.grid_px * shape.grid_px;
    pd_complex sums = {};
    for (int first = 0; first < shape.wavelengths * PD_CHANNELS; first += PD_CHANNELS) {
        sums.re += pd_dot(kept_focal(shape, d_focal, first, i), d_other[first * plane + i]);
        sums.im += pd_dot(kept_focal(shape, d_focal, first + 1, i), d_other[(first + 1) * plane + i]);
    }
    return sums;
}

static __global__ void psf_kernel(const __grid_constant__ pd_shape shape, const pd_complex *d_focal, pd_complex *d_psfs)
{
    for_each_point(shape.grid_px * shape.grid_px,
                   [&](int i) { d_psfs[i] = focal_products(shape, d_focal, d_focal, i); });
}

/* Adds to the sums of the parameters that are no phase, and packs the gradient by both OTFs. */
__device__ __forceinline__ void adjoint_of_bin(const Bin &bin, const pd_scene_bin &scene, pd_complex adjoint,
                                               float *parameter_sums, pd_complex *d_plane)
{
#pragma unroll
    for (int parameter = PD_PARAM_OFFSET; parameter < PD_SCENE_PARAMETERS; parameter++)
        parameter_sums[parameter - PD_PARAM_OFFSET] +=
            pd_band_multiplicity(bin.kx) * pd_dot(adjoint, scene.columns[parameter]);
    pack(d_plane, bin, pd_mul(pd_conj(scene.by_otf[0]), adjoint), pd_mul(pd_conj(scene.by_otf[1]), adjoint));
}

/* Where the residual goes from its bins. */
enum class Onward { to_mask, straight_back, to_jacobian };

template <Onward onward>
static __global__ void __launch_bounds__(plane_threads)
    residual_kernel(const __grid_constant__ Arrays arrays, const pd_complex *d_otfs, pd_scene_bin *d_bins,
                    pd_complex *d_plane)
{
    const pd_shape &shape = arrays.shape;
    await_previous_kernel();
    const pd_balance balance = *arrays.d_balance;
    float sums[scene_sums] = {};
    for_each_bin(shape, shape.grid_px, [&](const Bin &bin) {
        const float root_filter = arrays.d_root_filter[bin.index];
        const pd_complex d0 = arrays.d_data[bin.index], d1 = arrays.d_data[pd_band_size(&shape) + bin.index];
        const pd_scene_bin scene = pd_scene_bin_at(balance, root_filter, !bin.kx && !bin.ky, d0, d1,
                                                   unpack(d_otfs, bin, 0), unpack(d_otfs, bin, 1));
        const pd_complex residual = scene.columns[PD_PARAM_RESIDUAL];
        sums[0] += pd_scene_sharpness(root_filter, bin.kx, bin.ky, d0);
        sums[1] += pd_scene_sharpness(root_filter, bin.kx, bin.ky, d1);
        if (onward == Onward::straight_back) {
            sums[sum_of_parameter + PD_PARAM_RESIDUAL] += pd_band_multiplicity(bin.kx) * pd_dot(residual, residual);
            adjoint_of_bin(bin, scene, residual, &sums[sum_of_parameter + PD_PARAM_OFFSET], d_plane);
            return;
        }
        d_bins[bin.index] = scene;
        if (onward == Onward::to_mask)
            pack(d_plane, bin, residual, pd_cx(0, 0));
    });
    if (onward == Onward::to_jacobian)
        store_partials<PD_CHANNELS>(arrays, PD_CHANNELS, 0, { sums[0], sums[1] });
    else
        store_partials(arrays, gradient_sums(arrays), 0, sums);
}

static __global__ void __launch_bounds__(plane_threads)
    mask_kernel(const __grid_constant__ Arrays arrays, pd_complex *d_image)
{
    const pd_shape &shape = arrays.shape;
    const pd_window window = arrays.d_weights->mask;
    float cost[1] = {};
    for_each_point(shape.grid_px * shape.grid_px, [&](int i) {
        const float mask =
            pd_mask_at(&shape, window.x, i / shape.grid_px) * pd_mask_at(&shape, window.y, i % shape.grid_px);
        const float masked = mask * d_image[i].re;
        cost[0] += masked * masked;
        d_image[i] = pd_cx(mask * masked, 0);
    });
    store_partials(arrays, gradient_sums(arrays), sum_of_parameter + PD_PARAM_RESIDUAL, cost);
}

static __global__ void __launch_bounds__(plane_threads)
    adjoint_kernel(const __grid_constant__ Arrays arrays, const pd_scene_bin *d_bins, const pd_complex *d_adjoints,
                   pd_complex *d_plane)
{
    float sums[PD_SCENE_PARAMETERS - PD_PARAM_OFFSET] = {};
    for_each_bin(arrays.shape, arrays.shape.grid_px,
                 [&](const Bin &bin) { adjoint_of_bin(bin, d_bins[bin.index], d_adjoints[bin.here], sums, d_plane); });
    store_partials(arrays, gradient_sums(arrays), sum_of_parameter + PD_PARAM_OFFSET, sums);
}

/* Multiplies each focal field, in place, by the gradient by its PSF's pixels. blockIdx.y is the wavelength. */
static __global__ void adjoint_focal_kernel(const __grid_constant__ pd_shape shape, const pd_complex *d_adjoints,
                                            pd_complex *d_focal)
{
    const int plane = shape.grid_px * shape.grid_px;
    d_focal += blockIdx.y * PD_CHANNELS * plane;
    for_each_point(plane, [&](int i) {
        const pd_complex adjoints = d_adjoints[i], first = kept_focal(shape, d_focal, 0, i),
                         second = kept_focal(shape, d_focal, 1, i);
        d_focal[i] = pd_scale(first, adjoints.re);
        d_focal[plane + i] = pd_scale(second, adjoints.im);
    });
}

static __global__ void __launch_bounds__(line_threads)
    project_kernel(const __grid_constant__ Arrays arrays, const pd_complex *d_adjoint_fields)
{
    const int grid_px = arrays.shape.grid_px, side = arrays.shape.pupil_px;
    await_previous_kernel();
    const float no_scalars[scene_sums] = {};
    Totals<line_threads> totals(no_scalars);
    for (int x = blockIdx.x; x < arrays.shape.wavelengths * side; x += gridDim.x) {
        const pd_complex *d_line = d_adjoint_fields + (x / side * PD_CHANNELS * grid_px + x % side) * grid_px;
        totals.project_line(arrays, *arrays.d_parameters, x, [&](int y) {
            return make_float2(phase_gradient(d_line[y], arrays.d_field[x * side + y]),
                               phase_gradient(d_line[grid_px * grid_px + y],
                                              arrays.d_field[pd_pupil_samples(&arrays.shape) + x * side + y]));
        });
    }
    totals.for_each_sum(gradient_sums(arrays), [&](int i, float sum) {
        if (i >= sum_of_parameter + (arrays.shape.is_point ? arrays.shape.pupil_index : PD_SCENE_PARAMETERS))
            arrays.d_partials[blockIdx.x * gradient_sums(arrays) + i] = sum;
    });
}

/* In the next three, blockIdx.y counts the pupil's parameters, or pairs of parameters. `d_mode_planes` is as in
 * pd_optics. */
static __global__ void field_derivative_kernel(const __grid_constant__ Arrays arrays, const float *d_mode_planes,
                                               pd_complex *d_planes)
{
    const pd_shape &shape = arrays.shape;
    const int grid_px = shape.grid_px, side = shape.pupil_px, parameter = shape.pupil_index + blockIdx.y;
    const int samples = pd_pupil_samples(&shape);
    for_each_point(samples, [&](int i) {
        const float twice = 2 * d_mode_planes[size_t(parameter) * samples + i]; /* the 2 of the PSF's derivative */
        const size_t first = size_t(blockIdx.y * shape.wavelengths + i / (side * side)) * PD_CHANNELS;
        for (int channel = 0; channel < PD_CHANNELS; channel++)
            d_planes[((first + channel) * grid_px + i / side % side) * grid_px + i % side] = pd_scale(
                pd_mul(pd_field_factor(&shape, parameter, channel), arrays.d_field[channel * samples + i]), twice);
    });
}

static __global__ void psf_derivative_kernel(const __grid_constant__ pd_shape shape, const pd_complex *d_focal,
                                             const pd_complex *d_focal_derivatives, pd_complex *d_psf_derivatives)
{
    const int plane = shape.grid_px * shape.grid_px;
    const pd_complex *d_in = d_focal_derivatives + size_t(blockIdx.y) * shape.wavelengths * PD_CHANNELS * plane;
    for_each_point(plane,
                   [&](int i) { d_psf_derivatives[blockIdx.y * plane + i] = focal_products(shape, d_focal, d_in, i); });
}

static __global__ void residual_derivative_kernel(const __grid_constant__ Arrays arrays, int parameters,
                                                  const pd_scene_bin *d_bins, const pd_complex *d_otfs,
                                                  const pd_complex *d_otf_derivatives, pd_complex *d_planes)
{
    const pd_shape &shape = arrays.shape;
    const int plane = shape.grid_px * shape.grid_px;
    for_each_bin(shape, shape.grid_px, [&](const Bin &bin) {
        const pd_scene_bin &scene = d_bins[bin.index];
        const bool passes = arrays.d_root_filter[bin.index] != 0;
        const auto derivative = [&](int parameter) {
            if (!passes || parameter >= parameters)
                return pd_cx(0, 0);
            if (parameter < PD_SCENE_PARAMETERS)
                return scene.columns[parameter];
            if (parameter < PD_SCENE_COLUMNS)
                return pd_scene_slow_column(
                    &shape, *arrays.d_balance, arrays.d_root_filter[bin.index],
                    arrays.d_slow_changes[(parameter - PD_SCENE_PARAMETERS) * pd_band_size(&shape) + bin.index],
                    unpack(d_otfs, bin, 0), unpack(d_otfs, bin, 1));
            const pd_complex *d_in = d_otf_derivatives + (parameter - shape.pupil_index) * plane;
            return pd_add(pd_mul(scene.by_otf[0], unpack(d_in, bin, 0)), pd_mul(scene.by_otf[1], unpack(d_in, bin, 1)));
        };
        pack(d_planes + blockIdx.y * plane, bin, derivative(2 * blockIdx.y), derivative(2 * blockIdx.y + 1));
    });
}

/* blockIdx.y counts the phases. */
static __global__ void cross_kernel(const __grid_constant__ pd_shape shape, const Anchor anchor, int parameters,
                                    const pd_complex *d_otfs, const pd_complex *d_otf_derivatives)
{
    const int parameter = shape.tilt_index + blockIdx.y;
    const pd_complex *d_in = d_otf_derivatives + (parameter - shape.pupil_index) * shape.grid_px * shape.grid_px;
    for_each_bin(shape, shape.grid_px, [&](const Bin &bin) {
        const pd_complex first = unpack(d_otfs, bin, 0), second = unpack(d_otfs, bin, 1);
        keep_cross(anchor, shape, parameters, bin.index, parameter,
                   pd_scene_cross(first, second, unpack(d_in, bin, 0), unpack(d_in, bin, 1)));
        if (blockIdx.y == 0)
            anchor.d_otfs[bin.index] = make_float4(first.re, first.im, second.re, second.im);
    });
}

static __global__ void object_kernel(const __grid_constant__ Arrays arrays, const pd_complex *d_otfs,
                                     pd_complex *d_plane)
{
    const pd_shape &shape = arrays.shape;
    const int length = shape.padded_px;
    for_each_bin(shape, shape.grid_px, [&](const Bin &bin) {
        const pd_complex object = pd_scene_object(
            *arrays.d_balance, arrays.d_root_filter[bin.index], !bin.kx && !bin.ky, arrays.d_data[bin.index],
            arrays.d_data[pd_band_size(&shape) + bin.index], unpack(d_otfs, bin, 0), unpack(d_otfs, bin, 1));
        Bin transposed = bin; /* this plane is [ky][kx], as the frames' is */
        transposed.here = pd_wrap(bin.ky, length) * length + bin.kx;
        transposed.mirror = pd_wrap(-bin.ky, length) * length + pd_wrap(-bin.kx, length);
        pack(d_plane, transposed, object, pd_cx(0, 0));
    });
}

static __global__ void restored_kernel(const __grid_constant__ Arrays arrays, const pd_complex *d_object)
{
    const pd_shape &shape = arrays.shape;
    await_previous_kernel();
    const float mean_counts = await_frames(arrays.shape, arrays.frames, 0).x;
    for_each_point(pd_frame_pixels(&shape), [&](int i) {
        const int x = i % shape.width_px, y = i / shape.width_px;
        arrays.image[i] = pd_scene_restored(&shape, &arrays.d_weights->view, d_object[y * shape.padded_px + x].re,
                                            arrays.frames.d_pixels[i], mean_counts, x, y);
    });
}

} // namespace pd
