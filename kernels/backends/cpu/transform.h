/* Two-dimensional transforms from FFTW's one-dimensional ones, leaving out the lines that are zero or unwanted. */
#ifndef PD_CPU_TRANSFORM_H
#define PD_CPU_TRANSFORM_H

#include <stdbool.h>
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

/* Whether the strip that starts at `first` holds any of them. */
static inline bool pd_lines_meet_strip(struct pd_lines lines, size_t length, size_t first)
{
    return first < (size_t)lines.low || first + PD_STRIP > length - (size_t)lines.high;
}

/* NULL if memory ran out. */
struct pd_transform *pd_transform_create(int length);
void pd_transform_destroy(struct pd_transform *transform);

/* A spectrum or a pupil is [x][y], and an image is [y][x]: the passes transpose, so that each runs along rows.
 * No call scales or changes its input. `sign` is the exponent's. */

/* Only `lines` of `in` are read; the others count as zero. Only the image's rows from `first_row` up to `end_row` are
 * sure to be written. */
void pd_transform_to_rows(struct pd_transform *transform, int sign, const pd_complex *in, struct pd_lines lines,
                          size_t first_row, size_t end_row, pd_complex *image);

/* The two passes a strip at a time, in either direction, so that what is done before and after them stays in the
 * cache. Each strip of the input is written to the room and then taken, or taken as blank. Then the strips of the
 * output that hold `lines` can be given. */
pd_complex *pd_transform_room(struct pd_transform *transform);
void pd_transform_take_strip(struct pd_transform *transform, int sign, int first, struct pd_lines lines);
void pd_transform_take_blank(struct pd_transform *transform, int first, struct pd_lines lines);
void pd_transform_give_strip(const struct pd_transform *transform, int sign, int first, pd_complex *strip);
/* Gives them all, each to its place in `out`. */
void pd_transform_finish(struct pd_transform *transform, int sign, pd_complex *out, struct pd_lines lines);

/* What lies between the two passes: length^2 values, which any call overwrites. */
pd_complex *pd_transform_plane(struct pd_transform *transform);

/* One-dimensional transforms of a strip, from one place to another. */
void pd_transform_strip(const struct pd_transform *transform, int sign, const pd_complex *in, pd_complex *out);

#endif
