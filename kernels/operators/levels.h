/* Black and white levels that a few wild pixels cannot move. */
#ifndef PD_OPERATORS_LEVELS_H
#define PD_OPERATORS_LEVELS_H

#include "kernels/operators/device.h"

#ifdef __cplusplus
extern "C" {
#endif

struct pd_levels {
    float black, white;
};

/* Of the finite pixels in an even sample of the image, a thousandth lie below black and as many above white. Both are 0
 * if there is no such pixel. */
enum pd_status pd_find_levels(struct pd_device *device, struct pd_levels *d_levels, const float *d_image, int count,
                              struct pd_error *err);

#ifdef __cplusplus
}
#endif
#endif
