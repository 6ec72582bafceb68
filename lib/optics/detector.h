/* The cameras, as the backends need to know them. */
#ifndef PD_OPTICS_DETECTOR_H
#define PD_OPTICS_DETECTOR_H

#include "kernels/models/repair.h"
#include "lib/optics/optics.h"

/* This many pixels at a frame's highest value show where it saturates. A few of a scene's can share that value by
 * chance, but a point has few bright pixels. */
#define PD_MIN_PLATEAU_PX 9
#define PD_MIN_POINT_PLATEAU_PX 3

/* `flat` is over the flat's median. */
static inline float pd_flat_gain(float flat)
{
    return flat >= 0.1f && pd_is_light(flat) ? 1 / flat : PD_MARK_BAD;
}

/* Fails with PD_ERR_CONFIG, and the cause, for a dark, a flat or a map that cannot be used. */
enum pd_status pd_detector_check(const struct pd_settings *settings, struct pd_error *err);

/* For a leg with those two channels. The settings have passed that check. After a failure pd_detector_free is still
 * due. */
enum pd_status pd_detector_init(struct pd_detector *detector, const struct pd_settings *settings, const int *channels,
                                const struct pd_optics *optics, struct pd_error *err);
void pd_detector_free(struct pd_detector *detector);

/* `orientation` transposes as the channel's own does, unless the frame is square. */
struct pd_placement pd_placement_of(const struct pd_settings *settings, int channel, int orientation);

/* To the settings' scales and rotations, with that much more for channel 1. */
void pd_detector_set_warps(struct pd_detector *detector, const struct pd_settings *settings, const int *channels,
                           double more_scale, double more_rad);

/* Where a channel's region of interest begins in a frame of that size. The axis, at pixel size / 2, stays at size / 2
 * of the region. */
struct pd_corner {
    int x_px, y_px;
};

struct pd_corner pd_roi_corner(const struct pd_settings *settings, int channel, int width_px, int height_px);

/* White noise after resampling, along x and y. A slight warp damps it far more at the edges than at the centre. */
struct pd_warp_noise {
    double correlations[2][PD_WARP_TAPS]; /* by lag */
};

/* As it is seen under that window. */
struct pd_warp_noise pd_warp_noise_of(const struct pd_detector *detector, const struct pd_shape *shape, int channel,
                                      struct pd_window window);

/* In cycles a pixel: one at which resampling damps nothing. */
#define PD_BAND_FREQUENCY 0.125

/* The share of its power that is left at that frequency along an axis, in cycles a pixel. */
double pd_warp_response(const struct pd_warp_noise *noise, int axis, double frequency);

/* How far from the frame's edges resampling reads outside it. */
double pd_warp_margin_px(const struct pd_detector *detector, const struct pd_shape *shape);

#endif
