#include "kernels/solver/gates.h"

#include "kernels/optics/zernike.h"

/* A few pixels can share a frame's highest value by chance. */
#define LEAST_PLATEAU_PX 9
/* Ordinary scenes have 0.5 to 1.5, and a bare limb 2.5 to 5. */
#define MOST_IMBALANCE 2
#define LEAST_TWIN_DISTANCE_RAD 0.1

uint32_t pd_saturated_px(const struct pd_rig *rig, int channel)
{
    const struct pd_tally *tally = &rig->tallies[channel];
    if (rig->settings.saturation_counts > 0)
        return (uint32_t)tally->saturated_px;
    /* Independent of the pixel type, so that it also finds a 12-bit camera's ceiling, or one stored as floats. */
    return tally->at_peak_px >= LEAST_PLATEAU_PX && tally->peak_counts > 0 ? (uint32_t)tally->at_peak_px : 0;
}

uint32_t pd_gate_pixels(const struct pd_rig *rig)
{
    const double pixels = (double)rig->settings.frame_px * rig->settings.frame_px;
    uint32_t flags = 0;
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        if (pd_saturated_px(rig, channel) > rig->settings.gates.max_saturated * pixels)
            flags |= PD_FLAG_SATURATED;
        if (rig->tallies[channel].bad_px > 0)
            flags |= PD_FLAG_BAD_PIXELS;
    }
    return flags;
}

uint32_t pd_gate_signal(const struct pd_rig *rig, const struct pd_match *match)
{
    const struct pd_gates *gates = &rig->settings.gates;
    uint32_t flags = 0;
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        if (!(pd_rig_mean_counts(rig, channel) > gates->min_light * match->noise_counts[channel]))
            flags |= PD_FLAG_NO_LIGHT;
        else if (!(match->contrast[channel] >= gates->min_contrast))
            flags |= PD_FLAG_NO_CONTRAST;
    }
    if (flags)
        return flags;
    if (!(match->correlation >= gates->min_correlation))
        return PD_FLAG_DIFFERENT_SCENES;
    return match->identical ? PD_FLAG_MISFIT_LOW : 0;
}

/* Error bars near the size of the diversity understate the error. So do those of a scene such as an edge or a limb,
 * which hardly shows some mixtures of modes: the smallest flaw of the model then moves those by several error bars. */
bool pd_is_too_uncertain(const struct pd_rig *rig, const struct pd_fit *fit)
{
    const double most_rad = rig->settings.gates.max_sigma_rad / (fit->imbalance > MOST_IMBALANCE ? 6 : 1);
    return !(fit->sigma_rad <= fmin(most_rad, rig->diversity.even_difference_nm / pd_rig_nm_per_rad(rig) / 2));
}

uint32_t pd_gate_unexplained(const struct pd_rig *rig, const struct pd_match *match, float misfit)
{
    const struct pd_gates *gates = &rig->settings.gates;
    const double unexplained = (misfit - gates->trusted_misfit) / fmin(match->contrast[0], match->contrast[1]);
    return unexplained <= gates->max_unexplained ? 0 : PD_FLAG_DIFFERENT_SCENES;
}

/* Where the even modes cancel the channels' mean diversity, each channel's phase is the other's twin, and both have the
 * same PSF whatever the odd modes are. Two frames with no diversity between them, as from a stuck stage, fit there. */
static bool channels_are_twins(const struct pd_rig *rig, const struct pd_fit *fit)
{
    const double rad_per_nm = 1 / pd_rig_nm_per_rad(rig);
    double squares = 0;
    for (int order = 2; pd_zernike_last_of_order(order) <= PD_MAX_MODE; order += 2) {
        for (int noll = pd_zernike_last_of_order(order - 1) + 1; noll <= pd_zernike_last_of_order(order); noll++) {
            const double left = fit->at[pd_slot_of_mode(noll)] + rig->diversity.mean_nm[noll] * rad_per_nm;
            squares += left * left;
        }
    }
    return sqrt(squares) < LEAST_TWIN_DISTANCE_RAD + fit->sigma_rad;
}

uint32_t pd_gate_fit(const struct pd_rig *rig, const struct pd_weighting *weighting, const struct pd_fit *fit)
{
    const struct pd_gates *gates = &rig->settings.gates;
    uint32_t flags = 0;
    if (fit->misfit < gates->min_misfit && !weighting->noise_is_floor)
        flags |= PD_FLAG_MISFIT_LOW;
    if (!(fit->misfit <= gates->max_misfit))
        flags |= PD_FLAG_MISFIT_HIGH;
    if (pd_is_too_uncertain(rig, fit))
        flags |= PD_FLAG_UNCERTAIN;
    else if (channels_are_twins(rig, fit))
        flags |= PD_FLAG_AMBIGUOUS;
    return flags;
}

uint32_t pd_check_channel_order(const struct pd_rig *rig, const struct pd_weighting *weighting, const float *sharpness)
{
    const double *known_nm = rig->diversity.rms_nm, margin = 1.2;
    const int further = rig->diversity.blurrier, nearer = 1 - further;
    if (known_nm[further] < 2 * known_nm[nearer])
        return 0;

    /* A sharpness is in units of its channel's noise; these are in units of its brightness. */
    double relative[PD_CHANNELS];
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        const double level = weighting->weights.view.scale[channel] * pd_rig_mean_counts(rig, channel);
        relative[channel] = sharpness[channel] / (level * level);
    }
    return relative[further] > margin * relative[nearer] ? PD_FLAG_CHANNELS_SWAPPED : 0;
}
