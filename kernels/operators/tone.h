/* Tone curves: inversion, gamma, and both on the way to eight bits. `d_out` may be `d_in` where the types agree. */
#ifndef PD_OPERATORS_TONE_H
#define PD_OPERATORS_TONE_H

#include <stdint.h>

#include "kernels/operators/blocks.h"
#include "kernels/operators/device.h"
#include "kernels/operators/levels.h"

#ifdef __cplusplus
extern "C" {
#endif

#define PD_MIN_GAMMA 0.1
#define PD_MAX_GAMMA 10.0

/* white + black - in, with no clipping. NaN stays NaN. */
enum pd_status pd_invert(struct pd_device *device, float *d_out, const float *d_in, int count, struct pd_levels levels,
                         struct pd_blocks blocks, struct pd_error *err);

/* black + (white - black) t^(1 / gamma), where t = (in - black) / (white - black), clipped to 0..1. A gamma above 1
 * brightens. NaN stays NaN. */
enum pd_status pd_gamma(struct pd_device *device, float *d_out, const float *d_in, int count, struct pd_levels levels,
                        float gamma, struct pd_blocks blocks, struct pd_error *err);

/* 255 t^(1 / gamma), rounded, or 255 less that. NaN gives 0 either way. The levels are on the device. */
enum pd_status pd_quantise(struct pd_device *device, uint8_t *d_out, const float *d_in, int count,
                           const struct pd_levels *d_levels, float gamma, bool inverts, struct pd_error *err);

enum pd_status pd_check_gamma(float gamma, struct pd_error *err);

#ifdef __cplusplus
}
#endif
#endif
