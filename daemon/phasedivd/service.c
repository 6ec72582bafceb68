/* The main thread: builds the parts, starts their threads, then handles signals, systemd and the log. */
#include "daemon/phasedivd/service.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "config/keys.h"
#include "daemon/phasedivd/access.h"
#include "daemon/phasedivd/log.h"
#include "daemon/phasedivd/realtime.h"
#include "daemon/phasedivd/sensing.h"
#include "proto/socket.h"

#define LONGEST_TICK_MS 50
#define STOP_TIMEOUT_MS 1000

struct service {
    struct pd_config config;
    const struct endpoints *endpoints;
    sigset_t signals;
    int lock_fds[ENDPOINT_ROLES];
    int claimed_count;
    struct pd_lane lanes[ENDPOINT_ROLES]; /* closed where the endpoint is a socket */
    void *context;
    struct access access;
    struct tally tally;
    struct intake intake;
    struct publisher publisher;
    struct imaging imaging;
    struct sensing sensing;
};

static void log_endpoint(const struct service *service, enum endpoint_role role, void *socket)
{
    char bound[ENDPOINT_BYTES];
    memcpy(bound, service->endpoints->of[role], sizeof bound);
    if (socket)
        zmq_getsockopt(socket, ZMQ_LAST_ENDPOINT, bound, &(size_t){ sizeof bound });
    log_line(LOG_INFO, "%s: %s", endpoint_name(role), bound);
}

static void log_doubt(const char *doubt, void *unused)
{
    (void)unused;
    log_line(LOG_WARNING, "%s", doubt);
}

static void log_settings(const struct pd_config *config, const struct pd_backend_choice *choice)
{
    log_line(LOG_INFO, "backend %s: %s", choice->name, choice->reason);
    const struct pd_settings *settings = &config->settings;
    log_line(LOG_INFO, "%s in frames of %d x %d px, modes %d to %d",
             settings->object == PD_OBJECT_POINT ? "a point" : "a scene", settings->frame_px,
             pd_frame_height_px(settings), PD_FIRST_MODE, settings->last_mode);
    if (config->budget_us > 0)
        log_line(LOG_INFO, "latency budget %g us", config->budget_us);
    for (const struct pd_config_file *file = config->files; file < config->files + PD_CONFIG_FILES; file++)
        if (file->path)
            log_line(LOG_INFO, "%s: %s", pd_key_label(file->key, file->channel).text, file->path);
    if (config->output.count)
        log_line(LOG_INFO, "%d output values with each result", config->output.count);
    pd_config_tell_doubts(config, log_doubt, NULL);
}

static enum pd_status claim_endpoints(struct service *service, struct pd_error *err)
{
    for (int role = 0; role < ENDPOINT_ROLES; role++) {
        const char *endpoint = service->endpoints->of[role];
        PD_TRY(endpoint_claim(endpoint, &service->lock_fds[role], err));
        service->claimed_count++;
        if (pd_endpoint_lane(endpoint))
            PD_TRY(pd_lane_claim(&service->lanes[role], endpoint, err));
    }
    return PD_OK;
}

static enum pd_status lay_out_lanes(struct service *service, struct pd_error *err)
{
    struct pd_lane *frames = &service->lanes[ENDPOINT_FRAMES], *results = &service->lanes[ENDPOINT_COEFFICIENTS];
    if (results->endpoint)
        PD_TRY(publisher_open_lane(&service->publisher, results, service->config.output.count, err));
    if (!frames->endpoint)
        return PD_OK;
    PD_TRY(intake_open_lane(&service->intake, frames, &service->config, &service->tally, err));
    struct pd_sensor *sensor = service->sensing.sensor;
    struct pd_error why;
    if (sensor && pd_sensor_share_memory(sensor, frames->header, frames->bytes, &why) != PD_OK)
        log_line(LOG_WARNING, "%s; frames will be copied on their way to it", why.message);
    return PD_OK;
}

static enum pd_status open_endpoints(struct service *service, struct pd_error *err)
{
    const struct endpoints *endpoints = service->endpoints;
    struct pd_lane *frames = &service->lanes[ENDPOINT_FRAMES], *results = &service->lanes[ENDPOINT_COEFFICIENTS];
    PD_TRY(pd_context_open(&service->context, err));
    PD_TRY(access_start(&service->access, service->context, &service->config, endpoints, err));
    PD_TRY(frames->endpoint ? pd_lane_serve(frames, err)
                            : intake_open(&service->intake, service->context, endpoints->of[ENDPOINT_FRAMES],
                                          &service->config, &service->tally, err));
    struct image_stream *images = &service->imaging.streams[IMAGING_RESTORED];
    struct image_stream *previews = &service->imaging.streams[IMAGING_PREVIEWS];
    PD_TRY(image_stream_bind(images, service->context, endpoints->of[ENDPOINT_IMAGES], err));
    if (endpoints->of[ENDPOINT_PREVIEWS][0])
        PD_TRY(image_stream_bind(previews, service->context, endpoints->of[ENDPOINT_PREVIEWS], err));
    PD_TRY(results->endpoint
               ? pd_lane_serve(results, err)
               : publisher_bind(&service->publisher, service->context, endpoints->of[ENDPOINT_COEFFICIENTS], err));
    log_endpoint(service, ENDPOINT_FRAMES, service->intake.socket);
    log_endpoint(service, ENDPOINT_COEFFICIENTS, service->publisher.socket);
    log_endpoint(service, ENDPOINT_IMAGES, images->socket);
    if (previews->socket)
        log_endpoint(service, ENDPOINT_PREVIEWS, previews->socket);
    return PD_OK;
}

/* The endpoints are claimed first, so that a second daemon is refused before it touches the GPU, and bound last, so
 * that no frame waits through the warm-up. */
static enum pd_status start(struct service *service, const char *backend, struct pd_error *err)
{
    const struct pd_config *config = &service->config;
    struct sensing *sensing = &service->sensing;
    *sensing = (struct sensing){ .config = config,
                                 .tally = &service->tally,
                                 .intake = &service->intake,
                                 .publisher = &service->publisher,
                                 .imaging = &service->imaging };
    PD_TRY(claim_endpoints(service, err));
    realtime_vacate_cpu(config);
    struct pd_backend_choice choice = { "none", "the null solver answers every pair as invalid" };
    if (backend)
        PD_TRY(pd_backend_choose(backend, &choice, err));
    else
        service->config.image_rate_hz = service->config.preview.rate_hz = 0;
    log_settings(config, &choice);
    if (backend)
        PD_TRY(pd_sensor_create(&sensing->sensor, &config->settings, choice.name, err));
    PD_TRY(worker_init(&sensing->worker, sensing_step, sensing, err));
    PD_TRY(imaging_create(&service->imaging, config, choice.name, &service->tally, err));
    PD_TRY(publisher_init(&service->publisher, config, choice.name, &service->tally, err));
    PD_TRY(lay_out_lanes(service, err));
    realtime_lock_memory(config);
    PD_TRY(open_endpoints(service, err));

    PD_TRY(worker_start(&service->imaging.worker, "imaging", err));
    PD_TRY(worker_start(&sensing->worker, "sensing", err));
    realtime_promote(config, sensing->worker.thread);
    log_line(LOG_INFO, "ready");
    sd_notifyf(0, "READY=1\nSTATUS=Serving on the %s backend", choice.name);
    return PD_OK;
}

static enum pd_status supervise(struct service *service, struct pd_error *err)
{
    const int half_beat_ms = service->config.heartbeat_ms / 2;
    const struct timespec tick = { 0, (half_beat_ms < LONGEST_TICK_MS ? half_beat_ms : LONGEST_TICK_MS) * 1000000L };
    for (;;) {
        const int number = sigtimedwait(&service->signals, NULL, &tick);
        if (number == SIGTERM || number == SIGINT) {
            log_line(LOG_INFO, "stopping on %s", number == SIGTERM ? "SIGTERM" : "SIGINT");
            return PD_OK;
        }
        if (number == SIGHUP)
            log_line(LOG_INFO, "SIGHUP is ignored; restart the daemon to change its config");
        PD_TRY(worker_check(&service->sensing.worker, err));
        PD_TRY(worker_check(&service->imaging.worker, err));
        PD_TRY(publisher_stand_in(&service->publisher, err));
        intake_count_departures(&service->intake);
        tally_log_notes(&service->tally, false);
    }
}

static void log_totals(struct tally *tally)
{
    uint64_t counts[PD_MAX_COUNTERS];
    tally_log_notes(tally, true);
    tally_read(tally, counts);
    log_line(LOG_INFO,
             "received %" PRIu64 ": published %" PRIu64 " (%" PRIu64 " invalid, %" PRIu64 " late), skipped %" PRIu64
             ", dropped %" PRIu64,
             counts[PD_COUNT_RECEIVED], counts[PD_COUNT_PUBLISHED], counts[PD_COUNT_INVALID], counts[PD_COUNT_LATE],
             counts[PD_COUNT_SKIPPED], pd_counters_dropped(counts));
}

/* False if a thread has not ended, in which case only the names of sockets and lanes are removed. */
static bool stop(struct service *service)
{
    const bool served = service->sensing.worker.running;
    sd_notify(0, "STOPPING=1");
    const bool sensing_ended = worker_stop(&service->sensing.worker, STOP_TIMEOUT_MS);
    if (served)
        publisher_farewell(&service->publisher, sensing_ended);
    for (int role = 0; role < ENDPOINT_ROLES; role++)
        pd_lane_withdraw(&service->lanes[role]);
    const bool ended = worker_stop(&service->imaging.worker, STOP_TIMEOUT_MS) && sensing_ended;
    if (ended) {
        intake_close(&service->intake);
        publisher_close(&service->publisher);
        imaging_close(&service->imaging);
        access_stop(&service->access);
        pd_context_close(&service->context);
        worker_release(&service->sensing.worker);
        pd_sensor_destroy(&service->sensing.sensor);
        for (int role = 0; role < ENDPOINT_ROLES; role++)
            pd_lane_close(&service->lanes[role]);
    } else {
        log_line(LOG_INFO, "not waiting for the pair in hand");
        nanosleep(&(struct timespec){ .tv_nsec = 50000000 }, NULL); /* for the last heartbeat to leave */
    }
    for (int role = 0; role < service->claimed_count; role++) {
        if (service->lock_fds[role] < 0)
            continue;
        unlink(pd_endpoint_path(service->endpoints->of[role]));
        close(service->lock_fds[role]);
    }
    if (served)
        log_totals(&service->tally);
    return ended;
}

enum pd_status service_run(const struct pd_config *config, const struct endpoints *endpoints, const char *backend,
                           bool *abandoned, struct pd_error *err)
{
    static struct service service; /* outlives this call, as an abandoned thread does */
    service.config = *config;
    service.endpoints = endpoints;
    /* Threads inherit the mask, those of CUDA included, so signals reach supervise() alone. */
    sigemptyset(&service.signals);
    sigaddset(&service.signals, SIGTERM);
    sigaddset(&service.signals, SIGINT);
    sigaddset(&service.signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &service.signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a limit on a file's size is then an error like a full disk */
    umask(S_IRWXO);           /* to connect to a socket takes the right to write to it, so the group keeps that */

    enum pd_status status = start(&service, backend, err);
    if (status == PD_OK)
        status = supervise(&service, err);
    *abandoned = !stop(&service);
    return status;
}
