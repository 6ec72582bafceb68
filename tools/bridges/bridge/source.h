/* A camera's stream: finds its new frames, and dates their light. */
#ifndef PD_BRIDGES_BRIDGE_SOURCE_H
#define PD_BRIDGES_BRIDGE_SOURCE_H

#include "tools/bridges/common/moves.h"
#include "tools/bridges/common/stream.h"

/* It starts as zeros, but for the first two. */
struct source {
    const char *name;
    int64_t exposure_ns; /* 0: a frame's light may span the time since the one before */

    struct stream stream;
    struct notice notice;
    int64_t checked_ns;
    bool has_mark, is_timed, is_stuck;
    struct stream_mark mark; /* of the newest frame that was seen */
    int64_t seen_ns;         /* any frame after that one was written since */
    int64_t end_ns, period_ns;
    int64_t earliest_end_ns;

    bool has_frame; /* that one is new, and yet to be sent; the caller clears this */
    struct pd_exposure exposure;
    struct light light;
};

/* Follows the stream as it comes, goes and is made anew, and looks for a frame. Fails only for a
 * name that no stream can have. */
enum pd_status source_poll(struct source *source, struct pd_error *err);

/* Until there may be a new frame, it is time to look again, or the deadline. */
void source_wait(struct source *source, int64_t deadline_ns);

#endif
