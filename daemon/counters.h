/* What the daemon has done so far. Any thread counts; the main thread turns the counts into log lines. */
#ifndef PD_DAEMON_COUNTERS_H
#define PD_DAEMON_COUNTERS_H

#include <stdatomic.h>
#include <stdbool.h>

#include "lib/pipeline/latency.h"
#include "phasediv/message.h"

#define COUNTERS_FLAGS 32
#define COUNTERS_LATENCIES 16384

/* The calibration of the last result that had one. */
struct last_fit {
    struct pd_calibration calibration;
    uint32_t is_valid;
};

/* Starts as zeros. */
struct counters {
    _Atomic uint64_t counts[PD_KNOWN_COUNTERS];
    _Atomic int64_t last_receipt_ns;
    atomic_int lock; /* of enum pd_lock */
    _Atomic uint64_t flag_counts[COUNTERS_FLAGS];
    _Atomic int64_t latencies_ns[COUNTERS_LATENCIES]; /* of the latest results, by their count so far */
    atomic_bool images_wanted, previews_wanted, pairs_wanted;
    /* The sensing thread sets the second before it reads the first, and a pause does the reverse. So either the result
     * is withheld, or the pause waits until it has left. */
    atomic_bool is_paused, is_publishing;
    atomic_uint fit_version; /* a sequence lock on `fit_words`: odd during a write */
    _Atomic uint32_t fit_words[sizeof(struct last_fit) / sizeof(uint32_t)];
    bool warned_of_swap;
    struct counter_reason {
        atomic_bool filled; /* `text` belongs to the counting thread while false, and to the main thread while true */
        char text[256];
        uint64_t logged_count;
        int64_t logged_ns;
    } reasons[PD_KNOWN_COUNTERS];
};

/* Returns the new total. */
static inline uint64_t counters_add(struct counters *counters, enum pd_counter counter, uint64_t count)
{
    return atomic_fetch_add(&counters->counts[counter], count) + count;
}

/* Counts one event that deserves a log line, and leaves its reason unless one is waiting. One thread a counter. */
void counters_add_logged(struct counters *counters, enum pd_counter counter, const char *reason);

/* For the sensing thread: counts a result that has been published. */
void counters_add_result(struct counters *counters, const struct pd_stamp *stamp, enum pd_lock lock,
                         int64_t latency_ns);

/* The sensing thread sets it, and never waits for a reader. */
void counters_set_fit(struct counters *counters, const struct last_fit *fit);
struct last_fit counters_read_fit(const struct counters *counters);

/* As the heartbeat tells it, outside a long solve. */
enum pd_daemon_state counters_state(const struct counters *counters, int64_t now_ns);

void counters_read(const struct counters *counters, uint64_t counts[PD_MAX_COUNTERS]);

/* Logs waiting reasons: one line a counter every few seconds, or all of them if this is the last call. */
void counters_log_reasons(struct counters *counters, bool last_call);

#define RATE_WINDOW_SLICES 11 /* ten whole seconds, and the one in progress */

/* The last ten seconds of the counters, which give rates and latency percentiles. For the control thread. Starts as
 * zeros. */
struct rate_window {
    struct rate_slice {
        int64_t start_ns;
        uint64_t counts[PD_MAX_COUNTERS]; /* at its start */
        struct latency latency;
    } slices[RATE_WINDOW_SLICES];
    uint64_t slice_count;
    uint64_t result_count; /* whose latencies have been taken from the counters */
};

/* Call it often: the counters keep only the latest latencies. */
void rate_window_advance(struct rate_window *window, const struct counters *counters, int64_t now_ns);

/* Adds up the latencies, and gives the slice with which the window starts. */
const struct rate_slice *rate_window_sum(const struct rate_window *window, struct latency *sum);

#endif
