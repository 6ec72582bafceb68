/* Sharpness and image motion: what is measured on channel 0 beside the wavefront.
 *
 * Each meter has a device of its own, so on a GPU both run beside the gradient, from the moment that the pair is
 * loaded. */
#ifndef PD_MOTION_MOTION_H
#define PD_MOTION_MOTION_H

#include "kernels/operators/census/matcher.h"
#include "kernels/operators/sharpness.h"
#include "lib/estimator/weighting.h"
#include "phasediv/sensor.h"

/* One that is off has no device. */
struct pd_meters {
    const struct pd_problem *problem;
    const float *d_frame; /* channel 0 of the loaded pair */
    double mean_counts;   /* of that */
    struct pd_device *sharpness_device, *motion_device;
    struct pd_sharpness_meter sharpness;
    double sobel_noise_share; /* of the noise's amplitude in the gradients, what resampling leaves */
    struct pd_matcher matcher;
};

/* `meters` starts zeroed and must not move. After a failure pd_meters_free is still due; it comes before the problem's.
 * `tracker` is the first leg's, or NULL. */
enum pd_status pd_meters_init(struct pd_meters *meters, const struct pd_problem *problem, void *tracker,
                              struct pd_error *err);
void pd_meters_free(struct pd_meters *meters);

/* The size of the reference frame's codes; 0 if motion is not tracked. */
size_t pd_meters_reference_bytes(const struct pd_meters *meters);
size_t pd_meters_device_bytes(const struct pd_meters *meters);

/* Writes the loaded pair's sharpness, if it has one. `held` is the weighting with which it was tracked; without one a
 * scene's noise is estimated afresh. */
enum pd_status pd_measure_sharpness(const struct pd_meters *meters, struct pd_problem *problem,
                                    const struct pd_weighting *held, struct pd_result *result, struct pd_error *err);
/* The flags for which the gate on sharpness refuses that result. */
uint32_t pd_gate_sharpness(const struct pd_problem *problem, const struct pd_result *result);

/* With the matcher's codes, all that is known of the reference frame. */
struct pd_reference {
    uint32_t number;
    bool is_held;
    bool is_due;                     /* the loaded pair is the reference, and has yet to be coded */
    float x_px, y_px;                /* where it stands against the first */
    float first_quality;             /* of a valid match with it; 0 before there is one */
    int faded_pairs;                 /* in a row */
    float wavefront_nm[PD_MAX_MODE]; /* of the pair from which motion counts, as in a result */
    int steady_pairs;                /* valid ones in a row that are far from that, and near the first of them */
    float steady_nm[PD_MAX_MODE];    /* that first one's */
};

/* Writes the motion of a result that is otherwise complete. */
enum pd_status pd_motion_measure(struct pd_reference *reference, struct pd_meters *meters, struct pd_result *result,
                                 struct pd_error *err);
/* Codes a reference that is due. It must come before the next pair is loaded. */
enum pd_status pd_motion_prepare(struct pd_reference *reference, struct pd_meters *meters, struct pd_error *err);

#endif
