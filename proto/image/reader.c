/* Hands each call to the FITS reader or the TIFF reader. */
#include "proto/image/reader.h"

#include <stdlib.h>

struct pd_image_reader {
    struct pd_fits_reader *fits;
    struct pd_tiff *tiff;
    struct pd_tiff_shape shape;
    struct pd_fits_image image; /* the TIFF's */
    bool is_past_image;
};

static enum pd_status open_tiff(struct pd_image_reader *reader, const char *path, struct pd_error *err)
{
    const struct pd_tiff_shape *shape = &reader->shape;
    PD_TRY(pd_tiff_open(&reader->tiff, &reader->shape, path, err));
    struct pd_fits_image *image = &reader->image;
    *image = (struct pd_fits_image){ .width_px = shape->width_px,
                                     .height_px = shape->height_px,
                                     .plane_count = 1,
                                     .axis_count = 2,
                                     .axes = { shape->width_px, shape->height_px } };
    const int lengths[] = { shape->channel_count, shape->slice_count, shape->frame_count };
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        image->plane_count *= lengths[i];
        if (lengths[i] > 1)
            image->axes[image->axis_count++] = lengths[i];
    }
    return PD_OK;
}

enum pd_status pd_image_open(struct pd_image_reader **reader, const char *path, struct pd_error *err)
{
    *reader = calloc(1, sizeof **reader);
    if (!*reader)
        return pd_fail(err, PD_ERR_NOMEM, "%s: out of memory", path);
    const enum pd_status status =
        pd_is_tiff(path) ? open_tiff(*reader, path, err) : pd_fits_open(&(*reader)->fits, path, err);
    if (status != PD_OK)
        pd_image_close(reader);
    return status;
}

void pd_image_close(struct pd_image_reader **reader)
{
    if (!*reader)
        return;
    pd_fits_close(&(*reader)->fits);
    pd_tiff_close(&(*reader)->tiff);
    free(*reader);
    *reader = NULL;
}

enum pd_status pd_image_next(struct pd_image_reader *reader, const struct pd_fits_image **image, struct pd_error *err)
{
    if (reader->fits)
        return pd_fits_next_image(reader->fits, image, err);
    *image = reader->is_past_image ? NULL : &reader->image;
    reader->is_past_image = true;
    return PD_OK;
}

void pd_image_rewind(struct pd_image_reader *reader)
{
    if (reader->fits)
        pd_fits_rewind(reader->fits);
    reader->is_past_image = false;
}

enum pd_status pd_image_read_plane(struct pd_image_reader *reader, int64_t plane, float *pixels, struct pd_error *err)
{
    return reader->fits ? pd_fits_read_plane(reader->fits, plane, pixels, err)
                        : pd_tiff_read_plane(reader->tiff, plane, pixels, err);
}

struct pd_fits_reader *pd_image_as_fits(const struct pd_image_reader *reader)
{
    return reader->fits;
}

const struct pd_tiff_shape *pd_image_as_tiff(const struct pd_image_reader *reader)
{
    return reader->tiff ? &reader->shape : NULL;
}
