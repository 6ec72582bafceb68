/* A soft-edged ring or an image for the amplitude; Zernike terms and an exact defocus for the diversity. */
#include "lib/optics/pupil.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "lib/optics/zernike.h"

/* The terms of an axial defocus fall so fast that those past the 14th order add nothing to its RMS. */
#define LAST_DEFOCUS_TERM 120
/* A stack whose steps agree to this share of its depth may fit as well in reverse. */
#define EVEN_SPACING_SHARE 0.02

static double clamp_unit(double value)
{
    return fmin(fmax(value, 0), 1);
}

enum pd_status pd_pupil_init(struct pd_pupil *pupil, const struct pd_settings *settings, struct pd_error *err)
{
    const struct pd_pupil_image *image = &settings->pupil;
    *pupil = (struct pd_pupil){
        settings, { .peak = 1, .open_share = 1 - settings->obscuration * settings->obscuration, .span_share = 1 }
    };
    if (!image->amplitude && image->side_px == 0) {
        if (pd_has_noll_modes(settings) && (image->rotation_deg != 0 || image->flip != PD_FLIP_NONE))
            return pd_fail(err, PD_ERR_CONFIG, "the pupil's rotation and flip need a pupil image or a basis");
        return pd_pupil_axes_check(image, err);
    }
    if (settings->obscuration != 0)
        return pd_fail(err, PD_ERR_CONFIG, "both a pupil image and an obscuration are given; keep one");
    return pd_pupil_image_measure(image, &pupil->stats, err);
}

double pd_pupil_amplitude(const struct pd_pupil *pupil, double radius_px, double x_px, double y_px)
{
    const struct pd_settings *settings = pupil->settings;
    const double rho_px = hypot(x_px, y_px), outer = clamp_unit(radius_px - rho_px + 0.5);
    /* The disc bounds an image too: the modes and the grid's size hold only inside it. */
    if (settings->pupil.amplitude && outer > 0)
        return fmin(outer, pd_pupil_image_mean(&settings->pupil, pupil->stats.peak, radius_px, x_px, y_px));
    return settings->obscuration > 0 ? outer * clamp_unit(rho_px - settings->obscuration * radius_px + 0.5) : outer;
}

double pd_defocus_path_nm(const struct pd_settings *settings, double defocus_mm, double rho)
{
    /* Samples on the rim lie just past the unit circle, where the root could turn negative. */
    const double index = settings->refractive_index, sine = settings->numerical_aperture * rho / index;
    return -index * defocus_mm * 1e6 * (1 - sqrt(fmax(1 - sine * sine, 0)));
}

double pd_diversity_nm(const struct pd_settings *settings, int channel, double x, double y)
{
    const struct pd_channel *known = &settings->channels[channel];
    enum { USUAL_LAST = 11 }; /* later terms are seldom given, and are quicker to rule out together */
    static const double none[PD_MAX_MODE - USUAL_LAST];
    int last = memcmp((const void *)&known->zernike_nm[USUAL_LAST + 1], (const void *)none, sizeof none) ? PD_MAX_MODE
                                                                                                         : USUAL_LAST;
    while (last > 1 && known->zernike_nm[last] == 0)
        last--;

    double modes[PD_MAX_MODE + 1], path_nm = 0;
    pd_zernike_values(last, x, y, modes);
    for (int noll = 1; noll <= last; noll++)
        path_nm += known->zernike_nm[noll] * modes[noll];
    return path_nm + pd_defocus_path_nm(settings, known->defocus_mm, hypot(x, y));
}

/* A channel's diversity as Zernike terms. An axial defocus is radial, so it is projected along one radius, in equal
 * steps of area. */
static void expand(const struct pd_settings *settings, int channel, double *terms_nm)
{
    const struct pd_channel *known = &settings->channels[channel];
    memcpy(terms_nm, known->zernike_nm, sizeof known->zernike_nm);
    if (known->defocus_mm == 0)
        return;

    const int steps = 2000;
    for (int step = 0; step < steps; step++) {
        const double rho = sqrt((step + 0.5) / steps), path_nm = pd_defocus_path_nm(settings, known->defocus_mm, rho);
        double modes[PD_MAX_MODE + 1];
        pd_zernike_values(LAST_DEFOCUS_TERM, rho, 0, modes);
        for (int order = 2; pd_zernike_last_of_order(order) <= LAST_DEFOCUS_TERM; order += 2) {
            const int radial = pd_zernike_last_of_order(order - 1) + 1;
            terms_nm[radial] += path_nm * modes[radial] / steps;
        }
    }
}

/* The RMS of the sum of two paths, the second times `factor`; with `even`, of its point-symmetric part. */
static double combined_nm(const double *first_nm, double factor, const double *second_nm, bool even)
{
    double squares = 0;
    for (int noll = 4, order = 2; noll <= PD_MAX_MODE; noll++) {
        order += noll > pd_zernike_last_of_order(order);
        const double sum_nm = first_nm[noll] + factor * second_nm[noll];
        squares += even && order % 2 ? 0 : sum_nm * sum_nm;
    }
    return sqrt(squares);
}

static bool is_reversible(double terms_nm[][PD_MAX_MODE + 1], int count, double difference_nm)
{
    for (int channel = 1; channel < count - 1; channel++) {
        double squares = 0;
        for (int noll = 4; noll <= PD_MAX_MODE; noll++)
            squares += pow(terms_nm[channel][noll] + terms_nm[count - 1 - channel][noll] - terms_nm[0][noll] -
                               terms_nm[count - 1][noll],
                           2);
        if (sqrt(squares) > EVEN_SPACING_SHARE * difference_nm)
            return false;
    }
    return true;
}

struct pd_diversity pd_diversity_of(const struct pd_settings *settings)
{
    const int count = settings->channel_count;
    struct pd_diversity summary = { 0 };
    double terms_nm[PD_MAX_CHANNELS][PD_MAX_MODE + 1];
    for (int channel = 0; channel < count; channel++) {
        const double *own_nm = terms_nm[channel];
        expand(settings, channel, terms_nm[channel]);
        summary.defocus_nm[channel] = own_nm[4];
        summary.rms_nm[channel] = combined_nm(own_nm, 0, own_nm, false);
        if (isnan(summary.rms_nm[channel]) || summary.rms_nm[channel] > summary.rms_nm[summary.blurrier])
            summary.blurrier = channel;
        for (int other = 0; other < channel || (count == 1 && other == 0); other++) {
            const double factor = count == 1 ? 0 : -1;
            const double difference_nm = combined_nm(own_nm, factor, terms_nm[other], false);
            if (difference_nm > summary.difference_nm) {
                summary.difference_nm = difference_nm;
                summary.ends[0] = other;
                summary.ends[1] = channel;
            }
            summary.even_difference_nm =
                fmax(summary.even_difference_nm, combined_nm(own_nm, factor, terms_nm[other], true));
        }
    }
    for (int channel = 0; channel < count; channel++) {
        double product = 0;
        for (int noll = 4; noll <= PD_MAX_MODE; noll++)
            product += terms_nm[channel][noll] * (terms_nm[summary.ends[1]][noll] - terms_nm[summary.ends[0]][noll]);
        summary.shares[channel] = (float)(product / fmax(summary.difference_nm * summary.difference_nm, DBL_MIN));
    }
    summary.is_reversible = count > 1 && is_reversible(terms_nm, count, summary.difference_nm);
    /* The geometric blur of `a` radians of Z4 is 8 sqrt(3) a / pi lambda/D wide. */
    const double max_rad = 2 * M_PI * summary.rms_nm[summary.blurrier] / settings->wavelength_nm;
    summary.blur_share =
        8 * sqrt(3) / M_PI * max_rad * settings->sampling / fmin(settings->frame_px, pd_frame_height_px(settings));
    return summary;
}
