/* The columns of [e J], in four passes: the same stages as the residual's, for every parameter at once.
 *
 * Layout: parameters go in groups of eight lanes, and the lane is the fastest index of every array. Each pass then
 * reads and writes whole sectors whichever axis it runs along, so nothing is ever transposed. Lane 0 of every group
 * carries the state itself, not a derivative, so that a group finds the focal field and the OTFs among its own lanes
 * and waits for no other kernel. The other seven are parameters of the pupil. */
#include "kernels/backends/cuda/cells.cuh"
#include "kernels/backends/cuda/sums.cuh"
#include "kernels/backends/fused/fused.cuh"
#include "kernels/backends/fused/team.cuh"
#include "kernels/math/lengths.h"

namespace pd
{

constexpr int group_lanes = 8, group_phases = group_lanes - 1;

/* From the third pass on, lane 0 of the first groups is a parameter that needs only the state; that of the others has
 * none. A point's blur and halo have lanes of their own, which carry the state as far as the third pass. */
static __host__ __device__ __forceinline__ int state_parameters(const pd_shape &shape)
{
    return shape.is_point ? int(PD_PARAM_BLUR) : int(PD_SCENE_COLUMNS);
}

static __device__ __forceinline__ int parameter_of(const pd_shape &shape, int group, int lane)
{
    const int first = state_parameters(shape);
    return lane ? first + group * group_phases + lane - 1 : group < first ? group : PD_MAX_BACKEND_PARAMETERS;
}

/* A scene's last pass takes parameters in pairs, so an odd one needs a partner. */
static int groups_for(const pd_shape &shape, int parameters)
{
    const int lanes = parameters + (shape.is_point ? 0 : parameters % 2) - state_parameters(shape);
    return max(state_parameters(shape), groups_of(lanes, group_phases));
}

/* Even at the lowest sampling the pupil has no more lines than this. */
static constexpr __host__ __device__ int pupil_room(int length)
{
    return 9 * length / 16 + 1;
}

struct Pass {
    int pitch; /* of the parameters in the last two arrays */
    int reach_bins;
    int first_row;  /* under the mask */
    int wavelength; /* the first two passes run for each, and add up */
    const pd_complex *d_twiddles;
    const pd_complex *d_in;
    pd_complex *d_out;
    Anchor kept;
    int parameters;
};

/* blockIdx is half a group, and a line of the pupil; a lane is a parameter in one channel.
 * Out: the field or its derivative, along y, [group][y][pupil x][lane][channel]. */
template <int a, int b>
static __global__ void __launch_bounds__(group_lanes *b)
    pupil_pass(const __grid_constant__ Arrays arrays, const __grid_constant__ Pass pass)
{
    using T = Team<a, b, group_lanes>;
    constexpr int room = pupil_room(T::length), columns = group_lanes * PD_CHANNELS;
    const int group = blockIdx.x / PD_CHANNELS, column = blockIdx.x % PD_CHANNELS * group_lanes + T::lane();
    const int lane = column / PD_CHANNELS, channel = column % PD_CHANNELS,
              parameter = parameter_of(arrays.shape, group, lane);
    const int t = T::rank(), x = blockIdx.y, side = arrays.shape.pupil_px,
              mode_pitch = parameter_pitch(arrays.shape.parameters);
    const bool is_state = lane == 0 || parameter < arrays.shape.pupil_index,
               moves = !is_state && parameter < mode_pitch;
    const pd_complex factor = pd_scale(pd_field_factor(&arrays.shape, parameter, channel), 2); /* the PSF is a square */
    const int first_sample = (pass.wavelength * side + x) * side + t;
    const auto inside = [&](int e) { return b * e < room && t + b * e < side; };

    pd_complex in[a], out[b] = {};
#pragma unroll
    for (int e = 0; e < a; e++)
        in[e] = moves && inside(e) ? pd_scale(factor, arrays.d_modes[(first_sample + b * e) * mode_pitch + parameter])
                                   : pd_cx(is_state, 0);
    await_previous_kernel();
#pragma unroll
    for (int e = 0; e < a; e++)
        in[e] = inside(e)
                    ? pd_mul(in[e], arrays.d_field[channel * pd_pupil_samples(&arrays.shape) + first_sample + b * e])
                    : pd_cx(0, 0);
    T::template transform<-1>(in, out, pass.d_twiddles);

    pd_complex *d_out = pass.d_out + ((group * T::length + t) * room + x) * columns + column;
#pragma unroll
    for (int f = 0; f < b && t < a; f++)
        d_out[a * f * room * columns] = out[f];
}

/* blockIdx is a group, and a row of the focal plane.
 * Out: both PSFs or their derivatives, packed, along x, [group][kx, wrapped][y][lane]. */
template <int a, int b>
static __global__ void __launch_bounds__(group_lanes *b, a <= 11   ? 8
                                                         : b <= 16 ? 7
                                                                   : 1)
    psf_pass(const __grid_constant__ Arrays arrays, const __grid_constant__ Pass pass)
{
    using T = Team<a, b, group_lanes>;
    constexpr int room = pupil_room(T::length);
    const int group = blockIdx.x, y = blockIdx.y, t = T::rank(), side = arrays.shape.pupil_px;
    const pd_complex *d_in = pass.d_in + (((group * T::length + y) * room + t) * group_lanes + T::lane()) * PD_CHANNELS;
    await_previous_kernel();

    pd_complex psfs[b] = {}, out[a] = {};
#pragma unroll
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        pd_complex in[a], focal[b] = {};
#pragma unroll
        for (int e = 0; e < a; e++)
            in[e] = b * e < room && t + b * e < side ? d_in[b * e * group_lanes * PD_CHANNELS + channel] : pd_cx(0, 0);
        T::template transform<-1>(in, focal, pass.d_twiddles);
        if (T::template warp_has<a>()) {
#pragma unroll
            for (int f = 0; f < b; f++) {
                const pd_complex own = pd_cx(__shfl_sync(whole_warp, focal[f].re, 0, group_lanes),
                                             __shfl_sync(whole_warp, focal[f].im, 0, group_lanes));
                (channel ? psfs[f].im : psfs[f].re) = pd_dot(own, focal[f]);
            }
        }
        __syncthreads();
    }
    if (2 * arrays.shape.psf_half_px < T::length) {
#pragma unroll
        for (int f = 0; f < b; f++)
            psfs[f] = pd_psf_keeps(&arrays.shape, y) && pd_psf_keeps(&arrays.shape, t + a * f) ? psfs[f] : pd_cx(0, 0);
    }
    T::template transform<-1>(psfs, out, pass.d_twiddles);

    pd_complex *d_out = pass.d_out + ((group * T::length + t) * T::length + y) * group_lanes + T::lane();
    const auto in_reach = [&](int e) {
        return t + b * e <= pass.reach_bins || t + b * e >= T::length - pass.reach_bins;
    };
    if (pass.wavelength > 0) {
#pragma unroll
        for (int e = 0; e < a; e++)
            if (in_reach(e))
                out[e] = pd_add(out[e], d_out[b * e * T::length * group_lanes]);
    }
#pragma unroll
    for (int e = 0; e < a; e++)
        if (in_reach(e))
            d_out[b * e * T::length * group_lanes] = out[e];
}

/* A bin's room in shared memory, between the transforms. */
struct SharedBin {
    pd_complex by_otf[PD_CHANNELS];
    pd_complex otf[PD_CHANNELS];
    pd_complex lane_zero; /* what that lane goes on with */
};

/* blockIdx is a group, and kx. The OTFs and their derivatives along y, the residual's from them, and back.
 * Out: [y][kx][parameter]. */
template <int a, int b>
static __global__ void __launch_bounds__(group_lanes *b, b <= 16 ? 4 : 1)
    residual_pass(const __grid_constant__ Arrays arrays, const __grid_constant__ Pass pass)
{
    using T = Team<a, b, group_lanes>;
    static_assert(sizeof(SharedBin) * T::length <= T::shared_bytes, "the bins take the transforms' room");
    constexpr int rounds = groups_of(T::length, T::threads);
    const pd_shape &shape = arrays.shape;
    const int group = blockIdx.x, kx = blockIdx.y, t = T::rank(), parameter = parameter_of(shape, group, T::lane());
    const auto line = [&](int k) {
        return pass.d_in + ((group * T::length + k) * T::length + t) * group_lanes + T::lane();
    };
    const pd_complex *d_here = line(kx), *d_mirror = line(pd_wrap(-kx, T::length));

    /* These were written before the previous kernel began. */
    const pd_balance balance = *arrays.d_balance;
    float root_filter[rounds] = {};
    const bool is_slow = group >= PD_SCENE_PARAMETERS && group < PD_SCENE_COLUMNS;
    pd_complex data[rounds][PD_CHANNELS] = {}, changes[rounds] = {};
#pragma unroll
    for (int round = 0; round < rounds; round++) {
        const int i = threadIdx.x + round * T::threads, ky = pd_frequency(i, T::length);
        if (i < T::length && abs(ky) <= shape.band_bins) {
            root_filter[round] = arrays.d_root_filter[pd_band_index(&shape, kx, ky)];
            if (is_slow)
                changes[round] = arrays.d_slow_changes[(group - PD_SCENE_PARAMETERS) * pd_band_size(&shape) +
                                                       pd_band_index(&shape, kx, ky)];
            data[round][0] = arrays.d_data[pd_band_index(&shape, kx, ky)];
            data[round][1] = arrays.d_data[pd_band_size(&shape) + pd_band_index(&shape, kx, ky)];
        }
    }
    await_previous_kernel();

    pd_complex in[PD_CHANNELS][a], otfs[PD_CHANNELS][b] = {}, out[a] = {};
#pragma unroll
    for (int e = 0; e < a; e++) {
        const pd_complex here = d_here[b * e * group_lanes], mirror = d_mirror[b * e * group_lanes];
        in[0][e] = pd_unpack(here, mirror, 0);
        in[1][e] = pd_unpack(here, mirror, 1);
    }
#pragma unroll
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        T::template transform<-1>(in[channel], otfs[channel], pass.d_twiddles);
        __syncthreads();
    }

    SharedBin *bins = reinterpret_cast<SharedBin *>(T::shared());
#pragma unroll
    for (int f = 0; f < b && t < a && T::lane() == 0; f++) {
        bins[t + a * f].otf[0] = otfs[0][f];
        bins[t + a * f].otf[1] = otfs[1][f];
    }
    __syncthreads();
#pragma unroll
    for (int round = 0; round < rounds; round++) {
        const int i = threadIdx.x + round * T::threads;
        if (i >= T::length)
            break;
        const pd_scene_bin bin = pd_scene_bin_at(balance, root_filter[round], kx == 0 && i == 0, data[round][0],
                                                 data[round][1], bins[i].otf[0], bins[i].otf[1]);
        bins[i].by_otf[0] = bin.by_otf[0];
        bins[i].by_otf[1] = bin.by_otf[1];
        bins[i].lane_zero = group == 0 ? bin.columns[0] : group == 1 ? bin.columns[1] : bin.columns[2];
        if (is_slow)
            bins[i].lane_zero = pd_scene_slow_column(&shape, balance, root_filter[round], changes[round],
                                                     bins[i].otf[0], bins[i].otf[1]);
    }
    __syncthreads();
    if (pass.kept.d_head && parameter < pass.parameters && (parameter >= shape.tilt_index || parameter == 0)) {
#pragma unroll
        for (int f = 0; f < b && t < a; f++) {
            const pd_complex first = bins[t + a * f].otf[0], second = bins[t + a * f].otf[1];
            const int ky = pd_frequency(t + a * f, T::length), index = pd_band_index(&shape, kx, ky);
            if (abs(ky) <= shape.band_bins && parameter == 0)
                pass.kept.d_otfs[index] = make_float4(first.re, first.im, second.re, second.im);
            else if (abs(ky) <= shape.band_bins)
                keep_cross(pass.kept, shape, pass.parameters, index, parameter,
                           pd_scene_cross(first, second, otfs[0][f], otfs[1][f]));
        }
    }
    pd_complex derivatives[b] = {};
#pragma unroll
    for (int f = 0; f < b && t < a; f++) {
        const SharedBin &bin = bins[t + a * f];
        derivatives[f] = pd_add(pd_mul(bin.by_otf[0], otfs[0][f]), pd_mul(bin.by_otf[1], otfs[1][f]));
        derivatives[f] = T::lane() == 0 ? bin.lane_zero : derivatives[f];
    }
    __syncthreads();
    T::template transform<+1>(derivatives, out, pass.d_twiddles);

    const int row_values = (pass.reach_bins + 1) * pass.pitch;
    pd_complex *d_out = pass.d_out + t * row_values + kx * pass.pitch + parameter;
#pragma unroll
    for (int e = 0; e < a && parameter < pass.pitch; e++)
        d_out[b * e * row_values] = out[e];
}

/* blockIdx is eight parameters, and a row under the mask; a lane is two parameters in one transform, back along x.
 * Out: real, [y][x][parameter]. */
template <int a, int b>
static __global__ void __launch_bounds__(parameter_group / 2 * b)
    image_pass(const __grid_constant__ Arrays, const __grid_constant__ Pass pass)
{
    using T = Team<a, b, parameter_group / 2>;
    const int pair = blockIdx.x * (parameter_group / 2) + T::lane(), t = T::rank(), y = pass.first_row + blockIdx.y;
    const float4 *d_in = reinterpret_cast<const float4 *>(pass.d_in + y * (pass.reach_bins + 1) * pass.pitch) + pair;
    await_previous_kernel();

    pd_complex in[a], out[b] = {};
#pragma unroll
    for (int e = 0; e < a; e++) {
        const int kx = pd_frequency(t + b * e, T::length);
        const float4 both = abs(kx) <= pass.reach_bins ? d_in[abs(kx) * (pass.pitch / 2)] : float4{};
        const pd_complex first = pd_cx(both.x, both.y), second = pd_cx(both.z, both.w);
        in[e] = kx < 0 ? pd_pack_mirror(first, second) : pd_pack(first, second);
    }
    T::template transform<+1>(in, out, pass.d_twiddles);
    pd_complex *d_out = pass.d_out + (y * T::length + t) * (pass.pitch / 2) + pair;
#pragma unroll
    for (int f = 0; f < b && t < a; f++)
        d_out[a * f * (pass.pitch / 2)] = out[f];
}

/* A point's third pass. blockIdx is a group, and reach_bins + kx. The OTFs or their derivatives along y, times each
 * parameter's factor, and back. Both channels stay packed. Out: [y][reach_bins + kx][parameter]. */
template <int a, int b>
static __global__ void __launch_bounds__(group_lanes *b)
    transfer_pass(const __grid_constant__ Arrays arrays, const __grid_constant__ Pass pass)
{
    using T = Team<a, b, group_lanes>;
    /* On Turing the longest lines take all of a block's shared memory, so there each lane works out its own factors. */
#if __CUDA_ARCH__ < 800
    constexpr bool shares_transfers = T::length < PD_MAX_LENGTH;
#else
    constexpr bool shares_transfers = true;
#endif
    float *transfers = nullptr;
    if constexpr (shares_transfers) {
        __shared__ float shared_transfers[T::length];
        transfers = shared_transfers;
    }
    const pd_shape &shape = arrays.shape;
    const int group = blockIdx.x, kx = int(blockIdx.y) - pass.reach_bins, t = T::rank();
    const int parameter = parameter_of(shape, group, T::lane());
    const pd_complex *d_in =
        pass.d_in + ((group * T::length + pd_wrap(kx, T::length)) * T::length + t) * group_lanes + T::lane();
    const auto factor_at = [&](int i, int of) {
        const pd_star_bin bin = pd_star_bin_at(&shape, arrays.d_star, kx, pd_frequency(i, T::length));
        return pd_star_factor(&shape, &bin, of);
    };
    for (int i = threadIdx.x; shares_transfers && i < T::length;
         i += T::threads) /* d_star is older than the previous kernel */
        transfers[i] = factor_at(i, PD_PARAM_RESIDUAL);
    float factors[b] = {};
    const bool shapes_transfer = parameter >= PD_PARAM_BLUR && parameter < shape.pupil_index;
    const bool has_own_factor = shapes_transfer || !shares_transfers;
#pragma unroll 1
    for (int f = 0; f < b && t < a && has_own_factor; f++)
        factors[f] = factor_at(t + a * f, shapes_transfer ? parameter : int(PD_PARAM_RESIDUAL));
    await_previous_kernel();

    pd_complex line[a], spectrum[b] = {};
#pragma unroll
    for (int e = 0; e < a; e++)
        line[e] = d_in[b * e * group_lanes];
    T::template transform<-1>(line, spectrum, pass.d_twiddles);
#pragma unroll
    for (int f = 0; f < b && t < a; f++)
        spectrum[f] = pd_scale(spectrum[f], has_own_factor ? factors[f] : transfers[t + a * f]);
    __syncthreads();
    T::template transform<+1>(spectrum, line, pass.d_twiddles);

    const int row_values = gridDim.y * pass.pitch;
    pd_complex *d_out = pass.d_out + t * row_values + blockIdx.y * pass.pitch + parameter;
#pragma unroll
    for (int e = 0; e < a && parameter < pass.pitch; e++)
        if (t + b * e < shape.height_px * shape.subsamples)
            d_out[b * e * row_values] = line[e];
}

/* A point's last pass. blockIdx is eight parameters, and a row of the frame. Out: both channels, [y][x][parameter] of
 * the grid. */
template <int a, int b>
static __global__ void __launch_bounds__(parameter_group *b)
    pixel_pass(const __grid_constant__ Arrays arrays, const __grid_constant__ Pass pass)
{
    using T = Team<a, b, parameter_group>;
    const int parameter = blockIdx.x * parameter_group + T::lane(), t = T::rank(),
              y = blockIdx.y * arrays.shape.subsamples, reach = pass.reach_bins;
    const pd_complex *d_in = pass.d_in + (y * (2 * reach + 1) + reach) * pass.pitch + parameter;
    await_previous_kernel();

    pd_complex in[a], out[b] = {};
#pragma unroll
    for (int e = 0; e < a; e++) {
        const int kx = pd_frequency(t + b * e, T::length);
        in[e] = abs(kx) <= reach ? d_in[kx * pass.pitch] : pd_cx(0, 0);
    }
    T::template transform<+1>(in, out, pass.d_twiddles);
    pd_complex *d_out = pass.d_out + (y * T::length + t) * pass.pitch + parameter;
#pragma unroll
    for (int f = 0; f < b && t < a; f++)
        if (t + a * f < arrays.shape.width_px * arrays.shape.subsamples)
            d_out[a * f * pass.pitch] = out[f];
}

size_t jacobian_values(const pd_shape &shape)
{
    const size_t lanes = max(groups_for(shape, shape.parameters) * group_lanes, parameter_pitch(shape.parameters));
    return lanes * shape.grid_px * PD_CHANNELS * pupil_room(shape.grid_px);
}

/* The four passes for one length. */
struct Passes {
    void (*kernels[4])(Arrays, Pass);
    int line_threads;
};

static Passes passes_for(const pd_shape &shape)
{
    switch (shape.grid_px) {
#define PD_PASSES_CASE(A, B)                                                                                           \
    case (A) * (B):                                                                                                    \
        return { { pupil_pass<A, B>, psf_pass<A, B>, shape.is_point ? transfer_pass<A, B> : residual_pass<A, B>,       \
                   shape.is_point ? pixel_pass<A, B> : image_pass<A, B> },                                             \
                 B };
        PD_FOR_EACH_LENGTH(PD_PASSES_CASE)
#undef PD_PASSES_CASE
    }
    return {};
}

pd_status prepare_jacobian(const pd_shape &shape, pd_error *err)
{
    const size_t line_bytes = shape.grid_px * group_lanes * sizeof(pd_complex);
    int max_bytes = 0;
    PD_CUDA(cudaDeviceGetAttribute(&max_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0));
    for (const auto kernel : passes_for(shape).kernels) {
        cudaFuncAttributes attributes;
        PD_CUDA(cudaFuncGetAttributes(&attributes, kernel));
        if (line_bytes + attributes.sharedSizeBytes > size_t(max_bytes))
            return pd_fail(err, PD_ERR_CONFIG,
                           "frames of %d x %d px need %zu bytes of shared memory a block, and this GPU has %d; lower "
                           "frame.size, or use the cufft backend",
                           shape.width_px, shape.height_px, line_bytes + attributes.sharedSizeBytes, max_bytes);
        PD_CUDA(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, int(line_bytes)));
    }
    return PD_OK;
}

cudaError_t launch_jacobian(Gpu &gpu, const Workspace &space, int parameters)
{
    const pd_shape &shape = gpu.arrays.shape;
    const Passes passes = passes_for(shape);
    const int pitch = parameter_pitch(parameters), groups = groups_for(shape, parameters),
              reach_bins = gpu.weights.reach_bins;
    const auto run = [&](int i, int wavelength, int across, int lines, int lanes) {
        const Pass pass = { pitch,
                            reach_bins,
                            int(gpu.mask_y.first),
                            wavelength,
                            space.d_grid_twiddles,
                            space.d_jacobian[(i + 1) % 2],
                            space.d_jacobian[i % 2],
                            gpu.kept,
                            parameters };
        gpu.chain(passes.kernels[i], dim3(across, lines), lanes * passes.line_threads,
                  shape.grid_px * lanes * sizeof(pd_complex), gpu.arrays, pass);
    };
    for (int wavelength = 0; wavelength < shape.wavelengths; wavelength++) {
        run(0, wavelength, PD_CHANNELS * groups, shape.pupil_px, group_lanes);
        run(1, wavelength, groups, shape.grid_px, group_lanes);
    }
    run(2, 0, groups, (shape.is_point ? 2 : 1) * reach_bins + 1, group_lanes);
    const int row_values = shape.is_point ? pitch : pitch / 2;
    run(3, 0, pitch / parameter_group, shape.is_point ? shape.height_px : int(gpu.mask_y.count),
        shape.is_point ? parameter_group : parameter_group / 2);
    const cudaError_t status = cudaGetLastError();
    gpu.columns = { space.d_jacobian[1], 1, row_values, true };
    return status != cudaSuccess ? status : launch_gram(gpu, gpu.columns, parameters);
}

} // namespace pd
