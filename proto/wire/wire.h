/* What the message types share: tables of fields, a bounded writer and reader, planes and blocks.
 *
 * A message is a header, a body whose length the header implies, and blocks. One table for each header serves both
 * directions, so that they cannot disagree. */
#ifndef PD_PROTO_WIRE_WIRE_H
#define PD_PROTO_WIRE_WIRE_H

#include <stdbool.h>

#include "phasediv/message.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers and pixels are copied to the wire as they stand");
_Static_assert(sizeof(struct pd_exposure) == 24, "and so are exposures");

#define PD_WIRE_PREAMBLE_BYTES 16
#define PD_WIRE_BLOCK_ALIGNMENT 8
/* More than any heartbeat, or any coefficient message with this many outputs. */
#define PD_WIRE_RESULT_BYTES(output_count) (10496 + (size_t)(output_count) * sizeof(float))
#define PD_WIRE_BLOCK_ROOM_BYTES 2048 /* more than the blocks of any pd_frame_notes */

/* A table of these ends with one whose `bytes` is 0. */
struct pd_wire_field {
    size_t wire_offset, struct_offset, bytes;
};
#define PD_WIRE_FIELD(wire_offset, type, member)                                                                       \
    {                                                                                                                  \
        wire_offset, offsetof(type, member), sizeof(((type *)0)->member)                                               \
    }

void pd_wire_store(uint8_t *wire, const struct pd_wire_field *fields, const void *from);
void pd_wire_load(const uint8_t *wire, const struct pd_wire_field *fields, void *to);

/* With `bytes` NULL it only measures. The caller has measured before it writes, so there is always room. */
struct pd_wire_writer {
    uint8_t *bytes;
    size_t at;
};

/* Copies `size` bytes from `from`, or passes over them if it is NULL, then writes zeros up to the alignment. */
void pd_wire_put(struct pd_wire_writer *writer, const void *from, size_t size, size_t alignment);

struct pd_wire_reader {
    const uint8_t *bytes;
    size_t size, at;
};

/* Takes `size` bytes and their padding. `what` names them in the error if the message ends first. */
enum pd_status pd_wire_take(struct pd_wire_reader *reader, size_t size, size_t alignment, const char *what,
                            const uint8_t **taken, struct pd_error *err);

size_t pd_wire_plane_bytes(const struct pd_frame *plane);
enum pd_status pd_wire_check_plane(const struct pd_frame *plane, struct pd_error *err);
/* Sets the pixels of a plane whose type and size are known. */
enum pd_status pd_wire_take_plane(struct pd_wire_reader *reader, struct pd_frame *plane, struct pd_error *err);

enum pd_block_type {
    PD_BLOCK_MIRROR_CHANGE = 1,
    PD_BLOCK_REGISTRATION = 2,
    PD_BLOCK_PROVISIONAL = 3,
    PD_BLOCK_BASIS_FILE = 4,
    PD_BLOCK_OUTPUT = 5,
    PD_BLOCK_SHARPNESS = 6,
    PD_BLOCK_MOTION = 7,
    PD_BLOCK_CALIBRATION = 8,
    PD_BLOCK_AGE = 9,
    PD_BLOCK_CHANNELS = 10,
    PD_BLOCK_DITHER = 11,
};

struct pd_wire_block {
    uint32_t type, size;
    const uint8_t *payload;
};

/* The caller goes on to put the payload, and its padding. */
void pd_wire_begin_block(struct pd_wire_writer *writer, enum pd_block_type type, size_t size);
void pd_wire_put_block(struct pd_wire_writer *writer, enum pd_block_type type, const void *payload, size_t size);
enum pd_status pd_wire_take_block(struct pd_wire_reader *reader, struct pd_wire_block *block, struct pd_error *err);
enum pd_status pd_wire_check_block_size(const struct pd_wire_block *block, size_t min_bytes, const char *what,
                                        struct pd_error *err);

/* Of floats at any alignment. */
enum pd_status pd_wire_check_finite(const void *values, size_t count, const char *what, struct pd_error *err);
enum pd_status pd_wire_check_modes(const struct pd_modes *modes, const char *what, struct pd_error *err);
/* Refuses a well-formed change that a daemon with this basis cannot apply. */
enum pd_status pd_wire_check_mirror_change(const struct pd_modes *change, uint32_t basis, struct pd_error *err);
/* Writes nothing for a count of 0. */
void pd_wire_put_modes_block(struct pd_wire_writer *writer, enum pd_block_type type, const struct pd_modes *modes);
enum pd_status pd_wire_read_modes_block(const struct pd_wire_block *block, struct pd_modes *modes, const char *what,
                                        struct pd_error *err);

enum pd_status pd_wire_check_label(const struct pd_label *label, const char *what, struct pd_error *err);
enum pd_status pd_wire_read_label_block(const struct pd_wire_block *block, struct pd_label *label, const char *what,
                                        struct pd_error *err);
enum pd_status pd_wire_check_output(const struct pd_output *output, struct pd_error *err);
/* Writes nothing for a count of 0. */
void pd_wire_put_output_block(struct pd_wire_writer *writer, const struct pd_output *output);
enum pd_status pd_wire_read_output_block(const struct pd_wire_block *block, struct pd_output *output,
                                         struct pd_error *err);

enum pd_status pd_wire_check_figures(const struct pd_coefficients_message *result, struct pd_error *err);
/* The sharpness, the image motion, the tail with the calibration, and the age, each if it was measured. And the
 * channels, unless they are the two that the header holds. */
void pd_wire_put_figure_blocks(struct pd_wire_writer *writer, const struct pd_coefficients_message *result);
enum pd_status pd_wire_read_sharpness_block(const struct pd_wire_block *block, struct pd_coefficients_message *result,
                                            struct pd_error *err);
enum pd_status pd_wire_read_motion_block(const struct pd_wire_block *block, struct pd_motion *motion,
                                         struct pd_error *err);
enum pd_status pd_wire_read_calibration_block(const struct pd_wire_block *block, struct pd_coefficients_message *result,
                                              struct pd_error *err);
enum pd_status pd_wire_read_age_block(const struct pd_wire_block *block, struct pd_coefficients_message *result,
                                      struct pd_error *err);

enum pd_status pd_wire_read_channels_block(const struct pd_wire_block *block, struct pd_coefficients_message *result,
                                           struct pd_error *err);

/* Copies what is in use: the exposures of so many channels, and the modes that are counted. */
void pd_wire_copy_notes(struct pd_frame_notes *to, const struct pd_frame_notes *from, int channel_count);
/* The header of a frame message grows with its planes. */
size_t pd_wire_frames_header_bytes(int plane_count);
/* Reads that one field of what may be a frame message. */
bool pd_wire_is_replayed(const uint8_t *bytes, size_t size);

/* Whether an invalid result has a state to show, given its PD_MAX_MODE provisional values. */
bool pd_wire_has_provisional(enum pd_lock lock, const float *provisional_nm);

/* One message type. The preamble at the start of its header is handled for it. */
struct pd_wire_format {
    const char *name;
    size_t header_bytes; /* the least */
    /* Refuses values that no message may carry; applied before encoding and after decoding. */
    enum pd_status (*check)(const struct pd_message *message, struct pd_error *err);
    void (*store_header)(const struct pd_message *message, uint8_t *header);
    void (*put_rest)(const struct pd_message *message, struct pd_wire_writer *writer);
    enum pd_status (*take_header_and_body)(struct pd_message *message, struct pd_wire_reader *reader,
                                           struct pd_error *err);
    /* Ignores a type that it does not know. NULL if it knows none. */
    enum pd_status (*read_block)(struct pd_message *message, const struct pd_wire_block *block, struct pd_error *err);
};

extern const struct pd_wire_format pd_wire_frames, pd_wire_coefficients, pd_wire_image, pd_wire_heartbeat;

#endif
