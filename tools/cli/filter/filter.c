/* phasediv filter: takes each image of a file through an operator, a plane at a time. */
#include <stdlib.h>

#include "proto/fits/header.h"
#include "proto/fits/writer.h"
#include "tools/cli/commands.h"
#include "tools/cli/common/command.h"
#include "tools/cli/common/frame_cursor.h"
#include "tools/cli/filter/parts.h"

#define WAVELET_KEY "DWTNAME"
#define LEVELS_KEY "DWTLEVEL"

/* An option stands in for a key that is missing, and must agree with one that is there. */
static enum pd_status read_wavelet_keys(struct filter_request *request, struct pd_fits_reader *reader,
                                        struct pd_error *err)
{
    char value[PD_FITS_VALUE_BYTES], *end;
    const bool has_wavelet = pd_fits_find_key(reader, WAVELET_KEY, value);
    if (has_wavelet) {
        const int kind = filter_find_name(filter_wavelet_names, value);
        if (kind < 0 || (request->names_wavelet && kind != (int)request->wavelet.kind))
            return pd_fail(err, PD_ERR_INPUT, "%s: " WAVELET_KEY " is '%s'; expected %s", request->input, value,
                           kind < 0 ? "cdf97 or cdf53" : "--wavelet to agree with it");
        request->wavelet.kind = kind;
    }
    const bool has_levels = pd_fits_find_key(reader, LEVELS_KEY, value);
    if (has_levels) {
        const long levels = strtol(value, &end, 10);
        if (*end || levels < 1 || levels > PD_WAVELET_MAX_LEVELS)
            return pd_fail(err, PD_ERR_INPUT, "%s: " LEVELS_KEY " is '%s'; expected 1 to %d", request->input, value,
                           PD_WAVELET_MAX_LEVELS);
        if (request->names_levels && levels != request->wavelet.levels)
            return pd_fail(err, PD_ERR_INPUT, "%s: " LEVELS_KEY " is %ld; expected --levels to agree with it",
                           request->input, levels);
        request->wavelet.levels = (int)levels;
    }
    if ((!has_wavelet && !request->names_wavelet) || (!has_levels && !request->names_levels))
        return pd_fail(err, PD_ERR_INPUT,
                       "%s: the header lacks " WAVELET_KEY " or " LEVELS_KEY ", which dwt writes; if the image holds "
                       "wavelet coefficients, give --wavelet and --levels",
                       request->input);
    return PD_OK;
}

static enum pd_status write_header(struct pd_fits_writer *writer, const struct frame_cursor *cursor,
                                   const struct filter_stage *stage, struct pd_error *err)
{
    static const struct pd_fits_lineage unmoved = { .map.matrix = { { 1, 0 }, { 0, 1 } },
                                                    .is_whole = true,
                                                    .keeps_planes = true };
    const struct filter_request *request = &stage->request;
    const struct pd_fits_image *image = cursor->image;
    if (request->kind == FILTER_CENSUS)
        PD_TRY(pd_fits_begin_codes(writer, image, pd_census_code_bytes(request->window), err));
    else
        PD_TRY(pd_fits_begin_image(writer, NULL, PD_PIXEL_F32, image->axis_count, image->axes, err));
    if (image->name[0])
        PD_TRY(pd_fits_key_text(writer, "EXTNAME", image->name, NULL, err));

    char history[160], unit[PD_FITS_VALUE_BYTES];
    filter_stage_describe(stage, history, sizeof history);
    PD_TRY(pd_fits_inherit_header(writer, pd_image_as_fits(cursor->reader), &unmoved, "", history, err));
    if (request->kind == FILTER_CENSUS || request->kind == FILTER_HOMOMORPHIC ||
        !pd_fits_find_written_key(writer, "BUNIT", unit) || !unit[0])
        pd_fits_drop_key(writer, "BUNIT");
    if (request->kind == FILTER_DWT || request->kind == FILTER_IDWT) {
        pd_fits_drop_key(writer, WAVELET_KEY);
        pd_fits_drop_key(writer, LEVELS_KEY);
    }
    if (request->kind != FILTER_DWT)
        return PD_OK;
    PD_TRY(pd_fits_key_text(writer, WAVELET_KEY, filter_wavelet_names[request->wavelet.kind],
                            "the pixels are coefficients of this wavelet", err));
    return pd_fits_key_integer(writer, LEVELS_KEY, request->wavelet.levels, "levels, in Mallat's layout", err);
}

/* From the cursor's first plane of an image to its last. */
static enum pd_status filter_image(struct pd_fits_writer *writer, struct frame_cursor *cursor,
                                   struct filter_stage *stage, struct pd_error *err)
{
    const struct pd_fits_image *image = cursor->image;
    const struct filter_request *request = &stage->request;
    if ((int64_t)image->width_px * image->height_px > FILTER_MAX_PLANE_PX)
        return pd_fail(err, PD_ERR_INPUT, "%s: HDU %d is %d x %d; a filter takes as many pixels as 8192 x 8192",
                       request->input, image->hdu, image->width_px, image->height_px);
    if (request->kind == FILTER_IDWT)
        PD_TRY(read_wavelet_keys(&stage->request, pd_image_as_fits(cursor->reader), err));
    PD_TRY(filter_stage_open(stage, err));
    PD_TRY(write_header(writer, cursor, stage, err));
    for (int64_t plane = 0; plane < image->plane_count; plane++) {
        if (plane > 0)
            PD_TRY(frame_cursor_advance(cursor, err));
        PD_TRY(pd_image_read_plane(cursor->reader, plane, stage->in, err));
        PD_TRY(filter_stage_run(stage, err));
        if (request->kind == FILTER_CENSUS)
            PD_TRY(pd_fits_write_codes(writer, image, pd_census_code_bytes(request->window), plane, stage->out, err));
        else
            PD_TRY(pd_fits_write_plane(writer, stage->out, err));
        if (command_interrupted())
            return pd_fail(err, PD_ERR_SYSTEM, "interrupted");
    }
    return PD_OK;
}

static enum pd_status filter_file(const struct filter_request *request, struct pd_fits_writer **writer,
                                  struct frame_cursor *cursor, struct pd_error *err)
{
    PD_TRY(command_protect_input(request->output, request->input, err));
    PD_TRY(command_create_fits(writer, request->output, err));
    for (int i = 0; i < cursor->files->image_count; i++) {
        PD_TRY(frame_cursor_advance(cursor, err));
        struct filter_stage stage = { .request = *request,
                                      .width_px = cursor->image->width_px,
                                      .height_px = cursor->image->height_px };
        const enum pd_status status = filter_image(*writer, cursor, &stage, err);
        filter_stage_close(&stage);
        PD_TRY(status);
    }
    return pd_fits_commit(writer, err);
}

int command_filter(int argc, char **argv)
{
    struct filter_request request;
    filter_parse(&request, argc, argv);
    struct pd_error err = { 0 };
    struct frame_file file;
    struct frame_cursor cursor = { .files = &file, .file_count = 1 };
    struct pd_fits_writer *writer = NULL;
    enum pd_status status = frame_file_scan(&file, request.input, NULL, &err);
    if (status == PD_OK)
        status = filter_file(&request, &writer, &cursor, &err);
    pd_fits_discard(&writer);
    frame_cursor_close(&cursor);
    return command_finish(status, &err);
}
