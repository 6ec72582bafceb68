/* Opens, binds, connects and polls ZeroMQ sockets, with keepalive and keys over TCP. */
#include "proto/client/socket.h"

#include <errno.h>
#include <string.h>

#include "phasediv/clock.h"
#include "proto/client/key_file.h"

#define ADDRESS_BYTES 512
#define HANDSHAKE_MS 5000

enum pd_status pd_socket_fail(struct pd_error *err, const char *action)
{
    return pd_fail(err, PD_ERR_SYSTEM, "cannot %s: %s", action, zmq_strerror(zmq_errno()));
}

static int set_option(void *socket, struct pd_socket_option option)
{
    const int narrow = (int)option.value;
    return option.name == ZMQ_MAXMSGSIZE ? zmq_setsockopt(socket, option.name, &option.value, sizeof option.value)
                                         : zmq_setsockopt(socket, option.name, &narrow, sizeof narrow);
}

static enum pd_status set_options(void *socket, const struct pd_socket_option *options, struct pd_error *err)
{
    for (; options && options->name; options++)
        if (set_option(socket, *options) != 0)
            return pd_socket_fail(err, "set a socket option");
    return PD_OK;
}

enum pd_status pd_socket_open(void **socket, void *context, int type, const struct pd_socket_option *options,
                              struct pd_error *err)
{
    *socket = zmq_socket(context, type);
    if (!*socket)
        return pd_socket_fail(err, "create a socket");
    enum pd_status status = set_options(*socket, (const struct pd_socket_option[]){ { ZMQ_LINGER, 0 }, { 0 } }, err);
    if (status == PD_OK)
        status = set_options(*socket, options, err);
    if (status != PD_OK)
        pd_socket_close(socket);
    return status;
}

void pd_socket_close(void **socket)
{
    if (*socket)
        zmq_close(*socket);
    *socket = NULL;
}

static enum pd_status use_credentials(void *socket, const char *query, bool binds, struct pd_error *err)
{
    struct pd_credentials credentials;
    PD_TRY(pd_credentials_parse(&credentials, query, err));
    const bool has_server_key = credentials.server_key_path[0];
    if (!credentials.key_path[0] || has_server_key == binds)
        return pd_fail(err, PD_ERR_CONFIG, "the endpoint ends in '?%s'; expected ?key=FILE%s", query,
                       binds ? "" : "&server_key=FILE");
    return pd_credentials_apply(&credentials, socket, err);
}

/* Sets the options that the endpoint calls for, and gives the part of it that is for ZeroMQ. */
static enum pd_status prepare(void *socket, const char *endpoint, bool binds, char address[ADDRESS_BYTES],
                              struct pd_error *err)
{
    /* A machine that loses its power closes no connection, and a side that only receives would wait on it for ever.
     * The kernel answers these probes, so a stalled peer is not cut off. Times are in seconds. */
    static const struct pd_socket_option probes[] = {
        { ZMQ_TCP_KEEPALIVE, 1 },
        { ZMQ_TCP_KEEPALIVE_IDLE, 5 },
        { ZMQ_TCP_KEEPALIVE_INTVL, 1 },
        { ZMQ_TCP_KEEPALIVE_CNT, 5 },
        { 0 },
    };
    const size_t length = pd_endpoint_is_tcp(endpoint) ? strcspn(endpoint, "?") : strlen(endpoint);
    if (length >= ADDRESS_BYTES)
        return pd_fail(err, PD_ERR_CONFIG, "an endpoint may have %d bytes, and this one has %zu: %s", ADDRESS_BYTES - 1,
                       length, endpoint);
    snprintf(address, ADDRESS_BYTES, "%.*s", (int)length, endpoint);
    PD_TRY(pd_endpoint_check(address, err));
    if (pd_endpoint_is_tcp(address))
        PD_TRY(set_options(socket, probes, err));
    if (strncmp(address, "tcp://[", strlen("tcp://[")) == 0 &&
        set_option(socket, (struct pd_socket_option){ ZMQ_IPV6, 1 }) != 0)
        return pd_socket_fail(err, "use IPv6");
    return endpoint[length] ? use_credentials(socket, endpoint + length + 1, binds, err) : PD_OK;
}

enum pd_status pd_socket_connect(void *socket, const char *endpoint, struct pd_error *err)
{
    char address[ADDRESS_BYTES];
    PD_TRY(prepare(socket, endpoint, false, address, err));
    if (zmq_connect(socket, address) != 0)
        return pd_fail(err, PD_ERR_CONFIG, "cannot connect to %s: %s", address, zmq_strerror(zmq_errno()));
    return PD_OK;
}

enum pd_status pd_socket_bind(void *socket, const char *endpoint, struct pd_error *err)
{
    char address[ADDRESS_BYTES];
    PD_TRY(prepare(socket, endpoint, true, address, err));
    /* A peer needs no key to hold a connection for this long. */
    if (pd_endpoint_is_tcp(address))
        PD_TRY(
            set_options(socket, (const struct pd_socket_option[]){ { ZMQ_HANDSHAKE_IVL, HANDSHAKE_MS }, { 0 } }, err));
    if (zmq_bind(socket, address) != 0)
        return pd_fail(err, PD_ERR_SYSTEM, "cannot listen on %s: %s", address,
                       zmq_errno() == ENODEV ? "the host must be an address or interface of this machine"
                                             : zmq_strerror(zmq_errno()));
    return PD_OK;
}

enum pd_status pd_context_open(void **context, struct pd_error *err)
{
    *context = zmq_ctx_new();
    return *context ? PD_OK : pd_socket_fail(err, "start ZeroMQ");
}

void pd_context_close(void **context)
{
    while (*context && zmq_ctx_term(*context) != 0 && zmq_errno() == EINTR)
        continue;
    *context = NULL;
}

int64_t pd_deadline_ns(int timeout_ms)
{
    return timeout_ms < 0 ? INT64_MAX : pd_monotonic_ns() + (int64_t)timeout_ms * 1000000;
}

enum pd_status pd_socket_poll(zmq_pollitem_t *items, int count, int64_t deadline_ns, struct pd_error *err)
{
    long timeout_ms = -1;
    if (deadline_ns != INT64_MAX) {
        const int64_t left_ns = deadline_ns - pd_monotonic_ns();
        timeout_ms = left_ns > 0 ? (left_ns + 999999) / 1000000 : 0;
    }
    const int ready = zmq_poll(items, count, timeout_ms);
    if (ready < 0 && zmq_errno() != EINTR)
        return pd_socket_fail(err, "wait on a socket");
    return ready > 0 ? PD_OK : PD_ERR_TIMEOUT;
}

enum pd_status pd_socket_await(void *socket, enum pd_wait wait, int64_t deadline_ns, struct pd_error *err)
{
    zmq_pollitem_t item = { .socket = socket, .events = ZMQ_POLLIN };
    enum pd_status status;
    do
        status = pd_socket_poll(&item, 1, wait == PD_WAIT_SPIN ? 0 : deadline_ns, err);
    while (status == PD_ERR_TIMEOUT && wait == PD_WAIT_SPIN && pd_monotonic_ns() < deadline_ns);
    return status;
}
