/* The headline workloads: an adaptive-optics loop under turbulence, closed beforehand on a perfect sensor. */
#ifndef PD_BENCH_CLOSED_LOOP_H
#define PD_BENCH_CLOSED_LOOP_H

#include "tools/bench/folder.h"
#include "tools/bench/workload.h"

#define CLOSED_LOOP_RATE_HZ 1000

/* The scene and the star have a dark and a flat. The bare scene has neither, and the flawed one also bad pixels. */
enum loop_kind { LOOP_SCENE, LOOP_STAR, LOOP_BARE_SCENE, LOOP_FLAWED_SCENE };

/* Starts as zeros, and closed_loop_free accepts it in any state. */
struct closed_loop {
    enum loop_kind kind;
    double rate_hz;
    char folder[ENDPOINT_BYTES]; /* has the detector's files */
    char config_text[1024];
    struct pd_config config;
    struct workload workload;
};

const char *closed_loop_name(enum loop_kind kind);

/* Records the loop as it runs at that rate, on all cores, unless that is what it holds. It records no more than
 * `seconds` of playing will use. */
enum pd_status closed_loop_record(struct closed_loop *loop, enum loop_kind kind, double rate_hz, double seconds,
                                  struct pd_error *err);
void closed_loop_free(struct closed_loop *loop);

#endif
