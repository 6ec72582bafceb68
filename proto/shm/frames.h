/* The frame lane: one camera and the daemon exchange slots, so that neither waits and no pixel is copied.
 *
 * Two slots are out on loan: one that the camera fills, and one that holds its last message. The word `news` names
 * both. The camera commits by swapping them, and the daemon takes a message by putting a slot of its own in its place.
 * Each is one compare-and-swap, so a death at any moment leaves the lane in order. */
#ifndef PD_PROTO_SHM_FRAMES_H
#define PD_PROTO_SHM_FRAMES_H

#include "proto/shm/lane.h"

#define PD_LANE_LENT_SLOTS 2 /* at first, the lowest; the daemon's own follow */

/* The daemon's side. */
struct pd_lane_receiver {
    struct pd_lane *lane;
    uint64_t news; /* as the daemon left it: the truth about which slots are lent */
};

struct pd_lane_delivery {
    const uint8_t *bytes; /* NULL if there was no message to take */
    size_t size;
    uint32_t overtaken_count;         /* messages that this one replaced */
    struct pd_modes overtaken_change; /* the sum of their mirror changes */
    bool was_steady; /* the camera vouches that those tell all: none was settling, unreadable or of another kind */
};

/* The bytes of a message that holds so many float32 planes of this side. */
size_t pd_lane_pair_bytes(int plane_count, int side_px);

/* The last mode whose overtaken change a slot has room for. */
int pd_lane_last_mode(const struct pd_lane *lane);

/* Lays out a claimed lane, for mirror changes up to `last_mode`. */
enum pd_status pd_lane_receiver_open(struct pd_lane_receiver *receiver, struct pd_lane *lane, int own_slot_count,
                                     size_t message_bytes, enum pd_basis basis, int last_mode, struct pd_error *err);

/* If a message is waiting, gives *slot up for the one that holds it. The camera does not touch that until it is given
 * up in turn. PD_ERR_INPUT stands for one message that is lost because the segment held nonsense. */
enum pd_status pd_lane_receiver_take(struct pd_lane_receiver *receiver, int *slot, struct pd_lane_delivery *delivery,
                                     struct pd_error *err);

/* The camera's side. Starts as zeros but for the endpoint, which it borrows. */
struct pd_lane_sender {
    const char *endpoint;
    struct pd_lane lane;
    struct pd_lane former; /* stays mapped while the caller may still be writing to it */
    uint8_t *acquired;
};

/* Looks for a daemon until the deadline. PD_ERR_TIMEOUT leaves `err` untouched, here and below. */
enum pd_status pd_lane_sender_connect(struct pd_lane_sender *sender, int64_t deadline_ns, struct pd_error *err);
void pd_lane_sender_close(struct pd_lane_sender *sender);

/* Memory for a message of `size` bytes, valid until the next acquire. PD_ERR_TIMEOUT if there is no daemon. */
enum pd_status pd_lane_sender_acquire(struct pd_lane_sender *sender, size_t size, uint8_t **bytes, size_t *capacity,
                                      struct pd_error *err);
/* Hands a message to a connected daemon. It is copied only if `bytes` is not the slot in hand. */
enum pd_status pd_lane_sender_commit(struct pd_lane_sender *sender, const uint8_t *bytes, size_t size,
                                     struct pd_error *err);

#endif
