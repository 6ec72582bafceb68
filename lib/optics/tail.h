/* The tail: modes for the wavefront that the reported ones leave out, and its variance in each under a power law. */
#ifndef PD_OPTICS_TAIL_H
#define PD_OPTICS_TAIL_H

#include "kernels/math/gram.h"
#include "kernels/models/shape.h"
#include "lib/optics/fitted_modes.h"

struct pd_tail {
    int count;
    int side;                           /* of the coarse grid */
    float variance_shares[PD_MAX_TAIL]; /* they fall, on the whole, and sum to 1 */
    float *tables;                      /* each mode on a coarse grid, before the reported ones are taken out */
    float *overlaps;                    /* over the pupil: a row for each mode, with those before it */

    /* Scratch for taking the reported modes out. */
    float (*runs)[PD_GRAM_RUN];
    double *products, *factor;
};

/* After a failure pd_tail_free is still due. */
enum pd_status pd_tail_init(struct pd_tail *tail, const struct pd_pupil *pupil, const struct pd_fitted_modes *basis,
                            int count, struct pd_error *err);
void pd_tail_free(struct pd_tail *tail);

/* Planes of equal length that lie `pitch` apart. */
struct pd_planes {
    float *values;
    int count;
    size_t length, pitch;
};

/* Writes the tail's modes on a square of `side` samples, [x][y], round a pupil of that radius. `reported` holds tip,
 * tilt and the reported modes there, which are taken out along with piston. `scratch` has room for a plane. */
void pd_tail_sample(const struct pd_tail *tail, double radius_px, int side, const float *amplitude,
                    struct pd_planes reported, struct pd_planes modes, float *scratch);

/* Over the pupil, of the first `count` modes with those coefficients. */
float pd_tail_rms(const struct pd_tail *tail, const float *coefficients, int count);

/* Writes each mode's product with the sum of the others. The tail's variance is coefficients . (coefficients +
 * overlap). */
void pd_tail_overlap(const struct pd_tail *tail, const float *coefficients, int count, float *overlap);

#endif
