/* Judges whether a pair has time for another iteration, by how long the last ones took. */
#include "lib/estimator/budget.h"

#include "phasediv/clock.h"

static bool has_room(const struct pd_budget *budget)
{
    if (budget->iterations == 0)
        return true;
    if (budget->requested_cut > 0 && budget->check_count >= budget->requested_cut)
        return false;
    if (budget->max_iterations > 0 && budget->iterations >= budget->max_iterations)
        return false;
    const int64_t last_start_ns = budget->deadline_ns - budget->iteration_ns;
    return budget->deadline_ns == 0 || (pd_monotonic_ns() <= last_start_ns && budget->free_from_ns <= last_start_ns);
}

bool pd_budget_allows_iteration(struct pd_budget *budget)
{
    budget->check_count++;
    if (budget->cut == 0 && !has_room(budget))
        budget->cut = budget->check_count;
    return budget->cut == 0;
}

/* Their time is a running mean that one stall of the machine cannot raise by much. */
void pd_budget_count_iteration(struct pd_budget *budget, int64_t took_ns)
{
    const int64_t usual_ns = budget->iteration_ns;
    budget->iteration_ns = usual_ns ? (3 * usual_ns + (took_ns < 2 * usual_ns ? took_ns : 2 * usual_ns)) / 4 : took_ns;
    budget->iterations++;
}
