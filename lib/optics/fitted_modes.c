/* Segments, actuators and a file's planes may overlap, repeat each other, or lie in the dark. The estimator's gates,
 * steps and prior want modes of unit RMS that do none of that.
 *
 * Method: G holds the modes' inner products over the pupil's light, less piston, tip and tilt, in units in which the
 * prior is the same for each. Cholesky's factorisation with pivoting gives G = L L', and stops at the combinations that
 * make next to no wavefront. Coefficients c then make the wavefront a = L' c in orthonormal modes, and c = L (L'L)^-1 a
 * is the likeliest that do. The rest of c stays at the prior's mean, so a loop cannot drive it. */
#include "lib/optics/fitted_modes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/math/numerics.h"
#include "kernels/math/simd.h"
#include "lib/optics/zernike.h"

#define RIGID 3 /* piston, Z2 and Z3 */
#define TILTS (PD_FIRST_BASIS_MODE - PD_FIRST_MODE)
/* A search frees the low orders first, so the first fitted modes are made like these many Zernike modes, from Z4 on. */
#define GUIDES 33
#define MIN_GUIDE_RMS 0.3
/* A combination is fitted if it makes this share of what a typical mode does. A measured plane has noise of about the
 * first. An actuator's stroke is dear, and a weaker one would be driven far by what the mirror cannot correct. */
#define MIN_SHARE 0.02
#define MIN_ACTUATOR_SHARE 0.1
#define MAX_UNSEEN_SHARE 0.9

/* Terms are piston, Z2, Z3, the basis's modes from 4 on, and the guides. */
struct workspace {
    const struct pd_basis_table *basis;
    int modes, guides, terms, rank;
    double scales[PD_MAX_BASIS_PLANES];       /* each mode's coefficient, for a unit of the prior */
    double rigid[RIGID][PD_MAX_BASIS_PLANES]; /* each mode's least-squares fit by those */
    double *products;                         /* [term][term], the lower triangle */
    double *factor, *inverse;                 /* L' as [rank][modes + guides], and (L'L)^-1 L' as [mode][rank] */
};

PD_VECTORISED static void add_products(void *sums, double light, double x, double y)
{
    struct workspace *work = sums;
    double values[1 + PD_MAX_MODE + GUIDES], guides[PD_MAX_MODE + 1], *terms = values + 1;
    pd_basis_values(work->basis, x, y, 1.0 / PD_BASIS_GRID_RADIUS, values);
    pd_zernike_values(PD_FIRST_BASIS_MODE - 1 + work->guides, x, y, guides);
    memcpy(terms + RIGID + work->modes, guides + PD_FIRST_BASIS_MODE, (size_t)work->guides * sizeof *guides);
    terms[0] = 1;
    for (int i = 0; i < work->terms; i++) {
        double *restrict row = work->products + (ptrdiff_t)i * work->terms;
        const double weighed = light * terms[i];
        if (weighed == 0)
            continue;
        for (int j = 0; j <= i; j++)
            row[j] += weighed * terms[j];
    }
}

/* Between modes or guides, from 0. */
static double *product(const struct workspace *work, int i, int j)
{
    return &work->products[(RIGID + (i > j ? i : j)) * work->terms + RIGID + (i > j ? j : i)];
}

/* Leaves the products as means over the light. */
static void remove_rigid(struct workspace *work)
{
    const ptrdiff_t pitch = work->terms;
    const double light = work->products[0];
    double factor[RIGID * RIGID];
    for (int i = 0; i < RIGID * RIGID; i++)
        factor[i] = work->products[i / RIGID * pitch + i % RIGID];
    pd_cholesky(factor, RIGID, 0);
    for (int i = 0; i < work->modes + work->guides; i++) {
        double fit[RIGID];
        memcpy(fit, work->products + (RIGID + i) * pitch, sizeof fit);
        pd_cholesky_solve(factor, RIGID, fit);
        for (int k = 0; k < RIGID && i < work->modes; k++)
            work->rigid[k][i] = fit[k];
        for (int j = 0; j <= i; j++) {
            const double *other = work->products + (RIGID + j) * pitch;
            *product(work, i, j) =
                (*product(work, i, j) - fit[0] * other[0] - fit[1] * other[1] - fit[2] * other[2]) / light;
        }
    }
}

/* All actuators share a scale, as all segments' modes do, which gives the strongest unit RMS. The others have that. */
static void apply_scales(struct workspace *work)
{
    const int shared = work->basis->is_commands ? work->modes : pd_segments_mode_count(&work->basis->segments);
    double strongest = 0;
    for (int i = 0; i < shared; i++)
        strongest = fmax(strongest, *product(work, i, i));
    for (int i = 0; i < work->modes; i++)
        work->scales[i] = i < shared && strongest > 0 ? 1 / sqrt(strongest) : 1;
    for (int i = 0; i < work->modes + work->guides; i++)
        for (int j = 0; j <= i && j < work->modes; j++)
            *product(work, i, j) *= (i < work->modes ? work->scales[i] : 1) * work->scales[j];
}

static double *factor_row(const struct workspace *work, int row)
{
    return work->factor + (ptrdiff_t)row * (work->modes + work->guides);
}

static void add_scaled(double *restrict to, double scale, const double *restrict values, int count)
{
    for (int i = 0; i < count; i++)
        to[i] += scale * values[i];
}

static double dot(const double *a, const double *b, int count)
{
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

/* The pivot is the first mode that is nearly the strongest, so an orthonormal basis is fitted as it stands. */
static void factorise(struct workspace *work)
{
    const int count = work->modes + work->guides;
    const double min_share = work->basis->is_commands ? MIN_ACTUATOR_SHARE : MIN_SHARE;
    double left[PD_MAX_BASIS_PLANES] = { 0 };
    for (int i = 0; i < work->modes; i++)
        left[i] = *product(work, i, i);
    for (work->rank = 0; work->rank < work->modes; work->rank++) {
        double largest = 0;
        for (int i = 0; i < work->modes; i++)
            largest = fmax(largest, left[i]);
        if (!(largest > min_share * min_share))
            return;
        int pivot = 0;
        while (!(left[pivot] >= largest / 2))
            pivot++;
        double *row = factor_row(work, work->rank);
        const double scale = 1 / sqrt(left[pivot]);
        for (int i = 0; i < count; i++)
            row[i] = scale * *product(work, i, pivot);
        for (int earlier = 0; earlier < work->rank; earlier++)
            add_scaled(row, -scale * factor_row(work, earlier)[pivot], factor_row(work, earlier), count);
        for (int i = 0; i < work->modes; i++)
            left[i] -= row[i] * row[i];
    }
}

/* Givens rotations gather into one fitted mode all that the later ones have of a guide. */
static void follow_guides(struct workspace *work)
{
    const int count = work->modes + work->guides;
    for (int guide = work->modes, done = 0; guide < count && done < work->rank; guide++) {
        double power = 0;
        for (int k = done; k < work->rank; k++)
            power += pow(factor_row(work, k)[guide], 2);
        if (power < MIN_GUIDE_RMS * MIN_GUIDE_RMS)
            continue;
        double *first = factor_row(work, done++);
        for (int k = done; k < work->rank; k++) {
            double *other = factor_row(work, k);
            const double angle_rad = atan2(other[guide], first[guide]), c = cos(angle_rad), s = sin(angle_rad);
            for (int i = 0; i < count; i++) {
                const double turned = c * first[i] + s * other[i];
                other[i] = c * other[i] - s * first[i];
                first[i] = turned;
            }
        }
    }
}

/* The products' memory is free by now. */
static void invert(struct workspace *work)
{
    const int rank = work->rank;
    double *normal = work->products;
    for (int i = 0; i < rank; i++)
        for (int j = 0; j <= i; j++)
            normal[i * rank + j] = dot(factor_row(work, i), factor_row(work, j), work->modes);
    pd_cholesky(normal, rank, 0);
    for (int j = 0; j < work->modes; j++) {
        double *column = work->inverse + (ptrdiff_t)j * rank;
        for (int i = 0; i < rank; i++)
            column[i] = factor_row(work, i)[j];
        pd_cholesky_solve(normal, rank, column);
    }
}

/* Coefficients are defined to be free of the combinations that make piston, tip or tilt alone, so those add no doubt.
 * They are what is not fitted of each mode's own piston, tip and tilt. */
static void find_unseen(const struct workspace *work, float *unseen, bool *is_hidden)
{
    const int modes = work->modes, rank = work->rank;
    double gauges[RIGID][PD_MAX_BASIS_PLANES] = { 0 }, made[PD_MAX_BASIS_PLANES];
    for (int k = 0; k < RIGID; k++) {
        double *gauge = gauges[k];
        for (int j = 0; j < modes; j++)
            gauge[j] = work->rigid[k][j] * work->scales[j];
        const double whole = dot(gauge, gauge, modes);
        for (int i = 0; i < rank; i++)
            made[i] = dot(factor_row(work, i), gauge, modes);
        for (int j = 0; j < modes; j++)
            gauge[j] -= dot(work->inverse + (ptrdiff_t)j * rank, made, rank);
        for (int earlier = 0; earlier < k; earlier++)
            add_scaled(gauge, -dot(gauge, gauges[earlier], modes), gauges[earlier], modes);
        const double left = dot(gauge, gauge, modes);
        for (int j = 0; j < modes; j++)
            gauge[j] *= left > fmax(whole / 4, MIN_SHARE * MIN_SHARE) ? 1 / sqrt(left) : 0;
    }
    for (int j = 0; j < modes; j++) {
        double share = 1;
        for (int i = 0; i < rank; i++)
            share -= work->inverse[j * rank + i] * factor_row(work, i)[j];
        for (int k = 0; k < RIGID; k++)
            share -= gauges[k][j] * gauges[k][j];
        unseen[j] = (float)(fmax(share, 0) * work->scales[j] * work->scales[j]);
        is_hidden[j] = share > MAX_UNSEEN_SHARE;
    }
}

static int basis_count(const struct pd_fitted_modes *modes)
{
    return modes->basis.last_mode - PD_FIRST_MODE + 1;
}

/* Segments that tilt can make a plane, as Z2 and Z3 do. Those take it, so that the segments' slopes average zero. */
static void level_segments(const struct pd_fitted_modes *modes, double *coefficients)
{
    const struct pd_segments *segments = &modes->basis.segments;
    for (int axis = 0; axis < TILTS && segments->has_tilts; axis++) {
        double *tilts = coefficients + (ptrdiff_t)(axis + 1) * segments->count, seen = 0, slope = 0, centre = 0;
        for (int k = 0; k < segments->count; k++) {
            const double weight = !modes->is_hidden[TILTS + k];
            seen += weight;
            slope += weight * tilts[k] * segments->segments[k].inverse_rms[axis];
            centre += weight * segments->segments[k].centre[axis];
        }
        for (int k = 0; k < segments->count; k++) {
            if (modes->is_hidden[TILTS + k])
                continue;
            tilts[k] -= slope / seen / segments->segments[k].inverse_rms[axis];
            coefficients[k] -= slope / seen * (segments->segments[k].centre[axis] - centre / seen);
        }
    }
}

static void write_matrices(const struct workspace *work, struct pd_fitted_modes *modes)
{
    const ptrdiff_t pitch = basis_count(modes);
    modes->last_mode = PD_FIRST_BASIS_MODE - 1 + work->rank;
    find_unseen(work, modes->unseen + TILTS, modes->is_hidden + TILTS);
    memcpy(modes->pistons + TILTS, work->rigid[0], (size_t)work->modes * sizeof *modes->pistons);
    for (int axis = 0; axis < TILTS; axis++) {
        modes->to_basis[axis * pitch + axis] = modes->to_fitted[axis * pitch + axis] = 1;
        for (int j = 0; j < work->modes; j++)
            modes->to_fitted[axis * pitch + TILTS + j] = (float)work->rigid[1 + axis][j];
    }
    for (int i = 0; i < work->rank; i++) {
        float *to_basis = modes->to_basis + (TILTS + i) * pitch, *to_fitted = modes->to_fitted + (TILTS + i) * pitch;
        double coefficients[PD_MAX_BASIS_PLANES] = { 0 };
        for (int j = 0; j < work->modes; j++)
            coefficients[j] = work->inverse[j * work->rank + i] * work->scales[j];
        level_segments(modes, coefficients);
        for (int j = 0; j < work->modes; j++) {
            to_basis[TILTS + j] = (float)coefficients[j];
            to_fitted[TILTS + j] = (float)(factor_row(work, i)[j] / work->scales[j]);
        }
        for (int axis = 0; axis < TILTS; axis++)
            to_basis[axis] = (float)-dot(coefficients, work->rigid[1 + axis], work->modes);
    }
}

static enum pd_status combine(struct workspace *work, const struct pd_pupil *pupil, struct pd_fitted_modes *modes,
                              struct pd_error *err)
{
    if (!work->products || !work->factor || !work->inverse || !modes->to_basis || !modes->to_fitted)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a basis of %d modes", work->modes);
    PD_TRY(pd_basis_integrate(pupil, add_products, work, err));
    remove_rigid(work);
    apply_scales(work);
    factorise(work);
    if (work->rank == 0)
        return pd_fail(
            err, PD_ERR_CONFIG,
            "over the pupil the basis has nothing but piston, tip and tilt; give modes that lie in the light");
    follow_guides(work);
    invert(work);
    write_matrices(work, modes);
    return PD_OK;
}

enum pd_status pd_fitted_modes_init(struct pd_fitted_modes *modes, const struct pd_pupil *pupil, struct pd_error *err)
{
    *modes = (struct pd_fitted_modes){ .last_mode = pupil->settings->last_mode };
    const struct pd_basis_table *basis = &modes->basis;
    PD_TRY(pd_basis_init(&modes->basis, pupil, err));
    if (pd_basis_is_zernike(basis))
        return PD_OK;
    /* A file's planes come in its maker's order. */
    struct workspace work = { .basis = basis,
                              .modes = basis->last_mode - PD_FIRST_BASIS_MODE + 1,
                              .guides = basis->is_commands || basis->segments.side_px ? GUIDES : 0 };
    work.terms = RIGID + work.modes + work.guides;
    const size_t square = (size_t)work.terms * (size_t)work.terms;
    work.products = calloc(square, sizeof(double));
    work.factor = calloc(square, sizeof(double));
    work.inverse = calloc(square, sizeof(double));
    modes->to_basis = calloc(square, sizeof(float));
    modes->to_fitted = calloc(square, sizeof(float));
    const enum pd_status status = combine(&work, pupil, modes, err);
    free(work.products);
    free(work.factor);
    free(work.inverse);
    return status;
}

void pd_fitted_modes_free(struct pd_fitted_modes *modes)
{
    pd_basis_free(&modes->basis);
    free(modes->to_basis);
    free(modes->to_fitted);
    modes->to_basis = modes->to_fitted = NULL;
}

PD_SHARED float row_times(const float *matrix, int row, int pitch, const float *vector, int count)
{
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int j = 0; j < count; j++)
        sum += matrix[row * pitch + j] * vector[j];
    return sum;
}

PD_VECTORISED void pd_fitted_modes_values(const struct pd_fitted_modes *modes, double x, double y, double width,
                                          double values[PD_MAX_MODE + 1])
{
    pd_basis_values(&modes->basis, x, y, width, values);
    if (!modes->to_basis)
        return;
    const int count = basis_count(modes);
    float own[PD_MAX_MODE];
    for (int j = 0; j < count; j++)
        own[j] = (float)(values[PD_FIRST_MODE + j] - modes->pistons[j]);
    for (int mode = PD_FIRST_BASIS_MODE; mode <= modes->last_mode; mode++)
        values[mode] = row_times(modes->to_basis, mode - PD_FIRST_MODE, count, own, count);
}

void pd_fitted_modes_segment_slopes(const struct pd_fitted_modes *modes, float slopes[][2])
{
    const struct pd_segments *segments = &modes->basis.segments;
    for (int i = 0; segments->count > 0 && i <= modes->last_mode - PD_FIRST_BASIS_MODE; i++) {
        const float *coefficients = modes->to_basis + (ptrdiff_t)(TILTS + i) * basis_count(modes);
        memcpy(slopes[i], coefficients, sizeof slopes[i]);
    }
}

PD_VECTORISED void pd_modes_to_basis(const struct pd_fitted_modes *modes, const float *fitted_nm,
                                     float *restrict coefficients)
{
    const int count = basis_count(modes);
    for (int j = 0; j < count; j++)
        coefficients[j] = modes->to_basis ? 0 : fitted_nm[j];
    for (int i = 0; modes->to_basis && i <= modes->last_mode - PD_FIRST_MODE; i++)
        for (int j = 0; j < count; j++)
            coefficients[j] += fitted_nm[i] * modes->to_basis[i * count + j];
}

PD_VECTORISED void pd_modes_to_fitted(const struct pd_fitted_modes *modes, const float *coefficients, int count,
                                      float *fitted_nm)
{
    const int pitch = basis_count(modes);
    for (int i = 0; i <= modes->last_mode - PD_FIRST_MODE; i++)
        fitted_nm[i] = modes->to_fitted
                           ? row_times(modes->to_fitted, i, pitch, coefficients, count < pitch ? count : pitch)
                       : i < count ? coefficients[i]
                                   : 0;
}
