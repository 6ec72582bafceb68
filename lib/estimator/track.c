/* A pair steps from the anchor that is there. If that will not do it waits for a newer one, and only then linearises
 * for itself. */
#include "lib/estimator/track.h"

#include <string.h>

#include "lib/estimator/sensor.h"
#include "lib/estimator/twin.h"

/* A sharpness that changes by more than this factor is another scene, or none. */
#define SAME_SCENE_FACTOR 1.5f
/* A misfit that has risen by this factor may come from a cosmic ray. */
#define CLEAN_MISFIT_FACTOR 1.15f
#define MAX_ITERATIONS 5
/* With this much of the wavefront unresolved, a step corrects the weakest modes only in part. The mirror moves by their
 * errors, so even a small move must then be followed, or the errors grow. */
#define UNRESOLVED_RAD 0.32f
/* The open loop is remembered for this many pairs, which outlasts the air over a pupil at a few kHz. */
#define OPEN_LOOP_PAIRS 1000
/* Its prior stretches to hold a sudden disturbance, or a move that the mirror did not make, within this. */
#define MAX_OPEN_LOOP_SIGMAS 4

/* A prior about zero hides what a loop does in the modes that a scene hardly shows: there the mirror follows the
 * errors, and walks away. So the prior is on the wavefront without the mirror, as in pseudo open-loop control.
 * A mode that the frames do not decide then draws the mirror back.
 * The closed loop's own variance stays in it, and makes up for the half of the open loop's that is left out. */
void pd_track_prior(const struct pd_track *track, const struct pd_shape *shape, const float *x, float *mean,
                    float *excess)
{
    for (int i = shape->mode_index; i < shape->tail_index; i++) {
        const float least_rad = (x[i] - track->mirror_rad[i]) / MAX_OPEN_LOOP_SIGMAS;
        mean[i] = track->mirror_rad[i];
        excess[i] = fmaxf(track->open_loop_rad2[i] / 2, least_rad * least_rad);
    }
}

void pd_track_follow_open_loop(struct pd_track *track, const struct pd_shape *shape, const float *x)
{
    track->open_loop_pairs += track->open_loop_pairs < OPEN_LOOP_PAIRS;
    for (int i = shape->mode_index; i < shape->tail_index; i++) {
        track->mirror_rad[i] *= 1 - 1.0f / OPEN_LOOP_PAIRS;
        const float open_rad = x[i] - track->mirror_rad[i];
        track->open_loop_rad2[i] += (open_rad * open_rad - track->open_loop_rad2[i]) / (float)track->open_loop_pairs;
    }
}

/* One pair's steps. */
struct pursuit {
    struct pd_sensor *sensor;
    const struct pd_roi *rois;
    struct pd_fit *fit;
    float prior_mean[PD_MAX_PARAMETERS];
    float max_step_rad;
    float expected_size_rad;            /* of the mirror's announced change */
    const float *start;                 /* the state that the first step left */
    float own_start[PD_MAX_PARAMETERS]; /* that, if it is not the anchor's */
    float scene_change;                 /* since the anchor's pair: the logarithm of a factor */
    bool matrix_is_fresh;
    float used_share; /* of the error that a step may leave */
};

/* The larger of the channels' relative changes of sharpness; NaN stays NaN. */
static float scene_change(const struct pd_sensor *sensor, const float *sharpness)
{
    if (!sensor->problem.traits->is_self_referenced)
        return 0;
    const float first = fabsf(logf(sharpness[0] / sensor->memory.anchor.sharpness[0]));
    const float second = fabsf(logf(sharpness[1] / sensor->memory.anchor.sharpness[1]));
    return first > second || isnan(first) ? first : second;
}

static bool is_plausible(const struct pd_sensor *sensor, float misfit)
{
    const float last = sensor->memory.anchor.misfit;
    const float min_misfit = sensor->anchor_weighting.noise_is_floor ? last - 1 : last / PD_PLAUSIBLE_MISFIT_FACTOR;
    return misfit >= min_misfit && misfit <= pd_significant_misfit(last) * PD_PLAUSIBLE_MISFIT_FACTOR;
}

static float size_rad(const struct pd_problem *problem, const float *change_rad)
{
    float squares = 0;
#pragma omp simd reduction(+ : squares)
    for (int parameter = 0; parameter < problem->optics.shape.parameters; parameter++)
        squares += problem->parameters.step_weights[parameter] * change_rad[parameter] * change_rad[parameter];
    return sqrtf(squares);
}

/* `rois` that are not NULL are loaded first. */
static enum pd_status step_from_anchor(struct pursuit *pursuit, const struct pd_roi *rois, enum pd_repair repair,
                                       struct pd_error *err)
{
    struct pd_sensor *sensor = pursuit->sensor;
    const struct pd_anchor *anchor = &sensor->memory.anchor;
    struct pd_gradient gradient;
    PD_TRY(pd_trackers_gradient(&sensor->trackers, rois, repair, anchor->parameters, &gradient, err));
    const struct pd_footing footing = { &gradient, pursuit->prior_mean, &sensor->anchor_weighting };
    pd_anchor_step(anchor, sensor->inverse_root, &sensor->problem, &footing, pursuit->fit);
    pursuit->start = anchor->x;
    pursuit->scene_change = scene_change(sensor, gradient.sharpness);
    return PD_OK;
}

/* The search for spikes takes several launches, so a pair is first repaired only as the last had to be. A hit that
 * matters shows as a risen misfit. */
static enum pd_status first_step(struct pursuit *pursuit, struct pd_error *err)
{
    struct pd_sensor *sensor = pursuit->sensor;
    const struct pd_problem *problem = &sensor->problem;
    const struct pd_frame_stats *stats = sensor->frame_stats = sensor->trackers.frame_stats;
    const enum pd_repair repair = sensor->trackers.resample ? PD_REPAIR_ALL : sensor->memory.track.repair;
    PD_TRY(step_from_anchor(pursuit, pursuit->rois, repair, err));
    sensor->budget.iterations++;
    const bool is_wrong =
        pd_pair_shows_ceiling(problem, pursuit->rois, stats) || pd_repair_for(problem, stats) > repair;
    const bool has_risen =
        !(pursuit->fit->misfit <= pd_significant_misfit(sensor->memory.anchor.misfit) * CLEAN_MISFIT_FACTOR);
    if (!is_wrong && (repair == PD_REPAIR_ALL || !has_risen))
        return PD_OK;
    PD_TRY(pd_trackers_load(&sensor->trackers, pursuit->rois, err));
    const bool has_changed = is_wrong || pd_total_stats(problem, stats).spike_px > 0;
    return has_changed ? step_from_anchor(pursuit, NULL, PD_REPAIR_NONE, err) : PD_OK;
}

enum progress {
    PROGRESS_ASTRAY,  /* another scene, or too far for steps to be trusted */
    PROGRESS_PARTIAL, /* a further step would help */
    PROGRESS_DONE,
};

/* Also gives the fit its inflated error bars, and the error that is left in it. */
static enum progress judge(struct pursuit *pursuit, bool *is_believed)
{
    const struct pd_sensor *sensor = pursuit->sensor;
    const struct pd_anchor *anchor = &sensor->memory.anchor;
    const float max_step_rad = pursuit->max_step_rad;
    struct pd_fit *fit = pursuit->fit;
    *is_believed = false;
    pd_fit_scale_sigma(fit, fit->variance_inflation = anchor->variance_inflation);
    /* Two fits differ by their errors too, but not by those that a jump's own misfit adds. */
    const float spread_rad = fminf(fit->spread_rad, PD_PLAUSIBLE_MISFIT_FACTOR * sensor->memory.track.spread_rad);
    const float scatter_rad = fit->scatter_rad * spread_rad / fit->spread_rad;
    if (!(pursuit->scene_change <= logf(SAME_SCENE_FACTOR) &&
          pd_modes_distance_rad(&sensor->problem, pursuit->start, fit->x) <= hypotf(max_step_rad, 3 * scatter_rad) &&
          fit->step_rad <= max_step_rad + 4 * spread_rad))
        return PROGRESS_ASTRAY;
    /* A step leaves about its own square, and the share by which the anchor's matrix is off for this pair. */
    float error_rad = fit->step_rad * hypotf(fit->step_rad, pursuit->matrix_is_fresh ? 0 : pursuit->scene_change / 2);
    /* Far from a minimum steps shrink slowly, which shows in what the anchor still asked of its own pair. */
    error_rad = fmaxf(error_rad, fminf(anchor->unsettled_rad, fit->step_rad));
    /* Nor can a step that noise alone would make be bettered: both fits have their errors. */
    const bool is_noise = fit->step_rad <= 2 * spread_rad && fit->gain_per_mode <= 2 * PD_NOISE_GAIN_PER_MODE;
    const float max_error_rad = sensor->problem.traits->max_error_share * spread_rad;
    const bool converged = error_rad <= max_error_rad || is_noise;
    fit->error_rad = converged ? 0 : error_rad;
    pursuit->used_share = is_noise ? 0 : error_rad / max_error_rad;
    if (converged && !is_noise) /* most of that falls in the low orders */
        pd_fit_scale_sigma(fit, hypotf(1, error_rad / fit->sigma_rad));
    *is_believed = (is_plausible(sensor, fit->misfit) || (pursuit->matrix_is_fresh && converged)) &&
                   pd_misfit_keeps_lock(fit->misfit, anchor->usual_misfit);
    const bool has_settled = pursuit->matrix_is_fresh && fit->step_rad < spread_rad;
    return (converged && *is_believed) || has_settled ? PROGRESS_DONE : PROGRESS_PARTIAL;
}

/* A step from a new linearisation at the first one's state, on the problem's pair, if that can be solved. */
static enum pd_status fresh_step(struct pursuit *pursuit, struct pd_error *err)
{
    struct pd_sensor *sensor = pursuit->sensor;
    struct pd_linearisation *at = &sensor->work[0];
    pd_linearisation_follow_anchor(at, sensor, pursuit->prior_mean);
    PD_TRY(pd_linearise(&sensor->problem, at, 0, &sensor->budget, err));
    if (at->solvable)
        pd_fit_step(at, &sensor->problem, NULL, true, pursuit->fit);
    else
        pursuit->scene_change = NAN;
    pursuit->matrix_is_fresh = true;
    return PD_OK;
}

/* The same as a first step, from that state and the mirror's change. */
static enum pd_status start_afresh(struct pursuit *pursuit, const float *from, struct pd_error *err)
{
    struct pd_sensor *sensor = pursuit->sensor;
    for (int i = 0; i < sensor->problem.optics.shape.parameters; i++)
        sensor->work[0].x[i] = pursuit->own_start[i] = from[i] + sensor->memory.mirror_rad[i];
    pursuit->start = pursuit->own_start;
    pursuit->scene_change = 0;
    PD_TRY(fresh_step(pursuit, err));
    /* A move of the mirror changes the sharpness by itself. */
    pursuit->scene_change += scene_change(sensor, sensor->work[0].normal.sharpness) - 2 * pursuit->expected_size_rad;
    return PD_OK;
}

/* The anchor's matrix will not do with a gradient from elsewhere: its weakest directions have turned. */
static enum pd_status step_again(struct pursuit *pursuit, struct pd_error *err)
{
    struct pd_sensor *sensor = pursuit->sensor;
    memcpy(sensor->work[0].x, pursuit->fit->x, pd_used_bytes(&sensor->problem));
    return fresh_step(pursuit, err);
}

/* A small move of the mirror is left to the step, which is far quicker than linearising where it ends. */
static bool anchor_may_serve(const struct pursuit *pursuit)
{
    const float spread_rad = pursuit->sensor->memory.track.spread_rad, move_rad = pursuit->expected_size_rad;
    return pursuit->sensor->trackers.count > 0 && !(spread_rad > UNRESOLVED_RAD && move_rad > 0) &&
           move_rad * move_rad <= pursuit->sensor->problem.traits->max_error_share * spread_rad;
}

/* Whether the next pair will be too far from the anchor, if what is not noise in the step grows with its age. */
static bool outruns_anchor(const struct pursuit *pursuit)
{
    const float age = (float)pursuit->sensor->memory.anchor_age, growth = (age + 1) * (age + 1) / (age * age);
    const float drift_share = fmaxf(1 - PD_NOISE_GAIN_PER_MODE / pursuit->fit->gain_per_mode, 0);
    return pursuit->used_share * (1 + drift_share * (growth - 1)) > 1;
}

static void conclude(const struct pursuit *pursuit, bool is_believed, enum pd_track_outcome held,
                     enum pd_track_outcome *outcome)
{
    struct pd_track *track = &pursuit->sensor->memory.track;
    track->is_unsettled = pursuit->fit->error_rad > 0;
    track->spread_rad = pursuit->fit->spread_rad;
    *outcome = is_believed ? held : PD_TRACK_LOST;
}

/* With the pair and the whole GPU in the problem's hands. */
static enum pd_status recover(struct pursuit *pursuit, enum pd_track_outcome *outcome, struct pd_error *err)
{
    struct pd_budget *budget = &pursuit->sensor->budget;
    for (int steps = 2;; steps++) {
        bool is_believed = false;
        const enum progress progress = judge(pursuit, &is_believed);
        if (progress == PROGRESS_ASTRAY)
            return PD_OK;
        if (progress == PROGRESS_DONE || !pd_budget_allows_iteration(budget)) {
            conclude(pursuit, is_believed, PD_TRACK_OUTRUN, outcome);
            return PD_OK;
        }
        if (steps >= MAX_ITERATIONS)
            return PD_OK;
        PD_TRY(step_again(pursuit, err));
    }
}

/* The anchor's own step comes free, and halves the lag of the weakest modes. */
static enum pd_status follow_afresh(struct pursuit *pursuit, enum pd_track_outcome *outcome, struct pd_error *err)
{
    struct pd_sensor *sensor = pursuit->sensor;
    const struct pd_memory *memory = &sensor->memory;
    PD_TRY(pd_sensor_claim_problem(sensor, err));
    if (memory->lock_state != PD_LOCK_STATE_READY)
        return PD_OK;
    PD_TRY(pd_sensor_load_problem(sensor, pursuit->rois, err));
    PD_TRY(start_afresh(pursuit, memory->track.has_moved_on ? memory->x : memory->lineage.best_x, err));
    return recover(pursuit, outcome, err);
}

/* Each skipped pair may have had its step. A search would take so long that the next pair needed one too. A near twin
 * fits too well to be told by its misfit. */
static float max_step_after(const struct pd_problem *problem, int64_t just_skipped)
{
    const float step_rad = (float)problem->settings.gates.max_tracking_step_rad;
    if (just_skipped <= 0 || pd_has_near_twin(problem))
        return step_rad;
    return fmaxf(step_rad, fminf(step_rad * (1 + (float)just_skipped), PD_VOUCHED_RAD));
}

enum pd_status pd_track_step(struct pd_sensor *sensor, const struct pd_roi *rois, int64_t just_skipped,
                             enum pd_track_outcome *outcome, struct pd_fit *fit, struct pd_error *err)
{
    const struct pd_shape *shape = &sensor->problem.optics.shape;
    const struct pd_memory *memory = &sensor->memory;
    struct pursuit pursuit; /* not cleared, as most of it is room */
    pursuit.sensor = sensor;
    pursuit.rois = rois;
    pursuit.fit = fit;
    pursuit.expected_size_rad = size_rad(&sensor->problem, memory->mirror_rad);
    pursuit.max_step_rad = max_step_after(&sensor->problem, just_skipped);
    pursuit.matrix_is_fresh = false;
    memset(pursuit.prior_mean, 0, pd_used_bytes(&sensor->problem));
    for (int i = shape->mode_index; i < shape->tail_index; i++)
        pursuit.prior_mean[i] = memory->track.mirror_rad[i] + memory->mirror_rad[i];
    *outcome = PD_TRACK_LOST;
    if (!anchor_may_serve(&pursuit))
        return follow_afresh(&pursuit, outcome, err);

    PD_TRY(first_step(&pursuit, err));
    bool is_believed = false;
    enum progress progress;
    while ((progress = judge(&pursuit, &is_believed)) != PROGRESS_DONE) {
        if (progress == PROGRESS_ASTRAY && !sensor->renewal.is_pending && !memory->track.has_moved_on)
            return PD_OK;
        if (!pd_budget_allows_iteration(&sensor->budget))
            break;
        if (!sensor->renewal.is_pending && progress == PROGRESS_ASTRAY)
            return follow_afresh(&pursuit, outcome, err);
        if (!sensor->renewal.is_pending) {
            PD_TRY(pd_sensor_claim_problem(sensor, err));
            PD_TRY(pd_trackers_hand_over(&sensor->trackers, &sensor->problem, err));
            PD_TRY(step_again(&pursuit, err));
            return recover(&pursuit, outcome, err);
        }
        PD_TRY(pd_renewal_finish(sensor, err));
        if (memory->lock_state != PD_LOCK_STATE_READY)
            return PD_OK;
        PD_TRY(step_from_anchor(&pursuit, NULL, PD_REPAIR_NONE, err));
        sensor->budget.iterations++;
    }
    if (progress != PROGRESS_ASTRAY)
        conclude(&pursuit, is_believed, outruns_anchor(&pursuit) ? PD_TRACK_OUTRUN : PD_TRACK_HELD, outcome);
    return PD_OK;
}
