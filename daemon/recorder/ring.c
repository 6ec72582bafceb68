/* A lock-free ring of entries of any size, for one producer and one consumer. */
#include "daemon/recorder/ring.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define ALIGNMENT 64

static size_t aligned(size_t bytes)
{
    return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

enum pd_status ring_open(struct ring *ring, size_t bytes, struct pd_error *err)
{
    ring->capacity = aligned(bytes);
    void *memory = mmap(NULL, ring->capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return pd_fail(err, PD_ERR_NOMEM, "cannot take %.0f MB for recording.buffer_mb: %s", (double)bytes / 1e6,
                       strerror(errno));
    ring->memory = memory;
    madvise(memory, ring->capacity, MADV_HUGEPAGE);
    const size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    for (size_t at = 0; at < ring->capacity; at += page_bytes)
        ring->memory[at] = 0;
    return PD_OK;
}

void ring_close(struct ring *ring)
{
    if (!ring->memory)
        return;
    ring_drop_to(ring, atomic_load(&ring->head));
    munmap(ring->memory, ring->capacity);
    ring->memory = NULL;
}

size_t ring_used_bytes(const struct ring *ring)
{
    const uint64_t tail = atomic_load(&ring->tail);
    return atomic_load(&ring->head) - tail;
}

static struct entry *entry_at(const struct ring *ring, uint64_t position)
{
    return (struct entry *)(ring->memory + position % ring->capacity);
}

/* An entry is in one piece, so a filler takes up what is too short at the end. */
void *ring_claim(struct ring *ring, enum entry_kind kind, size_t bytes)
{
    const uint64_t head = atomic_load(&ring->head);
    const size_t to_end = ring->capacity - head % ring->capacity, filler = to_end < aligned(bytes) ? to_end : 0;
    if (ring_used_bytes(ring) + filler + aligned(bytes) > ring->capacity)
        return NULL;
    if (filler)
        *entry_at(ring, head) = (struct entry){ ENTRY_FILLER, filler };
    ring->claimed_at = head + filler;
    *entry_at(ring, ring->claimed_at) = (struct entry){ kind, aligned(bytes) };
    return entry_at(ring, ring->claimed_at);
}

void ring_commit(struct ring *ring)
{
    atomic_store(&ring->head, ring->claimed_at + entry_at(ring, ring->claimed_at)->bytes);
}

const struct entry *ring_next(const struct ring *ring, uint64_t *position, uint64_t end)
{
    while (*position < end) {
        const struct entry *entry = entry_at(ring, *position);
        *position += entry->bytes;
        if (entry->kind != ENTRY_FILLER)
            return entry;
    }
    return NULL;
}

void ring_drop_to(struct ring *ring, uint64_t position)
{
    uint64_t tail = atomic_load(&ring->tail);
    for (const struct entry *entry; (entry = ring_next(ring, &tail, position));)
        if (entry->kind == ENTRY_STATE)
            held_config_release(((const struct state_entry *)entry)->held);
    atomic_store(&ring->tail, tail);
}
