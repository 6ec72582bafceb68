/* The mailbox: the kernel that posts sums over the grid, and the operations that wait for results. */
#include <cstring>

#include "kernels/backends/cuda/cells.cuh"
#include "kernels/backends/cuda/gpu.cuh"
#include "kernels/backends/cuda/sums.cuh"
#include "phasediv/clock.h"

namespace pd
{

constexpr int posting_threads = 512, posting_warps = posting_threads / warp_threads;

/* Layout: a lane a sum, and a warp for each share of the blocks. */
static __global__ void __launch_bounds__(posting_threads)
    post_sums_kernel(const float *d_partials, int blocks, int count, MailWord *mailbox, int first_word,
                     const unsigned long long *d_call)
{
    __shared__ float by_warp[posting_warps][warp_threads];
    const int lane = threadIdx.x % warp_threads, warp = threadIdx.x / warp_threads,
              i = blockIdx.x * warp_threads + lane;
    await_previous_kernel();
    const unsigned long long call = *d_call;

    constexpr int in_flight = 9;
    float sum = 0;
    for (int first = warp; first < blocks && i < count; first += in_flight * posting_warps) {
#pragma unroll
        for (int k = 0; k < in_flight; k++) {
            const int block = first + k * posting_warps;
            sum += block < blocks ? d_partials[block * count + i] : 0;
        }
    }
    by_warp[warp][lane] = sum;
    __syncthreads();
    if (warp == 0 && i < count) {
        for (int other = 1; other < posting_warps; other++)
            sum += by_warp[other][lane];
        post(mailbox, first_word + i, sum, call);
    }
}

cudaError_t launch_posting_of_sums(const Gpu &gpu, const float *d_partials, int count, int first_word)
{
    return gpu.chain(post_sums_kernel, groups_of(count, warp_threads), posting_threads, 0, d_partials,
                     gpu.multiprocessors, count, gpu.arrays.mailbox, first_word, gpu.arrays.d_call);
}

unsigned long long Gpu::next_call()
{
    return call = call_after(call);
}

static pd_status await(const MailWord *word, unsigned long long call, cudaStream_t stream, uint32_t *bits,
                       pd_error *err)
{
    /* Asking the driver takes microseconds, so it is asked only when a word is overdue. */
    constexpr int64_t patience_ns = 2000000;
    int64_t ask_at_ns = 0;
    bool finished = false;
    for (unsigned spins = 1;; spins++) {
        const MailWord mail = __atomic_load_n(word, __ATOMIC_ACQUIRE);
        if (uint32_t(mail >> 32) == uint32_t(call)) {
            *bits = uint32_t(mail);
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

pd_status collect_mail(const MailWord *words, int count, unsigned long long call, cudaStream_t stream, float *values,
                       pd_error *err)
{
    for (int i = 0; i < count; i++) {
        uint32_t bits = 0;
        PD_TRY(await(words + i, call, stream, &bits, err));
        memcpy(&values[i], &bits, sizeof bits);
    }
    return PD_OK;
}

pd_status Gpu::collect(int first_word, int count, float *values, pd_error *err) const
{
    return collect_mail(arrays.mailbox + first_word, count, call, stream, values, err);
}

pd_status Gpu::collect_stats(const pd_roi *rois, pd_frame_stats *frame_stats, pd_error *err) const
{
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        frame_stats[channel] = pd_frame_stats_empty();
        for (int part = 0; part < load_parts; part++) {
            float words[stats_words];
            PD_TRY(collect(mail_stats + (channel * load_parts + part) * stats_words, stats_words, words, err));
            float repaired[repair_words] = { words[0], 0, 0, words[3] };
            if (pd_rois_need_repair(rois))
                PD_TRY(
                    collect(mail_repair + (channel * load_parts + part) * repair_words, repair_words, repaired, err));
            const pd_frame_stats stats = { repaired[0],   words[1],         int(words[2]),   int(repaired[3]),
                                           int(words[4]), int(repaired[1]), int(repaired[2]) };
            frame_stats[channel] = pd_frame_stats_merge(frame_stats[channel], stats);
        }
    }
    /* A block posts its frame statistics only after a fence on its pixels. */
    return listener.loaded ? listener.loaded(listener.context, &frame_stats[0], err) : PD_OK;
}

const float *Gpu::listen(void *state, pd_listener listener)
{
    Gpu &gpu = *static_cast<Gpu *>(state);
    gpu.listener = listener;
    return gpu.arrays.d_frames;
}

pd_status Gpu::load(void *state, const pd_roi *rois, pd_frame_stats *frame_stats, pd_error *err)
{
    Gpu &gpu = *static_cast<Gpu *>(state);
    gpu.next_call();
    PD_CUDA(gpu.launch_load(rois));
    return gpu.collect_stats(rois, frame_stats, err);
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

pd_status Gpu::measure_noise(void *state, const pd_view *view, pd_noise_measurement *measurement, pd_error *err)
{
    Gpu &gpu = *static_cast<Gpu *>(state);
    PD_TRY(gpu.start_noise_measurement(*view, err));
    PD_CUDA(cudaStreamSynchronize(gpu.stream)); /* the spectra carry no call number */
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        measurement->spectra[channel] = gpu.arrays.measured_spectra + channel * pd_band_size(&gpu.arrays.shape);
    return gpu.collect(mail_channel_sums, PD_CHANNELS, measurement->noise_power, err);
}

pd_status Gpu::gradient(void *state, const pd_roi *rois, pd_frame_stats *frame_stats, const float *x, int parameters,
                        pd_gradient *gradient, pd_error *err)
{
    Gpu &gpu = *static_cast<Gpu *>(state);
    PD_TRY(gpu.start_gradient(rois, x, parameters, err));
    *gradient = {};
    if (rois)
        PD_TRY(gpu.collect_stats(rois, frame_stats, err));
    PD_TRY(gpu.collect(mail_channel_sums, PD_CHANNELS, gpu.sharpness, err));
    memcpy(gradient->sharpness, gpu.sharpness, sizeof gpu.sharpness);
    return gpu.collect(mail_results, parameters, gradient->values, err);
}

/* The sharpness comes from the last stage of a cooperative kernel. Waiting for it here keeps two states' from
 * competing for the multiprocessors. */
pd_status Gpu::start_linearising(void *state, const float *x, int parameters, pd_error *err)
{
    Gpu &gpu = *static_cast<Gpu *>(state);
    const bool has_sharpness = gpu.data_is_current || gpu.arrays.shape.is_point;
    PD_TRY(gpu.start_normal(x, &parameters, err));
    if (!has_sharpness)
        PD_TRY(gpu.collect(mail_channel_sums, PD_CHANNELS, gpu.sharpness, err));
    gpu.started_rows = parameters;
    return PD_OK;
}

pd_status Gpu::linearise(void *state, const float *x, int parameters, pd_normal *normal, pd_error *err)
{
    Gpu &gpu = *static_cast<Gpu *>(state);
    if (gpu.started_rows == 0)
        PD_TRY(start_linearising(state, x, parameters, err));
    const int entries = pd_triangle(gpu.started_rows, 0);
    gpu.started_rows = 0;
    memcpy(normal->sharpness, gpu.sharpness, sizeof gpu.sharpness);
    PD_TRY(gpu.collect(mail_results, entries, normal->gram, err));
    PD_TRY(gpu.collect(mail_results + entries, 1, &normal->informed_cost, err));
    return gpu.collect(mail_results + entries + 1, 1, &normal->informed_weight, err);
}

pd_status Gpu::read_residual(void *state, const float **residual, pd_error *err)
{
    const Gpu &gpu = *static_cast<Gpu *>(state);
    PD_CUDA(launch_residual_image(gpu));
    PD_CUDA(cudaStreamSynchronize(gpu.stream));
    *residual = gpu.arrays.image;
    return PD_OK;
}

pd_status Gpu::restore(void *state, const float *x, float *image, pd_error *err)
{
    Gpu &gpu = *static_cast<Gpu *>(state);
    PD_TRY(gpu.start_restore(x, err));
    gpu.data_is_current = false; /* for want of its sharpness */
    PD_CUDA(cudaStreamSynchronize(gpu.stream));
    memcpy(image, gpu.arrays.image, pd_frame_pixels(&gpu.arrays.shape) * sizeof *image);
    return PD_OK;
}

pd_status Gpu::repeat(void *state, pd_evaluation evaluation, const float *x, int parameters, int count, pd_error *err)
{
    Gpu &gpu = *static_cast<Gpu *>(state);
    const bool has_sharpness = gpu.data_is_current;

    pd_status status = PD_OK;
    for (int i = 0; i < count && status == PD_OK; i++) {
        gpu.repeats = i > 0;
        status = evaluation == PD_EVALUATION_GRADIENT ? gpu.start_gradient(nullptr, x, parameters, err)
                                                      : gpu.start_normal(x, &parameters, err);
    }
    gpu.repeats = false;
    PD_TRY(status);
    gpu.data_is_current = has_sharpness;
    PD_CUDA(cudaStreamSynchronize(gpu.stream));
    return PD_OK;
}

} // namespace pd
