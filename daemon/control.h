/* The control thread: takes requests from its socket, and answers `status`, `pause` and `resume` itself. It waits for
 * nothing that may hang, so those always work. The rest go to the command thread. */
#ifndef PD_DAEMON_CONTROL_H
#define PD_DAEMON_CONTROL_H

#include "daemon/command_queue.h"

struct control {
    struct worker worker;
    void *socket, *to_queue;
    struct components *components;
    struct arrival_estimator arrivals;
    struct status status;
    struct command_queue queue;
};

/* `control` starts as zeros, and control_close accepts it in any state, once both its workers have stopped. */
enum pd_status control_open(struct control *control, void *context, struct components *components,
                            struct pd_error *err);
void control_close(struct control *control);

#endif
