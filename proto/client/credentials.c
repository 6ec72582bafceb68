/* Parses and builds the key part of a TCP endpoint, and turns on CURVE with those keys. */

#include <ctype.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

#include "proto/client/key_file.h"

#define KEY_PARAMETER "key="
#define SERVER_KEY_PARAMETER "server_key="

/* Reads up to the next '&', and leaves *at there. */
static enum pd_status unescape(char path[PATH_MAX], const char **at, struct pd_error *err)
{
    size_t length = 0;
    for (; **at && **at != '&'; (*at)++) {
        if (length == PATH_MAX - 1)
            return pd_fail(err, PD_ERR_CONFIG, "the path of a key has more than %d bytes", PATH_MAX - 1);
        char byte = **at;
        if (byte == '%') {
            char digits[3];
            snprintf(digits, sizeof digits, "%.2s", *at + 1);
            byte = (char)strtol(digits, NULL, 16);
            if (!isxdigit((unsigned char)digits[0]) || !isxdigit((unsigned char)digits[1]) || !byte)
                return pd_fail(err, PD_ERR_CONFIG, "the path of a key has '%%%s'; write a '%%' as %%25", digits);
            *at += 2;
        }
        path[length++] = byte;
    }
    return length ? PD_OK : pd_fail(err, PD_ERR_CONFIG, "the endpoint has a key with no file after its '='");
}

enum pd_status pd_credentials_parse(struct pd_credentials *credentials, const char *query, struct pd_error *err)
{
    memset(credentials, 0, sizeof *credentials);
    for (const char *at = query;; at++) {
        const bool is_key = strncmp(at, KEY_PARAMETER, strlen(KEY_PARAMETER)) == 0;
        const bool is_server_key = strncmp(at, SERVER_KEY_PARAMETER, strlen(SERVER_KEY_PARAMETER)) == 0;
        char *path = is_key ? credentials->key_path : credentials->server_key_path;
        if (!(is_key || is_server_key) || path[0])
            return pd_fail(err, PD_ERR_CONFIG,
                           "the endpoint has '%.*s'; expected key=FILE and server_key=FILE, once each, with %%26 for "
                           "an '&' in a path",
                           (int)strcspn(at, "&"), at);
        at = strchr(at, '=') + 1;
        PD_TRY(unescape(path, &at, err));
        if (!*at)
            return PD_OK;
    }
}

/* Control characters are escaped too, as endpoints are printed. False if there is no room. */
static bool append_parameter(char *endpoint, size_t capacity, const char *start, const char *path)
{
    size_t length = strlen(endpoint);
    length += (size_t)snprintf(endpoint + length, capacity - length, "%s", start);
    for (; *path && length < capacity; path++) {
        const unsigned char byte = (unsigned char)*path;
        const bool is_special = byte == '%' || byte == '&' || byte < ' ';
        length += (size_t)snprintf(endpoint + length, capacity - length, is_special ? "%%%02X" : "%c", byte);
    }
    return length < capacity;
}

enum pd_status pd_credentials_append(char *endpoint, size_t capacity, const char *key_path, const char *server_key_path,
                                     struct pd_error *err)
{
    if (append_parameter(endpoint, capacity, "?" KEY_PARAMETER, key_path) &&
        (!server_key_path || append_parameter(endpoint, capacity, "&" SERVER_KEY_PARAMETER, server_key_path)))
        return PD_OK;
    return pd_fail(err, PD_ERR_CONFIG, "an endpoint and the paths of its keys may have %zu bytes; use shorter paths",
                   capacity - 1);
}

static bool set_key(void *socket, int option, const char *z85)
{
    return zmq_setsockopt(socket, option, z85, PD_KEY_LETTERS + 1) == 0;
}

enum pd_status pd_credentials_apply(const struct pd_credentials *credentials, void *socket, struct pd_error *err)
{
    const bool is_client = credentials->server_key_path[0];
    struct pd_curve_keys own, server;
    if (is_client)
        PD_TRY(pd_key_file_read(&server, credentials->server_key_path, PD_PUBLIC_KEY, err));
    PD_TRY(pd_key_file_read(&own, credentials->key_path, PD_SECRET_KEY, err));
    const bool has_role = is_client ? set_key(socket, ZMQ_CURVE_SERVERKEY, server.public_z85)
                                    : zmq_setsockopt(socket, ZMQ_CURVE_SERVER, &(int){ 1 }, sizeof(int)) == 0;
    if (has_role && set_key(socket, ZMQ_CURVE_PUBLICKEY, own.public_z85) &&
        set_key(socket, ZMQ_CURVE_SECRETKEY, own.secret_z85))
        return PD_OK;
    return pd_fail(err, PD_ERR_CONFIG, "cannot use the key %s: %s", credentials->key_path, zmq_strerror(zmq_errno()));
}
