/* The fused backend: our own transforms, inside the kernels that use them. */
#include "kernels/backends/fused/fused.cuh"

#include "kernels/math/lengths.h"

namespace pd
{
namespace
{

/* A restorer runs on this share of the multiprocessors and a sensor on the rest, so that neither waits for room. */
constexpr int restoring_share = 8;

struct Fused : Gpu {
    Workspace space = {};
    int blocks = 0;

    pd_status upload_turns(pd_complex **d_turns, int length, pd_error *err)
    {
        pd_complex turns[PD_MAX_LENGTH];
        for (int k = 0; k < length; k++)
            turns[k] = pd_cx(float(cos(2 * M_PI * k / length)), float(-sin(2 * M_PI * k / length)));
        return upload(d_turns, turns, length, err);
    }

    pd_status open(const pd_optics *, pd_purpose purpose, pd_error *err)
    {
        const pd_shape &shape = arrays.shape;
        const size_t grid = shape.grid_px, padded = shape.padded_px, lines = shape.band_bins + 1;
        const size_t side = shape.colours * shape.pupil_px;
        int capacity = 0;
        PD_TRY(prepare_pipeline(*this, space, &capacity, err));
        const int for_restoring = max(1, multiprocessors / restoring_share);
        blocks =
            min(capacity, purpose == PD_PURPOSE_RESTORING ? for_restoring : max(1, multiprocessors - for_restoring));

        PD_TRY(upload_turns(&space.d_grid_turns, shape.grid_px, err));
        PD_TRY(allocate(&space.d_focal, shape.colours * grid * PD_CHANNELS * grid, err));
        PD_TRY(allocate(&space.d_frame_rows, padded / 2 * PD_CHANNELS * padded, err));
        PD_TRY(allocate(&space.d_pupil_lines, grid * PD_CHANNELS * side, err));
        PD_TRY(allocate(&space.d_psf_rows, lines * PD_CHANNELS * grid, err));
        PD_TRY(allocate(&space.d_residual_lines, padded * lines, err));
        PD_TRY(allocate(&space.d_block_sums, size_t(PD_CHANNELS + shape.slots) * blocks, err));
        if (purpose == PD_PURPOSE_RESTORING)
            return PD_OK;
        PD_CUDA(prepare_jacobian(shape));
        PD_TRY(allocate(&space.d_bins, pd_band_size(&shape), err));
        PD_TRY(allocate(&space.d_pull_rows, lines * grid * PD_CHANNELS, err));
        if (shape.is_point) {
            PD_TRY(allocate(&space.d_otfs, lines * PD_CHANNELS * grid, err));
            PD_TRY(allocate(&space.d_model_lines, grid * PD_CHANNELS * lines, err));
        }
        PD_TRY(allocate(&space.d_adjoint_lines, grid * PD_CHANNELS * lines, err));
        PD_TRY(allocate(&space.d_returned_rows, side * PD_CHANNELS * grid, err));
        PD_TRY(allocate(&space.d_jacobian[0], jacobian_values(shape), err));
        return allocate(&space.d_jacobian[1], jacobian_values(shape), err);
    }

    pd_status evaluate(Job job, const pd_cut *cuts, const float *at, pd_error *err)
    {
        Call launch = { { job, cuts != nullptr, cuts || !data_is_current, weights.mask_is_flat },
                        next_call(),
                        weights,
                        {},
                        state_at(at) };
        if (cuts && pd_cuts_mend(cuts)) { /* mending needs the whole pair first */
            PD_CUDA(launch_load(cuts));
            launch.route.loads = false;
        }
        const auto run = [&](const Source &source) {
            launch.source = source;
            return launch_pipeline(*this, space, launch, blocks);
        };
        PD_CUDA(launch.route.loads ? hand_over(cuts, run) : run({}));
        data_is_current = true;
        return PD_OK;
    }

    pd_status start_survey(const pd_view &view, pd_error *err) override
    {
        Call launch = {};
        launch.route = { Job::survey, false, true, false };
        launch.number = next_call();
        launch.weights.view = view;
        PD_CUDA(launch_pipeline(*this, space, launch, blocks));
        return PD_OK;
    }

    pd_status start_gradient(const pd_cut *cuts, const float *at, pd_error *err) override
    {
        return evaluate(Job::gradient, cuts, at, err);
    }

    pd_status start_normal(const float *at, int *slots, pd_error *err) override
    {
        if (data_is_current || arrays.shape.is_point)
            next_call();
        else
            PD_TRY(evaluate(Job::spectra, nullptr, at, err));
        PD_CUDA(launch_field(state_at(at), nullptr));
        PD_CUDA(launch_jacobian(*this, space, *slots));
        return PD_OK;
    }

    pd_status start_restore(const float *at, pd_error *err) override
    {
        return evaluate(Job::restore, nullptr, at, err);
    }
};

} // namespace
} // namespace pd

extern "C" const pd_backend pd_backend_fused = pd::backend_table<pd::Fused>("fused", pd::Gpu::probe);
