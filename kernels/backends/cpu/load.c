/* Loading and repairing a pair on the cpu backend. */
#include <string.h>

#include "kernels/backends/cpu/cpu.h"
#include "kernels/math/simd.h"
#include "kernels/models/repair.h"

PD_SHARED void read_row(const unsigned char *bytes, enum pd_pixel_type type, int count, float *raw)
{
    if (type == PD_PIXEL_F32) {
        memcpy(raw, bytes, (size_t)count * sizeof *raw);
    } else if (type == PD_PIXEL_U16) {
        for (int x = 0; x < count; x++) {
            uint16_t value;
            memcpy(&value, bytes + (size_t)x * sizeof value, sizeof value);
            raw[x] = value;
        }
    } else {
        for (int x = 0; x < count; x++)
            raw[x] = bytes[x];
    }
}

PD_VECTORISED static struct pd_frame_stats load_row(const struct pd_cpu *cpu, const struct pd_roi *roi, int channel,
                                                    int y)
{
    const struct pd_detector *detector = &cpu->detector;
    const struct pd_placement place = detector->placements[channel];
    const ptrdiff_t first = (ptrdiff_t)channel * pd_frame_pixels(&cpu->shape);
    const struct pd_correction bias = { detector->bias_counts[channel], 1 };
    float raw[PD_MAX_FRAME_PX], *row = cpu->frames + first + place.first + (ptrdiff_t)y * place.y_step;
    read_row(roi->first_pixel + (size_t)y * roi->row_bytes, roi->type, place.roi_width_px, raw);

    struct pd_frame_stats stats = pd_frame_stats_empty();
    for (int x = 0; x < place.roi_width_px; x++) {
        const struct pd_loaded_pixel pixel = pd_load_pixel(
            raw[x], detector->corrections ? detector->corrections[first + (ptrdiff_t)y * place.roi_width_px + x] : bias,
            roi->saturation_counts);
        row[(ptrdiff_t)x * place.x_step] = pixel.value;
        stats = pd_frame_stats_merge(stats, pixel.stats);
    }
    return stats;
}

/* A spike has no more than PD_SPIKE_TRIM neighbours beyond it, which rules out most pixels, several at a time. */
PD_VECTORISED static void mark_row(const struct pd_detector *detector, struct pd_plane loaded, float ceiling_counts,
                                   int y, float *marked)
{
    /* It is never wider, but gcc 11 warns unless it can see that. */
    const int width_px = loaded.width_px < PD_MAX_FRAME_PX ? loaded.width_px : PD_MAX_FRAME_PX;
    const float *row = loaded.values + (ptrdiff_t)y * width_px;
    int above[PD_MAX_FRAME_PX] = { 0 }, below[PD_MAX_FRAME_PX] = { 0 };
    for (int i = 0; i < 25; i++) {
        const float *near = loaded.values + (ptrdiff_t)(pd_patch_start(y, loaded.height_px) + i / 5) * width_px;
        for (int x = 2; x < width_px - 2; x++) {
            above[x] += near[x + i % 5 - 2] > row[x];
            below[x] += near[x + i % 5 - 2] < row[x];
        }
    }
    for (int x = 0; x < width_px; x++)
        marked[x] = above[x] <= PD_SPIKE_TRIM || below[x] <= PD_SPIKE_TRIM
                        ? pd_mark_pixel(detector, loaded, ceiling_counts, x, y)
                        : row[x];
}

PD_VECTORISED static void repair(struct pd_cpu *cpu, const struct pd_roi *roi, int channel,
                                 struct pd_frame_stats *stats)
{
    const struct pd_detector *detector = &cpu->detector;
    const int width_px = cpu->shape.width_px, height_px = cpu->shape.height_px;
    float *frame = cpu->frames + (ptrdiff_t)channel * pd_frame_pixels(&cpu->shape);
    const struct pd_plane loaded = { frame, width_px, height_px }, marked = { cpu->marked, width_px, height_px },
                          filled = { cpu->filled, width_px, height_px };
    const float ceiling_counts = roi->saturation_counts - detector->bias_counts[channel];
    if (roi->repair == PD_REPAIR_MARKS)
        memcpy(cpu->marked, frame, (size_t)pd_frame_pixels(&cpu->shape) * sizeof *frame);
    for (int y = 0; y < height_px && roi->repair == PD_REPAIR_ALL; y++)
        mark_row(detector, loaded, ceiling_counts, y, cpu->marked + (ptrdiff_t)y * width_px);
    for (int y = 0; y < height_px; y++)
        for (int x = 0; x < width_px; x++)
            cpu->filled[y * width_px + x] = pd_fill_pixel(detector, marked, ceiling_counts, x, y);

    double sum_counts = 0;
    stats->saturated_px = 0;
    for (int y = 0; y < height_px; y++) {
        for (int x = 0; x < width_px; x++) {
            const struct pd_loaded_pixel pixel = pd_finish_pixel(
                detector, cpu->marked[y * width_px + x], pd_resample_pixel(detector, channel, marked, filled, x, y));
            frame[y * width_px + x] = pixel.value;
            sum_counts += pixel.stats.sum_counts;
            stats->saturated_px += pixel.stats.saturated_px;
            stats->spike_px += pixel.stats.spike_px;
            stats->unfilled_px += pixel.stats.unfilled_px;
        }
    }
    stats->sum_counts = (float)sum_counts;
}

enum pd_status pd_cpu_load(void *state, const struct pd_roi *rois, struct pd_frame_stats *frame_stats,
                           struct pd_error *err)
{
    struct pd_cpu *cpu = state;
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        struct pd_frame_stats stats = pd_frame_stats_empty();
        double sum_counts = 0; /* a thousand rows in a row are too many for single precision */
        for (int y = 0; y < cpu->detector.placements[channel].roi_height_px; y++) {
            const struct pd_frame_stats row = load_row(cpu, &rois[channel], channel, y);
            stats = pd_frame_stats_merge(stats, row);
            sum_counts += row.sum_counts;
        }
        stats.sum_counts = (float)sum_counts;
        if (rois->repair != PD_REPAIR_NONE)
            repair(cpu, &rois[channel], channel, &stats);
        frame_stats[channel] = stats;
        cpu->mean_counts[channel] = stats.sum_counts / (float)pd_frame_pixels(&cpu->shape);
    }
    cpu->data_is_current = false;
    return cpu->listener.loaded ? cpu->listener.loaded(cpu->listener.context, cpu->frames, &frame_stats[0], err)
                                : PD_OK;
}
