/* The backend's trackers, one a leg: where a tracked pair is loaded and evaluated. Of the problem they read only what
 * does not change, so another thread may work on it meanwhile. */
#ifndef PD_ESTIMATOR_TRACKERS_H
#define PD_ESTIMATOR_TRACKERS_H

#include "lib/estimator/loading.h"

/* Starts as zeros, and pd_trackers_close accepts it in any state. */
struct pd_trackers {
    const struct pd_problem *problem;
    int count; /* none where the mirror is the diversity, since an anchor is then of other channels */
    void *states[PD_MAX_LEGS];
    struct pd_errand meanwhile;                         /* while the last of them has a new pair */
    struct pd_frame_stats frame_stats[PD_MAX_CHANNELS]; /* of their last pair */
    bool hold_pair;                                     /* which the problem has not been given */
    bool resample;                                      /* which only a whole repair does */
};

enum pd_status pd_trackers_open(struct pd_trackers *trackers, struct pd_problem *problem, struct pd_error *err);
void pd_trackers_close(struct pd_trackers *trackers);

/* As the backend's operations. The first is the only one for the thread that has the problem. */
void pd_trackers_keep_anchor(const struct pd_trackers *trackers);
void pd_trackers_adopt_anchor(struct pd_trackers *trackers);
enum pd_status pd_trackers_load(struct pd_trackers *trackers, const struct pd_roi *rois, struct pd_error *err);
enum pd_status pd_trackers_gradient(struct pd_trackers *trackers, const struct pd_roi *rois, enum pd_repair repair,
                                    int parameters, struct pd_gradient *gradient, struct pd_error *err);
/* Does nothing unless they hold a pair. No other thread may have the problem. */
enum pd_status pd_trackers_hand_over(struct pd_trackers *trackers, struct pd_problem *problem, struct pd_error *err);
enum pd_status pd_trackers_stand_by(const struct pd_trackers *trackers, bool waits, struct pd_error *err);

#endif
