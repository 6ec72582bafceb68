/* Stops results at once, even in the middle of a solve, and keeps the marker files in step. */
#include "daemon/pause.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <string.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "daemon/system.h"
#include "phasediv/clock.h"
#include "proto/control/endpoints.h"

#define DISK_WAIT_NS 1000000000

/* Gives 0, or the cause of a failure. */
static int keep_marker(const char *path, bool is_paused)
{
    if (is_paused) {
        const int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0660);
        if (fd < 0)
            return errno;
        close(fd);
    } else if (unlink(path) != 0) {
        return errno == ENOENT ? 0 : errno;
    }
    char folder[sizeof((struct pause *)0)->markers[0]];
    snprintf(folder, sizeof folder, "%s", path);
    folder_sync(dirname(folder));
    return 0;
}

static enum pd_status step(void *state, struct pd_error *err)
{
    (void)err;
    struct pause *pause = state;
    poll(&(struct pollfd){ .fd = pause->worker.wake_fd, .events = POLLIN }, 1, -1);
    worker_clear_wake(&pause->worker);
    const unsigned asked_count = atomic_load(&pause->asked_count);
    const bool is_paused = atomic_load(&pause->publisher->counters->is_paused);
    for (int i = 0; i < PAUSE_MARKERS && asked_count != atomic_load(&pause->kept_count); i++)
        atomic_store(&pause->errors[i], pause->markers[i][0] ? keep_marker(pause->markers[i], is_paused) : 0);
    atomic_store(&pause->kept_count, asked_count);
    return PD_OK;
}

enum pd_status pause_open(struct pause *pause, struct publisher *publisher, const struct pd_config *config,
                          const char *control_endpoint, const char *run_dir, struct pd_error *err)
{
    pause->publisher = publisher;
    PD_TRY(endpoint_file_beside(pause->markers[0], sizeof pause->markers[0], control_endpoint,
                                run_dir ? run_dir : config->sockets.run_dir, ".paused", err));
    if (config->recording.folder[0])
        snprintf(pause->markers[1], sizeof pause->markers[1], "%s/paused", config->recording.folder);
    for (int i = 0; i < PAUSE_MARKERS; i++)
        if (access(pause->markers[i], F_OK) == 0 && !atomic_exchange(&publisher->counters->is_paused, true))
            log_line(LOG_WARNING, "paused since before this start, as %s shows; `phasediv ctl resume` ends that",
                     pause->markers[i]);
    return worker_init(&pause->worker, step, pause, err);
}

void pause_announce(const struct pause *pause)
{
    sd_notifyf(0, "READY=1\nSTATUS=%s on the %s backend",
               atomic_load(&pause->publisher->counters->is_paused) ? "Paused" : "Serving",
               pause->publisher->heartbeat.heartbeat.backend);
}

static enum pd_status await_markers(struct pause *pause, struct pd_error *err)
{
    const unsigned asked_count = atomic_fetch_add(&pause->asked_count, 1) + 1;
    worker_wake(&pause->worker);
    for (const int64_t start_ns = pd_monotonic_ns(); atomic_load(&pause->kept_count) != asked_count; worker_back_off())
        if (pd_monotonic_ns() - start_ns > DISK_WAIT_NS)
            return pd_fail(err, PD_ERR_TIMEOUT, "a restart may undo this until the disk answers");
    for (int i = 0; i < PAUSE_MARKERS; i++)
        if (atomic_load(&pause->errors[i]))
            return pd_fail(err, PD_ERR_SYSTEM, "a restart may undo this: %.900s: %s", pause->markers[i],
                           strerror(atomic_load(&pause->errors[i])));
    return PD_OK;
}

enum pd_status pause_set(struct pause *pause, bool is_paused, struct pd_error *err)
{
    struct counters *counters = pause->publisher->counters;
    atomic_store(&counters->is_paused, is_paused);
    while (is_paused && atomic_load(&counters->is_publishing))
        worker_back_off();
    publisher_request_heartbeat(pause->publisher);
    log_line(LOG_INFO, is_paused ? "paused" : "resumed");
    pause_announce(pause);
    return await_markers(pause, err);
}
