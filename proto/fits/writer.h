/* Writes a FITS file a plane or a row at a time.
 *
 * It takes its name only when it is whole, so a run that fails leaves an earlier file of that name as it was.
 *
 *     create; begin_image, keys, planes; any number of further images and tables; commit.
 *
 * After any failure, call pd_fits_discard. */
#ifndef PD_PROTO_FITS_WRITER_H
#define PD_PROTO_FITS_WRITER_H

#include "phasediv/error.h"
#include "phasediv/types.h"
#include "proto/fits/reader.h"

struct pd_fits_writer;

/* Unless it `replaces`, a file of that name is an error, both here and at the commit. */
enum pd_status pd_fits_create(struct pd_fits_writer **writer, const char *path, bool replaces, struct pd_error *err);

/* Gives each HDU its checksums, and moves the file into place. Whatever the outcome, the writer is gone. */
enum pd_status pd_fits_commit(struct pd_fits_writer **writer, struct pd_error *err);

/* Removes what was written. Does nothing after a commit. */
void pd_fits_discard(struct pd_fits_writer **writer);

/* The first image is the primary HDU. `name` becomes EXTNAME and may be NULL. `axes` starts with width and height. */
enum pd_status pd_fits_begin_image(struct pd_fits_writer *writer, const char *name, enum pd_pixel_type type,
                                   int axis_count, const int64_t *axes, struct pd_error *err);

/* The image's next plane, in the type that it was begun with. Every plane must be written. */
enum pd_status pd_fits_write_plane(struct pd_fits_writer *writer, const void *pixels, struct pd_error *err);

struct pd_fits_column {
    const char *name, *unit; /* the unit may be NULL */
    int count;               /* values in each row */
};

/* These columns are float64. */
enum pd_status pd_fits_begin_table(struct pd_fits_writer *writer, const char *name, int column_count,
                                   const struct pd_fits_column *columns, struct pd_error *err);

enum pd_fits_storage { PD_FITS_FLOAT64, PD_FITS_INT64 };

/* A further column, before the first row. */
enum pd_status pd_fits_add_column(struct pd_fits_writer *writer, const struct pd_fits_column *column,
                                  enum pd_fits_storage storage, struct pd_error *err);

/* `values` holds the columns one after another. */
enum pd_status pd_fits_write_row(struct pd_fits_writer *writer, const double *values, struct pd_error *err);

/* Header keys of the HDU last begun. Write them before its data, which would otherwise have to move. In a text, bytes
 * that FITS does not allow become '?'. */
enum pd_status pd_fits_key_text(struct pd_fits_writer *writer, const char *key, const char *value, const char *comment,
                                struct pd_error *err);
enum pd_status pd_fits_key_integer(struct pd_fits_writer *writer, const char *key, int64_t value, const char *comment,
                                   struct pd_error *err);
enum pd_status pd_fits_key_real(struct pd_fits_writer *writer, const char *key, double value, const char *comment,
                                struct pd_error *err);

/* For images of bit codes, in place of pd_fits_begin_image and pd_fits_write_plane: integers of 4 or 8 bytes whose top
 * bit is clear, which no camera's pixel type holds. The image has the axes of `shape`. */
enum pd_status pd_fits_begin_codes(struct pd_fits_writer *writer, const struct pd_fits_image *shape, size_t code_bytes,
                                   struct pd_error *err);
/* Planes count from 0. cfitsio swaps the bytes of `codes` while it works. */
enum pd_status pd_fits_write_codes(struct pd_fits_writer *writer, const struct pd_fits_image *shape, size_t code_bytes,
                                   int64_t plane, void *codes, struct pd_error *err);

#endif
