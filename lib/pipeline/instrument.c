/* The calls of phasediv/instrument.h: a config behind a handle, and a pipeline that speaks in encoded messages. */
#include "phasediv/instrument.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "config/keys.h"
#include "kernels/backends/choose.h"
#include "lib/estimator/maps.h"
#include "lib/pipeline/formats.h"
#include "lib/pipeline/pipeline.h"
#include "phasediv/clock.h"

struct pd_instrument {
    struct pd_config config;
    char **warnings;
    size_t warning_count;
    bool lost_a_warning; /* for want of memory */
};

static void keep_warning(const char *warning, void *listener)
{
    struct pd_instrument *instrument = listener;
    char **warnings = reallocarray(instrument->warnings, instrument->warning_count + 1, sizeof *warnings);
    if (warnings)
        instrument->warnings = warnings;
    if (warnings && (warnings[instrument->warning_count] = strdup(warning)))
        instrument->warning_count++;
    else
        instrument->lost_a_warning = true;
}

/* Takes the config over, even on failure. */
static enum pd_status adopt(struct pd_instrument **instrument, struct pd_config *config, struct pd_error *err)
{
    *instrument = calloc(1, sizeof **instrument);
    if (*instrument) {
        pd_config_share(&(*instrument)->config, config);
        pd_config_list_warnings(config, keep_warning, *instrument);
        if ((*instrument)->lost_a_warning)
            pd_instrument_destroy(instrument);
    }
    pd_config_release(config);
    return *instrument ? PD_OK : pd_fail(err, PD_ERR_NOMEM, "no memory for an instrument");
}

static enum pd_status load_recorded(struct pd_config *config, const char *path, struct pd_error *err)
{
    struct pd_recording_reader *recording;
    PD_TRY(pd_recording_open(&recording, path, err));
    const enum pd_status status = pd_config_from_recording(config, path, recording, err);
    pd_recording_close(&recording);
    return status;
}

/* `text` is NULL for the file at `name`. The host program may have set a locale with a decimal comma, which configs and
 * FITS cards never have. */
static enum pd_status create(struct pd_instrument **instrument, const char *name, const char *text, size_t text_bytes,
                             struct pd_error *err)
{
    *instrument = NULL;
    const locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a locale");
    const locale_t callers = uselocale(plain);
    struct pd_config config;
    enum pd_status status = text                    ? pd_config_parse(&config, name, text, text_bytes, err)
                            : pd_is_recording(name) ? load_recorded(&config, name, err)
                                                    : pd_config_load(&config, name, err);
    if (status == PD_OK)
        status = adopt(instrument, &config, err);
    uselocale(callers);
    freelocale(plain);
    return status;
}

enum pd_status pd_instrument_load(struct pd_instrument **instrument, const char *path, struct pd_error *err)
{
    return create(instrument, path, NULL, 0, err);
}

enum pd_status pd_instrument_parse(struct pd_instrument **instrument, const char *name, const char *text,
                                   size_t text_bytes, struct pd_error *err)
{
    return create(instrument, name, text ? text : "", text_bytes, err);
}

void pd_instrument_destroy(struct pd_instrument **instrument)
{
    if (!*instrument)
        return;
    for (size_t i = 0; i < (*instrument)->warning_count; i++)
        free((*instrument)->warnings[i]);
    free((*instrument)->warnings);
    pd_config_release(&(*instrument)->config);
    free(*instrument);
    *instrument = NULL;
}

const char *pd_instrument_key(size_t index, const char **group)
{
    if (index >= pd_key_count)
        return NULL;
    *group = pd_keys[index].group;
    return pd_keys[index].name;
}

const struct pd_settings *pd_instrument_settings(const struct pd_instrument *instrument)
{
    return &instrument->config.settings;
}

const char *pd_instrument_warning(const struct pd_instrument *instrument, size_t index)
{
    return index < instrument->warning_count ? instrument->warnings[index] : NULL;
}

void pd_instrument_summarise(const struct pd_instrument *instrument, struct pd_instrument_summary *summary,
                             size_t summary_bytes)
{
    const struct pd_settings *settings = &instrument->config.settings;
    const struct pd_instrument_summary whole = {
        .wavelength_nm = settings->wavelength_nm,
        .sampling = settings->sampling,
        .obscuration = settings->obscuration,
        .width_px = settings->frame_px,
        .height_px = pd_frame_height_px(settings),
        .last_mode = settings->last_mode,
        .basis = (int32_t)pd_config_basis(&instrument->config),
        .object = (int32_t)settings->object,
        .output_count = instrument->config.output.count,
        .coadd = instrument->config.pairing.coadd,
        .channel_count = pd_camera_channels(settings),
        .history_count = settings->mirror_is_diversity ? settings->channel_count : 0,
    };
    memset(summary, 0, summary_bytes);
    memcpy(summary, &whole, summary_bytes < sizeof whole ? summary_bytes : sizeof whole);
}

struct pd_solver {
    struct pd_pipeline pipeline;
    struct pd_backend_choice choice;
    uint64_t sequence;
    uint8_t *reply; /* the message or map last returned */
    size_t reply_capacity;
};

static enum pd_status start(struct pd_solver *solver, const struct pd_instrument *instrument, const char *backend,
                            struct pd_error *err)
{
    if (!solver)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a solver");
    PD_TRY(pd_backend_choose(backend ? backend : instrument->config.backend, &solver->choice, err));
    return pd_pipeline_configure(&solver->pipeline, &instrument->config, solver->choice.name, err);
}

enum pd_status pd_solver_create(struct pd_solver **solver, const struct pd_instrument *instrument, const char *backend,
                                struct pd_error *err)
{
    *solver = calloc(1, sizeof **solver);
    const enum pd_status status = start(*solver, instrument, backend, err);
    if (status != PD_OK)
        pd_solver_destroy(solver);
    return status;
}

void pd_solver_destroy(struct pd_solver **solver)
{
    if (!*solver)
        return;
    pd_pipeline_close(&(*solver)->pipeline, NULL);
    free((*solver)->reply);
    free(*solver);
    *solver = NULL;
}

const char *pd_solver_backend(const struct pd_solver *solver)
{
    return solver->pipeline.backend;
}

const char *pd_solver_warning(const struct pd_solver *solver)
{
    return pd_backend_warning(&solver->choice);
}

static enum pd_status decode_as(enum pd_message_type type, const void *bytes, size_t size, struct pd_message *message,
                                struct pd_error *err)
{
    PD_TRY(pd_message_decode(bytes, size, message, NULL, err));
    if (message->type != type)
        return pd_fail(err, PD_ERR_INPUT, "a message of type %d; expected %d", (int)message->type, (int)type);
    return PD_OK;
}

static enum pd_status decode_pair(const struct pd_solver *solver, const void *bytes, size_t size,
                                  struct pd_message *message, struct pd_pair *pair, struct pd_error *err)
{
    PD_TRY(decode_as(PD_MESSAGE_FRAMES, bytes, size, message, err));
    const struct pd_frames_message *sent = &message->frames;
    const int count = pd_camera_channels(&solver->pipeline.config.settings);
    if (sent->channel_count != count || sent->first_channel != 0)
        return pd_fail(err, PD_ERR_INPUT, "%d %s from channel %d; expected the config's %d, from channel 0",
                       sent->channel_count, sent->channel_count == 1 ? "frame" : "frames", sent->first_channel, count);
    memcpy(pair->frames, sent->frames, (size_t)count * sizeof *pair->frames);
    return PD_OK;
}

static enum pd_status make_room(struct pd_solver *solver, size_t bytes, struct pd_error *err)
{
    if (bytes <= solver->reply_capacity)
        return PD_OK;
    free(solver->reply);
    solver->reply = malloc(bytes);
    solver->reply_capacity = solver->reply ? bytes : 0;
    return solver->reply ? PD_OK : pd_fail(err, PD_ERR_NOMEM, "no memory for a reply of %zu bytes", bytes);
}

static enum pd_status encode_reply(struct pd_solver *solver, const struct pd_message *message, const void **bytes,
                                   size_t *size, struct pd_error *err)
{
    PD_TRY(pd_message_measure(message, size, err));
    PD_TRY(make_room(solver, *size, err));
    *bytes = solver->reply;
    return pd_message_encode(message, solver->reply, solver->reply_capacity, size, err);
}

static enum pd_status estimate(struct pd_solver *solver, const struct pd_pair *pair, const struct pd_frame_notes *notes,
                               uint32_t options, struct pd_result *result, struct pd_error *err)
{
    if (options & ~(uint32_t)PD_SOLVE_COLD)
        return pd_fail(err, PD_ERR_INPUT, "options 0x%x; this version knows only PD_SOLVE_COLD", options);
    struct pd_mirror_change change;
    PD_TRY(pd_pipeline_admit(&solver->pipeline, notes, &change, err));
    struct pd_request request = pd_pipeline_request(&solver->pipeline, notes, &change);
    request.cold |= (options & PD_SOLVE_COLD) != 0;
    return pd_pipeline_estimate(&solver->pipeline, pair, notes, &request, result, err);
}

enum pd_status pd_solver_answer(struct pd_solver *solver, const void *frames, size_t frames_bytes, uint32_t options,
                                const void **answer, size_t *answer_bytes, struct pd_error *err)
{
    const int64_t receipt_ns = pd_monotonic_ns();
    struct pd_message sent;
    struct pd_pair pair;
    struct pd_result result;
    PD_TRY(decode_pair(solver, frames, frames_bytes, &sent, &pair, err));
    const struct pd_frame_notes *notes = &sent.frames.notes;
    PD_TRY(estimate(solver, &pair, notes, options, &result, err));

    struct pd_message reply = { .type = PD_MESSAGE_COEFFICIENTS };
    pd_pipeline_describe(&solver->pipeline, notes, &result, &reply.coefficients);
    struct pd_stamp *stamp = &reply.coefficients.stamp;
    stamp->config_generation = 1;
    stamp->sequence = ++solver->sequence;
    stamp->receipt_ns = receipt_ns;
    stamp->publication_ns = pd_monotonic_ns();
    return encode_reply(solver, &reply, answer, answer_bytes, err);
}

/* Coefficients of another instrument would restore to a plausible and wrong image. */
static enum pd_status check_origin(const struct pd_config *config, const struct pd_coefficients_message *answer,
                                   struct pd_error *err)
{
    const struct pd_modes *modes = &answer->coefficients;
    if (modes->basis != pd_config_basis(config) || answer->basis_file.checksum != config->basis_file.checksum ||
        modes->first_mode != PD_FIRST_MODE || modes->first_mode + modes->count - 1 != config->settings.last_mode ||
        answer->wavelength_nm != config->settings.wavelength_nm)
        return pd_fail(err, PD_ERR_INPUT,
                       "the result is from another config; expected modes %d to %d of this one's basis, at %g nm",
                       PD_FIRST_MODE, config->settings.last_mode, config->settings.wavelength_nm);
    return PD_OK;
}

enum pd_status pd_solver_restore(struct pd_solver *solver, const void *frames, size_t frames_bytes, const void *answer,
                                 size_t answer_bytes, const void **image, size_t *image_bytes, struct pd_error *err)
{
    struct pd_pipeline *pipeline = &solver->pipeline;
    struct pd_message sent, answered;
    struct pd_pair pair;
    PD_TRY(decode_pair(solver, frames, frames_bytes, &sent, &pair, err));
    PD_TRY(decode_as(PD_MESSAGE_COEFFICIENTS, answer, answer_bytes, &answered, err));
    PD_TRY(check_origin(&pipeline->config, &answered.coefficients, err));
    const struct pd_result result = pd_result_from_message(&answered.coefficients);
    PD_TRY(pd_pipeline_open_restorer(pipeline, err));

    const struct pd_message reply = {
        .type = PD_MESSAGE_IMAGE,
        .image = { .stamp = answered.coefficients.stamp,
                   .kind = PD_IMAGE_RESTORED,
                   .image = pd_pipeline_image(pipeline, NULL),
                   .channel_count = sent.frames.channel_count },
    };
    PD_TRY(encode_reply(solver, &reply, image, image_bytes, err));
    void *pixels = solver->reply + pd_message_plane_offset(&reply, 0);
    return pd_pipeline_restore(pipeline, &pair, &result, pixels, err);
}

enum pd_status pd_solver_map(struct pd_solver *solver, int map, const float **values, int32_t *shape,
                             struct pd_error *err)
{
    const struct pd_settings *settings = &solver->pipeline.config.settings;
    struct pd_sensor *sensor = solver->pipeline.sensor;
    const bool is_pupil = map == PD_MAP_WAVEFRONT;
    shape[0] = is_pupil ? 1 : settings->channel_count;
    shape[1] = is_pupil ? pd_sensor_pupil_px(sensor) : pd_frame_height_px(settings);
    shape[2] = is_pupil ? pd_sensor_pupil_px(sensor) : settings->frame_px;
    PD_TRY(make_room(solver, (size_t)shape[0] * (size_t)shape[1] * (size_t)shape[2] * sizeof **values, err));
    float *planes = (void *)solver->reply;
    *values = planes;
    switch (map) {
    case PD_MAP_WAVEFRONT:
        return pd_sensor_map_wavefront(sensor, planes, err);
    case PD_MAP_FRAMES:
        return pd_sensor_map_frames(sensor, planes, err);
    case PD_MAP_MODEL:
        return pd_sensor_map_model(sensor, planes, err);
    case PD_MAP_RESIDUAL:
        shape[0] = pd_residual_planes(settings);
        return pd_sensor_residual(sensor, planes, err);
    default:
        return pd_fail(err, PD_ERR_INPUT, "map %d; expected 0 to %d", map, PD_MAP_RESIDUAL);
    }
}
