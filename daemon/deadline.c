/* Gives each command a deadline, and tells whether its client has hung up. */
#include "daemon/deadline.h"

#include <poll.h>

#include "daemon/connections.h"
#include "phasediv/clock.h"

#define QUICK_COMMAND_S 10
#define SLOW_COMMAND_S 60
/* A client that sends a command and leaves at once has not given up on it. */
#define UNATTENDED_NS 500000000

/* A pause is the safe state, and so is never too late for a client that is still waiting. */
static double default_s(const struct control_request *request)
{
    switch (request->command) {
    case CONTROL_PAUSE:
        return CONTROL_MAX_TIMEOUT_S;
    case CONTROL_RESUME:
    case CONTROL_RESET:
        return QUICK_COMMAND_S;
    case CONTROL_SET_REFERENCE:
        return SLOW_COMMAND_S + request->timeout_s;
    default:
        return SLOW_COMMAND_S;
    }
}

struct deadline deadline_of(const struct control_request *request, int64_t sent_ns, int client_fd)
{
    return (struct deadline){
        .ns = request->deadline_ns ? request->deadline_ns : sent_ns + (int64_t)(1e9 * default_s(request)),
        .sent_ns = sent_ns,
        .client_fd = client_fd,
        .client_inode = socket_inode(client_fd),
    };
}

static bool has_client_gone(const struct deadline *deadline)
{
    struct pollfd hang_up = { .fd = deadline->client_fd, .events = POLLRDHUP };
    return deadline->client_fd >= 0 && (!deadline->client_inode || poll(&hang_up, 1, 0) > 0 ||
                                        socket_inode(deadline->client_fd) != deadline->client_inode);
}

enum pd_status deadline_check(const struct deadline *deadline, struct pd_error *err)
{
    const int64_t now_ns = pd_monotonic_ns();
    if (now_ns > deadline->ns)
        return pd_fail(err, PD_ERR_TIMEOUT, "the command's deadline has passed; nothing was changed");
    if (now_ns - deadline->sent_ns > UNATTENDED_NS && has_client_gone(deadline))
        return pd_fail(err, PD_ERR_TIMEOUT, "the command's client has gone; nothing was changed");
    return PD_OK;
}
