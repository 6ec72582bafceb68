/* One GenICam camera, through Aravis. It belongs to one thread. */
#ifndef PD_BRIDGES_CAMERA_DEVICE_H
#define PD_BRIDGES_CAMERA_DEVICE_H

#include <stdatomic.h>

#include "tools/bridges/camera/features.h"
#include "tools/bridges/camera/pixels.h"
#include "tools/bridges/camera/stamps.h"

#define DEVICE_MAX_SETTINGS 64

/* Set the first three members, and zero the rest. */
struct device {
    const char *name; /* an IPv4 address, or any id that Aravis knows */
    const char *settings[DEVICE_MAX_SETTINGS];
    int setting_count;
    struct kept_features kept;

    /* While it is open. */
    ArvCamera *camera;
    ArvStream *stream;
    ArvBuffer *lent;
    atomic_bool is_lost;
    struct raw_frame shape;
    int x_px, y_px;
    int64_t duration_ns;
    bool has_auto_exposure;
    int64_t asked_ns, heard_ns; /* when it last answered a request, and that or a frame */
    int64_t wall_offset_ns;
    int unsure_frames; /* whose wall time is not to be used */
    struct stamps stamps;
    uint64_t incomplete_run; /* since the last whole frame */
};

struct device_frame {
    enum device_verdict { FRAME_WHOLE, FRAME_INCOMPLETE, FRAME_REPEATED } verdict;
    struct raw_frame raw; /* its bytes last until the next call */
    struct pd_exposure exposure;
    uint64_t missed; /* frames before it of which nothing came */
};

/* Sets the camera up and starts it. PD_ERR_CONFIG will not mend by trying again. After a failure, close it. */
enum pd_status device_open(struct device *device, struct pd_error *err);
void device_close(struct device *device);

/* PD_ERR_TIMEOUT is no fault, since a camera may wait for its trigger. After any other failure, close it. */
enum pd_status device_next(struct device *device, int timeout_ms, struct device_frame *frame, struct pd_error *err);

#endif
