/* The cpu backend's frames: loading them, and their spectra. */
#include <string.h>

#include "kernels/backends/cpu/cpu.h"
#include "kernels/math/simd.h"

PD_SHARED void read_row(const unsigned char *bytes, enum pd_pixel_type type, size_t count, float *raw)
{
    if (type == PD_PIXEL_F32) {
        memcpy(raw, bytes, count * sizeof *raw);
    } else if (type == PD_PIXEL_U16) {
        for (size_t x = 0; x < count; x++) {
            uint16_t value;
            memcpy(&value, bytes + x * sizeof value, sizeof value);
            raw[x] = value;
        }
    } else {
        for (size_t x = 0; x < count; x++)
            raw[x] = bytes[x];
    }
}

PD_VECTORISED static struct pd_tally load_row(struct pd_detector detector, const unsigned char *bytes,
                                              enum pd_pixel_type type, size_t count, float *row)
{
    read_row(bytes, type, count, row);
    float sum = 0, peak = -FLT_MAX;
    int saturated = 0, bad = 0, at_peak = 0;
#pragma omp simd reduction(+ : sum, saturated, bad) reduction(max : peak)
    for (size_t x = 0; x < count; x++) {
        saturated += pd_pixel_is_saturated(detector, row[x]);
        bad += pd_pixel_is_bad(row[x]);
        row[x] = pd_pixel_counts(detector, row[x]);
        sum += row[x];
        peak = row[x] > peak ? row[x] : peak;
    }
    for (size_t x = 0; x < count; x++)
        at_peak += row[x] == peak;
    return (struct pd_tally){ sum, peak, at_peak, saturated, bad };
}

enum pd_status pd_cpu_load(void *state, const struct pd_cut *cuts, struct pd_tally *tallies, struct pd_error *err)
{
    (void)err;
    struct pd_cpu *cpu = state;
    const size_t size = (size_t)cpu->shape.frame_px;
    for (size_t channel = 0; channel < PD_CHANNELS; channel++) {
        const struct pd_cut *cut = &cuts[channel];
        struct pd_tally tally = pd_tally_empty();
        double sum_counts = 0; /* a thousand rows in a row are too many for single precision */
        for (size_t y = 0; y < size; y++) {
            const struct pd_tally row = load_row(cpu->detector, cut->first_pixel + y * cut->row_bytes, cut->type, size,
                                                 &cpu->frames[(channel * size + y) * size]);
            tally = pd_tally_merge(tally, row);
            sum_counts += row.sum_counts;
        }
        tally.sum_counts = (float)sum_counts;
        tallies[channel] = tally;
        cpu->mean_counts[channel] = tally.sum_counts / (float)(size * size);
    }
    cpu->data_is_current = false;
    return PD_OK;
}

/* Leaves `lines` of both channels' packed transform in `spectrum`, and unpacks the band. */
PD_VECTORISED static void transform_frames(struct pd_cpu *cpu, const struct pd_view *view, struct pd_lines lines,
                                           pd_complex *const *band)
{
    const struct pd_shape *shape = &cpu->shape;
    const int length = shape->padded_px;
    for (int y = 0; y < length; y++)
        for (int x = 0; x < length; x++)
            cpu->image[y * length + x] =
                pd_cx(pd_view_pixel(view, cpu->frames, shape->frame_px, cpu->mean_counts[0], 0, x, y),
                      pd_view_pixel(view, cpu->frames, shape->frame_px, cpu->mean_counts[1], 1, x, y));
    pd_transform_from_image(cpu->frame_transform, -1, cpu->image, cpu->spectrum, lines);

    for (int kx = 0; kx <= shape->band_bins && kx < lines.low; kx++)
        for (int ky = -shape->band_bins; ky <= shape->band_bins; ky++)
            for (int channel = 0; channel < PD_CHANNELS; channel++)
                band[channel][pd_band_index(shape, kx, ky)] = pd_cpu_unpack(cpu->spectrum, length, kx, ky, channel);
}

enum pd_status pd_cpu_survey(void *state, const struct pd_view *view, struct pd_survey *survey, struct pd_error *err)
{
    (void)err;
    struct pd_cpu *cpu = state;
    const int length = cpu->shape.padded_px;
    transform_frames(cpu, view, (struct pd_lines){ length, 0 }, cpu->surveyed);

    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        double power = 0;
        for (int kx = 0; kx < length / 2; kx++) {
            for (int ky = -length / 2; ky < length / 2; ky++) {
                const pd_complex d = pd_cpu_unpack(cpu->spectrum, length, kx, ky, channel);
                power += pd_is_noise_bin(&cpu->shape, kx, ky) ? pd_dot(d, d) : 0;
            }
        }
        survey->spectra[channel] = cpu->surveyed[channel];
        survey->noise_power[channel] = (float)power;
    }
    return PD_OK;
}

void pd_cpu_refresh_data(struct pd_cpu *cpu)
{
    if (cpu->data_is_current)
        return;
    const struct pd_shape *shape = &cpu->shape;
    transform_frames(cpu, &cpu->weights.view, pd_lines_within(cpu->weights.reach_bins), cpu->data);
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        double sharpness = 0;
        for (int kx = 0; kx <= cpu->weights.reach_bins; kx++) {
            for (int ky = -shape->band_bins; ky <= shape->band_bins; ky++) {
                const int i = pd_band_index(shape, kx, ky);
                sharpness += pd_scene_sharpness(cpu->root_filter[i], kx, ky, cpu->data[channel][i]);
            }
        }
        cpu->sharpness[channel] = (float)sharpness;
    }
    cpu->data_is_current = true;
}
