/* Reads the images of a FITS file (plain, gzipped or tile-compressed) a plane at a time.
 *
 * Its memory does not depend on the file's length. A path is only a path: none of cfitsio's name syntax applies. Errors
 * name the file. */
#ifndef PD_PROTO_FITS_READER_H
#define PD_PROTO_FITS_READER_H

#include <fnmatch.h>
#include <stdbool.h>
#include <stdint.h>

#include "proto/fits/file.h"

#define PD_FITS_MAX_AXES 9

struct pd_fits_image {
    int hdu;       /* the primary is 0 */
    char name[72]; /* EXTNAME in capitals, or empty */
    int width_px, height_px;
    int64_t plane_count; /* the product of the further axes */
    int axis_count;
    int64_t axes[PD_FITS_MAX_AXES]; /* NAXIS1 first */
};

struct pd_fits_reader;

enum pd_status pd_fits_open(struct pd_fits_reader **reader, const char *path, struct pd_error *err);
void pd_fits_close(struct pd_fits_reader **reader);

/* Moves to the next HDU that has pixels on two axes or more, and sets *image to it, or to NULL at the end of the file.
 * The description lasts until the next call. Fails if any HDU that it comes to is cut short, or fails its
 * CHECKSUM or DATASUM. */
enum pd_status pd_fits_next_image(struct pd_fits_reader *reader, const struct pd_fits_image **image,
                                  struct pd_error *err);

/* Goes back to before the first image. */
void pd_fits_rewind(struct pd_fits_reader *reader);

/* Reads width_px x height_px values of the current image, scaled by BSCALE and BZERO. Undefined pixels are NaN. */
enum pd_status pd_fits_read_plane(struct pd_fits_reader *reader, int64_t plane, float *pixels, struct pd_error *err);

/* Whether an extension's EXTNAME matches a shell pattern. */
static inline bool pd_image_is_named(const struct pd_fits_image *image, const char *pattern)
{
    return image->hdu > 0 && fnmatch(pattern, image->name, FNM_EXTMATCH) == 0;
}

/* Pipelines and cameras store these beside the data proper. */
static inline bool pd_image_is_companion(const struct pd_fits_image *image)
{
    return pd_image_is_named(
        image, "@(THUMB*|PREVIEW|MASK|BPM|DQ|QUALITY|ERR|ERROR|UNCERT|SIGMA|VAR|VARIANCE|IVAR|WEIGHT|WHT)");
}

/* Reads an array of one axis, which is how NumPy and IDL save a list, and which pd_fits_next_image passes over.
 * Sets *length to that of the file's first such array, or to 0 if it has none, and reads it only if it fits. The image
 * reader must have been through the whole file, since that is what finds damage. Errors name the file. */
enum pd_status pd_vector_read(const char *path, float *values, int capacity, int64_t *length, struct pd_error *err);

#endif
