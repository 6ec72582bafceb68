/* The blocks of a coefficient message that hold further figures: sharpness, motion, calibration, age and channels. */
#include <string.h>

#include "proto/wire/wire.h"

#define MOTION_BYTES 28
_Static_assert(sizeof(enum pd_motion_status) == sizeof(uint32_t), "the status is copied to the wire as it stands");

#define MOTION(offset, member) PD_WIRE_FIELD(offset, struct pd_motion, member)
static const struct pd_wire_field motion_fields[] = {
    MOTION(0, status), MOTION(4, reference), MOTION(8, x_px),     MOTION(12, y_px),
    MOTION(16, z2_nm), MOTION(20, z3_nm),    MOTION(24, quality), { 0 },
};

#define CALIBRATION_BYTES 120
_Static_assert(PD_SLOW_COUNT == 14, "further slow parameters go after the block's present end");

#define RESULT(offset, member) PD_WIRE_FIELD(offset, struct pd_coefficients_message, member)
static const struct pd_wire_field calibration_fields[] = {
    RESULT(0, tail_rms_nm),
    RESULT(4, calibration.differing),
    RESULT(8, calibration.values),
    RESULT(64, calibration.sigmas),
    { 0 },
};

#define AGE_BYTES 8
static const struct pd_wire_field age_fields[] = { RESULT(0, readout_us), RESULT(4, grace_us), { 0 } };

/* The header has the first two channels, and the block a row for each further one. */
#define CHANNELS_PREFIX_BYTES 8
struct channel_row {
    struct pd_exposure exposure;
    float flux_counts;
    uint32_t saturated_px, bad_px, cosmic_px;
    float registration[3];
    uint32_t unused;
};
_Static_assert(sizeof(struct channel_row) == 56, "a row is copied to the wire as it stands");

static size_t channels_block_bytes(uint32_t count)
{
    return CHANNELS_PREFIX_BYTES + (count > PD_CHANNELS ? count - PD_CHANNELS : 0) * sizeof(struct channel_row);
}

static void put_channels_block(struct pd_wire_writer *writer, const struct pd_coefficients_message *result)
{
    const uint32_t prefix[CHANNELS_PREFIX_BYTES / sizeof(uint32_t)] = { result->channel_count };
    pd_wire_begin_block(writer, PD_BLOCK_CHANNELS, channels_block_bytes(result->channel_count));
    pd_wire_put(writer, prefix, sizeof prefix, 1);
    for (int c = PD_CHANNELS; c < result->channel_count; c++) {
        struct channel_row row = { .exposure = result->stamp.exposures[c],
                                   .flux_counts = result->flux_counts[c],
                                   .saturated_px = result->saturated_px[c],
                                   .bad_px = result->bad_px[c],
                                   .cosmic_px = result->cosmic_px[c] };
        memcpy(row.registration, &result->later_registrations[c - PD_CHANNELS], sizeof row.registration);
        pd_wire_put(writer, &row, sizeof row, 1);
    }
}

enum pd_status pd_wire_read_channels_block(const struct pd_wire_block *block, struct pd_coefficients_message *result,
                                           struct pd_error *err)
{
    static const char what[] = "the list of channels";
    uint32_t count;
    PD_TRY(pd_wire_check_block_size(block, CHANNELS_PREFIX_BYTES, what, err));
    memcpy(&count, block->payload, sizeof count);
    if (count < 1 || count > PD_MAX_CHANNELS)
        return pd_fail(err, PD_ERR_INPUT, "%u channels; expected 1 to %d", count, PD_MAX_CHANNELS);
    PD_TRY(pd_wire_check_block_size(block, channels_block_bytes(count), what, err));
    result->channel_count = (uint8_t)count;
    for (uint32_t c = PD_CHANNELS; c < count; c++) {
        struct channel_row row;
        memcpy(&row, block->payload + channels_block_bytes(c), sizeof row);
        result->stamp.exposures[c] = row.exposure;
        result->flux_counts[c] = row.flux_counts;
        result->saturated_px[c] = row.saturated_px;
        result->bad_px[c] = row.bad_px;
        result->cosmic_px[c] = row.cosmic_px;
        memcpy(&result->later_registrations[c - PD_CHANNELS], row.registration, sizeof row.registration);
    }
    return PD_OK;
}

enum pd_status pd_wire_check_figures(const struct pd_coefficients_message *result, struct pd_error *err)
{
    if (result->channel_count > PD_MAX_CHANNELS)
        return pd_fail(err, PD_ERR_INPUT, "%d channels; expected 1 to %d", result->channel_count, PD_MAX_CHANNELS);
    PD_TRY(pd_wire_check_finite(result->flux_counts, result->channel_count, "the flux", err));
    for (int c = PD_CHANNELS; c < result->channel_count; c++)
        PD_TRY(pd_wire_check_finite(&result->later_registrations[c - PD_CHANNELS], 3, "the registration", err));
    const struct pd_motion *motion = &result->motion;
    const float figures[] = { result->sharpness, motion->x_px,  motion->y_px,
                              motion->z2_nm,     motion->z3_nm, motion->quality };
    PD_TRY(pd_wire_check_finite(&result->tail_rms_nm, 1, "the tail's RMS", err));
    PD_TRY(pd_wire_check_finite(result->calibration.values, PD_SLOW_COUNT, "the calibration", err));
    PD_TRY(pd_wire_check_finite(result->calibration.sigmas, PD_SLOW_COUNT, "the calibration's error bars", err));
    return pd_wire_check_finite(figures, sizeof figures / sizeof *figures, "the sharpness or the image motion", err);
}

void pd_wire_put_figure_blocks(struct pd_wire_writer *writer, const struct pd_coefficients_message *result)
{
    if (result->has_sharpness)
        pd_wire_put_block(writer, PD_BLOCK_SHARPNESS, &result->sharpness, sizeof result->sharpness);
    if (result->motion.status != PD_MOTION_OFF) {
        uint8_t payload[MOTION_BYTES];
        pd_wire_store(payload, motion_fields, &result->motion);
        pd_wire_put_block(writer, PD_BLOCK_MOTION, payload, sizeof payload);
    }
    if (pd_calibration_is_fitted(&result->calibration)) {
        uint8_t payload[CALIBRATION_BYTES];
        pd_wire_store(payload, calibration_fields, result);
        pd_wire_put_block(writer, PD_BLOCK_CALIBRATION, payload, sizeof payload);
    }
    if (result->readout_us || result->grace_us) {
        uint8_t payload[AGE_BYTES];
        pd_wire_store(payload, age_fields, result);
        pd_wire_put_block(writer, PD_BLOCK_AGE, payload, sizeof payload);
    }
    if (result->channel_count && result->channel_count != PD_CHANNELS)
        put_channels_block(writer, result);
}

enum pd_status pd_wire_read_sharpness_block(const struct pd_wire_block *block, struct pd_coefficients_message *result,
                                            struct pd_error *err)
{
    PD_TRY(pd_wire_check_block_size(block, sizeof result->sharpness, "the sharpness", err));
    memcpy(&result->sharpness, block->payload, sizeof result->sharpness);
    result->has_sharpness = 1;
    return PD_OK;
}

enum pd_status pd_wire_read_motion_block(const struct pd_wire_block *block, struct pd_motion *motion,
                                         struct pd_error *err)
{
    PD_TRY(pd_wire_check_block_size(block, MOTION_BYTES, "the image motion", err));
    pd_wire_load(block->payload, motion_fields, motion);
    return PD_OK;
}

enum pd_status pd_wire_read_calibration_block(const struct pd_wire_block *block, struct pd_coefficients_message *result,
                                              struct pd_error *err)
{
    PD_TRY(pd_wire_check_block_size(block, CALIBRATION_BYTES, "the calibration", err));
    pd_wire_load(block->payload, calibration_fields, result);
    return PD_OK;
}

enum pd_status pd_wire_read_age_block(const struct pd_wire_block *block, struct pd_coefficients_message *result,
                                      struct pd_error *err)
{
    PD_TRY(pd_wire_check_block_size(block, AGE_BYTES, "the age", err));
    pd_wire_load(block->payload, age_fields, result);
    return PD_OK;
}
