/* The cpu backend: single precision on the host. */
#include "kernels/backends/cpu/cpu.h"

#include <stdlib.h>
#include <string.h>

static enum pd_status probe(char *device, size_t name_bytes, struct pd_error *err)
{
    (void)err;
    snprintf(device, name_bytes, "the host's cores");
    return PD_OK;
}

static size_t square(int side)
{
    return (size_t)side * (size_t)side;
}

static void free_all(void *const *arrays, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free(arrays[i]);
}

#define FREE_ALL(...) free_all((void *const[]){ __VA_ARGS__ }, sizeof(void *[]){ __VA_ARGS__ } / sizeof(void *))
#define TAKE(array, count) (taken = ((array) = pd_aligned_zeros(count, sizeof *(array))) && taken)

bool pd_cpu_open_work(struct pd_cpu_work *work, const struct pd_shape *shape, int side_px)
{
    const size_t band = (size_t)pd_band_size(shape);
    bool taken = (work->transform = pd_transform_create(shape->grid_px));
    TAKE(work->spectrum, square(side_px));
    TAKE(work->image, square(side_px));
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        taken &= (work->by_channel[channel] = pd_transform_create(shape->grid_px)) != NULL;
        TAKE(work->strips[channel], PD_STRIP * (size_t)shape->grid_px);
        TAKE(work->band[channel], shape->is_point ? 0 : band);
    }
    TAKE(work->vector, PD_TABLE_BLOCK + (shape->is_point ? PD_CHANNELS * (size_t)pd_frame_pixels(shape) +
                                                               (size_t)pd_pupil_samples(shape)
                                                         : 2 * band));
    return taken;
}

void pd_cpu_close_work(struct pd_cpu_work *work)
{
    pd_transform_destroy(work->transform);
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        pd_transform_destroy(work->by_channel[channel]);
        FREE_ALL(work->strips[channel], work->band[channel]);
    }
    FREE_ALL(work->spectrum, work->image, work->vector);
}

bool pd_cpu_open_model(struct pd_cpu_model *model, const struct pd_shape *shape, bool has_field)
{
    bool taken = true;
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        TAKE(model->field[channel], has_field ? (size_t)pd_pupil_samples(shape) : 0);
        TAKE(model->focal[channel], has_field ? (size_t)shape->wavelengths * square(shape->grid_px) : 0);
        TAKE(model->otfs[channel], shape->is_point ? 0 : (size_t)pd_band_size(shape));
    }
    TAKE(model->transfer, shape->is_point ? square(shape->grid_px) : 0);
    TAKE(model->images, shape->is_point ? PD_CHANNELS * (size_t)pd_frame_pixels(shape) : 0);
    return taken;
}

void pd_cpu_close_model(struct pd_cpu_model *model)
{
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        FREE_ALL(model->field[channel], model->focal[channel], model->otfs[channel]);
    FREE_ALL(model->transfer, model->images);
}

static void destroy(void *state)
{
    struct pd_cpu *cpu = state;
    if (!cpu)
        return;
    if (cpu->owns_team)
        pd_cpu_end_threads(cpu->team);
    pd_transform_destroy(cpu->frame_transform);
    pd_cpu_close_work(&cpu->work);
    pd_cpu_close_model(&cpu->model);
    pd_cpu_close_anchors(cpu);
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        FREE_ALL(cpu->data[channel], cpu->measured_spectra[channel], cpu->phases[channel]);
    FREE_ALL(cpu->root_filter, cpu->frames, cpu->marked, cpu->filled, cpu->marks, cpu->residual_bins, cpu->by_cross,
             cpu->star_bins, cpu->otfs, cpu->factors, cpu->by_image, cpu->columns, cpu->column_mask, cpu->gram,
             cpu->informed, cpu->repeated, cpu->residual);
    free(cpu);
}

static bool open_columns(struct pd_cpu *cpu)
{
    const struct pd_shape *shape = &cpu->shape;
    const size_t pair = PD_CHANNELS * (size_t)pd_frame_pixels(shape);
    const size_t pitch = pd_cpu_column_pitch(shape->is_point ? pair : square(shape->grid_px));
    /* Untouched, so that the columns of a tail that is never needed take no memory. */
    cpu->columns = aligned_alloc(64, (size_t)(shape->parameters + PD_GRAM_SPARE_RUNS) * pitch * sizeof(float));
    cpu->repeated = calloc(1, sizeof *cpu->repeated);
    bool taken = cpu->columns && cpu->repeated;
    TAKE(cpu->column_mask, pitch);
    TAKE(cpu->informed, pitch / PD_GRAM_RUN);
    TAKE(cpu->gram, (size_t)pd_triangle(shape->parameters, 0));
    TAKE(cpu->residual, shape->is_point ? 0 : pair);
    return taken;
}

static enum pd_status create(void **state, const struct pd_optics *optics, struct pd_detector detector,
                             enum pd_purpose purpose, struct pd_error *err)
{
    struct pd_cpu *cpu = *state = calloc(1, sizeof *cpu);
    if (!cpu)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for the cpu backend");
    const struct pd_shape *shape = &optics->shape;
    *cpu = (struct pd_cpu){ .optics = optics, .modes_version = 1, .shape = *shape, .detector = detector };

    const size_t band = (size_t)pd_band_size(shape), frame = (size_t)pd_frame_pixels(shape);
    const size_t scene_band = shape->is_point ? 0 : band, star_grid = shape->is_point ? square(shape->grid_px) : 0;
    bool taken = (cpu->frame_transform = pd_transform_create(shape->padded_px));
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        TAKE(cpu->data[channel], scene_band);
        TAKE(cpu->measured_spectra[channel], band);
        TAKE(cpu->phases[channel], (size_t)pd_pupil_samples(shape));
    }
    TAKE(cpu->root_filter, band);
    TAKE(cpu->frames, PD_CHANNELS * frame);
    TAKE(cpu->marked, frame);
    TAKE(cpu->filled, frame);
    TAKE(cpu->marks, frame);
    TAKE(cpu->residual_bins, scene_band);
    TAKE(cpu->by_cross, scene_band);
    TAKE(cpu->star_bins, band - scene_band);
    TAKE(cpu->otfs, star_grid);
    TAKE(cpu->factors, star_grid);
    TAKE(cpu->by_image, shape->is_point ? PD_CHANNELS * frame : 0);
    taken = taken && pd_cpu_open_work(&cpu->work, shape, shape->padded_px);
    taken = taken &&
            (purpose == PD_PURPOSE_TRACKING ? pd_cpu_open_anchors(cpu) : pd_cpu_open_model(&cpu->model, shape, true));
    if (!taken || (purpose == PD_PURPOSE_SENSING && !open_columns(cpu)))
        return pd_fail(err, PD_ERR_NOMEM, "no memory for frames of %d px and %d parameters", shape->width_px,
                       shape->parameters - 1);
    return PD_OK;
}

static size_t device_bytes(const void *state)
{
    (void)state;
    return 0;
}

/* Frames are always read where they lie. */
static enum pd_status share_memory(void *state, void *memory, size_t bytes, struct pd_error *err)
{
    (void)state, (void)memory, (void)bytes, (void)err;
    return PD_OK;
}

/* The tables are read where they lie. */
static enum pd_status set_optics(void *state, const struct pd_optics *optics, enum pd_optics_change change,
                                 struct pd_detector detector, struct pd_error *err)
{
    (void)optics, (void)err;
    struct pd_cpu *cpu = state;
    cpu->modes_version += change == PD_CHANGE_RADIUS;
    cpu->detector = detector;
    return PD_OK;
}

enum pd_status pd_cpu_set_weights(void *state, const struct pd_weights *weights, const float *root_filter,
                                  struct pd_error *err)
{
    (void)err;
    struct pd_cpu *cpu = state;
    const struct pd_shape *shape = &cpu->shape;
    cpu->weights = *weights;
    cpu->data_is_current = false;
    cpu->kys = pd_lines_within(shape->is_point ? shape->band_bins : 0);
    if (shape->is_point)
        return PD_OK;
    memcpy(cpu->root_filter, root_filter, (size_t)pd_band_size(shape) * sizeof *root_filter);
    for (int kx = 0; kx <= weights->reach_bins; kx++) {
        const float *line = root_filter + pd_band_index(shape, kx, 0);
        int chord = shape->band_bins;
        while (chord > 0 && line[chord] == 0 && line[-chord] == 0)
            chord--;
        cpu->chords[kx] = chord;
        cpu->kys = chord > cpu->kys.high ? pd_lines_within(chord) : cpu->kys;
    }
    for (int i = 0; i < shape->grid_px; i++) {
        cpu->mask_x[i] = pd_mask_at(shape, weights->mask.x, i);
        cpu->mask_y[i] = pd_mask_at(shape, weights->mask.y, i);
    }
    cpu->xs = pd_mask_span(shape, weights->mask.x);
    cpu->ys = pd_mask_span(shape, weights->mask.y);
    return PD_OK;
}

static const float *listen_to_loads(void *state, struct pd_listener listener)
{
    struct pd_cpu *cpu = state;
    cpu->listener = listener;
    return cpu->frames;
}

static enum pd_status read_frames(void *state, const float **frames, struct pd_error *err)
{
    (void)err;
    *frames = ((const struct pd_cpu *)state)->frames;
    return PD_OK;
}

static enum pd_status evaluate_gradient(void *state, const float *x, int parameters, struct pd_gradient *gradient,
                                        struct pd_error *err)
{
    (void)err;
    struct pd_cpu *cpu = state;
    *gradient = (struct pd_gradient){ 0 };
    (cpu->shape.is_point ? pd_cpu_star_gradient : pd_cpu_scene_gradient)(cpu, x, parameters, gradient);
    memcpy(gradient->sharpness, cpu->sharpness, sizeof gradient->sharpness);
    return PD_OK;
}

static enum pd_status linearise(void *state, const float *x, int parameters, struct pd_normal *normal,
                                struct pd_error *err)
{
    (void)err;
    struct pd_cpu *cpu = state;
    cpu->column_length =
        cpu->shape.is_point ? PD_CHANNELS * (size_t)pd_frame_pixels(&cpu->shape) : cpu->xs.count * cpu->ys.count;
    cpu->column_pitch = pd_cpu_column_pitch(cpu->column_length);
    (cpu->shape.is_point ? pd_cpu_star_columns : pd_cpu_scene_columns)(cpu, x, parameters);
    pd_cpu_gram(cpu, parameters, normal);
    if (cpu->kept)
        pd_cpu_finish_anchor(cpu, parameters);
    memcpy(normal->sharpness, cpu->sharpness, sizeof normal->sharpness);
    return PD_OK;
}

static enum pd_status read_residual(void *state, const float **residual, struct pd_error *err)
{
    (void)err;
    const struct pd_cpu *cpu = state;
    if (!cpu->shape.is_point)
        pd_cpu_scene_residual(cpu);
    *residual = cpu->shape.is_point ? cpu->columns : cpu->residual;
    return PD_OK;
}

static enum pd_status repeat(void *state, enum pd_evaluation evaluation, const float *x, int parameters, int count,
                             struct pd_error *err)
{
    const struct pd_cpu *cpu = state;
    struct pd_gradient gradient;
    for (int i = 0; i < count; i++)
        PD_TRY(evaluation == PD_EVALUATION_GRADIENT ? evaluate_gradient(state, x, parameters, &gradient, err)
                                                    : linearise(state, x, parameters, cpu->repeated, err));
    return PD_OK;
}

const struct pd_backend pd_backend_cpu = {
    .name = "cpu",
    .probe = probe,
    .create = create,
    .destroy = destroy,
    .device_bytes = device_bytes,
    .set_optics = set_optics,
    .share_memory = share_memory,
    .listen = listen_to_loads,
    .load = pd_cpu_load,
    .read_frames = read_frames,
    .measure_noise = pd_cpu_measure_noise,
    .set_weights = pd_cpu_set_weights,
    .gradient = evaluate_gradient,
    .linearise = linearise,
    .read_residual = read_residual,
    .restore = pd_cpu_restore,
    .repeat = repeat,
    .keep_anchor = pd_cpu_keep_anchor,
    .adopt_anchor = pd_cpu_adopt_anchor,
    .track = pd_cpu_track,
    .hand_over = pd_cpu_hand_over,
    .stand_by = pd_cpu_stand_by,
    .start_threads = pd_cpu_start_threads,
};
