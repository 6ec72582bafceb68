/* Reads the mirror's place at each frame, and gives its changes. */
#include "tools/cli/common/mirror_log.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "proto/fits/reader.h"

#define MAX_PLACE_NM 5e5F /* so that no change is more than a message may carry */

static enum pd_status read_rows(struct mirror_log *log, struct pd_fits_reader *reader, const char *path, int last_mode,
                                struct pd_error *err)
{
    const struct pd_fits_image *image;
    PD_TRY(pd_fits_next_image(reader, &image, err));
    if (!image || image->plane_count != 1)
        return pd_fail(err, PD_ERR_INPUT, "%s: expected an image of two axes, with a row for each frame", path);
    const int first_mode = last_mode + 1 - image->width_px;
    if (image->height_px != log->row_count ||
        (first_mode != 1 && first_mode != PD_FIRST_MODE && first_mode != PD_FIRST_BASIS_MODE))
        return pd_fail(err, PD_ERR_INPUT,
                       "%s: %d rows of %d values; expected one for each of the %" PRId64
                       " frames, of %d values for modes 2 to %d, or %d without tip and tilt",
                       path, image->height_px, image->width_px, log->row_count, last_mode - 1, last_mode,
                       last_mode - 3);
    const size_t count = (size_t)image->width_px * (size_t)image->height_px;
    if (!(log->rows = malloc(count * sizeof *log->rows)))
        return pd_fail(err, PD_ERR_NOMEM, "%s: out of memory", path);
    PD_TRY(pd_fits_read_plane(reader, 0, log->rows, err));
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(log->rows[i]) <= MAX_PLACE_NM))
            return pd_fail(err, PD_ERR_INPUT, "%s: row %zu has the value %g; expected nm, within %g", path,
                           1 + i / (size_t)image->width_px, log->rows[i], MAX_PLACE_NM);
    log->change.first_mode = (uint16_t)first_mode;
    log->change.count = (uint16_t)image->width_px;
    return PD_OK;
}

enum pd_status mirror_log_read(struct mirror_log *log, const char *path, const struct pd_config *config,
                               int64_t frame_count, struct pd_error *err)
{
    if (!path)
        return PD_OK;
    if (!config->settings.mirror_is_diversity)
        return pd_fail(err, PD_ERR_INPUT, "--mirror is for a config with estimator.mirror_frames; leave it out");
    log->row_count = frame_count;
    log->change.basis = (uint16_t)pd_config_basis(config);
    struct pd_fits_reader *reader;
    PD_TRY(pd_fits_open(&reader, path, err));
    const enum pd_status status = read_rows(log, reader, path, config->settings.last_mode, err);
    pd_fits_close(&reader);
    return status;
}

void mirror_log_free(struct mirror_log *log)
{
    free(log->rows);
    log->rows = NULL;
}

const struct pd_modes *mirror_log_change(struct mirror_log *log, int64_t frame)
{
    const int count = log->change.count;
    for (int i = 0; i < count; i++)
        log->change.nm[i] =
            frame ? log->rows[frame % log->row_count * count + i] - log->rows[(frame - 1) % log->row_count * count + i]
                  : 0;
    return &log->change;
}
