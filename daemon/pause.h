/* The pause, and the files by which it outlasts the daemon.
 *
 * A thread of its own writes them, so that no disk can hold a pause up. */
#ifndef PD_DAEMON_PAUSE_H
#define PD_DAEMON_PAUSE_H

#include "daemon/publisher.h"
#include "daemon/worker.h"

/* One is beside the control socket. The other is in the recording folder, since systemd empties the run directory. */
#define PAUSE_MARKERS 2

/* Starts as zeros. */
struct pause {
    struct worker worker;
    struct publisher *publisher;
    char markers[PAUSE_MARKERS][PATH_MAX + 16]; /* empty if there is no such place */
    atomic_uint asked_count, kept_count;
    atomic_int errors[PAUSE_MARKERS]; /* of errno */
};

/* Pauses if either marker exists. `run_dir` may be NULL. */
enum pd_status pause_open(struct pause *pause, struct publisher *publisher, const struct pd_config *config,
                          const char *control_endpoint, const char *run_dir, struct pd_error *err);

/* For one thread. Once it has paused, no result leaves. It always takes effect: a failure only says that a restart
 * would not find it so. */
enum pd_status pause_set(struct pause *pause, bool is_paused, struct pd_error *err);

/* Tells systemd that the daemon is ready, and whether it is paused. */
void pause_announce(const struct pause *pause);

#endif
