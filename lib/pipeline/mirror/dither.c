/* Finds the dither's pattern in any basis.
 *
 * A defocus is the best even diversity for its RMS: its light falls off as the diffraction pattern does, so it meets
 * every mode's speckles alike. Modes that cannot make one, such as petals, take the first even Zernike mode that they
 * can. */
#include "lib/pipeline/mirror/dither.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/optics/basis.h"
#include "lib/optics/zernike.h"

#define SIDE_PX 64 /* over two samples an actuator, for 500 of them */
#define SAMPLES (SIDE_PX * SIDE_PX)
#define LAST_TARGET 28
#define FIRST_SHAPE (PD_FIRST_BASIS_MODE - PD_FIRST_MODE) /* tip and tilt are odd */
/* Shares of a target's variance. A closer fit than the second would only add large commands that cancel. */
#define FAIR_SHARE 0.5
#define GOOD_SHARE 0.9
#define MAX_STEPS 30

/* Planes are [sample], with sample SAMPLES - 1 - i opposite sample i. They have lost their piston, and are scaled by
 * the root of each sample's share of the light, so that a product of two is their covariance. */
struct planes {
    struct pd_basis_table basis;
    float weights[SAMPLES];
    float targets[LAST_TARGET + 1][SAMPLES]; /* by Noll index */
    float sum[SAMPLES];
    float modes[][SAMPLES];
};

static float dot(const float *a, const float *b, int count)
{
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static void weigh(float *plane, const float *weights)
{
    const float mean = dot(plane, weights, SAMPLES);
    for (int i = 0; i < SAMPLES; i++)
        plane[i] = (plane[i] - mean) * sqrtf(weights[i]);
}

static void sample(struct planes *planes, const struct pd_pupil *pupil, int mode_count)
{
    const double radius_px = SIDE_PX / 2.0;
    float power = 0;
    for (int i = 0; i < SAMPLES; i++) {
        const int column = i % SIDE_PX, row = i / SIDE_PX;
        const double x_px = column + 0.5 - radius_px, y_px = row + 0.5 - radius_px;
        power += planes->weights[i] = (float)pow(pd_pupil_amplitude(pupil, radius_px, x_px, y_px), 2);
        if (planes->weights[i] == 0)
            continue;
        double values[PD_MAX_MODE + 1];
        pd_basis_values(&planes->basis, x_px / radius_px, y_px / radius_px, 1 / radius_px, values);
        for (int m = 0; m < mode_count; m++)
            planes->modes[m][i] = (float)values[PD_FIRST_MODE + m];
        pd_zernike_values(LAST_TARGET, x_px / radius_px, y_px / radius_px, values);
        for (int noll = PD_FIRST_BASIS_MODE; noll <= LAST_TARGET; noll++)
            planes->targets[noll][i] = (float)values[noll];
    }
    for (int i = 0; i < SAMPLES; i++)
        planes->weights[i] /= power;
    for (int m = 0; m < mode_count; m++)
        weigh(planes->modes[m], planes->weights);
    for (int noll = PD_FIRST_BASIS_MODE; noll <= LAST_TARGET; noll++)
        weigh(planes->targets[noll], planes->weights);
}

/* Leaves the wavefront in planes->sum, and returns its variance. */
static float compose(struct planes *planes, const float *amounts, int mode_count)
{
    memset(planes->sum, 0, sizeof planes->sum);
    for (int m = FIRST_SHAPE; m < mode_count; m++)
        for (int i = 0; i < SAMPLES; i++)
            planes->sum[i] += amounts[m] * planes->modes[m][i];
    return dot(planes->sum, planes->sum, SAMPLES);
}

/* Returns the share of the target that `amounts` make. One mode that makes it alone is taken alone. Otherwise conjugate
 * gradients on the normal equations, from zero, reach it with the smallest amounts. Uses the target up. */
static float fit(struct planes *planes, float *target, int mode_count, float *amounts)
{
    const float variance = dot(target, target, SAMPLES);
    float gradient[PD_MAX_MODE] = { 0 }, direction[PD_MAX_MODE] = { 0 }, share = 0, last_norm = INFINITY;
    memset(amounts, 0, (size_t)mode_count * sizeof *amounts);
    for (int m = FIRST_SHAPE; m < mode_count; m++) {
        const float overlap = dot(planes->modes[m], target, SAMPLES);
        if (overlap * overlap > GOOD_SHARE * variance * dot(planes->modes[m], planes->modes[m], SAMPLES)) {
            amounts[m] = copysignf(1, overlap);
            return 1;
        }
    }
    for (int step = 0; step < MAX_STEPS && share < GOOD_SHARE; step++) {
        for (int m = FIRST_SHAPE; m < mode_count; m++)
            gradient[m] = dot(planes->modes[m], target, SAMPLES);
        const float norm = dot(gradient, gradient, mode_count);
        for (int m = FIRST_SHAPE; m < mode_count; m++)
            direction[m] = gradient[m] + norm / last_norm * direction[m];
        const float length = norm / compose(planes, direction, mode_count);
        if (!(length * norm > 1e-4f * variance))
            break;
        for (int m = FIRST_SHAPE; m < mode_count; m++)
            amounts[m] += length * direction[m];
        for (int i = 0; i < SAMPLES; i++)
            target[i] -= length * planes->sum[i];
        share = 1 - dot(target, target, SAMPLES) / variance;
        last_norm = norm;
    }
    return share;
}

static enum pd_status find_pattern(struct dither *dither, struct planes *planes, struct pd_error *err)
{
    const int count = dither->mode_count;
    float best_share = 0, amounts[PD_MAX_MODE];
    for (int noll = PD_FIRST_BASIS_MODE; noll <= LAST_TARGET && best_share < FAIR_SHARE; noll++) {
        const float share = pd_zernike_order(noll) % 2 ? 0 : fit(planes, planes->targets[noll], count, amounts);
        if (share > best_share)
            memcpy(dither->pattern, amounts, (size_t)count * sizeof *amounts);
        best_share = fmaxf(best_share, share);
    }
    const float rms = sqrtf(compose(planes, dither->pattern, count));
    if (!(rms > 0))
        return pd_fail(err, PD_ERR_CONFIG,
                       "the mirror cannot be the diversity, since none of the modes is even; add one, such as defocus");
    for (int m = FIRST_SHAPE; m < count; m++) {
        dither->pattern[m] /= rms;
        dither->weights[m] = dot(planes->modes[m], planes->sum, SAMPLES) / rms;
    }
    return PD_OK;
}

/* Uses the planes up: the first half of each becomes its even part. */
static void sum_even_covariance(struct dither *dither, struct planes *planes)
{
    const int count = dither->mode_count;
    for (int m = FIRST_SHAPE; m < count; m++) {
        float *plane = planes->modes[m];
        for (int i = 0, opposite = SAMPLES - 1; i < opposite; i++, opposite--)
            plane[i] = (plane[i] + plane[opposite]) * (float)M_SQRT1_2;
        for (int n = FIRST_SHAPE; n <= m; n++)
            dither->even_covariance[m * count + n] = dither->even_covariance[n * count + m] =
                dot(plane, planes->modes[n], SAMPLES / 2);
    }
}

static enum pd_status build(struct dither *dither, struct planes *planes, const struct pd_settings *settings,
                            struct pd_error *err)
{
    struct pd_pupil pupil;
    PD_TRY(pd_pupil_init(&pupil, settings, err));
    PD_TRY(pd_basis_init(&planes->basis, &pupil, err));
    sample(planes, &pupil, dither->mode_count);
    PD_TRY(find_pattern(dither, planes, err));
    sum_even_covariance(dither, planes);
    return PD_OK;
}

enum pd_status dither_init(struct dither *dither, const struct pd_settings *settings, struct pd_error *err)
{
    dither->mode_count = settings->last_mode - PD_FIRST_MODE + 1;
    const size_t count = (size_t)dither->mode_count;
    dither->even_covariance = calloc(count * count, sizeof *dither->even_covariance);
    struct planes *planes = calloc(1, sizeof *planes + count * sizeof *planes->modes);
    const enum pd_status status = planes && dither->even_covariance
                                      ? build(dither, planes, settings, err)
                                      : pd_fail(err, PD_ERR_NOMEM, "no memory to find a dither");
    if (planes)
        pd_basis_free(&planes->basis);
    free(planes);
    return status;
}

void dither_free(struct dither *dither)
{
    free(dither->even_covariance);
    dither->even_covariance = NULL;
}

float dither_even_rms_nm(const struct dither *dither, const float *wavefront_nm)
{
    const ptrdiff_t count = dither->mode_count;
    float variance = 0;
    for (int m = FIRST_SHAPE; m < count; m++)
        variance += wavefront_nm[m] * dot(dither->even_covariance + m * count, wavefront_nm, (int)count);
    return sqrtf(fmaxf(variance, 0));
}

float dither_amount_nm(const struct dither *dither, const float *wavefront_nm)
{
    return dot(dither->weights, wavefront_nm, dither->mode_count);
}
