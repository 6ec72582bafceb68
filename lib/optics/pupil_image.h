/* A pupil given as an image: what it must be, and its amplitude at any scale. */
#ifndef PD_OPTICS_PUPIL_IMAGE_H
#define PD_OPTICS_PUPIL_IMAGE_H

#include "phasediv/settings.h"

/* A pixel is open if it has a tenth of the peak's amplitude. */
struct pd_pupil_stats {
    double peak;
    double open_share; /* of the unit circle */
    double span_share; /* the circle round the open pixels, over the unit circle, in diameter */
};

/* Needs no pixels, so that a reader can ask before it takes memory. */
enum pd_status pd_pupil_image_check_side(int side_px, struct pd_error *err);

/* Fails with PD_ERR_CONFIG, and the cause, if the image cannot be a pupil. */
enum pd_status pd_pupil_image_measure(const struct pd_pupil_image *image, struct pd_pupil_stats *stats,
                                      struct pd_error *err);

/* Takes a point of the pupil back through the rotation and the flip, to its place in an image that spans the pupil. */
struct pd_pupil_axes {
    double centre_px, by_x[2], by_y[2];
};

enum pd_status pd_pupil_axes_check(const struct pd_pupil_image *image, struct pd_error *err);

/* With the flip and the rotation of `image`, for another of side_px. */
struct pd_pupil_axes pd_pupil_axes_of(const struct pd_pupil_image *image, int side_px);

/* (x, y) is in pupil radii. A pixel's middle has whole coordinates. */
static inline void pd_pupil_axes_place(const struct pd_pupil_axes *axes, double x, double y, double *column,
                                       double *row)
{
    *column = axes->centre_px + axes->by_x[0] * x + axes->by_y[0] * y;
    *row = axes->centre_px + axes->by_x[1] * x + axes->by_y[1] * y;
}

/* The other way. */
static inline void pd_pupil_axes_point(const struct pd_pupil_axes *axes, double column, double row, double *x,
                                       double *y)
{
    const double across = column - axes->centre_px, down = row - axes->centre_px;
    const double radius_px2 = axes->by_x[0] * axes->by_x[0] + axes->by_x[1] * axes->by_x[1];
    *x = (across * axes->by_x[0] + down * axes->by_x[1]) / radius_px2;
    *y = (across * axes->by_y[0] + down * axes->by_y[1]) / radius_px2;
}

/* How far a mirror's image may stop short of the pupil's edges: a drawn rim is a pixel out, and a measured one more. */
static inline double pd_rim_margin_px(int side_px)
{
    return 1.5 + 0.01 * side_px;
}

/* The flipped and rotated image's mean, over `peak`, across the sample at (x_px, y_px) of a pupil of radius_px. */
double pd_pupil_image_mean(const struct pd_pupil_image *image, double peak, double radius_px, double x_px, double y_px);

#endif
