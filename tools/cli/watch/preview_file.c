/* Saves a preview as a PNG under a temporary name, and renames it once it is whole. */
#include "tools/cli/watch/parts.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <png.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/fits/file.h"

static enum pd_status refuse(const char *path, const char *cause, struct pd_error *err)
{
    return pd_fail(err, PD_ERR_SYSTEM, "%s: cannot write it: %s", path, cause);
}

/* The file that `path` stands for, past any symbolic link. */
static enum pd_status find_target(const char *path, char target[PATH_MAX], struct pd_error *err)
{
    struct stat existing;
    if (stat(path, &existing) != 0) {
        if (errno != ENOENT)
            return refuse(path, strerror(errno), err);
        snprintf(target, PATH_MAX, "%s", path);
        return PD_OK;
    }
    if (!S_ISREG(existing.st_mode))
        return refuse(path, "it is a directory, a pipe or a device, not a file", err);
    return access(path, W_OK) == 0 && realpath(path, target) ? PD_OK : refuse(path, strerror(errno), err);
}

enum pd_status preview_file_check(const char *path, bool replaces, struct pd_error *err)
{
    const char *suffix = strrchr(path, '.');
    if (!suffix || strcasecmp(suffix, ".png") != 0)
        return pd_fail(err, PD_ERR_INPUT, "%s: a preview is saved as PNG, so its name must end in .png", path);
    char target[PATH_MAX];
    PD_TRY(find_target(path, target, err));
    if (!replaces)
        PD_TRY(pd_file_check_absent(path, err));
    return access(dirname(target), W_OK) == 0 ? PD_OK : refuse(path, strerror(errno), err);
}

enum pd_status preview_file_save(const char *path, const struct pd_frame *picture, bool replaces, struct pd_error *err)
{
    if (picture->type != PD_PIXEL_U8)
        return pd_fail(err, PD_ERR_INPUT, "the daemon sent a preview that is not of 8 bits");
    char target[PATH_MAX], temporary[PATH_MAX + 32];
    PD_TRY(find_target(path, target, err));
    snprintf(temporary, sizeof temporary, "%s.%d.part", target, (int)getpid());
    FILE *file = fopen(temporary, "wbxe");
    if (!file)
        return refuse(path, strerror(errno), err);
    png_image png = { .version = PNG_IMAGE_VERSION,
                      .width = (png_uint_32)picture->width_px,
                      .height = (png_uint_32)picture->height_px,
                      .format = PNG_FORMAT_GRAY,
                      .flags = PNG_IMAGE_FLAG_FAST };
    const bool encoded = png_image_write_to_stdio(&png, file, 0, picture->pixels, 0, NULL);
    if (fclose(file) == 0 && encoded && pd_file_take_name(temporary, target, replaces))
        return PD_OK;
    const enum pd_status status = refuse(path, encoded ? strerror(errno) : png.message, err);
    unlink(temporary);
    return status;
}
