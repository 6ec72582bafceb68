/* Admits TCP clients by their keys, as the handler of ZeroMQ's authentication protocol (ZAP, RFC 27).
 *
 * While its socket is bound, no CURVE handshake ends without its consent, so a thread that has failed admits no one. */
#include "daemon/access.h"

#include <string.h>

#include "daemon/connections.h"
#include "daemon/system.h"
#include "phasediv/clock.h"
#include "proto/client/key_file.h"
#include "proto/client/socket.h"

#define ZAP_ENDPOINT "inproc://zeromq.zap.01"
#define LOG_INTERVAL_MS 5000
#define REVIEW_INTERVAL_MS 1000
#define STOP_TIMEOUT_MS 1000

enum zap_part { ZAP_VERSION, ZAP_ID, ZAP_DOMAIN, ZAP_ADDRESS, ZAP_IDENTITY, ZAP_MECHANISM, ZAP_KEY, ZAP_PARTS };

struct zap_request {
    char parts[ZAP_PARTS][256]; /* each ends in a zero */
    int key_bytes;
};

static bool receive_request(void *socket, struct zap_request *request)
{
    int more = 1;
    for (int part = 0; more; part++) {
        char surplus[sizeof *request->parts];
        const int size =
            zmq_recv(socket, part < ZAP_PARTS ? request->parts[part] : surplus, sizeof surplus - 1, ZMQ_DONTWAIT);
        if (size < 0)
            return false;
        if (part == ZAP_KEY)
            request->key_bytes = size;
        zmq_getsockopt(socket, ZMQ_RCVMORE, &more, &(size_t){ sizeof more });
    }
    return true;
}

static bool is_listed(const struct access *access, const char *key)
{
    struct pd_key_search search;
    return pd_key_folder_search(&search, access->folder, key, NULL) == PD_OK && search.match_count;
}

/* ZeroMQ does not say which connection has which key, so all are cut, and those that are still listed come back. */
static void review_admitted(struct access *access)
{
    int listed_count = 0;
    while (listed_count < access->admitted_count && is_listed(access, access->admitted[listed_count]))
        listed_count++;
    access->review_due_ns = pd_deadline_ns(REVIEW_INTERVAL_MS);
    if (listed_count == access->admitted_count)
        return;
    connections_cut_keyed();
    access->admitted_count = 0;
    log_line(LOG_WARNING, "the key \"%s\" has been withdrawn, so every TCP client must connect again",
             access->admitted[listed_count]);
}

/* No more keys can be listed than there is room for, so a review makes room. */
static void note_admitted(struct access *access, const char key[PD_KEY_LETTERS + 1])
{
    for (int i = 0; i < access->admitted_count; i++)
        if (strcmp(access->admitted[i], key) == 0)
            return;
    if (access->admitted_count == PD_MAX_ALLOWED_KEYS)
        review_admitted(access);
    if (access->admitted_count < PD_MAX_ALLOWED_KEYS)
        memcpy(access->admitted[access->admitted_count++], key, PD_KEY_LETTERS + 1);
}

static enum pd_status judge(struct access *access, const struct zap_request *request, struct pd_error *why)
{
    const char *address = request->parts[ZAP_ADDRESS];
    if (strcmp(request->parts[ZAP_MECHANISM], "CURVE") != 0 || request->key_bytes != PD_KEY_BYTES)
        return pd_fail(why, PD_ERR_INPUT, "%s has no key", address);
    char key[PD_KEY_LETTERS + 1];
    zmq_z85_encode(key, (const uint8_t *)request->parts[ZAP_KEY], PD_KEY_BYTES);
    struct pd_key_search search;
    PD_TRY(pd_key_folder_search(&search, access->folder, key, why));
    if (search.match_count) {
        note_admitted(access, key);
        return PD_OK;
    }
    return pd_fail(why, PD_ERR_INPUT, "%s has the key \"%s\", which is not in %s%s%s", address, key, access->folder,
                   search.flaw.status ? "; passed over " : "", search.flaw.message);
}

static enum pd_status answer(struct access *access, const struct zap_request *request, struct pd_error *err)
{
    const bool admitted = judge(access, request, &access->last_refusal) == PD_OK;
    access->refusal_count += !admitted;
    /* The version, the request's id, the status, its text, a user id and metadata. */
    const char *const reply[] = { "1.0", request->parts[ZAP_ID], admitted ? "200" : "400", "", "", "" };
    const size_t count = sizeof reply / sizeof *reply;
    for (size_t i = 0; i < count; i++)
        if (zmq_send(access->requests, reply[i], strlen(reply[i]), i + 1 < count ? ZMQ_SNDMORE : 0) < 0)
            return pd_socket_fail(err, "answer a handshake");
    return PD_OK;
}

static void log_refusals(struct access *access)
{
    if (!access->refusal_count)
        return;
    log_line(LOG_WARNING, "refused %d connection%s: %s", access->refusal_count,
             access->refusal_count == 1 ? "" : "s; the last", access->last_refusal.message);
    access->refusal_count = 0;
    access->log_due_ns = pd_deadline_ns(LOG_INTERVAL_MS);
}

static enum pd_status step(void *state, struct pd_error *err)
{
    struct access *access = state;
    zmq_pollitem_t items[] = { { .socket = access->requests, .events = ZMQ_POLLIN },
                               { .fd = access->worker.wake_fd, .events = ZMQ_POLLIN } };
    const enum pd_status status = pd_socket_poll(items, 2, access->review_due_ns, err);
    if (status != PD_OK && status != PD_ERR_TIMEOUT)
        return status;
    worker_clear_wake(&access->worker);
    struct zap_request request = { 0 };
    if (receive_request(access->requests, &request))
        PD_TRY(answer(access, &request, err));
    if (pd_monotonic_ns() >= access->log_due_ns)
        log_refusals(access);
    if (pd_monotonic_ns() >= access->review_due_ns)
        review_admitted(access);
    return PD_OK;
}

static enum pd_status log_allowed_keys(const char *folder, struct pd_error *err)
{
    struct pd_key_search search;
    PD_TRY(pd_key_folder_search(&search, folder, NULL, err));
    if (search.flaw.status)
        log_line(LOG_WARNING, "passed over %s", search.flaw.message);
    if (search.key_count)
        log_line(LOG_INFO, "TCP admits the keys in %s, now %d", folder, search.key_count);
    else
        log_line(LOG_WARNING, "TCP admits no one until %s has a client's NAME%s", folder, PD_PUBLIC_KEY_SUFFIX);
    return PD_OK;
}

enum pd_status access_start(struct access *access, void *context, const struct pd_config *config,
                            const struct endpoints *endpoints, struct pd_error *err)
{
    if (!config->sockets.key_path[0]) {
        for (int role = 0; role < ENDPOINT_ROLES; role++)
            if (!pd_endpoint_is_local(endpoints->of[role]))
                log_line(LOG_WARNING, "%s is open to the network, with no authentication", endpoints->of[role]);
        return PD_OK;
    }
    memcpy(access->folder, config->sockets.allowed_keys_path, sizeof access->folder);
    PD_TRY(log_allowed_keys(access->folder, err));
    PD_TRY(pd_socket_open(&access->requests, context, ZMQ_REP, NULL, err));
    if (zmq_bind(access->requests, ZAP_ENDPOINT) != 0)
        return pd_socket_fail(err, "start checking keys");
    PD_TRY(worker_init(&access->worker, step, access, err));
    return worker_start(&access->worker, "access", err);
}

void access_stop(struct access *access)
{
    /* The context cannot end while the socket is open, so there is nothing to gain by giving up. */
    while (!worker_stop(&access->worker, STOP_TIMEOUT_MS))
        continue;
    log_refusals(access);
    pd_socket_close(&access->requests);
    worker_release(&access->worker);
}
