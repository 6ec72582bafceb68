/* The daemon as a whole: its command line, the components that its threads share, and its entry point. */
#ifndef PD_DAEMON_DAEMON_H
#define PD_DAEMON_DAEMON_H

#include "daemon/pause.h"
#include "daemon/sensing.h"
#include "proto/control/endpoints.h"

/* What the command line says. It overrides the config, at the start and at every reload. */
struct options {
    const char *config_path;
    const char *run_dir, *backend, *recording_dir; /* NULL: the config's */
    bool accepts_replayed, null_solver;
};

/* Loads the config that they name, and applies them to it. In reload.c. */
enum pd_status options_load_config(const struct options *options, struct pd_config *config, struct pd_error *err);

/* The main thread builds these, and the control and command threads act on them. */
struct components {
    const struct options *options;
    struct endpoints endpoints;
    const char *backend; /* NULL under the null solver */
    struct pd_backend_choice choice;
    struct pd_lane lanes[ENDPOINT_ROLES]; /* closed where the endpoint is a socket */
    /* The command thread's, while that runs. The control thread reads these two under the lock. */
    struct generation *generation;
    char config_path[PATH_MAX];
    pthread_mutex_t generation_lock;
    struct counters counters;
    struct intake intake;
    struct publisher publisher;
    struct imaging imaging;
    struct sensing sensing;
    struct pause pause;
};

/* Makes it the one that the status describes. In reload.c. */
void components_show_generation(struct components *components, struct generation *generation);

/* In service.c. Serves until SIGTERM or SIGINT (PD_OK) or a fault. Call it before any other thread exists, and once.
 * *abandoned is set if a thread was left in the middle of its work: the process must then end without running exit
 * handlers. */
enum pd_status service_run(const struct options *options, bool *abandoned, struct pd_error *err);

#endif
