/* The passband, and the sizes of a problem's arrays. */
#ifndef PD_OPTICS_OPTICS_H
#define PD_OPTICS_OPTICS_H

#include "kernels/models/inputs.h"
#include "lib/optics/pupil.h"

#define PD_MAX_WAVELENGTHS 7

/* From the shortest wavelength on. Their number is odd, so the middle one is the band's centre. */
struct pd_passband {
    int wavelengths;
    double wavenumbers[PD_MAX_WAVELENGTHS]; /* over the centre's */
    double shares[PD_MAX_WAVELENGTHS];      /* of the light */
};

struct pd_passband pd_passband_of(const struct pd_settings *settings);

/* Pixels that are this fine at the passband's shortest wavelength alias too little to need a finer grid. */
#define PD_MIN_BLUE_SAMPLING 1.8

/* The points of the grid to a pixel, along one axis. Only a point's settings may need more than one. */
int pd_subsamples_of(const struct pd_settings *settings);

/* The last mode for which the longest grid gives a point a pupil that is fine enough. */
int pd_finest_point_mode(const struct pd_pupil *pupil);

/* An image counts as the ring that has its open area. */
static inline double pd_ring_obscuration(const struct pd_pupil *pupil)
{
    return pupil->settings->pupil.amplitude ? sqrt(fmax(1 - pupil->stats.open_share, 0)) : pupil->settings->obscuration;
}

/* Whether the modes are those of actuators or segments, each of which keeps to its own part of the pupil. */
static inline bool pd_has_local_modes(const struct pd_settings *settings)
{
    return settings->segments.side_px > 0 || (settings->basis.side_px > 0 && settings->influence_nm != 0);
}

/* Whether there are segments, whose pistons are known only within a wave. */
static inline bool pd_pistons_wrap(const struct pd_settings *settings)
{
    return settings->segments.count > 0 &&
           (settings->segments.is_within_wave || pd_passband_of(settings).wavelengths == 1);
}

/* The padded length that a point needs for a channel whose blur is wider than the frame; 0 if there is none. */
double pd_length_for_blur(const struct pd_settings *settings);

/* On the shortest grid that is exact. */
struct pd_shape pd_shape_of(const struct pd_settings *settings);
/* Moves a scene's shape to a longer grid, up to its padded_px. */
void pd_shape_set_grid(struct pd_shape *shape, const struct pd_settings *settings, int grid_px);

#endif
