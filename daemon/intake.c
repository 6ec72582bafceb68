/* Drains the frame socket or lane: decodes, checks and timestamps each message, and hands it to pairing. */
#include "daemon/intake.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "daemon/age.h"
#include "lib/pipeline/pairing/matcher.h"
#include "phasediv/clock.h"
#include "proto/client/socket.h"
#include "proto/wire/wire.h"

#define MIN_QUEUE_DEPTH 16
#define MAX_QUEUE_DEPTH 4096
#define MONITOR_ENDPOINT "inproc://frame-senders"

static const char paused[] = "the daemon is paused; `phasediv ctl resume` ends that";

/* ZeroMQ refuses a message over its own limit before taking memory for it, but silently, by closing the connection.
 * That limit is therefore well above ours, under which a message is counted and its sender keeps the connection. */
static int64_t disconnecting_bytes(const struct pd_config *config)
{
    const int64_t min_bytes = INTAKE_MIN_DISCONNECTING_BYTES, scaled = 4 * (int64_t)config->max_message_bytes;
    return scaled > min_bytes ? scaled : min_bytes;
}

static void count_messages(void *counters, enum pd_counter counter, uint64_t count, const char *reason)
{
    counters_add(counters, counter, reason ? count - 1 : count);
    if (reason)
        counters_add_logged(counters, counter, reason);
}

static enum pd_status begin(struct intake *intake, const struct pd_lane *lane, const struct pd_config *config,
                            struct counters *counters, struct pd_error *err)
{
    intake->config = config;
    intake->counters = counters;
    arrival_estimator_emptied(&intake->arrivals, pd_monotonic_ns());
    intake->wait = pd_config_spins(config) ? PD_WAIT_SPIN : PD_WAIT_BLOCK;
    intake->disconnecting_bytes = disconnecting_bytes(config);
    int spare = INTAKE_SPARE_BUFFERS;
    pixel_buffer_init_spare(&intake->newest.buffer, spare++);
    for (struct source *source = intake->sources; source < intake->sources + INTAKE_SOURCES; source++) {
        source->context = (struct pairing_context){ .count = count_messages, .listener = counters, .lane = lane };
        pixel_buffer_init_spare(&source->context.unpaired, spare++);
        pixel_buffer_init_spare(&source->context.sum, spare++);
        PD_TRY(pairing_create(&source->pairing, config, err));
    }
    return PD_OK;
}

static void abandon(struct source *source, const char *reason)
{
    pairing_abandon(source->pairing, &source->context, PD_COUNT_DROPPED_UNPAIRED, reason);
}

/* Whatever it was, it may have told of a move. */
static void drop_unread(struct intake *intake, enum pd_counter cause, const char *reason)
{
    counters_add_logged(intake->counters, cause, reason);
    for (struct source *source = intake->sources; source < intake->sources + INTAKE_SOURCES; source++)
        abandon(source, "a message could not be read, and the mirror may have moved");
}

static int larger(int a, int b)
{
    return a > b ? a : b;
}

/* The least that a camera's frames can have. A dark, flat or map that is larger than the region of interest has their
 * size. */
static int longer_side_px(const struct pd_settings *settings, int c)
{
    const struct pd_channel *channel = &settings->channels[c];
    const struct pd_image maps[] = { channel->dark, channel->flat, channel->bad_pixels };
    int side_px = larger(channel->origin_x_px + pd_cut_width_px(settings, c),
                         channel->origin_y_px + pd_cut_height_px(settings, c));
    for (size_t i = 0; i < sizeof maps / sizeof *maps; i++)
        side_px = larger(side_px, larger(maps[i].width_px, maps[i].height_px));
    return side_px;
}

static size_t slot_bytes_for(const struct pd_config *config)
{
    int side_px = config->shm_frame_px;
    const int count = pd_camera_channels(&config->settings);
    for (int c = 0; c < count; c++)
        side_px = larger(side_px, longer_side_px(&config->settings, c));
    const size_t wanted = pd_lane_pair_bytes(count, side_px), max_bytes = (size_t)config->max_message_bytes;
    return wanted < max_bytes ? wanted : max_bytes;
}

enum pd_status intake_open_lane(struct intake *intake, struct pd_lane *lane, const struct pd_config *config,
                                struct counters *counters, struct pd_error *err)
{
    PD_TRY(begin(intake, lane, config, counters, err));
    intake->shares_clock = true;
    return pd_lane_receiver_open(&intake->receiver, lane, INTAKE_SPARE_BUFFERS + 1 + INTAKE_SOURCES * PAIRING_BUFFERS,
                                 slot_bytes_for(config), pd_config_basis(config), config->settings.last_mode, err);
}

enum pd_status intake_check_config(const struct intake *intake, const struct pd_config *config, struct pd_error *err)
{
    const struct pd_lane *lane = intake->receiver.lane;
    if (lane && slot_bytes_for(config) > pd_lane_capacity(lane))
        return pd_fail(err, PD_ERR_CONFIG,
                       "these frames need %zu bytes, and a slot of %s has %zu; that needs a restart, unless "
                       "sockets.shm_frame_px has made room",
                       slot_bytes_for(config), lane->endpoint, pd_lane_capacity(lane));
    if (lane && config->settings.last_mode > pd_lane_last_mode(lane))
        return pd_fail(err, PD_ERR_CONFIG, "a slot of %s carries mirror changes only to mode %d; more need a restart",
                       lane->endpoint, pd_lane_last_mode(lane));
    return PD_OK;
}

void intake_adopt(struct intake *intake, const struct pd_config *config, struct pairing *pairings[INTAKE_SOURCES])
{
    for (int s = 0; s < INTAKE_SOURCES; s++) {
        struct source *source = &intake->sources[s];
        struct pairing *former = source->pairing;
        abandon(source, "the config was reloaded");
        pairing_inherit(pairings[s], former);
        source->pairing = pairings[s];
        pairings[s] = former;
        if (pd_config_basis(config) != pd_config_basis(intake->config)) { /* changes in the old one mean nothing now */
            source->context.moves = (struct mirror_moves){ .has_gap = true };
            intake_clear_mirror_change(source);
        }
        struct pd_mirror_change *change = &source->mirror_change;
        if (change->count) {
            change->count = config->settings.last_mode - PD_FIRST_MODE + 1;
            memset(change->nm + change->count, 0, (size_t)(PD_MAX_MODE - change->count) * sizeof *change->nm);
        }
    }
    if (intake->receiver.lane)
        atomic_store(&intake->receiver.lane->header->basis, pd_config_basis(config));
    intake->config = config;
}

enum pd_status intake_open(struct intake *intake, void *context, const char *endpoint, const struct pd_config *config,
                           struct counters *counters, struct pd_error *err)
{
    const int area_px = config->settings.frame_px * pd_frame_height_px(&config->settings);
    const int depth = INTAKE_QUEUE_BYTES / (pd_camera_channels(&config->settings) * area_px * (int)sizeof(float));
    intake->queue_depth = depth < MIN_QUEUE_DEPTH ? MIN_QUEUE_DEPTH : depth > MAX_QUEUE_DEPTH ? MAX_QUEUE_DEPTH : depth;
    PD_TRY(begin(intake, NULL, config, counters, err));
    intake->shares_clock = pd_endpoint_shares_clock(endpoint);

    const struct pd_socket_option options[] = {
        { ZMQ_RCVHWM, intake->queue_depth },
        { ZMQ_MAXMSGSIZE, intake->disconnecting_bytes },
        { 0 },
    };
    /* A full monitor would block ZeroMQ's own thread. */
    static const struct pd_socket_option unbounded[] = { { ZMQ_RCVHWM, 0 }, { 0 } };
    PD_TRY(pd_socket_open(&intake->socket, context, ZMQ_PULL, options, err));
    PD_TRY(pd_socket_open(&intake->monitor, context, ZMQ_PAIR, unbounded, err));
    if (zmq_socket_monitor(intake->socket, MONITOR_ENDPOINT, ZMQ_EVENT_DISCONNECTED) != 0 ||
        zmq_connect(intake->monitor, MONITOR_ENDPOINT) != 0)
        return pd_socket_fail(err, "monitor the frame socket");
    return pd_socket_bind(intake->socket, endpoint, err);
}

void intake_close(struct intake *intake)
{
    for (struct source *source = intake->sources; source < intake->sources + INTAKE_SOURCES; source++) {
        if (source->pairing)
            abandon(source, "the daemon is stopping");
        pairing_destroy(&source->pairing);
    }
    if (intake->socket) {
        zmq_socket_monitor(intake->socket, NULL, 0);
        zmq_msg_close(&intake->newest.buffer.bytes);
    }
    pd_socket_close(&intake->monitor);
    pd_socket_close(&intake->socket);
}

/* A camera takes its lock before it counts itself, so reading in the other order never finds one too many gone. */
static void count_lane_disconnects(struct intake *intake)
{
    const struct pd_lane *lane = intake->receiver.lane;
    const uint32_t joins = atomic_load(&lane->header->joins);
    const uint32_t departed = joins - (joins && pd_lane_has_other(lane, PD_LANE_CAMERA));
    if (departed <= intake->lane_disconnects)
        return;
    counters_add(intake->counters, PD_COUNT_DISCONNECTS, departed - intake->lane_disconnects - 1);
    counters_add_logged(intake->counters, PD_COUNT_DISCONNECTS, "a camera left the lane");
    intake->lane_disconnects = departed;
}

void intake_count_disconnects(struct intake *intake)
{
    if (!intake->socket) {
        count_lane_disconnects(intake);
        return;
    }
    char reason[128];
    snprintf(reason, sizeof reason, "a sender left, or was cut off, as for a message of over %" PRId64 " bytes",
             intake->disconnecting_bytes);
    zmq_msg_t part;
    zmq_msg_init(&part);
    while (zmq_msg_recv(&part, intake->monitor, ZMQ_DONTWAIT) >= 0)
        if (!zmq_msg_more(&part))
            counters_add_logged(intake->counters, PD_COUNT_DISCONNECTS, reason);
    zmq_msg_close(&part);
}

void intake_clear_mirror_change(struct source *source)
{
    memset(source->mirror_change.nm, 0, (size_t)source->mirror_change.count * sizeof(float));
    source->mirror_change.count = 0;
    source->mirror_change.has_gap = false;
}

void intake_release(struct intake *intake)
{
    pixel_buffer_empty(&intake->newest.buffer);
}

/* Only when a pair is made, so that a change which comes after it is kept for the next. */
static void collect_mirror_moves(struct source *source, const struct pd_config *config)
{
    struct mirror_moves *moves = &source->context.moves;
    source->mirror_change.has_gap |= moves->has_gap;
    moves->has_gap = false;
    if (!moves->count)
        return;
    source->mirror_change.count = config->settings.last_mode - PD_FIRST_MODE + 1;
    for (int i = 0; i < source->mirror_change.count; i++)
        source->mirror_change.nm[i] += moves->nm[i];
    memset(moves->nm, 0, (size_t)moves->count * sizeof *moves->nm);
    moves->count = 0;
    moves->has_moved = false;
}

/* A counter that stands still or goes back is a camera that does not count, or that has restarted. */
static void count_gap(struct intake *intake, struct source *source, const struct pd_frames_message *frames)
{
    const struct pd_config_pairing *rules = &intake->config->pairing;
    if (frames->first_channel != 0 && rules->mode != PD_PAIRING_ALTERNATE)
        return;
    const uint64_t counter = frames->notes.exposures[0].counter;
    const uint64_t advance = source->has_counter ? counter_advance(rules, source->last_counter, counter) : 0;
    if (advance > 1)
        counters_add(intake->counters, PD_COUNT_MISSED, advance - 1);
    source->last_counter = counter;
    source->has_counter = true;
}

/* On failure, here and below, *cause is the counter that the message belongs to. */
static enum pd_status decode(const struct intake *intake, const void *bytes, size_t size, struct pd_message *message,
                             enum pd_counter *cause, struct pd_error *why)
{
    *cause = PD_COUNT_DROPPED_OVERSIZE;
    if (size > (size_t)intake->config->max_message_bytes) {
        pd_fail(why, PD_ERR_INPUT, "%zu bytes; service.max_message_bytes is %d", size,
                intake->config->max_message_bytes);
        return PD_ERR_INPUT;
    }
    PD_TRY(pd_message_decode(bytes, size, message, cause, why));
    *cause = PD_COUNT_DROPPED_UNSUPPORTED;
    if (message->type != PD_MESSAGE_FRAMES)
        return pd_fail(why, PD_ERR_INPUT, "message type %d; expected frames, type %d", (int)message->type,
                       PD_MESSAGE_FRAMES);
    return PD_OK;
}

/* `has_pair`: `newest` is yet to be answered. */
static enum pd_status admit(struct intake *intake, struct source *source, const struct pd_frames_message *frames,
                            bool has_pair, enum pd_counter *cause, struct pd_error *why)
{
    *cause = PD_COUNT_DROPPED_REPLAYED;
    if (frames->notes.replayed && !intake->config->accepts_replayed)
        return pd_fail(why, PD_ERR_INPUT, "replayed frames, and service.accept_replayed is false");
    *cause = PD_COUNT_DROPPED_UNSUPPORTED;
    if (pd_wire_check_mirror_change(&frames->notes.mirror_change, pd_config_basis(intake->config), why) != PD_OK) {
        abandon(source, "the mirror moved, by a change that cannot be applied");
        return PD_ERR_INPUT;
    }
    count_gap(intake, source, frames);
    const bool is_paused = atomic_load(&intake->counters->is_paused);
    if (!is_paused && !(frames->notes.replayed && has_pair && !intake->newest.notes.replayed))
        return PD_OK;
    *cause = is_paused ? PD_COUNT_DROPPED_PAUSED : PD_COUNT_SKIPPED;
    pd_fail(why, PD_ERR_INPUT, "%s", is_paused ? paused : "replayed frames gave way to a live pair");
    pairing_abandon(source->pairing, &source->context, *cause, why->message);
    mirror_moves_add(&source->context.moves, &frames->notes.mirror_change);
    return PD_ERR_INPUT;
}

static void timestamp_delivery(struct intake *intake, struct delivery *delivery)
{
    const int64_t sent_ns = delivery->frames->sent_ns, receipt_ns = delivery->receipt_ns;
    const bool is_dated = intake->shares_clock && sent_ns > 0 && sent_ns <= receipt_ns;
    const int64_t since_ns = is_dated ? sent_ns : arrival_estimator_earliest_ns(&intake->arrivals, receipt_ns);
    delivery->waiting_since_ns = since_ns < receipt_ns ? since_ns : receipt_ns;
    if (!intake->shares_clock) {
        const int64_t local_ns =
            pd_remote_clock_local_ns(&intake->sender_clocks, delivery->frames->sender_id, sent_ns, receipt_ns);
        delivery->held_up_ns = local_ns < delivery->waiting_since_ns ? delivery->waiting_since_ns - local_ns : 0;
    }
    delivery->readout_ns =
        age_readout_ns(delivery->frames, intake->shares_clock, delivery->waiting_since_ns - delivery->held_up_ns);
}

/* True if the message has completed a pair, which is now the newest. */
static bool judge(struct intake *intake, const void *bytes, size_t size, struct pixel_buffer *buffer,
                  int64_t receipt_ns, bool has_pair)
{
    struct pd_message message;
    enum pd_counter cause;
    struct pd_error why;
    if (decode(intake, bytes, size, &message, &cause, &why) != PD_OK) {
        drop_unread(intake, cause, why.message);
        return false;
    }
    struct source *source = &intake->sources[message.frames.notes.replayed != 0];
    if (admit(intake, source, &message.frames, has_pair, &cause, &why) != PD_OK) {
        counters_add_logged(intake->counters, cause, why.message);
        return false;
    }
    struct delivery delivery = { .frames = &message.frames, .buffer = buffer, .receipt_ns = receipt_ns };
    timestamp_delivery(intake, &delivery);
    if (!pairing_take(source->pairing, &source->context, &delivery, &intake->newest))
        return false;
    collect_mirror_moves(source, intake->config);
    return true;
}

/* They arrived, so they are no gap. But only their camera knows whether they told of more than their mirror changes. */
static void note_overtaken(struct source *source, const struct pd_lane_delivery *delivery)
{
    source->last_counter += delivery->overtaken_count;
    source->context.overtaken_count += delivery->overtaken_count;
    pairing_drop_frames(source->pairing, &source->context, PD_COUNT_DROPPED_UNPAIRED,
                        "its partner was overtaken on the lane, which keeps only the newest message");
    if (!delivery->was_steady)
        abandon(source, "a message that was overtaken on the lane was settling, or may have been");
    mirror_moves_add(&source->context.moves, &delivery->overtaken_change);
}

/* The thread may be held up anywhere, while the camera goes on. So the lane is known to be empty only up to a time read
 * before the taking, and the message to have come only by one read after it. */
static bool take_from_lane(struct intake *intake)
{
    const int64_t poll_ns = pd_monotonic_ns();
    struct pd_lane_delivery delivery;
    struct pd_error why;
    enum pd_status status = pd_lane_receiver_take(&intake->receiver, &intake->newest.buffer.slot, &delivery, &why);
    if (status == PD_OK && !delivery.bytes)
        return false;
    const int64_t receipt_ns = pd_monotonic_ns();
    counters_add(intake->counters, PD_COUNT_RECEIVED, 1 + (uint64_t)delivery.overtaken_count);
    if (delivery.overtaken_count)
        counters_add(intake->counters, PD_COUNT_SKIPPED, delivery.overtaken_count);
    if (status == PD_OK)
        status = pd_wire_check_mirror_change(&delivery.overtaken_change, pd_config_basis(intake->config), &why);
    if (status != PD_OK)
        drop_unread(intake, PD_COUNT_DROPPED_MALFORMED, why.message);
    else if (delivery.overtaken_count)
        note_overtaken(&intake->sources[pd_wire_is_replayed(delivery.bytes, delivery.size)], &delivery);
    const bool found =
        status == PD_OK && judge(intake, delivery.bytes, delivery.size, &intake->newest.buffer, receipt_ns, false);
    arrival_estimator_emptied(&intake->arrivals, poll_ns);
    return found;
}

static void discard_parts(struct intake *intake, zmq_msg_t *bytes)
{
    int parts = 1;
    while (zmq_msg_more(bytes) && zmq_msg_recv(bytes, intake->socket, ZMQ_DONTWAIT) >= 0)
        parts++;
    char reason[128];
    snprintf(reason, sizeof reason, "a message in %d parts; send the header and the pixels as one", parts);
    drop_unread(intake, PD_COUNT_DROPPED_MULTIPART, reason);
}

static enum pd_status drain_socket(struct intake *intake, bool *found, struct pd_error *err)
{
    enum pd_status status = PD_OK;
    struct pixel_buffer buffer = { 0 };
    zmq_msg_t *bytes = &buffer.bytes;
    zmq_msg_init(bytes);
    int64_t receipt_ns = 0;
    /* Bounded, so that a flood cannot keep the daemon from answering. */
    for (int taken = 0; taken < 2 * intake->queue_depth; taken++) {
        if (zmq_msg_recv(bytes, intake->socket, ZMQ_DONTWAIT) < 0) {
            if (zmq_errno() != EAGAIN && zmq_errno() != EINTR)
                status = pd_socket_fail(err, "receive frames");
            else if (taken && zmq_errno() == EAGAIN)
                arrival_estimator_emptied(&intake->arrivals, receipt_ns);
            break;
        }
        receipt_ns = pd_monotonic_ns();
        counters_add(intake->counters, PD_COUNT_RECEIVED, 1);
        if (zmq_msg_more(bytes)) {
            discard_parts(intake, bytes);
        } else if (judge(intake, zmq_msg_data(bytes), zmq_msg_size(bytes), &buffer, receipt_ns, *found)) {
            counters_add(intake->counters, PD_COUNT_SKIPPED, *found);
            *found = true;
        }
    }
    zmq_msg_close(bytes);
    return status;
}

enum pd_status intake_drain(struct intake *intake, bool *found, struct pd_error *err)
{
    *found = !intake->socket && take_from_lane(intake);
    if (intake->socket)
        PD_TRY(drain_socket(intake, found, err));
    /* A pair is not kept waiting for this. */
    for (struct source *source = intake->sources; !*found && source < intake->sources + INTAKE_SOURCES; source++) {
        if (atomic_load(&intake->counters->is_paused))
            pairing_abandon(source->pairing, &source->context, PD_COUNT_DROPPED_PAUSED, paused);
        pairing_expire(source->pairing, &source->context, intake->arrivals.empty_ns);
    }
    return PD_OK;
}

/* No other thread stands between a lane and this one, so all time outside a wait may count as work, which spares a
 * system call. */
static void wait_on_lane(struct intake *intake, int64_t deadline_ns)
{
    const int64_t now_ns = pd_monotonic_ns();
    const bool is_empty = atomic_load(&intake->receiver.lane->header->news) == intake->receiver.news;
    arrival_estimator_observe(&intake->arrivals, (struct queue_poll){ now_ns, now_ns, deadline_ns, is_empty });
    pd_lane_wait(intake->receiver.lane, intake->receiver.news, intake->wait, deadline_ns);
}

enum pd_status intake_wait(struct intake *intake, int64_t deadline_ns, struct pd_error *err)
{
    if (!intake->socket) {
        wait_on_lane(intake, deadline_ns);
        return PD_OK;
    }
    struct queue_poll poll = { .at_ns = pd_monotonic_ns(), .worked_ns = thread_time_ns(), .due_ns = deadline_ns };
    enum pd_status status = pd_socket_await(intake->socket, PD_WAIT_BLOCK, 0, err);
    poll.is_empty = status == PD_ERR_TIMEOUT;
    arrival_estimator_observe(&intake->arrivals, poll);
    if (poll.is_empty)
        status = pd_socket_await(intake->socket, intake->wait, deadline_ns, err);
    return status == PD_ERR_TIMEOUT ? PD_OK : status;
}
