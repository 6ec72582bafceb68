/* Acquisition: descents from several starts until one minimum can be trusted, and then that one's refinement. A search
 * that runs out of time goes on with the next pair. */
#ifndef PD_ESTIMATOR_SEARCH_H
#define PD_ESTIMATOR_SEARCH_H

#include "lib/estimator/acceptance.h"
#include "lib/estimator/minimiser.h"
#include "lib/estimator/object.h"

/* Plain data, so that it can be saved. */
struct pd_search {
    int attempt, stage, refinements;
    int wave_moves; /* that the attempt has made; see waves.h */
    struct pd_descent descent;
    float rough_misfit;             /* where the attempt stood before it had a tail */
    float start[PD_MAX_PARAMETERS]; /* the initial guess */
    struct pd_prior first_prior, best_prior;
    struct pd_acceptance acceptance; /* until it has a best, best_x is the warm state */
    float vouching_misfit;
    bool has_walked_valley;
};

/* Wrong minima lie a radian or more from the right one. */
#define PD_VOUCHED_RAD 0.8f

enum pd_search_outcome {
    PD_SEARCH_FOUND,
    PD_SEARCH_OUT_OF_TIME,
    PD_SEARCH_AMBIGUOUS,  /* no minimum was near the noise, and no two attempts agreed on the lowest */
    PD_SEARCH_UNSOLVABLE, /* no attempt converged */
};

/* `warm` is a state whose wavefront is tried first, or NULL. `vouching_misfit` is 0, or the misfit that it had in the
 * field next door or under the last tables, which vouches for a minimum near it. */
void pd_search_begin(struct pd_search *search, const struct pd_problem *problem, const float *start,
                     const struct pd_prior *prior, const float *warm, float vouching_misfit);

/* Searches on the loaded pair, which it may weigh anew, and load again from `rois` under new tables. `fit` and the
 * minimiser's `here` are those of the minimum if one is found. The misfit is set in any case. */
enum pd_status pd_search_run(struct pd_search *search, struct pd_minimiser *minimiser, struct pd_weighting *weighting,
                             const struct pd_roi *rois, enum pd_search_outcome *outcome, struct pd_fit *fit,
                             struct pd_error *err);

/* The misfit by which minima are judged. Most of a point's pixels are dark, so it is the one where the light is. */
float pd_judged_misfit(const struct pd_problem *problem, float misfit, const struct pd_prior *prior);

/* The lowest minimum so far, or where the first attempt stands. */
const float *pd_search_best(const struct pd_search *search);

#endif
