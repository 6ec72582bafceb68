/* Between a state and the pupil, a line of the pupil at a time: the field, and the gradient's way back to the modes. */
#pragma once

#include "kernels/backends/cuda/sums.cuh"

namespace pd
{

/* Fills line x of d_field, where x runs on through the wavelengths, and calls keep(channel, y, field). Four lanes share
 * each sum over the modes, and two of them go on with a channel each. */
template <int threads, class Keep>
__device__ __forceinline__ void form_field(const Arrays &arrays, const State &state, int x, Keep keep)
{
    constexpr int sample_lanes = 4, in_flight = 5;
    const int side = arrays.shape.pupil_px, pitch = parameter_pitch(arrays.shape.parameters);
    const int samples = pd_pupil_samples(&arrays.shape), words = groups_of(state.parameters, 4);
    const int lane = threadIdx.x % sample_lanes, channel = lane % PD_CHANNELS, tilt = arrays.shape.tilt_index;
    /* Hidden from the compiler, the state is read as memory. As constants, lanes that differ would take turns. */
    const float4 *amounts =
        reinterpret_cast<const float4 *>(state.d_phases_rad ? state.d_phases_rad : state.phases_rad);
    asm("" : "+l"(amounts));

#pragma unroll 1
    for (int first_y = 0; first_y < side; first_y += threads / sample_lanes) {
        const int y = first_y + threadIdx.x / sample_lanes, sample = x * side + min(y, side - 1);
        const float amplitude = arrays.d_amplitude[sample];
        const float diversity_rad = arrays.d_diversity_rad[channel * samples + sample];
        const float *d_modes = arrays.d_modes + size_t(sample) * pitch;
        const float own_rad =
            __ldg(d_modes + tilt) * state.own_tilt_rad[0] + __ldg(d_modes + tilt + 1) * state.own_tilt_rad[1];
        const float4 *d_words = reinterpret_cast<const float4 *>(d_modes);

        float share_rad = 0;
#pragma unroll 1
        for (int first = tilt / 4 + lane; first < words; first += sample_lanes * in_flight) {
            float4 modes[in_flight] = {}, coefficients[in_flight] = {};
#pragma unroll
            for (int k = 0; k < in_flight; k++) {
                if (first + k * sample_lanes < words) {
                    modes[k] = __ldg(d_words + first + k * sample_lanes);
                    coefficients[k] = amounts[first + k * sample_lanes];
                }
            }
#pragma unroll
            for (int k = 0; k < in_flight; k++)
                share_rad += modes[k].x * coefficients[k].x + modes[k].y * coefficients[k].y +
                             modes[k].z * coefficients[k].z + modes[k].w * coefficients[k].w;
        }
        const float phase_rad = lane_sum<sample_lanes>(share_rad) + diversity_rad + (channel ? own_rad : 0);
        if (y < side && lane < PD_CHANNELS) {
            pd_complex field;
            sincospif(phase_rad * float(M_1_PI), &field.im, &field.re);
            field = pd_scale(field, amplitude);
            arrays.d_field[channel * samples + sample] = field;
            keep(channel, y, field);
        }
    }
}

/* The gradient by pupil phase, from the inverse transform of focal field times gradient by PSF pixel. */
__device__ __forceinline__ float phase_gradient(pd_complex adjoint_field, pd_complex field)
{
    return 2 * pd_dot(adjoint_field, pd_times_i(field));
}

/* A gradient's sums, in the order in which they are posted from mail_channel_sums on. */
enum Sum : int {
    sum_of_channel = 0, /* sharpness, or the measured noise power */
    sum_of_parameter = PD_CHANNELS,
    scene_sums = sum_of_parameter + PD_SCENE_PARAMETERS, /* the rest are projections on the modes */
    star_sums = sum_of_parameter + PD_STAR_PARAMETERS,
};

/* A block's share of those sums, kept for each warp in shared memory; one object a kernel. */
template <int threads>
class Totals
{
  public:
    /* Starts the table from each thread's own share of the scalars. It needs no barrier, so it can fill a wait. */
    template <int scalar_sums>
    __device__ __forceinline__ explicit Totals(const float (&scalars)[scalar_sums])
    {
        const int lane = threadIdx.x % warp_threads;
        constexpr int padded = scalar_sums <= 8 ? 8 : 16;
        static_assert(scalar_sums <= padded, "a lane a scalar");
        float sums[padded] = {};
#pragma unroll
        for (int i = 0; i < scalar_sums; i++)
            sums[i] = scalars[i];
        scatter_sums<padded, padded>(sums);
#pragma unroll
        for (int step = padded; step < warp_threads; step *= 2)
            sums[0] += __shfl_xor_sync(whole_warp, sums[0], step);
        const float own = lane < scalar_sums ? sums[0] : 0;
#pragma unroll
        for (int first = 0; first < row_floats; first += warp_threads)
            row()[first + lane] = first ? 0 : own;
        __syncwarp();
    }

    /* Adds line x. by_phase(y) gives both channels' gradient by phase. A lane has four parameters of a sample. */
    template <class ByPhase>
    __device__ __forceinline__ void project_line(const Arrays &arrays, int parameters, int x, ByPhase by_phase)
    {
        constexpr int word_lanes = warp_threads / 2, side_by_side = threads / word_lanes, in_flight = 4;
        const int side = arrays.shape.pupil_px, pitch = parameter_pitch(arrays.shape.parameters) / 4;
        const int words = groups_of(min(parameters, quick_parameters), 4);
#pragma unroll 1
        for (int first_word = arrays.shape.tilt_index / 4; first_word < words; first_word += word_lanes) {
            const int word = first_word + threadIdx.x % word_lanes;
            const float4 *d_words = reinterpret_cast<const float4 *>(arrays.d_modes) + x * side * pitch + word;
            float sums[PD_CHANNELS][4] = {};
#pragma unroll 1
            for (int first = threadIdx.x / word_lanes; first < side && word < words;
                 first += in_flight * side_by_side) {
                float4 modes[in_flight] = {};
#pragma unroll
                for (int k = 0; k < in_flight; k++)
                    if (first + k * side_by_side < side)
                        modes[k] = __ldg(d_words + (first + k * side_by_side) * pitch);
#pragma unroll
                for (int k = 0; k < in_flight; k++) {
                    const float2 gradient = by_phase(min(first + k * side_by_side, side - 1));
                    const float mode[4] = { modes[k].x, modes[k].y, modes[k].z, modes[k].w };
#pragma unroll
                    for (int i = 0; i < 4; i++) {
                        sums[0][i] += mode[i] * gradient.x;
                        sums[1][i] += mode[i] * gradient.y;
                    }
                }
            }
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const float sum = (pd_parameter_moves_channel(&arrays.shape, 4 * word + i, 0) ? sums[0][i] : 0) +
                                  (pd_parameter_moves_channel(&arrays.shape, 4 * word + i, 1) ? sums[1][i] : 0);
                const float both = sum + __shfl_xor_sync(whole_warp, sum, word_lanes);
                if (threadIdx.x % warp_threads < word_lanes && word < words)
                    row()[sum_of_parameter + 4 * word + i] += both;
            }
        }
        static_assert(quick_parameters + threads >= PD_MAX_BACKEND_PARAMETERS, "a thread a further parameter");
        const int own = quick_parameters + threadIdx.x;
        if (own >= parameters)
            return;
#pragma unroll 4
        for (int y = 0; y < side; y++) {
            const float2 gradient = by_phase(y);
            further += __ldg(arrays.d_modes + size_t(x * side + y) * (4 * pitch) + own) * (gradient.x + gradient.y);
        }
    }

    /* Calls keep(i, sum) with each of the block's first `count` sums. */
    template <class Keep>
    __device__ __forceinline__ void for_each_sum(int count, Keep keep)
    {
        static_assert(quick_sums <= threads, "a thread a sum");
        __syncthreads();
        if (threadIdx.x < min(count, quick_sums)) {
            float sum = 0;
#pragma unroll
            for (int warp = 0; warp < threads / warp_threads; warp++)
                sum += row(warp)[threadIdx.x];
            keep(int(threadIdx.x), sum);
        }
        if (quick_sums + threadIdx.x < count)
            keep(quick_sums + int(threadIdx.x), further);
    }

  private:
    static constexpr int quick_sums = sum_of_parameter + quick_parameters;
    static constexpr int row_floats = groups_of(quick_sums, warp_threads) * warp_threads;

    float further = 0; /* this thread's parameter past the quick ones, which is a phase of both channels */

    static __device__ __forceinline__ float *row(int warp = threadIdx.x / warp_threads)
    {
        __shared__ float table[threads / warp_threads][row_floats];
        return table[warp];
    }
};

} // namespace pd
