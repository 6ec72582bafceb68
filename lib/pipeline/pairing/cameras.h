/* What each channel's camera has sent so far, which tells whether a frame is new. */
#ifndef PD_PIPELINE_PAIRING_CAMERAS_H
#define PD_PIPELINE_PAIRING_CAMERAS_H

#include "lib/pipeline/pairing/matcher.h"

#define CAMERA_REMEMBERED_FRAMES 32 /* more than a driver's ring of buffers, which a stuck camera may go round */

/* Starts as zeros. */
struct camera_history {
    struct frame_mark {
        uint64_t counter, fingerprint;
        int64_t start_ns, sent_ns;
    } recent[CAMERA_REMEMBERED_FRAMES];
    uint64_t frame_count, sender_id;
    uint8_t clock;
    bool has_counted; /* its counter has been seen to change */
    int64_t arrival_ns, intervals_ns[2];
};

enum novelty {
    FRAME_NEW,
    FRAME_STUCK, /* a new message, of an exposure that has come before */
    FRAME_OLDER, /* than the last */
    FRAME_COPY,  /* the very message has come before, so what it says of the mirror is no news either */
};

/* A hash of the pixels at a frame's middle, whose noise no second exposure repeats. 0 if they are too even to tell. */
uint64_t frame_fingerprint(const struct pd_frame *frame);

/* `fingerprint` may be 0. */
enum novelty camera_judge(const struct camera_history *camera, const struct pd_config_pairing *rules,
                          const struct frame_stamp *frame, uint64_t fingerprint);
/* Of a new frame. */
void camera_note(struct camera_history *camera, const struct frame_stamp *frame, uint64_t fingerprint);

/* The shorter of its last two intervals; 0 until there are two, and for a camera that states no times. */
int64_t camera_period_ns(const struct camera_history *camera);

#endif
