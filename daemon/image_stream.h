/* One socket of images: who subscribes to it, and when its next image is due. */
#ifndef PD_DAEMON_IMAGE_STREAM_H
#define PD_DAEMON_IMAGE_STREAM_H

#include <stdbool.h>

#include "phasediv/message.h"

/* Starts as zeros, and image_stream_close accepts it in any state. */
struct image_stream {
    int channel_count; /* of the pairs that its images are of */
    void *socket;
    int topic_count;     /* subscriptions that an image would match */
    int64_t interval_ns; /* 0 while the stream is turned off */
    int64_t next_ns;
};

/* `burst_count` images may be published at once. */
enum pd_status image_stream_bind(struct image_stream *stream, void *context, const char *endpoint, int burst_count,
                                 struct pd_error *err);
void image_stream_close(struct image_stream *stream);

/* 0 turns the stream off. */
void image_stream_set_rate(struct image_stream *stream, double rate_hz);
void image_stream_follow_subscriptions(struct image_stream *stream);

static inline bool image_stream_is_wanted(const struct image_stream *stream)
{
    return stream->interval_ns && stream->topic_count > 0;
}

enum pd_status image_stream_publish(struct image_stream *stream, enum pd_image_kind kind, struct pd_frame image,
                                    const struct pd_stamp *stamp, struct pd_error *err);

#endif
