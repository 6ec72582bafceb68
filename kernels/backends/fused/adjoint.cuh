/* The stages from the spectra to the cost, and back to the gradient. */
#pragma once

#include "kernels/backends/fused/forward.cuh"

namespace pd
{

/* `adjoint` is the cost's half gradient by a bin's residual. Leaves that by both OTFs at point i of the first lines. */
__device__ __forceinline__ void adjoint_of_bin(Stage &stage, int kx, int i, const pd_scene_bin &bin, pd_complex adjoint)
{
#pragma unroll
    for (int parameter = PD_PARAM_OFFSET; parameter < PD_SCENE_PARAMETERS; parameter++)
        stage.sums[sum_of_parameter + parameter] += pd_band_multiplicity(kx) * pd_dot(adjoint, bin.columns[parameter]);
#pragma unroll
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        lines[channel][i] = pd_mul(pd_conj(bin.by_otf[channel]), adjoint);
}

__device__ __forceinline__ void send_adjoint_lines(const Stage &stage, int kx)
{
    stage.transform_grid(PD_CHANNELS, +1);
    send_to_psf_rows(stage, stage.space.d_adjoint_lines, kx, stage.kept_lines);
}

/* A line of the residual. It goes on to the mask or, where that is flat, straight back. */
__device__ __forceinline__ void residual_lines(Stage &stage)
{
    const bool skips_mask = stage.schedule.mask_is_flat;
    for_each_task(stage.kept_lines, [&](int kx) {
        for_each_bin(stage, kx, [&](int i, const BinInput &in) {
            const pd_scene_bin bin = pd_scene_bin_at(stage.state->balance, in.root_filter, in.zero_frequency,
                                                     in.data[0], in.data[1], in.otf[0], in.otf[1]);
            const pd_complex residual = bin.columns[PD_PARAM_RESIDUAL];
            if (skips_mask) {
                stage.sums[sum_of_parameter + PD_PARAM_RESIDUAL] +=
                    pd_band_multiplicity(kx) * pd_dot(residual, residual);
                adjoint_of_bin(stage, kx, i, bin, residual);
                return;
            }
            lines[0][i] = residual;
            if (in.index >= 0)
                stage.space.d_bins[in.index] = bin;
        });
        if (skips_mask) {
            send_adjoint_lines(stage, kx);
        } else {
            stage.transform_grid(1, +1);
            send_to_row_pairs(stage, kx, stage.shape.grid_px);
        }
    });
}

/* The pairs of rows that the mask touches. */
__device__ __forceinline__ Extent masked_row_pairs(const Stage &stage)
{
    const Extent rows = extent_of(stage.shape, stage.weights.mask.y);
    return { rows.first / 2, groups_of(rows.first + rows.count, 2) - rows.first / 2 };
}

/* Fills the first line with what masked_rows sent to kx. */
__device__ __forceinline__ void receive_masked_line(const Stage &stage, int kx)
{
    const int grid_px = stage.shape.grid_px;
    const Extent pairs = masked_row_pairs(stage);
    for_each_value<1>(grid_px, [&](int, int y) {
        const bool is_sent = unsigned(y / 2 - pairs.first) < unsigned(pairs.count);
        lines[0][y] = is_sent ? stage.receive(&stage.space.d_adjoint_rows[kx * grid_px + y]) : pd_cx(0, 0);
    });
}

/* Two rows of the residual image in one transform: the cost under the mask, and the way back along x. */
__device__ __forceinline__ void masked_rows(Stage &stage)
{
    const pd_shape &shape = stage.shape;
    const pd_window &mask = stage.weights.mask;
    const int grid_px = shape.grid_px;
    const Extent pairs = masked_row_pairs(stage);
    for_each_task(pairs.count, [&](int task) {
        const int y = 2 * (pairs.first + task);
        const float row_masks[2] = { pd_mask_at(&shape, mask.y, y), pd_mask_at(&shape, mask.y, y + 1) };
        const Cell *d_cells = &stage.space.d_residual_lines[y * stage.kept_lines];
        for_each_value<1>(grid_px / 2 + 1,
                          [&](int, int kx) { stage.receive_packed(0, grid_px, kx, d_cells + 2 * kx); });
        stage.transform_grid(1, +1);

        for_each_value<1>(grid_px, [&](int, int x) {
            const float across = pd_mask_at(&shape, mask.x, x), first = across * row_masks[0],
                        second = across * row_masks[1];
            const pd_complex masked = pd_cx(first * lines[0][x].re, second * lines[0][x].im);
            stage.sums[sum_of_parameter + PD_PARAM_RESIDUAL] += pd_dot(masked, masked);
            lines[0][x] = pd_cx(first * masked.re, second * masked.im);
        });
        stage.transform_grid(1, -1);

        for_each_value_across<2>(stage.kept_lines, [&](int row, int kx) {
            stage.send(&stage.space.d_adjoint_rows[kx * grid_px + y + row], unpack_line(0, grid_px, kx, row));
        });
    });
}

/* A line of the gradient by bin, taken back to both OTFs. Each thread reads the bins that it wrote. */
__device__ __forceinline__ void adjoint_lines(Stage &stage)
{
    const pd_shape &shape = stage.shape;
    const int grid_px = shape.grid_px;
    for_each_task(stage.kept_lines, [&](int kx) {
        const auto fetch = [&](int i) {
            const int ky = pd_frequency(i, grid_px);
            return i < grid_px && abs(ky) <= shape.band_bins ? stage.space.d_bins[pd_band_index(&shape, kx, ky)]
                                                             : pd_scene_bin{};
        };
        pd_scene_bin bin = fetch(threadIdx.x);
        receive_masked_line(stage, kx);
        stage.transform_grid(1, -1);
        for_each_value<1>(grid_px, [&](int, int i) {
            if (i >= pipeline_threads)
                bin = fetch(i);
            adjoint_of_bin(stage, kx, i, bin, lines[0][i]);
        });
        send_adjoint_lines(stage, kx);
    });
}

/* Two rows of the gradient by PSF pixel, times the focal field, and back along x to the pupil's lines. Each thread
 * reads the focal values that it wrote. */
__device__ __forceinline__ void adjoint_psf_rows(const Stage &stage)
{
    const pd_shape &shape = stage.shape;
    const int grid_px = shape.grid_px;
    for_each_task(shape.psf_half_px, [&](int task) {
        const int y = psf_row_of(shape, task);
#pragma unroll 1
        for (int wavelength = 0; wavelength < stage.wavelengths; wavelength++) {
            pd_complex focal[line_count];
            const auto fetch = [&](int x) {
#pragma unroll
                for (int line = 0; line < line_count; line++)
                    focal[line] = x < grid_px ? kept_focal(stage, wavelength, y, line, x) : pd_cx(0, 0);
            };
            fetch(threadIdx.x);
            if (wavelength > 0) /* the lines have no room to keep the gradient from one wavelength to the next */
                __syncthreads();
            receive_packed_rows(stage, stage.space.d_adjoint_lines, task);
            stage.transform_grid(2, +1);

            for_each_value<1>(grid_px, [&](int, int x) {
                if (x >= pipeline_threads)
                    fetch(x);
                const float adjoints[line_count] = { lines[0][x].re, lines[0][x].im, lines[1][x].re, lines[1][x].im };
#pragma unroll
                for (int line = 0; line < line_count; line++)
                    lines[line][x] = pd_scale(focal[line], adjoints[line]);
            });
            stage.transform_grid(line_count, +1);

            Cell *d_cells =
                &stage.space.d_adjoint_field_rows[(wavelength * shape.pupil_px * grid_px + y) * PD_CHANNELS];
            for_each_value_across<line_count>(shape.pupil_px, [&](int line, int x) {
                stage.send(d_cells + x * grid_px * PD_CHANNELS + line, lines[line][x]);
            });
        }
    });
}

/* A line of the pupil: back along y, and onto the modes. The block reads the field that it wrote. */
__device__ __forceinline__ void adjoint_pupil_lines(const Stage &stage, Totals<pipeline_threads> &totals)
{
    const pd_shape &shape = stage.shape;
    const int grid_px = shape.grid_px, side = shape.pupil_px;
    for_each_task(stage.wavelengths * side, [&](int x) {
        pd_complex field[PD_CHANNELS] = {};
        const auto fetch = [&](int y) {
#pragma unroll
            for (int channel = 0; channel < PD_CHANNELS && y < side; channel++)
                field[channel] = stage.arrays.d_field[(channel * stage.wavelengths * side + x) * side + y];
        };
        fetch(threadIdx.x);
        receive_from_psf_rows(stage, &stage.space.d_adjoint_field_rows[x * grid_px * PD_CHANNELS]);
        stage.transform_grid(PD_CHANNELS, +1);

        for_each_value<1>(side, [&](int, int y) {
            if (y >= pipeline_threads)
                fetch(y);
            lines[0][y] = pd_cx(phase_gradient(lines[0][y], field[0]), phase_gradient(lines[1][y], field[1]));
        });
        __syncthreads();
        totals.project_line(stage.arrays, stage.state->parameters, x,
                            [&](int y) { return make_float2(lines[0][y].re, lines[0][y].im); });
    });
}

} // namespace pd
