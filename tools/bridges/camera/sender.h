/* Sends the frames of one or several cameras as the config's pairing asks. It is for one thread at a time. */
#ifndef PD_BRIDGES_CAMERA_SENDER_H
#define PD_BRIDGES_CAMERA_SENDER_H

#include "tools/bridges/camera/pixels.h"
#include "tools/bridges/common/moves.h"

struct sender {
    const char *endpoint;
    int camera_count;
    bool groups;         /* the cameras' frames go in one message, so they are matched here */
    int64_t max_skew_ns; /* 0: from the exposures */
    struct moves moves;  /* of a loop, which channel 0's messages announce */
    struct sender_camera {
        struct pd_camera *client; /* only the first, when they are grouped */
        uint16_t *pixels;         /* of the frame that waits for its partners; owned */
        struct pd_frame frame;
        struct pd_exposure exposure; /* of the last frame */
        struct light light;
        bool varies_exposure; /* by itself, so the stated time is not to be trusted; the caller sets this */
        bool waits;
        int64_t period_ns;
        uint64_t sent, unmatched, unsent;
    } cameras[PD_MAX_CHANNELS];
    struct pd_error problem; /* why the last frames went nowhere; its status is PD_OK if they were sent */
};

/* Refuses a number of cameras that the config's channels and pairing cannot take. `link` is borrowed. */
enum pd_status sender_open(struct sender *sender, const struct link *link, int camera_count, struct pd_error *err);
void sender_close(struct sender *sender);

/* Before a camera's first frame, and when it has come back. The daemon then sees a new sender, and sums nothing across
 * the break. */
enum pd_status sender_begin(struct sender *sender, int camera, int width_px, int height_px, struct pd_error *err);

/* Never waits. The frame has the size that sender_begin was given. */
void sender_take(struct sender *sender, int camera, const struct raw_frame *frame, const struct pd_exposure *exposure);

#endif
