/* The Jacobian's columns, in four passes: the same stages as the residual's, for every slot at once.
 *
 * Layout: the slot is the fastest index of every array, and neighbouring lanes take neighbouring slots. Each pass then
 * reads and writes whole sectors whichever axis it runs along, so nothing is ever transposed, and the values that all
 * slots share are broadcast. A line's values stay in registers from its load to its store, but for one exchange through
 * shared memory in each transform. */
#include "kernels/backends/cuda/cells.cuh"
#include "kernels/backends/cuda/sums.cuh"
#include "kernels/backends/fused/dft.cuh"
#include "kernels/backends/fused/fused.cuh"
#include "kernels/math/lengths.h"

namespace pd
{

struct Pass {
    pd_shape shape;
    int pitch; /* slots in each array */
    int reach_bins;
    int first_row; /* under the mask */
    const pd_complex *d_turns;
    const pd_complex *d_in;
    pd_complex *d_out;
};

/* A block that transforms `lanes` lines of length a b side by side, with b threads for each. */
template <int a, int b, int wanted_lanes>
struct Team {
    static constexpr int length = a * b;
    static constexpr int most_lanes = length <= 256 ? 16 : length <= 512 ? 8 : 4; /* that shared memory holds */
    static constexpr int lanes = wanted_lanes < most_lanes ? wanted_lanes : most_lanes;
    static constexpr int threads = lanes * b;

    /* Thread t < q brings inputs t + q e, and thread t < p leaves with outputs t + p f. Those are the inputs of the
     * transform with p and q swapped, so one can follow another with no shuffle between. */
    template <int sign, int p, int q>
    static __device__ __forceinline__ void transform(pd_complex (&in)[p], pd_complex (&out)[q], const Pass &pass)
    {
        pd_complex(*exchange)[lanes] = exchange_area();
        constexpr int row = q | 1; /* odd, against bank conflicts */
        const int lane = threadIdx.x % lanes, t = threadIdx.x / lanes;
        if (t < q)
            first_pass<p, sign>(in, t, pass.d_turns);
        __syncthreads();
        if (t < q) {
#pragma unroll
            for (int s = 0; s < p; s++)
                exchange[s * row + t][lane] = in[s];
        }
        __syncthreads();
        if (t < p) {
#pragma unroll
            for (int i = 0; i < q; i++)
                out[i] = exchange[t * row + i][lane];
            dft<q, sign>(out);
        }
    }

    static __device__ __forceinline__ pd_complex (*exchange_area())[lanes]
    {
        __shared__ pd_complex area[length + b][lanes];
        return area;
    }

    /* Whether inputs t + b e can lie in the pupil, which even at the lowest sampling fills under 9/16 of the grid. */
    static constexpr __device__ bool may_hold_pupil(int e)
    {
        return 16 * b * e <= 9 * length;
    }
};

static __device__ __forceinline__ float4 load_two(const pd_complex *d_values)
{
    return *reinterpret_cast<const float4 *>(d_values);
}

/* blockIdx.y is a line of the pupil. Out: the field's derivative along y, [y][pupil x][slot][channel]. */
template <class T, int a, int b>
static __global__ void __launch_bounds__(T::threads)
    pupil_pass(const __grid_constant__ Pass pass, const float *d_modes, int mode_pitch)
{
    const int column = blockIdx.x * T::lanes + threadIdx.x % T::lanes, t = threadIdx.x / T::lanes;
    const int slot = column / PD_CHANNELS, channel = column % PD_CHANNELS, x = blockIdx.y, side = pass.shape.pupil_px;
    const float twice = pd_slot_moves_channel(slot, channel) ? 2 : 0; /* the 2 of the PSF's derivative */
    float modes[a];
#pragma unroll
    for (int e = 0; e < a; e++)
        modes[e] = T::may_hold_pupil(e) && t + b * e < side ? d_modes[(x * side + t + b * e) * mode_pitch + slot] : 0;
    await_previous_kernel();

    pd_complex in[a], out[b];
#pragma unroll
    for (int e = 0; e < a; e++)
        in[e] = T::may_hold_pupil(e) && t + b * e < side
                    ? pd_scale(pd_times_i(pass.d_in[(channel * side + x) * side + t + b * e]), twice * modes[e])
                    : pd_cx(0, 0);
    T::template transform<-1>(in, out, pass);
    if (t >= a)
        return;
    pd_complex *d_out = pass.d_out + (t * side + x) * PD_CHANNELS * pass.pitch + column;
#pragma unroll
    for (int f = 0; f < b; f++)
        d_out[a * f * side * PD_CHANNELS * pass.pitch] = out[f];
}

/* blockIdx.y is a row of the focal plane. Out: both PSFs' derivatives, packed, along x, [reach + kx][y][slot]. */
template <class T, int a, int b>
static __global__ void __launch_bounds__(T::threads)
    psf_pass(const __grid_constant__ Pass pass, const pd_complex *d_focal)
{
    const int slot = blockIdx.x * T::lanes + threadIdx.x % T::lanes, t = threadIdx.x / T::lanes;
    const int y = blockIdx.y, side = pass.shape.pupil_px;
    const bool kept = pd_psf_keeps(&pass.shape, y);
    await_previous_kernel();

    pd_complex in[PD_CHANNELS][a], focal_change[b], psf_change[b] = {}, out[a] = {};
    if (kept) {
        const pd_complex *d_in = pass.d_in + ((y * side + t) * pass.pitch + slot) * PD_CHANNELS;
#pragma unroll
        for (int e = 0; e < a; e++) {
            const bool inside = T::may_hold_pupil(e) && t + b * e < side;
            const float4 both = inside ? load_two(d_in + b * e * pass.pitch * PD_CHANNELS) : float4{};
            in[0][e] = pd_cx(both.x, both.y);
            in[1][e] = pd_cx(both.z, both.w);
        }
#pragma unroll
        for (int channel = 0; channel < PD_CHANNELS; channel++) {
            T::template transform<-1>(in[channel], focal_change, pass);
            const pd_complex *d_row = d_focal + (y * PD_CHANNELS + channel) * T::length + t;
#pragma unroll
            for (int f = 0; f < b && t < a; f++)
                (channel ? psf_change[f].im : psf_change[f].re) = pd_dot(d_row[a * f], focal_change[f]);
        }
        T::template transform<-1>(psf_change, out, pass);
    }
#pragma unroll
    for (int e = 0; e < a; e++) {
        const int kx = pd_frequency(t + b * e, T::length);
        if (abs(kx) <= pass.reach_bins)
            pass.d_out[((pass.reach_bins + kx) * T::length + y) * pass.pitch + slot] = out[e];
    }
}

/* blockIdx.y is kx. The OTFs' derivatives along y, the residual's from them, and back. Out: [y][kx][slot]. */
template <class T, int a, int b>
static __global__ void __launch_bounds__(T::threads)
    residual_pass(const __grid_constant__ Pass pass, const pd_scene_bin *d_bins)
{
    const int slot = blockIdx.x * T::lanes + threadIdx.x % T::lanes, t = threadIdx.x / T::lanes, kx = blockIdx.y;
    const pd_scene_bin *d_line = d_bins + pd_band_index(&pass.shape, kx, 0);
    await_previous_kernel();

    pd_complex in[PD_CHANNELS][a], otf_change[b], change[b] = {}, out[a];
    const pd_complex *d_here = pass.d_in + ((pass.reach_bins + kx) * T::length + t) * pass.pitch + slot;
    const pd_complex *d_mirror = pass.d_in + ((pass.reach_bins - kx) * T::length + t) * pass.pitch + slot;
#pragma unroll
    for (int e = 0; e < a; e++) {
        const pd_complex here = d_here[b * e * pass.pitch], mirror = d_mirror[b * e * pass.pitch];
        in[0][e] = pd_unpack(here, mirror, 0);
        in[1][e] = pd_unpack(here, mirror, 1);
    }
#pragma unroll
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        T::template transform<-1>(in[channel], otf_change, pass);
#pragma unroll
        for (int f = 0; f < b && t < a; f++) {
            const int ky = pd_frequency(t + a * f, T::length);
            const pd_linear by_otf = abs(ky) <= pass.shape.band_bins ? d_line[ky].by_otf[channel] : pd_linear{};
            change[f] = pd_add(change[f], pd_linear_apply(by_otf, otf_change[f]));
        }
    }
    if (slot < PD_SLOT_TILT_X && t < a) {
#pragma unroll
        for (int f = 0; f < b; f++) {
            const int ky = pd_frequency(t + a * f, T::length);
            change[f] = abs(ky) <= pass.shape.band_bins ? d_line[ky].slots[slot] : pd_cx(0, 0);
        }
    }
    T::template transform<+1>(change, out, pass);
#pragma unroll
    for (int e = 0; e < a; e++)
        pass.d_out[((t + b * e) * (pass.reach_bins + 1) + kx) * pass.pitch + slot] = out[e];
}

/* blockIdx.y counts the rows under the mask. Back along x, two slots to a transform. Out: real, [y][x][slot]. */
template <class T, int a, int b>
static __global__ void __launch_bounds__(T::threads) image_pass(const __grid_constant__ Pass pass)
{
    const int pair = blockIdx.x * T::lanes + threadIdx.x % T::lanes, t = threadIdx.x / T::lanes;
    const int y = pass.first_row + blockIdx.y;
    await_previous_kernel();

    pd_complex in[a], out[b];
    const pd_complex *d_in = pass.d_in + y * (pass.reach_bins + 1) * pass.pitch + 2 * pair;
#pragma unroll
    for (int e = 0; e < a; e++) {
        const int kx = pd_frequency(t + b * e, T::length);
        const float4 both = abs(kx) <= pass.reach_bins ? load_two(d_in + abs(kx) * pass.pitch) : float4{};
        const pd_complex first = pd_cx(both.x, both.y), second = pd_cx(both.z, both.w);
        in[e] = kx < 0 ? pd_pack_mirror(first, second) : pd_pack(first, second);
    }
    T::template transform<+1>(in, out, pass);
#pragma unroll
    for (int f = 0; f < b && t < a; f++)
        pass.d_out[(y * T::length + t + a * f) * (pass.pitch / 2) + pair] = out[f];
}

size_t jacobian_values(const pd_shape &shape)
{
    const int widest = max(PD_CHANNELS * shape.pupil_px, shape.grid_px);
    return size_t(shape.grid_px) * widest * slot_pitch(shape.slots);
}

template <int a, int b>
static cudaError_t launch_passes(const Gpu &gpu, const Workspace &space, int slots)
{
    using Channels = Team<a, b, PD_CHANNELS * slot_group>;
    using Slots = Team<a, b, slot_group>;
    using Pairs = Team<a, b, slot_group / 2>;
    const Arrays &arrays = gpu.arrays;
    const int pitch = slot_pitch(slots), reach_bins = gpu.weights.reach_bins;
    const auto pass = [&](const pd_complex *d_in, pd_complex *d_out) {
        return Pass{ arrays.shape, pitch, reach_bins, int(gpu.mask_y.first), space.d_grid_turns, d_in, d_out };
    };
    pd_complex *const d_even = space.d_jacobian[0], *const d_odd = space.d_jacobian[1];

    cudaError_t status =
        gpu.chain(pupil_pass<Channels, a, b>, dim3(PD_CHANNELS * pitch / Channels::lanes, arrays.shape.pupil_px),
                  Channels::threads, pass(arrays.d_field, d_even), arrays.d_modes, slot_pitch(arrays.shape.slots));
    if (status == cudaSuccess)
        status = gpu.chain(psf_pass<Slots, a, b>, dim3(pitch / Slots::lanes, a * b), Slots::threads,
                           pass(d_even, d_odd), space.d_focal);
    if (status == cudaSuccess)
        status = gpu.chain(residual_pass<Slots, a, b>, dim3(pitch / Slots::lanes, reach_bins + 1), Slots::threads,
                           pass(d_odd, d_even), arrays.d_bins);
    if (status == cudaSuccess)
        status = gpu.chain(image_pass<Pairs, a, b>, dim3(pitch / 2 / Pairs::lanes, unsigned(gpu.mask_y.count)),
                           Pairs::threads, pass(d_even, d_odd));
    return status == cudaSuccess ? launch_gram(gpu, { d_odd, 1, pitch / 2, true }, slots) : status;
}

cudaError_t launch_jacobian(const Gpu &gpu, const Workspace &workspace, int slots)
{
    switch (gpu.arrays.shape.grid_px) {
#define PD_PASSES_CASE(A, B)                                                                                           \
    case (A) * (B):                                                                                                    \
        return launch_passes<A, B>(gpu, workspace, slots);
        PD_FOR_EACH_LENGTH(PD_PASSES_CASE)
#undef PD_PASSES_CASE
    }
    return cudaErrorInvalidValue;
}

} // namespace pd
