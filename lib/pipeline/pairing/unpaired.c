/* Single frames: they wait for their partners, and one of each channel become a pair. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "lib/pipeline/pairing/state.h"

static struct unpaired_frame *frame_at(struct queue *queue, int age_rank)
{
    return &queue->frames[(queue->oldest + age_rank) % QUEUE_FRAMES];
}

static struct unpaired_frame *newest_in(struct queue *queue)
{
    return frame_at(queue, queue->count - 1);
}

static void remove_oldest(struct pairing_context *context, struct queue *queue)
{
    struct unpaired_frame *unpaired = frame_at(queue, 0);
    note_moves(context, &unpaired->notes);
    pixel_buffer_empty(&unpaired->buffer);
    queue->oldest = (queue->oldest + 1) % QUEUE_FRAMES;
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
    for (struct queue *queue = pairing->queues; queue < pairing->queues + pairing->channel_count; queue++) {
        while (queue->count) {
            drop(context, counter, reason);
            remove_oldest(context, queue);
        }
    }
}

/* The channels from `first` on. */
static void drop_channels(struct pairing *pairing, struct pairing_context *context, int first, const char *limit)
{
    for (int c = first; c < pairing->channel_count; c++)
        drop_oldest(pairing, context, c, pairing->queues[c].count, limit);
}

static bool is_overdue(const struct pairing *pairing, const struct unpaired_frame *unpaired, int64_t now_ns)
{
    return now_ns > due_ns(pairing, unpaired->stamp.arrival_ns, &unpaired->stamp.exposure);
}

/* A stack of alternating frames waits as a whole, for its next. */
void unpaired_expire(struct pairing *pairing, struct pairing_context *context, int64_t now_ns)
{
    static const char limit[] = "pairing.max_wait_ms";
    struct queue *queues = pairing->queues;
    if (pairing->matcher.rules.mode == PD_PAIRING_ALTERNATE) {
        int count = 0;
        while (count < pairing->channel_count && queues[count].count)
            count++;
        if (count && is_overdue(pairing, newest_in(&queues[count - 1]), now_ns))
            drop_channels(pairing, context, 0, limit);
        return;
    }
    for (int c = 0; c < pairing->channel_count; c++)
        while (queues[c].count && is_overdue(pairing, frame_at(&queues[c], 0), now_ns))
            drop_oldest(pairing, context, c, 1, limit);
}

static void explain(struct unpaired_frame *unpaired, struct match_decision decision)
{
    if (!decision.why || (decision.match == MATCH_NONE && unpaired->is_disproved))
        return;
    unpaired->why = decision.why;
    unpaired->is_disproved = decision.match != MATCH_NONE;
}

/* The queue has room. */
static struct unpaired_frame *enqueue(struct pairing *pairing, const struct delivery *delivery, int channel,
                                      const struct frame_stamp *stamp)
{
    struct queue *queue = &pairing->queues[channel];
    struct unpaired_frame *unpaired = frame_at(queue, queue->count++);
    unpaired->stamp = *stamp;
    unpaired->frame = delivery->frames->frames[0];
    pd_wire_copy_notes(&unpaired->notes, &delivery->frames->notes, 1);
    unpaired->why = "no frame of another channel came to go with it";
    unpaired->is_disproved = false;
    unpaired->skew_ns = 0;
    return unpaired;
}

struct joined_messages {
    int count;
    zmq_msg_t messages[];
};

static void close_joined(void *memory, void *unused)
{
    (void)unused;
    struct joined_messages *joined = memory;
    for (int i = 0; i < joined->count; i++)
        zmq_msg_close(&joined->messages[i]);
    free(joined);
}

/* Leaves in `buffer` one message that owns those of the oldest frames, so that no pixel is copied. */
static bool join_messages(struct pairing *pairing, struct pixel_buffer *buffer)
{
    const size_t bytes = sizeof(struct joined_messages) + (size_t)pairing->channel_count * sizeof(zmq_msg_t);
    struct joined_messages *joined = malloc(bytes);
    zmq_msg_t owner;
    if (!joined || zmq_msg_init_data(&owner, joined, bytes, close_joined, NULL) != 0) {
        free(joined);
        return false;
    }
    joined->count = pairing->channel_count;
    for (int c = 0; c < joined->count; c++) {
        zmq_msg_init(&joined->messages[c]);
        zmq_msg_move(&joined->messages[c], &frame_at(&pairing->queues[c], 0)->buffer.bytes);
    }
    zmq_msg_move(&buffer->bytes, &owner);
    return true;
}

static void join_notes(struct pd_frame_notes *notes, int channel, const struct pd_frame_notes *own)
{
    notes->exposures[channel] = own->exposures[0];
    notes->settling = notes->settling || own->settling;
    if (notes->exposure_clock != own->exposure_clock)
        notes->exposure_clock = PD_CLOCK_UNKNOWN;
    if (!notes->motion_epoch)
        notes->motion_epoch = own->motion_epoch;
}

static bool tells_of_move(const struct pd_modes *change)
{
    bool has_moved = false;
    for (int i = 0; i < change->count; i++)
        has_moved |= change->first_mode + i >= PD_FIRST_MODE && change->nm[i] != 0;
    return has_moved;
}

/* Makes a pair of each channel's oldest frame. Returns NULL, or why they cannot be used. */
static const char *join(struct pairing *pairing, struct pairing_context *context, struct arrival *pair)
{
    const struct unpaired_frame *first = frame_at(&pairing->queues[0], 0);
    for (int c = 1; c < pairing->channel_count; c++) {
        const struct unpaired_frame *other = frame_at(&pairing->queues[c], 0);
        if (is_mean(&other->notes) != is_mean(&first->notes))
            return "only some of the frames are coadded";
        if (other->frame.type != first->frame.type)
            return "the frames have different pixel types";
    }
    if (context->lane)
        pixel_buffer_pass(&context->unpaired, &pair->buffer);
    else if (!join_messages(pairing, &pair->buffer))
        return "no memory to keep the frames";
    const bool alternates = pairing->matcher.rules.mode == PD_PAIRING_ALTERNATE;
    double skew_ns = 0;
    copy_notes(&pair->notes, &first->notes, 1);
    pair->pair.frames[0] = first->frame;
    for (int c = 1; c < pairing->channel_count; c++) {
        const struct unpaired_frame *other = frame_at(&pairing->queues[c], 0);
        pair->pair.frames[c] = other->frame;
        join_notes(&pair->notes, c, &other->notes);
        pair->notes.settling |= alternates && tells_of_move(&other->notes.mirror_change); /* between the exposures */
        skew_ns = alternates ? skew_ns + other->skew_ns : fmax(skew_ns, other->skew_ns);
    }
    pair->refusal = refusal_for(pairing, &pair->notes, skew_ns);
    return NULL;
}

/* Each channel's oldest frame belongs with the others'. `why` is NULL, or the reason not to use them all the same. */
static bool finish(struct pairing *pairing, struct pairing_context *context, int channel, const char *why,
                   struct arrival *pair)
{
    if (!why) {
        matcher_pass(&pairing->matcher, &frame_at(&pairing->queues[0], 0)->stamp);
        why = join(pairing, context, pair);
    }
    if (why)
        drop_frame(context, channel, &frame_at(&pairing->queues[channel], 0)->stamp, why);
    for (int c = 0; c < pairing->channel_count; c++)
        remove_oldest(context, &pairing->queues[c]);
    context->count(context->listener, why ? PD_COUNT_DROPPED_UNPAIRED : PD_COUNT_MERGED,
                   (uint64_t)pairing->channel_count - 1, NULL);
    return !why;
}

static bool names_partner(struct match_decision decision)
{
    return decision.match == MATCH_PAIR || decision.match == MATCH_UNPROVED;
}

/* Looks among a channel's frames, from the newest back to the rank `last`, for the one that goes with a frame of
 * channel 0. Leaves in *rank where it stopped. A narrow counter may propose several. */
static struct match_decision find_partner(struct pairing *pairing, struct unpaired_frame *first, int channel, int last,
                                          int *rank)
{
    struct queue *queue = &pairing->queues[channel];
    struct match_decision decision = { MATCH_NONE, NULL, 0 };
    for (*rank = queue->count - 1; *rank >= last; --*rank) {
        struct unpaired_frame *other = frame_at(queue, *rank);
        decision = matcher_judge(&pairing->matcher, channel, &first->stamp, &other->stamp);
        explain(first, decision);
        explain(other, decision);
        other->skew_ns = decision.skew_ns;
        if (names_partner(decision))
            break;
    }
    return decision;
}

/* Looks for a frame of each channel, of which one is the newest of `channel`. If it finds them, it sets their ranks,
 * and *why to the reason not to use them, if there is one. */
static bool find_pair(struct pairing *pairing, int channel, int *ranks, const char **why)
{
    struct queue *queues = pairing->queues;
    struct match_decision decision = { MATCH_PAIR, NULL, 0 };
    ranks[0] = queues[0].count - 1;
    for (; channel > 0 && ranks[0] >= 0; ranks[0]--) {
        decision =
            find_partner(pairing, frame_at(queues, ranks[0]), channel, queues[channel].count - 1, &ranks[channel]);
        if (names_partner(decision))
            break;
    }
    if (ranks[0] < 0)
        return false;
    *why = decision.why;
    for (int c = 1; c < pairing->channel_count; c++) {
        if (c == channel)
            continue;
        decision = find_partner(pairing, frame_at(queues, ranks[0]), c, 0, &ranks[c]);
        if (!names_partner(decision))
            return false;
        *why = *why ? *why : decision.why;
    }
    return true;
}

/* Each channel has its own camera. */
static bool take_simultaneous(struct pairing *pairing, struct pairing_context *context, const struct delivery *delivery,
                              int channel, const struct frame_stamp *stamp, struct arrival *pair)
{
    pixel_buffer_pass(delivery->buffer, &enqueue(pairing, delivery, channel, stamp)->buffer);
    int ranks[PD_MAX_CHANNELS];
    const char *why = NULL;
    if (!find_pair(pairing, channel, ranks, &why)) {
        _Static_assert(PAIRING_WAITING_FRAMES == 16, "as the reason says");
        if (pairing->queues[channel].count > PAIRING_WAITING_FRAMES)
            drop_oldest(pairing, context, channel, 1, "16 frames, the most that a camera may lag");
        return false;
    }
    /* Whatever came before any of them could only make an older pair. */
    for (int c = 0; c < pairing->channel_count; c++)
        drop_oldest(pairing, context, c, ranks[c], NULL);
    return finish(pairing, context, channel, why, pair);
}

/* On a lane, the stack grows in the slot of its first frame, over blocks that have been read. */
static bool copy_behind(const struct pairing_context *context, const struct pd_frame *last, struct pd_frame *next)
{
    uint8_t *slot = slot_bytes(context->lane, &context->unpaired);
    const size_t end = (size_t)((const uint8_t *)last->pixels - slot) + pd_wire_plane_bytes(last);
    const size_t start = (end + PD_PIXEL_ALIGNMENT - 1) / PD_PIXEL_ALIGNMENT * PD_PIXEL_ALIGNMENT;
    if (start + pd_wire_plane_bytes(next) > pd_lane_capacity(context->lane))
        return false;
    next->pixels = memcpy(slot + start, next->pixels, pd_wire_plane_bytes(next));
    return true;
}

static const char alone[] = "no frame of the channel before was waiting";
static const char alone_on_lane[] = "no frame of the channel before was waiting. A lane keeps only the newest message, "
                                    "so frames that are sent in a row must go as one pair";

/* One camera takes the channels in turn. At most one frame of each waits, and only behind one of the channel before. */
static bool take_in_turn(struct pairing *pairing, struct pairing_context *context, const struct delivery *delivery,
                         int channel, const struct frame_stamp *stamp, struct arrival *pair)
{
    struct unpaired_frame *before =
        channel > 0 && pairing->queues[channel - 1].count ? newest_in(&pairing->queues[channel - 1]) : NULL;
    struct match_decision decision = { channel ? MATCH_NONE : MATCH_PAIR, context->lane ? alone_on_lane : alone, 0 };
    if (before) {
        decision = matcher_judge(&pairing->matcher, channel, &before->stamp, stamp);
        explain(before, decision);
    }
    struct pd_frame frame = delivery->frames->frames[0];
    if (names_partner(decision))
        drop_channels(pairing, context, channel, NULL);
    if (decision.match == MATCH_PAIR && before && context->lane && !copy_behind(context, &before->frame, &frame))
        decision = (struct match_decision){ MATCH_UNPROVED, slot_too_small, 0 };
    if (decision.match != MATCH_PAIR) {
        /* A later frame must not join the stack across a move that this one told of. */
        const struct pd_frame_notes *notes = &delivery->frames->notes;
        if (decision.match == MATCH_UNPROVED || notes->settling || tells_of_move(&notes->mirror_change))
            drop_channels(pairing, context, 0, NULL);
        note_moves(context, notes);
        return drop_frame(context, channel, stamp, decision.why);
    }
    struct unpaired_frame *unpaired = enqueue(pairing, delivery, channel, stamp);
    unpaired->frame = frame;
    unpaired->skew_ns = decision.skew_ns;
    if (!context->lane || channel == 0)
        pixel_buffer_pass(delivery->buffer, context->lane ? &context->unpaired : &unpaired->buffer);
    return channel == pairing->channel_count - 1 && finish(pairing, context, channel, NULL, pair);
}

bool unpaired_take(struct pairing *pairing, struct pairing_context *context, const struct delivery *delivery,
                   int channel, struct arrival *pair)
{
    struct frame_stamp stamp = stamp_of(delivery, 0);
    matcher_admit(&pairing->matcher, channel, &stamp);
    return pairing->matcher.rules.mode == PD_PAIRING_ALTERNATE
               ? take_in_turn(pairing, context, delivery, channel, &stamp, pair)
               : take_simultaneous(pairing, context, delivery, channel, &stamp, pair);
}
