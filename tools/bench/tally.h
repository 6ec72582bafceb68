/* Checks a run's results against their workload, and counts what they were. */
#ifndef PD_BENCH_TALLY_H
#define PD_BENCH_TALLY_H

#include "tools/bench/workload.h"

/* Starts as zeros. */
struct tally {
    int64_t results, valid, tracked, iterations;
    int64_t with_truth;       /* valid results of a closed loop */
    double error_over_sigma2; /* summed over those */
    double tail_nm;           /* summed over the valid ones */
};

void tally_add(struct tally *tally, const struct workload *workload, int index, const struct pd_result *result);

/* What a closed loop leaves is so small that few wrong results are off by themselves. This fails, naming `who`, if on
 * the whole they are. */
enum pd_status tally_check(const struct tally *tally, const char *who, struct pd_error *err);

/* The members that these columns name. Each is null if no result gives it. */
json_t *tally_figures(const struct tally *tally);

#define TALLY_COLUMNS                                                                                                  \
    { "valid %", "valid_percent" }, { "tracked %", "tracked_percent" }, { "iterations", "iterations" },                \
        { "error / bars", "error_over_sigma" },                                                                        \
    {                                                                                                                  \
        "tail, nm", "tail_rms_nm"                                                                                      \
    }

#endif
