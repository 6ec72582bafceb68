/* Whole estimates in this process: cold starts and tracking, then anchors in the closed loops and on a thread. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/bench/bench.h"
#include "tools/bench/closed_loop.h"
#include "tools/bench/timed_sensor.h"
#include "tools/bench/timing.h"

#define SECONDS_EACH 0.4
#define ANCHOR_SECONDS 0.2

struct trial {
    enum start start;
    struct timed_sensor sensors[BENCH_MAX_BACKENDS];
    struct closed_loop loop;
};

static enum pd_status estimate_once(void *context, int index, bool timed, struct pd_error *err)
{
    struct trial *trial = context;
    return timed_sensor_step(&trial->sensors[index], trial->start, timed, err);
}

static void close_sensors(struct trial *trial)
{
    for (int i = 0; i < COUNT(trial->sensors); i++)
        timed_sensor_close(&trial->sensors[i]);
    memset(trial->sensors, 0, sizeof trial->sensors);
}

static enum pd_status compare_backends(struct bench *bench, struct trial *trial, json_t *figures, struct pd_error *err)
{
    PD_TRY(workload_solve(&bench->workload, bench->reference, err));
    for (int i = 0; i < bench->backend_count; i++)
        PD_TRY(timed_sensor_open(&trial->sensors[i], &bench->workload, bench->backends[i], err));
    for (trial->start = 0; trial->start < STARTS; trial->start++) {
        PD_TRY(time_interleaved(bench->backend_count, SECONDS_EACH * bench->seconds, estimate_once, trial, err));
        json_t *rows = figure_rows(figures, trial->start == START_COLD ? "cold" : "tracking");
        for (int i = 0; i < bench->backend_count; i++)
            json_array_append_new(rows, timed_sensor_figures(&trial->sensors[i], trial->start));
    }
    return PD_OK;
}

/* The first backend by itself: without a thread, when preparing is the making of one anchor, and then with one. The
 * summary has the second, where the anchor shares the GPU with a waiting kernel, as a spinning daemon's does. */
static enum pd_status time_anchors(const struct bench *bench, struct trial *trial, const struct workload *workload,
                                   const char *name, json_t *rows, struct pd_error *err)
{
    struct timed_sensor *sensor = &trial->sensors[0];
    trial->start = START_TRACKING;
    PD_TRY(timed_sensor_open(sensor, workload, bench->backends[0], err));
    for (int has_thread = 0; has_thread <= 1; has_thread++) {
        if (has_thread)
            PD_TRY(timed_sensor_start_thread(sensor, err));
        PD_TRY(time_interleaved(1, ANCHOR_SECONDS * bench->seconds, estimate_once, trial, err));
        PD_TRY(tally_check(&sensor->records[START_TRACKING].tally, name, err));
        json_t *row = json_pack("{ss sb}", "workload", name, "thread", has_thread);
        json_object_update_new(row, timed_sensor_figures(sensor, START_TRACKING));
        json_array_append_new(rows, row);
    }
    close_sensors(trial);
    return PD_OK;
}

static double largest(const json_t *rows, const char *path, double from)
{
    for (size_t i = 0; i < json_array_size(rows); i++)
        from = fmax(from, figure_at(json_array_get(rows, i), path));
    return from;
}

static enum pd_status run(struct bench *bench, struct trial *trial, json_t *figures, struct pd_error *err)
{
    struct summary *summary = &bench->summary;
    PD_TRY(compare_backends(bench, trial, figures, err));
    close_sensors(trial);
    const json_t *cold = json_array_get(json_object_get(figures, "cold"), 0);
    summary_set(summary, SUMMARY_COLD_START, figure_at(cold, "estimate.median_us") / 1e3);

    json_t *rows = figure_rows(figures, "anchors");
    PD_TRY(time_anchors(bench, trial, &bench->workload, "input", rows, err));
    summary_set(summary, SUMMARY_ANCHOR, figure_at(json_array_get(rows, 1), "prepare.median_us"));
    for (enum loop_kind kind = LOOP_SCENE; kind <= LOOP_STAR && !bench->has_own_input; kind++) {
        const size_t first = json_array_size(rows);
        PD_TRY(closed_loop_record(&trial->loop, kind, CLOSED_LOOP_RATE_HZ, ANCHOR_SECONDS * bench->seconds, err));
        PD_TRY(time_anchors(bench, trial, &trial->loop.workload, closed_loop_name(kind), rows, err));
        summary_set(summary, kind == LOOP_STAR ? SUMMARY_STAR_ANCHOR : SUMMARY_SCENE_ANCHOR,
                    figure_at(json_array_get(rows, first + 1), "prepare.median_us"));
    }
    summary_set(summary, SUMMARY_DEVICE_MEMORY, largest(rows, "device_bytes", 0) / (1 << 20));
    summary_set(summary, SUMMARY_ALLOCATIONS,
                largest(rows, "allocations_per_pair", figure_at(cold, "allocations_per_pair")));
    return PD_OK;
}

static enum pd_status measure(struct bench *bench, json_t *figures, struct pd_error *err)
{
    struct trial *trial = calloc(1, sizeof *trial);
    if (!trial)
        return pd_fail(err, PD_ERR_NOMEM, "out of memory");
    const enum pd_status status = run(bench, trial, figures, err);
    close_sensors(trial);
    closed_loop_free(&trial->loop);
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
    static const struct column anchors[] = {
        { "workload", "workload" },
        { "thread", "thread" },
        { "estimate", "estimate.median_us" },
        { "99%", "estimate.p99_us" },
        { "anchor", "prepare.median_us" },
        { "99%", "prepare.p99_us" },
        { "samples", "prepare.count" },
        TALLY_COLUMNS,
        { "allocations", "allocations_per_pair" },
        { 0 },
    };
    figure_print_table("Cold start, in us. Allocations are a pair's calls of malloc and its kin, in any library, on "
                       "the caller's thread",
                       cold, json_object_get(figures, "cold"));
    figure_print_table("Tracking, in us: the estimate, from frames in ordinary memory", tracking,
                       json_object_get(figures, "tracking"));
    figure_print_table("Tracking, in us: preparing for the next pair", preparing, json_object_get(figures, "tracking"));
    figure_print_table("The first backend, in us: the estimate, and a new anchor after each", anchors,
                       json_object_get(figures, "anchors"));
}

const struct section section_sensor = { "sensor", measure, print, true };
