/* The cpu backend at one state: OTFs, residual, the gradient by the adjoint, and the restored image. */
#include <string.h>

#include "kernels/backends/cpu/cpu.h"
#include "kernels/math/simd.h"

PD_VECTORISED static void form_field(struct pd_cpu *cpu, const float *at, int channel)
{
    const struct pd_optics *optics = cpu->optics;
    const size_t side = (size_t)cpu->shape.pupil_px, plane = side * side;
    float *restrict phase_rad = cpu->phase_rad;
    memcpy(phase_rad, optics->diversity_rad + (size_t)channel * plane, plane * sizeof *phase_rad);
    for (int slot = 0; slot < cpu->shape.slots; slot++) {
        const float *mode = optics->modes + (size_t)slot * plane;
        for (size_t i = 0; pd_slot_moves_channel(slot, channel) && i < plane; i++)
            phase_rad[i] += at[slot] * mode[i];
    }
    for (size_t i = 0; i < plane; i++)
        cpu->field[channel][i] = pd_scale(pd_cx(cosf(phase_rad[i]), sinf(phase_rad[i])), optics->amplitude[i]);
    for (size_t x = 0; x < side; x++)
        memcpy(&cpu->pupil_plane[x * (size_t)cpu->shape.grid_px], &cpu->field[channel][x * side],
               side * sizeof(pd_complex));
}

void pd_cpu_form_otfs(struct pd_cpu *cpu, const float *at)
{
    const struct pd_shape *shape = &cpu->shape;
    pd_cpu_refresh_data(cpu);
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        form_field(cpu, at, channel);
        pd_transform_to_image(cpu->grid_transform, -1, cpu->pupil_plane, (struct pd_lines){ shape->pupil_px, 0 },
                              cpu->focal[channel]);
        for (int i = 0; 2 * shape->psf_half_px < shape->grid_px && i < shape->grid_px * shape->grid_px; i++)
            if (!pd_psf_keeps(shape, i / shape->grid_px) || !pd_psf_keeps(shape, i % shape->grid_px))
                cpu->focal[channel][i] = pd_cx(0, 0);
    }
    for (int i = 0; i < shape->grid_px * shape->grid_px; i++)
        cpu->image[i] = pd_cx(pd_dot(cpu->focal[0][i], cpu->focal[0][i]), pd_dot(cpu->focal[1][i], cpu->focal[1][i]));
    pd_transform_from_image(cpu->grid_transform, -1, cpu->image, cpu->spectrum,
                            pd_lines_within(cpu->weights.reach_bins));
}

void pd_cpu_form_residual(struct pd_cpu *cpu, const float *at)
{
    const struct pd_shape *shape = &cpu->shape;
    const struct pd_balance balance = pd_balance_at(&cpu->weights, at);
    pd_cpu_form_otfs(cpu, at);
    for (int kx = 0; kx <= cpu->weights.reach_bins; kx++) {
        for (int ky = -shape->band_bins; ky <= shape->band_bins; ky++) {
            const int i = pd_band_index(shape, kx, ky);
            cpu->bins[i] = pd_scene_bin_at(balance, cpu->root_filter[i], !kx && !ky, cpu->data[0][i], cpu->data[1][i],
                                           pd_cpu_unpack(cpu->spectrum, shape->grid_px, kx, ky, 0),
                                           pd_cpu_unpack(cpu->spectrum, shape->grid_px, kx, ky, 1));
        }
    }
}

PD_VECTORISED void pd_cpu_band_to_image(struct pd_cpu *cpu, struct pd_transform *transform, int length)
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
    pd_transform_to_image(transform, +1, cpu->spectrum, pd_lines_within(cpu->weights.reach_bins), cpu->image);
}

static int bins_in_reach(const struct pd_cpu *cpu)
{
    return (cpu->weights.reach_bins + 1) * pd_band_width(&cpu->shape);
}

/* Returns the cost, and leaves in `spectrum` the transform of mask^2 residual: half the cost's gradient by bin. */
static double weigh_residual(struct pd_cpu *cpu)
{
    const int grid_px = cpu->shape.grid_px;
    for (int i = 0; i < bins_in_reach(cpu); i++) {
        cpu->band[0][i] = cpu->bins[i].slots[PD_SLOT_RESIDUAL];
        cpu->band[1][i] = pd_cx(0, 0);
    }
    pd_cpu_band_to_image(cpu, cpu->grid_transform, grid_px);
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

/* Takes the gradient by bin back to the slots that are no phase, and to both PSFs, which it leaves in `image`. */
static void pull_back_to_psfs(struct pd_cpu *cpu, struct pd_slope *slope)
{
    const struct pd_shape *shape = &cpu->shape;
    double sums[PD_SLOT_TILT_X] = { 0 };
    for (int kx = 0; kx <= cpu->weights.reach_bins; kx++) {
        for (int ky = -shape->band_bins; ky <= shape->band_bins; ky++) {
            const int i = pd_band_index(shape, kx, ky);
            const pd_complex pull = cpu->spectrum[kx * shape->grid_px + pd_wrap(ky, shape->grid_px)];
            for (int slot = PD_SLOT_OFFSET; slot < PD_SLOT_TILT_X; slot++)
                sums[slot] += pd_band_multiplicity(kx) * pd_dot(pull, cpu->bins[i].slots[slot]);
            for (int channel = 0; channel < PD_CHANNELS; channel++)
                cpu->band[channel][i] = pd_linear_adjoint(cpu->bins[i].by_otf[channel], pull);
        }
    }
    for (int slot = PD_SLOT_OFFSET; slot < PD_SLOT_TILT_X; slot++)
        slope->slots[slot] = (float)sums[slot];
    pd_cpu_band_to_image(cpu, cpu->grid_transform, shape->grid_px);
}

/* With g the gradient by PSF pixel and q the inverse transform of g * focal, the gradient by pupil phase is
 * 2 Re(conj(q) i field). */
PD_VECTORISED static void pull_back_to_modes(struct pd_cpu *cpu, int channel, struct pd_slope *slope)
{
    const size_t grid_px = (size_t)cpu->shape.grid_px, side = (size_t)cpu->shape.pupil_px, plane = side * side;
    for (size_t i = 0; i < grid_px * grid_px; i++)
        cpu->second_image[i] = pd_scale(cpu->focal[channel][i], channel ? cpu->image[i].im : cpu->image[i].re);
    pd_transform_from_image(cpu->grid_transform, +1, cpu->second_image, cpu->spectrum,
                            (struct pd_lines){ (int)side, 0 });
    for (size_t x = 0; x < side; x++)
        for (size_t y = 0; y < side; y++)
            cpu->phase_rad[x * side + y] =
                2 * pd_dot(cpu->spectrum[x * grid_px + y], pd_times_i(cpu->field[channel][x * side + y]));

    for (int slot = 0; slot < cpu->shape.slots; slot++) {
        if (!pd_slot_moves_channel(slot, channel))
            continue;
        const float *mode = cpu->optics->modes + (size_t)slot * plane;
        double sum = 0;
#pragma omp simd reduction(+ : sum)
        for (size_t i = 0; i < plane; i++)
            sum += mode[i] * cpu->phase_rad[i];
        slope->slots[slot] += (float)sum;
    }
}

enum pd_status pd_cpu_gradient(void *state, const struct pd_cut *cuts, struct pd_tally *tallies, const float *at,
                               struct pd_slope *slope, struct pd_error *err)
{
    struct pd_cpu *cpu = state;
    if (cuts)
        PD_TRY(pd_cpu_load(cpu, cuts, tallies, err));
    pd_cpu_form_residual(cpu, at);
    *slope = (struct pd_slope){ .sharpness = { cpu->sharpness[0], cpu->sharpness[1] } };
    slope->slots[PD_SLOT_RESIDUAL] = (float)weigh_residual(cpu);
    pull_back_to_psfs(cpu, slope);
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        pull_back_to_modes(cpu, channel, slope);
    return PD_OK;
}

enum pd_status pd_cpu_restore(void *state, const float *at, float *image, struct pd_error *err)
{
    (void)err;
    struct pd_cpu *cpu = state;
    const struct pd_shape *shape = &cpu->shape;
    const struct pd_balance balance = pd_balance_at(&cpu->weights, at);
    pd_cpu_form_otfs(cpu, at);
    for (int kx = 0; kx <= cpu->weights.reach_bins; kx++) {
        for (int ky = -shape->band_bins; ky <= shape->band_bins; ky++) {
            const int i = pd_band_index(shape, kx, ky);
            cpu->band[0][i] = pd_scene_object(balance, cpu->root_filter[i], !kx && !ky, cpu->data[0][i],
                                              cpu->data[1][i], pd_cpu_unpack(cpu->spectrum, shape->grid_px, kx, ky, 0),
                                              pd_cpu_unpack(cpu->spectrum, shape->grid_px, kx, ky, 1));
            cpu->band[1][i] = pd_cx(0, 0);
        }
    }
    pd_cpu_band_to_image(cpu, cpu->frame_transform, shape->padded_px);
    for (int y = 0; y < shape->frame_px; y++) {
        for (int x = 0; x < shape->frame_px; x++) {
            const int i = y * shape->frame_px + x;
            image[i] = pd_scene_restored(shape, &cpu->weights.view, cpu->image[y * shape->padded_px + x].re,
                                         cpu->frames[i], cpu->mean_counts[0], x, y);
        }
    }
    return PD_OK;
}
