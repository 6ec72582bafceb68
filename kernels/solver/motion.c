#include "kernels/solver/motion.h"

#include "kernels/operators/census/peak.h"

/* The Sun changes within a minute, and the match fades with it. Each renewal adds one match's error to all later
 * motion, so a moment of bad seeing does not cause one. */
#define FADED_SHARE 0.85f
#define FADED_PAIRS_TO_RENEW 8

/* These leave the frames themselves beyond doubt. */
#define FLAGS_OF_THE_FIT (PD_FLAG_UNCONVERGED | PD_FLAG_UNCERTAIN | PD_FLAG_AMBIGUOUS)

static void take_as_reference(struct pd_reference *reference, float x_px, float y_px)
{
    *reference = (struct pd_reference){
        .number = reference->number + 1, .is_held = true, .is_due = true, .x_px = x_px, .y_px = y_px
    };
}

static void renew_if_faded(struct pd_reference *reference, const struct pd_motion *motion)
{
    if (reference->first_quality == 0)
        reference->first_quality = motion->quality;
    reference->faded_pairs = motion->quality < FADED_SHARE * reference->first_quality ? reference->faded_pairs + 1 : 0;
    if (reference->faded_pairs >= FADED_PAIRS_TO_RENEW)
        take_as_reference(reference, motion->x_px, motion->y_px);
}

static enum pd_status match(const struct pd_reference *reference, struct pd_meters *meters, struct pd_motion *motion,
                            struct pd_error *err)
{
    const struct pd_rig *rig = meters->rig;
    struct pd_distances distances;
    PD_TRY(pd_matcher_collect(&meters->matcher, &distances, err));
    *motion = pd_peak_motion(&distances, rig->settings.motion.range_px, rig->settings.sampling);
    motion->reference = reference->number;
    if (motion->status != PD_MOTION_VALID)
        return PD_OK;
    const double nm_per_px = pd_rig_tilt_rad_per_px(rig) * pd_rig_nm_per_rad(rig);
    motion->x_px += reference->x_px;
    motion->y_px += reference->y_px;
    motion->z2_nm = (float)(motion->x_px * nm_per_px);
    motion->z3_nm = (float)(motion->y_px * nm_per_px);
    return PD_OK;
}

enum pd_status pd_motion_measure(struct pd_reference *reference, struct pd_meters *meters, struct pd_result *result,
                                 struct pd_error *err)
{
    struct pd_motion *motion = &result->motion;
    if (!meters->motion_device)
        return PD_OK;
    if (!reference->is_held && result->valid) {
        take_as_reference(reference, 0, 0);
        *motion = (struct pd_motion){ .status = PD_MOTION_VALID, .reference = reference->number, .quality = 1 };
    } else if (!reference->is_held) {
        *motion = (struct pd_motion){ .status = PD_MOTION_NO_REFERENCE, .reference = reference->number };
    } else if (!result->valid && result->flags & ~(uint32_t)FLAGS_OF_THE_FIT) {
        *motion = (struct pd_motion){ .status = PD_MOTION_REFUSED, .reference = reference->number };
    } else {
        PD_TRY(match(reference, meters, motion, err));
        if (result->valid && motion->status == PD_MOTION_VALID)
            renew_if_faded(reference, motion);
    }
    return PD_OK;
}

enum pd_status pd_motion_prepare(struct pd_reference *reference, struct pd_meters *meters, struct pd_error *err)
{
    if (!reference->is_due)
        return PD_OK;
    reference->is_due = false;
    return pd_matcher_set_reference(&meters->matcher, meters->d_frame, err);
}
