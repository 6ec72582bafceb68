/* The operations of pd_backend on a tracker. Both GPU backends have the fused one, in fused/tracker.cu. */
#pragma once

#include "kernels/backends/cuda/anchor.cuh"

namespace pd
{

pd_status create_tracker(void **tracker, const pd_shape &shape, pd_detector detector, pd_error *err);
/* The one that is not in use. */
Anchor spare_anchor(void *tracker);
void adopt_anchor(void *tracker, pd_detector detector);
pd_status track(void *tracker, const pd_roi *rois, pd_frame_stats *frame_stats, pd_gradient *gradient,
                pd_errand meanwhile, pd_error *err);
pd_status hand_over(void *tracker, void *state, pd_error *err);
pd_status stand_by(void *tracker, bool waits, pd_error *err);

} // namespace pd
