/* The daemon's hot path: waits for a pair, takes it through the pipeline, and publishes the result. */
#include "daemon/sensing.h"

#include <math.h>
#include <string.h>

#include "lib/pipeline/formats.h"
#include "phasediv/clock.h"

/* The thread waits for frames alone. Heartbeats, new subscribers, calls from other threads and a stop are seen to at
 * least this often.
 */
#define HOUSEKEEPING_NS PD_LANE_PULSE_NS
#define CALL_TIMEOUT_S 10
/* This often a spinning thread warms its cache, and looks for a new anchor, so that the next pair finds it taken up. */
#define STANDING_POLL_NS 10000
#define WARM_STACK_BYTES 65536
#define MAX_WARM_CODE_BYTES 524288

struct pending_call {
    void (*run)(struct sensing *, void *argument);
    void *argument;
    const struct deadline *deadline;
    struct pd_error *err;
    enum pd_status status;
    atomic_bool is_done;
};

static uint32_t whole_us(int64_t ns)
{
    return ns / 1000 < UINT32_MAX ? (uint32_t)(ns / 1000) : UINT32_MAX;
}

/* The fields that the pipeline leaves to its publisher. */
static void stamp_result(const struct sensing *sensing, const struct arrival *arrival, const struct age *age,
                         struct pd_coefficients_message *message)
{
    const struct pd_heartbeat_message *identity = &sensing->publisher->heartbeat.heartbeat;
    uint64_t counts[PD_MAX_COUNTERS];
    counters_read(sensing->counters, counts);
    struct pd_stamp *stamp = &message->stamp;
    stamp->run_id = identity->run_id;
    stamp->config_generation = identity->config_generation;
    stamp->sequence = counts[PD_COUNT_PUBLISHED] + 1;
    stamp->receipt_ns = arrival->receipt_ns;
    stamp->waited_us = whole_us(arrival->receipt_ns - arrival->waiting_since_ns);
    message->readout_us = whole_us(arrival->readout_ns);
    message->grace_us = whole_us(age->grace_ns);
    message->skipped = counts[PD_COUNT_SKIPPED];
    message->dropped = pd_counters_dropped(counts);
    stamp->publication_ns = pd_monotonic_ns();
}

/* A pair on its way to an answer. */
struct turn {
    struct arrival *arrival;
    struct age age;
    struct work solving;
    struct pd_request request;
    bool follows_gap;
    struct pd_result result;
    struct pd_message message;
};

static const struct pd_sensor *sensor_on_cpu(const struct pd_pipeline *pipeline)
{
    return strcmp(pipeline->backend_name, "cpu") == 0 ? pipeline->sensor : NULL;
}

static struct pd_request request_for(struct sensing *sensing, const struct turn *turn)
{
    const struct arrival *arrival = turn->arrival;
    const struct pd_pipeline *pipeline = &sensing->generation->pipeline;
    const double budget_us = pipeline->config.budget_us;
    struct pd_request request =
        pd_pipeline_request(pipeline, &arrival->notes, &intake_newest_source(sensing->intake)->mirror_change);
    request.refusal |= arrival->refusal;
    request.refusal |= age_is_stale(&turn->age, &pipeline->config, arrival->receipt_ns) ? PD_FLAG_STALE : 0;
    request.deadline_ns = budget_us > 0 ? arrival->waiting_since_ns + llround(budget_us * 1000) : 0;
    const uint64_t skipped = atomic_load(&sensing->counters->counts[PD_COUNT_SKIPPED]),
                   since = skipped - sensing->skipped;
    request.just_skipped = since < INT32_MAX ? (int64_t)since : INT32_MAX;
    sensing->skipped = skipped;
    return request;
}

static enum pd_status estimate(struct sensing *sensing, struct turn *turn, struct pd_error *err)
{
    struct generation *generation = sensing->generation;
    const struct arrival *arrival = turn->arrival;
    if (generation->standby && generation->standby->serves_replayed != (arrival->notes.replayed != 0)) {
        PD_TRY(generation_change_source(generation, err));
        capture_break(&sensing->recorder->capture);
        PD_TRY(capture_prepare(&sensing->recorder->capture, generation, false, err));
    }
    turn->request = request_for(sensing, turn);
    turn->follows_gap = turn->request.cold || intake_newest_source(sensing->intake)->mirror_change.has_gap;
    if (turn->follows_gap)
        pd_pipeline_forget_frames(&generation->pipeline);
    return pd_pipeline_estimate(&generation->pipeline, &arrival->pair, &arrival->notes, &turn->request, &turn->result,
                                err);
}

/* The age is judged again at the last moment, since the daemon may have been held up in the solve. */
static void describe(struct sensing *sensing, struct turn *turn)
{
    struct pd_pipeline *pipeline = &sensing->generation->pipeline;
    struct pd_coefficients_message *message = &turn->message.coefficients;
    for (;;) {
        turn->message.type = PD_MESSAGE_COEFFICIENTS;
        pd_pipeline_describe(pipeline, &turn->arrival->notes, &turn->result, message);
        stamp_result(sensing, turn->arrival, &turn->age, message);
        if (turn->result.flags & PD_FLAG_STALE ||
            !age_is_stale(&turn->age, &pipeline->config, message->stamp.publication_ns))
            break;
        pd_result_withdraw(&turn->result, PD_FLAG_STALE);
    }
    const bool is_late = turn->request.deadline_ns ? message->stamp.publication_ns > turn->request.deadline_ns
                                                   : turn->result.lock != PD_LOCK_TRACKING &&
                                                         age_makes_search_late(&turn->solving, &pipeline->config);
    message->stamp.flags |= is_late ? PD_FLAG_LATE : 0;
}

/* *is_sent stays false if a pause has come since the receipt. */
static enum pd_status publish(struct sensing *sensing, const struct turn *turn, bool *is_sent, struct pd_error *err)
{
    struct counters *counters = sensing->counters;
    atomic_store(&counters->is_publishing, true);
    *is_sent = !atomic_load(&counters->is_paused);
    const enum pd_status status = *is_sent ? publisher_send(sensing->publisher, &turn->message, err) : PD_OK;
    atomic_store_explicit(&counters->is_publishing, false, memory_order_release);
    return status;
}

static void count_result(struct sensing *sensing, const struct turn *turn)
{
    const struct pd_result *result = &turn->result;
    const struct pd_stamp *stamp = &turn->message.coefficients.stamp;
    if (pd_calibration_is_fitted(&result->calibration))
        counters_set_fit(sensing->counters, &(struct last_fit){ result->calibration, result->valid });
    counters_add_result(sensing->counters, stamp, result->lock,
                        stamp->publication_ns - turn->arrival->waiting_since_ns);
    average_add(&sensing->average, result, stamp->replayed);
    if (result->valid && !stamp->replayed) {
        struct pairing *live = intake_newest_source(sensing->intake)->pairing;
        pairing_fix_geometry(live, &turn->arrival->pair);
        geometry_file_follow(sensing->geometry_file, live);
    }
}

static enum pd_status prepare(struct sensing *sensing, const struct turn *turn, struct pd_error *err)
{
    struct pd_pipeline *pipeline = &sensing->generation->pipeline;
    const struct pd_stamp *stamp = &turn->message.coefficients.stamp;
    const struct pd_sensor *timed = turn->result.valid ? NULL : sensor_on_cpu(pipeline);
    sensing->explaining = work_begin(timed);
    publisher_lend(sensing->publisher, stamp->publication_ns);
    enum pd_status status = imaging_offer_residual(sensing->imaging, sensing->generation, &turn->result, stamp, err);
    if (status == PD_OK)
        status = pd_pipeline_prepare(pipeline, err);
    publisher_reclaim(sensing->publisher);
    work_end(&sensing->explaining, timed);
    return status;
}

/* In order of urgency: the result, then what the next pair needs, and only then the recording and the image. */
static enum pd_status answer(struct sensing *sensing, struct arrival *arrival, struct pd_error *err)
{
    struct pd_pipeline *pipeline = &sensing->generation->pipeline;
    struct turn turn; /* not cleared, as it is large and each member is set in its time */
    turn.arrival = arrival;
    turn.age = age_of(arrival, &sensing->preparing);
    age_add_work(&turn.age, &sensing->explaining, arrival->waiting_since_ns);
    turn.solving = work_begin_after(&sensing->preparing, sensor_on_cpu(pipeline));
    atomic_store_explicit(&sensing->counters->last_receipt_ns, arrival->receipt_ns, memory_order_relaxed);
    publisher_lend(sensing->publisher, arrival->receipt_ns);
    const enum pd_status status = estimate(sensing, &turn, err);
    publisher_reclaim(sensing->publisher);
    if (status == PD_ERR_INPUT) { /* nothing that a sender can put in a message may end the daemon */
        counters_add_logged(sensing->counters, PD_COUNT_DROPPED_UNSUPPORTED, err->message);
        return PD_OK;
    }
    PD_TRY(status);
    work_end(&turn.solving, sensor_on_cpu(pipeline));
    age_add_work(&turn.age, &turn.solving, 0);
    describe(sensing, &turn);
    bool is_sent = false;
    PD_TRY(publish(sensing, &turn, &is_sent, err));

    if (is_sent) {
        count_result(sensing, &turn);
        if (pipeline->sensor)
            PD_TRY(prepare(sensing, &turn, err));
        turn.request.cut = turn.result.cut;
        turn.request.anchor_age = turn.result.anchor_age;
        capture_pair(&sensing->recorder->capture, &pipeline->config, &arrival->pair, &arrival->notes, &turn.request,
                     turn.follows_gap, &turn.message.coefficients);
        if (pipeline->sensor)
            imaging_offer(sensing->imaging, arrival, &turn.result, &turn.message.coefficients.stamp);
    } else {
        counters_add(sensing->counters, PD_COUNT_DROPPED_PAUSED, 1);
        capture_break(&sensing->recorder->capture);
    }
    intake_clear_mirror_change(intake_newest_source(sensing->intake));
    return PD_OK;
}

static enum pd_status do_housekeeping(struct sensing *sensing, int64_t now_ns, struct pd_error *err)
{
    sensing->housekeeping_ns = now_ns;
    if (sensing->intake->receiver.lane)
        pd_lane_pulse(sensing->intake->receiver.lane, now_ns);
    if (sensing->publisher->writer.lane)
        pd_lane_pulse(sensing->publisher->writer.lane, now_ns);
    return publisher_send_due_heartbeat(sensing->publisher, now_ns, err);
}

void sensing_adopt(struct sensing *sensing, void *generation)
{
    struct generation *next = generation;
    if (next->pipeline.sensor != sensing->generation->pipeline.sensor) {
        atomic_store(&sensing->counters->lock, PD_LOCK_NONE);
        counters_set_fit(sensing->counters, &(struct last_fit){ 0 });
    }
    pd_pipeline_take_over(&next->pipeline, &sensing->generation->pipeline);
    sensing->generation = next;
    sensing->average.wanted_count = 0;
    intake_adopt(sensing->intake, &next->pipeline.config, next->pairings);
    publisher_adopt(sensing->publisher, &next->pipeline.config, next->number);
    imaging_announce(sensing->imaging, next);
}

enum pd_status sensing_call(struct sensing *sensing, const struct deadline *deadline,
                            void (*run)(struct sensing *, void *argument), void *argument, struct pd_error *err)
{
    struct pending_call call = { .run = run, .argument = argument, .deadline = deadline, .err = err };
    const int64_t deadline_ns = pd_monotonic_ns() + CALL_TIMEOUT_S * INT64_C(1000000000);
    atomic_store(&sensing->pending_call, &call);
    while (!atomic_load(&call.is_done)) {
        const bool gives_up = pd_monotonic_ns() > deadline_ns || worker_is_ending(&sensing->worker);
        if (gives_up && atomic_exchange(&sensing->pending_call, NULL))
            return pd_fail(err, PD_ERR_TIMEOUT,
                           "the daemon is stopping, or has been at one pair for %d s; nothing was changed",
                           CALL_TIMEOUT_S);
        worker_back_off();
    }
    return call.status;
}

static void run_pending_call(struct sensing *sensing)
{
    struct pending_call *call =
        atomic_load(&sensing->pending_call) ? atomic_exchange(&sensing->pending_call, NULL) : NULL;
    if (!call)
        return;
    call->status = deadline_check(call->deadline, call->err);
    if (call->status == PD_OK)
        call->run(sensing, call->argument);
    atomic_store(&call->is_done, true);
}

/* The Makefile links a tracked pair's code between the program's entry and pd_keep_warm. */
static void keep_warm(struct sensing *sensing, int64_t now_ns)
{
    extern const char _start[]; // NOLINT: the linker's name
    const size_t code_bytes = (uintptr_t)pd_keep_warm - (uintptr_t)_start;
    const struct pd_region regions[] = {
        { _start, code_bytes < MAX_WARM_CODE_BYTES ? code_bytes : 0 },
        { (const char *)__builtin_frame_address(0) - WARM_STACK_BYTES, WARM_STACK_BYTES },
        { sensing->intake, sizeof *sensing->intake },
        pairing_busiest_region(sensing->intake->sources[0].pairing),
    };
    pd_keep_warm(&sensing->warmth, regions, sizeof regions / sizeof *regions, now_ns);
}

/* Only a thread that spins keeps a kernel waiting, and looks for anchors between pairs. Brings *until_ns forward to
 * when it should look again. */
static enum pd_status stand_by(struct sensing *sensing, int64_t now_ns, bool *is_renewing, int64_t *until_ns,
                               struct pd_error *err)
{
    const struct pd_pipeline *pipeline = &sensing->generation->pipeline;
    if (!pipeline->sensor)
        return PD_OK;
    const bool spins = sensing->intake->wait == PD_WAIT_SPIN;
    const bool holds_gpu = spins && !pipeline->config.realtime.shares_gpu && !atomic_load(&sensing->yields_gpu) &&
                           counters_state(sensing->counters, now_ns) == PD_STATE_RUNNING;
    PD_TRY(pd_sensor_stand_by(pipeline->sensor, holds_gpu, is_renewing, err));
    if (spins) {
        keep_warm(sensing, now_ns);
        *until_ns = now_ns + STANDING_POLL_NS < *until_ns ? now_ns + STANDING_POLL_NS : *until_ns;
    }
    return PD_OK;
}

/* The sensor and the recording may each have to wait for an anchor. */
static enum pd_status get_ready(struct sensing *sensing, int64_t *until_ns, struct pd_error *err)
{
    const struct pd_sensor *timed = sensor_on_cpu(&sensing->generation->pipeline);
    const int64_t now_ns = pd_monotonic_ns();
    bool is_renewing = false;
    sensing->preparing = work_begin(timed);
    publisher_lend(sensing->publisher, now_ns);
    enum pd_status status = stand_by(sensing, now_ns, &is_renewing, until_ns, err);
    if (status == PD_OK)
        status = capture_prepare(&sensing->recorder->capture, sensing->generation, is_renewing, err);
    publisher_reclaim(sensing->publisher);
    work_end(&sensing->preparing, timed);
    return status;
}

enum pd_status sensing_step(void *state, struct pd_error *err)
{
    struct sensing *sensing = state;
    run_pending_call(sensing);
    geometry_file_follow(sensing->geometry_file, sensing->intake->sources[0].pairing);
    const int64_t beat_ns = atomic_load(&sensing->publisher->heartbeat_due_ns);
    const int64_t due_ns =
        beat_ns < sensing->housekeeping_ns + HOUSEKEEPING_NS ? beat_ns : sensing->housekeeping_ns + HOUSEKEEPING_NS;
    bool found = false;
    int64_t until_ns = due_ns;
    PD_TRY(get_ready(sensing, &until_ns, err));
    PD_TRY(intake_wait(sensing->intake, until_ns, err));
    PD_TRY(intake_drain(sensing->intake, &found, err));
    if (found) {
        PD_TRY(answer(sensing, &sensing->intake->newest, err));
        intake_release(sensing->intake);
    }
    /* Just after an answer is when the next pair is furthest off, so housekeeping is brought forward to then. */
    const int64_t now_ns = pd_monotonic_ns();
    const bool due = now_ns >= due_ns || (found && now_ns >= sensing->housekeeping_ns + HOUSEKEEPING_NS / 2);
    return due && !atomic_load(&sensing->worker.stopping) ? do_housekeeping(sensing, now_ns, err) : PD_OK;
}
