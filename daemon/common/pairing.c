#include "daemon/common/pairing.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/common/coadd.h"
#include "daemon/common/matcher.h"
#include "proto/wire.h"

struct half {
    struct frame_stamp stamp;
    struct pd_frame frame;
    struct pd_frame_notes notes;
    struct pixel_hold hold; /* on a socket */
    const char *why;        /* it has no partner so far */
    bool is_disproved;      /* which is the better reason */
};

struct queue {
    struct half halves[PAIRING_WAITING_FRAMES]; /* a ring */
    int oldest, count;
};

struct pairing {
    struct matcher matcher;
    struct queue queues[PD_CHANNELS];
    struct coadd coadd;              /* its settings serve all of this file */
    struct pd_frame_notes sum_notes; /* of the sum so far */
    int64_t sum_due_ns;              /* when its next pair is too late */
    struct arrival single;           /* a pair on its way into the sum; on a socket */
};

void mirror_moves_add(struct mirror_moves *moves, const struct pd_modes *change)
{
    for (int i = 0, mode = change->first_mode; i < change->count; i++, mode++) {
        if (mode < PD_FIRST_MODE)
            continue;
        moves->nm[mode - PD_FIRST_MODE] += change->nm[i];
        moves->is_announced = true;
        moves->has_moved |= change->nm[i] != 0;
    }
}

/* Of every message, whether or not it makes a pair. A sender may tell of a move by `settling` alone. */
static void note_moves(struct pairing_site *site, const struct pd_frame_notes *notes)
{
    mirror_moves_add(&site->moves, &notes->mirror_change);
    site->moves.has_moved |= notes->settling != 0;
}

enum pd_status pairing_create(struct pairing **pairing, const struct pd_config *config, struct pd_error *err)
{
    struct pairing *made = *pairing = calloc(1, sizeof *made);
    if (!made)
        return pd_fail(err, PD_ERR_NOMEM, "no memory to pair frames");
    made->matcher.rules = config->pairing;
    zmq_msg_init(&made->single.hold.bytes);
    for (int c = 0; c < PD_CHANNELS; c++)
        for (int i = 0; i < PAIRING_WAITING_FRAMES; i++)
            zmq_msg_init(&made->queues[c].halves[i].hold.bytes);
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

void pairing_inherit(struct pairing *pairing, const struct pairing *former)
{
    const struct pd_config_pairing rules = pairing->matcher.rules;
    if (rules.mode != former->matcher.rules.mode)
        return;
    pairing->matcher = former->matcher;
    pairing->matcher.rules = rules;
}

static bool drop(const struct pairing_site *site, enum pd_counter counter, const char *reason)
{
    site->count(site->listener, counter, 1, reason);
    return false;
}

static struct half *half_at(struct queue *queue, int age_rank)
{
    return &queue->halves[(queue->oldest + age_rank) % PAIRING_WAITING_FRAMES];
}

/* On a lane only one frame ever waits. */
static struct pixel_hold *hold_of(struct pairing_site *site, struct half *half)
{
    return site->lane ? &site->half : &half->hold;
}

static void remove_oldest(struct pairing_site *site, struct queue *queue)
{
    struct half *half = half_at(queue, 0);
    note_moves(site, &half->notes);
    pixel_hold_empty(&half->hold);
    queue->oldest = (queue->oldest + 1) % PAIRING_WAITING_FRAMES;
    queue->count--;
}

static bool drop_frame(const struct pairing_site *site, int channel, const struct frame_stamp *stamp, const char *why)
{
    char reason[256];
    snprintf(reason, sizeof reason, "channel %d, counter %" PRIu64 ": %s", channel, stamp->exposure.counter, why);
    return drop(site, PD_COUNT_DROPPED_UNPAIRED, reason);
}

/* `limit` names what has ended their wait, if it is not a newer pair. A setting may then be all that is wrong. */
static void drop_oldest(struct pairing *pairing, struct pairing_site *site, int channel, int count, const char *limit)
{
    for (struct queue *queue = &pairing->queues[channel]; count > 0; count--) {
        const struct half *half = half_at(queue, 0);
        char why[208];
        const bool is_cut_short = limit && !half->is_disproved;
        if (is_cut_short)
            snprintf(why, sizeof why, "after %s, %s", limit, half->why);
        drop_frame(site, channel, &half->stamp, is_cut_short ? why : half->why);
        remove_oldest(site, queue);
    }
}

void pairing_drop_frames(struct pairing *pairing, struct pairing_site *site, enum pd_counter counter,
                         const char *reason)
{
    for (struct queue *queue = pairing->queues; queue < pairing->queues + PD_CHANNELS; queue++) {
        while (queue->count) {
            drop(site, counter, reason);
            remove_oldest(site, queue);
        }
    }
}

static void give_up_sum(struct pairing *pairing, struct pairing_site *site, enum pd_counter counter, const char *why)
{
    if (!pairing->coadd.count)
        return;
    char reason[256];
    snprintf(reason, sizeof reason, "a sum was given up at %d of %d pairs: %s", pairing->coadd.count,
             pairing->matcher.rules.coadd, why);
    site->count(site->listener, counter, (uint64_t)pairing->coadd.count, reason);
    pairing->coadd.count = 0;
    pixel_hold_empty(&site->sum);
}

void pairing_abandon(struct pairing *pairing, struct pairing_site *site, enum pd_counter counter, const char *reason)
{
    pairing_drop_frames(pairing, site, counter, reason);
    give_up_sum(pairing, site, counter, reason);
}

/* Of a duration that a sender states, only so much is believed, so that no wait is endless. */
static int64_t believed_ns(const struct pd_exposure *exposure)
{
    const int64_t longest_ns = 600 * (int64_t)1000000000;
    return exposure->duration_ns < 0 ? 0 : exposure->duration_ns < longest_ns ? exposure->duration_ns : longest_ns;
}

static int64_t due_ns(const struct pairing *pairing, int64_t since_ns, const struct pd_exposure *exposure)
{
    return since_ns + (int64_t)(1e6 * pairing->matcher.rules.max_wait_ms) + believed_ns(exposure);
}

static void expire_sum(struct pairing *pairing, struct pairing_site *site, int64_t now_ns)
{
    if (now_ns > pairing->sum_due_ns)
        give_up_sum(pairing, site, PD_COUNT_DROPPED_UNPAIRED, "no pair came within pairing.max_wait_ms");
}

void pairing_expire(struct pairing *pairing, struct pairing_site *site, int64_t now_ns)
{
    for (int c = 0; c < PD_CHANNELS; c++) {
        for (struct queue *queue = &pairing->queues[c]; queue->count;) {
            const struct frame_stamp *oldest = &half_at(queue, 0)->stamp;
            if (now_ns <= due_ns(pairing, oldest->arrival_ns, &oldest->exposure))
                break;
            drop_oldest(pairing, site, c, 1, "pairing.max_wait_ms");
        }
    }
    expire_sum(pairing, site, now_ns);
}

static uint8_t *slot_bytes(const struct pd_lane *lane, const struct pixel_hold *hold)
{
    return pd_lane_slot(lane, (size_t)hold->slot) + lane->layout.message_offset;
}

static const char slot_too_small[] =
    "a slot of the lane has no room for such a pair; set sockets.shm_frame_px to the frames' longer side";

/* The waiting frame is copied behind the other's pixels, over blocks that have been read, so that one slot has both. */
static bool join_in_slot(const struct pd_lane *lane, const struct pixel_hold *hold, const struct pd_frame *resident,
                         struct pd_frame *guest)
{
    uint8_t *slot = slot_bytes(lane, hold);
    const size_t end = (size_t)((const uint8_t *)resident->pixels - slot) + pd_wire_plane_bytes(resident);
    const size_t start = (end + PD_PIXEL_ALIGNMENT - 1) / PD_PIXEL_ALIGNMENT * PD_PIXEL_ALIGNMENT;
    if (start + pd_wire_plane_bytes(guest) > pd_lane_capacity(lane))
        return false;
    guest->pixels = memcpy(slot + start, guest->pixels, pd_wire_plane_bytes(guest));
    return true;
}

static void close_both(void *messages, void *unused)
{
    (void)unused;
    for (int i = 0; i < PD_CHANNELS; i++)
        zmq_msg_close((zmq_msg_t *)messages + i);
    free(messages);
}

/* Leaves in `hold` one message that owns both, so that no pixel is copied. */
static bool join_messages(struct pixel_hold *hold, struct pixel_hold *other)
{
    zmq_msg_t *both = malloc(PD_CHANNELS * sizeof *both), owner;
    if (!both || zmq_msg_init_data(&owner, both, PD_CHANNELS * sizeof *both, close_both, NULL) != 0) {
        free(both);
        return false;
    }
    for (int i = 0; i < PD_CHANNELS; i++) {
        zmq_msg_init(&both[i]);
        zmq_msg_move(&both[i], i ? &other->bytes : &hold->bytes);
    }
    zmq_msg_move(&hold->bytes, &owner);
    return true;
}

static uint32_t refusal_for(const struct pairing *pairing, bool is_settling, double skew_ns)
{
    const double max_skew_us = pairing->matcher.rules.max_skew_us;
    return (is_settling ? PD_FLAG_SETTLING : 0) | (max_skew_us > 0 && skew_ns > 1e3 * max_skew_us ? PD_FLAG_SKEWED : 0);
}

static void join_notes(struct pd_frame_notes *notes, const struct pd_frame_notes *first,
                       const struct pd_frame_notes *second)
{
    *notes = *first;
    notes->exposures[1] = second->exposures[0];
    notes->settling = first->settling || second->settling;
    notes->replayed = first->replayed || second->replayed;
    if (first->exposure_clock != second->exposure_clock)
        notes->exposure_clock = PD_CLOCK_UNKNOWN;
    if (!first->motion_epoch)
        notes->motion_epoch = second->motion_epoch;
}

static bool is_mean(const struct pd_frame_notes *notes)
{
    return notes->coadded > 1;
}

/* The partner is the oldest that waits. Returns NULL, or why the two cannot be used. */
static const char *join(struct pairing *pairing, struct pairing_site *site, const struct delivery *delivery,
                        int channel, double skew_ns, struct arrival *pair)
{
    const struct pd_frames_message *frames = delivery->frames;
    struct half *partner = half_at(&pairing->queues[1 - channel], 0);
    if (is_mean(&partner->notes) != is_mean(&frames->notes))
        return "only one of the two frames is coadded";
    if (partner->frame.type != frames->frames[0].type)
        return "the two frames have different pixel types";
    if (site->lane && !join_in_slot(site->lane, delivery->hold, &frames->frames[0], &partner->frame))
        return slot_too_small;
    if (!site->lane && !join_messages(delivery->hold, &partner->hold))
        return "no memory to keep the two frames";
    pixel_hold_pass(delivery->hold, &pair->hold);
    pair->pair.frames[channel] = frames->frames[0];
    pair->pair.frames[1 - channel] = partner->frame;
    join_notes(&pair->notes, channel ? &partner->notes : &frames->notes, channel ? &frames->notes : &partner->notes);
    if (pairing->matcher.rules.mode == PD_PAIRING_ALTERNATE) { /* its change came between the two exposures */
        struct mirror_moves between = { 0 };
        mirror_moves_add(&between, &frames->notes.mirror_change);
        pair->notes.settling |= between.has_moved;
    }
    pair->refusal = refusal_for(pairing, pair->notes.settling, skew_ns);
    return NULL;
}

static struct frame_stamp stamp_of(const struct delivery *delivery)
{
    const struct pd_frames_message *frames = delivery->frames;
    struct frame_stamp stamp = { .exposure = frames->notes.exposures[0],
                                 .clock = frames->notes.exposure_clock,
                                 .sent_ns = frames->sent_ns,
                                 .arrival_ns = delivery->waiting_since_ns,
                                 .receipt_ns = delivery->receipt_ns };
    stamp.exposure.duration_ns = believed_ns(&stamp.exposure);
    return stamp;
}

static void explain(struct half *half, struct match_verdict verdict)
{
    if (verdict.match == MATCH_NONE && half->is_disproved)
        return;
    half->why = verdict.why;
    half->is_disproved = verdict.match != MATCH_NONE;
}

static bool names_partner(struct match_verdict verdict)
{
    return verdict.match == MATCH_PAIR || verdict.match == MATCH_UNPROVED;
}

/* Looks from the newest back, and leaves in *rank where it stopped. A narrow counter may propose several. */
static struct match_verdict find_partner(struct pairing *pairing, int channel, const struct frame_stamp *stamp,
                                         int *rank)
{
    struct queue *others = &pairing->queues[1 - channel];
    struct match_verdict verdict = { MATCH_NONE, "no frame of the other channel came to go with it", 0 };
    for (*rank = others->count - 1; *rank >= 0; --*rank) {
        struct half *other = half_at(others, *rank);
        const struct match_verdict judged =
            matcher_judge(&pairing->matcher, channel ? &other->stamp : stamp, channel ? stamp : &other->stamp);
        explain(other, judged);
        if (judged.match != MATCH_NONE || verdict.match == MATCH_NONE)
            verdict = judged;
        if (names_partner(verdict))
            break;
    }
    return verdict;
}

static void wait_for_partner(struct pairing *pairing, struct pairing_site *site, const struct delivery *delivery,
                             int channel, const struct frame_stamp *stamp, struct match_verdict verdict)
{
    struct queue *queue = &pairing->queues[channel];
    _Static_assert(PAIRING_WAITING_FRAMES == 16, "as the reason says");
    if (pairing->matcher.rules.mode == PD_PAIRING_ALTERNATE)
        drop_oldest(pairing, site, channel, queue->count, NULL);
    else if (queue->count == PAIRING_WAITING_FRAMES)
        drop_oldest(pairing, site, channel, 1, "16 frames, the most that a camera may lag");
    struct half *half = half_at(queue, queue->count++);
    half->stamp = *stamp;
    half->frame = delivery->frames->frames[0];
    half->notes = delivery->frames->notes;
    half->is_disproved = false;
    explain(half, verdict);
    pixel_hold_pass(delivery->hold, hold_of(site, half));
}

static const char alone_on_lane[] = "no frame of channel 0 was waiting. A lane keeps only the newest message, so two "
                                    "frames that are sent in a row must go as one pair";

/* A frame's mirror change waits with it, so that it is not applied to a pair that was exposed before. */
static bool take_half(struct pairing *pairing, struct pairing_site *site, const struct delivery *delivery, int channel,
                      struct arrival *pair)
{
    struct frame_stamp stamp = stamp_of(delivery);
    if (!matcher_admit(&pairing->matcher, channel, &stamp))
        return drop_frame(site, channel, &stamp, "this frame has come before, with the same counter and time");
    int rank = 0;
    const struct match_verdict verdict = find_partner(pairing, channel, &stamp, &rank);
    const bool has_partner = names_partner(verdict);
    if (!has_partner && (channel == 0 || pairing->matcher.rules.mode != PD_PAIRING_ALTERNATE)) {
        wait_for_partner(pairing, site, delivery, channel, &stamp, verdict);
        return false;
    }
    note_moves(site, &delivery->frames->notes);
    if (!has_partner)
        return drop_frame(site, channel, &stamp, site->lane && !pairing->queues[0].count ? alone_on_lane : verdict.why);

    /* Whatever came before either of the two could only make an older pair. */
    drop_oldest(pairing, site, channel, pairing->queues[channel].count, NULL);
    drop_oldest(pairing, site, 1 - channel, rank, NULL);
    const char *why =
        verdict.match == MATCH_PAIR ? join(pairing, site, delivery, channel, verdict.skew_ns, pair) : verdict.why;
    remove_oldest(site, &pairing->queues[1 - channel]);
    if (!why) {
        site->count(site->listener, PD_COUNT_MERGED, 1, NULL);
        return true;
    }
    drop_frame(site, channel, &stamp, why);
    return drop(site, PD_COUNT_DROPPED_UNPAIRED, NULL);
}

static void take_whole(struct pairing *pairing, struct pairing_site *site, const struct delivery *delivery,
                       struct arrival *pair)
{
    const struct pd_frames_message *frames = delivery->frames;
    if (pairing->matcher.rules.mode != PD_PAIRING_TOGETHER) {
        const struct frame_stamp stamp = stamp_of(delivery);
        matcher_pass(&pairing->matcher, &stamp);
        pairing_drop_frames(pairing, site, PD_COUNT_DROPPED_UNPAIRED, "a whole pair came while a frame was waiting");
    }
    note_moves(site, &frames->notes);
    pixel_hold_pass(delivery->hold, &pair->hold);
    pair->pair = (struct pd_pair){ { frames->frames[0], frames->frames[frames->channel_count - 1] } };
    pair->notes = frames->notes;
    pair->notes.exposures[1] = frames->notes.exposures[frames->channel_count - 1];
    pair->refusal = refusal_for(pairing, frames->notes.settling, exposure_skew_ns(pair->notes.exposures));
}

/* NULL if the pair may join the sum. */
static const char *break_in_sum(const struct pairing *pairing, const struct pairing_site *site,
                                const struct arrival *pair)
{
    const struct pd_frame_notes *so_far = &pairing->sum_notes;
    if (pair->refusal)
        return pair->refusal & PD_FLAG_SETTLING ? "the mirror was settling" : "a pair was skewed";
    if (site->moves.has_moved)
        return "the mirror moved";
    if (is_mean(&pair->notes))
        return "a pair came already coadded";
    if (!coadd_has_shape_of(&pairing->coadd, &pair->pair))
        return "the frames changed in size or type";
    if (pair->notes.motion_epoch != so_far->motion_epoch)
        return "motion_epoch changed";
    if (pair->notes.exposure_clock != so_far->exposure_clock ||
        pair->notes.exposures[0].start_ns < so_far->exposures[0].start_ns)
        return "the exposures' clock changed, or went back";
    return NULL;
}

static bool begin_sum(struct pairing *pairing, struct pairing_site *site, const struct arrival *pair)
{
    const size_t bytes = coadd_bytes(&pair->pair);
    if (site->lane && bytes > pd_lane_capacity(site->lane))
        return drop(site, PD_COUNT_DROPPED_FRAME_SIZE, slot_too_small);
    if (!site->lane && zmq_msg_init_size(&site->sum.bytes, bytes) != 0) {
        zmq_msg_init(&site->sum.bytes);
        return drop(site, PD_COUNT_DROPPED_FRAME_SIZE, "no memory to sum such frames");
    }
    coadd_begin(&pairing->coadd, &pair->pair,
                site->lane ? slot_bytes(site->lane, &site->sum) : zmq_msg_data(&site->sum.bytes));
    pairing->sum_notes = pair->notes;
    return true;
}

static void extend_notes(struct pd_frame_notes *sum, const struct pd_frame_notes *notes)
{
    sum->tag = notes->tag;
    sum->replayed = sum->replayed || notes->replayed;
    for (int c = 0; c < PD_CHANNELS; c++) {
        const struct pd_exposure *last = &notes->exposures[c];
        struct pd_exposure *whole = &sum->exposures[c];
        const uint64_t before_ns = whole->start_ns && last->start_ns
                                       ? (uint64_t)last->start_ns - (uint64_t)whole->start_ns
                                       : (uint64_t)whole->duration_ns;
        whole->duration_ns = (int64_t)(before_ns + (uint64_t)last->duration_ns);
    }
}

/* A pair that the sensor is to refuse goes on alone, so that the sender hears of it. */
static bool add_to_sum(struct pairing *pairing, struct pairing_site *site, struct arrival *pair,
                       struct arrival *arrival)
{
    const char *why = pairing->coadd.count ? break_in_sum(pairing, site, pair) : NULL;
    if (why)
        give_up_sum(pairing, site, PD_COUNT_DROPPED_UNPAIRED, why);
    site->moves.has_moved = false;
    if (pair->refusal || is_mean(&pair->notes)) {
        pixel_hold_pass(&pair->hold, &arrival->hold);
        arrival->pair = pair->pair;
        arrival->notes = pair->notes;
        arrival->refusal = pair->refusal;
        return true;
    }
    if (pairing->coadd.count)
        extend_notes(&pairing->sum_notes, &pair->notes);
    else if (!begin_sum(pairing, site, pair))
        return false;
    coadd_add(&pairing->coadd, &pair->pair);
    const int wanted = pairing->matcher.rules.coadd;
    if (pairing->coadd.count < wanted)
        return false;
    site->count(site->listener, PD_COUNT_MERGED, (uint64_t)wanted - 1, NULL);
    pixel_hold_pass(&site->sum, &arrival->hold);
    arrival->pair = coadd_finish(&pairing->coadd);
    arrival->notes = pairing->sum_notes;
    arrival->notes.coadded = (uint32_t)wanted;
    arrival->refusal = 0;
    return true;
}

static int channel_of(const struct pd_config_pairing *rules, const struct pd_frames_message *frames)
{
    if (rules->parity == PD_PARITY_NONE)
        return frames->first_channel;
    return (int)(frames->notes.exposures[0].counter % 2) ^ (rules->parity == PD_PARITY_ODD);
}

static bool is_half(const struct pd_config_pairing *rules, const struct pd_frames_message *frames)
{
    return frames->channel_count == 1 && rules->mode != PD_PAIRING_SPLIT;
}

/* On failure, *cause is the counter that the message belongs to. */
static enum pd_status check_usable(const struct pairing *pairing, const struct pd_frames_message *frames,
                                   enum pd_counter *cause, struct pd_error *why)
{
    const struct pd_config_pairing *rules = &pairing->matcher.rules;
    *cause = PD_COUNT_DROPPED_UNSUPPORTED;
    if (frames->channel_count == 1 && rules->mode == PD_PAIRING_TOGETHER)
        return pd_fail(why, PD_ERR_INPUT, "one channel; send both in one message, or set pairing.mode");
    if (frames->first_channel != 0 && rules->mode == PD_PAIRING_SPLIT)
        return pd_fail(why, PD_ERR_INPUT, "channel 1 alone; a split detector's whole frame goes as channel 0");
    if (is_mean(&frames->notes) && frames->notes.coadded != (uint32_t)rules->coadd)
        return pd_fail(why, PD_ERR_INPUT, "the mean of %" PRIu32 " exposures, where pairing.coadd is %d",
                       frames->notes.coadded, rules->coadd);
    *cause = PD_COUNT_DROPPED_FRAME_SIZE;
    if (is_half(rules, frames))
        return pd_settings_check_frame(&pairing->coadd.settings, channel_of(rules, frames), &frames->frames[0], why);
    PD_TRY(pd_settings_check_frame(&pairing->coadd.settings, 0, &frames->frames[0], why));
    return pd_settings_check_frame(&pairing->coadd.settings, 1, &frames->frames[frames->channel_count - 1], why);
}

bool pairing_take(struct pairing *pairing, struct pairing_site *site, const struct delivery *delivery,
                  struct arrival *arrival)
{
    const struct pd_config_pairing *rules = &pairing->matcher.rules;
    const struct pd_frames_message *frames = delivery->frames;
    enum pd_counter cause;
    struct pd_error why;
    if (check_usable(pairing, frames, &cause, &why) != PD_OK) {
        if (frames->notes.mirror_change.count) /* it has moved all the same, and after their exposures */
            pairing_drop_frames(pairing, site, PD_COUNT_DROPPED_UNPAIRED, "the mirror moved while a frame waited");
        note_moves(site, &frames->notes);
        return drop(site, cause, why.message);
    }
    /* On a socket, `arrival` may hold a pair that is yet to be answered, and that a partial sum must not replace. */
    struct arrival *pair = rules->coadd > 1 && !site->lane ? &pairing->single : arrival;
    if (!is_half(rules, frames))
        take_whole(pairing, site, delivery, pair);
    else if (!take_half(pairing, site, delivery, channel_of(rules, frames), pair))
        return false;

    bool is_ready = true;
    if (rules->coadd > 1) {
        const struct pd_exposure *exposures = pair->notes.exposures;
        expire_sum(pairing, site, delivery->waiting_since_ns);
        pairing->sum_due_ns = due_ns(pairing, delivery->waiting_since_ns, &exposures[0]) + believed_ns(&exposures[1]);
        is_ready = add_to_sum(pairing, site, pair, arrival);
        pixel_hold_empty(&pairing->single.hold);
    }
    if (is_ready) {
        arrival->receipt_ns = delivery->receipt_ns;
        arrival->waiting_since_ns = delivery->waiting_since_ns;
    }
    return is_ready;
}
