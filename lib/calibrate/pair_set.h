/* A few pairs held in memory, for the fits that go over them many times. */
#ifndef PD_CALIBRATE_PAIR_SET_H
#define PD_CALIBRATE_PAIR_SET_H

#include "phasediv/sensor.h"

#define PD_MAX_SET_PAIRS 16

struct pd_pair_set {
    const char *backend;
    void (*on_progress)(void *context); /* called after each fit; may be NULL */
    void *progress_context;
    int pair_count;
    struct pd_pair pairs[PD_MAX_SET_PAIRS];
};

/* Takes a copy of the pair, for which there must be room. */
enum pd_status pd_pair_set_add(struct pd_pair_set *set, const struct pd_pair *pair, int channel_count,
                               struct pd_error *err);
void pd_pair_set_free(struct pd_pair_set *set);

static inline void pd_pair_set_report_progress(const struct pd_pair_set *set)
{
    if (set->on_progress)
        set->on_progress(set->progress_context);
}

/* What comes of solving the pairs under settings that may be wrong. */
struct pd_trial_solution {
    int fitted_count, valid_count, swapped_count;
    uint32_t flags;                      /* of the pairs that are not valid */
    double misfit, tail_rms_nm, z4_nm;   /* means over the valid pairs, or over the fitted ones if none is valid */
    struct pd_registration registration; /* of the last valid pair */
    struct pd_calibration calibration;   /* likewise, or of the last minimum if none is valid */
};

/* A poke or an aberration that cancels the diversity makes a pair look swapped, but not most of them. */
static inline bool pd_looks_swapped(int64_t swapped_count, int64_t valid_count)
{
    return swapped_count > 0 && swapped_count >= valid_count;
}

enum pd_trial_kind {
    PD_TRIAL_POOLED,  /* the sensor as it would run; the trial ends early if the first pairs are all refused */
    PD_TRIAL_LENIENT, /* each pair on its own, and a minimum is taken however badly it fits */
    PD_TRIAL_BRIEF,   /* the same with a short search; if that is cut off, there is no calibration */
};

/* Solves pairs on one sensor until `pair_count` have been fitted. `unknown` is as for pd_sensor_set_unknown. */
enum pd_status pd_pair_set_solve(const struct pd_pair_set *set, int pair_count, const struct pd_settings *settings,
                                 enum pd_trial_kind kind, uint32_t unknown, struct pd_trial_solution *trial,
                                 struct pd_error *err);

#endif
