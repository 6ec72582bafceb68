/* Loading a pair: the device reads the pixels over the bus itself, so no copy has to be queued before the kernel. */
#pragma once

#include "kernels/backends/cuda/cells.cuh"
#include "kernels/backends/cuda/sums.cuh"

namespace pd
{

/* Sixteen bytes of a row of the region of interest, from (x, y) on. */
template <class Pixel>
struct PixelWord {
    static constexpr int length = sizeof(uint4) / sizeof(Pixel);
    uint4 bytes;
    pd_correction corrections[length];
    int x, y;

    /* The corrections come while the pixels cross the bus. */
    __device__ __forceinline__ void fetch(const Arrays &arrays, const pd_roi &roi, int channel)
    {
        const pd_detector &detector = arrays.detector;
        const int width_px = detector.placements[channel].roi_width_px;
        const int row = channel * pd_frame_pixels(&arrays.shape) + y * width_px;
        bytes = __ldcv(reinterpret_cast<const uint4 *>(roi.first_pixel + y * roi.row_bytes + x * sizeof(Pixel)));
#pragma unroll
        for (int i = 0; i < length; i++)
            corrections[i] = detector.corrections ? detector.corrections[row + min(x + i, width_px - 1)]
                                                  : pd_correction{ detector.bias_counts[channel], 1 };
    }

    /* Corrects and orients it. */
    __device__ __forceinline__ void store(const pd_placement &place, float saturation_counts, float *d_frame,
                                          pd_frame_stats &stats) const
    {
        const int count = place.roi_width_px - x;
        float *d_out = d_frame + place.first + y * place.y_step + x * place.x_step;
        Pixel pixels[length];
        float values[length];
        memcpy(pixels, &bytes, sizeof bytes);
#pragma unroll
        for (int i = 0; i < length; i++) {
            const pd_loaded_pixel pixel = pd_load_pixel(float(pixels[i]), corrections[i], saturation_counts);
            values[i] = pixel.value;
            if (i < count)
                stats = pd_frame_stats_merge(stats, pixel.stats);
        }
        if (place.x_step == 1 && place.roi_width_px % length == 0) {
#pragma unroll
            for (int i = 0; i < length; i += 4)
                *reinterpret_cast<float4 *>(d_out + i) =
                    make_float4(values[i], values[i + 1], values[i + 2], values[i + 3]);
            return;
        }
#pragma unroll
        for (int i = 0; i < length; i++)
            if (i < count)
                d_out[i * place.x_step] = values[i];
    }
};

/* A warp takes a row at a time, which needs no division. A thread has two words on their way. */
template <int threads, class Pixel>
__device__ __forceinline__ pd_frame_stats load_rows(const Arrays &arrays, float *d_pixels, const pd_roi &roi,
                                                    int channel, int first_row, int end_row)
{
    using Word = PixelWord<Pixel>;
    const pd_placement &place = arrays.detector.placements[channel];
    const int first_x = threadIdx.x % warp_threads * Word::length;
    const auto fetch = [&](int x, int y) {
        Word word = {};
        word.x = x;
        word.y = y;
        if (y < end_row)
            word.fetch(arrays, roi, channel);
        return word;
    };
    pd_frame_stats stats = pd_frame_stats_empty();
    Word word = fetch(first_x, first_x < place.roi_width_px ? first_row + threadIdx.x / warp_threads : end_row);
#pragma unroll 1
    while (word.y < end_row) {
        const int x = word.x + warp_threads * Word::length;
        const bool goes_on = x < place.roi_width_px;
        const Word next = fetch(goes_on ? x : first_x, goes_on ? word.y : word.y + threads / warp_threads);
        word.store(place, roi.saturation_counts, d_pixels + channel * pd_frame_pixels(&arrays.shape), stats);
        word = next;
    }
    return stats;
}

__device__ __forceinline__ pd_frame_stats warp_stats(pd_frame_stats stats)
{
    float sum_counts = stats.sum_counts, peak_counts = stats.peak_counts;
#pragma unroll
    for (int step = warp_threads / 2; step > 0; step /= 2) {
        sum_counts += __shfl_xor_sync(whole_warp, sum_counts, step);
        peak_counts = fmaxf(peak_counts, __shfl_xor_sync(whole_warp, peak_counts, step));
    }
    return { sum_counts,
             peak_counts,
             warp_count(stats.peak_counts == peak_counts ? stats.at_peak_px : 0),
             warp_count(stats.saturated_px),
             warp_count(stats.bad_px),
             0,
             0 };
}

/* By a warp whose lanes all have them. A part's counts are exact as floats. */
__device__ __forceinline__ void post_stats(MailWord *mailbox, int task, pd_frame_stats stats, unsigned long long call)
{
    const int word = threadIdx.x % warp_threads;
    const int count = word == 2 ? stats.at_peak_px : word == 3 ? stats.saturated_px : stats.bad_px;
    const float value = word == 0 ? stats.sum_counts : word == 1 ? stats.peak_counts : float(count);
    if (word < stats_words)
        post(mailbox, mail_stats + task * stats_words + word, value, call);
}

/* A host that is stopped may never come. The kernel then runs on with whatever pixels are there, and
 * Loader::transfer_frames launches it again. A poll crosses the bus, so this many take far longer than max_copying_ns,
 * and far less than the other blocks wait for this one. */
__device__ __forceinline__ void await_host(const unsigned *word, unsigned value)
{
    constexpr int max_host_polls = max_polls >> 8;
#pragma unroll 1
    for (int poll = 0; poll < max_host_polls; poll++) {
        unsigned seen;
        asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(seen) : "l"(word) : "memory");
        if (seen == value)
            return;
    }
}

/* One block loads one of the load_tasks parts. Its cell then says that the pixels can be read. A barrier must come
 * before the next. */
template <int threads>
__device__ __forceinline__ void load_part(const Arrays &arrays, Frames frames, const Source &source, int task,
                                          unsigned long long call)
{
    constexpr int warps = threads / warp_threads;
    __shared__ pd_frame_stats by_warp[warps];
    const int channel = task / load_parts, part = task % load_parts;
    const int height_px = arrays.detector.placements[channel].roi_height_px;
    const int first_row = part_row(height_px, part), end_row = part_row(height_px, part + 1);
    const pd_roi &roi = source.rois[channel];
    float *d_pixels = frames.d_pixels;

    if (source.copied) {
        if (threadIdx.x == 0)
            await_host(source.copied + task, unsigned(call));
        __syncthreads();
    }
    pd_frame_stats stats =
        roi.type == PD_PIXEL_U16  ? load_rows<threads, uint16_t>(arrays, d_pixels, roi, channel, first_row, end_row)
        : roi.type == PD_PIXEL_U8 ? load_rows<threads, uint8_t>(arrays, d_pixels, roi, channel, first_row, end_row)
                                  : load_rows<threads, float>(arrays, d_pixels, roi, channel, first_row, end_row);
    stats = warp_stats(stats);
    if (threadIdx.x % warp_threads == 0)
        by_warp[threadIdx.x / warp_threads] = stats;
    __syncthreads();
    if (threadIdx.x >= threads - warp_threads) { /* the others go on meanwhile */
        const int lane = threadIdx.x % warp_threads;
        stats = warp_stats(lane < warps ? by_warp[lane] : pd_frame_stats_empty());
        fence();
        if (lane == 0)
            send(&frames.d_sums[task], pd_cx(stats.sum_counts, 0), call);
        post_stats(arrays.mailbox, task, stats, call);
    }
}

/* A block's share of the repair's statistics. */
struct RepairSums {
    float words[repair_words] = {};

    __device__ __forceinline__ void add(const pd_frame_stats &stats)
    {
        words[0] += stats.sum_counts;
        words[1] += float(stats.spike_px);
        words[2] += float(stats.unfilled_px);
        words[3] += float(stats.saturated_px);
    }

    /* They replace the load task's own, and say that the block's pixels can be read. */
    template <int threads>
    __device__ __forceinline__ void publish(MailWord *mailbox, Frames frames, int task, unsigned long long call) const
    {
        const float sum = block_sums<threads>(words);
        if (threadIdx.x >= repair_words)
            return;
        fence();
        if (threadIdx.x == 0)
            send(&frames.d_sums[task], pd_cx(sum, 0), call);
        post(mailbox, mail_repair + task * repair_words + threadIdx.x, sum, call);
    }
};

/* The whole block waits for the pair that call `load_call` loads, and gets both channels' means. 0 is a pair that an
 * earlier kernel loaded. */
__device__ __forceinline__ float2 await_frames(const pd_shape &shape, Frames frames, unsigned long long load_call)
{
    static_assert(load_parts <= warp_threads, "a warp sums a channel");
    __shared__ float means[PD_CHANNELS];
    __syncthreads();
    const int channel = (blockDim.x - 1 - threadIdx.x) / warp_threads, part = threadIdx.x % warp_threads;
    if (channel < PD_CHANNELS) {
        const Cell *d_cell = &frames.d_sums[channel * load_parts + part];
        const float sum = part >= load_parts ? 0 : load_call ? acquire(d_cell, load_call).re : d_cell->value.re;
        const float total = lane_sum(sum);
        if (part == 0)
            means[channel] = total / float(pd_frame_pixels(&shape));
    }
    __syncthreads();
    return make_float2(means[0], means[1]);
}

} // namespace pd
