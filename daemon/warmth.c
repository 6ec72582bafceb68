/* Whatever shares a core, such as its other hardware thread, empties its cache within some milliseconds. The host's
 * part of a pair then takes three times as long. Prefetching, a slice at a time, changes no state and cannot fault. */
#include "daemon/warmth.h"

/* A camera that is quicker than this keeps the path warm by itself. */
#define IDLE_NS 1500000
#define SLICE_NS 90000
#define CODE_SLICE_BYTES 32768
#define STACK_SLICE_BYTES 16384
#define STACK_SLICES 8
#define LINE_BYTES 64

extern const char __executable_start[], etext[]; // NOLINT: the linker's names

static void prefetch(const char *start, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += LINE_BYTES)
        __builtin_prefetch(start + at, 0, 2);
}

void warmth_keep(struct warmth *warmth, int64_t last_receipt_ns, int64_t now_ns)
{
    if (now_ns - last_receipt_ns < IDLE_NS || now_ns - warmth->sliced_ns < SLICE_NS)
        return;
    const size_t code_slices = ((uintptr_t)etext - (uintptr_t)__executable_start) / CODE_SLICE_BYTES + 1;
    const size_t slice = warmth->slices++;
    warmth->sliced_ns = now_ns;
    prefetch(__executable_start + slice % code_slices * CODE_SLICE_BYTES, CODE_SLICE_BYTES);
    prefetch((const char *)__builtin_frame_address(0) - (slice % STACK_SLICES + 1) * STACK_SLICE_BYTES,
             STACK_SLICE_BYTES);
}
