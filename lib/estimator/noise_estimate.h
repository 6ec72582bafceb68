/* A leg's loaded spectra under a window, with their noise. */
#ifndef PD_ESTIMATOR_NOISE_ESTIMATE_H
#define PD_ESTIMATOR_NOISE_ESTIMATE_H

#include "lib/estimator/problem.h"
#include "lib/estimator/wavelet_noise.h"
#include "lib/estimator/windows.h"

struct pd_spectra {
    const pd_complex *bins[PD_CHANNELS]; /* over the band; the backend's, until its next noise measurement */
    float noise_power[PD_CHANNELS];      /* of one bin, less the problem's discount; never zero */
    double noise_counts[PD_CHANNELS];    /* of one pixel */
    bool noise_is_floor;                 /* a channel has less noise than the model has error */
    bool identical;                      /* the channels share their noise */
};

/* Gives each leg its wavelet estimate, if the settings and its noise bins call for one. */
enum pd_status pd_noise_estimate_init(struct pd_problem *problem, struct pd_error *err);

enum pd_status pd_estimate_noise(struct pd_problem *problem, const struct pd_leg *leg, enum pd_window_kind kind,
                                 struct pd_framing framing, struct pd_spectra *spectra, struct pd_error *err);

#endif
