/* Interleaved timing, so that a change of clock speed or load falls on all subjects alike; and allocation counts. */
#ifndef PD_BENCH_TIMING_H
#define PD_BENCH_TIMING_H

#include <stdbool.h>
#include <stdint.h>

#include "phasediv/error.h"

#define TIMING_MAX_SUBJECTS 16

/* Takes one sample of one subject. While warming up, `timed` is false. */
typedef enum pd_status (*timing_step)(void *context, int subject, bool timed, struct pd_error *err);

/* Each subject warms up, then gets about `seconds_each` in short slices, and one timed step at least. */
enum pd_status time_interleaved(int subjects, double seconds_each, timing_step step, void *context,
                                struct pd_error *err);

/* Fails once a signal has asked the program to end. */
enum pd_status timing_check_interrupt(struct pd_error *err);

/* ---- allocations.c ---- */

/* By this thread so far, in any library: C++'s `new` and the CUDA driver's heap are included. */
uint64_t allocations_so_far(void);

/* Tries one inside a library. False where a tool such as Valgrind has taken malloc over. */
bool allocations_are_counted(void);

#endif
