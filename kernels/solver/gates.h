/* Validity. No single figure tells good pairs from bad, so each gate gives its own flag; 0 is a pass. */
#ifndef PD_SOLVER_GATES_H
#define PD_SOLVER_GATES_H

#include "kernels/solver/fit.h"
#include "kernels/solver/shift.h"

uint32_t pd_saturated_px(const struct pd_rig *rig, int channel);

/* On the loaded pair's tallies. */
uint32_t pd_gate_pixels(const struct pd_rig *rig);
uint32_t pd_gate_signal(const struct pd_rig *rig, const struct pd_match *match);
/* Two scenes that share one large feature correlate well, but leave far more of their contrast unexplained. */
uint32_t pd_gate_unexplained(const struct pd_rig *rig, const struct pd_match *match, float misfit);
bool pd_is_too_uncertain(const struct pd_rig *rig, const struct pd_fit *fit);
uint32_t pd_gate_fit(const struct pd_rig *rig, const struct pd_weighting *weighting, const struct pd_fit *fit);

/* A warning only: swapped channels fit perfectly, and so does a real defocus that the diversity cancels. */
uint32_t pd_check_channel_order(const struct pd_rig *rig, const struct pd_weighting *weighting, const float *sharpness);

#endif
