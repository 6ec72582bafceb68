/* The POSIX time, or that of another wall clock, of a moment on CLOCK_MONOTONIC. */
#ifndef PD_DAEMON_RECORDER_UTC_H
#define PD_DAEMON_RECORDER_UTC_H

#include "phasediv/clock.h"

#define UTC_TOLERANCE_NS 20000
#define UTC_TRIES 3

/* A hold-up between the readings of the two clocks would be an error of its length, so they are then read again. */
static inline int64_t wall_ns_at(clockid_t clock, int64_t monotonic_ns)
{
    for (int tries = 1;; tries++) {
        struct timespec utc;
        const int64_t before_ns = pd_monotonic_ns();
        clock_gettime(clock, &utc);
        const int64_t after_ns = pd_monotonic_ns();
        if (after_ns - before_ns <= UTC_TOLERANCE_NS || tries == UTC_TRIES)
            return (int64_t)utc.tv_sec * 1000000000 + utc.tv_nsec - (after_ns - monotonic_ns);
    }
}

static inline int64_t utc_ns_at(int64_t monotonic_ns)
{
    return wall_ns_at(CLOCK_REALTIME, monotonic_ns);
}

#endif
