/* The JSON of the control socket's requests (docs/protocol.md#control-messages), and users' text in JSON. */
#ifndef PD_PROTO_CONTROL_JSON_H
#define PD_PROTO_CONTROL_JSON_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "phasediv/error.h"

#define CONTROL_MAX_REQUEST_BYTES 4096
/* Up to this, a request that is too long gets a reply. Past it the connection is closed. */
#define CONTROL_DISCONNECTING_BYTES (16 * CONTROL_MAX_REQUEST_BYTES)
#define CONTROL_MAX_AVERAGE 10000000
#define CONTROL_MIN_TIMEOUT_S 0.01
#define CONTROL_MAX_TIMEOUT_S 86400.0

enum control_command {
    CONTROL_STATUS,
    CONTROL_RELOAD,
    CONTROL_PAUSE,
    CONTROL_RESUME,
    CONTROL_RESET,
    CONTROL_SET_REFERENCE,
    CONTROL_CANCEL_REFERENCE,
    CONTROL_CLEAR_REFERENCE,
    CONTROL_RECORD_START,
    CONTROL_RECORD_STOP,
    CONTROL_RECORD_SAVE,
    CONTROL_COMMANDS,
};

struct control_request {
    enum control_command command;
    int64_t deadline_ns; /* on the daemon's CLOCK_MONOTONIC; 0 leaves it to the daemon */
    /* Of set-reference. */
    int average_count;
    double timeout_s;
    bool takes_replayed;
};

const char *control_command_name(enum control_command command);

/* With the defaults. */
struct control_request control_request_of(enum control_command command);

/* A `size` over the limit is refused before `text` is read. */
enum pd_status control_request_parse(struct control_request *request, const char *text, size_t size,
                                     struct pd_error *err);

/* The caller frees it. NULL if memory has run out. */
char *control_request_text(const struct control_request *request);

/* A path may hold any bytes, and JSON only UTF-8: the others become U+FFFD. */
json_t *json_text(const char *bytes);

#endif
