#include "kernels/solver/search.h"

#include <string.h>

#include "kernels/optics/zernike.h"

#define FIRST_DAMPING 1e-3f
#define LEAST_DAMPING 1e-7f
#define MOST_DAMPING 1e4f
#define ROUGH_STEP_RAD 0.1f /* ends a stage that only leads to the next */
#define ROUGH_STEPS 6
#define FINAL_STEPS 50
/* Wrong minima lie a radian or more apart, while one minimum moves by less than this between pairs that can be tracked.
 */
#define SAME_MINIMUM_RAD 0.3f

/* A stage frees the modes up to a radial order, under a filter narrowed to `width` pupil radii. Zero is no limit, and
 * a route ends with the stage that has neither. */
struct stage {
    int order;
    float width;
};

enum { ROUTE_WARM, ROUTE_FIRST_COLD };

static const struct route {
    int start_mode; /* the start is zero but for this Noll index */
    float start_rad;
    struct stage stages[8];
} routes[] = {
    [ROUTE_WARM] = { 0 },
    [ROUTE_FIRST_COLD] = { 0 },
    { .stages = { { 3, 0 }, { 4, 0 }, { 5, 0 } } },
    { .stages = { { 2, 0.2f }, { 3, 0.3f }, { 4, 0.45f }, { 5, 0.7f } } },
    { .stages = { { 0, 0.2f }, { 0, 0.35f }, { 0, 0.6f } } },
    { .stages = { { 4, 0.15f }, { 5, 0.25f }, { 0, 0.4f }, { 0, 0.7f } } },
};

#define ROUTE_COUNT ((int)(sizeof routes / sizeof *routes))

static void begin_stage(struct pd_search *search, int stage)
{
    search->stage = stage;
    search->steps = 0;
    search->damping = FIRST_DAMPING;
}

static void begin_route(struct pd_search *search, int route)
{
    search->route = route;
    begin_stage(search, 0);
    memset(search->at, 0, sizeof search->at);
    search->at[PD_SLOT_LOG_GAIN] = search->start_log_gain;
    if (routes[route].start_mode)
        search->at[pd_slot_of_mode(routes[route].start_mode)] = routes[route].start_rad;
}

void pd_search_begin(struct pd_search *search, const struct pd_rig *rig, const float *warm)
{
    float modes[PD_MAX_SLOTS] = { 0 };
    if (warm)
        memcpy(modes, warm, sizeof modes);
    const double brightness = pd_rig_mean_counts(rig, 1) / pd_rig_mean_counts(rig, 0);
    *search =
        (struct pd_search){ .start_log_gain = brightness > 0 && isfinite(brightness) ? (float)log(brightness) : 0 };
    begin_route(search, warm ? ROUTE_WARM : ROUTE_FIRST_COLD);
    for (int slot = PD_SLOT_DEFOCUS; slot < PD_MAX_SLOTS; slot++)
        search->at[slot] = modes[slot];
}

const float *pd_search_best(const struct pd_search *search)
{
    return search->best_votes ? search->best_at : search->at;
}

static bool is_final(struct stage stage)
{
    return !stage.order && stage.width == 0;
}

bool pd_search_is_in_range(const struct pd_search *search)
{
    if (search->route < 0 || search->route >= ROUTE_COUNT)
        return false;
    int last = 0;
    while (!is_final(routes[search->route].stages[last]))
        last++;
    return search->stage >= 0 && search->stage <= last;
}

/* What one descent works with. */
struct descent {
    struct pd_search *search;
    struct pd_rig *rig;
    const struct pd_weighting *weighting;
    struct pd_linearisation *here, *trial;
    struct pd_budget *budget;
    int slots;
    bool final;
};

enum ending { CONVERGED, STALLED, CUT };

static bool has_converged(const struct descent *descent, const struct pd_fit *fit)
{
    if (!descent->final)
        return fit->step_rad < ROUGH_STEP_RAD;
    /* Noise in the Jacobian makes the last steps shrink only linearly, so a large error bar is no licence to stop. */
    return fit->step_rad < fminf(fmaxf(0.3f * fit->sigma_rad, 1e-3f), 0.01f);
}

/* Where the wavefront drifts and each pair has time for one iteration, steps never get shorter than the drift. A short
 * step then has to do, once the fit is at the noise or has had time to get there. */
static bool is_close_enough(const struct descent *descent, const struct pd_fit *fit)
{
    const struct pd_gates *gates = &descent->rig->settings.gates;
    return descent->final && fit->step_rad < gates->max_tracking_step_rad / 2 &&
           (fit->misfit <= gates->trusted_misfit || descent->search->steps >= FINAL_STEPS / 3);
}

/* Puts the damped step's end in trial->at, and uses trial's factor as scratch. */
static bool propose(const struct descent *descent, const struct pd_slope *slope)
{
    struct pd_linearisation *trial = descent->trial;
    if (!pd_factor_normal(&trial->factor, &descent->here->normal, descent->slots, descent->search->damping))
        return false;
    pd_solve_step(&trial->factor, slope, trial->at);
    for (int slot = 0; slot < PD_MAX_SLOTS; slot++)
        trial->at[slot] += descent->here->at[slot];
    return isfinite(pd_modes_distance_rad(NULL, trial->at));
}

/* Levenberg-Marquardt through one stage. A trial is linearised at once, since nearly every one is accepted. */
static enum pd_status descend(struct descent *descent, enum ending *ending, struct pd_fit *fit, struct pd_error *err)
{
    struct pd_search *search = descent->search;
    memcpy(descent->here->at, search->at, sizeof search->at);
    PD_TRY(pd_linearise(descent->rig, descent->here, descent->slots, descent->budget, err));

    for (;; search->steps++) {
        const struct pd_slope slope = pd_slope_of(&descent->here->normal, descent->slots);
        const bool solvable = descent->here->solvable, has_time = pd_budget_allows_iteration(descent->budget);
        if (solvable)
            pd_fit_step(descent->here, &slope, descent->weighting, fit);
        if (solvable && (has_converged(descent, fit) || (!has_time && is_close_enough(descent, fit)))) {
            fit->error_rad = has_converged(descent, fit) ? 0 : fit->step_rad;
            memcpy(search->at, fit->at, sizeof search->at);
            *ending = CONVERGED;
            return PD_OK;
        }
        fit->misfit = slope.slots[PD_SLOT_RESIDUAL] / descent->weighting->expected_cost;
        if (search->steps >= (descent->final ? FINAL_STEPS : ROUGH_STEPS) || search->damping > MOST_DAMPING ||
            !propose(descent, &slope)) {
            *ending = STALLED;
            return PD_OK;
        }
        if (!has_time) { /* costs of different pairs cannot be compared, so this step goes untested */
            memcpy(search->at, descent->trial->at, sizeof search->at);
            search->steps++;
            *ending = CUT;
            return PD_OK;
        }

        PD_TRY(pd_linearise(descent->rig, descent->trial, descent->slots, descent->budget, err));
        if (descent->trial->normal.gram[0] < descent->here->normal.gram[0]) {
            struct pd_linearisation *accepted = descent->trial;
            descent->trial = descent->here;
            descent->here = accepted;
            memcpy(search->at, accepted->at, sizeof search->at);
            search->damping = fmaxf(search->damping / 10, LEAST_DAMPING);
        } else {
            search->damping = fmaxf(search->damping * 10, FIRST_DAMPING);
        }
    }
}

/* Counts a route's minimum, and says whether it is the lowest so far. */
static bool vote(struct pd_search *search, const struct pd_fit *fit)
{
    if (search->best_votes && pd_modes_distance_rad(search->best_at, fit->at) < SAME_MINIMUM_RAD)
        search->best_votes++;
    else if (!search->best_votes || fit->misfit < search->best_misfit)
        search->best_votes = 1;
    else
        return false;
    memcpy(search->best_at, fit->at, sizeof search->best_at);
    search->best_misfit = fit->misfit;
    return true;
}

enum pd_status pd_search_run(struct pd_search *search, struct pd_rig *rig, const struct pd_weighting *weighting,
                             struct pd_linearisation *work, struct pd_budget *budget, enum pd_search_outcome *outcome,
                             struct pd_fit *fit, struct pd_error *err)
{
    const int all_slots = rig->optics.shape.slots;
    struct descent descent = { search, rig, weighting, &work[0], &work[1], budget, 0, false };
    float applied_width = 0;
    *outcome = PD_SEARCH_OUT_OF_TIME;

    while (pd_budget_allows_iteration(budget)) {
        const struct stage stage = routes[search->route].stages[search->stage];
        const int slots = stage.order ? pd_slot_of_mode(pd_zernike_last_of_order(stage.order)) + 1 : all_slots;
        descent.slots = slots < all_slots ? slots : all_slots;
        descent.final = is_final(stage);
        if (!descent.final && stage.width == 0 && descent.slots == all_slots) {
            begin_stage(search, search->stage + 1);
            continue;
        }
        if (stage.width != applied_width)
            PD_TRY(pd_apply_weighting(rig, weighting, applied_width = stage.width, err));

        enum ending ending = STALLED;
        PD_TRY(descend(&descent, &ending, fit, err));
        if (ending == CUT)
            break;
        if (!descent.final) {
            begin_stage(search, search->stage + 1);
            continue;
        }
        if (ending == CONVERGED && vote(search, fit) &&
            (fit->misfit <= rig->settings.gates.trusted_misfit || search->best_votes >= 2)) {
            *outcome = PD_SEARCH_FOUND;
            break;
        }
        if (search->route + 1 == ROUTE_COUNT) {
            *outcome = search->best_votes ? PD_SEARCH_AMBIGUOUS : PD_SEARCH_UNSOLVABLE;
            fit->misfit = search->best_votes ? search->best_misfit : fit->misfit;
            break;
        }
        begin_route(search, search->route + 1);
    }
    return PD_OK;
}
