/* What goes into pairing and what comes out: a delivered message, a pair for the sensor, and their pixel buffers. */
#ifndef PD_PIPELINE_PAIRING_ARRIVAL_H
#define PD_PIPELINE_PAIRING_ARRIVAL_H

#include <zmq.h>

#include "proto/shm/frames.h"

/* It is only ever swapped for another, so each slot of a lane has one owner. */
struct pixel_buffer {
    zmq_msg_t bytes;
    int slot;
};

/* `index` tells the spare buffers apart, from 0. */
static inline void pixel_buffer_init_spare(struct pixel_buffer *buffer, int index)
{
    zmq_msg_init(&buffer->bytes);
    buffer->slot = PD_LANE_LENT_SLOTS + index;
}

/* `from` is left with nothing that may be read. A message with pixels is too long to lie inside a zmq_msg_t, so they
 * stay where they are. */
static inline void pixel_buffer_pass(struct pixel_buffer *from, struct pixel_buffer *to)
{
    if (from == to)
        return;
    const int free_slot = to->slot;
    to->slot = from->slot;
    from->slot = free_slot;
    zmq_msg_move(&to->bytes, &from->bytes);
}

static inline void pixel_buffer_empty(struct pixel_buffer *buffer)
{
    zmq_msg_close(&buffer->bytes);
    zmq_msg_init(&buffer->bytes);
}

struct arrival {
    struct pixel_buffer buffer;
    /* Only the frames and exposures of the config's channels are set. The notes have no mirror change. */
    struct pd_pair pair; /* under a split detector all frames are the same pixels */
    struct pd_frame_notes notes;
    uint32_t refusal;         /* for struct pd_request */
    int64_t receipt_ns;       /* of its last message */
    int64_t waiting_since_ns; /* where the budget starts; never after the receipt */
    int64_t readout_ns;       /* from the exposure's end to then */
    int64_t period_ns;        /* of its camera, and at least the exposure's duration */
};

#define PAIRING_WAITING_FRAMES 16 /* of each camera */
#define PAIRING_BUFFERS 2

/* Changes of wavefront that senders have announced, from PD_FIRST_MODE on. */
struct mirror_moves {
    float nm[PD_MAX_MODE];
    int count;      /* up to the last that was announced */
    bool has_moved; /* or may have, since the last pair that went into a sum */
    bool has_gap;   /* they may not tell all that has happened to the wavefront */
};

static inline void mirror_moves_add(struct mirror_moves *moves, const struct pd_modes *change)
{
    for (int i = 0, mode = change->first_mode; i < change->count; i++, mode++) {
        if (mode < PD_FIRST_MODE)
            continue;
        moves->nm[mode - PD_FIRST_MODE] += change->nm[i];
        moves->has_moved |= change->nm[i] != 0;
    }
    const int count = change->count ? change->first_mode + change->count - PD_FIRST_MODE : 0;
    moves->count = count > moves->count ? count : moves->count;
}

/* What lasts from one config to the next. */
struct pairing_context {
    /* `reason` is NULL where there is nothing to log. */
    void (*count)(void *listener, enum pd_counter counter, uint64_t count, const char *reason);
    void *listener;
    const struct pd_lane *lane; /* NULL on a socket. On a lane all pixels lie in slots, and nothing is allocated */
    struct pixel_buffer unpaired, sum;
    /* All that came before the last pair's exposure, and none that a waiting frame brought. The caller empties it. */
    struct mirror_moves moves;
    uint64_t overtaken_count; /* on a lane since the last pair: messages of which `moves` tells all */
};

struct delivery {
    const struct pd_frames_message *frames; /* its mirror change can be applied */
    struct pixel_buffer *buffer;            /* on a lane, the arrival's own; is emptied if the pixels are kept */
    int64_t receipt_ns, waiting_since_ns;
    /* In the network, before that. It counts against the budget, but not against the wait for a partner, which may be
     * held up as long. */
    int64_t held_up_ns;
    int64_t readout_ns; /* from the exposure's end to the sending; 0 if that is unknown */
};

#endif
