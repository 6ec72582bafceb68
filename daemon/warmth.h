/* Keeps the program's code and the calling thread's stack in its core's cache while a slow camera leaves it idle. */
#ifndef PD_DAEMON_WARMTH_H
#define PD_DAEMON_WARMTH_H

#include <stddef.h>
#include <stdint.h>

/* Starts as zeros. */
struct warmth {
    size_t slices;
    int64_t sliced_ns;
};

/* Call it every 100 us, from above the frames that are to stay warm. It takes a few microseconds at most. */
void warmth_keep(struct warmth *warmth, int64_t last_receipt_ns, int64_t now_ns);

#endif
