/* One pair's way through the solver: track if locked, else search, then the gates and the result. */
#include <string.h>

#include "lib/estimator/calibration.h"
#include "lib/estimator/diagnosis.h"
#include "lib/estimator/gates.h"
#include "lib/estimator/mirror.h"
#include "lib/estimator/sensor.h"
#include "lib/estimator/twin.h"
#include "lib/estimator/waves.h"

#define MAX_AGE (INT32_MAX - 1)

/* Writes the slow parameters that have been learnt into a state. */
static void take_slow(const struct pd_sensor *sensor, float *x)
{
    const struct pd_parameters *table = &sensor->problem.parameters;
    for (int slow = 0; slow < table->slow_count; slow++)
        x[table->slow_indices[slow]] = sensor->memory.learning.slow.mean[slow];
}

/* Such a pair does not seed the next. */
static void refuse(struct pd_sensor *sensor, uint32_t flags, struct pd_result *result)
{
    sensor->memory.lock_state = PD_LOCK_STATE_IDLE;
    result->flags |= flags;
}

static void report_provisional(struct pd_sensor *sensor, const float *x, struct pd_result *result)
{
    sensor->has_fit = true;
    memcpy(sensor->fitted_x, x, sizeof sensor->fitted_x);
    pd_coefficients_of(&sensor->problem, x, result->provisional_nm);
}

static void report_out_of_time(struct pd_sensor *sensor, const float *best, struct pd_result *result)
{
    result->lock = PD_LOCK_SEARCHING;
    result->flags |= PD_FLAG_UNCONVERGED;
    report_provisional(sensor, best, result);
}

static void report_valid(const struct pd_sensor *sensor, const struct pd_weighting *weighting, uint32_t wide_blocks,
                         struct pd_fit *fit, struct pd_result *result)
{
    const struct pd_problem *problem = &sensor->problem;
    if (fit->error_rad > 0) {
        result->flags |= PD_FLAG_UNCONVERGED;
        pd_fit_scale_sigma(fit, hypotf(1, fit->error_rad / fit->sigma_rad));
    }
    /* The error bars are linear. What the pair leaves unresolved adds an error of about its square. Where a misfit
     * remains beside a pupil that seems to differ, so does the tail: both stand in for something rougher, such as a
     * turned edge, which throws the rim's light out of the frame. */
    const float unfitted_share = wide_blocks & problem->parameters.outline_blocks
                                     ? fminf(fmaxf(fit->misfit - (float)problem->settings.gates.trusted_misfit, 0), 1)
                                     : 0;
    const float unresolved_rad2 =
        fit->spread_rad * fit->spread_rad + sqrtf(unfitted_share) * fit->tail_rad * fit->tail_rad;
    pd_fit_scale_sigma(fit, hypotf(1, unresolved_rad2 / fit->sigma_rad));
    if (pd_tail_mimics_amplitude(problem, wide_blocks)) /* the reported modes may then be off by as much as it is */
        pd_fit_scale_sigma(fit, hypotf(1, fit->tail_rad / fit->sigma_rad));
    result->valid = true;
    result->flags |= pd_pistons_wrap(&problem->settings) ? PD_FLAG_WRAPPED : 0;
    pd_coefficients_of(problem, fit->x, result->coefficients_nm);
    pd_error_bars_of(problem, &sensor->memory.errors, fit, result->sigma_nm);
    pd_object_model_of(problem)->describe(problem, weighting, fit, result);
}

void pd_sensor_rehearse(const struct pd_sensor *sensor)
{
    static const struct pd_gradient none;
    const struct pd_anchor *anchor = &sensor->memory.anchor;
    const struct pd_weighting *weighting = &sensor->anchor_weighting;
    struct pd_fit fit;
    struct pd_result result; /* not cleared, as most of it is room */
    pd_anchor_step(anchor, sensor->inverse_root, &sensor->problem, &(struct pd_footing){ &none, anchor->x, weighting },
                   &fit);
    result.flags = pd_gate_fit(&sensor->problem, weighting, &fit);
    result.tail_rms_nm = 0;
    report_valid(sensor, weighting, anchor->wide_blocks, &fit, &result);
}

/* `failed` has the flags that the fit has already earned. */
static void report_fit(struct pd_sensor *sensor, struct pd_fit *fit, enum pd_lock lock, uint32_t wide_blocks,
                       uint32_t failed, struct pd_result *result)
{
    const struct pd_problem *problem = &sensor->problem;
    const struct pd_weighting *weighting =
        lock == PD_LOCK_TRACKING ? &sensor->anchor_weighting : &sensor->memory.weighting;
    struct pd_memory *memory = &sensor->memory;
    result->tail_rms_nm = fit->tail_rad * (float)pd_problem_nm_per_rad(problem);
    failed |= pd_gate_fit(problem, weighting, fit);
    if (!failed)
        failed = pd_slew_limit_check(&memory->slew_limit, problem, fit->x);
    /* Only further pairs can lift a scene's doubt about the instrument, so that refuses the pair but keeps the lock. */
    const bool is_in_doubt = failed == PD_FLAG_UNCERTAIN && problem->traits->is_self_referenced &&
                             !pd_is_too_uncertain(problem, fit->scatter_rad);
    if (failed)
        report_provisional(sensor, fit->x, result);
    if (failed && !is_in_doubt) {
        refuse(sensor, failed, result);
        return;
    }
    if (problem->settings.mirror_is_diversity && lock == PD_LOCK_TRACKING)
        pd_fit_scale_sigma(
            fit, hypotf(1, pd_history_error_rad(problem, memory->x, fit->x, fit->sigma_rad) / fit->sigma_rad));
    sensor->has_fit = true;
    memcpy(sensor->fitted_x, fit->x, pd_used_bytes(problem));
    sensor->renewal.is_due = true;
    memory->track.repair = pd_repair_for(problem, sensor->frame_stats);
    memcpy(memory->x, fit->x, pd_used_bytes(problem));
    memory->misfit = fit->misfit;
    result->lock = lock;
    result->flags |= failed;
    if (!failed)
        report_valid(sensor, weighting, wide_blocks, fit, result);
}

/* Chooses the weights for the loaded pair, and begins a search or leaves the last to go on. */
static enum pd_status choose_start(struct pd_sensor *sensor, struct pd_initial_guess *guess, struct pd_error *err)
{
    struct pd_problem *problem = &sensor->problem;
    struct pd_memory *memory = &sensor->memory;
    const bool is_vouched = memory->lock_state == PD_LOCK_STATE_VOUCHED;
    const float *warm = memory->lock_state == PD_LOCK_STATE_LOST || is_vouched ? memory->x : NULL;
    PD_TRY(pd_object_model_of(problem)->initial_guess(problem, memory->lock_state == PD_LOCK_STATE_SEARCHING, warm,
                                                      &memory->weighting, guess, err));
    if (guess->failed)
        return PD_OK;
    take_slow(sensor, guess->start);
    if (guess->is_unmoved)
        memcpy(memory->search.start, guess->start, sizeof guess->start);
    else
        pd_search_begin(&memory->search, problem, guess->start, &memory->learning.prior, warm,
                        is_vouched ? fmaxf(memory->misfit, 1) : 0);
    memory->lock_state = PD_LOCK_STATE_SEARCHING;
    return PD_OK;
}

/* Adds the flag of a flaw that accounts for what the search's best minimum leaves unexplained, or that a newly wide
 * block of the pupil may be mimicking. */
static enum pd_status diagnose(const struct pd_memory *memory, const struct pd_minimiser *minimiser,
                               const struct pd_roi *rois, const float *x, const struct pd_prior *prior, float misfit,
                               uint32_t *flags, struct pd_error *err)
{
    const struct pd_parameters *table = &minimiser->problem->parameters;
    const bool has_widened =
        prior->wide_blocks & ~(memory->diagnosed_blocks | table->frame_blocks | table->unknown_blocks);
    if (!has_widened &&
        !(pd_judged_misfit(minimiser->problem, misfit, prior) > minimiser->problem->settings.gates.trusted_misfit))
        return PD_OK;
    const struct pd_suspect suspect = { x, *prior };
    uint32_t flag = 0;
    PD_TRY(pd_diagnose(minimiser, rois, &suspect, &flag, err));
    *flags |= flag;
    return PD_OK;
}

static enum pd_status acquire(struct pd_sensor *sensor, const struct pd_roi *rois, struct pd_fit *fit,
                              struct pd_result *result, struct pd_error *err)
{
    struct pd_problem *problem = &sensor->problem;
    struct pd_memory *memory = &sensor->memory;
    struct pd_initial_guess guess;
    PD_TRY(choose_start(sensor, &guess, err));
    if (guess.failed) {
        refuse(sensor, guess.failed, result);
        return PD_OK;
    }

    enum pd_search_outcome outcome = PD_SEARCH_UNSOLVABLE;
    struct pd_minimiser minimiser = { problem, &memory->weighting, &sensor->work[0], &sensor->work[1],
                                      &sensor->budget };
    PD_TRY(pd_search_run(&memory->search, &minimiser, &memory->weighting, rois, &outcome, fit, err));
    if (outcome == PD_SEARCH_OUT_OF_TIME) {
        report_out_of_time(sensor, pd_search_best(&memory->search), result);
        return PD_OK;
    }
    uint32_t failed = pd_gate_unexplained(problem, &memory->weighting, fit->misfit);
    if (outcome != PD_SEARCH_FOUND) {
        const struct pd_search *search = &memory->search;
        if (search->acceptance.has_best)
            PD_TRY(diagnose(memory, &minimiser, rois, search->acceptance.best_x, &search->best_prior, fit->misfit,
                            &failed, err));
        failed |= fit->misfit > memory->weighting.max_misfit ? PD_FLAG_MISFIT_HIGH : 0;
        report_provisional(sensor, pd_search_best(&memory->search), result);
        refuse(sensor, failed | (outcome == PD_SEARCH_AMBIGUOUS ? PD_FLAG_AMBIGUOUS : PD_FLAG_UNCONVERGED), result);
        return PD_OK;
    }

    pd_basis_errors_of(problem, minimiser.here, &memory->errors);
    /* The pair joins the pool once it is linearised for the next, so here the pool is the one that it was fitted with.
     */
    struct pd_learning learning = { minimiser.here->learnt, minimiser.here->slow };
    learning.prior.pool = minimiser.here->prior.pool;
    learning.prior.tail_step = minimiser.here->prior.tail_step;
    /* Pairs that were linearised under other tables place the slow parameters less well than they say. */
    if (memory->search.refinements > 0)
        pd_pool_discount(&learning.prior.pool);
    result->calibration = pd_calibration_of(problem, &learning.slow, learning.prior.wide_blocks);
    PD_TRY(diagnose(memory, &minimiser, rois, fit->x, &learning.prior, fit->misfit, &failed, err));
    bool lacks_diversity = false;
    if (problem->traits->is_self_referenced && !failed)
        PD_TRY(pd_lacks_diversity(&minimiser, fit, &lacks_diversity, err));
    if (lacks_diversity)
        failed |= PD_FLAG_AMBIGUOUS;
    else if (pd_channels_are_swapped(problem, fit,
                                     memory->slew_limit.has_accepted ? memory->slew_limit.accepted_x : NULL,
                                     memory->were_swapped))
        failed |= PD_FLAG_CHANNELS_SWAPPED;
    if (memory->search.vouching_misfit == 0 && fit->tail_rad > problem->traits->max_searched_tail_rad &&
        fit->misfit <= problem->settings.gates.trusted_misfit)
        failed |= PD_FLAG_TURBULENT;
    memory->track = (struct pd_track){ .spread_rad = fit->spread_rad, .is_unsettled = fit->error_rad > 0 };
    pd_lineage_begin(&memory->lineage, problem, fit);
    if (problem->settings.mirror_is_diversity && !failed)
        PD_TRY(pd_allow_for_twin(problem, &memory->weighting, &learning.prior, &sensor->work[1], fit, &failed, err));
    memory->lineage.next_pooling = memory->search.vouching_misfit > 0 ? PD_POOLING_REPEAT : PD_POOLING_NEW;
    memory->lock_state = PD_LOCK_STATE_FITTED;
    report_fit(sensor, fit, PD_LOCK_ACQUIRED, learning.prior.wide_blocks, failed, result);
    memory->were_swapped = !result->valid && (memory->were_swapped || failed & PD_FLAG_CHANNELS_SWAPPED);
    if (memory->lock_state == PD_LOCK_STATE_FITTED) {
        memory->learning = learning;
        memory->diagnosed_blocks = learning.prior.wide_blocks;
    }
    return PD_OK;
}

/* Cloud and bad seeing pass. The lock is left as though the pair had not come, and the next step has to prove it. */
static void skip_pair(struct pd_sensor *sensor, bool was_locked, uint32_t flags, struct pd_result *result)
{
    if (!was_locked) {
        refuse(sensor, flags, result);
        return;
    }
    result->flags |= flags;
    result->lock = PD_LOCK_TRACKING;
    sensor->memory.lock_state = PD_LOCK_STATE_READY;
}

static enum pd_status report_tracked(struct pd_sensor *sensor, struct pd_fit *fit, struct pd_result *result,
                                     struct pd_error *err)
{
    uint32_t failed = 0;
    result->calibration = sensor->memory.anchor.calibration;
    if (sensor->problem.settings.mirror_is_diversity)
        PD_TRY(pd_allow_for_twin(&sensor->problem, &sensor->memory.weighting, &sensor->memory.lineage.prior,
                                 &sensor->work[1], fit, &failed, err));
    report_fit(sensor, fit, PD_LOCK_TRACKING, sensor->memory.anchor.wide_blocks, failed, result);
    return PD_OK;
}

/* Every state that is remembered moves with the mirror, so that later ones can be compared with it. */
static void follow_mirror(const struct pd_problem *problem, struct pd_memory *memory)
{
    struct pd_acceptance *acceptance = &memory->search.acceptance;
    float *const states[] = { memory->x,
                              memory->search.descent.x,
                              acceptance->best_x,
                              memory->slew_limit.accepted_x,
                              memory->slew_limit.rejected_x,
                              memory->track.mirror_rad };
    const int moved = problem->optics.shape.tail_index;
    for (size_t i = 0; i < sizeof states / sizeof *states; i++)
        for (int parameter = 0; parameter < moved; parameter++)
            states[i][parameter] += memory->mirror_rad[parameter];
    memset(memory->mirror_rad, 0, (size_t)moved * sizeof *memory->mirror_rad);
}

/* A search starts from the tables that were learnt, and always has a repaired pair. *keeps_anchor tells whether there
 * is one that could still serve. */
static enum pd_status load_for_search(struct pd_sensor *sensor, const struct pd_roi *rois, enum pd_lock_state if_locked,
                                      bool *keeps_anchor, struct pd_error *err)
{
    struct pd_memory *memory = &sensor->memory;
    PD_TRY(pd_sensor_claim_problem(sensor, err));
    *keeps_anchor = memory->lock_state == PD_LOCK_STATE_READY;
    memory->lock_state = *keeps_anchor ? if_locked : memory->lock_state;
    float tabulated[PD_MAX_SLOW];
    if (memory->lock_state != PD_LOCK_STATE_SEARCHING &&
        pd_choose_tabulated(&sensor->problem, &memory->learning.slow, memory->learning.prior.wide_blocks, UINT32_MAX, 1,
                            tabulated)) {
        *keeps_anchor = false;
        PD_TRY(pd_tabulate(&sensor->problem, tabulated, err));
    }
    return pd_sensor_load_problem(sensor, rois, err);
}

static enum pd_status solve(struct pd_sensor *sensor, const struct pd_roi *rois, int64_t just_skipped,
                            struct pd_fit *fit, struct pd_result *result, struct pd_error *err)
{
    struct pd_problem *problem = &sensor->problem;
    struct pd_memory *memory = &sensor->memory;
    enum pd_track_outcome outcome = PD_TRACK_LOST;
    if (memory->lock_state == PD_LOCK_STATE_READY)
        PD_TRY(pd_track_step(sensor, rois, just_skipped, &outcome, fit, err));
    const bool doubts_waves = outcome != PD_TRACK_LOST && pd_waves_are_in_doubt(problem, fit, memory->anchor.misfit,
                                                                                sensor->anchor_weighting.expected_cost);
    const bool is_tracked = outcome != PD_TRACK_LOST && !doubts_waves;
    bool was_locked = true;
    if (!is_tracked)
        PD_TRY(
            load_for_search(sensor, rois, doubts_waves ? PD_LOCK_STATE_VOUCHED : PD_LOCK_STATE_LOST, &was_locked, err));
    const uint32_t failed = pd_gate_pixels(problem, sensor->frame_stats);
    if (!failed) {
        PD_TRY(
            pd_measure_sharpness(&sensor->meters, problem, is_tracked ? &sensor->anchor_weighting : NULL, result, err));
        const uint32_t blurred = pd_gate_sharpness(problem, result);
        if (blurred) {
            skip_pair(sensor, was_locked, blurred, result);
            return PD_OK;
        }
    }

    follow_mirror(problem, memory);
    if (is_tracked && outcome == PD_TRACK_OUTRUN)
        memory->lock_state = PD_LOCK_STATE_FITTED;
    if (failed)
        refuse(sensor, failed, result);
    else if (is_tracked)
        return report_tracked(sensor, fit, result, err);
    else if (!pd_budget_allows_iteration(&sensor->budget))
        report_out_of_time(sensor, memory->x, result);
    else
        return acquire(sensor, rois, fit, result, err);
    return PD_OK;
}

/* The change is only a hint, so one that is not a plausible number is left out rather than let into the state. */
static void note_mirror_change(struct pd_sensor *sensor, const struct pd_request *request)
{
    const struct pd_problem *problem = &sensor->problem;
    const float max_rad = 100;
    if (!request->mirror_change_nm)
        return;
    float change_rad[PD_MAX_PARAMETERS];
    memset(change_rad, 0, pd_used_bytes(problem));
    pd_add_coefficients(problem, request->mirror_change_nm, request->mirror_change_count, change_rad);
    const float gain = problem->settings.mirror_is_diversity ? problem->mirror_gain : 1; /* only then is it known */
    for (int parameter = 0; parameter < problem->optics.shape.tail_index; parameter++)
        if (fabsf(change_rad[parameter]) < max_rad)
            sensor->memory.mirror_rad[parameter] +=
                (parameter < problem->optics.shape.mode_index ? 1 : gain) * change_rad[parameter];
}

/* Takes up the newest anchor, unless the last can serve and either the request names it or the newest is not made. */
static enum pd_status choose_anchor(struct pd_sensor *sensor, const struct pd_request *request, struct pd_error *err)
{
    struct pd_memory *memory = &sensor->memory;
    struct pd_renewal *renewal = &sensor->renewal;
    const bool starts_anew = request->cold || request->next_field;
    if (starts_anew) {
        renewal->is_due = false;
        PD_TRY(pd_renewal_finish(sensor, err));
        memory->slew_limit.has_accepted = false;
    }
    if (request->cold)
        pd_sensor_forget(sensor);
    if (request->next_field) /* another field has another scene, so there is nothing to track */
        memory->lock_state = memory->lock_state >= PD_LOCK_STATE_VOUCHED ? PD_LOCK_STATE_VOUCHED : PD_LOCK_STATE_IDLE;
    PD_TRY(pd_sensor_prepare(sensor, err));
    memory->anchor_age += memory->anchor_age < MAX_AGE;
    renewal->age += renewal->age < MAX_AGE - 1;
    const bool keeps_last =
        memory->lock_state == PD_LOCK_STATE_READY && sensor->trackers.count > 0 &&
        (request->anchor_age > 0 ? request->anchor_age == memory->anchor_age : !pd_renewal_is_done(renewal));
    return keeps_last ? PD_OK : pd_renewal_finish(sensor, err);
}

enum pd_status pd_sensor_estimate(struct pd_sensor *sensor, const struct pd_pair *pair,
                                  const struct pd_request *request, struct pd_result *result, struct pd_error *err)
{
    static const struct pd_request plain = { 0 };
    request = request ? request : &plain;
    struct pd_problem *problem = &sensor->problem;
    struct pd_roi rois[PD_MAX_CHANNELS];
    PD_TRY(pd_problem_find_rois(problem, pair, rois, err));
    PD_TRY(pd_check_mirror_diversity(problem, request->diversity_nm, err));

    PD_TRY(choose_anchor(sensor, request, err));
    sensor->has_fit = false;
    note_mirror_change(sensor, request);
    if (request->new_reference)
        sensor->memory.reference.is_held = false;
    sensor->budget = (struct pd_budget){ .deadline_ns = request->deadline_ns,
                                         .max_iterations = request->max_iterations,
                                         .requested_cut = request->cut,
                                         .iteration_ns = sensor->budget.iteration_ns,
                                         .free_from_ns = sensor->budget.free_from_ns };
    const bool is_locked = sensor->memory.lock_state == PD_LOCK_STATE_READY;
    *result = (struct pd_result){ .first_mode = PD_FIRST_MODE,
                                  .mode_count = pd_coefficient_count(problem),
                                  .channel_count = problem->settings.channel_count,
                                  .has_tip_tilt = problem->optics.shape.is_point,
                                  .anchor_age = is_locked ? sensor->memory.anchor_age : 0 };
    result->flags = request->refusal;
    if (!result->flags && problem->settings.mirror_is_diversity &&
        !pd_set_mirror_diversity(problem, request->diversity_nm))
        result->flags = PD_FLAG_NO_DIVERSITY;
    if (result->flags) {
        result->lock = is_locked ? PD_LOCK_TRACKING : PD_LOCK_NONE;
        return pd_motion_measure(&sensor->memory.reference, &sensor->meters, result, err);
    }

    struct pd_fit fit = { 0 };
    PD_TRY(solve(sensor, rois, request->just_skipped, &fit, result, err));
    result->misfit = isfinite(fit.misfit) ? fmaxf(fit.misfit, 0) : 0;
    result->iterations = sensor->budget.iterations;
    result->cut = sensor->budget.cut;
    for (int channel = 0; channel < problem->settings.channel_count; channel++) {
        result->flux_counts[channel] = sensor->frame_stats[channel].sum_counts;
        result->saturated_px[channel] = (uint32_t)sensor->frame_stats[channel].saturated_px;
        result->bad_px[channel] = (uint32_t)sensor->frame_stats[channel].bad_px;
        result->cosmic_px[channel] = (uint32_t)sensor->frame_stats[channel].spike_px;
    }
    return pd_motion_measure(&sensor->memory.reference, &sensor->meters, result, err);
}
