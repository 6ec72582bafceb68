/* The frame socket or lane: every waiting message is judged and counted, and the newest usable pair is kept. */
#ifndef PD_PHASEDIVD_INTAKE_H
#define PD_PHASEDIVD_INTAKE_H

#include <zmq.h>

#include "config/config.h"
#include "daemon/phasedivd/tally.h"
#include "daemon/phasedivd/vigil.h"
#include "proto/lane_frames.h"

#define INTAKE_SPARE_HOLDS 3

/* What keeps a pair's pixels in place. It is only ever swapped for another, so each slot of a lane has one holder. */
struct pixel_hold {
    zmq_msg_t bytes;
    int slot;
};

/* `index` tells the spare holds apart, from 0. */
void pixel_hold_init_spare(struct pixel_hold *hold, int index);
/* `from` is left with nothing that may be read. */
void pixel_hold_pass(struct pixel_hold *from, struct pixel_hold *to);

struct arrival {
    struct pixel_hold hold;
    struct pd_pair pair;
    struct pd_frame_notes notes;
    uint32_t refusal; /* for struct pd_request */
    int64_t receipt_ns;
    int64_t waiting_since_ns; /* where the budget starts; never after the receipt */
};

struct intake {
    void *socket;
    void *departures;           /* the socket's monitor; the main thread's */
    struct pd_lane_inlet inlet; /* used if there is no socket */
    uint32_t departed_cameras;  /* the main thread's */
    enum pd_wait wait;
    bool shares_clock; /* with the senders */
    bool is_paused;
    struct vigil vigil;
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
/* The same on a lane that has been claimed, and stays the caller's. */
enum pd_status intake_open_lane(struct intake *intake, struct pd_lane *lane, const struct pd_config *config,
                                struct tally *tally, struct pd_error *err);
void intake_close(struct intake *intake);

/* Returns when a message may be waiting, or at the deadline. */
enum pd_status intake_wait(struct intake *intake, int64_t deadline_ns, struct pd_error *err);
/* Takes what is waiting, without blocking. *found says whether `newest` holds a new pair. */
enum pd_status intake_drain(struct intake *intake, bool *found, struct pd_error *err);
void intake_clear_mirror_change(struct intake *intake);
/* Frees the newest pair's message, which the next drain would otherwise do while a pair waits. */
void intake_release(struct intake *intake);

/* For the main thread: counts the senders that have gone since the last call. */
void intake_count_departures(struct intake *intake);

#endif
