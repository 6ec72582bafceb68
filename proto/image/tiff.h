/* Reads the pages of a TIFF as the planes of one image. Errors name the file. */
#ifndef PD_PROTO_IMAGE_TIFF_H
#define PD_PROTO_IMAGE_TIFF_H

#include <stdbool.h>
#include <stdint.h>

#include "phasediv/error.h"

struct pd_tiff_shape {
    int width_px, height_px;
    int channel_count, slice_count, frame_count; /* as ImageJ has them; plain pages are slices */
};

/* By its first bytes. False for whatever cannot be read, or is not an ordinary file. */
bool pd_is_tiff(const char *path);

struct pd_tiff;

/* Goes over every page, and fails if any is cut short, in colour, or of another size than the first. Thumbnails and
 * masks that are marked as such are left out. */
enum pd_status pd_tiff_open(struct pd_tiff **tiff, struct pd_tiff_shape *shape, const char *path, struct pd_error *err);
void pd_tiff_close(struct pd_tiff **tiff);

/* Row 0 is the first that is stored. */
enum pd_status pd_tiff_read_plane(struct pd_tiff *tiff, int64_t plane, float *pixels, struct pd_error *err);

#endif
