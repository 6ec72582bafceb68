/* Publishes images on an XPUB socket, and counts the subscriptions that they would match. */
#include "daemon/image_stream.h"

#include <math.h>
#include <string.h>

#include "phasediv/clock.h"
#include "proto/client/socket.h"

#define QUEUED_IMAGES 4 /* or two bursts, if that is more */
#define MAX_INTERVAL_NS 1e15

void image_stream_set_rate(struct image_stream *stream, double rate_hz)
{
    const int64_t interval_ns = rate_hz > 0 ? (int64_t)fmin(1e9 / rate_hz, MAX_INTERVAL_NS) : 0;
    if (stream->next_ns)
        stream->next_ns += interval_ns - stream->interval_ns;
    stream->interval_ns = interval_ns;
}

enum pd_status image_stream_bind(struct image_stream *stream, void *context, const char *endpoint, int burst_count,
                                 struct pd_error *err)
{
    const struct pd_socket_option options[] = {
        { ZMQ_SNDHWM, 2 * burst_count > QUEUED_IMAGES ? 2 * burst_count : QUEUED_IMAGES },
        { ZMQ_MAXMSGSIZE, PD_MAX_SUBSCRIPTION_BYTES },
        { 0 },
    };
    PD_TRY(pd_socket_open(&stream->socket, context, ZMQ_XPUB, options, err));
    return pd_socket_bind(stream->socket, endpoint, err);
}

void image_stream_close(struct image_stream *stream)
{
    pd_socket_close(&stream->socket);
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

enum pd_status image_stream_publish(struct image_stream *stream, enum pd_image_kind kind, struct pd_frame image,
                                    const struct pd_stamp *stamp, struct pd_error *err)
{
    struct pd_message message = { .type = PD_MESSAGE_IMAGE,
                                  .image = { *stamp, (uint16_t)kind, image, (uint8_t)stream->channel_count } };
    message.image.stamp.publication_ns = pd_monotonic_ns();
    size_t size = 0;
    PD_TRY(pd_message_measure(&message, &size, err));
    zmq_msg_t bytes;
    if (zmq_msg_init_size(&bytes, size) != 0)
        return pd_socket_fail(err, "make room for an image");
    enum pd_status status = pd_message_encode(&message, zmq_msg_data(&bytes), size, &size, err);
    if (status == PD_OK && zmq_msg_send(&bytes, stream->socket, ZMQ_DONTWAIT) < 0)
        status = pd_socket_fail(err, "publish an image");
    zmq_msg_close(&bytes);
    return status;
}
