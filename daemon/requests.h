/* What each command of the control socket does. For the command thread, but for the status. */
#ifndef PD_DAEMON_REQUESTS_H
#define PD_DAEMON_REQUESTS_H

#include <jansson.h>

#include "daemon/counters.h"
#include "daemon/daemon.h"
#include "daemon/record_commands.h"
#include "proto/control/json.h"

struct requests {
    struct components *components;
    struct record_commands record;
    /* set-reference, which like those outlasts its call. */
    bool is_averaging, is_cancelled;
    uint32_t averaged_generation;
    int64_t averaging_deadline_ns;
    struct control_request averaging;
    struct deadline averaging_client;
};

/* Adds the command's members to the reply. If this call sets `is_averaging`, the reply is requests_finish's. */
enum pd_status requests_serve(struct requests *requests, const struct control_request *request,
                              const struct deadline *deadline, json_t *reply, struct pd_error *err);

/* Call it often while `is_averaging`. The call that clears that gives the outcome. */
enum pd_status requests_finish(struct requests *requests, json_t *reply, struct pd_error *err);

/* ---- reload.c: moves the daemon to its next generation. After a failure the old one runs on. ---- */

/* Reads the config anew. Adds `changed`, `kept_lock` and `warnings` to the reply. */
enum pd_status reload_config(struct components *components, const struct deadline *deadline, json_t *reply,
                             struct pd_error *err);

/* Stores and takes up a measured reference, from PD_FIRST_MODE on. NULL goes back to the config's own. */
enum pd_status reload_reference(struct components *components, const struct deadline *deadline,
                                const float *reference_nm, struct pd_error *err);

/* ---- status.c, for the control thread. docs/protocol.md#control-messages has the reply's members. ---- */

/* Starts as zeros. */
struct status {
    struct rate_window window;
    /* Which findings of this generation the log has called far, in invalid results and in valid ones. */
    uint32_t logged_generation, logged_far[2];
};

/* Call it often. It keeps the rates, and warns of each slow parameter that is far from the config, once for each
 * generation. */
void status_follow(struct status *status, struct components *components);

void status_describe(const struct status *status, struct components *components, json_t *reply);

#endif
