/* From a detector's pixels to the input of a transform: the arithmetic on one pixel, for host and device. */
#ifndef PD_MODELS_PIXELS_H
#define PD_MODELS_PIXELS_H

#include <float.h>
#include <math.h>

#include "kernels/models/shape.h"

/* See repair.h. Only a tracked pair may have its marks filled alone. */
enum pd_repair { PD_REPAIR_NONE, PD_REPAIR_MARKS, PD_REPAIR_ALL };

/* One channel's region of interest in the caller's frame, and how to load it. */
struct pd_roi {
    const unsigned char *first_pixel;
    size_t row_bytes; /* from one row to the next */
    enum pd_pixel_type type;
    float saturation_counts; /* as the camera gives them; infinite if unknown */
    enum pd_repair repair;   /* the same in both channels */
};

/* A pixel's light is (raw - dark_counts) gain. A bad pixel's gain is NaN. */
struct __attribute__((aligned(8))) pd_correction {
    float dark_counts, gain;
};

/* Pixel (x, y) of a region of interest goes to first + x x_step + y y_step of its frame. */
struct pd_placement {
    int roi_width_px, roi_height_px;
    int first, x_step, y_step;
};

struct pd_detector {
    float bias_counts[PD_CHANNELS]; /* or the dark's median */
    const struct pd_correction
        *corrections; /* [channel][y][x] of the regions of interest; NULL if there is only the bias */
    struct pd_placement placements[PD_CHANNELS];
    pd_complex warps[PD_CHANNELS];        /* scale exp(i rotation) */
    bool resamples;                       /* a warp is not 1 */
    bool masks;                           /* flawed pixels stay marked, for a model that gives them no weight */
    float spike_ratio, min_spread_counts; /* see pd_mark_pixel */
};

/* What loading a channel learns about it. */
struct pd_frame_stats {
    float sum_counts;  /* of its light */
    float peak_counts; /* as the camera gives them */
    int at_peak_px, saturated_px, bad_px;
    int spike_px, unfilled_px; /* only repair finds these; a spike then no longer counts as saturated */
};

PD_SHARED struct pd_frame_stats pd_frame_stats_empty(void)
{
    const struct pd_frame_stats stats = { 0, -FLT_MAX, 0, 0, 0, 0, 0 };
    return stats;
}

PD_SHARED struct pd_frame_stats pd_frame_stats_merge(struct pd_frame_stats a, struct pd_frame_stats b)
{
    const float peak = a.peak_counts > b.peak_counts ? a.peak_counts : b.peak_counts;
    const struct pd_frame_stats both = {
        a.sum_counts + b.sum_counts,
        peak,
        (a.peak_counts == peak ? a.at_peak_px : 0) + (b.peak_counts == peak ? b.at_peak_px : 0),
        a.saturated_px + b.saturated_px,
        a.bad_px + b.bad_px,
        a.spike_px + b.spike_px,
        a.unfilled_px + b.unfilled_px,
    };
    return both;
}

/* A loaded frame holds one of these in place of a flawed pixel. */
#define PD_MARK_BAD NAN
#define PD_MARK_SATURATED INFINITY
#define PD_MARK_SPIKE (-INFINITY)

/* Not a mark, and not so large that a frame's sum could overflow. */
PD_SHARED bool pd_is_light(float counts)
{
    return fabsf(counts) < 1e30f;
}

struct pd_loaded_pixel {
    float value; /* its light, or a mark */
    struct pd_frame_stats stats;
};

PD_SHARED struct pd_loaded_pixel pd_load_pixel(float raw, struct pd_correction correction, float saturation_counts)
{
    const float light = (raw - correction.dark_counts) * correction.gain;
    const bool bad = !pd_is_light(light), saturated = !bad & (raw >= saturation_counts);
    const struct pd_loaded_pixel pixel = {
        bad         ? PD_MARK_BAD
        : saturated ? PD_MARK_SATURATED
                    : light,
        { bad ? 0 : light, bad ? -FLT_MAX : raw, !bad, saturated, bad, 0, 0 },
    };
    return pixel;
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
    bool keeps_mean;        /* for an object on a dark sky, which the padding continues */
    float flat_gradient[2]; /* the rise of channel 1's gain for each pixel along x and y, which is first taken out */
};

PD_SHARED float pd_view_level(const struct pd_view *view, float mean_counts)
{
    return view->keeps_mean ? 0 : mean_counts;
}

PD_SHARED float pd_inverse(float value)
{
#ifdef __CUDA_ARCH__
    return __fdividef(1, value);
#else
    return 1 / value;
#endif
}

/* All of a pixel of the view that does not depend on the frames. */
struct pd_tap {
    int index;          /* in the frames, as [channel][y][x] */
    float flat, weight; /* that the counts are multiplied by, before and after the level is taken out */
};

/* (x, y) may lie in the padding. */
PD_SHARED struct pd_tap pd_view_tap(const struct pd_view *view, const struct pd_shape *shape, int channel, int x, int y)
{
    const float weight = pd_taper_at(view->window.x, (float)x) * pd_taper_at(view->window.y, (float)y);
    const int row = channel * (shape->height_px + view->shift_y_px) + y, column = channel * view->shift_x_px + x;
    const int centre_x = shape->width_px / 2, centre_y = shape->height_px / 2;
    const float rise = view->flat_gradient[0] * (float)(x - centre_x) + view->flat_gradient[1] * (float)(y - centre_y);
    const struct pd_tap tap = { weight == 0 ? 0 : row * shape->width_px + column, channel ? pd_inverse(1 + rise) : 1,
                                weight * (channel ? view->scale[1] : view->scale[0]) };
    return tap;
}

/* It has no branch, so that several loads overlap. */
PD_SHARED float pd_view_pixel(struct pd_tap tap, const float *frames, float level_counts)
{
    const float value = (frames[tap.index] * tap.flat - level_counts) * tap.weight;
    return tap.weight == 0 ? 0 : value;
}

#endif
