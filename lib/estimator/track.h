/* Tracking: one step from the anchor, and more only while the error left is too large. */
#ifndef PD_ESTIMATOR_TRACK_H
#define PD_ESTIMATOR_TRACK_H

#include "lib/estimator/fit.h"

/* What one tracked pair hands to the next. Plain data, so that it can be saved. */
struct pd_track {
    /* The mirror's announced changes, as they fade, and the mean square of the state without them. */
    float mirror_rad[PD_MAX_PARAMETERS], open_loop_rad2[PD_MAX_PARAMETERS];
    int open_loop_pairs;
    float spread_rad;      /* of the last fit */
    bool is_unsettled;     /* that was cut short */
    bool has_moved_on;     /* a pair has been fitted since that of the newest renewal */
    enum pd_repair repair; /* that the last pair needed */
};

/* Takes in a fitted state. */
void pd_track_follow_open_loop(struct pd_track *track, const struct pd_shape *shape, const float *x);

/* Writes the reported modes' prior mean, and what is added to their variances, for an anchor at x. */
void pd_track_prior(const struct pd_track *track, const struct pd_shape *shape, const float *x, float *mean,
                    float *excess);

enum pd_track_outcome {
    PD_TRACK_LOST,   /* or not confirmed in time */
    PD_TRACK_HELD,   /* and the anchor can serve the next pair too */
    PD_TRACK_OUTRUN, /* held, but the next pair needs a newer anchor */
};

struct pd_sensor;

/* Loads the pair and follows the wavefront to it, for a sensor that has an anchor. */
enum pd_status pd_track_step(struct pd_sensor *sensor, const struct pd_roi *rois, int64_t just_skipped,
                             enum pd_track_outcome *outcome, struct pd_fit *fit, struct pd_error *err);

#endif
