/* Chooses the backend and the grid, sizes the scratch, and runs every operation once on a blank pair. */
#include "lib/estimator/setup.h"

#include <stdlib.h>

#include "kernels/math/lengths.h"
#include "lib/estimator/calibration.h"
#include "lib/estimator/centroid.h"
#include "lib/estimator/diagnosis.h"
#include "lib/estimator/filter.h"
#include "lib/estimator/loading.h"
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
    struct pd_roi rois[PD_MAX_CHANNELS];
    pd_blank_rois(problem, blank, rois);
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
    for (const struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++) {
        PD_TRY(backend->read_frames(leg->state, &frames, err));
        if (!shape->is_point)
            PD_TRY(backend->measure_noise(leg->state, &weights.view, &measurement, err));
        PD_TRY(backend->set_weights(leg->state, &weights, leg->root_filter, err));
        if (purpose == PD_PURPOSE_RESTORING && !shape->is_point)
            PD_TRY(backend->restore(leg->state, x, blank, err));
    }
    if (purpose == PD_PURPOSE_RESTORING)
        return PD_OK;
    PD_TRY(pd_problem_gradient(problem, x, parameters, &gradient, err));
    return pd_problem_linearise(problem, x, parameters, normal, err);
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
    settings->pupil.amplitude = settings->basis.planes = settings->segments.labels = NULL;
    for (struct pd_channel *channel = settings->channels; channel < settings->channels + PD_MAX_CHANNELS; channel++)
        channel->dark.pixels = channel->flat.pixels = channel->bad_pixels.pixels = NULL;
}

static size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

static enum pd_status lay_out_legs(struct pd_problem *problem, const struct pd_settings *settings,
                                   enum pd_purpose purpose, struct pd_error *err)
{
    int channels[PD_MAX_LEGS][PD_CHANNELS], later = problem->optics.shape.pupil_index - pd_later_parameters(settings);
    problem->leg_count = pd_choose_legs(settings, &problem->diversity, channels);
    if (purpose == PD_PURPOSE_RESTORING && problem->optics.shape.is_point) /* its image is channel 0 */
        problem->leg_count = 1;
    const size_t band = (size_t)pd_band_size(&problem->optics.shape);
    problem->root_filters = calloc((size_t)problem->leg_count * band, sizeof(float));
    if (!problem->root_filters)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for the noise filter");
    for (int i = 0; i < problem->leg_count; i++) {
        struct pd_leg *leg = &problem->legs[i];
        PD_TRY(pd_leg_init(leg, i, channels[i], settings, &problem->diversity, &problem->optics, &later, err));
        leg->root_filter = problem->root_filters + (size_t)i * band;
        leg->detector.masks &= purpose != PD_PURPOSE_RESTORING;
    }
    return PD_OK;
}

enum pd_status pd_problem_init(struct pd_problem *problem, const struct pd_settings *settings,
                               const struct pd_shape *shape, const char *backend, enum pd_purpose purpose,
                               struct pd_error *err)
{
    *problem = (struct pd_problem){
        .settings = *settings,
        .diversity = pd_diversity_of(settings),
        .mirror_gain = 1,
    };
    problem->traits = &pd_object_model_of(problem)->traits;
    drop_borrowed_pixels(&problem->settings);
    struct pd_backend_choice choice;
    PD_TRY(pd_backend_find(backend, &problem->backend, choice.reason, sizeof choice.reason, err));
    PD_TRY(pd_sampler_init(&problem->sampler, settings, err));
    problem->settings.last_mode = problem->sampler.modes.last_mode;
    struct pd_shape suited = pd_shape_of(&problem->sampler.settings);
    if (purpose == PD_PURPOSE_RESTORING) /* a result has no tail */
        suited.parameters = suited.tail_index;
    shape = shape ? shape : &suited;
    PD_TRY(pd_sampler_make_optics(&problem->sampler, shape, &problem->optics, err));
    PD_TRY(lay_out_legs(problem, settings, purpose, err));
    pd_parameters_init(&problem->parameters, shape, &problem->settings, problem->leg_count);
    const size_t band = (size_t)pd_band_size(shape);
    const size_t scratch_floats =
        larger(larger(pd_filter_scratch_floats(shape), pd_shift_scratch_floats(problem)),
               larger(pd_centroid_scratch_floats(problem), pd_diagnosis_scratch_floats(problem)));
    problem->moments = calloc(1, sizeof *problem->moments);
    problem->noise_bins = count_noise_bins(shape);
    problem->leg_normal = calloc(1, sizeof *problem->leg_normal);
    problem->pending_bins = calloc(2 * band, sizeof *problem->pending_bins);
    for (int i = 0; i < 2; i++)
        problem->scratch[i] = calloc(scratch_floats, sizeof(float));
    if (!problem->moments || !problem->leg_normal || !problem->pending_bins || !problem->scratch[0] ||
        !problem->scratch[1])
        return pd_fail(err, PD_ERR_NOMEM, "no memory for the noise filter");
    PD_TRY(pd_moments_init(problem->moments, &problem->optics, settings, err));
    pd_fitted_modes_segment_slopes(&problem->sampler.modes, problem->moments->slope + problem->moments->terms -
                                                                (shape->tail_index - shape->mode_index));

    PD_TRY(pd_noise_estimate_init(problem, err));
    pd_follow_warps(problem);
    problem->checksum = pd_problem_checksum(problem);
    for (struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++)
        PD_TRY(problem->backend->create(&leg->state, &leg->optics, leg->detector, purpose, err));
    return warm_up(problem, purpose, err);
}

void pd_problem_free(struct pd_problem *problem)
{
    for (struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++) {
        if (leg->state)
            problem->backend->destroy(leg->state);
        pd_leg_free(leg);
    }
    pd_sampler_free(&problem->sampler, &problem->optics);
    free(problem->moments);
    free(problem->root_filters);
    free(problem->leg_normal);
    free(problem->pending_bins);
    free(problem->scratch[0]);
    free(problem->scratch[1]);
    *problem = (struct pd_problem){ 0 };
}
