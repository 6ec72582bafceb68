/* A scene's residual to its image, under the mask, and back. The image is real, so only the lines kx >= 0 are
 * transformed along y, and two rows share each transform along x. Rows outside the mask are left out. */
#include "kernels/backends/cpu/cpu.h"
#include "kernels/backends/cpu/lanes.h"

#define STRIP_ROWS (2 * PD_STRIP)

/* `lines` is [kx][y], from the first of the rows on. Each of the upper eight is paired with one of the lower. */
PD_SHARED void pack_rows(const pd_complex *lines, ptrdiff_t length, ptrdiff_t reach, pd_complex *restrict strip)
{
    for (ptrdiff_t kx = 0; kx <= reach; kx++) {
        for (ptrdiff_t i = 0; i < PD_STRIP; i += PD_LANES) {
            const pd_lanes a = PD_LANES_AT(lines + kx * length + i);
            const pd_lanes b = PD_LANES_AT(lines + kx * length + PD_STRIP + i);
            const pd_lanes turned = PD_SWAP(b), sum = a + turned, less = a - turned, more = turned - a;
            PD_LANES_AT(strip + (kx ? length - kx : 0) * PD_STRIP + i) = PD_PICK(sum, 0, more, 1);
            PD_LANES_AT(strip + kx * PD_STRIP + i) = kx ? PD_PICK(less, 0, sum, 1) : PD_PICK(a, 0, turned, 1);
        }
    }
    memset(strip + (reach + 1) * PD_STRIP, 0, (size_t)(length - 2 * reach - 1) * PD_STRIP * sizeof *strip);
}

PD_SHARED void unpack_rows(const pd_complex *strip, ptrdiff_t length, ptrdiff_t reach, pd_complex *restrict lines)
{
    for (ptrdiff_t kx = 0; kx <= reach; kx++)
        for (ptrdiff_t i = 0; i < PD_STRIP; i += PD_LANES)
            pd_unpack_lanes(strip + kx * PD_STRIP + i, strip + (kx ? length - kx : 0) * PD_STRIP + i,
                            lines + kx * length + i, lines + kx * length + PD_STRIP + i);
}

/* Writes the strip times the mask's square to `room`, and returns the rows' share of the cost. */
PD_SHARED double mask_rows(const struct pd_cpu *cpu, ptrdiff_t top, const pd_complex *strip, pd_complex *room)
{
    pd_complex across[PD_STRIP], costs[PD_STRIP] = { 0 };
    for (ptrdiff_t i = 0; i < PD_STRIP; i++)
        across[i] = pd_cx(cpu->mask_y[top + i], cpu->mask_y[top + PD_STRIP + i]);
    for (ptrdiff_t x = 0, length = cpu->shape.grid_px; x < length; x++) {
        for (ptrdiff_t i = 0; i < PD_STRIP; i += PD_LANES) {
            const pd_lanes mask = PD_LANES_AT(across + i) * cpu->mask_x[x];
            const pd_lanes masked = mask * PD_LANES_AT(strip + x * PD_STRIP + i);
            PD_LANES_AT(costs + i) += masked * masked;
            PD_LANES_AT(room + x * PD_STRIP + i) = mask * masked;
        }
    }
    double cost = 0;
    for (ptrdiff_t i = 0; i < PD_STRIP; i++)
        cost += (double)costs[i].re + costs[i].im;
    return cost;
}

/* Of eight rows, in place. */
static void transform_rows(struct pd_cpu_work *work, int length, int sign, pd_complex *rows)
{
    pd_strip_of_rows(rows, length, pd_transform_room(work->transform));
    pd_transform_room_to(work->transform, sign, work->strips[0]);
    pd_rows_of_strip(work->strips[0], length, rows);
}

PD_VECTORISED double pd_cpu_weigh_residual(struct pd_cpu *cpu)
{
    const struct pd_shape *shape = &cpu->shape;
    struct pd_cpu_work *work = &cpu->work;
    const ptrdiff_t length = shape->grid_px;
    const int reach = cpu->weights.reach_bins;
    pd_complex *lines = work->spectrum, *room = pd_transform_room(work->transform), *strip = work->strips[0];
    for (int first = 0; first <= reach; first += PD_STRIP) {
        for (int kx = first; kx < first + PD_STRIP; kx++) {
            if (kx <= reach)
                pd_cpu_wrap_chord(cpu->residual_bins + pd_band_index(shape, kx, 0), cpu->chords[kx], shape->grid_px,
                                  lines + kx * length);
            else
                memset(lines + kx * length, 0, (size_t)length * sizeof *lines);
        }
        transform_rows(work, shape->grid_px, +1, lines + first * length);
    }

    const ptrdiff_t rows = ((ptrdiff_t)cpu->ys.count + STRIP_ROWS - 1) / STRIP_ROWS * STRIP_ROWS;
    const ptrdiff_t first_row = (ptrdiff_t)cpu->ys.first < length - rows ? (ptrdiff_t)cpu->ys.first : length - rows;
    double cost = 0;
    for (ptrdiff_t top = first_row; top < first_row + rows; top += STRIP_ROWS) {
        pack_rows(lines + top, length, reach, room);
        pd_transform_room_to(work->transform, +1, strip);
        cost += mask_rows(cpu, top, strip, room);
        pd_transform_room_to(work->transform, -1, strip);
        unpack_rows(strip, length, reach, lines + top);
    }

    for (int first = 0; first <= reach; first += PD_STRIP) {
        for (pd_complex *line = lines + first * length; line < lines + (first + PD_STRIP) * length; line += length) {
            memset(line, 0, (size_t)first_row * sizeof *line);
            memset(line + first_row + rows, 0, (size_t)(length - first_row - rows) * sizeof *line);
        }
        transform_rows(work, shape->grid_px, -1, lines + first * length);
        for (int kx = first; kx < first + PD_STRIP && kx <= reach; kx++) {
            const pd_complex *line = lines + kx * length;
            pd_complex *centre = cpu->residual_bins + pd_band_index(shape, kx, 0);
            const int chord = cpu->chords[kx];
            memcpy(centre, line, (size_t)(chord + 1) * sizeof *line);
            memcpy(centre - chord, line + length - chord, (size_t)chord * sizeof *line);
        }
    }
    return cost;
}
