/* A phasedivd of the benchmark's own, with a directory, config, segments and cores that nothing else uses. */
#ifndef PD_BENCH_SERVICE_PRIVATE_DAEMON_H
#define PD_BENCH_SERVICE_PRIVATE_DAEMON_H

#include <sched.h>
#include <stdbool.h>
#include <sys/types.h>

#include "proto/control/endpoints.h"
#include "tools/bench/bench.h"

/* ---- cores.c ---- */

enum core_role { CORE_DAEMON, CORE_CAMERA, CORE_SUBSCRIBER, CORE_ROLES };

struct cores {
    bool spin, pinned;
    int of[CORE_ROLES];
    cpu_set_t allowed;
};

/* Keeps this thread, and so every thread and process that it starts, off the chosen cores until cores_release. */
enum pd_status cores_reserve(struct cores *cores, enum bench_wait wait, struct pd_error *err);
void cores_release(const struct cores *cores);

/* Moves the calling thread to its core, if cores were chosen. */
enum pd_status cores_take(const struct cores *cores, enum core_role role, struct pd_error *err);

/* ---- private_daemon.c ---- */

#define PRIVATE_DAEMON_IMAGE_RATE_HZ 30

enum lane { LANE_IPC, LANE_SHM, LANES };

/* Starts as zeros, and private_daemon_stop accepts it in any state. */
struct private_daemon {
    char directory[ENDPOINT_BYTES];
    struct endpoints endpoints;
    pid_t pid, bridge_pid;
};

struct served_instrument {
    const char *config_text;
    size_t config_bytes;
    const struct pd_config *config; /* made from that */
    const struct workload *workload;
};

static inline struct served_instrument served_input(const struct bench *bench)
{
    return (struct served_instrument){ bench->config_text, bench->config_bytes, &bench->config, &bench->workload };
}

/* Does not wait for it to be ready. A NULL `backend` is the null solver. */
enum pd_status private_daemon_serve(struct private_daemon *daemon, const struct served_instrument *instrument,
                                    const struct cores *cores, enum lane lane, const char *backend,
                                    struct pd_error *err);
/* The same for the benchmark's input. */
enum pd_status private_daemon_start(struct private_daemon *daemon, const struct bench *bench, const struct cores *cores,
                                    enum lane lane, const char *backend, struct pd_error *err);

/* Runs phasediv bridge for it, until it is stopped. `arguments` ends with NULL. */
enum pd_status private_daemon_start_bridge(struct private_daemon *daemon, const char *const *arguments,
                                           struct pd_error *err);

/* Fails, with the last line of its log, if it has ended. */
enum pd_status private_daemon_check(struct private_daemon *daemon, struct pd_error *err);

/* Passes on the warnings in its log, and removes all that it had. */
void private_daemon_stop(struct private_daemon *daemon);

#endif
