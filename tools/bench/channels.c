/* How the first backend's time and memory grow with the channels of a focus stack. */
#include <stdlib.h>
#include <string.h>

#include "tools/bench/bench.h"
#include "tools/bench/timed_sensor.h"
#include "tools/bench/timing.h"

#define SECONDS_EACH 0.2
#define PATH_PAIRS 6
#define FRAME_PX 128
#define LAST_MODE 21
#define SCENE_SAMPLING 2.1 /* which makes the frame just over 60 lambda/D */
#define MAX_CPU_CHANNELS 3

static const int channel_counts[] = { 1, 2, 3, 7, 25 };

struct trial {
    struct pd_config config;
    struct workload workload;
    struct timed_sensor sensor;
    enum start start;
};

/* One channel is a wave out of focus, and of two the other is in focus. More lie evenly from -1 to 1 waves. */
static void set_up(struct pd_config *config, enum pd_object object, int count)
{
    struct pd_settings *settings = &config->settings;
    settings->object = object;
    settings->frame_px = FRAME_PX;
    settings->last_mode = LAST_MODE;
    settings->sampling = object == PD_OBJECT_POINT ? settings->sampling : SCENE_SAMPLING;
    settings->channel_count = count;
    for (int c = 0; c < count; c++) {
        const double waves_pv = count <= 2 ? c + 2 - count : 2.0 * c / (count - 1) - 1;
        settings->channels[c].zernike_nm[4] = waves_pv * pd_config_nm_rms_per_wave_pv(config);
    }
}

static enum pd_status estimate_once(void *context, int subject, bool timed, struct pd_error *err)
{
    (void)subject;
    struct trial *trial = context;
    return timed_sensor_step(&trial->sensor, trial->start, timed, err);
}

/* The backend is checked against the simulation's truth, since the reference would take minutes on a tall stack. */
static enum pd_status run(const struct bench *bench, struct trial *trial, json_t *rows, struct pd_error *err)
{
    const struct pd_settings *settings = &trial->config.settings;
    const bool is_point = settings->object == PD_OBJECT_POINT;
    PD_TRY(workload_simulate(&trial->workload, &trial->config, is_point ? WORKLOAD_FAINT_STAR : WORKLOAD_SUNSPOT,
                             PATH_PAIRS, err));
    PD_TRY(workload_solve(&trial->workload, bench->backends[0], err));
    PD_TRY(timed_sensor_open(&trial->sensor, &trial->workload, bench->backends[0], err));
    for (trial->start = 0; trial->start < STARTS; trial->start++)
        PD_TRY(time_interleaved(1, SECONDS_EACH * bench->seconds, estimate_once, trial, err));
    json_array_append_new(rows,
                          json_pack("{ss si so so}", "object", is_point ? "star" : "scene", "channels",
                                    settings->channel_count, "cold", timed_sensor_figures(&trial->sensor, START_COLD),
                                    "tracking", timed_sensor_figures(&trial->sensor, START_TRACKING)));
    return PD_OK;
}

static enum pd_status measure_stack(const struct bench *bench, enum pd_object object, int count, json_t *rows,
                                    struct pd_error *err)
{
    struct trial *trial = calloc(1, sizeof *trial);
    if (!trial)
        return pd_fail(err, PD_ERR_NOMEM, "out of memory");
    trial->config = bench->standard;
    set_up(&trial->config, object, count);
    struct pd_error cause;
    const enum pd_status status = run(bench, trial, rows, &cause);
    timed_sensor_close(&trial->sensor);
    workload_free(&trial->workload);
    free(trial);
    return status == PD_OK ? PD_OK
                           : pd_fail(err, status, "a %s in %d channels: %.900s",
                                     object == PD_OBJECT_POINT ? "star" : "scene", count, cause.message);
}

/* A stack that fails does not stop the others. */
static enum pd_status measure(struct bench *bench, json_t *figures, struct pd_error *err)
{
    static const enum pd_object objects[] = { PD_OBJECT_POINT, PD_OBJECT_EXTENDED };
    const int max_count = strcmp(bench->backends[0], "cpu") == 0 ? MAX_CPU_CHANNELS : PD_MAX_CHANNELS;
    json_t *rows = figure_rows(figures, "stacks");
    enum pd_status status = PD_OK;
    for (int o = 0; o < COUNT(objects); o++) {
        for (int i = objects[o] == PD_OBJECT_POINT ? 0 : 1; i < COUNT(channel_counts) && channel_counts[i] <= max_count;
             i++) {
            PD_TRY(timing_check_interrupt(err));
            const enum pd_status own =
                measure_stack(bench, objects[o], channel_counts[i], rows, status == PD_OK ? err : NULL);
            status = status == PD_OK ? own : status;
        }
    }
    return status;
}

static void print(const json_t *figures)
{
    static const struct column columns[] = {
        { "object", "object" },
        { "channels", "channels" },
        { "backend", "cold.backend" },
        { "cold", "cold.estimate.median_us" },
        { "iterations", "cold.iterations" },
        { "tracked", "tracking.estimate.median_us" },
        { "iterations", "tracking.iterations" },
        { "prepare", "tracking.prepare.median_us" },
        { "tracked %", "tracking.tracked_percent" },
        { "error bars, nm", "tracking.sigma_norm_nm" },
        { "device bytes", "cold.device_bytes" },
        { 0 },
    };
    figure_print_table("By channels, in us: medians, for 128 px and modes to 21", columns,
                       json_object_get(figures, "stacks"));
}

const struct section section_channels = { "channels", measure, print, false };
