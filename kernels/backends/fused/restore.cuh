/* The stages from the spectra to the restored image. */
#pragma once

#include "kernels/backends/fused/forward.cuh"

namespace pd
{

/* A line of the object's spectrum, moved from the grid to the frame's length, and back along y. */
__device__ __forceinline__ void object_lines(Stage &stage)
{
    const pd_shape &shape = stage.shape;
    const int length = shape.padded_px;
    for_each_task(stage.kept_lines, [&](int kx) {
        for_each_bin(stage, kx, [&](int i, const BinInput &in) {
            lines[otf_line + 1][i] = pd_scene_object(stage.state->balance, in.root_filter, in.zero_frequency,
                                                     in.data[0], in.data[1], in.otf[0], in.otf[1]);
        });
        __syncthreads();
        for_each_value<1>(length, [&](int, int i) {
            const int ky = pd_frequency(i, length);
            lines[0][i] = abs(ky) <= shape.band_bins ? lines[otf_line + 1][pd_wrap(ky, shape.grid_px)] : pd_cx(0, 0);
        });
        stage.transform_frame(1, +1);
        send_to_row_pairs(stage, kx, length);
    });
}

/* Eight rows of the image, two to a transform, straight into host memory. */
__device__ __forceinline__ void restored_rows(const Stage &stage)
{
    const pd_shape &shape = stage.shape;
    const int length = shape.padded_px, width_px = shape.width_px;
    for_each_task(groups_of(shape.height_px, 2 * line_count), [&](int task) {
        const int first_y = 2 * line_count * task;
        const float mean_counts = await_frames(shape, stage.frames, 0).x;
        for_each_value<line_count>(length / 2 + 1, [&](int line, int kx) {
            const Cell *d_cells = &stage.space.d_residual_lines[(first_y + 2 * line) * stage.kept_lines];
            stage.receive_packed(line, length, kx, d_cells + 2 * kx);
        });
        stage.transform_frame(line_count, +1);
        for_each_value<line_count>(width_px, [&](int line, int x) {
            for (int y = first_y + 2 * line; y < min(first_y + 2 * line + 2, shape.height_px); y++)
                stage.arrays.image[y * width_px + x] =
                    pd_scene_restored(&shape, &stage.weights.view, y % 2 ? lines[line][x].im : lines[line][x].re,
                                      stage.frames.d_pixels[y * width_px + x], mean_counts, x, y);
        });
    });
}

} // namespace pd
