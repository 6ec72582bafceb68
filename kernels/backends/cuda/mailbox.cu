/* The mailbox: the kernel that posts sums over the grid, and the operations that wait for results. */
#include <cstring>
#include <utility>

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

cudaError_t launch_posting_of_sums(const Gpu &gpu, int blocks, int count, int first_word)
{
    return gpu.chain(post_sums_kernel, groups_of(count, warp_threads), posting_threads, 0, gpu.arrays.d_partials,
                     blocks, count, gpu.arrays.mailbox, first_word, gpu.arrays.d_call);
}

unsigned long long Loader::next_call()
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

/* Words come in no order, and each of their cache lines is a miss. So they are taken in batches, whose lines are all
 * looked at together until they have come. */
pd_status collect_mail(const MailWord *words, int count, unsigned long long call, cudaStream_t stream, float *values,
                       pd_error *err)
{
    constexpr int batch_words = 40 * line_words, max_looks = 2000;
    for (int first = 0; first < count; first += batch_words) {
        const int end = min(first + batch_words, count);
        uint32_t missing = 1;
        for (int look = 0; missing && look < max_looks; look++) {
            missing = 0;
            for (int i = end - 1; i >= first; i -= line_words)
                missing |= uint32_t(__atomic_load_n(words + i, __ATOMIC_RELAXED) >> 32) ^ uint32_t(call);
        }
        for (int i = first; i < end; i++) {
            const MailWord mail = __atomic_load_n(words + i, __ATOMIC_ACQUIRE);
            uint32_t bits = uint32_t(mail);
            if (uint32_t(mail >> 32) != uint32_t(call))
                PD_TRY(await(words + i, call, stream, &bits, err));
            memcpy(&values[i], &bits, sizeof bits);
        }
    }
    return PD_OK;
}

pd_status Loader::collect(int first_word, int count, float *values, pd_error *err) const
{
    return collect_mail(arrays.mailbox + first_word, count, call, stream, values, err);
}

pd_status Loader::collect_stats(int parts, bool was_repaired, cudaStream_t poster, pd_frame_stats *frame_stats,
                                pd_error *err) const
{
    float loaded[load_tasks * stats_words], of_repair[load_tasks * repair_words];
    const int tasks = PD_CHANNELS * parts;
    PD_TRY(collect_mail(arrays.mailbox + mail_stats, tasks * stats_words, call, poster, loaded, err));
    if (was_repaired)
        PD_TRY(collect_mail(arrays.mailbox + mail_repair, tasks * repair_words, call, poster, of_repair, err));
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        frame_stats[channel] = pd_frame_stats_empty();
        for (int part = 0; part < parts; part++) {
            const int task = channel * parts + part;
            const float *words = loaded + task * stats_words;
            float repaired[repair_words] = { words[0], 0, 0, words[3] };
            if (was_repaired)
                memcpy(repaired, of_repair + task * repair_words, sizeof repaired);
            const pd_frame_stats stats = { repaired[0],   words[1],         int(words[2]),   int(repaired[3]),
                                           int(words[4]), int(repaired[1]), int(repaired[2]) };
            frame_stats[channel] = pd_frame_stats_merge(frame_stats[channel], stats);
        }
    }
    /* A block posts its frame statistics only after a fence on its pixels. */
    return listener.loaded ? listener.loaded(listener.context, arrays.frames.d_pixels, &frame_stats[0], err) : PD_OK;
}

const float *Loader::listen(void *state, pd_listener listener)
{
    Loader &gpu = *static_cast<Loader *>(state);
    gpu.listener = listener;
    return gpu.arrays.frames.d_pixels;
}

pd_status Loader::load(void *state, const pd_roi *rois, pd_frame_stats *frame_stats, pd_error *err)
{
    Loader &gpu = *static_cast<Loader *>(state);
    gpu.next_call();
    PD_CUDA(gpu.launch_load(rois));
    return gpu.collect_stats(load_parts, rois->repair != PD_REPAIR_NONE, gpu.stream, frame_stats, err);
}

pd_status Loader::read_frames(void *state, const float **frames, pd_error *err)
{
    const Loader &gpu = *static_cast<Loader *>(state);
    const size_t bytes = PD_CHANNELS * sizeof **frames * pd_frame_pixels(&gpu.arrays.shape);
    PD_CUDA(cudaMemcpyAsync(gpu.arrays.image, gpu.arrays.frames.d_pixels, bytes, cudaMemcpyDeviceToHost, gpu.stream));
    PD_CUDA(cudaStreamSynchronize(gpu.stream));
    *frames = gpu.arrays.image;
    return PD_OK;
}

pd_status Gpu::measure_noise(void *state, const pd_view *view, pd_noise_measurement *measurement, pd_error *err)
{
    Gpu &gpu = state_as<Gpu>(state);
    PD_TRY(gpu.start_noise_measurement(*view, err));
    PD_CUDA(cudaStreamSynchronize(gpu.stream)); /* the spectra carry no call number */
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        measurement->spectra[channel] = gpu.arrays.measured_spectra + channel * pd_band_size(&gpu.arrays.shape);
    return gpu.collect(mail_channel_sums, PD_CHANNELS, measurement->noise_power, err);
}

pd_status Gpu::gradient(void *state, const float *x, int parameters, pd_gradient *gradient, pd_error *err)
{
    Gpu &gpu = state_as<Gpu>(state);
    PD_TRY(gpu.start_gradient(x, parameters, err));
    *gradient = {};
    PD_TRY(gpu.collect(mail_channel_sums, PD_CHANNELS, gpu.sharpness, err));
    memcpy(gradient->sharpness, gpu.sharpness, sizeof gpu.sharpness);
    return gpu.collect(mail_results, parameters, gradient->values, err);
}

/* The sharpness comes from the last stage of a cooperative kernel. Waiting for it here keeps two states' from
 * competing for the multiprocessors. */
pd_status Gpu::start_linearising(void *state, const float *x, int parameters, pd_error *err)
{
    Gpu &gpu = state_as<Gpu>(state);
    const bool has_sharpness = gpu.data_is_current || gpu.arrays.shape.is_point;
    int rows = parameters;
    PD_TRY(gpu.start_normal(x, &rows, err));
    if (gpu.kept.d_head)
        PD_CUDA(launch_keeping(gpu, parameters));
    if (!has_sharpness)
        PD_TRY(gpu.collect(mail_channel_sums, PD_CHANNELS, gpu.sharpness, err));
    gpu.started_rows = rows;
    return PD_OK;
}

pd_status Gpu::linearise(void *state, const float *x, int parameters, pd_normal *normal, pd_error *err)
{
    Gpu &gpu = state_as<Gpu>(state);
    if (gpu.started_rows == 0)
        PD_TRY(start_linearising(state, x, parameters, err));
    const int entries = pd_triangle(gpu.started_rows, 0);
    gpu.started_rows = 0;
    memcpy(normal->sharpness, gpu.sharpness, sizeof gpu.sharpness);
    PD_TRY(gpu.collect(mail_results, entries, normal->gram, err));
    PD_TRY(gpu.collect(mail_results + entries, 1, &normal->informed_cost, err));
    PD_TRY(gpu.collect(mail_results + entries + 1, 1, &normal->informed_weight, err));
    if (std::exchange(gpu.kept, {}).d_head)
        PD_CUDA(cudaStreamSynchronize(gpu.stream));
    return PD_OK;
}

pd_status Gpu::read_residual(void *state, const float **residual, pd_error *err)
{
    const Gpu &gpu = state_as<Gpu>(state);
    PD_CUDA(launch_residual_image(gpu));
    PD_CUDA(cudaStreamSynchronize(gpu.stream));
    *residual = gpu.arrays.image;
    return PD_OK;
}

pd_status Gpu::restore(void *state, const float *x, float *image, pd_error *err)
{
    Gpu &gpu = state_as<Gpu>(state);
    PD_TRY(gpu.start_restore(x, err));
    gpu.data_is_current = false; /* for want of its sharpness */
    PD_CUDA(cudaStreamSynchronize(gpu.stream));
    memcpy(image, gpu.arrays.image, pd_frame_pixels(&gpu.arrays.shape) * sizeof *image);
    return PD_OK;
}

pd_status Gpu::repeat(void *state, pd_evaluation evaluation, const float *x, int parameters, int count, pd_error *err)
{
    Gpu &gpu = state_as<Gpu>(state);
    const bool has_sharpness = gpu.data_is_current;

    pd_status status = PD_OK;
    for (int i = 0; i < count && status == PD_OK; i++) {
        gpu.repeats = i > 0;
        status = evaluation == PD_EVALUATION_GRADIENT ? gpu.start_gradient(x, parameters, err)
                                                      : gpu.start_normal(x, &parameters, err);
    }
    gpu.repeats = false;
    PD_TRY(status);
    gpu.data_is_current = has_sharpness;
    PD_CUDA(cudaStreamSynchronize(gpu.stream));
    return PD_OK;
}

} // namespace pd
