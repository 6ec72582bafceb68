/* phasediv calibrate optics: the true defocus and sampling, and the sensor's other slow parameters. */
#include <math.h>
#include <string.h>

#include "lib/calibrate/optics_fit.h"
#include "tools/cli/calibrate/advice.h"
#include "tools/cli/calibrate/calibration.h"
#include "tools/cli/common/command.h"

#define MIN_SIGMAS 2.0 /* a value that is nearer than this to the config's leaves it as it is */

enum { OPTION_HOLD = 0x100 };

static const struct {
    const char *name;
    enum pd_slow slow;
    double max_sigma; /* a wider uncertainty is no better than a drawing of the bench */
} optics[PD_OPTICS] = { { "defocus", PD_SLOW_DIVERSITY_SCALE, 0.03 }, { "sampling", PD_SLOW_SAMPLING, 0.01 } };

struct job {
    struct calibration calibration;
    struct pd_optics_fit fit;
};

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct job *job = state->input;
    if (key == ARGP_KEY_INIT)
        state->child_inputs[0] = &job->calibration;
    if (key != OPTION_HOLD)
        return ARGP_ERR_UNKNOWN;
    for (int i = 0; i < PD_OPTICS; i++)
        job->fit.is_free[i] &= strcmp(arg, optics[i].name) != 0;
    if (job->fit.is_free[PD_OPTIC_DEFOCUS] == job->fit.is_free[PD_OPTIC_SAMPLING])
        argp_error(state, "--hold is '%s'; expected either 'defocus' or 'sampling', and not both", arg);
    return 0;
}

static bool is_determined(const struct pd_optics_fit *fit)
{
    return fit->sigmas[0] <= optics[0].max_sigma && fit->sigmas[1] <= optics[1].max_sigma;
}

/* Says why, if the fit is not to be used. */
static bool is_usable(struct advice *advice, const struct pd_optics_fit *fit, double trusted_misfit)
{
    const struct pd_trial_solution *trial = &fit->trial;
    const double factors[PD_OPTICS] = { pd_path_factor(fit->factors), fit->factors[PD_OPTIC_SAMPLING] };
    const int bounded = fit->at_bound[PD_OPTIC_SAMPLING] ? PD_OPTIC_SAMPLING : PD_OPTIC_DEFOCUS;
    const int vague = fit->sigmas[0] <= optics[0].max_sigma ? PD_OPTIC_SAMPLING : PD_OPTIC_DEFOCUS;
    static const char causes[] =
        "Check the channels' order and geometry, the pupil, the passband, and the config's units.";
    if (trial->fitted_count == 0)
        advice_add_finding(advice, "No pair can be fitted: %s.", calibration_flag_list(trial->flags).text);
    else if (fit->at_bound[bounded])
        advice_add_finding(
            advice,
            "The fit is at a bound: the %s is still improving at %.3g times the config's, which is as far as the "
            "fit or the sensor goes. Start from a nearer value. %s",
            optics[bounded].name, factors[bounded], causes);
    else if (!is_determined(fit) && trial->misfit > trusted_misfit)
        advice_add_finding(
            advice, "The best fit has a misfit of %.3g, and what the model lacks could move the %s by over %g%%. %s",
            trial->misfit, optics[vague].name, 100 * optics[vague].max_sigma, causes);
    else if (!is_determined(fit))
        advice_add_finding(
            advice, "These pairs do not give the %s even to %g%%. Record more light, more pairs, or finer structure.",
            optics[vague].name, 100 * optics[vague].max_sigma);
    else if (2 * trial->valid_count < trial->fitted_count)
        advice_add_finding(
            advice,
            "The best fit has %.3f times the defocus and %.3f times the sampling, but at a misfit of %.3g the "
            "sensor still refuses most pairs: %s. %s",
            factors[0], factors[1], trial->misfit, calibration_flag_list(trial->flags).text, causes);
    else if (!fit->converged)
        advice_add_finding(advice, "The fit did not settle, and has a misfit of %.3g. %s", trial->misfit, causes);
    else
        return true;
    return false;
}

static bool is_significant(double factor, double relative_sigma)
{
    return relative_sigma > 0 && fabs(factor - 1) > MIN_SIGMAS * relative_sigma;
}

static void describe(struct advice *advice, const char *member, const char *name, const char *unit, double value,
                     double factor, double relative_sigma)
{
    const double sigma = fabs(value) * relative_sigma;
    advice_add_finding(advice, "The %s is %.7g +- %.2g %s: %+.2f%% from the config's%s.", name,
                       advice_round(value, sigma), sigma, unit, 100 * (factor - 1),
                       is_significant(factor, relative_sigma) ? "" : ", which is within the uncertainty");
    json_object_set_new(advice->figures, member, advice_measurement(value, sigma));
}

/* Every key that gives the sampling must change, or they would disagree. A pixel's size is better known than a stop's.
 */
static void advise_sampling(struct advice *advice, const struct pd_config *config, const struct pd_optics_fit *fit)
{
    const double factor = fit->factors[PD_OPTIC_SAMPLING], sigma = fit->sigmas[PD_OPTIC_SAMPLING];
    const bool is_on_sky = config->diameter_m > 0 && config->pixel_arcsec > 0;
    config_setting_t *group = advice_group(advice, "optics");
    advice_scale_number(group, "sampling", factor, sigma);
    if (is_on_sky)
        advice_scale_number(group, "diameter_m", 1 / factor, sigma);
    if (fit->aperture_follows) {
        advice_scale_number(group, "f_number", factor, sigma);
        advice_scale_number(group, "numerical_aperture", 1 / factor, sigma);
    }
    if (is_on_sky || fit->aperture_follows)
        advice_add_finding(advice,
                           "The lines below keep the pixel's size, and change the aperture by %+.2f%%. If the aperture "
                           "is certain, then the pixel's size is off by that much, as under another magnification, or "
                           "the wavelength by %+.2f%%.",
                           100 * (1 / factor - 1), 100 * (factor - 1));
}

/* Changes the keys as pd_scaled_settings changes the settings. */
static void advise_diversity(struct advice *advice, const struct pd_settings *settings, const struct pd_optics_fit *fit,
                             double path_sigma)
{
    const double path = pd_path_factor(fit->factors);
    const double distance = fit->aperture_follows ? fit->factors[PD_OPTIC_DEFOCUS] : path;
    const double distance_sigma = fit->aperture_follows ? fit->sigmas[PD_OPTIC_DEFOCUS] : path_sigma;
    for (int index = 0; advice_entry(advice, index); index++) {
        config_setting_t *entry = advice_entry(advice, index);
        if (is_significant(distance, distance_sigma))
            channel_scale_defocus_distance(entry, distance, distance_sigma);
        if (!is_significant(path, path_sigma))
            continue;
        double terms_nm[PD_MAX_MODE + 1];
        channel_get_terms(entry, terms_nm);
        for (int noll = 5; noll <= PD_MAX_MODE; noll++)
            if (pd_is_diversity_term(settings, noll))
                terms_nm[noll] = advice_round(path * terms_nm[noll], fabs(path * terms_nm[noll]) * path_sigma);
        channel_set_terms(entry, terms_nm);
        channel_scale_defocus_path(entry, path, path_sigma);
    }
}

/* Puts `count` slow parameters into the figures, if the frames have shown that they differ from the config. */
static bool add_if_differing(struct advice *advice, const struct pd_calibration *found, const char *member,
                             enum pd_slow first, int count)
{
    if (!(found->differing >> first & ((1u << count) - 1)))
        return false;
    json_t *list = json_array();
    for (int i = (int)first; i < (int)first + count; i++)
        json_array_append_new(list, advice_measurement(found->values[i], found->sigmas[i]));
    json_object_set(advice->figures, member, count > 1 ? list : json_array_get(list, 0));
    json_decref(list);
    return true;
}

static void advise_warp_key(struct advice *advice, const struct pd_calibration *found, const char *key,
                            enum pd_slow slow, double neutral, double limit)
{
    if (!add_if_differing(advice, found, key, slow, 1))
        return;
    const double sigma = found->sigmas[slow], value = advice_round(found->values[slow], sigma) + 0.0;
    advice_add_finding(advice, "Channel 1's %s is %.7g +- %.2g.", key, value, sigma);
    if (fabs(value - neutral) <= limit)
        advice_comment(advice_set_number(advice_channel(advice, 1), key, value), "+- %.2g", sigma);
}

static void advise_others(struct advice *advice, const struct pd_calibration *found)
{
    const float *amplitude = found->values + PD_SLOW_AMPLITUDE, *gradient = found->values + PD_SLOW_FLAT_GRADIENT,
                *blur_px2 = found->values + PD_SLOW_BLUR_PX2;
    advise_warp_key(advice, found, "scale", PD_SLOW_SCALE, 1, PD_MAX_SCALE_ERROR);
    advise_warp_key(advice, found, "rotation_deg", PD_SLOW_ROTATION_DEG, 0, PD_MAX_ROTATION_DEG);
    /* From the centre to the rim Z4 rises by 2 sqrt(3) and Z11 not at all; Z2 and Z3 rise by 4 across the pupil. */
    if (add_if_differing(advice, found, "log_amplitude", PD_SLOW_AMPLITUDE, PD_SLOW_SCALE - PD_SLOW_AMPLITUDE))
        advice_add_finding(
            advice,
            "The pupil is not lit as the config says: against that, the intensity at its rim is %.2f "
            "times the centre's, and on one side %.2f times the other's. The sensor fits this itself, or "
            "optics.pupil_file can give it.",
            exp(4 * sqrt(3) * amplitude[2]), expf(8 * hypotf(amplitude[0], amplitude[1])));
    if (add_if_differing(advice, found, "flat_gradient", PD_SLOW_FLAT_GRADIENT, 2))
        advice_add_finding(advice,
                           "Channel 1's gain changes across the frame, by %+.2f%% along x and %+.2f%% along y. The "
                           "sensor fits this itself, or each channel's flat_file can give it.",
                           100 * gradient[0], 100 * gradient[1]);
    if (add_if_differing(advice, found, "blur_px2", PD_SLOW_BLUR_PX2, 2))
        advice_add_finding(advice,
                           "The source is blurred most along the line at %.0f degrees from +x towards +y, as by "
                           "vibration. The sensor fits this itself.",
                           atan2f(blur_px2[1], blur_px2[0]) * 90 / M_PI);
}

static enum pd_status advise(struct job *job, struct pd_error *err)
{
    struct advice *advice = &job->calibration.advice;
    const struct pd_config *config = &job->calibration.instrument.config;
    struct pd_optics_fit *fit = &job->fit;
    const struct pd_trial_solution *trial = &fit->trial;
    const struct pd_settings fitted = pd_scaled_settings(&config->settings, fit->factors, fit->aperture_follows);
    struct pd_geometry geometry;
    PD_TRY(pd_settings_check(&fitted, &geometry, err));
    const double sampling_sigma = fit->sigmas[PD_OPTIC_SAMPLING];
    const double path_sigma = hypot(fit->sigmas[PD_OPTIC_DEFOCUS], 2 * sampling_sigma);
    const double defocus_nm = pd_defocus_span_nm(&geometry, fitted.channel_count);

    if (fit->is_free[PD_OPTIC_DEFOCUS]) {
        const bool is_defocus = 2 * fabs(defocus_nm) > geometry.diversity_nm_rms;
        describe(advice, is_defocus ? "defocus_nm_rms" : "diversity_nm_rms", is_defocus ? "defocus" : "diversity",
                 fitted.channel_count > 2 ? "nm RMS between the channels that differ most"
                                          : "nm RMS between the channels",
                 is_defocus ? defocus_nm : geometry.diversity_nm_rms,
                 geometry.diversity_nm_rms / config->geometry.diversity_nm_rms, path_sigma);
    }
    if (fit->is_free[PD_OPTIC_SAMPLING])
        describe(advice, "sampling", "sampling", "pixels per lambda/D", fitted.sampling,
                 fit->factors[PD_OPTIC_SAMPLING], sampling_sigma);
    if (fit->rival_factor > 0)
        advice_add_finding(
            advice,
            "WARNING: a defocus of about %.0f nm RMS fits as well, with the sharper channel on the other "
            "side of focus. To tell them apart, add pairs at another focus, or with astigmatism.",
            fit->rival_factor * defocus_nm);
    for (int i = 0; i < PD_OPTICS; i++)
        if (!fit->is_free[i] && trial->calibration.differing >> optics[i].slow & 1)
            advice_add_finding(advice, "The %s is held, but the frames disagree with it.", optics[i].name);
    advice_add_finding(advice, "On %d pair%s the misfit is %.3g, with %.2g nm RMS beyond the last mode.%s",
                       trial->valid_count, trial->valid_count > 1 ? "s" : "", trial->misfit, trial->tail_rms_nm,
                       trial->misfit > fitted.gates.trusted_misfit
                           ? " What is left is more than noise, and widens the uncertainties. Check the pupil and the "
                             "passband."
                           : "");
    json_object_update_new(advice->figures, json_pack("{si si sf sf sf}", "pairs", trial->valid_count, "last_mode",
                                                      fitted.last_mode, "first_misfit", fit->first_misfit, "misfit",
                                                      trial->misfit, "tail_rms_nm", trial->tail_rms_nm));

    const bool keeps_sampling = !is_significant(fit->factors[PD_OPTIC_SAMPLING], sampling_sigma);
    if (keeps_sampling)
        fit->factors[PD_OPTIC_SAMPLING] = 1;
    else
        advise_sampling(advice, config, fit);
    if (fit->is_free[PD_OPTIC_DEFOCUS])
        advise_diversity(advice, &config->settings, fit, path_sigma);
    else if (fit->aperture_follows && !keeps_sampling) /* the same path takes another distance */
        for (int index = 0; advice_entry(advice, index); index++)
            channel_scale_defocus_distance(advice_entry(advice, index), fit->factors[PD_OPTIC_DEFOCUS], 0);
    advise_others(advice, &trial->calibration);
    return PD_OK;
}

static enum pd_status run(struct job *job, struct pd_error *err)
{
    struct calibration *calibration = &job->calibration;
    struct advice *advice = &calibration->advice;
    struct pd_optics_fit *fit = &job->fit;
    PD_TRY(calibration_begin(calibration, err));
    const struct pd_config *config = &calibration->instrument.config;
    fit->aperture_follows = config->settings.numerical_aperture > 0 && config->pixel_um > 0;
    if (config->settings.channel_count == 1) {
        if (!fit->is_free[PD_OPTIC_SAMPLING])
            return pd_fail(err, PD_ERR_INPUT, "one channel gives only the sampling; leave out --hold=sampling");
        fit->is_free[PD_OPTIC_DEFOCUS] = false;
        advice_add_finding(advice, "One channel cannot tell its diversity from the wavefront, so that is held.");
    }
    PD_TRY(calibration_record(calibration, &config->settings, err));
    PD_TRY(pd_fit_optics(&calibration->pair_set, &config->settings, fit, err));
    if (pd_looks_swapped(fit->trial.swapped_count, fit->trial.valid_count)) {
        calibration_report_swap(advice);
        return PD_OK;
    }

    const bool may_hold = fabs(fit->factors[PD_OPTIC_SAMPLING] - 1) < 3 * optics[PD_OPTIC_SAMPLING].max_sigma;
    if (fit->is_free[PD_OPTIC_DEFOCUS] && fit->is_free[PD_OPTIC_SAMPLING] && !is_determined(fit) && may_hold &&
        fit->trial.misfit <= config->settings.gates.trusted_misfit) {
        fit->is_free[PD_OPTIC_SAMPLING] = false;
        PD_TRY(pd_fit_optics(&calibration->pair_set, &config->settings, fit, err));
        if (is_determined(fit))
            advice_add_finding(advice,
                               "These pairs cannot separate the defocus from the sampling. The sampling is held, and "
                               "any error in it passes into the defocus. More light, more pairs, finer structure or a "
                               "point source would separate them.");
    }
    advice->inconclusive = !is_usable(advice, fit, config->settings.gates.trusted_misfit);
    return advice->inconclusive ? PD_OK : advise(job, err);
}

int calibrate_optics(int argc, char **argv)
{
    static const struct argp_option options[] = {
        { "hold", OPTION_HOLD, "WHICH", 0, "Keep the config's 'defocus' or its 'sampling', and fit only the other", 0 },
        { 0 },
    };
    static const struct argp_child children[] = { { .argp = &calibration_argp }, { 0 } };
    static const struct argp argp = {
        .options = options,
        .parser = parse_option,
        .args_doc = "-c CFG FILE...",
        .doc =
            "Fits the defocus between the channels and the sampling, and reports what else differs from the config.\v"
            "Each pair may have a wavefront of its own. At most 16 are used, from all over the files. The config's "
            "defocus must be right to a factor of 2, and its sampling to 25%. The sign of the defocus does not show "
            "here: 'phasediv calibrate response' finds it.\n\n"
            "Examples:\n"
            "  phasediv calibrate optics -c sensor.cfg pairs.fits\n"
            "  phasediv calibrate optics -c sensor.cfg --hold=sampling pairs.fits",
        .children = children,
    };
    struct job job = { .fit.is_free = { true, true } };
    if (argp_parse(&argp, argc, argv, 0, NULL, &job) != 0)
        return COMMAND_EXIT_USAGE;
    struct pd_error err = { 0 };
    return calibration_finish(&job.calibration, run(&job, &err), &err);
}
