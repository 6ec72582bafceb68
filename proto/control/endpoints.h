/* Where a sensor's sockets are. Both programs work it out here, and so agree. */
#ifndef PD_PROTO_CONTROL_ENDPOINTS_H
#define PD_PROTO_CONTROL_ENDPOINTS_H

#include <argp.h>
#include <stdbool.h>

#include "proto/wire/endpoint.h"

#define ENDPOINT_BYTES 2048 /* with the paths of its keys */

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

/* argp children for --run-dir. Their input is a `const char **`, left as it is when the option is not given. The first,
 * for clients, also takes --key and --server-key, and keeps them for the calls below. */
extern const struct argp run_dir_argp, daemon_run_dir_argp;

/* An endpoint that the config does not name is a file in `run_dir`, or else in the config's run directory, or else in
 * the user's. One over TCP ends in the side's credentials, if it has any. The daemon's side must pass
 * endpoints_check_access, and its key files must be sound. `settings` and `run_dir` may be NULL. Fails with
 * PD_ERR_CONFIG. */
enum pd_status endpoints_resolve(struct endpoints *endpoints, const struct pd_socket_settings *settings,
                                 const char *run_dir, enum endpoint_side side, struct pd_error *err);

/* Refuses TCP beyond loopback that has neither keys nor sockets.insecure, and half a setup. It opens no file. */
enum pd_status endpoints_check_access(const struct pd_socket_settings *settings, struct pd_error *err);

/* Adds --key and --server-key, if they were given, to an endpoint over TCP that has no credentials yet. */
enum pd_status endpoint_add_client_keys(char endpoint[ENDPOINT_BYTES], struct pd_error *err);

/* Such as "frames": the config key, and the file in a run directory. */
const char *endpoint_name(enum endpoint_role role);

/* Makes an ipc endpoint this process's own until *lock_fd is closed, creating its directory and clearing a stale
 * socket. ZeroMQ would let a second daemon take the path over, and would delete an ordinary file there. Any other
 * endpoint gives -1: a port needs no claim, and a lane has its own. */
enum pd_status endpoint_claim(const char *endpoint, int *lock_fd, struct pd_error *err);

/* The path of a file that belongs to one daemon's endpoint: beside an ipc socket, and for TCP in the run directory,
 * which is then created. `run_dir` is empty for the user's. */
enum pd_status endpoint_file_beside(char *path, size_t size, const char *endpoint, const char *run_dir,
                                    const char *ending, struct pd_error *err);

/* True while a daemon has claimed the endpoint but not yet bound it. */
bool endpoint_is_starting(const char *endpoint);

#endif
