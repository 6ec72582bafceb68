/* Checks each frame message, and routes it through the stages of unpaired frames and summing. */
#include "lib/pipeline/pairing/pairing.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "lib/pipeline/pairing/state.h"

#define PAUSE_INTERVALS 4

enum pd_status pairing_create(struct pairing **pairing, const struct pd_config *config, struct pd_error *err)
{
    const int count = pd_camera_channels(&config->settings);
    struct pairing *made = *pairing = calloc(1, sizeof *made + (size_t)count * sizeof *made->queues);
    if (!made)
        return pd_fail(err, PD_ERR_NOMEM, "no memory to pair frames");
    made->channel_count = made->matcher.channel_count = made->geometry.channel_count = count;
    made->matcher.rules = config->pairing;
    made->geometry.sampling = config->settings.sampling;
    made->geometry.is_split = config->pairing.mode == PD_PAIRING_SPLIT;
    zmq_msg_init(&made->single.buffer.bytes);
    for (int c = 0; c < count; c++) {
        const struct pd_channel *channel = &config->settings.channels[c];
        made->geometry.channels[c].cut = (struct frame_cut){ .has_origin = channel->has_origin,
                                                             .x_px = channel->origin_x_px,
                                                             .y_px = channel->origin_y_px,
                                                             .width_px = pd_cut_width_px(&config->settings, c),
                                                             .height_px = pd_cut_height_px(&config->settings, c) };
        for (int i = 0; i < QUEUE_FRAMES; i++)
            zmq_msg_init(&made->queues[c].frames[i].buffer.bytes);
    }
    const enum pd_status status = coadd_init(&made->coadd, &config->settings, err);
    if (status != PD_OK)
        pairing_destroy(pairing);
    return status;
}

void pairing_destroy(struct pairing **pairing)
{
    if (!*pairing)
        return;
    coadd_free(&(*pairing)->coadd);
    free(*pairing);
    *pairing = NULL;
}

struct pd_region pairing_busiest_region(const struct pairing *pairing)
{
    return (struct pd_region){ pairing, offsetof(struct pairing, cameras[PD_CHANNELS]) };
}

void pairing_fix_geometry(struct pairing *pairing, const struct pd_pair *pair)
{
    for (int c = 0; c < pairing->channel_count; c++) {
        pairing->geometry.channels[c].width_px = pair ? pair->frames[c].width_px : 0;
        pairing->geometry.channels[c].height_px = pair ? pair->frames[c].height_px : 0;
    }
}

const struct frame_geometry *pairing_geometry(const struct pairing *pairing)
{
    return &pairing->geometry;
}

/* A lost binning changes the sampling by half or more, and a calibration by far less. */
void pairing_inherit_geometry(struct pairing *pairing, const struct frame_geometry *former)
{
    struct frame_geometry *own = &pairing->geometry;
    bool is_same = own->channel_count == former->channel_count && own->is_split == former->is_split &&
                   fabs(own->sampling - former->sampling) <= 0.25 * former->sampling;
    for (int c = 0; c < own->channel_count && is_same; c++)
        is_same = memcmp(&own->channels[c].cut, &former->channels[c].cut, sizeof(struct frame_cut)) == 0;
    if (is_same)
        memcpy(own->channels, former->channels, (size_t)own->channel_count * sizeof *own->channels);
}

void pairing_inherit(struct pairing *pairing, const struct pairing *former)
{
    const struct pd_config_pairing rules = pairing->matcher.rules;
    pairing_inherit_geometry(pairing, &former->geometry);
    if (rules.mode != former->matcher.rules.mode || pairing->channel_count != former->channel_count)
        return;
    pairing->matcher = former->matcher;
    pairing->matcher.rules = rules;
    memcpy(pairing->cameras, former->cameras, (size_t)pairing->channel_count * sizeof *pairing->cameras);
}

void pairing_drop_frames(struct pairing *pairing, struct pairing_context *context, enum pd_counter counter,
                         const char *reason)
{
    unpaired_drop_all(pairing, context, counter, reason);
}

void pairing_abandon(struct pairing *pairing, struct pairing_context *context, enum pd_counter counter,
                     const char *reason)
{
    pairing_drop_frames(pairing, context, counter, reason);
    summing_abandon(pairing, context, counter, reason);
    context->moves.has_gap = true;
}

void pairing_expire(struct pairing *pairing, struct pairing_context *context, int64_t now_ns)
{
    unpaired_expire(pairing, context, now_ns);
    summing_expire(pairing, context, now_ns);
}

/* In a message that is a whole pair. A split detector's one plane holds every channel. */
static int plane_of(const struct pd_frames_message *frames, int channel)
{
    return frames->channel_count == 1 ? 0 : channel;
}

static void take_whole(struct pairing *pairing, struct pairing_context *context, const struct delivery *delivery,
                       struct arrival *pair)
{
    const struct pd_frames_message *frames = delivery->frames;
    if (pairing->matcher.rules.mode != PD_PAIRING_TOGETHER) {
        const struct frame_stamp stamp = stamp_of(delivery, 0);
        matcher_pass(&pairing->matcher, &stamp);
        pairing_drop_frames(pairing, context, PD_COUNT_DROPPED_UNPAIRED, "a whole pair came while a frame was waiting");
    }
    note_moves(context, &frames->notes);
    pixel_buffer_pass(delivery->buffer, &pair->buffer);
    copy_notes(&pair->notes, &frames->notes, frames->channel_count);
    for (int c = 0; c < pairing->channel_count; c++) {
        pair->pair.frames[c] = frames->frames[plane_of(frames, c)];
        pair->notes.exposures[c] = frames->notes.exposures[plane_of(frames, c)];
    }
    pair->refusal = refusal_for(pairing, &pair->notes, exposure_skew_ns(pair->notes.exposures, pairing->channel_count));
}

static int channel_of(const struct pd_config_pairing *rules, const struct pd_frames_message *frames)
{
    if (rules->parity == PD_PARITY_NONE)
        return frames->first_channel;
    return (int)(frames->notes.exposures[0].counter % 2) ^ (rules->parity == PD_PARITY_ODD);
}

static bool is_single_frame(const struct pd_config_pairing *rules, const struct pd_frames_message *frames)
{
    return frames->channel_count == 1 && rules->mode != PD_PAIRING_SPLIT && rules->mode != PD_PAIRING_TOGETHER;
}

static int channel_of_plane(const struct pd_config_pairing *rules, const struct pd_frames_message *frames, int plane)
{
    return is_single_frame(rules, frames) ? channel_of(rules, frames) : plane;
}

static enum pd_status check_frame(const struct pairing *pairing, int channel, const struct pd_frame *frame,
                                  struct pd_error *why)
{
    const struct channel_geometry *known = &pairing->geometry.channels[channel];
    const int width_px = known->width_px, height_px = known->height_px;
    if (width_px && (frame->width_px != width_px || frame->height_px != height_px))
        return pd_fail(why, PD_ERR_INPUT,
                       "channel %d: the frame's size has changed from %d x %d px to %d x %d, as with the camera's "
                       "binning or window; if that is meant, run `phasediv ctl reset`",
                       channel, width_px, height_px, frame->width_px, frame->height_px);
    return pd_settings_check_frame(&pairing->coadd.settings, channel, frame, why);
}

static enum pd_status check_channels(const struct pairing *pairing, const struct pd_frames_message *frames,
                                     struct pd_error *why)
{
    const enum pd_pairing_mode mode = pairing->matcher.rules.mode;
    const int count = pairing->channel_count, first = frames->first_channel;
    if (frames->channel_count == count && first == 0)
        return PD_OK;
    if (frames->channel_count > 1 && pairing->coadd.settings.mirror_is_diversity)
        return pd_fail(why, PD_ERR_INPUT, "%d frames in one message; the mirror is the diversity, so send each alone",
                       frames->channel_count);
    if (frames->channel_count > 1 || first >= count)
        return pd_fail(why, PD_ERR_INPUT, "%d frame%s from channel %d, and the config has %d channel%s, from 0",
                       frames->channel_count, frames->channel_count == 1 ? "" : "s", first, count,
                       count == 1 ? "" : "s");
    if (mode == PD_PAIRING_TOGETHER)
        return pd_fail(why, PD_ERR_INPUT, "one channel; send all %d in one message, or set pairing.mode", count);
    if (first != 0 && mode == PD_PAIRING_SPLIT)
        return pd_fail(why, PD_ERR_INPUT, "channel %d alone; a split detector's whole frame goes as channel 0", first);
    return PD_OK;
}

/* On failure, *cause is the counter that the message belongs to. */
static enum pd_status check_usable(const struct pairing *pairing, const struct pd_frames_message *frames,
                                   enum pd_counter *cause, struct pd_error *why)
{
    const struct pd_config_pairing *rules = &pairing->matcher.rules;
    *cause = PD_COUNT_DROPPED_UNSUPPORTED;
    PD_TRY(check_channels(pairing, frames, why));
    if (is_mean(&frames->notes) && frames->notes.coadded != (uint32_t)rules->coadd)
        return pd_fail(why, PD_ERR_INPUT, "the mean of %" PRIu32 " exposures, where pairing.coadd is %d",
                       frames->notes.coadded, rules->coadd);
    *cause = PD_COUNT_DROPPED_FRAME_SIZE;
    if (is_single_frame(rules, frames))
        return check_frame(pairing, channel_of(rules, frames), &frames->frames[0], why);
    for (int c = 0; c < pairing->channel_count; c++)
        PD_TRY(check_frame(pairing, c, &frames->frames[plane_of(frames, c)], why));
    return PD_OK;
}

/* Of its first frame that is not new, which `why` then describes. A replay may well repeat itself. */
static enum novelty judge_novelty(const struct pairing *pairing, const struct delivery *delivery,
                                  const uint64_t *fingerprints, struct pd_error *why)
{
    const struct pd_config_pairing *rules = &pairing->matcher.rules;
    const struct pd_frames_message *frames = delivery->frames;
    for (int plane = 0; plane < frames->channel_count && !frames->notes.replayed; plane++) {
        const int channel = channel_of_plane(rules, frames, plane);
        const struct frame_stamp stamp = stamp_of(delivery, plane);
        const enum novelty novelty = camera_judge(&pairing->cameras[channel], rules, &stamp, fingerprints[plane]);
        if (novelty == FRAME_NEW)
            continue;
        pd_fail(why, PD_ERR_INPUT, "channel %d, counter %" PRIu64 ": %s", channel, stamp.exposure.counter,
                novelty == FRAME_OLDER ? "the frame is no newer than the last: a stale one, or a clock set back"
                                       : "its counter, time or pixels have come before; is the camera stuck?");
        return novelty;
    }
    return FRAME_NEW;
}

static void note_frames(struct pairing *pairing, struct pairing_context *context, const struct delivery *delivery,
                        const uint64_t *fingerprints)
{
    for (int plane = 0; plane < delivery->frames->channel_count; plane++) {
        struct camera_history *camera =
            &pairing->cameras[channel_of_plane(&pairing->matcher.rules, delivery->frames, plane)];
        const struct frame_stamp stamp = stamp_of(delivery, plane);
        if (camera->sender_id != stamp.sender_id) {
            summing_abandon(pairing, context, PD_COUNT_DROPPED_UNPAIRED, "the sender changed, or restarted");
            context->moves.has_gap = true;
        }
        camera_note(camera, &stamp, fingerprints[plane]);
    }
}

/* False if the message has been dropped. */
static bool admit(struct pairing *pairing, struct pairing_context *context, const struct delivery *delivery)
{
    const struct pd_frame_notes *notes = &delivery->frames->notes;
    enum pd_counter cause = PD_COUNT_DROPPED_REPEATED;
    struct pd_error why;
    uint64_t fingerprints[PD_MAX_CHANNELS];
    for (int plane = 0; plane < delivery->frames->channel_count; plane++)
        fingerprints[plane] = notes->replayed ? 0 : frame_fingerprint(&delivery->frames->frames[plane]);
    const enum novelty novelty = judge_novelty(pairing, delivery, fingerprints, &why);
    if (novelty == FRAME_NEW && check_usable(pairing, delivery->frames, &cause, &why) == PD_OK) {
        note_frames(pairing, context, delivery, fingerprints);
        return true;
    }
    if (novelty != FRAME_COPY && (notes->mirror_change.count || notes->settling)) {
        /* It has moved all the same, and after their exposures. */
        pairing_drop_frames(pairing, context, PD_COUNT_DROPPED_UNPAIRED, "the mirror moved while a frame waited");
        note_moves(context, notes);
    }
    return drop(context, cause, why.message);
}

static int64_t period_ns(const struct pairing *pairing, const struct pd_frames_message *frames)
{
    const int channel = channel_of_plane(&pairing->matcher.rules, frames, 0);
    const int64_t interval_ns = camera_period_ns(&pairing->cameras[channel]);
    const int64_t duration_ns = bounded_duration_ns(&frames->notes.exposures[0]);
    return interval_ns > duration_ns ? interval_ns : duration_ns;
}

static bool is_pause(int64_t interval_ns, int64_t pace_ns, int64_t wait_ns)
{
    return pace_ns > 0 && interval_ns / PAUSE_INTERVALS > pace_ns && interval_ns > wait_ns;
}

/* The frames of a history must see one wavefront, but for the announced changes. A pause is a gap only if it also
 * breaks the camera's pace, since a science camera may be slow and state no times. The first interval, and the one
 * after a pause, have no pace to break, and are judged by the next. */
static void look_for_gap(struct pairing *pairing, struct pairing_context *context, const struct delivery *delivery)
{
    const struct pd_exposure *exposure = &delivery->frames->notes.exposures[0];
    const int64_t now_ns = exposure->start_ns > 0 ? exposure->start_ns : delivery->waiting_since_ns;
    const int64_t interval_ns = pairing->last_ns ? now_ns - pairing->last_ns : 0;
    const int64_t before_ns = pairing->last_interval_ns, wait_ns = due_ns(pairing, 0, exposure);
    const bool pauses = is_pause(interval_ns, before_ns, wait_ns) || interval_ns < 0;
    const bool had_paused = !pairing->has_pace && is_pause(before_ns, interval_ns, wait_ns);
    context->moves.has_gap |= pauses || had_paused || has_counter_gap(pairing, context, exposure);
    pairing->last_ns = now_ns;
    pairing->last_interval_ns = pauses ? 0 : interval_ns;
    pairing->has_pace = before_ns > 0;
}

bool pairing_take(struct pairing *pairing, struct pairing_context *context, const struct delivery *delivery,
                  struct arrival *arrival)
{
    const struct pd_config_pairing *rules = &pairing->matcher.rules;
    const struct pd_frames_message *frames = delivery->frames;
    if (!admit(pairing, context, delivery))
        return false;
    /* On a socket, `arrival` may hold a pair that is yet to be answered, and that a partial sum must not replace. */
    struct arrival *pair = rules->coadd > 1 && !context->lane ? &pairing->single : arrival;
    if (!is_single_frame(rules, frames))
        take_whole(pairing, context, delivery, pair);
    else if (!unpaired_take(pairing, context, delivery, channel_of(rules, frames), pair))
        return false;

    if (pairing->coadd.settings.mirror_is_diversity)
        look_for_gap(pairing, context, delivery);
    struct pd_exposure exposures[PD_MAX_CHANNELS]; /* a sum's take the place of the pair's own */
    const size_t exposure_bytes = (size_t)pairing->channel_count * sizeof *exposures;
    memcpy(exposures, pair->notes.exposures, exposure_bytes);
    bool is_ready = true;
    if (rules->coadd > 1) {
        summing_expire(pairing, context, delivery->waiting_since_ns);
        pairing->sum_due_ns = delivery->waiting_since_ns + bounded_duration_ns(&exposures[0]);
        for (int c = pairing->channel_count > 1; c < pairing->channel_count; c++)
            pairing->sum_due_ns = due_ns(pairing, pairing->sum_due_ns, &exposures[c]);
        is_ready = summing_add(pairing, context, pair, arrival);
        pixel_buffer_empty(&pairing->single.buffer);
    }
    memcpy(pairing->last_exposures, exposures, exposure_bytes);
    context->overtaken_count = 0;
    if (is_ready) {
        arrival->receipt_ns = delivery->receipt_ns;
        arrival->waiting_since_ns = delivery->waiting_since_ns - delivery->held_up_ns;
        arrival->readout_ns = delivery->readout_ns;
        arrival->period_ns = period_ns(pairing, frames);
    }
    return is_ready;
}
