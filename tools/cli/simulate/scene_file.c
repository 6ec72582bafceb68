/* Reads the user's picture of a scene, from a PNG or from the first plane of a FITS file or TIFF. */
#include "tools/cli/simulate/parts.h"

#include <errno.h>
#include <inttypes.h>
#include <png.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "proto/image/reader.h"
#include "tools/cli/common/command.h"

static enum pd_status allocate(struct scene_file *scene, const char *path, int64_t width_px, int64_t height_px,
                               struct pd_error *err)
{
    if (width_px > PD_FITS_MAX_SIDE_PX || height_px > PD_FITS_MAX_SIDE_PX)
        return pd_fail(err, PD_ERR_INPUT, "%s: the image is %" PRId64 " x %" PRId64 " px; the limit is %d a side", path,
                       width_px, height_px, PD_FITS_MAX_SIDE_PX);
    *scene = (struct scene_file){ calloc(width_px * height_px, sizeof(float)), (int)width_px, (int)height_px };
    return scene->pixels ? PD_OK : pd_fail(err, PD_ERR_NOMEM, "%s: out of memory for the image", path);
}

/* Each depth is read in its own encoding, so that grey levels arrive as they were stored. Transparency is darkness. */
static enum pd_status decode_png(struct scene_file *scene, png_image *png, const char *path, struct pd_error *err)
{
    PD_TRY(allocate(scene, path, png->width, png->height, err));
    const bool deep = png->format & PNG_FORMAT_FLAG_LINEAR;
    png->format = deep ? PNG_FORMAT_LINEAR_Y : PNG_FORMAT_GRAY;

    const size_t count = (size_t)png->width * png->height;
    void *levels = calloc(count, sizeof(uint16_t));
    if (!levels)
        return pd_fail(err, PD_ERR_NOMEM, "%s: out of memory for the image", path);
    const bool whole = png_image_finish_read(png, NULL, levels, 0, NULL);
    for (size_t i = 0; whole && i < count; i++)
        scene->pixels[i] = deep ? ((const uint16_t *)levels)[i] : ((const uint8_t *)levels)[i];
    free(levels);
    return whole ? PD_OK : pd_fail(err, PD_ERR_INPUT, "%s: the PNG is cut short or damaged (%s)", path, png->message);
}

static enum pd_status read_png(struct scene_file *scene, const char *path, struct pd_error *err)
{
    png_image png = { .version = PNG_IMAGE_VERSION };
    const enum pd_status status =
        png_image_begin_read_from_file(&png, path)
            ? decode_png(scene, &png, path, err)
            : pd_fail(err, PD_ERR_INPUT, "%s: the PNG is cut short or damaged (%s)", path, png.message);
    png_image_free(&png);
    return status;
}

static enum pd_status read_first_plane(struct scene_file *scene, struct pd_image_reader *reader, const char *path,
                                       struct pd_error *err)
{
    const struct pd_fits_image *image;
    PD_TRY(pd_image_next(reader, &image, err));
    if (!image)
        return pd_fail(err, PD_ERR_INPUT, "%s: the file holds no image", path);
    if (image->plane_count > 1)
        command_note("%s: the scene is the first of %" PRId64 " planes", path, image->plane_count);
    PD_TRY(allocate(scene, path, image->width_px, image->height_px, err));
    return pd_image_read_plane(reader, 0, scene->pixels, err);
}

enum pd_status scene_file_read(struct scene_file *scene, const char *path, struct pd_error *err)
{
    struct stat about;
    if (stat(path, &about) == 0 && !S_ISREG(about.st_mode))
        return pd_fail(err, PD_ERR_INPUT, "%s: not an ordinary file", path);
    FILE *file = fopen(path, "rb");
    if (!file)
        return pd_fail(err, PD_ERR_INPUT, "%s: %s", path, strerror(errno));
    png_byte start[8] = { 0 };
    const size_t start_bytes = fread(start, 1, sizeof start, file);
    fclose(file);

    if (png_sig_cmp(start, 0, start_bytes) == 0)
        return read_png(scene, path, err);
    if (memcmp(start, "SIMPLE", 6) != 0 && memcmp(start, "\x1f\x8b", 2) != 0 && !pd_is_tiff(path))
        return pd_fail(err, PD_ERR_INPUT, "%s: not FITS, TIFF or PNG; convert the picture to one of them", path);

    struct pd_image_reader *reader = NULL;
    PD_TRY(pd_image_open(&reader, path, err));
    const enum pd_status status = read_first_plane(scene, reader, path, err);
    pd_image_close(&reader);
    return status;
}
