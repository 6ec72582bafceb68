/* The frame message: what a camera sends. */
#include "proto/wire/wire.h"

#define FIELD(offset, member) PD_WIRE_FIELD(offset, struct pd_frames_message, member)
#define CHANNEL_FIELDS(offset, i)                                                                                      \
    FIELD((offset), notes.exposures[i].counter), FIELD((offset) + 8, notes.exposures[i].start_ns),                     \
        FIELD((offset) + 16, notes.exposures[i].duration_ns), FIELD((offset) + 24, frames[i].width_px),                \
        FIELD((offset) + 28, frames[i].height_px)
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
    CHANNEL_FIELDS(64, 0),
    CHANNEL_FIELDS(96, 1),
    { 0 },
};

bool pd_wire_is_replayed(const uint8_t *bytes, size_t size)
{
    return size > REPLAYED_OFFSET && bytes[REPLAYED_OFFSET];
}

static enum pd_status check_channels(const struct pd_frames_message *frames, struct pd_error *err)
{
    if (frames->channel_count < 1 || frames->first_channel + frames->channel_count > PD_CHANNELS)
        return pd_fail(err, PD_ERR_INPUT, "%d channels from channel %d; expected channels 0 and 1, or one of them",
                       frames->channel_count, frames->first_channel);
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
    pd_wire_store(header, fields, &message->frames);
    header[PIXEL_TYPE_OFFSET] = (uint8_t)message->frames.frames[0].type;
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
    for (int i = 0; i < frames->channel_count; i++) {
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
