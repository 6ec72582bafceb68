/* Works out the settings that follow from the keys: sampling, aperture, defocus, choices and pairing. */
#include "config/stages.h"

#include <math.h>
#include <string.h>

#include "config/keys.h"

#define RAD_PER_ARCSEC (M_PI / (180 * 3600))
#define AGREEMENT 0.01 /* two statements of one quantity may differ by this share, as rounded figures do */

static bool agree(double a, double b)
{
    return fabs(a - b) <= AGREEMENT * fmax(a, b);
}

static enum pd_status derive_sampling(struct pd_config *config, struct pd_error *err)
{
    struct pd_settings *settings = &config->settings;
    const double wavelength_um = 1e-3 * settings->wavelength_nm;
    const bool on_sky = config->diameter_m > 0 && config->pixel_arcsec > 0, has_pitch = config->pixel_um > 0;
    const struct {
        const char *keys;
        double sampling; /* 0 if not given this way */
    } ways[] = {
        { "sampling", settings->sampling },
        { "diameter_m with pixel_arcsec",
          on_sky ? 1e-6 * wavelength_um / (config->diameter_m * config->pixel_arcsec * RAD_PER_ARCSEC) : 0 },
        { "f_number with pixel_um", has_pitch ? wavelength_um * config->f_number / config->pixel_um : 0 },
        { "numerical_aperture with pixel_um",
          has_pitch && settings->numerical_aperture > 0
              ? wavelength_um / (2 * settings->numerical_aperture * config->pixel_um)
              : 0 },
    };
    const char *given_by = NULL;
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++) {
        if (ways[i].sampling == 0)
            continue;
        if (!given_by) {
            given_by = ways[i].keys;
            settings->sampling = ways[i].sampling;
        } else if (!agree(settings->sampling, ways[i].sampling)) {
            return pd_fail(err, PD_ERR_CONFIG,
                           "optics contradicts itself: %s gives %.4g pixels per lambda/D, but %s gives %.4g; keep one",
                           given_by, settings->sampling, ways[i].keys, ways[i].sampling);
        }
    }
    if (!given_by)
        return pd_fail(err, PD_ERR_CONFIG, "optics does not give the sampling; set one of: %s; %s; %s; %s",
                       ways[0].keys, ways[1].keys, ways[2].keys, ways[3].keys);
    const struct pd_key *key = pd_key_find("optics", "sampling");
    if (!(settings->sampling >= key->min && settings->sampling <= key->max))
        return pd_fail(err, PD_ERR_CONFIG,
                       "%s gives a sampling of %.4g pixels per lambda/D at %g nm; expected %s. Check the units%s",
                       given_by, settings->sampling, settings->wavelength_nm, pd_key_expectation(key).text,
                       has_pitch && settings->numerical_aperture > 0
                           ? ": on a microscope, pixel_um is the camera's pitch over the magnification"
                           : "");
    return PD_OK;
}

static enum pd_status derive_aperture(struct pd_config *config, struct pd_error *err)
{
    double *aperture = &config->settings.numerical_aperture;
    if (config->f_number == 0)
        return PD_OK;
    const double from_f_number = 1 / (2 * config->f_number);
    if (*aperture == 0)
        *aperture = from_f_number;
    if (!agree(*aperture, from_f_number))
        return pd_fail(err, PD_ERR_CONFIG,
                       "optics contradicts itself: numerical_aperture is %g, but f_number %g means %.4g; keep one",
                       *aperture, config->f_number, from_f_number);
    return PD_OK;
}

static void derive_choices(struct pd_config *config)
{
    struct pd_settings *settings = &config->settings;
    settings->object = strcmp(config->object, "point") == 0 ? PD_OBJECT_POINT : PD_OBJECT_EXTENDED;
    settings->metric = strcmp(config->metric, "fourier") == 0 ? PD_METRIC_FOURIER : PD_METRIC_MASKED;
    settings->pupil.flip = strcmp(config->pupil_flip, "x") == 0   ? PD_FLIP_X
                           : strcmp(config->pupil_flip, "y") == 0 ? PD_FLIP_Y
                                                                  : PD_FLIP_NONE;
    settings->noise_estimate = strcmp(config->noise_estimate, "spectrum") == 0  ? PD_NOISE_SPECTRUM
                               : strcmp(config->noise_estimate, "wavelet") == 0 ? PD_NOISE_WAVELET
                                                                                : PD_NOISE_AUTO;
    settings->motion.window = strcmp(config->census_window, "dense") == 0    ? PD_CENSUS_DENSE
                              : strcmp(config->census_window, "sparse") == 0 ? PD_CENSUS_SPARSE
                                                                             : PD_CENSUS_SYMMETRIC;
    settings->omits_halo = !config->fits_halo;
    settings->keeps_cosmic_rays = !config->fills_cosmic_rays;
    for (int c = 0; c < settings->channel_count; c++) {
        const struct pd_config_orientation *given = &config->orientation[c];
        settings->channels[c].orientation = (given->transpose ? PD_ORIENT_TRANSPOSE : 0) |
                                            (given->flip_x ? PD_ORIENT_FLIP_X : 0) |
                                            (given->flip_y ? PD_ORIENT_FLIP_Y : 0);
    }
}

static int pairing_choice(const char *key_name, const char *chosen)
{
    const char *const *choices = pd_key_find("pairing", key_name)->choices;
    int index = 0;
    while (choices[index + 1] && strcmp(choices[index], chosen) != 0)
        index++;
    return index;
}

/* Whether the cut of channel `a` ends, along either axis, before that of `b` begins. */
static bool lies_before(const struct pd_settings *settings, int a, int b)
{
    const struct pd_channel *channels = settings->channels;
    return channels[a].origin_x_px + pd_cut_width_px(settings, a) <= channels[b].origin_x_px ||
           channels[a].origin_y_px + pd_cut_height_px(settings, a) <= channels[b].origin_y_px;
}

static enum pd_status check_split(const struct pd_settings *settings, struct pd_error *err)
{
    const struct pd_channel *channels = settings->channels;
    for (int c = 0; c < settings->channel_count; c++)
        if (!channels[c].has_origin)
            return pd_fail(
                err, PD_ERR_CONFIG,
                "pairing.mode \"split\" needs an origin in each channel, to say where on the detector it lies");
    for (int b = 1; b < settings->channel_count; b++)
        for (int a = 0; a < b; a++)
            if (!lies_before(settings, a, b) && !lies_before(settings, b, a))
                return pd_fail(
                    err, PD_ERR_CONFIG,
                    "under pairing.mode \"split\" the cuts of %d x %d pixels from (%d, %d) and from (%d, %d) overlap; "
                    "move an origin, or lower frame.size",
                    pd_cut_width_px(settings, a), pd_cut_height_px(settings, a), channels[a].origin_x_px,
                    channels[a].origin_y_px, channels[b].origin_x_px, channels[b].origin_y_px);
    return PD_OK;
}

static enum pd_status derive_pairing(struct pd_config *config, struct pd_error *err)
{
    struct pd_config_pairing *pairing = &config->pairing;
    pairing->mode = pairing_choice("mode", pairing->mode_name);
    pairing->parity = pairing_choice("parity", pairing->parity_name);
    pd_config_set_coadd(config, pairing->coadd);
    const bool has_cameras = pairing->mode == PD_PAIRING_COUNTER || pairing->mode == PD_PAIRING_TIME;
    const int channel_count = pd_camera_channels(&config->settings);
    if (channel_count == 1 && pairing->mode != PD_PAIRING_TOGETHER)
        return pd_fail(err, PD_ERR_CONFIG, "pairing.mode \"%s\" joins several channels, and there is one; remove it",
                       pairing->mode_name);
    if (channel_count > PD_CHANNELS && pairing->counter_offset != 0)
        return pd_fail(err, PD_ERR_CONFIG,
                       "pairing.counter_offset is for two channels, and there are %d; remove it, and set pairing.mode "
                       "to \"time\"",
                       channel_count);
    if (channel_count > PD_CHANNELS && pairing->parity != PD_PARITY_NONE)
        return pd_fail(err, PD_ERR_CONFIG,
                       "pairing.parity is for two channels, and there are %d; remove it, and send each frame's channel",
                       channel_count);
    if (pairing->counter_offset != 0 && pairing->mode != PD_PAIRING_COUNTER)
        return pd_fail(err, PD_ERR_CONFIG, "pairing.counter_offset needs pairing.mode = \"counter\"");
    if (pairing->parity != PD_PARITY_NONE && pairing->mode != PD_PAIRING_ALTERNATE)
        return pd_fail(err, PD_ERR_CONFIG, "pairing.parity needs pairing.mode = \"alternate\"");
    if (pairing->window_us > 0 && !has_cameras)
        return pd_fail(err, PD_ERR_CONFIG, "pairing.window_us needs pairing.mode = \"counter\" or \"time\"");
    if (has_cameras && pd_endpoint_lane(config->sockets.frames_endpoint))
        return pd_fail(err, PD_ERR_CONFIG,
                       "pairing.mode \"%s\" is for several cameras, but sockets.frames is a lane, which takes one; use "
                       "ipc://, or send all frames in one message",
                       pairing->mode_name);
    return pairing->mode == PD_PAIRING_SPLIT ? check_split(&config->settings, err) : PD_OK;
}

enum pd_status pd_config_derive(struct pd_config *config, struct pd_error *err)
{
    PD_TRY(derive_sampling(config, err));
    PD_TRY(derive_aperture(config, err));
    config->settings.mirror_is_diversity = config->mirror_frames > 0;
    if (config->mirror_frames)
        config->settings.channel_count = config->mirror_frames;
    derive_choices(config);
    PD_TRY(derive_pairing(config, err));
    for (int c = 0; c < config->settings.channel_count; c++) {
        struct pd_channel *channel = &config->settings.channels[c];
        if (channel->defocus_mm != 0 && config->settings.numerical_aperture == 0)
            return pd_fail(err, PD_ERR_CONFIG,
                           "channels[%d].defocus_mm needs optics.f_number or optics.numerical_aperture", c);
        channel->zernike_nm[4] +=
            config->defocus[c].nm_rms + config->defocus[c].waves_pv * pd_config_nm_rms_per_wave_pv(config);
    }
    for (int c = 1; c < config->mirror_frames; c++)
        config->settings.channels[c] = config->settings.channels[0];
    return PD_OK;
}
