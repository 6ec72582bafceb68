/* The noise filter: SNR / (1 + SNR), wherever the scene's power connects to zero frequency. */
#ifndef PD_ESTIMATOR_FILTER_H
#define PD_ESTIMATOR_FILTER_H

#include "lib/estimator/noise_estimate.h"

struct pd_filter_size {
    int reach_bins; /* the last kx at which it is not zero */
    float sum;      /* over the whole plane */
};

size_t pd_filter_scratch_floats(const struct pd_shape *shape);

/* Writes the filter's square root to the leg's root_filter. */
struct pd_filter_size pd_filter_build(struct pd_problem *problem, struct pd_leg *leg, const struct pd_spectra *spectra);

/* Writes to `narrowed` the leg's root filter under a Gaussian of that width, in pupil radii. */
struct pd_filter_size pd_filter_narrow(const struct pd_leg *leg, float width, float *narrowed);

#endif
