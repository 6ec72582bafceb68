#include "config/pupil_file.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/optics/pupil_image.h"
#include "proto/fits_reader.h"

static enum pd_status read_image(struct pd_config *config, struct pd_fits_reader *reader, struct pd_error *err)
{
    const char *path = config->pupil_path;
    const struct pd_fits_image *found;
    PD_TRY(pd_fits_next_image(reader, &found, err));
    if (!found)
        return pd_fail(err, PD_ERR_CONFIG, "%s: the file holds no image", path);
    if (found->plane_count > 1)
        return pd_fail(err, PD_ERR_CONFIG, "%s: a cube of %lld planes; expected one image", path,
                       (long long)found->plane_count);
    if (found->width_px != found->height_px)
        return pd_fail(err, PD_ERR_CONFIG, "%s: the pupil image is %d x %d px; it must be square", path,
                       found->width_px, found->height_px);
    struct pd_error cause;
    if (pd_pupil_image_check_side(found->width_px, &cause) != PD_OK)
        return pd_fail(err, cause.status, "%s: %s", path, cause.message);

    config->pupil_pixels = calloc((size_t)found->width_px * (size_t)found->width_px, sizeof(float));
    if (!config->pupil_pixels)
        return pd_fail(err, PD_ERR_NOMEM, "%s: out of memory for the image", path);
    PD_TRY(pd_fits_read_plane(reader, 0, config->pupil_pixels, err));
    config->settings.pupil.amplitude = config->pupil_pixels;
    config->settings.pupil.side_px = found->width_px;
    struct pd_pupil_survey survey;
    if (pd_pupil_image_survey(&config->settings.pupil, &survey, &cause) != PD_OK)
        return pd_fail(err, cause.status, "%s: %s", path, cause.message);
    return PD_OK;
}

enum pd_status pd_pupil_file_load(struct pd_config *config, const char *config_path, struct pd_error *err)
{
    const char *slash = strrchr(config_path, '/');
    const int folder_bytes = slash && config->pupil_file[0] != '/' ? (int)(slash + 1 - config_path) : 0;
    if (snprintf(config->pupil_path, sizeof config->pupil_path, "%.*s%s", folder_bytes, config_path,
                 config->pupil_file) >= (int)sizeof config->pupil_path)
        return pd_fail(err, PD_ERR_CONFIG, "%s: the path is too long", config->pupil_file);
    struct pd_fits_reader *reader = NULL;
    PD_TRY(pd_fits_open(&reader, config->pupil_path, err));
    const enum pd_status status = read_image(config, reader, err);
    pd_fits_close(&reader);
    return status;
}

bool pd_config_pupil_warning(const struct pd_config *config, struct pd_error *warning)
{
    const double span_share = config->geometry.pupil_span_share;
    if (!config->pupil_file[0] || span_share >= PD_GOOD_PUPIL_SPAN_SHARE)
        return false;
    pd_fail(warning, PD_OK,
            "%s: the open part spans only %.0f%% of the image's width, but the sampling and the modes take the whole "
            "width as the diameter. Crop the image to the aperture, or they are wrong",
            config->pupil_path, 100 * span_share);
    return true;
}

void pd_config_release(struct pd_config *config)
{
    free(config->pupil_pixels);
    config->pupil_pixels = NULL;
    config->settings.pupil.amplitude = NULL;
}
