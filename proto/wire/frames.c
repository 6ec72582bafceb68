/* The frame message: what a camera sends. */
#include <string.h>

#include "proto/wire/wire.h"

#define FIELD(offset, member) PD_WIRE_FIELD(offset, struct pd_frames_message, member)
#define PLANES_OFFSET 64
#define PLANE_FIELDS_BYTES 32
#define PIXEL_TYPE_OFFSET 26
#define REPLAYED_OFFSET 29

static const struct pd_wire_field fields[] = {
    FIELD(16, notes.tag),
    FIELD(24, channel_count),
    FIELD(25, first_channel),
    FIELD(27, notes.exposure_clock),
    FIELD(28, notes.settling),
    FIELD(REPLAYED_OFFSET, notes.replayed),
    FIELD(32, sent_ns),
    FIELD(40, notes.motion_epoch),
    FIELD(44, notes.coadded),
    FIELD(48, sender_id),
    { 0 },
};

/* Each plane's exposure, and then these. */
static const struct pd_wire_field size_fields[] = {
    PD_WIRE_FIELD(24, struct pd_frame, width_px),
    PD_WIRE_FIELD(28, struct pd_frame, height_px),
    { 0 },
};

size_t pd_wire_frames_header_bytes(int plane_count)
{
    const size_t end = PLANES_OFFSET + (size_t)plane_count * PLANE_FIELDS_BYTES;
    return (end + PD_PIXEL_ALIGNMENT - 1) / PD_PIXEL_ALIGNMENT * PD_PIXEL_ALIGNMENT;
}

void pd_wire_copy_notes(struct pd_frame_notes *to, const struct pd_frame_notes *from, int channel_count)
{
    const size_t mode_count = from->mirror_change.count <= PD_MAX_MODE ? from->mirror_change.count : 0;
    const size_t rest = offsetof(struct pd_frame_notes, motion_epoch);
    memcpy(to, from, offsetof(struct pd_frame_notes, exposures) + (size_t)channel_count * sizeof *to->exposures);
    memcpy(&to->mirror_change, &from->mirror_change, offsetof(struct pd_modes, nm) + mode_count * sizeof(float));
    memcpy((char *)to + rest, (const char *)from + rest, sizeof *to - rest);
}

bool pd_wire_is_replayed(const uint8_t *bytes, size_t size)
{
    return size > REPLAYED_OFFSET && bytes[REPLAYED_OFFSET];
}

static enum pd_status check_channels(const struct pd_frames_message *frames, struct pd_error *err)
{
    if (frames->channel_count < 1 || frames->first_channel + frames->channel_count > PD_MAX_CHANNELS)
        return pd_fail(err, PD_ERR_INPUT, "%d channels from channel %d; expected at least one, within channels 0 to %d",
                       frames->channel_count, frames->first_channel, PD_MAX_CHANNELS - 1);
    return PD_OK;
}

static enum pd_status check(const struct pd_message *message, struct pd_error *err)
{
    const struct pd_frames_message *frames = &message->frames;
    PD_TRY(check_channels(frames, err));
    for (int i = 0; i < frames->channel_count; i++) {
        PD_TRY(pd_wire_check_plane(&frames->frames[i], err));
        if (frames->frames[i].type != frames->frames[0].type)
            return pd_fail(err, PD_ERR_INPUT, "the channels have pixel types %d and %d; one message has one type",
                           (int)frames->frames[0].type, (int)frames->frames[i].type);
    }
    return pd_wire_check_modes(&frames->notes.mirror_change, "the mirror change", err);
}

static void store_header(const struct pd_message *message, uint8_t *header)
{
    const struct pd_frames_message *frames = &message->frames;
    pd_wire_store(header, fields, frames);
    header[PIXEL_TYPE_OFFSET] = (uint8_t)frames->frames[0].type;
    for (size_t i = 0; i < frames->channel_count; i++) {
        uint8_t *plane = header + PLANES_OFFSET + i * PLANE_FIELDS_BYTES;
        memcpy(plane, &frames->notes.exposures[i], sizeof(struct pd_exposure));
        pd_wire_store(plane, size_fields, &frames->frames[i]);
    }
}

static void put_rest(const struct pd_message *message, struct pd_wire_writer *writer)
{
    const struct pd_frames_message *frames = &message->frames;
    for (int i = 0; i < frames->channel_count; i++)
        pd_wire_put(writer, frames->frames[i].pixels, pd_wire_plane_bytes(&frames->frames[i]), PD_PIXEL_ALIGNMENT);
    pd_wire_put_modes_block(writer, PD_BLOCK_MIRROR_CHANGE, &frames->notes.mirror_change);
}

static enum pd_status take_header_and_body(struct pd_message *message, struct pd_wire_reader *reader,
                                           struct pd_error *err)
{
    struct pd_frames_message *frames = &message->frames;
    pd_wire_load(reader->bytes, fields, frames);
    PD_TRY(check_channels(frames, err));
    if (reader->at < pd_wire_frames_header_bytes(frames->channel_count))
        return pd_fail(err, PD_ERR_INPUT, "a header of %zu bytes; %d planes need one of %zu", reader->at,
                       frames->channel_count, pd_wire_frames_header_bytes(frames->channel_count));
    for (size_t i = 0; i < frames->channel_count; i++) {
        const uint8_t *plane = reader->bytes + PLANES_OFFSET + i * PLANE_FIELDS_BYTES;
        memcpy(&frames->notes.exposures[i], plane, sizeof(struct pd_exposure));
        pd_wire_load(plane, size_fields, &frames->frames[i]);
        frames->frames[i].type = reader->bytes[PIXEL_TYPE_OFFSET];
        PD_TRY(pd_wire_take_plane(reader, &frames->frames[i], err));
    }
    return PD_OK;
}

static enum pd_status read_block(struct pd_message *message, const struct pd_wire_block *block, struct pd_error *err)
{
    if (block->type != PD_BLOCK_MIRROR_CHANGE)
        return PD_OK;
    return pd_wire_read_modes_block(block, &message->frames.notes.mirror_change, "the mirror change", err);
}

const struct pd_wire_format pd_wire_frames = {
    "frame", 128, check, store_header, put_rest, take_header_and_body, read_block,
};
