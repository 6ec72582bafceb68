/* The file format of an ImageStreamIO stream, version 2.00, as 64-bit Linux lays it out. */
#ifndef PD_BRIDGES_STREAM_LAYOUT_H
#define PD_BRIDGES_STREAM_LAYOUT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "phasediv/error.h"

#define STREAM_VERSION "2.00"
#define STREAM_NAME_BYTES 80
#define STREAM_KEYWORD_BYTES 128
#define STREAM_RING 0x1           /* of `image_type` */
#define STREAM_TIMED_RING 0x20001 /* has the times and the counter of each slice */

enum stream_type {
    STREAM_U8 = 1,
    STREAM_I8,
    STREAM_U16,
    STREAM_I16,
    STREAM_U32,
    STREAM_I32,
    STREAM_U64,
    STREAM_I64,
    STREAM_F32,
    STREAM_F64,
};

struct stream_time {
    int64_t s, ns; /* on CLOCK_TAI */
};

struct stream_header {
    char version[32], name[STREAM_NAME_BYTES];
    uint8_t axis_count;
    uint32_t size[3]; /* x first */
    uint64_t element_count;
    uint8_t type;
    uint64_t image_type;
    struct stream_time creation, access, acquisition, written;
    int32_t creator_pid, owner_pid;
    uint8_t is_shared;
    uint64_t inode;
    int8_t location; /* -1, or a GPU */
    uint64_t permissions;
    uint8_t logs;
    uint16_t semaphore_count, trace_count;
    _Atomic uint64_t cnt0, cnt1, cnt2; /* the writes so far, and a ring's newest slice */
    _Atomic uint8_t write;
    uint16_t keyword_count;
    uint32_t history_count, history_index;
    uint64_t history_cycle, pixel_bytes;
    uint8_t gpu_handle[64];
};
_Static_assert(offsetof(struct stream_header, acquisition) == 184 && offsetof(struct stream_header, cnt0) == 264 &&
                   sizeof(struct stream_header) == 384,
               "the header is the format's");

struct stream_shape {
    enum stream_type type;
    int width, height, slice_count;
    bool is_ring; /* so marked. Writers also use unmarked cubes as rings */
};

/* Offsets in the file. `slice_times` is 0 where there are none. */
struct stream_layout {
    struct stream_shape shape;
    int semaphore_count, keyword_count;
    size_t slice_bytes, pixels, keywords, semaphores, readers, writers, traces, slice_times, file_bytes;
};

/* 0 for a type that is not a real number. */
size_t stream_type_bytes(enum stream_type type);

/* The layout that a header implies, with the pixels at this offset. Fails with PD_ERR_INPUT. */
enum pd_status stream_lay_out(struct stream_layout *layout, const struct stream_header *header, size_t pixels,
                              struct pd_error *err);

/* The same for a file of this size, within which every part then lies. */
enum pd_status stream_parse(struct stream_layout *layout, const struct stream_header *header, size_t file_bytes,
                            struct pd_error *err);

#endif
