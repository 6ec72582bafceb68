/* Backends' operations on one pair, checked against the reference backend and then timed side by side. */
#ifndef PD_BENCH_COMPARISON_H
#define PD_BENCH_COMPARISON_H

#include "lib/estimator/problem.h"
#include "tools/bench/bench.h"
#include "tools/bench/timing.h"

#define EVALUATION_KINDS 2 /* of enum pd_evaluation */

enum timing_method {
    TIME_DEVICE, /* a queue of evaluations, over their number */
    TIME_CALL,   /* one evaluation, until the host has its result */
    TIMING_METHODS
};

struct candidate {
    struct pd_problem problem;
    int parameters;
    struct pd_normal expected;
    double error; /* the largest difference from that, where 1 is a value's own size */
    int queue_length[EVALUATION_KINDS];
    struct latency times[EVALUATION_KINDS][TIMING_METHODS];
};

/* Starts as zeros, and comparison_free accepts it in any state. */
struct comparison {
    struct candidate *candidates[TIMING_MAX_SUBJECTS];
    int count;
    bool has_longest_tail; /* set before any is added */
};

struct test_case {
    const struct pd_settings *settings;
    struct pd_shape shape;
    const struct pd_pair *pair;
};

/* The same problem, with its optics on a larger grid. */
struct test_case test_case_on_grid(struct test_case test_case, int grid_px);

/* Adds a candidate for each backend, unless its results are wrong. */
enum pd_status comparison_add(struct comparison *comparison, const struct bench *bench,
                              const struct test_case *test_case, const char *const *backends, int backend_count,
                              struct pd_error *err);

/* Times every candidate for about `seconds_each`, and checks its results once more. */
enum pd_status comparison_run(struct comparison *comparison, enum pd_evaluation evaluation, enum timing_method method,
                              double seconds_each, struct pd_error *err);
void comparison_free(struct comparison *comparison);

static inline double candidate_device_us(const struct candidate *candidate, enum pd_evaluation evaluation)
{
    return figure_median_us(&candidate->times[evaluation][TIME_DEVICE]);
}

/* backend, grid_px, relative_error, device, call, and the speedup of device time over the baseline's. */
json_t *candidate_figures(const struct candidate *candidate, enum pd_evaluation evaluation,
                          const struct candidate *baseline);

#endif
