/* The frame socket or lane: every waiting message is judged and counted, and the newest usable pair is kept. */
#ifndef PD_DAEMON_INTAKE_H
#define PD_DAEMON_INTAKE_H

#include "daemon/arrival_estimator.h"
#include "daemon/counters.h"
#include "lib/pipeline/pairing/pairing.h"
#include "lib/pipeline/pipeline.h"
#include "proto/client/connection.h"

#define INTAKE_SPARE_BUFFERS 3
/* A full queue loses its newest messages, so it is as deep as this much memory allows for float32 pairs. */
#define INTAKE_QUEUE_BYTES (256 << 20)
#define INTAKE_MIN_DISCONNECTING_BYTES (64 << 20)

/* Live and replayed frames have nothing in common but the queue. The index is a message's `replayed`. */
#define INTAKE_SOURCES 2

struct source {
    struct pairing *pairing;
    struct pairing_context context;
    /* Of every message up to its last pair since the last intake_clear_mirror_change. */
    struct pd_mirror_change mirror_change;
    uint64_t last_counter;
    bool has_counter;
};

struct intake {
    void *socket;
    void *monitor;                    /* of the socket's disconnects; the control thread's */
    struct pd_lane_receiver receiver; /* used if there is no socket */
    uint32_t lane_disconnects;        /* the control thread's */
    enum pd_wait wait;
    bool shares_clock;                     /* with the senders */
    struct pd_remote_clocks sender_clocks; /* otherwise */
    struct arrival_estimator arrivals;
    const struct pd_config *config;
    struct counters *counters;
    int queue_depth;
    int64_t disconnecting_bytes;
    struct source sources[INTAKE_SOURCES];
    struct arrival newest;
};

static inline struct source *intake_newest_source(struct intake *intake)
{
    return &intake->sources[intake->newest.notes.replayed != 0];
}

/* `intake` starts as zeros, and intake_close accepts it in any state. */
enum pd_status intake_open(struct intake *intake, void *context, const char *endpoint, const struct pd_config *config,
                           struct counters *counters, struct pd_error *err);
/* The same on a lane that has been claimed, and stays the caller's. */
enum pd_status intake_open_lane(struct intake *intake, struct pd_lane *lane, const struct pd_config *config,
                                struct counters *counters, struct pd_error *err);
void intake_close(struct intake *intake);

/* To reload: on any thread, check the config and make its pairings with pairing_create. */
enum pd_status intake_check_config(const struct intake *intake, const struct pd_config *config, struct pd_error *err);
/* Then, on the sensing thread between two pairs, this, which allocates nothing. Waiting frames and an unfinished sum
 * are dropped. `pairings` become the former ones, for pairing_destroy on any thread; `newest` and the buffers that it
 * has passed on need nothing of them. The former config is not read again. */
void intake_adopt(struct intake *intake, const struct pd_config *config, struct pairing *pairings[INTAKE_SOURCES]);

/* Returns when a message may be waiting, or at the deadline. */
enum pd_status intake_wait(struct intake *intake, int64_t deadline_ns, struct pd_error *err);
/* Takes what is waiting, without blocking. *found says whether `newest` holds a new pair. A replayed one never
 * takes a live one's place. */
enum pd_status intake_drain(struct intake *intake, bool *found, struct pd_error *err);
void intake_clear_mirror_change(struct source *source);
/* Frees the newest pair's message, which the next drain would otherwise do while a pair waits. */
void intake_release(struct intake *intake);

/* For the control thread: counts the senders that have gone since the last call. */
void intake_count_disconnects(struct intake *intake);

#endif
