/* The peak of the band-passed cross-correlation on a coarse grid, refined by a parabola. */
#include "lib/estimator/shift.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/math/numerics.h"

/* Frequencies are weighted by rho^2 exp(-(rho / width)^2): the first factor stops the largest features from deciding
 * alone. The width stays under the first zero of the OTF that the diversity gives, which for `a` radians of defocus is
 * at 0.55 / a pupil radii. */
static double band_width_bins(const struct pd_problem *problem, const struct pd_leg *leg)
{
    const double *rms_nm = problem->diversity.rms_nm;
    const double diversity_rad =
        fmax(rms_nm[leg->channels[0]], rms_nm[leg->channels[1]]) / pd_problem_nm_per_rad(problem);
    return fmax(problem->optics.shape.radius_px * fmin(1 / 3.0, 0.4 / diversity_rad), 3);
}

/* The correlation is band-limited, so a coarse grid holds all of it. */
static int coarse_grid_px(const struct pd_problem *problem)
{
    int size = 32;
    for (int i = 0; i < problem->leg_count; i++)
        while (size < 5 * band_width_bins(problem, &problem->legs[i]))
            size *= 2;
    return size;
}

size_t pd_shift_scratch_floats(const struct pd_problem *problem)
{
    return (size_t)coarse_grid_px(problem) * (size_t)coarse_grid_px(problem);
}

/* Leaves the normalised cross-correlation in scratch[0], as [x][y]. */
static void correlate(struct pd_problem *problem, const struct pd_spectra *spectra, float width, struct pd_match *match)
{
    const struct pd_shape *shape = &problem->optics.shape;
    const int size = coarse_grid_px(problem), reach = size / 2 - 1 < shape->band_bins ? size / 2 - 1 : shape->band_bins;
    float *re = problem->scratch[0], *im = problem->scratch[1], bell[PD_MAX_FRAME_PX / 2];
    memset(re, 0, pd_shift_scratch_floats(problem) * sizeof *re);
    memset(im, 0, pd_shift_scratch_floats(problem) * sizeof *im);
    for (int k = 0; k <= reach; k++)
        bell[k] = expf(-(float)(k * k) / (width * width));

    /* Half the plane, counted twice, gives the same real part. */
    double total = 0, power[PD_CHANNELS] = { 0 };
    for (int kx = 0; kx <= reach; kx++) {
        for (int ky = -reach; ky <= reach; ky++) {
            const float weight = pd_band_multiplicity(kx) * (float)(kx * kx + ky * ky) * bell[kx] * bell[abs(ky)];
            const pd_complex d0 = spectra->bins[0][pd_band_index(shape, kx, ky)];
            const pd_complex d1 = spectra->bins[1][pd_band_index(shape, kx, ky)];
            const pd_complex cross = pd_scale(pd_mul(d1, pd_conj(d0)), weight);
            re[kx * size + pd_wrap(ky, size)] = cross.re;
            im[kx * size + pd_wrap(ky, size)] = cross.im;
            total += weight;
            power[0] += weight * pd_dot(d0, d0);
            power[1] += weight * pd_dot(d1, d1);
        }
    }
    pd_fft_2d(re, im, size, +1);
    const float norm = power[0] * power[1] > 0 ? (float)(1 / sqrt(power[0] * power[1])) : 0;
    for (int i = 0; i < size * size; i++)
        re[i] *= norm;
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        match->contrast[channel] = power[channel] / total / spectra->noise_power[channel];
}

/* The vertex of the parabola through three equally spaced values: returns its place, and adds its rise to *height. */
static double refine(double before, double middle, double after, double *height)
{
    const double curvature = 2 * middle - before - after;
    const double place = curvature > 0 ? fmax(-1, fmin(1, (after - before) / (2 * curvature))) : 0;
    *height += place * (after - before) / 4;
    return place;
}

/* Moves match->shift to the correlation's peak, and returns by how many pixels. */
static int move_to_peak(const struct pd_problem *problem, struct pd_match *match)
{
    const int size = coarse_grid_px(problem), limit_px = pd_shorter_side_px(&problem->optics.shape) / 4;
    const double step_px = (double)problem->optics.shape.padded_px / size;
    const int reach = (int)(limit_px / step_px);
#define AT(x, y) problem->scratch[0][pd_wrap(x, size) * size + pd_wrap(y, size)]
    int best_x = 0, best_y = 0;
    for (int x = -reach; x <= reach; x++) {
        for (int y = -reach; y <= reach; y++) {
            if (AT(x, y) > AT(best_x, best_y)) {
                best_x = x;
                best_y = y;
            }
        }
    }
    const double peak = match->correlation = AT(best_x, best_y);
    const double x = best_x + refine(AT(best_x - 1, best_y), peak, AT(best_x + 1, best_y), &match->correlation);
    const double y = best_y + refine(AT(best_x, best_y - 1), peak, AT(best_x, best_y + 1), &match->correlation);
#undef AT
    const struct pd_shift from = match->shift;
    match->shift.x_px = (int)fmax(-limit_px, fmin(limit_px, from.x_px + round(x * step_px)));
    match->shift.y_px = (int)fmax(-limit_px, fmin(limit_px, from.y_px + round(y * step_px)));
    return abs(match->shift.x_px - from.x_px) + abs(match->shift.y_px - from.y_px);
}

static enum pd_status match_in_band(struct pd_problem *problem, const struct pd_leg *leg, double width_bins,
                                    struct pd_match *match, struct pd_error *err)
{
    *match = (struct pd_match){ 0 };
    /* The window does not move with the scene, which pulls a large shift towards zero. Correlating again from the shift
     * found takes that away. */
    for (int round_number = 0; round_number < 3; round_number++) {
        struct pd_spectra spectra;
        PD_TRY(pd_estimate_noise(problem, leg, PD_WINDOW_BELL, (struct pd_framing){ match->shift, 0 }, &spectra, err));
        correlate(problem, &spectra, (float)width_bins, match);
        memcpy(match->noise_counts, spectra.noise_counts, sizeof match->noise_counts);
        match->identical |= spectra.identical;
        if (move_to_peak(problem, match) <= pd_shorter_side_px(&problem->optics.shape) / 24)
            break;
    }
    return PD_OK;
}

/* An aberration that adds to the defocus moves the OTF's first zero into the band, and the channels then seem
 * unrelated. Half the band is clear of it, but has so few bins that chance correlates more, so it must do better to be
 * believed. */
enum pd_status pd_match_channels(struct pd_problem *problem, const struct pd_leg *leg, struct pd_match *match,
                                 struct pd_error *err)
{
    const double min_correlation = problem->settings.gates.min_correlation;
    PD_TRY(match_in_band(problem, leg, band_width_bins(problem, leg), match, err));
    if (match->correlation >= min_correlation)
        return PD_OK;
    struct pd_match narrow;
    PD_TRY(match_in_band(problem, leg, band_width_bins(problem, leg) / 2, &narrow, err));
    if (narrow.correlation >= (1 + min_correlation) / 2) {
        match->shift = narrow.shift;
        match->correlation = narrow.correlation;
    }
    return PD_OK;
}
