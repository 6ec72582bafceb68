/* Checks that a file is FITS, unpacks a gzipped one within a limit on its size, and names a finished one. */
#include "proto/fits/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

static bool has_signature(int fd, const char *signature)
{
    char start[16];
    const size_t length = strlen(signature);
    return pread(fd, start, length, 0) == (ssize_t)length && memcmp(start, signature, length) == 0;
}

static enum pd_status check_is_fits(int fd, const char *path, struct pd_error *err)
{
    static const struct {
        const char *signature, *format;
    } others[] = {
        { "BZh", "a bzip2 archive; unpack it first" },
        { "\xFD\x37zXZ", "an xz archive; unpack it first" },
        { "\x28\xB5\x2F\xFD", "a zstd archive; unpack it first" },
        { "PK\x03\x04", "a zip archive; unpack it first" },
        { "\x89PNG", "a PNG picture; save it as FITS or TIFF" },
        { "\xFF\xD8\xFF", "a JPEG picture; save the camera's own frames as FITS or TIFF" },
        { "\x93NUMPY", "a NumPy array; save it as FITS or TIFF" },
    };
    char first;
    if (has_signature(fd, "SIMPLE "))
        return PD_OK;
    if (pread(fd, &first, 1, 0) == 0)
        return pd_fail(err, PD_ERR_INPUT, "%s: the file is empty", path);
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        if (has_signature(fd, others[i].signature))
            return pd_fail(err, PD_ERR_INPUT, "%s: not a FITS file, but %s", path, others[i].format);
    return pd_fail(err, PD_ERR_INPUT, "%s: not a FITS file or a TIFF; save it as one of them, and gzip only FITS",
                   path);
}

static enum pd_status fail_to_write(const char *path, const char *folder, struct pd_error *err)
{
    return pd_fail(err, PD_ERR_SYSTEM, "%s: cannot unpack it into %s: %s; set TMPDIR to another folder", path, folder,
                   strerror(errno));
}

/* Data that ends early looks to gzread like the end of the file; only gzerror tells them apart. */
static enum pd_status check_ending(gzFile packed, const char *path, struct pd_error *err)
{
    int cause = Z_OK;
    gzerror(packed, &cause);
    if (cause == Z_ERRNO)
        return pd_fail(err, PD_ERR_SYSTEM, "%s: cannot read it: %s", path, strerror(errno));
    if (cause == Z_MEM_ERROR)
        return pd_fail(err, PD_ERR_NOMEM, "%s: no memory to unpack it", path);
    return cause == Z_OK ? PD_OK : pd_fail(err, PD_ERR_INPUT, "%s: the gzip data is truncated or damaged", path);
}

static enum pd_status check_unpacked_size(double bytes, const char *path, struct pd_error *err)
{
    if (bytes < ldexp(PD_FITS_MAX_UNPACKED_GIB, 30))
        return PD_OK;
    return pd_fail(err, PD_ERR_INPUT, "%s: it unpacks to more than %d GiB; gunzip it first", path,
                   PD_FITS_MAX_UNPACKED_GIB);
}

/* Spares unpacking a file whose primary header already rules it out. The standard fixes the places of these cards. */
static enum pd_status check_claimed_size(int fd, const char *path, struct pd_error *err)
{
    enum { CARD_BYTES = 80, VALUE_AT = 10, BITPIX_CARD = 1, FIRST_AXIS_CARD = 3 };
    char card[CARD_BYTES + 1] = "";
    double bytes = 0, sides_px[2] = { 0 };
    for (int index = BITPIX_CARD; pread(fd, card, CARD_BYTES, (off_t)index * CARD_BYTES) == CARD_BYTES; index++) {
        const double value = fabs(strtod(card + VALUE_AT, NULL));
        if (index == BITPIX_CARD)
            bytes = value / 8;
        if (index < FIRST_AXIS_CARD)
            continue;
        if (strncmp(card, "NAXIS", 5) != 0)
            break;
        bytes *= value;
        if (index < FIRST_AXIS_CARD + 2)
            sides_px[index - FIRST_AXIS_CARD] = value;
    }
    if (bytes > 0 && sides_px[1] > 0 && fmax(sides_px[0], sides_px[1]) > PD_FITS_MAX_SIDE_PX)
        return pd_fail(err, PD_ERR_INPUT, "%s: its first image has %.0f x %.0f pixels; the limit is %d a side", path,
                       sides_px[0], sides_px[1], PD_FITS_MAX_SIDE_PX);
    return check_unpacked_size(bytes, path, err);
}

static enum pd_status copy_unpacked(gzFile from, int to, const char *path, const char *folder, struct pd_error *err)
{
    char buffer[1 << 16];
    for (int64_t total_bytes = 0;;) {
        const int count = gzread(from, buffer, sizeof buffer);
        PD_TRY(check_ending(from, path, err));
        if (count <= 0)
            return PD_OK;
        errno = ENOSPC; /* a short write sets none */
        if (write(to, buffer, (size_t)count) != count)
            return fail_to_write(path, folder, err);
        if (total_bytes == 0) {
            PD_TRY(check_is_fits(to, path, err));
            PD_TRY(check_claimed_size(to, path, err));
        }
        total_bytes += count;
        PD_TRY(check_unpacked_size((double)total_bytes, path, err));
    }
}

/* Replaces *fd by a file of what it unpacks to. */
static enum pd_status unpack(int *fd, const char *path, struct pd_error *err)
{
    gzFile packed = gzdopen(*fd, "rb");
    if (!packed)
        return pd_fail(err, PD_ERR_NOMEM, "%s: no memory to unpack it", path);

    const char *folder = getenv("TMPDIR");
    if (!folder || !folder[0])
        folder = P_tmpdir;
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s/phasediv-XXXXXX", folder);
    *fd = mkostemp(name, O_CLOEXEC);
    if (*fd >= 0)
        unlink(name);
    const enum pd_status status =
        *fd < 0 ? fail_to_write(path, folder, err) : copy_unpacked(packed, *fd, path, folder, err);
    gzclose(packed); /* and the descriptor that it was given */
    return status;
}

enum pd_status pd_fits_file_open(int *fd, const char *path, struct pd_error *err)
{
    struct stat file;
    *fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not block */
    if (*fd < 0 || fstat(*fd, &file) != 0)
        return pd_fail(err, PD_ERR_INPUT, "%s: cannot open it: %s", path, strerror(errno));
    if (!S_ISREG(file.st_mode))
        return pd_fail(err, PD_ERR_INPUT, "%s: it is %s, not a FITS file", path,
                       S_ISDIR(file.st_mode) ? "a directory" : "a pipe or a device");
    if (has_signature(*fd, "\x1F\x8B"))
        PD_TRY(unpack(fd, path, err));
    return check_is_fits(*fd, path, err);
}

enum pd_status pd_file_check_absent(const char *path, struct pd_error *err)
{
    if (lstat(path, &(struct stat){ 0 }) == 0)
        return pd_fail(err, PD_ERR_INPUT, "%s exists; choose another name, or give --overwrite to replace it", path);
    return PD_OK;
}

/* Some file systems have only one of the two atomic ways to move a file without replacing another, and some neither. */
bool pd_file_take_name(const char *draft, const char *path, bool replaces)
{
    if (renameat2(AT_FDCWD, draft, AT_FDCWD, path, replaces ? 0 : RENAME_NOREPLACE) == 0)
        return true;
    if (errno != EINVAL && errno != ENOSYS)
        return false;
    if (link(draft, path) == 0)
        return unlink(draft) == 0;
    const bool is_taken = pd_file_check_absent(path, NULL) != PD_OK;
    errno = EEXIST;
    return (replaces || !is_taken) && rename(draft, path) == 0;
}
