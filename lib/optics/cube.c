/* A pixel is on the mirror if the planes in use are all finite there and some plane of the cube is not zero. No other
 * pixel's value has any part in a result.
 *
 * Method: well inside the mirror, cubic interpolation of 4 x 4 pixels. Near its edge and past it, a quadratic that is
 * fitted to the nearby pixels on the mirror. Either way a value is a weighted sum of pixels, and one set of weights
 * serves every plane. */
#include "lib/optics/cube.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FIT_REACH 3 /* strides each way */
#define MAX_TAPS ((2 * FIT_REACH + 1) * (2 * FIT_REACH + 1))
#define FIT_TERMS 6
#define FIT_RIDGE 1e-3 /* holds the terms that a sliver of mirror leaves open */
#define SEARCH_DIRECTIONS 16

struct stencil {
    int count;
    int indices[MAX_TAPS];
    double weights[MAX_TAPS];
};

struct pixel {
    int column, row;
};

static bool on_mirror(const struct pd_cube *cube, int column, int row)
{
    return column >= 0 && column < cube->side_px && row >= 0 && row < cube->side_px &&
           cube->on_mirror[row * cube->side_px + column];
}

/* Lagrange's weight for node `node` of -1, 0, 1, 2. */
static double cubic_weight(int node, double place)
{
    double weight = 1;
    for (int other = -1; other <= 2; other++)
        if (other != node)
            weight *= (place - other) / (node - other);
    return weight;
}

static bool cubic_stencil(const struct pd_cube *cube, double column, double row, struct stencil *stencil)
{
    const int left = (int)floor(column), top = (int)floor(row);
    double along[4];
    for (int i = -1; i <= 2; i++)
        along[i + 1] = cubic_weight(i, column - left);
    stencil->count = 0;
    for (int j = -1; j <= 2; j++) {
        const double across = cubic_weight(j, row - top);
        for (int i = -1; i <= 2; i++) {
            if (!on_mirror(cube, left + i, top + j))
                return false;
            stencil->indices[stencil->count] = (top + j) * cube->side_px + left + i;
            stencil->weights[stencil->count++] = along[i + 1] * across;
        }
    }
    return true;
}

/* Looks round ever wider circles, and returns the radius of the first that meets the mirror. */
static double find_mirror(const struct pd_cube *cube, double column, double row, struct pixel *found)
{
    for (int radius_px = 0; radius_px < cube->side_px; radius_px += 1 + radius_px / 8) {
        for (int direction = 0; direction < (radius_px ? SEARCH_DIRECTIONS : 1); direction++) {
            const double angle_rad = 2 * M_PI * direction / SEARCH_DIRECTIONS;
            *found = (struct pixel){ (int)rint(column + radius_px * cos(angle_rad)),
                                     (int)rint(row + radius_px * sin(angle_rad)) };
            if (on_mirror(cube, found->column, found->row))
                return radius_px;
        }
    }
    return INFINITY;
}

/* Gauss-Jordan on a positive definite system, whose last column is the right side and becomes the solution. */
static void solve(double system[FIT_TERMS][FIT_TERMS + 1])
{
    for (int pivot = 0; pivot < FIT_TERMS; pivot++) {
        for (int k = FIT_TERMS; k >= pivot; k--)
            system[pivot][k] /= system[pivot][pivot];
        for (int other = 0; other < FIT_TERMS; other++)
            for (int k = FIT_TERMS; other != pivot && k >= pivot; k--)
                system[other][k] -= system[other][pivot] * system[pivot][k];
    }
}

static void quadratic_terms(double u, double v, double terms[FIT_TERMS])
{
    memcpy(terms, (double[FIT_TERMS]){ 1, u, v, u * u, u * v, v * v }, FIT_TERMS * sizeof *terms);
}

/* With the terms t at each pixel and w its weight in the fit, a pixel's share is w t . (sum of w t t')^-1 t(point). */
static void fitted_stencil(const struct pd_cube *cube, struct pixel anchor, int stride_px, double column, double row,
                           struct stencil *stencil)
{
    double terms[MAX_TAPS][FIT_TERMS], system[FIT_TERMS][FIT_TERMS + 1] = { 0 }, wanted[FIT_TERMS];
    stencil->count = 0;
    for (int j = -FIT_REACH; j <= FIT_REACH; j++) {
        for (int i = -FIT_REACH; i <= FIT_REACH; i++) {
            const struct pixel pixel = { anchor.column + i * stride_px, anchor.row + j * stride_px };
            if (!on_mirror(cube, pixel.column, pixel.row))
                continue;
            const int tap = stencil->count++;
            stencil->indices[tap] = pixel.row * cube->side_px + pixel.column;
            stencil->weights[tap] = exp(-0.5 * (i * i + j * j));
            quadratic_terms(i, j, terms[tap]);
            for (int a = 0; a < FIT_TERMS; a++)
                for (int b = 0; b < FIT_TERMS; b++)
                    system[a][b] += stencil->weights[tap] * terms[tap][a] * terms[tap][b];
        }
    }
    quadratic_terms((column - anchor.column) / stride_px, (row - anchor.row) / stride_px, wanted);
    for (int a = 0; a < FIT_TERMS; a++) {
        system[a][a] += a > 0 ? FIT_RIDGE : 0;
        system[a][FIT_TERMS] = wanted[a];
    }
    solve(system);
    for (int tap = 0; tap < stencil->count; tap++) {
        double share = 0;
        for (int a = 0; a < FIT_TERMS; a++)
            share += terms[tap][a] * system[a][FIT_TERMS];
        stencil->weights[tap] *= share;
    }
}

bool pd_cube_values(const struct pd_cube *cube, double x, double y, double *values)
{
    struct stencil stencil;
    double column, row, off_px = 0;
    pd_pupil_axes_place(&cube->axes, x, y, &column, &row);
    if (!cubic_stencil(cube, column, row, &stencil)) {
        struct pixel anchor = { 0 };
        off_px = find_mirror(cube, column, row, &anchor);
        stencil.count = 0;
        /* The fit widens with the distance that it must carry, so that a measured cube's noise is not magnified. */
        if (isfinite(off_px))
            fitted_stencil(cube, anchor, (int)fmax(off_px, 1), column, row, &stencil);
    }
    memset(values, 0, (size_t)cube->plane_count * sizeof *values);
    for (int tap = 0; tap < stencil.count; tap++) {
        const float *pixel = cube->pixels + (size_t)stencil.indices[tap] * (size_t)cube->plane_count;
        for (int plane = 0; plane < cube->plane_count; plane++)
            values[plane] += stencil.weights[tap] * pixel[plane];
    }
    return off_px <= pd_rim_margin_px(cube->side_px);
}

enum pd_status pd_cube_check_side(int side_px, struct pd_error *err)
{
    if (side_px < PD_MIN_BASIS_PX || side_px > PD_MAX_BASIS_PX)
        return pd_fail(err, PD_ERR_CONFIG, "the basis has planes of %d px a side; resample them to between %d and %d",
                       side_px, PD_MIN_BASIS_PX, PD_MAX_BASIS_PX);
    return PD_OK;
}

static enum pd_status check_sizes(const struct pd_basis_cube *given, int last_mode, struct pd_error *err)
{
    if (!given->planes || given->plane_count < 1)
        return pd_fail(err, PD_ERR_CONFIG, "the basis has no planes");
    PD_TRY(pd_cube_check_side(given->side_px, err));
    if (last_mode < PD_FIRST_BASIS_MODE || last_mode > PD_MAX_MODE)
        return pd_fail(err, PD_ERR_CONFIG, "last_mode is %d; expected %d to %d", last_mode, PD_FIRST_BASIS_MODE,
                       PD_MAX_MODE);
    if (last_mode - PD_FIRST_BASIS_MODE >= given->plane_count)
        return pd_fail(err, PD_ERR_CONFIG,
                       "last_mode is %d, but the basis has only modes %d to %d, one for each plane; lower last_mode, "
                       "or widen estimator.basis_planes",
                       last_mode, PD_FIRST_BASIS_MODE, PD_FIRST_BASIS_MODE + given->plane_count - 1);
    return PD_OK;
}

/* Whether a pixel, and the margin round it, are all open in the pupil. */
static bool well_inside(const struct pd_cube *cube, const struct pd_pupil *pupil, int column, int row)
{
    static const int steps[][2] = { { 0, 0 }, { 1, 0 },  { -1, 0 }, { 0, 1 },  { 0, -1 },
                                    { 1, 1 }, { 1, -1 }, { -1, 1 }, { -1, -1 } };
    const double radius_px = cube->side_px / 2.0, margin_px = pd_rim_margin_px(cube->side_px);
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        double x, y;
        pd_pupil_axes_point(&cube->axes, column + steps[i][0] * margin_px, row + steps[i][1] * margin_px, &x, &y);
        if (pd_pupil_amplitude(pupil, radius_px, x * radius_px, y * radius_px) < 0.5)
            return false;
    }
    return true;
}

static enum pd_status take_pixel(struct pd_cube *cube, const struct pd_pupil *pupil, int pixel, struct pd_error *err)
{
    const struct pd_basis_cube *given = &pupil->settings->basis;
    const int column = pixel % cube->side_px, row = pixel / cube->side_px;
    const size_t area = (size_t)cube->side_px * (size_t)cube->side_px;
    bool moves = false;
    for (int plane = 0; plane < cube->plane_count; plane++) {
        const float value = given->planes[(size_t)plane * area + (size_t)pixel];
        if (!isfinite(value) && well_inside(cube, pupil, column, row))
            return pd_fail(err, PD_ERR_CONFIG,
                           "plane %d of those in use (from 1; mode %d) is %s inside the pupil, at column %d, row "
                           "%d (from 0); fill the gap, crop the cube to the pupil, or choose planes without it with "
                           "estimator.basis_planes = [first, last]",
                           plane + 1, PD_FIRST_BASIS_MODE + plane, isnan(value) ? "NaN" : "infinite", column, row);
        if (!isfinite(value))
            return PD_OK;
        cube->pixels[(size_t)pixel * (size_t)cube->plane_count + (size_t)plane] = value;
        moves |= value != 0;
    }
    for (int plane = cube->plane_count; plane < given->plane_count && plane < PD_MAX_BASIS_PLANES && !moves; plane++) {
        const float value = given->planes[(size_t)plane * area + (size_t)pixel];
        moves = value != 0 && isfinite(value);
    }
    cube->on_mirror[pixel] = moves;
    return PD_OK;
}

enum pd_status pd_cube_init(struct pd_cube *cube, const struct pd_pupil *pupil, struct pd_error *err)
{
    const struct pd_settings *settings = pupil->settings;
    *cube = (struct pd_cube){ 0 };
    PD_TRY(check_sizes(&settings->basis, settings->last_mode, err));
    const int side_px = settings->basis.side_px, plane_count = settings->last_mode - PD_FIRST_BASIS_MODE + 1;
    const size_t area = (size_t)side_px * (size_t)side_px;
    *cube = (struct pd_cube){ side_px, plane_count, pd_pupil_axes_of(&settings->pupil, side_px),
                              calloc(area * (size_t)plane_count, sizeof(float)), calloc(area, sizeof(bool)) };
    if (!cube->pixels || !cube->on_mirror)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a basis of %d planes of %d px a side", plane_count, side_px);
    for (int pixel = 0; pixel < side_px * side_px; pixel++)
        PD_TRY(take_pixel(cube, pupil, pixel, err));
    return PD_OK;
}

void pd_cube_free(struct pd_cube *cube)
{
    free(cube->pixels);
    free(cube->on_mirror);
    *cube = (struct pd_cube){ 0 };
}
