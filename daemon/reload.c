/* Reads the config anew, builds its generation beside the running one, and swaps them between two pairs. */
#include "daemon/requests.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "config/config.h"
#include "config/keys.h"
#include "daemon/reference.h"
#include "daemon/system.h"
#include "proto/control/json.h"

enum pd_status options_load_config(const struct options *options, struct pd_config *config, struct pd_error *err)
{
    PD_TRY(pd_config_load(config, options->config_path, err));
    if (options->run_dir)
        config->sockets.run_dir[0] = '\0';
    if (options->backend)
        snprintf(config->backend, sizeof config->backend, "%s", options->backend);
    if (options->recording_dir)
        snprintf(config->recording.folder, sizeof config->recording.folder, "%s", options->recording_dir);
    config->accepts_replayed |= options->accepts_replayed;
    if (options->null_solver)
        config->image_rate_hz = config->preview.rate_hz = 0;
    return PD_OK;
}

/* The path is resolved here, since the status must not wait for the config's disk. */
void components_show_generation(struct components *components, struct generation *generation)
{
    char path[PATH_MAX];
    if (!realpath(components->options->config_path, path))
        snprintf(path, sizeof path, "%s", components->options->config_path);
    pthread_mutex_lock(&components->generation_lock);
    components->generation = generation;
    memcpy(components->config_path, path, sizeof path);
    pthread_mutex_unlock(&components->generation_lock);
}

struct changes {
    json_t *names;
    char listed[512], needing_restart[512];
    bool has_reference;
};

static void append_name(char *list, size_t size, const char *name)
{
    const size_t used = strlen(list);
    snprintf(list + used, size - used, "%s%s", used ? ", " : "", name);
}

static void note_change(const struct pd_key *key, int channel, void *listener)
{
    struct changes *changes = listener;
    const struct pd_key_text label = pd_key_label(key, channel);
    json_array_append_new(changes->names, json_string(label.text));
    append_name(changes->listed, sizeof changes->listed, label.text);
    if (key->change == PD_CHANGE_RESTART)
        append_name(changes->needing_restart, sizeof changes->needing_restart, label.text);
    changes->has_reference |= strstr(label.text, "output.reference") == label.text;
}

static void warn(const char *warning, void *warnings)
{
    log_line(LOG_WARNING, "%s", warning);
    json_array_append_new(warnings, json_text(warning));
}

static enum pd_status check_lanes(const struct components *components, const struct pd_config *config,
                                  struct pd_error *err)
{
    const struct publisher *publisher = &components->publisher;
    if (publisher->writer.lane && config->output.count > publisher->output_room)
        return pd_fail(err, PD_ERR_CONFIG, "%d outputs need a restart, since %s has room for %d", config->output.count,
                       publisher->writer.lane->endpoint, publisher->output_room);
    return intake_check_config(&components->intake, config, err);
}

/* The image thread may be in the middle of a restoration. One that has ended lets go of nothing, and uses nothing. */
static void await_imaging(struct imaging *imaging, const struct generation *generation)
{
    worker_wake(&imaging->worker);
    while (atomic_load(&imaging->in_use) != generation && !atomic_load(&imaging->worker.has_ended))
        worker_back_off();
}

static enum pd_status replace_generation(struct components *components, const struct deadline *deadline,
                                         const struct pd_config *config, struct pd_error *err)
{
    struct generation *former = components->generation, *next = NULL;
    PD_TRY(check_lanes(components, config, err));
    PD_TRY(generation_create(&next, config, components->backend, former, err));
    if (next->pipeline.sensor != former->pipeline.sensor)
        generation_map_lane(next, &components->lanes[ENDPOINT_FRAMES]);
    const enum pd_status status = sensing_call(&components->sensing, deadline, sensing_adopt, next, err);
    if (status != PD_OK) {
        generation_destroy(&next, former);
        return status;
    }
    components_show_generation(components, next);
    for (int s = 0; s < INTAKE_SOURCES; s++)
        pairing_destroy(&next->pairings[s]);
    await_imaging(&components->imaging, next);
    generation_destroy(&former, next);
    malloc_trim(0); /* glibc seldom fills the holes that aligned arrays leave, and would keep their pages */
    return PD_OK;
}

static enum pd_status move_to(struct components *components, const struct deadline *deadline,
                              const struct pd_config *config, struct pd_error *err)
{
    atomic_store(&components->sensing.yields_gpu, true);
    const enum pd_status status = replace_generation(components, deadline, config, err);
    atomic_store(&components->sensing.yields_gpu, false);
    return status;
}

/* What the operator may not expect of the measured reference, or NULL. Its file can go with the old recordings. */
static const char *warning_of_reference(const struct pd_config *before, const struct pd_config *after, bool keeps_lock)
{
    if (!after->output.is_reference_measured)
        return before->output.is_reference_measured
                   ? "reference.fits has gone from the recording folder, so the measured reference has ended"
                   : NULL;
    if (!before->output.is_reference_measured || before->output.reference.checksum != after->output.reference.checksum)
        return "reference.fits has changed in the recording folder, and is now the reference";
    return keeps_lock ? NULL : "the reference was measured with other sensor keys; measure it again if they bear on it";
}

static enum pd_status take_up(struct components *components, const struct deadline *deadline, struct pd_config *config,
                              json_t *reply, struct pd_error *err)
{
    struct changes changes = { .names = json_array() };
    json_object_set_new(reply, "changed", changes.names);
    pd_config_list_changes(&components->generation->pipeline.config, config, note_change, &changes);
    if (changes.needing_restart[0])
        return pd_fail(err, PD_ERR_CONFIG, "%s: a change of %s needs a restart", components->options->config_path,
                       changes.needing_restart);
    PD_TRY(reference_apply(config, err));
    const bool keeps_lock = pd_config_has_same_sensor(&components->generation->pipeline.config, config);
    const char *warning = warning_of_reference(&components->generation->pipeline.config, config, keeps_lock);
    PD_TRY(move_to(components, deadline, config, err));

    log_line(LOG_INFO, "config generation %u changes %s%s", components->generation->number,
             changes.listed[0] ? changes.listed : "nothing", keeps_lock ? "" : "; starting from zero");
    json_t *warnings = json_array();
    pd_config_list_warnings(config, warn, warnings);
    if (warning)
        warn(warning, warnings);
    if (changes.has_reference && config->output.is_reference_measured)
        warn("the measured reference still stands in place of the config's; `phasediv ctl set-reference --clear` ends "
             "that",
             warnings);
    json_object_set_new(reply, "warnings", warnings);
    json_object_set_new(reply, "kept_lock", json_boolean(keeps_lock));
    return PD_OK;
}

/* Opening a pipe would wait for a writer, with every other command behind it. */
static enum pd_status read_anew(const struct options *options, struct pd_config *config, struct pd_error *err)
{
    struct stat file;
    if (stat(options->config_path, &file) == 0 && !S_ISREG(file.st_mode))
        return pd_fail(err, PD_ERR_CONFIG, "%s is not an ordinary file, so it cannot be read again",
                       options->config_path);
    return options_load_config(options, config, err);
}

enum pd_status reload_config(struct components *components, const struct deadline *deadline, json_t *reply,
                             struct pd_error *err)
{
    struct pd_config config = { 0 };
    enum pd_status status = read_anew(components->options, &config, err);
    if (status == PD_OK)
        status = take_up(components, deadline, &config, reply, err);
    pd_config_release(&config);
    if (status != PD_OK)
        log_line(LOG_ERR, "reload refused, and generation %u runs on: %s", components->generation->number,
                 err->message);
    return status;
}

/* The file goes first, so that a daemon never runs on a reference that a restart would lose. */
enum pd_status reload_reference(struct components *components, const struct deadline *deadline,
                                const float *reference_nm, struct pd_error *err)
{
    struct pd_config config = components->generation->pipeline.config;
    PD_TRY(folder_require(&config, err));
    pd_output_set_reference(&config, reference_nm);
    PD_TRY(reference_store(&config, err));
    const enum pd_status status = move_to(components, deadline, &config, err);
    if (status != PD_OK)
        reference_store(&components->generation->pipeline.config, NULL);
    else
        log_line(LOG_INFO, "config generation %u has %s reference", components->generation->number,
                 reference_nm ? "a newly measured" : "no measured");
    return status;
}
