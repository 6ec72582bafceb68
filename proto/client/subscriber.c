/* The receiving half of the client. */

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "phasediv/clock.h"
#include "proto/client/connection.h"
#include "proto/client/socket.h"
#include "proto/shm/results.h"

/* The queue's length is set before the size of its messages is known. It holds a quarter of a second of coefficients
 * at 1 kHz, and no more than 1 GiB of the largest images. */
#define QUEUED_MESSAGES 256
#define RECONNECT_MS 20
#define SILENT_INTERVALS 3
#define MIN_SILENCE_NS 2000000000
#define POLLS_IN_MAX_AGE 4
#define MAX_POLL_PERIOD_MS 100

struct pd_subscriber {
    void *context, *socket;
    bool on_lane, shares_clock;
    bool is_cut_off; /* the socket is of no more use, and the next poll replaces it */
    struct pd_lane_reader reader;
    struct pd_handshakes handshakes;       /* over TCP */
    struct pd_remote_clocks daemon_clocks; /* likewise */
    enum pd_wait wait;
    char *endpoint;
    zmq_msg_t returned; /* holds the pixels of the message last returned */
    struct pd_heartbeat_message heartbeat;
    int64_t heard_ns; /* when the last message read was published */
    int64_t empty_ns; /* all that is waiting has come since */
    int64_t max_age_ns;
    bool gives_grace, accepts_replayed;
    float output_values[PD_MAX_OUTPUTS]; /* of the result last returned */
};

/* A new socket, since that alone empties every queue between here and the daemon. */
static enum pd_status subscribe(struct pd_subscriber *subscriber, struct pd_error *err)
{
    static const struct pd_socket_option options[] = {
        { ZMQ_RCVHWM, QUEUED_MESSAGES },
        { ZMQ_RECONNECT_IVL, RECONNECT_MS },
        { 0 },
    };
    pd_handshakes_close(&subscriber->handshakes);
    pd_socket_close(&subscriber->socket);
    subscriber->is_cut_off = true;
    subscriber->empty_ns = pd_monotonic_ns();
    PD_TRY(pd_socket_open(&subscriber->socket, subscriber->context, ZMQ_SUB, options, err));
    if (zmq_setsockopt(subscriber->socket, ZMQ_SUBSCRIBE, "", 0) != 0)
        return pd_socket_fail(err, "subscribe");
    if (pd_endpoint_is_tcp(subscriber->endpoint))
        PD_TRY(pd_handshakes_watch(&subscriber->handshakes, subscriber->context, subscriber->socket, err));
    PD_TRY(pd_socket_connect(subscriber->socket, subscriber->endpoint, err));
    subscriber->is_cut_off = false;
    return PD_OK;
}

static enum pd_status start(struct pd_subscriber *subscriber, const char *endpoint, struct pd_error *err)
{
    if (subscriber) {
        zmq_msg_init(&subscriber->returned);
        subscriber->endpoint = strdup(endpoint);
    }
    if (!subscriber || !subscriber->endpoint)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a subscriber");
    pd_subscriber_set_max_age(subscriber, PD_DEFAULT_MAX_AGE_MS);
    subscriber->gives_grace = true;
    subscriber->empty_ns = pd_monotonic_ns();
    subscriber->shares_clock = pd_endpoint_shares_clock(endpoint);
    subscriber->on_lane = pd_endpoint_lane(endpoint) != NULL;
    if (subscriber->on_lane) {
        PD_TRY(pd_endpoint_check(endpoint, err));
        return pd_lane_reader_open(&subscriber->reader, subscriber->endpoint, err);
    }
    PD_TRY(pd_context_open(&subscriber->context, err));
    return subscribe(subscriber, err);
}

enum pd_status pd_subscriber_open(struct pd_subscriber **subscriber, const char *endpoint, struct pd_error *err)
{
    *subscriber = calloc(1, sizeof **subscriber);
    const enum pd_status status = start(*subscriber, endpoint, err);
    if (status != PD_OK)
        pd_subscriber_close(subscriber);
    return status;
}

void pd_subscriber_close(struct pd_subscriber **subscriber)
{
    if (!*subscriber)
        return;
    pd_lane_reader_close(&(*subscriber)->reader);
    zmq_msg_close(&(*subscriber)->returned);
    pd_handshakes_close(&(*subscriber)->handshakes);
    pd_socket_close(&(*subscriber)->socket);
    pd_context_close(&(*subscriber)->context);
    free((*subscriber)->endpoint);
    free(*subscriber);
    *subscriber = NULL;
}

void pd_subscriber_set_wait(struct pd_subscriber *subscriber, enum pd_wait wait)
{
    subscriber->wait = wait;
}

void pd_subscriber_set_max_age(struct pd_subscriber *subscriber, int max_age_ms)
{
    subscriber->max_age_ns = max_age_ms < 0 ? INT64_MAX : (int64_t)max_age_ms * 1000000;
    subscriber->gives_grace = false;
}

void pd_subscriber_accept_replayed(struct pd_subscriber *subscriber, int accepts)
{
    subscriber->accepts_replayed = accepts;
}

static bool is_silent(const struct pd_heartbeat_message *heartbeat, int64_t heard_ns)
{
    const int64_t silence_ns = pd_monotonic_ns() - heard_ns;
    return silence_ns > MIN_SILENCE_NS && silence_ns > (int64_t)heartbeat->interval_ms * SILENT_INTERVALS * 1000000;
}

const struct pd_heartbeat_message *pd_subscriber_daemon(const struct pd_subscriber *subscriber)
{
    const struct pd_heartbeat_message *heartbeat = &subscriber->heartbeat;
    const bool is_gone = !heartbeat->state || heartbeat->state == PD_STATE_STOPPING;
    return is_gone || is_silent(heartbeat, subscriber->heard_ns) ? NULL : heartbeat;
}

const char *pd_subscriber_hint(const struct pd_subscriber *subscriber)
{
    return pd_handshakes_hint(&subscriber->handshakes, subscriber->endpoint);
}

static enum pd_status fetch(struct pd_subscriber *subscriber, bool recent_only, zmq_msg_t *part, const void **bytes,
                            size_t *size, struct pd_error *err)
{
    if (subscriber->on_lane) {
        const enum pd_status status = pd_lane_reader_take(&subscriber->reader, recent_only, size, err);
        if (!subscriber->reader.lane.header)
            subscriber->heartbeat.state = 0;
        *bytes = subscriber->reader.words;
        return status;
    }
    if (subscriber->is_cut_off)
        PD_TRY(subscribe(subscriber, err));
    if (zmq_msg_recv(part, subscriber->socket, ZMQ_DONTWAIT) < 0)
        return zmq_errno() == EAGAIN || zmq_errno() == EINTR ? PD_ERR_TIMEOUT : pd_socket_fail(err, "receive");
    *bytes = zmq_msg_data(part);
    *size = zmq_msg_size(part);
    return PD_OK;
}

/* On our own clock. `arrival_ns` stands in where the message does not prove an earlier time. */
static int64_t publication_ns(struct pd_subscriber *subscriber, const struct pd_message *message, int64_t arrival_ns,
                              int64_t now_ns)
{
    const struct pd_stamp *stamp =
        message->type == PD_MESSAGE_IMAGE ? &message->image.stamp : &message->coefficients.stamp;
    const bool is_heartbeat = message->type == PD_MESSAGE_HEARTBEAT;
    if (message->type == PD_MESSAGE_FRAMES ||
        (is_heartbeat ? message->heartbeat.clock : stamp->clock) != PD_CLOCK_MONOTONIC)
        return arrival_ns;
    const int64_t stated_ns = is_heartbeat ? message->heartbeat.publication_ns : stamp->publication_ns;
    if (subscriber->shares_clock)
        return stated_ns > 0 && stated_ns <= now_ns ? stated_ns : arrival_ns;
    const uint64_t run_id = is_heartbeat ? message->heartbeat.run_id : stamp->run_id;
    const int64_t local_ns = pd_remote_clock_local_ns(&subscriber->daemon_clocks, run_id, stated_ns, now_ns);
    return local_ns < arrival_ns ? local_ns : arrival_ns;
}

/* Takes one message that is already here, or gives PD_ERR_TIMEOUT. An unknown type is returned as type 0. Where its
 * time is unknown, a caller that wants only recent messages is given the earliest that it may have. */
static enum pd_status take(struct pd_subscriber *subscriber, bool recent_only, zmq_msg_t *part,
                           struct pd_message *message, struct pd_error *err)
{
    const void *bytes = NULL;
    size_t size = 0;
    const int64_t poll_ns = pd_monotonic_ns();
    const enum pd_status status = fetch(subscriber, recent_only, part, &bytes, &size, err);
    if (status == PD_ERR_TIMEOUT)
        subscriber->empty_ns = poll_ns;
    PD_TRY(status);
    enum pd_counter cause;
    struct pd_error why;
    if (pd_message_decode(bytes, size, message, &cause, &why) != PD_OK) {
        message->type = 0;
        if (cause != PD_COUNT_DROPPED_UNSUPPORTED)
            return pd_fail(err, PD_ERR_INPUT, "a message from %s cannot be read: %s", subscriber->endpoint,
                           why.message);
        return PD_OK;
    }
    const int64_t now_ns = pd_monotonic_ns();
    subscriber->heard_ns = publication_ns(subscriber, message, recent_only ? subscriber->empty_ns : now_ns, now_ns);
    if (message->type == PD_MESSAGE_HEARTBEAT)
        subscriber->heartbeat = message->heartbeat;
    return PD_OK;
}

/* Where they came, they may be unaligned, and the next message overwrites them. */
static void keep_output(struct pd_subscriber *subscriber, struct pd_message *message)
{
    struct pd_output *output = &message->coefficients.output;
    if (message->type == PD_MESSAGE_COEFFICIENTS && output->count)
        output->values = memcpy(subscriber->output_values, output->values, output->count * sizeof(float));
}

/* A refusal ends the wait. The next call tries again, as the key may have been listed by then. */
static enum pd_status await_over_tcp(struct pd_subscriber *subscriber, int64_t deadline_ns, struct pd_error *err)
{
    const enum pd_status status = pd_handshakes_await(&subscriber->handshakes, ZMQ_POLLIN, subscriber->wait,
                                                      deadline_ns, subscriber->endpoint, err);
    subscriber->is_cut_off = status == PD_ERR_CONFIG;
    return status;
}

static enum pd_status wait_for_message(struct pd_subscriber *subscriber, int64_t deadline_ns, struct pd_error *err)
{
    enum pd_status status = PD_ERR_TIMEOUT;
    if (subscriber->handshakes.events)
        status = await_over_tcp(subscriber, deadline_ns, err);
    else if (!subscriber->on_lane)
        status = pd_socket_await(subscriber->socket, subscriber->wait, deadline_ns, err);
    else if (pd_lane_reader_wait(&subscriber->reader, subscriber->wait, deadline_ns))
        status = PD_OK;
    if (status != PD_ERR_TIMEOUT)
        return status;
    const struct pd_heartbeat_message *daemon = pd_subscriber_daemon(subscriber);
    if (!daemon)
        return pd_fail(err, status, "nothing from %s, and no heartbeat%s", subscriber->endpoint,
                       pd_subscriber_hint(subscriber));
    return pd_fail(err, status, "nothing new from %s; the daemon's state is \"%s\"", subscriber->endpoint,
                   pd_daemon_state_name(daemon->state));
}

enum pd_status pd_subscriber_next(struct pd_subscriber *subscriber, int timeout_ms, struct pd_message *message,
                                  struct pd_error *err)
{
    const int64_t deadline_ns = pd_deadline_ns(timeout_ms);
    for (;;) {
        const enum pd_status status = take(subscriber, false, &subscriber->returned, message, err);
        if (status == PD_OK)
            keep_output(subscriber, message);
        if (status == PD_ERR_TIMEOUT)
            PD_TRY(wait_for_message(subscriber, deadline_ns, err));
        else if (status != PD_OK || message->type)
            return status;
    }
}

/* Empties the queue, keeping the last message of the type, whose time is *found_ns; that stays 0 for none. A full queue
 * keeps its oldest messages and loses the new ones, so nothing in it can be trusted to be recent. ZeroMQ frees room in
 * halves, so half a queue may be a full one. A lane loses its oldest instead. */
static enum pd_status drain(struct pd_subscriber *subscriber, enum pd_message_type type, zmq_msg_t *part,
                            struct pd_message *newest, int64_t *found_ns, struct pd_error *err)
{
    for (int taken = 0; taken < QUEUED_MESSAGES / 2; taken++) {
        struct pd_message message;
        message.type = 0;
        const enum pd_status status = take(subscriber, true, part, &message, err);
        if (status != PD_OK)
            return status == PD_ERR_TIMEOUT ? PD_OK : status;
        const bool is_replay = message.type == PD_MESSAGE_COEFFICIENTS && message.coefficients.stamp.replayed;
        if (message.type == type && (!is_replay || subscriber->accepts_replayed)) {
            /* A message with pixels is too long to lie inside a zmq_msg_t, so they stay where they are. */
            zmq_msg_move(&subscriber->returned, part);
            *newest = message;
            keep_output(subscriber, newest);
            *found_ns = subscriber->heard_ns;
        }
    }
    if (subscriber->on_lane)
        return PD_OK;
    *found_ns = 0;
    return subscribe(subscriber, err);
}

static bool is_recent(const struct pd_subscriber *subscriber, const struct pd_message *message, int64_t published_ns)
{
    if (message->type == PD_MESSAGE_HEARTBEAT)
        return !is_silent(&message->heartbeat, published_ns);
    int64_t age_ns = pd_monotonic_ns() - published_ns;
    if (message->type == PD_MESSAGE_COEFFICIENTS)
        age_ns += pd_age_at_publication_ns(&message->coefficients) -
                  (subscriber->gives_grace ? 1000 * (int64_t)message->coefficients.grace_us : 0);
    return age_ns <= subscriber->max_age_ns;
}

/* What ends a wait may be old by the time that this thread runs again, so without a shared clock its age counts from
 * the poll before the wait. Short waits keep that error to a share of the limit. */
static enum pd_status wait_for_next_poll(struct pd_subscriber *subscriber, int64_t deadline_ns, struct pd_error *err)
{
    /* In whole milliseconds, as a socket's waits are. */
    const int64_t share_ms = subscriber->max_age_ns / 1000000 / POLLS_IN_MAX_AGE;
    const int period_ms = share_ms > MAX_POLL_PERIOD_MS ? MAX_POLL_PERIOD_MS : (int)share_ms;
    const int64_t poll_ns = pd_deadline_ns(period_ms ? period_ms : 1);
    if (subscriber->shares_clock || deadline_ns <= poll_ns)
        return wait_for_message(subscriber, deadline_ns, err);
    const enum pd_status status = wait_for_message(subscriber, poll_ns, err);
    /* A timeout before its time is a signal's. */
    return status == PD_ERR_TIMEOUT && pd_monotonic_ns() >= poll_ns ? PD_OK : status;
}

enum pd_status pd_subscriber_newest(struct pd_subscriber *subscriber, enum pd_message_type type, int timeout_ms,
                                    struct pd_message *message, struct pd_error *err)
{
    const int64_t deadline_ns = pd_deadline_ns(timeout_ms);
    for (;;) {
        int64_t found_ns = 0;
        zmq_msg_t part;
        zmq_msg_init(&part);
        const enum pd_status status = drain(subscriber, type, &part, message, &found_ns, err);
        zmq_msg_close(&part);
        if (status != PD_OK || (found_ns && is_recent(subscriber, message, found_ns)))
            return status;
        PD_TRY(wait_for_next_poll(subscriber, deadline_ns, err));
    }
}
