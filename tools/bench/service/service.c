/* The real daemon in a loop: its latency at 1 kHz, beside the floor and a null solver's, and the rate that it sustains.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/bench/closed_loop.h"
#include "tools/bench/floor.h"
#include "tools/bench/service/traffic.h"
#include "tools/cli/common/command.h"

#define LOOP_SECONDS 2.0
#define NULL_SECONDS 1.0
#define RATE_SECONDS 0.6
#define LONG_PAIRS 1e6
#define MAX_SKIPPED_PERCENT 0.1
#define MIN_VALID_PERCENT 99.0
/* No higher rate is tried after one that left out this much, which is more than a hiccup of the machine does. */
#define HOPELESS_PERCENT 10.0
#define MAX_SCENE_RATE_HZ 25000
/* A run stands for its rate of pairs, or of images, only if it reached this fraction of it. */
#define MIN_RATE_FRACTION 0.99
#define MIN_IMAGE_FRACTION 0.8

static const double rates_hz[] = { 2000, 5000, 10000, 15000, 20000, 25000, 35000, 50000 };
static const char *const lane_names[LANES] = { "ipc", "shm" };

const char *const service_run_names[RUNS] = {
    [RUN_SCENE] = "scene",       [RUN_STAR] = "star", [RUN_DETECTOR] = "detector",
    [RUN_BLOCKING] = "blocking", [RUN_IPC] = "ipc",   [RUN_NULL] = "null",
    [RUN_RATES] = "rates",       [RUN_LONG] = "long", [RUN_STAR_RATES] = "star-rates",
};

enum task { TASK_NULL, TASK_LOOP, TASK_IMAGES, TASK_RATES, TASK_LONG };

static const char *const task_names[] = {
    [TASK_NULL] = "null solver", [TASK_LOOP] = "solver", [TASK_IMAGES] = "with images",
    [TASK_RATES] = "solver",     [TASK_LONG] = "solver",
};

/* In an order that records each loop once. A user's input stands in for the scene, with or without flaws. */
static const struct trial {
    enum service_run run;
    enum task task;
    enum loop_kind kind;
    enum lane lane;
    enum summary_figure figure; /* the first of those that it sets */
} trials[] = {
    { RUN_IPC, TASK_LOOP, LOOP_SCENE, LANE_IPC, SUMMARY_IPC_MEDIAN },
    { RUN_IPC, TASK_IMAGES, LOOP_SCENE, LANE_IPC, SUMMARY_IPC_IMAGES_P99 },
    { RUN_NULL, TASK_NULL, LOOP_SCENE, LANE_IPC, SUMMARY_IPC_OVER_NULL },
    { RUN_BLOCKING, TASK_LOOP, LOOP_SCENE, LANE_SHM, SUMMARY_BLOCKING_MEDIAN },
    { RUN_SCENE, TASK_LOOP, LOOP_SCENE, LANE_SHM, SUMMARY_SHM_MEDIAN },
    { RUN_NULL, TASK_NULL, LOOP_SCENE, LANE_SHM, SUMMARY_SHM_OVER_NULL },
    { RUN_RATES, TASK_RATES, LOOP_SCENE, LANE_SHM, SUMMARY_SUSTAINED_RATE },
    { RUN_LONG, TASK_LONG, LOOP_SCENE, LANE_SHM, SUMMARY_LONG_P999_OVER_MEDIAN },
    { RUN_DETECTOR, TASK_LOOP, LOOP_BARE_SCENE, LANE_SHM, SUMMARY_BARE_MEDIAN },
    { RUN_DETECTOR, TASK_IMAGES, LOOP_FLAWED_SCENE, LANE_SHM, SUMMARY_SHM_IMAGES_P99 },
    { RUN_STAR, TASK_LOOP, LOOP_STAR, LANE_SHM, SUMMARY_STAR_MEDIAN },
    { RUN_STAR_RATES, TASK_RATES, LOOP_STAR, LANE_SHM, SUMMARY_STAR_SUSTAINED_RATE },
};

struct service {
    struct bench *bench;
    json_t *figures;
    struct closed_loop loop;
    double round_trip_us[LANES]; /* the scene's median, for the null solver's to be taken from */

    const struct trial *trial;
    struct cores cores;
    struct private_daemon daemon;
    struct traffic *traffic;
    struct latency floor;
};

static const struct workload *workload_of(const struct service *service)
{
    return service->bench->has_own_input ? &service->bench->workload : &service->loop.workload;
}

static const char *workload_name(const struct service *service)
{
    return service->bench->has_own_input ? "input" : closed_loop_name(service->trial->kind);
}

static enum pd_status start_daemon(struct service *service, struct pd_error *err)
{
    const struct bench *bench = service->bench;
    const struct closed_loop *loop = &service->loop;
    const struct served_instrument recorded = { loop->config_text, strlen(loop->config_text), &loop->config,
                                                &loop->workload };
    const struct served_instrument instrument = bench->has_own_input ? served_input(bench) : recorded;
    const char *backend = service->trial->task == TASK_NULL ? NULL : bench->backends[0];
    memset(&service->floor, 0, sizeof service->floor);
    if (backend)
        PD_TRY(pair_floor_time(instrument.workload, backend, service->cores.spin, &service->floor, err));
    PD_TRY(private_daemon_serve(&service->daemon, &instrument, &service->cores, service->trial->lane, backend, err));
    return traffic_open(&service->traffic, &service->daemon, &service->cores, err);
}

static json_t *row_of(const struct service *service, const struct traffic_plan *plan,
                      const struct traffic_record *record)
{
    const double sent = (double)record->sent, answered = (double)record->answered;
    json_t *row =
        json_pack("{ss ss ss ss sb sf so sI sI sf so so so so}", "workload", workload_name(service), "lane",
                  lane_names[service->trial->lane], "wait", service->cores.spin ? "spin" : "block", "run",
                  task_names[service->trial->task], "waits_for_results", plan->waits_for_results, "asked_hz",
                  plan->rate_hz, "achieved_hz", figure_number(sent / record->seconds), "sent", (json_int_t)record->sent,
                  "answered", (json_int_t)record->answered, "skipped_percent", 100 * (sent - answered) / sent,
                  "in_daemon", figure_times(&record->in_daemon), "floor", figure_times(&service->floor), "round_trip",
                  figure_times(&record->round_trip), "histogram", figure_histogram(&record->in_daemon));
    json_object_update_new(row, tally_figures(&record->tally));
    if (plan->with_images)
        json_object_update_new(row, json_pack("{sI so}", "images", (json_int_t)record->images, "images_hz",
                                              figure_number((double)record->images / record->seconds)));
    return row;
}

/* Adds a row to a table of the figures, which keep the reference. A trial's first run starts its daemon. */
static enum pd_status play(struct service *service, double rate_hz, double seconds, const char *table, json_t **row,
                           struct pd_error *err)
{
    const struct bench *bench = service->bench;
    const enum task task = service->trial->task;
    /* A loop that is too fast for its sensor would time searches, and no tracking. */
    const bool is_too_fast = !bench->has_own_input && strcmp(bench->backends[0], "cpu") == 0;
    const struct traffic_plan plan = {
        .workload = workload_of(service),
        .rate_hz = rate_hz,
        .seconds = seconds * bench->seconds,
        .waits_for_results = is_too_fast && (task == TASK_LOOP || task == TASK_IMAGES),
        .with_images = task == TASK_IMAGES,
        .null_solver = task == TASK_NULL,
    };
    const struct traffic_record *record = NULL;
    struct pd_error cause;
    enum pd_status status = PD_OK;
    if (!bench->has_own_input)
        status = closed_loop_record(&service->loop, service->trial->kind, rate_hz, plan.seconds, &cause);
    if (status == PD_OK && !service->traffic)
        status = start_daemon(service, &cause);
    if (status == PD_OK)
        status = traffic_run(service->traffic, &plan, &record, &cause);
    if (status == PD_OK)
        status = tally_check(&record->tally, "the daemon", &cause);
    if (status != PD_OK)
        return pd_fail(err, status, "%s, %s, %s at %g Hz: %.900s", workload_name(service),
                       lane_names[service->trial->lane], task_names[task], rate_hz, cause.message);
    *row = row_of(service, &plan, record);
    json_array_append_new(json_object_get(service->figures, table), *row);
    return PD_OK;
}

/* A rate must keep up by itself and together with all lower ones, or the figure would be the luckiest run's. */
static enum pd_status find_sustained_rate(struct service *service, struct pd_error *err)
{
    const double chosen_hz = service->bench->rate_hz;
    const bool is_star = workload_of(service)->settings.object == PD_OBJECT_POINT;
    double sustained_hz = 0, sent = 0, answered = 0;
    for (int i = 0; i < (chosen_hz > 0 ? 1 : COUNT(rates_hz)); i++) {
        const double rate_hz = chosen_hz > 0 ? chosen_hz : rates_hz[i];
        if (i > 0 && rate_hz > MAX_SCENE_RATE_HZ && !is_star && service->trial->kind != LOOP_STAR)
            break;
        json_t *row = NULL;
        PD_TRY(play(service, rate_hz, RATE_SECONDS, "rates", &row, err));
        const double achieved_hz = figure_at(row, "achieved_hz"), skipped_percent = figure_at(row, "skipped_percent");
        sent += figure_at(row, "sent");
        answered += figure_at(row, "answered");
        if (fmax(skipped_percent, 100 * (sent - answered) / sent) < MAX_SKIPPED_PERCENT &&
            figure_at(row, "valid_percent") >= MIN_VALID_PERCENT)
            sustained_hz = fmax(sustained_hz, achieved_hz >= MIN_RATE_FRACTION * rate_hz ? rate_hz : achieved_hz);
        if (skipped_percent > HOPELESS_PERCENT)
            break;
    }
    summary_set(&service->bench->summary, service->trial->figure, sustained_hz / 1e3);
    return PD_OK;
}

static enum pd_status time_long_run(struct service *service, struct pd_error *err)
{
    struct summary *summary = &service->bench->summary;
    const double found_hz = 1e3 * summary_get(summary, SUMMARY_SUSTAINED_RATE);
    const double rate_hz = service->bench->rate_hz > 0 ? service->bench->rate_hz : fmax(found_hz, CLOSED_LOOP_RATE_HZ);
    json_t *row = NULL;
    PD_TRY(play(service, rate_hz, LONG_PAIRS / rate_hz, "long", &row, err));
    summary_set(summary, SUMMARY_LONG_P999_OVER_MEDIAN,
                figure_at(row, "in_daemon.p999_us") / figure_at(row, "in_daemon.median_us"));
    return PD_OK;
}

static enum pd_status time_null_solver(struct service *service, struct pd_error *err)
{
    json_t *row = NULL;
    PD_TRY(play(service, CLOSED_LOOP_RATE_HZ, NULL_SECONDS, "loops", &row, err));
    const double solver_us = service->round_trip_us[service->trial->lane];
    if (solver_us > 0)
        summary_set(&service->bench->summary, service->trial->figure,
                    solver_us - figure_at(row, "round_trip.median_us"));
    return PD_OK;
}

static enum pd_status time_with_images(struct service *service, struct pd_error *err)
{
    struct summary *summary = &service->bench->summary;
    json_t *row = NULL;
    PD_TRY(play(service, CLOSED_LOOP_RATE_HZ, LOOP_SECONDS, "loops", &row, err));
    const bool enough_images = figure_at(row, "images_hz") >= MIN_IMAGE_FRACTION * PRIVATE_DAEMON_IMAGE_RATE_HZ;
    if (!enough_images)
        command_warn("%s: images came at %.3g Hz, not %d, so that run is left out of the summary",
                     lane_names[service->trial->lane], figure_at(row, "images_hz"), PRIVATE_DAEMON_IMAGE_RATE_HZ);
    const double p99_us = enough_images ? figure_at(row, "in_daemon.p99_us") : NAN;
    summary_set(summary, service->trial->figure, p99_us);
    if (service->trial->kind == LOOP_FLAWED_SCENE && !service->bench->has_own_input)
        summary_set(summary, SUMMARY_DETECTOR_ADDS, p99_us - summary_get(summary, SUMMARY_BARE_P99));
    return PD_OK;
}

static enum pd_status time_loop(struct service *service, struct pd_error *err)
{
    static const char *const paths[] = { "in_daemon.median_us", "in_daemon.p99_us", "in_daemon.p999_us",
                                         "floor.median_us" };
    const struct trial *trial = service->trial;
    json_t *row = NULL;
    PD_TRY(play(service, CLOSED_LOOP_RATE_HZ, LOOP_SECONDS, "loops", &row, err));
    for (int i = 0; i < COUNT(paths); i++)
        summary_set(&service->bench->summary, trial->figure + i, figure_at(row, paths[i]));
    if (trial->run == RUN_SCENE || trial->run == RUN_IPC)
        service->round_trip_us[trial->lane] = figure_at(row, "round_trip.median_us");
    if (figure_at(row, "valid_percent") < MIN_VALID_PERCENT)
        command_warn("%s, %s: only %.3g%% of the results were valid, and the times are of all", workload_name(service),
                     lane_names[trial->lane], figure_at(row, "valid_percent"));
    return PD_OK;
}

/* One daemon at a time, so that each has the same cores to itself. */
static enum pd_status run_trial(struct service *service, struct pd_error *err)
{
    static enum pd_status (*const tasks[])(struct service *, struct pd_error *) = {
        [TASK_NULL] = time_null_solver,     [TASK_LOOP] = time_loop,     [TASK_IMAGES] = time_with_images,
        [TASK_RATES] = find_sustained_rate, [TASK_LONG] = time_long_run,
    };
    const struct cores *cores = &service->cores;
    const bool blocks = service->trial->run == RUN_BLOCKING;
    PD_TRY(cores_reserve(&service->cores, blocks ? BENCH_WAIT_BLOCK : service->bench->wait, err));
    if (!blocks)
        json_object_set_new(service->figures, "wait", json_string(cores->spin ? "spin" : "block"));
    if (cores->pinned)
        json_object_set_new(service->figures, "cores",
                            json_pack("{si si si}", "daemon", cores->of[CORE_DAEMON], "camera", cores->of[CORE_CAMERA],
                                      "subscriber", cores->of[CORE_SUBSCRIBER]));
    const enum pd_status status = tasks[service->trial->task](service, err);
    traffic_close(&service->traffic);
    private_daemon_stop(&service->daemon);
    cores_release(cores);
    return status;
}

/* Those that were named, or all but the long one. That takes its rate from the search, unless it is given one. */
static bool is_chosen(const struct bench *bench, const struct trial *trial)
{
    unsigned runs = bench->runs ? bench->runs : ~(1u << RUN_LONG);
    if (runs & 1u << RUN_LONG && bench->rate_hz == 0)
        runs |= 1u << RUN_RATES;
    return runs & 1u << trial->run &&
           !(bench->has_own_input && (trial->kind == LOOP_STAR || trial->kind == LOOP_BARE_SCENE));
}

static enum pd_status measure(struct bench *bench, json_t *figures, struct pd_error *err)
{
    if (bench->has_own_input)
        PD_TRY(workload_solve(&bench->workload, bench->reference, err));
    struct service *service = calloc(1, sizeof *service);
    if (!service)
        return pd_fail(err, PD_ERR_NOMEM, "out of memory");
    service->bench = bench;
    service->figures = figures;
    json_object_update_new(figures, json_pack("{ss ss sn s[] s[] s[]}", "backend", bench->backends[0], "wait", "block",
                                              "cores", "loops", "rates", "long"));
    enum pd_status status = PD_OK;
    /* A wrong result spoils only its own trial. */
    for (const struct trial *trial = trials; trial < trials + COUNT(trials); trial++) {
        if (!is_chosen(bench, trial) || (status != PD_OK && status != PD_ERR_INPUT))
            continue;
        service->trial = trial;
        struct pd_error cause;
        const enum pd_status own = run_trial(service, &cause);
        if (own != PD_OK && status != PD_OK && !command_interrupted())
            command_note("error: service: %s", err->message);
        status = own == PD_OK ? status : pd_fail(err, own, "%s", cause.message);
    }
    closed_loop_free(&service->loop);
    free(service);
    return status;
}

static const char *text_of(const json_t *figures, const char *name)
{
    return json_string_value(json_object_get(figures, name));
}

static void print_histograms(const json_t *rows)
{
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        char title[128];
        snprintf(title, sizeof title, "Receipt to publication in us, at %g kHz: %s, %s, %s, %s",
                 figure_at(row, "asked_hz") / 1e3, text_of(row, "workload"), text_of(row, "wait"), text_of(row, "lane"),
                 text_of(row, "run"));
        if (strcmp(text_of(row, "run"), task_names[TASK_NULL]) != 0)
            figure_print_histogram(title, json_object_get(row, "histogram"));
    }
}

#define LOOP_COLUMNS                                                                                                   \
    { "workload", "workload" }, { "lane", "lane" }, { "wait", "wait" },                                                \
    {                                                                                                                  \
        "run", "run"                                                                                                   \
    }
#define RATE_COLUMNS                                                                                                   \
    { "workload", "workload" },                                                                                        \
    {                                                                                                                  \
        "asked Hz", "asked_hz"                                                                                         \
    }
#define PACE_COLUMNS                                                                                                   \
    { "sent Hz", "achieved_hz" },                                                                                      \
    {                                                                                                                  \
        "skipped %", "skipped_percent"                                                                                 \
    }

static void print(const json_t *figures)
{
    static const struct column in_daemon[] = {
        LOOP_COLUMNS,
        TIMES_COLUMNS("in_daemon"),
        { "floor", "floor.median_us" },
        { 0 },
    };
    static const struct column results[] = { LOOP_COLUMNS, PACE_COLUMNS, TALLY_COLUMNS, { "images", "images" }, { 0 } };
    static const struct column round_trip[] = { LOOP_COLUMNS, TIMES_COLUMNS("round_trip"), { 0 } };
    static const struct column rates[] = {
        RATE_COLUMNS, PACE_COLUMNS, TALLY_COLUMNS, TIMES_COLUMNS("in_daemon"), { "floor", "floor.median_us" }, { 0 },
    };
    static const struct column rate_trips[] = { RATE_COLUMNS, TIMES_COLUMNS("round_trip"), { 0 } };
    const json_t *loops = json_object_get(figures, "loops");
    if (!loops)
        return;
    printf("\nThe daemon runs %s. It and its clients %s, %s.\n", text_of(figures, "backend"), text_of(figures, "wait"),
           json_is_object(json_object_get(figures, "cores")) ? "each on a core of its own" : "and are not pinned");
    if (json_is_true(json_object_get(json_array_get(loops, 0), "waits_for_results")))
        puts("The loops of 1 kHz are slowed down for it: each pair is sent once the last is answered.");
    figure_print_table("Looped at 1 kHz, in us: the daemon's receipt to its publication", in_daemon, loops);
    figure_print_table("Looped at 1 kHz: the results", results, loops);
    figure_print_table("Looped at 1 kHz, in us: the camera's send to the subscriber's receipt", round_trip, loops);
    figure_print_table("Rates on shm, and receipt to publication in us", rates, json_object_get(figures, "rates"));
    figure_print_table("Rates on shm, and send to receipt in us, which includes a pair's wait for a busy daemon",
                       rate_trips, json_object_get(figures, "rates"));
    figure_print_table("The long run on shm, and receipt to publication in us", rates,
                       json_object_get(figures, "long"));
    figure_print_table("The long run, and send to receipt in us, which includes a pair's wait for an anchor",
                       rate_trips, json_object_get(figures, "long"));
    print_histograms(loops);
    print_histograms(json_object_get(figures, "long"));
}

const struct section section_service = { "service", measure, print, true };
