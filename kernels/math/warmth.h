/* Keeps memory in the calling core's cache while the thread waits.
 *
 * Whatever shares a core, such as its other hardware thread, empties its cache within some milliseconds. The host's
 * part of a pair then takes up to five times as long. Prefetching changes no state and cannot fault. */
#ifndef PD_MATH_WARMTH_H
#define PD_MATH_WARMTH_H

#include <stddef.h>
#include <stdint.h>

struct pd_region {
    const void *start;
    size_t bytes;
};

/* Starts as zeros. */
struct pd_warmth {
    size_t next_byte; /* counted through the regions */
    int64_t last_ns;
};

/* Fetches the regions' next slice, at about a gigabyte a second. That takes too short a time to delay a pair. */
void pd_keep_warm(struct pd_warmth *warmth, const struct pd_region *regions, int count, int64_t now_ns);

#endif
