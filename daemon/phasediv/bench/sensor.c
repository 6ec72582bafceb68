/* Whole estimates in this process: cold starts, then tracking. Every result that is timed is checked. */
#include <math.h>
#include <stdlib.h>

#include "daemon/phasediv/bench/allocations.h"
#include "daemon/phasediv/bench/bench.h"
#include "daemon/phasediv/bench/turns.h"
#include "phasediv/clock.h"

#define SECONDS_EACH 0.4

enum start { START_COLD, START_TRACKING, STARTS };

struct record {
    struct latency estimate, prepare;
    int64_t iterations, tracked;
    uint64_t allocations;
};

struct trial {
    const struct bench *bench;
    enum start start;
    struct player {
        struct pd_sensor *sensor;
        uint64_t step;
        struct record records[STARTS];
    } players[BENCH_MAX_BACKENDS];
};

static enum pd_status estimate_once(void *context, int index, bool timed, struct pd_error *err)
{
    struct trial *trial = context;
    struct player *player = &trial->players[index];
    const struct workload *workload = &trial->bench->workload;
    const int sample = workload_index(workload, player->step++);
    const struct pd_request request = { .cold = trial->start == START_COLD };
    struct pd_result result;

    const uint64_t allocations = allocations_so_far();
    const int64_t start_ns = pd_monotonic_ns();
    PD_TRY(pd_sensor_estimate(player->sensor, &workload->samples[sample].pair, &request, &result, err));
    const int64_t estimated_ns = pd_monotonic_ns();
    if (!request.cold)
        PD_TRY(pd_sensor_prepare(player->sensor, err));
    const int64_t prepared_ns = pd_monotonic_ns();

    if (timed) {
        struct record *record = &player->records[trial->start];
        record->allocations += allocations_so_far() - allocations;
        latency_add(&record->estimate, estimated_ns - start_ns);
        latency_add(&record->prepare, prepared_ns - estimated_ns);
        record->iterations += result.iterations;
        record->tracked += result.lock == PD_LOCK_TRACKING;
    }
    return workload_check(workload, sample, &result, trial->bench->backends[index], err);
}

static double allocations_a_pair(const struct record *record)
{
    return allocations_are_counted() ? (double)record->allocations / (double)record->estimate.count : NAN;
}

static json_t *row_of(const struct trial *trial, int index)
{
    const struct player *player = &trial->players[index];
    const struct record *record = &player->records[trial->start];
    const double pairs = (double)record->estimate.count;
    json_t *row = json_pack("{ss so sf so}", "backend", trial->bench->backends[index], "estimate",
                            figure_times(&record->estimate), "iterations", (double)record->iterations / pairs,
                            "allocations_per_pair", figure_number(allocations_a_pair(record)));
    if (trial->start == START_TRACKING)
        json_object_update_new(row, json_pack("{so sf}", "prepare", figure_times(&record->prepare), "tracked_percent",
                                              100 * (double)record->tracked / pairs));
    else
        json_object_set_new(row, "device_bytes", json_integer((json_int_t)pd_sensor_device_bytes(player->sensor)));
    return row;
}

static enum pd_status run(struct bench *bench, struct trial *trial, json_t *figures, struct pd_error *err)
{
    PD_TRY(workload_solve(&bench->workload, bench->reference, err));
    for (int i = 0; i < bench->backend_count; i++)
        PD_TRY(pd_sensor_create(&trial->players[i].sensor, &bench->workload.settings, bench->backends[i], err));
    for (trial->start = 0; trial->start < STARTS; trial->start++) {
        PD_TRY(take_turns(bench->backend_count, SECONDS_EACH * bench->seconds, estimate_once, trial, err));
        json_t *rows = figure_rows(figures, trial->start == START_COLD ? "cold" : "tracking");
        for (int i = 0; i < bench->backend_count; i++)
            json_array_append_new(rows, row_of(trial, i));
    }

    const struct record *records = trial->players[0].records;
    targets_set(&bench->targets, TARGET_COLD_START, figure_median_us(&records[START_COLD].estimate) / 1e3);
    targets_set(&bench->targets, TARGET_DEVICE_MEMORY,
                (double)pd_sensor_device_bytes(trial->players[0].sensor) / (1 << 20));
    targets_set(&bench->targets, TARGET_ALLOCATIONS,
                fmax(allocations_a_pair(&records[START_COLD]), allocations_a_pair(&records[START_TRACKING])));
    return PD_OK;
}

static enum pd_status measure(struct bench *bench, json_t *figures, struct pd_error *err)
{
    struct trial *trial = calloc(1, sizeof *trial);
    if (!trial)
        return pd_fail(err, PD_ERR_NOMEM, "out of memory");
    trial->bench = bench;
    const enum pd_status status = run(bench, trial, figures, err);
    for (int i = 0; i < bench->backend_count; i++)
        pd_sensor_destroy(&trial->players[i].sensor);
    free(trial);
    return status;
}

static void print(const json_t *figures)
{
    static const struct column cold[] = {
        { "backend", "backend" },           TIMES_COLUMNS("estimate"),
        { "iterations", "iterations" },     { "allocations", "allocations_per_pair" },
        { "device bytes", "device_bytes" }, { 0 },
    };
    static const struct column tracking[] = {
        { "backend", "backend" },           TIMES_COLUMNS("estimate"),
        { "iterations", "iterations" },     { "allocations", "allocations_per_pair" },
        { "tracked %", "tracked_percent" }, { 0 },
    };
    static const struct column preparing[] = { { "backend", "backend" }, TIMES_COLUMNS("prepare"), { 0 } };
    figure_print_table("Cold start, in us. Allocations are a pair's calls of malloc and its kin, in any library, on "
                       "the calling thread",
                       cold, json_object_get(figures, "cold"));
    figure_print_table("Tracking, in us: the estimate, from frames in ordinary memory", tracking,
                       json_object_get(figures, "tracking"));
    figure_print_table("Tracking, in us: preparing for the next pair", preparing, json_object_get(figures, "tracking"));
}

const struct section section_sensor = { "sensor", measure, print };
