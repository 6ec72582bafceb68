/* The fused backend's buffers and launches.
 *
 * One cooperative kernel (pipeline.cu) takes a loaded pair to the gradient. It is bound by latency: a block
 * has one line at a time. The tracker's (tracker.cu) has the stages of it that need the frames. The Jacobian's kernels
 * (jacobian.cu) are bound by throughput: a lane has one parameter. */
#pragma once

#include "kernels/backends/cuda/gpu.cuh"

namespace pd
{

/* Each array of cells is named for what it holds between two passes, and laid out for its reader.
 * What one block sends to another lies together: four scattered cells take twice as long to arrive as four adjacent. */
struct Workspace {
    pd_complex *d_grid_twiddles;  /* exp(-2 pi i k / length) */
    pd_complex *d_twiddle_tables; /* for the cooperative kernel's transforms */
    pd_scene_bin *d_bins;         /* over the band */
    pd_complex *d_focal;          /* [wavelength][y][channel][x] */
    pd_complex *d_otfs;           /* a point's, [kx][channel][ky] */
    Cell *d_frame_rows;           /* [kx][y][channel] */
    Cell *d_pupil_lines;          /* [pair of rows][wavelength][pupil x][row][channel] */
    Cell *d_psf_rows;             /* [kx][y][channel] */
    Cell *d_residual_lines;       /* [pair of rows][kx][row]; or the restored object's */
    Cell *d_adjoint_rows;         /* [kx][y]; a point's are [kx][y][channel] */
    Cell *d_model_lines;          /* a point's, [pair of rows][kx][row][channel] */
    Cell *d_adjoint_lines;        /* [pair of rows][kx][row][channel] */
    Cell *d_adjoint_field_rows;   /* [wavelength][pupil x][y][channel] */
    Cell *d_block_sums;           /* [sum][block] */
    pd_complex *d_jacobian[2];    /* its passes go back and forth between these */
};

enum class Job { measure_noise, spectra, gradient, restore };

/* Which stages a launch runs. */
struct Schedule {
    Job job;
    bool transforms; /* the frames, where the spectra of an earlier launch will not do */
    bool mask_is_flat;
};

/* One launch of the cooperative kernel. */
struct Call {
    Schedule schedule;
    unsigned long long number;
    pd_weights weights; /* a noise measurement uses only the view */
    State state;
};

/* Gives the workspace what the stages from a scene's frames to its masked residual need. */
pd_status prepare_frame_stages(Loader &loader, Workspace &workspace, pd_error *err);
/* Says how many of its blocks fit on the device at once. */
pd_status prepare_pipeline(const Gpu &gpu, int *max_blocks, pd_error *err);
cudaError_t launch_pipeline(const Gpu &gpu, const Workspace &workspace, const Call &call, int blocks);

size_t jacobian_values(const pd_shape &shape);
/* Lets the passes take the shared memory that they need. PD_ERR_CONFIG if the card has too little. */
pd_status prepare_jacobian(const pd_shape &shape, pd_error *err);
/* From the frames' spectra and the field; posts the Gram matrix. */
cudaError_t launch_jacobian(Gpu &gpu, const Workspace &workspace, int parameters);

} // namespace pd
