/* One pair's allowance of iterations. An iteration is one gradient or one linearisation. */
#ifndef PD_ESTIMATOR_BUDGET_H
#define PD_ESTIMATOR_BUDGET_H

#include <stdbool.h>
#include <stdint.h>

struct pd_budget {
    int64_t deadline_ns;
    int max_iterations, iterations;
    int64_t iteration_ns; /* how long one takes */
    int64_t free_from_ns; /* when another thread is expected to have done with the problem */
    /* Time also runs out between two checks with no iteration between them, so a replay stops at the same check's
     * number: the cut. */
    int64_t check_count, requested_cut, cut;
};

/* The first iteration is always allowed, or no budget that is too short could ever lead to a lock. */
bool pd_budget_allows_iteration(struct pd_budget *budget);
void pd_budget_count_iteration(struct pd_budget *budget, int64_t took_ns);

#endif
