/* The sensor's insides, for the files that implement phasediv/sensor.h. */
#ifndef PD_ESTIMATOR_SENSOR_H
#define PD_ESTIMATOR_SENSOR_H

#include "kernels/math/warmth.h"
#include "lib/estimator/renewal.h"
#include "lib/estimator/search.h"
#include "lib/estimator/slew_limit.h"
#include "lib/estimator/track.h"
#include "lib/estimator/trackers.h"
#include "lib/motion/motion.h"
#include "phasediv/sensor.h"

enum pd_lock_state {
    PD_LOCK_STATE_IDLE,      /* the next pair starts from zero */
    PD_LOCK_STATE_LOST,      /* it starts a search from the last state */
    PD_LOCK_STATE_SEARCHING, /* it takes up the search */
    PD_LOCK_STATE_VOUCHED,   /* it starts a search from the last state, which vouches for a minimum near it */
    PD_LOCK_STATE_FITTED,    /* locked, but the next pair must wait for a new anchor */
    PD_LOCK_STATE_READY,     /* locked */
};

/* With the legs' root filters, the anchor's inverse and the reference's codes, all that one pair hands to the next. */
struct pd_memory {
    enum pd_lock_state lock_state;
    float x[PD_MAX_PARAMETERS];          /* the last state */
    float misfit;                        /* there */
    float mirror_rad[PD_MAX_PARAMETERS]; /* the change announced since */
    uint32_t diagnosed_blocks;           /* wide ones that no other flaw has been found to mimic */
    bool were_swapped;                   /* the channels, in a search since the last valid one */
    struct pd_track track;
    struct pd_anchor anchor;
    int anchor_age;                /* in pairs since its own */
    struct pd_basis_errors errors; /* from the anchor, or from where a search ended */
    struct pd_reference reference;
    struct pd_slew_limit slew_limit;
    struct pd_search search;

    /* A pending renewal has these. */
    struct pd_learning learning;
    struct pd_pooled pooled;
    struct pd_weighting weighting;
    struct pd_lineage lineage;
};

struct pd_sensor {
    struct pd_problem problem;
    struct pd_linearisation work[2];
    struct pd_renewal renewal;
    struct pd_memory memory;
    struct pd_trackers trackers;
    float *inverse_root;                  /* the anchor's; see struct pd_factor */
    struct pd_weighting anchor_weighting; /* the memory's, as it was when the anchor was adopted */
    int64_t rehearsed_ns;
    struct pd_warmth warmth;
    struct pd_budget budget;
    struct pd_meters meters;
    const struct pd_frame_stats *frame_stats; /* of the last pair: the trackers' or the problem's */
    bool has_fit;                             /* of that, valid or not */
    float fitted_x[PD_MAX_PARAMETERS];
};

#define PD_UNKNOWN_SIGN (1u << 31)

/* Makes a new sensor measure these slow parameters, whatever its settings say: a bit for each by enum pd_slow. With
 * PD_UNKNOWN_SIGN it leaves the diversity's sign for the caller to judge. */
void pd_sensor_set_unknown(struct pd_sensor *sensor, uint32_t unknown);

/* As a new sensor, but for the reference of image motion. No renewal may be pending. */
void pd_sensor_forget(struct pd_sensor *sensor);

/* Takes a step of nothing from the anchor, and on to a result. That fetches an anchor that another core has made, and
 * readies the caches, the branch predictor and the vector units for the next pair's. */
void pd_sensor_rehearse(const struct pd_sensor *sensor);

/* Finishes any renewal, and frees the GPU of a waiting kernel. */
enum pd_status pd_sensor_claim_problem(struct pd_sensor *sensor, struct pd_error *err);
/* Then loads a pair there, in place of any that the trackers hold. */
enum pd_status pd_sensor_load_problem(struct pd_sensor *sensor, const struct pd_roi *rois, struct pd_error *err);
/* Lets the caller look at the last pair and its fit in the problem, with no effect on later results. */
enum pd_status pd_sensor_borrow_problem(struct pd_sensor *sensor, struct pd_error *err);

/* The processor time of the sensor's own thread. */
int64_t pd_sensor_work_ns(const struct pd_sensor *sensor);

#endif
