/* What the search and the tracker share: a linearisation, the fit that a step from it gives, and the time allowed. */
#ifndef PD_SOLVER_FIT_H
#define PD_SOLVER_FIT_H

#include "kernels/solver/equations.h"
#include "kernels/solver/weighting.h"

/* The normal equations at one state. They are never used at another: a second step with an old matrix diverges. */
struct pd_linearisation {
    float at[PD_MAX_SLOTS];
    int slots; /* those past it are held */
    struct pd_normal normal;
    bool solvable;
    struct pd_factor factor;   /* undamped */
    float sigma[PD_MAX_SLOTS]; /* if the misfit were 1; only once all slots are free */
};

struct pd_fit {
    float at[PD_MAX_SLOTS];
    float sigma[PD_MAX_SLOTS];
    float sigma_rad; /* the norm over the modes */
    float step_rad;  /* the length of the step that led here */
    float misfit;    /* predicted */
    float error_rad; /* what stopping early may have left; 0 once converged */
};

/* One pair's allowance of iterations. An iteration is one gradient or one linearisation. */
struct pd_budget {
    int64_t deadline_ns;
    int max_iterations, iterations;
    int64_t iteration_ns; /* how long one takes */
};

/* The first iteration is always allowed, or no budget that is too short could ever lead to a lock. */
bool pd_budget_allows_iteration(const struct pd_budget *budget);

/* Computes and factors the normal equations at linearisation->at, and counts an iteration. */
enum pd_status pd_linearise(struct pd_rig *rig, struct pd_linearisation *linearisation, int slots,
                            struct pd_budget *budget, struct pd_error *err);
/* Derives the rest of a linearisation from its normal matrix. */
void pd_linearisation_factor(const struct pd_rig *rig, struct pd_linearisation *linearisation);

/* One undamped step from a solvable linearisation. `slope` is at its state, and may be of a later pair. */
void pd_fit_step(const struct pd_linearisation *linearisation, const struct pd_slope *slope,
                 const struct pd_weighting *weighting, struct pd_fit *fit);

/* Euclidean, over Z4 and up. `from` may be NULL for zero. */
float pd_modes_distance_rad(const float *from, const float *to);

#endif
