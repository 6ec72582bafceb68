/* Measures what one peer sends to a ZeroMQ socket, from the framing of its bytes (ZMTP 2.0 to 3.1; RFC 15, 23 and 37).
 *
 * ZeroMQ limits each part of a message, but holds any number of parts until the last, and keeps any number of
 * subscriptions. The meter reads only the few bytes before each part. It cannot see inside CURVE. */
#ifndef PD_PROTO_CONTROL_ZMTP_METER_H
#define PD_PROTO_CONTROL_ZMTP_METER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ZMTP_PART_OVERHEAD_BYTES 64 /* what ZeroMQ takes for an empty part */

/* Starts as zeros. Each figure counts a part, and its overhead, as soon as it is announced. */
struct zmtp_meter {
    uint64_t multipart_bytes; /* of the largest message of several parts */
    uint64_t total_bytes;     /* of all but heartbeats */
    bool is_unreadable;       /* ZMTP 1.0, or no ZMTP */

    bool has_greeted;
    uint8_t head[11];
    uint8_t head_bytes;
    uint64_t skipped_bytes; /* still to come before the next head */
    uint64_t open_bytes;    /* of a message whose last part is still to come */
};

void zmtp_meter_feed(struct zmtp_meter *meter, const uint8_t *bytes, size_t count);

#endif
