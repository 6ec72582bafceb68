/* The noise is the power past the cutoff or, where few bins lie there, that of the finest wavelet band. */
#include "lib/estimator/noise_estimate.h"

#include "kernels/math/simd.h"

/* The sampled pupil and the mask reproduce a frame to about this share of its contrast. Frames with less noise than
 * that, such as simulated ones with none, are weighted as though they had this much. */
#define MODEL_ERROR 5e-3

/* Fewer independent bins than this leave the noise's power uncertain by 4% or more. */
#define ENOUGH_NOISE_BINS 1000
/* The finest diagonal band has a real value for every four pixels, and a noise bin is two such values. */
#define PIXELS_PER_WAVELET_BIN 8
/* That band lies mostly inside the cutoff. While the two beside it have under this multiple of its variance, the scene
 * adds at most some 3% to it; at 5 times, 20%. */
#define MAX_EDGES_OVER_DIAGONAL 1.6
/* More than chance puts between the two estimates. It takes a pattern in the diagonal band alone. */
#define MAX_WAVELET_OVER_SPECTRUM 1.4

enum pd_status pd_noise_estimate_init(struct pd_problem *problem, struct pd_error *err)
{
    const struct pd_shape *shape = &problem->optics.shape;
    const double pixels = pd_frame_pixels(shape);
    const double independent_bins = problem->noise_bins * pixels / ((double)shape->padded_px * shape->padded_px);
    const bool has_few = independent_bins < fmin(ENOUGH_NOISE_BINS, pixels / PIXELS_PER_WAVELET_BIN);
    const enum pd_noise_estimate estimate = problem->settings.noise_estimate;
    if (shape->is_point || !(estimate == PD_NOISE_WAVELET || (estimate == PD_NOISE_AUTO && has_few)))
        return PD_OK;
    for (int i = 0; i < problem->leg_count; i++)
        PD_TRY(pd_wavelet_noise_create(&problem->legs[i].wavelet_noise, shape, err));
    return PD_OK;
}

/* Of one bin. */
static double choose_power(const struct pd_problem *problem, double by_spectrum, struct pd_band_variances bands,
                           double window_power)
{
    if (!problem->legs[0].wavelet_noise)
        return by_spectrum;
    const double by_wavelet = bands.diagonal * window_power;
    const bool is_only_noise =
        bands.edges < MAX_EDGES_OVER_DIAGONAL * bands.diagonal && by_wavelet < MAX_WAVELET_OVER_SPECTRUM * by_spectrum;
    return is_only_noise || problem->settings.noise_estimate == PD_NOISE_WAVELET ? by_wavelet : by_spectrum;
}

static double taper_power(struct pd_taper taper, int frame_px)
{
    double sum = 0;
    for (int i = 0; i < frame_px; i++) {
        const double weight = pd_taper_at(taper, (float)i);
        sum += weight * weight;
    }
    return sum;
}

/* Per bin of the padded frame. Nearly all of a scene's power lies under a quarter of the cutoff. */
PD_VECTORISED static double mean_scene_power(const struct pd_shape *shape, const pd_complex *bins)
{
    const int reach = shape->band_bins / 4;
    double sum = 0;
    for (int kx = 0; kx <= reach; kx++) {
        const pd_complex *line = &bins[pd_band_index(shape, kx, 0)];
        float line_sum = 0;
#pragma omp simd reduction(+ : line_sum)
        for (int ky = -reach; ky <= reach; ky++)
            line_sum += line[ky].re * line[ky].re + line[ky].im * line[ky].im;
        sum += pd_band_multiplicity(kx) * line_sum;
    }
    return sum / ((double)shape->padded_px * shape->padded_px);
}

enum pd_status pd_estimate_noise(struct pd_problem *problem, const struct pd_leg *leg, enum pd_window_kind kind,
                                 struct pd_framing framing, struct pd_spectra *spectra, struct pd_error *err)
{
    const struct pd_shape *shape = &problem->optics.shape;
    struct pd_view view = {
        .shift_x_px = framing.shift.x_px,
        .shift_y_px = framing.shift.y_px,
        .window = pd_window_of(kind, problem, framing),
    };
    /* In units of each channel's own range, powers stay within single precision whatever the frames' unit is. */
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        const double range =
            fmax(fabs(pd_problem_mean_counts(problem, leg->channels[channel])),
                 fabsf(problem->frame_stats[leg->channels[channel]].peak_counts - leg->detector.bias_counts[channel]));
        view.scale[channel] = (float)(1 / fmax(range, 1e-25));
    }
    struct pd_band_variances bands[PD_CHANNELS] = { 0 };
    if (leg->wavelet_noise) {
        const float *frames = NULL;
        PD_TRY(problem->backend->read_frames(leg->state, &frames, err));
        for (int channel = 0; channel < PD_CHANNELS; channel++)
            bands[channel] = pd_wavelet_noise_measure(leg->wavelet_noise, frames, &view, channel);
    }
    struct pd_noise_measurement measurement;
    PD_TRY(problem->backend->measure_noise(leg->state, &view, &measurement, err));

    const double window_power =
        taper_power(view.window.x, shape->width_px) * taper_power(view.window.y, shape->height_px);
    const double rounding_power = FLT_EPSILON * FLT_EPSILON * window_power;
    spectra->noise_is_floor = false;
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        const double past_cutoff =
            measurement.noise_power[channel] / (problem->noise_bins * problem->noise_shares[leg->channels[channel]]);
        const double measured = choose_power(problem, past_cutoff, bands[channel], window_power);
        const double floor = MODEL_ERROR * MODEL_ERROR * mean_scene_power(shape, measurement.spectra[channel]);
        const double power = fmax(fmax(measured, floor), rounding_power);
        spectra->bins[channel] = measurement.spectra[channel];
        spectra->noise_power[channel] = (float)(power * (1 - problem->noise_discount));
        spectra->noise_counts[channel] = sqrt(power / window_power) / view.scale[channel];
        spectra->noise_is_floor |= power > measured;
    }
    const struct pd_frame_stats *first = &problem->frame_stats[leg->channels[0]],
                                *second = &problem->frame_stats[leg->channels[1]];
    spectra->identical = first->sum_counts == second->sum_counts && first->peak_counts == second->peak_counts &&
                         fabsf(spectra->noise_power[0] / spectra->noise_power[1] - 1) < 1e-4f;
    return PD_OK;
}
