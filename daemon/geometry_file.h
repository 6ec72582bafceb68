/* The file by which the live frames' size outlasts the daemon, so that a restart does not accept a lost binning. */
#ifndef PD_DAEMON_GEOMETRY_FILE_H
#define PD_DAEMON_GEOMETRY_FILE_H

#include <limits.h>

#include "daemon/worker.h"
#include "lib/pipeline/pairing/pairing.h"

/* Starts as zeros. */
struct geometry_file {
    struct worker worker; /* does the writing */
    char path[PATH_MAX + 16];
    struct frame_geometry geometry; /* the worker's while `is_unwritten`, and otherwise the sensing thread's */
    atomic_bool is_unwritten;
};

/* Hands `pairing` what the file holds. It lies in the recording folder, or without one beside the control socket. */
enum pd_status geometry_file_open(struct geometry_file *file, struct pairing *pairing, const struct pd_config *config,
                                  const char *control_endpoint, const char *run_dir, struct pd_error *err);

/* For the sensing thread, which it does not block. A change that comes during a write is left for a later call. */
void geometry_file_follow(struct geometry_file *file, const struct pairing *pairing);

#endif
