/* Thresholds on flawed pixels, the misfit and the error bars, and the tests for twins and swapped channels. */
#include "lib/estimator/gates.h"

/* Of two wavefronts that fit alike, one that is this many times as far from what is expected is not believed. */
#define SWAP_FACTOR 1.5f
#define MIN_TWIN_DISTANCE_RAD 0.1
/* Of a channel's image of a point, as its information is spread.  */
#define LIT_AREA_LAMBDA_D2 65
/* One frame's wavefront is believed if its twin is this many times as large. It is then smaller than the diversity. */
#define ONE_FRAME_FACTOR 3
/* A plane of a stack whose flux is less sure than this may as well be blank. */
#define MAX_LOG_FLUX_SIGMA 0.5f

uint32_t pd_gate_pixels(const struct pd_problem *problem, const struct pd_frame_stats *frame_stats)
{
    const struct pd_gates *gates = &problem->settings.gates;
    const double pixels = pd_frame_pixels(&problem->optics.shape);
    const double max_saturated = problem->optics.shape.is_point ? gates->max_point_saturated : gates->max_saturated;
    uint32_t flags = 0;
    for (int channel = 0; channel < problem->settings.channel_count; channel++) {
        const struct pd_frame_stats *stats = &frame_stats[channel];
        const bool saturated = stats->saturated_px > max_saturated * pixels;
        flags |= saturated ? PD_FLAG_SATURATED : 0;
        if (stats->bad_px + stats->spike_px > gates->max_bad * pixels || stats->unfilled_px > 0)
            flags |= PD_FLAG_BAD_PIXELS;
    }
    return flags;
}

/* Error bars near the size of the diversity understate the error. Where that is the mirror's, they are compared with
 * the twin's distance too, and can come nearer. */
bool pd_is_too_uncertain(const struct pd_problem *problem, float sigma_rad)
{
    const double share = problem->settings.mirror_is_diversity ? 1 : 0.5;
    return !(sigma_rad <= fmin(problem->settings.gates.max_sigma_rad,
                               share * problem->diversity.even_difference_nm / pd_problem_nm_per_rad(problem)));
}

uint32_t pd_gate_unexplained(const struct pd_problem *problem, const struct pd_weighting *weighting, float misfit)
{
    const struct pd_gates *gates = &problem->settings.gates;
    if (!problem->traits->is_self_referenced)
        return 0;
    return (misfit - gates->trusted_misfit) / weighting->contrast <= gates->max_unexplained ? 0
                                                                                            : PD_FLAG_DIFFERENT_SCENES;
}

static float diversity_scale(const struct pd_problem *problem, const struct pd_fit *fit)
{
    return 1 + fit->x[problem->optics.shape.pupil_index + PD_PUPIL_DIVERSITY];
}

/* Where the even modes cancel the channels' mean diversity, each channel's phase is the other's twin, and both have the
 * same PSF whatever the odd modes are. Two frames of a scene with no diversity between them, as from a stuck stage, fit
 * there. */
static bool channels_are_twins(const struct pd_problem *problem, const struct pd_fit *fit)
{
    return pd_wavefront_rms_rad(problem->moments, PD_PART_EVEN, fit->x + problem->optics.shape.mode_index,
                                diversity_scale(problem, fit) / 2) < MIN_TWIN_DISTANCE_RAD + 3 * fit->sigma_rad;
}

/* Most of a point's pixels are dark, and hide a faint one's bad fit. So the misfit is also judged where the light is. A
 * bright point shows every flaw of the model, and one that was cut short its last step, in proportion to its light. */
static bool light_is_unexplained(const struct pd_problem *problem, const struct pd_weighting *weighting,
                                 const struct pd_fit *fit)
{
    const double lit_px =
        LIT_AREA_LAMBDA_D2 * problem->settings.channel_count * problem->settings.sampling * problem->settings.sampling;
    const double share = problem->settings.gates.max_point_unexplained + 2 * fit->step_rad * fit->step_rad;
    return !(fit->lit_misfit <= PD_LIT_SCATTER * problem->settings.gates.trusted_misfit +
                                    share * pd_total_flux_electrons(weighting, problem) / lit_px);
}

/* Off the frame, its wings alone can be fitted in many ways. */
static bool point_is_missing(const struct pd_problem *problem, const struct pd_fit *fit)
{
    const struct pd_shape *shape = &problem->optics.shape;
    bool is_missing = false;
    for (const struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++) {
        for (int side = 0; side < leg->sides; side++) {
            const struct pd_position position = pd_point_position(leg, side, fit->x);
            for (int axis = 0; axis < 2; axis++) {
                const double room_px = (axis ? shape->height_px : shape->width_px) / 2.0 - problem->settings.sampling;
                is_missing |= fabsf(position.rad[axis]) > room_px * pd_problem_tilt_rad_per_px(problem);
            }
            is_missing |= problem->settings.channel_count > PD_CHANNELS &&
                          fit->sigma[leg->indices[PD_PARAM_LOG_FLUX + side]] > MAX_LOG_FLUX_SIGMA;
        }
    }
    return is_missing;
}

/* One frame is the same with the even part of its whole phase negated, diversity included. So only a wavefront that is
 * small beside the diversity is known, and all its modes and its tail speak for the size of the even ones. */
static bool twin_is_as_likely(const struct pd_problem *problem, const struct pd_fit *fit)
{
    const float *modes_rad = fit->x + problem->optics.shape.mode_index;
    const float size_rad = hypotf(pd_wavefront_rms_rad(problem->moments, PD_PART_SHAPE, modes_rad, 0), fit->tail_rad);
    const float even_rad = pd_wavefront_rms_rad(problem->moments, PD_PART_EVEN, modes_rad, 0);
    const float twin_even_rad = pd_wavefront_rms_rad(problem->moments, PD_PART_EVEN, modes_rad, 1);
    return !(size_rad * size_rad - even_rad * even_rad + twin_even_rad * twin_even_rad >
             ONE_FRAME_FACTOR * ONE_FRAME_FACTOR * (size_rad * size_rad + fit->sigma_rad * fit->sigma_rad));
}

uint32_t pd_gate_fit(const struct pd_problem *problem, const struct pd_weighting *weighting, const struct pd_fit *fit)
{
    const bool is_self_referenced = problem->traits->is_self_referenced, is_point = problem->optics.shape.is_point;
    uint32_t flags = 0;
    if (is_self_referenced && fit->misfit < problem->settings.gates.min_misfit && !weighting->noise_is_floor)
        flags |= PD_FLAG_MISFIT_LOW;
    if (!(fit->misfit <= weighting->max_misfit) || (is_point && light_is_unexplained(problem, weighting, fit)))
        flags |= PD_FLAG_MISFIT_HIGH;
    if (is_point && point_is_missing(problem, fit))
        flags |= PD_FLAG_NO_LIGHT;
    for (int slow = 0; slow < problem->parameters.slow_count; slow++)
        if (!(fabsf(fit->x[problem->parameters.slow_indices[slow]]) <=
              pd_slow_limit(pd_slow_block(&problem->parameters, slow))))
            flags |= PD_FLAG_MISCALIBRATED;
    if (fit->tail_rad > problem->traits->max_tail_rad)
        flags |= PD_FLAG_TURBULENT;
    if (pd_is_too_uncertain(problem, fit->sigma_rad))
        flags |= PD_FLAG_UNCERTAIN;
    else if (problem->settings.channel_count == 1
                 ? twin_is_as_likely(problem, fit)
                 : is_self_referenced && problem->leg_count == 1 && channels_are_twins(problem, fit))
        flags |= PD_FLAG_AMBIGUOUS;
    return flags;
}

/* With two channels swapped, or an evenly spaced stack in reverse, the frames fit exactly as well: the wavefront is
 * then the twin of this one plus the first and the last diversity. Only its size can tell, or its distance from the
 * wavefront that is expected. */
bool pd_channels_are_swapped(const struct pd_problem *problem, const struct pd_fit *fit, const float *expected,
                             bool were_swapped)
{
    const struct pd_moments *moments = problem->moments;
    const struct pd_shape *shape = &problem->optics.shape;
    const float *modes_rad = fit->x + shape->mode_index;
    if (!problem->diversity.is_reversible || problem->settings.mirror_is_diversity)
        return false;
    const float from_flat =
        pd_wavefront_rms_rad(moments, PD_PART_SHAPE, modes_rad, 0) /
        hypotf(pd_wavefront_rms_rad(moments, PD_PART_SHAPE, modes_rad, diversity_scale(problem, fit)), fit->sigma_rad);
    const float factor = were_swapped ? 1 : SWAP_FACTOR;
    if (!expected)
        return from_flat > factor;
    float change_rad[PD_MAX_MODE], sum_rad[PD_MAX_MODE];
    for (int i = 0; i < shape->tail_index - shape->mode_index; i++) {
        change_rad[i] = modes_rad[i] - expected[shape->mode_index + i];
        sum_rad[i] = modes_rad[i] + expected[shape->mode_index + i];
    }
    const float from_expected =
        pd_wavefront_rms_rad(moments, PD_PART_EVEN, change_rad, 0) /
        hypotf(pd_wavefront_rms_rad(moments, PD_PART_EVEN, sum_rad, diversity_scale(problem, fit)), fit->sigma_rad);
    return fminf(from_flat, from_expected) > 1 && fmaxf(from_flat, from_expected) > factor;
}
