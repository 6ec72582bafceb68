/* Starts both meters when a pair is loaded, and gives the sharpness the noise that it has to allow for. */
#include "lib/motion/motion.h"

#include "lib/estimator/noise_estimate.h"

/* The match takes longer, so it goes first. */
static enum pd_status start_meters(void *context, const float *d_frame, const struct pd_frame_stats *stats,
                                   struct pd_error *err)
{
    struct pd_meters *meters = context;
    meters->d_frame = d_frame;
    meters->mean_counts = stats->sum_counts / (double)pd_frame_pixels(&meters->problem->optics.shape);
    if (meters->motion_device)
        PD_TRY(pd_matcher_start(&meters->matcher, meters->d_frame, err));
    if (meters->sharpness_device)
        PD_TRY(pd_sharpness_start(&meters->sharpness, meters->d_frame, meters->mean_counts, err));
    return PD_OK;
}

/* Each of Sobel's kernels is a difference along one axis and an average along the other. */
static double sobel_noise_share(const struct pd_problem *problem)
{
    enum { STEPS = 32 };
    const struct pd_shape *shape = &problem->optics.shape;
    if (!problem->legs[0].detector.resamples)
        return 1;
    const struct pd_warp_noise noise = pd_warp_noise_of(
        &problem->legs[0].detector, shape, 0, pd_window_of(PD_WINDOW_EDGE, problem, (struct pd_framing){ 0 }));
    double differences[2] = { 0 }, averages[2] = { 0 }, level = 1;
    for (int axis = 0; axis < 2; axis++) {
        for (int i = 0; i < STEPS; i++) {
            const double frequency = (i + 0.5) / (2 * STEPS), power = pd_warp_response(&noise, axis, frequency) / STEPS;
            differences[axis] += power * pow(2 * sin(2 * M_PI * frequency), 2);
            averages[axis] += power * pow(2 + 2 * cos(2 * M_PI * frequency), 2);
        }
        /* The estimate from the spectrum is of the level in the band. */
        level *=
            shape->is_point || problem->legs[0].wavelet_noise ? 1 : pd_warp_response(&noise, axis, PD_BAND_FREQUENCY);
    }
    return sqrt((differences[0] * averages[1] + averages[0] * differences[1]) / (PD_SOBEL_NOISE_GAIN * level));
}

enum pd_status pd_meters_init(struct pd_meters *meters, const struct pd_problem *problem, void *tracker,
                              struct pd_error *err)
{
    const struct pd_settings *settings = &problem->settings;
    const struct pd_shape *shape = &problem->optics.shape;
    if (!settings->measures_sharpness && !settings->motion.is_tracked)
        return PD_OK;
    meters->problem = problem;
    const struct pd_listener listener = { start_meters, meters };
    meters->d_frame = problem->backend->listen(problem->legs[0].state, listener);
    if (tracker)
        problem->backend->listen(tracker, listener);
    if (settings->measures_sharpness) {
        meters->sobel_noise_share = sobel_noise_share(problem);
        PD_TRY(pd_device_open(&meters->sharpness_device, problem->backend->name, PD_PRIORITY_URGENT, err));
        PD_TRY(pd_sharpness_init(&meters->sharpness, meters->sharpness_device, shape->width_px, shape->height_px, err));
    }
    if (settings->motion.is_tracked) {
        const struct pd_census census = { settings->motion.window, shape->width_px, shape->height_px, 0, 0 };
        PD_TRY(pd_device_open(&meters->motion_device, problem->backend->name, PD_PRIORITY_URGENT, err));
        PD_TRY(pd_matcher_init(&meters->matcher, meters->motion_device, &census, settings->motion.range_px, err));
        PD_TRY(pd_matcher_set_reference(&meters->matcher, meters->d_frame, err));
    }
    /* On the problem's blank pair, which loads the kernels. */
    return start_meters(meters, meters->d_frame, &problem->frame_stats[0], err);
}

void pd_meters_free(struct pd_meters *meters)
{
    pd_device_close(&meters->sharpness_device);
    pd_device_close(&meters->motion_device);
}

size_t pd_meters_reference_bytes(const struct pd_meters *meters)
{
    return meters->motion_device ? pd_matcher_reference_bytes(&meters->matcher) : 0;
}

size_t pd_meters_device_bytes(const struct pd_meters *meters)
{
    if (!meters->motion_device || !pd_device_is_gpu(meters->motion_device))
        return 0;
    return pd_meters_reference_bytes(meters) +
           (size_t)pd_frame_pixels(&meters->problem->optics.shape) * sizeof *meters->matcher.d_smoothed;
}

/* A point's noise is the photon and read noise of its mean pixel. A scene's is the estimator's own estimate: the one
 * held from the tracked pair, or else a new one.
 *
 * A pair is tracked only while its brightness is near the last one's, so the held noise is then good. Under cloud it
 * would be far too high, and make a dim frame seem blurred. */
static enum pd_status find_noise(const struct pd_meters *meters, struct pd_problem *problem,
                                 const struct pd_weighting *held, double *noise_counts, struct pd_error *err)
{
    const struct pd_settings *settings = &problem->settings;
    if (problem->optics.shape.is_point) {
        const double mean_electrons = fmax(meters->mean_counts, 0) * settings->electrons_per_count;
        *noise_counts = hypot(settings->read_noise_electrons, sqrt(mean_electrons)) / settings->electrons_per_count;
    } else if (held) {
        *noise_counts = 1 / ((double)held->legs[0].weights.view.scale[0] * problem->optics.shape.padded_px);
    } else {
        struct pd_spectra spectra;
        PD_TRY(pd_estimate_noise(problem, problem->legs, PD_WINDOW_MASK,
                                 (struct pd_framing){ .extra_margin = pd_margin_for(problem, NULL) }, &spectra, err));
        *noise_counts = spectra.noise_counts[0];
    }
    return PD_OK;
}

enum pd_status pd_measure_sharpness(const struct pd_meters *meters, struct pd_problem *problem,
                                    const struct pd_weighting *held, struct pd_result *result, struct pd_error *err)
{
    if (!meters->sharpness_device)
        return PD_OK;
    double noise_counts = 0, sharpness = NAN;
    PD_TRY(find_noise(meters, problem, held, &noise_counts, err));
    const struct pd_shape *shape = &problem->optics.shape;
    const double min_light = shape->is_point ? 1 / sqrt(pd_frame_pixels(shape)) : problem->settings.gates.min_light;
    PD_TRY(pd_sharpness_collect(&meters->sharpness, meters->sobel_noise_share * noise_counts, min_light * noise_counts,
                                &sharpness, err));
    result->has_sharpness = fabs(sharpness) < FLT_MAX;
    result->sharpness = result->has_sharpness ? (float)sharpness : 0;
    return PD_OK;
}

uint32_t pd_gate_sharpness(const struct pd_problem *problem, const struct pd_result *result)
{
    const double min_sharpness = problem->settings.gates.min_sharpness;
    if (min_sharpness == 0)
        return 0;
    return !result->has_sharpness ? PD_FLAG_NO_LIGHT : result->sharpness < min_sharpness ? PD_FLAG_BLURRED : 0;
}
