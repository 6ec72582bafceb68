/* A scene's residual to its image, under the mask, and back. The image is real, so only the lines kx >= 0 are
 * transformed along y, and two rows share each transform along x. Rows outside the mask are left out. */
#include "kernels/backends/cpu/cpu.h"

#define STRIP_ROWS (2 * PD_STRIP)

/* `lines` is [kx][y], from the strip's first row on. */
PD_SHARED void pack_rows(const pd_complex *lines, ptrdiff_t length, ptrdiff_t reach, pd_complex *restrict strip)
{
    for (ptrdiff_t pair = 0; pair < PD_STRIP; pair++) {
        const pd_complex *rows = lines + 2 * pair;
        pd_complex *packed = strip + pair * length;
        packed[0] = pd_cx(rows[0].re, rows[1].re);
        for (ptrdiff_t kx = 1; kx <= reach; kx++) {
            const pd_complex a = pd_cpu_get(rows + kx * length), b = pd_cpu_get(rows + kx * length + 1);
            pd_cpu_put(packed + kx, pd_pack(a, b));
            pd_cpu_put(packed + length - kx, pd_pack_mirror(a, b));
        }
        memset(packed + reach + 1, 0, (size_t)(length - 2 * reach - 1) * sizeof *packed);
    }
}

PD_SHARED void unpack_rows(const pd_complex *strip, ptrdiff_t length, ptrdiff_t reach, pd_complex *restrict lines)
{
    for (ptrdiff_t kx = 0; kx <= reach; kx++) {
        for (ptrdiff_t pair = 0; pair < PD_STRIP; pair++) {
            const pd_complex *packed = strip + pair * length;
            const pd_complex here = pd_cpu_get(packed + kx), mirror = pd_cpu_get(packed + (kx ? length - kx : 0));
            pd_cpu_put(lines + kx * length + 2 * pair, pd_unpack(here, mirror, 0));
            pd_cpu_put(lines + kx * length + 2 * pair + 1, pd_unpack(here, mirror, 1));
        }
    }
}

/* Multiplies by the mask twice, and adds to each x its share of the cost. */
PD_SHARED void mask_rows(const struct pd_cpu *cpu, ptrdiff_t top, pd_complex *restrict strip, float *restrict costs)
{
    const ptrdiff_t length = cpu->shape.grid_px;
    for (ptrdiff_t pair = 0; pair < PD_STRIP; pair++, strip += length) {
        const float upper = cpu->mask_y[top + 2 * pair], lower = cpu->mask_y[top + 2 * pair + 1];
        for (ptrdiff_t x = 0; x < length; x++) {
            const pd_complex mask = pd_scale(pd_cx(upper, lower), cpu->mask_x[x]);
            const pd_complex masked = pd_cx(mask.re * strip[x].re, mask.im * strip[x].im);
            costs[x] += pd_dot(masked, masked);
            pd_cpu_put(strip + x, pd_cx(mask.re * masked.re, mask.im * masked.im));
        }
    }
}

PD_VECTORISED double pd_cpu_weigh_residual(struct pd_cpu *cpu)
{
    const struct pd_shape *shape = &cpu->shape;
    struct pd_transform *transform = cpu->work.transform;
    const ptrdiff_t length = shape->grid_px;
    const int reach = cpu->weights.reach_bins;
    pd_complex *lines = cpu->work.spectrum, *room = pd_transform_room(transform), *strip = cpu->work.image;
    for (int first = 0; first <= reach; first += PD_STRIP) {
        for (int kx = first; kx < first + PD_STRIP; kx++) {
            if (kx <= reach)
                pd_cpu_wrap_chord(cpu->residual_bins + pd_band_index(shape, kx, 0), cpu->chords[kx], shape->grid_px,
                                  room + (kx - first) * length);
            else
                memset(room + (kx - first) * length, 0, (size_t)length * sizeof *room);
        }
        pd_transform_strip(transform, +1, room, lines + first * length);
    }

    const ptrdiff_t rows = ((ptrdiff_t)cpu->ys.count + STRIP_ROWS - 1) / STRIP_ROWS * STRIP_ROWS;
    const ptrdiff_t first_row = (ptrdiff_t)cpu->ys.first < length - rows ? (ptrdiff_t)cpu->ys.first : length - rows;
    float costs[PD_MAX_LENGTH];
    memset(costs, 0, (size_t)length * sizeof *costs);
    for (ptrdiff_t top = first_row; top < first_row + rows; top += STRIP_ROWS) {
        pack_rows(lines + top, length, reach, room);
        pd_transform_strip(transform, +1, room, strip);
        mask_rows(cpu, top, strip, costs);
        pd_transform_strip(transform, -1, strip, room);
        unpack_rows(room, length, reach, lines + top);
    }

    for (int first = 0; first <= reach; first += PD_STRIP) {
        for (pd_complex *line = lines + first * length; line < lines + (first + PD_STRIP) * length; line += length) {
            memset(line, 0, (size_t)first_row * sizeof *line);
            memset(line + first_row + rows, 0, (size_t)(length - first_row - rows) * sizeof *line);
        }
        pd_transform_strip(transform, -1, lines + first * length, room);
        for (int kx = first; kx < first + PD_STRIP && kx <= reach; kx++) {
            const pd_complex *line = room + (kx - first) * length;
            pd_complex *centre = cpu->residual_bins + pd_band_index(shape, kx, 0);
            const int chord = cpu->chords[kx];
            memcpy(centre, line, (size_t)(chord + 1) * sizeof *line);
            memcpy(centre - chord, line + length - chord, (size_t)chord * sizeof *line);
        }
    }
    double cost = 0;
    for (ptrdiff_t x = 0; x < length; x++)
        cost += costs[x];
    return cost;
}
