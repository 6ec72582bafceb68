/* The memory between the sensing thread, which adds entries, and the recorder's, which reads and drops them.
 *
 * Neither waits for the other. A position counts bytes since the start, and never wraps. */
#ifndef PD_DAEMON_RECORDER_RING_H
#define PD_DAEMON_RECORDER_RING_H

#include <stdatomic.h>

#include "daemon/generation.h"
#include "proto/recording/recording.h"

enum entry_kind { ENTRY_FILLER, ENTRY_STATE, ENTRY_PAIR };

struct entry {
    enum entry_kind kind;
    size_t bytes; /* to the next */
};

/* All that a file needs to start with the next pair. */
struct state_entry {
    struct entry entry;
    struct held_config *held; /* shared, until the entry is dropped */
    bool follows_on;          /* no pair is missing since the last pair entry */
    int64_t last_receipt_ns;  /* of that pair */
    size_t state_bytes;
    char state[];
};

struct pair_entry {
    struct entry entry;
    uint32_t recording_id; /* the recording that it belongs to, or 0 */
    bool asks_for_save;
    struct pd_recorded_pair pair;
    _Alignas(64) char data[]; /* what the pair points to */
};

struct ring {
    char *memory;
    size_t capacity;
    uint64_t claimed_at; /* the sensing thread's */
    _Atomic uint64_t head, tail;
};

/* Touches every page, so that adding an entry causes no fault. ring_close accepts a zeroed ring. */
enum pd_status ring_open(struct ring *ring, size_t bytes, struct pd_error *err);
void ring_close(struct ring *ring);

size_t ring_used_bytes(const struct ring *ring);

/* For the sensing thread. NULL if there is no room. An entry is seen only after ring_commit. */
void *ring_claim(struct ring *ring, enum entry_kind kind, size_t bytes);
void ring_commit(struct ring *ring);

/* For the recorder's thread. Gives the entry at *position and moves that past it; NULL at `end`. */
const struct entry *ring_next(const struct ring *ring, uint64_t *position, uint64_t end);
void ring_drop_to(struct ring *ring, uint64_t position);

/* The ring as the history: which entries may go, and how long the rest last. For the recorder's thread. Starts as
 * zeros. */
struct history {
    uint64_t end; /* of the entries that it has seen */
    int64_t newest_receipt_ns;
    uint64_t save_end; /* just after the last pair that asked for a save */
};

/* Sees the entries up to `end`. */
void history_catch_up(struct history *history, const struct ring *ring, uint64_t end);

/* Drops what is older than `keep_ns` or leaves less than `room_bytes` free, but nothing from `needed_from` on. */
void history_trim(const struct history *history, struct ring *ring, int64_t keep_ns, size_t room_bytes,
                  uint64_t needed_from);

/* From the oldest pair that could be saved to the newest. */
int64_t history_length_ns(const struct history *history, const struct ring *ring);

#endif
