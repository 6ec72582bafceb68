/* The cpu backend's tracker. A pair's time is mostly that of bringing the anchor from memory, so the anchor is kept
 * small.
 *
 * A scene's gradient is the product of its masked residual with the stored derivatives. A point's derivatives would
 * have a value for each pixel of both channels, and going back to the pupil by the adjoint is quicker than reading
 * them. There the modes are split into their even and odd parts along each axis. On a symmetric pupil a mode has just
 * one part, and a quarter of the pupil holds it. */
#include "kernels/backends/cpu/cpu.h"
#include "phasediv/clock.h"

/* Of the values in the tables. An OTF is at most 1, and a mode is a few times its RMS of 1, or for one segment of many
 * some tens. */
#define DERIVATIVE_LIMIT 16
#define MODE_LIMIT 4096
/* Of a mode's power: a part that is smaller than the table's rounding is left out. */
#define MIN_PART_SHARE 0x1p-22f

static int quarter_px(const struct pd_shape *shape)
{
    return shape->pupil_px / 2 + 1;
}

bool pd_cpu_open_anchors(struct pd_cpu *cpu)
{
    const struct pd_shape *shape = &cpu->shape;
    const size_t band = (size_t)pd_band_size(shape), pair = PD_CHANNELS * (size_t)pd_frame_pixels(shape);
    const size_t lines = (size_t)shape->wavelengths * (size_t)quarter_px(shape);
    const size_t quarters = lines * (size_t)quarter_px(shape);
    const int phases = shape->parameters - shape->tilt_index;
    bool taken = true;
    for (struct pd_cpu_anchor *anchor = cpu->anchors; anchor < cpu->anchors + 2; anchor++) {
        taken &= (anchor->root_filter = calloc(band, sizeof(float))) != NULL;
        taken &= (anchor->chords = calloc(lines, sizeof *anchor->chords)) != NULL;
        taken &= pd_cpu_open_model(&anchor->model, shape, shape->is_point);
        taken &= pd_table_open(&anchor->derivatives, shape->is_point ? PD_STAR_BIN_DERIVATIVES : phases,
                               shape->is_point ? pair : 2 * band, DERIVATIVE_LIMIT);
        for (int parity = 0; parity < PD_CPU_PARITIES && shape->is_point; parity++) {
            taken &= pd_table_open(&anchor->modes[0][parity], 2, quarters, MODE_LIMIT);
            taken &= pd_table_open(&anchor->modes[1][parity], phases, quarters, MODE_LIMIT);
        }
    }
    return taken;
}

void pd_cpu_close_anchors(struct pd_cpu *cpu)
{
    for (struct pd_cpu_anchor *anchor = cpu->anchors; anchor < cpu->anchors + 2; anchor++) {
        free(anchor->root_filter);
        free(anchor->chords);
        pd_cpu_close_model(&anchor->model);
        pd_table_close(&anchor->derivatives);
        for (int i = 0; i < 2 * PD_CPU_PARITIES; i++)
            pd_table_close(&anchor->modes[i % 2][i / 2]);
    }
}

/* Twice the part of a pupil's planes that has that parity, on a quarter's chords, each of which overwrites what lay
 * past the last. The axes are their own mirror images, and are scaled so that a product over the pupil is a quarter of
 * that of the four parts. */
PD_VECTORISED static void fold(const struct pd_shape *shape, const int *chords, const float *planes, int parity,
                               float *restrict part)
{
    const ptrdiff_t side = shape->pupil_px, quarter = quarter_px(shape);
    const float sign_x = parity & 1 ? -1 : 1, sign_y = parity & 2 ? -1 : 1;
    for (ptrdiff_t wavelength = 0; wavelength < shape->wavelengths; wavelength++) {
        const float *centre = planes + wavelength * side * side + (quarter - 1) * (side + 1);
        for (ptrdiff_t x = 0; x < quarter; x++, part += *chords++) {
            const float *right = centre + x * side, *left = centre - x * side, scale = x ? 1 : (float)M_SQRT1_2;
            for (ptrdiff_t y = 0; y < quarter; y++)
                part[y] = scale * ((right[y] + sign_x * left[y]) + sign_y * (right[-y] + sign_x * left[-y]));
            part[0] *= (float)M_SQRT1_2;
        }
    }
}

PD_VECTORISED static float power_of(const float *values, size_t count)
{
    float power = 0;
#pragma omp simd reduction(+ : power)
    for (size_t i = 0; i < count; i++)
        power += values[i] * values[i];
    return power;
}

/* How far along y any mode reaches, for each wavelength and |x|. Returns their sum. */
static size_t find_chords(const struct pd_cpu *cpu, int *chords)
{
    const struct pd_shape *shape = &cpu->shape;
    const int side = shape->pupil_px, quarter = quarter_px(shape), lines = shape->wavelengths * quarter;
    const float *line = cpu->optics->modes + (size_t)shape->tilt_index * (size_t)pd_pupil_samples(shape);
    memset(chords, 0, (size_t)lines * sizeof *chords);
    for (int plane = 0; plane < (shape->parameters - shape->tilt_index) * shape->wavelengths; plane++) {
        for (int x = 1 - quarter; x < quarter; x++, line += side) {
            int *chord = &chords[plane % shape->wavelengths * quarter + abs(x)];
            for (int y = *chord; y < quarter; y++)
                *chord = line[quarter - 1 + y] != 0 || line[quarter - 1 - y] != 0 ? y + 1 : *chord;
        }
    }
    size_t sum = 0;
    for (int i = 0; i < lines; i++)
        sum += (size_t)chords[i];
    return sum;
}

static void keep_modes(const struct pd_cpu *cpu, struct pd_cpu_anchor *anchor)
{
    const struct pd_shape *shape = &cpu->shape;
    const size_t samples = (size_t)pd_pupil_samples(shape), length = find_chords(cpu, anchor->chords);
    for (int i = 0; i < 2 * PD_CPU_PARITIES; i++) {
        anchor->modes[i % 2][i / 2].count = 0;
        anchor->modes[i % 2][i / 2].length = length;
    }
    for (int parameter = shape->tilt_index; parameter < shape->parameters; parameter++) {
        const float *mode = cpu->optics->modes + (size_t)parameter * samples;
        const float power = power_of(mode, samples);
        for (int parity = 0; parity < PD_CPU_PARITIES; parity++) {
            struct pd_table *table = &anchor->modes[pd_parameter_moves_channel(shape, parameter, 0)][parity];
            fold(shape, anchor->chords, mode, parity, cpu->work.vector);
            if (power_of(cpu->work.vector, table->length) > PD_CPU_PARITIES * MIN_PART_SHARE * power)
                pd_table_set_row(table, table->count++, parameter, cpu->work.vector);
        }
    }
    anchor->modes_version = cpu->modes_version;
}

static void project_on_parts(const struct pd_cpu *cpu, const struct pd_cpu_anchor *anchor, float *values)
{
    for (int set = 0; set < 2; set++) {
        for (int parity = 0; parity < PD_CPU_PARITIES; parity++) {
            if (anchor->modes[set][parity].count == 0)
                continue;
            fold(&cpu->shape, anchor->chords, cpu->phases[set], parity, cpu->work.vector);
            pd_table_multiply(&anchor->modes[set][parity], cpu->work.vector, anchor->parameters, values);
        }
    }
    for (int parameter = cpu->shape.tilt_index; parameter < anchor->parameters; parameter++)
        values[parameter] /= PD_CPU_PARITIES;
}

void pd_cpu_keep_anchor(void *state, void *tracker)
{
    ((struct pd_cpu *)state)->kept = &((struct pd_cpu *)tracker)->anchors[1];
}

static void copy_model(const struct pd_shape *shape, const struct pd_cpu_model *from, struct pd_cpu_model *to)
{
    const size_t grid = (size_t)shape->grid_px * (size_t)shape->grid_px;
    to->balance = from->balance;
    to->star = from->star;
    for (int channel = 0; channel < PD_CHANNELS && !shape->is_point; channel++)
        memcpy(to->otfs[channel], from->otfs[channel], (size_t)pd_band_size(shape) * sizeof(pd_complex));
    if (!shape->is_point)
        return;
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        memcpy(to->field[channel], from->field[channel], (size_t)pd_pupil_samples(shape) * sizeof(pd_complex));
        memcpy(to->focal[channel], from->focal[channel], (size_t)shape->wavelengths * grid * sizeof(pd_complex));
    }
    memcpy(to->transfer, from->transfer, grid * sizeof(float));
    memcpy(to->images, from->images, PD_CHANNELS * (size_t)pd_frame_pixels(shape) * sizeof(float));
}

void pd_cpu_finish_anchor(struct pd_cpu *cpu, int parameters)
{
    struct pd_cpu_anchor *anchor = cpu->kept;
    cpu->kept = NULL;
    anchor->weights = cpu->weights;
    anchor->parameters = parameters;
    memcpy(anchor->root_filter, cpu->root_filter, (size_t)pd_band_size(&cpu->shape) * sizeof *cpu->root_filter);
    copy_model(&cpu->shape, &cpu->model, &anchor->model);
    if (cpu->shape.is_point && anchor->modes_version != cpu->modes_version)
        keep_modes(cpu, anchor);
}

void pd_cpu_adopt_anchor(void *tracker, struct pd_detector detector)
{
    struct pd_cpu *cpu = tracker;
    const struct pd_cpu_anchor anchor = cpu->anchors[1];
    cpu->anchors[1] = cpu->anchors[0];
    cpu->anchors[0] = anchor;
    cpu->detector = detector;
    pd_cpu_set_weights(cpu, &anchor.weights, anchor.root_filter, NULL);
}

enum pd_status pd_cpu_hand_over(void *tracker, void *state, struct pd_error *err)
{
    (void)err;
    struct pd_cpu *from = tracker, *to = state;
    float *const spare = to->frames;
    to->frames = from->frames;
    from->frames = spare;
    memcpy(to->mean_counts, from->mean_counts, sizeof to->mean_counts);
    to->data_is_current = from->data_is_current = false;
    return PD_OK;
}

enum pd_status pd_cpu_track(void *tracker, const struct pd_roi *rois, struct pd_frame_stats *frame_stats,
                            struct pd_gradient *gradient, struct pd_errand meanwhile, struct pd_error *err)
{
    (void)meanwhile;
    struct pd_cpu *cpu = tracker;
    if (rois)
        PD_TRY(pd_cpu_load(cpu, rois, frame_stats, err));
    memset(gradient->values, 0, (size_t)cpu->anchors->parameters * sizeof *gradient->values);
    (cpu->shape.is_point ? pd_cpu_star_track : pd_cpu_scene_track)(cpu, cpu->anchors, gradient);
    if (cpu->shape.is_point)
        project_on_parts(cpu, cpu->anchors, gradient->values);
    memcpy(gradient->sharpness, cpu->sharpness, sizeof gradient->sharpness);
    return PD_OK;
}

/* What a tracked pair reads and writes. Returns how many. */
static int list_regions(const struct pd_cpu *cpu, struct pd_region *regions)
{
    const struct pd_shape *shape = &cpu->shape;
    const struct pd_cpu_anchor *anchor = cpu->anchors;
    const struct pd_cpu_model *model = &anchor->model;
    const size_t pair = PD_CHANNELS * (size_t)pd_frame_pixels(shape) * sizeof(float);
    const size_t plane = (size_t)shape->padded_px * (size_t)shape->padded_px * sizeof(pd_complex);
    const size_t band = (size_t)((cpu->weights.reach_bins + 1) * pd_band_width(shape)) * sizeof(pd_complex);
    const size_t pupil = (size_t)pd_pupil_samples(shape) * sizeof(float);
    struct pd_region *next = regions;
#define ADD(start, bytes) (*next++ = (struct pd_region){ start, bytes })
    ADD(anchor->derivatives.words, pd_table_bytes(&anchor->derivatives));
    for (int i = 0; i < 2 * PD_CPU_PARITIES; i++)
        ADD(anchor->modes[i % 2][i / 2].words, pd_table_bytes(&anchor->modes[i % 2][i / 2]));
    ADD(cpu->frames, pair);
    ADD(cpu->detector.corrections, cpu->detector.corrections ? 2 * pair : 0);
    ADD(shape->is_point ? pd_transform_plane(cpu->work.by_channel[0]) : cpu->work.spectrum, plane);
    ADD(cpu->work.vector, shape->is_point ? pair : band);
    ADD(pd_transform_plane(shape->is_point ? cpu->work.transform : cpu->frame_transform), plane);
    for (int channel = 0; channel < PD_CHANNELS && shape->is_point; channel++) {
        ADD(model->focal[channel], (size_t)shape->wavelengths * plane);
        ADD(model->field[channel], 2 * pupil);
        ADD(cpu->phases[channel], pupil);
    }
    for (int channel = 0; channel < PD_CHANNELS && !shape->is_point; channel++) {
        ADD(model->otfs[channel], band);
        ADD(cpu->data[channel], band);
    }
    if (shape->is_point) {
        ADD(model->images, pair);
        ADD(model->transfer, plane / 2);
        ADD(pd_transform_plane(cpu->work.by_channel[1]), plane);
    } else {
        ADD(cpu->root_filter, band / 2);
        ADD(cpu->residual_bins, band);
        ADD(cpu->by_cross, band);
    }
#undef ADD
    return (int)(next - regions);
}

enum pd_status pd_cpu_stand_by(void *tracker, bool waits, struct pd_error *err)
{
    (void)err;
    enum { MAX_REGIONS = 24 };
    struct pd_cpu *cpu = tracker;
    struct pd_region regions[MAX_REGIONS];
    if (waits)
        pd_keep_warm(&cpu->warmth, regions, list_regions(cpu, regions), pd_monotonic_ns());
    return PD_OK;
}
