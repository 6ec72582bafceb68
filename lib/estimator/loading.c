/* Loads a pair into the legs, a second time if its peak shows an unknown saturation level. */
#include "lib/estimator/loading.h"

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
            PD_REPAIR_NONE,
        };
    }
    return PD_OK;
}

void pd_blank_rois(const struct pd_problem *problem, const float *blank, struct pd_roi *rois)
{
    for (int channel = 0; channel < problem->settings.channel_count; channel++)
        rois[channel] = (struct pd_roi){ (const unsigned char *)blank,
                                         (size_t)pd_cut_width_px(&problem->settings, channel) * sizeof *blank,
                                         PD_PIXEL_F32, INFINITY, PD_REPAIR_NONE };
}

/* Where the saturation level is not known, many pixels at a frame's highest value show it. That is independent of the
 * pixel type, so it also finds a 12-bit camera's ceiling, or one stored as floats. */
static bool shows_ceiling(const struct pd_problem *problem, const struct pd_leg *leg, const struct pd_roi *rois,
                          const struct pd_frame_stats *frame_stats, int side)
{
    const int channel = leg->channels[side];
    const struct pd_frame_stats *stats = &frame_stats[channel];
    return side < leg->sides && isinf(rois[channel].saturation_counts) &&
           stats->peak_counts > leg->detector.bias_counts[side] &&
           stats->at_peak_px >= (problem->optics.shape.is_point ? PD_MIN_POINT_PLATEAU_PX : PD_MIN_PLATEAU_PX);
}

/* A side that does not count is taken as saturated throughout, for which a point's model gives it no weight. */
void pd_leg_rois(const struct pd_leg *leg, const struct pd_roi *rois, enum pd_repair repair, struct pd_roi *own)
{
    for (int side = 0; side < PD_CHANNELS; side++) {
        own[side] = rois[leg->channels[side]];
        own[side].repair = repair;
        own[side].saturation_counts = side < leg->sides ? own[side].saturation_counts : -INFINITY;
    }
}

void pd_leg_keep_stats(const struct pd_leg *leg, const struct pd_frame_stats *own, struct pd_frame_stats *frame_stats)
{
    for (int side = 0; side < leg->sides; side++)
        frame_stats[leg->channels[side]] = own[side];
}

enum pd_status pd_leg_load(const struct pd_problem *problem, const struct pd_leg *leg, void *state,
                           const struct pd_roi *rois, struct pd_frame_stats *frame_stats, struct pd_error *err)
{
    struct pd_roi own[PD_CHANNELS];
    struct pd_frame_stats stats[PD_CHANNELS];
    pd_leg_rois(leg, rois, PD_REPAIR_ALL, own);
    PD_TRY(problem->backend->load(state, own, stats, err));
    pd_leg_keep_stats(leg, stats, frame_stats);
    bool has_ceiling = false;
    for (int side = 0; side < PD_CHANNELS; side++) {
        if (shows_ceiling(problem, leg, rois, frame_stats, side)) {
            own[side].saturation_counts = stats[side].peak_counts;
            has_ceiling = true;
        }
    }
    if (has_ceiling)
        PD_TRY(problem->backend->load(state, own, stats, err));
    pd_leg_keep_stats(leg, stats, frame_stats);
    return PD_OK;
}

enum pd_status pd_problem_load(struct pd_problem *problem, const struct pd_roi *rois, struct pd_error *err)
{
    for (const struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++)
        PD_TRY(pd_leg_load(problem, leg, leg->state, rois, problem->frame_stats, err));
    return PD_OK;
}

bool pd_pair_shows_ceiling(const struct pd_problem *problem, const struct pd_roi *rois,
                           const struct pd_frame_stats *frame_stats)
{
    for (const struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++)
        if (shows_ceiling(problem, leg, rois, frame_stats, 0) || shows_ceiling(problem, leg, rois, frame_stats, 1))
            return true;
    return false;
}

struct pd_frame_stats pd_total_stats(const struct pd_problem *problem, const struct pd_frame_stats *frame_stats)
{
    struct pd_frame_stats total = frame_stats[0];
    for (int channel = 1; channel < problem->settings.channel_count; channel++)
        total = pd_frame_stats_merge(total, frame_stats[channel]);
    return total;
}

/* A saturated pixel may be a spike, which only the search for them tells. */
enum pd_repair pd_repair_for(const struct pd_problem *problem, const struct pd_frame_stats *frame_stats)
{
    const struct pd_frame_stats total = pd_total_stats(problem, frame_stats);
    const bool fills = !problem->legs[0].detector.masks;
    if (total.spike_px > 0 || (fills && total.saturated_px > 0))
        return PD_REPAIR_ALL;
    return fills && total.bad_px > 0 ? PD_REPAIR_MARKS : PD_REPAIR_NONE;
}
