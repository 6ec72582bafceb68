/* Both ends of the frame lane: swapping slots, and carrying over the mirror changes of overtaken messages. */
#include "proto/shm/frames.h"

#include <string.h>

#include "proto/wire/wire.h"

/* The room before a slot's message, and the modes that it holds. */
#define MESSAGE_OFFSET 512
#define SLOT_MODES 120
#define WIDE_MESSAGE_OFFSET 2048

struct slot_header {
    _Atomic uint32_t message_bytes;
    _Atomic uint32_t steady_commit; /* this message's number if it vouches, which no leftover in the slot can equal */
    _Alignas(8) struct pd_modes overtaken_change; /* only as far as pd_lane_last_mode */
};
_Static_assert(offsetof(struct slot_header, overtaken_change.nm) == 16 &&
                   16 + SLOT_MODES * sizeof(float) <= MESSAGE_OFFSET &&
                   sizeof(struct slot_header) <= WIDE_MESSAGE_OFFSET,
               "the documented layout");

int pd_lane_last_mode(const struct pd_lane *lane)
{
    return lane->layout.message_offset >= WIDE_MESSAGE_OFFSET ? PD_MAX_MODE : SLOT_MODES;
}

static size_t modes_bytes(int count)
{
    return offsetof(struct pd_modes, nm) + (size_t)count * sizeof(float);
}

/* The word `news`. */
struct loan {
    uint8_t filling, ready;
    uint8_t fresh; /* the daemon has not taken what `ready` holds */
    uint8_t unused;
    uint32_t commit_count;
};

static struct loan loan_of(uint64_t news)
{
    struct loan loan;
    memcpy(&loan, &news, sizeof loan);
    return loan;
}

static uint64_t news_of(struct loan loan)
{
    uint64_t news;
    memcpy(&news, &loan, sizeof news);
    return news;
}

static struct slot_header *slot_header(const struct pd_lane *lane, int slot)
{
    return (struct slot_header *)pd_lane_slot(lane, (size_t)slot);
}

static uint8_t *slot_message(const struct pd_lane *lane, int slot)
{
    return pd_lane_slot(lane, (size_t)slot) + lane->layout.message_offset;
}

/* Of the message that is ready. */
static enum pd_status read_slot(const struct pd_lane *lane, struct loan loan, struct pd_lane_delivery *delivery,
                                struct pd_error *err)
{
    static const char what[] = "the mirror change of skipped pairs";
    const struct slot_header *header = slot_header(lane, loan.ready);
    const struct pd_wire_block change = { .size = (uint32_t)modes_bytes(pd_lane_last_mode(lane)),
                                          .payload = (const uint8_t *)&header->overtaken_change };
    delivery->overtaken_change.count = 0;
    delivery->was_steady = atomic_load_explicit(&header->steady_commit, memory_order_relaxed) == loan.commit_count;
    delivery->size = atomic_load_explicit(&header->message_bytes, memory_order_relaxed);
    if (delivery->size > pd_lane_capacity(lane))
        return pd_fail(err, PD_ERR_INPUT, "a slot of %zu bytes claims to hold %zu", pd_lane_capacity(lane),
                       delivery->size);
    PD_TRY(pd_wire_read_modes_block(&change, &delivery->overtaken_change, what, err));
    PD_TRY(pd_wire_check_modes(&delivery->overtaken_change, what, err));
    delivery->bytes = slot_message(lane, loan.ready);
    return PD_OK;
}

size_t pd_lane_pair_bytes(int plane_count, int side_px)
{
    struct pd_wire_writer counter = { .at = pd_wire_frames_header_bytes(plane_count) };
    for (int i = 0; i < plane_count; i++)
        pd_wire_put(&counter, NULL, (size_t)side_px * (size_t)side_px * sizeof(float), PD_PIXEL_ALIGNMENT);
    return counter.at + PD_WIRE_BLOCK_ROOM_BYTES;
}

enum pd_status pd_lane_receiver_open(struct pd_lane_receiver *receiver, struct pd_lane *lane, int own_slot_count,
                                     size_t message_bytes, enum pd_basis basis, int last_mode, struct pd_error *err)
{
    PD_TRY(pd_lane_lay_out(lane, PD_MESSAGE_FRAMES, (uint32_t)(PD_LANE_LENT_SLOTS + own_slot_count),
                           last_mode > SLOT_MODES ? WIDE_MESSAGE_OFFSET : MESSAGE_OFFSET, message_bytes, err));
    *receiver = (struct pd_lane_receiver){ lane, news_of((struct loan){ .filling = 0, .ready = 1 }) };
    atomic_store(&lane->header->basis, basis);
    atomic_store(&lane->header->news, receiver->news);
    return PD_OK;
}

/* Each commit swaps the two slots, so the count says which is where. */
static bool follows_from(struct loan now, struct loan before)
{
    const uint32_t commits = now.commit_count - before.commit_count;
    return now.fresh == 1 && commits != 0 && now.ready == (commits % 2 ? before.filling : before.ready) &&
           now.filling == (commits % 2 ? before.ready : before.filling);
}

enum pd_status pd_lane_receiver_take(struct pd_lane_receiver *receiver, int *slot, struct pd_lane_delivery *delivery,
                                     struct pd_error *err)
{
    _Atomic uint64_t *shared = &receiver->lane->header->news;
    const struct loan before = loan_of(receiver->news);
    delivery->bytes = NULL;
    delivery->overtaken_count = 0;
    uint64_t news = atomic_load(shared);
    if (news == receiver->news)
        return PD_OK;
    const struct loan now = loan_of(news);
    if (!follows_from(now, before)) {
        atomic_store(shared, receiver->news);
        return pd_fail(err, PD_ERR_INPUT, "something other than a camera has written to %s", receiver->lane->endpoint);
    }
    __builtin_prefetch(slot_header(receiver->lane, now.ready));
    __builtin_prefetch(slot_message(receiver->lane, now.ready));
    __builtin_prefetch(slot_message(receiver->lane, now.ready) + 64);
    const uint64_t taken = news_of((struct loan){ now.filling, (uint8_t)*slot, .commit_count = now.commit_count });
    if (!atomic_compare_exchange_strong(shared, &news, taken))
        return PD_OK; /* a newer message has come, which the next call finds */
    receiver->news = taken;
    *slot = now.ready;
    delivery->overtaken_count = now.commit_count - before.commit_count - 1;
    return read_slot(receiver->lane, now, delivery, err);
}

static bool holds(const struct pd_lane *lane, const uint8_t *bytes)
{
    return (uintptr_t)bytes - (uintptr_t)lane->header < lane->bytes;
}

static enum pd_status attach(struct pd_lane_sender *sender, struct pd_error *err)
{
    if (holds(&sender->lane, sender->acquired)) {
        sender->former = sender->lane;
        sender->lane = (struct pd_lane){ 0 };
    }
    pd_lane_close(&sender->lane);
    PD_TRY(pd_lane_attach(&sender->lane, sender->endpoint, PD_MESSAGE_FRAMES, MESSAGE_OFFSET, err));
    if (!pd_lane_take_role(&sender->lane, PD_LANE_CAMERA)) {
        pd_lane_close(&sender->lane);
        return pd_fail(err, PD_ERR_SYSTEM, "another camera is already sending on %s; a lane takes one",
                       sender->endpoint);
    }
    atomic_fetch_add(&sender->lane.header->joins, 1);
    return PD_OK;
}

enum pd_status pd_lane_sender_connect(struct pd_lane_sender *sender, int64_t deadline_ns, struct pd_error *err)
{
    if (pd_lane_is_served(&sender->lane))
        return PD_OK;
    enum pd_status status;
    do
        status = attach(sender, err);
    while (status == PD_ERR_TIMEOUT && pd_lane_pause(deadline_ns));
    return status;
}

void pd_lane_sender_close(struct pd_lane_sender *sender)
{
    pd_lane_close(&sender->lane);
    pd_lane_close(&sender->former);
}

/* Slots out of range are no lasting fault, since the daemon puts the word right. */
static enum pd_status read_loan(const struct pd_lane *lane, size_t size, struct loan *loan, struct pd_error *err)
{
    *loan = loan_of(atomic_load(&lane->header->news));
    if (size > pd_lane_capacity(lane))
        return pd_fail(err, PD_ERR_INPUT,
                       "this pair needs %zu bytes, and a slot of %s has %zu; set the daemon's sockets.shm_frame_px to "
                       "the frames' longer side, within service.max_message_bytes",
                       size, lane->endpoint, pd_lane_capacity(lane));
    return loan->filling < lane->layout.slot_count && loan->ready < lane->layout.slot_count ? PD_OK : PD_ERR_TIMEOUT;
}

enum pd_status pd_lane_sender_acquire(struct pd_lane_sender *sender, size_t size, uint8_t **bytes, size_t *capacity,
                                      struct pd_error *err)
{
    sender->acquired = NULL;
    if (sender->former.endpoint)
        pd_lane_close(&sender->former);
    struct loan loan;
    PD_TRY(pd_lane_sender_connect(sender, 0, err));
    PD_TRY(read_loan(&sender->lane, size, &loan, err));
    *bytes = sender->acquired = slot_message(&sender->lane, loan.filling);
    *capacity = pd_lane_capacity(&sender->lane);
    return PD_OK;
}

/* Leaves out a change for which the daemon would have refused its message, and then gives false. So it does for modes
 * that a slot has no room for, which the daemon does not estimate. */
static bool add_change(struct pd_modes *sum, const struct pd_modes *change, const struct pd_lane *lane)
{
    if (change->count == 0)
        return true;
    if (pd_wire_check_mirror_change(change, atomic_load(&lane->header->basis), NULL) != PD_OK)
        return false;
    const int last_mode = pd_lane_last_mode(lane);
    if (sum->count == 0) {
        sum->basis = change->basis;
        sum->first_mode = 1;
        sum->count = (uint16_t)last_mode;
        memset(sum->nm, 0, (size_t)last_mode * sizeof *sum->nm);
    }
    bool is_whole = true;
    for (int i = 0, mode = change->first_mode; i < change->count; i++, mode++) {
        if (mode <= last_mode)
            sum->nm[mode - 1] += change->nm[i];
        else
            is_whole &= change->nm[i] == 0;
    }
    return is_whole;
}

/* Read from the slot rather than remembered, since an earlier camera may have left it there. Live and replayed frames
 * inherit nothing from each other. Returns whether the sum tells all that the mirror did. */
static bool inherit_changes(const struct pd_lane *lane, struct loan loan, bool is_replayed, struct pd_modes *sum)
{
    struct pd_lane_delivery overtaken = { 0 };
    struct pd_message message;
    if (read_slot(lane, loan, &overtaken, NULL) != PD_OK ||
        pd_wire_is_replayed(overtaken.bytes, overtaken.size) != is_replayed)
        return false;
    const bool has_earlier = add_change(sum, &overtaken.overtaken_change, lane);
    const bool has_own = pd_message_decode(overtaken.bytes, overtaken.size, &message, NULL, NULL) == PD_OK &&
                         message.type == PD_MESSAGE_FRAMES &&
                         add_change(sum, &message.frames.notes.mirror_change, lane);
    return overtaken.was_steady && has_earlier && has_own && !message.frames.notes.settling;
}

enum pd_status pd_lane_sender_commit(struct pd_lane_sender *sender, const uint8_t *bytes, size_t size,
                                     struct pd_error *err)
{
    struct pd_lane *lane = &sender->lane;
    for (;;) { /* again if the daemon takes the last message meanwhile, whose change is then not to be inherited */
        struct loan loan;
        PD_TRY(read_loan(lane, size, &loan, err));
        struct slot_header *header = slot_header(lane, loan.filling);
        if (bytes != slot_message(lane, loan.filling))
            bytes = memmove(slot_message(lane, loan.filling), bytes, size);
        atomic_store_explicit(&header->message_bytes, (uint32_t)size, memory_order_relaxed);
        struct pd_modes sum;
        sum.count = 0;
        const bool is_steady = !loan.fresh || inherit_changes(lane, loan, pd_wire_is_replayed(bytes, size), &sum);
        header->overtaken_change.count = 0;
        if (sum.count > 0)
            memcpy(&header->overtaken_change, &sum, modes_bytes(sum.count));
        atomic_store_explicit(&header->steady_commit, is_steady ? loan.commit_count + 1 : 0, memory_order_relaxed);
        uint64_t expected = news_of(loan);
        const struct loan swapped = { loan.ready, loan.filling, .fresh = 1, .commit_count = loan.commit_count + 1 };
        if (atomic_compare_exchange_strong(&lane->header->news, &expected, news_of(swapped)))
            break;
    }
    pd_lane_wake(lane);
    return PD_OK;
}
