/* Matches each pair against a reference frame, which is renewed when it fades or the wavefront changes. */
#include "lib/motion/motion.h"

#include <string.h>

#include "kernels/operators/census/matcher.h"

/* The Sun changes within a minute, and the match fades with it. Each renewal adds one match's error to all later
 * motion, so a moment of bad seeing does not cause one. */
#define FADED_SHARE 0.85f
#define FADED_PAIRS_TO_RENEW 8

/* These leave the frames themselves beyond doubt. */
#define FLAGS_OF_THE_FIT (PD_FLAG_UNCONVERGED | PD_FLAG_UNCERTAIN | PD_FLAG_AMBIGUOUS)

/* Modes of odd order, such as coma, move an image by an amount that depends on the scene. Even ones only change what
 * the odd ones do, so they count for less. */
#define MAX_CHANGE_RAD 0.25
#define EVEN_MODE_WEIGHT 0.4
#define STEADY_PAIRS_TO_RESTART 8

static bool is_near(const struct pd_problem *problem, const struct pd_result *result, const float *wavefront_nm)
{
    float change[PD_MAX_MODE], change_nm[PD_MAX_MODE];
    for (int i = 0; i < result->mode_count; i++)
        change[i] = result->coefficients_nm[i] - wavefront_nm[i];
    pd_modes_to_fitted(&problem->sampler.modes, change, result->mode_count, change_nm);
    double squares = 0;
    for (int mode = PD_FIRST_BASIS_MODE, order = 0; mode <= problem->settings.last_mode; mode++) {
        while ((order + 1) * (order + 2) / 2 < mode)
            order++;
        const bool is_even = order % 2 == 0 && pd_has_noll_modes(&problem->settings);
        squares += pow(change_nm[mode - PD_FIRST_MODE] * (is_even ? EVEN_MODE_WEIGHT : 1), 2);
    }
    return sqrt(squares) <= MAX_CHANGE_RAD * pd_problem_nm_per_rad(problem);
}

/* Motion counts from zero at this pair. */
static void restart(struct pd_reference *reference, struct pd_result *result)
{
    *reference = (struct pd_reference){ .number = reference->number + 1, .is_held = true, .is_due = true };
    memcpy(reference->wavefront_nm, result->coefficients_nm, sizeof reference->wavefront_nm);
    result->motion = (struct pd_motion){ .status = PD_MOTION_VALID, .reference = reference->number, .quality = 1 };
}

/* A wavefront that keeps changing must not restart the count, or its motion would always be a valid zero. */
static void restart_if_steady(struct pd_reference *reference, const struct pd_problem *problem,
                              struct pd_result *result)
{
    if (reference->steady_pairs == 0 || !is_near(problem, result, reference->steady_nm)) {
        reference->steady_pairs = 0;
        memcpy(reference->steady_nm, result->coefficients_nm, sizeof reference->steady_nm);
    }
    if (++reference->steady_pairs >= STEADY_PAIRS_TO_RESTART)
        restart(reference, result);
}

/* The offset that is carried over includes what the wavefront's change has added, so the first wavefront is kept. */
static void renew_if_faded(struct pd_reference *reference, const struct pd_motion *motion)
{
    if (reference->first_quality == 0)
        reference->first_quality = motion->quality;
    reference->faded_pairs = motion->quality < FADED_SHARE * reference->first_quality ? reference->faded_pairs + 1 : 0;
    if (reference->faded_pairs < FADED_PAIRS_TO_RENEW)
        return;
    reference->number++;
    reference->is_due = true;
    reference->x_px = motion->x_px;
    reference->y_px = motion->y_px;
    reference->first_quality = 0;
    reference->faded_pairs = 0;
}

static enum pd_status match(const struct pd_reference *reference, struct pd_meters *meters, struct pd_motion *motion,
                            struct pd_error *err)
{
    const struct pd_problem *problem = meters->problem;
    struct pd_distances distances;
    PD_TRY(pd_matcher_collect(&meters->matcher, &distances, err));
    *motion = pd_peak_motion(&distances, problem->settings.motion.range_px, problem->settings.sampling);
    motion->reference = reference->number;
    if (motion->status != PD_MOTION_VALID)
        return PD_OK;
    const double nm_per_px = pd_problem_tilt_rad_per_px(problem) * pd_problem_nm_per_rad(problem);
    motion->x_px += reference->x_px;
    motion->y_px += reference->y_px;
    motion->z2_nm = (float)(motion->x_px * nm_per_px);
    motion->z3_nm = (float)(motion->y_px * nm_per_px);
    return PD_OK;
}

static void judge_by_wavefront(struct pd_reference *reference, const struct pd_problem *problem,
                               struct pd_result *result)
{
    struct pd_motion *motion = &result->motion;
    if (result->valid && is_near(problem, result, reference->wavefront_nm)) {
        reference->steady_pairs = 0;
        if (motion->status == PD_MOTION_VALID)
            renew_if_faded(reference, motion);
        return;
    }
    if (motion->status == PD_MOTION_VALID)
        *motion = (struct pd_motion){ .status = PD_MOTION_ABERRATED,
                                      .reference = reference->number,
                                      .quality = motion->quality };
    if (result->valid)
        restart_if_steady(reference, problem, result);
}

enum pd_status pd_motion_measure(struct pd_reference *reference, struct pd_meters *meters, struct pd_result *result,
                                 struct pd_error *err)
{
    struct pd_motion *motion = &result->motion;
    if (!meters->motion_device)
        return PD_OK;
    if (!reference->is_held && result->valid) {
        restart(reference, result);
    } else if (!reference->is_held) {
        *motion = (struct pd_motion){ .status = PD_MOTION_NO_REFERENCE, .reference = reference->number };
    } else if (!result->valid && result->flags & ~(uint32_t)FLAGS_OF_THE_FIT) {
        *motion = (struct pd_motion){ .status = PD_MOTION_REFUSED, .reference = reference->number };
    } else {
        PD_TRY(match(reference, meters, motion, err));
        judge_by_wavefront(reference, meters->problem, result);
    }
    return PD_OK;
}

enum pd_status pd_motion_prepare(struct pd_reference *reference, struct pd_meters *meters, struct pd_error *err)
{
    if (!reference->is_due)
        return PD_OK;
    reference->is_due = false;
    return pd_matcher_set_reference(&meters->matcher, meters->d_frame, err);
}
