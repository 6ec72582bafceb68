/* The brightness of the sky, on the simulator's canvas. */
#ifndef PD_SIMULATE_SCENE_H
#define PD_SIMULATE_SCENE_H

#include "phasediv/simulate.h"

/* A square of samples with the axis at (side / 2, side / 2). */
struct pd_canvas {
    float *values;
    int side;
    int samples_per_px;
    double samples_per_lambda_d;
    int frame_px;
};

/* The sample under the frame's pixel `px`, along either axis. */
static inline size_t pd_canvas_index(const struct pd_canvas *canvas, int px)
{
    const int index = canvas->side / 2 + (px - canvas->frame_px / 2) * canvas->samples_per_px;
    return (size_t)index;
}

/* Fills the canvas, which is zero, with electrons per detector pixel. */
enum pd_status pd_scene_draw(const struct pd_scene *scene, const struct pd_canvas *canvas, struct pd_error *err);

/* The generated scenes, in arbitrary units. Detail is sized in lambda/D, so each suits any sampling. */
void pd_draw_sun(const struct pd_canvas *canvas, uint64_t seed, bool with_spot);
void pd_draw_galaxies(const struct pd_canvas *canvas, uint64_t seed);
void pd_draw_satellite(const struct pd_canvas *canvas, uint64_t seed);

#endif
