/* A point source on the cpu backend: the residual, its gradient by the adjoint, and its Jacobian. Both channels stay
 * packed in one complex plane throughout. */
#include <stdlib.h>
#include <string.h>

#include "kernels/backends/cpu/cpu.h"
#include "kernels/math/simd.h"

static const struct pd_star_bin *bin_at(const struct pd_cpu *cpu, int kx, int ky)
{
    return &cpu->star_bins[pd_band_index(&cpu->shape, abs(kx), kx < 0 ? -ky : ky)];
}

/* The Nyquist frequency is counted among the negative ones. */
static int last_bin(const struct pd_shape *shape)
{
    return shape->band_bins - (2 * shape->band_bins == shape->grid_px);
}

/* Lays out on the grid what takes that parameter's spectrum to its images'. It is the same for every parameter of the
 * pupil and for the residual. */
static void spread_factors(struct pd_cpu *cpu, int parameter)
{
    const struct pd_shape *shape = &cpu->shape;
    const int band = shape->band_bins, last = last_bin(shape), grid_px = shape->grid_px;
    for (int kx = -band; kx <= last; kx++)
        for (int ky = -band; ky <= last; ky++)
            cpu->factors[pd_wrap(kx, grid_px) * grid_px + pd_wrap(ky, grid_px)] =
                pd_star_factor(shape, bin_at(cpu, kx, ky), parameter);
}

/* Takes a spectrum, which may be `spectrum` itself, through `factors` to that many rows of `image`. */
PD_VECTORISED static void detect(struct pd_cpu *cpu, const pd_complex *from, int rows)
{
    const int band = cpu->shape.band_bins, last = last_bin(&cpu->shape), grid_px = cpu->shape.grid_px;
    for (int kx = -band; kx <= last; kx++) {
        const ptrdiff_t line = (ptrdiff_t)pd_wrap(kx, grid_px) * grid_px;
        const float *factors = cpu->factors + line, *in = &from[line].re;
        float *out = &cpu->spectrum[line].re;
#pragma omp simd
        for (ptrdiff_t i = 0; i < grid_px; i++) {
            out[2 * i] = in[2 * i] * factors[i];
            out[2 * i + 1] = in[2 * i + 1] * factors[i];
        }
    }
    pd_transform_to_rows(cpu->grid_transform, +1, cpu->spectrum, pd_lines_within(band), 0, (size_t)rows, cpu->image);
}

/* The rows of the grid up to the frame's last. */
static int frame_rows(const struct pd_shape *shape)
{
    return (shape->height_px - 1) * shape->subsamples + 1;
}

/* At a point of the grid. */
PD_SHARED float *image_at(const struct pd_cpu *cpu, int channel, int x, int y)
{
    pd_complex *both = &cpu->image[y * cpu->shape.grid_px + x];
    return channel ? &both->im : &both->re;
}

/* Fills `otfs`, `star_bins` and `pixels`, and leaves the model of a unit flux in `image`. */
static void form_residual(struct pd_cpu *cpu, const float *x)
{
    const struct pd_shape *shape = &cpu->shape;
    const struct pd_star star = pd_star_at(&cpu->weights, x);
    for (int kx = 0; kx <= shape->band_bins; kx++)
        for (int ky = -shape->band_bins; ky <= shape->band_bins; ky++)
            cpu->star_bins[pd_band_index(shape, kx, ky)] = pd_star_bin_at(shape, &star, kx, ky);
    pd_cpu_form_otfs(cpu, x);
    memcpy(cpu->otfs, cpu->spectrum, (size_t)shape->grid_px * (size_t)shape->grid_px * sizeof *cpu->otfs);
    spread_factors(cpu, PD_PARAM_RESIDUAL);
    detect(cpu, cpu->otfs, frame_rows(shape));

    for (int channel = 0, i = 0; channel < PD_CHANNELS; channel++)
        for (int y = 0; y < shape->height_px; y++)
            for (int column = 0; column < shape->width_px; column++, i++)
                cpu->pixels[i] = pd_star_pixel_at(
                    &star, channel, *image_at(cpu, channel, column * shape->subsamples, y * shape->subsamples),
                    cpu->frames[i]);
}

/* Sums the parameters that act on pixels, and leaves the gradient by the model's images in `image`. */
static void adjoint_of_pixels(struct pd_cpu *cpu, double *sums)
{
    const struct pd_shape *shape = &cpu->shape;
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        for (int y = 0; y < shape->grid_px; y++) {
            const int row = pd_star_pixel_of(shape, y, shape->height_px);
            for (int x = 0, column = 0; x < shape->grid_px; x++) {
                float *image = image_at(cpu, channel, x, y);
                if (row < 0 || column == shape->width_px || x != column * shape->subsamples) {
                    *image = 0;
                    continue;
                }
                const struct pd_star_pixel pixel =
                    cpu->pixels[(channel * shape->height_px + row) * shape->width_px + column++];
                for (int parameter = 0; parameter < PD_PARAM_BLUR; parameter++)
                    sums[parameter] += pixel.residual * pd_star_entry(pixel, channel, parameter, *image);
                *image = pixel.residual * pixel.by_image;
            }
        }
    }
}

void pd_cpu_star_gradient(struct pd_cpu *cpu, const float *x, int parameters, struct pd_gradient *gradient)
{
    const int band = cpu->shape.band_bins, last = last_bin(&cpu->shape), grid_px = cpu->shape.grid_px;
    double sums[PD_STAR_PARAMETERS] = { 0 };
    form_residual(cpu, x);
    adjoint_of_pixels(cpu, sums);
    pd_transform_from_image(cpu->grid_transform, -1, cpu->image, cpu->spectrum, pd_lines_within(band));
    for (int kx = -band; kx <= last; kx++) {
        for (int ky = -band; ky <= last; ky++) {
            const int i = pd_wrap(kx, grid_px) * grid_px + pd_wrap(ky, grid_px);
            for (int k = 0; k < PD_STAR_BIN_DERIVATIVES; k++)
                sums[PD_PARAM_BLUR + k] += bin_at(cpu, kx, ky)->derivatives[k] * pd_dot(cpu->spectrum[i], cpu->otfs[i]);
        }
    }
    for (int parameter = 0; parameter < cpu->shape.pupil_index; parameter++)
        gradient->values[parameter] = (float)sums[parameter];
    detect(cpu, cpu->spectrum, grid_px); /* the transfer is its own adjoint */
    pd_cpu_adjoint_to_phases(cpu, parameters, gradient);
}

PD_VECTORISED static void store_column(const struct pd_cpu *cpu, int parameter, float *restrict column)
{
    const ptrdiff_t width_px = cpu->shape.width_px, step = 2 * (ptrdiff_t)cpu->shape.subsamples;
    const struct pd_star_pixel *pixels = cpu->pixels;
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        for (int y = 0; y < cpu->shape.height_px; y++, pixels += width_px, column += width_px) {
            const float *image = image_at(cpu, channel, 0, y * cpu->shape.subsamples);
            if (parameter >= PD_PARAM_BLUR) /* the same with no branch, for nearly every column */
                for (ptrdiff_t x = 0; x < width_px; x++)
                    column[x] = pixels[x].by_image * image[step * x];
            else
                for (ptrdiff_t x = 0; x < width_px; x++)
                    column[x] = pd_star_entry(pixels[x], channel, parameter, image[step * x]);
        }
    }
}

PD_VECTORISED static void keep_images(const struct pd_cpu *cpu, float *restrict images)
{
    const ptrdiff_t width_px = cpu->shape.width_px, step = 2 * (ptrdiff_t)cpu->shape.subsamples;
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        for (int y = 0; y < cpu->shape.height_px; y++, images += width_px) {
            const float *image = image_at(cpu, channel, 0, y * cpu->shape.subsamples);
            for (ptrdiff_t x = 0; x < width_px; x++)
                images[x] = image[step * x];
        }
    }
}

size_t pd_cpu_star_columns(struct pd_cpu *cpu, const float *x, int parameters)
{
    const size_t length = PD_CHANNELS * (size_t)pd_frame_pixels(&cpu->shape);
    form_residual(cpu, x);
    if (cpu->kept) {
        cpu->kept->star = pd_star_at(&cpu->weights, x);
        keep_images(cpu, cpu->kept->model);
    }
    for (int parameter = 0; parameter < parameters; parameter++) {
        if (parameter >= cpu->shape.pupil_index)
            pd_cpu_differentiate_otfs(cpu, parameter);
        if (parameter >= PD_PARAM_BLUR && parameter <= cpu->shape.pupil_index)
            spread_factors(cpu, parameter);
        if (parameter >= PD_PARAM_BLUR)
            detect(cpu, parameter < cpu->shape.pupil_index ? cpu->otfs : cpu->spectrum, frame_rows(&cpu->shape));
        if (parameter >= PD_PARAM_BLUR && cpu->kept)
            keep_images(cpu, cpu->kept->derivatives + (size_t)parameter * length);
        store_column(cpu, parameter, cpu->columns + (size_t)parameter * length);
    }
    for (size_t i = 0; i < length; i++)
        cpu->column_mask[i] = cpu->pixels[i].by_background > 0 ? 1.0f : 0.0f;
    return length;
}
