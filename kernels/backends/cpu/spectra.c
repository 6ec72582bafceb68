/* Two real images in one spectrum, and the spectra of the cpu backend's frames. */
#include "kernels/backends/cpu/cpu.h"
#include "kernels/backends/cpu/lanes.h"

/* to[i] = from[-i]. gcc vectorises this only for values in one piece. */
PD_SHARED void copy_reversed(const pd_complex *from, ptrdiff_t count, pd_complex *to)
{
    typedef uint64_t whole __attribute__((may_alias));
#pragma omp simd
    for (ptrdiff_t i = 0; i < count; i++)
        ((whole *)to)[i] = ((const whole *)from)[-i];
}

PD_SHARED void unpack_run(const pd_complex *here, const pd_complex *mirror, ptrdiff_t count, pd_complex *first,
                          pd_complex *second)
{
    ptrdiff_t i = 0;
    for (; i + PD_LANES <= count; i += PD_LANES)
        pd_unpack_lanes(here + i, mirror + i, first + i, second + i);
    for (; i < count; i++) {
        const pd_complex a = pd_cpu_get(here + i), b = pd_cpu_get(mirror + i);
        pd_cpu_put(first + i, pd_unpack(a, b, 0));
        pd_cpu_put(second + i, pd_unpack(a, b, 1));
    }
}

PD_VECTORISED void pd_cpu_unpack_line(const pd_complex *spectrum, int length, int kx, int chord, pd_complex *first,
                                      pd_complex *second)
{
    const pd_complex *line = spectrum + (ptrdiff_t)kx * length;
    const pd_complex *mirror = spectrum + (ptrdiff_t)pd_wrap(-kx, length) * length;
    pd_complex reversed[PD_MAX_LENGTH + 1];
    copy_reversed(mirror + chord, chord + 1, reversed);
    copy_reversed(mirror + length - 1, chord, reversed + chord + 1);
    unpack_run(line + length - chord, reversed, chord, first - chord, second - chord);
    unpack_run(line, reversed + chord, chord + 1, first, second);
}

PD_VECTORISED void pd_cpu_pack_line(const pd_complex *first, const pd_complex *second, int length, int kx, int chord,
                                    pd_complex *spectrum)
{
    pd_complex *line = spectrum + (ptrdiff_t)kx * length;
    pd_complex *mirror = spectrum + (ptrdiff_t)pd_wrap(-kx, length) * length;
    pd_complex packed[PD_MAX_LENGTH], mirrored[PD_MAX_LENGTH];
    for (ptrdiff_t i = 0; i <= 2 * (ptrdiff_t)chord; i++) {
        const pd_complex a = pd_cpu_get(first - chord + i), b = pd_cpu_get(second - chord + i);
        pd_cpu_put(packed + i, pd_pack(a, b));
        pd_cpu_put(mirrored + i, pd_pack_mirror(a, b));
    }
    copy_reversed(mirrored + chord, chord + 1, mirror);
    memset(mirror + chord + 1, 0, (size_t)(length - 2 * chord - 1) * sizeof *mirror);
    copy_reversed(mirrored + 2 * (ptrdiff_t)chord, chord, mirror + length - chord);
    pd_cpu_wrap_chord(packed + chord, chord, length, line);
}

/* The window along x, and the pixels where it is not zero. */
struct across {
    float weights[PD_MAX_LENGTH];
    int first, end;
};

/* As pd_view_pixel, for both channels' row `y`. */
PD_SHARED void view_row(const struct pd_cpu *cpu, const struct pd_view *view, const struct across *across, int y,
                        bool is_graded, pd_complex *restrict row)
{
    const struct pd_shape *shape = &cpu->shape;
    const float weight = pd_taper_at(view->window.y, (float)y);
    const int first = across->first, end = weight == 0 ? first : across->end;
    const float scale0 = weight * view->scale[0], level0 = pd_view_level(view, cpu->mean_counts[0]);
    const float scale1 = weight * view->scale[1], level1 = pd_view_level(view, cpu->mean_counts[1]);
    const int centre_x = shape->width_px / 2, centre_y = shape->height_px / 2;
    const float rise_x = view->flat_gradient[0], rise = view->flat_gradient[1] * (float)(y - centre_y);
    const ptrdiff_t start0 = (ptrdiff_t)y * shape->width_px;
    const ptrdiff_t start1 = (ptrdiff_t)(shape->height_px + view->shift_y_px + y) * shape->width_px + view->shift_x_px;
    const float *frames = cpu->frames;
    memset(row, 0, (size_t)first * sizeof *row);
    for (int x = first; x < end; x++) {
        const float flat = is_graded ? pd_inverse(1 + (rise_x * (float)(x - centre_x) + rise)) : 1;
        row[x].re = (frames[start0 + x] - level0) * across->weights[x] * scale0;
        row[x].im = (frames[start1 + x] * flat - level1) * across->weights[x] * scale1;
    }
    memset(row + end, 0, (size_t)(shape->padded_px - end) * sizeof *row);
}

/* Leaves `lines` of both channels' packed transform in `spectrum`, and unpacks the band. */
PD_VECTORISED static void transform_frames(struct pd_cpu *cpu, const struct pd_view *view, struct pd_lines lines,
                                           pd_complex *const *band)
{
    const struct pd_shape *shape = &cpu->shape;
    const int length = shape->padded_px;
    struct across across;
    across.first = across.end = 0;
    for (int x = 0; x < length; x++) {
        across.weights[x] = pd_taper_at(view->window.x, (float)x);
        across.first = across.end == 0 && across.weights[x] != 0 ? x : across.first;
        across.end = across.weights[x] != 0 ? x + 1 : across.end;
    }
    /* The frames are read by rows, so the strips here are those of the transposed planes. */
    pd_complex *room = pd_transform_room(cpu->frame_transform), *rows = cpu->work.image;
    for (int top = 0; top < length; top += PD_STRIP) {
        for (ptrdiff_t i = 0; i < PD_STRIP; i++) {
            if (view->flat_gradient[0] != 0 || view->flat_gradient[1] != 0)
                view_row(cpu, view, &across, top + (int)i, true, rows + i * length);
            else
                view_row(cpu, view, &across, top + (int)i, false, rows + i * length);
        }
        pd_strip_of_rows(rows, length, room);
        pd_transform_take_strip(cpu->frame_transform, -1, top);
    }
    for (int kx = 0; kx < length; kx += PD_STRIP) {
        if (pd_lines_meet_strip(lines, length, kx)) {
            pd_transform_give_strip(cpu->frame_transform, -1, kx, room);
            pd_rows_of_strip(room, length, cpu->work.spectrum + (ptrdiff_t)kx * length);
        }
    }

    for (int kx = 0; kx <= shape->band_bins && kx < lines.low; kx++) {
        const int centre = pd_band_index(shape, kx, 0);
        pd_cpu_unpack_line(cpu->work.spectrum, length, kx, shape->band_bins, band[0] + centre, band[1] + centre);
    }
}

enum pd_status pd_cpu_measure_noise(void *state, const struct pd_view *view, struct pd_noise_measurement *measurement,
                                    struct pd_error *err)
{
    (void)err;
    struct pd_cpu *cpu = state;
    const int length = cpu->shape.padded_px;
    transform_frames(cpu, view, (struct pd_lines){ length, 0 }, cpu->measured_spectra);

    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        double power = 0;
        for (int kx = 0; kx < length / 2; kx++) {
            const pd_complex *line = cpu->work.spectrum + (ptrdiff_t)kx * length;
            const pd_complex *mirror = cpu->work.spectrum + (ptrdiff_t)pd_wrap(-kx, length) * length;
            for (int ky = -length / 2; ky < length / 2; ky++) {
                const pd_complex d = pd_unpack(line[pd_wrap(ky, length)], mirror[pd_wrap(-ky, length)], channel);
                power += pd_is_noise_bin(&cpu->shape, kx, ky) ? pd_dot(d, d) : 0;
            }
        }
        measurement->spectra[channel] = cpu->measured_spectra[channel];
        measurement->noise_power[channel] = (float)power;
    }
    return PD_OK;
}

PD_VECTORISED static float measure_sharpness(const struct pd_cpu *cpu, const pd_complex *data)
{
    double sharpness = 0;
    for (int kx = 0; kx <= cpu->weights.reach_bins; kx++) {
        const int chord = cpu->chords[kx], first = pd_band_index(&cpu->shape, kx, -chord), count = 2 * chord + 1;
        const float *root_filter = cpu->root_filter + first;
        const pd_complex *line = data + first;
        float shares[PD_MAX_LENGTH], sum = 0;
        for (int i = 0; i < count; i++)
            shares[i] = pd_scene_sharpness(root_filter[i], kx, i - chord, pd_cpu_get(line + i));
#pragma omp simd reduction(+ : sum)
        for (int i = 0; i < count; i++)
            sum += shares[i];
        sharpness += sum;
    }
    return (float)sharpness;
}

void pd_cpu_refresh_data(struct pd_cpu *cpu)
{
    if (cpu->data_is_current)
        return;
    transform_frames(cpu, &cpu->weights.view, pd_lines_within(cpu->weights.reach_bins), cpu->data);
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        cpu->sharpness[channel] = measure_sharpness(cpu, cpu->data[channel]);
    cpu->data_is_current = true;
}
