/* Tells a FITS file's frames from its thumbnails and masks, and steps through them plane by plane. */
#include "tools/cli/common/frame_cursor.h"

#include "proto/fits/reader.h"
#include "tools/cli/common/command.h"

#include "proto/recording/reader.h"

/* Paired as frames, the others would shift every later frame into the wrong channel. */
static bool holds_frames(const struct frame_file *file, const struct pd_fits_image *image)
{
    return !pd_image_is_named(image, "TRUTH*") && !pd_image_is_companion(image) && image->hdu != file->thumbnail_hdu;
}

static bool suits_a_channel(const struct pd_fits_image *image, const struct pd_settings *settings)
{
    for (int c = 0; settings && c < settings->channel_count; c++)
        if (image->width_px >= pd_cut_width_px(settings, c) && image->height_px >= pd_cut_height_px(settings, c))
            return true;
    return !settings;
}

static enum pd_status scan_headers(struct frame_file *file, struct pd_fits_reader *reader,
                                   const struct pd_settings *settings, struct pd_error *err)
{
    struct pd_fits_image small = { 0 }, companion = { 0 };
    int small_count = 0;
    const int channel_count = settings ? settings->channel_count : 0;
    for (;;) {
        const struct pd_fits_image *image;
        PD_TRY(pd_fits_next_image(reader, &image, err));
        if (!image)
            break;
        if (pd_image_is_companion(image) && !companion.hdu)
            companion = *image;
        if (!holds_frames(file, image))
            continue;
        file->image_count++;
        file->frame_count += image->plane_count;
        if (!suits_a_channel(image, settings)) {
            small = *image;
            small_count++;
        } else {
            const bool has_channel_axis = image->axis_count >= 4 && image->axes[2] == channel_count;
            file->is_cube = image->plane_count > 1 && !has_channel_axis;
        }
    }
    if (companion.hdu)
        command_note("%s: leaving out HDU %d (%s) and any like it: the name is not a frame's", file->path,
                     companion.hdu, companion.name);
    /* One small picture beside several frames is a thumbnail. Any other small image is a frame, and is refused. */
    if (small_count == 1 && small.plane_count == 1 && file->frame_count > channel_count) {
        command_note("%s: leaving out HDU %d as a thumbnail: at %d x %d pixels it is smaller than frame.size",
                     file->path, small.hdu, small.width_px, small.height_px);
        file->thumbnail_hdu = small.hdu;
        file->image_count--;
        file->frame_count--;
    }
    file->is_cube = file->is_cube && file->image_count == 1;
    if (file->frame_count == 0)
        return pd_fail(err, PD_ERR_INPUT, "%s: no frames: the file has no image of two axes or more", file->path);
    return PD_OK;
}

enum pd_status frame_file_scan(struct frame_file *file, const char *path, const struct pd_settings *settings,
                               struct pd_error *err)
{
    *file = (struct frame_file){ .path = path, .thumbnail_hdu = -1 };
    struct pd_fits_reader *reader;
    if (pd_is_recording(path)) /* its images are the config's files, and its frames lie in a table */
        return pd_fail(err, PD_ERR_INPUT, "%s is a recording, which only solve and replay read", path);
    PD_TRY(pd_fits_open(&reader, path, err));
    const enum pd_status status = scan_headers(file, reader, settings, err);
    pd_fits_close(&reader);
    return status;
}

enum pd_status frame_cursor_advance(struct frame_cursor *cursor, struct pd_error *err)
{
    if (cursor->image && ++cursor->plane < cursor->image->plane_count)
        return PD_OK;
    cursor->plane = 0;
    for (;;) {
        const struct frame_file *file = &cursor->files[cursor->file];
        if (!cursor->reader)
            PD_TRY(pd_fits_open(&cursor->reader, file->path, err));
        PD_TRY(pd_fits_next_image(cursor->reader, &cursor->image, err));
        if (cursor->image && holds_frames(file, cursor->image))
            return PD_OK;
        if (cursor->image)
            continue;
        if (cursor->file + 1 == cursor->file_count)
            return pd_fail(err, PD_ERR_INPUT, "%s: no more frames; did a file change while it was read?", file->path);
        pd_fits_close(&cursor->reader);
        cursor->file++;
    }
}

void frame_cursor_rewind(struct frame_cursor *cursor)
{
    if (cursor->file > 0)
        pd_fits_close(&cursor->reader);
    if (cursor->reader)
        pd_fits_rewind(cursor->reader);
    cursor->file = 0;
    cursor->image = NULL;
}

void frame_cursor_close(struct frame_cursor *cursor)
{
    pd_fits_close(&cursor->reader);
    cursor->image = NULL;
}
