/* The age of a pair's light, and how much of it the bench's own pace explains. docs/operations.md has the rule. */
#ifndef PD_DAEMON_AGE_H
#define PD_DAEMON_AGE_H

#include "config/config.h"
#include "lib/pipeline/pairing/arrival.h"
#include "phasediv/sensor.h"

/* From the end of a message's last exposure to its sending, which was at `sending_ns` on our clock. 0 if its times
 * cannot be set against either clock. */
int64_t age_readout_ns(const struct pd_frames_message *frames, bool shares_clock, int64_t sending_ns);

int64_t thread_time_ns(void);

/* A stretch of the cpu backend's arithmetic. On a GPU, whose waits look like work, it stays zeros. */
struct work {
    int64_t start_ns, end_ns;
    int64_t thread_ns; /* for which the thread ran, or the sensor's own, on which it may wait */
    int64_t used_ns;   /* those threads' clocks, as last read */
};

/* `sensor` is NULL for work that is not timed. */
struct work work_begin(const struct pd_sensor *sensor);
/* The same without a system call, for a pair's path. What the threads have done since `last` counts towards it. */
struct work work_begin_after(const struct work *last, const struct pd_sensor *sensor);
void work_end(struct work *work, const struct pd_sensor *sensor);

struct age {
    int64_t light_ns; /* the exposure's end, or else the sending */
    int64_t grace_ns;
};

/* At the receipt. `preparing` is work just before, for which the pair may have waited. */
struct age age_of(const struct arrival *arrival, const struct work *preparing);
void age_add_work(struct age *age, const struct work *work, int64_t since_ns);

bool age_is_stale(const struct age *age, const struct pd_config *config, int64_t now_ns);
/* Where no key says otherwise, a loop should not follow a search that only its own length keeps from being stale. */
bool age_makes_search_late(const struct work *search, const struct pd_config *config);

#endif
