/* For how long a command may still be carried out: until a time, and while its client waits for the reply. */
#ifndef PD_DAEMON_DEADLINE_H
#define PD_DAEMON_DEADLINE_H

#include <stdint.h>
#include <sys/types.h>

#include "proto/control/json.h"

/* Times are CLOCK_MONOTONIC. */
struct deadline {
    int64_t ns;
    int64_t sent_ns; /* the earliest that the request may have come */
    int client_fd;   /* its connection, or -1; the descriptor is ZeroMQ's, and may be closed or reused at any time */
    ino_t client_inode;
};

#define DEADLINE_NONE ((struct deadline){ .ns = INT64_MAX, .client_fd = -1 })

struct deadline deadline_of(const struct control_request *request, int64_t sent_ns, int client_fd);

/* For any thread. Fails with PD_ERR_TIMEOUT once the command must not be carried out. */
enum pd_status deadline_check(const struct deadline *deadline, struct pd_error *err);

#endif
