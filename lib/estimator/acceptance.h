/* What a search's attempts have found, and whether the likeliest minimum can be believed. */
#ifndef PD_ESTIMATOR_ACCEPTANCE_H
#define PD_ESTIMATOR_ACCEPTANCE_H

#include "lib/estimator/problem.h"
#include "lib/estimator/schedule.h"

/* Under this RMS, and with a diversity as large, the cost has one minimum that fits. Above it there are wrong ones,
 * with misfits down to 1.0, that many starts reach. */
#define PD_WEAK_RAD 0.8f
/* A descent that takes more steps than this is on a rugged cost. */
#define PD_FAST_DESCENT_STEPS 16

/* A source that is bright enough for error bars this small shows a wrong minimum in its misfit. */
#define PD_PRECISE_RAD 0.08f

/* Where one attempt ended. */
struct pd_candidate {
    const float *x;
    float misfit, rough_misfit; /* with the tail, and before it */
    float score;                /* see pd_evidence_score; infinite if it never had a tail */
    float sigma_rad;            /* 0 if it is not known */
    int steps, attempt;
    bool converged;
    bool is_cut_short; /* by the budget, with steps that were never tested */
};

/* Plain data, so that it can be saved. All zero at the start. */
struct pd_acceptance {
    int count; /* of attempts that have ended */
    bool has_best;
    float best_x[PD_MAX_PARAMETERS], best_misfit, best_rough_misfit, best_score;
    int best_votes;    /* attempts that converged there */
    int best_survived; /* attempts that have ended since it was found */
    bool is_precise;   /* its error bars are under PD_PRECISE_RAD */
    bool is_direct;    /* it is where the plain descent from zero went straight */
    bool is_rugged; /* it was slow to converge or cut short above the noise, or another minimum is at the noise too */
    float rival_misfit; /* the least of any minimum elsewhere */
};

enum pd_rank { PD_RANK_WORSE, PD_RANK_AT_BEST, PD_RANK_NEW_BEST };

/* Whether a fit of the reported modes alone is worth taking on to the tail. */
bool pd_acceptance_may_improve(const struct pd_acceptance *acceptance, const struct pd_problem *problem, const float *x,
                               float rough_misfit);

enum pd_rank pd_acceptance_add(struct pd_acceptance *acceptance, const struct pd_problem *problem,
                               const struct pd_candidate *candidate);

bool pd_acceptance_is_trusted(const struct pd_acceptance *acceptance, const struct pd_problem *problem);

#endif
