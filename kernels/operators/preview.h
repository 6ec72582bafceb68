/* Turns an image into eight bits for a screen: flattening, automatic levels, gamma and inversion. */
#ifndef PD_OPERATORS_PREVIEW_H
#define PD_OPERATORS_PREVIEW_H

#include <stdint.h>

#include "kernels/operators/homomorphic.h"
#include "kernels/operators/tone.h"

#ifdef __cplusplus
extern "C" {
#endif

struct pd_preview_settings {
    float gamma; /* from PD_MIN_GAMMA to PD_MAX_GAMMA; above 1 brightens */
    bool inverts;
    bool flattens; /* by the homomorphic filter */
    struct pd_homomorphic_settings flattening;
};

#define PD_PREVIEW_DEFAULTS                                                                                            \
    {                                                                                                                  \
        2.2f, false, false, PD_HOMOMORPHIC_DEFAULTS                                                                    \
    }

struct pd_preview;

/* The device must outlive the preview. */
enum pd_status pd_preview_create(struct pd_preview **preview, struct pd_device *device, int width, int height,
                                 const struct pd_preview_settings *settings, struct pd_error *err);
void pd_preview_destroy(struct pd_preview **preview);

/* Both images are in host memory. It waits for the result, and allocates nothing. The levels are pd_find_levels', and
 * a NaN comes out as 0. */
enum pd_status pd_preview_render(struct pd_preview *preview, uint8_t *picture, const float *image,
                                 struct pd_error *err);

#ifdef __cplusplus
}
#endif
#endif
