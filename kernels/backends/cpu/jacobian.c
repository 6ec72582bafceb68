/* The cpu backend's normal matrix: the Jacobian's columns, two to a transform, and their Gram matrix. */
#include <string.h>

#include "kernels/backends/cpu/cpu.h"
#include "kernels/math/simd.h"

/* Leaves in `spectrum` both OTFs' derivatives by a phase slot, packed. The PSF's is 2 Re(conj(focal) F(i field mode)).
 */
PD_VECTORISED static void differentiate_otfs(struct pd_cpu *cpu, int slot)
{
    const size_t grid_px = (size_t)cpu->shape.grid_px, side = (size_t)cpu->shape.pupil_px, grid = grid_px * grid_px;
    const float *mode = cpu->optics->modes + (size_t)slot * side * side;
    pd_complex *const changes[PD_CHANNELS] = { cpu->image, cpu->second_image };
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        if (!pd_slot_moves_channel(slot, channel)) {
            memset(changes[channel], 0, grid * sizeof(pd_complex));
            continue;
        }
        const pd_complex *restrict field = cpu->field[channel];
        pd_complex *restrict plane = cpu->pupil_plane;
        for (size_t x = 0; x < side; x++)
            for (size_t y = 0; y < side; y++)
                plane[x * grid_px + y] = pd_scale(pd_times_i(field[x * side + y]), 2 * mode[x * side + y]);
        pd_transform_to_image(cpu->grid_transform, -1, cpu->pupil_plane, (struct pd_lines){ (int)side, 0 },
                              changes[channel]);
    }
    const pd_complex *restrict focal0 = cpu->focal[0], *restrict focal1 = cpu->focal[1];
    pd_complex *restrict first = cpu->image, *restrict second = cpu->second_image;
    for (size_t i = 0; i < grid; i++) {
        const float change0 = focal0[i].re * first[i].re + focal0[i].im * first[i].im;
        const float change1 = focal1[i].re * second[i].re + focal1[i].im * second[i].im;
        first[i].re = change0;
        first[i].im = change1;
    }
    pd_transform_from_image(cpu->grid_transform, -1, cpu->image, cpu->spectrum,
                            pd_lines_within(cpu->weights.reach_bins));
}

PD_VECTORISED static void differentiate_residual(struct pd_cpu *cpu, int slot, pd_complex *band)
{
    const struct pd_shape *shape = &cpu->shape;
    const int bins = (cpu->weights.reach_bins + 1) * pd_band_width(shape);
    if (slot < PD_SLOT_TILT_X) {
        for (int i = 0; i < bins; i++)
            band[i] = cpu->bins[i].slots[slot];
        return;
    }
    differentiate_otfs(cpu, slot);
    for (int kx = 0; kx <= cpu->weights.reach_bins; kx++) {
        for (int ky = -shape->band_bins; ky <= shape->band_bins; ky++) {
            const int i = pd_band_index(shape, kx, ky);
            const struct pd_linear *by_otf = cpu->bins[i].by_otf;
            band[i] = cpu->root_filter[i] == 0
                          ? pd_cx(0, 0)
                          : pd_add(pd_linear_apply(by_otf[0], pd_cpu_unpack(cpu->spectrum, shape->grid_px, kx, ky, 0)),
                                   pd_linear_apply(by_otf[1], pd_cpu_unpack(cpu->spectrum, shape->grid_px, kx, ky, 1)));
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

/* Adds a run of pixels, short enough to stay in cache. A tile of two slots by four shares its loads;
 * the sums over runs are kept in double. `slots` is even. */
PD_VECTORISED static void add_to_gram(const float *columns, size_t pitch, size_t count, int slots, double *gram)
{
    for (int row = 0; row < slots; row += 2) {
        const float *a0 = columns + (size_t)row * pitch, *a1 = a0 + pitch;
        for (int column = 0; column <= row; column += 4) {
            const float *b0 = columns + (size_t)column * pitch, *b1 = b0 + pitch;
            const float *b2 = column + 2 <= row ? b1 + pitch : b0, *b3 = b2 + pitch;
            float s00 = 0, s01 = 0, s02 = 0, s03 = 0, s10 = 0, s11 = 0, s12 = 0, s13 = 0;
#pragma omp simd reduction(+ : s00, s01, s02, s03, s10, s11, s12, s13)
            for (size_t i = 0; i < count; i++) {
                s00 += a0[i] * b0[i];
                s01 += a0[i] * b1[i];
                s02 += a0[i] * b2[i];
                s03 += a0[i] * b3[i];
                s10 += a1[i] * b0[i];
                s11 += a1[i] * b1[i];
                s12 += a1[i] * b2[i];
                s13 += a1[i] * b3[i];
            }
            const float sums[2][4] = { { s00, s01, s02, s03 }, { s10, s11, s12, s13 } };
            for (int r = 0; r < 2; r++)
                for (int c = 0; c < 4 && column + c <= row + r; c++)
                    gram[pd_triangle(row + r, column + c)] += sums[r][c];
        }
    }
}

PD_VECTORISED static void weigh_by_information(const struct pd_cpu *cpu, struct pd_span xs, struct pd_span ys,
                                               int slots, struct pd_normal *normal)
{
    const size_t pitch = xs.count * ys.count;
    double cost = 0, weight = 0;
    for (size_t y = 0; y < ys.count; y++) {
        const float *row = cpu->columns + y * xs.count;
        const float *mask = cpu->mask + (ys.first + y) * (size_t)cpu->shape.grid_px + xs.first;
        float information[PD_MAX_FRAME_PX] = { 0 };
        for (size_t slot = PD_SLOT_DEFOCUS; slot < (size_t)slots; slot++)
            for (size_t x = 0; x < xs.count; x++)
                information[x] += row[slot * pitch + x] * row[slot * pitch + x];
        for (size_t x = 0; x < xs.count; x++) {
            cost += information[x] * row[x] * row[x];
            weight += information[x] * mask[x] * mask[x];
        }
    }
    normal->informed_cost = (float)cost;
    normal->informed_weight = (float)weight;
}

enum pd_status pd_cpu_linearise(void *state, const float *at, int slots, struct pd_normal *normal, struct pd_error *err)
{
    (void)err;
    struct pd_cpu *cpu = state;
    const struct pd_span xs = pd_mask_span(&cpu->shape, cpu->weights.mask.x),
                         ys = pd_mask_span(&cpu->shape, cpu->weights.mask.y);
    const size_t pitch = xs.count * ys.count;
    pd_cpu_form_residual(cpu, at);

    for (int slot = 0; slot < slots; slot += 2) {
        differentiate_residual(cpu, slot, cpu->band[0]);
        differentiate_residual(cpu, slot + 1 < slots ? slot + 1 : PD_SLOT_RESIDUAL, cpu->band[1]);
        pd_cpu_band_to_image(cpu, cpu->grid_transform, cpu->shape.grid_px);
        store_columns(cpu, xs, ys, cpu->columns + (size_t)slot * pitch, cpu->columns + (size_t)(slot + 1) * pitch);
    }

    const int even_slots = slots + slots % 2;
    const size_t chunk_px = 512;
    double gram[sizeof normal->gram / sizeof *normal->gram];
    memset(gram, 0, (size_t)pd_triangle(even_slots, 0) * sizeof *gram);
    for (size_t first = 0; first < pitch; first += chunk_px)
        add_to_gram(cpu->columns + first, pitch, pitch - first < chunk_px ? pitch - first : chunk_px, even_slots, gram);
    for (int i = 0; i < pd_triangle(slots, 0); i++)
        normal->gram[i] = (float)gram[i];

    weigh_by_information(cpu, xs, ys, slots, normal);
    memcpy(normal->sharpness, cpu->sharpness, sizeof normal->sharpness);
    return PD_OK;
}
