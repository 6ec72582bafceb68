/* When a thread of the bridge spins, and when it sleeps.
 *
 * Waking takes longer than all else that the bridge adds. So a thread spins while its next frame or result is due,
 * going by the last intervals, and sleeps otherwise. That is all the time above 20 Hz, and a few ms a period below.
 * Whatever comes at another time wakes it as usual. */
#ifndef PD_BRIDGES_BRIDGE_VIGIL_H
#define PD_BRIDGES_BRIDGE_VIGIL_H

#include <stdbool.h>
#include <stdint.h>

#define VIGIL_INTERVALS 16

/* Ask again within this time while spinning. Any much longer gap is taken for time on which another had the core. */
#define VIGIL_SPIN_MS 1

enum vigil_policy { VIGIL_AUTO, VIGIL_SPIN, VIGIL_BLOCK };

/* It starts as zeros, but for the first. */
struct vigil {
    enum vigil_policy policy;

    int64_t arrival_ns, intervals_ns[VIGIL_INTERVALS];
    unsigned interval_count;
    int64_t due_ns, overdue_ns;

    int64_t asked_ns;           /* when it was last told to spin; 0 if it has slept or worked since */
    int64_t spun_ns, ousted_ns; /* of late, and how much of that it lacked its core */
    int64_t rest_ns, rest_end_ns;
};

/* The policy that VIGIL_AUTO comes to for the calling thread. Also keeps that, and the threads that it starts, off the
 * daemon's core, which is -1 for none. */
enum vigil_policy vigil_settle(enum vigil_policy wanted, int daemon_cpu);

void vigil_note_arrival(struct vigil *vigil, int64_t now_ns);

/* Until when the thread may sleep: INT64_MAX for as long as it likes, or `now_ns` if it should spin. */
int64_t vigil_sleep_until_ns(struct vigil *vigil, int64_t now_ns);

/* Whether it has given up spinning for now, since others need its core. */
static inline bool vigil_is_resting(const struct vigil *vigil, int64_t now_ns)
{
    return now_ns < vigil->rest_end_ns;
}

#endif
