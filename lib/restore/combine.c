/* Each leg gives the least-squares object of its two channels. At each frequency those are added in the ratio of their
 * signal to noise, which gives the least-squares object of all the channels, with any that lies in two legs counted
 * twice. The filter is that of their whole signal. */
#include "lib/restore/combine.h"

#include <stdlib.h>
#include <string.h>

#include "lib/estimator/coefficients.h"

/* A filter in single precision tells no higher ratio from infinity. */
#define MAX_SNR 1e6f

enum pd_status pd_combination_init(struct pd_combination *combination, const struct pd_problem *problem,
                                   struct pd_error *err)
{
    combination->part = calloc((size_t)pd_frame_pixels(&problem->optics.shape), sizeof(float));
    return combination->part ? PD_OK : pd_fail(err, PD_ERR_NOMEM, "no memory for an image");
}

void pd_combination_free(struct pd_combination *combination)
{
    free(combination->part);
    combination->part = NULL;
}

static int whole_pixels(const struct pd_problem *problem, float shift_px)
{
    const int max_px = pd_shorter_side_px(&problem->optics.shape) / 4;
    return (int)fmax(-max_px, fmin(max_px, roundf(shift_px)));
}

static void share_filters(struct pd_problem *problem)
{
    const struct pd_shape *shape = &problem->optics.shape;
    const float once = (float)problem->settings.channel_count / (float)(PD_CHANNELS * problem->leg_count);
    for (int bin = 0; bin < pd_band_size(shape); bin++) {
        float snrs[PD_MAX_LEGS], total = 0;
        for (int i = 0; i < problem->leg_count; i++) {
            const float filter = problem->legs[i].root_filter[bin] * problem->legs[i].root_filter[bin];
            total += snrs[i] = once * filter / fmaxf(1 - filter, 1 / MAX_SNR);
        }
        /* A backend keeps its first channel's flux whole, so only one leg may. */
        for (int i = 0; i < problem->leg_count; i++)
            problem->legs[i].root_filter[bin] =
                i > 0 && bin == pd_band_index(shape, 0, 0) ? 0 : sqrtf(snrs[i] / (1 + total));
    }
}

/* With its first channel's shift in both its OTFs, a leg restores the object where channel 0 has it. */
static enum pd_status place_leg(const struct pd_problem *problem, struct pd_leg *leg, struct pd_registration first,
                                struct pd_error *err)
{
    const size_t samples = (size_t)pd_pupil_samples(&leg->optics.shape);
    const float *tilts = leg->optics.modes + (size_t)leg->optics.shape.tilt_index * samples;
    const float rad_per_px = (float)pd_problem_tilt_rad_per_px(problem);
    pd_leg_follow_optics(leg, &problem->optics);
    for (size_t i = 0; i < PD_CHANNELS * samples; i++)
        leg->optics.diversity_rad[i] +=
            rad_per_px * (first.shift_x_px * tilts[i % samples] + first.shift_y_px * tilts[samples + i % samples]);
    return problem->backend->set_optics(leg->state, &leg->optics, PD_CHANGE_BEAM, leg->detector, err);
}

enum pd_status pd_combination_take_result(struct pd_combination *combination, struct pd_problem *problem,
                                          const struct pd_result *result, struct pd_error *err)
{
    if (result->first_mode != PD_FIRST_MODE || result->mode_count != pd_coefficient_count(problem))
        return pd_fail(err, PD_ERR_INPUT, "the result has %d modes from Z%d; the settings have Z%d to Z%d",
                       result->mode_count, result->first_mode, PD_FIRST_MODE, pd_coefficient_count(problem) + 1);
    for (int channel = 2; channel < problem->settings.channel_count; channel++)
        if (!(pd_registration_of(result, channel).gain > 0))
            return pd_fail(err, PD_ERR_INPUT, "the result has no registration for channel %d", channel);

    float *x = combination->x;
    memset(x, 0, pd_used_bytes(problem));
    pd_add_coefficients(problem, result->coefficients_nm, result->mode_count, x);
    PD_TRY(pd_problem_follow_edges(problem, x, err));
    struct pd_shift shifts[PD_MAX_LEGS];
    for (int i = 0; i < problem->leg_count; i++) {
        struct pd_leg *leg = &problem->legs[i];
        const struct pd_registration first = pd_registration_of(result, leg->channels[0]),
                                     second = pd_registration_of(result, leg->channels[1]);
        const float x_px = second.shift_x_px - first.shift_x_px, y_px = second.shift_y_px - first.shift_y_px;
        float *tilt_rad = x + leg->indices[leg->optics.shape.tilt_index];
        shifts[i] = (struct pd_shift){ whole_pixels(problem, x_px), whole_pixels(problem, y_px) };
        tilt_rad[0] = (float)(((double)x_px - shifts[i].x_px) * pd_problem_tilt_rad_per_px(problem));
        tilt_rad[1] = (float)(((double)y_px - shifts[i].y_px) * pd_problem_tilt_rad_per_px(problem));
        x[leg->indices[PD_PARAM_LOG_GAIN]] = logf(second.gain / first.gain);
        combination->gains[i] = first.gain;
        if (leg->channels[0] != 0)
            PD_TRY(place_leg(problem, leg, first, err));
    }

    PD_TRY(pd_weigh(problem, shifts, &combination->weighting, err));
    if (problem->leg_count == 1)
        return PD_OK;
    share_filters(problem);
    return pd_apply_weighting(problem, &combination->weighting, err);
}

enum pd_status pd_combination_restore(const struct pd_combination *combination, const struct pd_problem *problem,
                                      float *image, struct pd_error *err)
{
    const struct pd_shape *shape = &problem->optics.shape;
    for (int number = 0; number < problem->leg_count; number++) {
        const struct pd_leg *leg = &problem->legs[number];
        float own_x[PD_MAX_BACKEND_PARAMETERS];
        pd_leg_state(leg, combination->x, 0, own_x);
        PD_TRY(problem->backend->restore(leg->state, own_x, number ? combination->part : image, err));
        if (number == 0)
            continue;
        /* A backend's image fades into its first channel, of which one leg's is enough. */
        const struct pd_view *view = &combination->weighting.legs[number].weights.view;
        const float *frame = NULL, mean_counts = (float)pd_problem_mean_counts(problem, leg->channels[0]);
        PD_TRY(problem->backend->read_frames(leg->state, &frame, err));
        for (int y = 0, i = 0; y < shape->height_px; y++)
            for (int x = 0; x < shape->width_px; x++, i++)
                image[i] += (combination->part[i] - pd_scene_restored(shape, view, 0, frame[i], mean_counts, x, y)) /
                            combination->gains[number];
    }
    return PD_OK;
}
