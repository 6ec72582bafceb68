/* The messages that the daemon publishes: coefficients, images and heartbeats. */
#include <string.h>

#include "proto/wire/wire.h"

#define STAMP(offset, member) PD_WIRE_FIELD(offset, struct pd_stamp, member)
static const struct pd_wire_field stamp_fields[] = {
    STAMP(16, run_id),
    STAMP(24, sequence),
    STAMP(32, tag),
    STAMP(40, receipt_ns),
    STAMP(48, publication_ns),
    STAMP(56, config_generation),
    STAMP(60, flags),
    STAMP(64, valid),
    STAMP(65, replayed),
    STAMP(66, clock),
    STAMP(67, exposure_clock),
    STAMP(68, waited_us),
    STAMP(72, exposures[0].counter),
    STAMP(80, exposures[0].start_ns),
    STAMP(88, exposures[0].duration_ns),
    STAMP(96, exposures[1].counter),
    STAMP(104, exposures[1].start_ns),
    STAMP(112, exposures[1].duration_ns),
    { 0 },
};

static enum pd_status check_backend(const char name[PD_BACKEND_NAME_BYTES], struct pd_error *err)
{
    int length = 0;
    while (length < PD_BACKEND_NAME_BYTES - 1 && name[length] >= ' ' && name[length] <= '~')
        length++;
    if (name[length])
        return pd_fail(err, PD_ERR_INPUT, "the backend's name is not printable ASCII of up to %d characters",
                       PD_BACKEND_NAME_BYTES - 1);
    return PD_OK;
}

#define RESULT(offset, member) PD_WIRE_FIELD(offset, struct pd_coefficients_message, member)
static const struct pd_wire_field coefficient_fields[] = {
    RESULT(120, skipped),
    RESULT(128, dropped),
    RESULT(136, wavelength_nm),
    RESULT(144, coefficients.basis),
    RESULT(146, coefficients.first_mode),
    RESULT(148, coefficients.count),
    RESULT(150, lock),
    RESULT(151, has_tip_tilt),
    RESULT(152, misfit),
    RESULT(156, iterations),
    RESULT(160, flux_counts[0]),
    RESULT(164, flux_counts[1]),
    RESULT(168, saturated_px[0]),
    RESULT(172, saturated_px[1]),
    RESULT(176, backend),
    RESULT(192, bad_px[0]),
    RESULT(196, bad_px[1]),
    RESULT(200, cosmic_px[0]),
    RESULT(204, cosmic_px[1]),
    RESULT(208, strehl),
    RESULT(212, halo_share),
    { 0 },
};

#define REGISTRATION_BYTES 12
static const struct pd_wire_field registration_fields[] = {
    RESULT(0, shift_x_px),
    RESULT(4, shift_y_px),
    RESULT(8, gain),
    { 0 },
};

bool pd_wire_has_provisional(enum pd_lock lock, const float *provisional_nm)
{
    bool has_any = lock == PD_LOCK_SEARCHING;
    for (int i = 0; i < PD_MAX_MODE && !has_any; i++)
        has_any = provisional_nm[i] != 0;
    return has_any;
}

static enum pd_status check_coefficients(const struct pd_message *message, struct pd_error *err)
{
    const struct pd_coefficients_message *result = &message->coefficients;
    PD_TRY(check_backend(result->backend, err));
    PD_TRY(pd_wire_check_modes(&result->coefficients, "the result", err));
    PD_TRY(pd_wire_check_finite(result->sigma_nm, result->coefficients.count, "the error bars", err));
    const float figures[] = { result->misfit,     result->flux_counts[0], result->flux_counts[1], result->shift_x_px,
                              result->shift_y_px, result->gain,           result->strehl,         result->halo_share };
    PD_TRY(pd_wire_check_finite(figures, sizeof figures / sizeof *figures,
                                "the misfit, flux, registration, Strehl ratio or halo", err));
    PD_TRY(pd_wire_check_label(&result->basis_file, "the basis", err));
    PD_TRY(pd_wire_check_output(&result->output, err));
    PD_TRY(pd_wire_check_figures(result, err));
    PD_TRY(pd_wire_check_modes(&result->dither, "the dither", err));
    return pd_wire_check_modes(&result->provisional, "the provisional result", err);
}

static void store_coefficients(const struct pd_message *message, uint8_t *header)
{
    pd_wire_store(header, stamp_fields, &message->coefficients.stamp);
    pd_wire_store(header, coefficient_fields, &message->coefficients);
}

static void put_coefficients(const struct pd_message *message, struct pd_wire_writer *writer)
{
    const struct pd_coefficients_message *result = &message->coefficients;
    pd_wire_put(writer, result->coefficients.nm, result->coefficients.count * sizeof(float), 1);
    pd_wire_put(writer, result->sigma_nm, result->coefficients.count * sizeof(float), 1);
    if (result->has_registration) {
        uint8_t payload[REGISTRATION_BYTES];
        pd_wire_store(payload, registration_fields, result);
        pd_wire_put_block(writer, PD_BLOCK_REGISTRATION, payload, sizeof payload);
    }
    pd_wire_put_modes_block(writer, PD_BLOCK_PROVISIONAL, &result->provisional);
    if (result->basis_file.name[0])
        pd_wire_put_block(writer, PD_BLOCK_BASIS_FILE, &result->basis_file, sizeof result->basis_file);
    pd_wire_put_figure_blocks(writer, result);
    pd_wire_put_modes_block(writer, PD_BLOCK_DITHER, &result->dither);
    pd_wire_put_output_block(writer, &result->output);
}

static enum pd_status take_coefficients(struct pd_message *message, struct pd_wire_reader *reader, struct pd_error *err)
{
    struct pd_coefficients_message *result = &message->coefficients;
    pd_wire_load(reader->bytes, stamp_fields, &result->stamp);
    pd_wire_load(reader->bytes, coefficient_fields, result);
    result->channel_count = PD_CHANNELS;
    if (result->coefficients.count > PD_MAX_MODE)
        return pd_fail(err, PD_ERR_INPUT, "%d modes; expected up to %d", result->coefficients.count, PD_MAX_MODE);
    const size_t array_bytes = result->coefficients.count * sizeof(float);
    const uint8_t *body;
    PD_TRY(pd_wire_take(reader, 2 * array_bytes, 1, "the list of coefficients and error bars", &body, err));
    memcpy(result->coefficients.nm, body, array_bytes);
    memcpy(result->sigma_nm, body + array_bytes, array_bytes);
    return PD_OK;
}

static enum pd_status read_coefficients_block(struct pd_message *message, const struct pd_wire_block *block,
                                              struct pd_error *err)
{
    struct pd_coefficients_message *result = &message->coefficients;
    if (block->type == PD_BLOCK_PROVISIONAL)
        return pd_wire_read_modes_block(block, &result->provisional, "the provisional result", err);
    if (block->type == PD_BLOCK_BASIS_FILE)
        return pd_wire_read_label_block(block, &result->basis_file, "the basis's label", err);
    if (block->type == PD_BLOCK_OUTPUT)
        return pd_wire_read_output_block(block, &result->output, err);
    if (block->type == PD_BLOCK_SHARPNESS)
        return pd_wire_read_sharpness_block(block, result, err);
    if (block->type == PD_BLOCK_MOTION)
        return pd_wire_read_motion_block(block, &result->motion, err);
    if (block->type == PD_BLOCK_CALIBRATION)
        return pd_wire_read_calibration_block(block, result, err);
    if (block->type == PD_BLOCK_AGE)
        return pd_wire_read_age_block(block, result, err);
    if (block->type == PD_BLOCK_CHANNELS)
        return pd_wire_read_channels_block(block, result, err);
    if (block->type == PD_BLOCK_DITHER)
        return pd_wire_read_modes_block(block, &result->dither, "the dither", err);
    if (block->type == PD_BLOCK_REGISTRATION) {
        PD_TRY(pd_wire_check_block_size(block, REGISTRATION_BYTES, "the registration", err));
        pd_wire_load(block->payload, registration_fields, result);
        result->has_registration = 1;
    }
    return PD_OK;
}

const struct pd_wire_format pd_wire_coefficients = {
    "coefficient",           216, check_coefficients, store_coefficients, put_coefficients, take_coefficients,
    read_coefficients_block,
};

#define IMAGE_PIXEL_TYPE_OFFSET 130
#define IMAGE_CHANNEL_COUNT_OFFSET 131 /* 0 for two */
static const struct pd_wire_field image_fields[] = {
    PD_WIRE_FIELD(120, struct pd_image_message, image.width_px),
    PD_WIRE_FIELD(124, struct pd_image_message, image.height_px),
    PD_WIRE_FIELD(128, struct pd_image_message, kind),
    { 0 },
};

static enum pd_status check_image(const struct pd_message *message, struct pd_error *err)
{
    return pd_wire_check_plane(&message->image.image, err);
}

static void store_image(const struct pd_message *message, uint8_t *header)
{
    pd_wire_store(header, stamp_fields, &message->image.stamp);
    pd_wire_store(header, image_fields, &message->image);
    header[IMAGE_PIXEL_TYPE_OFFSET] = (uint8_t)message->image.image.type;
    header[IMAGE_CHANNEL_COUNT_OFFSET] = message->image.channel_count == PD_CHANNELS ? 0 : message->image.channel_count;
}

static void put_image(const struct pd_message *message, struct pd_wire_writer *writer)
{
    const struct pd_frame *image = &message->image.image;
    pd_wire_put(writer, image->pixels, pd_wire_plane_bytes(image), PD_PIXEL_ALIGNMENT);
}

static enum pd_status take_image(struct pd_message *message, struct pd_wire_reader *reader, struct pd_error *err)
{
    pd_wire_load(reader->bytes, stamp_fields, &message->image.stamp);
    pd_wire_load(reader->bytes, image_fields, &message->image);
    message->image.image.type = reader->bytes[IMAGE_PIXEL_TYPE_OFFSET];
    const uint8_t channel_count = reader->bytes[IMAGE_CHANNEL_COUNT_OFFSET];
    message->image.channel_count = channel_count ? channel_count : PD_CHANNELS;
    return pd_wire_take_plane(reader, &message->image.image, err);
}

const struct pd_wire_format pd_wire_image = { "image", 192, check_image, store_image, put_image, take_image, NULL };

#define COUNTER_COUNT_OFFSET 64
#define BEAT(offset, member) PD_WIRE_FIELD(offset, struct pd_heartbeat_message, member)
static const struct pd_wire_field heartbeat_fields[] = {
    BEAT(16, run_id),
    BEAT(24, publication_ns),
    BEAT(32, started_ns),
    BEAT(40, last_receipt_ns),
    BEAT(48, config_generation),
    BEAT(52, interval_ms),
    BEAT(56, state),
    BEAT(57, lock),
    BEAT(58, clock),
    BEAT(59, images_wanted),
    BEAT(60, image_rate_hz),
    BEAT(68, previews_wanted),
    BEAT(72, preview_rate_hz),
    BEAT(80, backend),
    { 0 },
};

static enum pd_status check_heartbeat(const struct pd_message *message, struct pd_error *err)
{
    PD_TRY(pd_wire_check_finite(&message->heartbeat.image_rate_hz, 1, "the image rate", err));
    PD_TRY(pd_wire_check_finite(&message->heartbeat.preview_rate_hz, 1, "the preview rate", err));
    return check_backend(message->heartbeat.backend, err);
}

static void store_heartbeat(const struct pd_message *message, uint8_t *header)
{
    const uint32_t count = PD_KNOWN_COUNTERS;
    pd_wire_store(header, heartbeat_fields, &message->heartbeat);
    memcpy(header + COUNTER_COUNT_OFFSET, &count, sizeof count);
}

static void put_heartbeat(const struct pd_message *message, struct pd_wire_writer *writer)
{
    pd_wire_put(writer, message->heartbeat.counters, PD_KNOWN_COUNTERS * sizeof(uint64_t), 1);
}

static enum pd_status take_heartbeat(struct pd_message *message, struct pd_wire_reader *reader, struct pd_error *err)
{
    uint32_t count;
    const uint8_t *body;
    pd_wire_load(reader->bytes, heartbeat_fields, &message->heartbeat);
    memcpy(&count, reader->bytes + COUNTER_COUNT_OFFSET, sizeof count);
    PD_TRY(pd_wire_take(reader, count * sizeof(uint64_t), 1, "the list of counters", &body, err));
    memcpy(message->heartbeat.counters, body, (count < PD_MAX_COUNTERS ? count : PD_MAX_COUNTERS) * sizeof(uint64_t));
    return PD_OK;
}

const struct pd_wire_format pd_wire_heartbeat = {
    "heartbeat", 96, check_heartbeat, store_heartbeat, put_heartbeat, take_heartbeat, NULL,
};
