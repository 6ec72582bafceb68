/* A tracker's stages, from a pair's pixels to the gradient at its anchor. */
#pragma once

#include "kernels/backends/fused/adjoint.cuh"
#include "kernels/backends/fused/product.cuh"
#include "kernels/models/repair.h"

namespace pd
{

/* The residual's derivatives at a bin, between its two stages. */
struct TrackedBin {
    pd_complex by_cross, by_offset, by_gain;
};

/* A pixel of a point, with all that is known of it before its frame comes. */
struct AnchoredPixel {
    int x, y;  /* in its region of interest */
    int index; /* in the frames */
    float image;
    pd_correction correction;
};

/* A thread's share of an anchor. An instruction that waits for the last takes 3 ns, so this is found before the pair.
 */
struct Share {
    Extent rows; /* of the table, that its block begins with */
    ProductShare product;
    AnchoredPixel pixel; /* the first of those rows that it has */
};

/* What the stages work on, beside the Stage. */
struct Tracking {
    const Anchor &anchor;
    const AnchorHead &head;
    const Share &share;
    const Source &source;
    bool loads, fills;
    TableCache &cache;
    TrackedBin *d_bins;  /* a scene's, over the band */
    Cell *d_block_stats; /* a point's, [block][3] */
};

/* A point's block has pixels of one channel. */
__device__ __forceinline__ int own_channel()
{
    return blockIdx.x >= gridDim.x / PD_CHANNELS;
}

/* The `count`-th of the block's rows. Past their end its y is negative. */
__device__ __forceinline__ AnchoredPixel anchored_pixel(const Arrays &arrays, const Anchor &anchor, Extent rows,
                                                        int count)
{
    const pd_detector &detector = arrays.detector;
    const pd_placement &place = detector.placements[own_channel()];
    const int row = rows.first + count, before = own_channel() * pd_frame_pixels(&arrays.shape);
    if (count >= rows.count)
        return { 0, -1, 0, 0, {} };
    return { (row - before) % place.roi_width_px, (row - before) / place.roi_width_px,
             before + placed_pixel(place, row - before), __ldcg(anchor.d_model + row),
             detector.corrections ? detector.corrections[row]
                                  : pd_correction{ detector.bias_counts[own_channel()], 1 } };
}

template <bool is_point>
__device__ __forceinline__ Share share_of(const Arrays &arrays, const Anchor &anchor, const AnchorHead &head)
{
    const pd_shape &shape = arrays.shape;
    const ProductShare product = ProductShare::of(shape, head.parameters);
    const int width = pd_band_width(&shape);
    if (!is_point)
        return { { int(blockIdx.x) * width, blockIdx.x <= head.weights.reach_bins ? width : 0 }, product, {} };
    const int pixels = pd_frame_pixels(&shape), parts = gridDim.x / PD_CHANNELS, part = blockIdx.x % parts;
    const int count = groups_of(groups_of(pixels, parts), warp_threads) * warp_threads;
    const Extent rows = { own_channel() * pixels + part * count, max(0, min(count, pixels - part * count)) };
    return { rows, product, anchored_pixel(arrays, anchor, rows, threadIdx.x) };
}

static __device__ __noinline__ float filled_pixel(const pd_detector &detector, pd_plane marked, float ceiling_counts,
                                                  int i)
{
    return pd_fill_pixel(&detector, marked, ceiling_counts, i % marked.width_px, i / marked.width_px);
}

/* Copies a part of the marked pair to the frames, and fills its marks. Those are few and slow, so each thread first
 * finds all its own. */
__device__ __forceinline__ void fill_part(const Stage &stage, const Source &source, int task)
{
    constexpr int round_px = 16;
    const Arrays &arrays = stage.arrays;
    const int channel = task / load_parts, pixels = pd_frame_pixels(&stage.shape);
    const int end = part_row(pixels, task % load_parts + 1);
    const pd_plane marked = { arrays.marked.d_pixels + channel * pixels, stage.shape.width_px, stage.shape.height_px };
    float *d_frame = stage.frames.d_pixels + channel * pixels;
    const float ceiling_counts = source.rois[channel].saturation_counts - arrays.detector.bias_counts[channel];
    RepairSums sums;
    await_frames(stage.shape, arrays.marked, stage.number);
#pragma unroll 1
    for (int first = part_row(pixels, task % load_parts) + threadIdx.x; first < end;
         first += round_px * pipeline_threads) {
        float values[round_px];
        unsigned marks = 0;
#pragma unroll
        for (int k = 0; k < round_px; k++)
            values[k] = first + k * pipeline_threads < end ? marked.values[first + k * pipeline_threads] : 0;
#pragma unroll
        for (int k = 0; k < round_px; k++) {
            marks |= unsigned(!pd_is_light(values[k])) << k;
            sums.words[0] += pd_is_light(values[k]) ? values[k] : 0;
            if (first + k * pipeline_threads < end)
                d_frame[first + k * pipeline_threads] = values[k];
        }
        for (; marks; marks &= marks - 1) {
            const int i = first + (__ffs(marks) - 1) * pipeline_threads;
            const pd_loaded_pixel pixel = pd_finish_pixel(&arrays.detector, marked.values[i],
                                                          filled_pixel(arrays.detector, marked, ceiling_counts, i));
            d_frame[i] = pixel.value;
            sums.add(pixel.stats);
        }
    }
    sums.publish<pipeline_threads>(arrays.mailbox, stage.frames, task, stage.number);
}

/* Calls body(i, index in the band or -1, fetch(index)) for each point of the grid's line, after wait(). The first is
 * fetched before the wait, which hides its latency. */
template <class Fetch, class Wait, class Body>
__device__ __forceinline__ void for_each_anchored_bin(const pd_shape &shape, int kx, Fetch fetch, Wait wait, Body body)
{
    const auto index_of = [&](int i) {
        const int ky = pd_frequency(i, shape.grid_px);
        return i < shape.grid_px && abs(ky) <= shape.band_bins ? pd_band_index(&shape, kx, ky) : -1;
    };
    auto fetched = fetch(max(index_of(threadIdx.x), 0));
    wait();
    for_each_value<1>(shape.grid_px, [&](int, int i) {
        if (i >= pipeline_threads)
            fetched = fetch(max(index_of(i), 0));
        body(i, index_of(i), fetched);
    });
}

/* A line of the frames' spectra, and of the residual under the anchor's OTFs. */
__device__ __forceinline__ void anchored_residual_lines(Stage &stage, const Tracking &tracking)
{
    struct Optics {
        float4 otfs;
        float root_filter;
    };
    const pd_shape &shape = stage.shape;
    for_each_task(stage.kept_lines, [&](int kx) {
        for_each_anchored_bin(
            shape, kx,
            [&](int index) {
                return Optics{ __ldcg(tracking.anchor.d_otfs + index), __ldcg(tracking.anchor.d_root_filter + index) };
            },
            [&] {
                receive_frame_lines(stage, kx, data_line);
                stage.transform_frame(PD_CHANNELS, -1, data_line);
            },
            [&](int i, int index, const Optics &optics) {
                lines[0][i] = pd_cx(0, 0);
                if (index < 0)
                    return;
                const int ky = pd_frequency(i, shape.grid_px), place = pd_wrap(ky, shape.padded_px);
                const pd_complex d0 = lines[data_line][place], d1 = lines[data_line + 1][place];
                pd_complex by_cross;
                const pd_scene_bin bin = pd_scene_bin_factored(tracking.head.balance, optics.root_filter, !kx && !ky,
                                                               d0, d1, pd_cx(optics.otfs.x, optics.otfs.y),
                                                               pd_cx(optics.otfs.z, optics.otfs.w), &by_cross);
                lines[0][i] = bin.columns[PD_PARAM_RESIDUAL];
                tracking.d_bins[index] = { by_cross, bin.columns[PD_PARAM_OFFSET], bin.columns[PD_PARAM_LOG_GAIN] };
                stage.sums[sum_of_channel] += pd_scene_sharpness(optics.root_filter, kx, ky, d0);
                stage.sums[sum_of_channel + 1] += pd_scene_sharpness(optics.root_filter, kx, ky, d1);
            });
        stage.transform_grid(1, +1);
        send_to_row_pairs(stage, kx, shape.grid_px);
    });
}

/* A line of the gradient by bin, times the table. Each thread reads the bins that it wrote. */
__device__ __forceinline__ void product_lines(Stage &stage, const Tracking &tracking, Product<false> &product)
{
    const pd_shape &shape = stage.shape;
    const int width = pd_band_width(&shape);
    for_each_task(stage.kept_lines, [&](int kx) {
        for_each_anchored_bin(
            shape, kx, [&](int index) { return tracking.d_bins[index]; },
            [&] {
                receive_masked_line(stage, kx);
                stage.transform_grid(1, -1);
            },
            [&](int i, int index, const TrackedBin &bin) {
                if (index < 0)
                    return;
                const pd_complex adjoint = pd_scale(lines[0][i], pd_band_multiplicity(kx));
                stage.sums[sum_of_parameter + PD_PARAM_OFFSET] += pd_dot(adjoint, bin.by_offset);
                stage.sums[sum_of_parameter + PD_PARAM_LOG_GAIN] += pd_dot(adjoint, bin.by_gain);
                lines[weight_line][index - kx * width] = pd_mul(pd_conj(bin.by_cross), adjoint);
            });
        const uint4 *near = tracking.cache.await();
        __syncthreads();
        product.add(tracking.anchor.d_table, kx * width, width, near, kx == blockIdx.x ? tracking.cache.rows : 0);
    });
}

__device__ __forceinline__ void track_scene(Stage &stage, const Tracking &tracking)
{
    Product<false> product(stage.shape, tracking.head.parameters, tracking.share.product);
#pragma unroll 1
    for (int task = gridDim.x - 1 - blockIdx.x; tracking.loads && task < load_tasks; task += gridDim.x) {
        if (task >= gridDim.x)
            __syncthreads();
        load_part<pipeline_threads>(stage.arrays, tracking.fills ? stage.arrays.marked : stage.frames, tracking.source,
                                    task, stage.number);
    }
    for_each_task_from_last(tracking.fills ? load_tasks : 0,
                            [&](int task) { fill_part(stage, tracking.source, task); });
    frame_rows(stage);
    anchored_residual_lines(stage, tracking);
    masked_rows(stage);
    product_lines(stage, tracking, product);
    product.keep_scalars(stage.sums);
    __syncthreads();
    if (threadIdx.x < product_threads)
        product.send(stage);
    else
        product.post_totals(stage);
}

/* Its bits, from over the bus. Nothing waits for them until they are turned into counts. */
__device__ __forceinline__ unsigned raw_pixel(const pd_roi &roi, int x, int y)
{
    const unsigned char *row = roi.first_pixel + y * roi.row_bytes;
    return roi.type == PD_PIXEL_U16  ? __ldcv(reinterpret_cast<const unsigned short *>(row) + x)
           : roi.type == PD_PIXEL_U8 ? __ldcv(row + x)
                                     : __ldcv(reinterpret_cast<const unsigned *>(row) + x);
}

/* By the last warp, after the block's pixels are stored. Each of the last two blocks then posts a channel's. */
__device__ __forceinline__ void gather_stats(const Stage &stage, const Tracking &tracking,
                                             const pd_frame_stats *by_warp)
{
    const int lane = threadIdx.x % warp_threads, parts = gridDim.x / PD_CHANNELS, channel = gridDim.x - 1 - blockIdx.x;
    pd_frame_stats stats = warp_stats(lane < pipeline_threads / warp_threads ? by_warp[lane] : pd_frame_stats_empty());
    fence();
    if (lane < 3)
        stage.send(&tracking.d_block_stats[3 * blockIdx.x + lane],
                   lane == 0   ? pd_cx(stats.sum_counts, stats.peak_counts)
                   : lane == 1 ? pd_cx(float(stats.at_peak_px), float(stats.saturated_px))
                               : pd_cx(float(stats.bad_px), 0));
    if (channel >= PD_CHANNELS)
        return;
    stats = pd_frame_stats_empty();
    for (int part = lane; part < parts; part += warp_threads) {
        const Cell *d_cells = &tracking.d_block_stats[3 * (channel * parts + part)];
        pd_complex v[3];
        receive<3>({ d_cells, d_cells + 1, d_cells + 2 }, stage.number, v);
        stats = pd_frame_stats_merge(stats, { v[0].re, v[0].im, int(v[1].re), int(v[1].im), int(v[2].re), 0, 0 });
    }
    post_stats(stage.arrays.mailbox, channel, warp_stats(stats), stage.number);
}

/* A block reads its own pixels, and waits for no other until the sums. A thread has two on their way. */
__device__ __forceinline__ void track_star(Stage &stage, const Tracking &tracking)
{
    __shared__ pd_frame_stats by_warp[pipeline_threads / warp_threads];
    const int channel = own_channel();
    const pd_roi &roi = tracking.source.rois[channel];
    const Extent rows = tracking.share.rows;
    const auto fetch = [&](const AnchoredPixel &pixel) {
        return pixel.y < 0      ? 0
               : tracking.loads ? raw_pixel(roi, pixel.x, pixel.y)
                                : __float_as_uint(__ldcg(stage.frames.d_pixels + pixel.index));
    };
    AnchoredPixel next = tracking.share.pixel;
    unsigned next_bits = fetch(next);
    Product<true> product(stage.shape, tracking.head.parameters, tracking.share.product);
    pd_frame_stats stats = pd_frame_stats_empty();
#pragma unroll 1
    for (int first = 0; first == 0 || first < rows.count; first += pipeline_threads) {
        const bool is_last = first + pipeline_threads >= rows.count;
        const AnchoredPixel own = next;
        const unsigned bits = next_bits;
        if (!is_last) {
            next = anchored_pixel(stage.arrays, tracking.anchor, rows, first + pipeline_threads + threadIdx.x);
            next_bits = fetch(next);
        }
        if (first > 0)
            __syncthreads();
        if (own.y >= 0) {
            float counts = tracking.loads && roi.type != PD_PIXEL_F32 ? float(bits) : __uint_as_float(bits);
            if (tracking.loads) {
                const pd_loaded_pixel loaded = pd_load_pixel(counts, own.correction, roi.saturation_counts);
                stage.frames.d_pixels[own.index] = counts = loaded.value;
                stats = pd_frame_stats_merge(stats, loaded.stats);
            }
            const pd_star_pixel pixel = pd_star_pixel_at(&tracking.head.star, channel, own.image, counts);
            const float weight = pixel.residual * pixel.by_image;
            lines[weight_line][threadIdx.x] = pd_cx(weight, weight);
#pragma unroll
            for (int parameter = 0; parameter < PD_PARAM_BLUR; parameter++)
                stage.sums[sum_of_parameter + parameter] +=
                    pixel.residual * pd_star_entry(pixel, channel, parameter, own.image);
        }
        if (is_last) {
            product.keep_scalars(stage.sums);
            by_warp[threadIdx.x / warp_threads] = warp_stats(stats);
        }
        const uint4 *near = tracking.cache.await();
        __syncthreads();
        product.add(tracking.anchor.d_table, rows.first + first, min(pipeline_threads, rows.count - first),
                    near + first * tracking.share.product.words, tracking.cache.rows - first);
    }
    if (threadIdx.x < product_threads) {
        product.send(stage);
        return;
    }
    if (tracking.loads)
        gather_stats(stage, tracking, by_warp);
    product.post_totals(stage);
}

} // namespace pd
