/* Turns the slow parameters into keys and plain quantities, judges each against the config, and words them. */
#include "lib/pipeline/findings.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

#define FAR_SIGMAS 3
#define MAX_LISTED_TERMS 6 /* of a channel's zernike_nm */

/* The least departures that are worth an operator's time. The sensor allows for smaller ones as for larger. */
#define NOTABLE_DIVERSITY_SHARE 0.02
#define NOTABLE_SAMPLING_SHARE 0.01
#define NOTABLE_EDGE_SHIFT_PX 0.2
#define NOTABLE_PUPIL_LIGHT_SHARE 0.15
#define NOTABLE_GAIN_SHARE 0.02
#define NOTABLE_BLUR_LAMBDA_D2 0.02

struct quantity {
    double value, sigma, configured;
    double notable; /* a departure from `configured` */
    bool differs, is_key;
    const char *unit; /* with any space before it; may be NULL */
};

__attribute__((format(printf, 3, 4))) static void add(struct pd_findings *findings, struct quantity quantity,
                                                      const char *name_format, ...)
{
    if (!(quantity.sigma > 0) || !isfinite(quantity.value + quantity.sigma) || findings->count == PD_MAX_FINDINGS)
        return;
    const double departure = fabs(quantity.value - quantity.configured);
    const bool is_far = quantity.differs && departure > fmax(FAR_SIGMAS * quantity.sigma, quantity.notable);
    findings->far |= (uint32_t)is_far << findings->count;
    struct pd_finding *finding = &findings->items[findings->count++];
    *finding =
        (struct pd_finding){ "", "", quantity.value, quantity.sigma, quantity.configured, quantity.is_key, is_far };
    va_list arguments;
    va_start(arguments, name_format);
    vsnprintf(finding->name, sizeof finding->name, name_format, arguments);
    va_end(arguments);

    const int decimals = (int)fmin(fmax(ceil(log10(2 / quantity.sigma)), 0), 6); /* the error bar reads 2 to 20 */
    const double shown = fabs(quantity.value) < 0.5 * pow(10, -decimals) ? 0 : quantity.value;
    char stated[32] = "";
    if (is_far)
        snprintf(stated, sizeof stated, " (config %.5g)", quantity.configured);
    snprintf(finding->text, sizeof finding->text, "%.*f +/- %.*f%s%s", decimals, shown, decimals, quantity.sigma,
             quantity.unit ? quantity.unit : "", stated);
}

/* Slow parameter `slow` times a factor. `configured` and `notable` are in the parameter's own unit. */
static struct quantity scaled(const struct pd_calibration *calibration, int slow, double factor, double configured,
                              double notable, const char *unit)
{
    return (struct quantity){ .value = factor * calibration->values[slow],
                              .sigma = fabs(factor) * calibration->sigmas[slow],
                              .configured = factor * configured,
                              .notable = fabs(factor) * notable,
                              .differs = calibration->differing >> slow & 1,
                              .is_key = !unit,
                              .unit = unit };
}

/* A key that is zero gets no error bar, and is thereby left out. */
static struct quantity diversity_key(const struct pd_calibration *calibration, double configured)
{
    return scaled(calibration, PD_SLOW_DIVERSITY_SCALE, configured, 1, NOTABLE_DIVERSITY_SHARE, NULL);
}

static void add_diversity(struct pd_findings *findings, const struct pd_calibration *calibration,
                          const struct pd_config *config, int c)
{
    const struct pd_channel *channel = &config->settings.channels[c];
    const struct pd_config_defocus *defocus = &config->defocus[c];
    add(findings, diversity_key(calibration, defocus->waves_pv), "channels[%d].defocus_waves_pv", c);
    add(findings, diversity_key(calibration, defocus->nm_rms), "channels[%d].defocus_nm_rms", c);
    add(findings, diversity_key(calibration, channel->defocus_mm), "channels[%d].defocus_mm", c);

    /* The settings' Z4 includes the first two keys, and taking them out again leaves rounding. */
    double typed_nm[PD_MAX_MODE + 1];
    memcpy(typed_nm, channel->zernike_nm, sizeof typed_nm);
    typed_nm[4] -= defocus->nm_rms + defocus->waves_pv * pd_config_nm_rms_per_wave_pv(config);
    typed_nm[4] = fabs(typed_nm[4]) > 1e-6 ? typed_nm[4] : 0;
    int term_count = 0;
    for (int noll = 4; noll <= PD_MAX_MODE; noll++)
        term_count += typed_nm[noll] != 0;
    if (term_count > MAX_LISTED_TERMS)
        add(findings, diversity_key(calibration, 1), "factor on channels[%d].zernike_nm", c);
    for (int noll = 4; noll <= PD_MAX_MODE && term_count <= MAX_LISTED_TERMS; noll++)
        add(findings, diversity_key(calibration, typed_nm[noll]), "channels[%d].zernike_nm Z%d", c, noll);
}

static void add_warp(struct pd_findings *findings, const struct pd_calibration *calibration,
                     const struct pd_settings *settings)
{
    const struct pd_channel *second = &settings->channels[1];
    const double notable = NOTABLE_EDGE_SHIFT_PX / (0.5 * fmax(settings->frame_px, pd_frame_height_px(settings)));
    add(findings, scaled(calibration, PD_SLOW_SCALE, 1, second->scale != 0 ? second->scale : 1, notable, NULL),
        "channels[1].scale");
    add(findings, scaled(calibration, PD_SLOW_ROTATION_DEG, 1, second->rotation_deg, notable * 180 / M_PI, NULL),
        "channels[1].rotation_deg");
}

/* The ratio of the light at two places in the pupil, between which the term's Zernike mode rises by `span`. */
static struct quantity light_ratio(const struct pd_calibration *calibration, int term, double span)
{
    struct quantity ratio = scaled(calibration, PD_SLOW_AMPLITUDE + term, 2 * span, 0, 0, "");
    ratio.value = exp(ratio.value);
    ratio.sigma *= ratio.value;
    ratio.configured = 1;
    ratio.notable = NOTABLE_PUPIL_LIGHT_SHARE;
    return ratio;
}

static void add_amplitude(struct pd_findings *findings, const struct pd_calibration *calibration)
{
    add(findings, light_ratio(calibration, 2, 2 * sqrt(3)), "pupil light, rim over centre");
    add(findings, light_ratio(calibration, 0, 4), "pupil light, +x rim over -x");
    add(findings, light_ratio(calibration, 1, 4), "pupil light, +y rim over -y");
    /* The light goes as the amplitude squared, and these modes span about four times their RMS. */
    struct quantity rest = { .notable = 100 * NOTABLE_PUPIL_LIGHT_SHARE / 4, .unit = "% RMS" };
    for (int slow = PD_SLOW_AMPLITUDE + 3; slow < PD_SLOW_SCALE; slow++) {
        rest.value = hypot(rest.value, 200.0 * calibration->values[slow]);
        rest.sigma = hypot(rest.sigma, 200.0 * calibration->sigmas[slow]);
        rest.differs |= calibration->differing >> slow & 1;
    }
    add(findings, rest, "pupil light, other unevenness");
}

void pd_findings_of(struct pd_findings *findings, const struct pd_calibration *calibration,
                    const struct pd_config *config)
{
    const double sampling = config->settings.sampling;
    findings->count = 0;
    findings->far = 0;
    const int channel_count = pd_camera_channels(&config->settings);
    if (config->settings.mirror_is_diversity)
        add(findings, scaled(calibration, PD_SLOW_DIVERSITY_SCALE, 1, 1, NOTABLE_DIVERSITY_SHARE, ""),
            "the mirror's moves over those announced");
    else if (channel_count > PD_CHANNELS) /* one line serves for all */
        add(findings, diversity_key(calibration, 1), "factor on every channel's diversity");
    for (int c = 0; c < channel_count && config->settings.channel_count <= PD_CHANNELS; c++)
        add_diversity(findings, calibration, config, c);
    add(findings, scaled(calibration, PD_SLOW_SAMPLING, 1, sampling, NOTABLE_SAMPLING_SHARE * sampling, NULL),
        "optics.sampling");
    add_warp(findings, calibration, &config->settings);
    add_amplitude(findings, calibration);
    for (int axis = 0; axis < 2; axis++)
        add(findings, scaled(calibration, PD_SLOW_FLAT_GRADIENT + axis, 100, 0, NOTABLE_GAIN_SHARE, "%"),
            "channel 1's gain, rise along %c", "xy"[axis]);
    const double notable_px2 = NOTABLE_BLUR_LAMBDA_D2 * sampling * sampling;
    for (int axis = 0; axis < 2; axis++)
        add(findings, scaled(calibration, PD_SLOW_BLUR_PX2 + axis, 1, 0, notable_px2, " px^2"),
            "blur's excess variance along %s", axis ? "x = y" : "x");
}

struct pd_findings_line pd_findings_line(const struct pd_findings *findings, bool is_valid)
{
    struct pd_findings_line line;
    const char *verdict = findings->far ? (is_valid ? "the frames are far from the config"
                                                    : "a likely cause is that the frames are far from the config")
                          : is_valid    ? "the frames agree with the config"
                                        : "an invalid fit found nothing far from the config";
    size_t length = (size_t)snprintf(line.text, sizeof line.text, "%s", verdict);
    const char *separator = ": ";
    for (const struct pd_finding *item = findings->items; item < findings->items + findings->count; item++) {
        if (length >= sizeof line.text || !(findings->far ? item->is_far : item->is_key))
            continue;
        length += (size_t)snprintf(line.text + length, sizeof line.text - length, "%s%s = %s", separator, item->name,
                                   item->text);
        separator = "; ";
    }
    return line;
}
