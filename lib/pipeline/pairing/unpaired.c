/* Single frames: they wait for their partners, and two become a pair. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "lib/pipeline/pairing/state.h"
#include "proto/wire/wire.h"

static struct unpaired_frame *frame_at(struct queue *queue, int age_rank)
{
    return &queue->frames[(queue->oldest + age_rank) % PAIRING_WAITING_FRAMES];
}

/* On a lane only one frame ever waits. */
static struct pixel_buffer *buffer_of(struct pairing_context *context, struct unpaired_frame *unpaired)
{
    return context->lane ? &context->unpaired : &unpaired->buffer;
}

static void remove_oldest(struct pairing_context *context, struct queue *queue)
{
    struct unpaired_frame *unpaired = frame_at(queue, 0);
    note_moves(context, &unpaired->notes);
    pixel_buffer_empty(&unpaired->buffer);
    queue->oldest = (queue->oldest + 1) % PAIRING_WAITING_FRAMES;
    queue->count--;
}

static bool drop_frame(const struct pairing_context *context, int channel, const struct frame_stamp *stamp,
                       const char *why)
{
    char reason[256];
    snprintf(reason, sizeof reason, "channel %d, counter %" PRIu64 ": %s", channel, stamp->exposure.counter, why);
    return drop(context, PD_COUNT_DROPPED_UNPAIRED, reason);
}

/* `limit` names what has ended their wait, if it is not a newer pair. A setting may then be all that is wrong. */
static void drop_oldest(struct pairing *pairing, struct pairing_context *context, int channel, int count,
                        const char *limit)
{
    for (struct queue *queue = &pairing->queues[channel]; count > 0; count--) {
        const struct unpaired_frame *unpaired = frame_at(queue, 0);
        char why[208];
        const bool is_cut_short = limit && !unpaired->is_disproved;
        if (is_cut_short)
            snprintf(why, sizeof why, "after %s, %s", limit, unpaired->why);
        drop_frame(context, channel, &unpaired->stamp, is_cut_short ? why : unpaired->why);
        remove_oldest(context, queue);
    }
}

void unpaired_drop_all(struct pairing *pairing, struct pairing_context *context, enum pd_counter counter,
                       const char *reason)
{
    for (struct queue *queue = pairing->queues; queue < pairing->queues + PD_CHANNELS; queue++) {
        while (queue->count) {
            drop(context, counter, reason);
            remove_oldest(context, queue);
        }
    }
}

void unpaired_expire(struct pairing *pairing, struct pairing_context *context, int64_t now_ns)
{
    for (int c = 0; c < PD_CHANNELS; c++) {
        for (struct queue *queue = &pairing->queues[c]; queue->count;) {
            const struct frame_stamp *oldest = &frame_at(queue, 0)->stamp;
            if (now_ns <= due_ns(pairing, oldest->arrival_ns, &oldest->exposure))
                break;
            drop_oldest(pairing, context, c, 1, "pairing.max_wait_ms");
        }
    }
}

/* The waiting frame is copied behind the other's pixels, over blocks that have been read, so that one slot has both. */
static bool join_in_slot(const struct pd_lane *lane, const struct pixel_buffer *buffer, const struct pd_frame *resident,
                         struct pd_frame *guest)
{
    uint8_t *slot = slot_bytes(lane, buffer);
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

/* Leaves in `buffer` one message that owns both, so that no pixel is copied. */
static bool join_messages(struct pixel_buffer *buffer, struct pixel_buffer *other)
{
    zmq_msg_t *both = malloc(PD_CHANNELS * sizeof *both), owner;
    if (!both || zmq_msg_init_data(&owner, both, PD_CHANNELS * sizeof *both, close_both, NULL) != 0) {
        free(both);
        return false;
    }
    for (int i = 0; i < PD_CHANNELS; i++) {
        zmq_msg_init(&both[i]);
        zmq_msg_move(&both[i], i ? &other->bytes : &buffer->bytes);
    }
    zmq_msg_move(&buffer->bytes, &owner);
    return true;
}

static void join_notes(struct pd_frame_notes *notes, const struct pd_frame_notes *first,
                       const struct pd_frame_notes *second)
{
    *notes = *first;
    notes->exposures[1] = second->exposures[0];
    notes->settling = first->settling || second->settling;
    if (first->exposure_clock != second->exposure_clock)
        notes->exposure_clock = PD_CLOCK_UNKNOWN;
    if (!first->motion_epoch)
        notes->motion_epoch = second->motion_epoch;
}

/* The partner is the oldest that waits. Returns NULL, or why the two cannot be used. */
static const char *join(struct pairing *pairing, struct pairing_context *context, const struct delivery *delivery,
                        int channel, double skew_ns, struct arrival *pair)
{
    const struct pd_frames_message *frames = delivery->frames;
    struct unpaired_frame *partner = frame_at(&pairing->queues[1 - channel], 0);
    if (is_mean(&partner->notes) != is_mean(&frames->notes))
        return "only one of the two frames is coadded";
    if (partner->frame.type != frames->frames[0].type)
        return "the two frames have different pixel types";
    if (context->lane && !join_in_slot(context->lane, delivery->buffer, &frames->frames[0], &partner->frame))
        return slot_too_small;
    if (!context->lane && !join_messages(delivery->buffer, &partner->buffer))
        return "no memory to keep the two frames";
    pixel_buffer_pass(delivery->buffer, &pair->buffer);
    pair->pair.frames[channel] = frames->frames[0];
    pair->pair.frames[1 - channel] = partner->frame;
    join_notes(&pair->notes, channel ? &partner->notes : &frames->notes, channel ? &frames->notes : &partner->notes);
    if (pairing->matcher.rules.mode == PD_PAIRING_ALTERNATE) { /* its change came between the two exposures */
        struct mirror_moves between = { 0 };
        mirror_moves_add(&between, &frames->notes.mirror_change);
        pair->notes.settling |= between.has_moved;
    }
    pair->refusal = refusal_for(pairing, &pair->notes, skew_ns);
    return NULL;
}

static void explain(struct unpaired_frame *unpaired, struct match_decision decision)
{
    if (decision.match == MATCH_NONE && unpaired->is_disproved)
        return;
    unpaired->why = decision.why;
    unpaired->is_disproved = decision.match != MATCH_NONE;
}

static bool names_partner(struct match_decision decision)
{
    return decision.match == MATCH_PAIR || decision.match == MATCH_UNPROVED;
}

/* Looks from the newest back, and leaves in *rank where it stopped. A narrow counter may propose several. */
static struct match_decision find_partner(struct pairing *pairing, int channel, const struct frame_stamp *stamp,
                                          int *rank)
{
    struct queue *others = &pairing->queues[1 - channel];
    struct match_decision decision = { MATCH_NONE, "no frame of the other channel came to go with it", 0 };
    for (*rank = others->count - 1; *rank >= 0; --*rank) {
        struct unpaired_frame *other = frame_at(others, *rank);
        const struct match_decision judged =
            matcher_judge(&pairing->matcher, channel ? &other->stamp : stamp, channel ? stamp : &other->stamp);
        explain(other, judged);
        if (judged.match != MATCH_NONE || decision.match == MATCH_NONE)
            decision = judged;
        if (names_partner(decision))
            break;
    }
    return decision;
}

static void wait_for_partner(struct pairing *pairing, struct pairing_context *context, const struct delivery *delivery,
                             int channel, const struct frame_stamp *stamp, struct match_decision decision)
{
    struct queue *queue = &pairing->queues[channel];
    _Static_assert(PAIRING_WAITING_FRAMES == 16, "as the reason says");
    if (pairing->matcher.rules.mode == PD_PAIRING_ALTERNATE)
        drop_oldest(pairing, context, channel, queue->count, NULL);
    else if (queue->count == PAIRING_WAITING_FRAMES)
        drop_oldest(pairing, context, channel, 1, "16 frames, the most that a camera may lag");
    struct unpaired_frame *unpaired = frame_at(queue, queue->count++);
    unpaired->stamp = *stamp;
    unpaired->frame = delivery->frames->frames[0];
    unpaired->notes = delivery->frames->notes;
    unpaired->is_disproved = false;
    explain(unpaired, decision);
    pixel_buffer_pass(delivery->buffer, buffer_of(context, unpaired));
}

static const char alone_on_lane[] = "no frame of channel 0 was waiting. A lane keeps only the newest message, so two "
                                    "frames that are sent in a row must go as one pair";

bool unpaired_take(struct pairing *pairing, struct pairing_context *context, const struct delivery *delivery,
                   int channel, struct arrival *pair)
{
    struct frame_stamp stamp = stamp_of(delivery, 0);
    matcher_admit(&pairing->matcher, channel, &stamp);
    int rank = 0;
    const struct match_decision decision = find_partner(pairing, channel, &stamp, &rank);
    const bool has_partner = names_partner(decision);
    if (!has_partner && (channel == 0 || pairing->matcher.rules.mode != PD_PAIRING_ALTERNATE)) {
        wait_for_partner(pairing, context, delivery, channel, &stamp, decision);
        return false;
    }
    note_moves(context, &delivery->frames->notes);
    if (!has_partner)
        return drop_frame(context, channel, &stamp,
                          context->lane && !pairing->queues[0].count ? alone_on_lane : decision.why);

    /* Whatever came before either of the two could only make an older pair. */
    drop_oldest(pairing, context, channel, pairing->queues[channel].count, NULL);
    drop_oldest(pairing, context, 1 - channel, rank, NULL);
    const char *why =
        decision.match == MATCH_PAIR ? join(pairing, context, delivery, channel, decision.skew_ns, pair) : decision.why;
    remove_oldest(context, &pairing->queues[1 - channel]);
    if (!why) {
        context->count(context->listener, PD_COUNT_MERGED, 1, NULL);
        return true;
    }
    drop_frame(context, channel, &stamp, why);
    return drop(context, PD_COUNT_DROPPED_UNPAIRED, NULL);
}
