/* The windows over the part of the field that both channels see. */
#ifndef PD_ESTIMATOR_WINDOWS_H
#define PD_ESTIMATOR_WINDOWS_H

#include "lib/estimator/problem.h"

enum pd_window_kind {
    PD_WINDOW_BELL, /* no flat top, so that its own outline hardly correlates: for finding the shift */
    PD_WINDOW_EDGE, /* only softens the frame's rim, against wrap-around: for the data */
    PD_WINDOW_MASK, /* inside the edge window's flat top, where the residual is true: for the cost and the noise */
    PD_WINDOW_FLAT, /* no taper at all: for the data, under the Fourier metric */
};

struct pd_shift {
    int x_px, y_px; /* of channel 1's image */
};

/* What the windows follow. */
struct pd_framing {
    struct pd_shift shift;
    float extra_margin; /* of the mask, as a share of the overlap */
};

static inline struct pd_taper pd_taper_of(enum pd_window_kind kind, const struct pd_problem *problem, int frame_px,
                                          int shift_px, float extra_margin)
{
    static const struct {
        float margin, ramp; /* as shares of the overlap */
    } kinds[] = {
        [PD_WINDOW_BELL] = { 0, 0.5f },
        [PD_WINDOW_EDGE] = { 0, 0.05f },
        [PD_WINDOW_MASK] = { 0.05f, 0.14f },
    };
    /* These two are the pixels just outside the overlap. */
    const float start = (float)(shift_px < 0 ? -shift_px : 0) - 1 + (float)problem->margin_px;
    const float end = (float)(frame_px - (shift_px > 0 ? shift_px : 0) - problem->margin_px), width = end - start;
    if (kind == PD_WINDOW_FLAT)
        return (struct pd_taper){ start, end, 1 };
    const float margin = kinds[kind].margin + (kind == PD_WINDOW_MASK ? extra_margin : 0);
    return (struct pd_taper){ start + margin * width, end - margin * width, 1 / (kinds[kind].ramp * width) };
}

static inline struct pd_window pd_window_of(enum pd_window_kind kind, const struct pd_problem *problem,
                                            struct pd_framing framing)
{
    const struct pd_shape *shape = &problem->optics.shape;
    return (struct pd_window){ pd_taper_of(kind, problem, shape->width_px, framing.shift.x_px, framing.extra_margin),
                               pd_taper_of(kind, problem, shape->height_px, framing.shift.y_px, framing.extra_margin) };
}

#endif
