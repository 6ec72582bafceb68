/* The main thread: builds the components, starts their threads, then handles signals, systemd and the log. */
#include "daemon/daemon.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "config/keys.h"
#include "daemon/access.h"
#include "daemon/connections.h"
#include "daemon/control.h"
#include "daemon/reference.h"
#include "daemon/system.h"
#include "kernels/backends/choose.h"
#include "proto/client/socket.h"

#define MAX_TICK_MS 50
#define STOP_TIMEOUT_MS 1000
#define MAX_STOP_S 20 /* more than all the waits of a stop together */

struct service {
    struct pd_config config; /* as at the start */
    sigset_t signals;
    int lock_fds[ENDPOINT_ROLES], folder_fd;
    int claimed_count;
    void *context;
    struct access access;
    struct components components;
    struct control control;
    struct recorder recorder;
    struct geometry_file geometry_file;
};

static void log_endpoints(const struct endpoints *endpoints)
{
    for (int role = 0; role < ENDPOINT_ROLES; role++)
        log_line(LOG_INFO, "%s: %s", endpoint_name(role), endpoints->of[role]);
}

static void log_warning(const char *warning, void *unused)
{
    (void)unused;
    log_line(LOG_WARNING, "%s", warning);
}

static void log_settings(const struct pd_config *config, const struct pd_backend_choice *choice)
{
    log_line(pd_backend_warning(choice) ? LOG_WARNING : LOG_INFO, "backend %s: %s", choice->name, choice->reason);
    const struct pd_settings *settings = &config->settings;
    log_line(LOG_INFO, "%s in frames of %d x %d px, modes %d to %d",
             settings->object == PD_OBJECT_POINT ? "a point" : "a scene", settings->frame_px,
             pd_frame_height_px(settings), PD_FIRST_MODE, settings->last_mode);
    if (config->budget_us > 0)
        log_line(LOG_INFO, "latency budget %g us", config->budget_us);
    for (const struct pd_config_file *file = config->files; file < config->files + PD_CONFIG_FILES; file++)
        if (file->path)
            log_line(LOG_INFO, "%s: %s", pd_key_label(file->key, file->channel).text, file->path);
    if (config->output.is_reference_measured)
        log_line(LOG_INFO, "the reference is the measured one in %s", config->recording.folder);
    if (config->output.count)
        log_line(LOG_INFO, "%d output values with each result", config->output.count);
    pd_config_list_warnings(config, log_warning, NULL);
}

static enum pd_status claim_places(struct service *service, struct pd_error *err)
{
    struct components *components = &service->components;
    for (int role = 0; role < ENDPOINT_ROLES; role++) {
        const char *endpoint = components->endpoints.of[role];
        PD_TRY(endpoint_claim(endpoint, &service->lock_fds[role], err));
        service->claimed_count++;
        if (pd_endpoint_lane(endpoint))
            PD_TRY(pd_lane_claim(&components->lanes[role], endpoint, err));
    }
    return folder_claim(&service->config, &service->folder_fd, err);
}

static enum pd_status lay_out_lanes(struct components *components, struct pd_error *err)
{
    const struct pd_config *config = &components->generation->pipeline.config;
    struct pd_lane *frames = &components->lanes[ENDPOINT_FRAMES], *results = &components->lanes[ENDPOINT_COEFFICIENTS];
    if (results->endpoint)
        PD_TRY(publisher_open_lane(&components->publisher, results, config->output.count, err));
    if (frames->endpoint)
        PD_TRY(intake_open_lane(&components->intake, frames, config, &components->counters, err));
    generation_map_lane(components->generation, frames);
    return PD_OK;
}

/* The coefficients come last, so that whoever has had a heartbeat finds everything there. */
static enum pd_status open_endpoints(struct service *service, struct pd_error *err)
{
    static const enum endpoint_role image_roles[IMAGING_STREAMS] = { ENDPOINT_IMAGES, ENDPOINT_PREVIEWS,
                                                                     ENDPOINT_PAIRS };
    struct components *components = &service->components;
    const struct endpoints *endpoints = &components->endpoints;
    struct pd_lane *frames = &components->lanes[ENDPOINT_FRAMES], *results = &components->lanes[ENDPOINT_COEFFICIENTS];
    connections_limit(endpoints, service->config.max_message_bytes, &components->sensing.housekeeping_ns,
                      &components->counters);
    PD_TRY(pd_context_open(&service->context, err));
    PD_TRY(access_start(&service->access, service->context, &service->config, endpoints, err));
    PD_TRY(frames->endpoint ? pd_lane_serve(frames, err)
                            : intake_open(&components->intake, service->context, endpoints->of[ENDPOINT_FRAMES],
                                          &components->generation->pipeline.config, &components->counters, err));
    for (int s = 0; s < IMAGING_STREAMS; s++)
        PD_TRY(image_stream_bind(&components->imaging.streams[s], service->context, endpoints->of[image_roles[s]],
                                 s == IMAGING_PAIRS ? pd_camera_channels(&service->config.settings) : 1, err));
    PD_TRY(control_open(&service->control, service->context, components, err));
    PD_TRY(results->endpoint
               ? pd_lane_serve(results, err)
               : publisher_bind(&components->publisher, service->context, endpoints->of[ENDPOINT_COEFFICIENTS], err));
    log_endpoints(endpoints);
    return PD_OK;
}

static enum pd_status build_components(struct components *components, const struct pd_config *config,
                                       struct pd_error *err)
{
    struct pd_backend_choice choice = { PD_NO_BACKEND_NAME, "the null solver answers every pair as invalid" };
    if (!components->options->null_solver) {
        PD_TRY(pd_backend_choose(config->backend, &choice, err));
        components->backend = choice.name;
    }
    components->choice = choice;
    log_settings(config, &choice);
    PD_TRY(generation_create(&components->generation, config, components->backend, NULL, err));
    components_show_generation(components, components->generation);
    components->sensing = (struct sensing){ .generation = components->generation,
                                            .counters = &components->counters,
                                            .intake = &components->intake,
                                            .publisher = &components->publisher,
                                            .imaging = &components->imaging };
    PD_TRY(worker_init(&components->sensing.worker, sensing_step, &components->sensing, err));
    PD_TRY(imaging_create(&components->imaging, components->generation, &components->counters, err));
    PD_TRY(publisher_init(&components->publisher, choice.name, &components->counters, err));
    publisher_adopt(&components->publisher, config, components->generation->number);
    return lay_out_lanes(components, err);
}

static enum pd_status open_recorder(struct service *service, struct pd_error *err)
{
    const struct pd_config *config = &service->config;
    struct pd_error why;
    const bool has_folder = folder_require(config, &why) == PD_OK;
    if (config->recording.starts_at_once && !has_folder)
        return pd_fail(err, why.status, "recording.start is true, but %s", why.message);
    if (config->recording.history_s > 0 && !has_folder)
        log_line(LOG_WARNING, "no history is kept: %s", why.message);
    if (config->recording.saves_on_lost_lock && config->recording.history_s == 0)
        log_line(LOG_WARNING, "recording.save_on_lost_lock does nothing without recording.history_s");
    service->components.sensing.recorder = &service->recorder;
    return recorder_open(&service->recorder, config, &service->components.counters, err);
}

/* The endpoints are claimed first, so that a second daemon is refused before it touches the GPU, and bound last, so
 * that no frame waits through the warm-up. */
static enum pd_status start(struct service *service, struct pd_error *err)
{
    struct pd_config *config = &service->config;
    struct components *components = &service->components;
    PD_TRY(options_load_config(components->options, config, err));
    /* So far these ended the process, wherever a disk or a pipe had it waiting. Threads inherit the mask, those of CUDA
     * included, so signals reach supervise() alone. */
    sigaddset(&service->signals, SIGTERM);
    sigaddset(&service->signals, SIGINT);
    pthread_sigmask(SIG_BLOCK, &service->signals, NULL);
    PD_TRY(endpoints_resolve(&components->endpoints, &config->sockets, components->options->run_dir,
                             ENDPOINTS_FOR_DAEMON, err));
    PD_TRY(claim_places(service, err));
    PD_TRY(reference_apply(config, err));
    realtime_vacate_cpu(config);
    PD_TRY(build_components(components, config, err));
    PD_TRY(open_recorder(service, err));
    PD_TRY(pause_open(&components->pause, &components->publisher, config, components->endpoints.of[ENDPOINT_CONTROL],
                      components->options->run_dir, err));
    realtime_lock_memory(config);
    PD_TRY(open_endpoints(service, err));
    PD_TRY(geometry_file_open(&service->geometry_file, components->intake.sources[0].pairing, config,
                              components->endpoints.of[ENDPOINT_CONTROL], components->options->run_dir, err));
    components->sensing.geometry_file = &service->geometry_file;

    PD_TRY(worker_start(&service->geometry_file.worker, "geometry", err));
    PD_TRY(recorder_start(&service->recorder, err));
    PD_TRY(worker_start(&components->imaging.worker, "imaging", err));
    PD_TRY(worker_start(&components->sensing.worker, "sensing", err));
    realtime_promote(config, components->sensing.worker.thread);
    PD_TRY(worker_start(&components->pause.worker, "pause", err));
    PD_TRY(worker_start(&service->control.queue.worker, "commands", err));
    PD_TRY(worker_start(&service->control.worker, "control", err));
    log_line(LOG_INFO, "ready");
    pause_announce(&components->pause);
    return PD_OK;
}

/* systemd's watchdog. The main thread makes the system call, but only for progress of the sensing thread. */
struct watchdog {
    int64_t interval_ns; /* between feedings; 0 if nobody watches */
    int64_t fed_ns;
};

static struct watchdog watchdog_start(void)
{
    uint64_t timeout_us = 0;
    return (struct watchdog){ .interval_ns =
                                  sd_watchdog_enabled(0, &timeout_us) > 0 ? (int64_t)timeout_us * 1000 / 4 : 0 };
}

/* `alive_ns` is the last time at which the sensing thread came round its loop. */
static void watchdog_feed(struct watchdog *watchdog, int64_t alive_ns)
{
    if (!watchdog->interval_ns || alive_ns - watchdog->fed_ns < watchdog->interval_ns)
        return;
    watchdog->fed_ns = alive_ns;
    sd_notify(0, "WATCHDOG=1");
}

static enum pd_status supervise(struct service *service, struct pd_error *err)
{
    struct components *components = &service->components;
    struct watchdog watchdog = watchdog_start();
    for (;;) {
        const int half_beat_ms = atomic_load(&components->publisher.interval_ms) / 2;
        const struct timespec tick = { 0, (half_beat_ms < MAX_TICK_MS ? half_beat_ms : MAX_TICK_MS) * 1000000L };
        const int number = sigtimedwait(&service->signals, NULL, &tick);
        if (number == SIGTERM || number == SIGINT) {
            log_line(LOG_INFO, "stopping on %s", number == SIGTERM ? "SIGTERM" : "SIGINT");
            return PD_OK;
        }
        if (number == SIGHUP)
            command_queue_ask_reload(&service->control.queue);
        PD_TRY(worker_check(&components->sensing.worker, err));
        PD_TRY(worker_check(&components->imaging.worker, err));
        PD_TRY(worker_check(&service->control.worker, err));
        PD_TRY(worker_check(&service->control.queue.worker, err));
        PD_TRY(worker_check(&service->access.worker, err));
        PD_TRY(publisher_cover_heartbeat(&components->publisher, err));
        watchdog_feed(&watchdog, atomic_load(&components->sensing.housekeeping_ns));
        counters_log_reasons(&components->counters, false);
    }
}

static void log_totals(struct counters *counters)
{
    uint64_t counts[PD_MAX_COUNTERS];
    counters_log_reasons(counters, true);
    counters_read(counters, counts);
    log_line(LOG_INFO,
             "received %" PRIu64 ": published %" PRIu64 " (%" PRIu64 " invalid, %" PRIu64 " late), skipped %" PRIu64
             ", dropped %" PRIu64,
             counts[PD_COUNT_RECEIVED], counts[PD_COUNT_PUBLISHED], counts[PD_COUNT_INVALID], counts[PD_COUNT_LATE],
             counts[PD_COUNT_SKIPPED], pd_counters_dropped(counts));
}

static void release(struct service *service)
{
    struct components *components = &service->components;
    control_close(&service->control);
    recorder_close(&service->recorder);
    intake_close(&components->intake);
    publisher_close(&components->publisher);
    imaging_close(&components->imaging);
    access_stop(&service->access);
    pd_context_close(&service->context);
    worker_release(&components->sensing.worker);
    worker_release(&components->pause.worker);
    worker_release(&service->geometry_file.worker);
    generation_destroy(&components->generation, NULL);
    for (int role = 0; role < ENDPOINT_ROLES; role++)
        pd_lane_close(&components->lanes[role]);
    pd_config_release(&service->config);
}

/* False if a thread has not ended, in which case only the names of sockets and lanes are removed. */
static bool stop(struct service *service)
{
    struct components *components = &service->components;
    const bool served = components->sensing.worker.running;
    alarm(MAX_STOP_S); /* which ends the process, should a driver or a disk hang what follows */
    sd_notify(0, "STOPPING=1");
    const bool sensing_ended = worker_stop(&components->sensing.worker, STOP_TIMEOUT_MS);
    if (served)
        publisher_announce_stop(&components->publisher, sensing_ended);
    bool control_ended = worker_stop(&service->control.queue.worker, STOP_TIMEOUT_MS);
    control_ended &= worker_stop(&service->control.worker, STOP_TIMEOUT_MS);
    control_ended &= worker_stop(&components->pause.worker, STOP_TIMEOUT_MS);
    control_ended &= worker_stop(&service->geometry_file.worker, STOP_TIMEOUT_MS);
    for (int role = 0; role < ENDPOINT_ROLES; role++)
        pd_lane_withdraw(&components->lanes[role]);
    const bool recorder_ended = recorder_stop(&service->recorder);
    const bool others_ended =
        worker_stop(&components->imaging.worker, STOP_TIMEOUT_MS) && sensing_ended && control_ended;
    const bool ended = others_ended && recorder_ended;
    if (ended) {
        release(service);
    } else if (!others_ended) {
        log_line(LOG_INFO, "not waiting for the %s in hand", control_ended ? "pair" : "command");
        nanosleep(&(struct timespec){ .tv_nsec = 50000000 }, NULL); /* for the last heartbeat to leave */
    }
    for (int role = 0; role < service->claimed_count; role++) {
        if (service->lock_fds[role] < 0)
            continue;
        unlink(pd_endpoint_path(components->endpoints.of[role]));
        close(service->lock_fds[role]);
    }
    if (served)
        log_totals(&components->counters);
    return ended;
}

enum pd_status service_run(const struct options *options, bool *abandoned, struct pd_error *err)
{
    static struct service service; /* outlives this call, as an abandoned thread does */
    service.components.options = options;
    pthread_mutex_init(&service.components.generation_lock, NULL);
    sigemptyset(&service.signals);
    sigaddset(&service.signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &service.signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a limit on a file's size is then an error like a full disk */
    umask(S_IRWXO);           /* to connect to a socket takes the right to write to it, so the group keeps that */

    enum pd_status status = start(&service, err);
    if (status == PD_OK)
        status = supervise(&service, err);
    *abandoned = !stop(&service);
    return status;
}
