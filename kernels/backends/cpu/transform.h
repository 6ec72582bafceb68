/* Two-dimensional transforms a strip at a time, so that what is done before and after them stays in the cache, and
 * lines that are zero or unwanted are left out.
 *
 * A strip is eight columns of a plane, as [row][PD_STRIP]. A transform transposes: a spectrum or a pupil is [x][y], and
 * an image is [y][x]. `sign` is the exponent's, and nothing is scaled. */
#ifndef PD_CPU_TRANSFORM_H
#define PD_CPU_TRANSFORM_H

#include <stdbool.h>

#include "kernels/backends/cpu/fft.h"
#include "kernels/math/simd.h"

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
static inline bool pd_lines_meet_strip(struct pd_lines lines, int length, int first)
{
    return first < lines.low || first + PD_STRIP > length - lines.high;
}

/* In a plane that is kept as its strips, one after another. */
static inline int pd_strip_index(int length, int row, int column)
{
    return (column / PD_STRIP * length + row) * PD_STRIP + column % PD_STRIP;
}

/* NULL if memory ran out. */
struct pd_transform *pd_transform_create(int length);
void pd_transform_destroy(struct pd_transform *transform);

/* Each strip of the input is written to the room and then taken, or taken as blank. Then any strips of the output can
 * be given. Taking overwrites the room. */
pd_complex *pd_transform_room(struct pd_transform *transform);
void pd_transform_take_strip(struct pd_transform *transform, int sign, int first);
void pd_transform_take_blank(struct pd_transform *transform, int first);
void pd_transform_give_strip(struct pd_transform *transform, int sign, int first, pd_complex *strip);

/* Takes a plane that counts as zero outside those rows, and is zero outside those columns. */
void pd_transform_take_plane(struct pd_transform *transform, int sign, const pd_complex *plane, struct pd_lines rows,
                             struct pd_lines columns);
/* Give one strip, or all that hold those columns, to their places in a plane. */
void pd_transform_give_columns(struct pd_transform *transform, int sign, int first, pd_complex *plane);
void pd_transform_finish(struct pd_transform *transform, int sign, pd_complex *plane, struct pd_lines columns);

/* What lies between the two passes: length^2 values. */
const pd_complex *pd_transform_plane(const struct pd_transform *transform);

/* The one-dimensional transforms of the room's lines, which it overwrites. */
void pd_transform_room_to(struct pd_transform *transform, int sign, pd_complex *strip);

/* Between a strip and eight rows of that length. */
void pd_strip_of_rows(const pd_complex *rows, ptrdiff_t length, pd_complex *strip);
void pd_rows_of_strip(const pd_complex *strip, ptrdiff_t length, pd_complex *rows);

#endif
