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

/* As pd_load_pixel, with the statistics in a form that vectorises. `raw` is left with what counts for the peak. */
PD_SHARED struct pd_frame_stats correct_row(float *restrict raw, int count, const struct pd_correction *corrections,
                                            struct pd_correction bias, float saturation_counts, float *restrict row)
{
    float sum_counts = 0, peak_counts = -FLT_MAX;
    int saturated_px = 0, bad_px = 0;
#pragma omp simd reduction(+ : sum_counts, saturated_px, bad_px) reduction(max : peak_counts)
    for (int x = 0; x < count; x++) {
        const struct pd_correction correction = { corrections ? corrections[x].dark_counts : bias.dark_counts,
                                                  corrections ? corrections[x].gain : bias.gain };
        const struct pd_loaded_pixel pixel = pd_load_pixel(raw[x], correction, saturation_counts);
        row[x] = pixel.value;
        raw[x] = pixel.stats.peak_counts;
        sum_counts += pixel.stats.sum_counts;
        peak_counts = pixel.stats.peak_counts > peak_counts ? pixel.stats.peak_counts : peak_counts;
        saturated_px += pixel.stats.saturated_px;
        bad_px += pixel.stats.bad_px;
    }
    return (struct pd_frame_stats){ sum_counts, peak_counts, 0, saturated_px, bad_px, 0, 0 };
}

PD_SHARED void fetch(const void *memory, size_t bytes)
{
    for (size_t i = 0; i < bytes; i += 64)
        __builtin_prefetch((const char *)memory + i);
}

PD_VECTORISED static struct pd_frame_stats load_frame(const struct pd_cpu *cpu, const struct pd_roi *roi, int channel)
{
    const struct pd_detector *detector = &cpu->detector;
    const struct pd_placement place = detector->placements[channel];
    const int count = place.roi_width_px;
    const ptrdiff_t first = (ptrdiff_t)channel * pd_frame_pixels(&cpu->shape);
    const struct pd_correction bias = { detector->bias_counts[channel], 1 };
    struct pd_frame_stats stats = pd_frame_stats_empty();
    double sum_counts = 0; /* a thousand rows in a row are too many for single precision */
    for (int y = 0; y < place.roi_height_px; y++) {
        float raw[PD_MAX_FRAME_PX], turned[PD_MAX_FRAME_PX];
        float *start = cpu->frames + first + place.first + (ptrdiff_t)y * place.y_step;
        float *row = place.x_step == 1 ? start : turned;
        read_row(roi->first_pixel + (size_t)y * roi->row_bytes, roi->type, count, raw);
        if (y + 2 < place.roi_height_px) /* another core wrote them */
            fetch(roi->first_pixel + (size_t)(y + 2) * roi->row_bytes, (size_t)count * pd_pixel_bytes(roi->type));
        struct pd_frame_stats own = detector->corrections
                                        ? correct_row(raw, count, detector->corrections + first + (ptrdiff_t)y * count,
                                                      bias, roi->saturation_counts, row)
                                        : correct_row(raw, count, NULL, bias, roi->saturation_counts, row);
        for (int x = 0; x < count && row == turned; x++)
            start[(ptrdiff_t)x * place.x_step] = turned[x];
        if (own.peak_counts >= stats.peak_counts && own.bad_px < count)
            for (int x = 0; x < count; x++)
                own.at_peak_px += raw[x] == own.peak_counts;
        stats = pd_frame_stats_merge(stats, own);
        sum_counts += own.sum_counts;
    }
    stats.sum_counts = (float)sum_counts;
    return stats;
}

PD_SHARED float lower(float a, float b)
{
    return a < b ? a : b;
}

PD_SHARED float higher(float a, float b)
{
    return a > b ? a : b;
}

PD_SHARED float median_of_three(float a, float b, float c)
{
    return higher(lower(a, b), lower(higher(a, b), c));
}

/* Of nine neighbours in the patch with that corner. NaN if one is a mark. */
PD_SHARED float median_of_nine(const float *corner, ptrdiff_t pitch)
{
    float low = -INFINITY, middles[3], high = INFINITY, sum = 0;
#pragma GCC unroll 3
    for (int i = 0; i < 3; i++) {
        const float *row = corner + (i + 1) * pitch;
        low = higher(low, lower(lower(row[0], row[1]), row[3]));
        middles[i] = median_of_three(row[0], row[1], row[3]);
        high = lower(high, higher(higher(row[0], row[1]), row[3]));
        sum += row[0] + row[1] + row[3];
    }
    return pd_is_light(sum) ? median_of_three(low, median_of_three(middles[0], middles[1], middles[2]), high) : NAN;
}

/* The median of any nine neighbours lies inside pd_mark_pixel's trimmed range. A spike is spike_ratio times that range
 * from it, so all but the trimmed neighbours are that much nearer. This rules out nearly all pixels, several at a time.
 */
PD_VECTORISED static void mark_row(const struct pd_detector *detector, struct pd_plane loaded, float ceiling_counts,
                                   int y, float *marked)
{
    _Static_assert(PD_SPIKE_TRIM == 4, "the median of nine has that many to each side");
    /* It is never wider, but gcc 11 warns unless it can see that. */
    const ptrdiff_t width_px = loaded.width_px < PD_MAX_FRAME_PX ? loaded.width_px : PD_MAX_FRAME_PX;
    const float *row = loaded.values + y * width_px, share = 1.001f / detector->spike_ratio;
    const float *top = loaded.values + pd_patch_start(y, loaded.height_px) * width_px;
    float medians[PD_MAX_FRAME_PX], reaches[PD_MAX_FRAME_PX];
    int outside[PD_MAX_FRAME_PX]; /* with the pixel itself */
    memset(outside, 0, (size_t)width_px * sizeof *outside);
    for (ptrdiff_t x = 2; x < width_px - 2; x++) {
        medians[x] = median_of_nine(top + x - 2, width_px);
        reaches[x] = share * fabsf(row[x] - medians[x]);
    }
    for (const float *near = top; near < top + 5 * width_px; near += width_px)
        for (ptrdiff_t x = 2; x < width_px - 2; x++)
#pragma GCC unroll 5
            for (int dx = -2; dx <= 2; dx++)
                outside[x] += fabsf(near[x + dx] - medians[x]) >= reaches[x];
    memcpy(marked, row, (size_t)width_px * sizeof *marked);
    for (int x = 0; x < width_px; x++)
        if (outside[x] <= 2 * PD_SPIKE_TRIM + 1)
            marked[x] = pd_mark_pixel(detector, loaded, ceiling_counts, x, y);
}

/* Returns their number, and sums the rest. A mark shows in the sum of its run, so most pixels need no test. */
PD_VECTORISED static int find_marks(const float *values, int count, int *marks, double *sum_counts)
{
    enum { RUN = 32 };
    int found = 0;
    double total = 0;
    for (int first = 0; first < count; first += RUN) {
        const int end = first + RUN < count ? first + RUN : count;
        float sum = NAN;
        if (end - first == RUN) {
            const float *run = values + first;
            float sums[RUN / 4];
            for (int i = 0; i < RUN / 4; i++)
                sums[i] = (run[i] + run[i + RUN / 4]) + (run[i + RUN / 2] + run[i + 3 * RUN / 4]);
            sum = ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
        }
        if (!pd_is_light(sum)) {
            sum = 0;
            for (int i = first; i < end; i++) {
                if (pd_is_light(values[i]))
                    sum += values[i];
                else
                    marks[found++] = i;
            }
        }
        total += sum;
    }
    *sum_counts = total;
    return found;
}

PD_SHARED float finish(const struct pd_detector *detector, float marked, float repaired, struct pd_frame_stats *stats,
                       double *sum_counts)
{
    const struct pd_loaded_pixel pixel = pd_finish_pixel(detector, marked, repaired);
    *sum_counts += pixel.stats.sum_counts;
    stats->saturated_px += pixel.stats.saturated_px;
    stats->spike_px += pixel.stats.spike_px;
    stats->unfilled_px += pixel.stats.unfilled_px;
    return pixel.value;
}

/* As pd_resample_pixel, but away from the edges eight pixels at a time. */
PD_SHARED float resample(const struct pd_detector *detector, int channel, struct pd_plane marked,
                         struct pd_plane filled, int x, int y)
{
    const ptrdiff_t width_px = filled.width_px;
    const pd_complex from = pd_warp_point(detector->warps[channel], filled.width_px, filled.height_px, x, y);
    const float column = floorf(from.re), row = floorf(from.im);
    const ptrdiff_t left = (ptrdiff_t)column - PD_WARP_TAPS_BEFORE, top = (ptrdiff_t)row - PD_WARP_TAPS_BEFORE;
    if (left < 0 || top < 0 || left + PD_WARP_TAPS > width_px || top + PD_WARP_TAPS > filled.height_px)
        return pd_resample_pixel(detector, channel, marked, filled, x, y);
    const float *near = marked.values + (ptrdiff_t)row * width_px + (ptrdiff_t)column;
    if (detector->masks && !pd_is_light(near[0] + near[1] + near[width_px] + near[width_px + 1]))
        return PD_MARK_BAD;

    typedef float taps __attribute__((vector_size(PD_WARP_TAPS * sizeof(float)), aligned(sizeof(float))));
    taps across, down, sums = { 0 };
    pd_warp_taps(from.re - column, (float *)&across);
    pd_warp_taps(from.im - row, (float *)&down);
#pragma GCC unroll 8
    for (int j = 0; j < PD_WARP_TAPS; j++)
        sums += down[j] * *(const taps *)(filled.values + (top + j) * width_px + left);
    sums *= across;
    return ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
}

/* Unless the frame is resampled, only its marks are touched. */
PD_VECTORISED static void repair(struct pd_cpu *cpu, const struct pd_roi *roi, int channel,
                                 struct pd_frame_stats *stats)
{
    const struct pd_detector *detector = &cpu->detector;
    const int width_px = cpu->shape.width_px, height_px = cpu->shape.height_px, pixels = width_px * height_px;
    const bool is_warped = detector->warps[channel].re != 1 || detector->warps[channel].im != 0;
    float *frame = cpu->frames + (ptrdiff_t)channel * pixels;
    const struct pd_plane loaded = { frame, width_px, height_px }, filled = { cpu->filled, width_px, height_px };
    const struct pd_plane marked = { roi->repair == PD_REPAIR_ALL || is_warped ? cpu->marked : frame, width_px,
                                     height_px };
    const float ceiling_counts = roi->saturation_counts - detector->bias_counts[channel];
    if (roi->repair == PD_REPAIR_MARKS && is_warped)
        memcpy(cpu->marked, frame, (size_t)pixels * sizeof *frame);
    for (int y = 0; y < height_px && roi->repair == PD_REPAIR_ALL; y++)
        mark_row(detector, loaded, ceiling_counts, y, cpu->marked + (ptrdiff_t)y * width_px);

    double sum_counts = 0;
    const int *marks = cpu->marks, mark_count = find_marks(marked.values, pixels, cpu->marks, &sum_counts);
    if (is_warped)
        memcpy(cpu->filled, marked.values, (size_t)pixels * sizeof *frame);
    for (int i = 0; i < mark_count; i++)
        cpu->filled[is_warped ? marks[i] : i] =
            pd_fill_pixel(detector, marked, ceiling_counts, marks[i] % width_px, marks[i] / width_px);

    stats->saturated_px = 0;
    if (is_warped) {
        sum_counts = 0;
        for (int y = 0, i = 0; y < height_px; y++)
            for (int x = 0; x < width_px; x++, i++)
                frame[i] = finish(detector, marked.values[i], resample(detector, channel, marked, filled, x, y), stats,
                                  &sum_counts);
    } else {
        for (int i = 0; i < mark_count; i++) {
            const float mark = marked.values[marks[i]];
            frame[marks[i]] = finish(detector, mark, detector->masks ? mark : cpu->filled[i], stats, &sum_counts);
        }
    }
    stats->sum_counts = (float)sum_counts;
}

enum pd_status pd_cpu_load(void *state, const struct pd_roi *rois, struct pd_frame_stats *frame_stats,
                           struct pd_error *err)
{
    struct pd_cpu *cpu = state;
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        struct pd_frame_stats stats = load_frame(cpu, &rois[channel], channel);
        if (rois->repair != PD_REPAIR_NONE)
            repair(cpu, &rois[channel], channel, &stats);
        frame_stats[channel] = stats;
        cpu->mean_counts[channel] = stats.sum_counts / (float)pd_frame_pixels(&cpu->shape);
    }
    cpu->data_is_current = false;
    return cpu->listener.loaded ? cpu->listener.loaded(cpu->listener.context, cpu->frames, &frame_stats[0], err)
                                : PD_OK;
}
