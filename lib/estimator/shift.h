/* The whole-pixel shift between a leg's channels, from the low frequencies that the diversity leaves alone. */
#ifndef PD_ESTIMATOR_SHIFT_H
#define PD_ESTIMATOR_SHIFT_H

#include "lib/estimator/noise_estimate.h"

struct pd_match {
    struct pd_shift shift;            /* within a quarter of the frame */
    double correlation;               /* at that shift */
    double contrast[PD_CHANNELS];     /* power at those frequencies, over the noise's */
    double noise_counts[PD_CHANNELS]; /* of one pixel */
    bool identical;
};

size_t pd_shift_scratch_floats(const struct pd_problem *problem);
enum pd_status pd_match_channels(struct pd_problem *problem, const struct pd_leg *leg, struct pd_match *match,
                                 struct pd_error *err);

#endif
