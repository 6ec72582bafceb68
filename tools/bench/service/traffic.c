/* Sends pairs at a steady rate, through warm-up, timing and draining, and records each result's latency. */
#include "tools/bench/service/traffic.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/pipeline/formats.h"
#include "phasediv/client.h"
#include "phasediv/clock.h"
#include "proto/shm/pixels.h"
#include "tools/bench/timing.h"

#define POLL_MS 10
#define RESULT_POLL_NS 500000
/* ZeroMQ drops a result that comes before the subscription, so the camera does not wait for ever. */
#define MAX_RESULT_WAIT_NS 2000000000
#define TIMEOUT_S 60 /* for the daemon to start, or to answer at all */
#define WARM_UP_FRACTION 0.1
/* A camera that was held up makes good the time by shortening its periods to this fraction, and never by a burst. */
#define MIN_PERIOD_FRACTION 0.9

enum stage { STAGE_WARMING, STAGE_TIMING, STAGE_DRAINING, STAGE_OVER };
enum { THREAD_CAMERA, THREAD_RESULTS, THREAD_IMAGES, THREADS };

struct traffic {
    struct private_daemon *daemon;
    const struct cores *cores;
    struct pd_camera *camera;
    struct pd_subscriber *results, *images;
    float mirror_nm[PD_MAX_MODE]; /* as the daemon has been told */

    struct traffic_plan plan;
    struct traffic_record record; /* each member is written by one thread, and read once that has been joined */
    _Atomic enum stage stage;
    /* A pair's tag is its step, which rises from 1 through all the runs. */
    _Atomic uint64_t sent_step, answered_step, first_timed_step;
    uint64_t first_step;
    atomic_bool saw_image;
    struct thread {
        struct traffic *traffic;
        enum pd_status (*work)(struct traffic *traffic, struct pd_error *err);
        pthread_t id;
        bool started;
        atomic_bool ended;
        struct pd_error failure;
    } threads[THREADS];
};

static void wait_until(int64_t due_ns, bool spin)
{
    const struct timespec due = { due_ns / 1000000000, due_ns % 1000000000 };
    while (pd_monotonic_ns() < due_ns)
        if (!spin)
            clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
}

/* A closed loop starts anew in each run. Other input goes on from where it was. */
static int index_at(const struct traffic *traffic, uint64_t step)
{
    const struct workload *workload = traffic->plan.workload;
    return workload_index(workload, workload_is_closed_loop(workload) ? step - traffic->first_step : step);
}

static uint64_t first_played_step(const struct traffic *traffic)
{
    return traffic->first_step + (uint64_t)traffic->plan.workload->lead_in;
}

/* The pixels are written ahead of the tick, as a camera's are during its readout. The time of sending travels as the
 * exposure's start, which the result echoes. */
static enum pd_status send_pair(struct traffic *traffic, uint64_t step, int64_t due_ns, int64_t *sent_ns,
                                struct pd_error *err)
{
    const struct workload *workload = traffic->plan.workload;
    const int index = index_at(traffic, step), channel_count = workload->settings.channel_count;
    const struct pd_pair *pair = &workload->samples[index].pair;
    void *pixels[PD_MAX_CHANNELS];
    PD_TRY(pd_camera_acquire_frames(traffic->camera, pair->frames, channel_count, pixels, err));
    struct pd_frame_notes notes = { .tag = step, .exposure_clock = PD_CLOCK_MONOTONIC, .replayed = 1 };
    for (int channel = 0; channel < channel_count; channel++) {
        const struct pd_frame *frame = &pair->frames[channel];
        pd_lane_copy_pixels(pixels[channel], frame->pixels, workload_frame_bytes(frame));
        notes.exposures[channel].counter = step;
    }
    workload_mirror_change(workload, index, traffic->mirror_nm, &notes.mirror_change);
    wait_until(due_ns, traffic->cores->spin);
    *sent_ns = pd_monotonic_ns();
    for (int channel = 0; channel < channel_count; channel++)
        notes.exposures[channel].start_ns = *sent_ns;
    PD_TRY(pd_camera_commit(traffic->camera, &notes, POLL_MS, err));
    memcpy(traffic->mirror_nm, workload->samples[index].mirror_nm, notes.mirror_change.count * sizeof(float));
    return PD_OK;
}

/* Returns the time at which the next pair is due. The daemon gets a period to itself, as in a slow loop. */
static int64_t await_result(struct traffic *traffic, int64_t period_ns)
{
    const int64_t limit_ns = pd_monotonic_ns() + MAX_RESULT_WAIT_NS;
    while (traffic->answered_step < traffic->sent_step && traffic->stage != STAGE_OVER && pd_monotonic_ns() < limit_ns)
        wait_until(pd_monotonic_ns() + RESULT_POLL_NS, traffic->cores->spin);
    return pd_monotonic_ns() + period_ns;
}

/* A pair that the lane does not take counts as sent and not answered, like one that the daemon skips. The camera
 * goes on until one timed pair has been taken. */
static enum pd_status run_camera(struct traffic *traffic, struct pd_error *err)
{
    PD_TRY(cores_take(traffic->cores, CORE_CAMERA, err));
    const int64_t period_ns = llround(1e9 / traffic->plan.rate_hz);
    int64_t tick_ns = pd_monotonic_ns(), sent_ns = 0, began_ns = 0;
    for (uint64_t step = traffic->first_step;; step++, tick_ns += period_ns) {
        const bool follows_lead_in = step > traffic->first_step && step <= first_played_step(traffic);
        if (follows_lead_in || traffic->plan.waits_for_results)
            tick_ns = await_result(traffic, period_ns);
        const enum stage stage = traffic->stage;
        if (stage == STAGE_OVER || (stage == STAGE_DRAINING && traffic->sent_step >= traffic->first_timed_step))
            return PD_OK;
        if (stage != STAGE_WARMING && traffic->record.sent++ == 0) {
            traffic->first_timed_step = step;
            began_ns = sent_ns;
            tick_ns = traffic->plan.waits_for_results ? tick_ns : sent_ns + period_ns;
        }
        const int64_t earliest_ns = sent_ns + (int64_t)(MIN_PERIOD_FRACTION * (double)period_ns);
        const enum pd_status status =
            send_pair(traffic, step, tick_ns > earliest_ns ? tick_ns : earliest_ns, &sent_ns, err);
        if (status == PD_OK)
            traffic->sent_step = step;
        else if (status != PD_ERR_TIMEOUT)
            return status;
        traffic->record.seconds = (double)(sent_ns - began_ns) / 1e9;
    }
}

static enum pd_status record_result(struct traffic *traffic, const struct pd_coefficients_message *message,
                                    int64_t received_ns, struct pd_error *err)
{
    const struct pd_stamp *stamp = &message->stamp;
    const bool is_timed = stamp->tag >= traffic->first_timed_step;
    if (!traffic->plan.null_solver) {
        const struct pd_result result = pd_result_from_message(message);
        const int index = index_at(traffic, stamp->tag);
        PD_TRY(workload_check(traffic->plan.workload, index, &result, "the daemon", err));
        if (is_timed)
            tally_add(&traffic->record.tally, traffic->plan.workload, index, &result);
    }
    if (is_timed) {
        struct traffic_record *record = &traffic->record;
        latency_add(&record->in_daemon, stamp->publication_ns - stamp->receipt_ns);
        latency_add(&record->round_trip, received_ns - stamp->exposures[0].start_ns);
        record->answered++;
    }
    traffic->answered_step = stamp->tag;
    return PD_OK;
}

static enum pd_status take_results(struct traffic *traffic, struct pd_error *err)
{
    PD_TRY(cores_take(traffic->cores, CORE_SUBSCRIBER, err));
    while (traffic->stage != STAGE_OVER) {
        struct pd_message message;
        const enum pd_status status = pd_subscriber_next(traffic->results, POLL_MS, &message, err);
        const int64_t received_ns = pd_monotonic_ns();
        if (status == PD_OK && message.type == PD_MESSAGE_COEFFICIENTS)
            PD_TRY(record_result(traffic, &message.coefficients, received_ns, err));
        else if (status != PD_OK && status != PD_ERR_TIMEOUT)
            return status;
    }
    return PD_OK;
}

static enum pd_status take_images(struct traffic *traffic, struct pd_error *err)
{
    while (traffic->stage != STAGE_OVER) {
        struct pd_message message;
        const enum pd_status status = pd_subscriber_next(traffic->images, POLL_MS, &message, err);
        if (status == PD_OK && message.type == PD_MESSAGE_IMAGE) {
            traffic->saw_image = true;
            traffic->record.images += traffic->stage == STAGE_TIMING;
        } else if (status != PD_OK && status != PD_ERR_TIMEOUT) {
            return status;
        }
    }
    return PD_OK;
}

static void *run_thread(void *argument)
{
    struct thread *thread = argument;
    thread->failure.status = thread->work(thread->traffic, &thread->failure);
    thread->ended = true;
    return NULL;
}

static enum pd_status start_thread(struct traffic *traffic, int index,
                                   enum pd_status (*work)(struct traffic *, struct pd_error *), struct pd_error *err)
{
    struct thread *thread = &traffic->threads[index];
    *thread = (struct thread){ .traffic = traffic, .work = work };
    const int failure = pthread_create(&thread->id, NULL, run_thread, thread);
    thread->started = failure == 0;
    return failure ? pd_fail(err, PD_ERR_SYSTEM, "cannot start a thread: %s", strerror(failure)) : PD_OK;
}

static enum pd_status check_health(struct traffic *traffic, struct pd_error *err)
{
    PD_TRY(timing_check_interrupt(err));
    PD_TRY(private_daemon_check(traffic->daemon, err));
    for (const struct thread *thread = traffic->threads; thread < traffic->threads + THREADS; thread++)
        if (thread->ended && thread->failure.status != PD_OK)
            return pd_fail(err, thread->failure.status, "%s", thread->failure.message);
    return PD_OK;
}

/* Waits until `seconds` have passed and, unless it is NULL, `missing` names nothing. */
static enum pd_status watch(struct traffic *traffic, double seconds, const char *(*missing)(struct traffic *),
                            struct pd_error *err)
{
    for (const int64_t start_ns = pd_monotonic_ns();; usleep(POLL_MS * 1000)) {
        PD_TRY(check_health(traffic, err));
        const double waited_s = (double)(pd_monotonic_ns() - start_ns) / 1e9;
        const char *what = missing ? missing(traffic) : NULL;
        if (!what && waited_s >= seconds)
            return PD_OK;
        if (what && waited_s >= TIMEOUT_S)
            return pd_fail(err, PD_ERR_TIMEOUT, "waited %d s for %s", TIMEOUT_S, what);
    }
}

static const char *missing_daemon(struct traffic *traffic)
{
    return pd_camera_wait(traffic->camera, 0, NULL) == PD_OK ? NULL : "the daemon to start";
}

static const char *missing_first(struct traffic *traffic)
{
    if (traffic->answered_step < first_played_step(traffic))
        return "a result";
    return traffic->images && !traffic->saw_image ? "an image" : NULL;
}

/* The newest pair is never skipped. */
static const char *missing_last(struct traffic *traffic)
{
    return traffic->threads[THREAD_CAMERA].ended && traffic->answered_step >= traffic->sent_step
               ? NULL
               : "the last pair's result";
}

static enum pd_status run_stages(struct traffic *traffic, struct pd_error *err)
{
    if (traffic->plan.with_images) {
        PD_TRY(pd_subscriber_open(&traffic->images, traffic->daemon->endpoints.of[ENDPOINT_IMAGES], err));
        PD_TRY(start_thread(traffic, THREAD_IMAGES, take_images, err));
    }
    PD_TRY(start_thread(traffic, THREAD_RESULTS, take_results, err));
    PD_TRY(start_thread(traffic, THREAD_CAMERA, run_camera, err));
    PD_TRY(watch(traffic, 0, missing_first, err));
    PD_TRY(watch(traffic, WARM_UP_FRACTION * traffic->plan.seconds, NULL, err));
    traffic->stage = STAGE_TIMING;
    PD_TRY(watch(traffic, traffic->plan.seconds, NULL, err));
    traffic->stage = STAGE_DRAINING;
    return watch(traffic, 0, missing_last, err);
}

enum pd_status traffic_run(struct traffic *traffic, const struct traffic_plan *plan,
                           const struct traffic_record **record, struct pd_error *err)
{
    traffic->plan = *plan;
    memset(&traffic->record, 0, sizeof traffic->record);
    traffic->stage = STAGE_WARMING;
    traffic->first_step = traffic->sent_step + 1;
    traffic->first_timed_step = UINT64_MAX;
    traffic->saw_image = false;
    const enum pd_status status = run_stages(traffic, err);
    traffic->stage = STAGE_OVER;
    for (struct thread *thread = traffic->threads; thread < traffic->threads + THREADS; thread++) {
        if (thread->started)
            pthread_join(thread->id, NULL);
        thread->started = false;
    }
    pd_subscriber_close(&traffic->images);
    *record = &traffic->record;
    return status;
}

static enum pd_status connect_clients(struct traffic *traffic, struct pd_error *err)
{
    const struct endpoints *endpoints = &traffic->daemon->endpoints;
    PD_TRY(pd_camera_open(&traffic->camera, endpoints->of[ENDPOINT_FRAMES], err));
    PD_TRY(pd_subscriber_open(&traffic->results, endpoints->of[ENDPOINT_COEFFICIENTS], err));
    pd_subscriber_set_wait(traffic->results, traffic->cores->spin ? PD_WAIT_SPIN : PD_WAIT_BLOCK);
    return watch(traffic, 0, missing_daemon, err);
}

enum pd_status traffic_open(struct traffic **traffic, struct private_daemon *daemon, const struct cores *cores,
                            struct pd_error *err)
{
    *traffic = calloc(1, sizeof **traffic);
    if (!*traffic)
        return pd_fail(err, PD_ERR_NOMEM, "out of memory");
    (*traffic)->daemon = daemon;
    (*traffic)->cores = cores;
    const enum pd_status status = connect_clients(*traffic, err);
    if (status != PD_OK)
        traffic_close(traffic);
    return status;
}

void traffic_close(struct traffic **traffic)
{
    if (!*traffic)
        return;
    pd_camera_close(&(*traffic)->camera);
    pd_subscriber_close(&(*traffic)->results);
    free(*traffic);
    *traffic = NULL;
}
