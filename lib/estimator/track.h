/* Tracking: one step from the anchor, the state that was linearised while the pair was awaited. */
#ifndef PD_ESTIMATOR_TRACK_H
#define PD_ESTIMATOR_TRACK_H

#include "lib/estimator/object.h"

/* What valid pairs have taught the sensor. It outlasts a lock. Plain data, so that it can be saved. */
struct pd_learning {
    struct pd_prior prior;
    struct pd_slow_estimate slow;
};

/* Plain data, so that it can be saved. */
struct pd_track {
    float misfit;                            /* of the last pair */
    float usual_misfit;                      /* a slow mean */
    float acquired_misfit;                   /* when a search last vouched for the minimum */
    float acquired_tilt_rad[PD_MAX_LEGS][2]; /* then, between each leg's channels */
    struct pd_prior anchor_prior;
    float relearnt[PD_MAX_PARAMETERS]; /* the change of state that is due to the next anchor, for what the last has
                                          taught */
    float own_step[PD_MAX_PARAMETERS]; /* that the anchor still asks for on its own pair */
    /* The mirror's announced changes, as they fade, and the mean square of the state without them. */
    float mirror_rad[PD_MAX_PARAMETERS], open_loop_rad2[PD_MAX_PARAMETERS];
    int open_loop_pairs;
    float variance_inflation;
    float spread_rad;    /* of the last fit */
    float unsettled_rad; /* 0 if that had converged; once the anchor is made, the step that it still asks for */
    float sharpness[PD_CHANNELS];
    int pairs_since_weighing, pairs_since_pooling;
    enum pd_pooling next_pooling, anchor_pooling;
    bool expects_flaws; /* the last pair had pixels to repair */
};

enum pd_track_outcome {
    PD_TRACK_HELD,
    PD_TRACK_LOST, /* or not confirmed in time */
};

void pd_track_begin(struct pd_track *track, const struct pd_problem *problem, const struct pd_fit *fit);

/* Gives `anchor`, which has its state, the track's prior. */
void pd_track_set_prior(const struct pd_track *track, const struct pd_problem *problem,
                        const struct pd_weighting *weighting, struct pd_linearisation *anchor);

/* Linearises `anchor` at its state on the loaded pair, and learns from it. Now and then it renews the weighting, or the
 * variance inflation, for which it uses the linearisation after `anchor`. *held is false if the pair does not bear out
 * the misfit that was predicted. */
enum pd_status pd_track_prepare(struct pd_track *track, struct pd_problem *problem, struct pd_weighting *weighting,
                                struct pd_learning *learning, struct pd_pooled *pooled, struct pd_linearisation *anchor,
                                struct pd_budget *budget, bool *held, struct pd_error *err);

/* Whether the misfit has crept up as far as would have lost the lock, had it jumped. */
bool pd_track_has_decayed(const struct pd_track *track);

/* Loads the pair and follows the wavefront to it. `expected_rad` is the change that the mirror should have made. */
enum pd_status pd_track_step(struct pd_track *track, struct pd_problem *problem, const struct pd_weighting *weighting,
                             const struct pd_roi *rois, const float *expected_rad, struct pd_linearisation *anchor,
                             struct pd_budget *budget, enum pd_track_outcome *outcome, struct pd_fit *fit,
                             struct pd_error *err);

#endif
