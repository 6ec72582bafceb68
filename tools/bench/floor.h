/* What no sensor can beat: the time to bring a pair's bytes to where they are worked on, and one word back. */
#ifndef PD_BENCH_FLOOR_H
#define PD_BENCH_FLOOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "phasediv/error.h"

#ifdef __cplusplus
extern "C" {
#endif

/* floor.cu: `count` times for the GPU to read so many bytes of the host's memory and answer, by a kernel that is
 * launched for each or, if it `is_resident`, waits for them. Nothing else may be using the GPU. */
enum pd_status pd_gpu_time_floor(size_t bytes, bool is_resident, int count, int64_t *times_ns, struct pd_error *err);

struct latency;
struct workload;

/* pair_floor.c: that for a workload's pairs or, on `cpu`, one read of each. */
enum pd_status pair_floor_time(const struct workload *workload, const char *backend, bool is_resident,
                               struct latency *times, struct pd_error *err);

#ifdef __cplusplus
}
#endif
#endif
