/* Covariances of the modes and the diversities, weighted by the light, on a thinned grid of the pupil. */
#include "lib/optics/moments.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/math/gram.h"
#include "kernels/math/simd.h"
#include "lib/optics/pupil.h"

/* A larger pupil is thinned to about this many samples across. */
#define SAMPLES_ACROSS 48
/* Piston, Z2 and Z3 come before the terms, to be taken out of them. */
#define PLANE_TERMS 3
#define ALL_TERMS (PLANE_TERMS + PD_MOMENT_TERMS)

/* Writes every term at a sample of the central wavelength, and returns its intensity. */
static double terms_at(const struct pd_optics *optics, const struct pd_settings *settings, int x, int y, double *terms)
{
    const struct pd_shape *shape = &optics->shape;
    const int side = shape->pupil_px, half = side / 2;
    if (x > half || y > half)
        return 0;
    const int sample = (shape->wavelengths / 2 * side + half + x) * side + half + y;
    terms[0] = 1;
    terms[1] = 2 * x / (double)shape->radius_px;
    terms[2] = 2 * y / (double)shape->radius_px;
    for (int channel = 0; channel < settings->channel_count; channel++)
        terms[PLANE_TERMS + channel] =
            2 * M_PI / settings->wavelength_nm * pd_diversity_nm(settings, channel, terms[1] / 2, terms[2] / 2);
    for (int parameter = shape->mode_index; parameter < shape->tail_index; parameter++)
        terms[PLANE_TERMS + settings->channel_count + parameter - shape->mode_index] =
            optics->modes[(size_t)parameter * (size_t)pd_pupil_samples(shape) + (size_t)sample];
    return (double)optics->amplitude[sample] * optics->amplitude[sample];
}

static int thinning(const struct pd_shape *shape)
{
    return 1 + shape->pupil_px / (2 * SAMPLES_ACROSS);
}

struct workspace {
    float runs[ALL_TERMS + PD_GRAM_SPARE_RUNS][PD_GRAM_RUN];
    double sums[ALL_TERMS * (ALL_TERMS + 1) / 2];
};

/* Of the products of terms i and j <= i. */
static double *sum_of(struct workspace *work, int i, int j)
{
    return &work->sums[i * (i + 1) / 2 + j];
}

/* Eliminating the first terms from a covariance matrix leaves that of the others' remainders. */
static void eliminate_plane(struct workspace *work, int count, int removed)
{
    for (int k = 0; k < removed; k++)
        for (int i = k + 1; i<count && * sum_of(work, k, k)> 0; i++)
            for (int j = k + 1; j <= i; j++)
                *sum_of(work, i, j) -= *sum_of(work, i, k) * *sum_of(work, j, k) / *sum_of(work, k, k);
}

/* One sample's terms for a part, and their weight. A slope has a sample for each axis, and its piston is 1. */
static double part_at(enum pd_wavefront_part part, int axis, const struct pd_optics *optics,
                      const struct pd_settings *settings, int x, int y, double *terms)
{
    const int step = thinning(&optics->shape);
    const double weight = terms_at(optics, settings, x, y, terms);
    if (part == PD_PART_SHAPE)
        return weight;
    double other[ALL_TERMS] = { 0 };
    const double other_weight = part == PD_PART_EVEN
                                    ? terms_at(optics, settings, -x, -y, other)
                                    : terms_at(optics, settings, x + !axis * step, y + axis * step, other);
    for (int i = 1; i < ALL_TERMS; i++)
        terms[i] =
            part == PD_PART_EVEN ? (terms[i] + other[i]) / 2 : (other[i] - terms[i]) * optics->shape.radius_px / step;
    return fmin(weight, other_weight);
}

static void sum_products(struct workspace *work, int count, enum pd_wavefront_part part, int axis,
                         const struct pd_optics *optics, const struct pd_settings *settings)
{
    const int step = thinning(&optics->shape), reach = optics->shape.pupil_px / 2 / step * step;
    int filled = 0;
    memset(work->sums, 0, (size_t)(sum_of(work, count - 1, count) - work->sums) * sizeof *work->sums);
    for (int x = -reach; x <= reach; x += step) {
        for (int y = -reach; y <= reach; y += step) {
            double terms[ALL_TERMS] = { 0 };
            const double root = sqrt(part_at(part, axis, optics, settings, x, y, terms));
            for (int i = 0; i < count && root > 0; i++)
                work->runs[i][filled] = (float)(root * terms[i]);
            filled += root > 0;
            if (filled == PD_GRAM_RUN) {
                pd_add_to_gram(work->runs, count, count, work->sums);
                filled = 0;
            }
        }
    }
    for (int i = 0; i < count; i++)
        memset(work->runs[i] + filled, 0, (size_t)(PD_GRAM_RUN - filled) * sizeof(float));
    pd_add_to_gram(work->runs, count, count, work->sums);
}

/* Adds to the part's covariance. For the slope it also writes the means along that axis. */
static void add_covariance(struct pd_moments *moments, struct workspace *work, enum pd_wavefront_part part, int axis,
                           const struct pd_optics *optics, const struct pd_settings *settings)
{
    const int count = PLANE_TERMS + moments->terms;
    sum_products(work, count, part, axis, optics, settings);
    const double total = work->sums[0];
    if (!(total > 0)) /* no open sample lies opposite another */
        return;
    for (int i = 0; i < moments->terms && part == PD_PART_SLOPE; i++)
        moments->slope[i][axis] = (float)(*sum_of(work, PLANE_TERMS + i, 0) / *sum_of(work, 1 + axis, 0));
    eliminate_plane(work, count, part == PD_PART_SHAPE ? PLANE_TERMS : 1);
    for (int i = 0; i < moments->terms; i++)
        for (int j = 0; j <= i; j++)
            moments->covariance[part][j * moments->terms + i] = moments->covariance[part][i * moments->terms + j] +=
                (float)(*sum_of(work, PLANE_TERMS + i, PLANE_TERMS + j) / total);
}

enum pd_status pd_moments_init(struct pd_moments *moments, const struct pd_optics *optics,
                               const struct pd_settings *settings, struct pd_error *err)
{
    struct workspace *work = calloc(1, sizeof *work);
    if (!work)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for the modes' covariances");
    moments->channels = settings->channel_count;
    moments->terms = moments->channels + optics->shape.tail_index - optics->shape.mode_index;
    add_covariance(moments, work, PD_PART_SHAPE, 0, optics, settings);
    add_covariance(moments, work, PD_PART_EVEN, 0, optics, settings);
    for (int axis = 0; axis < 2; axis++)
        add_covariance(moments, work, PD_PART_SLOPE, axis, optics, settings);
    free(work);
    return PD_OK;
}

PD_VECTORISED float pd_wavefront_rms_rad(const struct pd_moments *moments, enum pd_wavefront_part part,
                                         const float *modes_rad, float diversities)
{
    const int count = moments->terms;
    float amounts[PD_MOMENT_TERMS], products[PD_MOMENT_TERMS], variance = 0;
    memset(products, 0, (size_t)count * sizeof *products);
    memset(amounts, 0, (size_t)moments->channels * sizeof *amounts);
    amounts[0] = diversities;
    amounts[moments->channels - 1] += diversities;
    memcpy(amounts + moments->channels, modes_rad, (size_t)(count - moments->channels) * sizeof *amounts);
    for (int i = 0; i < count; i++)
        for (int j = 0; j < count; j++)
            products[j] += amounts[i] * moments->covariance[part][i * count + j];
    for (int j = 0; j < count; j++)
        variance += products[j] * amounts[j];
    return variance < 0 ? 0 : sqrtf(variance);
}

float pd_wavefront_slope_rad(const struct pd_moments *moments, const float *modes_rad, int channel, int axis)
{
    float slope_rad = moments->slope[channel][axis];
    for (int i = moments->channels; i < moments->terms; i++)
        slope_rad += modes_rad[i - moments->channels] * moments->slope[i][axis];
    return slope_rad;
}
