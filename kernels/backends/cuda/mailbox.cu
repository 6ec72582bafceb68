/* The operations that wait for results, and the host's side of the mailbox. */
#include <cstring>

#include "kernels/backends/cuda/gpu.cuh"
#include "phasediv/clock.h"

namespace pd
{

unsigned long long Gpu::next_call()
{
    return call = call_after(call);
}

static pd_status await(const Letter *word, unsigned long long call, cudaStream_t stream, uint32_t *bits, pd_error *err)
{
    /* Asking the driver takes microseconds, so it is asked only when a word is overdue. */
    constexpr int64_t patience_ns = 2000000;
    int64_t ask_at_ns = 0;
    bool finished = false;
    for (unsigned spins = 1;; spins++) {
        const Letter letter = __atomic_load_n(word, __ATOMIC_ACQUIRE);
        if (uint32_t(letter >> 32) == uint32_t(call)) {
            *bits = uint32_t(letter);
            return PD_OK;
        }
        if (finished)
            return pd_fail(err, PD_ERR_DEVICE, "a kernel ended without sending its result");
        if (spins % 4096 != 0)
            continue;
        const int64_t now_ns = pd_monotonic_ns();
        if (ask_at_ns != 0 && now_ns >= ask_at_ns) {
            const cudaError_t progress = cudaStreamQuery(stream);
            if (progress != cudaErrorNotReady)
                PD_CUDA(progress);
            finished = progress == cudaSuccess;
        }
        if (now_ns >= ask_at_ns)
            ask_at_ns = now_ns + patience_ns;
    }
}

pd_status collect_letters(const Letter *letters, int count, unsigned long long call, cudaStream_t stream, float *values,
                          pd_error *err)
{
    for (int i = 0; i < count; i++) {
        uint32_t bits = 0;
        PD_TRY(await(letters + i, call, stream, &bits, err));
        memcpy(&values[i], &bits, sizeof bits);
    }
    return PD_OK;
}

pd_status Gpu::collect(int first_word, int count, float *values, pd_error *err) const
{
    return collect_letters(arrays.mailbox + first_word, count, call, stream, values, err);
}

pd_status Gpu::collect_tallies(const pd_cut *cuts, pd_tally *tallies, pd_error *err) const
{
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        tallies[channel] = pd_tally_empty();
        for (int part = 0; part < load_parts; part++) {
            float words[tally_words];
            PD_TRY(collect(mail_tallies + (channel * load_parts + part) * tally_words, tally_words, words, err));
            float mended[mend_words] = { words[0], 0, 0, words[3] };
            if (pd_cuts_mend(cuts))
                PD_TRY(collect(mail_mending + (channel * load_parts + part) * mend_words, mend_words, mended, err));
            const pd_tally tally = { mended[0],     words[1],       int(words[2]), int(mended[3]),
                                     int(words[4]), int(mended[1]), int(mended[2]) };
            tallies[channel] = pd_tally_merge(tallies[channel], tally);
        }
    }
    /* A block posts its tally only after a fence on its pixels. */
    return listener.loaded ? listener.loaded(listener.context, &tallies[0], err) : PD_OK;
}

const float *Gpu::listen(void *state, pd_listener listener)
{
    Gpu &gpu = *static_cast<Gpu *>(state);
    gpu.listener = listener;
    return gpu.arrays.d_frames;
}

pd_status Gpu::load(void *state, const pd_cut *cuts, pd_tally *tallies, pd_error *err)
{
    Gpu &gpu = *static_cast<Gpu *>(state);
    gpu.next_call();
    PD_CUDA(gpu.launch_load(cuts));
    return gpu.collect_tallies(cuts, tallies, err);
}

pd_status Gpu::read_frames(void *state, const float **frames, pd_error *err)
{
    const Gpu &gpu = *static_cast<Gpu *>(state);
    const size_t bytes = PD_CHANNELS * sizeof **frames * pd_frame_pixels(&gpu.arrays.shape);
    PD_CUDA(cudaMemcpyAsync(gpu.arrays.image, gpu.arrays.d_frames, bytes, cudaMemcpyDeviceToHost, gpu.stream));
    PD_CUDA(cudaStreamSynchronize(gpu.stream));
    *frames = gpu.arrays.image;
    return PD_OK;
}

pd_status Gpu::survey(void *state, const pd_view *view, pd_survey *survey, pd_error *err)
{
    Gpu &gpu = *static_cast<Gpu *>(state);
    PD_TRY(gpu.start_survey(*view, err));
    PD_CUDA(cudaStreamSynchronize(gpu.stream)); /* the spectra carry no call number */
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        survey->spectra[channel] = gpu.arrays.surveyed + channel * pd_band_size(&gpu.arrays.shape);
    return gpu.collect(mail_channel_sums, PD_CHANNELS, survey->noise_power, err);
}

pd_status Gpu::gradient(void *state, const pd_cut *cuts, pd_tally *tallies, const float *at, pd_slope *slope,
                        pd_error *err)
{
    Gpu &gpu = *static_cast<Gpu *>(state);
    PD_TRY(gpu.start_gradient(cuts, at, err));
    *slope = {};
    if (cuts)
        PD_TRY(gpu.collect_tallies(cuts, tallies, err));
    PD_TRY(gpu.collect(mail_channel_sums, PD_CHANNELS, gpu.sharpness, err));
    memcpy(slope->sharpness, gpu.sharpness, sizeof gpu.sharpness);
    return gpu.collect(mail_results, gpu.arrays.shape.slots, slope->slots, err);
}

pd_status Gpu::linearise(void *state, const float *at, int slots, pd_normal *normal, pd_error *err)
{
    Gpu &gpu = *static_cast<Gpu *>(state);
    const bool has_sharpness = gpu.data_is_current || gpu.arrays.shape.is_point;
    PD_TRY(gpu.start_normal(at, &slots, err));
    if (!has_sharpness)
        PD_TRY(gpu.collect(mail_channel_sums, PD_CHANNELS, gpu.sharpness, err));
    memcpy(normal->sharpness, gpu.sharpness, sizeof gpu.sharpness);

    const int entries = pd_triangle(slots, 0);
    PD_TRY(gpu.collect(mail_results, entries, normal->gram, err));
    PD_TRY(gpu.collect(mail_results + entries, 1, &normal->informed_cost, err));
    return gpu.collect(mail_results + entries + 1, 1, &normal->informed_weight, err);
}

pd_status Gpu::restore(void *state, const float *at, float *image, pd_error *err)
{
    Gpu &gpu = *static_cast<Gpu *>(state);
    PD_TRY(gpu.start_restore(at, err));
    gpu.data_is_current = false; /* for want of its sharpness */
    PD_CUDA(cudaStreamSynchronize(gpu.stream));
    memcpy(image, gpu.arrays.image, pd_frame_pixels(&gpu.arrays.shape) * sizeof *image);
    return PD_OK;
}

pd_status Gpu::repeat(void *state, pd_evaluation evaluation, const float *at, int count, pd_error *err)
{
    Gpu &gpu = *static_cast<Gpu *>(state);
    const bool has_sharpness = gpu.data_is_current;
    int slots = gpu.arrays.shape.slots;
    pd_status status = PD_OK;
    for (int i = 0; i < count && status == PD_OK; i++) {
        gpu.repeats = i > 0;
        status = evaluation == PD_EVALUATION_GRADIENT ? gpu.start_gradient(nullptr, at, err)
                                                      : gpu.start_normal(at, &slots, err);
    }
    gpu.repeats = false;
    PD_TRY(status);
    gpu.data_is_current = has_sharpness;
    PD_CUDA(cudaStreamSynchronize(gpu.stream));
    return PD_OK;
}

} // namespace pd
