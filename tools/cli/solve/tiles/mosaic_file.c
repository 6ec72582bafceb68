/* Writes the FITS file of a tiled run: the mosaics under the input's header, and the table TILES. */
#include "tools/cli/solve/tiles/parts.h"

#include <errno.h>
#include <string.h>

#include "tools/cli/common/frame_cursor.h"

/* A row has these, in the order of mosaic_file_add, and then the coefficients and their error bars. */
static const struct {
    struct pd_fits_column column;
    enum pd_fits_storage storage;
} scalars[] = {
    { { "PAIR", NULL, 1 }, PD_FITS_INT64 },
    { { "COLUMN", NULL, 1 }, PD_FITS_INT64 },
    { { "ROW", NULL, 1 }, PD_FITS_INT64 },
    { { "X_PX", "pixel", 1 }, PD_FITS_FLOAT64 },
    { { "Y_PX", "pixel", 1 }, PD_FITS_FLOAT64 },
    { { "VALID", NULL, 1 }, PD_FITS_INT64 },
    { { "FLAGS", NULL, 1 }, PD_FITS_INT64 },
    { { "MISFIT", NULL, 1 }, PD_FITS_FLOAT64 },
    { { "ITERATIONS", NULL, 1 }, PD_FITS_INT64 },
    { { "SHIFT_X_PX", "pixel", 1 }, PD_FITS_FLOAT64 },
    { { "SHIFT_Y_PX", "pixel", 1 }, PD_FITS_FLOAT64 },
    { { "GAIN", NULL, 1 }, PD_FITS_FLOAT64 },
};
enum { SCALAR_COUNT = sizeof scalars / sizeof *scalars, MAX_VALUES = SCALAR_COUNT + 2 * PD_MAX_MODE };

static enum pd_status fail_temporary(struct pd_error *err)
{
    return pd_fail(err, PD_ERR_SYSTEM, "cannot keep the tiles' table in a temporary file: %s", strerror(errno));
}

static int mode_count(const struct mosaic_file *file)
{
    return file->field->settings->last_mode - PD_FIRST_MODE + 1;
}

static size_t row_bytes(const struct mosaic_file *file)
{
    return sizeof(double) * (SCALAR_COUNT + 2 * (size_t)mode_count(file));
}

static enum pd_status inherit_header(const struct mosaic_file *file, struct frame_cursor *cursor, struct pd_error *err)
{
    const struct field *field = file->field;
    const int *camera_px = field->channels[0].whole.camera_px;
    do /* past a thumbnail */
        PD_TRY(frame_cursor_advance(cursor, err));
    while (cursor->image->width_px != camera_px[AXIS_X] || cursor->image->height_px != camera_px[AXIS_Y]);

    const struct pd_fits_image *image = cursor->image;
    const struct pd_pixel_map map = field_to_camera(field);
    const struct pd_fits_lineage lineage = {
        .map = map,
        .is_whole = map.matrix[0][0] == 1 && map.matrix[1][1] == 1 && field->size_px[AXIS_X] == camera_px[AXIS_X] &&
                    field->size_px[AXIS_Y] == camera_px[AXIS_Y],
        .keeps_planes = image->plane_count == pair_source_count(file->source) &&
                        (image->plane_count == 1 || (file->file_per_channel && image->axes[2] == image->plane_count)),
    };
    char history[128];
    snprintf(history, sizeof history, "%s: bias taken off, restored in tiles of %d px", argp_program_version,
             field->tile_px);
    return pd_fits_inherit_header(file->writer, pd_image_as_fits(cursor->reader), &lineage, "count", history, err);
}

enum pd_status mosaic_file_begin(struct mosaic_file *file, const struct field *field, struct pd_error *err)
{
    file->field = field;
    file->rows = tmpfile();
    if (!file->rows)
        return fail_temporary(err);
    /* One pair gives an image of two axes, since some readers of distorted coordinates take no other. */
    const int64_t axes[] = { field->size_px[AXIS_X], field->size_px[AXIS_Y], pair_source_count(file->source) };
    PD_TRY(pd_fits_begin_image(file->writer, NULL, PD_PIXEL_F32, axes[2] > 1 ? 3 : 2, axes, err));

    const struct frame_file input = { .path = pair_source_path(file->source, 0), .thumbnail_hdu = -1 };
    struct frame_cursor cursor = { .files = &input, .file_count = 1 };
    const enum pd_status status = inherit_header(file, &cursor, err);
    frame_cursor_close(&cursor);
    return status;
}

enum pd_status mosaic_file_add(struct mosaic_file *file, int64_t pair, const float *pixels,
                               const struct tile_grid *grid, struct pd_error *err)
{
    for (int i = 0; i < grid->tile_count; i++) {
        const struct tile *tile = &grid->tiles[i];
        const struct pd_result *result = &tile->result;
        double row[MAX_VALUES] = {
            (double)pair,
            tile->place[AXIS_X],
            tile->place[AXIS_Y],
            tile_centre_px(grid, tile, AXIS_X),
            tile_centre_px(grid, tile, AXIS_Y),
            result->valid,
            result->flags,
            result->misfit,
            result->iterations,
            result->registration.shift_x_px,
            result->registration.shift_y_px,
            result->registration.gain,
        };
        for (int mode = 0; mode < mode_count(file); mode++) {
            row[SCALAR_COUNT + mode] = result->coefficients_nm[mode];
            row[SCALAR_COUNT + mode_count(file) + mode] = result->sigma_nm[mode];
        }
        if (fwrite(row, row_bytes(file), 1, file->rows) != 1)
            return fail_temporary(err);
    }
    return pd_fits_write_plane(file->writer, pixels, err);
}

static enum pd_status begin_table(const struct mosaic_file *file, struct pd_error *err)
{
    struct pd_fits_writer *writer = file->writer;
    const struct pd_settings *settings = file->field->settings;
    const struct pd_fits_column by_mode[] = { { "COEFFICIENTS_NM", "nm", mode_count(file) },
                                              { "SIGMA_NM", "nm", mode_count(file) } };
    PD_TRY(pd_fits_begin_table(writer, "TILES", 0, NULL, err));
    for (int i = 0; i < SCALAR_COUNT; i++)
        PD_TRY(pd_fits_add_column(writer, &scalars[i].column, scalars[i].storage, err));
    for (size_t i = 0; i < sizeof by_mode / sizeof *by_mode; i++)
        PD_TRY(pd_fits_add_column(writer, &by_mode[i], PD_FITS_FLOAT64, err));
    PD_TRY(pd_fits_key_text(writer, "CREATOR", argp_program_version, "a row a tile; positions count from 0", err));
    PD_TRY(pd_fits_key_integer(writer, "TILESIZE", file->field->tile_px, "[pixel]", err));
    PD_TRY(pd_fits_key_real(writer, "WAVELNTH", settings->wavelength_nm, "[nm]", err));
    PD_TRY(pd_fits_key_integer(writer, "FRSTMODE", PD_FIRST_MODE, "index of a row's first coefficient", err));
    return pd_fits_key_integer(writer, "LASTMODE", settings->last_mode, "and of its last", err);
}

enum pd_status mosaic_file_end(struct mosaic_file *file, struct pd_error *err)
{
    PD_TRY(begin_table(file, err));
    if (fseek(file->rows, 0, SEEK_SET) != 0)
        return fail_temporary(err);
    double row[MAX_VALUES];
    while (fread(row, row_bytes(file), 1, file->rows) == 1)
        PD_TRY(pd_fits_write_row(file->writer, row, err));
    return ferror(file->rows) ? fail_temporary(err) : PD_OK;
}

void mosaic_file_free(struct mosaic_file *file)
{
    if (file->rows)
        fclose(file->rows);
    file->rows = NULL;
}
