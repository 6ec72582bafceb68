/* The cpu backend: single-precision FFTW on one core. */
#include "kernels/backends/cpu/cpu.h"

#include <stdlib.h>
#include <string.h>

static enum pd_status probe(char *device, size_t name_bytes, struct pd_error *err)
{
    (void)err;
    snprintf(device, name_bytes, "FFTW on one core");
    return PD_OK;
}

static void destroy(void *state)
{
    struct pd_cpu *cpu = state;
    if (!cpu)
        return;
    pd_transform_destroy(cpu->frame_transform);
    pd_transform_destroy(cpu->grid_transform);
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        free(cpu->data[channel]);
        free(cpu->measured_spectra[channel]);
        free(cpu->field[channel]);
        free(cpu->focal[channel]);
        free(cpu->band[channel]);
    }
    for (struct pd_cpu_anchor *anchor = cpu->anchors; anchor < cpu->anchors + 2; anchor++) {
        free(anchor->root_filter);
        free(anchor->model);
        free(anchor->derivatives);
    }
    void *const rest[] = { cpu->root_filter, cpu->frames,    cpu->marked,       cpu->filled, cpu->phase_rad,
                           cpu->bins,        cpu->star_bins, cpu->otfs,         cpu->pixels, cpu->pupil_plane,
                           cpu->spectrum,    cpu->image,     cpu->second_image, cpu->mask,   cpu->columns,
                           cpu->column_mask, cpu->otf_bins,  cpu->residual,     cpu->runs,   cpu->factors,
                           cpu->gram,        cpu->repeated };
    for (size_t i = 0; i < sizeof rest / sizeof *rest; i++)
        free(rest[i]);
    free(cpu);
}

static size_t square(int side)
{
    return (size_t)side * (size_t)side;
}

static enum pd_status create(void **state, const struct pd_optics *optics, struct pd_detector detector,
                             enum pd_purpose purpose, struct pd_error *err)
{
    struct pd_cpu *cpu = *state = calloc(1, sizeof *cpu);
    if (!cpu)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for the cpu backend");
    const struct pd_shape *shape = &optics->shape;
    *cpu = (struct pd_cpu){ .optics = optics, .shape = *shape, .detector = detector };

    const size_t band = (size_t)pd_band_size(shape), grid = square(shape->grid_px),
                 pupil = (size_t)pd_pupil_samples(shape);
    const size_t frame = (size_t)pd_frame_pixels(shape), column = shape->is_point ? PD_CHANNELS * frame : grid;
    bool taken = true;
#define TAKE(array, count) (taken = ((array) = pd_aligned_zeros(count, sizeof *(array))) && taken)
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        TAKE(cpu->data[channel], band);
        TAKE(cpu->measured_spectra[channel], band);
        TAKE(cpu->band[channel], band);
        TAKE(cpu->field[channel], pupil);
        TAKE(cpu->focal[channel], (size_t)shape->wavelengths * grid);
    }
    TAKE(cpu->root_filter, band);
    TAKE(cpu->bins, shape->is_point ? 0 : band);
    TAKE(cpu->otf_bins, shape->is_point ? 0 : PD_CHANNELS * band);
    TAKE(cpu->residual, PD_CHANNELS * frame);
    TAKE(cpu->star_bins, shape->is_point ? band : 0);
    TAKE(cpu->otfs, shape->is_point ? grid : 0);
    TAKE(cpu->pixels, shape->is_point ? column : 0);
    TAKE(cpu->frames, PD_CHANNELS * frame);
    TAKE(cpu->marked, frame);
    TAKE(cpu->filled, frame);
    TAKE(cpu->column_mask, column);
    TAKE(cpu->phase_rad, pupil);
    TAKE(cpu->pupil_plane, grid);
    TAKE(cpu->spectrum, square(shape->padded_px));
    TAKE(cpu->image, square(shape->padded_px));
    TAKE(cpu->second_image, grid);
    TAKE(cpu->mask, grid);
    TAKE(cpu->factors, shape->is_point ? grid : 0);
    TAKE(cpu->runs, purpose == PD_PURPOSE_SENSING ? (size_t)shape->parameters + PD_GRAM_SPARE_RUNS : 0);
    TAKE(cpu->gram, purpose == PD_PURPOSE_SENSING ? (size_t)pd_triangle(shape->parameters, 0) : 0);
#undef TAKE
    /* Untouched, so that the columns of a tail that is never needed take no memory. */
    cpu->columns = calloc(purpose == PD_PURPOSE_SENSING ? (size_t)(shape->parameters + 1) * column : 1, sizeof(float));
    cpu->repeated = calloc(1, sizeof *cpu->repeated);
    cpu->frame_transform = pd_transform_create(shape->padded_px);
    cpu->grid_transform = pd_transform_create(shape->grid_px);
    taken &= purpose != PD_PURPOSE_TRACKING || pd_cpu_open_anchors(cpu);
    if (!taken || !cpu->columns || !cpu->repeated || !cpu->frame_transform || !cpu->grid_transform)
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
static enum pd_status set_optics(void *state, const struct pd_optics *optics, bool modes_changed,
                                 struct pd_detector detector, struct pd_error *err)
{
    (void)optics, (void)modes_changed, (void)err;
    ((struct pd_cpu *)state)->detector = detector;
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
    memcpy(cpu->root_filter, root_filter, (size_t)pd_band_size(shape) * sizeof *root_filter);
    for (int y = 0; y < shape->grid_px; y++)
        for (int x = 0; x < shape->grid_px; x++)
            cpu->mask[y * shape->grid_px + x] =
                pd_mask_at(shape, weights->mask.x, x) * pd_mask_at(shape, weights->mask.y, y);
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
    const size_t length = (cpu->shape.is_point ? pd_cpu_star_columns : pd_cpu_scene_columns)(cpu, x, parameters);
    if (cpu->kept) {
        cpu->kept->weights = cpu->weights;
        cpu->kept->parameters = parameters;
        memcpy(cpu->kept->root_filter, cpu->root_filter, (size_t)pd_band_size(&cpu->shape) * sizeof *cpu->root_filter);
        cpu->kept = NULL;
    }
    pd_cpu_gram(cpu, length, parameters, normal);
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
    .slow_at_elevens = true, /* FFTW takes 2.7 times as long for 176 as for 192 */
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
};
