/* Builds a generation's pipeline, renderer and pairing, and reuses what a reload leaves unchanged. */
#include "daemon/generation.h"

#include <stdlib.h>
#include <string.h>

#include "config/keys.h"
#include "daemon/system.h"

struct held_config *held_config_share(struct held_config *held)
{
    atomic_fetch_add(&held->holder_count, 1);
    return held;
}

void held_config_release(struct held_config *held)
{
    if (!held || atomic_fetch_sub(&held->holder_count, 1) > 1)
        return;
    pd_config_release(&held->config);
    free(held);
}

static void note_image_change(const struct pd_key *key, int channel, void *is_same)
{
    (void)channel;
    *(bool *)is_same &= strcmp(key->group, "images") != 0 && strcmp(key->group, "preview") != 0;
}

/* The sensor is new, so replays start from its state as it is. */
static enum pd_status create_standby(struct generation *generation, struct pd_error *err)
{
    const size_t bytes = pd_pipeline_state_bytes(&generation->pipeline);
    struct standby *standby = generation->standby = calloc(1, sizeof *standby + 2 * bytes);
    if (!standby)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a sensor's state");
    standby->state_bytes = bytes;
    standby->state = standby->memory;
    standby->spare = standby->memory + bytes;
    return pd_pipeline_save_state(&generation->pipeline, standby->state, bytes, err);
}

enum pd_status generation_change_source(struct generation *generation, struct pd_error *err)
{
    struct pd_pipeline *pipeline = &generation->pipeline;
    struct standby *standby = generation->standby;
    const struct standby waiting = *standby;
    PD_TRY(pd_pipeline_save_state(pipeline, waiting.spare, waiting.state_bytes, err));
    const enum pd_status status = pd_pipeline_load_state(pipeline, waiting.state, waiting.state_bytes, err);
    *standby = (struct standby){ .serves_replayed = !waiting.serves_replayed,
                                 .is_reset = pipeline->is_reset,
                                 .motion_epoch = pipeline->motion_epoch,
                                 .state_bytes = waiting.state_bytes,
                                 .state = waiting.spare,
                                 .spare = waiting.state };
    pipeline->is_reset = waiting.is_reset || status != PD_OK; /* a state that is refused leaves the other's in place */
    pipeline->motion_epoch = waiting.motion_epoch;
    return status == PD_ERR_INPUT ? PD_OK : status;
}

static enum pd_status build(struct generation *generation, const struct pd_config *config, const char *backend,
                            const struct generation *former, struct pd_error *err)
{
    struct pd_pipeline *pipeline = &generation->pipeline;
    if (!(generation->held_config = calloc(1, sizeof *generation->held_config)))
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a config");
    pd_config_share(&held_config_share(generation->held_config)->config, config);
    for (int s = 0; former && s < INTAKE_SOURCES; s++)
        PD_TRY(pairing_create(&generation->pairings[s], config, err));
    PD_TRY(former ? pd_pipeline_configure_beside(pipeline, config, &former->pipeline, err)
                  : pd_pipeline_configure(pipeline, config, backend, err));
    if (!pipeline->sensor)
        return PD_OK;
    bool is_same = former && pipeline->sensor == former->pipeline.sensor;
    if (is_same) {
        generation->standby = former->standby;
        pd_config_list_changes(&former->pipeline.config, config, note_image_change, &is_same);
    } else {
        PD_TRY(create_standby(generation, err));
        PD_TRY(pd_sensor_start_thread(pipeline->sensor, err));
    }
    if (!is_same)
        return renderer_create(&generation->renderer, pipeline, err);
    pipeline->restorer = former->pipeline.restorer;
    generation->renderer = former->renderer;
    return PD_OK;
}

enum pd_status generation_create(struct generation **generation, const struct pd_config *config, const char *backend,
                                 const struct generation *former, struct pd_error *err)
{
    *generation = calloc(1, sizeof **generation);
    if (!*generation)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a config");
    (*generation)->number = former ? former->number + 1 : 1;
    const enum pd_status status = build(*generation, config, backend, former, err);
    if (status != PD_OK)
        generation_destroy(generation, former);
    return status;
}

void generation_map_lane(struct generation *generation, const struct pd_lane *lane)
{
    struct pd_error why;
    if (generation->pipeline.sensor && lane->header &&
        pd_sensor_share_memory(generation->pipeline.sensor, lane->header, lane->bytes, &why) != PD_OK)
        log_line(LOG_WARNING, "%s; frames will be copied on their way to it", why.message);
}

void generation_destroy(struct generation **generation, const struct generation *survivor)
{
    struct generation *old = *generation;
    if (!old)
        return;
    if (!survivor || survivor->renderer != old->renderer)
        renderer_destroy(&old->renderer);
    pd_pipeline_close(&old->pipeline, survivor ? &survivor->pipeline : NULL);
    if (!survivor || survivor->standby != old->standby)
        free(old->standby);
    for (int s = 0; s < INTAKE_SOURCES; s++)
        pairing_destroy(&old->pairings[s]);
    held_config_release(old->held_config);
    free(old);
    *generation = NULL;
}
