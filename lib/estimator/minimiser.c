/* A Levenberg-Marquardt descent.
 *
 * A trial is linearised at once, since nearly every one is accepted. It is judged under the prior of the state that it
 * left, and then learns its own. */
#include "lib/estimator/minimiser.h"

#include <string.h>

#include "lib/estimator/calibration.h"

#define FIRST_DAMPING 1e-3f
#define MIN_DAMPING 1e-7f
#define MAX_DAMPING 1e4f
/* Slow parameters far from their tables make the gradient inexact. A short step that fails even so damped shows that.
 */
#define LEVEL_DAMPING 0.05f
#define LEARNING_ROUNDS 3
#define ROUGH_STEP_RAD 0.1f
/* A full descent has arrived once its step is under a quarter of an error bar in each mode, which is this chi-square.
 */
#define ARRIVED_GAIN_PER_MODE 0.06f
/* Where the wavefront drifts and each pair has time for one iteration, steps never get shorter than the drift. One that
 * a tracker could take then has to do, but only after this many: a scene of low contrast has plateaus half a radian
 * from the truth, which take several short steps to cross. */
#define PLATEAU_STEPS 12

static enum pd_status linearise(struct pd_minimiser *minimiser, const struct pd_goal *goal,
                                const struct pd_descent *descent, struct pd_linearisation *linearisation,
                                struct pd_error *err)
{
    const struct pd_prior *prior = &descent->prior;
    if (!goal->keeps_tables)
        PD_TRY(pd_tabulate_quick_blocks(minimiser->problem, linearisation->x, prior->wide_blocks, err));
    pd_linearisation_set_full(linearisation, minimiser->problem, prior, minimiser->weighting);
    linearisation->is_full = goal->parameters == 0;
    linearisation->parameters = linearisation->is_full ? linearisation->parameters : goal->parameters;
    /* A block can have the evidence to be wide where it is narrow, and not where it is wide. That would never end. */
    linearisation->may_widen = !goal->starts_at_minimum || descent->steps < PLATEAU_STEPS;
    linearisation->mimicry = goal->mimicry;
    linearisation->expected_cost = goal->expected_cost;
    return pd_linearise(minimiser->problem, linearisation, LEARNING_ROUNDS, minimiser->budget, err);
}

/* The pool stays as it was before this pair, and a tail is never shortened under a state. */
static void take_learnt(const struct pd_linearisation *here, const struct pd_goal *goal, struct pd_prior *prior)
{
    if (!here->solvable)
        return;
    const struct pd_prior *learnt = &here->learnt;
    const bool lengthens = learnt->tail_step > here->prior.tail_step && learnt->tail_step <= goal->max_tail_step;
    pd_prior_take_variances(prior, learnt);
    prior->tail_step = here->prior.tail_step + lengthens;
}

static bool has_arrived(const struct pd_minimiser *minimiser, const struct pd_descent *descent,
                        const struct pd_fit *fit, bool has_time)
{
    const struct pd_linearisation *here = minimiser->here;
    if (!here->is_full || descent->damping > LEVEL_DAMPING || descent->steps >= 2 * PLATEAU_STEPS)
        return fit->step_rad < fmaxf(ROUGH_STEP_RAD, here->is_full ? fit->spread_rad : 0);
    /* Without time for another step, the next pair brings other noise. */
    return fit->step_rad < fmaxf(ROUGH_STEP_RAD, fit->spread_rad / 4) &&
           fit->gain_per_mode < (has_time ? ARRIVED_GAIN_PER_MODE : PD_NOISE_GAIN_PER_MODE) &&
           descent->prior.tail_step == here->prior.tail_step;
}

enum pd_status pd_descend(struct pd_minimiser *minimiser, const struct pd_goal *goal, struct pd_descent *descent,
                          enum pd_ending *ending, struct pd_fit *fit, struct pd_error *err)
{
    const struct pd_problem *problem = minimiser->problem;
    descent->damping = descent->damping > 0 ? descent->damping : FIRST_DAMPING;
    memcpy(minimiser->here->x, descent->x, sizeof descent->x);
    PD_TRY(linearise(minimiser, goal, descent, minimiser->here, err));

    for (;; descent->steps++) {
        struct pd_linearisation *here = minimiser->here, *trial = minimiser->trial;
        const bool has_time = pd_budget_allows_iteration(minimiser->budget);
        take_learnt(here, goal, &descent->prior);
        if (here->solvable) {
            pd_fit_step(here, problem, NULL, false, fit);
            const bool arrived = has_arrived(minimiser, descent, fit, has_time);
            if (arrived || (!has_time && descent->steps >= (goal->starts_at_minimum ? 1 : PLATEAU_STEPS) &&
                            fit->step_rad < problem->settings.gates.max_tracking_step_rad)) {
                fit->error_rad = arrived ? 0 : fit->step_rad;
                memcpy(descent->x, fit->x, sizeof descent->x);
                *ending = PD_ENDING_CONVERGED;
                return PD_OK;
            }
        }
        fit->misfit = here->normal.gram[0] / goal->expected_cost;
        fit->error_rad = 0;
        fit->sigma_rad = here->solvable ? fit->sigma_rad : INFINITY;
        if (descent->steps >= goal->max_steps || descent->damping > MAX_DAMPING ||
            !pd_damped_step(here, problem, descent->damping, &trial->factor, trial->x)) {
            *ending = PD_ENDING_STALLED;
            return PD_OK;
        }
        if (!has_time) { /* costs of different pairs cannot be compared, so this step goes untested */
            memcpy(descent->x, trial->x, sizeof descent->x);
            descent->steps++;
            *ending = PD_ENDING_OUT_OF_TIME;
            return PD_OK;
        }

        PD_TRY(linearise(minimiser, goal, descent, trial, err));
        /* A longer tail is worth taking up even from a step that gains nothing. */
        const double slack = trial->parameters > here->parameters ? here->prior.noise_scale : 0;
        if (pd_objective(here, problem, trial) < pd_objective(here, problem, here) + slack) {
            minimiser->here = trial;
            minimiser->trial = here;
            memcpy(descent->x, trial->x, sizeof descent->x);
            descent->damping = fmaxf(descent->damping / 10, MIN_DAMPING);
        } else {
            descent->damping = fmaxf(descent->damping * 10, FIRST_DAMPING);
        }
    }
}
