#include "kernels/solver/fit.h"

#include "phasediv/clock.h"

bool pd_budget_allows_iteration(const struct pd_budget *budget)
{
    if (budget->iterations == 0)
        return true;
    if (budget->max_iterations > 0 && budget->iterations >= budget->max_iterations)
        return false;
    return budget->deadline_ns == 0 || pd_monotonic_ns() + budget->iteration_ns <= budget->deadline_ns;
}

void pd_linearisation_factor(const struct pd_rig *rig, struct pd_linearisation *linearisation)
{
    linearisation->solvable = pd_factor_normal(&linearisation->factor, &linearisation->normal, linearisation->slots, 0);
    if (linearisation->solvable && linearisation->slots == rig->optics.shape.slots)
        pd_solve_sigma(&linearisation->factor, linearisation->sigma);
}

enum pd_status pd_linearise(struct pd_rig *rig, struct pd_linearisation *linearisation, int slots,
                            struct pd_budget *budget, struct pd_error *err)
{
    const int64_t start_ns = pd_monotonic_ns();
    linearisation->slots = slots;
    PD_TRY(rig->backend->linearise(rig->state, linearisation->at, slots, &linearisation->normal, err));
    pd_linearisation_factor(rig, linearisation);

    /* A running mean that one stall of the machine cannot raise by much. */
    const int64_t took_ns = pd_monotonic_ns() - start_ns, usual_ns = budget->iteration_ns;
    budget->iteration_ns = usual_ns ? (3 * usual_ns + (took_ns < 2 * usual_ns ? took_ns : 2 * usual_ns)) / 4 : took_ns;
    budget->iterations++;
    return PD_OK;
}

float pd_modes_distance_rad(const float *from, const float *to)
{
    float sum = 0;
    for (int slot = PD_SLOT_DEFOCUS; slot < PD_MAX_SLOTS; slot++) {
        const float difference = to[slot] - (from ? from[slot] : 0);
        sum += difference * difference;
    }
    return sqrtf(sum);
}

/* The residual's variance where the Jacobian is large, over its variance under the whole mask. Photon noise makes this
 * well above 1 for a bright object on a dark sky. */
static float noise_concentration(const struct pd_normal *normal, const struct pd_weighting *weighting)
{
    const float informed = normal->informed_cost / (normal->informed_weight * weighting->filter_sum);
    const float overall = normal->gram[0] / weighting->expected_cost;
    return informed > overall && overall > 0 ? informed / overall : 1;
}

void pd_fit_step(const struct pd_linearisation *linearisation, const struct pd_slope *slope,
                 const struct pd_weighting *weighting, struct pd_fit *fit)
{
    float step[PD_MAX_SLOTS];
    fit->misfit = (float)(pd_solve_step(&linearisation->factor, slope, step) / weighting->expected_cost);
    const float scale = sqrtf(fmaxf(1, fit->misfit) * noise_concentration(&linearisation->normal, weighting));
    float squares = 0;
    for (int slot = 0; slot < PD_MAX_SLOTS; slot++) {
        fit->at[slot] = linearisation->at[slot] + step[slot];
        fit->sigma[slot] = scale * linearisation->sigma[slot];
        squares += slot >= PD_SLOT_LOG_GAIN ? step[slot] * step[slot] : 0; /* the offset alone is linear */
    }
    fit->step_rad = sqrtf(squares);
    fit->sigma_rad = pd_modes_distance_rad(NULL, fit->sigma);
    fit->error_rad = 0;
}
