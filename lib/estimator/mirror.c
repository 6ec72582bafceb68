/* Each frame is a leg whose state is offset by what the mirror added, so a new diversity needs no new tables. */
#include "lib/estimator/mirror.h"

#include "lib/estimator/coefficients.h"

/* Under this RMS, the even part of the changes tells no sign even on a bright star. */
#define MIN_EVEN_RAD 0.02f
#define MAX_CHANGE_RAD 100

enum pd_status pd_check_mirror_diversity(const struct pd_problem *problem, const float *diversity_nm,
                                         struct pd_error *err)
{
    const int modes = pd_coefficient_count(problem);
    if (diversity_nm && !problem->settings.mirror_is_diversity)
        return pd_fail(err, PD_ERR_INPUT, "the request has a diversity, but the settings' mirror_is_diversity is off");
    for (ptrdiff_t channel = 0; diversity_nm && channel < problem->settings.channel_count; channel++) {
        float fitted_nm[PD_MAX_MODE];
        pd_modes_to_fitted(&problem->sampler.modes, diversity_nm + channel * modes, modes, fitted_nm);
        for (int i = 0; i < problem->settings.last_mode - 1; i++)
            if (!(fabs(fitted_nm[i] / pd_problem_nm_per_rad(problem)) < MAX_CHANGE_RAD))
                return pd_fail(err, PD_ERR_INPUT,
                               "channel %d: the diversity has %g nm in one mode; check its values and unit",
                               (int)channel, fitted_nm[i]);
    }
    return PD_OK;
}

bool pd_set_mirror_diversity(struct pd_problem *problem, const float *diversity_nm)
{
    if (!diversity_nm)
        return false;
    const ptrdiff_t modes = problem->settings.last_mode - 1;
    const float rad_per_nm = (float)(1 / pd_problem_nm_per_rad(problem));
    const int count = pd_coefficient_count(problem);
    float even_rad = 0, fitted_nm[PD_MAX_CHANNELS][PD_MAX_MODE];
    for (ptrdiff_t channel = 0; channel < problem->leg_count; channel++)
        pd_modes_to_fitted(&problem->sampler.modes, diversity_nm + channel * count, count, fitted_nm[channel]);
    for (int channel = 1; channel < problem->leg_count; channel++) {
        float change_rad[PD_MAX_MODE];
        for (int i = 0; i < modes; i++)
            change_rad[i] = (fitted_nm[channel][i] - fitted_nm[0][i]) * rad_per_nm;
        even_rad =
            fmaxf(even_rad, pd_wavefront_rms_rad(problem->moments, PD_PART_EVEN, change_rad + 4 - PD_FIRST_MODE, 0));
    }
    if (even_rad < MIN_EVEN_RAD)
        return false;
    problem->diversity.even_difference_nm = even_rad / rad_per_nm;
    for (int channel = 0; channel < problem->leg_count; channel++) {
        const struct pd_leg *leg = &problem->legs[channel];
        for (int i = 0; i < modes; i++)
            leg->mirror_rad[pd_parameter_of_mode(&leg->optics.shape, PD_FIRST_MODE + i)] =
                fitted_nm[channel][i] * rad_per_nm;
    }
    return true;
}

/* The fit is near the mean of its frames, which is half the history old, and moves by a frame's share of the change. */
float pd_history_error_rad(const struct pd_problem *problem, const float *expected, const float *x, float sigma_rad)
{
    const float moved_rad = pd_modes_distance_rad(problem, expected, x);
    return (float)problem->settings.channel_count / 2 * sqrtf(fmaxf(moved_rad * moved_rad - sigma_rad * sigma_rad, 0));
}
