/* The mean of several pairs, as float32 frames of the camera's own size, in memory that the caller provides.
 *
 * A pixel that is not a number in any exposure is none in the mean. One that is saturated in any is left at the
 * saturation level, where the sensor finds it as it would in a single frame. */
#ifndef PD_PIPELINE_PAIRING_COADD_H
#define PD_PIPELINE_PAIRING_COADD_H

#include "phasediv/settings.h"

struct coadd {
    struct pd_settings settings; /* only sizes and levels are read */
    int count;                   /* of pairs so far; set it to 0 to give the sum up */
    struct pd_pair mean;         /* the shape, and after coadd_finish the pixels */
    enum pd_pixel_type types[PD_MAX_CHANNELS];
    struct coadd_ceiling {
        uint8_t *reached; /* by each pixel of the region of interest */
        float counts;     /* the saturation level if it is known, and otherwise the highest value so far */
        bool is_real;     /* known, or shown by a plateau in one exposure */
    } ceilings[PD_MAX_CHANNELS];
};

/* Only this allocates. `coadd` starts as zeros, and coadd_free accepts it in any state. */
enum pd_status coadd_init(struct coadd *coadd, const struct pd_settings *settings, struct pd_error *err);
void coadd_free(struct coadd *coadd);

/* The memory that a sum of such pairs takes. Frames that are all the same pixels are summed once. */
size_t coadd_bytes(const struct coadd *coadd, const struct pd_pair *pair);
/* `memory` is aligned for floats. The pair itself is still to be added. */
void coadd_begin(struct coadd *coadd, const struct pd_pair *pair, void *memory);
bool coadd_has_shape_of(const struct coadd *coadd, const struct pd_pair *pair);
/* The pair has that shape, and has passed pd_settings_check_frame. */
void coadd_add(struct coadd *coadd, const struct pd_pair *pair);
/* Returns the mean, and leaves the count at 0. */
struct pd_pair coadd_finish(struct coadd *coadd);

#endif
