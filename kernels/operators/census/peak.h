/* From Hamming distances at whole pixels to image motion, and whether to believe it. */
#ifndef PD_OPERATORS_CENSUS_PEAK_H
#define PD_OPERATORS_CENSUS_PEAK_H

#include "kernels/operators/census/matcher.h"

/* Sets the status, the quality and, if it is valid, the motion in px against the reference. `sampling` is in pixels per
 * lambda/D, and tells how wide a true peak is. */
struct pd_motion pd_peak_motion(const struct pd_distances *distances, int range_px, double sampling);

#endif
