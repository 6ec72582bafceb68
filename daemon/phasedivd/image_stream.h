/* One socket of images: who subscribes to it, when its next image is due, and the room for that message. */
#ifndef PD_PHASEDIVD_IMAGE_STREAM_H
#define PD_PHASEDIVD_IMAGE_STREAM_H

#include <stdbool.h>

#include "phasediv/message.h"

struct image_stream {
    void *socket;
    struct pd_message message; /* all but the stamp is constant */
    uint8_t *bytes;            /* NULL while the stream is turned off */
    size_t capacity;
    int topic_count; /* subscriptions that an image would match */
    int64_t interval_ns, next_ns;
};

/* `stream` starts as zeros, and image_stream_close accepts it in any state. `shape` gives the pixel type and the size.
 * A rate of 0 leaves the stream turned off. */
enum pd_status image_stream_create(struct image_stream *stream, enum pd_image_kind kind, struct pd_frame shape,
                                   double rate_hz, struct pd_error *err);
enum pd_status image_stream_bind(struct image_stream *stream, void *context, const char *endpoint,
                                 struct pd_error *err);
void image_stream_close(struct image_stream *stream);

void image_stream_follow_subscriptions(struct image_stream *stream);

static inline bool image_stream_is_wanted(const struct image_stream *stream)
{
    return stream->bytes && stream->topic_count > 0;
}

/* Where the next message's pixels go. Publishing leaves them as they are. */
void *image_stream_pixels(const struct image_stream *stream);
enum pd_status image_stream_publish(struct image_stream *stream, const struct pd_stamp *stamp, struct pd_error *err);

#endif
