/* A point source's stages, from the PSFs' rows to the cost and back. */
#pragma once

#include "kernels/backends/fused/adjoint.cuh"

namespace pd
{

__device__ __forceinline__ pd_star_bin star_bin_at(const Stage &stage, int kx, int i)
{
    return pd_star_bin_at(&stage.shape, &stage.state->star, kx, pd_frequency(i, stage.shape.grid_px));
}

/* A line of the OTFs, times the transfer, and back along y. The first bin is worked out during the wait for cells. */
__device__ __forceinline__ void transfer_lines(const Stage &stage)
{
    const int grid_px = stage.shape.grid_px;
    for_each_task(stage.kept_lines, [&](int kx) {
        float transfer = star_bin_at(stage, kx, threadIdx.x).transfer;
        receive_from_psf_rows(stage, &stage.space.d_psf_rows[kx * grid_px * PD_CHANNELS]);
        stage.transform_grid(PD_CHANNELS, -1);
        for_each_value<1>(grid_px, [&](int, int i) {
            if (i >= pipeline_threads)
                transfer = star_bin_at(stage, kx, i).transfer;
#pragma unroll
            for (int channel = 0; channel < PD_CHANNELS; channel++) {
                stage.space.d_otfs[(kx * PD_CHANNELS + channel) * grid_px + i] = lines[channel][i];
                lines[channel][i] = pd_scale(lines[channel][i], transfer);
            }
        });
        stage.transform_grid(PD_CHANNELS, +1);
        send_to_psf_rows(stage, stage.space.d_model_lines, kx, stage.kept_lines);
    });
}

/* Two rows of both channels' models against the frames, and the gradient by model pixel along x. */
__device__ __forceinline__ void pixel_rows(Stage &stage)
{
    const pd_shape &shape = stage.shape;
    for_each_task(shape.psf_half_px, [&](int task) {
        const int y = 2 * task;
        float counts[line_count]; /* 2 row + channel */
        const int rows[2] = { pd_star_pixel_of(&shape, y, shape.height_px),
                              pd_star_pixel_of(&shape, y + 1, shape.height_px) };
        const auto fetch = [&](int x) {
            const int column = pd_star_pixel_of(&shape, x, shape.width_px);
#pragma unroll
            for (int k = 0; k < line_count; k++) {
                const int row = rows[k / PD_CHANNELS], frame_row = k % PD_CHANNELS * shape.height_px + row;
                counts[k] =
                    column >= 0 && row >= 0 ? stage.frames.d_pixels[frame_row * shape.width_px + column] : PD_MARK_BAD;
            }
        };
        fetch(threadIdx.x);
        receive_packed_rows(stage, stage.space.d_model_lines, task);
        stage.transform_grid(2, +1);

        for_each_value<1>(shape.grid_px, [&](int, int x) {
            if (x >= pipeline_threads)
                fetch(x);
#pragma unroll
            for (int k = 0; k < line_count; k++) {
                const int channel = k % PD_CHANNELS;
                float &image = channel ? lines[k / PD_CHANNELS][x].im : lines[k / PD_CHANNELS][x].re;
                const pd_star_pixel pixel = pd_star_pixel_at(&stage.state->star, channel, image, counts[k]);
#pragma unroll
                for (int parameter = 0; parameter < PD_PARAM_BLUR; parameter++)
                    stage.sums[sum_of_parameter + parameter] +=
                        pixel.residual * pd_star_entry(pixel, channel, parameter, image);
                image = pixel.residual * pixel.by_image;
            }
        });
        stage.transform_grid(2, -1);
        send_packed_rows(stage, stage.space.d_adjoint_rows, y);
    });
}

/* A line of the gradient by bin, taken back to both OTFs. Each thread reads the OTFs that it wrote. */
__device__ __forceinline__ void star_adjoint_lines(Stage &stage)
{
    const int grid_px = stage.shape.grid_px;
    for_each_task(stage.kept_lines, [&](int kx) {
        const float multiplicity = 2 * kx == grid_px ? 1 : pd_band_multiplicity(kx);
        pd_star_bin bin;
        pd_complex otfs[PD_CHANNELS];
        const auto fetch = [&](int i) {
            bin = star_bin_at(stage, kx, i);
#pragma unroll
            for (int channel = 0; channel < PD_CHANNELS; channel++)
                otfs[channel] =
                    i < grid_px ? stage.space.d_otfs[(kx * PD_CHANNELS + channel) * grid_px + i] : pd_cx(0, 0);
        };
        fetch(threadIdx.x);
        receive_from_psf_rows(stage, &stage.space.d_adjoint_rows[kx * grid_px * PD_CHANNELS]);
        stage.transform_grid(PD_CHANNELS, -1);
        for_each_value<1>(grid_px, [&](int, int i) {
            if (i >= pipeline_threads)
                fetch(i);
            const float overlap = multiplicity * (pd_dot(lines[0][i], otfs[0]) + pd_dot(lines[1][i], otfs[1]));
#pragma unroll
            for (int k = 0; k < PD_STAR_BIN_DERIVATIVES; k++)
                stage.sums[sum_of_parameter + PD_PARAM_BLUR + k] += bin.derivatives[k] * overlap;
#pragma unroll
            for (int channel = 0; channel < PD_CHANNELS; channel++)
                lines[channel][i] = pd_scale(lines[channel][i], bin.transfer);
        });
        send_adjoint_lines(stage, kx);
    });
}

} // namespace pd
