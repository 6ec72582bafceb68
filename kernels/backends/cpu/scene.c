/* A scene on the cpu backend: the residual, its gradient by the adjoint, its Jacobian, and the restored image. */
#include <string.h>

#include "kernels/backends/cpu/cpu.h"
#include "kernels/math/simd.h"

/* Of the packed OTFs, or their derivatives, in `spectrum`. */
PD_SHARED pd_complex otf_at(const struct pd_cpu *cpu, int kx, int ky, int channel)
{
    return pd_cpu_unpack(cpu->spectrum, cpu->shape.grid_px, kx, ky, channel);
}

static void form_residual(struct pd_cpu *cpu, const float *x)
{
    const struct pd_shape *shape = &cpu->shape;
    const struct pd_balance balance = pd_balance_at(&cpu->weights, x);
    pd_cpu_refresh_data(cpu);
    pd_cpu_form_otfs(cpu, x);
    for (int kx = 0; kx <= cpu->weights.reach_bins; kx++) {
        for (int ky = -shape->band_bins; ky <= shape->band_bins; ky++) {
            const int i = pd_band_index(shape, kx, ky);
            pd_complex *otfs = &cpu->otf_bins[(ptrdiff_t)PD_CHANNELS * i];
            otfs[0] = otf_at(cpu, kx, ky, 0);
            otfs[1] = otf_at(cpu, kx, ky, 1);
            cpu->bins[i] = pd_scene_bin_at(balance, cpu->root_filter[i], !kx && !ky, cpu->data[0][i], cpu->data[1][i],
                                           otfs[0], otfs[1]);
        }
    }
}

/* Leaves in those rows of `image` the inverse transform of band[0] as the real part, and of band[1] as the imaginary.
 */
PD_VECTORISED static void band_to_image(struct pd_cpu *cpu, struct pd_transform *transform, int length,
                                        struct pd_span rows)
{
    const struct pd_shape *shape = &cpu->shape;
    const int band = shape->band_bins;
    for (int kx = 0; kx <= cpu->weights.reach_bins; kx++) {
        const pd_complex *restrict a = &cpu->band[0][pd_band_index(shape, kx, 0)];
        const pd_complex *restrict b = &cpu->band[1][pd_band_index(shape, kx, 0)];
        pd_complex *line = &cpu->spectrum[(ptrdiff_t)kx * length];
        pd_complex *mirror = &cpu->spectrum[(ptrdiff_t)pd_wrap(-kx, length) * length];
        memset(line + band + 1, 0, (size_t)(length - 2 * band - 1) * sizeof *line);
        memset(mirror + band + 1, 0, (size_t)(length - 2 * band - 1) * sizeof *line);
        mirror[0] = pd_pack_mirror(a[0], b[0]);
        for (int ky = 1; ky <= band; ky++) {
            mirror[ky] = pd_pack_mirror(a[-ky], b[-ky]);
            mirror[length - ky] = pd_pack_mirror(a[ky], b[ky]);
        }
        line[0] = pd_pack(a[0], b[0]);
        for (int ky = 1; ky <= band; ky++) {
            line[ky] = pd_pack(a[ky], b[ky]);
            line[length - ky] = pd_pack(a[-ky], b[-ky]);
        }
    }
    pd_transform_to_rows(transform, +1, cpu->spectrum, pd_lines_within(cpu->weights.reach_bins), rows.first,
                         rows.first + rows.count, cpu->image);
}

double pd_cpu_weigh_residual(struct pd_cpu *cpu)
{
    const int grid_px = cpu->shape.grid_px;
    for (int i = 0; i < pd_cpu_bins_in_reach(cpu); i++) {
        cpu->band[0][i] = cpu->bins[i].columns[PD_PARAM_RESIDUAL];
        cpu->band[1][i] = pd_cx(0, 0);
    }
    band_to_image(cpu, cpu->grid_transform, grid_px, (struct pd_span){ 0, (size_t)grid_px });
    double cost = 0;
    for (int i = 0; i < grid_px * grid_px; i++) {
        const float masked = cpu->mask[i] * cpu->image[i].re;
        cost += masked * masked;
        cpu->image[i] = pd_cx(cpu->mask[i] * masked, 0);
    }
    pd_transform_from_image(cpu->grid_transform, -1, cpu->image, cpu->spectrum,
                            (struct pd_lines){ cpu->weights.reach_bins + 1, 0 });
    return cost;
}

/* Takes the gradient by bin back to the parameters that are no phase, and to both PSFs, which it leaves in `image`. */
static void adjoint_to_psfs(struct pd_cpu *cpu, struct pd_gradient *gradient)
{
    const struct pd_shape *shape = &cpu->shape;
    double sums[PD_SCENE_PARAMETERS] = { 0 };
    for (int kx = 0; kx <= cpu->weights.reach_bins; kx++) {
        for (int ky = -shape->band_bins; ky <= shape->band_bins; ky++) {
            const int i = pd_band_index(shape, kx, ky);
            const pd_complex adjoint = cpu->spectrum[kx * shape->grid_px + pd_wrap(ky, shape->grid_px)];
            for (int parameter = PD_PARAM_OFFSET; parameter < PD_SCENE_PARAMETERS; parameter++)
                sums[parameter] += pd_band_multiplicity(kx) * pd_dot(adjoint, cpu->bins[i].columns[parameter]);
            for (int channel = 0; channel < PD_CHANNELS; channel++)
                cpu->band[channel][i] = pd_mul(pd_conj(cpu->bins[i].by_otf[channel]), adjoint);
        }
    }
    for (int parameter = PD_PARAM_OFFSET; parameter < PD_SCENE_PARAMETERS; parameter++)
        gradient->values[parameter] = (float)sums[parameter];
    band_to_image(cpu, cpu->grid_transform, shape->grid_px, (struct pd_span){ 0, (size_t)shape->grid_px });
}

void pd_cpu_scene_gradient(struct pd_cpu *cpu, const float *x, int parameters, struct pd_gradient *gradient)
{
    form_residual(cpu, x);
    gradient->values[PD_PARAM_RESIDUAL] = (float)pd_cpu_weigh_residual(cpu);
    adjoint_to_psfs(cpu, gradient);
    pd_cpu_adjoint_to_phases(cpu, parameters, gradient);
}

/* From the OTFs' derivatives in `spectrum`. */
PD_VECTORISED static void keep_cross(const struct pd_cpu *cpu, int parameter)
{
    const struct pd_shape *shape = &cpu->shape;
    pd_complex *restrict cross =
        (pd_complex *)cpu->kept->derivatives + (ptrdiff_t)parameter * pd_cpu_bins_in_reach(cpu);
    const pd_complex *otfs = cpu->otf_bins;
    for (int kx = 0; kx <= cpu->weights.reach_bins; kx++)
        for (int ky = -shape->band_bins; ky <= shape->band_bins; ky++, otfs += PD_CHANNELS)
            *cross++ = pd_scene_cross(otfs[0], otfs[1], otf_at(cpu, kx, ky, 0), otf_at(cpu, kx, ky, 1));
}

PD_VECTORISED static void differentiate_residual(struct pd_cpu *cpu, struct pd_balance balance, int parameter,
                                                 pd_complex *restrict band)
{
    const struct pd_shape *shape = &cpu->shape;
    const int bins = (cpu->weights.reach_bins + 1) * pd_band_width(shape);
    if (parameter < PD_SCENE_PARAMETERS) {
        for (int i = 0; i < bins; i++)
            band[i] = cpu->bins[i].columns[parameter];
        return;
    }
    if (parameter < PD_SCENE_COLUMNS) {
        const struct pd_shape fixed = *shape; /* which lets the compiler take the sines out of the loop */
        for (int i = 0, width = pd_band_width(shape); i < bins; i++) {
            const pd_complex *otfs = &cpu->otf_bins[(ptrdiff_t)PD_CHANNELS * i];
            band[i] = pd_scene_slow_column(&fixed, balance, cpu->root_filter[i], cpu->data[1], i / width,
                                           i % width - shape->band_bins, otfs[0], otfs[1], parameter);
        }
        return;
    }
    pd_cpu_differentiate_otfs(cpu, parameter);
    if (cpu->kept)
        keep_cross(cpu, parameter);
    const int grid_px = shape->grid_px, band_bins = shape->band_bins;
    for (int kx = 0; kx <= cpu->weights.reach_bins; kx++) {
        const int centre = pd_band_index(shape, kx, 0);
        const pd_complex *line = cpu->spectrum + (ptrdiff_t)kx * grid_px;
        const pd_complex *mirror = cpu->spectrum + (ptrdiff_t)pd_wrap(-kx, grid_px) * grid_px;
        const struct pd_scene_bin *row = cpu->bins + centre;
        const float *root_filter = cpu->root_filter + centre;
        for (int ky = -band_bins; ky <= band_bins; ky++) {
            pd_complex change = pd_cx(0, 0);
            if (root_filter[ky] != 0) {
                const pd_complex a = line[ky < 0 ? ky + grid_px : ky], b = mirror[ky > 0 ? grid_px - ky : -ky];
                change = pd_add(pd_mul(row[ky].by_otf[0], pd_unpack(a, b, 0)),
                                pd_mul(row[ky].by_otf[1], pd_unpack(a, b, 1)));
            }
            band[centre + ky] = change;
        }
    }
}

/* Masks the two real images in `image`, and stores them as two columns. */
PD_VECTORISED static void store_columns(const struct pd_cpu *cpu, struct pd_span xs, struct pd_span ys,
                                        float *restrict first, float *restrict second)
{
    for (size_t y = 0; y < ys.count; y++) {
        const size_t start = (ys.first + y) * (size_t)cpu->shape.grid_px + xs.first;
        for (size_t x = 0; x < xs.count; x++) {
            first[y * xs.count + x] = cpu->mask[start + x] * cpu->image[start + x].re;
            second[y * xs.count + x] = cpu->mask[start + x] * cpu->image[start + x].im;
        }
    }
}

/* Two columns to a transform. */
size_t pd_cpu_scene_columns(struct pd_cpu *cpu, const float *x, int parameters)
{
    const struct pd_span xs = pd_mask_span(&cpu->shape, cpu->weights.mask.x),
                         ys = pd_mask_span(&cpu->shape, cpu->weights.mask.y);
    const size_t length = xs.count * ys.count;
    const struct pd_balance balance = pd_balance_at(&cpu->weights, x);
    form_residual(cpu, x);
    if (cpu->kept) {
        cpu->kept->balance = balance;
        memcpy(cpu->kept->model, cpu->otf_bins, PD_CHANNELS * sizeof(pd_complex) * (size_t)pd_cpu_bins_in_reach(cpu));
    }
    for (int parameter = 0; parameter < parameters; parameter += 2) {
        differentiate_residual(cpu, balance, parameter, cpu->band[0]);
        differentiate_residual(cpu, balance, parameter + 1 < parameters ? parameter + 1 : PD_PARAM_RESIDUAL,
                               cpu->band[1]);
        band_to_image(cpu, cpu->grid_transform, cpu->shape.grid_px, ys);
        store_columns(cpu, xs, ys, cpu->columns + (size_t)parameter * length,
                      cpu->columns + (size_t)(parameter + 1) * length);
    }
    for (size_t y = 0; y < ys.count; y++)
        memcpy(cpu->column_mask + y * xs.count, cpu->mask + (ys.first + y) * (size_t)cpu->shape.grid_px + xs.first,
               xs.count * sizeof *cpu->mask);
    return length;
}

void pd_cpu_scene_residual(const struct pd_cpu *cpu)
{
    const struct pd_shape *shape = &cpu->shape;
    const struct pd_span xs = pd_mask_span(shape, cpu->weights.mask.x), ys = pd_mask_span(shape, cpu->weights.mask.y);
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
    const struct pd_balance balance = pd_balance_at(&cpu->weights, x);
    pd_cpu_refresh_data(cpu);
    pd_cpu_form_otfs(cpu, x);
    for (int kx = 0; kx <= cpu->weights.reach_bins; kx++) {
        for (int ky = -shape->band_bins; ky <= shape->band_bins; ky++) {
            const int i = pd_band_index(shape, kx, ky);
            cpu->band[0][i] = pd_scene_object(balance, cpu->root_filter[i], !kx && !ky, cpu->data[0][i],
                                              cpu->data[1][i], otf_at(cpu, kx, ky, 0), otf_at(cpu, kx, ky, 1));
            cpu->band[1][i] = pd_cx(0, 0);
        }
    }
    band_to_image(cpu, cpu->frame_transform, shape->padded_px, (struct pd_span){ 0, (size_t)shape->height_px });
    for (int y = 0; y < shape->height_px; y++) {
        for (int column = 0; column < shape->width_px; column++) {
            const int i = y * shape->width_px + column;
            image[i] = pd_scene_restored(shape, &cpu->weights.view, cpu->image[y * shape->padded_px + column].re,
                                         cpu->frames[i], cpu->mean_counts[0], column, y);
        }
    }
    return PD_OK;
}
