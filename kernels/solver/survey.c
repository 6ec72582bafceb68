#include "kernels/solver/survey.h"

#include "kernels/math/simd.h"

/* The sampled pupil and the mask reproduce a frame to about this share of its contrast. Frames with less noise than
 * that, such as simulated ones with none, are weighted as though they had this much. */
#define MODEL_ERROR 5e-3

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

enum pd_status pd_take_survey(struct pd_rig *rig, enum pd_window_kind kind, struct pd_framing framing,
                              struct pd_spectra *spectra, struct pd_error *err)
{
    const struct pd_shape *shape = &rig->optics.shape;
    struct pd_view view = {
        .shift_x_px = framing.shift.x_px,
        .shift_y_px = framing.shift.y_px,
        .window = pd_window_of(kind, rig, framing),
    };
    /* In units of each channel's own range, powers stay within single precision whatever the frames' unit is. */
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        const double range = fmax(fabs(pd_rig_mean_counts(rig, channel)),
                                  fabsf(rig->tallies[channel].peak_counts - rig->detector.bias_counts[channel]));
        view.scale[channel] = (float)(1 / fmax(range, 1e-25));
    }
    struct pd_survey survey;
    PD_TRY(rig->backend->survey(rig->state, &view, &survey, err));

    const double window_power =
        taper_power(view.window.x, shape->width_px) * taper_power(view.window.y, shape->height_px);
    const double rounding_power = FLT_EPSILON * FLT_EPSILON * window_power;
    spectra->noise_is_floor = false;
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        const double measured = survey.noise_power[channel] / (rig->noise_bins * rig->noise_shares[channel]);
        const double floor = MODEL_ERROR * MODEL_ERROR * mean_scene_power(shape, survey.spectra[channel]);
        const double power = fmax(fmax(measured, floor), rounding_power);
        spectra->bins[channel] = survey.spectra[channel];
        spectra->noise_power[channel] = (float)power;
        spectra->noise_counts[channel] = sqrt(power / window_power) / view.scale[channel];
        spectra->noise_is_floor |= power > measured;
    }
    spectra->identical = rig->tallies[0].sum_counts == rig->tallies[1].sum_counts &&
                         rig->tallies[0].peak_counts == rig->tallies[1].peak_counts &&
                         fabsf(spectra->noise_power[0] / spectra->noise_power[1] - 1) < 1e-4f;
    return PD_OK;
}
