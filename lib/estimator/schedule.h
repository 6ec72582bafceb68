/* The schedules of a search: where each attempt starts, and what it may change at each stage. */
#ifndef PD_ESTIMATOR_SCHEDULE_H
#define PD_ESTIMATOR_SCHEDULE_H

#include "kernels/models/shape.h"

enum {
    PD_ATTEMPT_REFINE = -4,  /* from the accepted minimum, under new tables or with a longer tail */
    PD_ATTEMPT_VOUCHED = -3, /* from a state that is known to be near */
    PD_ATTEMPT_POLISH = -2,  /* from the best minimum, to fit it to the pair in hand */
    PD_ATTEMPT_WARM = -1,    /* from the last pair's state */
    PD_ATTEMPT_FIRST_COLD = 0,
    PD_MAX_ATTEMPTS = 40,
};

enum pd_stage_kind {
    PD_STAGE_PARTIAL,
    PD_STAGE_REPORTED, /* all reported modes, under the whole filter */
    PD_STAGE_FULL,     /* with the tail, under a prior that is learnt */
};

struct pd_stage {
    enum pd_stage_kind kind;
    int order;     /* frees the modes up to this radial order; 0 is all */
    float width;   /* narrows the filter to this many pupil radii; 0 is whole */
    float mimicry; /* see PD_MIMICRY */
    int max_steps; /* a full stage counts those of the one before it too */
};

/* Any stage from 0 on exists; past the last they are all the full one. */
struct pd_stage pd_schedule_stage(int attempt, int stage);

/* Turns the initial guess into the wavefront that the attempt starts from. `best` is the best state so far, or the warm
 * one. */
void pd_schedule_start(int attempt, const float *best, const struct pd_shape *shape, float *x);

#endif
