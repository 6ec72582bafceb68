/* The preamble that every message starts with, and the choice of format by its type. */
#include "phasediv/message.h"

#include <string.h>

#include "proto/wire/wire.h"

#define HEADER_ALIGNMENT 8

static const uint8_t magic[4] = { 'P', 'D', 'I', 'V' };

struct preamble {
    uint16_t type, version;
    uint32_t header_bytes, message_bytes;
};

static const struct pd_wire_field preamble_fields[] = {
    PD_WIRE_FIELD(4, struct preamble, type),
    PD_WIRE_FIELD(6, struct preamble, version),
    PD_WIRE_FIELD(8, struct preamble, header_bytes),
    PD_WIRE_FIELD(12, struct preamble, message_bytes),
    { 0 },
};

static const struct pd_wire_format *format_of(enum pd_message_type type)
{
    static const struct pd_wire_format *const formats[] = {
        [PD_MESSAGE_FRAMES] = &pd_wire_frames,
        [PD_MESSAGE_COEFFICIENTS] = &pd_wire_coefficients,
        [PD_MESSAGE_IMAGE] = &pd_wire_image,
        [PD_MESSAGE_HEARTBEAT] = &pd_wire_heartbeat,
    };
    return (size_t)type <= PD_MESSAGE_HEARTBEAT ? formats[type] : NULL;
}

static size_t header_bytes_of(const struct pd_message *message)
{
    return message->type == PD_MESSAGE_FRAMES ? pd_wire_frames_header_bytes(message->frames.channel_count)
                                              : format_of(message->type)->header_bytes;
}

/* A frame message is far smaller than a result, whose room it leaves as it is. */
static void clear(struct pd_message *message, enum pd_message_type type)
{
    message->type = type;
    memset(&message->frames, 0, type == PD_MESSAGE_FRAMES ? sizeof message->frames : sizeof message->coefficients);
}

enum pd_status pd_message_measure(const struct pd_message *message, size_t *size, struct pd_error *err)
{
    const struct pd_wire_format *format = format_of(message->type);
    if (!format)
        return pd_fail(err, PD_ERR_INPUT, "message type %d; expected 1 to %d", (int)message->type,
                       PD_MESSAGE_HEARTBEAT);
    PD_TRY(format->check(message, err));
    struct pd_wire_writer counter = { .at = header_bytes_of(message) };
    format->put_rest(message, &counter);
    if (counter.at > UINT32_MAX)
        return pd_fail(err, PD_ERR_INPUT, "a message of %zu bytes; none has 4 GiB or more", counter.at);
    *size = counter.at;
    return PD_OK;
}

enum pd_status pd_message_encode(const struct pd_message *message, void *bytes, size_t capacity, size_t *size,
                                 struct pd_error *err)
{
    PD_TRY(pd_message_measure(message, size, err));
    const struct pd_wire_format *format = format_of(message->type);
    if (*size > capacity)
        return pd_fail(err, PD_ERR_INPUT, "the %s message needs %zu bytes, and has room for %zu", format->name, *size,
                       capacity);
    const size_t header_bytes = header_bytes_of(message);
    const struct preamble preamble = { (uint16_t)message->type, PD_PROTOCOL_VERSION, (uint32_t)header_bytes,
                                       (uint32_t)*size };
    memset(bytes, 0, header_bytes);
    memcpy(bytes, magic, sizeof magic);
    pd_wire_store(bytes, preamble_fields, &preamble);
    format->store_header(message, bytes);
    format->put_rest(message, &(struct pd_wire_writer){ bytes, header_bytes });
    return PD_OK;
}

size_t pd_message_plane_offset(const struct pd_message *message, int plane)
{
    if (message->type != PD_MESSAGE_FRAMES)
        return pd_wire_image.header_bytes;
    struct pd_wire_writer counter = { .at = header_bytes_of(message) };
    for (int i = 0; i < plane && i < PD_MAX_CHANNELS; i++)
        pd_wire_put(&counter, NULL, pd_wire_plane_bytes(&message->frames.frames[i]), PD_PIXEL_ALIGNMENT);
    return counter.at;
}

/* The version is judged before the lengths, which another version may lay out differently. */
static enum pd_status read_preamble(const uint8_t *bytes, size_t size, struct preamble *preamble,
                                    enum pd_counter *cause, struct pd_error *err)
{
    *cause = PD_COUNT_DROPPED_SHORT;
    if (size < PD_WIRE_PREAMBLE_BYTES)
        return pd_fail(err, PD_ERR_INPUT, "%zu bytes; a message has at least %d", size, PD_WIRE_PREAMBLE_BYTES);
    pd_wire_load(bytes, preamble_fields, preamble);
    *cause = PD_COUNT_DROPPED_MALFORMED;
    if (memcmp(bytes, magic, sizeof magic) != 0)
        return pd_fail(err, PD_ERR_INPUT, "it starts with the bytes %02x %02x %02x %02x; expected \"PDIV\"", bytes[0],
                       bytes[1], bytes[2], bytes[3]);
    *cause = PD_COUNT_DROPPED_VERSION;
    if (preamble->version != PD_PROTOCOL_VERSION)
        return pd_fail(err, PD_ERR_INPUT, "protocol version %d; expected %d", preamble->version, PD_PROTOCOL_VERSION);
    *cause = size < preamble->message_bytes ? PD_COUNT_DROPPED_SHORT : PD_COUNT_DROPPED_MALFORMED;
    if (size != preamble->message_bytes)
        return pd_fail(err, PD_ERR_INPUT, "%zu bytes, where its header states %u", size, preamble->message_bytes);
    *cause = PD_COUNT_DROPPED_UNSUPPORTED;
    if (!format_of(preamble->type))
        return pd_fail(err, PD_ERR_INPUT, "message type %d; expected 1 to %d", preamble->type, PD_MESSAGE_HEARTBEAT);
    *cause = PD_COUNT_DROPPED_MALFORMED;
    return PD_OK;
}

enum pd_status pd_message_decode(const void *bytes, size_t size, struct pd_message *message, enum pd_counter *cause,
                                 struct pd_error *err)
{
    enum pd_counter unwanted_cause;
    struct preamble preamble = { 0 };
    PD_TRY(read_preamble(bytes, size, &preamble, cause ? cause : &unwanted_cause, err));
    const struct pd_wire_format *format = format_of(preamble.type);
    if (preamble.header_bytes < format->header_bytes || preamble.header_bytes > size ||
        preamble.header_bytes % HEADER_ALIGNMENT)
        return pd_fail(err, PD_ERR_INPUT,
                       "a header of %u bytes in a %s message of %zu; expected a multiple of %d, at least %zu",
                       preamble.header_bytes, format->name, size, HEADER_ALIGNMENT, format->header_bytes);

    clear(message, preamble.type);
    struct pd_wire_reader reader = { bytes, size, preamble.header_bytes };
    PD_TRY(format->take_header_and_body(message, &reader, err));
    while (reader.at < size) {
        struct pd_wire_block block;
        PD_TRY(pd_wire_take_block(&reader, &block, err));
        if (format->read_block)
            PD_TRY(format->read_block(message, &block, err));
    }
    return format->check(message, err);
}

void pd_message_topic(enum pd_message_type type, uint8_t topic[PD_TOPIC_BYTES])
{
    const uint16_t number = (uint16_t)type;
    memcpy(topic, magic, sizeof magic);
    memcpy(topic + sizeof magic, &number, sizeof number);
}

const char *pd_counter_name(enum pd_counter counter)
{
    static const char *const names[PD_KNOWN_COUNTERS] = {
        "received",
        "published",
        "skipped",
        "dropped_short",
        "dropped_oversize",
        "dropped_multipart",
        "dropped_version",
        "dropped_malformed",
        "dropped_unsupported",
        "dropped_frame_size",
        "missed",
        "invalid",
        "late",
        "images",
        "disconnects",
        "previews",
        "merged",
        "dropped_unpaired",
        "dropped_paused",
        "dropped_replayed",
        "recorded",
        "unrecorded",
        "dropped_repeated",
        "refused_clients",
    };
    return (size_t)counter < PD_KNOWN_COUNTERS ? names[counter] : "unknown";
}

const char *pd_daemon_state_name(enum pd_daemon_state state)
{
    static const char *const names[] = { "unknown", "no frames", "running", "busy", "stopping", "paused" };
    return names[(size_t)state < sizeof names / sizeof *names ? state : 0];
}

uint64_t pd_counters_dropped(const uint64_t counters[PD_MAX_COUNTERS])
{
    uint64_t total = counters[PD_COUNT_DROPPED_REPEATED];
    for (int cause = PD_COUNT_DROPPED_SHORT; cause <= PD_COUNT_DROPPED_FRAME_SIZE; cause++)
        total += counters[cause];
    for (int cause = PD_COUNT_DROPPED_UNPAIRED; cause <= PD_COUNT_DROPPED_REPLAYED; cause++)
        total += counters[cause];
    return total;
}
