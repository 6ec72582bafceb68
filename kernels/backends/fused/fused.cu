/* The fused backend: our own transforms, inside the kernels that use them. */
#include "kernels/backends/fused/fused.cuh"

#include <cstring>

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
    float sharpness[PD_CHANNELS] = {}; /* of the current data */

    pd_status upload_turns(pd_complex **d_turns, int length, pd_error *err)
    {
        pd_complex turns[PD_MAX_LENGTH];
        for (int k = 0; k < length; k++)
            turns[k] = pd_cx(float(cos(2 * M_PI * k / length)), float(-sin(2 * M_PI * k / length)));
        PD_TRY(allocate(d_turns, length, err));
        PD_CUDA(cudaMemcpyAsync(*d_turns, turns, length * sizeof *turns, cudaMemcpyHostToDevice, stream));
        PD_CUDA(cudaStreamSynchronize(stream));
        return PD_OK;
    }

    pd_status open(pd_purpose purpose, pd_error *err)
    {
        const pd_shape &shape = arrays.shape;
        const size_t grid = shape.grid_px, padded = shape.padded_px, side = shape.pupil_px, lines = shape.band_bins + 1;
        int capacity = 0;
        PD_CUDA(pipeline_capacity(*this, &capacity));
        const int for_restoring = max(1, multiprocessors / restoring_share);
        blocks =
            min(capacity, purpose == PD_PURPOSE_RESTORING ? for_restoring : max(1, multiprocessors - for_restoring));

        PD_TRY(upload_turns(&space.d_grid_turns, shape.grid_px, err));
        PD_TRY(upload_turns(&space.d_frame_turns, shape.padded_px, err));
        PD_TRY(allocate(&space.d_focal, grid * PD_CHANNELS * grid, err));
        PD_TRY(allocate(&space.d_frame_rows, padded / 2 * PD_CHANNELS * padded, err));
        PD_TRY(allocate(&space.d_pupil_lines, grid * PD_CHANNELS * side, err));
        PD_TRY(allocate(&space.d_psf_rows, lines * PD_CHANNELS * grid, err));
        PD_TRY(allocate(&space.d_residual_lines, padded * lines, err));
        PD_TRY(allocate(&space.d_block_sums, size_t(PD_CHANNELS + shape.slots) * blocks, err));
        if (purpose == PD_PURPOSE_RESTORING)
            return PD_OK;
        PD_TRY(allocate(&space.d_pull_rows, lines * grid, err));
        PD_TRY(allocate(&space.d_adjoint_lines, grid * PD_CHANNELS * lines, err));
        PD_TRY(allocate(&space.d_returned_rows, side * PD_CHANNELS * grid, err));
        PD_TRY(allocate(&space.d_jacobian[0], jacobian_values(shape), err));
        return allocate(&space.d_jacobian[1], jacobian_values(shape), err);
    }

    /* `cuts` may be null. */
    cudaError_t evaluate(Job job, const pd_cut *cuts, const float *at)
    {
        const Source source = cuts ? stage(cuts) : Source{};
        const Call launch = { job, next_call(), cuts != nullptr, !data_is_current, source, weights, state_at(at) };
        data_is_current = job != Job::restore; /* which posts no sharpness */
        return launch_pipeline(*this, space, launch, blocks);
    }
};

pd_status survey(void *state, const pd_view *view, pd_survey *survey, pd_error *err)
{
    Fused &fused = backend_of<Fused>(state);
    Call call = {};
    call.job = Job::survey;
    call.number = fused.next_call();
    call.transforms = true;
    call.weights.view = *view;
    PD_CUDA(launch_pipeline(fused, fused.space, call, fused.blocks));
    return fused.collect_survey(survey, err);
}

pd_status gradient(void *state, const pd_cut *cuts, pd_tally *tallies, const float *at, pd_slope *slope, pd_error *err)
{
    Fused &fused = backend_of<Fused>(state);
    PD_CUDA(fused.evaluate(Job::gradient, cuts, at));
    *slope = {};
    if (cuts)
        PD_TRY(fused.collect_tallies(tallies, err));
    PD_TRY(fused.collect(mail_channel_sums, PD_CHANNELS, fused.sharpness, err));
    memcpy(slope->sharpness, fused.sharpness, sizeof fused.sharpness);
    return fused.collect(mail_results, fused.arrays.shape.slots, slope->slots, err);
}

pd_status linearise(void *state, const float *at, int slots, pd_normal *normal, pd_error *err)
{
    Fused &fused = backend_of<Fused>(state);
    const bool has_sharpness = fused.data_is_current;
    PD_CUDA(fused.evaluate(Job::bins, nullptr, at));
    PD_CUDA(launch_jacobian(fused, fused.space, slots));
    if (!has_sharpness)
        PD_TRY(fused.collect(mail_channel_sums, PD_CHANNELS, fused.sharpness, err));
    memcpy(normal->sharpness, fused.sharpness, sizeof fused.sharpness);
    return fused.collect_normal(slots, normal, err);
}

pd_status restore(void *state, const float *at, float *image, pd_error *err)
{
    Fused &fused = backend_of<Fused>(state);
    PD_CUDA(fused.evaluate(Job::restore, nullptr, at));
    return fused.collect_image(image, err);
}

} // namespace
} // namespace pd

extern "C" const pd_backend pd_backend_fused = {
    "fused",    pd::Gpu::probe,       pd::create<pd::Fused>, pd::Gpu::destroy, pd::Gpu::share_memory, pd::Gpu::load,
    pd::survey, pd::Gpu::set_weights, pd::gradient,          pd::linearise,    pd::restore,
};
