/* Reads the images of a FITS file or a TIFF, whichever its content shows it to be, a plane at a time.
 *
 * The calls are those of proto/fits/reader.h. A TIFF is one image, described as a primary HDU would be, whose further
 * axes are those of ImageJ's channels, slices and frames that are longer than 1. In both, row 0 is the first that is
 * stored. */
#ifndef PD_PROTO_IMAGE_READER_H
#define PD_PROTO_IMAGE_READER_H

#include "proto/fits/reader.h"
#include "proto/image/tiff.h"

struct pd_image_reader;

enum pd_status pd_image_open(struct pd_image_reader **reader, const char *path, struct pd_error *err);
void pd_image_close(struct pd_image_reader **reader);

enum pd_status pd_image_next(struct pd_image_reader *reader, const struct pd_fits_image **image, struct pd_error *err);
void pd_image_rewind(struct pd_image_reader *reader);
enum pd_status pd_image_read_plane(struct pd_image_reader *reader, int64_t plane, float *pixels, struct pd_error *err);

/* One of the two is NULL. */
struct pd_fits_reader *pd_image_as_fits(const struct pd_image_reader *reader);
const struct pd_tiff_shape *pd_image_as_tiff(const struct pd_image_reader *reader);

#endif
