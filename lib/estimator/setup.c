/* Chooses the backend and the grid, sizes the scratch, and runs every operation once on a blank pair. */
#include "lib/estimator/setup.h"

#include <stdlib.h>

#include "kernels/math/lengths.h"
#include "lib/estimator/calibration.h"
#include "lib/estimator/centroid.h"
#include "lib/estimator/diagnosis.h"
#include "lib/estimator/filter.h"
#include "lib/estimator/noise_estimate.h"
#include "lib/estimator/object.h"
#include "lib/estimator/shift.h"
#include "lib/optics/optics.h"

static int count_noise_bins(const struct pd_shape *shape)
{
    int count = 0;
    for (int kx = 0; kx < shape->padded_px / 2; kx++)
        for (int ky = -shape->padded_px / 2; ky < shape->padded_px / 2; ky++)
            count += pd_is_noise_bin(shape, kx, ky);
    return count;
}

static enum pd_status run_everything(struct pd_problem *problem, enum pd_purpose purpose, float *blank,
                                     struct pd_normal *normal, struct pd_error *err)
{
    const struct pd_shape *shape = &problem->optics.shape;
    const struct pd_backend *backend = problem->backend;
    struct pd_roi rois[PD_CHANNELS];
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        rois[channel] = (struct pd_roi){ (unsigned char *)blank,
                                         (size_t)problem->detector.placements[channel].roi_width_px * sizeof *blank,
                                         PD_PIXEL_F32, INFINITY, false };
    const struct pd_window window = { { 0, (float)shape->width_px, 1 }, { 0, (float)shape->height_px, 1 } };
    const struct pd_weights weights = {
        .reach_bins = shape->band_bins,
        .view = { .window = window, .scale = { 1, 1 } },
        .mask = window,
    };
    const float x[PD_MAX_PARAMETERS] = { 0 }, *frames = NULL;
    struct pd_noise_measurement measurement;
    struct pd_gradient gradient;
    const int parameters = pd_parameters_with_tail(shape, 1);

    PD_TRY(pd_problem_load(problem, rois, err));
    PD_TRY(backend->read_frames(problem->state, &frames, err));
    if (!shape->is_point)
        PD_TRY(backend->measure_noise(problem->state, &weights.view, &measurement, err));
    PD_TRY(backend->set_weights(problem->state, &weights, problem->root_filter, err));
    if (purpose == PD_PURPOSE_RESTORING)
        return shape->is_point ? PD_OK : backend->restore(problem->state, x, blank, err);
    PD_TRY(backend->gradient(problem->state, rois, problem->frame_stats, x, parameters, &gradient, err));
    return backend->linearise(problem->state, x, parameters, normal, err);
}

/* Runs every operation once on a blank pair, which loads the kernels and touches the buffers. */
static enum pd_status warm_up(struct pd_problem *problem, enum pd_purpose purpose, struct pd_error *err)
{
    float *blank = calloc((size_t)pd_frame_pixels(&problem->optics.shape), sizeof *blank);
    struct pd_normal *normal = malloc(sizeof *normal);
    const enum pd_status status = blank && normal ? run_everything(problem, purpose, blank, normal, err)
                                                  : pd_fail(err, PD_ERR_NOMEM, "no memory for a frame");
    free(normal);
    free(blank);
    return status;
}

static void drop_borrowed_pixels(struct pd_settings *settings)
{
    settings->pupil.amplitude = settings->basis.planes = NULL;
    for (struct pd_channel *channel = settings->channels; channel < settings->channels + PD_CHANNELS; channel++)
        channel->dark.pixels = channel->flat.pixels = channel->bad_pixels.pixels = NULL;
}

static size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

enum pd_status pd_problem_init(struct pd_problem *problem, const struct pd_settings *settings,
                               const struct pd_shape *shape, const char *backend, enum pd_purpose purpose,
                               struct pd_error *err)
{
    *problem = (struct pd_problem){
        .settings = *settings,
        .diversity = pd_diversity_of(settings),
    };
    problem->traits = &pd_object_model_of(problem)->traits;
    drop_borrowed_pixels(&problem->settings);
    struct pd_backend_choice choice;
    PD_TRY(pd_backend_find(backend, &problem->backend, choice.reason, sizeof choice.reason, err));
    struct pd_shape suited = pd_shape_of(settings);
    if (problem->backend->slow_at_elevens && suited.grid_px % 11 == 0)
        suited = pd_shape_on_longer_grid(settings);
    if (purpose == PD_PURPOSE_RESTORING) /* a result has no tail */
        suited.parameters = suited.tail_index;
    shape = shape ? shape : &suited;
    pd_parameters_init(&problem->parameters, shape, settings);
    PD_TRY(pd_sampler_init(&problem->sampler, settings, shape, &problem->optics, err));
    PD_TRY(pd_detector_init(&problem->detector, settings, &problem->optics, err));
    problem->detector.masks &= purpose == PD_PURPOSE_SENSING;
    const size_t band = (size_t)pd_band_size(shape);
    const size_t scratch_floats =
        larger(larger(pd_filter_scratch_floats(shape), pd_shift_scratch_floats(problem)),
               larger(pd_centroid_scratch_floats(problem), pd_diagnosis_scratch_floats(shape)));
    problem->moments = calloc(1, sizeof *problem->moments);
    problem->noise_bins = count_noise_bins(shape);
    problem->root_filter = calloc(band, sizeof *problem->root_filter);
    problem->pending_bins = calloc(2 * band, sizeof *problem->pending_bins);
    for (int i = 0; i < 2; i++)
        problem->scratch[i] = calloc(scratch_floats, sizeof(float));
    if (!problem->moments || !problem->root_filter || !problem->pending_bins || !problem->scratch[0] ||
        !problem->scratch[1])
        return pd_fail(err, PD_ERR_NOMEM, "no memory for the noise filter");
    pd_moments_init(problem->moments, &problem->optics, settings);

    PD_TRY(pd_noise_estimate_init(problem, err));
    pd_follow_warps(problem);
    problem->checksum = pd_problem_checksum(problem);
    PD_TRY(problem->backend->create(&problem->state, &problem->optics, problem->detector, purpose, err));
    return warm_up(problem, purpose, err);
}

void pd_problem_free(struct pd_problem *problem)
{
    if (problem->state)
        problem->backend->destroy(problem->state);
    pd_sampler_free(&problem->sampler, &problem->optics);
    pd_detector_free(&problem->detector);
    pd_wavelet_noise_destroy(&problem->wavelet_noise);
    free(problem->moments);
    free(problem->root_filter);
    free(problem->pending_bins);
    free(problem->scratch[0]);
    free(problem->scratch[1]);
    *problem = (struct pd_problem){ 0 };
}
