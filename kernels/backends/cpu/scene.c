/* A scene on the cpu backend: the residual, its gradient by the adjoint or from an anchor, its Jacobian, and the
 * restored image. */
#include "kernels/backends/cpu/cpu.h"

/* The bins of one kx where the filter may be other than zero, in an array over the band. */
struct chord {
    ptrdiff_t first, count;
};

PD_SHARED struct chord chord_at(const struct pd_cpu *cpu, int kx)
{
    return (struct chord){ pd_band_index(&cpu->shape, kx, -cpu->chords[kx]), 2 * cpu->chords[kx] + 1 };
}

static void form_model(struct pd_cpu *cpu, const float *x)
{
    struct pd_cpu_model *model = &cpu->model;
    model->balance = pd_balance_at(&cpu->weights, x);
    pd_cpu_form_otfs(cpu, x);
    for (int kx = 0; kx <= cpu->weights.reach_bins; kx++) {
        const int centre = pd_band_index(&cpu->shape, kx, 0);
        pd_cpu_unpack_line(cpu->work.spectrum, cpu->shape.grid_px, kx, cpu->chords[kx], model->otfs[0] + centre,
                           model->otfs[1] + centre);
    }
}

static struct pd_scene_bin zero_bin(const struct pd_cpu *cpu, const struct pd_cpu_model *model, pd_complex *by_cross)
{
    const int i = pd_band_index(&cpu->shape, 0, 0);
    return pd_scene_bin_factored(model->balance, cpu->root_filter[i], true, cpu->data[0][i], cpu->data[1][i],
                                 model->otfs[0][i], model->otfs[1][i], by_cross);
}

PD_SHARED void form_chord(const struct pd_cpu *cpu, const struct pd_cpu_model *model, struct chord chord,
                          bool noise_for_scene)
{
    const struct pd_balance balance = { .ratio = model->balance.ratio, .noise_for_scene = noise_for_scene };
    const pd_complex *d0 = cpu->data[0], *d1 = cpu->data[1], *otf0 = model->otfs[0], *otf1 = model->otfs[1];
    const float *root_filter = cpu->root_filter;
    pd_complex *residual = cpu->residual_bins, *by_cross = cpu->by_cross;
#pragma GCC ivdep
    for (ptrdiff_t i = chord.first; i < chord.first + chord.count; i++) {
        pd_complex factor;
        const struct pd_scene_bin bin =
            pd_scene_bin_factored(balance, root_filter[i], false, pd_cpu_get(d0 + i), pd_cpu_get(d1 + i),
                                  pd_cpu_get(otf0 + i), pd_cpu_get(otf1 + i), &factor);
        pd_cpu_put(residual + i, bin.columns[PD_PARAM_RESIDUAL]);
        pd_cpu_put(by_cross + i, factor);
    }
}

/* Fills `residual_bins` and `by_cross`. */
PD_VECTORISED static void form_residual(struct pd_cpu *cpu, const struct pd_cpu_model *model)
{
    pd_cpu_refresh_data(cpu);
    for (int kx = 0; kx <= cpu->weights.reach_bins; kx++) {
        if (model->balance.noise_for_scene) /* so that the loops have no branch */
            form_chord(cpu, model, chord_at(cpu, kx), true);
        else
            form_chord(cpu, model, chord_at(cpu, kx), false);
    }
    const int zero = pd_band_index(&cpu->shape, 0, 0);
    cpu->residual_bins[zero] = zero_bin(cpu, model, &cpu->by_cross[zero]).columns[PD_PARAM_RESIDUAL];
}

/* Leaves `transform` ready to give the inverse transform of band[0] as the real part, and of band[1] as the imaginary.
 */
static void take_bands(const struct pd_cpu *cpu, struct pd_cpu_work *work, struct pd_transform *transform, int length)
{
    for (int kx = 0; kx <= cpu->weights.reach_bins; kx++) {
        const int centre = pd_band_index(&cpu->shape, kx, 0);
        pd_cpu_pack_line(work->band[0] + centre, work->band[1] + centre, length, kx, cpu->chords[kx], work->spectrum);
    }
    pd_transform_take_plane(transform, +1, work->spectrum, pd_lines_within(cpu->weights.reach_bins), cpu->kys);
}

/* The gain changes OTF 1 by itself. */
PD_SHARED pd_complex gain_cross(const struct pd_cpu_model *model, ptrdiff_t i)
{
    return pd_mul(pd_cpu_get(model->otfs[0] + i), pd_cpu_get(model->otfs[1] + i));
}

/* Sets the cost and the parameters that are no phase. Leaves in `vector` the gradient by pd_scene_cross, chord after
 * chord. */
PD_VECTORISED static void adjoint_to_crosses(struct pd_cpu *cpu, const struct pd_cpu_model *model, float *values)
{
    form_residual(cpu, model);
    values[PD_PARAM_RESIDUAL] = (float)pd_cpu_weigh_residual(cpu);
    const pd_complex *adjoint = cpu->residual_bins, *by_cross = cpu->by_cross;
    pd_complex *vector = (pd_complex *)cpu->work.vector, unused;
    double by_gain = 0;
    for (int kx = 0; kx <= cpu->weights.reach_bins; kx++) {
        const struct chord chord = chord_at(cpu, kx);
        const float multiplicity = pd_band_multiplicity(kx);
        float shares[PD_MAX_LENGTH], sum = 0;
#pragma GCC ivdep
        for (ptrdiff_t j = 0; j < chord.count; j++) {
            const ptrdiff_t i = chord.first + j;
            const pd_complex value =
                pd_scale(pd_mul(pd_conj(pd_cpu_get(by_cross + i)), pd_cpu_get(adjoint + i)), multiplicity);
            pd_cpu_put(vector + j, value);
            shares[j] = pd_dot(value, gain_cross(model, i));
        }
#pragma omp simd reduction(+ : sum)
        for (ptrdiff_t j = 0; j < chord.count; j++)
            sum += shares[j];
        by_gain += sum;
        vector += chord.count;
    }
    values[PD_PARAM_LOG_GAIN] = (float)by_gain;
    values[PD_PARAM_OFFSET] =
        pd_dot(adjoint[pd_band_index(&cpu->shape, 0, 0)], zero_bin(cpu, model, &unused).columns[PD_PARAM_OFFSET]);
}

/* From `vector`, leaves by_channel[0] ready to give the gradient by both PSFs. */
PD_VECTORISED static void adjoint_to_psfs(struct pd_cpu *cpu)
{
    struct pd_cpu_work *work = &cpu->work;
    const pd_complex *vector = (const pd_complex *)work->vector;
    for (int kx = 0; kx <= cpu->weights.reach_bins; kx++) {
        const struct chord chord = chord_at(cpu, kx);
        for (int channel = 0; channel < PD_CHANNELS; channel++) {
            const pd_complex *other = cpu->model.otfs[1 - channel] + chord.first;
            const float scale = (channel ? 1.0f : -1.0f) / pd_band_multiplicity(kx);
            pd_complex *by_otf = work->band[channel] + chord.first;
#pragma GCC ivdep
            for (ptrdiff_t i = 0; i < chord.count; i++)
                pd_cpu_put(by_otf + i, pd_scale(pd_mul(pd_conj(pd_cpu_get(other + i)), pd_cpu_get(vector + i)), scale));
        }
        vector += chord.count;
    }
    take_bands(cpu, work, work->by_channel[0], cpu->shape.grid_px);
}

void pd_cpu_scene_gradient(struct pd_cpu *cpu, const float *x, int parameters, struct pd_gradient *gradient)
{
    form_model(cpu, x);
    adjoint_to_crosses(cpu, &cpu->model, gradient->values);
    adjoint_to_psfs(cpu);
    pd_cpu_adjoint_to_pupil(cpu, &cpu->model);
    pd_cpu_project_on_modes(cpu, parameters, gradient);
}

void pd_cpu_scene_track(struct pd_cpu *cpu, const struct pd_cpu_anchor *anchor, struct pd_gradient *gradient)
{
    adjoint_to_crosses(cpu, &anchor->model, gradient->values);
    pd_table_multiply(&anchor->derivatives, cpu->work.vector, anchor->parameters, gradient->values);
}

/* For a parameter that is not the pupil's. */
PD_VECTORISED static void differentiate_by_frames(const struct pd_cpu *cpu, int parameter, pd_complex *restrict band)
{
    const struct pd_shape shape = cpu->shape; /* a copy lets the compiler take the sines out of the loop */
    const struct pd_cpu_model *model = &cpu->model;
    for (int kx = 0; kx <= cpu->weights.reach_bins; kx++) {
        for (int ky = -cpu->chords[kx]; ky <= cpu->chords[kx]; ky++) {
            const int i = pd_band_index(&shape, kx, ky);
            band[i] = parameter == PD_PARAM_RESIDUAL ? cpu->residual_bins[i]
                      : parameter == PD_PARAM_OFFSET ? pd_cx(0, 0)
                      : parameter == PD_PARAM_LOG_GAIN
                          ? pd_mul(cpu->by_cross[i], gain_cross(model, i))
                          : pd_scene_slow_column(
                                &shape, model->balance, cpu->root_filter[i],
                                pd_scene_slow_change(&shape, model->balance, cpu->data[1], kx, ky, parameter),
                                model->otfs[0][i], model->otfs[1][i]);
        }
    }
    pd_complex unused;
    if (parameter == PD_PARAM_OFFSET)
        band[pd_band_index(&shape, 0, 0)] = zero_bin(cpu, model, &unused).columns[PD_PARAM_OFFSET];
}

/* Also gives an anchor that is being kept its row. */
PD_VECTORISED static void differentiate_by_pupil(const struct pd_cpu *cpu, struct pd_cpu_work *work, int parameter,
                                                 pd_complex *band)
{
    const pd_complex *otf0 = cpu->model.otfs[0], *otf1 = cpu->model.otfs[1], *by_cross = cpu->by_cross;
    pd_complex *crosses = (pd_complex *)work->vector, *change0 = work->strips[0], *change1 = work->strips[1];
    pd_cpu_differentiate_otfs(cpu, work, parameter);
    pd_transform_finish(work->transform, -1, work->spectrum, cpu->kys);
    for (int kx = 0; kx <= cpu->weights.reach_bins; kx++) {
        const struct chord chord = chord_at(cpu, kx);
        const int half = cpu->chords[kx];
        pd_cpu_unpack_line(work->spectrum, cpu->shape.grid_px, kx, half, change0 + half, change1 + half);
#pragma GCC ivdep
        for (ptrdiff_t j = 0; j < chord.count; j++) {
            const ptrdiff_t i = chord.first + j;
            const pd_complex cross = pd_scene_cross(pd_cpu_get(otf0 + i), pd_cpu_get(otf1 + i), pd_cpu_get(change0 + j),
                                                    pd_cpu_get(change1 + j));
            pd_cpu_put(crosses + j, cross);
            pd_cpu_put(band + i, pd_mul(pd_cpu_get(by_cross + i), cross));
        }
        crosses += chord.count;
    }
    if (cpu->kept && parameter >= cpu->shape.tilt_index)
        pd_table_set_row(&cpu->kept->derivatives, parameter - cpu->shape.tilt_index, parameter, work->vector);
}

/* Masks the two real images, and stores them as two columns. */
PD_VECTORISED static void store_columns(const struct pd_cpu *cpu, const pd_complex *image, float *restrict first,
                                        float *restrict second)
{
    const struct pd_span xs = cpu->xs, ys = cpu->ys;
    for (size_t y = 0; y < ys.count; y++) {
        const pd_complex *row = image + (ys.first + y) * (size_t)cpu->shape.grid_px + xs.first;
        for (size_t x = 0; x < xs.count; x++) {
            const float mask = cpu->mask_x[xs.first + x] * cpu->mask_y[ys.first + y];
            first[y * xs.count + x] = mask * row[x].re;
            second[y * xs.count + x] = mask * row[x].im;
        }
    }
}

/* Two columns to a transform. */
static void make_columns(const struct pd_cpu *cpu, struct pd_cpu_work *work, int parameters, int pair)
{
    for (int i = 0; i < 2; i++) {
        const int parameter = 2 * pair + i < parameters ? 2 * pair + i : PD_PARAM_RESIDUAL;
        if (parameter < PD_SCENE_COLUMNS)
            differentiate_by_frames(cpu, parameter, work->band[i]);
        else
            differentiate_by_pupil(cpu, work, parameter, work->band[i]);
    }
    take_bands(cpu, work, work->transform, cpu->shape.grid_px);
    for (size_t left = cpu->xs.first / PD_STRIP * PD_STRIP; left < cpu->xs.first + cpu->xs.count; left += PD_STRIP)
        pd_transform_give_columns(work->transform, +1, (int)left, work->image);
    store_columns(cpu, work->image, pd_cpu_begin_column(cpu, 2 * pair), pd_cpu_begin_column(cpu, 2 * pair + 1));
}

void pd_cpu_scene_columns(struct pd_cpu *cpu, const float *x, int parameters)
{
    form_model(cpu, x);
    form_residual(cpu, &cpu->model);
    if (cpu->kept) {
        struct pd_table *table = &cpu->kept->derivatives;
        table->count = parameters - cpu->shape.tilt_index;
        table->length = 0;
        for (int kx = 0; kx <= cpu->weights.reach_bins; kx++)
            table->length += 2 * (size_t)chord_at(cpu, kx).count;
    }
    pd_cpu_share(cpu, make_columns, parameters, 0, (parameters + 1) / 2);
    for (size_t y = 0; y < cpu->ys.count; y++)
        for (size_t i = 0; i < cpu->xs.count; i++)
            cpu->column_mask[y * cpu->xs.count + i] = cpu->mask_x[cpu->xs.first + i] * cpu->mask_y[cpu->ys.first + y];
}

void pd_cpu_scene_residual(const struct pd_cpu *cpu)
{
    const struct pd_shape *shape = &cpu->shape;
    const struct pd_span xs = cpu->xs, ys = cpu->ys;
    for (int i = 0; i < pd_frame_pixels(shape); i++) {
        const size_t x = (size_t)pd_grid_point(shape, i % shape->width_px) - xs.first;
        const size_t y = (size_t)pd_grid_point(shape, i / shape->width_px) - ys.first;
        cpu->residual[i] = x < xs.count && y < ys.count ? cpu->columns[y * xs.count + x] * (float)shape->grid_px : 0;
    }
}

enum pd_status pd_cpu_restore(void *state, const float *x, float *image, struct pd_error *err)
{
    (void)err;
    struct pd_cpu *cpu = state;
    const struct pd_shape *shape = &cpu->shape;
    const struct pd_cpu_model *model = &cpu->model;
    struct pd_cpu_work *work = &cpu->work;
    pd_cpu_refresh_data(cpu);
    form_model(cpu, x);
    for (int kx = 0; kx <= cpu->weights.reach_bins; kx++) {
        for (int ky = -cpu->chords[kx]; ky <= cpu->chords[kx]; ky++) {
            const int i = pd_band_index(shape, kx, ky);
            work->band[0][i] = pd_scene_object(model->balance, cpu->root_filter[i], !kx && !ky, cpu->data[0][i],
                                               cpu->data[1][i], model->otfs[0][i], model->otfs[1][i]);
            work->band[1][i] = pd_cx(0, 0);
        }
    }
    take_bands(cpu, work, cpu->frame_transform, shape->padded_px);
    pd_transform_finish(cpu->frame_transform, +1, work->image, (struct pd_lines){ shape->width_px, 0 });
    for (int y = 0; y < shape->height_px; y++) {
        for (int column = 0; column < shape->width_px; column++) {
            const int i = y * shape->width_px + column;
            image[i] = pd_scene_restored(shape, &cpu->weights.view, work->image[y * shape->padded_px + column].re,
                                         cpu->frames[i], cpu->mean_counts[0], column, y);
        }
    }
    return PD_OK;
}
