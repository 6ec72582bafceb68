/* Tells a file's frames from its thumbnails and masks, and steps through them plane by plane. */
#include "tools/cli/common/frame_cursor.h"

#include <inttypes.h>

#include "proto/recording/reader.h"
#include "tools/cli/common/command.h"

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

static void note_stacks(struct frame_file *file, const struct pd_fits_image *image, const struct pd_tiff_shape *tiff)
{
    int64_t planes = tiff ? (int64_t)tiff->channel_count * tiff->slice_count : 1;
    for (int axis = 2; axis < image->axis_count && planes == 1; axis++)
        planes = image->axes[axis];
    file->stack_planes = file->stack_planes == 0 || file->stack_planes == planes ? planes : 1;
    file->has_stack_axis |= planes < image->plane_count;
    file->imagej_channels = tiff && tiff->slice_count > 1 ? tiff->channel_count : 1;
}

static enum pd_status scan_headers(struct frame_file *file, struct pd_image_reader *reader,
                                   const struct pd_settings *settings, struct pd_error *err)
{
    struct pd_fits_image small = { 0 }, companion = { 0 };
    int small_count = 0;
    const int channel_count = settings ? settings->channel_count : 0;
    for (;;) {
        const struct pd_fits_image *image;
        PD_TRY(pd_image_next(reader, &image, err));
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
            note_stacks(file, image, pd_image_as_tiff(reader));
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
    if (file->stack_planes <= 1 || file->frame_count % file->stack_planes != 0) {
        file->stack_planes = file->frame_count;
        file->has_stack_axis = false;
    }
    if (file->frame_count == 0)
        return pd_fail(err, PD_ERR_INPUT, "%s: no frames: the file has no image of two axes or more", file->path);
    return PD_OK;
}

enum pd_status frame_file_scan(struct frame_file *file, const char *path, const struct pd_settings *settings,
                               struct pd_error *err)
{
    *file = (struct frame_file){ .path = path, .thumbnail_hdu = -1, .imagej_channels = 1 };
    struct pd_image_reader *reader;
    if (pd_is_recording(path)) /* its images are the config's files, and its frames lie in a table */
        return pd_fail(err, PD_ERR_INPUT, "%s is a recording, which only solve and replay read", path);
    PD_TRY(pd_image_open(&reader, path, err));
    const enum pd_status status = scan_headers(file, reader, settings, err);
    pd_image_close(&reader);
    return status;
}

enum pd_status frame_file_pick(struct frame_file *file, const struct pd_plane_list *planes, struct pd_error *err)
{
    if (planes->highest >= file->stack_planes)
        return pd_fail(err, PD_ERR_INPUT, "%s: --planes names plane %" PRId64 ", but %s planes 1 to %" PRId64,
                       file->path, planes->highest + 1,
                       file->frame_count > file->stack_planes ? "each of its stacks has" : "it has",
                       file->stack_planes);
    file->planes = planes;
    file->frame_count = file->frame_count / file->stack_planes * planes->count;
    file->is_cube = file->is_cube && file->frame_count > 1;
    return PD_OK;
}

static void rewind_file(struct frame_cursor *cursor)
{
    if (cursor->reader)
        pd_image_rewind(cursor->reader);
    cursor->image = NULL;
    cursor->passed_count = 0;
}

/* Moves to one of the current file's stored frames. */
static enum pd_status seek(struct frame_cursor *cursor, int64_t frame, struct pd_error *err)
{
    const struct frame_file *file = &cursor->files[cursor->file];
    if (!cursor->reader)
        PD_TRY(pd_image_open(&cursor->reader, file->path, err));
    if (frame < cursor->passed_count)
        rewind_file(cursor);
    while (!cursor->image || frame >= cursor->passed_count + cursor->image->plane_count) {
        cursor->passed_count += cursor->image ? cursor->image->plane_count : 0;
        do
            PD_TRY(pd_image_next(cursor->reader, &cursor->image, err));
        while (cursor->image && !holds_frames(file, cursor->image));
        if (!cursor->image)
            return pd_fail(err, PD_ERR_INPUT, "%s: no more frames; did a file change while it was read?", file->path);
    }
    cursor->plane = frame - cursor->passed_count;
    return PD_OK;
}

enum pd_status frame_cursor_advance(struct frame_cursor *cursor, struct pd_error *err)
{
    if (cursor->visited_count == cursor->files[cursor->file].frame_count && cursor->file + 1 < cursor->file_count) {
        frame_cursor_close(cursor);
        cursor->file++;
    }
    const struct frame_file *file = &cursor->files[cursor->file];
    const struct pd_plane_list *planes = file->planes;
    const int64_t next = cursor->visited_count++;
    return seek(cursor,
                planes ? next / planes->count * file->stack_planes + pd_plane_list_at(planes, next % planes->count)
                       : next,
                err);
}

void frame_cursor_rewind(struct frame_cursor *cursor)
{
    if (cursor->file > 0)
        pd_image_close(&cursor->reader);
    rewind_file(cursor);
    cursor->file = 0;
    cursor->visited_count = 0;
}

void frame_cursor_close(struct frame_cursor *cursor)
{
    pd_image_close(&cursor->reader);
    rewind_file(cursor);
    cursor->visited_count = 0;
}
