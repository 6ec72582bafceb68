/* Sends one request to the control socket and waits for the reply, which Ctrl-C may cancel. */
#include "tools/cli/ctl/parts.h"

#include <stdlib.h>
#include <string.h>

#include "phasediv/clock.h"
#include "proto/client/socket.h"
#include "proto/control/endpoints.h"
#include "tools/cli/common/command.h"

#define CONNECT_MS 2000
#define REPLY_MS 60000 /* a reload builds a sensor, and waits for the pair in hand */
#define POLL_MS 100
#define MAX_REPLY_BYTES (1 << 20)

static enum pd_status send_request(void *socket, const struct control_request *request, struct pd_error *err)
{
    char *text = control_request_text(request);
    const bool sent = text && zmq_send(socket, "", 0, ZMQ_SNDMORE | ZMQ_DONTWAIT) == 0 &&
                      zmq_send(socket, text, strlen(text), ZMQ_DONTWAIT) >= 0;
    free(text);
    return sent ? PD_OK : pd_socket_fail(err, "send the command");
}

/* Under ZMQ_IMMEDIATE a socket can send only while it has a peer. */
static bool is_connected(void *socket, int timeout_ms)
{
    zmq_pollitem_t item = { .socket = socket, .events = ZMQ_POLLOUT };
    return pd_socket_poll(&item, 1, pd_deadline_ns(timeout_ms), NULL) == PD_OK;
}

static enum pd_status read_reply(void *socket, json_t **reply, struct pd_error *err)
{
    zmq_msg_t part;
    zmq_msg_init(&part);
    while (zmq_msg_recv(&part, socket, ZMQ_DONTWAIT) >= 0 && zmq_msg_more(&part))
        continue;
    *reply = json_loadb(zmq_msg_data(&part), zmq_msg_size(&part), 0, NULL);
    zmq_msg_close(&part);
    return json_is_boolean(json_object_get(*reply, "ok")) ? PD_OK
                                                          : pd_fail(err, PD_ERR_INPUT, "the reply is not a daemon's");
}

static int reply_ms(const struct control_request *request)
{
    return REPLY_MS + (request->command == CONTROL_SET_REFERENCE ? (int)(request->timeout_s * 1000) : 0);
}

static enum pd_status send_and_wait(void *socket, const char *endpoint, const struct control_request *request,
                                    json_t **reply, struct pd_error *err)
{
    if (request->command == CONTROL_SET_REFERENCE)
        command_defer_signals();
    PD_TRY(send_request(socket, request, err));
    const int64_t deadline_ns = pd_deadline_ns(reply_ms(request));
    for (bool is_cancelled = false;;) {
        const bool had_peer = is_connected(socket, 0);
        if (pd_socket_await(socket, PD_WAIT_BLOCK, pd_deadline_ns(POLL_MS), NULL) == PD_OK)
            return read_reply(socket, reply, err);
        if (!had_peer)
            return pd_fail(err, PD_ERR_SYSTEM, "the daemon at %s %s", endpoint,
                           pd_endpoint_path(endpoint)
                               ? "went away before it replied"
                               : "closed the connection; it has stopped, or --key or --server-key is wrong");
        if (pd_monotonic_ns() > deadline_ns)
            return pd_fail(err, PD_ERR_TIMEOUT, "the daemon at %s does not reply; the command will not be begun later",
                           endpoint);
        if (command_interrupted() && !is_cancelled) {
            is_cancelled = true;
            PD_TRY(send_request(socket, &(struct control_request){ .command = CONTROL_CANCEL_REFERENCE }, err));
        }
    }
}

/* The deadline is on the daemon's clock, which its status gives. So it holds whatever delays the command on its way. */
static enum pd_status connect_and_ask(void *socket, const char *endpoint, struct control_request request,
                                      json_t **reply, struct pd_error *err)
{
    PD_TRY(pd_socket_connect(socket, endpoint, err));
    while (!is_connected(socket, CONNECT_MS))
        if (!endpoint_is_starting(endpoint))
            return pd_fail(err, PD_ERR_TIMEOUT, "no daemon answers at %s%s", endpoint,
                           pd_endpoint_path(endpoint) ? "; is it running, and may this user reach that socket?"
                                                      : "; is it running, and are --key and --server-key right?");
    PD_TRY(send_and_wait(socket, endpoint, &(struct control_request){ .command = CONTROL_STATUS }, reply, err));
    if (request.command == CONTROL_STATUS)
        return PD_OK;
    const int64_t clock_ns = json_integer_value(json_object_get(*reply, "clock_ns"));
    if (clock_ns > 0 && clock_ns < INT64_MAX / 2)
        request.deadline_ns = clock_ns + (int64_t)reply_ms(&request) * 1000000;
    json_decref(*reply);
    *reply = NULL;
    return send_and_wait(socket, endpoint, &request, reply, err);
}

enum pd_status exchange_ask(const char *endpoint, const struct control_request *request, json_t **reply,
                            struct pd_error *err)
{
    static const struct pd_socket_option options[] = { { ZMQ_IMMEDIATE, 1 },
                                                       { ZMQ_MAXMSGSIZE, MAX_REPLY_BYTES },
                                                       { 0 } };
    void *context = NULL, *socket = NULL;
    *reply = NULL;
    enum pd_status status = pd_context_open(&context, err);
    if (status == PD_OK)
        status = pd_socket_open(&socket, context, ZMQ_DEALER, options, err);
    if (status == PD_OK)
        status = connect_and_ask(socket, endpoint, *request, reply, err);
    pd_socket_close(&socket);
    pd_context_close(&context);
    return status;
}
