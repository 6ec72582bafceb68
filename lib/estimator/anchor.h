/* The anchor: a state that has been linearised, from which each tracked pair takes one step. */
#ifndef PD_ESTIMATOR_ANCHOR_H
#define PD_ESTIMATOR_ANCHOR_H

#include "lib/estimator/fit.h"

/* With the inverse root of its matrix and what the trackers hold, all that a step needs. Plain data, so that it can be
 * saved. */
struct pd_anchor {
    /* As in its linearisation. */
    int parameters;
    float doubt, concentration, lit_misfit;
    float sharpness[PD_CHANNELS];
    /* What the pair that it was made on has shown. */
    float misfit;
    float usual_misfit;  /* a slow mean over anchors */
    float unsettled_rad; /* 0 if that pair's fit had converged; else the step that it still asks for */
    float variance_inflation;
    uint32_t wide_blocks;
    struct pd_calibration calibration;

    float x[PD_MAX_PARAMETERS], remainder[PD_MAX_PARAMETERS], variance[PD_MAX_PARAMETERS];
    float prior_weights[PD_MAX_PARAMETERS]; /* the precision times the noise scale */
    float tail_overlap[PD_MAX_PARAMETERS];  /* pd_tail_overlap, at the tail's own indices */
};

/* Takes the state, the prior and the variances of a full linearisation that has learnt. */
void pd_anchor_take(struct pd_anchor *anchor, const struct pd_problem *problem,
                    const struct pd_linearisation *linearisation);
/* Only what the problem uses. */
void pd_anchor_copy(struct pd_anchor *to, const struct pd_anchor *from, const struct pd_problem *problem);

/* What a pair shows at the anchor. */
struct pd_footing {
    const struct pd_gradient *gradient;
    const float *prior_mean; /* by parameter */
    const struct pd_weighting *weighting;
};

/* One undamped step with the slow parameters held. */
void pd_anchor_step(const struct pd_anchor *anchor, const float *inverse_root, const struct pd_problem *problem,
                    const struct pd_footing *footing, struct pd_fit *fit);

/* Frames without noise fit far below 1, where changes of the misfit mean nothing. */
static inline float pd_significant_misfit(float misfit)
{
    return misfit > 1 || isnan(misfit) ? misfit : 1;
}

/* A misfit that has grown by half over what it was may be that of another minimum. */
static inline bool pd_misfit_keeps_lock(float misfit, float usual_misfit)
{
    return misfit <= 1.5f * pd_significant_misfit(usual_misfit);
}

#endif
