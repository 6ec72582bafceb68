/* Each pass runs FFTW on strips of eight lines, and transposes them while they are in cache. */
#include "kernels/backends/cpu/transform.h"

#include <fftw3.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/math/simd.h"

struct pd_transform {
    size_t length;
    fftwf_plan forward, inverse; /* of one strip */
    pd_complex *room, *strip;
    pd_complex *transposed; /* the plane between the two passes */
};

/* FFTW's planner is not thread-safe. */
static pthread_mutex_t planner = PTHREAD_MUTEX_INITIALIZER;

/* FFTW_ESTIMATE, because a measured plan's rounding differs from run to run. */
static fftwf_plan plan_strip(struct pd_transform *transform, int sign)
{
    const int length = (int)transform->length;
    pthread_mutex_lock(&planner);
    fftwf_plan plan = fftwf_plan_many_dft(1, &length, PD_STRIP, (fftwf_complex *)transform->transposed, NULL, 1, length,
                                          (fftwf_complex *)transform->strip, NULL, 1, length, sign,
                                          FFTW_ESTIMATE | FFTW_PRESERVE_INPUT);
    pthread_mutex_unlock(&planner);
    return plan;
}

struct pd_transform *pd_transform_create(int length)
{
    struct pd_transform *transform = calloc(1, sizeof *transform);
    if (!transform)
        return NULL;
    transform->length = (size_t)length;
    transform->room = pd_aligned_zeros(PD_STRIP * transform->length, sizeof(pd_complex));
    transform->strip = pd_aligned_zeros(PD_STRIP * transform->length, sizeof(pd_complex));
    transform->transposed = pd_aligned_zeros(transform->length * transform->length, sizeof(pd_complex));
    if (transform->room && transform->strip && transform->transposed) {
        transform->forward = plan_strip(transform, FFTW_FORWARD);
        transform->inverse = plan_strip(transform, FFTW_BACKWARD);
    }
    if (transform->forward && transform->inverse)
        return transform;
    pd_transform_destroy(transform);
    return NULL;
}

void pd_transform_destroy(struct pd_transform *transform)
{
    if (!transform)
        return;
    pthread_mutex_lock(&planner);
    if (transform->forward)
        fftwf_destroy_plan(transform->forward);
    if (transform->inverse)
        fftwf_destroy_plan(transform->inverse);
    pthread_mutex_unlock(&planner);
    free(transform->room);
    free(transform->strip);
    free(transform->transposed);
    free(transform);
}

void pd_transform_strip(const struct pd_transform *transform, int sign, const pd_complex *in, pd_complex *out)
{
    fftwf_execute_dft(sign < 0 ? transform->forward : transform->inverse, (fftwf_complex *)in, (fftwf_complex *)out);
}

static bool holds(struct pd_lines lines, size_t length, size_t line)
{
    return line < (size_t)lines.low || line >= length - (size_t)lines.high;
}

/* Of `rows` by `columns` values, two by two. */
PD_SHARED void transpose(const pd_complex *from, size_t rows, size_t columns, pd_complex *to, size_t pitch)
{
    typedef double two __attribute__((vector_size(2 * sizeof(pd_complex)), may_alias));
    for (size_t column = 0; column < columns; column += 2) {
        for (size_t row = 0; row < rows; row += 2) {
            const two a = *(const two *)&from[row * pitch + column],
                      b = *(const two *)&from[(row + 1) * pitch + column];
            *(two *)&to[column * pitch + row] = (two){ a[0], b[0] };
            *(two *)&to[(column + 1) * pitch + row] = (two){ a[1], b[1] };
        }
    }
}

PD_VECTORISED void pd_transform_to_rows(struct pd_transform *transform, int sign, const pd_complex *in,
                                        struct pd_lines lines, size_t first_row, size_t end_row, pd_complex *image)
{
    const size_t length = transform->length, top = first_row / PD_STRIP * PD_STRIP,
                 end = (end_row + PD_STRIP - 1) / PD_STRIP * PD_STRIP;
    pd_complex *restrict strip = transform->strip, *restrict transposed = transform->transposed;
    for (size_t first = 0; first < length; first += PD_STRIP) {
        if (!pd_lines_meet_strip(lines, length, first)) {
            for (size_t y = top; y < end; y++)
                memset(&transposed[y * length + first], 0, PD_STRIP * sizeof *transposed);
            continue;
        }
        pd_transform_strip(transform, sign, in + first * length, strip);
        for (size_t line = 0; line < PD_STRIP; line++)
            if (!holds(lines, length, first + line))
                memset(&strip[line * length], 0, length * sizeof *strip);
        transpose(strip + top, PD_STRIP, end - top, transposed + top * length + first, length);
    }
    for (size_t first = top; first < end; first += PD_STRIP)
        pd_transform_give_strip(transform, sign, (int)first, image + first * length);
}

pd_complex *pd_transform_room(struct pd_transform *transform)
{
    return transform->room;
}

pd_complex *pd_transform_plane(struct pd_transform *transform)
{
    return transform->transposed;
}

PD_VECTORISED void pd_transform_take_strip(struct pd_transform *transform, int sign, int first, struct pd_lines lines)
{
    const size_t length = transform->length;
    pd_complex *restrict strip = transform->strip, *restrict transposed = transform->transposed;
    pd_transform_strip(transform, sign, transform->room, strip);
    for (size_t line = 0; line < length; line += PD_STRIP)
        if (pd_lines_meet_strip(lines, length, line))
            transpose(strip + line, PD_STRIP, PD_STRIP, transposed + line * length + first, length);
}

void pd_transform_take_blank(struct pd_transform *transform, int first, struct pd_lines lines)
{
    const size_t length = transform->length;
    for (size_t line = 0; line < length; line++)
        if (pd_lines_meet_strip(lines, length, line / PD_STRIP * PD_STRIP))
            memset(&transform->transposed[line * length + (size_t)first], 0, PD_STRIP * sizeof(pd_complex));
}

void pd_transform_give_strip(const struct pd_transform *transform, int sign, int first, pd_complex *strip)
{
    pd_transform_strip(transform, sign, transform->transposed + (size_t)first * transform->length, strip);
}

void pd_transform_finish(struct pd_transform *transform, int sign, pd_complex *out, struct pd_lines lines)
{
    const size_t length = transform->length;
    for (size_t first = 0; first < length; first += PD_STRIP)
        if (pd_lines_meet_strip(lines, length, first))
            pd_transform_give_strip(transform, sign, (int)first, out + first * length);
}
