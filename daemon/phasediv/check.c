/* phasediv check: loads a config and prints what follows from it. */
#include <math.h>

#include "daemon/phasediv/command.h"
#include "daemon/phasediv/instrument.h"

enum { OPTION_KEYS = 0x100 };

struct arguments {
    const char *config_path, *backend;
    bool keys;
};

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct arguments *arguments = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &arguments->config_path;
        state->child_inputs[1] = &arguments->backend;
        return 0;
    case OPTION_KEYS:
        arguments->keys = true;
        return 0;
    case ARGP_KEY_ARG:
        argp_error(state, "unexpected argument '%s'; name the config with -c", arg);
        return 0;
    case ARGP_KEY_END:
        if (arguments->keys == (arguments->config_path != NULL))
            argp_error(state, "give either a config file with -c CFG, or --keys");
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

#define LABEL "  %-12s"

static void print_pupil(const struct pd_config *config)
{
    const struct pd_geometry *geometry = &config->geometry;
    const struct pd_pupil_image *image = &config->settings.pupil;
    printf(LABEL "%.1f pixels across, %d inside, ", "pupil", geometry->pupil_diameter_px, geometry->pupil_px);
    if (!image->amplitude) {
        printf("obscuration %g\n", config->settings.obscuration);
        return;
    }
    printf("from %s\n", config->pupil_path);
    printf(LABEL "%d x %d pixels, %.0f%% open, flip %s, then rotation %g degrees\n", "", image->side_px, image->side_px,
           100 * geometry->pupil_open_share, config->pupil_flip, image->rotation_deg);
}

static void print_optics(const struct pd_config *config)
{
    const struct pd_settings *settings = &config->settings;
    const struct pd_geometry *geometry = &config->geometry;
    printf(LABEL "%g nm\n", "wavelength", settings->wavelength_nm);
    printf(LABEL "%.3f pixels per lambda/D\n", "sampling", settings->sampling);
    if (settings->numerical_aperture > 0)
        printf(LABEL "NA %.4g (f/%.4g), refractive index %g\n", "aperture", settings->numerical_aperture,
               1 / (2 * settings->numerical_aperture), settings->refractive_index);
    printf(LABEL "%d x %d pixels, %.1f lambda/D wide\n", "frame", settings->frame_px, settings->frame_px,
           geometry->field_lambda_d);
    print_pupil(config);
    printf(LABEL "%d for the frames, %d for the optics\n", "transforms", geometry->padded_px, geometry->grid_px);
    printf(LABEL "Z4 to Z%d (this pupil supports up to Z%d)\n", "modes", settings->last_mode, geometry->max_mode);
}

/* The distance along the axis that has this Z4, or NaN without an aperture. The path goes as -dz NA^2 rho^2 / 2n at
 * low aperture only, so the library is asked for the Z4 of a distance that it is sure to accept: one wave's. */
static double axial_mm(const struct pd_config *config, double defocus_nm_rms)
{
    struct pd_settings probe = config->settings;
    if (probe.numerical_aperture == 0)
        return NAN;
    const double wave_mm = 2e-6 * probe.wavelength_nm * probe.refractive_index / pow(probe.numerical_aperture, 2);
    probe.channels[0] = (struct pd_channel){ .defocus_mm = wave_mm };
    probe.pupil = (struct pd_pupil_image){ 0 }; /* slow to sample, and no part of the answer */
    probe.channels[1] = (struct pd_channel){ 0 };
    struct pd_geometry geometry;
    if (pd_settings_check(&probe, &geometry, NULL) != PD_OK)
        return NAN;
    return defocus_nm_rms == 0 ? 0 : wave_mm * defocus_nm_rms / geometry.defocus_nm_rms[0];
}

static void print_defocus(const struct pd_config *config, const char *label, double nm_rms)
{
    printf(LABEL "defocus %+.3f waves PV = %+.1f nm RMS = %+.3f rad RMS", label,
           nm_rms / pd_config_nm_rms_per_wave_pv(config), nm_rms, 2 * M_PI * nm_rms / config->settings.wavelength_nm);
    const double mm = axial_mm(config, nm_rms);
    if (!isnan(mm))
        printf(" = %+.4g mm", mm);
    putchar('\n');
}

static void print_channels(const struct pd_config *config)
{
    const struct pd_geometry *geometry = &config->geometry;
    for (int c = 0; c < PD_CHANNELS; c++) {
        const struct pd_channel *channel = &config->settings.channels[c];
        char label[24];
        snprintf(label, sizeof label, "channel %d", c);
        print_defocus(config, label, geometry->defocus_nm_rms[c]);
        for (int noll = PD_FIRST_MODE; noll <= PD_MAX_MODE; noll++)
            if (noll != 4 && channel->zernike_nm[noll] != 0)
                printf(LABEL "Z%d %+.1f nm RMS\n", "", noll, channel->zernike_nm[noll]);
        if (channel->has_origin)
            printf(LABEL "cut from column %d, row %d\n", "", channel->origin_x_px, channel->origin_y_px);
    }
    print_defocus(config, "diversity", geometry->defocus_nm_rms[1] - geometry->defocus_nm_rms[0]);
    printf(LABEL "%.1f nm RMS over all modes\n", "", geometry->diversity_nm_rms);
}

static enum pd_status check(const struct arguments *arguments, struct pd_error *err)
{
    struct instrument instrument;
    PD_TRY(instrument_load(&instrument, arguments->config_path, arguments->backend, err));
    printf("%s is valid\n", arguments->config_path);
    print_optics(&instrument.config);
    print_channels(&instrument.config);
    if (instrument.config.budget_us > 0)
        printf(LABEL "%g us\n", "budget", instrument.config.budget_us);
    printf(LABEL "%s (%s)\n", "backend", instrument.backend.name, instrument.backend.reason);
    return PD_OK;
}

int command_check(int argc, char **argv)
{
    static const struct argp_option options[] = {
        { "keys", OPTION_KEYS, NULL, 0, "List every config key, as a Markdown table", 0 },
        { 0 },
    };
    static const struct argp_child children[] = {
        { .argp = &command_optional_config_argp },
        { .argp = &command_backend_argp },
        { 0 },
    };
    static const struct argp argp = {
        .options = options,
        .parser = parse_option,
        .args_doc = "-c CFG\n--keys",
        .doc = "Checks a config, and prints what follows from it: the sampling, the pupil, the diversity in each unit "
               "and the backend.\v"
               "Examples:\n"
               "  phasediv check -c config/examples/solar.cfg\n"
               "  phasediv check -c sensor.cfg --backend fused",
        .children = children,
    };
    struct arguments arguments = { 0 };
    if (argp_parse(&argp, argc, argv, 0, NULL, &arguments) != 0)
        return COMMAND_EXIT_USAGE;
    struct pd_error err = { 0 };
    if (arguments.keys)
        pd_config_print_keys(stdout);
    return command_finish(arguments.keys ? PD_OK : check(&arguments, &err), &err);
}
