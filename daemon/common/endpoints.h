/* Where a sensor's sockets are. Both programs work it out here, and so agree. */
#ifndef PD_COMMON_ENDPOINTS_H
#define PD_COMMON_ENDPOINTS_H

#include <argp.h>
#include <stdbool.h>

#include "config/config.h"

#define ENDPOINT_BYTES 512

enum endpoint_role {
    ENDPOINT_FRAMES,
    ENDPOINT_COEFFICIENTS,
    ENDPOINT_IMAGES,
    ENDPOINT_PREVIEWS,
    ENDPOINT_PAIRS,
    ENDPOINT_CONTROL,
    ENDPOINT_ROLES,
};
enum endpoint_side { ENDPOINTS_FOR_DAEMON, ENDPOINTS_FOR_CLIENT };

struct endpoints {
    char of[ENDPOINT_ROLES][ENDPOINT_BYTES];
};

/* An argp child for --run-dir. Its input is a `const char **`, left as it is when the option is not given. */
extern const struct argp run_dir_argp;

/* An endpoint that the config does not name is a file in `run_dir`, or else in the config's run directory, or else in
 * the user's. `config` and `run_dir` may be NULL. Fails
 * with PD_ERR_CONFIG. */
enum pd_status endpoints_resolve(struct endpoints *endpoints, const struct pd_config *config, const char *run_dir,
                                 enum endpoint_side side, struct pd_error *err);

/* Such as "frames": the config key, and the file in a run directory. */
const char *endpoint_name(enum endpoint_role role);

/* Makes an ipc endpoint this process's own until *lock_fd is closed, creating its directory and clearing a stale
 * socket. ZeroMQ would let a second daemon take the path over, and would delete an ordinary file there. Any other
 * endpoint gives -1: a port needs no claim, and a lane has its own. */
enum pd_status endpoint_claim(const char *endpoint, int *lock_fd, struct pd_error *err);

/* True while a daemon has claimed the endpoint but not yet bound it. */
bool endpoint_is_starting(const char *endpoint);

#endif
