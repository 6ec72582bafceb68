/* Sends results and heartbeats, and lends their socket to the main thread during a long solve. */
#include "daemon/publisher.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

#include "phasediv/clock.h"
#include "proto/client/socket.h"
#include "proto/wire/wire.h"

#define HELD 0
#define BORROWED (-1)
#define LONG_SOLVE_NS 20000000

void publisher_adopt(struct publisher *publisher, const struct pd_config *config, uint32_t generation)
{
    struct pd_heartbeat_message *heartbeat = &publisher->heartbeat.heartbeat;
    heartbeat->config_generation = generation;
    heartbeat->interval_ms = (uint32_t)config->heartbeat_ms;
    heartbeat->image_rate_hz = (float)config->image_rate_hz;
    heartbeat->preview_rate_hz = (float)config->preview.rate_hz;
    atomic_store(&publisher->interval_ms, config->heartbeat_ms);
    publisher_request_heartbeat(publisher);
}

void publisher_request_heartbeat(struct publisher *publisher)
{
    atomic_store(&publisher->heartbeat_due_ns, 0);
}

enum pd_status publisher_init(struct publisher *publisher, const char *backend, struct counters *counters,
                              struct pd_error *err)
{
    publisher->counters = counters;
    publisher->heartbeat.type = PD_MESSAGE_HEARTBEAT;
    struct pd_heartbeat_message *heartbeat = &publisher->heartbeat.heartbeat;
    *heartbeat = (struct pd_heartbeat_message){ .started_ns = pd_monotonic_ns(), .clock = PD_CLOCK_MONOTONIC };
    snprintf(heartbeat->backend, sizeof heartbeat->backend, "%s", backend);
    if (getrandom(&heartbeat->run_id, sizeof heartbeat->run_id, 0) != sizeof heartbeat->run_id)
        return pd_fail(err, PD_ERR_SYSTEM, "cannot draw a run id: %s", strerror(errno));
    return PD_OK;
}

enum pd_status publisher_open_lane(struct publisher *publisher, struct pd_lane *lane, int output_count,
                                   struct pd_error *err)
{
    /* A measured reference gives a config without an output one value a mode. */
    publisher->output_room = output_count > PD_MAX_MODE ? output_count : PD_MAX_MODE;
    return pd_lane_writer_open(&publisher->writer, lane, publisher->output_room, err);
}

enum pd_status publisher_bind(struct publisher *publisher, void *context, const char *endpoint, struct pd_error *err)
{
    /* Verbose, so that each new subscriber is seen, and greeted. The linger lets the last heartbeat out. */
    static const struct pd_socket_option options[] = {
        { ZMQ_XPUB_VERBOSE, 1 },
        { ZMQ_MAXMSGSIZE, PD_MAX_SUBSCRIPTION_BYTES },
        { ZMQ_LINGER, 100 },
        { 0 },
    };
    PD_TRY(pd_socket_open(&publisher->socket, context, ZMQ_XPUB, options, err));
    return pd_socket_bind(publisher->socket, endpoint, err);
}

void publisher_close(struct publisher *publisher)
{
    pd_socket_close(&publisher->socket);
}

enum pd_status publisher_send(struct publisher *publisher, const struct pd_message *message, struct pd_error *err)
{
    if (!publisher->socket)
        return pd_lane_writer_publish(&publisher->writer, message, err);
    uint8_t bytes[PD_WIRE_RESULT_BYTES(PD_MAX_OUTPUTS)];
    size_t size = 0;
    PD_TRY(pd_message_encode(message, bytes, sizeof bytes, &size, err));
    return zmq_send(publisher->socket, bytes, size, ZMQ_DONTWAIT) < 0 ? pd_socket_fail(err, "publish") : PD_OK;
}

static enum pd_status send_heartbeat(struct publisher *publisher, enum pd_daemon_state state, struct pd_error *err)
{
    struct pd_heartbeat_message *heartbeat = &publisher->heartbeat.heartbeat;
    heartbeat->publication_ns = pd_monotonic_ns();
    heartbeat->last_receipt_ns = atomic_load(&publisher->counters->last_receipt_ns);
    heartbeat->state = (uint8_t)state;
    heartbeat->lock = (uint8_t)atomic_load(&publisher->counters->lock);
    heartbeat->images_wanted = atomic_load(&publisher->counters->images_wanted);
    heartbeat->previews_wanted = atomic_load(&publisher->counters->previews_wanted);
    counters_read(publisher->counters, heartbeat->counters);
    atomic_store(&publisher->heartbeat_due_ns, heartbeat->publication_ns + (int64_t)heartbeat->interval_ms * 1000000);
    return publisher_send(publisher, &publisher->heartbeat, err);
}

static bool has_new_subscriber(struct publisher *publisher)
{
    if (!publisher->socket)
        return pd_lane_writer_has_new_reader(&publisher->writer);
    bool subscribed = false;
    uint8_t event = 0;
    while (zmq_recv(publisher->socket, &event, sizeof event, ZMQ_DONTWAIT) >= 0)
        subscribed |= event == 1;
    return subscribed;
}

enum pd_status publisher_send_due_heartbeat(struct publisher *publisher, int64_t now_ns, struct pd_error *err)
{
    const struct pd_heartbeat_message *last = &publisher->heartbeat.heartbeat;
    const bool has_changed = atomic_load(&publisher->counters->images_wanted) != last->images_wanted ||
                             atomic_load(&publisher->counters->previews_wanted) != last->previews_wanted;
    if (!has_new_subscriber(publisher) && !has_changed && now_ns < atomic_load(&publisher->heartbeat_due_ns))
        return PD_OK;
    return send_heartbeat(publisher, counters_state(publisher->counters, now_ns), err);
}

void publisher_lend(struct publisher *publisher, int64_t now_ns)
{
    atomic_store_explicit(&publisher->lent_ns, now_ns, memory_order_release);
}

/* Sleeps rather than spins, since the borrower may need this very core to finish. */
void publisher_reclaim(struct publisher *publisher)
{
    for (;;) {
        int64_t lent_ns = atomic_load(&publisher->lent_ns);
        if (lent_ns != BORROWED && atomic_compare_exchange_strong(&publisher->lent_ns, &lent_ns, HELD))
            return;
        nanosleep(&(struct timespec){ .tv_nsec = 1000 }, NULL);
    }
}

bool publisher_is_long_lent(const struct publisher *publisher)
{
    const int64_t lent_ns = atomic_load(&publisher->lent_ns);
    return lent_ns != HELD && pd_monotonic_ns() - lent_ns >= LONG_SOLVE_NS;
}

/* The time at which the socket was lent, or HELD if it cannot be had. */
static int64_t borrow(struct publisher *publisher)
{
    int64_t lent_ns = atomic_load(&publisher->lent_ns);
    if (lent_ns == HELD || pd_monotonic_ns() - lent_ns < LONG_SOLVE_NS)
        return HELD;
    return atomic_compare_exchange_strong(&publisher->lent_ns, &lent_ns, BORROWED) ? lent_ns : HELD;
}

enum pd_status publisher_cover_heartbeat(struct publisher *publisher, struct pd_error *err)
{
    const int64_t lent_ns = borrow(publisher);
    if (lent_ns == HELD)
        return PD_OK;
    const bool wanted = has_new_subscriber(publisher) || pd_monotonic_ns() >= atomic_load(&publisher->heartbeat_due_ns);
    const enum pd_daemon_state state = atomic_load(&publisher->counters->is_paused) ? PD_STATE_PAUSED : PD_STATE_BUSY;
    const enum pd_status status = wanted ? send_heartbeat(publisher, state, err) : PD_OK;
    atomic_store(&publisher->lent_ns, lent_ns);
    return status;
}

void publisher_announce_stop(struct publisher *publisher, bool sensing_ended)
{
    /* The socket is never given back, so no result can follow this. */
    if (sensing_ended || borrow(publisher) != HELD)
        send_heartbeat(publisher, PD_STATE_STOPPING, NULL);
}
