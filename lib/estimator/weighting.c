/* A scene's weights: each channel's whitening, the noise filter, and a mask that keeps clear of the blur. */
#include "lib/estimator/weighting.h"

/* The share of the padded frame, along one axis, that the mask passes and the data's window fills. */
static double covered_share(const struct pd_shape *shape, struct pd_taper mask, struct pd_taper window)
{
    const float step_px = (float)shape->padded_px / (float)shape->grid_px;
    double sum = 0;
    for (int i = 0; i < shape->grid_px; i++) {
        const double weight = pd_mask_at(shape, mask, i) * pd_taper_at(window, (float)i * step_px);
        sum += weight * weight;
    }
    return sum;
}

/* Light from outside the frame must not reach under the mask, whose ramp hides a blur of up to a fifth of the frame.
 * A wavefront's blur goes with its RMS slope, once it is strong enough to take most of the light out of the core. Left
 * out, that of 2 rad RMS gives errors of up to eight error bars. */
float pd_margin_for(const struct pd_problem *problem, const float *x)
{
    const double lambda_d_per_slope = 1.2, weak_rad = 0.7, strong_rad = 1.3, max_share = 0.35;
    const double tail_margin = 0.07, full_tail_rad = 0.25; /* a tail throws a little light much further */
    const struct pd_shape *shape = &problem->optics.shape;
    double blur_share = problem->diversity.blur_share;
    if (x) {
        const double rms_rad = pd_wavefront_rms_rad(problem->moments, PD_PART_SHAPE, x + shape->mode_index, 0);
        const double slope_rad = pd_wavefront_rms_rad(problem->moments, PD_PART_SLOPE, x + shape->mode_index, 0);
        const double strength = fmin(fmax((rms_rad - weak_rad) / (strong_rad - weak_rad), 0), 1);
        blur_share +=
            strength * lambda_d_per_slope * slope_rad * problem->settings.sampling / pd_shorter_side_px(shape);
    }
    const double tail_rad = x ? pd_tail_rms_rad(problem, x, shape->parameters) : 0;
    return (float)fmax(0.6 * fmax(0, fmin(blur_share, max_share) - 0.2),
                       tail_margin * fmin(tail_rad / full_tail_rad, 1));
}

bool pd_needs_wider_margin(const struct pd_problem *problem, const struct pd_weighting *weighting, const float *x)
{
    const float slack = 0.02f;
    return problem->traits->is_self_referenced && problem->settings.metric != PD_METRIC_FOURIER &&
           pd_margin_for(problem, x) > fmaxf(weighting->extra_margin, pd_margin_for(problem, NULL)) + slack;
}

static struct pd_framing framing_of(const struct pd_weighting *weighting, const struct pd_problem *problem, int leg)
{
    return (struct pd_framing){ pd_weighting_shift(weighting, leg),
                                fmaxf(weighting->extra_margin, pd_margin_for(problem, NULL)) };
}

void pd_weighting_set_windows(struct pd_weighting *weighting, const struct pd_problem *problem)
{
    for (int i = 0; i < problem->leg_count; i++) {
        struct pd_weights *weights = &weighting->legs[i].weights;
        const struct pd_framing framing = framing_of(weighting, problem, i);
        for (int axis = 0; axis < 2 && !problem->optics.shape.is_point; axis++)
            weights->view.flat_gradient[axis] = problem->legs[i].frame_sign *
                                                pd_tabulated(problem, PD_PARAM_FLAT_GRADIENT + axis) /
                                                pd_edge_px(&problem->optics.shape);
        weights->view.keeps_mean = weights->mask_is_flat = problem->settings.metric == PD_METRIC_FOURIER;
        if (weights->mask_is_flat) {
            const struct pd_taper everywhere = { -1, (float)problem->optics.shape.padded_px + 1, 1 };
            weights->view.window = pd_window_of(PD_WINDOW_FLAT, problem, framing);
            weights->mask = (struct pd_window){ everywhere, everywhere };
        } else {
            weights->view.window = pd_window_of(PD_WINDOW_EDGE, problem, framing);
            weights->mask = pd_window_of(PD_WINDOW_MASK, problem, framing);
        }
    }
}

/* Noise and signal are measured under the mask that the cost uses. The misfit is then 1 even where photon noise varies
 * over the field, as it does around an object on a dark sky. */
static enum pd_status weigh_leg(struct pd_problem *problem, int number, struct pd_weighting *weighting,
                                struct pd_error *err)
{
    const struct pd_shape *shape = &problem->optics.shape;
    struct pd_leg *leg = &problem->legs[number];
    struct pd_leg_weighting *own = &weighting->legs[number];
    struct pd_spectra spectra;
    PD_TRY(pd_estimate_noise(problem, leg, PD_WINDOW_MASK, framing_of(weighting, problem, number), &spectra, err));
    const struct pd_filter_size filter = pd_filter_build(problem, leg, &spectra);

    struct pd_weights *weights = &own->weights;
    for (int side = 0; side < PD_CHANNELS; side++)
        weights->view.scale[side] = (float)(1 / (spectra.noise_counts[side] * shape->padded_px));
    weights->reach_bins = filter.reach_bins;
    weights->removed_level = pd_view_level(&weights->view, (float)pd_problem_mean_counts(problem, leg->channels[1])) *
                             weights->view.scale[1] * (float)(shape->padded_px * shape->padded_px);

    own->filter_sum = filter.sum;
    own->expected_cost = (float)(filter.sum * covered_share(shape, weights->mask.x, weights->view.window.x) *
                                 covered_share(shape, weights->mask.y, weights->view.window.y));
    weighting->expected_cost += own->expected_cost;
    weighting->noise_is_floor |= spectra.noise_is_floor;
    return PD_OK;
}

enum pd_status pd_weigh(struct pd_problem *problem, const struct pd_shift *shifts, struct pd_weighting *weighting,
                        struct pd_error *err)
{
    for (int i = 0; i < problem->leg_count && shifts; i++) {
        weighting->legs[i].weights.view.shift_x_px = shifts[i].x_px;
        weighting->legs[i].weights.view.shift_y_px = shifts[i].y_px;
    }
    pd_weighting_set_windows(weighting, problem);
    weighting->expected_cost = 0;
    weighting->noise_is_floor = false;
    for (int i = 0; i < problem->leg_count; i++)
        PD_TRY(weigh_leg(problem, i, weighting, err));
    return pd_apply_weighting(problem, weighting, err);
}

enum pd_status pd_apply_weighting(struct pd_problem *problem, const struct pd_weighting *weighting,
                                  struct pd_error *err)
{
    for (int i = 0; i < problem->leg_count; i++) {
        struct pd_leg *leg = &problem->legs[i];
        leg->filter_sum = weighting->legs[i].filter_sum;
        PD_TRY(problem->backend->set_weights(leg->state, &weighting->legs[i].weights, leg->root_filter, err));
    }
    return PD_OK;
}

enum pd_status pd_narrow_weighting(struct pd_problem *problem, const struct pd_weighting *weighting, float width,
                                   float *expected_cost, struct pd_error *err)
{
    *expected_cost = 0;
    for (int i = 0; i < problem->leg_count; i++) {
        const struct pd_leg_weighting *own = &weighting->legs[i];
        struct pd_weights weights = own->weights;
        const struct pd_filter_size narrowed = pd_filter_narrow(&problem->legs[i], width, problem->scratch[0]);
        weights.reach_bins = narrowed.reach_bins < weights.reach_bins ? narrowed.reach_bins : weights.reach_bins;
        *expected_cost += own->expected_cost * narrowed.sum / own->filter_sum;
        PD_TRY(problem->backend->set_weights(problem->legs[i].state, &weights, problem->scratch[0], err));
    }
    return PD_OK;
}
