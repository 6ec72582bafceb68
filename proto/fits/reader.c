/* Walks a file's HDUs through cfitsio, and checks each one's size and checksums before any pixel is read. */
#include "proto/fits/reader.h"

#include <ctype.h>
#include <fitsio.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/fits/handles.h"

struct pd_fits_reader {
    char *path;
    int fd;
    int64_t file_bytes;
    fitsfile *fits;
    int next_hdu, verified_count; /* of HDUs, which a rewind spares */
    int64_t next_hdu_at_byte;
    struct pd_fits_image image;
};

static enum pd_status refuse(const struct pd_fits_reader *reader, int hdu, const char *part, int fits_status,
                             struct pd_error *err)
{
    char cause[FLEN_STATUS];
    fits_get_errstatus(fits_status, cause);
    fits_clear_errmsg();
    const bool ran_out = fits_status == END_OF_FILE || fits_status == READ_ERROR || fits_status == NO_END;
    return pd_fail(err, PD_ERR_INPUT, "%s: %s the %s of HDU %d (%s)", reader->path,
                   ran_out ? "the file is truncated in" : "cannot read", part, hdu, cause);
}

static enum pd_status open_reader(struct pd_fits_reader *reader, struct pd_error *err)
{
    PD_TRY(pd_fits_file_open(&reader->fd, reader->path, err));
    reader->file_bytes = lseek(reader->fd, 0, SEEK_END);
    /* Even fits_open_diskfile trims spaces, expands '~' and tries other suffixes, so it never sees the user's name. */
    char alias[32];
    snprintf(alias, sizeof alias, "/proc/self/fd/%d", reader->fd);
    int fits_status = 0;
    if (fits_open_diskfile(&reader->fits, alias, READONLY, &fits_status))
        return refuse(reader, 0, "header", fits_status, err);
    return PD_OK;
}

enum pd_status pd_fits_open(struct pd_fits_reader **reader, const char *path, struct pd_error *err)
{
    *reader = calloc(1, sizeof **reader);
    if (!*reader)
        return pd_fail(err, PD_ERR_NOMEM, "%s: out of memory", path);
    (*reader)->fd = -1;
    (*reader)->path = strdup(path);
    const enum pd_status status =
        (*reader)->path ? open_reader(*reader, err) : pd_fail(err, PD_ERR_NOMEM, "%s: out of memory", path);
    if (status != PD_OK)
        pd_fits_close(reader);
    return status;
}

void pd_fits_close(struct pd_fits_reader **reader)
{
    if (!*reader)
        return;
    int fits_status = 0;
    if ((*reader)->fits)
        fits_close_file((*reader)->fits, &fits_status);
    if ((*reader)->fd >= 0)
        close((*reader)->fd);
    free((*reader)->path);
    free(*reader);
    *reader = NULL;
}

fitsfile *pd_fits_reader_handle(struct pd_fits_reader *reader)
{
    return reader->fits;
}

void pd_fits_rewind(struct pd_fits_reader *reader)
{
    reader->next_hdu = 0;
    reader->next_hdu_at_byte = 0;
    reader->image = (struct pd_fits_image){ 0 };
}

/* cfitsio reports a cut or damaged extension header as the file's end, which would drop frames without a word. */
static enum pd_status find_extension(const struct pd_fits_reader *reader, bool *found, struct pd_error *err)
{
    char start[8];
    const ssize_t count = pread(reader->fd, start, sizeof start, reader->next_hdu_at_byte);
    if (count < 0)
        return refuse(reader, reader->next_hdu, "header", READ_ERROR, err);
    *found = count > 0 && memcmp(start, "XTENSION", (size_t)count) == 0;
    const bool is_padding =
        reader->file_bytes - reader->next_hdu_at_byte < PD_FITS_BLOCK_BYTES || start[0] == '\0' || start[0] == ' ';
    if (*found || is_padding)
        return PD_OK;
    return pd_fail(err, PD_ERR_INPUT, "%s: what follows HDU %d is %s", reader->path, reader->next_hdu - 1,
                   memcmp(start, "SIMPLE  ", sizeof start) == 0 ? "a second FITS file; give the two separately"
                                                                : "not a FITS extension; the file is damaged");
}

/* As soon as it moves to the HDU, cfitsio divides by a compressed image's tile and block sizes; later it takes memory
 * for a tile. */
static enum pd_status check_tile_sizes(const struct pd_fits_reader *reader, struct pd_error *err)
{
    enum { CARD_BYTES = 80, VALUE_AT = 10 };
    bool is_rice = false, zero_tile = false, zero_block = false;
    double tile_px = 1;
    char card[CARD_BYTES + 1] = "";
    for (off_t at = reader->next_hdu_at_byte; pread(reader->fd, card, CARD_BYTES, at) == CARD_BYTES; at += CARD_BYTES) {
        if (strncmp(card, "END ", 4) == 0)
            break;
        const bool is_positive = strtod(card + VALUE_AT, NULL) >= 1;
        is_rice |= strncmp(card, "ZCMPTYPE= 'RICE", 15) == 0;
        const bool is_tile_side = strncmp(card, "ZTILE", 5) == 0 && isdigit((unsigned char)card[5]);
        zero_tile |= is_tile_side && !is_positive;
        tile_px *= is_tile_side ? strtod(card + VALUE_AT, NULL) : 1;
        zero_block |= strncmp(card, "ZVAL1 ", 6) == 0 && !is_positive;
    }
    if (zero_tile || (is_rice && zero_block))
        return pd_fail(err, PD_ERR_INPUT, "%s: the header of HDU %d is damaged: a tile or block size is not positive",
                       reader->path, reader->next_hdu);
    if (tile_px > (double)PD_FITS_MAX_SIDE_PX * PD_FITS_MAX_SIDE_PX)
        return pd_fail(err, PD_ERR_INPUT, "%s: HDU %d has tiles of %.0f pixels; the limit is %d x %d", reader->path,
                       reader->next_hdu, tile_px, PD_FITS_MAX_SIDE_PX, PD_FITS_MAX_SIDE_PX);
    return PD_OK;
}

/* Leaves plane_count 0 for an HDU that is not an image with pixels. */
static enum pd_status describe_hdu(struct pd_fits_reader *reader, int hdu, struct pd_error *err)
{
    struct pd_fits_image *image = &reader->image;
    *image = (struct pd_fits_image){ .hdu = hdu };
    int fits_status = 0, type = 0, bitpix = 0;
    LONGLONG axes[PD_FITS_MAX_AXES] = { 0 };
    if (fits_movabs_hdu(reader->fits, hdu + 1, &type, &fits_status) == 0 && type == IMAGE_HDU)
        fits_get_img_paramll(reader->fits, PD_FITS_MAX_AXES, &bitpix, &image->axis_count, axes, &fits_status);
    if (fits_status)
        return refuse(reader, hdu, "header", fits_status, err);
    if (image->axis_count < 2 || axes[0] < 1 || axes[1] < 1)
        return PD_OK;
    if (image->axis_count > PD_FITS_MAX_AXES)
        return pd_fail(err, PD_ERR_INPUT, "%s: HDU %d has %d axes; the limit is %d", reader->path, hdu,
                       image->axis_count, PD_FITS_MAX_AXES);
    if (axes[0] > PD_FITS_MAX_SIDE_PX || axes[1] > PD_FITS_MAX_SIDE_PX)
        return pd_fail(err, PD_ERR_INPUT, "%s: HDU %d is too large at %lld x %lld pixels; the limit is %d a side",
                       reader->path, hdu, axes[0], axes[1], PD_FITS_MAX_SIDE_PX);
    image->width_px = (int)axes[0];
    image->height_px = (int)axes[1];
    double plane_count = 1;
    for (int axis = 0; axis < image->axis_count; axis++) {
        image->axes[axis] = axes[axis];
        plane_count *= axis < 2 ? 1 : (double)axes[axis];
    }
    if (plane_count > INT32_MAX)
        return pd_fail(err, PD_ERR_INPUT, "%s: HDU %d claims %.0f planes; the limit is %d", reader->path, hdu,
                       plane_count, INT32_MAX);
    image->plane_count = (int64_t)plane_count;

    char name[FLEN_VALUE] = "";
    if (fits_read_key_str(reader->fits, "EXTNAME", name, NULL, &fits_status))
        fits_clear_errmsg();
    for (size_t i = 0; name[i]; i++)
        image->name[i] = isprint((unsigned char)name[i]) ? (char)toupper((unsigned char)name[i]) : '?';
    return PD_OK;
}

static enum pd_status verify_checksums(struct pd_fits_reader *reader, int hdu, struct pd_error *err)
{
    enum { WRONG = -1 };
    int data_verdict = 0, hdu_verdict = 0, fits_status = 0;
    if (hdu < reader->verified_count)
        return PD_OK;
    if (fits_verify_chksum(reader->fits, &data_verdict, &hdu_verdict, &fits_status))
        return refuse(reader, hdu, "checksum", fits_status, err);
    if (data_verdict == WRONG || hdu_verdict == WRONG)
        return pd_fail(err, PD_ERR_INPUT, "%s: HDU %d: " PD_FITS_CHECKSUM_FAILURE, reader->path, hdu);
    reader->verified_count++;
    return PD_OK;
}

static enum pd_status enter_next_hdu(struct pd_fits_reader *reader, struct pd_error *err)
{
    const int hdu = reader->next_hdu;
    PD_TRY(check_tile_sizes(reader, err));
    PD_TRY(describe_hdu(reader, hdu, err));
    int fits_status = 0;
    LONGLONG header_start, data_start, data_end;
    if (fits_get_hduaddrll(reader->fits, &header_start, &data_start, &data_end, &fits_status))
        return refuse(reader, hdu, "header", fits_status, err);
    if (data_end > reader->file_bytes || data_end < data_start)
        return pd_fail(err, PD_ERR_INPUT, "%s: the file is truncated: it has %lld bytes, but HDU %d needs %lld",
                       reader->path, (long long)reader->file_bytes, hdu, data_end);
    PD_TRY(verify_checksums(reader, hdu, err));
    reader->next_hdu++;
    reader->next_hdu_at_byte = data_end;
    return PD_OK;
}

enum pd_status pd_fits_next_image(struct pd_fits_reader *reader, const struct pd_fits_image **image,
                                  struct pd_error *err)
{
    *image = NULL;
    do {
        bool found = true;
        if (reader->next_hdu > 0)
            PD_TRY(find_extension(reader, &found, err));
        if (!found)
            return PD_OK;
        PD_TRY(enter_next_hdu(reader, err));
    } while (reader->image.plane_count == 0);
    *image = &reader->image;
    return PD_OK;
}

enum pd_status pd_fits_read_plane(struct pd_fits_reader *reader, int64_t plane, float *pixels, struct pd_error *err)
{
    const struct pd_fits_image *image = &reader->image;
    if (plane < 0 || plane >= image->plane_count)
        return pd_fail(err, PD_ERR_INPUT, "%s: HDU %d has no plane %lld", reader->path, image->hdu, (long long)plane);
    long first[PD_FITS_MAX_AXES] = { 1, 1 }, last[PD_FITS_MAX_AXES] = { image->width_px, image->height_px };
    long step[PD_FITS_MAX_AXES] = { 1, 1 };
    for (int axis = 2; axis < image->axis_count; axis++) {
        first[axis] = last[axis] = plane % image->axes[axis] + 1;
        step[axis] = 1;
        plane /= image->axes[axis];
    }
    float undefined = NAN;
    int fits_status = 0, any_undefined = 0;
    /* fits_read_pix is the faster, but cannot read a compressed image of more than three axes. */
    if (fits_is_compressed_image(reader->fits, &fits_status))
        fits_read_subset(reader->fits, TFLOAT, first, last, step, &undefined, pixels, &any_undefined, &fits_status);
    else
        fits_read_pix(reader->fits, TFLOAT, first, (LONGLONG)image->width_px * image->height_px, &undefined, pixels,
                      &any_undefined, &fits_status);
    return fits_status ? refuse(reader, image->hdu, "pixels", fits_status, err) : PD_OK;
}
