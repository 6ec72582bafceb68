/* The sending half of the client.
 *
 * Messages are built in buffers that ZeroMQ borrows, or in a lane's slots, so pixels are written once. */
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "phasediv/client.h"
#include "phasediv/clock.h"
#include "proto/client/connection.h"
#include "proto/client/socket.h"
#include "proto/shm/frames.h"
#include "proto/shm/pixels.h"
#include "proto/wire/wire.h"

#define QUEUED_PAIRS 4
/* Those queued, the one being written to the socket and the one being filled, twice over: the buffers of a broken
 * connection come back a little after those of the next are taken. */
#define BUFFERS (2 * (QUEUED_PAIRS + 2))
#define LINGER_MS 500
#define RECONNECT_MS 20
#define RETRY_MS 100 /* after a refusal; the daemon's handshakes share a thread with its frames */

struct buffer {
    uint8_t *bytes;
    size_t capacity;
    atomic_bool lent; /* cleared by ZeroMQ's thread */
};

struct pd_camera {
    void *context, *socket;          /* NULL on a lane */
    struct pd_handshakes handshakes; /* over TCP */
    struct pd_error refusal;         /* while it has a status, the socket is of no more use */
    int64_t retry_ns;
    struct pd_lane_sender sender;
    char *endpoint;
    uint64_t sender_id;
    struct buffer buffers[BUFFERS];
    struct buffer slot; /* of the lane; not owned */
    struct buffer *acquired;
    struct pd_message message; /* the shape of what is acquired */
};

static enum pd_status open_socket(struct pd_camera *camera, struct pd_error *err)
{
    /* Without ZMQ_IMMEDIATE, pairs would queue while the daemon is down, and reach it stale. */
    static const struct pd_socket_option options[] = {
        { ZMQ_IMMEDIATE, 1 },
        { ZMQ_SNDHWM, QUEUED_PAIRS },
        { ZMQ_LINGER, LINGER_MS },
        { ZMQ_RECONNECT_IVL, RECONNECT_MS },
        { 0 },
    };
    pd_handshakes_close(&camera->handshakes);
    pd_socket_close(&camera->socket);
    PD_TRY(pd_socket_open(&camera->socket, camera->context, ZMQ_PUSH, options, err));
    if (pd_endpoint_is_tcp(camera->endpoint))
        PD_TRY(pd_handshakes_watch(&camera->handshakes, camera->context, camera->socket, err));
    return pd_socket_connect(camera->socket, camera->endpoint, err);
}

static enum pd_status connect_camera(struct pd_camera *camera, const char *endpoint, struct pd_error *err)
{
    if (!camera || !(camera->endpoint = strdup(endpoint)))
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a camera");
    if (getrandom(&camera->sender_id, sizeof camera->sender_id, 0) != sizeof camera->sender_id)
        return pd_fail(err, PD_ERR_SYSTEM, "cannot draw a sender id: %s", strerror(errno));
    if (pd_endpoint_lane(endpoint)) {
        PD_TRY(pd_endpoint_check(endpoint, err));
        camera->sender.endpoint = camera->endpoint;
        const enum pd_status status = pd_lane_sender_connect(&camera->sender, 0, err);
        return status == PD_ERR_TIMEOUT ? PD_OK : status;
    }
    PD_TRY(pd_context_open(&camera->context, err));
    return open_socket(camera, err);
}

enum pd_status pd_camera_open(struct pd_camera **camera, const char *endpoint, struct pd_error *err)
{
    *camera = calloc(1, sizeof **camera);
    const enum pd_status status = connect_camera(*camera, endpoint, err);
    if (status != PD_OK)
        pd_camera_close(camera);
    return status;
}

void pd_camera_close(struct pd_camera **camera)
{
    if (!*camera)
        return;
    pd_lane_sender_close(&(*camera)->sender);
    pd_handshakes_close(&(*camera)->handshakes);
    pd_socket_close(&(*camera)->socket);
    pd_context_close(&(*camera)->context);
    for (int i = 0; i < BUFFERS; i++)
        free((*camera)->buffers[i].bytes);
    free((*camera)->endpoint);
    free(*camera);
    *camera = NULL;
}

static enum pd_status fail_no_daemon(struct pd_camera *camera, struct pd_error *err)
{
    return pd_fail(err, PD_ERR_TIMEOUT, "no daemon is taking frames at %s%s", camera->endpoint,
                   pd_handshakes_hint(&camera->handshakes, camera->endpoint));
}

/* ZeroMQ may give up after a refusal, but the key may yet be listed, so a new socket tries again. */
static enum pd_status await_over_tcp(struct pd_camera *camera, int64_t deadline_ns, struct pd_error *err)
{
    struct pd_error *refusal = &camera->refusal;
    if (refusal->status) {
        pd_socket_poll(NULL, 0, camera->retry_ns < deadline_ns ? camera->retry_ns : deadline_ns, NULL);
        if (pd_monotonic_ns() < camera->retry_ns)
            return pd_fail(err, refusal->status, "%s", refusal->message);
    }
    enum pd_status status = refusal->status ? open_socket(camera, refusal) : PD_OK;
    if (status == PD_OK)
        status = pd_handshakes_await(&camera->handshakes, ZMQ_POLLOUT, PD_WAIT_BLOCK, deadline_ns, camera->endpoint,
                                     refusal);
    if (status == PD_OK || status == PD_ERR_TIMEOUT) {
        refusal->status = PD_OK;
        return status;
    }
    camera->retry_ns = pd_deadline_ns(RETRY_MS);
    return pd_fail(err, status, "%s", refusal->message);
}

enum pd_status pd_camera_wait(struct pd_camera *camera, int timeout_ms, struct pd_error *err)
{
    zmq_pollitem_t item = { .socket = camera->socket, .events = ZMQ_POLLOUT };
    const int64_t deadline_ns = pd_deadline_ns(timeout_ms);
    enum pd_status status;
    if (!camera->context)
        status = pd_lane_sender_connect(&camera->sender, deadline_ns, err);
    else if (pd_endpoint_is_tcp(camera->endpoint))
        status = await_over_tcp(camera, deadline_ns, err);
    else
        status = pd_socket_poll(&item, 1, deadline_ns, err);
    return status == PD_ERR_TIMEOUT ? fail_no_daemon(camera, err) : status;
}

static enum pd_status take_buffer(struct pd_camera *camera, size_t capacity, struct pd_error *err)
{
    struct buffer *buffer = camera->buffers;
    while (atomic_load(&buffer->lent))
        if (++buffer == camera->buffers + BUFFERS)
            return fail_no_daemon(camera, err);
    if (buffer->capacity < capacity) {
        free(buffer->bytes);
        buffer->bytes = aligned_alloc(PD_PIXEL_ALIGNMENT, capacity);
        buffer->capacity = buffer->bytes ? capacity : 0;
        if (!buffer->bytes)
            return pd_fail(err, PD_ERR_NOMEM, "no memory for a message of %zu bytes", capacity);
    }
    camera->acquired = buffer;
    return PD_OK;
}

/* While a lane has no daemon a buffer stands in for the slot, and is copied if one has come by the commit. */
static enum pd_status take_memory(struct pd_camera *camera, size_t size, struct pd_error *err)
{
    struct buffer *slot = &camera->slot;
    const enum pd_status status =
        camera->context ? PD_ERR_TIMEOUT
                        : pd_lane_sender_acquire(&camera->sender, size, &slot->bytes, &slot->capacity, err);
    if (status == PD_OK)
        camera->acquired = slot;
    return status == PD_ERR_TIMEOUT ? take_buffer(camera, size + PD_WIRE_BLOCK_ROOM_BYTES, err) : status;
}

static enum pd_status acquire(struct pd_camera *camera, int first_channel, int count, const struct pd_frame *shapes,
                              void **pixels, struct pd_error *err)
{
    struct pd_message *message = &camera->message;
    camera->acquired = NULL;
    if (first_channel < 0 || first_channel >= PD_MAX_CHANNELS)
        return pd_fail(err, PD_ERR_INPUT, "channel %d; expected 0 to %d", first_channel, PD_MAX_CHANNELS - 1);
    if (count < 1 || count > PD_MAX_CHANNELS)
        return pd_fail(err, PD_ERR_INPUT, "%d frames; expected 1 to %d", count, PD_MAX_CHANNELS);
    /* Until the commit it serves only to place the planes. */
    message->type = PD_MESSAGE_FRAMES;
    message->frames.channel_count = (uint8_t)count;
    message->frames.first_channel = (uint8_t)first_channel;
    message->frames.notes.mirror_change.count = 0;
    for (int i = 0; i < count; i++) {
        message->frames.frames[i] = shapes[i];
        message->frames.frames[i].pixels = NULL;
    }
    size_t size = 0;
    PD_TRY(pd_message_measure(message, &size, err));
    PD_TRY(take_memory(camera, size, err));
    for (int i = 0; i < count; i++)
        pixels[i] = camera->acquired->bytes + pd_message_plane_offset(message, i);
    return PD_OK;
}

enum pd_status pd_camera_acquire(struct pd_camera *camera, const struct pd_pair *shape, void *pixels[PD_CHANNELS],
                                 struct pd_error *err)
{
    return acquire(camera, 0, PD_CHANNELS, shape->frames, pixels, err);
}

enum pd_status pd_camera_acquire_frames(struct pd_camera *camera, const struct pd_frame *shapes, int count,
                                        void **pixels, struct pd_error *err)
{
    return acquire(camera, 0, count, shapes, pixels, err);
}

enum pd_status pd_camera_acquire_channel(struct pd_camera *camera, int channel, const struct pd_frame *shape,
                                         void **pixels, struct pd_error *err)
{
    return acquire(camera, channel, 1, shape, pixels, err);
}

static void return_buffer(void *bytes, void *buffer)
{
    (void)bytes;
    atomic_store(&((struct buffer *)buffer)->lent, false);
}

static enum pd_status lend_to_socket(struct pd_camera *camera, struct buffer *buffer, size_t size, struct pd_error *err)
{
    zmq_msg_t part;
    if (zmq_msg_init_data(&part, buffer->bytes, size, return_buffer, buffer) != 0)
        return pd_socket_fail(err, "make a message");
    atomic_store(&buffer->lent, true);
    if (zmq_msg_send(&part, camera->socket, ZMQ_DONTWAIT) >= 0)
        return PD_OK;
    const enum pd_status status = zmq_errno() == EAGAIN || zmq_errno() == EINTR ? fail_no_daemon(camera, err)
                                                                                : pd_socket_fail(err, "send a pair");
    zmq_msg_close(&part);
    return status;
}

static bool is_stated(const struct pd_exposure *exposure)
{
    return exposure->counter || exposure->start_ns || exposure->duration_ns;
}

enum pd_status pd_camera_commit(struct pd_camera *camera, const struct pd_frame_notes *notes, int timeout_ms,
                                struct pd_error *err)
{
    struct buffer *buffer = camera->acquired;
    if (!buffer)
        return pd_fail(err, PD_ERR_INPUT, "nothing to commit: call pd_camera_acquire first");
    camera->acquired = NULL;
    if (notes && camera->message.frames.channel_count == 1 && is_stated(&notes->exposures[1]))
        return pd_fail(
            err, PD_ERR_INPUT,
            "one frame, with notes.exposures[1] set; its exposure goes in exposures[0], whichever its channel");
    static const struct pd_frame_notes none;
    pd_wire_copy_notes(&camera->message.frames.notes, notes ? notes : &none, camera->message.frames.channel_count);
    camera->message.frames.sender_id = camera->sender_id;
    camera->message.frames.sent_ns = pd_monotonic_ns(); /* before any wait for a daemon, in which the pair ages too */
    size_t size = 0;
    PD_TRY(pd_message_encode(&camera->message, buffer->bytes, buffer->capacity, &size, err));
    PD_TRY(pd_camera_wait(camera, timeout_ms, err));
    if (camera->socket)
        return lend_to_socket(camera, buffer, size, err);
    const enum pd_status status = pd_lane_sender_commit(&camera->sender, buffer->bytes, size, err);
    return status == PD_ERR_TIMEOUT ? fail_no_daemon(camera, err) : status;
}

/* Into a buffer, the commit's encoding makes the copy. */
static enum pd_status acquire_for_copy(struct pd_camera *camera, int first_channel, int count,
                                       const struct pd_frame *frames, struct pd_error *err)
{
    void *pixels[PD_MAX_CHANNELS] = { 0 };
    PD_TRY(acquire(camera, first_channel, count, frames, pixels, err));
    for (int i = 0; i < count; i++) {
        if (!frames[i].pixels) {
            camera->acquired = NULL;
            return pd_fail(err, PD_ERR_INPUT, "channel %d has no pixels", first_channel + i);
        }
        if (camera->acquired == &camera->slot)
            pd_lane_copy_pixels(pixels[i], frames[i].pixels, pd_wire_plane_bytes(&frames[i]));
        else
            camera->message.frames.frames[i].pixels = frames[i].pixels;
    }
    return PD_OK;
}

enum pd_status pd_camera_send(struct pd_camera *camera, const struct pd_pair *pair, const struct pd_frame_notes *notes,
                              int timeout_ms, struct pd_error *err)
{
    return pd_camera_send_frames(camera, pair->frames, PD_CHANNELS, notes, timeout_ms, err);
}

enum pd_status pd_camera_send_frames(struct pd_camera *camera, const struct pd_frame *frames, int count,
                                     const struct pd_frame_notes *notes, int timeout_ms, struct pd_error *err)
{
    PD_TRY(acquire_for_copy(camera, 0, count, frames, err));
    return pd_camera_commit(camera, notes, timeout_ms, err);
}

enum pd_status pd_camera_send_channel(struct pd_camera *camera, int channel, const struct pd_frame *frame,
                                      const struct pd_frame_notes *notes, int timeout_ms, struct pd_error *err)
{
    PD_TRY(acquire_for_copy(camera, channel, 1, frame, err));
    return pd_camera_commit(camera, notes, timeout_ms, err);
}
