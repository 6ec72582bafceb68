/* The fused backend: our own transforms, inside the kernels that use them. */
#include "kernels/backends/fused/fused.cuh"

#include "kernels/math/lengths.h"

namespace pd
{
namespace
{

struct Fused : Gpu {
    Workspace space = {};
    int blocks = 0;
    int frame_blocks = 0; /* for the frames' spectra alone, which an anchor needs beside a tracker */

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
        const size_t grid = shape.grid_px, lines = shape.band_bins + 1;
        const size_t side = shape.wavelengths * shape.pupil_px;
        int capacity = 0;
        PD_TRY(prepare_pipeline(*this, &capacity, err));
        PD_TRY(prepare_frame_stages(*this, space, err));
        const int restoring = restoring_share(multiprocessors);
        blocks = min(capacity, purpose == PD_PURPOSE_RESTORING ? restoring : max(1, multiprocessors - restoring));
        frame_blocks = purpose == PD_PURPOSE_RESTORING ? blocks : max(1, blocks - tracking_share(multiprocessors));

        PD_TRY(upload_twiddles(&space.d_grid_twiddles, shape.grid_px, err));
        PD_TRY(allocate(&space.d_focal, shape.wavelengths * grid * PD_CHANNELS * grid, err));
        PD_TRY(allocate(&space.d_pupil_lines, grid * PD_CHANNELS * side, err));
        PD_TRY(allocate(&space.d_psf_rows, lines * PD_CHANNELS * grid, err));
        PD_TRY(allocate(&space.d_block_sums, size_t(PD_CHANNELS + shape.parameters) * blocks, err));
        if (purpose == PD_PURPOSE_RESTORING)
            return PD_OK;
        PD_TRY(prepare_jacobian(shape, err));
        PD_TRY(allocate(&space.d_bins, pd_band_size(&shape), err));
        if (shape.is_point) {
            PD_TRY(allocate(&space.d_otfs, lines * PD_CHANNELS * grid, err));
            PD_TRY(allocate(&space.d_model_lines, grid * PD_CHANNELS * lines, err));
        }
        PD_TRY(allocate(&space.d_adjoint_lines, grid * PD_CHANNELS * lines, err));
        PD_TRY(allocate(&space.d_adjoint_field_rows, side * PD_CHANNELS * grid, err));
        PD_TRY(allocate(&space.d_jacobian[0], jacobian_values(shape), err));
        return allocate(&space.d_jacobian[1], jacobian_values(shape), err);
    }

    pd_status evaluate(Job job, const float *x, int parameters, pd_error *err)
    {
        Call launch = { { job, !data_is_current, weights.mask_is_flat }, next_call(), weights, {} };
        PD_CUDA(form_state(x, parameters, &launch.state));
        PD_CUDA(launch_pipeline(*this, space, launch, job == Job::spectra ? frame_blocks : blocks));
        changes_are_current &= data_is_current;
        data_is_current = true;
        return PD_OK;
    }

    pd_status start_noise_measurement(const pd_view &view, pd_error *err) override
    {
        Call launch = {};
        launch.schedule = { Job::measure_noise, true, false };
        launch.number = next_call();
        launch.weights.view = view;
        PD_CUDA(launch_pipeline(*this, space, launch, frame_blocks));
        return PD_OK;
    }

    pd_status start_gradient(const float *x, int parameters, pd_error *err) override
    {
        return evaluate(Job::gradient, x, parameters, err);
    }

    pd_status start_normal(const float *x, int *parameters, pd_error *err) override
    {
        if (data_is_current || arrays.shape.is_point)
            next_call();
        else
            PD_TRY(evaluate(Job::spectra, x, *parameters, err));
        State state;
        PD_CUDA(refresh_slow_changes(x));
        PD_CUDA(form_state(x, *parameters, &state));
        PD_CUDA(launch_field(state, nullptr));
        PD_CUDA(launch_jacobian(*this, space, *parameters));
        return PD_OK;
    }

    pd_status start_restore(const float *x, pd_error *err) override
    {
        return evaluate(Job::restore, x, arrays.shape.parameters, err);
    }
};

} // namespace
} // namespace pd

extern "C" const pd_backend pd_backend_fused = pd::backend_table<pd::Fused>("fused", pd::Gpu::probe);
