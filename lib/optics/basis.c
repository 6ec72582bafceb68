/* Zernike modes, the planes of a cube, or segments with Zernike modes beside them.
 *
 * A cube's planes are scaled to unit RMS without piston, tip and tilt, unless they are a mirror's influence functions.
 * Their inner products with 1, x and y are summed over the pupil, weighted by its light. */
#include "lib/optics/basis.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/math/numerics.h"
#include "lib/optics/zernike.h"

#define GRID_RADIUS PD_BASIS_GRID_RADIUS
#define GRID_REACH (GRID_RADIUS + 1)
#define EDGE_STEP 0.1 /* of amplitude, between neighbours */
#define EDGE_PARTS 4
#define RIGID 3                   /* piston, tip and tilt */
#define MAX_UNCOVERED_SHARE 0.002 /* of the pupil's light */
/* A measured tip or tilt has noise of about this share, which would be all that is left to fit. */
#define MIN_SHARE_OF_TILT 0.02
#define MIN_SHARE_OF_PISTON 1e-5 /* below this, a shape is float32's rounding */
#define MIN_MAPPED_AMPLITUDE 0.25

typedef double amplitudes[2 * GRID_REACH + 1];

/* A sample on an edge has the light of its open share, which is more than its mean amplitude squared. */
static double light_in_sample(const struct pd_pupil *pupil, amplitudes *amplitude, int x, int y)
{
    const int column = x + GRID_REACH, row = y + GRID_REACH;
    const double mean = amplitude[row][column], first = (1 - EDGE_PARTS) / 2.0;
    double step = 0;
    for (int side = -1; side <= 1; side += 2)
        step = fmax(step, fmax(fabs(amplitude[row + side][column] - mean), fabs(amplitude[row][column + side] - mean)));
    if (mean == 0 || step < EDGE_STEP)
        return mean * mean;
    double light = 0;
    for (int j = 0; j < EDGE_PARTS; j++)
        for (int i = 0; i < EDGE_PARTS; i++)
            light += pow(pd_pupil_amplitude(pupil, EDGE_PARTS * GRID_RADIUS, EDGE_PARTS * x + first + i,
                                            EDGE_PARTS * y + first + j),
                         2);
    return light / (EDGE_PARTS * EDGE_PARTS);
}

enum pd_status pd_basis_integrate(const struct pd_pupil *pupil,
                                  void (*add)(void *sums, double light, double x, double y), void *sums,
                                  struct pd_error *err)
{
    amplitudes *amplitude = calloc(2 * GRID_REACH + 1, sizeof *amplitude);
    if (!amplitude)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for the basis");
    for (int y = -GRID_REACH; y <= GRID_REACH; y++)
        for (int x = -GRID_REACH; x <= GRID_REACH; x++)
            amplitude[y + GRID_REACH][x + GRID_REACH] = pd_pupil_amplitude(pupil, GRID_RADIUS, x, y);
    for (int y = -GRID_RADIUS; y <= GRID_RADIUS; y++) {
        for (int x = -GRID_RADIUS; x <= GRID_RADIUS; x++) {
            const double light = light_in_sample(pupil, amplitude, x, y);
            if (light > 0)
                add(sums, light, (double)x / GRID_RADIUS, (double)y / GRID_RADIUS);
        }
    }
    free(amplitude);
    return PD_OK;
}

struct survey {
    const struct pd_basis_table *basis;
    double uncovered;
    double rigid[RIGID][RIGID];
    double by_rigid[PD_MAX_BASIS_PLANES][RIGID], squares[PD_MAX_BASIS_PLANES];
};

static void add_to_survey(void *sums, double light, double x, double y)
{
    struct survey *survey = sums;
    const double rigid[RIGID] = { 1, x, y };
    double values[PD_MAX_MODE + 1];
    survey->uncovered += pd_basis_values(survey->basis, x, y, 1.0 / GRID_RADIUS, values) ? 0 : light;
    for (int i = 0; i < RIGID; i++)
        for (int j = 0; j < RIGID; j++)
            survey->rigid[i][j] += light * rigid[i] * rigid[j];
    for (int plane = 0; plane < survey->basis->cube.plane_count; plane++) {
        const double value = values[PD_FIRST_BASIS_MODE + plane];
        survey->squares[plane] += light * value * value;
        for (int i = 0; i < RIGID; i++)
            survey->by_rigid[plane][i] += light * value * rigid[i];
    }
}

static void normalise(struct pd_basis_table *basis, struct survey *survey)
{
    const double light = survey->rigid[0][0];
    double factor[RIGID * RIGID];
    memcpy(factor, survey->rigid, sizeof factor);
    pd_cholesky(factor, RIGID, 0);
    for (int plane = 0; plane < basis->cube.plane_count; plane++) {
        const double *products = survey->by_rigid[plane];
        double fit[RIGID] = { products[0], products[1], products[2] };
        pd_cholesky_solve(factor, RIGID, fit);
        const double piston = products[0] * products[0] / light;
        const double rigid = fit[0] * products[0] + fit[1] * products[1] + fit[2] * products[2];
        const double shape = survey->squares[plane] - rigid;
        const bool has_shape =
            shape > pow(MIN_SHARE_OF_TILT, 2) * fabs(rigid - piston) && shape > pow(MIN_SHARE_OF_PISTON, 2) * piston;
        basis->planes[plane] = (struct pd_basis_plane){ has_shape ? sqrt(light / shape) : 0, fit[0], fit[1], fit[2] };
    }
}

static enum pd_status take_cube(struct pd_basis_table *basis, const struct pd_pupil *pupil, struct pd_error *err)
{
    const double influence_nm = pupil->settings->influence_nm;
    if (!isfinite(influence_nm))
        return pd_fail(err, PD_ERR_CONFIG, "influence_nm is %g; expected the path in nm for a value of 1",
                       influence_nm);
    PD_TRY(pd_cube_init(&basis->cube, pupil, err));
    basis->is_commands = influence_nm != 0;
    for (int plane = 0; plane < basis->cube.plane_count; plane++)
        basis->planes[plane].factor = basis->is_commands ? influence_nm : 1;
    return PD_OK;
}

static enum pd_status take_segments(struct pd_basis_table *basis, const struct pd_pupil *pupil, struct pd_error *err)
{
    if (basis->cube.side_px)
        return pd_fail(err, PD_ERR_CONFIG, "both segments and a cube of modes are given; keep one");
    PD_TRY(pd_segments_init(&basis->segments, pupil->settings, err));
    const int last = PD_FIRST_BASIS_MODE - 1 + pd_segments_mode_count(&basis->segments);
    if (basis->last_mode < last || basis->last_mode > PD_MAX_MODE)
        return pd_fail(err, PD_ERR_CONFIG, "last_mode is %d, but the segments' modes end at %d; expected that to %d",
                       basis->last_mode, last, PD_MAX_MODE);
    return PD_OK;
}

enum pd_status pd_basis_init(struct pd_basis_table *basis, const struct pd_pupil *pupil, struct pd_error *err)
{
    const struct pd_settings *settings = pupil->settings;
    *basis = (struct pd_basis_table){ .last_mode = settings->last_mode };
    if (settings->basis.planes || settings->basis.side_px || settings->basis.plane_count)
        PD_TRY(take_cube(basis, pupil, err));
    if (settings->segments.labels || settings->segments.side_px)
        PD_TRY(take_segments(basis, pupil, err));
    if (pd_basis_is_zernike(basis))
        return PD_OK;

    struct survey survey = { .basis = basis };
    PD_TRY(pd_basis_integrate(pupil, add_to_survey, &survey, err));
    const double uncovered = survey.uncovered / survey.rigid[0][0];
    if (uncovered > MAX_UNCOVERED_SHARE && basis->segments.side_px)
        return pd_fail(err, PD_ERR_CONFIG,
                       "the segments do not cover the pupil: %.1f%% of the light falls well outside them; number every "
                       "open part, from 1, in an image that lies as the pupil's does",
                       100 * uncovered);
    if (uncovered > MAX_UNCOVERED_SHARE)
        return pd_fail(err, PD_ERR_CONFIG,
                       "the basis does not cover the pupil: %.1f%% of the light falls well outside the pixels where "
                       "any plane has a value; crop the cube so that the pupil spans its width, take more planes, or "
                       "give the obscuration or pupil image that it was made for",
                       100 * uncovered);
    if (!basis->is_commands)
        normalise(basis, &survey);
    return PD_OK;
}

void pd_basis_free(struct pd_basis_table *basis)
{
    pd_cube_free(&basis->cube);
    pd_segments_free(&basis->segments);
}

bool pd_basis_values(const struct pd_basis_table *basis, double x, double y, double width,
                     double values[PD_MAX_MODE + 1])
{
    const int own = basis->cube.plane_count + pd_segments_mode_count(&basis->segments);
    double *modes = values + PD_FIRST_BASIS_MODE;
    pd_zernike_values(basis->last_mode - own, x, y, values);
    if (basis->segments.side_px) {
        memmove(modes + own, modes, (size_t)(basis->last_mode - own - PD_FIRST_BASIS_MODE + 1) * sizeof *modes);
        const struct pd_cover cover = pd_segments_cover(&basis->segments, x, y, width);
        pd_segments_values(&basis->segments, &cover, modes);
        return cover.count > 0;
    }
    const bool is_covered = !own || pd_cube_values(&basis->cube, x, y, modes);
    for (int i = 0; i < own; i++) {
        const struct pd_basis_plane *plane = &basis->planes[i];
        modes[i] = plane->factor * (modes[i] - plane->piston - plane->tip * x - plane->tilt * y);
    }
    return is_covered;
}

enum pd_status pd_basis_map(const struct pd_settings *settings, uint16_t modes[PD_BASIS_MAP_PX][PD_BASIS_MAP_PX],
                            struct pd_error *err)
{
    const double radius_px = PD_BASIS_MAP_PX / 2.0;
    struct pd_pupil pupil;
    struct pd_basis_table basis;
    PD_TRY(pd_pupil_init(&pupil, settings, err));
    const enum pd_status status = pd_basis_init(&basis, &pupil, err);
    for (int i = 0; i < PD_BASIS_MAP_PX * PD_BASIS_MAP_PX && status == PD_OK; i++) {
        const int column = i % PD_BASIS_MAP_PX, row = i / PD_BASIS_MAP_PX;
        const double x_px = column + 0.5 - radius_px, y_px = row + 0.5 - radius_px;
        double values[PD_MAX_MODE + 1];
        pd_basis_values(&basis, x_px / radius_px, y_px / radius_px, 1 / radius_px, values);
        int most = PD_FIRST_BASIS_MODE;
        for (int k = 0; k < basis.cube.plane_count + basis.segments.count; k++)
            most = fabs(values[PD_FIRST_BASIS_MODE + k]) > fabs(values[most]) ? PD_FIRST_BASIS_MODE + k : most;
        modes[row][column] =
            (uint16_t)(pd_pupil_amplitude(&pupil, radius_px, x_px, y_px) > MIN_MAPPED_AMPLITUDE ? most : 0);
    }
    pd_basis_free(&basis);
    return status;
}
