/* Sets up the restorer, the preview operator and their buffers as a config asks. */
#include "lib/pipeline/renderer.h"

#include <stdlib.h>

struct pd_preview_settings pd_config_preview_settings(const struct pd_config *config)
{
    const struct pd_config_preview *given = &config->preview;
    return (struct pd_preview_settings){
        .gamma = (float)given->gamma,
        .inverts = given->inverts,
        .flattens = given->flattens,
        .flattening = { (float)given->sigma_px, (float)given->low_gain, (float)given->high_gain },
    };
}

enum pd_status renderer_create(struct renderer **renderer, struct pd_pipeline *pipeline, struct pd_error *err)
{
    const struct pd_config *config = &pipeline->config;
    if (config->image_rate_hz == 0 && config->preview.rate_hz == 0)
        return PD_OK;
    const int width_px = config->settings.frame_px, height_px = pd_frame_height_px(&config->settings);
    struct renderer *made = *renderer = calloc(1, sizeof *made);
    if (made) {
        made->restored = calloc((size_t)width_px * (size_t)height_px, sizeof *made->restored);
        made->residual = calloc((size_t)config->settings.channel_count * (size_t)width_px * (size_t)height_px,
                                sizeof *made->residual);
        made->levels = calloc((size_t)width_px * (size_t)height_px, sizeof *made->levels);
    }
    if (!made || !made->restored || !made->residual || !made->levels)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for an image");
    PD_TRY(pd_pipeline_open_restorer(pipeline, err));
    if (config->preview.rate_hz == 0)
        return PD_OK;
    const struct pd_preview_settings settings = pd_config_preview_settings(config);
    PD_TRY(pd_device_open(&made->device, pipeline->backend, PD_PRIORITY_BACKGROUND, err));
    return pd_preview_create(&made->preview, made->device, width_px, height_px, &settings, err);
}

void renderer_destroy(struct renderer **renderer)
{
    struct renderer *old = *renderer;
    if (!old)
        return;
    pd_preview_destroy(&old->preview);
    pd_device_close(&old->device);
    free(old->levels);
    free(old->residual);
    free(old->restored);
    free(old);
    *renderer = NULL;
}
