#include "daemon/phasedivd/intake.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "phasediv/clock.h"
#include "proto/socket.h"

/* A full queue loses its newest messages, so it is as deep as this much memory allows for float32 pairs. */
#define QUEUE_BYTES (256 << 20)
#define MIN_QUEUE_DEPTH 16
#define MAX_QUEUE_DEPTH 4096
#define MAX_MIRROR_CHANGE_NM 1e6F
#define MONITOR_ENDPOINT "inproc://frame-senders"

/* ZeroMQ refuses a message over its own limit before taking memory for it, but silently, by closing the connection.
 * That limit is therefore well above ours, under which a message is counted and its sender keeps the connection. */
static int64_t disconnecting_bytes(const struct pd_config *config)
{
    const int64_t least = 64 << 20, scaled = 4 * (int64_t)config->max_message_bytes;
    return scaled > least ? scaled : least;
}

enum pd_status intake_open(struct intake *intake, void *context, const char *endpoint, const struct pd_config *config,
                           struct tally *tally, struct pd_error *err)
{
    const int frame_px = config->settings.frame_px;
    const int depth = QUEUE_BYTES / (PD_CHANNELS * frame_px * frame_px * (int)sizeof(float));
    intake->queue_depth = depth < MIN_QUEUE_DEPTH ? MIN_QUEUE_DEPTH : depth > MAX_QUEUE_DEPTH ? MAX_QUEUE_DEPTH : depth;
    intake->config = config;
    intake->tally = tally;
    zmq_msg_init(&intake->newest.bytes);

    const struct pd_socket_option options[] = {
        { ZMQ_RCVHWM, intake->queue_depth },
        { ZMQ_MAXMSGSIZE, disconnecting_bytes(config) },
        { 0 },
    };
    /* A full monitor would block ZeroMQ's own thread. */
    static const struct pd_socket_option unbounded[] = { { ZMQ_RCVHWM, 0 }, { 0 } };
    PD_TRY(pd_socket_open(&intake->socket, context, ZMQ_PULL, options, err));
    PD_TRY(pd_socket_open(&intake->departures, context, ZMQ_PAIR, unbounded, err));
    if (zmq_socket_monitor(intake->socket, MONITOR_ENDPOINT, ZMQ_EVENT_DISCONNECTED) != 0 ||
        zmq_connect(intake->departures, MONITOR_ENDPOINT) != 0)
        return pd_socket_fail(err, "monitor the frame socket");
    return pd_socket_bind(intake->socket, endpoint, err);
}

void intake_close(struct intake *intake)
{
    if (intake->socket) {
        zmq_socket_monitor(intake->socket, NULL, 0);
        zmq_msg_close(&intake->newest.bytes);
    }
    pd_socket_close(&intake->departures);
    pd_socket_close(&intake->socket);
}

void intake_count_departures(struct intake *intake)
{
    char reason[128];
    snprintf(reason, sizeof reason, "a sender left, or was cut off for a message of over %" PRId64 " bytes",
             disconnecting_bytes(intake->config));
    zmq_msg_t part;
    zmq_msg_init(&part);
    while (zmq_msg_recv(&part, intake->departures, ZMQ_DONTWAIT) >= 0)
        if (!zmq_msg_more(&part))
            tally_note(intake->tally, PD_COUNT_DISCONNECTS, reason);
    zmq_msg_close(&part);
}

void intake_clear_mirror_change(struct intake *intake)
{
    memset(intake->mirror_change_nm, 0, (size_t)intake->mirror_change_count * sizeof(float));
    intake->mirror_change_count = 0;
}

static enum pd_status add_mirror_change(struct intake *intake, const struct pd_modes *change, struct pd_error *why)
{
    if (change->count && change->basis != PD_BASIS_NOLL)
        return pd_fail(why, PD_ERR_INPUT, "a mirror change in basis %d; expected %d", change->basis, PD_BASIS_NOLL);
    for (int i = 0; i < change->count; i++)
        if (fabsf(change->nm[i]) > MAX_MIRROR_CHANGE_NM)
            return pd_fail(why, PD_ERR_INPUT, "a mirror change of over %d nm in Z%d", (int)MAX_MIRROR_CHANGE_NM,
                           change->first_mode + i);
    const int last_mode = intake->config->settings.last_mode;
    for (int i = 0, noll = change->first_mode; i < change->count && noll <= last_mode; i++, noll++)
        if (noll >= PD_FIRST_MODE) {
            intake->mirror_change_nm[noll - PD_FIRST_MODE] += change->nm[i];
            intake->mirror_change_count = last_mode - PD_FIRST_MODE + 1;
        }
    return PD_OK;
}

/* A counter that stands still or goes back is a camera that does not count, or that has restarted. */
static void count_gap(struct intake *intake, uint64_t counter)
{
    if (intake->has_counter && counter > intake->last_counter)
        tally_add(intake->tally, PD_COUNT_MISSED, counter - intake->last_counter - 1);
    intake->last_counter = counter;
    intake->has_counter = true;
}

/* On failure, *cause is the counter that the message belongs to. */
static enum pd_status admit(struct intake *intake, zmq_msg_t *bytes, struct pd_message *message, enum pd_counter *cause,
                            struct pd_error *why)
{
    *cause = PD_COUNT_DROPPED_MULTIPART;
    if (zmq_msg_more(bytes)) {
        int parts = 1;
        while (zmq_msg_more(bytes) && zmq_msg_recv(bytes, intake->socket, ZMQ_DONTWAIT) >= 0)
            parts++;
        return pd_fail(why, PD_ERR_INPUT, "a message in %d parts; send the header and the pixels as one", parts);
    }
    *cause = PD_COUNT_DROPPED_OVERSIZE;
    if (zmq_msg_size(bytes) > (size_t)intake->config->max_message_bytes)
        return pd_fail(why, PD_ERR_INPUT, "%zu bytes; service.max_message_bytes is %d", zmq_msg_size(bytes),
                       intake->config->max_message_bytes);
    PD_TRY(pd_message_decode(zmq_msg_data(bytes), zmq_msg_size(bytes), message, cause, why));

    *cause = PD_COUNT_DROPPED_UNSUPPORTED;
    if (message->type != PD_MESSAGE_FRAMES)
        return pd_fail(why, PD_ERR_INPUT, "message type %d; expected frames, type %d", (int)message->type,
                       PD_MESSAGE_FRAMES);
    const struct pd_frames_message *frames = &message->frames;
    if (frames->channel_count != PD_CHANNELS)
        return pd_fail(why, PD_ERR_INPUT, "one channel; send both in one message");
    /* The mirror has moved even if these frames turn out to be of no use. */
    PD_TRY(add_mirror_change(intake, &frames->notes.mirror_change, why));
    count_gap(intake, frames->notes.exposures[0].counter);

    *cause = PD_COUNT_DROPPED_FRAME_SIZE;
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        PD_TRY(pd_settings_check_frame(&intake->config->settings, channel, &frames->frames[channel], why));
    return PD_OK;
}

static void judge(struct intake *intake, zmq_msg_t *bytes, bool *found)
{
    const int64_t receipt_ns = pd_monotonic_ns();
    struct pd_message message;
    enum pd_counter cause;
    struct pd_error why;
    tally_add(intake->tally, PD_COUNT_RECEIVED, 1);
    if (admit(intake, bytes, &message, &cause, &why) != PD_OK) {
        tally_note(intake->tally, cause, why.message);
        return;
    }
    if (*found)
        tally_add(intake->tally, PD_COUNT_SKIPPED, 1);
    *found = true;
    /* A message with pixels is too long to lie inside a zmq_msg_t, so they stay where they are. */
    zmq_msg_move(&intake->newest.bytes, bytes);
    memcpy(intake->newest.pair.frames, message.frames.frames, sizeof intake->newest.pair.frames);
    intake->newest.notes = message.frames.notes;
    intake->newest.receipt_ns = receipt_ns;
}

enum pd_status intake_drain(struct intake *intake, bool *found, struct pd_error *err)
{
    enum pd_status status = PD_OK;
    zmq_msg_t bytes;
    zmq_msg_init(&bytes);
    *found = false;
    /* Bounded, so that a flood cannot keep the daemon from answering. */
    for (int taken = 0; taken < 2 * intake->queue_depth; taken++) {
        if (zmq_msg_recv(&bytes, intake->socket, ZMQ_DONTWAIT) < 0) {
            if (zmq_errno() != EAGAIN && zmq_errno() != EINTR)
                status = pd_socket_fail(err, "receive frames");
            break;
        }
        judge(intake, &bytes, found);
    }
    zmq_msg_close(&bytes);
    return status;
}
