/* The sensing thread's end of the recorder. It copies into the ring, and takes no lock, memory or system call. */
#ifndef PD_DAEMON_RECORDER_CAPTURE_H
#define PD_DAEMON_RECORDER_CAPTURE_H

#include "daemon/counters.h"
#include "daemon/generation.h"
#include "daemon/recorder/ring.h"

/* Starts as zeros, but for the first two. Without the ring's memory it does nothing. */
struct capture {
    struct ring *ring;
    struct counters *counters;
    _Atomic uint32_t recording_id; /* numbers the recordings from 1; 0 while there is none. Changes between pairs */
    _Atomic uint32_t failed_id;    /* set by the recorder's thread */
    _Atomic int64_t keep_ns;       /* of history */
    _Atomic size_t room_bytes;     /* that the history must leave free */
    atomic_bool wants_state;       /* for a new file; set by either thread */

    uint32_t recording_count, generation;
    const struct pd_sensor *sensor;
    bool has_state;  /* the ring holds a state and every pair since */
    bool follows_on; /* and its newest pair is the last that was solved, under this generation */
    bool is_overflowing, was_locked;
    size_t segment_bytes, last_pair_bytes, last_state_bytes;
    int64_t segment_start_ns, last_receipt_ns;
};

/* Starts a new recording, or ends the one that runs. */
void capture_switch(struct capture *capture, bool records);

/* The next pair does not follow from the last that was captured, and so needs a state. */
void capture_break(struct capture *capture);

/* Before each wait for a pair: saves the sensor's state if the next pair needs one. A state has the newest anchor, so
 * it `would_wait` while that is being made. Fails only with the GPU. */
enum pd_status capture_prepare(struct capture *capture, const struct generation *generation, bool would_wait,
                               struct pd_error *err);

/* After a pair's result has been published. The request is the one that repeats it. */
void capture_pair(struct capture *capture, const struct pd_config *config, const struct pd_pair *pair,
                  const struct pd_frame_notes *notes, const struct pd_request *request, bool follows_gap,
                  const struct pd_coefficients_message *result);

#endif
