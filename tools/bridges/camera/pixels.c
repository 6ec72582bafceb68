/* Unpacks a camera's bytes. Counts keep their scale, so a format of 12 bits saturates at 4095. */
#include "tools/bridges/camera/pixels.h"

#include <string.h>

const struct pixel_format *pixel_format_find(uint32_t code)
{
    static const struct pixel_format formats[] = {
        { 0x01080001, 8, PACKING_NONE },   { 0x01100003, 10, PACKING_NONE }, { 0x01100005, 12, PACKING_NONE },
        { 0x01100025, 14, PACKING_NONE },  { 0x01100007, 16, PACKING_NONE }, { 0x010a0046, 10, PACKING_BITS },
        { 0x010c0047, 12, PACKING_BITS },  { 0x010e0104, 14, PACKING_BITS }, { 0x010c0004, 10, PACKING_PAIRS },
        { 0x010c0006, 12, PACKING_PAIRS },
    };
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (formats[i].code == code)
            return &formats[i];
    return NULL;
}

/* The third byte of a code is the number of bits that a pixel takes up. */
static size_t run_bytes(const struct pixel_format *format, size_t count)
{
    return (count * (format->code >> 16 & 0xff) + 7) / 8;
}

size_t raw_frame_bytes(const struct raw_frame *frame)
{
    const size_t width = frame->width_px, height = frame->height_px, padding = frame->padding_bytes;
    return padding ? (run_bytes(frame->format, width) + padding) * height - padding
                   : run_bytes(frame->format, width * height);
}

static void unpack_bits(const uint8_t *bytes, int bits, size_t count, uint16_t *pixels)
{
    uint32_t pending = 0;
    int pending_bits = 0;
    for (size_t i = 0; i < count; i++) {
        for (; pending_bits < bits; pending_bits += 8)
            pending |= (uint32_t)*bytes++ << pending_bits;
        pixels[i] = (uint16_t)(pending & ((1U << bits) - 1));
        pending >>= bits;
        pending_bits -= bits;
    }
}

static void unpack_pairs(const uint8_t *bytes, int bits, size_t count, uint16_t *pixels)
{
    const int low_bits = bits - 8;
    for (size_t i = 0; i < count; i++) {
        const uint8_t *three = bytes + i / 2 * 3;
        pixels[i] = (uint16_t)(three[i % 2 * 2] << low_bits | (three[1] >> i % 2 * 4 & ((1 << low_bits) - 1)));
    }
}

void raw_frame_unpack(const struct raw_frame *frame, enum pd_pixel_type type, void *pixels)
{
    const struct pixel_format *format = frame->format;
    const size_t runs = frame->padding_bytes ? frame->height_px : 1;
    const size_t count = (size_t)frame->width_px * frame->height_px / runs;
    const size_t in_bytes = run_bytes(format, count), out_bytes = type == PD_PIXEL_U8 ? count : 2 * count;
    for (size_t run = 0; run < runs; run++) {
        const uint8_t *in = frame->bytes + run * (in_bytes + frame->padding_bytes);
        void *out = (uint8_t *)pixels + run * out_bytes;
        if (format->packing == PACKING_PAIRS)
            unpack_pairs(in, format->bits, count, out);
        else if (format->packing == PACKING_NONE && in_bytes == out_bytes)
            memcpy(out, in, out_bytes);
        else
            unpack_bits(in, format->bits, count, out);
    }
}
