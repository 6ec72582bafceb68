/* GenICam's monochrome pixel formats, and how each becomes whole counts. */
#ifndef PD_BRIDGES_CAMERA_PIXELS_H
#define PD_BRIDGES_CAMERA_PIXELS_H

#include <stddef.h>
#include <stdint.h>

#include "phasediv/types.h"

#define PIXEL_FORMAT_NAMES                                                                                             \
    "Mono8, Mono10, Mono12, Mono14, Mono16, Mono10p, Mono12p, Mono14p, Mono10Packed or Mono12Packed"

struct pixel_format {
    uint32_t code; /* of the Pixel Format Naming Convention */
    int bits;      /* that hold counts */
    enum pixel_packing {
        PACKING_NONE,  /* in one byte, or two with the low one first */
        PACKING_BITS,  /* "p": one stream of bits, the lowest first */
        PACKING_PAIRS, /* GigE Vision's "Packed": two pixels' high bytes, around one byte with the low bits of both */
    } packing;
};

/* NULL for any other format, such as one in colour. */
const struct pixel_format *pixel_format_find(uint32_t code);

/* A frame as the camera sent it. */
struct raw_frame {
    const struct pixel_format *format;
    const uint8_t *bytes;
    int width_px, height_px;
    int padding_bytes; /* after each row, which then starts on a byte; without any, packing runs on across rows */
};

/* The fewest that hold every pixel. */
size_t raw_frame_bytes(const struct raw_frame *frame);

/* `type` is PD_PIXEL_U16, or for a format of 8 bits may be PD_PIXEL_U8. */
void raw_frame_unpack(const struct raw_frame *frame, enum pd_pixel_type type, void *pixels);

#endif
