/* Means of the modes and of the known diversity over the real pupil. They give what the solver wants to know of a
 * wavefront at the cost of a small matrix product, whatever the basis. */
#ifndef PD_OPTICS_MOMENTS_H
#define PD_OPTICS_MOMENTS_H

#include "lib/optics/optics.h"

/* The channels' diversities, and then the modes. */
#define PD_MOMENT_TERMS (PD_MAX_CHANNELS + PD_MAX_MODE - 3)

enum pd_wavefront_part {
    PD_PART_SHAPE, /* all but piston, tip and tilt */
    PD_PART_EVEN,  /* its point-symmetric part */
    PD_PART_SLOPE, /* its gradient less the mean, for a pupil radius */
    PD_WAVEFRONT_PARTS,
};

struct pd_moments {
    int channels, terms;
    float covariance[PD_WAVEFRONT_PARTS][PD_MOMENT_TERMS * PD_MOMENT_TERMS]; /* in rows of `terms` */
    float slope[PD_MOMENT_TERMS][2]; /* as the Z2 and Z3 that move an image's centroid as far */
};

/* `moments` is all zero, and `optics` was made from the settings. */
enum pd_status pd_moments_init(struct pd_moments *moments, const struct pd_optics *optics,
                               const struct pd_settings *settings, struct pd_error *err);

/* Of the modes plus that multiple of the sum of the first and the last channel's diversities. */
float pd_wavefront_rms_rad(const struct pd_moments *moments, enum pd_wavefront_part part, const float *modes_rad,
                           float diversities);

/* The tilt along an axis that moves the channel's centroid as far as the modes and its diversity do. */
float pd_wavefront_slope_rad(const struct pd_moments *moments, const float *modes_rad, int channel, int axis);

#endif
