/* Prefetches a slice of some regions, in turn. */
#include "kernels/math/warmth.h"

#define LINE_BYTES 64
#define BYTES_PER_NS 1
#define MAX_SLICE_BYTES 32768

void pd_keep_warm(struct pd_warmth *warmth, const struct pd_region *regions, int count, int64_t now_ns)
{
    const uint64_t due_bytes = (uint64_t)(now_ns - warmth->last_ns) * BYTES_PER_NS;
    const size_t first = warmth->next_byte, end = first + (due_bytes < MAX_SLICE_BYTES ? due_bytes : MAX_SLICE_BYTES);
    size_t offset = 0;
    for (const struct pd_region *region = regions; region < regions + count; offset += region++->bytes)
        for (size_t i = first > offset ? first - offset : 0; i < region->bytes && offset + i < end; i += LINE_BYTES)
            __builtin_prefetch((const char *)region->start + i, 0, 2);
    *warmth = (struct pd_warmth){ end < offset ? end : 0, now_ns };
}
