/* What the sections of phasediv bench share. A section measures into JSON, and its text is printed from that. */
#ifndef PD_BENCH_BENCH_H
#define PD_BENCH_BENCH_H

#include "tools/bench/figures.h"
#include "tools/bench/summary.h"
#include "tools/bench/workload.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define BENCH_MAX_BACKENDS 3

enum bench_wait { BENCH_WAIT_AUTO, BENCH_WAIT_SPIN, BENCH_WAIT_BLOCK };

/* The parts of the section `service`. */
enum service_run {
    RUN_SCENE,
    RUN_STAR,
    RUN_DETECTOR,
    RUN_BLOCKING,
    RUN_IPC,
    RUN_NULL,
    RUN_RATES,
    RUN_STAR_RATES,
    RUN_LONG,
    RUNS
};

extern const char *const service_run_names[RUNS];

struct bench {
    double seconds; /* every timed run lasts a multiple of this */
    enum bench_wait wait;
    unsigned runs;                            /* a bit for each that is named */
    double rate_hz;                           /* the one to try and to run long at, or 0 */
    const char *backends[BENCH_MAX_BACKENDS]; /* those measured, fastest first */
    int backend_count;
    const char *baseline;  /* what the first is compared with: cufft if that is measured, or else the last */
    const char *reference; /* what results are checked against: cpu if it is built */
    bool compares_fused_with_cufft;

    bool has_own_input; /* the user's instrument, which then takes the place of the closed loops */
    char *config_text;
    size_t config_bytes;
    struct pd_config config;
    struct pd_config standard; /* the default instrument, for the sections that take no input */
    struct workload workload;
    struct summary summary;
};

struct section {
    const char *name;
    /* What it has put into `figures` before a failure was checked, and stays. */
    enum pd_status (*measure)(struct bench *bench, json_t *figures, struct pd_error *err);
    void (*print)(const json_t *figures);
    bool uses_input; /* the workload, which is made only if some section does */
};

extern const struct section section_kernels, section_paper, section_scan, section_instruments, section_channels,
    section_sensor, section_service, section_bridge, section_operators;

#endif
