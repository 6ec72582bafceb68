/* The functions of phasediv/settings.h: defaults, the check that settings can be fitted, and mode names. */
#include "phasediv/settings.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "kernels/math/lengths.h"
#include "lib/optics/detector.h"
#include "lib/optics/fitted_modes.h"
#include "lib/optics/optics.h"
#include "lib/optics/pupil.h"
#include "lib/optics/zernike.h"

/* Under this the channels differ too little to give the signs of the even modes. */
#define MIN_DIVERSITY_RAD 0.05
/* One frame measures only wavefronts that are smaller than its diversity, and few benches are flatter than this. */
#define MIN_ONE_FRAME_RAD 0.15
/* Over this the mask, which must keep clear of the light from outside the frame, leaves too little of a scene. */
#define MAX_BLUR_SHARE 0.5
#define MAX_POINT_BLUR_SHARE 1.0
/* A stack's far planes may show only the middle of their light, since the nearer ones place the point. */
#define MAX_STACK_BLUR_SHARE 2.0

struct pd_settings pd_settings_default(void)
{
    return (struct pd_settings){
        .refractive_index = 1,
        .channel_count = PD_CHANNELS,
        .gates = {
            .min_light = PD_DEFAULT_MIN_LIGHT,
            .min_contrast = PD_DEFAULT_MIN_CONTRAST,
            .max_saturated = PD_DEFAULT_MAX_SATURATED,
            .min_correlation = PD_DEFAULT_MIN_CORRELATION,
            .min_misfit = PD_DEFAULT_MIN_MISFIT,
            .trusted_misfit = PD_DEFAULT_TRUSTED_MISFIT,
            .max_misfit = PD_DEFAULT_MAX_MISFIT,
            .max_unexplained = PD_DEFAULT_MAX_UNEXPLAINED,
            .max_sigma_rad = PD_DEFAULT_MAX_SIGMA_RAD,
            .max_tracking_step_rad = PD_DEFAULT_MAX_TRACKING_STEP_RAD,
            .max_bad = PD_DEFAULT_MAX_BAD,
            .min_point_snr = PD_DEFAULT_MIN_POINT_SNR,
            .max_point_saturated = PD_DEFAULT_MAX_POINT_SATURATED,
            .max_point_unexplained = PD_DEFAULT_MAX_POINT_UNEXPLAINED,
        },
        .motion.range_px = PD_DEFAULT_MOTION_RANGE_PX,
    };
}

static enum pd_status check_range(const char *name, double value, double min, double max, struct pd_error *err)
{
    if (!(value >= min && value <= max)) /* negated so that NaN fails */
        return pd_fail(err, PD_ERR_CONFIG, "%s is %g; expected %g to %g", name, value, min, max);
    return PD_OK;
}

static int mode_limit(const struct pd_settings *settings)
{
    return pd_has_noll_modes(settings) ? PD_MAX_ZERNIKE : PD_MAX_MODE;
}

static enum pd_status check_ranges(const struct pd_settings *settings, struct pd_error *err)
{
    PD_TRY(check_range("the wavelength in nm", settings->wavelength_nm, 1e-3, 1e9, err));
    if (!(settings->sampling >= (settings->object == PD_OBJECT_POINT ? PD_MIN_POINT_SAMPLING : PD_MIN_SAMPLING)))
        return pd_fail(
            err, PD_ERR_CONFIG,
            "the sampling is %.3g pixels per lambda/D; it must be at least %g for a scene, and %g for a point",
            settings->sampling, PD_MIN_SAMPLING, PD_MIN_POINT_SAMPLING);
    PD_TRY(check_range("the obscuration", settings->obscuration, 0, 0.9, err));
    PD_TRY(check_range("the refractive index", settings->refractive_index, 1, 5, err));
    if (settings->numerical_aperture > settings->refractive_index)
        return pd_fail(err, PD_ERR_CONFIG,
                       "the numerical aperture is %g, which a medium of index %g cannot have; give the immersion's as "
                       "optics.refractive_index, such as 1.333 for water or 1.518 for oil",
                       settings->numerical_aperture, settings->refractive_index);
    PD_TRY(check_range("the numerical aperture", settings->numerical_aperture, 0, settings->refractive_index, err));
    PD_TRY(check_range("the frame size", settings->frame_px, 1, PD_MAX_FRAME_PX, err));
    PD_TRY(check_range("the frame's height", pd_frame_height_px(settings), 1, PD_MAX_FRAME_PX, err));
    PD_TRY(check_range("the object", settings->object, PD_OBJECT_EXTENDED, PD_OBJECT_POINT, err));
    PD_TRY(check_range("last_mode", settings->last_mode, 4, mode_limit(settings), err));
    PD_TRY(check_range("the metric", settings->metric, PD_METRIC_MASKED, PD_METRIC_FOURIER, err));
    if (settings->psf_window_px != 0)
        PD_TRY(check_range("the PSF window", settings->psf_window_px, 16, PD_MAX_FRAME_PX, err));
    PD_TRY(check_range("the denoising threshold", settings->denoise_sigmas, 0, 100, err));
    PD_TRY(check_range("the noise estimate", settings->noise_estimate, PD_NOISE_AUTO, PD_NOISE_WAVELET, err));
    PD_TRY(check_range("the bias", settings->bias_counts, -1e30, 1e30, err));
    PD_TRY(check_range("the saturation level", settings->saturation_counts, 0, 1e30, err));
    if (settings->saturation_counts > 0 && settings->saturation_counts <= settings->bias_counts)
        return pd_fail(err, PD_ERR_CONFIG, "the saturation level (%g) must be above the bias (%g)",
                       settings->saturation_counts, settings->bias_counts);
    if (!(settings->gates.min_misfit < settings->gates.max_misfit))
        return pd_fail(err, PD_ERR_CONFIG, "min_misfit (%g) must be below max_misfit (%g)", settings->gates.min_misfit,
                       settings->gates.max_misfit);

    PD_TRY(check_range("the number of channels", settings->channel_count, 1, PD_MAX_CHANNELS, err));
    if (settings->object != PD_OBJECT_POINT && (settings->channel_count == 1 || settings->mirror_is_diversity))
        return pd_fail(err, PD_ERR_CONFIG,
                       "%s only for a point source, and a scene needs two channels that differ; add a defocused one",
                       settings->mirror_is_diversity ? "the mirror is the diversity" : "one channel is enough");
    if (settings->mirror_is_diversity && settings->channel_count == 1)
        return pd_fail(err, PD_ERR_CONFIG, "where the mirror is the diversity, a fit needs at least 2 frames");

    for (int channel = 0; channel < settings->channel_count; channel++) {
        const struct pd_channel *known = &settings->channels[channel];
        if (known->defocus_mm != 0 && settings->numerical_aperture == 0)
            return pd_fail(err, PD_ERR_CONFIG, "channel %d: defocus_mm needs a numerical aperture or an f-number",
                           channel);
        if (known->has_origin && (known->origin_x_px < 0 || known->origin_y_px < 0))
            return pd_fail(err, PD_ERR_CONFIG, "channel %d: the origin (%d, %d) must not be negative", channel,
                           known->origin_x_px, known->origin_y_px);
        PD_TRY(check_range("a channel's orientation", known->orientation, 0, PD_ORIENTATIONS - 1, err));
        PD_TRY(check_range("a channel's scale", known->scale != 0 ? known->scale : 1, 1 - PD_MAX_SCALE_ERROR,
                           1 + PD_MAX_SCALE_ERROR, err));
        PD_TRY(
            check_range("a channel's rotation", known->rotation_deg, -PD_MAX_ROTATION_DEG, PD_MAX_ROTATION_DEG, err));
    }
    return PD_OK;
}

static enum pd_status check_passband(const struct pd_settings *settings, struct pd_error *err)
{
    PD_TRY(check_range("the bandwidth in nm", settings->bandwidth_nm, 0,
                       PD_MAX_BANDWIDTH_SHARE * settings->wavelength_nm, err));
    const double blue_sampling = settings->sampling / pd_passband_of(settings).wavenumbers[0];
    if (blue_sampling < PD_MIN_BLUE_SAMPLING && settings->object != PD_OBJECT_POINT)
        return pd_fail(err, PD_ERR_CONFIG,
                       "at the passband's short end the sampling is %.3g pixels per lambda/D; it must be at least %g",
                       blue_sampling, PD_MIN_BLUE_SAMPLING);
    return PD_OK;
}

static enum pd_status check_coarse_pixels(const struct pd_settings *settings, struct pd_error *err)
{
    const int subsamples = pd_subsamples_of(settings), max_px = PD_MAX_FRAME_PX / subsamples;
    if (settings->frame_px > max_px || pd_frame_height_px(settings) > max_px)
        return pd_fail(err, PD_ERR_CONFIG,
                       "at sampling %.3g the model has %d samples across a pixel, so a frame can have at most %d px a "
                       "side; lower frame.size",
                       settings->sampling, subsamples, max_px);
    for (int channel = 0; channel < settings->channel_count && subsamples > 1; channel++) {
        const struct pd_channel *known = &settings->channels[channel];
        if ((known->scale != 0 && known->scale != 1) || known->rotation_deg != 0)
            return pd_fail(err, PD_ERR_CONFIG,
                           "channel %d: at sampling %.3g a frame is aliased, and cannot be resampled; remove its scale "
                           "and rotation_deg",
                           channel, settings->sampling);
    }
    return PD_OK;
}

static enum pd_status check_point(const struct pd_settings *settings, struct pd_error *err)
{
    PD_TRY(check_range("for a point source, electrons_per_count", settings->electrons_per_count, 1e-9, 1e9, err));
    PD_TRY(check_range("the read noise", settings->read_noise_electrons, 0, 1e9, err));
    if (settings->metric != PD_METRIC_MASKED || settings->psf_window_px != 0)
        return pd_fail(err, PD_ERR_CONFIG, "the metric and the PSF window are for a scene; a point source has neither");
    return check_coarse_pixels(settings, err);
}

static int shorter_side_px(const struct pd_settings *settings)
{
    return (int)fmin(settings->frame_px, pd_frame_height_px(settings));
}

static enum pd_status check_meters(const struct pd_settings *settings, struct pd_error *err)
{
    PD_TRY(check_range("max_rms_nm", settings->gates.max_rms_nm, 0, 1e30, err));
    PD_TRY(check_range("max_step_nm", settings->gates.max_step_nm, 0, 1e30, err));
    PD_TRY(check_range("min_sharpness", settings->gates.min_sharpness, 0, 1e30, err));
    if (settings->gates.min_sharpness > 0 && !settings->measures_sharpness)
        return pd_fail(err, PD_ERR_CONFIG, "min_sharpness is set, but sharpness is not measured");
    if (!settings->motion.is_tracked)
        return PD_OK;
    if (settings->object == PD_OBJECT_POINT)
        return pd_fail(err, PD_ERR_CONFIG,
                       "image motion is tracked only for a scene; a point source has its tip and tilt in Z2 and Z3");
    PD_TRY(check_range("the census window", settings->motion.window, 0, PD_CENSUS_WINDOWS - 1, err));
    return check_range("the range of image motion in px", settings->motion.range_px, 1,
                       fmin(PD_MAX_MOTION_RANGE_PX, floor(shorter_side_px(settings) / 8.0)), err);
}

static enum pd_status check_diversity(const struct pd_settings *settings, const struct pd_diversity *diversity,
                                      struct pd_error *err)
{
    const double nm_per_rad = settings->wavelength_nm / (2 * M_PI), min_nm = MIN_DIVERSITY_RAD * nm_per_rad;
    const int channel = diversity->blurrier;
    int whole_planes = 0;
    for (int i = 0; i < settings->channel_count; i++)
        whole_planes +=
            diversity->rms_nm[i] * diversity->blur_share <= MAX_POINT_BLUR_SHARE * diversity->rms_nm[channel];
    const double max_share = settings->object != PD_OBJECT_POINT ? MAX_BLUR_SHARE
                             : whole_planes >= 2 && pd_length_for_blur(settings) <= PD_MAX_LENGTH
                                 ? MAX_STACK_BLUR_SHARE
                                 : MAX_POINT_BLUR_SHARE;
    if (!(diversity->blur_share <= max_share))
        return pd_fail(err, PD_ERR_CONFIG,
                       "channel %d: a diversity of %.4g nm RMS blurs a point over %.0f%% of the frame's width, and at "
                       "most %.0f%% can be fitted; check its value and unit%s",
                       channel, diversity->rms_nm[channel], 100 * diversity->blur_share, 100 * max_share,
                       settings->channel_count > 2 ? ", or leave the far planes out" : "");
    if (settings->mirror_is_diversity)
        return PD_OK;
    if (settings->channel_count == 1 && diversity->even_difference_nm < MIN_ONE_FRAME_RAD * nm_per_rad)
        return pd_fail(err, PD_ERR_CONFIG,
                       "one frame leaves the sign of defocus, astigmatism and every other even mode open, unless a "
                       "known one outweighs the wavefront; this channel has %.3g nm RMS and needs %.3g; about %.3g nm "
                       "of astigmatism works best",
                       diversity->even_difference_nm, MIN_ONE_FRAME_RAD * nm_per_rad, 0.8 * nm_per_rad);
    if (diversity->difference_nm < min_nm)
        return pd_fail(err, PD_ERR_CONFIG,
                       "zero diversity: the channels differ by %.3g nm RMS, and need at least %.3g; about one wave of "
                       "defocus, peak to valley, works best",
                       diversity->difference_nm, min_nm);
    if (diversity->even_difference_nm < min_nm)
        return pd_fail(err, PD_ERR_CONFIG,
                       "the diversity has only odd modes, which leave the sign of every even mode open; add defocus "
                       "or astigmatism");
    return PD_OK;
}

/* A mode of radial order n has about n half-waves across the pupil, crowded towards the rim. A scene's pupil has a
 * sample for each lambda/D of the frame, and 2.5 for each half-wave, counted across the open ring, keep the modes
 * distinct. A point's pupil is as fine as its modes need, so its
 * frame has only to hold their light. */
static double field_per_order_lambda_d(const struct pd_pupil *pupil)
{
    const struct pd_settings *settings = pupil->settings;
    const double obscuration = pd_ring_obscuration(pupil);
    return settings->object == PD_OBJECT_POINT ? fmax(2.5, 1.25 / (1 - obscuration)) : 2.5 / (1 - obscuration);
}

/* By a frame whose shorter side is that long. */
static int supported_mode(const struct pd_pupil *pupil, int side_px)
{
    const struct pd_settings *settings = pupil->settings;
    if (pd_has_local_modes(settings)) { /* n of them across the pupil throw light over n lambda/D */
        const double across = side_px / settings->sampling / (settings->object == PD_OBJECT_POINT ? 1.5 : 2.5);
        return (int)fmin(PD_FIRST_BASIS_MODE + M_PI / 4 * pupil->stats.open_share * across * across, PD_MAX_MODE);
    }
    const int order = (int)(side_px / settings->sampling / field_per_order_lambda_d(pupil));
    const int last = (int)fmin(pd_zernike_last_of_order(order < 2 ? 2 : order), mode_limit(settings));
    return settings->object == PD_OBJECT_POINT ? (int)fmin(last, pd_finest_point_mode(pupil)) : last;
}

static enum pd_status check_last_mode(const struct pd_pupil *pupil, struct pd_error *err)
{
    const struct pd_settings *settings = pupil->settings;
    const int side_px = shorter_side_px(settings), max_mode = supported_mode(pupil, side_px);
    if (settings->last_mode <= max_mode)
        return PD_OK;
    char or_widen[48] = "";
    for (int px = PD_MAX_FRAME_PX / pd_subsamples_of(settings); supported_mode(pupil, px) >= settings->last_mode; px--)
        snprintf(or_widen, sizeof or_widen, ", or raise frame.size to %d", px);
    if (pd_has_local_modes(settings))
        return pd_fail(err, PD_ERR_CONFIG,
                       "the mirror has %d modes, but a frame of %d px at sampling %.3g, with the pupil %.0f%% open, "
                       "supports %d; fit fewer%s",
                       settings->last_mode - 3, side_px, settings->sampling, 100 * pupil->stats.open_share,
                       max_mode - 3, or_widen);
    return pd_fail(
        err, PD_ERR_CONFIG,
        "last_mode is %d, but a frame of %d px at sampling %.3g, with the pupil %.0f%% open, supports modes up to %d; "
        "lower last_mode to that%s",
        settings->last_mode, side_px, settings->sampling, 100 * pupil->stats.open_share, max_mode, or_widen);
}

static int open_samples(const struct pd_pupil *pupil, const struct pd_shape *shape)
{
    const int half = shape->pupil_px / 2;
    int count = 0;
    for (int x = -half; x <= half; x++)
        for (int y = -half; y <= half; y++)
            count += pd_pupil_amplitude(pupil, shape->radius_px, x, y) >= 0.5;
    return count;
}

static enum pd_status check_basis(const struct pd_pupil *pupil, int *fitted_modes, struct pd_error *err)
{
    struct pd_fitted_modes modes;
    const enum pd_status status = pd_fitted_modes_init(&modes, pupil, err);
    *fitted_modes = modes.last_mode - PD_FIRST_BASIS_MODE + 1;
    pd_fitted_modes_free(&modes);
    return status;
}

enum pd_status pd_settings_check(const struct pd_settings *settings, struct pd_geometry *geometry, struct pd_error *err)
{
    PD_TRY(check_ranges(settings, err));
    PD_TRY(check_passband(settings, err));
    const bool is_point = settings->object == PD_OBJECT_POINT;
    if (is_point)
        PD_TRY(check_point(settings, err));
    const double field_lambda_d = shorter_side_px(settings) / settings->sampling;
    const double min_lambda_d = is_point ? PD_MIN_POINT_FIELD_LAMBDA_D : PD_MIN_FIELD_LAMBDA_D;
    if (field_lambda_d < min_lambda_d)
        return pd_fail(err, PD_ERR_CONFIG,
                       "a frame of %d px at sampling %.3g is %.1f lambda/D wide; a %s needs %g, which is %.0f px",
                       shorter_side_px(settings), settings->sampling, field_lambda_d, is_point ? "point" : "scene",
                       min_lambda_d, ceil(min_lambda_d * settings->sampling));
    PD_TRY(check_meters(settings, err));
    struct pd_pupil pupil;
    PD_TRY(pd_pupil_init(&pupil, settings, err));
    PD_TRY(check_last_mode(&pupil, err));
    const struct pd_diversity diversity = pd_diversity_of(settings);
    PD_TRY(check_diversity(settings, &diversity, err));
    int fitted_modes = 0;
    PD_TRY(check_basis(&pupil, &fitted_modes, err));
    PD_TRY(pd_detector_check(settings, err));

    if (geometry) {
        const struct pd_shape shape = pd_shape_of(settings);
        *geometry = (struct pd_geometry){
            .field_lambda_d = field_lambda_d,
            .pupil_diameter_px = shape.padded_px / (shape.subsamples * settings->sampling),
            .pupil_px = open_samples(&pupil, &shape),
            .padded_px = shape.padded_px,
            .grid_px = shape.grid_px,
            .max_mode = supported_mode(&pupil, shorter_side_px(settings)),
            .diversity_nm_rms = diversity.difference_nm,
            .pupil_open_share = pupil.stats.open_share,
            .pupil_span_share = pupil.stats.span_share,
            .wavelengths = shape.wavelengths,
            .fitted_modes = fitted_modes,
            .pistons_wrap = pd_pistons_wrap(settings),
        };
        memcpy(geometry->defocus_nm_rms, diversity.defocus_nm, sizeof geometry->defocus_nm_rms);
    }
    return PD_OK;
}

/* One of another size was taken with other binning or another region of the detector. */
static enum pd_status check_match(const struct pd_settings *settings, int channel, const struct pd_frame *frame,
                                  const char *name, const struct pd_image *image, struct pd_error *err)
{
    if (image->width_px == 0 || (image->width_px == frame->width_px && image->height_px == frame->height_px) ||
        (image->width_px == pd_cut_width_px(settings, channel) &&
         image->height_px == pd_cut_height_px(settings, channel)))
        return PD_OK;
    return pd_fail(err, PD_ERR_INPUT, "channel %d: the frame is %d x %d px, but its %s is %d x %d", channel,
                   frame->width_px, frame->height_px, name, image->width_px, image->height_px);
}

enum pd_status pd_settings_check_frame(const struct pd_settings *settings, int channel, const struct pd_frame *frame,
                                       struct pd_error *err)
{
    const struct pd_channel *known = &settings->channels[channel];
    const int width_px = pd_cut_width_px(settings, channel), height_px = pd_cut_height_px(settings, channel);
    if (!pd_pixel_bytes(frame->type))
        return pd_fail(err, PD_ERR_INPUT, "channel %d: unknown pixel type %d", channel, (int)frame->type);
    if (frame->width_px < width_px || frame->height_px < height_px)
        return pd_fail(err, PD_ERR_INPUT,
                       "channel %d: the frame is %d x %d px, smaller than the configured %d x %d; lower frame.size",
                       channel, frame->width_px, frame->height_px, width_px, height_px);
    if (known->has_origin &&
        (known->origin_x_px > frame->width_px - width_px || known->origin_y_px > frame->height_px - height_px))
        return pd_fail(err, PD_ERR_INPUT,
                       "channel %d: the frame is %d x %d px, too small for %d x %d from the origin (%d, %d), which is "
                       "the cut's corner; move that, or lower frame.size",
                       channel, frame->width_px, frame->height_px, width_px, height_px, known->origin_x_px,
                       known->origin_y_px);
    PD_TRY(check_match(settings, channel, frame, "dark", &known->dark, err));
    PD_TRY(check_match(settings, channel, frame, "flat", &known->flat, err));
    return check_match(settings, channel, frame, "bad-pixel map", &known->bad_pixels, err);
}

const char *pd_mode_name(int noll)
{
    static const char *const names[] = {
        [1] = "piston",
        [2] = "tip x",
        [3] = "tilt y",
        [4] = "defocus",
        [5] = "astigmatism 45",
        [6] = "astigmatism 0",
        [7] = "coma y",
        [8] = "coma x",
        [9] = "trefoil y",
        [10] = "trefoil x",
        [11] = "spherical",
        [12] = "2nd astigmatism 0",
        [13] = "2nd astigmatism 45",
        [14] = "quadrafoil x",
        [15] = "quadrafoil y",
        [16] = "2nd coma x",
        [17] = "2nd coma y",
        [18] = "2nd trefoil x",
        [19] = "2nd trefoil y",
        [20] = "pentafoil x",
        [21] = "pentafoil y",
        [22] = "2nd spherical",
        [23] = "3rd astigmatism 45",
        [24] = "3rd astigmatism 0",
        [25] = "2nd quadrafoil y",
        [26] = "2nd quadrafoil x",
        [27] = "hexafoil y",
        [28] = "hexafoil x",
        [29] = "3rd coma y",
        [30] = "3rd coma x",
        [31] = "3rd trefoil y",
        [32] = "3rd trefoil x",
        [33] = "2nd pentafoil y",
        [34] = "2nd pentafoil x",
        [35] = "heptafoil y",
        [36] = "heptafoil x",
        [37] = "3rd spherical",
    };
    return (size_t)noll < sizeof names / sizeof *names ? names[noll] : NULL;
}
