/* Levenberg-Marquardt on the posterior, which learns its prior on the way and can stop and go on with another pair. */
#ifndef PD_ESTIMATOR_MINIMISER_H
#define PD_ESTIMATOR_MINIMISER_H

#include "lib/estimator/fit.h"

/* 56 tail modes tell minima apart. */
#define PD_COMPARING_TAIL_STEP 3

/* Where a descent stands. Plain data, so that it can be saved. */
struct pd_descent {
    float x[PD_MAX_PARAMETERS];
    struct pd_prior prior;
    float damping;
    int steps;
};

struct pd_goal {
    int parameters;    /* a rough descent frees these; 0 for a full one, which adds the tail and learns the prior */
    int max_tail_step; /* to which that may lengthen the tail */
    float mimicry, expected_cost;
    int max_steps;
    bool starts_at_minimum; /* of an earlier pair, and so on no plateau */
    bool keeps_tables;      /* as the caller has made them, for a rival instrument */
};

/* What a descent works with. The linearisations change places, and `here` is the one where it ended. */
struct pd_minimiser {
    struct pd_problem *problem;
    const struct pd_weighting *weighting;
    struct pd_linearisation *here, *trial;
    struct pd_budget *budget;
};

enum pd_ending { PD_ENDING_CONVERGED, PD_ENDING_STALLED, PD_ENDING_OUT_OF_TIME };

/* Unless it has converged, only the misfit and sigma_rad of `fit` mean anything. */
enum pd_status pd_descend(struct pd_minimiser *minimiser, const struct pd_goal *goal, struct pd_descent *descent,
                          enum pd_ending *ending, struct pd_fit *fit, struct pd_error *err);

#endif
