/* Headers: single keys, and carrying an image's whole header over to an image that was made from it.
 *
 * A NULL reader stands for an image with no cards, such as a TIFF's. */
#ifndef PD_PROTO_FITS_HEADER_H
#define PD_PROTO_FITS_HEADER_H

#include "proto/fits/reader.h"
#include "proto/fits/writer.h"

#define PD_FITS_VALUE_BYTES 72

/* Of a reader's current image, or the image that a writer has just begun. Gives a value of any type as text, without
 * quotes or trailing spaces. False if there is none. */
bool pd_fits_find_key(struct pd_fits_reader *reader, const char *key, char *value);
bool pd_fits_find_written_key(struct pd_fits_writer *writer, const char *key, char *value);

/* Removes every card with this keyword, if there is any. */
void pd_fits_drop_key(struct pd_fits_writer *writer, const char *key);

/* Pixel p of the new image is at matrix * p + offset_px in the old. Pixels count from 0, and x comes first. */
struct pd_pixel_map {
    double matrix[2][2];
    double offset_px[2];
};

struct pd_fits_lineage {
    struct pd_pixel_map map;
    bool is_whole;     /* the new image has every pixel of the old */
    bool keeps_planes; /* and the old one's planes, in order, so that coordinates past the second still hold */
};

/* Copies the cards of the reader's current image to the image just begun, with those that it inherits from an empty
 * primary HDU, and adjusts the coordinates. Leaves out the cards that describe the old file's storage, and any whose
 * keyword FITS does not allow. `unit` becomes BUNIT if there is none, and `history` is added as HISTORY. */
enum pd_status pd_fits_inherit_header(struct pd_fits_writer *writer, struct pd_fits_reader *reader,
                                      const struct pd_fits_lineage *lineage, const char *unit, const char *history,
                                      struct pd_error *err);

#endif
