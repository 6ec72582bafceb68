/* The pupil and each channel's known path, at any point. */
#ifndef PD_OPTICS_PUPIL_H
#define PD_OPTICS_PUPIL_H

#include "phasediv/settings.h"

/* The open share of the sample at (x_px, y_px) from the axis, in a pupil whose radius is radius_px samples. */
double pd_pupil_amplitude(const struct pd_settings *settings, double radius_px, double x_px, double y_px);

/* The path that moving the detector along the axis adds at rho pupil radii; exact at any aperture. */
double pd_defocus_path_nm(const struct pd_settings *settings, double defocus_mm, double rho);

/* The channel's known diversity at (x, y), in pupil radii. */
double pd_diversity_nm(const struct pd_settings *settings, int channel, double x, double y);

#endif
