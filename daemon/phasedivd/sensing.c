#include "daemon/phasedivd/sensing.h"

#include <math.h>
#include <string.h>

#include "config/result_message.h"
#include "phasediv/clock.h"

/* The thread waits for frames alone. Heartbeats, new subscribers and a stop are seen to at least this often. */
#define CHORES_NS PD_LANE_PULSE_NS

static void describe(const struct sensing *sensing, const struct arrival *arrival,
                     struct pd_coefficients_message *message)
{
    const struct pd_heartbeat_message *identity = &sensing->publisher->heartbeat.heartbeat;
    uint64_t counts[PD_MAX_COUNTERS];
    tally_read(sensing->tally, counts);
    struct pd_stamp *stamp = &message->stamp;
    stamp->run_id = identity->run_id;
    stamp->config_generation = identity->config_generation;
    stamp->clock = identity->clock;
    stamp->sequence = counts[PD_COUNT_PUBLISHED] + 1;
    stamp->tag = arrival->notes.tag;
    stamp->replayed = arrival->notes.replayed != 0;
    stamp->receipt_ns = arrival->receipt_ns;
    const int64_t waited_us = (arrival->receipt_ns - arrival->waiting_since_ns) / 1000;
    stamp->waited_us = waited_us < UINT32_MAX ? (uint32_t)waited_us : UINT32_MAX;
    stamp->exposure_clock = arrival->notes.exposure_clock;
    memcpy(stamp->exposures, arrival->notes.exposures, sizeof stamp->exposures);
    message->skipped = counts[PD_COUNT_SKIPPED];
    message->dropped = pd_counters_dropped(counts);
    message->wavelength_nm = sensing->config->settings.wavelength_nm;
    memcpy(message->backend, identity->backend, sizeof message->backend);
}

static enum pd_status estimate(struct sensing *sensing, const struct pd_pair *pair, const struct pd_request *request,
                               struct pd_result *result, struct pd_error *err)
{
    if (sensing->sensor)
        return pd_sensor_estimate(sensing->sensor, pair, request, result, err);
    *result = (struct pd_result){ .flags = PD_FLAG_NOT_SOLVED,
                                  .first_mode = PD_FIRST_MODE,
                                  .mode_count = sensing->config->settings.last_mode - PD_FIRST_MODE + 1 };
    return PD_OK;
}

static enum pd_status estimate_and_publish(struct sensing *sensing, const struct arrival *arrival,
                                           struct pd_result *result, struct pd_stamp *published, struct pd_error *err)
{
    const double budget_us = sensing->config->budget_us;
    const uint32_t motion_epoch = arrival->notes.motion_epoch;
    const struct pd_request request = {
        .refusal = arrival->refusal,
        .deadline_ns = budget_us > 0 ? arrival->waiting_since_ns + llround(budget_us * 1000) : 0,
        .mirror_change_nm = sensing->intake->mirror_change_count ? sensing->intake->mirror_change_nm : NULL,
        .mirror_change_count = sensing->intake->mirror_change_count,
        .new_reference = motion_epoch != 0 && motion_epoch != sensing->motion_epoch,
    };
    publisher_lend(sensing->publisher, arrival->receipt_ns);
    const enum pd_status status = estimate(sensing, &arrival->pair, &request, result, err);
    publisher_reclaim(sensing->publisher);
    PD_TRY(status);
    sensing->motion_epoch = motion_epoch;

    struct pd_message message = { .type = PD_MESSAGE_COEFFICIENTS };
    struct pd_stamp *stamp = &message.coefficients.stamp;
    result_to_message(result, sensing->config, sensing->output_values, &message.coefficients);
    describe(sensing, arrival, &message.coefficients);
    stamp->publication_ns = pd_monotonic_ns();
    const bool late = request.deadline_ns && stamp->publication_ns > request.deadline_ns;
    stamp->flags |= late ? PD_FLAG_LATE : 0;
    PD_TRY(publisher_send(sensing->publisher, &message, err));

    intake_clear_mirror_change(sensing->intake);
    tally_add(sensing->tally, PD_COUNT_PUBLISHED, 1);
    tally_add(sensing->tally, PD_COUNT_INVALID, !result->valid);
    tally_add(sensing->tally, PD_COUNT_LATE, late);
    if (result->flags & PD_FLAG_CHANNELS_SWAPPED)
        atomic_store(&sensing->tally->channels_look_swapped, true);
    atomic_store(&sensing->tally->lock, result->lock);
    *published = *stamp;
    return PD_OK;
}

/* In order of urgency: the result, then what the next pair needs, and only then the image. */
static enum pd_status answer(struct sensing *sensing, struct arrival *arrival, struct pd_error *err)
{
    struct pd_result result;
    struct pd_stamp stamp;
    atomic_store_explicit(&sensing->tally->last_receipt_ns, arrival->receipt_ns, memory_order_relaxed);
    enum pd_status status = estimate_and_publish(sensing, arrival, &result, &stamp, err);
    if (status == PD_ERR_INPUT) { /* nothing that a sender can put in a message may end the daemon */
        tally_note(sensing->tally, PD_COUNT_DROPPED_UNSUPPORTED, err->message);
        return PD_OK;
    }
    if (status != PD_OK || !sensing->sensor)
        return status;
    publisher_lend(sensing->publisher, stamp.publication_ns);
    status = pd_sensor_prepare(sensing->sensor, err);
    publisher_reclaim(sensing->publisher);
    PD_TRY(status);
    imaging_offer(sensing->imaging, arrival, &result, &stamp);
    return PD_OK;
}

static enum pd_status do_chores(struct sensing *sensing, int64_t now_ns, struct pd_error *err)
{
    sensing->chores_ns = now_ns;
    if (sensing->intake->inlet.lane)
        pd_lane_pulse(sensing->intake->inlet.lane, now_ns);
    if (sensing->publisher->writer.lane)
        pd_lane_pulse(sensing->publisher->writer.lane, now_ns);
    return publisher_beat(sensing->publisher, now_ns, err);
}

enum pd_status sensing_step(void *state, struct pd_error *err)
{
    struct sensing *sensing = state;
    const int64_t beat_ns = atomic_load(&sensing->publisher->heartbeat_due_ns);
    const int64_t due_ns = beat_ns < sensing->chores_ns + CHORES_NS ? beat_ns : sensing->chores_ns + CHORES_NS;
    bool found = false;
    PD_TRY(intake_wait(sensing->intake, due_ns, err));
    PD_TRY(intake_drain(sensing->intake, &found, err));
    if (found) {
        PD_TRY(answer(sensing, &sensing->intake->newest, err));
        intake_release(sensing->intake);
    }
    /* Just after an answer is when the next pair is furthest off, so chores are brought forward to then. */
    const int64_t now_ns = pd_monotonic_ns();
    const bool due = now_ns >= due_ns || (found && now_ns >= sensing->chores_ns + CHORES_NS / 2);
    return due && !atomic_load(&sensing->worker.stopping) ? do_chores(sensing, now_ns, err) : PD_OK;
}
