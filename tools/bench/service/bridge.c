/* What phasediv bridge adds on the way in and out, over a thread that only copies the streams' frames into the lane.
 *
 * The bridge waits as it does by default, unless --wait is given. That depends on the pace, so there are two. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "lib/pipeline/formats.h"
#include "phasediv/client.h"
#include "phasediv/clock.h"
#include "proto/shm/pixels.h"
#include "tools/bench/service/private_daemon.h"
#include "tools/bench/timing.h"
#include "tools/bridges/common/stream.h"

#define SECONDS 1.0
#define WARM_UP_PAIRS 4
#define ANSWER_NS INT64_C(2000000000)
#define FIRST_ANSWER_NS 100000000 /* frames are lost until all have connected */
#define PATIENCE_NS INT64_C(120000000000)

enum route { ROUTE_COPY, ROUTE_BRIDGE, ROUTES };

static const struct pace {
    const char *key, *name;
    int64_t period_ns;
} paces[] = { { "routes", "each pair after the last answer", 0 }, { "slow_routes", "at up to 100 Hz", 10000000 } };

struct run {
    const struct bench *bench;
    const struct cores *cores;
    const struct pace *pace;
    enum route route;
    int channel_count;
    struct private_daemon daemon;
    struct stream cameras[PD_MAX_CHANNELS], modes;
    struct stream sources[PD_MAX_CHANNELS]; /* the cameras, as the copier has them open */
    struct pd_subscriber *results;
    struct pd_camera *camera;
    pthread_t copier;
    _Atomic bool copies;
    struct latency in, out, copy; /* the last is the copier's until it has ended */
    int answer_count;
};

static void *copy_frames(void *argument)
{
    struct run *run = argument;
    struct stream *last = &run->sources[run->channel_count - 1];
    struct pd_frame_notes notes = { 0 };
    cores_take(run->cores, CORE_SUBSCRIBER, NULL);
    while (run->copies) {
        void *pixels[PD_MAX_CHANNELS];
        if (last->header->cnt0 == notes.tag) {
            if (!run->cores->spin)
                stream_wait(last, pd_monotonic_ns() + STREAM_CHECK_NS);
            continue;
        }
        notes.tag = last->header->cnt0;
        if (pd_camera_acquire_frames(run->camera, run->bench->workload.samples[0].pair.frames, run->channel_count,
                                     pixels, NULL) != PD_OK)
            continue;
        const int64_t start_ns = pd_monotonic_ns();
        for (int c = 0; c < run->channel_count; c++)
            pd_lane_copy_pixels(pixels[c], stream_slice(&run->sources[c], 0), run->sources[c].layout.slice_bytes);
        const int64_t copy_ns = pd_monotonic_ns() - start_ns;
        if (pd_camera_commit(run->camera, &notes, 0, NULL) == PD_OK)
            latency_add(&run->copy, copy_ns);
    }
    return NULL;
}

static enum pd_status start(struct run *run, struct pd_error *err)
{
    const struct private_daemon *daemon = &run->daemon;
    PD_TRY(private_daemon_start(&run->daemon, run->bench, run->cores, LANE_SHM, run->bench->backends[0], err));
    cores_release(run->cores); /* the bridge counts its cores, and keeps off the daemon's by itself */
    char path[PATH_MAX];
    const char *arguments[PD_MAX_CHANNELS + 5] = { "--max-age=600000", "--out", path };
    int count = 3;
    for (int c = 0; c < run->channel_count; c++) {
        const struct pd_frame *frame = &run->bench->workload.samples[0].pair.frames[c];
        const enum stream_type type = frame->type == PD_PIXEL_U8    ? STREAM_U8
                                      : frame->type == PD_PIXEL_U16 ? STREAM_U16
                                                                    : STREAM_F32;
        snprintf(path, sizeof path, "%s/camera%d", daemon->directory, c);
        PD_TRY(stream_create(&run->cameras[c], path,
                             (struct stream_shape){ type, frame->width_px, frame->height_px, 1, false }, err));
        PD_TRY(stream_open(&run->sources[c], path, err));
        arguments[count++] = run->cameras[c].path;
    }
    arguments[count] = run->bench->wait == BENCH_WAIT_AUTO ? NULL : run->cores->spin ? "--wait=spin" : "--wait=block";
    snprintf(path, sizeof path, "%s/out", daemon->directory);
    PD_TRY(pd_subscriber_open(&run->results, daemon->endpoints.of[ENDPOINT_COEFFICIENTS], err));
    pd_subscriber_set_wait(run->results, run->cores->spin ? PD_WAIT_SPIN : PD_WAIT_BLOCK);
    if (run->route == ROUTE_BRIDGE)
        return private_daemon_start_bridge(&run->daemon, arguments, err);
    PD_TRY(pd_camera_open(&run->camera, daemon->endpoints.of[ENDPOINT_FRAMES], err));
    run->copies = true;
    if (pthread_create(&run->copier, NULL, copy_frames, run) == 0)
        return PD_OK;
    run->copies = false;
    return pd_fail(err, PD_ERR_SYSTEM, "cannot start a thread");
}

/* Returns when the frames were whole. The daemon refuses the same pixels twice, so one's last bit goes to and fro. */
static int64_t expose(struct run *run, const struct sample *sample, uint64_t step)
{
    for (int c = 0; c < run->channel_count; c++) {
        const struct pd_frame *frame = &sample->pair.frames[c];
        uint8_t *pixels = memcpy(stream_begin(&run->cameras[c]), frame->pixels, run->cameras[c].layout.slice_bytes);
        const size_t middle = (size_t)(frame->height_px - 1) / 2 * (size_t)frame->width_px + frame->width_px / 2;
        pixels[middle * pd_pixel_bytes(frame->type)] ^= step & 1;
    }
    const int64_t whole_ns = pd_monotonic_ns();
    for (int c = 0; c < run->channel_count; c++)
        stream_end(&run->cameras[c], whole_ns);
    return whole_ns;
}

static bool await_modes(struct run *run, uint64_t count, int64_t deadline_ns)
{
    while (run->modes.header->cnt0 == count && pd_monotonic_ns() < deadline_ns)
        if (!run->cores->spin)
            stream_wait(&run->modes, deadline_ns);
    return run->modes.header->cnt0 != count;
}

static bool holds(const struct run *run, const struct pd_modes *modes)
{
    return run->modes.layout.slice_bytes == modes->count * sizeof(float) &&
           memcmp(stream_slice(&run->modes, 0), (const char *)modes->nm, run->modes.layout.slice_bytes) == 0;
}

static enum pd_status time_pair(struct run *run, uint64_t step, struct pd_error *err)
{
    const struct workload *workload = &run->bench->workload;
    const bool is_bridged = run->route == ROUTE_BRIDGE;
    if (is_bridged && !run->modes.header) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/out_modes", run->daemon.directory);
        stream_open(&run->modes, path, NULL);
    }
    const uint64_t count = run->modes.header ? run->modes.header->cnt0 : 0;
    const int index = workload_index(workload, step);
    const int64_t whole_ns = expose(run, &workload->samples[index], step);
    const int64_t deadline_ns = whole_ns + (run->answer_count ? ANSWER_NS : FIRST_ANSWER_NS);
    const bool has_modes = run->modes.header && await_modes(run, count, deadline_ns);
    const int64_t modes_ns = pd_monotonic_ns();
    struct pd_message message;
    const struct pd_coefficients_message *result = &message.coefficients;
    do {
        const int64_t left_ns = deadline_ns - pd_monotonic_ns();
        if (pd_subscriber_next(run->results, left_ns > 0 ? (int)(left_ns / 1000000) : 0, &message, NULL) != PD_OK)
            return private_daemon_check(&run->daemon, err);
        run->answer_count += !run->answer_count && message.type == PD_MESSAGE_COEFFICIENTS;
    } while (message.type != PD_MESSAGE_COEFFICIENTS || result->stamp.tag != step + 1);
    const int64_t answer_ns = is_bridged ? modes_ns : pd_monotonic_ns();
    const bool is_warm = run->answer_count++ > WARM_UP_PAIRS;
    if (is_bridged && !(has_modes && modes_ns >= result->stamp.publication_ns && holds(run, &result->coefficients))) {
        /* That write was for an earlier pair. Waiting for this one's brings the two back into step. */
        while (has_modes && !holds(run, &result->coefficients) && pd_monotonic_ns() < deadline_ns)
            stream_wait(&run->modes, deadline_ns);
        return PD_OK;
    }
    if (!is_warm)
        return PD_OK;
    const struct pd_result whole = pd_result_from_message(result);
    PD_TRY(workload_check(workload, index, &whole, "the daemon", err));
    /* Up to the sending: a daemon that is still preparing for this pair would hide the bridge's share. */
    latency_add(&run->in, result->stamp.receipt_ns - 1000 * (int64_t)result->stamp.waited_us - whole_ns);
    latency_add(&run->out, answer_ns - result->stamp.publication_ns);
    return PD_OK;
}

static enum pd_status time_pairs(struct run *run, struct pd_error *err)
{
    PD_TRY(start(run, err));
    PD_TRY(cores_take(run->cores, CORE_CAMERA, err));
    int64_t start_ns = pd_monotonic_ns(), due_ns = start_ns;
    for (uint64_t step = 0;; step++) {
        const bool had_begun = run->in.count;
        while (pd_monotonic_ns() < due_ns)
            if (!run->cores->spin)
                stream_wait(&(struct stream){ 0 }, due_ns);
        due_ns = pd_monotonic_ns() + run->pace->period_ns;
        PD_TRY(timing_check_interrupt(err));
        PD_TRY(time_pair(run, step, err));
        const int64_t now_ns = pd_monotonic_ns();
        start_ns = !had_begun && run->in.count ? now_ns : start_ns;
        if (run->in.count && (double)(now_ns - start_ns) > 1e9 * SECONDS * run->bench->seconds)
            return PD_OK;
        if (!run->in.count && now_ns - start_ns > PATIENCE_NS)
            return pd_fail(err, PD_ERR_TIMEOUT, "no valid result has come for the streams' frames");
    }
}

static enum pd_status time_route(const struct bench *bench, const struct cores *cores, const struct pace *pace,
                                 enum route route, json_t *figures, struct pd_error *err)
{
    struct run *run = calloc(1, sizeof *run);
    if (!run)
        return pd_fail(err, PD_ERR_NOMEM, "out of memory");
    run->bench = bench;
    run->cores = cores;
    run->pace = pace;
    run->route = route;
    run->channel_count = pd_camera_channels(&bench->workload.settings);
    const enum pd_status status = time_pairs(run, err);
    if (atomic_exchange(&run->copies, false))
        pthread_join(run->copier, NULL);
    if (status == PD_OK)
        json_array_append_new(json_object_get(figures, pace->key),
                              json_pack("{ss so so}", "route", route == ROUTE_COPY ? "copy alone" : "bridge", "in",
                                        figure_times(&run->in), "out", figure_times(&run->out)));
    if (status == PD_OK && route == ROUTE_COPY && pace == paces)
        json_object_set_new(figures, "copy", figure_times(&run->copy));
    pd_camera_close(&run->camera);
    pd_subscriber_close(&run->results);
    stream_close(&run->modes);
    for (int c = 0; c < run->channel_count; c++) {
        stream_close(&run->cameras[c]);
        stream_close(&run->sources[c]);
    }
    private_daemon_stop(&run->daemon);
    free(run);
    return status;
}

static double added_us(const json_t *figures, const char *path)
{
    const json_t *rows = json_object_get(figures, "routes");
    return figure_at(json_array_get(rows, ROUTE_BRIDGE), path) - figure_at(json_array_get(rows, ROUTE_COPY), path);
}

static enum pd_status measure(struct bench *bench, json_t *figures, struct pd_error *err)
{
    PD_TRY(workload_solve(&bench->workload, bench->reference, err));
    for (const struct pace *pace = paces; pace < paces + COUNT(paces); pace++) {
        json_object_set_new(figures, pace->key, json_array());
        for (enum route route = 0; route < ROUTES; route++) {
            struct cores cores;
            PD_TRY(cores_reserve(&cores, bench->wait, err));
            json_object_set_new(figures, "wait", json_string(cores.spin ? "spin" : "block"));
            const enum pd_status status = time_route(bench, &cores, pace, route, figures, err);
            cores_release(&cores);
            PD_TRY(status);
        }
    }
    summary_set(&bench->summary, SUMMARY_BRIDGE_COPY, figure_at(figures, "copy.median_us"));
    summary_set(&bench->summary, SUMMARY_BRIDGE_IN, added_us(figures, "in.median_us"));
    summary_set(&bench->summary, SUMMARY_BRIDGE_OUT, added_us(figures, "out.median_us"));
    return PD_OK;
}

static void print(const json_t *figures)
{
    static const struct column in[] = { { "route", "route" }, TIMES_COLUMNS("in"), { 0 } };
    static const struct column out[] = { { "route", "route" }, TIMES_COLUMNS("out"), { 0 } };
    for (const struct pace *pace = paces; pace < paces + COUNT(paces); pace++) {
        const json_t *rows = json_object_get(figures, pace->key);
        char title[160];
        snprintf(title, sizeof title, "Streams in, %s, in us: whole frames to their sending on the lane", pace->name);
        figure_print_table(title, in, rows);
        snprintf(title, sizeof title, "Streams out, %s, in us: publication to a subscriber, or the stream's reader",
                 pace->name);
        figure_print_table(title, out, rows);
    }
}

const struct section section_bridge = { "bridge", measure, print, true };
