/* Collects the daemon's images in a temporary file, and writes them as one FITS cube once their number is known. */
#include "tools/cli/replay/parts.h"

#include <argp.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/common/command.h"

static const struct pd_fits_column columns[] = { { "PAIR", NULL, 1 }, { "VALID", NULL, 1 } };
enum { COLUMN_COUNT = sizeof columns / sizeof *columns };

static enum pd_status fail_temporary(struct pd_error *err)
{
    return pd_fail(err, PD_ERR_SYSTEM, "cannot keep the images in a temporary file: %s", strerror(errno));
}

static size_t plane_bytes(const struct image_file *file)
{
    return (size_t)file->width_px * (size_t)file->height_px * sizeof(float);
}

enum pd_status image_file_create(struct image_file *file, const char *path, struct pd_error *err)
{
    PD_TRY(command_create_fits(&file->writer, path, err));
    file->planes = tmpfile();
    file->pairs = tmpfile();
    return file->planes && file->pairs ? PD_OK : fail_temporary(err);
}

enum pd_status image_file_add(struct image_file *file, const struct pd_image_message *image, int64_t pair,
                              struct pd_error *err)
{
    const struct pd_frame *plane = &image->image;
    if (file->count == 0) {
        file->width_px = plane->width_px;
        file->height_px = plane->height_px;
    }
    if (plane->type != PD_PIXEL_F32 || plane->width_px != file->width_px || plane->height_px != file->height_px)
        return pd_fail(err, PD_ERR_INPUT, "the daemon sent an image that is not %d x %d float32", file->width_px,
                       file->height_px);
    const double row[COLUMN_COUNT] = { (double)pair, image->stamp.valid };
    if (fwrite(plane->pixels, plane_bytes(file), 1, file->planes) != 1 || fwrite(row, sizeof row, 1, file->pairs) != 1)
        return fail_temporary(err);
    file->count++;
    return PD_OK;
}

static enum pd_status write_all(struct image_file *file, float *plane, struct pd_error *err)
{
    if (fseek(file->planes, 0, SEEK_SET) != 0 || fseek(file->pairs, 0, SEEK_SET) != 0)
        return fail_temporary(err);
    const int64_t axes[] = { file->width_px, file->height_px, file->count };
    PD_TRY(pd_fits_begin_image(file->writer, NULL, PD_PIXEL_F32, 3, axes, err));
    PD_TRY(pd_fits_key_text(file->writer, "CREATOR", argp_program_version, "images restored by phasedivd", err));
    PD_TRY(pd_fits_key_text(file->writer, "BUNIT", "count", "of channel 0, above its bias", err));
    for (int64_t i = 0; i < file->count; i++) {
        if (fread(plane, plane_bytes(file), 1, file->planes) != 1)
            return fail_temporary(err);
        PD_TRY(pd_fits_write_plane(file->writer, plane, err));
    }
    PD_TRY(pd_fits_begin_table(file->writer, "PAIRS", COLUMN_COUNT, columns, err));
    for (int64_t i = 0; i < file->count; i++) {
        double row[COLUMN_COUNT];
        if (fread(row, sizeof row, 1, file->pairs) != 1)
            return fail_temporary(err);
        PD_TRY(pd_fits_write_row(file->writer, row, err));
    }
    return pd_fits_commit(&file->writer, err);
}

enum pd_status image_file_commit(struct image_file *file, struct pd_error *err)
{
    if (file->count == 0)
        return pd_fail(err, PD_ERR_TIMEOUT, "no image arrived, so none is written");
    float *plane = malloc(plane_bytes(file));
    const enum pd_status status = plane ? write_all(file, plane, err) : pd_fail(err, PD_ERR_NOMEM, "out of memory");
    free(plane);
    return status;
}

void image_file_discard(struct image_file *file)
{
    pd_fits_discard(&file->writer);
    if (file->planes)
        fclose(file->planes);
    if (file->pairs)
        fclose(file->pairs);
    file->planes = file->pairs = NULL;
}
