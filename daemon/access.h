/* Who may reach the daemon's TCP sockets: a thread that ZeroMQ asks about each client's key. */
#ifndef PD_DAEMON_ACCESS_H
#define PD_DAEMON_ACCESS_H

#include "config/config.h"
#include "daemon/worker.h"
#include "proto/client/key_file.h"
#include "proto/control/endpoints.h"

struct access {
    struct worker worker; /* the main thread checks it; it runs only if there are keys */
    void *requests;
    char folder[PATH_MAX];
    int refusal_count; /* not yet logged */
    struct pd_error last_refusal;
    int64_t log_due_ns, review_due_ns;
    char admitted[PD_MAX_ALLOWED_KEYS][PD_KEY_LETTERS + 1]; /* since connections were last cut */
    int admitted_count;
};

/* Call it before anything is bound. `access` starts as zeros, and access_stop accepts it in any state. The config is
 * not kept. */
enum pd_status access_start(struct access *access, void *context, const struct pd_config *config,
                            const struct endpoints *endpoints, struct pd_error *err);
/* Call it after every other socket has been closed. */
void access_stop(struct access *access);

#endif
