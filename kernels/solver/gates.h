/* Validity. No single figure tells good pairs from bad, so each gate gives its own flag; 0 is a pass. These gates hold
 * for every kind of object, and each kind adds its own. */
#ifndef PD_SOLVER_GATES_H
#define PD_SOLVER_GATES_H

#include "kernels/solver/object.h"

/* On the loaded pair's tallies. */
uint32_t pd_gate_pixels(const struct pd_rig *rig);

bool pd_is_too_uncertain(const struct pd_rig *rig, const struct pd_fit *fit);
uint32_t pd_gate_fit(const struct pd_rig *rig, const struct pd_weighting *weighting, const struct pd_fit *fit);

/* A warning only. */
uint32_t pd_check_channel_order(const struct pd_rig *rig, const struct pd_weighting *weighting,
                                const struct pd_fit *fit, const float *sharpness);

#endif
