/* Walks over the frames of a list of FITS files and TIFFs, leaving out the images that are not frames. */
#ifndef PD_CLI_COMMON_FRAME_CURSOR_H
#define PD_CLI_COMMON_FRAME_CURSOR_H

#include "phasediv/settings.h"
#include "proto/image/plane_list.h"
#include "proto/image/reader.h"

struct frame_file {
    const char *path;
    int64_t frame_count; /* that the cursor visits */
    int image_count;     /* HDUs that hold frames */
    int thumbnail_hdu;   /* -1 if it has none */
    bool is_cube;        /* one stack of planes, with no axis that marks the channel */

    /* The stored frames are stacks of this many: the planes along an image's first further axis, or ImageJ's channels
     * and slices together. Where images differ in that, or are single planes, the file is one stack. */
    int64_t stack_planes;
    bool has_stack_axis;                /* one image holds several stacks */
    int imagej_channels;                /* that take turns within a stack of several slices; otherwise 1 */
    const struct pd_plane_list *planes; /* to take of each stack; NULL: all */
};

/* Reads the headers of the whole file, and fails if it is damaged or has no frames. Notes on standard error the first
 * image that it leaves out. With NULL `settings`, no image is too small. */
enum pd_status frame_file_scan(struct frame_file *file, const char *path, const struct pd_settings *settings,
                               struct pd_error *err);

/* Keeps only those planes of each stack, in the list's order. The list must outlive the file. */
enum pd_status frame_file_pick(struct frame_file *file, const struct pd_plane_list *planes, struct pd_error *err);

/* Set `files` and `file_count`, and leave the rest zero. */
struct frame_cursor {
    const struct frame_file *files;
    int file_count, file;
    struct pd_image_reader *reader; /* of files[file] */
    const struct pd_fits_image *image;
    int64_t plane;
    int64_t visited_count, passed_count; /* of the file's frames; of those stored before `image` */
};

/* Moves to the next frame: `plane` of `image` in `reader`. Fails if there is none. */
enum pd_status frame_cursor_advance(struct frame_cursor *cursor, struct pd_error *err);
void frame_cursor_rewind(struct frame_cursor *cursor);
void frame_cursor_close(struct frame_cursor *cursor);

#endif
