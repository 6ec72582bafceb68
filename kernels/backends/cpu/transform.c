/* The first pass leaves its strips as they are, and the second gathers a square tile from each. */
#include "kernels/backends/cpu/transform.h"

#include <stdint.h>

#include "kernels/backends/cpu/lanes.h"
#include "kernels/math/lengths.h"

#define STRIP_ROW_BYTES (PD_STRIP * sizeof(pd_complex))

struct pd_transform {
    int length;
    struct pd_fft *fft;
    pd_complex *room, *gathered;
    pd_complex *between; /* the first pass's strips */
    bool is_blank[PD_MAX_LENGTH / PD_STRIP];
};

struct pd_transform *pd_transform_create(int length)
{
    struct pd_transform *transform = calloc(1, sizeof *transform);
    if (!transform)
        return NULL;
    transform->length = length;
    transform->fft = pd_fft_create(length);
    transform->room = pd_aligned_zeros((size_t)length, STRIP_ROW_BYTES);
    transform->gathered = pd_aligned_zeros((size_t)length, STRIP_ROW_BYTES);
    transform->between = pd_aligned_zeros((size_t)length * (size_t)length, sizeof(pd_complex));
    if (transform->fft && transform->room && transform->gathered && transform->between)
        return transform;
    pd_transform_destroy(transform);
    return NULL;
}

void pd_transform_destroy(struct pd_transform *transform)
{
    if (!transform)
        return;
    free(transform->fft);
    free(transform->room);
    free(transform->gathered);
    free(transform->between);
    free(transform);
}

/* Takes a's values as 0 to PD_LANES - 1, and b's from there on. gcc has had clang's form only since version 12. */
#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (int64_t __attribute__((vector_size(sizeof(a))))){ __VA_ARGS__ })
#endif

/* Of PD_LANES by PD_LANES values. */
PD_SHARED void transpose_lanes(const pd_complex *from, ptrdiff_t from_pitch, pd_complex *to, ptrdiff_t to_pitch)
{
    const pd_wholes a = PD_WHOLES_AT(from), b = PD_WHOLES_AT(from + from_pitch);
#if PD_LANES == 4
    const pd_wholes c = PD_WHOLES_AT(from + 2 * from_pitch), d = PD_WHOLES_AT(from + 3 * from_pitch);
    const pd_wholes ab0 = SHUFFLE(a, b, 0, 4, 2, 6), ab1 = SHUFFLE(a, b, 1, 5, 3, 7);
    const pd_wholes cd0 = SHUFFLE(c, d, 0, 4, 2, 6), cd1 = SHUFFLE(c, d, 1, 5, 3, 7);
    PD_WHOLES_AT(to) = SHUFFLE(ab0, cd0, 0, 1, 4, 5);
    PD_WHOLES_AT(to + to_pitch) = SHUFFLE(ab1, cd1, 0, 1, 4, 5);
    PD_WHOLES_AT(to + 2 * to_pitch) = SHUFFLE(ab0, cd0, 2, 3, 6, 7);
    PD_WHOLES_AT(to + 3 * to_pitch) = SHUFFLE(ab1, cd1, 2, 3, 6, 7);
#else
    PD_WHOLES_AT(to) = SHUFFLE(a, b, 0, 2);
    PD_WHOLES_AT(to + to_pitch) = SHUFFLE(a, b, 1, 3);
#endif
}

PD_SHARED void transpose_tile(const pd_complex *from, ptrdiff_t from_pitch, pd_complex *to, ptrdiff_t to_pitch)
{
#pragma GCC unroll 4
    for (ptrdiff_t row = 0; row < PD_STRIP; row += PD_LANES)
#pragma GCC unroll 4
        for (ptrdiff_t column = 0; column < PD_STRIP; column += PD_LANES)
            transpose_lanes(from + row * from_pitch + column, from_pitch, to + column * to_pitch + row, to_pitch);
}

PD_VECTORISED void pd_strip_of_rows(const pd_complex *rows, ptrdiff_t length, pd_complex *strip)
{
    for (ptrdiff_t first = 0; first < length; first += PD_STRIP)
        transpose_tile(rows + first, length, strip + first * PD_STRIP, PD_STRIP);
}

PD_VECTORISED void pd_rows_of_strip(const pd_complex *strip, ptrdiff_t length, pd_complex *rows)
{
    for (ptrdiff_t first = 0; first < length; first += PD_STRIP)
        transpose_tile(strip + first * PD_STRIP, PD_STRIP, rows + first, length);
}

pd_complex *pd_transform_room(struct pd_transform *transform)
{
    return transform->room;
}

const pd_complex *pd_transform_plane(const struct pd_transform *transform)
{
    return transform->between;
}

void pd_transform_room_to(struct pd_transform *transform, int sign, pd_complex *strip)
{
    pd_fft_run(transform->fft, sign, transform->room, strip);
}

void pd_transform_take_strip(struct pd_transform *transform, int sign, int first)
{
    transform->is_blank[first / PD_STRIP] = false;
    pd_transform_room_to(transform, sign, transform->between + (ptrdiff_t)first * transform->length);
}

void pd_transform_take_blank(struct pd_transform *transform, int first)
{
    transform->is_blank[first / PD_STRIP] = true;
}

PD_VECTORISED void pd_transform_give_strip(struct pd_transform *transform, int sign, int first, pd_complex *strip)
{
    const ptrdiff_t length = transform->length;
    const pd_complex *tiles = transform->between + (ptrdiff_t)first * PD_STRIP;
    for (ptrdiff_t line = 0; line < length; line += PD_STRIP) {
        pd_complex *tile = transform->gathered + line * PD_STRIP;
        if (transform->is_blank[line / PD_STRIP])
            pd_clear_lanes(tile, (ptrdiff_t)PD_STRIP * PD_STRIP);
        else
            transpose_tile(tiles + line * length, PD_STRIP, tile, PD_STRIP);
    }
    pd_fft_run(transform->fft, sign, transform->gathered, strip);
}

PD_VECTORISED void pd_transform_take_plane(struct pd_transform *transform, int sign, const pd_complex *plane,
                                           struct pd_lines rows, struct pd_lines columns)
{
    const ptrdiff_t length = transform->length;
    for (int first = 0; first < length; first += PD_STRIP) {
        if (!pd_lines_meet_strip(columns, transform->length, first)) {
            pd_transform_take_blank(transform, first);
            continue;
        }
        for (ptrdiff_t row = 0; row < length; row++) {
            if (row < rows.low || row >= length - rows.high)
                pd_copy_lanes(plane + row * length + first, PD_STRIP, transform->room + row * PD_STRIP);
            else
                pd_clear_lanes(transform->room + row * PD_STRIP, PD_STRIP);
        }
        pd_transform_take_strip(transform, sign, first);
    }
}

PD_VECTORISED void pd_transform_give_columns(struct pd_transform *transform, int sign, int first, pd_complex *plane)
{
    const ptrdiff_t length = transform->length;
    const pd_complex *strip = transform->room;
    pd_transform_give_strip(transform, sign, first, transform->room);
    for (ptrdiff_t row = 0; row < length; row++)
        pd_copy_lanes(strip + row * PD_STRIP, PD_STRIP, plane + row * length + first);
}

void pd_transform_finish(struct pd_transform *transform, int sign, pd_complex *plane, struct pd_lines columns)
{
    for (int first = 0; first < transform->length; first += PD_STRIP)
        if (pd_lines_meet_strip(columns, transform->length, first))
            pd_transform_give_columns(transform, sign, first, plane);
}
