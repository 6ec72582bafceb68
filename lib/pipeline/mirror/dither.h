/* The small known move that keeps the mirror a diversity when its loop has gone quiet. */
#ifndef PD_PIPELINE_MIRROR_DITHER_H
#define PD_PIPELINE_MIRROR_DITHER_H

#include "phasediv/settings.h"

/* Wavefronts are laid out as a result's coefficients. Starts as zeros, and dither_free accepts it in any state. */
struct dither {
    int mode_count;
    float pattern[PD_MAX_MODE]; /* of 1 nm RMS, and as near to a defocus as the modes come; else to an astigmatism */
    float weights[PD_MAX_MODE]; /* a wavefront's product with these is the amount of the pattern in it */
    float *even_covariance;     /* [mode][mode], of the modes' point-symmetric parts over the pupil */
};

enum pd_status dither_init(struct dither *dither, const struct pd_settings *settings, struct pd_error *err);
void dither_free(struct dither *dither);

/* The RMS of a wavefront's point-symmetric part, which alone tells the sign of the even modes. */
float dither_even_rms_nm(const struct dither *dither, const float *wavefront_nm);
float dither_amount_nm(const struct dither *dither, const float *wavefront_nm);

#endif
