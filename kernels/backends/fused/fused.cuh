/* The fused backend's buffers and launches.
 *
 * One cooperative kernel (pipeline.cu) takes a pair from its pixels to the gradient. It is bound by latency: a block
 * has one line at a time. The Jacobian's kernels (jacobian.cu) are bound by throughput: a lane has one slot. */
#pragma once

#include "kernels/backends/cuda/gpu.cuh"

namespace pd
{

/* Each array of cells is named for what it holds between two passes, and laid out for its reader. */
struct Workspace {
    pd_complex *d_grid_turns, *d_frame_turns; /* exp(-2 pi i k / length) */
    pd_scene_bin *d_bins;                     /* over the band */
    pd_complex *d_focal;                      /* [y][channel][x] */
    Cell *d_frame_rows;                       /* [kx][channel][y] */
    Cell *d_pupil_lines;                      /* [y][channel][pupil x] */
    Cell *d_psf_rows;                         /* [kx][channel][y] */
    Cell *d_residual_lines;                   /* [y][kx]; or the restored object's */
    Cell *d_pull_rows;                        /* [kx][y] */
    Cell *d_adjoint_lines;                    /* [y][channel][kx] */
    Cell *d_returned_rows;                    /* [pupil x][channel][y] */
    Cell *d_block_sums;                       /* [sum][block] */
    pd_complex *d_jacobian[2];                /* its passes go back and forth between these */
};

enum class Job { survey, spectra, gradient, restore };

/* One launch of the cooperative kernel. */
struct Call {
    Job job;
    unsigned long long number;
    bool loads;      /* the pair at `source` first */
    bool transforms; /* the frames, where the spectra of an earlier launch will not do */
    Source source;
    pd_weights weights; /* a survey uses only the view */
    State state;
};

/* How many blocks of the cooperative kernel fit on the device at once. */
cudaError_t pipeline_capacity(const Gpu &gpu, int *blocks);
cudaError_t launch_pipeline(const Gpu &gpu, const Workspace &workspace, const Call &call, int blocks);

size_t jacobian_values(const pd_shape &shape);
/* Lets the passes take the shared memory that they need. */
cudaError_t prepare_jacobian(const pd_shape &shape);
/* From the frames' spectra and the field; posts the Gram matrix. */
cudaError_t launch_jacobian(const Gpu &gpu, const Workspace &workspace, int slots);

} // namespace pd
