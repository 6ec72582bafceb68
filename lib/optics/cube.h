/* A cube of planes that span the pupil, between its pixels and past the edge of the mirror. */
#ifndef PD_OPTICS_CUBE_H
#define PD_OPTICS_CUBE_H

#include "lib/optics/pupil.h"

#define PD_MIN_BASIS_PX 16
#define PD_MAX_BASIS_PX 1024

/* All zero: there is none. */
struct pd_cube {
    int side_px, plane_count;
    struct pd_pupil_axes axes;
    float *pixels;   /* [row][column][plane] */
    bool *on_mirror; /* [row][column] */
};

/* Needs no values, so that a reader can ask before it takes memory. */
enum pd_status pd_cube_check_side(int side_px, struct pd_error *err);

/* Copies the planes that the pupil's settings use. After a failure pd_cube_free is still due. */
enum pd_status pd_cube_init(struct pd_cube *cube, const struct pd_pupil *pupil, struct pd_error *err);
void pd_cube_free(struct pd_cube *cube);

/* Writes each plane's value at (x, y), in pupil radii. Returns whether the mirror reaches there. */
bool pd_cube_values(const struct pd_cube *cube, double x, double y, double *values);

#endif
