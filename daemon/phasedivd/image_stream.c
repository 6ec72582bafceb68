#include "daemon/phasedivd/image_stream.h"

#include <stdlib.h>
#include <string.h>

#include "phasediv/clock.h"
#include "proto/socket.h"

#define QUEUED_IMAGES 4
#define LONGEST_INTERVAL_NS 1e15

enum pd_status image_stream_create(struct image_stream *stream, enum pd_image_kind kind, struct pd_frame shape,
                                   double rate_hz, struct pd_error *err)
{
    if (rate_hz == 0)
        return PD_OK;
    const double interval_ns = 1e9 / rate_hz;
    stream->interval_ns = (int64_t)(interval_ns < LONGEST_INTERVAL_NS ? interval_ns : LONGEST_INTERVAL_NS);
    stream->message =
        (struct pd_message){ .type = PD_MESSAGE_IMAGE, .image = { .kind = (uint16_t)kind, .image = shape } };
    PD_TRY(pd_message_measure(&stream->message, &stream->capacity, err));
    stream->bytes = aligned_alloc(PD_PIXEL_ALIGNMENT, stream->capacity);
    return stream->bytes ? PD_OK : pd_fail(err, PD_ERR_NOMEM, "no memory for an image");
}

enum pd_status image_stream_bind(struct image_stream *stream, void *context, const char *endpoint, struct pd_error *err)
{
    static const struct pd_socket_option options[] = {
        { ZMQ_SNDHWM, QUEUED_IMAGES },
        { ZMQ_MAXMSGSIZE, PD_MAX_SUBSCRIPTION_BYTES },
        { 0 },
    };
    PD_TRY(pd_socket_open(&stream->socket, context, ZMQ_XPUB, options, err));
    return pd_socket_bind(stream->socket, endpoint, err);
}

void image_stream_close(struct image_stream *stream)
{
    pd_socket_close(&stream->socket);
    free(stream->bytes);
}

/* XPUB reports each topic's first subscriber (a byte 1, then the topic) and the loss of its last (a byte 0). */
void image_stream_follow_subscriptions(struct image_stream *stream)
{
    uint8_t topic[PD_TOPIC_BYTES], event[1 + PD_TOPIC_BYTES];
    pd_message_topic(PD_MESSAGE_IMAGE, topic);
    for (int size; stream->socket && (size = zmq_recv(stream->socket, event, sizeof event, ZMQ_DONTWAIT)) >= 0;) {
        const size_t kept = (size_t)size < sizeof event ? (size_t)size : sizeof event;
        if (kept == 0 || memcmp(event + 1, topic, kept - 1) != 0)
            continue;
        if (event[0] == 1)
            stream->topic_count++;
        else if (event[0] == 0 && stream->topic_count > 0)
            stream->topic_count--;
    }
}

void *image_stream_pixels(const struct image_stream *stream)
{
    return stream->bytes + pd_message_plane_offset(&stream->message, 0);
}

enum pd_status image_stream_publish(struct image_stream *stream, const struct pd_stamp *stamp, struct pd_error *err)
{
    stream->message.image.stamp = *stamp;
    stream->message.image.stamp.publication_ns = pd_monotonic_ns();
    size_t size = 0;
    PD_TRY(pd_message_encode(&stream->message, stream->bytes, stream->capacity, &size, err));
    if (zmq_send(stream->socket, stream->bytes, size, ZMQ_DONTWAIT) < 0)
        return pd_socket_fail(err, "publish an image");
    return PD_OK;
}
