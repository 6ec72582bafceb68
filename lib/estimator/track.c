/* A Gauss-Newton step with the anchor's matrix, and further ones only while the error left is too large. */
#include "lib/estimator/track.h"

#include <string.h>

#include "lib/estimator/calibration.h"

/* The filter and the noise follow the scene, which changes far more slowly than the wavefront. */
#define PAIRS_PER_WEIGHING 32
/* The slow parameters change more slowly still, and pooling takes the host as long as all else. */
#define PAIRS_PER_POOLING 7
/* A sharpness that changes by more than this factor is another scene, or none. */
#define SAME_SCENE_FACTOR 1.5f
/* One that has risen by this factor may come from a cosmic ray. */
#define CLEAN_MISFIT_FACTOR 1.15f
/* A misfit that has grown by this factor over its recent mean may be that of another minimum. */
#define LOST_MISFIT_FACTOR 1.5f
/* Once the channels have drifted this far apart, the whole-pixel shift is chosen again. */
#define MAX_DRIFT_PX 3
#define MAX_ITERATIONS 5
/* With this much of the wavefront unresolved, a step corrects the weakest modes only in part. The mirror moves by their
 * errors, so even a small move must then be followed, or the errors grow. */
#define UNRESOLVED_RAD 0.15f
/* The share of each pair in the learnt variances, and in the misfit's mean. */
#define LEARNING_RATE 0.3f
#define MISFIT_RATE 0.1f
/* The open loop is remembered for this many pairs, which outlasts the air over a pupil at a few kHz. */
#define OPEN_LOOP_PAIRS 1000
/* Its prior stretches to hold a sudden disturbance, or a move that the mirror did not make, within this. */
#define MAX_OPEN_LOOP_SIGMAS 4

static const float *tilt_between_sides(const struct pd_leg *leg, const float *x)
{
    static const float none[2];
    return leg->sides < PD_CHANNELS ? none : x + leg->indices[leg->optics.shape.tilt_index];
}

void pd_track_begin(struct pd_track *track, const struct pd_problem *problem, const struct pd_fit *fit)
{
    *track = (struct pd_track){
        .misfit = fit->misfit,
        .usual_misfit = fit->misfit,
        .acquired_misfit = fit->misfit,
        .variance_inflation = fit->variance_inflation,
        .spread_rad = fit->spread_rad,
        .unsettled_rad = fit->error_rad,
    };
    for (int i = 0; i < problem->leg_count; i++)
        memcpy(track->acquired_tilt_rad[i], tilt_between_sides(&problem->legs[i], fit->x), 2 * sizeof(float));
}

/* The furthest that two channels have moved apart since. */
static double drift_px(const struct pd_track *track, const struct pd_problem *problem, const float *x)
{
    float drift_rad = 0;
    for (int i = 0; i < problem->leg_count; i++) {
        const float *now = tilt_between_sides(&problem->legs[i], x), *then = track->acquired_tilt_rad[i];
        drift_rad = fmaxf(drift_rad, hypotf(now[0] - then[0], now[1] - then[1]));
    }
    return drift_rad / pd_problem_tilt_rad_per_px(problem);
}

/* Frames without noise fit far below 1, where changes of the misfit mean nothing. */
static float significant(float misfit)
{
    return misfit > 1 || isnan(misfit) ? misfit : 1;
}

static bool misfit_keeps_lock(const struct pd_track *track, float misfit)
{
    return misfit <= LOST_MISFIT_FACTOR * significant(track->usual_misfit);
}

bool pd_track_has_decayed(const struct pd_track *track)
{
    return track->usual_misfit > LOST_MISFIT_FACTOR * significant(track->acquired_misfit);
}

/* One pair's estimate of a variance scatters by a third, so the prior follows it gradually. */
static void take_learnt(const struct pd_linearisation *anchor, const struct pd_problem *problem,
                        struct pd_learning *learning)
{
    const struct pd_prior *used = &anchor->prior;
    struct pd_prior *next = &learning->prior;
    *learning = (struct pd_learning){ anchor->learnt, anchor->slow };
    if (next->wide_blocks != used->wide_blocks) /* the doubt is to be that of a fit under the new ones */
        learning->slow = pd_pool_choose(&next->pool, &problem->parameters, next->wide_blocks, &next->wide_blocks);
    next->focus_variance = 0; /* in a loop it would follow its own errors */
    next->mode_variance = used->mode_variance + LEARNING_RATE * (next->mode_variance - used->mode_variance);
    next->tail_variance = used->tail_variance + LEARNING_RATE * (next->tail_variance - used->tail_variance);
}

static enum pd_pooling choose_pooling(struct pd_track *track, const struct pd_problem *problem,
                                      const struct pd_pool *pool, struct pd_pooled *pooled)
{
    const enum pd_pooling pooling = track->next_pooling;
    track->next_pooling = PD_POOLING_REPEAT;
    const bool is_due = pooling == PD_POOLING_NEW || pool->repeat_pairs < PAIRS_PER_WEIGHING ||
                        ++track->pairs_since_pooling >= PAIRS_PER_POOLING;
    track->pairs_since_pooling = is_due ? 0 : track->pairs_since_pooling;
    /* Where the mirror is the diversity, a frame stays for several pairs. */
    const int frame_count = problem->settings.mirror_is_diversity ? problem->settings.channel_count : 1;
    return is_due && pd_pooled_note(pooled, problem->frame_stats, frame_count) ? pooling : PD_POOLING_NONE;
}

/* A prior about zero hides what a loop does in the modes that a scene hardly shows: there the mirror follows the
 * errors, and walks away. So the prior is on the wavefront without the mirror, as in pseudo open-loop control.
 * A mode that the frames do not decide then draws the mirror back.
 * The closed loop's own variance stays in it, and makes up for the half of the open loop's that is left out. */
void pd_track_set_prior(const struct pd_track *track, const struct pd_problem *problem,
                        const struct pd_weighting *weighting, struct pd_linearisation *anchor)
{
    pd_linearisation_set_full(anchor, problem, &track->anchor_prior, weighting);
    anchor->pooling = track->anchor_pooling;
    for (int i = problem->optics.shape.mode_index; i < problem->optics.shape.tail_index; i++) {
        const float least_rad = (anchor->x[i] - track->mirror_rad[i]) / MAX_OPEN_LOOP_SIGMAS;
        anchor->prior_mean[i] = track->mirror_rad[i];
        anchor->prior_excess[i] = fmaxf(track->open_loop_rad2[i] / 2, least_rad * least_rad);
    }
}

static void follow_open_loop(struct pd_track *track, const struct pd_shape *shape, const float *x)
{
    track->open_loop_pairs += track->open_loop_pairs < OPEN_LOOP_PAIRS;
    for (int i = shape->mode_index; i < shape->tail_index; i++) {
        track->mirror_rad[i] *= 1 - 1.0f / OPEN_LOOP_PAIRS;
        const float open_rad = x[i] - track->mirror_rad[i];
        track->open_loop_rad2[i] += (open_rad * open_rad - track->open_loop_rad2[i]) / (float)track->open_loop_pairs;
    }
}

enum pd_status pd_track_prepare(struct pd_track *track, struct pd_problem *problem, struct pd_weighting *weighting,
                                struct pd_learning *learning, struct pd_pooled *pooled, struct pd_linearisation *anchor,
                                struct pd_budget *budget, bool *held, struct pd_error *err)
{
    track->expects_flaws = pd_problem_was_repaired(problem);
    /* The whole-pixel shift is held: found afresh it would flicker with the aberration. */
    if (problem->traits->is_self_referenced &&
        (++track->pairs_since_weighing > PAIRS_PER_WEIGHING || pd_needs_wider_margin(problem, weighting, anchor->x))) {
        track->pairs_since_weighing = 0;
        weighting->extra_margin = pd_margin_for(problem, anchor->x);
        PD_TRY(pd_weigh(problem, NULL, weighting, err));
    }
    PD_TRY(pd_tabulate_quick_blocks(problem, anchor->x, learning->prior.wide_blocks, err));
    track->anchor_prior = learning->prior;
    track->anchor_pooling = choose_pooling(track, problem, &learning->prior.pool, pooled);
    follow_open_loop(track, &problem->optics.shape, anchor->x);
    pd_track_set_prior(track, problem, weighting, anchor);
    anchor->slow = learning->slow;
    PD_TRY(pd_linearise(problem, anchor, 1, budget, err));
    if (track->pairs_since_weighing == PAIRS_PER_WEIGHING / 2)
        PD_TRY(pd_measure_variance_inflation(problem, anchor, anchor + 1, &track->variance_inflation, err));
    track->misfit = anchor->normal.gram[0] / weighting->expected_cost;
    memcpy(track->sharpness, anchor->normal.sharpness, sizeof track->sharpness);

    *held = anchor->solvable && misfit_keeps_lock(track, track->misfit) &&
            drift_px(track, problem, anchor->x) <= MAX_DRIFT_PX;
    if (!*held)
        return PD_OK;
    struct pd_fit again;
    pd_fit_step(anchor, problem, NULL, true, &again);
    for (int i = 0; i < problem->optics.shape.parameters; i++)
        track->own_step[i] = again.x[i] - anchor->x[i];
    track->unsettled_rad = track->unsettled_rad > 0 ? again.step_rad : 0;
    track->usual_misfit += MISFIT_RATE * (track->misfit - track->usual_misfit);
    take_learnt(anchor, problem, learning);
    float slow_change[PD_MAX_SLOW];
    for (int slow = 0; slow < problem->parameters.slow_count; slow++)
        slow_change[slow] = anchor->slow.mean[slow] - anchor->x[problem->parameters.slow_indices[slow]];
    pd_response_to_slow(anchor, problem, slow_change, track->relearnt);
    return PD_OK;
}

/* The larger of the channels' relative changes of sharpness; NaN stays NaN. */
static float scene_change(const struct pd_track *track, const struct pd_problem *problem, const float *sharpness)
{
    if (!problem->traits->is_self_referenced)
        return 0;
    const float first = fabsf(logf(sharpness[0] / track->sharpness[0]));
    const float second = fabsf(logf(sharpness[1] / track->sharpness[1]));
    return first > second || isnan(first) ? first : second;
}

static bool is_plausible(const struct pd_track *track, const struct pd_weighting *weighting, float misfit)
{
    const float min_misfit = weighting->noise_is_floor ? track->misfit - 1 : track->misfit / PD_PLAUSIBLE_MISFIT_FACTOR;
    return misfit >= min_misfit && misfit <= significant(track->misfit) * PD_PLAUSIBLE_MISFIT_FACTOR;
}

static float size_rad(const struct pd_problem *problem, const float *change_rad)
{
    float squares = 0;
#pragma omp simd reduction(+ : squares)
    for (int parameter = 0; parameter < problem->optics.shape.parameters; parameter++)
        squares += problem->parameters.step_weights[parameter] * change_rad[parameter] * change_rad[parameter];
    return sqrtf(squares);
}

/* One step with the anchor's matrix, from the gradient at its state. `rois` that are not NULL are loaded first. */
static enum pd_status gradient_step(struct pd_problem *problem, const struct pd_roi *rois, bool repairs,
                                    const struct pd_linearisation *anchor, float *sharpness, struct pd_fit *fit,
                                    struct pd_error *err)
{
    struct pd_gradient gradient;
    PD_TRY(pd_problem_gradient(problem, rois, repairs, anchor->x, anchor->parameters, &gradient, err));
    memcpy(sharpness, gradient.sharpness, sizeof gradient.sharpness);
    pd_fit_step(anchor, problem, &gradient, true, fit);
    return PD_OK;
}

/* The gradient of a new pair at the anchor, and the step from it. Repair takes several launches, so a pair is first
 * taken as it is unless the last had flaws. A hit that matters shows as a risen misfit. */
static enum pd_status first_step(const struct pd_track *track, struct pd_problem *problem, const struct pd_roi *rois,
                                 const struct pd_linearisation *anchor, struct pd_budget *budget, float *sharpness,
                                 struct pd_fit *fit, struct pd_error *err)
{
    const bool repairs = track->expects_flaws || pd_problem_always_repairs(problem);
    PD_TRY(gradient_step(problem, rois, repairs, anchor, sharpness, fit, err));
    budget->iterations++;
    const bool has_risen = !(fit->misfit <= significant(track->misfit) * CLEAN_MISFIT_FACTOR);
    if (!pd_problem_needs_reload(problem, rois, repairs) && (repairs || !has_risen))
        return PD_OK;

    PD_TRY(pd_problem_load(problem, rois, err));
    if (!pd_problem_was_repaired(problem) && !pd_problem_total_stats(problem).saturated_px)
        return PD_OK;
    return gradient_step(problem, NULL, false, anchor, sharpness, fit, err);
}

/* A step from a new linearisation on the loaded pair, if that can be solved. */
static enum pd_status fresh_step(struct pd_problem *problem, struct pd_linearisation *anchor, struct pd_budget *budget,
                                 float *sharpness, struct pd_fit *fit, struct pd_error *err)
{
    PD_TRY(pd_linearise(problem, anchor, 0, budget, err));
    memcpy(sharpness, anchor->normal.sharpness, sizeof anchor->normal.sharpness);
    if (anchor->solvable)
        pd_fit_step(anchor, problem, NULL, true, fit);
    return PD_OK;
}

enum pd_status pd_track_step(struct pd_track *track, struct pd_problem *problem, const struct pd_weighting *weighting,
                             const struct pd_roi *rois, const float *expected_rad, struct pd_linearisation *anchor,
                             struct pd_budget *budget, enum pd_track_outcome *outcome, struct pd_fit *fit,
                             struct pd_error *err)
{
    const float max_step_rad = (float)problem->settings.gates.max_tracking_step_rad;
    const float expected_size_rad = size_rad(problem, expected_rad);
    *outcome = PD_TRACK_LOST;
    for (int i = problem->optics.shape.mode_index; i < problem->optics.shape.tail_index; i++)
        anchor->prior_mean[i] += expected_rad[i];

    /* A small move of the mirror is left to the step, which is quicker than linearising where it ends. But if the
     * mirror is the diversity, the anchor's matrix is that of other channels. */
    bool matrix_is_fresh = problem->settings.mirror_is_diversity ||
                           (track->spread_rad > UNRESOLVED_RAD && expected_size_rad > 0) ||
                           expected_size_rad * expected_size_rad > track->spread_rad / 4;
    float sharpness[PD_CHANNELS];
    if (matrix_is_fresh) {
        /* The anchor's own step comes free, and halves the lag of the weakest modes. */
        for (int parameter = 0; parameter < anchor->parameters; parameter++)
            anchor->x[parameter] += track->own_step[parameter] + expected_rad[parameter];
        PD_TRY(pd_problem_load(problem, rois, err));
        PD_TRY(fresh_step(problem, anchor, budget, sharpness, fit, err));
    } else {
        PD_TRY(first_step(track, problem, rois, anchor, budget, sharpness, fit, err));
    }
    float start[PD_MAX_PARAMETERS];
    memcpy(start, anchor->x, pd_used_bytes(problem));
    const float change = scene_change(track, problem, sharpness);
    /* A move of the mirror changes the sharpness by itself. */
    if (!(change <= logf(SAME_SCENE_FACTOR) + (matrix_is_fresh ? 2 * expected_size_rad : 0)))
        return PD_OK;

    for (float last_step_rad = 0; anchor->solvable;) {
        pd_fit_scale_sigma(fit, fit->variance_inflation = track->variance_inflation);
        /* Two fits differ by their errors too, but not by those that a jump's own misfit adds. */
        const float spread_rad = fminf(fit->spread_rad, PD_PLAUSIBLE_MISFIT_FACTOR * track->spread_rad);
        const float scatter_rad = fit->scatter_rad * spread_rad / fit->spread_rad;
        if (!(pd_modes_distance_rad(problem, start, fit->x) <= hypotf(max_step_rad, 3 * scatter_rad) &&
              fit->step_rad <= max_step_rad + 4 * spread_rad))
            return PD_OK;
        /* A step leaves about its own square, and the share by which the last pair's matrix is off for this one. */
        float error_rad = fit->step_rad * hypotf(fit->step_rad, matrix_is_fresh ? 0 : change / 2);
        if (last_step_rad > 0) /* steps from one matrix shrink by a steady factor, which may grow twofold */
            error_rad = fit->step_rad * fminf(2 * fit->step_rad / last_step_rad, 1);
        /* Far from a minimum steps shrink slowly, which shows in what the anchor still asked of its own pair. */
        error_rad = fmaxf(error_rad, fminf(track->unsettled_rad, fit->step_rad));
        /* Nor can a step that noise alone would make be bettered: both fits have their errors. */
        const bool is_noise = fit->step_rad <= 2 * spread_rad && fit->gain_per_mode <= 2 * PD_NOISE_GAIN_PER_MODE;
        const bool converged = error_rad <= spread_rad / 2 || is_noise;
        const bool believed = (is_plausible(track, weighting, fit->misfit) || (matrix_is_fresh && converged)) &&
                              misfit_keeps_lock(track, fit->misfit);

        const bool has_settled = matrix_is_fresh && fit->step_rad < spread_rad;
        if ((converged && believed) || has_settled || !pd_budget_allows_iteration(budget)) {
            track->unsettled_rad = fit->error_rad = converged ? 0 : error_rad;
            track->spread_rad = fit->spread_rad;
            *outcome = believed ? PD_TRACK_HELD : PD_TRACK_LOST;
            return PD_OK;
        }
        if (budget->iterations >= MAX_ITERATIONS)
            return PD_OK;
        memcpy(anchor->x, fit->x, pd_used_bytes(problem));
        /* A point's matrix does not depend on the frames, so it serves for a second step, at a third of the cost. */
        if (!problem->traits->is_self_referenced && budget->iterations == 1 && !matrix_is_fresh) {
            last_step_rad = fit->step_rad;
            PD_TRY(gradient_step(problem, NULL, false, anchor, sharpness, fit, err));
            budget->iterations++;
            continue;
        }
        last_step_rad = 0;
        PD_TRY(fresh_step(problem, anchor, budget, sharpness, fit, err));
        matrix_is_fresh = true;
    }
    return PD_OK;
}
