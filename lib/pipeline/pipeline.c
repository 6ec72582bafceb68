/* Owns a config with its sensor and restorer, and takes each pair through them. */
#include "lib/pipeline/pipeline.h"

#include <math.h>
#include <string.h>

#include "config/keys.h"
#include "lib/pipeline/formats.h"
#include "proto/wire/wire.h"

bool pd_pipeline_has_sensor_for(const struct pd_pipeline *pipeline, const struct pd_config *config, const char *backend)
{
    return pipeline->sensor && backend && strcmp(backend, pipeline->backend) == 0 &&
           pd_config_has_same_sensor(&pipeline->config, config);
}

/* Makes a sensor unless the pipeline has one. */
static enum pd_status take_config(struct pd_pipeline *pipeline, const struct pd_config *config, const char *backend,
                                  struct pd_error *err)
{
    pd_config_share(&pipeline->config, config);
    pipeline->backend = backend;
    memset(pipeline->backend_name, 0, sizeof pipeline->backend_name);
    snprintf(pipeline->backend_name, sizeof pipeline->backend_name, "%s", backend ? backend : PD_NO_BACKEND_NAME);
    if (pipeline->sensor || !backend)
        return PD_OK;
    const struct pd_settings *settings = &pipeline->config.settings;
    if (settings->mirror_is_diversity) {
        PD_TRY(frame_history_create(&pipeline->history, settings, err));
        settings = frame_history_settings(pipeline->history);
    }
    return pd_sensor_create(&pipeline->sensor, settings, backend, err);
}

static void destroy_sensor(struct pd_pipeline *pipeline)
{
    pd_sensor_destroy(&pipeline->sensor);
    frame_history_destroy(&pipeline->history);
}

enum pd_status pd_pipeline_configure(struct pd_pipeline *pipeline, const struct pd_config *config, const char *backend,
                                     struct pd_error *err)
{
    if (!pd_pipeline_has_sensor_for(pipeline, config, backend))
        destroy_sensor(pipeline);
    pd_restorer_destroy(&pipeline->restorer);
    pd_config_release(&pipeline->config);
    return take_config(pipeline, config, backend, err);
}

enum pd_status pd_pipeline_configure_beside(struct pd_pipeline *pipeline, const struct pd_config *config,
                                            const struct pd_pipeline *former, struct pd_error *err)
{
    if (pd_pipeline_has_sensor_for(former, config, former->backend)) {
        pipeline->sensor = former->sensor;
        pipeline->history = former->history;
    }
    return take_config(pipeline, config, former->backend, err);
}

void pd_pipeline_take_over(struct pd_pipeline *pipeline, const struct pd_pipeline *former)
{
    pipeline->is_reset = former->is_reset;
    pipeline->motion_epoch = former->motion_epoch;
}

void pd_pipeline_close(struct pd_pipeline *pipeline, const struct pd_pipeline *survivor)
{
    if (!survivor || survivor->restorer != pipeline->restorer)
        pd_restorer_destroy(&pipeline->restorer);
    if (!survivor || survivor->sensor != pipeline->sensor)
        destroy_sensor(pipeline);
    pipeline->restorer = NULL;
    pipeline->sensor = NULL;
    pipeline->history = NULL;
    pd_config_release(&pipeline->config);
}

enum pd_status pd_pipeline_admit(const struct pd_pipeline *pipeline, const struct pd_frame_notes *notes,
                                 struct pd_mirror_change *change, struct pd_error *err)
{
    const struct pd_config *config = &pipeline->config;
    const uint32_t coadded = notes->coadded ? notes->coadded : 1;
    if (coadded != (uint32_t)config->pairing.coadd) /* the noise would be misjudged */
        return pd_fail(err, PD_ERR_INPUT, "`coadded` is %u; expected means of %d exposures, as pairing.coadd says",
                       coadded, config->pairing.coadd);
    const struct pd_modes *stated = &notes->mirror_change;
    PD_TRY(pd_wire_check_mirror_change(stated, pd_config_basis(config), err));
    *change = (struct pd_mirror_change){ .count = stated->count ? PD_MAX_MODE - PD_FIRST_MODE + 1 : 0 };
    for (int i = 0, mode = stated->first_mode; i < stated->count; i++, mode++)
        if (mode >= PD_FIRST_MODE)
            change->nm[mode - PD_FIRST_MODE] = stated->nm[i];
    return PD_OK;
}

struct pd_request pd_pipeline_request(const struct pd_pipeline *pipeline, const struct pd_frame_notes *notes,
                                      const struct pd_mirror_change *change)
{
    const bool is_new_epoch = notes->motion_epoch != 0 && notes->motion_epoch != pipeline->motion_epoch;
    return (struct pd_request){
        .cold = pipeline->is_reset,
        .refusal = notes->settling ? PD_FLAG_SETTLING : 0,
        .mirror_change_nm = change->count ? change->nm : NULL,
        .mirror_change_count = change->count,
        .new_reference = pipeline->is_reset || is_new_epoch,
    };
}

void pd_pipeline_forget_frames(struct pd_pipeline *pipeline)
{
    if (pipeline->history)
        frame_history_forget(pipeline->history);
}

static enum pd_status estimate_with_history(struct pd_pipeline *pipeline, const struct pd_frame *frame,
                                            const struct pd_request *request, struct pd_result *result,
                                            struct pd_error *err)
{
    const struct pd_config *config = &pipeline->config;
    PD_TRY(pd_settings_check_frame(&config->settings, 0, frame, err));
    PD_TRY(frame_history_estimate(pipeline->history, pipeline->sensor, &config->settings, frame, request, result, err));
    const float rms_nm = (float)(config->dither_rad * config->settings.wavelength_nm / (2 * M_PI));
    pipeline->dither.basis = (uint16_t)pd_config_basis(config);
    pipeline->dither.first_mode = PD_FIRST_MODE;
    pipeline->dither.count = (uint16_t)frame_history_dither(pipeline->history, rms_nm, pipeline->dither.nm);
    return PD_OK;
}

enum pd_status pd_pipeline_estimate(struct pd_pipeline *pipeline, const struct pd_pair *pair,
                                    const struct pd_frame_notes *notes, const struct pd_request *request,
                                    struct pd_result *result, struct pd_error *err)
{
    if (pipeline->history)
        PD_TRY(estimate_with_history(pipeline, &pair->frames[0], request, result, err));
    else if (pipeline->sensor)
        PD_TRY(pd_sensor_estimate(pipeline->sensor, pair, request, result, err));
    else
        *result = (struct pd_result){ .flags = PD_FLAG_NOT_SOLVED,
                                      .first_mode = PD_FIRST_MODE,
                                      .mode_count = pipeline->config.settings.last_mode - PD_FIRST_MODE + 1,
                                      .channel_count = pipeline->config.settings.channel_count };
    pipeline->motion_epoch = notes ? notes->motion_epoch : 0;
    pipeline->is_reset = false;
    return PD_OK;
}

/* Nearly all of a message is room for modes, of which few are mostly in use. */
static void clear_message(struct pd_coefficients_message *message, int mode_count)
{
    float *const lists[] = { message->coefficients.nm, message->sigma_nm, message->provisional.nm, message->dither.nm };
    char *at = (char *)message;
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) { /* they are in the struct's order */
        memset(at, 0, (size_t)((char *)(lists[i] + mode_count) - at));
        at = (char *)(lists[i] + PD_MAX_MODE);
    }
    memset(at, 0, (size_t)((char *)(message + 1) - at));
}

void pd_pipeline_describe(struct pd_pipeline *pipeline, const struct pd_frame_notes *notes,
                          const struct pd_result *result, struct pd_coefficients_message *message)
{
    clear_message(message, result->mode_count);
    pd_result_to_message(result, &pipeline->config, pipeline->output_values, message);
    struct pd_stamp *stamp = &message->stamp;
    stamp->clock = PD_CLOCK_MONOTONIC;
    stamp->tag = notes->tag;
    stamp->replayed = notes->replayed != 0;
    stamp->exposure_clock = notes->exposure_clock;
    memcpy(stamp->exposures, notes->exposures, message->channel_count * sizeof *stamp->exposures);
    if (pipeline->history && pipeline->dither.count)
        message->dither = pipeline->dither;
    message->wavelength_nm = pipeline->config.settings.wavelength_nm;
    memcpy(message->backend, pipeline->backend_name, sizeof message->backend);
}

enum pd_status pd_pipeline_prepare(struct pd_pipeline *pipeline, struct pd_error *err)
{
    return pipeline->sensor ? pd_sensor_prepare(pipeline->sensor, err) : PD_OK;
}

static size_t history_bytes(const struct pd_pipeline *pipeline)
{
    return pipeline->history ? frame_history_state_bytes(pipeline->history) : 0;
}

size_t pd_pipeline_state_bytes(const struct pd_pipeline *pipeline)
{
    return pd_sensor_state_bytes(pipeline->sensor) + history_bytes(pipeline);
}

enum pd_status pd_pipeline_save_state(const struct pd_pipeline *pipeline, void *state, size_t bytes,
                                      struct pd_error *err)
{
    const size_t sensor_bytes = bytes - history_bytes(pipeline);
    if (pipeline->history)
        frame_history_save(pipeline->history, (char *)state + sensor_bytes);
    return pd_sensor_save_state(pipeline->sensor, state, sensor_bytes, err);
}

enum pd_status pd_pipeline_load_state(struct pd_pipeline *pipeline, const void *state, size_t bytes,
                                      struct pd_error *err)
{
    pd_pipeline_forget_frames(pipeline);
    const size_t sensor_bytes = bytes > history_bytes(pipeline) ? bytes - history_bytes(pipeline) : 0;
    PD_TRY(pd_sensor_load_state(pipeline->sensor, state, sensor_bytes, err));
    return pipeline->history ? frame_history_load(pipeline->history, (const char *)state + sensor_bytes, err) : PD_OK;
}

enum pd_status pd_pipeline_open_restorer(struct pd_pipeline *pipeline, struct pd_error *err)
{
    if (pipeline->restorer)
        return PD_OK;
    return pd_restorer_create(&pipeline->restorer, &pipeline->config.settings, pipeline->backend, err);
}

struct pd_frame pd_pipeline_image(const struct pd_pipeline *pipeline, const float *pixels)
{
    const struct pd_settings *settings = &pipeline->config.settings;
    return (struct pd_frame){ pixels, PD_PIXEL_F32, settings->frame_px, pd_frame_height_px(settings) };
}

enum pd_status pd_pipeline_restore(const struct pd_pipeline *pipeline, const struct pd_pair *pair,
                                   const struct pd_result *result, float *pixels, struct pd_error *err)
{
    struct pd_pair repeated; /* a point's image is its channel 0, which is here the only one in hand */
    if (pipeline->history) {
        for (int c = 0; c < pipeline->config.settings.channel_count; c++)
            repeated.frames[c] = pair->frames[0];
        pair = &repeated;
    }
    return pd_restorer_restore(pipeline->restorer, pair, result, pixels, err);
}
