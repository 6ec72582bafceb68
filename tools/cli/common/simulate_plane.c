/* Sizes a simulated camera frame to hold every channel's region of interest, and copies each into place. */
#include "tools/cli/common/simulate_plane.h"

#include <stdlib.h>
#include <string.h>

#include "lib/optics/detector.h"
#include "proto/fits/reader.h"

static void grow(struct simulate_plane *plane, int width_px, int height_px)
{
    plane->width_px = width_px > plane->width_px ? width_px : plane->width_px;
    plane->height_px = height_px > plane->height_px ? height_px : plane->height_px;
}

/* A dark, flat or bad-pixel map that is not already cropped has the size of the camera's frames. */
static void take_camera_size(struct simulate_plane *camera, const struct pd_settings *settings, int channel)
{
    const struct pd_channel *known = &settings->channels[channel];
    const struct pd_image maps[] = { known->dark, known->flat, known->bad_pixels };
    for (const struct pd_image *map = maps; map < maps + sizeof maps / sizeof *maps; map++)
        if (map->width_px != pd_cut_width_px(settings, channel) ||
            map->height_px != pd_cut_height_px(settings, channel))
            grow(camera, map->width_px, map->height_px);
}

enum pd_status simulate_plane_init(struct simulate_plane *plane, const struct pd_settings *settings,
                                   const char *config_path, struct pd_error *err)
{
    struct simulate_plane cameras[PD_MAX_CHANNELS] = { 0 };
    *plane = (struct simulate_plane){ 0 };
    for (int channel = 0; channel < pd_camera_channels(settings); channel++) {
        const struct pd_channel *known = &settings->channels[channel];
        take_camera_size(&cameras[channel], settings, channel);
        grow(plane, cameras[channel].width_px, cameras[channel].height_px);
        grow(plane, pd_cut_width_px(settings, channel) + (known->has_origin ? known->origin_x_px : 0),
             pd_cut_height_px(settings, channel) + (known->has_origin ? known->origin_y_px : 0));
    }
    for (int channel = 0; channel < pd_camera_channels(settings); channel++) {
        const struct simulate_plane *camera = &cameras[channel];
        if (camera->width_px > 0 && (camera->width_px != plane->width_px || camera->height_px != plane->height_px))
            return pd_fail(err, PD_ERR_CONFIG,
                           "%s: channel %d's dark, flat or map is for frames of %d x %d px, but the channels need %d x "
                           "%d to share one file; crop its files to its cut",
                           config_path, channel, camera->width_px, camera->height_px, plane->width_px,
                           plane->height_px);
    }
    if (plane->width_px > PD_FITS_MAX_SIDE_PX || plane->height_px > PD_FITS_MAX_SIDE_PX)
        return pd_fail(err, PD_ERR_CONFIG, "%s: a channel's origin needs frames of more than %d px a side", config_path,
                       PD_FITS_MAX_SIDE_PX);
    // NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): there is a channel
    plane->pixels = malloc(sizeof(float) * plane->width_px * plane->height_px);
    return plane->pixels ? PD_OK : pd_fail(err, PD_ERR_NOMEM, "out of memory for a frame");
}

void simulate_plane_fill(const struct simulate_plane *plane, const struct pd_settings *settings, int channel,
                         const struct pd_frame *roi)
{
    memset(plane->pixels, 0, pd_pixel_bytes(roi->type) * plane->width_px * plane->height_px);
    simulate_plane_place(plane, settings, channel, roi);
}

void simulate_plane_place(const struct simulate_plane *plane, const struct pd_settings *settings, int channel,
                          const struct pd_frame *roi)
{
    const struct pd_corner corner = pd_roi_corner(settings, channel, plane->width_px, plane->height_px);
    const size_t pixel_bytes = pd_pixel_bytes(roi->type), row_bytes = roi->width_px * pixel_bytes;
    for (size_t row = 0; row < (size_t)roi->height_px; row++)
        memcpy((char *)plane->pixels + ((corner.y_px + row) * plane->width_px + corner.x_px) * pixel_bytes,
               (const char *)roi->pixels + row * row_bytes, row_bytes);
}
