/* The commands record-start, record-stop and record-save.
 *
 * For the command thread, which goes on serving while they wait for the disk. */
#ifndef PD_DAEMON_RECORD_COMMANDS_H
#define PD_DAEMON_RECORD_COMMANDS_H

#include <jansson.h>

#include "daemon/daemon.h"
#include "proto/control/json.h"

/* Starts as zeros, but for `waiter`. */
struct record_commands {
    struct worker *waiter; /* woken when the disk is done */
    bool is_waiting;
    enum control_command command;
    struct deadline client;
    uint64_t recorded_count;
    int64_t deadline_ns; /* moves on while pairs are written */
};

/* If this call sets `is_waiting`, the reply is record_commands_finish's. */
enum pd_status record_commands_begin(struct record_commands *commands, struct components *components,
                                     enum control_command command, const struct deadline *deadline, json_t *reply,
                                     struct pd_error *err);

/* Call it often while `is_waiting`. The call that clears that gives the outcome. */
enum pd_status record_commands_finish(struct record_commands *commands, struct components *components, json_t *reply,
                                      struct pd_error *err);

/* Adds the member `recording`. */
void record_commands_describe(struct recorder *recorder, json_t *reply);

#endif
