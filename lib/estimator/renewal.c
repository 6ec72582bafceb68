/* Linearises at a pair's fit and learns from it; and passes that work to the sensor's thread and back. */
#include "lib/estimator/renewal.h"

#include <string.h>

#include "lib/estimator/calibration.h"
#include "lib/estimator/sensor.h"
#include "phasediv/clock.h"

/* The filter and the noise follow the scene, which changes far more slowly than the wavefront. */
#define ANCHORS_PER_WEIGHING 32
/* The slow parameters change more slowly still, and pooling takes the host as long as all else. */
#define ANCHORS_PER_POOLING 7
/* Once the channels have drifted this far apart, the whole-pixel shift is chosen again. */
#define MAX_DRIFT_PX 3
/* The share of each anchor in the learnt variances, and in the misfit's mean. */
#define LEARNING_RATE 0.3f
#define MISFIT_RATE 0.1f

static const float *tilt_between_sides(const struct pd_leg *leg, const float *x)
{
    static const float none[2];
    return leg->sides < PD_CHANNELS ? none : x + leg->indices[leg->optics.shape.tilt_index];
}

void pd_lineage_begin(struct pd_lineage *lineage, const struct pd_problem *problem, const struct pd_fit *fit)
{
    *lineage = (struct pd_lineage){
        .usual_misfit = fit->misfit,
        .acquired_misfit = fit->misfit,
        .variance_inflation = fit->variance_inflation,
    };
    for (int i = 0; i < problem->leg_count; i++)
        memcpy(lineage->acquired_tilt_rad[i], tilt_between_sides(&problem->legs[i], fit->x), 2 * sizeof(float));
}

/* The furthest that two channels have moved apart since. */
static double drift_px(const struct pd_lineage *lineage, const struct pd_problem *problem, const float *x)
{
    float drift_rad = 0;
    for (int i = 0; i < problem->leg_count; i++) {
        const float *now = tilt_between_sides(&problem->legs[i], x), *then = lineage->acquired_tilt_rad[i];
        drift_rad = fmaxf(drift_rad, hypotf(now[0] - then[0], now[1] - then[1]));
    }
    return drift_rad / pd_problem_tilt_rad_per_px(problem);
}

/* One pair's estimate of a variance scatters by a third, so the prior follows it gradually. */
static void take_learnt(const struct pd_linearisation *at, const struct pd_problem *problem,
                        struct pd_learning *learning)
{
    const struct pd_prior *used = &at->prior;
    struct pd_prior *next = &learning->prior;
    *learning = (struct pd_learning){ at->learnt, at->slow };
    if (next->wide_blocks != used->wide_blocks) /* the doubt is to be that of a fit under the new ones */
        learning->slow = pd_pool_choose(&next->pool, &problem->parameters, next->wide_blocks, &next->wide_blocks);
    next->focus_variance = 0; /* in a loop it would follow its own errors */
    next->mode_variance = used->mode_variance + LEARNING_RATE * (next->mode_variance - used->mode_variance);
    next->tail_variance = used->tail_variance + LEARNING_RATE * (next->tail_variance - used->tail_variance);
}

static enum pd_pooling choose_pooling(struct pd_lineage *lineage, const struct pd_problem *problem,
                                      const struct pd_pool *pool, struct pd_pooled *pooled)
{
    const enum pd_pooling pooling = lineage->next_pooling;
    lineage->next_pooling = PD_POOLING_REPEAT;
    const bool is_due = pooling == PD_POOLING_NEW || pool->repeat_pairs < ANCHORS_PER_WEIGHING ||
                        ++lineage->anchors_since_pooling >= ANCHORS_PER_POOLING;
    lineage->anchors_since_pooling = is_due ? 0 : lineage->anchors_since_pooling;
    /* Where the mirror is the diversity, a frame stays for several pairs. */
    const int frame_count = problem->settings.mirror_is_diversity ? problem->settings.channel_count : 1;
    return is_due && pd_pooled_note(pooled, problem->frame_stats, frame_count) ? pooling : PD_POOLING_NONE;
}

static void set_prior(struct pd_linearisation *linearisation, const struct pd_sensor *sensor, const float *prior_mean)
{
    const struct pd_memory *memory = &sensor->memory;
    pd_linearisation_set_full(linearisation, &sensor->problem, &memory->lineage.prior, &memory->weighting);
    memcpy(linearisation->prior_mean, prior_mean, pd_used_bytes(&sensor->problem));
    memcpy(linearisation->prior_excess, memory->lineage.prior_excess, pd_used_bytes(&sensor->problem));
}

void pd_linearisation_follow_anchor(struct pd_linearisation *linearisation, const struct pd_sensor *sensor,
                                    const float *prior_mean)
{
    const struct pd_anchor *anchor = &sensor->memory.anchor;
    set_prior(linearisation, sensor, prior_mean);
    memcpy(linearisation->variance, anchor->variance, pd_used_bytes(&sensor->problem));
    linearisation->doubt = anchor->doubt;
    linearisation->learnt.concentration = anchor->concentration;
}

/* The whole-pixel shift is held: found afresh it would flicker with the aberration. */
static enum pd_status renew_weighting(struct pd_problem *problem, struct pd_memory *memory, const float *x,
                                      struct pd_error *err)
{
    if (!problem->traits->is_self_referenced || (++memory->lineage.anchors_since_weighing <= ANCHORS_PER_WEIGHING &&
                                                 !pd_needs_wider_margin(problem, &memory->weighting, x)))
        return PD_OK;
    memory->lineage.anchors_since_weighing = 0;
    memory->weighting.extra_margin = pd_margin_for(problem, x);
    return pd_weigh(problem, NULL, &memory->weighting, err);
}

/* New tables, a diagnosis and the descent of a widened block need a pair's pixels, so they wait for a search. So does a
 * misfit that has crept up as far as would have lost the lock, had it jumped. */
static bool calls_for_search(const struct pd_sensor *sensor)
{
    const struct pd_memory *memory = &sensor->memory;
    const uint32_t wide_blocks = memory->learning.prior.wide_blocks;
    float tabulated[PD_MAX_SLOW];
    return pd_choose_tabulated(&sensor->problem, &memory->learning.slow, wide_blocks,
                               ~sensor->problem.parameters.quick_blocks, 1, tabulated) ||
           wide_blocks & ~memory->lineage.prior.wide_blocks ||
           !pd_misfit_keeps_lock(memory->lineage.usual_misfit, memory->lineage.acquired_misfit);
}

static void learn_from(const struct pd_linearisation *at, struct pd_sensor *sensor)
{
    const struct pd_problem *problem = &sensor->problem;
    struct pd_memory *memory = &sensor->memory;
    struct pd_lineage *lineage = &memory->lineage;
    struct pd_anchor *anchor = &sensor->renewal.anchor;
    struct pd_fit again;
    pd_fit_step(at, problem, NULL, true, &again);
    memcpy(lineage->best_x, again.x, pd_used_bytes(problem));
    lineage->usual_misfit += MISFIT_RATE * (anchor->misfit - lineage->usual_misfit);
    take_learnt(at, problem, &memory->learning);
    float slow_change[PD_MAX_SLOW];
    for (int slow = 0; slow < problem->parameters.slow_count; slow++)
        slow_change[slow] = at->slow.mean[slow] - at->x[problem->parameters.slow_indices[slow]];
    pd_response_to_slow(at, problem, slow_change, lineage->relearnt);

    anchor->lit_misfit = again.lit_misfit;
    memcpy(anchor->sharpness, at->normal.sharpness, sizeof anchor->sharpness);
    anchor->usual_misfit = lineage->usual_misfit;
    anchor->unsettled_rad = sensor->renewal.is_unsettled ? again.step_rad : 0;
    anchor->variance_inflation = lineage->variance_inflation;
    anchor->wide_blocks = memory->learning.prior.wide_blocks;
    anchor->calibration = pd_calibration_of(problem, &memory->learning.slow, anchor->wide_blocks);
    pd_basis_errors_of(problem, at, &sensor->renewal.errors);
}

static enum pd_status renew(struct pd_sensor *sensor, struct pd_error *err)
{
    struct pd_problem *problem = &sensor->problem;
    struct pd_memory *memory = &sensor->memory;
    struct pd_lineage *lineage = &memory->lineage;
    struct pd_renewal *renewal = &sensor->renewal;
    struct pd_linearisation *at = &sensor->work[0];
    renewal->verdict = PD_VERDICT_LOST;
    PD_TRY(renew_weighting(problem, memory, at->x, err));
    PD_TRY(pd_tabulate_quick_blocks(problem, at->x, memory->learning.prior.wide_blocks, err));
    lineage->prior = memory->learning.prior;
    set_prior(at, sensor, renewal->prior_mean);
    at->pooling = choose_pooling(lineage, problem, &lineage->prior.pool, &memory->pooled);
    at->slow = memory->learning.slow;
    at->inverse_root = renewal->inverse_root;
    pd_trackers_keep_anchor(&sensor->trackers);
    PD_TRY(pd_linearise(problem, at, 1, &renewal->budget, err));
    if (lineage->anchors_since_weighing == ANCHORS_PER_WEIGHING / 2)
        PD_TRY(pd_measure_variance_inflation(problem, at, &sensor->work[1], &lineage->variance_inflation, err));
    renewal->anchor.misfit = at->normal.gram[0] / memory->weighting.expected_cost;
    if (!(at->solvable && pd_misfit_keeps_lock(renewal->anchor.misfit, lineage->usual_misfit) &&
          drift_px(lineage, problem, at->x) <= MAX_DRIFT_PX))
        return PD_OK;
    learn_from(at, sensor);
    pd_anchor_take(&renewal->anchor, problem, at);
    renewal->verdict = calls_for_search(sensor) ? PD_VERDICT_VOUCHED : PD_VERDICT_HELD;
    return PD_OK;
}

static void work(void *argument)
{
    struct pd_sensor *sensor = argument;
    const int64_t start_ns = pd_monotonic_ns();
    sensor->renewal.status = renew(sensor, &sensor->renewal.failure);
    sensor->renewal.took_ns = pd_monotonic_ns() - start_ns;
}

static void clear_past(const struct pd_problem *problem, int parameters, float *x)
{
    memset(x + parameters, 0, pd_used_bytes(problem) - (size_t)parameters * sizeof *x);
}

enum pd_status pd_renewal_offer(struct pd_sensor *sensor, struct pd_error *err)
{
    struct pd_problem *problem = &sensor->problem;
    struct pd_memory *memory = &sensor->memory;
    struct pd_renewal *renewal = &sensor->renewal;
    if (!renewal->is_due)
        return PD_OK;
    renewal->is_due = false;
    memory->track.has_moved_on = renewal->is_pending;
    if (renewal->is_pending) {
        pd_track_follow_open_loop(&memory->track, &problem->optics.shape, memory->x);
        return PD_OK;
    }
    for (int i = 0; i < problem->optics.shape.parameters; i++)
        memory->x[i] += memory->lineage.relearnt[i];
    clear_past(problem, pd_parameters_with_tail(&problem->optics.shape, memory->learning.prior.tail_step), memory->x);
    memcpy(sensor->work[0].x, memory->x, pd_used_bytes(problem));
    pd_track_follow_open_loop(&memory->track, &problem->optics.shape, memory->x);
    pd_track_prior(&memory->track, &problem->optics.shape, memory->x, renewal->prior_mean,
                   memory->lineage.prior_excess);
    renewal->is_unsettled = memory->track.is_unsettled;
    renewal->budget = (struct pd_budget){ .iteration_ns = sensor->budget.iteration_ns };
    PD_TRY(pd_trackers_hand_over(&sensor->trackers, problem, err));

    renewal->is_pending = true;
    renewal->age = 0;
    sensor->budget.free_from_ns = renewal->helper ? pd_monotonic_ns() + renewal->took_ns : 0;
    if (renewal->helper)
        pd_helper_start(renewal->helper, work, sensor);
    else
        work(sensor);
    return PD_OK;
}

bool pd_renewal_is_done(struct pd_renewal *renewal)
{
    return renewal->is_pending && (!renewal->helper || pd_helper_is_done(renewal->helper));
}

void pd_renewal_wait(struct pd_renewal *renewal)
{
    if (renewal->helper)
        pd_helper_wait(renewal->helper);
}

static void give_to_trackers(struct pd_sensor *sensor)
{
    const struct pd_weighting *weighting = &sensor->memory.weighting;
    const size_t rest = offsetof(struct pd_weighting, expected_cost);
    memcpy(sensor->anchor_weighting.legs, weighting->legs, (size_t)sensor->problem.leg_count * sizeof *weighting->legs);
    memcpy((char *)&sensor->anchor_weighting + rest, (const char *)weighting + rest, sizeof *weighting - rest);
    pd_trackers_adopt_anchor(&sensor->trackers);
}

enum pd_status pd_renewal_finish(struct pd_sensor *sensor, struct pd_error *err)
{
    struct pd_memory *memory = &sensor->memory;
    struct pd_renewal *renewal = &sensor->renewal;
    if (!renewal->is_pending)
        return PD_OK;
    pd_renewal_wait(renewal);
    renewal->is_pending = false;
    sensor->budget.free_from_ns = 0;
    sensor->budget.iteration_ns = renewal->budget.iteration_ns;
    if (memory->lock_state >= PD_LOCK_STATE_FITTED) {
        memory->lock_state = renewal->verdict == PD_VERDICT_HELD      ? PD_LOCK_STATE_READY
                             : renewal->verdict == PD_VERDICT_VOUCHED ? PD_LOCK_STATE_VOUCHED
                                                                      : PD_LOCK_STATE_LOST;
    }
    if (renewal->status != PD_OK)
        return pd_fail(err, renewal->status, "%s", renewal->failure.message);
    clear_past(&sensor->problem,
               pd_parameters_with_tail(&sensor->problem.optics.shape, memory->lineage.prior.tail_step), memory->x);
    if (memory->lock_state != PD_LOCK_STATE_READY)
        return PD_OK;

    pd_anchor_copy(&memory->anchor, &renewal->anchor, &sensor->problem);
    memory->anchor_age = renewal->age;
    if (sensor->problem.sampler.modes.to_basis)
        memory->errors = renewal->errors;
    float *const spare = sensor->inverse_root;
    sensor->inverse_root = renewal->inverse_root;
    renewal->inverse_root = spare;
    give_to_trackers(sensor);
    return PD_OK;
}

/* What the trackers hold does not depend on the frames, so any will do. */
enum pd_status pd_renewal_resume(struct pd_sensor *sensor, struct pd_error *err)
{
    struct pd_memory *memory = &sensor->memory;
    pd_weighting_set_windows(&memory->weighting, &sensor->problem);
    PD_TRY(pd_apply_weighting(&sensor->problem, &memory->weighting, err));
    pd_trackers_keep_anchor(&sensor->trackers);
    PD_TRY(pd_problem_linearise(&sensor->problem, memory->anchor.x, memory->anchor.parameters, &sensor->work[0].normal,
                                err));
    give_to_trackers(sensor);
    return PD_OK;
}
