/* From a detector's pixels to the input of a transform: the arithmetic on one pixel, for host and device. */
#ifndef PD_MODELS_PIXELS_H
#define PD_MODELS_PIXELS_H

#include <float.h>
#include <math.h>

#include "kernels/optics/shape.h"

/* One channel's square, inside the caller's frame. */
struct pd_cut {
    const unsigned char *first_pixel;
    size_t row_bytes; /* from one row to the next */
    enum pd_pixel_type type;
};

struct pd_detector {
    float bias_counts;
    float saturation_counts; /* before the bias is taken off; infinite if unknown */
};

/* What loading a channel learns about it. Counts are above the bias. */
struct pd_tally {
    float sum_counts, peak_counts;
    int at_peak_px, saturated_px, bad_px;
};

PD_SHARED struct pd_tally pd_tally_empty(void)
{
    const struct pd_tally tally = { 0, -FLT_MAX, 0, 0, 0 };
    return tally;
}

PD_SHARED struct pd_tally pd_tally_merge(struct pd_tally a, struct pd_tally b)
{
    const float peak = a.peak_counts > b.peak_counts ? a.peak_counts : b.peak_counts;
    const struct pd_tally both = {
        a.sum_counts + b.sum_counts,
        peak,
        (a.peak_counts == peak ? a.at_peak_px : 0) + (b.peak_counts == peak ? b.at_peak_px : 0),
        a.saturated_px + b.saturated_px,
        a.bad_px + b.bad_px,
    };
    return both;
}

/* NaN, infinite, or so large that a frame's sum could overflow. */
PD_SHARED bool pd_pixel_is_bad(float raw)
{
    return !(fabsf(raw) < 1e30f);
}

PD_SHARED float pd_pixel_counts(struct pd_detector detector, float raw)
{
    return pd_pixel_is_bad(raw) ? 0.0f : raw - detector.bias_counts;
}

PD_SHARED bool pd_pixel_is_saturated(struct pd_detector detector, float raw)
{
    return raw >= detector.saturation_counts && !pd_pixel_is_bad(raw);
}

/* Zero outside (start, end), rising to one over a ramp inside each. Positions are in pixels of the frame. */
struct pd_taper {
    float start_px, end_px, inverse_ramp_px;
};

PD_SHARED float pd_taper_at(struct pd_taper taper, float position_px)
{
    const float from_start = position_px - taper.start_px, to_end = taper.end_px - position_px;
    const float rise = (from_start < to_end ? from_start : to_end) * taper.inverse_ramp_px;
    const float t = rise < 0 ? 0 : rise > 1 ? 1 : rise;
    return t * t * (3 - 2 * t);
}

struct pd_window {
    struct pd_taper x, y;
};

/* How the loaded frames become spectra: channel 1 is read at (x, y) + shift, and each channel loses its mean and is
 * multiplied by its scale and the window. The window is zero wherever either channel has no pixel. */
struct pd_view {
    int shift_x_px, shift_y_px;
    struct pd_window window;
    float scale[PD_CHANNELS];
    bool keeps_mean; /* for an object on a dark sky, which the padding continues */
};

PD_SHARED float pd_view_level(const struct pd_view *view, float mean_counts)
{
    return view->keeps_mean ? 0 : mean_counts;
}

/* `frames` is [channel][y][x]; (x, y) may lie in the padding. */
PD_SHARED float pd_view_pixel(const struct pd_view *view, const float *frames, int frame_px, float mean_counts,
                              int channel, int x, int y)
{
    const float weight = pd_taper_at(view->window.x, (float)x) * pd_taper_at(view->window.y, (float)y);
    if (weight == 0)
        return 0;
    const int row = channel * (frame_px + view->shift_y_px) + y, column = channel * view->shift_x_px + x;
    return (frames[row * frame_px + column] - pd_view_level(view, mean_counts)) * weight *
           (channel ? view->scale[1] : view->scale[0]);
}

#endif
