/* A sensor that goes through a workload, pair by pair. Every result is checked, whether or not it is timed. */
#ifndef PD_BENCH_TIMED_SENSOR_H
#define PD_BENCH_TIMED_SENSOR_H

#include "tools/bench/figures.h"
#include "tools/bench/tally.h"

enum start { START_COLD, START_TRACKING, STARTS };

/* Starts as zeros, and timed_sensor_close accepts it in any state. */
struct timed_sensor {
    const struct workload *workload;
    const char *backend;
    struct pd_sensor *sensor;
    bool has_thread;
    uint64_t step;
    int last_sample;
    struct sensor_record {
        struct latency estimate, prepare;
        struct tally tally;
        int64_t with_sharpness, with_motion; /* results that had them */
        double sigma_nm;                     /* the sum of the error bars' norms */
        uint64_t allocations;
    } records[STARTS];
};

/* Borrows the workload, which must be solved or a closed loop, and the name. Goes through the lead-in. */
enum pd_status timed_sensor_open(struct timed_sensor *timed, const struct workload *workload, const char *backend,
                                 struct pd_error *err);
void timed_sensor_close(struct timed_sensor *timed);

/* From now on it works as a spinning daemon's does, and its record of tracking starts anew. A kernel may then hold the
 * GPU, so no other sensor should be timed beside it. */
enum pd_status timed_sensor_start_thread(struct timed_sensor *timed, struct pd_error *err);

/* Estimates the next pair and, when tracking, prepares for the one after. */
enum pd_status timed_sensor_step(struct timed_sensor *timed, enum start start, bool recorded, struct pd_error *err);

/* backend, estimate, sigma_norm_nm, allocations_per_pair, device_bytes and the tally's; when tracking, also prepare. */
json_t *timed_sensor_figures(const struct timed_sensor *timed, enum start start);

#endif
