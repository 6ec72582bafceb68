/* The insides of a pairing, for pairing.c and its two stages: unpaired.c and summing.c. */
#ifndef PD_PIPELINE_PAIRING_STATE_H
#define PD_PIPELINE_PAIRING_STATE_H

#include <math.h>

#include "lib/pipeline/pairing/arrival.h"
#include "lib/pipeline/pairing/cameras.h"
#include "lib/pipeline/pairing/coadd.h"
#include "lib/pipeline/pairing/matcher.h"
#include "lib/pipeline/pairing/pairing.h"
#include "proto/wire/wire.h"

struct unpaired_frame {
    struct frame_stamp stamp;
    struct pd_frame frame;
    struct pd_frame_notes notes;
    struct pixel_buffer buffer; /* on a socket */
    const char *why;            /* it has no partner so far */
    bool is_disproved;          /* which is the better reason */
    double skew_ns;             /* from the frame that it was matched with */
};

#define QUEUE_FRAMES (PAIRING_WAITING_FRAMES + 1) /* with the one that has just come */

struct queue {
    struct unpaired_frame frames[QUEUE_FRAMES]; /* a ring */
    int oldest, count;
};

struct pairing {
    int channel_count; /* of one exposure */
    struct matcher matcher;
    struct camera_history cameras[PD_MAX_CHANNELS];
    struct frame_geometry geometry;                     /* of the first pair that gave a valid result */
    struct coadd coadd;                                 /* its settings serve every stage */
    struct pd_frame_notes sum_notes;                    /* of the sum so far */
    struct pd_exposure last_exposures[PD_MAX_CHANNELS]; /* for a sum or a history */
    int64_t last_ns, last_interval_ns;                  /* for a history */
    bool has_pace;                                      /* that interval was judged against the one before */
    int64_t sum_due_ns;                                 /* when its next pair is too late */
    struct arrival single;                              /* a pair on its way into the sum; on a socket */
    struct queue queues[];                              /* one a channel */
};

static const char slot_too_small[] =
    "a slot of the lane has no room for such a pair; set sockets.shm_frame_px to the frames' longer side";

static inline bool drop(const struct pairing_context *context, enum pd_counter counter, const char *reason)
{
    context->count(context->listener, counter, 1, reason);
    return false;
}

/* Of a duration that a sender states, only so much is believed, so that no wait is endless. */
static inline int64_t bounded_duration_ns(const struct pd_exposure *exposure)
{
    const int64_t longest_ns = 600 * (int64_t)1000000000;
    return exposure->duration_ns < 0 ? 0 : exposure->duration_ns < longest_ns ? exposure->duration_ns : longest_ns;
}

static inline int64_t due_ns(const struct pairing *pairing, int64_t since_ns, const struct pd_exposure *exposure)
{
    return since_ns + (int64_t)(1e6 * pairing->matcher.rules.max_wait_ms) + bounded_duration_ns(exposure);
}

static inline uint8_t *slot_bytes(const struct pd_lane *lane, const struct pixel_buffer *buffer)
{
    return pd_lane_slot(lane, (size_t)buffer->slot) + lane->layout.message_offset;
}

static inline bool is_mean(const struct pd_frame_notes *notes)
{
    return notes->coadded > 1;
}

/* Of every message, whether or not it makes a pair. A sender may tell of a move by `settling` alone. */
static inline void note_moves(struct pairing_context *context, const struct pd_frame_notes *notes)
{
    mirror_moves_add(&context->moves, &notes->mirror_change);
    context->moves.has_moved |= notes->settling != 0;
    context->moves.has_gap |= notes->settling != 0;
}

/* Two exposures that follow each other at once are a duration apart. Another is allowed for the readout between them,
 * and a dead time: the wait that the config gives a focus that alternates, or frames whose exposures have no times.
 * Unless each channel has its own camera, that may pass from each frame of a stack to the next. */
static inline double max_skew_ns(const struct pairing *pairing, const struct pd_frame_notes *notes)
{
    const struct pd_config_pairing *rules = &pairing->matcher.rules;
    const double dead_ms = 250;
    const struct pd_exposure *exposures = notes->exposures;
    if (rules->max_skew_us > 0)
        return 1e3 * rules->max_skew_us;
    const bool may_wait = rules->mode == PD_PAIRING_ALTERNATE ||
                          (rules->mode == PD_PAIRING_COUNTER && (!exposures[0].start_ns || !notes->exposure_clock));
    double duration_ns = 0;
    for (int c = 0; c < pairing->channel_count; c++)
        duration_ns = fmax(duration_ns, (double)bounded_duration_ns(&exposures[c]));
    const bool has_cameras = rules->mode == PD_PAIRING_COUNTER || rules->mode == PD_PAIRING_TIME;
    return (has_cameras ? 1 : pairing->channel_count - 1) *
           (2 * duration_ns + fmax(1e6 * (may_wait ? rules->max_wait_ms : dead_ms), 1e3 * rules->window_us));
}

static inline uint32_t refusal_for(const struct pairing *pairing, const struct pd_frame_notes *notes, double skew_ns)
{
    const bool is_skewed = skew_ns > 0 && skew_ns > max_skew_ns(pairing, notes);
    return (notes->settling ? PD_FLAG_SETTLING : 0) | (is_skewed ? PD_FLAG_SKEWED : 0);
}

/* Copies what a pair's notes say of so many channels, but for the mirror change, which is summed apart. */
static inline void copy_notes(struct pd_frame_notes *to, const struct pd_frame_notes *from, int channel_count)
{
    pd_wire_copy_notes(to, from, channel_count);
    to->mirror_change.count = 0;
}

static inline struct frame_stamp stamp_of(const struct delivery *delivery, int plane)
{
    const struct pd_frames_message *frames = delivery->frames;
    struct frame_stamp stamp = { .exposure = frames->notes.exposures[plane],
                                 .clock = frames->notes.exposure_clock,
                                 .sender_id = frames->sender_id,
                                 .sent_ns = frames->sent_ns,
                                 .arrival_ns = delivery->waiting_since_ns,
                                 .receipt_ns = delivery->receipt_ns };
    stamp.exposure.duration_ns = bounded_duration_ns(&stamp.exposure);
    return stamp;
}

void unpaired_drop_all(struct pairing *pairing, struct pairing_context *context, enum pd_counter counter,
                       const char *reason);
void unpaired_expire(struct pairing *pairing, struct pairing_context *context, int64_t now_ns);
/* A frame's mirror change waits with it, so that it is not applied to a pair that was exposed before. */
bool unpaired_take(struct pairing *pairing, struct pairing_context *context, const struct delivery *delivery,
                   int channel, struct arrival *pair);

/* Whether frames may have been lost between the last pair and these exposures. */
bool has_counter_gap(const struct pairing *pairing, const struct pairing_context *context,
                     const struct pd_exposure *exposures);
void summing_abandon(struct pairing *pairing, struct pairing_context *context, enum pd_counter counter,
                     const char *why);
void summing_expire(struct pairing *pairing, struct pairing_context *context, int64_t now_ns);
/* A pair that the sensor is to refuse goes on alone, so that the sender hears of it. */
bool summing_add(struct pairing *pairing, struct pairing_context *context, struct arrival *pair,
                 struct arrival *arrival);

#endif
