/* The slow parameters in the model's tables, and in the config's units.
 *
 * A slow parameter costs the hot path nothing, since it is built into the tables. They are remade only when its
 * estimate has moved out of the range that its columns of the Jacobian cover. */
#include "lib/estimator/calibration.h"

#include <string.h>

#include "lib/estimator/weighting.h"

/* Resampling damps the highest frequencies, which is where the noise is measured: for a scene past the cutoff, and for
 * a point under second differences along both axes. */
static double noise_share(const struct pd_problem *problem, const struct pd_leg *leg, int side)
{
    enum { STEPS = 32 };
    const struct pd_shape *shape = &problem->optics.shape;
    if (!leg->detector.resamples)
        return 1;
    const struct pd_framing framing = { .extra_margin = pd_margin_for(problem, NULL) };
    const struct pd_warp_noise noise = pd_warp_noise_of(
        &leg->detector, shape, side, pd_window_of(shape->is_point ? PD_WINDOW_EDGE : PD_WINDOW_MASK, problem, framing));
    double response[2][STEPS], passed[STEPS], sum = 0, total = 0;
    int bins[STEPS];
    for (int i = 0; i < STEPS; i++) {
        const double frequency = (i + 0.5) / (2 * STEPS);
        bins[i] = (int)lround(frequency * shape->padded_px);
        passed[i] = pow(sin(M_PI * frequency), 4);
        for (int axis = 0; axis < 2; axis++)
            response[axis][i] = pd_warp_response(&noise, axis, frequency);
    }
    for (int i = 0; i < STEPS; i++) {
        for (int j = 0; j < STEPS; j++) {
            const double weight = shape->is_point ? passed[i] * passed[j] : pd_is_noise_bin(shape, bins[i], bins[j]);
            sum += weight * response[0][i] * response[1][j];
            total += weight;
        }
    }
    /* A scale stretches the spectrum, and a scene's cost has the level that this leaves in its band. */
    return sum / total /
           (shape->is_point
                ? 1
                : pd_warp_response(&noise, 0, PD_BAND_FREQUENCY) * pd_warp_response(&noise, 1, PD_BAND_FREQUENCY));
}

void pd_follow_warps(struct pd_problem *problem)
{
    problem->margin_px = 0;
    for (const struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++)
        problem->margin_px = fmax(problem->margin_px, pd_warp_margin_px(&leg->detector, &problem->optics.shape));
    for (struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++) {
        for (int side = 0; side < leg->sides; side++)
            problem->noise_shares[leg->channels[side]] = noise_share(problem, leg, side);
        if (leg->wavelet_noise)
            pd_wavelet_noise_follow_warps(leg->wavelet_noise, &leg->detector);
    }
}

static float within_limits(const struct pd_problem *problem, int slow, float value)
{
    const struct pd_block *block = pd_slow_block(&problem->parameters, slow);
    const float limit = pd_slow_limit(block);
    const float highest =
        block->published == PD_SLOW_SAMPLING ? fminf(pd_max_log_radius(&problem->optics.shape), limit) : limit;
    return fmaxf(fminf(value, highest), -limit);
}

bool pd_choose_tabulated(const struct pd_problem *problem, const struct pd_slow_estimate *estimate,
                         uint32_t wide_blocks, uint32_t blocks, float range_share, float *tabulated)
{
    const struct pd_parameters *table = &problem->parameters;
    uint32_t stale_blocks = 0;
    for (int slow = 0; slow < table->slow_count; slow++) {
        const float range = pd_slow_block(table, slow)->linear_range;
        const bool is_wide = range > 0 && wide_blocks >> table->slow_blocks[slow] & 1;
        tabulated[slow] = is_wide ? within_limits(problem, slow, estimate->mean[slow]) : 0;
        if (fabsf(tabulated[slow] - problem->tabulated[slow]) >
            (is_wide ? fmaxf(range_share * range, estimate->sigma[slow]) : 0))
            stale_blocks |= blocks & 1u << table->slow_blocks[slow];
    }
    for (int slow = 0; slow < table->slow_count; slow++)
        tabulated[slow] = stale_blocks >> table->slow_blocks[slow] & 1 ? tabulated[slow] : problem->tabulated[slow];
    return stale_blocks != 0;
}

/* The logarithm of the factor by which channel 1's warp differs from the config's: its scale, and its rotation. */
static pd_complex log_warp(const struct pd_shape *shape, float stretch_px, float rotation_px)
{
    return pd_scale(pd_cx(stretch_px, rotation_px), 1 / pd_edge_px(shape));
}

enum pd_status pd_tabulate(struct pd_problem *problem, const float *tabulated, struct pd_error *err)
{
    const struct pd_parameters *table = &problem->parameters;
    const struct pd_shape *shape = &problem->optics.shape;
    float x[PD_MAX_PARAMETERS] = { 0 };
    uint32_t changed = 0; /* by enum pd_slow */
    for (int slow = 0; slow < table->slow_count; slow++) {
        changed |= (uint32_t)(tabulated[slow] != problem->tabulated[slow]) << pd_slow_block(table, slow)->published;
        x[table->slow_indices[slow]] = problem->tabulated[slow] = tabulated[slow];
    }
    if (!changed)
        return PD_OK;
    const bool radius_changed = changed >> PD_SLOW_SAMPLING & 1;
    const bool beam_changed = changed >> PD_SLOW_AMPLITUDE & ((1u << PD_AMPLITUDE_TERMS) - 1);
    const enum pd_optics_change resampled = radius_changed ? PD_CHANGE_RADIUS
                                            : beam_changed ? PD_CHANGE_BEAM
                                                           : PD_CHANGE_DIVERSITY;
    pd_sample_optics(&problem->sampler, x + shape->pupil_index, resampled, &problem->optics);
    if (changed >> PD_SLOW_SCALE & 1) {
        const pd_complex change = log_warp(shape, x[PD_PARAM_STRETCH_PX], x[PD_PARAM_ROTATION_PX]);
        for (struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++)
            pd_detector_set_warps(&leg->detector, &problem->settings, leg->channels, exp((double)change.re), change.im);
        pd_follow_warps(problem);
    }
    problem->mirror_gain = 1 + x[shape->pupil_index + PD_PUPIL_DIVERSITY];
    return pd_problem_set_optics(problem, resampled, err);
}

enum pd_status pd_tabulate_quick_blocks(struct pd_problem *problem, const float *x, uint32_t wide_blocks,
                                        struct pd_error *err)
{
    const struct pd_parameters *table = &problem->parameters;
    struct pd_slow_estimate exact = { 0 };
    float tabulated[PD_MAX_SLOW];
    for (int slow = 0; slow < table->slow_count; slow++)
        exact.mean[slow] = x[table->slow_indices[slow]];
    pd_choose_tabulated(problem, &exact, wide_blocks, table->quick_blocks, PD_FRESH_RANGE_SHARE, tabulated);
    return pd_tabulate(problem, tabulated, err);
}

/* A published value is offset + factor s, or exp of that. */
struct unit {
    double offset, factor;
    bool is_logarithm;
};

static struct unit unit_of(const struct pd_problem *problem, int published)
{
    const struct pd_shape *shape = &problem->optics.shape;
    const struct pd_channel *second = &problem->settings.channels[1];
    const double per_px = 1 / pd_edge_px(shape);
    switch (published) {
    case PD_SLOW_DIVERSITY_SCALE:
        return (struct unit){ 1, 1, false };
    case PD_SLOW_SAMPLING:
        return (struct unit){ log(problem->settings.sampling), -1, true };
    case PD_SLOW_SCALE:
        return (struct unit){ second->scale != 0 ? log(second->scale) : 0, per_px, true };
    case PD_SLOW_ROTATION_DEG:
        return (struct unit){ second->rotation_deg, per_px * 180 / M_PI, false };
    case PD_SLOW_FLAT_GRADIENT:
        return (struct unit){ 0, per_px * shape->width_px, false };
    case PD_SLOW_FLAT_GRADIENT + 1:
        return (struct unit){ 0, per_px * shape->height_px, false };
    default:
        return (struct unit){ 0, 1, false };
    }
}

static int published_index(const struct pd_parameters *table, int slow)
{
    const struct pd_block *block = pd_slow_block(table, slow);
    return (int)block->published + table->slow_indices[slow] - block->first;
}

/* The tables hold the diversity at the configured rim, and a defocus goes as the square of the radius. */
static float rim_factor(const struct pd_problem *problem, const struct pd_calibration *calibration)
{
    return (float)pow(problem->settings.sampling / calibration->values[PD_SLOW_SAMPLING], 2);
}

struct pd_calibration pd_calibration_of(const struct pd_problem *problem, const struct pd_slow_estimate *estimate,
                                        uint32_t wide_blocks)
{
    const struct pd_parameters *table = &problem->parameters;
    struct pd_calibration calibration = { 0 };
    for (int slow = 0; slow < table->slow_count; slow++) {
        const int i = published_index(table, slow);
        const struct unit unit = unit_of(problem, i);
        const double linear = unit.offset + unit.factor * estimate->mean[slow];
        const double sigma = estimate->sigma[slow];
        calibration.values[i] = (float)(unit.is_logarithm ? exp(linear) : linear);
        calibration.sigmas[i] = (float)(fabs(unit.factor) * sigma * (unit.is_logarithm ? exp(linear) : 1));
        calibration.differing |= (wide_blocks >> table->slow_blocks[slow] & 1) << i;
    }
    calibration.values[PD_SLOW_DIVERSITY_SCALE] *= rim_factor(problem, &calibration);
    return calibration;
}

void pd_tabulated_for(const struct pd_problem *problem, const struct pd_calibration *calibration, float *tabulated)
{
    const struct pd_parameters *table = &problem->parameters;
    for (int slow = 0; slow < table->slow_count; slow++) {
        const int i = published_index(table, slow);
        const struct unit unit = unit_of(problem, i);
        const float range = pd_slow_block(table, slow)->linear_range;
        const double value =
            calibration->values[i] / (i == PD_SLOW_DIVERSITY_SCALE ? rim_factor(problem, calibration) : 1);
        const double s = ((unit.is_logarithm ? log(value) : value) - unit.offset) / unit.factor;
        const bool applies = calibration->differing >> i & 1 && range > 0 && isfinite(s);
        tabulated[slow] = applies ? within_limits(problem, slow, range * roundf((float)s / range)) : 0;
    }
}
