/* Calls each leg's tracker in turn, and adds up their gradients. */
#include "lib/estimator/trackers.h"

#include <stdlib.h>
#include <string.h>

/* Runs each operation once on a blank pair, which loads the kernels. */
static enum pd_status warm_up(struct pd_trackers *trackers, struct pd_problem *problem, const float *blank,
                              struct pd_error *err)
{
    struct pd_roi rois[PD_MAX_CHANNELS];
    pd_blank_rois(problem, blank, rois);
    const float x[PD_MAX_PARAMETERS] = { 0 };
    const int parameters = problem->optics.shape.mode_index;
    struct pd_normal *normal = malloc(sizeof *normal);
    if (!normal)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a normal matrix");
    pd_trackers_keep_anchor(trackers);
    const enum pd_status status = pd_problem_linearise(problem, x, parameters, normal, err);
    free(normal);
    PD_TRY(status);
    pd_trackers_adopt_anchor(trackers);
    struct pd_gradient gradient;
    PD_TRY(pd_trackers_gradient(trackers, rois, PD_REPAIR_NONE, parameters, &gradient, err));
    return pd_trackers_hand_over(trackers, problem, err);
}

enum pd_status pd_trackers_open(struct pd_trackers *trackers, struct pd_problem *problem, struct pd_error *err)
{
    trackers->problem = problem;
    if (problem->settings.mirror_is_diversity)
        return PD_OK;
    trackers->count = problem->leg_count;
    for (int i = 0; i < trackers->count; i++)
        PD_TRY(problem->backend->create(&trackers->states[i], &problem->legs[i].optics, problem->legs[i].detector,
                                        PD_PURPOSE_TRACKING, err));
    float *blank = calloc((size_t)pd_frame_pixels(&problem->optics.shape), sizeof *blank);
    const enum pd_status status =
        blank ? warm_up(trackers, problem, blank, err) : pd_fail(err, PD_ERR_NOMEM, "no memory for a frame");
    free(blank);
    return status;
}

void pd_trackers_close(struct pd_trackers *trackers)
{
    for (int i = 0; i < trackers->count && trackers->states[i]; i++)
        trackers->problem->backend->destroy(trackers->states[i]);
    *trackers = (struct pd_trackers){ 0 };
}

void pd_trackers_keep_anchor(const struct pd_trackers *trackers)
{
    for (int i = 0; i < trackers->count; i++)
        trackers->problem->backend->keep_anchor(trackers->problem->legs[i].state, trackers->states[i]);
}

void pd_trackers_adopt_anchor(struct pd_trackers *trackers)
{
    trackers->resample = false;
    for (int i = 0; i < trackers->count; i++) {
        const struct pd_detector *detector = &trackers->problem->legs[i].detector;
        trackers->problem->backend->adopt_anchor(trackers->states[i], *detector);
        trackers->resample |= detector->resamples;
    }
}

enum pd_status pd_trackers_load(struct pd_trackers *trackers, const struct pd_roi *rois, struct pd_error *err)
{
    trackers->hold_pair = true;
    for (int i = 0; i < trackers->count; i++)
        PD_TRY(pd_leg_load(trackers->problem, &trackers->problem->legs[i], trackers->states[i], rois,
                           trackers->frame_stats, err));
    return PD_OK;
}

enum pd_status pd_trackers_gradient(struct pd_trackers *trackers, const struct pd_roi *rois, enum pd_repair repair,
                                    int parameters, struct pd_gradient *gradient, struct pd_error *err)
{
    trackers->hold_pair = true;
    memset(gradient->values, 0, (size_t)parameters * sizeof *gradient->values);
    memset(gradient->sharpness, 0, sizeof gradient->sharpness);
    for (int i = 0; i < trackers->count; i++) {
        const struct pd_leg *leg = &trackers->problem->legs[i];
        struct pd_roi own_rois[PD_CHANNELS];
        struct pd_frame_stats stats[PD_CHANNELS];
        struct pd_gradient own;
        if (rois)
            pd_leg_rois(leg, rois, repair, own_rois);
        const struct pd_errand meanwhile =
            rois && i == trackers->count - 1 ? trackers->meanwhile : (struct pd_errand){ 0 };
        PD_TRY(trackers->problem->backend->track(trackers->states[i], rois ? own_rois : NULL, stats, &own, meanwhile,
                                                 err));
        if (rois)
            pd_leg_keep_stats(leg, stats, trackers->frame_stats);
        pd_leg_add_gradient(leg, &own, parameters, gradient);
    }
    return PD_OK;
}

enum pd_status pd_trackers_hand_over(struct pd_trackers *trackers, struct pd_problem *problem, struct pd_error *err)
{
    if (!trackers->hold_pair)
        return PD_OK;
    trackers->hold_pair = false;
    memcpy(problem->frame_stats, trackers->frame_stats,
           (size_t)problem->settings.channel_count * sizeof *problem->frame_stats);
    for (int i = 0; i < trackers->count; i++)
        PD_TRY(problem->backend->hand_over(trackers->states[i], problem->legs[i].state, err));
    return PD_OK;
}

/* A GPU has room for only one waiting kernel. */
enum pd_status pd_trackers_stand_by(const struct pd_trackers *trackers, bool waits, struct pd_error *err)
{
    const struct pd_backend *backend = trackers->problem->backend;
    return trackers->count == 1 && backend->stand_by ? backend->stand_by(trackers->states[0], waits, err) : PD_OK;
}
