/* Finds a point source in a loaded frame, and measures the background round it. */
#ifndef PD_ESTIMATOR_CENTROID_H
#define PD_ESTIMATOR_CENTROID_H

#include "lib/estimator/problem.h"

struct pd_spot {
    double x_px, y_px; /* the centroid */
    double flux_counts;
    double snr; /* of its bright part, against the background's noise; 0 if there is none */
    double background_counts, background_variance; /* of one pixel */
    double wing_counts;                            /* of that background, what is surely the source's own light */
    double veil_counts;                            /* of it, what other channels suggest to be; 0 from pd_find_spot */
    int good_px;
};

size_t pd_centroid_scratch_floats(const struct pd_problem *problem);

/* `frame` may hold marks. */
struct pd_spot pd_find_spot(struct pd_problem *problem, int channel, const float *frame);

#endif
