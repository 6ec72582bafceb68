/* The tail's modes come from a pivoted Cholesky factorisation of Kolmogorov's covariance over the real pupil. A point
 * on a ring adds that of zones.
 *
 * Method: with C that covariance less the reported modes, and Q a set of cosines, C is close to L L', where
 * L = C Q chol(Q' C Q)^-T (Nystrom's approximation). The columns of L have independent coefficients, as Karhunen-Loeve
 * modes do, and any number of them leaves at most 7% more variance unfitted than as many of those. They take no
 * eigenvectors, and are smooth past the rim, so they can be interpolated.
 *
 * The modes are chosen under the pupil's intensity. But on the model's grid the reported ones are taken out under its
 * amplitude, which at an edge is the share of a sample that is open. The square would shrink the pupil by a sixth of a
 * sample. Zernike modes are steep there, so a tenth of a high order would count as the lower ones. */
#include "lib/optics/tail.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/math/numerics.h"
#include "kernels/math/simd.h"
#include "lib/optics/optics.h"

/* The coarse grid has about three points to the last mode's cycle, and a side that is a multiple of four. Its margin is
 * what cubic interpolation reads round the soft rim. */
#define MIN_SIDE 36
#define MAX_SIDE 48
#define MAX_MODES_ON_MIN_SIDE 320
#define MAX_POINTS (MAX_SIDE * MAX_SIDE)
#define MARGIN 4
/* The cosines span a square, so a pupil needs more of them than it has modes. */
#define COSINES_PER_MODE 1.3
/* Of the first pivot. Smaller ones are rounding, as on a pupil with little open area. */
#define MIN_PIVOT_SHARE 1e-4f
/* On a ring, air has so little variance in the spherical orders that a short tail lacks them. But polishing leaves just
 * those, and they would pass for the lower ones. So zones follow the same law along the radius, at this share of the
 * air's variance for each unit of obscuration. Only a point measures them well enough to gain by that. */
#define ZONE_SHARE 3
#define RUN 16

typedef float octet __attribute__((vector_size(8 * sizeof(float)), aligned(sizeof(float))));

/* A mode's row of overlaps is filled up with zeros to whole octets. */
PD_SHARED size_t overlaps_before(int mode)
{
    const size_t octets = (size_t)mode / 8;
    return 8 * (octets + 1) * (4 * octets + (size_t)mode % 8);
}

PD_SHARED float lane_sum(const octet *v)
{
    return (((*v)[0] + (*v)[4]) + ((*v)[2] + (*v)[6])) + (((*v)[1] + (*v)[5]) + ((*v)[3] + (*v)[7]));
}

/* In four sums that do not wait for each other. */
PD_SHARED float dot(const float *a, const float *b, size_t length)
{
    octet sums[4] = { 0 };
    size_t i = 0;
    for (; i + 32 <= length; i += 32)
#pragma GCC unroll 4
        for (size_t k = 0; k < 4; k++)
            sums[k] += *(const octet *)&a[i + 8 * k] * *(const octet *)&b[i + 8 * k];
    for (; i + 8 <= length; i += 8)
        sums[0] += *(const octet *)&a[i] * *(const octet *)&b[i];
    const octet all = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    float sum = lane_sum(&all);
    for (; i < length; i++)
        sum += a[i] * b[i];
    return sum;
}

PD_SHARED void subtract(float *restrict from, float factor, const float *restrict values, size_t length)
{
    for (size_t i = 0; i < length; i++)
        from[i] -= factor * values[i];
}

PD_SHARED float *plane_of(struct pd_planes planes, int i)
{
    return planes.values + (size_t)i * planes.pitch;
}

PD_SHARED float sum_of(const float *values, size_t length)
{
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < length; i++)
        sum += values[i];
    return sum;
}

/* Writes the plane times the weights, less the part of that which piston explains. */
PD_SHARED void weigh(const float *plane, const float *weights, size_t length, float *weighed)
{
    const float mean = dot(weights, plane, length) / sum_of(weights, length);
    for (size_t i = 0; i < length; i++)
        weighed[i] = weights[i] * (plane[i] - mean);
}

/* Of piston, the basis and the planes, in that order and under the weights, with piston and the basis. */
PD_SHARED void sum_products(const struct pd_tail *tail, struct pd_planes basis, const float *weights,
                            struct pd_planes planes)
{
    const int rows = 1 + basis.count + planes.count;
    memset(tail->products, 0, (size_t)rows * (size_t)(rows + 1) / 2 * sizeof *tail->products);
    for (size_t first = 0; first < basis.length; first += PD_GRAM_RUN) {
        const size_t count = basis.length - first < PD_GRAM_RUN ? basis.length - first : PD_GRAM_RUN;
        for (size_t i = 0; i < count; i++)
            tail->runs[0][i] = sqrtf(weights[first + i]);
        for (int row = 1; row < rows; row++) {
            const float *plane =
                row <= basis.count ? plane_of(basis, row - 1) : plane_of(planes, row - 1 - basis.count);
            for (size_t i = 0; i < count; i++)
                tail->runs[row][i] = tail->runs[0][i] * plane[first + i];
        }
        for (int row = 0; row < rows; row++)
            memset(tail->runs[row] + count, 0, (PD_GRAM_RUN - count) * sizeof(float));
        pd_add_to_gram(tail->runs, rows, 1 + basis.count, tail->products);
    }
}

static double *products_of(const struct pd_tail *tail, int row)
{
    return tail->products + (ptrdiff_t)row * (row + 1) / 2;
}

/* Takes from each plane its least-squares fit by piston and the basis, under the weights. */
PD_VECTORISED static void project_out(const struct pd_tail *tail, struct pd_planes basis, const float *weights,
                                      struct pd_planes planes)
{
    const int n = 1 + basis.count;
    if (planes.count == 0)
        return;
    sum_products(tail, basis, weights, planes);
    const double ridge = 1e-5 * tail->products[0]; /* a pupil may hide a mixture of the modes */
    for (int i = 0; i < n; i++)
        for (int j = 0; j <= i; j++)
            tail->factor[i * n + j] = products_of(tail, i)[j] + (i == j && i > 0 ? ridge : 0);
    if (pd_cholesky(tail->factor, n, 0) < n)
        return;
    for (int k = 0; k < planes.count; k++)
        pd_cholesky_solve(tail->factor, n, products_of(tail, n + k));

    for (size_t first = 0; first < basis.length; first += PD_GRAM_RUN) {
        const size_t count = basis.length - first < PD_GRAM_RUN ? basis.length - first : PD_GRAM_RUN;
        for (int k = 0; k < planes.count; k++) {
            const double *fit = products_of(tail, n + k);
            float *plane = plane_of(planes, k) + first;
            for (int i = 1; i < n; i++)
                subtract(plane, (float)fit[i], plane_of(basis, i - 1) + first, count);
            for (size_t i = 0; i < count; i++)
                plane[i] = weights[first + i] > 0 ? plane[i] - (float)fit[0] : 0;
        }
    }
}

/* The coarse grid's points, with the open ones first, and all that is worked out on them. */
struct workspace {
    int side, open, cosines;
    int places[MAX_POINTS];
    float intensity[MAX_POINTS], scratch[MAX_POINTS];
    float reported[PD_MAX_MODE][MAX_POINTS];
    float kernel[MAX_POINTS][RUN];
    struct cosine {
        float weighed[MAX_POINTS];    /* less the reported modes, times the intensity */
        float covariance[MAX_POINTS]; /* of each point's phase with the wavefront's projection on it */
        float variance;               /* of that projection, given the modes so far */
        float factor[PD_MAX_TAIL];
    } cosine[];
};

static double radius_of(int side)
{
    return side / 2.0 - MARGIN;
}

static double centre_of(int side)
{
    return (side - 1) / 2.0;
}

static void sample_pupil(struct workspace *work, const struct pd_pupil *pupil, const struct pd_fitted_modes *basis)
{
    const int side = work->side;
    for (int place = 0, last = side * side; place < side * side; place++) {
        const int line = place / side;
        const double x = line - centre_of(side), y = place % side - centre_of(side);
        const double amplitude = pd_pupil_amplitude(pupil, radius_of(side), x, y);
        const int i = amplitude > 0 ? work->open++ : --last;
        work->places[i] = place;
        work->intensity[i] = (float)(amplitude * amplitude);
        if (!(amplitude > 0))
            continue;
        double modes[PD_MAX_MODE + 1];
        pd_fitted_modes_values(basis, x / radius_of(side), y / radius_of(side), 1 / radius_of(side), modes);
        for (int noll = PD_FIRST_MODE; noll <= basis->last_mode; noll++)
            work->reported[noll - PD_FIRST_MODE][i] = (float)modes[noll];
    }
}

/* Products of cosines along x and y, in order of frequency. */
static void sample_cosines(struct workspace *work, struct pd_planes reported, const struct pd_tail *tail)
{
    const int side = work->side;
    float lines[MAX_SIDE][MAX_SIDE] = { 0 };
    for (int k = 0; k < side; k++)
        for (int i = 0; i < side; i++)
            lines[k][i] = (float)cos(M_PI * k * ((i - centre_of(side)) / radius_of(side) + 1) / 2);
    for (int square = 1, count = 0; count < work->cosines; square++) {
        for (int kx = 0; kx * kx <= square && count < work->cosines; kx++) {
            const int ky = (int)lround(sqrt(square - kx * kx));
            if (kx * kx + ky * ky != square)
                continue;
            float *values = work->cosine[count++].covariance;
            for (int i = 0; i < work->open; i++)
                values[i] = lines[kx][work->places[i] / side] * lines[ky][work->places[i] % side];
        }
    }
    const size_t open = (size_t)work->open, pitch = sizeof(struct cosine) / sizeof(float);
    project_out(tail, reported, work->intensity,
                (struct pd_planes){ work->cosine->covariance, work->cosines, open, pitch });
    for (struct cosine *cosine = work->cosine; cosine < work->cosine + work->cosines; cosine++)
        weigh(cosine->covariance, work->intensity, open, cosine->weighed);
}

/* Without piston, the covariance is minus the structure function, which goes as distance^(5/3). A run of points and
 * four cosines at a time stay in vector registers. */
PD_VECTORISED static void apply_covariance(struct workspace *work, float zone_share)
{
    const int side = work->side;
    float by_offset[MAX_SIDE][MAX_SIDE] = { 0 }, radii[MAX_POINTS] = { 0 };
    int xs[MAX_POINTS] = { 0 }, ys[MAX_POINTS] = { 0 };
    for (int x = 0, i = 0; x < side; x++) {
        for (int y = 0; y < side; y++, i++) {
            by_offset[x][y] = -powf((float)(hypot(x, y) / radius_of(side)), 5.0f / 3);
            xs[i] = work->places[i] / side;
            ys[i] = work->places[i] % side;
            radii[i] = (float)(hypot(xs[i] - centre_of(side), ys[i] - centre_of(side)) / radius_of(side));
        }
    }
    for (int first = 0; first < side * side; first += RUN) {
        for (int i = 0; i < work->open; i++)
            for (int j = 0; j < RUN; j++)
                work->kernel[i][j] = by_offset[abs(xs[i] - xs[first + j])][abs(ys[i] - ys[first + j])];
        for (int i = 0; i < work->open && zone_share > 0; i++)
            for (int j = 0; j < RUN; j++)
                work->kernel[i][j] -= zone_share * powf(fabsf(radii[i] - radii[first + j]), 5.0f / 3);
        for (struct cosine *four = work->cosine; four < work->cosine + work->cosines; four += 4) {
            octet sums[4][2] = { 0 };
            for (int i = 0; i < work->open; i++) {
                const octet low = *(const octet *)work->kernel[i], high = *(const octet *)&work->kernel[i][RUN / 2];
#pragma GCC unroll 4
                for (int k = 0; k < 4; k++) {
                    sums[k][0] += four[k].weighed[i] * low;
                    sums[k][1] += four[k].weighed[i] * high;
                }
            }
            for (int k = 0; k < 4; k++)
                memcpy(four[k].covariance + first, sums[k], sizeof sums[k]);
        }
    }
}

/* Leaves the columns of L in the tables, by the workspace's order of points. */
PD_VECTORISED static void factorise(struct workspace *work, struct pd_tail *tail)
{
    const size_t open = (size_t)work->open, points = (size_t)work->side * (size_t)work->side;
    struct cosine *const end = work->cosine + work->cosines;
    for (struct cosine *cosine = work->cosine; cosine < end; cosine++)
        cosine->variance = dot(cosine->weighed, cosine->covariance, open);
    float first_pivot = 0;
    for (int k = 0; k < tail->count; k++) {
        struct cosine *pivot = work->cosine;
        for (struct cosine *cosine = work->cosine; cosine < end; cosine++)
            pivot = cosine->variance > pivot->variance ? cosine : pivot;
        first_pivot = k ? first_pivot : pivot->variance;
        if (!(pivot->variance > MIN_PIVOT_SHARE * first_pivot))
            return;
        float *mode = tail->tables + (size_t)k * points;
        const float scale = 1 / sqrtf(pivot->variance);
        subtract(mode, -scale, pivot->covariance, points);
        for (int earlier = 0; earlier < k; earlier++)
            subtract(mode, scale * pivot->factor[earlier], tail->tables + (size_t)earlier * points, points);
        for (struct cosine *cosine = work->cosine; cosine < end; cosine++) {
            cosine->factor[k] = dot(cosine->weighed, mode, open);
            cosine->variance -= cosine->factor[k] * cosine->factor[k];
        }
        pivot->variance = 0;
    }
}

/* Scales the modes to unit RMS, and puts the tables in the grid's order. A mode that the pupil has no room for stays
 * zero. */
PD_VECTORISED static void normalise(struct workspace *work, struct pd_planes reported, struct pd_tail *tail)
{
    const size_t open = (size_t)work->open, points = (size_t)work->side * (size_t)work->side;
    const struct pd_planes modes = { work->cosine->covariance, tail->count, open,
                                     sizeof(struct cosine) / sizeof(float) };
    for (int k = 0; k < tail->count; k++)
        memcpy(plane_of(modes, k), tail->tables + (size_t)k * points, open * sizeof(float));
    project_out(tail, reported, work->intensity, modes);

    const float power = sum_of(work->intensity, open);
    float rms[PD_MAX_TAIL] = { 0 }, total = 0;
    for (int k = 0; k < tail->count; k++) {
        weigh(plane_of(modes, k), work->intensity, open, work->scratch);
        rms[k] = sqrtf(fmaxf(dot(work->scratch, plane_of(modes, k), open) / power, FLT_MIN));
        total += rms[k] * rms[k];
        for (int j = 0; j < k; j++)
            tail->overlaps[overlaps_before(k) + (size_t)j] =
                dot(work->scratch, plane_of(modes, j), open) / power / rms[k] / rms[j];
        float *table = tail->tables + (size_t)k * points;
        memcpy(work->scratch, table, points * sizeof *table);
        for (size_t i = 0; i < points; i++)
            table[work->places[i]] = work->scratch[i] / rms[k];
    }
    for (int k = 0; k < tail->count; k++)
        tail->variance_shares[k] = fmaxf(rms[k] * rms[k] / total, FLT_EPSILON);
}

enum pd_status pd_tail_init(struct pd_tail *tail, const struct pd_pupil *pupil, const struct pd_fitted_modes *basis,
                            int count, struct pd_error *err)
{
    *tail = (struct pd_tail){ .count = count,
                              .side = basis->last_mode + count > MAX_MODES_ON_MIN_SIDE ? MAX_SIDE : MIN_SIDE };
    if (count == 0)
        return PD_OK;
    const int cosines = 4 * (int)ceil(COSINES_PER_MODE * (basis->last_mode + count) / 4);
    struct workspace *work = calloc(1, sizeof *work + (size_t)cosines * sizeof *work->cosine);
    tail->tables = calloc((size_t)count * (size_t)tail->side * (size_t)tail->side, sizeof(float));
    tail->overlaps = pd_aligned_zeros(overlaps_before(count), sizeof(float));
    const size_t fitted = (size_t)basis->last_mode, rows = fitted + (size_t)cosines;
    tail->runs = calloc(rows + PD_GRAM_SPARE_RUNS, sizeof *tail->runs);
    tail->products = calloc(rows * (rows + 1) / 2, sizeof(double));
    tail->factor = calloc(fitted * fitted, sizeof(double));
    if (!work || !tail->tables || !tail->overlaps || !tail->runs || !tail->products || !tail->factor) {
        free(work);
        return pd_fail(err, PD_ERR_NOMEM, "no memory for %d tail modes", count);
    }
    work->side = tail->side;
    work->cosines = cosines;
    sample_pupil(work, pupil, basis);
    const struct pd_planes reported = { work->reported[0], basis->last_mode - 1, (size_t)work->open, MAX_POINTS };
    sample_cosines(work, reported, tail);
    apply_covariance(work,
                     pupil->settings->object == PD_OBJECT_POINT ? ZONE_SHARE * (float)pd_ring_obscuration(pupil) : 0);
    factorise(work, tail);
    normalise(work, reported, tail);
    free(work);
    return PD_OK;
}

void pd_tail_free(struct pd_tail *tail)
{
    free(tail->tables);
    free(tail->overlaps);
    free(tail->runs);
    free(tail->products);
    free(tail->factor);
    *tail = (struct pd_tail){ 0 };
}

/* Catmull and Rom's cubic. */
struct taps {
    int first;
    float weights[4];
};

static struct taps taps_at(int side, double position)
{
    const double place = fmin(fmax(position + centre_of(side), 1), side - 2.001);
    const float t = (float)(place - floor(place));
    return (struct taps){ (int)place - 1,
                          { t * (t * (1 - t / 2) - 0.5f), 1 + t * t * (1.5f * t - 2.5f),
                            t * (t * (2 - 1.5f * t) + 0.5f), t * t * (t - 1) / 2 } };
}

PD_VECTORISED void pd_tail_sample(const struct pd_tail *tail, double radius_px, int side, const float *amplitude,
                                  struct pd_planes reported, struct pd_planes modes, float *scratch)
{
    struct taps taps[PD_MAX_FRAME_PX];
    for (int i = 0, half = side / 2; i < side; i++)
        taps[i] = taps_at(tail->side, (i - half) * radius_of(tail->side) / radius_px);
    for (int k = 0; k < tail->count; k++) {
        float *plane = plane_of(modes, k);
        for (int x = 0; x < side; x++) {
            float line[MAX_SIDE] = { 0 };
            for (int i = 0; i < 4; i++)
                subtract(line, -taps[x].weights[i],
                         tail->tables + (ptrdiff_t)(k * tail->side + taps[x].first + i) * tail->side,
                         (size_t)tail->side);
            for (int y = 0; y < side; y++) {
                const float *near = line + taps[y].first, *weights = taps[y].weights;
                plane[x * side + y] =
                    weights[0] * near[0] + weights[1] * near[1] + weights[2] * near[2] + weights[3] * near[3];
            }
        }
    }
    project_out(tail, reported, amplitude, modes);
    const float area = sum_of(amplitude, modes.length);
    for (int k = 0; k < tail->count; k++) { /* interpolation damps the last modes by a tenth */
        float *plane = plane_of(modes, k);
        weigh(plane, amplitude, modes.length, scratch);
        const float scale = 1 / sqrtf(fmaxf(dot(scratch, plane, modes.length) / area, MIN_PIVOT_SHARE));
        for (size_t i = 0; i < modes.length; i++)
            plane[i] *= scale;
    }
}

PD_VECTORISED void pd_tail_overlap(const struct pd_tail *tail, const float *coefficients, int count,
                                   float *restrict overlap)
{
    if (count <= 0)
        return;
    octet values[PD_MAX_TAIL / 8 + 1], sums[PD_MAX_TAIL / 8 + 1];
    values[count / 8] = (octet){ 0 };
    memcpy(values, coefficients, (size_t)count * sizeof *coefficients);
    memset(sums, 0, (size_t)(count / 8 + 1) * sizeof *sums);
    for (int k = 0; k < count; k++) {
        const octet *row = (const octet *)(tail->overlaps + overlaps_before(k));
        octet sum = { 0 };
        for (int i = 0; i <= k / 8; i++) {
            sum += row[i] * values[i];
            sums[i] += row[i] * coefficients[k];
        }
        overlap[k] = lane_sum(&sum);
    }
    for (int k = 0; k < count; k++)
        overlap[k] += ((const float *)sums)[k];
}

float pd_tail_rms(const struct pd_tail *tail, const float *coefficients, int count)
{
    float overlap[PD_MAX_TAIL], variance = 0;
    pd_tail_overlap(tail, coefficients, count, overlap);
    for (int k = 0; k < count; k++)
        variance += coefficients[k] * (coefficients[k] + overlap[k]);
    return sqrtf(fmaxf(variance, 0));
}
