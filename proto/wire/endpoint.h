/* How the place of a socket or lane is spelt, and the settings that name a sensor's. Nothing here needs ZeroMQ. */
#ifndef PD_PROTO_WIRE_ENDPOINT_H
#define PD_PROTO_WIRE_ENDPOINT_H

#include <limits.h>
#include <stdbool.h>

#include "phasediv/error.h"

#define PD_ENDPOINT_SETTING_BYTES 256

/* As the config's group `sockets` gives them. A text that it leaves unset is empty. */
struct pd_socket_settings {
    /* Empty: an ipc file in the run directory. */
    char frames_endpoint[PD_ENDPOINT_SETTING_BYTES];
    char coefficients_endpoint[PD_ENDPOINT_SETTING_BYTES];
    char images_endpoint[PD_ENDPOINT_SETTING_BYTES];
    char previews_endpoint[PD_ENDPOINT_SETTING_BYTES];
    char pairs_endpoint[PD_ENDPOINT_SETTING_BYTES];
    char control_endpoint[PD_ENDPOINT_SETTING_BYTES];
    char run_dir[PD_ENDPOINT_SETTING_BYTES];
    char key_path[PATH_MAX], allowed_keys_path[PATH_MAX];
    bool is_insecure;
};

/* The file of an "ipc://" endpoint, or NULL for any other. */
const char *pd_endpoint_path(const char *endpoint);

/* The name of an "shm://" endpoint, or NULL for any other. */
const char *pd_endpoint_lane(const char *endpoint);

bool pd_endpoint_is_tcp(const char *endpoint);

/* Of a checked "tcp://" endpoint, which may end in credentials; 0 for any other. */
int pd_endpoint_port(const char *endpoint);

/* Whether it is plain that no other machine can reach it: a file, a lane, or a loopback address in numbers. */
bool pd_endpoint_is_local(const char *endpoint);

/* Whether both ends are sure to read one CLOCK_MONOTONIC. Even a loopback port may be a tunnel to another machine. */
bool pd_endpoint_shares_clock(const char *endpoint);

/* Accepts shm://NAME, ipc://PATH with a path that fits a socket address, and tcp://HOST:PORT with a port of 1 to 65535.
 * ZeroMQ itself reads "108563" and "43027abc" as port 43027. It takes no credentials. Fails with PD_ERR_CONFIG. */
enum pd_status pd_endpoint_check(const char *endpoint, struct pd_error *err);

#endif
