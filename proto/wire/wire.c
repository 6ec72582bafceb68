/* Bounded reads and writes of fields, planes and blocks, for every message type. */
#include "proto/wire/wire.h"

#include <math.h>
#include <string.h>

#define MODES_PREFIX_BYTES 8
#define MAX_MIRROR_CHANGE_NM 1e6F

static size_t padding_bytes(size_t at, size_t alignment)
{
    return (alignment - at % alignment) % alignment;
}

void pd_wire_store(uint8_t *wire, const struct pd_wire_field *fields, const void *from)
{
    for (; fields->bytes; fields++)
        memcpy(wire + fields->wire_offset, (const uint8_t *)from + fields->struct_offset, fields->bytes);
}

void pd_wire_load(const uint8_t *wire, const struct pd_wire_field *fields, void *to)
{
    for (; fields->bytes; fields++)
        memcpy((uint8_t *)to + fields->struct_offset, wire + fields->wire_offset, fields->bytes);
}

void pd_wire_put(struct pd_wire_writer *writer, const void *from, size_t size, size_t alignment)
{
    const size_t padding = padding_bytes(writer->at + size, alignment);
    if (writer->bytes) {
        if (from)
            memcpy(writer->bytes + writer->at, from, size);
        memset(writer->bytes + writer->at + size, 0, padding);
    }
    writer->at += size + padding;
}

enum pd_status pd_wire_take(struct pd_wire_reader *reader, size_t size, size_t alignment, const char *what,
                            const uint8_t **taken, struct pd_error *err)
{
    const size_t padded = size + padding_bytes(reader->at + size, alignment);
    *taken = reader->bytes + reader->at;
    if (padded > reader->size - reader->at)
        return pd_fail(err, PD_ERR_INPUT,
                       "%s needs %zu bytes from offset %zu, padding included, but the message ends at %zu", what,
                       padded, reader->at, reader->size);
    reader->at += padded;
    return PD_OK;
}

size_t pd_wire_plane_bytes(const struct pd_frame *plane)
{
    return (size_t)plane->width_px * (size_t)plane->height_px * pd_pixel_bytes(plane->type);
}

enum pd_status pd_wire_check_plane(const struct pd_frame *plane, struct pd_error *err)
{
    if (!pd_pixel_bytes(plane->type))
        return pd_fail(err, PD_ERR_INPUT, "pixel type %d; expected 1 (uint8), 2 (uint16) or 3 (float32)",
                       (int)plane->type);
    if (plane->width_px < 1 || plane->width_px > PD_MAX_PLANE_PX || plane->height_px < 1 ||
        plane->height_px > PD_MAX_PLANE_PX)
        return pd_fail(err, PD_ERR_INPUT, "a plane of %d x %d pixels; expected sides of 1 to %d", plane->width_px,
                       plane->height_px, PD_MAX_PLANE_PX);
    return PD_OK;
}

enum pd_status pd_wire_take_plane(struct pd_wire_reader *reader, struct pd_frame *plane, struct pd_error *err)
{
    PD_TRY(pd_wire_check_plane(plane, err));
    if (reader->at % PD_PIXEL_ALIGNMENT)
        return pd_fail(err, PD_ERR_INPUT, "pixels start at offset %zu; expected a multiple of %d", reader->at,
                       PD_PIXEL_ALIGNMENT);
    const uint8_t *pixels;
    PD_TRY(pd_wire_take(reader, pd_wire_plane_bytes(plane), PD_PIXEL_ALIGNMENT, "a plane of pixels", &pixels, err));
    plane->pixels = pixels;
    return PD_OK;
}

static const struct pd_wire_field block_fields[] = {
    PD_WIRE_FIELD(0, struct pd_wire_block, type),
    PD_WIRE_FIELD(4, struct pd_wire_block, size),
    { 0 },
};

void pd_wire_begin_block(struct pd_wire_writer *writer, enum pd_block_type type, size_t size)
{
    uint8_t header[PD_WIRE_BLOCK_ALIGNMENT];
    pd_wire_store(header, block_fields, &(struct pd_wire_block){ .type = type, .size = (uint32_t)size });
    pd_wire_put(writer, header, sizeof header, PD_WIRE_BLOCK_ALIGNMENT);
}

void pd_wire_put_block(struct pd_wire_writer *writer, enum pd_block_type type, const void *payload, size_t size)
{
    pd_wire_begin_block(writer, type, size);
    pd_wire_put(writer, payload, size, PD_WIRE_BLOCK_ALIGNMENT);
}

enum pd_status pd_wire_take_block(struct pd_wire_reader *reader, struct pd_wire_block *block, struct pd_error *err)
{
    const uint8_t *header;
    PD_TRY(pd_wire_take(reader, PD_WIRE_BLOCK_ALIGNMENT, PD_WIRE_BLOCK_ALIGNMENT, "a block's header", &header, err));
    pd_wire_load(header, block_fields, block);
    return pd_wire_take(reader, block->size, PD_WIRE_BLOCK_ALIGNMENT, "a block", &block->payload, err);
}

/* With no early exit, so that thousands of outputs are checked in vectors. */
enum pd_status pd_wire_check_block_size(const struct pd_wire_block *block, size_t min_bytes, const char *what,
                                        struct pd_error *err)
{
    if (block->size < min_bytes)
        return pd_fail(err, PD_ERR_INPUT, "%s has %u bytes; expected at least %zu", what, block->size, min_bytes);
    return PD_OK;
}

enum pd_status pd_wire_check_finite(const void *values, size_t count, const char *what, struct pd_error *err)
{
    const uint32_t exponent = 0x7F800000;
    uint32_t faults = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, (const uint8_t *)values + i * sizeof bits, sizeof bits);
        faults |= (bits & exponent) == exponent;
    }
    return faults ? pd_fail(err, PD_ERR_INPUT, "a value of %s is not finite", what) : PD_OK;
}

enum pd_status pd_wire_check_modes(const struct pd_modes *modes, const char *what, struct pd_error *err)
{
    if (modes->count == 0)
        return PD_OK;
    if (modes->basis == 0)
        return pd_fail(err, PD_ERR_INPUT, "%s has basis 0; Noll's Zernike modes are %d", what, PD_BASIS_NOLL);
    const int last_mode = modes->first_mode + modes->count - 1;
    if (modes->first_mode < 1 || last_mode > PD_MAX_MODE)
        return pd_fail(err, PD_ERR_INPUT, "%s has modes %d to %d; expected modes within 1 to %d", what,
                       modes->first_mode, last_mode, PD_MAX_MODE);
    return pd_wire_check_finite(modes->nm, modes->count, what, err);
}

enum pd_status pd_wire_check_mirror_change(const struct pd_modes *change, uint32_t basis, struct pd_error *err)
{
    if (change->count && change->basis != basis)
        return pd_fail(err, PD_ERR_INPUT, "a mirror change in basis %d; expected the daemon's, %u", change->basis,
                       basis);
    for (int i = 0; i < change->count; i++)
        if (fabsf(change->nm[i]) > MAX_MIRROR_CHANGE_NM)
            return pd_fail(err, PD_ERR_INPUT, "a mirror change of over %d nm in mode %d", (int)MAX_MIRROR_CHANGE_NM,
                           change->first_mode + i);
    return PD_OK;
}

static const struct pd_wire_field modes_fields[] = {
    PD_WIRE_FIELD(0, struct pd_modes, basis),
    PD_WIRE_FIELD(2, struct pd_modes, first_mode),
    PD_WIRE_FIELD(4, struct pd_modes, count),
    { 0 },
};

void pd_wire_put_modes_block(struct pd_wire_writer *writer, enum pd_block_type type, const struct pd_modes *modes)
{
    if (modes->count == 0)
        return;
    uint8_t prefix[MODES_PREFIX_BYTES] = { 0 };
    pd_wire_store(prefix, modes_fields, modes);
    pd_wire_begin_block(writer, type, sizeof prefix + modes->count * sizeof(float));
    pd_wire_put(writer, prefix, sizeof prefix, 1);
    pd_wire_put(writer, modes->nm, modes->count * sizeof(float), PD_WIRE_BLOCK_ALIGNMENT);
}

enum pd_status pd_wire_read_modes_block(const struct pd_wire_block *block, struct pd_modes *modes, const char *what,
                                        struct pd_error *err)
{
    if (modes->count)
        return pd_fail(err, PD_ERR_INPUT, "%s is given twice", what);
    if (block->size < MODES_PREFIX_BYTES)
        return pd_fail(err, PD_ERR_INPUT, "%s has %u bytes; expected at least %d", what, block->size,
                       MODES_PREFIX_BYTES);
    pd_wire_load(block->payload, modes_fields, modes);
    if (modes->count > PD_MAX_MODE || block->size < MODES_PREFIX_BYTES + modes->count * sizeof(float))
        return pd_fail(err, PD_ERR_INPUT, "%s claims %d modes in %u bytes; expected %d bytes and 4 a mode, up to %d",
                       what, modes->count, block->size, MODES_PREFIX_BYTES, PD_MAX_MODE);
    memcpy(modes->nm, block->payload + MODES_PREFIX_BYTES, modes->count * sizeof(float));
    return PD_OK;
}
