/* The frame socket: every waiting message is judged and counted, and the newest usable pair is kept. */
#ifndef PD_PHASEDIVD_INTAKE_H
#define PD_PHASEDIVD_INTAKE_H

#include <zmq.h>

#include "config/config.h"
#include "daemon/phasedivd/tally.h"

struct arrival {
    zmq_msg_t bytes; /* owns the pixels */
    struct pd_pair pair;
    struct pd_frame_notes notes;
    int64_t receipt_ns;
};

struct intake {
    void *socket;
    void *departures; /* the socket's monitor; the main thread's */
    const struct pd_config *config;
    struct tally *tally;
    int queue_depth;
    struct arrival newest;
    /* Of every pair since the last intake_clear_mirror_change, skipped ones too, from PD_FIRST_MODE on. */
    float mirror_change_nm[PD_MAX_MODE];
    int mirror_change_count;
    uint64_t last_counter;
    bool has_counter;
};

/* `intake` starts as zeros, and intake_close accepts it in any state. */
enum pd_status intake_open(struct intake *intake, void *context, const char *endpoint, const struct pd_config *config,
                           struct tally *tally, struct pd_error *err);
void intake_close(struct intake *intake);

/* Takes what is waiting, without blocking. *found says whether `newest` holds a new pair. */
enum pd_status intake_drain(struct intake *intake, bool *found, struct pd_error *err);
void intake_clear_mirror_change(struct intake *intake);

/* For the main thread: counts the senders that have gone since the last call. */
void intake_count_departures(struct intake *intake);

#endif
