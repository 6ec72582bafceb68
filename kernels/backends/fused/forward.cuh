/* The stages from the pupil and the pixels to the spectra. */
#pragma once

#include "kernels/backends/cuda/load.cuh"
#include "kernels/backends/cuda/pupil.cuh"
#include "kernels/backends/fused/stage.cuh"

namespace pd
{

/* A line of the pupil: the field, and its transform along y. Lines outside the pupil are never made. */
__device__ __forceinline__ void pupil_lines(const Stage &stage)
{
    const pd_shape &shape = stage.shape;
    for_each_task(stage.wavelengths * shape.pupil_px, [&](int x) {
        for_each_value<PD_CHANNELS>(shape.grid_px - shape.pupil_px,
                                    [&](int channel, int i) { lines[channel][shape.pupil_px + i] = pd_cx(0, 0); });
        form_field<pipeline_threads>(stage.arrays, *stage.state, x,
                                     [&](int channel, int y, pd_complex field) { lines[channel][y] = field; });
        stage.transform_grid(PD_CHANNELS, -1);
        send_to_psf_rows(stage, stage.space.d_pupil_lines, x, stage.wavelengths * shape.pupil_px);
    });
}

/* Where point x of a line of the focal field is kept; line = 2 row + channel, counted from row y. */
__device__ __forceinline__ pd_complex &kept_focal(const Stage &stage, int wavelength, int y, int line, int x)
{
    const int grid_px = stage.shape.grid_px;
    return stage.space.d_focal[((wavelength * grid_px + y) * PD_CHANNELS + line) * grid_px + x];
}

/* Two rows of the focal plane: each wavelength's field along x, the PSFs, and their transform, both channels in one. */
__device__ __forceinline__ void psf_rows(const Stage &stage)
{
    const pd_shape &shape = stage.shape;
    const int grid_px = shape.grid_px, side = shape.pupil_px;
    for_each_task(shape.psf_half_px, [&](int task) {
        const int y = psf_row_of(shape, task);
#pragma unroll 1
        for (int wavelength = 0; wavelength < stage.wavelengths; wavelength++) {
            if (wavelength > 0)
                __syncthreads();
            const Cell *d_cells =
                &stage.space.d_pupil_lines[(task * stage.wavelengths + wavelength) * side * line_count];
            for_each_value<line_count>(grid_px - side, [&](int line, int i) { lines[line][side + i] = pd_cx(0, 0); });
            for_each_value_across<line_count>(
                side, [&](int line, int x) { lines[line][x] = stage.receive(d_cells + x * line_count + line); });
            stage.transform_grid(line_count, -1);

            for_each_value<1>(grid_px, [&](int, int x) {
                float psf[line_count];
#pragma unroll
                for (int line = 0; line < line_count; line++) {
                    const pd_complex focal = pd_psf_keeps(&shape, x) ? lines[line][x] : pd_cx(0, 0);
                    kept_focal(stage, wavelength, y, line, x) = focal;
                    psf[line] = pd_dot(focal, focal);
                }
                for (int earlier = 0; earlier < wavelength && wavelength == stage.wavelengths - 1; earlier++) {
#pragma unroll
                    for (int line = 0; line < line_count; line++) {
                        const pd_complex focal = kept_focal(stage, earlier, y, line, x);
                        psf[line] += pd_dot(focal, focal);
                    }
                }
                lines[0][x] = pd_cx(psf[0], psf[1]);
                lines[1][x] = pd_cx(psf[2], psf[3]);
            });
        }
        stage.transform_grid(2, -1);
        send_packed_rows(stage, stage.space.d_psf_rows, y);
    });
}

/* Four rows of the frames: the window, and the transform along x, both channels in one. */
__device__ __forceinline__ void frame_rows(const Stage &stage)
{
    const pd_shape &shape = stage.shape;
    const pd_view &view = stage.weights.view;
    const int length = shape.padded_px;
    for_each_task_from_last(groups_of(shape.height_px, line_count), [&](int task) {
        const int y = line_count * task;
        float2 means = {};
#pragma unroll 1
        for (int first = 0; first < length; first += pipeline_threads) {
            const int x = first + threadIdx.x;
            pd_tap taps[line_count][PD_CHANNELS] = {};
#pragma unroll
            for (int i = 0; i < line_count * PD_CHANNELS && x < length; i++)
                taps[i / PD_CHANNELS][i % PD_CHANNELS] =
                    pd_view_tap(&view, &shape, i % PD_CHANNELS, x, y + i / PD_CHANNELS);
            if (first == 0) /* the taps are found during the wait */
                means = await_frames(shape, stage.frames, stage.load_call);
            pd_complex pixels[line_count];
#pragma unroll
            for (int row = 0; row < line_count && x < length; row++)
                pixels[row] = pd_cx(pd_view_pixel(taps[row][0], stage.frames.d_pixels, pd_view_level(&view, means.x)),
                                    pd_view_pixel(taps[row][1], stage.frames.d_pixels, pd_view_level(&view, means.y)));
#pragma unroll
            for (int row = 0; row < line_count && x < length; row++)
                lines[row][x] = pixels[row];
        }
        stage.transform_frame(line_count, -1);

        for_each_value_across<line_count * PD_CHANNELS>(stage.kept_lines, [&](int which, int kx) {
            stage.send(&stage.space.d_frame_rows[(kx * length + y) * PD_CHANNELS + which],
                       unpack_line(which / PD_CHANNELS, length, kx, which % PD_CHANNELS));
        });
    });
}

/* Where a line of the spectra lies once it is transformed along y. */
constexpr int otf_line = 0, data_line = PD_CHANNELS;

__device__ __forceinline__ void receive_frame_lines(const Stage &stage, int kx, int first_line)
{
    const int length = stage.shape.padded_px;
    const Cell *d_cells = &stage.space.d_frame_rows[kx * PD_CHANNELS * length];
    for_each_value<1>(length, [&](int, int y) {
        pd_complex values[PD_CHANNELS] = {};
        if (y < stage.shape.height_px)
            receive<PD_CHANNELS>({ d_cells + PD_CHANNELS * y, d_cells + PD_CHANNELS * y + 1 }, stage.number, values);
        lines[first_line][y] = values[0];
        lines[first_line + 1][y] = values[1];
    });
}

/* A line of the frames' spectra. A noise measurement sends the band to the host and sums the noise outside it. */
__device__ __forceinline__ void spectrum_lines(Stage &stage)
{
    const pd_shape &shape = stage.shape;
    const Arrays &arrays = stage.arrays;
    const int length = shape.padded_px;
    const bool measures_noise = stage.schedule.job == Job::measure_noise;
    pd_complex *band = measures_noise ? arrays.measured_spectra : arrays.d_data;
    for_each_task(stage.kept_lines, [&](int kx) {
        receive_frame_lines(stage, kx, 0);
        stage.transform_frame(PD_CHANNELS, -1);
        for_each_value<1>(length, [&](int, int i) {
            const int ky = i - length / 2, index = pd_band_index(&shape, kx, ky);
            const bool in_band = kx <= shape.band_bins && abs(ky) <= shape.band_bins;
            const float root_filter = in_band && !measures_noise ? arrays.d_root_filter[index] : 0;
#pragma unroll
            for (int channel = 0; channel < PD_CHANNELS; channel++) {
                const pd_complex d = lines[channel][pd_wrap(ky, length)];
                const float noise = pd_is_noise_bin(&shape, kx, ky) ? pd_dot(d, d) : 0;
                stage.sums[sum_of_channel + channel] +=
                    measures_noise ? noise : pd_scene_sharpness(root_filter, kx, ky, d);
                if (in_band)
                    band[channel * pd_band_size(&shape) + index] = d;
            }
        });
    });
}

/* What the models need of one bin. */
struct BinInput {
    int index; /* in the band */
    bool zero_frequency;
    float root_filter;
    pd_complex data[PD_CHANNELS], otf[PD_CHANNELS];
};

/* Finishes the OTFs' and the frames' transforms at kx, and calls body(i, input) for each point of the grid's line.
 * Outside the band the input is zero, and its index negative. The body may overwrite point i of the OTFs' lines. */
template <class Body>
__device__ __forceinline__ void for_each_bin(Stage &stage, int kx, Body body)
{
    const pd_shape &shape = stage.shape;
    const Arrays &arrays = stage.arrays;
    const int grid_px = shape.grid_px, band_size = pd_band_size(&shape);
    const bool transforms = stage.schedule.transforms;

    /* The first round's inputs are fetched before the wait for the cells, which hides their latency. */
    const auto fetch = [&](int i) {
        const int ky = pd_frequency(i, grid_px);
        BinInput input = {};
        input.index = i < grid_px && abs(ky) <= shape.band_bins ? pd_band_index(&shape, kx, ky) : -1;
        input.zero_frequency = kx == 0 && ky == 0;
        if (input.index >= 0)
            input.root_filter = arrays.d_root_filter[input.index];
        if (input.index >= 0 && !transforms) {
            input.data[0] = arrays.d_data[input.index];
            input.data[1] = arrays.d_data[band_size + input.index];
        }
        return input;
    };
    BinInput input = fetch(threadIdx.x);

    receive_from_psf_rows(stage, &stage.space.d_psf_rows[kx * grid_px * PD_CHANNELS]);
    stage.transform_grid(PD_CHANNELS, -1);
    if (transforms) {
        receive_frame_lines(stage, kx, data_line);
        stage.transform_frame(PD_CHANNELS, -1, data_line);
    }

#pragma unroll 1
    for (int i = threadIdx.x; i < grid_px; i += pipeline_threads) {
        if (i >= pipeline_threads)
            input = fetch(i);
        const int ky = pd_frequency(i, grid_px);
#pragma unroll
        for (int channel = 0; channel < PD_CHANNELS && input.index >= 0; channel++) {
            input.otf[channel] = lines[otf_line + channel][i];
            if (transforms)
                arrays.d_data[channel * band_size + input.index] = input.data[channel] =
                    lines[data_line + channel][pd_wrap(ky, shape.padded_px)];
            stage.sums[sum_of_channel + channel] += pd_scene_sharpness(input.root_filter, kx, ky, input.data[channel]);
        }
        body(i, input);
    }
}

} // namespace pd
