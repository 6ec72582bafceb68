/* A sensor's life: its creation, what it does between pairs, and who has its problem. */
#include "lib/estimator/sensor.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/math/simd.h"
#include "lib/estimator/setup.h"
#include "phasediv/clock.h"

#define REHEARSAL_NS 90000
/* With more, a rehearsal may outlast the GPU's part of a pair. */
#define MAX_QUICK_REHEARSAL_PARAMETERS 300

/* With more, what one thread does alone takes most of an anchor's time. */
#define MAX_BACKEND_THREADS 7

void pd_sensor_forget(struct pd_sensor *sensor)
{
    sensor->memory.lock_state = PD_LOCK_STATE_IDLE;
    sensor->memory.learning = (struct pd_learning){ .prior = pd_prior_initial(&sensor->problem) };
    sensor->memory.pooled = (struct pd_pooled){ 0 };
    sensor->memory.diagnosed_blocks = 0;
    sensor->memory.were_swapped = false;
}

static void rehearse_if_quick(void *context)
{
    const struct pd_sensor *sensor = context;
    if (sensor->memory.anchor.parameters <= MAX_QUICK_REHEARSAL_PARAMETERS)
        pd_sensor_rehearse(sensor);
}

static enum pd_status build(struct pd_sensor *sensor, const struct pd_settings *settings, const char *backend,
                            struct pd_error *err)
{
    PD_TRY(pd_problem_init(&sensor->problem, settings, NULL, backend, PD_PURPOSE_SENSING, err));
    const size_t floats = pd_inverse_root_floats(sensor->problem.optics.shape.parameters);
    sensor->inverse_root = pd_aligned_zeros(floats, sizeof(float));
    sensor->renewal.inverse_root = pd_aligned_zeros(floats, sizeof(float));
    if (!sensor->inverse_root || !sensor->renewal.inverse_root)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a sensor's anchors");
    PD_TRY(pd_trackers_open(&sensor->trackers, &sensor->problem, err));
    sensor->trackers.meanwhile = (struct pd_errand){ rehearse_if_quick, sensor };
    PD_TRY(pd_meters_init(&sensor->meters, &sensor->problem, sensor->trackers.states[0], err));
    sensor->frame_stats = sensor->problem.frame_stats;
    pd_sensor_forget(sensor);
    return PD_OK;
}

enum pd_status pd_sensor_create(struct pd_sensor **sensor, const struct pd_settings *settings, const char *backend,
                                struct pd_error *err)
{
    *sensor = NULL;
    PD_TRY(pd_settings_check(settings, NULL, err));
    *sensor = calloc(1, sizeof **sensor);
    if (!*sensor)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a sensor");
    const enum pd_status status = build(*sensor, settings, backend, err);
    if (status != PD_OK)
        pd_sensor_destroy(sensor);
    return status;
}

void pd_sensor_set_unknown(struct pd_sensor *sensor, uint32_t unknown)
{
    struct pd_parameters *table = &sensor->problem.parameters;
    for (int slow = 0; slow < table->slow_count; slow++)
        table->unknown_blocks |= (unknown >> pd_slow_block(table, slow)->published & 1) << table->slow_blocks[slow];
    table->sign_is_unknown = unknown & PD_UNKNOWN_SIGN;
    pd_sensor_forget(sensor);
}

void pd_sensor_destroy(struct pd_sensor **sensor)
{
    if (!*sensor)
        return;
    pd_helper_destroy(&(*sensor)->renewal.helper);
    pd_trackers_close(&(*sensor)->trackers);
    pd_meters_free(&(*sensor)->meters);
    pd_problem_free(&(*sensor)->problem);
    free((*sensor)->inverse_root);
    free((*sensor)->renewal.inverse_root);
    free(*sensor);
    *sensor = NULL;
}

static int state_count(const struct pd_sensor *sensor)
{
    return sensor->trackers.count + sensor->problem.leg_count;
}

static void *state_at(const struct pd_sensor *sensor, int i)
{
    const int trackers = sensor->trackers.count;
    return i < trackers ? sensor->trackers.states[i] : sensor->problem.legs[i - trackers].state;
}

size_t pd_sensor_device_bytes(const struct pd_sensor *sensor)
{
    size_t bytes = pd_meters_device_bytes(&sensor->meters);
    for (int i = 0; i < state_count(sensor); i++)
        bytes += sensor->problem.backend->device_bytes(state_at(sensor, i));
    return bytes;
}

enum pd_status pd_sensor_share_memory(struct pd_sensor *sensor, void *memory, size_t bytes, struct pd_error *err)
{
    pd_renewal_wait(&sensor->renewal);
    enum pd_status status = pd_trackers_stand_by(&sensor->trackers, false, err);
    for (int i = 0; i < state_count(sensor); i++) { /* after a failure the rest give up their old memory too */
        const enum pd_status own =
            sensor->problem.backend->share_memory(state_at(sensor, i), status == PD_OK ? memory : NULL, bytes, err);
        status = status == PD_OK ? own : status;
    }
    return status;
}

/* One core is the caller's, and one the anchor thread's. */
static enum pd_status start_backend_threads(const struct pd_problem *problem, struct pd_error *err)
{
    cpu_set_t cores;
    const int spare = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) - 2 : 0;
    if (spare <= 0 || !problem->backend->start_threads)
        return PD_OK;
    void *states[PD_MAX_LEGS];
    for (int i = 0; i < problem->leg_count; i++)
        states[i] = problem->legs[i].state;
    return problem->backend->start_threads(states, problem->leg_count,
                                           spare < MAX_BACKEND_THREADS ? spare : MAX_BACKEND_THREADS, err);
}

enum pd_status pd_sensor_start_thread(struct pd_sensor *sensor, struct pd_error *err)
{
    if (!sensor->renewal.helper)
        PD_TRY(start_backend_threads(&sensor->problem, err));
    return sensor->renewal.helper ? PD_OK : pd_helper_create(&sensor->renewal.helper, "anchor", err);
}

int64_t pd_sensor_work_ns(const struct pd_sensor *sensor)
{
    return sensor->renewal.helper ? pd_helper_work_ns(sensor->renewal.helper) : 0;
}

enum pd_status pd_sensor_prepare(struct pd_sensor *sensor, struct pd_error *err)
{
    PD_TRY(pd_motion_prepare(&sensor->memory.reference, &sensor->meters, err));
    return pd_renewal_offer(sensor, err);
}

/* What a tracked pair touches, and a rehearsal does not. None of it is a pending renewal's. */
static void keep_warm(struct pd_sensor *sensor, int64_t now_ns)
{
    const struct pd_memory *memory = &sensor->memory;
    const size_t state_bytes = pd_used_bytes(&sensor->problem);
    const struct pd_region regions[] = {
        { memory, offsetof(struct pd_memory, anchor) },
        { &memory->slew_limit, sizeof memory->slew_limit },
        { memory->search.descent.x, state_bytes },
        { memory->search.acceptance.best_x, state_bytes },
        { sensor->problem.legs, sizeof *sensor->problem.legs },
        { &sensor->trackers, sizeof *sensor - offsetof(struct pd_sensor, trackers) },
    };
    pd_keep_warm(&sensor->warmth, regions, sizeof regions / sizeof *regions, now_ns);
}

enum pd_status pd_sensor_stand_by(struct pd_sensor *sensor, bool holds_gpu, bool *is_renewing, struct pd_error *err)
{
    PD_TRY(pd_sensor_prepare(sensor, err));
    /* No pair can be answered without this anchor, and the one that is newest once it is made is worth the most. */
    const bool is_needed = sensor->renewal.is_pending && sensor->memory.lock_state == PD_LOCK_STATE_FITTED;
    if (is_needed || pd_renewal_is_done(&sensor->renewal)) {
        PD_TRY(pd_renewal_finish(sensor, err));
        sensor->rehearsed_ns = 0;
    }
    const int64_t now_ns = pd_monotonic_ns();
    if (sensor->memory.lock_state == PD_LOCK_STATE_READY && now_ns - sensor->rehearsed_ns > REHEARSAL_NS) {
        pd_sensor_rehearse(sensor);
        sensor->rehearsed_ns = now_ns;
    }
    keep_warm(sensor, now_ns);
    *is_renewing = sensor->renewal.is_pending;
    return pd_trackers_stand_by(&sensor->trackers, holds_gpu && sensor->memory.lock_state == PD_LOCK_STATE_READY, err);
}

enum pd_status pd_sensor_claim_problem(struct pd_sensor *sensor, struct pd_error *err)
{
    PD_TRY(pd_trackers_stand_by(&sensor->trackers, false, err));
    return pd_renewal_finish(sensor, err);
}

enum pd_status pd_sensor_load_problem(struct pd_sensor *sensor, const struct pd_roi *rois, struct pd_error *err)
{
    sensor->trackers.hold_pair = false;
    sensor->frame_stats = sensor->problem.frame_stats;
    return pd_problem_load(&sensor->problem, rois, err);
}

enum pd_status pd_sensor_borrow_problem(struct pd_sensor *sensor, struct pd_error *err)
{
    if (!sensor->has_fit)
        return pd_fail(err, PD_ERR_INPUT, "the last pair was not fitted, so it has no residual or maps");
    pd_renewal_wait(&sensor->renewal);
    return pd_trackers_hand_over(&sensor->trackers, &sensor->problem, err);
}

enum pd_status pd_sensor_residual(struct pd_sensor *sensor, float *frames, struct pd_error *err)
{
    struct pd_problem *problem = &sensor->problem;
    const struct pd_shape *shape = &problem->optics.shape;
    PD_TRY(pd_sensor_borrow_problem(sensor, err));
    int tail_step = 0;
    for (int i = shape->tail_index; i < shape->parameters; i++)
        tail_step += sensor->fitted_x[i] != 0 && i >= pd_parameters_with_tail(shape, tail_step);
    PD_TRY(pd_apply_weighting(problem, &sensor->memory.weighting, err));
    PD_TRY(pd_problem_linearise(problem, sensor->fitted_x, pd_parameters_with_tail(shape, tail_step),
                                &sensor->work[1].normal, err));
    memset(frames, 0, (size_t)problem->settings.channel_count * (size_t)pd_frame_pixels(shape) * sizeof *frames);
    return pd_problem_read_residual(problem, frames, err);
}
