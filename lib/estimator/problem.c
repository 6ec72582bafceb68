/* Loads a pair into the legs, a second time if its peak shows an unknown saturation level, and evaluates them. */
#include "lib/estimator/problem.h"

#include <string.h>

#include "lib/estimator/coefficients.h"

enum pd_status pd_problem_find_rois(const struct pd_problem *problem, const struct pd_pair *pair, struct pd_roi *rois,
                                    struct pd_error *err)
{
    const float saturation_counts =
        problem->settings.saturation_counts > 0 ? (float)problem->settings.saturation_counts : INFINITY;
    for (int channel = 0; channel < problem->settings.channel_count; channel++) {
        const struct pd_frame *frame = &pair->frames[channel];
        PD_TRY(pd_settings_check_frame(&problem->settings, channel, frame, err));
        if (!frame->pixels)
            return pd_fail(err, PD_ERR_INPUT, "channel %d has no pixels", channel);

        const struct pd_corner corner = pd_roi_corner(&problem->settings, channel, frame->width_px, frame->height_px);
        const size_t pixel_bytes = pd_pixel_bytes(frame->type), row_bytes = (size_t)frame->width_px * pixel_bytes;
        rois[channel] = (struct pd_roi){
            (const unsigned char *)frame->pixels + (size_t)corner.y_px * row_bytes + (size_t)corner.x_px * pixel_bytes,
            row_bytes,
            frame->type,
            saturation_counts,
            false,
        };
    }
    return PD_OK;
}

/* Where the saturation level is not known, many pixels at a frame's highest value show it. That is independent of the
 * pixel type, so it also finds a 12-bit camera's ceiling, or one stored as floats. */
static bool shows_ceiling(const struct pd_problem *problem, const struct pd_leg *leg, const struct pd_roi *rois,
                          int side)
{
    const int channel = leg->channels[side];
    const struct pd_frame_stats *stats = &problem->frame_stats[channel];
    return side < leg->sides && isinf(rois[channel].saturation_counts) &&
           stats->peak_counts > leg->detector.bias_counts[side] &&
           stats->at_peak_px >= (problem->optics.shape.is_point ? PD_MIN_POINT_PLATEAU_PX : PD_MIN_PLATEAU_PX);
}

/* A side that does not count is taken as saturated throughout, for which a point's model gives it no weight. */
static void choose_rois(const struct pd_leg *leg, const struct pd_roi *rois, bool repairs, struct pd_roi *own)
{
    for (int side = 0; side < PD_CHANNELS; side++) {
        own[side] = rois[leg->channels[side]];
        own[side].needs_repair = repairs;
        own[side].saturation_counts = side < leg->sides ? own[side].saturation_counts : -INFINITY;
    }
}

static void keep_stats(struct pd_problem *problem, const struct pd_leg *leg, const struct pd_frame_stats *stats)
{
    for (int side = 0; side < leg->sides; side++)
        problem->frame_stats[leg->channels[side]] = stats[side];
}

enum pd_status pd_problem_load(struct pd_problem *problem, const struct pd_roi *rois, struct pd_error *err)
{
    for (const struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++) {
        struct pd_roi own[PD_CHANNELS];
        struct pd_frame_stats stats[PD_CHANNELS];
        choose_rois(leg, rois, true, own);
        PD_TRY(problem->backend->load(leg->state, own, stats, err));
        keep_stats(problem, leg, stats);
        if (!shows_ceiling(problem, leg, rois, 0) && !shows_ceiling(problem, leg, rois, 1))
            continue;
        for (int side = 0; side < PD_CHANNELS; side++)
            if (shows_ceiling(problem, leg, rois, side))
                own[side].saturation_counts = stats[side].peak_counts;
        PD_TRY(problem->backend->load(leg->state, own, stats, err));
        keep_stats(problem, leg, stats);
    }
    return PD_OK;
}

bool pd_problem_always_repairs(const struct pd_problem *problem)
{
    for (int i = 0; i < problem->leg_count; i++)
        if (problem->legs[i].detector.resamples)
            return true;
    return false;
}

struct pd_frame_stats pd_problem_total_stats(const struct pd_problem *problem)
{
    struct pd_frame_stats total = problem->frame_stats[0];
    for (int channel = 1; channel < problem->settings.channel_count; channel++)
        total = pd_frame_stats_merge(total, problem->frame_stats[channel]);
    return total;
}

static bool has_marks_to_fill(const struct pd_problem *problem)
{
    const struct pd_frame_stats total = pd_problem_total_stats(problem);
    return !problem->legs[0].detector.masks && total.bad_px + total.saturated_px > 0;
}

bool pd_problem_needs_reload(const struct pd_problem *problem, const struct pd_roi *rois, bool was_repairing)
{
    for (const struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++)
        if (shows_ceiling(problem, leg, rois, 0) || shows_ceiling(problem, leg, rois, 1))
            return true;
    return !was_repairing && has_marks_to_fill(problem);
}

bool pd_problem_was_repaired(const struct pd_problem *problem)
{
    return pd_problem_total_stats(problem).spike_px > 0 || has_marks_to_fill(problem);
}

enum pd_status pd_problem_set_optics(struct pd_problem *problem, bool modes_changed, struct pd_error *err)
{
    for (struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++) {
        pd_leg_follow_optics(leg, &problem->optics);
        PD_TRY(problem->backend->set_optics(leg->state, &leg->optics, modes_changed, leg->detector, err));
    }
    return PD_OK;
}

enum pd_status pd_problem_follow_edges(struct pd_problem *problem, const float *x, struct pd_error *err)
{
    if (problem->sampler.edges.count == 0)
        return PD_OK;
    float coefficients[PD_MAX_MODE];
    pd_coefficients_of(problem, x, coefficients);
    return pd_edges_follow(&problem->sampler.edges, coefficients + PD_FIRST_BASIS_MODE - PD_FIRST_MODE,
                           &problem->optics)
               ? pd_problem_set_optics(problem, false, err)
               : PD_OK;
}

/* One leg at a time, since a fused gradient takes the whole GPU. */
enum pd_status pd_problem_gradient(struct pd_problem *problem, const struct pd_roi *rois, bool repairs, const float *x,
                                   int parameters, struct pd_gradient *gradient, struct pd_error *err)
{
    PD_TRY(pd_problem_follow_edges(problem, x, err));
    memset(gradient->values, 0, (size_t)parameters * sizeof *gradient->values);
    memset(gradient->sharpness, 0, sizeof gradient->sharpness);
    for (const struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++) {
        struct pd_roi own_rois[PD_CHANNELS];
        struct pd_frame_stats stats[PD_CHANNELS];
        struct pd_gradient own;
        float own_x[PD_MAX_BACKEND_PARAMETERS];
        if (rois)
            choose_rois(leg, rois, repairs, own_rois);
        pd_leg_state(leg, x, problem->mirror_gain, own_x);
        PD_TRY(problem->backend->gradient(leg->state, rois ? own_rois : NULL, stats, own_x,
                                          pd_leg_parameters(leg, parameters), &own, err));
        if (rois)
            keep_stats(problem, leg, stats);
        pd_leg_add_gradient(leg, &own, parameters, gradient);
    }
    return PD_OK;
}

/* The first leg keeps the places of a side that does not count. Nothing moves them, but they must be solvable. */
static void hold_unused(const struct pd_leg *first, struct pd_normal *normal)
{
    const int tilt = first->optics.shape.tilt_index;
    const int unused[] = { PD_PARAM_LOG_FLUX + 1, PD_PARAM_BACKGROUND + 1, tilt, tilt + 1 };
    for (size_t i = 0; i < sizeof unused / sizeof *unused && first->sides < PD_CHANNELS; i++)
        normal->gram[pd_triangle(first->indices[unused[i]], first->indices[unused[i]])] = 1;
}

enum pd_status pd_problem_linearise(struct pd_problem *problem, const float *x, int parameters,
                                    struct pd_normal *normal, struct pd_error *err)
{
    PD_TRY(pd_problem_follow_edges(problem, x, err));
    const struct pd_backend *backend = problem->backend;
    struct pd_leg *const end = problem->legs + problem->leg_count;
    struct pd_normal *own = problem->leg_count > 1 ? problem->leg_normal : normal;
    float own_x[PD_MAX_BACKEND_PARAMETERS];
    if (own != normal) {
        for (const struct pd_leg *leg = problem->legs; leg < end && backend->start_linearising; leg++) {
            pd_leg_state(leg, x, problem->mirror_gain, own_x);
            PD_TRY(backend->start_linearising(leg->state, own_x, pd_leg_parameters(leg, parameters), err));
        }
        memset(normal->gram, 0, (size_t)pd_triangle(parameters, 0) * sizeof *normal->gram);
        memset(normal->sharpness, 0, sizeof normal->sharpness);
        normal->informed_cost = normal->informed_weight = 0;
    }
    for (struct pd_leg *leg = problem->legs; leg < end; leg++) {
        pd_leg_state(leg, x, problem->mirror_gain, own_x);
        PD_TRY(backend->linearise(leg->state, own_x, pd_leg_parameters(leg, parameters), own, err));
        own->informed_weight *= leg->filter_sum;
        leg->cost = own->gram[0];
        if (own != normal)
            pd_leg_add_normal(leg, own, parameters, normal);
    }
    hold_unused(problem->legs, normal);
    return PD_OK;
}

enum pd_status pd_problem_read_residual(const struct pd_problem *problem, float *frames, struct pd_error *err)
{
    const struct pd_shape *shape = &problem->optics.shape;
    for (const struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++) {
        const float *residual = NULL, scale = 1 / sqrtf(leg->filter_sum);
        PD_TRY(problem->backend->read_residual(leg->state, &residual, err));
        for (int i = 0; i < (shape->is_point ? leg->sides : 1) * pd_frame_pixels(shape); i++)
            *frames++ = scale * residual[i];
    }
    return PD_OK;
}

float pd_modes_distance_rad(const struct pd_problem *problem, const float *from, const float *to)
{
    static const float zero[PD_MAX_PARAMETERS];
    from = from ? from : zero;
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = problem->optics.shape.mode_index; i < problem->optics.shape.tail_index; i++)
        sum += (to[i] - from[i]) * (to[i] - from[i]);
    return sqrtf(sum);
}
