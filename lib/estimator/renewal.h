/* Renewal: the making of the next anchor from a fitted pair, and what that pair teaches.
 *
 * At most one is under way, on the sensor's own thread if it has one. From its beginning until it has been waited for,
 * it has the problem, the linearisations, and the memory's learning, pooled, weighting and lineage. Pairs step from the
 * last anchor meanwhile. Nothing of it shows before its anchor is adopted, so the pair at which that happens is all
 * that a replay needs to know of the timing. */
#ifndef PD_ESTIMATOR_RENEWAL_H
#define PD_ESTIMATOR_RENEWAL_H

#include "kernels/math/helper.h"
#include "lib/estimator/anchor.h"
#include "lib/estimator/coefficients.h"

/* What valid pairs have taught the sensor. It outlasts a lock. Plain data, so that it can be saved. */
struct pd_learning {
    struct pd_prior prior;
    struct pd_slow_estimate slow;
};

/* What one renewal hands to the next within a lock, and to a pair that needs a linearisation of its own. Plain data. */
struct pd_lineage {
    float usual_misfit;
    float acquired_misfit;                   /* when a search last vouched for the minimum */
    float acquired_tilt_rad[PD_MAX_LEGS][2]; /* then, between each leg's channels */
    struct pd_prior prior;                   /* the anchor's */
    float prior_excess[PD_MAX_PARAMETERS];
    float best_x[PD_MAX_PARAMETERS];   /* where the anchor's own pair is fitted best */
    float relearnt[PD_MAX_PARAMETERS]; /* the change of state that is due to the next, for what the last has taught */
    float variance_inflation;
    int anchors_since_weighing, anchors_since_pooling;
    enum pd_pooling next_pooling;
};

enum pd_lock_verdict {
    PD_VERDICT_LOST,    /* the pair does not bear out the misfit that was predicted */
    PD_VERDICT_VOUCHED, /* what it has taught calls for a search */
    PD_VERDICT_HELD,
};

struct pd_renewal {
    struct pd_helper *helper; /* NULL while the caller's thread does the work */
    bool is_due;              /* the last pair was fitted, and has yet to be offered */
    bool is_pending;          /* one has begun, and its anchor is not adopted */
    int age;                  /* in pairs since the one that it began with */

    /* The rest is the working thread's. These come with the state, which is in the first linearisation. */
    float prior_mean[PD_MAX_PARAMETERS];
    bool is_unsettled;
    /* And these are its results. */
    enum pd_status status;
    struct pd_error failure;
    enum pd_lock_verdict verdict;
    struct pd_budget budget;
    int64_t took_ns;
    struct pd_anchor anchor;
    struct pd_basis_errors errors;
    float *inverse_root;
};

struct pd_sensor;

/* At the end of a search. */
void pd_lineage_begin(struct pd_lineage *lineage, const struct pd_problem *problem, const struct pd_fit *fit);

/* If a pair is due, begins a renewal with it, unless one is pending. */
enum pd_status pd_renewal_offer(struct pd_sensor *sensor, struct pd_error *err);
/* Whether one is pending, and its anchor can be adopted with no wait. */
bool pd_renewal_is_done(struct pd_renewal *renewal);
/* After this the problem is the caller's to use, but not yet to change. */
void pd_renewal_wait(struct pd_renewal *renewal);
/* Waits for a pending one and adopts its anchor, which may cost the lock. */
enum pd_status pd_renewal_finish(struct pd_sensor *sensor, struct pd_error *err);

/* Gives the trackers the anchor of a memory that has been loaded. */
enum pd_status pd_renewal_resume(struct pd_sensor *sensor, struct pd_error *err);

/* Gives a linearisation the anchor's prior, about that mean, and its variances. */
void pd_linearisation_follow_anchor(struct pd_linearisation *linearisation, const struct pd_sensor *sensor,
                                    const float *prior_mean);

#endif
