/* Between a state and the pupil, a line of the pupil at a time: the field, and the gradient's way back to the modes. */
#pragma once

#include "kernels/backends/cuda/sums.cuh"

namespace pd
{

/* Fills line x of d_field, and calls keep(channel, y, field). Four lanes share a sample's sum over the modes. */
template <int threads, class Keep>
__device__ __forceinline__ void form_field(const Arrays &arrays, const State &state, int x, Keep keep)
{
    constexpr int sharing = 4, in_flight = 3;
    const int side = arrays.shape.pupil_px, words = slot_pitch(arrays.shape.slots) / 4, lane = threadIdx.x % sharing;
    /* Hidden from the compiler, the state is read as memory. As constants, lanes that differ would take turns. */
    const float4 *state_words = reinterpret_cast<const float4 *>(state.at);
    asm("" : "+l"(state_words));
    for (int first_y = 0; first_y < side; first_y += threads / sharing) {
        const int y = first_y + threadIdx.x / sharing, sample = x * side + min(y, side - 1),
                  channel = lane % PD_CHANNELS;
        const float amplitude = arrays.d_amplitude[sample];
        const float diversity_rad = arrays.d_diversity_rad[channel * side * side + sample];
        const float4 *d_words = reinterpret_cast<const float4 *>(arrays.d_modes) + sample * words;

        float phase_rad[PD_CHANNELS] = {};
        for (int first = lane; first < words; first += sharing * in_flight) {
#pragma unroll
            for (int k = 0; k < in_flight; k++) {
                const int word = min(first + k * sharing, words - 1);
                const float4 four = __ldg(d_words + word), at = state_words[word];
                const float amounts[4] = { at.x, at.y, at.z, at.w };
                const float modes[4] = { four.x, four.y, four.z, four.w };
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const int slot = 4 * word + i;
                    const float term = first + k * sharing < words ? amounts[i] * modes[i] : 0;
                    phase_rad[0] += pd_slot_moves_channel(slot, 0) ? term : 0;
                    phase_rad[1] += pd_slot_moves_channel(slot, 1) ? term : 0;
                }
            }
        }
        const float phase0_rad = lane_sum<sharing>(phase_rad[0]), phase1_rad = lane_sum<sharing>(phase_rad[1]);
        if (y < side && lane < PD_CHANNELS) {
            pd_complex field;
            sincospif(((channel ? phase1_rad : phase0_rad) + diversity_rad) * float(M_1_PI), &field.im, &field.re);
            field = pd_scale(field, amplitude);
            arrays.d_field[channel * side * side + sample] = field;
            keep(channel, y, field);
        }
    }
}

/* The gradient by pupil phase, from the inverse transform of focal field times gradient by PSF pixel. */
__device__ __forceinline__ float phase_gradient(pd_complex returned, pd_complex field)
{
    return 2 * pd_dot(returned, pd_times_i(field));
}

/* A gradient's sums, in the order in which they are posted from mail_channel_sums on. */
enum Sum : int {
    sum_of_channel = 0, /* sharpness, or a survey's noise power */
    sum_of_slot = PD_CHANNELS,
    scalar_sums = sum_of_slot + PD_SLOT_TILT_X, /* the rest are projections on the modes */
};

/* A block's share of those sums; one object a kernel. A projection has a lane a slot, and a warp for each share of the
 * samples. */
template <int threads>
class Totals
{
  public:
    /* From each thread's own share. It needs no barrier, so it can fill a wait. */
    __device__ __forceinline__ void set_scalars(const float (&values)[scalar_sums])
    {
#pragma unroll
        for (int i = 0; i < scalar_sums; i++) {
            const float sum = lane_sum(values[i]);
            if (threadIdx.x % warp_threads == 0)
                by_warp()[threadIdx.x / warp_threads][i] = sum;
        }
    }

    /* Adds line x. by_phase(y) gives both channels' gradient by phase. */
    template <class ByPhase>
    __device__ __forceinline__ void project_line(const Arrays &arrays, int x, ByPhase by_phase)
    {
        const int side = arrays.shape.pupil_px, pitch = slot_pitch(arrays.shape.slots);
#pragma unroll
        for (int round = 0; round < rounds; round++) {
            const int slot = round * warp_threads + threadIdx.x % warp_threads;
            if (slot >= pitch)
                break;
            const float use0 = pd_slot_moves_channel(slot, 0), use1 = pd_slot_moves_channel(slot, 1);
            constexpr int in_flight = 8;
            for (int first = threadIdx.x / warp_threads; first < side; first += in_flight * warps) {
#pragma unroll
                for (int k = 0; k < in_flight; k++) {
                    const int y = min(first + k * warps, side - 1);
                    const float2 gradient = by_phase(y);
                    const float mode = __ldg(arrays.d_modes + (x * side + y) * pitch + slot);
                    sums[round] += first + k * warps < side ? mode * (use0 * gradient.x + use1 * gradient.y) : 0;
                }
            }
        }
    }

    /* Thread i < count gets the block's sum i. */
    __device__ __forceinline__ float block_sum(int count)
    {
#pragma unroll
        for (int round = 0; round < rounds; round++) {
            const int i = sum_of_slot + round * warp_threads + threadIdx.x % warp_threads;
            if (i >= scalar_sums && i < count)
                by_warp()[threadIdx.x / warp_threads][i] = sums[round];
        }
        __syncthreads();
        float sum = 0;
        if (threadIdx.x < count)
            for (int warp = 0; warp < warps; warp++)
                sum += by_warp()[warp][threadIdx.x];
        return sum;
    }

  private:
    static constexpr int warps = threads / warp_threads, rounds = PD_MAX_SLOTS / warp_threads;
    using Table = float[warps][sum_of_slot + PD_MAX_SLOTS];

    static __device__ __forceinline__ Table &by_warp()
    {
        __shared__ Table table;
        return table;
    }

    float sums[rounds] = {};
};

} // namespace pd
