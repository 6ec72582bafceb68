/* Writes images and tables through cfitsio to a temporary file, which a commit renames. */
#include "proto/fits/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <fitsio.h>
#include <libgen.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/fits/handles.h"

struct pd_fits_writer {
    char path[PATH_MAX];      /* as the caller gave it */
    char target[PATH_MAX];    /* the same, past any symbolic link */
    char temporary[PATH_MAX]; /* empty while there is no such file */
    bool replaces;
    fitsfile *fits;
    int fits_status; /* once it is set, cfitsio calls do nothing */
    int pixel_code, column_count;
    int64_t plane_px, plane_count, planes_written, rows_written;
};

static enum pd_status refuse(const char *path, const char *cause, struct pd_error *err)
{
    return pd_fail(err, PD_ERR_SYSTEM, "%s: cannot write it: %s", path, cause);
}

static enum pd_status outcome(const struct pd_fits_writer *writer, struct pd_error *err)
{
    if (!writer->fits_status)
        return PD_OK;
    char cause[FLEN_STATUS];
    fits_get_errstatus(writer->fits_status, cause);
    fits_clear_errmsg();
    return refuse(writer->path, writer->fits_status == WRITE_ERROR ? "the disk is full or failing" : cause, err);
}

fitsfile *pd_fits_writer_handle(struct pd_fits_writer *writer)
{
    return writer->fits;
}

enum pd_status pd_fits_writer_outcome(struct pd_fits_writer *writer, int fits_status, struct pd_error *err)
{
    writer->fits_status = writer->fits_status ? writer->fits_status : fits_status;
    return outcome(writer, err);
}

static enum pd_status create_temporary(struct pd_fits_writer *writer, const char *path, struct pd_error *err)
{
    if (!path[0])
        return pd_fail(err, PD_ERR_INPUT, "the output file's name is empty");
    if (snprintf(writer->path, PATH_MAX, "%s", path) >= PATH_MAX)
        return refuse(path, strerror(ENAMETOOLONG), err);
    const char *suffix = strrchr(path, '.');
    if (suffix && (strcasecmp(suffix, ".gz") == 0 || strcasecmp(suffix, ".fz") == 0))
        return pd_fail(err, PD_ERR_INPUT,
                       "%s: the output is plain FITS; name it without %s, and compress it afterwards", path, suffix);
    struct stat existing;
    const bool exists = stat(path, &existing) == 0;
    if (!exists && errno != ENOENT)
        return refuse(path, strerror(errno), err);
    if ((exists && !S_ISREG(existing.st_mode)) || path[strlen(path) - 1] == '/')
        return refuse(path, "it is a directory, a pipe or a device, not a file", err);
    if (!writer->replaces)
        PD_TRY(pd_file_check_absent(path, err));
    if (exists && (access(path, W_OK) != 0 || !realpath(path, writer->target)))
        return refuse(path, strerror(errno), err);
    if (!exists)
        memcpy(writer->target, writer->path, PATH_MAX);

    /* Beside the target, so that rename works. An absolute name is safe from cfitsio's reading of '~' and spaces. */
    char scratch[PATH_MAX], folder[PATH_MAX];
    memcpy(scratch, writer->target, PATH_MAX);
    if (!realpath(dirname(scratch), folder))
        return refuse(path, strerror(errno), err);
    if (snprintf(scratch, FLEN_FILENAME, "%s/.phasediv-XXXXXX", folder) >= FLEN_FILENAME)
        return refuse(path, strerror(ENAMETOOLONG), err);
    const int fd = mkstemp(scratch);
    if (fd < 0)
        return refuse(path, strerror(errno), err);
    close(fd);
    unlink(scratch); /* cfitsio insists on making the file itself */
    if (fits_create_diskfile(&writer->fits, scratch, &writer->fits_status))
        return outcome(writer, err);
    memcpy(writer->temporary, scratch, PATH_MAX);
    if (exists)
        chmod(writer->temporary, existing.st_mode & ACCESSPERMS);
    return PD_OK;
}

enum pd_status pd_fits_create(struct pd_fits_writer **writer, const char *path, bool replaces, struct pd_error *err)
{
    *writer = calloc(1, sizeof **writer);
    if (!*writer)
        return pd_fail(err, PD_ERR_NOMEM, "%s: out of memory", path);
    (*writer)->replaces = replaces;
    const enum pd_status status = create_temporary(*writer, path, err);
    if (status != PD_OK)
        pd_fits_discard(writer);
    return status;
}

void pd_fits_discard(struct pd_fits_writer **writer)
{
    if (!*writer)
        return;
    int fits_status = 0;
    if ((*writer)->fits) {
        /* Closing would otherwise fill the planes that were never written. */
        if ((*writer)->planes_written < (*writer)->plane_count)
            fits_resize_img((*writer)->fits, BYTE_IMG, 0, NULL, &fits_status);
        fits_close_file((*writer)->fits, &fits_status);
    }
    if ((*writer)->temporary[0])
        unlink((*writer)->temporary);
    free(*writer);
    *writer = NULL;
}

static enum pd_status check_image_complete(const struct pd_fits_writer *writer, struct pd_error *err)
{
    return writer->planes_written < writer->plane_count ? refuse(writer->path, "an image lacks planes", err) : PD_OK;
}

/* An HDU has these from its start, or its data might have to move to make room. */
static void reserve_checksums(struct pd_fits_writer *writer)
{
    fits_write_key_str(writer->fits, "CHECKSUM", "0000000000000000", "of the HDU", &writer->fits_status);
    fits_write_key_str(writer->fits, "DATASUM", "0", "of its data", &writer->fits_status);
}

/* As fits_write_chksum, without the date that would make the same command's files differ. */
static void write_checksums(fitsfile *fits, int *status)
{
    int count = 0;
    fits_get_num_hdus(fits, &count, status);
    for (int hdu = 1; hdu <= count; hdu++) {
        unsigned long data_sum = 0, sum = 0;
        LONGLONG header_start = 0, data_start = 0, data_end = 0;
        char text[FLEN_VALUE];
        fits_movabs_hdu(fits, hdu, NULL, status);
        fits_get_chksum(fits, &data_sum, &sum, status);
        snprintf(text, sizeof text, "%lu", data_sum);
        fits_modify_key_str(fits, "DATASUM", text, "&", status);
        fits_get_hduaddrll(fits, &header_start, &data_start, &data_end, status);
        ffmbyt(fits, header_start, false, status);
        ffcsum(fits, (data_start - header_start) / PD_FITS_BLOCK_BYTES, &data_sum, status);
        fits_encode_chksum(data_sum, true, text);
        fits_modify_key_str(fits, "CHECKSUM", text, "&", status);
    }
}

static enum pd_status finish(struct pd_fits_writer *writer, struct pd_error *err)
{
    PD_TRY(check_image_complete(writer, err));
    LONGLONG header_start, data_start, end_bytes = 0;
    fits_flush_file(writer->fits, &writer->fits_status);
    write_checksums(writer->fits, &writer->fits_status);
    fits_get_hduaddrll(writer->fits, &header_start, &data_start, &end_bytes, &writer->fits_status);
    fits_close_file(writer->fits, &writer->fits_status);
    writer->fits = NULL;
    PD_TRY(outcome(writer, err));

    /* cfitsio never syncs, and misses a failure in the last few kilobytes. */
    const int fd = open(writer->temporary, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return refuse(writer->path, strerror(errno), err);
    const bool whole = fsync(fd) == 0 && lseek(fd, 0, SEEK_END) == end_bytes;
    close(fd);
    if (!whole)
        return refuse(writer->path, "the disk is full or failing", err);
    if (!pd_file_take_name(writer->temporary, writer->target, writer->replaces))
        return refuse(writer->path, strerror(errno), err);
    writer->temporary[0] = '\0';
    return PD_OK;
}

enum pd_status pd_fits_commit(struct pd_fits_writer **writer, struct pd_error *err)
{
    const enum pd_status status = finish(*writer, err);
    pd_fits_discard(writer);
    return status;
}

enum pd_status pd_fits_begin_image(struct pd_fits_writer *writer, const char *name, enum pd_pixel_type type,
                                   int axis_count, const int64_t *axes, struct pd_error *err)
{
    PD_TRY(check_image_complete(writer, err));
    if (axis_count < 2 || axis_count > PD_FITS_MAX_AXES || pd_pixel_bytes(type) == 0)
        return refuse(writer->path, "the image's axes or pixel type are not supported", err);
    LONGLONG lengths[PD_FITS_MAX_AXES];
    writer->plane_px = axes[0] * axes[1];
    writer->plane_count = 1;
    writer->planes_written = 0;
    for (int axis = 0; axis < axis_count; axis++) {
        lengths[axis] = axes[axis];
        writer->plane_count *= axis < 2 ? 1 : axes[axis];
    }
    writer->pixel_code = type == PD_PIXEL_U8 ? TBYTE : type == PD_PIXEL_U16 ? TUSHORT : TFLOAT;
    const int bitpix = type == PD_PIXEL_U8 ? BYTE_IMG : type == PD_PIXEL_U16 ? USHORT_IMG : FLOAT_IMG;
    fits_create_imgll(writer->fits, bitpix, axis_count, lengths, &writer->fits_status);
    reserve_checksums(writer);
    return name ? pd_fits_key_text(writer, "EXTNAME", name, NULL, err) : outcome(writer, err);
}

enum pd_status pd_fits_write_plane(struct pd_fits_writer *writer, const void *pixels, struct pd_error *err)
{
    if (writer->planes_written == writer->plane_count)
        return refuse(writer->path, "more planes than the image has", err);
    /* cfitsio may swap the bytes of the array that it is given, in place, so it gets a copy. */
    float chunk[1 << 14];
    const int64_t chunk_px = sizeof chunk / sizeof *chunk;
    const size_t pixel_bytes = writer->pixel_code == TBYTE ? 1 : writer->pixel_code == TUSHORT ? 2 : 4;
    for (int64_t done_px = 0; done_px < writer->plane_px; done_px += chunk_px) {
        const int64_t count = writer->plane_px - done_px < chunk_px ? writer->plane_px - done_px : chunk_px;
        memcpy(chunk, (const char *)pixels + (size_t)done_px * pixel_bytes, (size_t)count * pixel_bytes);
        fits_write_img(writer->fits, writer->pixel_code, writer->planes_written * writer->plane_px + done_px + 1, count,
                       chunk, &writer->fits_status);
    }
    writer->planes_written++;
    return outcome(writer, err);
}

enum pd_status pd_fits_begin_table(struct pd_fits_writer *writer, const char *name, int column_count,
                                   const struct pd_fits_column *columns, struct pd_error *err)
{
    PD_TRY(check_image_complete(writer, err));
    fits_create_tbl(writer->fits, BINARY_TBL, 0, 0, NULL, NULL, NULL, name, &writer->fits_status);
    reserve_checksums(writer);
    writer->column_count = 0;
    writer->rows_written = 0;
    for (int c = 0; c < column_count; c++)
        PD_TRY(pd_fits_add_column(writer, &columns[c], PD_FITS_FLOAT64, err));
    return outcome(writer, err);
}

enum pd_status pd_fits_add_column(struct pd_fits_writer *writer, const struct pd_fits_column *column,
                                  enum pd_fits_storage storage, struct pd_error *err)
{
    char format[16], unit_key[FLEN_KEYWORD];
    writer->column_count++;
    snprintf(format, sizeof format, "%d%c", column->count, storage == PD_FITS_INT64 ? 'K' : 'D');
    snprintf(unit_key, sizeof unit_key, "TUNIT%d", writer->column_count);
    fits_insert_col(writer->fits, writer->column_count, (char *)column->name, format, &writer->fits_status);
    return column->unit ? pd_fits_key_text(writer, unit_key, column->unit, NULL, err) : outcome(writer, err);
}

enum pd_status pd_fits_write_row(struct pd_fits_writer *writer, const double *values, struct pd_error *err)
{
    writer->rows_written++;
    for (int column = 1; column <= writer->column_count; column++) {
        long count = 0;
        fits_get_coltype(writer->fits, column, NULL, &count, NULL, &writer->fits_status);
        for (long i = 1; i <= count; i++) {
            double value = *values++;
            fits_write_col_dbl(writer->fits, column, writer->rows_written, i, 1, &value, &writer->fits_status);
        }
    }
    return outcome(writer, err);
}

enum pd_status pd_fits_key_text(struct pd_fits_writer *writer, const char *key, const char *value, const char *comment,
                                struct pd_error *err)
{
    char *printable = strdup(value);
    if (!printable)
        return pd_fail(err, PD_ERR_NOMEM, "%s: out of memory", writer->path);
    size_t quoted_length = 0;
    for (char *c = printable; *c; c++) {
        if (*c < ' ' || *c > '~')
            *c = '?';
        quoted_length += *c == '\'' ? 2 : 1;
    }
    if (quoted_length > 68) /* what one card holds */
        fits_write_key_longwarn(writer->fits, &writer->fits_status);
    fits_write_key_longstr(writer->fits, key, printable, comment, &writer->fits_status);
    free(printable);
    return outcome(writer, err);
}

enum pd_status pd_fits_key_integer(struct pd_fits_writer *writer, const char *key, int64_t value, const char *comment,
                                   struct pd_error *err)
{
    fits_write_key_lng(writer->fits, key, value, comment, &writer->fits_status);
    return outcome(writer, err);
}

enum pd_status pd_fits_key_real(struct pd_fits_writer *writer, const char *key, double value, const char *comment,
                                struct pd_error *err)
{
    const int significant_digits = -15; /* cfitsio's way to ask for %.15G */
    fits_write_key_dbl(writer->fits, key, value, significant_digits, comment, &writer->fits_status);
    return outcome(writer, err);
}

enum pd_status pd_fits_begin_codes(struct pd_fits_writer *writer, const struct pd_fits_image *shape, size_t code_bytes,
                                   struct pd_error *err)
{
    LONGLONG lengths[PD_FITS_MAX_AXES];
    for (int axis = 0; axis < shape->axis_count; axis++)
        lengths[axis] = shape->axes[axis];
    fits_create_imgll(writer->fits, code_bytes == sizeof(int64_t) ? LONGLONG_IMG : LONG_IMG, shape->axis_count, lengths,
                      &writer->fits_status);
    reserve_checksums(writer);
    return outcome(writer, err);
}

enum pd_status pd_fits_write_codes(struct pd_fits_writer *writer, const struct pd_fits_image *shape, size_t code_bytes,
                                   int64_t plane, void *codes, struct pd_error *err)
{
    const int64_t count = (int64_t)shape->width_px * shape->height_px;
    int status = 0;
    fits_write_img(writer->fits, code_bytes == sizeof(int64_t) ? TLONGLONG : TINT, plane * count + 1, count, codes,
                   &status);
    return pd_fits_writer_outcome(writer, status, err);
}
