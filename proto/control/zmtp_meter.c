/* Follows a ZMTP stream from the head of one frame to the next. */
#include "proto/control/zmtp_meter.h"

enum { FLAG_MORE = 1, FLAG_LONG = 2, FLAG_COMMAND = 4 };
enum { SIGNATURE_BYTES = 10, GREETING_2_BYTES = 12, GREETING_3_BYTES = 64 };
#define HEARTBEAT_NAME_BYTES 4 /* PING and PONG; no other command's name has this length */
#define MAX_BYTES (UINT64_C(1) << 62)

static uint64_t bounded_sum(uint64_t one, uint64_t other)
{
    return other < MAX_BYTES && one + other < MAX_BYTES ? one + other : MAX_BYTES;
}

/* These two return whether the head is whole. */
static bool read_greeting(struct zmtp_meter *meter)
{
    const uint8_t *head = meter->head;
    const int count = meter->head_bytes;
    meter->is_unreadable = head[0] != 0xff || (count >= SIGNATURE_BYTES && !(head[SIGNATURE_BYTES - 1] & 1)) ||
                           (count > SIGNATURE_BYTES && head[SIGNATURE_BYTES] == 0);
    meter->has_greeted = count > SIGNATURE_BYTES;
    if (meter->has_greeted)
        meter->skipped_bytes = (uint64_t)((head[SIGNATURE_BYTES] == 1 ? GREETING_2_BYTES : GREETING_3_BYTES) - count);
    return meter->has_greeted;
}

/* The head of a command takes in the first byte of its body, which is the length of its name. */
static bool read_frame(struct zmtp_meter *meter)
{
    const uint8_t *head = meter->head;
    const int size_end = head[0] & FLAG_LONG ? 9 : 2;
    if (meter->head_bytes < size_end)
        return false;
    uint64_t size = 0;
    for (int i = 1; i < size_end; i++)
        size = size << 8 | head[i];
    const bool is_command = head[0] & FLAG_COMMAND, has_name = is_command && size > 0;
    if (meter->head_bytes < size_end + has_name)
        return false;
    meter->skipped_bytes = size - has_name;

    const uint64_t cost = bounded_sum(ZMTP_PART_OVERHEAD_BYTES, size);
    if (!(has_name && head[size_end] == HEARTBEAT_NAME_BYTES))
        meter->total_bytes = bounded_sum(meter->total_bytes, cost);
    if (meter->open_bytes || head[0] & FLAG_MORE)
        meter->open_bytes = bounded_sum(meter->open_bytes, cost);
    if (meter->open_bytes > meter->multipart_bytes)
        meter->multipart_bytes = meter->open_bytes;
    if (!(head[0] & FLAG_MORE) && !is_command)
        meter->open_bytes = 0;
    return true;
}

void zmtp_meter_feed(struct zmtp_meter *meter, const uint8_t *bytes, size_t count)
{
    for (size_t at = 0; at < count && !meter->is_unreadable;) {
        if (meter->skipped_bytes) {
            const size_t step = meter->skipped_bytes < count - at ? (size_t)meter->skipped_bytes : count - at;
            meter->skipped_bytes -= step;
            at += step;
            continue;
        }
        meter->head[meter->head_bytes++] = bytes[at++];
        if (meter->has_greeted ? read_frame(meter) : read_greeting(meter))
            meter->head_bytes = 0;
    }
}
