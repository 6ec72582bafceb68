/* The search for a wavefront, attempt by attempt.
 *
 * An attempt goes through its schedule without a tail. Only one that may be the best so far goes on to that and learns
 * its prior, and only the minimum that is accepted has the tables remade for it. */
#include "lib/estimator/search.h"

#include <string.h>

#include "kernels/math/random.h"
#include "lib/estimator/calibration.h"
#include "lib/estimator/gates.h"
#include "lib/estimator/loading.h"
#include "lib/estimator/twin.h"
#include "lib/estimator/valley.h"
#include "lib/estimator/waves.h"
#include "lib/optics/zernike.h"

#define MAX_REFINEMENTS 8
#define MAX_WAVE_MOVES 16
/* Wrong minima fit several times worse than the right one. */
#define VOUCHED_MISFIT_FACTOR 2.5f

static bool starts_at_best(int attempt)
{
    return attempt == PD_ATTEMPT_POLISH || attempt == PD_ATTEMPT_REFINE;
}

static void begin_stage(struct pd_search *search, int stage)
{
    search->stage = stage;
    search->descent.damping = 0;
    if (pd_schedule_stage(search->attempt, stage).kind != PD_STAGE_FULL) {
        search->descent.steps = 0;
        return;
    }
    const struct pd_prior rough = search->descent.prior;
    search->descent.prior = stage > 0 ? search->first_prior : search->best_prior;
    if (stage > 0) {
        search->descent.prior.noise_scale = rough.noise_scale;
        search->descent.prior.concentration = rough.concentration;
    }
}

/* A new best's first challenger is its twin. Under little diversity the other wrong minima are twins in part, so later
 * ones take some of the even modes from it. None needs the rough stages. */
static void start_from_twin(struct pd_search *search, const struct pd_problem *problem)
{
    const struct pd_shape *shape = &problem->optics.shape;
    const float *best = search->acceptance.best_x;
    float *x = search->descent.x;
    memcpy(x, best, (size_t)shape->tail_index * sizeof *x);
    for (int slow = 0; slow < problem->parameters.slow_count; slow++)
        x[problem->parameters.slow_indices[slow]] = search->start[problem->parameters.slow_indices[slow]];
    pd_make_twin(problem, shape->tail_index, x);
    struct pd_random random = pd_random_seeded((uint64_t)search->attempt, PD_STREAM_SEARCH);
    for (int i = shape->mode_index; i < shape->tail_index && search->acceptance.best_survived > 0; i++)
        x[i] = pd_random_bits(&random) % 2 ? x[i] : best[i];
    while (pd_schedule_stage(search->attempt, search->stage).kind == PD_STAGE_PARTIAL)
        search->stage++;
}

static void begin_attempt(struct pd_search *search, const struct pd_problem *problem, int attempt)
{
    const bool goes_on = starts_at_best(attempt);
    search->attempt = attempt;
    search->wave_moves = goes_on ? search->wave_moves : 0;
    search->descent = (struct pd_descent){ .prior = pd_prior_initial(problem) };
    search->descent.prior.wide_blocks = search->first_prior.wide_blocks;
    search->descent.prior.pool = search->first_prior.pool;
    begin_stage(search, 0);
    memcpy(search->descent.x, goes_on ? search->acceptance.best_x : search->start, sizeof search->start);
    if (goes_on)
        return;
    const struct pd_acceptance *acceptance = &search->acceptance;
    if (pd_has_near_twin(problem) && acceptance->has_best && (acceptance->best_survived == 0 || attempt % 3 != 0)) {
        start_from_twin(search, problem);
        return;
    }
    pd_schedule_start(attempt, acceptance->best_x, &problem->optics.shape, search->descent.x);
    pd_object_model_of(problem)->centre(problem, search->descent.x);
}

void pd_search_begin(struct pd_search *search, const struct pd_problem *problem, const float *start,
                     const struct pd_prior *prior, const float *warm, float vouching_misfit)
{
    /* A start from zero has to confirm what the last state leads to, and finds a weak wavefront by itself. */
    if (warm && vouching_misfit == 0 && pd_modes_distance_rad(problem, NULL, warm) <= PD_WEAK_RAD)
        warm = NULL;
    *search = (struct pd_search){ .first_prior = *prior, .best_prior = *prior, .vouching_misfit = vouching_misfit };
    search->first_prior.tail_step =
        prior->tail_step < PD_COMPARING_TAIL_STEP ? prior->tail_step : PD_COMPARING_TAIL_STEP;
    /* A misaligned channel leaves a misfit that leads a descent astray, so it is fitted from the first step. */
    if (vouching_misfit == 0)
        search->first_prior.wide_blocks |= problem->parameters.frame_blocks;
    /* A level that a calm bench has run down would be slow to rise. */
    search->first_prior.tail_variance = fmaxf(prior->tail_variance, pd_prior_initial(problem).tail_variance);
    search->first_prior.mode_variance = fmaxf(prior->mode_variance, pd_prior_initial(problem).mode_variance);
    memcpy(search->start, start, sizeof search->start);
    if (warm)
        memcpy(search->acceptance.best_x, warm, sizeof search->acceptance.best_x);
    begin_attempt(search, problem,
                  !warm                 ? PD_ATTEMPT_FIRST_COLD
                  : vouching_misfit > 0 ? PD_ATTEMPT_VOUCHED
                                        : PD_ATTEMPT_WARM);
}

const float *pd_search_best(const struct pd_search *search)
{
    return search->acceptance.has_best ? search->acceptance.best_x : search->descent.x;
}

float pd_judged_misfit(const struct pd_problem *problem, float misfit, const struct pd_prior *prior)
{
    return misfit * (problem->optics.shape.is_point ? fmaxf(prior->concentration / PD_LIT_SCATTER, 1) : 1);
}

/* One call of pd_search_run. */
struct run {
    struct pd_search *search;
    struct pd_minimiser *minimiser;
    struct pd_problem *problem;
    struct pd_weighting *weighting;
    const struct pd_roi *rois;
    struct pd_fit *fit;
    float applied_width, expected_cost; /* of the filter that the backend has */
    enum pd_search_outcome outcome;     /* PD_SEARCH_OUT_OF_TIME stands for a search that goes on */
};

static enum pd_status descend(struct run *run, const struct pd_stage *stage, enum pd_ending *ending,
                              struct pd_error *err)
{
    const struct pd_shape *shape = &run->problem->optics.shape;
    if (stage->width != run->applied_width) {
        run->applied_width = stage->width;
        PD_TRY(pd_object_model_of(run->problem)
                   ->narrow(run->problem, run->weighting, stage->width, &run->expected_cost, err));
    }
    const int by_order =
        stage->order ? pd_parameter_of_mode(shape, pd_zernike_last_of_order(stage->order)) + 1 : shape->tail_index;
    const struct pd_goal goal = {
        .parameters = stage->kind == PD_STAGE_FULL   ? 0
                      : by_order < shape->tail_index ? by_order
                                                     : shape->tail_index,
        .max_tail_step = run->search->attempt == PD_ATTEMPT_REFINE ? PD_TAIL_STEPS : PD_COMPARING_TAIL_STEP,
        .mimicry = stage->mimicry,
        .expected_cost = run->expected_cost,
        .max_steps = stage->max_steps,
        .starts_at_minimum = starts_at_best(run->search->attempt),
    };
    return pd_descend(run->minimiser, &goal, &run->search->descent, ending, run->fit, err);
}

static enum pd_status weigh_again(struct run *run, struct pd_error *err)
{
    if (!run->problem->traits->is_self_referenced)
        return PD_OK;
    run->weighting->extra_margin = pd_margin_for(run->problem, run->search->descent.x);
    PD_TRY(pd_weigh(run->problem, NULL, run->weighting, err));
    run->expected_cost = run->weighting->expected_cost;
    return PD_OK;
}

static void refine(const struct run *run)
{
    struct pd_search *search = run->search;
    search->acceptance.best_misfit = pd_judged_misfit(run->problem, run->fit->misfit, &search->descent.prior);
    memcpy(search->acceptance.best_x, search->descent.x, sizeof search->descent.x);
    search->best_prior = search->descent.prior;
    begin_attempt(search, run->problem, PD_ATTEMPT_REFINE);
}

/* A scene's minimum for a new wavefront may lie at the wrong end of the diversity's valley. Once it has left that, the
 * pool is dropped, since it was linearised there. */
static enum pd_status conclude(struct run *run, struct pd_error *err)
{
    struct pd_search *search = run->search;
    const struct pd_parameters *table = &run->problem->parameters;
    const uint32_t diversity = 1u << table->slow_blocks[pd_diversity_slow(table)];
    struct pd_pool *pool = &search->descent.prior.pool;
    bool has_moved = false;
    if (run->problem->traits->is_self_referenced && !search->has_walked_valley && search->vouching_misfit == 0) {
        search->has_walked_valley = true;
        if (run->minimiser->here->prior.wide_blocks & diversity)
            has_moved = !(search->first_prior.wide_blocks & diversity) && pool->new_pairs + pool->repeat_pairs > 0;
        else
            PD_TRY(pd_walk_valley(run->minimiser, &search->descent, run->fit, &has_moved, err));
    }
    if (has_moved) {
        *pool = (struct pd_pool){ .valley = pool->valley };
        refine(run);
    } else {
        run->outcome = PD_SEARCH_FOUND;
    }
    return PD_OK;
}

/* If a rival that lies whole waves of piston away fits better, the descent is moved there, under a prior that holds it.
 */
static enum pd_status compare_waves(struct run *run, enum pd_waves *waves, struct pd_error *err)
{
    struct pd_search *search = run->search;
    const struct pd_shape *shape = &run->problem->optics.shape;
    *waves = search->wave_moves < MAX_WAVE_MOVES ? PD_WAVES_TOLD : PD_WAVES_UNTOLD;
    if (pd_searches_waves(run->problem) && *waves == PD_WAVES_TOLD)
        PD_TRY(pd_compare_waves(run->minimiser, search->descent.x, waves, err));
    if (*waves != PD_WAVES_MOVED)
        return PD_OK;
    search->wave_moves++;
    const float variance = powf(pd_modes_distance_rad(run->problem, NULL, search->descent.x), 2) /
                           (float)(shape->tail_index - shape->mode_index);
    search->descent.prior.mode_variance = fmaxf(search->descent.prior.mode_variance, variance);
    search->first_prior.mode_variance = fmaxf(search->first_prior.mode_variance, variance);
    return PD_OK;
}

/* Ends the search at the attempt's minimum, unless that calls for other tables, a longer tail or other waves. */
static enum pd_status accept(struct run *run, struct pd_error *err)
{
    struct pd_search *search = run->search;
    const struct pd_linearisation *here = run->minimiser->here;
    const uint32_t wide_blocks = here->learnt.wide_blocks;
    const bool is_settled = here->learnt.tail_step <= here->prior.tail_step;
    float tabulated[PD_MAX_SLOW];
    /* The pool's estimate is shrunk for a misfit that stale tables may have caused. */
    struct pd_slow_estimate fitted = here->slow;
    for (int i = 0; i < run->problem->parameters.slow_count; i++)
        fitted.mean[i] = search->descent.x[run->problem->parameters.slow_indices[i]];
    const bool is_stale = pd_choose_tabulated(run->problem, &fitted, wide_blocks,
                                              ~run->problem->parameters.quick_blocks, PD_FRESH_RANGE_SHARE, tabulated);
    if ((!is_stale && is_settled) || search->refinements == MAX_REFINEMENTS) {
        enum pd_waves waves;
        PD_TRY(compare_waves(run, &waves, err));
        if (waves == PD_WAVES_TOLD)
            return conclude(run, err);
        if (waves == PD_WAVES_MOVED)
            refine(run);
        else
            run->outcome = PD_SEARCH_AMBIGUOUS;
        return PD_OK;
    }
    if (is_stale) {
        PD_TRY(pd_tabulate(run->problem, tabulated, err));
        PD_TRY(pd_problem_load(run->problem, run->rois, err));
        PD_TRY(weigh_again(run, err));
    }
    for (int i = 0; i < run->problem->parameters.slow_count; i++)
        if (!(wide_blocks >> run->problem->parameters.slow_blocks[i] & 1))
            search->descent.x[run->problem->parameters.slow_indices[i]] = 0;
    search->refinements++;
    refine(run);
    return PD_OK;
}

static bool is_vouched_for(const struct run *run)
{
    const struct pd_search *search = run->search;
    return search->attempt == PD_ATTEMPT_VOUCHED &&
           pd_modes_distance_rad(run->problem, search->acceptance.best_x, search->descent.x) < PD_VOUCHED_RAD &&
           run->fit->misfit <= VOUCHED_MISFIT_FACTOR * search->vouching_misfit;
}

static enum pd_status end_attempt(struct run *run, bool is_full, bool converged, struct pd_error *err)
{
    struct pd_search *search = run->search;
    struct pd_acceptance *acceptance = &search->acceptance;
    const struct pd_linearisation *here = run->minimiser->here;
    const float misfit = pd_judged_misfit(run->problem, run->fit->misfit, &search->descent.prior);
    /* A descent that is cut short on a later pair than its start's must show that this is still the same wavefront. */
    if (converged && run->fit->error_rad > 0 && starts_at_best(search->attempt))
        converged = misfit <= PD_PLAUSIBLE_MISFIT_FACTOR * fmaxf(acceptance->best_misfit, 1);
    if (converged && (search->attempt == PD_ATTEMPT_REFINE || is_vouched_for(run)))
        return accept(run, err);
    if (search->attempt == PD_ATTEMPT_REFINE) {
        run->outcome = PD_SEARCH_UNSOLVABLE;
        return PD_OK;
    }
    const struct pd_candidate candidate = {
        .x = search->descent.x,
        .misfit = misfit,
        .rough_misfit = search->rough_misfit,
        .score = is_full && here->solvable ? pd_evidence_score(here, run->fit) : INFINITY,
        .sigma_rad = is_full && converged ? run->fit->sigma_rad : 0,
        .steps = search->descent.steps,
        .converged = converged,
        .is_cut_short = run->fit->error_rad > 0,
        .attempt = search->attempt,
    };
    const enum pd_rank rank = pd_acceptance_add(acceptance, run->problem, &candidate);
    if (rank == PD_RANK_NEW_BEST)
        search->best_prior = search->descent.prior;
    const bool trusted = pd_acceptance_is_trusted(acceptance, run->problem);
    /* A fit at the noise whose error bars are too wide cannot be bettered, and the gates will refuse it. */
    const bool is_hopeless = is_full && here->solvable &&
                             run->fit->misfit <= run->problem->settings.gates.trusted_misfit &&
                             pd_is_too_uncertain(run->problem, run->fit->scatter_rad);
    if (trusted && is_full && converged && rank != PD_RANK_WORSE)
        return accept(run, err);
    const int next = search->attempt < PD_ATTEMPT_FIRST_COLD ? PD_ATTEMPT_FIRST_COLD : search->attempt + 1;
    if (is_hopeless) {
        run->outcome = PD_SEARCH_FOUND;
    } else if (search->attempt == PD_ATTEMPT_POLISH || (!trusted && next == PD_MAX_ATTEMPTS) ||
               (next >= run->problem->traits->hopeless_attempts &&
                !(acceptance->has_best && acceptance->best_misfit <= run->weighting->max_misfit))) {
        run->fit->misfit = acceptance->best_misfit;
        run->outcome = acceptance->best_votes ? PD_SEARCH_AMBIGUOUS : PD_SEARCH_UNSOLVABLE;
    } else {
        begin_attempt(search, run->problem, trusted ? PD_ATTEMPT_POLISH : next);
    }
    return PD_OK;
}

/* Whether the attempt that has just ended blurs more than the mask allows for. Even a wrong minimum tells that. */
static bool needs_wider_margin(const struct run *run)
{
    const struct pd_search *search = run->search;
    return search->attempt > PD_ATTEMPT_VOUCHED &&
           (!search->acceptance.has_best || run->fit->misfit < search->acceptance.best_misfit) &&
           pd_needs_wider_margin(run->problem, run->weighting, search->descent.x);
}

/* Earlier misfits cannot be compared with those to come, so the full stage runs again as the first to count. */
static enum pd_status widen_margin(struct run *run, struct pd_error *err)
{
    struct pd_search *search = run->search;
    PD_TRY(weigh_again(run, err));
    search->acceptance.has_best = false;
    search->acceptance.count = 0;
    search->descent.damping = 0;
    search->descent.steps =
        search->descent.steps < PD_FAST_DESCENT_STEPS ? search->descent.steps : PD_FAST_DESCENT_STEPS;
    if (search->attempt == PD_ATTEMPT_POLISH) {
        search->attempt = PD_ATTEMPT_WARM;
        search->stage = 1;
    }
    return PD_OK;
}

/* Attempts that differ only by whole waves are to count as one. So each takes the waves of the best minimum if it is
 * then at that, and else has its own searched for, or takes the fewest. */
static enum pd_status choose_waves(struct run *run, enum pd_waves *waves, struct pd_error *err)
{
    struct pd_search *search = run->search;
    *waves = PD_WAVES_TOLD;
    if (run->problem->settings.segments.count == 0)
        return PD_OK;
    if (!pd_searches_waves(run->problem)) {
        pd_wrap_pistons(run->problem, NULL, search->descent.x);
        return PD_OK;
    }
    float x[PD_MAX_PARAMETERS];
    memcpy(x, search->descent.x, sizeof x);
    pd_wrap_pistons(run->problem, search->acceptance.best_x, x);
    if (!search->acceptance.has_best || search->wave_moves >= MAX_WAVE_MOVES ||
        pd_modes_distance_rad(run->problem, search->acceptance.best_x, x) > PD_VOUCHED_RAD)
        return compare_waves(run, waves, err);
    if (pd_modes_distance_rad(run->problem, search->descent.x, x) > 0) {
        memcpy(search->descent.x, x, sizeof x);
        search->descent.prior.mode_variance = search->first_prior.mode_variance;
        search->wave_moves++;
        *waves = PD_WAVES_MOVED;
    }
    return PD_OK;
}

static enum pd_status end_stage(struct run *run, enum pd_stage_kind kind, bool converged, struct pd_error *err)
{
    struct pd_search *search = run->search;
    if (kind == PD_STAGE_FULL)
        return needs_wider_margin(run) ? widen_margin(run, err) : end_attempt(run, true, converged, err);
    search->rough_misfit = run->fit->misfit;
    enum pd_waves waves = PD_WAVES_TOLD;
    if (kind == PD_STAGE_REPORTED)
        PD_TRY(choose_waves(run, &waves, err));
    if (waves == PD_WAVES_MOVED) {
        begin_stage(search, search->stage);
        return PD_OK;
    }
    if (kind == PD_STAGE_REPORTED &&
        !pd_acceptance_may_improve(&search->acceptance, run->problem, search->descent.x, run->fit->misfit))
        return end_attempt(run, false, converged, err);
    begin_stage(search, search->stage + 1);
    return PD_OK;
}

enum pd_status pd_search_run(struct pd_search *search, struct pd_minimiser *minimiser, struct pd_weighting *weighting,
                             const struct pd_roi *rois, enum pd_search_outcome *outcome, struct pd_fit *fit,
                             struct pd_error *err)
{
    struct run run = {
        search, minimiser, minimiser->problem, weighting, rois, fit, 0, weighting->expected_cost, PD_SEARCH_OUT_OF_TIME
    };
    while (run.outcome == PD_SEARCH_OUT_OF_TIME && pd_budget_allows_iteration(minimiser->budget)) {
        const struct pd_stage stage = pd_schedule_stage(search->attempt, search->stage);
        enum pd_ending ending = PD_ENDING_STALLED;
        PD_TRY(descend(&run, &stage, &ending, err));
        if (ending != PD_ENDING_OUT_OF_TIME)
            PD_TRY(end_stage(&run, stage.kind, ending == PD_ENDING_CONVERGED, err));
    }
    *outcome = run.outcome;
    if (run.outcome == PD_SEARCH_FOUND) {
        PD_TRY(pd_measure_variance_inflation(run.problem, minimiser->here, minimiser->trial, &fit->variance_inflation,
                                             err));
        pd_fit_scale_sigma(fit, fit->variance_inflation);
    }
    return PD_OK;
}
