/* Dispatches each control command, and carries out reset and set-reference. */
#include "daemon/requests.h"

#include "config/config.h"
#include "daemon/system.h"
#include "phasediv/clock.h"

static void forget(struct sensing *sensing, void *unused)
{
    (void)unused;
    sensing->generation->pipeline.is_reset = true;
    if (sensing->generation->standby)
        sensing->generation->standby->is_reset = true;
    pairing_fix_geometry(sensing->intake->sources[0].pairing, NULL);
    atomic_store(&sensing->counters->lock, PD_LOCK_NONE);
}

static enum pd_status reset(struct components *components, const struct deadline *deadline, struct pd_error *err)
{
    PD_TRY(sensing_call(&components->sensing, deadline, forget, NULL, err));
    log_line(LOG_INFO, "reset: the next pair starts from zero");
    return PD_OK;
}

static void begin_average(struct sensing *sensing, void *argument)
{
    const struct control_request *request = argument;
    sensing->average =
        (struct average){ .wanted_count = request->average_count, .takes_replayed = request->takes_replayed };
}

static enum pd_status start_averaging(struct requests *requests, const struct control_request *request,
                                      const struct deadline *deadline, struct pd_error *err)
{
    struct components *components = requests->components;
    PD_TRY(folder_require(&components->generation->pipeline.config, err));
    if (requests->is_averaging)
        return pd_fail(err, PD_ERR_INPUT, "a reference is already being measured");
    if (atomic_load(&components->counters.is_paused))
        return pd_fail(err, PD_ERR_INPUT, "the daemon is paused; resume it first");
    requests->averaging = *request;
    requests->averaging_client = *deadline;
    PD_TRY(sensing_call(&components->sensing, deadline, begin_average, &requests->averaging, err));
    requests->is_averaging = true;
    log_line(LOG_INFO, "measuring a reference from %d results", request->average_count);
    requests->is_cancelled = false;
    requests->averaged_generation = components->generation->number;
    requests->averaging_deadline_ns = pd_monotonic_ns() + (int64_t)(request->timeout_s * 1e9);
    return PD_OK;
}

static enum pd_status tell_generation(const struct components *components, json_t *reply)
{
    json_object_set_new(reply, "generation", json_integer(components->generation->number));
    return PD_OK;
}

/* A scene's results have no tip and tilt. Zeros in their place would wipe out an offset that image motion is steered
 * to, so the config's stay. */
static enum pd_status adopt_average(struct components *components, const struct deadline *deadline, json_t *reply,
                                    struct pd_error *err)
{
    const struct average *average = &components->sensing.average;
    struct pd_config stated = components->generation->pipeline.config;
    pd_output_set_reference(&stated, NULL);
    const int first_measured = stated.settings.object == PD_OBJECT_POINT ? PD_FIRST_MODE : PD_FIRST_BASIS_MODE;
    float reference_nm[PD_MAX_MODE] = { 0 };
    json_t *means = json_array(), *errors = json_array();
    for (int i = 0; i <= stated.settings.last_mode - PD_FIRST_MODE; i++) {
        reference_nm[i] =
            PD_FIRST_MODE + i < first_measured ? stated.output.reference_nm[i] : (float)average->mean_nm[i];
        json_array_append_new(means, json_real(reference_nm[i]));
        json_array_append_new(errors, json_real(average_error_nm(average, i)));
    }
    json_object_update_new(
        reply, json_pack("{si so so}", "first_mode", PD_FIRST_MODE, "reference_nm", means, "error_nm", errors));
    PD_TRY(reload_reference(components, deadline, reference_nm, err));
    return tell_generation(components, reply);
}

enum pd_status requests_finish(struct requests *requests, json_t *reply, struct pd_error *err)
{
    struct components *components = requests->components;
    const struct control_request *request = &requests->averaging;
    const int count = atomic_load(&components->sensing.average.count);
    requests->is_averaging = false;
    if (requests->is_cancelled)
        return pd_fail(err, PD_ERR_INPUT, "cancelled; the reference is unchanged");
    if (components->generation->number != requests->averaged_generation)
        return pd_fail(err, PD_ERR_INPUT,
                       "the config changed while the reference was being measured; nothing was stored");
    if (deadline_check(&requests->averaging_client, err) != PD_OK) {
        log_line(LOG_WARNING, "set-reference: %s", err->message);
        return PD_ERR_TIMEOUT;
    }
    if (count == request->average_count)
        return adopt_average(components, &requests->averaging_client, reply, err);
    if (pd_monotonic_ns() > requests->averaging_deadline_ns)
        return pd_fail(err, PD_ERR_TIMEOUT, "only %d of %d valid results%s came in %g s; the reference is unchanged",
                       count, request->average_count, request->takes_replayed ? "" : " from live frames",
                       request->timeout_s);
    requests->is_averaging = true;
    return PD_OK;
}

enum pd_status requests_serve(struct requests *requests, const struct control_request *request,
                              const struct deadline *deadline, json_t *reply, struct pd_error *err)
{
    struct components *components = requests->components;
    switch (request->command) {
    case CONTROL_RELOAD:
        PD_TRY(reload_config(components, deadline, reply, err));
        return tell_generation(components, reply);
    case CONTROL_RESET:
        return reset(components, deadline, err);
    case CONTROL_SET_REFERENCE:
        return start_averaging(requests, request, deadline, err);
    case CONTROL_CANCEL_REFERENCE:
        requests->is_cancelled = true;
        return requests->is_averaging ? PD_OK : pd_fail(err, PD_ERR_INPUT, "no reference is being measured");
    case CONTROL_CLEAR_REFERENCE:
        PD_TRY(reload_reference(components, deadline, NULL, err));
        return tell_generation(components, reply);
    default:
        return record_commands_begin(&requests->record, components, request->command, deadline, reply, err);
    }
}
