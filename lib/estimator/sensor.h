/* The sensor's insides, for the files that implement phasediv/sensor.h. */
#ifndef PD_ESTIMATOR_SENSOR_H
#define PD_ESTIMATOR_SENSOR_H

#include "lib/estimator/coefficients.h"
#include "lib/estimator/search.h"
#include "lib/estimator/slew_limit.h"
#include "lib/estimator/track.h"
#include "lib/motion/motion.h"
#include "phasediv/sensor.h"

enum pd_lock_state {
    PD_LOCK_STATE_IDLE,      /* the next pair starts from zero */
    PD_LOCK_STATE_LOST,      /* it starts a search from the last state */
    PD_LOCK_STATE_SEARCHING, /* it takes up the search */
    PD_LOCK_STATE_VOUCHED,   /* it starts a search from the last state, which vouches for a minimum near it */
    PD_LOCK_STATE_FITTED,    /* locked, with the anchor still to be linearised */
    PD_LOCK_STATE_READY,     /* locked */
};

/* With the legs' root filters, the anchor and the reference's codes, all that one pair hands to the next. */
struct pd_memory {
    enum pd_lock_state lock_state;
    float x[PD_MAX_PARAMETERS];          /* the last state */
    float misfit;                        /* there */
    float mirror_rad[PD_MAX_PARAMETERS]; /* the change announced since */
    struct pd_learning learning;
    struct pd_calibration calibration; /* the same, as results give it */
    struct pd_pooled pooled;
    uint32_t diagnosed_blocks; /* wide ones that no other flaw has been found to mimic */
    bool were_swapped;         /* the channels, in a search since the last valid one */
    struct pd_weighting weighting;
    struct pd_search search;
    struct pd_track track;
    struct pd_reference reference;
    struct pd_slew_limit slew_limit;
};

struct pd_sensor {
    struct pd_problem problem;
    struct pd_memory memory;
    struct pd_linearisation work[2]; /* the first is the anchor; a search uses both */
    struct pd_basis_errors errors;   /* from the anchor, or from where a search ended */
    struct pd_budget budget;
    struct pd_meters meters;
    bool has_fit; /* of the last pair, valid or not */
    float fitted_x[PD_MAX_PARAMETERS];
    struct pd_normal spare_anchor; /* with a gate on sharpness: what a refused pair's steps are undone from */
};

#define PD_UNKNOWN_SIGN (1u << 31)

/* Makes a new sensor measure these slow parameters, whatever its settings say: a bit for each by enum pd_slow. With
 * PD_UNKNOWN_SIGN it leaves the diversity's sign for the caller to judge. */
void pd_sensor_set_unknown(struct pd_sensor *sensor, uint32_t unknown);

/* Rebuilds a lock from the sensor's memory and `spare_anchor`. */
enum pd_status pd_sensor_resume(struct pd_sensor *sensor, struct pd_error *err);

#endif
