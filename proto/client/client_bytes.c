/* Wraps the client's calls in an encode or a decode, for bindings in other languages. */
#include "phasediv/client_bytes.h"

enum pd_status pd_camera_send_bytes(struct pd_camera *camera, const void *bytes, size_t size, int timeout_ms,
                                    struct pd_error *err)
{
    struct pd_message message;
    PD_TRY(pd_message_decode(bytes, size, &message, NULL, err));
    if (message.type != PD_MESSAGE_FRAMES)
        return pd_fail(err, PD_ERR_INPUT, "a message of type %d; a camera sends frames", (int)message.type);
    const struct pd_frames_message *sent = &message.frames;
    if (sent->channel_count == 1)
        return pd_camera_send_channel(camera, sent->first_channel, &sent->frames[0], &sent->notes, timeout_ms, err);
    if (sent->first_channel != 0)
        return pd_fail(err, PD_ERR_INPUT, "%d frames from channel %d; expected every channel, or one",
                       sent->channel_count, sent->first_channel);
    return pd_camera_send_frames(camera, sent->frames, sent->channel_count, &sent->notes, timeout_ms, err);
}

enum pd_status pd_subscriber_next_bytes(struct pd_subscriber *subscriber, int timeout_ms, void *bytes, size_t capacity,
                                        size_t *size, struct pd_error *err)
{
    struct pd_message message;
    PD_TRY(pd_subscriber_next(subscriber, timeout_ms, &message, err));
    return pd_message_encode(&message, bytes, capacity, size, err);
}

enum pd_status pd_subscriber_newest_bytes(struct pd_subscriber *subscriber, enum pd_message_type type, int timeout_ms,
                                          void *bytes, size_t capacity, size_t *size, struct pd_error *err)
{
    struct pd_message message;
    PD_TRY(pd_subscriber_newest(subscriber, type, timeout_ms, &message, err));
    return pd_message_encode(&message, bytes, capacity, size, err);
}

enum pd_status pd_subscriber_daemon_bytes(const struct pd_subscriber *subscriber, void *bytes, size_t capacity,
                                          size_t *size, struct pd_error *err)
{
    const struct pd_heartbeat_message *heartbeat = pd_subscriber_daemon(subscriber);
    if (!heartbeat)
        return pd_fail(err, PD_ERR_TIMEOUT, "no heartbeat");
    const struct pd_message message = { .type = PD_MESSAGE_HEARTBEAT, .heartbeat = *heartbeat };
    return pd_message_encode(&message, bytes, capacity, size, err);
}
