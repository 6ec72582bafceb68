/* Copies each answered pair into the ring, and the sensor's state wherever a segment is to start. */
#include "daemon/recorder/capture.h"

#include <math.h>
#include <string.h>

#include "daemon/recorder/utc.h"
#include "phasediv/clock.h"

/* A file can end, and the history begin, only at a state. These many lie in a file, the history and the ring. */
#define STATES_IN_FILE 8
#define STATES_IN_HISTORY 8
#define STATES_IN_RING 16
/* After an overflow this share of the ring must come free, so that what is recorded comes in long runs. */
#define RESUMING_SHARE 8

void capture_switch(struct capture *capture, bool records)
{
    atomic_store(&capture->recording_id, records ? ++capture->recording_count : 0);
    if (records)
        atomic_store(&capture->wants_state, true);
}

static bool has_failed(const struct capture *capture, uint32_t recording_id)
{
    return recording_id && recording_id == atomic_load(&capture->failed_id);
}

static bool is_copying(const struct capture *capture, const struct pd_config *config)
{
    const uint32_t recording_id = atomic_load(&capture->recording_id);
    return capture->ring->memory &&
           ((recording_id && !has_failed(capture, recording_id)) || config->recording.history_s > 0);
}

/* A segment that could go on is let grow to twice its length for a better moment. */
static bool is_state_due(const struct capture *capture, const struct pd_config_recording *keys, bool would_wait)
{
    if (!capture->has_state || atomic_load(&capture->wants_state))
        return true;
    const double share = would_wait ? 0.5 : 1, segment_bytes = share * (double)capture->segment_bytes;
    if (segment_bytes * STATES_IN_FILE >= keys->file_mb * 1e6)
        return true;
    return keys->history_s > 0 && segment_bytes > 0 &&
           (segment_bytes * STATES_IN_RING >= (double)capture->ring->capacity ||
            share * (double)(pd_monotonic_ns() - capture->segment_start_ns) * STATES_IN_HISTORY >=
                keys->history_s * 1e9);
}

static void break_segment(struct capture *capture)
{
    capture->has_state = capture->follows_on = false;
}

void capture_break(struct capture *capture)
{
    break_segment(capture);
    capture->was_locked = false;
}

static enum pd_status add_state(struct capture *capture, const struct generation *generation, struct pd_error *err)
{
    struct ring *ring = capture->ring;
    const size_t state_bytes = generation->pipeline.sensor ? pd_pipeline_state_bytes(&generation->pipeline) : 0;
    const size_t bytes = sizeof(struct state_entry) + state_bytes;
    capture->last_state_bytes = bytes;
    const size_t spare_bytes = capture->is_overflowing ? capture->last_pair_bytes + ring->capacity / RESUMING_SHARE : 0;
    struct state_entry *entry =
        ring_used_bytes(ring) + bytes + spare_bytes <= ring->capacity ? ring_claim(ring, ENTRY_STATE, bytes) : NULL;
    capture->is_overflowing = !entry;
    if (!entry) {
        break_segment(capture);
        return PD_OK;
    }
    if (generation->pipeline.sensor)
        PD_TRY(pd_pipeline_save_state(&generation->pipeline, entry->state, state_bytes, err));
    entry->held = held_config_share(generation->held_config);
    entry->follows_on = capture->follows_on;
    entry->last_receipt_ns = capture->last_receipt_ns;
    entry->state_bytes = state_bytes;
    ring_commit(ring);
    capture->has_state = true;
    atomic_store(&capture->wants_state, false);
    capture->segment_bytes = 0;
    return PD_OK;
}

enum pd_status capture_prepare(struct capture *capture, const struct generation *generation, bool would_wait,
                               struct pd_error *err)
{
    const struct pd_config *config = &generation->pipeline.config;
    if (generation->number != capture->generation) {
        capture->generation = generation->number;
        capture->was_locked &= generation->pipeline.sensor == capture->sensor;
        capture->sensor = generation->pipeline.sensor;
        atomic_store(&capture->keep_ns, llround(config->recording.history_s * 1e9));
        break_segment(capture);
    }
    return is_copying(capture, config) && is_state_due(capture, &config->recording, would_wait)
               ? add_state(capture, generation, err)
               : PD_OK;
}

static const void *copy_to(char **at, const void *from, size_t bytes)
{
    const void *copy = bytes ? memcpy(*at, from, bytes) : NULL;
    *at += bytes;
    return copy;
}

static void fill(struct pair_entry *entry, const struct pd_pair *pair, const struct pd_frame_notes *notes,
                 const struct pd_request *request, const struct pd_coefficients_message *result)
{
    struct pd_recorded_pair *copy = &entry->pair;
    *copy = (struct pd_recorded_pair){ .pair = *pair,
                                       .utc_ns = utc_ns_at(result->stamp.receipt_ns),
                                       .settling = notes->settling,
                                       .motion_epoch = notes->motion_epoch,
                                       .coadded = notes->coadded,
                                       .cold = request->cold,
                                       .new_reference = request->new_reference,
                                       .refusal = request->refusal,
                                       .cut = (int32_t)request->cut,
                                       .anchor_age = (int32_t)request->anchor_age,
                                       .just_skipped = (int32_t)request->just_skipped,
                                       .result = *result };
    for (int i = 0; i < request->mirror_change_count && i < PD_MAX_MODE; i++)
        copy->mirror_change_nm[i] = request->mirror_change_nm[i];
    char *at = entry->data;
    for (int c = 0; c < result->channel_count; c++)
        copy->pair.frames[c].pixels = copy_to(&at, pair->frames[c].pixels, pd_frame_bytes(&pair->frames[c]));
    copy->result.output.values = copy_to(&at, result->output.values, result->output.count * sizeof(float));
}

/* A quarter of the ring takes the pairs that come while the disk is busy. Large frames need more to go on at all: a
 * state and a pair, each of which may follow a filler of nearly its size. */
static void ask_for_room(struct capture *capture)
{
    const size_t quarter = capture->ring->capacity / 4;
    const size_t min_bytes =
        2 * (capture->last_state_bytes + capture->last_pair_bytes) + capture->ring->capacity / RESUMING_SHARE;
    atomic_store_explicit(&capture->room_bytes, min_bytes > quarter ? min_bytes : quarter, memory_order_relaxed);
}

static void count_left_out(struct capture *capture, uint32_t recording_id)
{
    if (has_failed(capture, recording_id)) /* which the log has told */
        counters_add(capture->counters, PD_COUNT_UNRECORDED, 1);
    else if (recording_id)
        counters_add_logged(capture->counters, PD_COUNT_UNRECORDED,
                            capture->last_pair_bytes > capture->ring->capacity / 4
                                ? "recording.buffer_mb is too small for frames of this size"
                                : "the disk does not keep up, so the recording has gaps");
}

void capture_pair(struct capture *capture, const struct pd_config *config, const struct pd_pair *pair,
                  const struct pd_frame_notes *notes, const struct pd_request *request, bool follows_gap,
                  const struct pd_coefficients_message *result)
{
    const uint32_t recording_id = atomic_load(&capture->recording_id);
    const bool lost_lock = capture->was_locked && !request->cold && result->lock != PD_LOCK_TRACKING;
    capture->was_locked = result->lock == PD_LOCK_ACQUIRED || result->lock == PD_LOCK_TRACKING;
    capture->last_pair_bytes = sizeof(struct pair_entry) + result->output.count * sizeof(float);
    for (int c = 0; c < result->channel_count; c++)
        capture->last_pair_bytes += pd_frame_bytes(&pair->frames[c]);
    ask_for_room(capture);
    const bool copies = is_copying(capture, config);
    struct pair_entry *entry =
        copies && capture->has_state ? ring_claim(capture->ring, ENTRY_PAIR, capture->last_pair_bytes) : NULL;
    if (!entry) {
        capture->is_overflowing = copies;
        break_segment(capture);
        count_left_out(capture, recording_id);
        return;
    }
    fill(entry, pair, notes, request, result);
    entry->pair.follows_gap = follows_gap;
    entry->recording_id = recording_id;
    entry->asks_for_save = lost_lock && config->recording.saves_on_lost_lock && config->recording.history_s > 0;
    ring_commit(capture->ring);
    capture->follows_on = true;
    capture->last_receipt_ns = result->stamp.receipt_ns;
    if (capture->segment_bytes == 0)
        capture->segment_start_ns = result->stamp.receipt_ns;
    capture->segment_bytes += capture->last_pair_bytes;
}
