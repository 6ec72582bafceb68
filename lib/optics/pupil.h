/* The pupil and each channel's known diversity, at any point and in summary. */
#ifndef PD_OPTICS_PUPIL_H
#define PD_OPTICS_PUPIL_H

#include "lib/optics/pupil_image.h"

/* Borrows the settings that it was made from. */
struct pd_pupil {
    const struct pd_settings *settings;
    struct pd_pupil_stats stats;
};

/* Fails with PD_ERR_CONFIG, and the cause, if the settings' pupil image cannot be used. */
enum pd_status pd_pupil_init(struct pd_pupil *pupil, const struct pd_settings *settings, struct pd_error *err);

/* The open share of the sample at (x_px, y_px) from the axis, in a pupil whose radius is radius_px samples. */
double pd_pupil_amplitude(const struct pd_pupil *pupil, double radius_px, double x_px, double y_px);

/* The path that moving the detector along the axis adds at rho pupil radii; exact at any aperture. */
double pd_defocus_path_nm(const struct pd_settings *settings, double defocus_mm, double rho);

/* The channel's known diversity at (x, y), in pupil radii. */
double pd_diversity_nm(const struct pd_settings *settings, int channel, double x, double y);

/* Summaries of the known diversity, over the full disc. A single channel is compared with no diversity. */
struct pd_diversity {
    double defocus_nm[PD_MAX_CHANNELS]; /* each channel's Z4 */
    double rms_nm[PD_MAX_CHANNELS];     /* each channel's path, less piston, tip and tilt */
    int ends[2];                        /* the channels that differ most */
    double difference_nm;               /* the RMS of the second's path less the first's */
    double even_difference_nm;     /* the most of any two that is point-symmetric, and so tells a wavefront's twin */
    float shares[PD_MAX_CHANNELS]; /* each channel's path, projected on the ends' difference and in units of it */
    bool is_reversible;            /* its steps are the same from either end, as in an evenly spaced stack */
    int blurrier;                  /* the channel with the most diversity */
    double blur_share;             /* of the frame's shorter side, that it spreads a point over */
};

struct pd_diversity pd_diversity_of(const struct pd_settings *settings);

#endif
