/* A point source on the cpu backend: the residual, its gradient by the adjoint, and its Jacobian. Both channels stay
 * packed in one complex plane throughout. */
#include "kernels/backends/cpu/cpu.h"
#include "kernels/backends/cpu/lanes.h"

static const struct pd_star_bin *bin_at(const struct pd_cpu *cpu, int kx, int ky)
{
    return &cpu->star_bins[pd_band_index(&cpu->shape, abs(kx), kx < 0 ? -ky : ky)];
}

/* The Nyquist frequency is counted among the negative ones. */
static int last_bin(const struct pd_shape *shape)
{
    return shape->band_bins - (2 * shape->band_bins == shape->grid_px);
}

/* Lays out in strips what takes that parameter's spectrum to its images'. It is the same for every parameter of the
 * pupil and for the residual. */
static void spread_factors(const struct pd_cpu *cpu, int parameter, float *factors)
{
    const struct pd_shape *shape = &cpu->shape;
    const int band = shape->band_bins, last = last_bin(shape), grid_px = shape->grid_px;
    for (int kx = -band; kx <= last; kx++)
        for (int ky = -band; ky <= last; ky++)
            factors[pd_strip_index(grid_px, pd_wrap(kx, grid_px), pd_wrap(ky, grid_px))] =
                pd_star_factor(shape, bin_at(cpu, kx, ky), parameter);
}

/* Multiplies a spectrum by `factors`, and leaves by_channel[0] ready to give its image. The spectrum is `from`, or if
 * that is NULL the one that `transform` is ready to give. */
PD_VECTORISED static void detect(const struct pd_shape *shape, struct pd_cpu_work *work, const pd_complex *from,
                                 const float *factors)
{
    const ptrdiff_t grid_px = shape->grid_px;
    pd_complex *room = pd_transform_room(work->by_channel[0]);
    for (int first = 0; first < grid_px; first += PD_STRIP) {
        if (!pd_lines_meet_strip(pd_lines_within(shape->band_bins), shape->grid_px, first)) {
            pd_transform_take_blank(work->by_channel[0], first);
            continue;
        }
        for (ptrdiff_t kx = 0; kx < grid_px && from; kx++)
            pd_copy_lanes(from + kx * grid_px + first, PD_STRIP, room + kx * PD_STRIP);
        if (!from)
            pd_transform_give_strip(work->transform, -1, first, room);
#pragma GCC ivdep
        for (ptrdiff_t i = 0; i < PD_STRIP * grid_px; i++)
            pd_cpu_put(room + i, pd_scale(pd_cpu_get(room + i), factors[first * grid_px + i]));
        pd_transform_take_strip(work->by_channel[0], +1, first);
    }
}

/* The frames' columns that lie in a strip of the grid. */
struct columns {
    ptrdiff_t first, count, lane; /* that of the first */
};

static struct columns columns_in(const struct pd_shape *shape, int left)
{
    const int step = shape->subsamples, first = (left + step - 1) / step, end = (left + PD_STRIP + step - 1) / step;
    return (struct columns){ first, (end < shape->width_px ? end : shape->width_px) - first, first * step - left };
}

PD_SHARED void split_run(const pd_complex *run, ptrdiff_t step, ptrdiff_t count, float *restrict first,
                         float *restrict second)
{
#pragma omp simd
    for (ptrdiff_t x = 0; x < count; x++) {
        first[x] = run[step * x].re;
        second[x] = run[step * x].im;
    }
}

PD_SHARED void join_run(const float *first, const float *second, ptrdiff_t step, ptrdiff_t count,
                        pd_complex *restrict run)
{
#pragma omp simd
    for (ptrdiff_t x = 0; x < count; x++)
        pd_cpu_put(run + step * x, pd_cx(first[x], second[x]));
}

/* As `detect`, and on to the frames' pixels: `images` is [channel][y][x]. */
PD_VECTORISED static void form_images(const struct pd_shape *shape, struct pd_cpu_work *work, const pd_complex *from,
                                      const float *factors, float *images)
{
    const ptrdiff_t width_px = shape->width_px, pixels = pd_frame_pixels(shape), step = shape->subsamples;
    detect(shape, work, from, factors);
    for (int left = 0; left <= (width_px - 1) * step; left += PD_STRIP) {
        const struct columns columns = columns_in(shape, left);
        pd_transform_give_strip(work->by_channel[0], +1, left, work->strips[0]);
        const pd_complex *run = work->strips[0] + columns.lane;
        for (ptrdiff_t i = columns.first; i < pixels; i += width_px, run += step * PD_STRIP) {
            if (columns.count == PD_STRIP) /* which can be vectorised */
                split_run(run, 1, PD_STRIP, images + i, images + pixels + i);
            else
                split_run(run, step, columns.count, images + i, images + pixels + i);
        }
    }
}

/* Also fills `otfs` and `star_bins`. */
static void form_model(struct pd_cpu *cpu, const float *x)
{
    const struct pd_shape *shape = &cpu->shape;
    struct pd_cpu_model *model = &cpu->model;
    model->star = pd_star_at(&cpu->weights, x);
    for (int kx = 0; kx <= shape->band_bins; kx++)
        for (int ky = -shape->band_bins; ky <= shape->band_bins; ky++)
            cpu->star_bins[pd_band_index(shape, kx, ky)] = pd_star_bin_at(shape, &model->star, kx, ky);
    pd_cpu_form_otfs(cpu, x);
    memcpy(cpu->otfs, cpu->work.spectrum, (size_t)shape->grid_px * (size_t)shape->grid_px * sizeof *cpu->otfs);
    spread_factors(cpu, PD_PARAM_RESIDUAL, model->transfer);
    form_images(shape, &cpu->work, cpu->otfs, model->transfer, model->images);
}

/* Sets the cost and the parameters that act on pixels, and leaves the gradient by the model's images in `vector`. */
PD_VECTORISED static void adjoint_of_pixels(struct pd_cpu *cpu, const struct pd_cpu_model *model, float *values)
{
    const ptrdiff_t width_px = cpu->shape.width_px, height_px = cpu->shape.height_px;
    const struct pd_star star = model->star;
    double total_cost = 0;
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        /* For each x, so that the loop has no sum across it. */
        float costs[PD_MAX_FRAME_PX], by_flux[PD_MAX_FRAME_PX], by_background[PD_MAX_FRAME_PX];
        for (ptrdiff_t x = 0; x < width_px; x++)
            costs[x] = by_flux[x] = by_background[x] = 0;
        for (ptrdiff_t y = 0; y < height_px; y++) {
            const ptrdiff_t first = (channel * height_px + y) * width_px;
            const float *images = model->images + first, *counts = cpu->frames + first;
            float *by_image = cpu->work.vector + first;
#pragma GCC ivdep
            for (ptrdiff_t x = 0; x < width_px; x++) {
                const struct pd_star_pixel pixel = pd_star_pixel_at(&star, channel, images[x], counts[x]);
                costs[x] += pixel.residual * pixel.residual;
                by_background[x] += pixel.residual * pixel.by_background;
                by_flux[x] += pixel.residual * pixel.by_image * images[x];
                by_image[x] = pixel.residual * pixel.by_image;
            }
        }
        double flux = 0, background = 0;
        for (ptrdiff_t x = 0; x < width_px; x++) {
            total_cost += costs[x];
            flux += by_flux[x];
            background += by_background[x];
        }
        values[PD_PARAM_LOG_FLUX + channel] = (float)flux;
        values[PD_PARAM_BACKGROUND + channel] = (float)background;
    }
    values[PD_PARAM_RESIDUAL] = (float)total_cost;
}

/* Spreads `vector` on the grid, and leaves `transform` ready to give its spectrum. */
PD_VECTORISED static void transform_pixels(const struct pd_shape *shape, struct pd_cpu_work *work)
{
    const ptrdiff_t width_px = shape->width_px, pixels = pd_frame_pixels(shape), step = shape->subsamples;
    const float *vector = work->vector;
    pd_complex *room = pd_transform_room(work->transform);
    for (int left = 0; left < shape->grid_px; left += PD_STRIP) {
        const struct columns columns = columns_in(shape, left);
        if (columns.count <= 0) {
            pd_transform_take_blank(work->transform, left);
            continue;
        }
        const ptrdiff_t whole_rows = columns.count == PD_STRIP ? shape->height_px : 0;
        memset(room + whole_rows * PD_STRIP, 0, (size_t)(shape->grid_px - whole_rows) * PD_STRIP * sizeof *room);
        pd_complex *run = room + columns.lane;
        for (ptrdiff_t i = columns.first; i < pixels; i += width_px, run += step * PD_STRIP) {
            if (whole_rows)
                join_run(vector + i, vector + pixels + i, 1, PD_STRIP, run);
            else
                join_run(vector + i, vector + pixels + i, step, columns.count, run);
        }
        pd_transform_take_strip(work->transform, -1, left);
    }
}

/* The transfer is its own adjoint. `spectrum` is as for `detect`. */
static void adjoint_to_pupil(struct pd_cpu *cpu, const struct pd_cpu_model *model, const pd_complex *spectrum)
{
    detect(&cpu->shape, &cpu->work, spectrum, model->transfer);
    pd_cpu_adjoint_to_pupil(cpu, model);
}

void pd_cpu_star_gradient(struct pd_cpu *cpu, const float *x, int parameters, struct pd_gradient *gradient)
{
    const int band = cpu->shape.band_bins, last = last_bin(&cpu->shape), grid_px = cpu->shape.grid_px;
    double sums[PD_STAR_BIN_DERIVATIVES] = { 0 };
    form_model(cpu, x);
    adjoint_of_pixels(cpu, &cpu->model, gradient->values);
    transform_pixels(&cpu->shape, &cpu->work);
    pd_transform_finish(cpu->work.transform, -1, cpu->work.spectrum, pd_lines_within(band));
    for (int kx = -band; kx <= last; kx++) {
        for (int ky = -band; ky <= last; ky++) {
            const int i = pd_wrap(kx, grid_px) * grid_px + pd_wrap(ky, grid_px);
            for (int k = 0; k < PD_STAR_BIN_DERIVATIVES; k++)
                sums[k] += bin_at(cpu, kx, ky)->derivatives[k] * pd_dot(cpu->work.spectrum[i], cpu->otfs[i]);
        }
    }
    for (int parameter = PD_PARAM_BLUR; parameter < cpu->shape.pupil_index; parameter++)
        gradient->values[parameter] = (float)sums[parameter - PD_PARAM_BLUR];
    adjoint_to_pupil(cpu, &cpu->model, cpu->work.spectrum);
    pd_cpu_project_on_modes(cpu, parameters, gradient);
}

void pd_cpu_star_track(struct pd_cpu *cpu, const struct pd_cpu_anchor *anchor, struct pd_gradient *gradient)
{
    adjoint_of_pixels(cpu, &anchor->model, gradient->values);
    pd_table_multiply(&anchor->derivatives, cpu->work.vector, anchor->parameters, gradient->values);
    transform_pixels(&cpu->shape, &cpu->work);
    adjoint_to_pupil(cpu, &anchor->model, NULL);
}

/* Also fills `by_image` and `column_mask`. */
static void make_pixel_columns(const struct pd_cpu *cpu)
{
    const int pixels = pd_frame_pixels(&cpu->shape);
    const struct pd_cpu_model *model = &cpu->model;
    float *columns[PD_PARAM_BLUR];
    for (int parameter = 0; parameter < PD_PARAM_BLUR; parameter++)
        columns[parameter] = pd_cpu_begin_column(cpu, parameter);
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        for (int i = channel * pixels; i < (channel + 1) * pixels; i++) {
            const struct pd_star_pixel pixel =
                pd_star_pixel_at(&model->star, channel, model->images[i], cpu->frames[i]);
            for (int parameter = 0; parameter < PD_PARAM_BLUR; parameter++)
                columns[parameter][i] = pd_star_entry(pixel, channel, parameter, model->images[i]);
            cpu->by_image[i] = pixel.by_image;
            cpu->column_mask[i] = pixel.by_background > 0 ? 1.0f : 0.0f;
        }
    }
}

/* From that parameter's images in `vector`. */
PD_VECTORISED static void store_column(const struct pd_cpu *cpu, const struct pd_cpu_work *work, int parameter)
{
    float *column = pd_cpu_begin_column(cpu, parameter);
    for (size_t i = 0; i < cpu->column_length; i++)
        column[i] = cpu->by_image[i] * work->vector[i];
}

static void make_pupil_column(const struct pd_cpu *cpu, struct pd_cpu_work *work, int parameters, int parameter)
{
    (void)parameters;
    pd_cpu_differentiate_otfs(cpu, work, parameter);
    form_images(&cpu->shape, work, NULL, cpu->model.transfer, work->vector);
    store_column(cpu, work, parameter);
}

void pd_cpu_star_columns(struct pd_cpu *cpu, const float *x, int parameters)
{
    struct pd_table *kept = cpu->kept ? &cpu->kept->derivatives : NULL;
    form_model(cpu, x);
    make_pixel_columns(cpu);
    if (kept)
        kept->count = 0;
    for (int parameter = PD_PARAM_BLUR; parameter < cpu->shape.pupil_index; parameter++) {
        spread_factors(cpu, parameter, cpu->factors);
        form_images(&cpu->shape, &cpu->work, cpu->otfs, cpu->factors, cpu->work.vector);
        store_column(cpu, &cpu->work, parameter);
        if (kept && (parameter == PD_PARAM_BLUR || parameter >= PD_PARAM_HALO)) /* the blur's axes are slow */
            pd_table_set_row(kept, kept->count++, parameter, cpu->work.vector);
    }
    pd_cpu_share(cpu, make_pupil_column, parameters, cpu->shape.pupil_index, parameters);
}
