/* Turns the record commands into jobs for the recorder's thread, and their outcomes into replies. */
#include "daemon/record_commands.h"

#include <string.h>

#include "daemon/system.h"
#include "phasediv/clock.h"
#include "proto/control/json.h"

#define DISK_TIMEOUT_S 10

static json_t *text_or_null(const char *text)
{
    return text[0] ? json_text(text) : json_null();
}

void record_commands_describe(struct recorder *recorder, json_t *reply)
{
    struct recorder_status status;
    recorder_read_status(recorder, &status);
    json_object_set_new(reply, "recording",
                        json_pack("{ss so so sf so}", "state", recorder_state(recorder), "folder",
                                  text_or_null(recorder->folder), "file", text_or_null(status.file), "history_s",
                                  (double)atomic_load(&recorder->history_ns) / 1e9, "problem",
                                  text_or_null(status.problem.message)));
}

/* These two run between pairs, so a pair whose result has been seen comes before, and one sent later comes after. */
static void switch_capture(struct sensing *sensing, void *records)
{
    capture_switch(&sensing->recorder->capture, *(const bool *)records);
}

static void find_end(struct sensing *sensing, void *end)
{
    *(uint64_t *)end = atomic_load(&sensing->recorder->ring.head);
}

static enum pd_status switch_recording(struct components *components, const struct deadline *deadline, bool records,
                                       struct pd_error *err)
{
    PD_TRY(sensing_call(&components->sensing, deadline, switch_capture, &records, err));
    worker_wake(&components->sensing.recorder->worker);
    log_line(LOG_INFO, "recording is %s", records ? "on" : "off");
    return PD_OK;
}

static void renew_deadline(struct record_commands *commands, const struct components *components)
{
    commands->recorded_count = atomic_load(&components->counters.counts[PD_COUNT_RECORDED]);
    commands->deadline_ns = pd_monotonic_ns() + DISK_TIMEOUT_S * INT64_C(1000000000);
}

enum pd_status record_commands_begin(struct record_commands *commands, struct components *components,
                                     enum control_command command, const struct deadline *deadline, json_t *reply,
                                     struct pd_error *err)
{
    const struct pd_config *config = &components->generation->pipeline.config;
    struct recorder *recorder = components->sensing.recorder;
    PD_TRY(folder_require(config, err));
    if (command == CONTROL_RECORD_START && strcmp(recorder_state(recorder), "on") == 0) {
        record_commands_describe(recorder, reply);
        return PD_OK;
    }
    if (command == CONTROL_RECORD_SAVE && config->recording.history_s == 0)
        return pd_fail(err, PD_ERR_CONFIG, "the daemon keeps no history; set recording.history_s and reload");
    if (command == CONTROL_RECORD_STOP && atomic_load(&recorder->capture.recording_id))
        PD_TRY(switch_recording(components, deadline, false, err));
    if (commands->is_waiting || atomic_load(&recorder->has_job))
        return pd_fail(err, PD_ERR_TIMEOUT, "%sthe disk is still busy with the last record command",
                       command == CONTROL_RECORD_STOP ? "recording is off, but its file may not be complete: " : "");

    struct job job = { .kind = command == CONTROL_RECORD_START  ? JOB_CHECK
                               : command == CONTROL_RECORD_STOP ? JOB_DRAIN
                                                                : JOB_SAVE,
                       .min_free_mb = config->recording.min_free_mb,
                       .waiter = commands->waiter };
    if (job.kind == JOB_SAVE)
        PD_TRY(sensing_call(&components->sensing, deadline, find_end, &job.end, err));
    recorder_post(recorder, &job);
    commands->is_waiting = true;
    commands->command = command;
    commands->client = *deadline;
    renew_deadline(commands, components);
    return PD_OK;
}

enum pd_status record_commands_finish(struct record_commands *commands, struct components *components, json_t *reply,
                                      struct pd_error *err)
{
    struct recorder *recorder = components->sensing.recorder;
    const bool starts = commands->command == CONTROL_RECORD_START;
    if (atomic_load(&recorder->has_job)) {
        if (commands->recorded_count != atomic_load(&components->counters.counts[PD_COUNT_RECORDED]))
            renew_deadline(commands, components);
        commands->is_waiting = pd_monotonic_ns() < commands->deadline_ns;
        return pd_fail(err, PD_ERR_TIMEOUT, "the disk under %s has not answered for %d s; %s", recorder->folder,
                       DISK_TIMEOUT_S, starts ? "recording was not started" : "the file will be completed if it does");
    }
    commands->is_waiting = false;
    const struct pd_error *outcome = &recorder->job.outcome;
    if (outcome->status != PD_OK)
        return pd_fail(err, outcome->status, "%s", outcome->message);
    if (starts)
        PD_TRY(switch_recording(components, &commands->client, true, err));
    record_commands_describe(recorder, reply);
    json_object_set_new(json_object_get(reply, "recording"), "file", text_or_null(recorder->job.file));
    return PD_OK;
}
