/* The diversity and the sampling that a sensor finds over a set of pairs, however far they are from its settings. */
#ifndef PD_CALIBRATE_OPTICS_FIT_H
#define PD_CALIBRATE_OPTICS_FIT_H

#include "lib/calibrate/pair_set.h"

/* Each is a factor on the settings' value. That on the diversity applies to all channels, since what they share cannot
 * be told from the wavefront. It is a factor on the curvature, as a distance along the axis is: on the path at the
 * pupil's rim it is pd_path_factor. */
enum pd_optic { PD_OPTIC_DEFOCUS, PD_OPTIC_SAMPLING, PD_OPTICS };

struct pd_optics_fit {
    /* Set by the caller. */
    bool is_free[PD_OPTICS];
    bool aperture_follows; /* the sampling is wrong because the numerical aperture is */

    bool converged, at_bound[PD_OPTICS];
    double factors[PD_OPTICS];
    double sigmas[PD_OPTICS];       /* as shares; 0 for one that is held, and infinite if the pairs do not give it */
    double rival_factor;            /* on the fitted defocus, that fits as well; 0 if none does */
    double first_misfit;            /* of one pair, on a sensor with the settings as they were */
    struct pd_trial_solution trial; /* the last pass over the pairs */
};

enum pd_status pd_fit_optics(const struct pd_pair_set *set, const struct pd_settings *settings,
                             struct pd_optics_fit *fit, struct pd_error *err);

static inline double pd_path_factor(const double *factors)
{
    return factors[PD_OPTIC_DEFOCUS] / (factors[PD_OPTIC_SAMPLING] * factors[PD_OPTIC_SAMPLING]);
}

/* Whether a term of the channels is scaled: Z4, and any in which they differ. */
bool pd_is_diversity_term(const struct pd_settings *settings, int noll);

struct pd_settings pd_scaled_settings(const struct pd_settings *settings, const double *factors, bool aperture_follows);

#endif
