/* Gives the pipeline each recorded pair with its recorded request, and compares the result with the recorded one. */
#include "tools/cli/solve/parts.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "config/keys.h"
#include "lib/pipeline/formats.h"
#include "lib/pipeline/pipeline.h"
#include "proto/control/json.h"
#include "tools/cli/common/command.h"
#include "tools/cli/common/instrument.h"

#define REPEAT_TOLERANCE_SIGMAS 0.01

/* How far the results are from the recorded ones. */
struct agreement {
    int64_t pair_count, other_validity_count;
    double worst_sigmas;
};

struct run {
    const struct recordings_job *job;
    struct pd_pipeline pipeline;                                       /* that the file in hand is solved with */
    bool has_recorded_sensor, has_recorded_basis, has_warned_of_state; /* of the file in hand */
    bool is_repeating;                                                 /* the stretch in hand */
    uint64_t last_run_id, last_sequence;
    struct agreement repeated, afresh;
    struct progress progress;
};

static enum pd_status choose_backend(const struct run *run, const char *recorded, struct pd_backend_choice *choice,
                                     struct pd_error *err)
{
    const struct recordings_job *job = run->job;
    const char *wanted = job->backend ? job->backend : job->config ? job->config->backend : "auto";
    const bool is_free = !job->backend && strcmp(wanted, "auto") == 0;
    if (is_free && pd_backend_choose(recorded, choice, NULL) == PD_OK)
        return PD_OK;
    struct pd_error cause;
    if (pd_backend_choose(wanted, choice, &cause) != PD_OK)
        return pd_fail(err, cause.status, "--backend: %s", cause.message);
    instrument_warn_of_backend(choice);
    return PD_OK;
}

static enum pd_status use_config(struct run *run, const struct pd_config *config, struct pd_error *err)
{
    const struct recordings *recordings = run->job->recordings;
    const char *recorded = pd_recording_head(recordings->reader)->backend;
    struct pd_backend_choice choice;
    PD_TRY(choose_backend(run, recorded, &choice, err));
    const char *backend = choice.name;
    if (!pd_pipeline_has_sensor_for(&run->pipeline, config, backend) && strcmp(backend, recorded) != 0)
        command_note("%s was recorded on the backend %s, and is solved on %s", recordings->path, recorded, backend);
    PD_TRY(pd_pipeline_configure(&run->pipeline, config, backend, err));
    return outputs_configure(run->job->outputs, &run->pipeline, recordings->pair_count, err);
}

static enum pd_status enter_file(struct run *run, struct pd_error *err)
{
    const struct recordings *recordings = run->job->recordings;
    const struct pd_config *given = run->job->config;
    char name[256];
    snprintf(name, sizeof name, "the config in %s", recordings->path);
    struct pd_config own = { 0 };
    struct pd_error cause;
    const bool has_own = pd_config_from_recording(&own, name, recordings->reader, &cause) == PD_OK;
    if (!has_own && !given)
        return pd_fail(err, cause.status, "%s; -c CFG would solve it with another", cause.message);
    const struct pd_config *config = given ? given : &own;
    run->has_recorded_sensor = has_own && pd_config_has_same_sensor(&own, config);
    run->has_recorded_basis = pd_recording_head(recordings->reader)->basis == pd_config_basis(config) &&
                              own.basis_file.checksum == config->basis_file.checksum;
    run->has_warned_of_state = false;
    if (!has_own)
        command_warn("%s; the file is solved afresh", cause.message);
    else if (!run->has_recorded_sensor)
        command_note("%s was recorded with other sensor keys than -c gives, so it is solved afresh", recordings->path);
    const enum pd_status status = use_config(run, config, err);
    pd_config_release(&own);
    return status;
}

static enum pd_status enter_stretch(struct run *run, const struct pd_recorded_pair *pair, struct pd_error *err)
{
    run->is_repeating = false;
    if (!run->has_recorded_sensor || run->job->cold)
        return PD_OK;
    struct pd_error cause = { PD_ERR_INPUT, "none was recorded" };
    run->is_repeating =
        pair->state_bytes && pd_pipeline_load_state(&run->pipeline, pair->state, pair->state_bytes, &cause) == PD_OK;
    if (!run->is_repeating && cause.status != PD_ERR_INPUT)
        return pd_fail(err, cause.status, "%s", cause.message);
    if (!run->is_repeating && !run->has_warned_of_state)
        command_warn("%s: cannot load the sensor's state (%s), as when another version recorded it, so the pairs are "
                     "solved afresh",
                     run->job->recordings->path, cause.message);
    run->has_warned_of_state |= !run->is_repeating;
    return PD_OK;
}

static bool follows_unrecorded(const struct run *run, const struct pd_stamp *stamp)
{
    return !run->is_repeating && (stamp->run_id != run->last_run_id || stamp->sequence != run->last_sequence + 1);
}

/* A deadline's cut and an anchor's age mean nothing to a sensor in another state, and nor does the last pair after a
 * gap. */
static struct pd_request request_for(const struct run *run, const struct pd_recorded_pair *pair)
{
    return (struct pd_request){
        .cold = pair->cold || run->job->cold || follows_unrecorded(run, &pair->result.stamp),
        .refusal = pair->refusal,
        .cut = run->is_repeating ? pair->cut : 0,
        .anchor_age = run->is_repeating ? pair->anchor_age : 0,
        .just_skipped = pair->just_skipped,
        .mirror_change_nm = pair->mirror_change_nm,
        .mirror_change_count = run->has_recorded_basis ? pair->result.coefficients.count : 0,
        .new_reference = pair->new_reference,
    };
}

static void compare(struct run *run, const struct pd_result *result, const struct pd_coefficients_message *recorded)
{
    if (!run->has_recorded_basis || (recorded->stamp.flags & PD_FLAG_NOT_SOLVED))
        return;
    const bool should_repeat = run->is_repeating && strcmp(run->pipeline.backend, recorded->backend) == 0;
    struct agreement *agreement = should_repeat ? &run->repeated : &run->afresh;
    agreement->pair_count++;
    agreement->other_validity_count += result->valid != recorded->stamp.valid;
    for (int i = 0; result->valid && i < result->mode_count && i < recorded->coefficients.count; i++) {
        const double difference_nm = fabs((double)result->coefficients_nm[i] - recorded->coefficients.nm[i]);
        if (recorded->sigma_nm[i] > 0)
            agreement->worst_sigmas = fmax(agreement->worst_sigmas, difference_nm / recorded->sigma_nm[i]);
    }
}

static void report_agreement(const struct agreement *agreement, const char *action, bool warns)
{
    if (agreement->pair_count > 0)
        (warns ? command_warn : command_note)(
            "%" PRId64 " pair%s %s: the coefficients are within %.3g error bars of the recorded ones, and validity "
            "differs in %" PRId64,
            agreement->pair_count, agreement->pair_count == 1 ? "" : "s", action, agreement->worst_sigmas,
            agreement->other_validity_count);
}

/* Numbers of more than 53 bits are texts, as in replay's lines. */
static json_t *recorded_fields(const char *path, const struct pd_recorded_pair *pair)
{
    const struct pd_stamp *stamp = &pair->result.stamp;
    json_t *files = json_array();
    for (int c = 0; c < pair->result.channel_count; c++)
        json_array_append_new(files, json_text(path));
    return json_pack("{so sI so so sI so sI sI sb}", "files", files, "sequence", (json_int_t)stamp->sequence, "run_id",
                     json_sprintf("%016" PRIx64, stamp->run_id), "tag", json_sprintf("%" PRIu64, stamp->tag),
                     "config_generation", (json_int_t)stamp->config_generation, "utc_ns",
                     json_sprintf("%" PRId64, pair->utc_ns), "receipt_ns", (json_int_t)stamp->receipt_ns,
                     "publication_ns", (json_int_t)stamp->publication_ns, "replayed", stamp->replayed);
}

static enum pd_status solve_pair(struct run *run, int64_t index, struct pd_error *err)
{
    struct recordings *recordings = run->job->recordings;
    const struct pd_recorded_pair *pair;
    PD_TRY(recordings_next(recordings, &pair, err));
    PD_TRY(recordings_check_config(recordings, pair, run->job->config, err));
    if (pair->starts_segment)
        progress_clear(&run->progress);
    if (recordings->began_file)
        PD_TRY(enter_file(run, err));
    if (pair->starts_segment)
        PD_TRY(enter_stretch(run, pair, err));
    if (pair->follows_gap || follows_unrecorded(run, &pair->result.stamp))
        pd_pipeline_forget_frames(&run->pipeline);
    const struct pd_request request = request_for(run, pair);
    struct pd_result result;
    struct pd_error cause;
    if (pd_pipeline_estimate(&run->pipeline, &pair->pair, NULL, &request, &result, &cause) != PD_OK)
        return pd_fail(err, cause.status, "%s: pair %" PRId64 ": %s", recordings->path, index, cause.message);
    if (run->is_repeating && pair->result.stamp.flags & PD_FLAG_STALE)
        pd_result_withdraw(&result, PD_FLAG_STALE);
    run->last_run_id = pair->result.stamp.run_id;
    run->last_sequence = pair->result.stamp.sequence;
    compare(run, &result, &pair->result);

    char remark[48];
    snprintf(remark, sizeof remark, "sequence %" PRIu64, run->last_sequence);
    const struct report_context context = { .pair = index,
                                            .backend = run->pipeline.backend,
                                            .wavelength_nm = run->pipeline.config.settings.wavelength_nm,
                                            .config = &run->pipeline.config,
                                            .remark = remark,
                                            .fields = recorded_fields(recordings->path, pair) };
    progress_clear(&run->progress);
    PD_TRY(report_print(run->job->report, &result, &context, err));
    progress_update(&run->progress, index + 1);
    return outputs_finish_pair(run->job->outputs, &run->pipeline, &pair->pair, &result, err);
}

enum pd_status solve_recordings(const struct recordings_job *job, struct pd_error *err)
{
    const int64_t pair_count = job->recordings->pair_count;
    struct run run = { .job = job, .progress = progress_start("pairs", pair_count) };
    enum pd_status status = PD_OK;
    for (int64_t index = 0; index < pair_count && status == PD_OK && !command_interrupted(); index++)
        status = solve_pair(&run, index, err);
    progress_clear(&run.progress);
    report_agreement(&run.afresh, "solved otherwise than by the daemon", false);
    report_agreement(&run.repeated, "repeated",
                     run.repeated.other_validity_count > 0 || run.repeated.worst_sigmas > REPEAT_TOLERANCE_SIGMAS);
    pd_pipeline_close(&run.pipeline, NULL);
    return status;
}
