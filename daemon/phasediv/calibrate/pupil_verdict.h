/* Says whether a sensor reads a mirror's Zernike terms with their own signs and axes, and gives the lines that make it.
 */
#ifndef PD_CALIBRATE_PUPIL_VERDICT_H
#define PD_CALIBRATE_PUPIL_VERDICT_H

#include "config/config.h"
#include "daemon/phasediv/calibrate/advice.h"
#include "kernels/calibrate/pupil_match.h"

/* True if the advice changes how the sensor reads a wavefront. */
bool pupil_verdict_give(struct advice *advice, const struct pd_config *config, const struct pd_pupil_match *match);

#endif
