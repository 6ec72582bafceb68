/* The solver's choices for an unknown scene. */
#include <stdlib.h>

#include "lib/estimator/object.h"
#include "lib/estimator/shift.h"

/* A search goes on across pairs while the shift found stays this close to its own. */
#define SAME_SHIFT_PX 4

static uint32_t gate_signal(const struct pd_problem *problem, const struct pd_leg *leg, const struct pd_match *match)
{
    const struct pd_gates *gates = &problem->settings.gates;
    uint32_t flags = 0;
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        if (!(pd_problem_mean_counts(problem, leg->channels[channel]) >
              gates->min_light * match->noise_counts[channel]))
            flags |= PD_FLAG_NO_LIGHT;
        else if (!(match->contrast[channel] >= gates->min_contrast))
            flags |= PD_FLAG_NO_CONTRAST;
    }
    if (flags)
        return flags;
    if (!(match->correlation >= gates->min_correlation))
        return PD_FLAG_DIFFERENT_SCENES;
    return match->identical ? PD_FLAG_MISFIT_LOW : 0;
}

static enum pd_status initial_guess(struct pd_problem *problem, bool searching, const float *warm,
                                    struct pd_weighting *weighting, struct pd_initial_guess *guess,
                                    struct pd_error *err)
{
    struct pd_shift shifts[PD_MAX_LEGS];
    double contrast = INFINITY;
    *guess = (struct pd_initial_guess){ .is_unmoved = searching };
    for (int i = 0; i < problem->leg_count; i++) {
        const struct pd_leg *leg = &problem->legs[i];
        struct pd_match match;
        PD_TRY(pd_match_channels(problem, leg, &match, err));
        guess->failed = gate_signal(problem, leg, &match);
        if (guess->failed)
            return PD_OK;
        const struct pd_shift held = pd_weighting_shift(weighting, i);
        shifts[i] = match.shift;
        guess->is_unmoved &=
            abs(match.shift.x_px - held.x_px) <= SAME_SHIFT_PX && abs(match.shift.y_px - held.y_px) <= SAME_SHIFT_PX;
        const double ratio =
            pd_problem_mean_counts(problem, leg->channels[1]) / pd_problem_mean_counts(problem, leg->channels[0]);
        guess->start[leg->indices[PD_PARAM_LOG_GAIN]] = ratio > 0 && isfinite(ratio) ? (float)log(ratio) : 0;
        contrast = fmin(contrast, fmin(match.contrast[0], match.contrast[1]));
    }
    if (!guess->is_unmoved)
        weighting->extra_margin = pd_margin_for(problem, warm);
    PD_TRY(pd_weigh(problem, guess->is_unmoved ? NULL : shifts, weighting, err));
    weighting->max_misfit = (float)problem->settings.gates.max_misfit;
    weighting->contrast = (float)contrast;
    for (int i = 0; i < problem->leg_count; i++)
        guess->failed |= weighting->legs[i].expected_cost > 0 ? 0 : PD_FLAG_NO_CONTRAST;
    return PD_OK;
}

/* The modes move all channels' images alike. */
static void centre(const struct pd_problem *problem, float *x)
{
    (void)problem, (void)x;
}

static enum pd_status narrow(struct pd_problem *problem, const struct pd_weighting *weighting, float width,
                             float *expected_cost, struct pd_error *err)
{
    *expected_cost = weighting->expected_cost;
    return width == 0 ? pd_apply_weighting(problem, weighting, err)
                      : pd_narrow_weighting(problem, weighting, width, expected_cost, err);
}

static void describe(const struct pd_problem *problem, const struct pd_weighting *weighting, const struct pd_fit *fit,
                     struct pd_result *result)
{
    for (int i = 0; i < problem->leg_count; i++) {
        const struct pd_leg *leg = &problem->legs[i];
        const struct pd_shift shift = pd_weighting_shift(weighting, i);
        const float *tilt_rad = fit->x + leg->indices[leg->optics.shape.tilt_index];
        const struct pd_registration first = pd_registration_of(result, leg->channels[0]);
        pd_set_registration(
            result, leg->channels[1],
            (struct pd_registration){
                first.shift_x_px + (float)(shift.x_px + tilt_rad[0] / pd_problem_tilt_rad_per_px(problem)),
                first.shift_y_px + (float)(shift.y_px + tilt_rad[1] / pd_problem_tilt_rad_per_px(problem)),
                first.gain * expf(fit->x[leg->indices[PD_PARAM_LOG_GAIN]]),
            });
    }
}

const struct pd_object_model pd_scene_model = {
    .initial_guess = initial_guess,
    .centre = centre,
    .narrow = narrow,
    .describe = describe,
    .traits = { .is_self_referenced = true,
                .max_tail_rad = 1,
                .max_searched_tail_rad = 0.65f,
                .max_error_share = 0.5f,
                .min_votes = 1,
                .hopeless_attempts = 8 },
};
