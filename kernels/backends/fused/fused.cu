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

    pd_status upload_twiddles(pd_complex **d_twiddles, int length, pd_error *err)
    {
        pd_complex twiddles[PD_MAX_LENGTH];
        for (int k = 0; k < length; k++)
            twiddles[k] = pd_cx(float(cos(2 * M_PI * k / length)), float(-sin(2 * M_PI * k / length)));
        return upload(d_twiddles, twiddles, length, err);
    }

    pd_status open(pd_purpose purpose, pd_error *err)
    {
        const pd_shape &shape = arrays.shape;
        const size_t grid = shape.grid_px, padded = shape.padded_px, lines = shape.band_bins + 1;
        const size_t side = shape.wavelengths * shape.pupil_px;
        int capacity = 0;
        PD_TRY(prepare_pipeline(*this, space, &capacity, err));
        const int for_restoring = max(1, multiprocessors / restoring_share);
        blocks =
            min(capacity, purpose == PD_PURPOSE_RESTORING ? for_restoring : max(1, multiprocessors - for_restoring));

        PD_TRY(upload_twiddles(&space.d_grid_twiddles, shape.grid_px, err));
        PD_TRY(allocate(&space.d_focal, shape.wavelengths * grid * PD_CHANNELS * grid, err));
        PD_TRY(allocate(&space.d_frame_rows, padded / 2 * PD_CHANNELS * padded, err));
        PD_TRY(allocate(&space.d_pupil_lines, grid * PD_CHANNELS * side, err));
        PD_TRY(allocate(&space.d_psf_rows, lines * PD_CHANNELS * grid, err));
        PD_TRY(allocate(&space.d_residual_lines, padded * lines, err));
        PD_TRY(allocate(&space.d_block_sums, size_t(PD_CHANNELS + shape.parameters) * blocks, err));
        if (purpose == PD_PURPOSE_RESTORING)
            return PD_OK;
        PD_TRY(prepare_jacobian(shape, err));
        PD_TRY(allocate(&space.d_bins, pd_band_size(&shape), err));
        PD_TRY(allocate(&space.d_adjoint_rows, lines * grid * PD_CHANNELS, err));
        if (shape.is_point) {
            PD_TRY(allocate(&space.d_otfs, lines * PD_CHANNELS * grid, err));
            PD_TRY(allocate(&space.d_model_lines, grid * PD_CHANNELS * lines, err));
        }
        PD_TRY(allocate(&space.d_adjoint_lines, grid * PD_CHANNELS * lines, err));
        PD_TRY(allocate(&space.d_adjoint_field_rows, side * PD_CHANNELS * grid, err));
        PD_TRY(allocate(&space.d_jacobian[0], jacobian_values(shape), err));
        return allocate(&space.d_jacobian[1], jacobian_values(shape), err);
    }

    pd_status evaluate(Job job, const pd_roi *rois, const float *x, int parameters, pd_error *err)
    {
        Call launch = {
            { job, rois != nullptr, rois || !data_is_current, weights.mask_is_flat }, next_call(), weights, {}, {}
        };
        PD_CUDA(form_state(x, parameters, &launch.state));
        if (rois && pd_rois_need_repair(rois)) { /* repair needs the whole pair first */
            PD_CUDA(launch_load(rois));
            launch.schedule.loads = false;
        }
        const auto run = [&](const Source &source) {
            launch.number = call;
            launch.source = source;
            return launch_pipeline(*this, space, launch, blocks);
        };
        PD_CUDA(launch.schedule.loads ? transfer_frames(rois, run) : run({}));
        data_is_current = true;
        return PD_OK;
    }

    pd_status start_noise_measurement(const pd_view &view, pd_error *err) override
    {
        Call launch = {};
        launch.schedule = { Job::measure_noise, false, true, false };
        launch.number = next_call();
        launch.weights.view = view;
        PD_CUDA(launch_pipeline(*this, space, launch, blocks));
        return PD_OK;
    }

    pd_status start_gradient(const pd_roi *rois, const float *x, int parameters, pd_error *err) override
    {
        return evaluate(Job::gradient, rois, x, parameters, err);
    }

    pd_status start_normal(const float *x, int *parameters, pd_error *err) override
    {
        if (data_is_current || arrays.shape.is_point)
            next_call();
        else
            PD_TRY(evaluate(Job::spectra, nullptr, x, *parameters, err));
        State state;
        PD_CUDA(form_state(x, *parameters, &state));
        PD_CUDA(launch_field(state, nullptr));
        PD_CUDA(launch_jacobian(*this, space, *parameters));
        return PD_OK;
    }

    pd_status start_restore(const float *x, pd_error *err) override
    {
        return evaluate(Job::restore, nullptr, x, arrays.shape.parameters, err);
    }
};

} // namespace
} // namespace pd

extern "C" const pd_backend pd_backend_fused = pd::backend_table<pd::Fused>("fused", pd::Gpu::probe);
