/* The first backend's time to track a star, and a scene with each correction or extra measurement in turn. */
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "tools/bench/bench.h"
#include "tools/bench/detector.h"
#include "tools/bench/timed_sensor.h"
#include "tools/bench/timing.h"

#define SECONDS_EACH 0.4
#define PATH_PAIRS 6

#define STAR_PX 128
#define SCALE 1.01
#define ROTATION_DEG 1.0
#define RELATIVE_BANDWIDTH 0.18

/* The tracker refines until a step's error is under half the error bars, so a bright star takes more iterations than
 * the scene. STAR has about the scene's error bars, and is the one that the summary reports. Those from SHARPNESS on
 * borrow the scene's samples. */
enum instrument { SCENE, STAR, BRIGHT_STAR, DETECTOR, WARP, PASSBAND, SHARPNESS, MOTION, BOTH, INSTRUMENTS };

static const char *const names[INSTRUMENTS] = {
    [SCENE] = "scene",
    [STAR] = "star",
    [BRIGHT_STAR] = "bright star",
    [DETECTOR] = "scene, with dark, flat and bad pixels",
    [WARP] = "scene, with scale and rotation",
    [PASSBAND] = "scene, with an 18% passband",
    [SHARPNESS] = "scene, with sharpness",
    [MOTION] = "scene, with motion",
    [BOTH] = "scene, with sharpness and motion",
};

struct trial {
    float *maps; /* [channel][map][pixel]; the detector's settings borrow them */
    struct workload workloads[INSTRUMENTS];
    struct timed_sensor sensors[INSTRUMENTS];
};

static size_t map_px(const struct pd_settings *settings)
{
    return (size_t)settings->frame_px * (size_t)settings->frame_px;
}

static void add_maps(struct pd_settings *settings, float *maps)
{
    const size_t count = map_px(settings);
    const int side_px = settings->frame_px;
    for (int c = 0; c < PD_CHANNELS; c++, maps += DETECTOR_MAPS * count) {
        float *dark = maps + DETECTOR_DARK * count, *flat = maps + DETECTOR_FLAT * count,
              *bad = maps + DETECTOR_BAD * count;
        for (int map = 0; map < DETECTOR_MAPS; map++)
            detector_fill(map, c, settings->bias_counts, maps + map * count, count);
        settings->channels[c].dark = (struct pd_image){ dark, side_px, side_px };
        settings->channels[c].flat = (struct pd_image){ flat, side_px, side_px };
        settings->channels[c].bad_pixels = (struct pd_image){ bad, side_px, side_px };
    }
}

static void adapt(struct pd_settings *settings, enum instrument instrument, float *maps)
{
    if (instrument == STAR || instrument == BRIGHT_STAR) {
        settings->object = PD_OBJECT_POINT;
        settings->frame_px = STAR_PX;
    } else if (instrument == DETECTOR) {
        add_maps(settings, maps);
    } else if (instrument == WARP) {
        settings->channels[1].scale = SCALE;
        settings->channels[1].rotation_deg = ROTATION_DEG;
    } else if (instrument == PASSBAND) {
        settings->bandwidth_nm = RELATIVE_BANDWIDTH * settings->wavelength_nm;
    }
    settings->measures_sharpness = instrument == SHARPNESS || instrument == BOTH;
    settings->motion.is_tracked = instrument == MOTION || instrument == BOTH;
}

/* Simulating and solving take seconds, so each instrument's is done on a thread of its own. */
struct preparation {
    const struct bench *bench;
    struct trial *trial;
    enum instrument instrument;
    pthread_t thread;
    bool has_thread;
    enum pd_status status;
    struct pd_error cause;
};

static void *prepare_workload(void *context)
{
    struct preparation *own = context;
    struct pd_config config = own->bench->standard;
    struct workload *workload = &own->trial->workloads[own->instrument];
    adapt(&config.settings, own->instrument, own->trial->maps);
    own->status = workload_simulate(workload, &config, own->instrument == STAR ? WORKLOAD_FAINT_STAR : WORKLOAD_SUNSPOT,
                                    PATH_PAIRS, &own->cause);
    if (own->status == PD_OK)
        own->status = workload_solve(workload, own->bench->reference, &own->cause);
    return NULL;
}

static enum pd_status fail_for(int instrument, const struct pd_error *cause, struct pd_error *err)
{
    return pd_fail(err, cause->status, "%s: %.900s", names[instrument], cause->message);
}

static enum pd_status prepare_workloads(const struct bench *bench, struct trial *trial, struct pd_error *err)
{
    struct preparation preparations[SHARPNESS];
    for (int i = 0; i < SHARPNESS; i++) {
        struct preparation *own = &preparations[i];
        *own = (struct preparation){ .bench = bench, .trial = trial, .instrument = i };
        own->has_thread = pthread_create(&own->thread, NULL, prepare_workload, own) == 0;
        if (!own->has_thread)
            prepare_workload(own);
    }
    for (int i = 0; i < SHARPNESS; i++)
        if (preparations[i].has_thread)
            pthread_join(preparations[i].thread, NULL);
    for (int i = 0; i < SHARPNESS; i++)
        if (preparations[i].status != PD_OK)
            return fail_for(i, &preparations[i].cause, err);
    for (int i = SHARPNESS; i < INSTRUMENTS; i++) {
        trial->workloads[i] = trial->workloads[SCENE];
        adapt(&trial->workloads[i].settings, i, trial->maps);
    }
    return PD_OK;
}

static enum pd_status track_once(void *context, int instrument, bool timed, struct pd_error *err)
{
    struct trial *trial = context;
    struct pd_error cause;
    const enum pd_status status = timed_sensor_step(&trial->sensors[instrument], START_TRACKING, timed, &cause);
    return status == PD_OK ? PD_OK : fail_for(instrument, &cause, err);
}

/* NaN unless most results had what the instrument is to measure, since the median would then be without it. */
static double added_us(const struct trial *trial, enum instrument instrument)
{
    const struct pd_settings *settings = &trial->workloads[instrument].settings;
    const struct sensor_record *own = &trial->sensors[instrument].records[START_TRACKING];
    if ((settings->measures_sharpness && 2 * own->with_sharpness <= own->estimate.count) ||
        (settings->motion.is_tracked && 2 * own->with_motion <= own->estimate.count))
        return NAN;
    return figure_median_us(&own->estimate) - figure_median_us(&trial->sensors[SCENE].records[START_TRACKING].estimate);
}

static json_t *row_of(const struct trial *trial, enum instrument instrument)
{
    const struct sensor_record *own = &trial->sensors[instrument].records[START_TRACKING];
    const struct sensor_record *scene = &trial->sensors[SCENE].records[START_TRACKING];
    json_t *row = json_pack(
        "{ss si so so}", "instrument", names[instrument], "frame_px", trial->workloads[instrument].settings.frame_px,
        "estimate_over_scene", figure_number(figure_median_us(&own->estimate) / figure_median_us(&scene->estimate)),
        "prepare_over_scene", figure_number(figure_median_us(&own->prepare) / figure_median_us(&scene->prepare)));
    json_object_set_new(row, "estimate_added_us", figure_number(added_us(trial, instrument)));
    json_object_update_new(row, timed_sensor_figures(&trial->sensors[instrument], START_TRACKING));
    return row;
}

static enum pd_status run(struct bench *bench, struct trial *trial, json_t *rows, struct pd_error *err)
{
    trial->maps = calloc(map_px(&bench->standard.settings) * DETECTOR_MAPS * PD_CHANNELS, sizeof *trial->maps);
    if (!trial->maps)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a detector's maps");
    PD_TRY(prepare_workloads(bench, trial, err));
    struct pd_error cause;
    for (int i = 0; i < INSTRUMENTS; i++)
        if (timed_sensor_open(&trial->sensors[i], &trial->workloads[i], bench->backends[0], &cause) != PD_OK)
            return fail_for(i, &cause, err);
    PD_TRY(time_interleaved(INSTRUMENTS, SECONDS_EACH * bench->seconds, track_once, trial, err));

    for (int i = 0; i < INSTRUMENTS; i++)
        json_array_append_new(rows, row_of(trial, i));
    summary_set(&bench->summary, SUMMARY_STAR_ESTIMATE, figure_at(json_array_get(rows, STAR), "estimate_over_scene"));
    summary_set(&bench->summary, SUMMARY_STAR_PREPARE, figure_at(json_array_get(rows, STAR), "prepare_over_scene"));
    summary_set(&bench->summary, SUMMARY_SHARPNESS_ADDS, added_us(trial, SHARPNESS));
    summary_set(&bench->summary, SUMMARY_MOTION_ADDS, added_us(trial, MOTION));
    summary_set(&bench->summary, SUMMARY_BOTH_ADD, added_us(trial, BOTH));
    return PD_OK;
}

static enum pd_status measure(struct bench *bench, json_t *figures, struct pd_error *err)
{
    struct trial *trial = calloc(1, sizeof *trial);
    if (!trial)
        return pd_fail(err, PD_ERR_NOMEM, "out of memory");
    const enum pd_status status = run(bench, trial, figure_rows(figures, "tracking"), err);
    for (int i = 0; i < INSTRUMENTS; i++) {
        timed_sensor_close(&trial->sensors[i]);
        if (i < SHARPNESS)
            workload_free(&trial->workloads[i]);
    }
    free(trial->maps);
    free(trial);
    return status;
}

static void print(const json_t *figures)
{
    static const struct column columns[] = {
        { "instrument", "instrument" },
        { "frame", "frame_px" },
        { "backend", "backend" },
        { "estimate", "estimate.median_us" },
        { "/ scene", "estimate_over_scene" },
        { "- scene", "estimate_added_us" },
        { "99%", "estimate.p99_us" },
        { "prepare", "prepare.median_us" },
        { "/ scene", "prepare_over_scene" },
        { "iterations", "iterations" },
        { "error bars, nm", "sigma_norm_nm" },
        { "tracked %", "tracked_percent" },
        { "samples", "estimate.count" },
        { 0 },
    };
    figure_print_table("Tracking by instrument, in us: medians, from frames in ordinary memory", columns,
                       json_object_get(figures, "tracking"));
}

const struct section section_instruments = { "instruments", measure, print, false };
