/* Tells ipc, TCP and lane endpoints apart, and refuses those that ZeroMQ would misread. */
#include "proto/wire/endpoint.h"

#include <arpa/inet.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#define MAX_LANE_NAME 200

static const char *after_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

const char *pd_endpoint_path(const char *endpoint)
{
    return after_prefix(endpoint, "ipc://");
}

const char *pd_endpoint_lane(const char *endpoint)
{
    return after_prefix(endpoint, "shm://");
}

bool pd_endpoint_is_tcp(const char *endpoint)
{
    return after_prefix(endpoint, "tcp://") != NULL;
}

int pd_endpoint_port(const char *endpoint)
{
    const char *colon = pd_endpoint_is_tcp(endpoint) ? memrchr(endpoint, ':', strcspn(endpoint, "?")) : NULL;
    return colon ? (int)strtol(colon + 1, NULL, 10) : 0;
}

bool pd_endpoint_is_local(const char *endpoint)
{
    const char *address = after_prefix(endpoint, "tcp://");
    if (!address)
        return pd_endpoint_path(endpoint) || pd_endpoint_lane(endpoint);
    const char *colon = memrchr(address, ':', strcspn(address, "?"));
    char host[INET6_ADDRSTRLEN];
    if (!colon || colon - address >= (ptrdiff_t)sizeof host)
        return false;
    const bool is_bracketed = address[0] == '[' && colon[-1] == ']';
    snprintf(host, sizeof host, "%.*s", (int)(colon - address) - 2 * is_bracketed, address + is_bracketed);
    struct in6_addr six;
    struct in_addr four;
    if (is_bracketed)
        return inet_pton(AF_INET6, host, &six) == 1 && IN6_IS_ADDR_LOOPBACK(&six);
    return inet_pton(AF_INET, host, &four) == 1 && ntohl(four.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool pd_endpoint_shares_clock(const char *endpoint)
{
    return pd_endpoint_path(endpoint) || pd_endpoint_lane(endpoint);
}

static enum pd_status check_lane(const char *endpoint, const char *name, struct pd_error *err)
{
    const size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");
    if (length == 0 || length > MAX_LANE_NAME || name[length] || name[0] == '.')
        return pd_fail(err, PD_ERR_CONFIG,
                       "'%s' names no lane; expected shm://NAME with 1 to %d letters, digits, '-', '_' or inner '.'",
                       endpoint, MAX_LANE_NAME);
    return PD_OK;
}

static enum pd_status check_ipc(const char *endpoint, const char *path, struct pd_error *err)
{
    const size_t longest = sizeof((struct sockaddr_un *)0)->sun_path - 1;
    /* ZeroMQ reads a leading '*' as "any temporary file" and '@' as a socket without a file, and so without owner. */
    if (!path[0] || path[0] == '*' || path[0] == '@')
        return pd_fail(err, PD_ERR_CONFIG, "'%s' names no file; expected ipc:///path/to/socket", endpoint);
    if (strlen(path) > longest)
        return pd_fail(err, PD_ERR_CONFIG,
                       "a socket's path may have %zu bytes, and this one has %zu; choose a shorter directory: %s",
                       longest, strlen(path), path);
    return PD_OK;
}

enum pd_status pd_endpoint_check(const char *endpoint, struct pd_error *err)
{
    const char *path = pd_endpoint_path(endpoint);
    if (path)
        return check_ipc(endpoint, path, err);
    const char *name = pd_endpoint_lane(endpoint);
    if (name)
        return check_lane(endpoint, name, err);
    const char *address = after_prefix(endpoint, "tcp://");
    const char *colon = address ? strrchr(address, ':') : NULL;
    if (!colon || colon == address)
        return pd_fail(err, PD_ERR_CONFIG, "'%s' is no endpoint; expected ipc://PATH, tcp://HOST:PORT or shm://NAME",
                       endpoint);
    if (strchr(address, '?'))
        return pd_fail(err, PD_ERR_CONFIG, "'%s' has a '?'; expected tcp://HOST:PORT, with its keys given apart",
                       endpoint);
    const char *port = colon + 1;
    const long number = strtol(port, NULL, 10);
    if (port[strspn(port, "0123456789")] || number < 1 || number > UINT16_MAX)
        return pd_fail(err, PD_ERR_CONFIG, "'%s' has the port '%s'; expected 1 to 65535", endpoint, port);
    return PD_OK;
}
