/* Two-dimensional transforms from FFTW's one-dimensional ones, leaving out the lines that are zero or unwanted. */
#ifndef PD_CPU_TRANSFORM_H
#define PD_CPU_TRANSFORM_H

#include <stddef.h>

#include "kernels/math/complex.h"
#include "kernels/math/simd.h"

/* Lines go through FFTW in strips, which are transposed while they are in the first-level cache. Eight complex values
 * fill a cache line, and every length is a multiple of twice that. */
#define PD_STRIP 8

struct pd_transform;

/* The lines 0 <= x < low and length - high <= x < length. */
struct pd_lines {
    int low, high;
};

/* The lines of frequencies up to `reach`, of either sign. */
static inline struct pd_lines pd_lines_within(int reach)
{
    return (struct pd_lines){ reach + 1, reach };
}

/* NULL if memory ran out. */
struct pd_transform *pd_transform_create(int length);
void pd_transform_destroy(struct pd_transform *transform);

/* A spectrum or a pupil is [x][y], and an image is [y][x]: the passes transpose, so that each runs along rows.
 * Neither call scales or changes its input. `sign` is the exponent's. */

/* Only `lines` of `in` are read; the others count as zero. */
void pd_transform_to_image(struct pd_transform *transform, int sign, const pd_complex *in, struct pd_lines lines,
                           pd_complex *image);
/* The same, but only the image's rows from `first_row` up to `end_row` are sure to be written. */
void pd_transform_to_rows(struct pd_transform *transform, int sign, const pd_complex *in, struct pd_lines lines,
                          size_t first_row, size_t end_row, pd_complex *image);
/* Only `lines` of `out` are sure to be written. */
void pd_transform_from_image(struct pd_transform *transform, int sign, const pd_complex *image, pd_complex *out,
                             struct pd_lines lines);

/* The same, for an image that is made a strip of rows at a time, so that it never leaves the cache. Each strip is
 * written to the room and then taken, or taken as blank. */
pd_complex *pd_transform_room(struct pd_transform *transform);
void pd_transform_take_strip(struct pd_transform *transform, int sign, int first_row, struct pd_lines lines);
void pd_transform_take_blank(struct pd_transform *transform, int first_row, struct pd_lines lines);
void pd_transform_finish(struct pd_transform *transform, int sign, pd_complex *out, struct pd_lines lines);

/* One-dimensional transforms of a strip, from one place to another. */
void pd_transform_strip(const struct pd_transform *transform, int sign, const pd_complex *in, pd_complex *out);

#endif
