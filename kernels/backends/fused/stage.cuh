/* What every stage of a cooperative kernel works with. */
#pragma once

#include "kernels/backends/cuda/cells.cuh"
#include "kernels/backends/cuda/pupil.cuh"
#include "kernels/backends/fused/fused.cuh"
#include "kernels/backends/fused/lines.cuh"

namespace pd
{

struct Stage {
    const Arrays &arrays;
    const pd_shape &shape;
    const Workspace &space;
    const pd_weights &weights;
    const State *state;        /* null in a tracker */
    unsigned long long number; /* of the call */
    Frames frames;
    unsigned long long load_call; /* as for await_frames */
    Schedule schedule;            /* the call's; a constant in a kernel for one schedule */
    int kept_lines;               /* 0 <= kx < kept_lines is all that a spectrum needs */
    int wavelengths;              /* a constant in a kernel for one wavelength */
    float sums[star_sums];
    Transformer transformer;

    __device__ __forceinline__ void send(Cell *d_cell, pd_complex value) const
    {
        pd::send(d_cell, value, number);
    }

    __device__ __forceinline__ pd_complex receive(const Cell *d_cell) const
    {
        return pd::receive(d_cell, number);
    }

    /* Fills a line at k and -k with the packed spectrum of two real signals, from their two adjacent cells. */
    __device__ __forceinline__ void receive_packed(int line, int length, int k, const Cell *d_both) const
    {
        pd_complex halves[2] = {};
        if (k < kept_lines)
            pd::receive<2>({ d_both, d_both + 1 }, number, halves);
        lines[line][k ? length - k : 0] = pd_pack_mirror(halves[0], halves[1]);
        lines[line][k] = pd_pack(halves[0], halves[1]);
    }

    __device__ __forceinline__ void transform_grid(int count, int sign) const
    {
        transformer.run(0, count, shape.grid_px, sign, 0);
    }

    __device__ __forceinline__ void transform_frame(int count, int sign, int first = 0) const
    {
        transformer.run(first, count, shape.padded_px, sign, twiddle_room(shape.grid_px));
    }
};

/* Runs body(task) for this block's share of the tasks. The lines are the next task's once it has ended. */
template <class Body>
__device__ __forceinline__ void for_each_task(int count, Body body)
{
#pragma unroll 1
    for (int task = blockIdx.x; task < count; task += gridDim.x) {
        body(task);
        __syncthreads();
    }
}

/* The same from the last block down. The frames' tasks go there, to run beside the optics' on the first blocks. */
template <class Body>
__device__ __forceinline__ void for_each_task_from_last(int count, Body body)
{
#pragma unroll 1
    for (int task = gridDim.x - 1 - blockIdx.x; task < count; task += gridDim.x) {
        body(task);
        __syncthreads();
    }
}

/* The first of the two rows of the grid that a task has, among those where the PSF is kept. */
__device__ __forceinline__ int psf_row_of(const pd_shape &shape, int task)
{
    return 2 * task < shape.psf_half_px ? 2 * task : 2 * task + shape.grid_px - 2 * shape.psf_half_px;
}

/* The first two lines hold the channels along y. Sends them, as line `line` of `count`, to the tasks of their rows. */
__device__ __forceinline__ void send_to_psf_rows(const Stage &stage, Cell *d_cells, int line, int count)
{
    for_each_value_across<line_count>(stage.shape.psf_half_px, [&](int which, int task) {
        stage.send(d_cells + (task * count + line) * line_count + which,
                   lines[which % PD_CHANNELS][psf_row_of(stage.shape, task) + which / PD_CHANNELS]);
    });
}

/* The way back: fills the first two lines from cells laid out [y][channel]. */
__device__ __forceinline__ void receive_from_psf_rows(const Stage &stage, const Cell *d_cells)
{
    for_each_value_across<PD_CHANNELS>(stage.shape.grid_px, [&](int channel, int y) {
        lines[channel][y] =
            pd_psf_keeps(&stage.shape, y) ? stage.receive(d_cells + y * PD_CHANNELS + channel) : pd_cx(0, 0);
    });
}

/* Fills the first two lines with a task's two rows, both channels packed, from what send_to_psf_rows sent. */
__device__ __forceinline__ void receive_packed_rows(const Stage &stage, const Cell *d_lines, int task)
{
    const Cell *d_cells = d_lines + task * stage.kept_lines * line_count;
    for_each_value_across<2>(stage.shape.grid_px / 2 + 1, [&](int row, int kx) {
        stage.receive_packed(row, stage.shape.grid_px, kx, d_cells + kx * line_count + row * PD_CHANNELS);
    });
}

/* The first two lines are rows y and y + 1 along x, both channels packed. Sends them for receive_from_psf_rows. */
__device__ __forceinline__ void send_packed_rows(const Stage &stage, Cell *d_rows, int y)
{
    const int grid_px = stage.shape.grid_px;
    for_each_value_across<line_count>(stage.kept_lines, [&](int which, int kx) {
        stage.send(&d_rows[(kx * grid_px + y) * PD_CHANNELS + which],
                   unpack_line(which / PD_CHANNELS, grid_px, kx, which % PD_CHANNELS));
    });
}

/* Sends the first line, which is line kx along y, to the tasks of its pairs of rows. */
__device__ __forceinline__ void send_to_row_pairs(const Stage &stage, int kx, int length)
{
    for_each_value<1>(length, [&](int, int y) {
        stage.send(&stage.space.d_residual_lines[(y / 2 * stage.kept_lines + kx) * 2 + y % 2], lines[0][y]);
    });
}

} // namespace pd
