/* Times a sensor's estimate and its preparation for the next pair, and counts their iterations and allocations. */
#include "tools/bench/timed_sensor.h"

#include <math.h>
#include <string.h>

#include "phasediv/clock.h"
#include "tools/bench/timing.h"

enum pd_status timed_sensor_open(struct timed_sensor *timed, const struct workload *workload, const char *backend,
                                 struct pd_error *err)
{
    timed->workload = workload;
    timed->backend = backend;
    PD_TRY(pd_sensor_create(&timed->sensor, &workload->settings, backend, err));
    while (timed->step < (uint64_t)workload->lead_in)
        PD_TRY(timed_sensor_step(timed, START_TRACKING, false, err));
    return PD_OK;
}

enum pd_status timed_sensor_start_thread(struct timed_sensor *timed, struct pd_error *err)
{
    memset(&timed->records[START_TRACKING], 0, sizeof *timed->records);
    timed->has_thread = true;
    return pd_sensor_start_thread(timed->sensor, err);
}

/* Returns once the new anchor is there. */
static enum pd_status prepare(const struct timed_sensor *timed, struct pd_error *err)
{
    for (bool is_renewing = timed->has_thread; is_renewing;)
        PD_TRY(pd_sensor_stand_by(timed->sensor, true, &is_renewing, err));
    return timed->has_thread ? PD_OK : pd_sensor_prepare(timed->sensor, err);
}

void timed_sensor_close(struct timed_sensor *timed)
{
    pd_sensor_destroy(&timed->sensor);
}

enum pd_status timed_sensor_step(struct timed_sensor *timed, enum start start, bool recorded, struct pd_error *err)
{
    const struct workload *workload = timed->workload;
    const int sample = workload_index(workload, timed->step++);
    struct pd_modes change;
    workload_mirror_change(workload, sample, workload->samples[timed->last_sample].mirror_nm, &change);
    timed->last_sample = sample;
    const struct pd_request request = {
        .cold = start == START_COLD,
        .mirror_change_nm = change.count ? change.nm : NULL,
        .mirror_change_count = change.count,
    };
    struct pd_result result;

    const uint64_t allocations = allocations_so_far();
    const int64_t start_ns = pd_monotonic_ns();
    PD_TRY(pd_sensor_estimate(timed->sensor, &workload->samples[sample].pair, &request, &result, err));
    const int64_t estimated_ns = pd_monotonic_ns();
    if (!request.cold)
        PD_TRY(prepare(timed, err));
    const int64_t prepared_ns = pd_monotonic_ns();

    if (recorded) {
        struct sensor_record *record = &timed->records[start];
        record->allocations += allocations_so_far() - allocations;
        latency_add(&record->estimate, estimated_ns - start_ns);
        latency_add(&record->prepare, prepared_ns - estimated_ns);
        tally_add(&record->tally, workload, sample, &result);
        record->sigma_nm += workload_distance_nm(workload, result.sigma_nm, NULL);
        record->with_sharpness += result.has_sharpness;
        record->with_motion += result.motion.status == PD_MOTION_VALID;
    }
    return workload_check(workload, sample, &result, timed->backend, err);
}

json_t *timed_sensor_figures(const struct timed_sensor *timed, enum start start)
{
    const struct sensor_record *record = &timed->records[start];
    const double pairs = (double)record->estimate.count;
    json_t *row = json_pack("{ss so sf so sI}", "backend", timed->backend, "estimate", figure_times(&record->estimate),
                            "sigma_norm_nm", record->sigma_nm / pairs, "allocations_per_pair",
                            figure_number(allocations_are_counted() ? (double)record->allocations / pairs : NAN),
                            "device_bytes", (json_int_t)pd_sensor_device_bytes(timed->sensor));
    json_object_update_new(row, tally_figures(&record->tally));
    if (start == START_TRACKING)
        json_object_set_new(row, "prepare", figure_times(&record->prepare));
    return row;
}
