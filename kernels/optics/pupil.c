#include "kernels/optics/pupil.h"

#include <math.h>

#include "kernels/optics/zernike.h"

static double clamp_unit(double value)
{
    return fmin(fmax(value, 0), 1);
}

double pd_pupil_amplitude(const struct pd_settings *settings, double radius_px, double x_px, double y_px)
{
    const double rho_px = hypot(x_px, y_px), outer = clamp_unit(radius_px - rho_px + 0.5);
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
    int last = PD_MAX_MODE;
    while (last > 1 && known->zernike_nm[last] == 0)
        last--;

    double modes[PD_MAX_MODE + 1], path_nm = 0;
    pd_zernike_values(last, x, y, modes);
    for (int noll = 1; noll <= last; noll++)
        path_nm += known->zernike_nm[noll] * modes[noll];
    return path_nm + pd_defocus_path_nm(settings, known->defocus_mm, hypot(x, y));
}
