/* From frame messages to the pairs that the sensor is given: the pairing of single frames, and coadding.
 *
 * Single frames wait for their partners, and pairs are summed. Each message that is taken ends in one counter, or
 * stands for a pair. docs/pairing.md has the rules. */
#ifndef PD_PIPELINE_PAIRING_PAIRING_H
#define PD_PIPELINE_PAIRING_PAIRING_H

#include "config/config.h"
#include "kernels/math/warmth.h"
#include "lib/pipeline/pairing/arrival.h"

struct pairing;

/* Any thread may do these two. The object keeps no pointer to the config. */
enum pd_status pairing_create(struct pairing **pairing, const struct pd_config *config, struct pd_error *err);
/* Abandon it first, if it has taken any message. */
void pairing_destroy(struct pairing **pairing);

/* True if `arrival` has become a new pair. Otherwise, on a socket, it is untouched. */
bool pairing_take(struct pairing *pairing, struct pairing_context *context, const struct delivery *delivery,
                  struct arrival *arrival);

/* What that mostly touches, for two channels. */
struct pd_region pairing_busiest_region(const struct pairing *pairing);

/* Drops what has waited too long by `now_ns`. */
void pairing_expire(struct pairing *pairing, struct pairing_context *context, int64_t now_ns);
/* Drops the waiting frames, as when messages after them are known to be lost. */
void pairing_drop_frames(struct pairing *pairing, struct pairing_context *context, enum pd_counter counter,
                         const char *reason);
/* Drops them and the unfinished sum. */
void pairing_abandon(struct pairing *pairing, struct pairing_context *context, enum pd_counter counter,
                     const char *reason);

/* The frames' size, and the settings for which it holds. It has no padding, so it can be compared and stored as bytes.
 */
struct frame_geometry {
    double sampling;
    int32_t is_split, channel_count;
    struct channel_geometry {
        int32_t width_px, height_px; /* zeros while they are unknown */
        struct frame_cut {
            int32_t has_origin, x_px, y_px, width_px, height_px;
        } cut;
    } channels[PD_MAX_CHANNELS];
};

/* Up to the end of its last channel. */
static inline size_t frame_geometry_bytes(const struct frame_geometry *geometry)
{
    return offsetof(struct frame_geometry, channels) + (size_t)geometry->channel_count * sizeof *geometry->channels;
}

/* From now on, frames of another size than this pair's are dropped: a camera that loses its binning or its window still
 * gives frames that can be cut, and fitted. NULL forgets the size. */
void pairing_fix_geometry(struct pairing *pairing, const struct pd_pair *pair);
const struct frame_geometry *pairing_geometry(const struct pairing *pairing);
/* Takes over the size, if the cuts and the sampling are the same. */
void pairing_inherit_geometry(struct pairing *pairing, const struct frame_geometry *former);
/* That, and what is known of the cameras if the mode is the same. */
void pairing_inherit(struct pairing *pairing, const struct pairing *former);

#endif
