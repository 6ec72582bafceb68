/* The magnitude of the Sobel gradient. */
#ifndef PD_OPERATORS_SOBEL_H
#define PD_OPERATORS_SOBEL_H

#include "kernels/operators/blocks.h"
#include "kernels/operators/device.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Beyond an edge the nearest pixel stands in. A NaN spreads to its eight neighbours. The images must not overlap. */
enum pd_status pd_sobel(struct pd_device *device, float *d_out, const float *d_in, int width, int height,
                        struct pd_blocks blocks, struct pd_error *err);

/* What pd_sobel hands over to. */
enum pd_status pd_sobel_on_gpu(struct pd_device *device, float *d_out, const float *d_in, int width, int height,
                               struct pd_blocks blocks, struct pd_error *err);

#ifdef __cplusplus
}
#endif
#endif
