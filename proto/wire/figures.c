/* The blocks of a coefficient message that hold further figures: sharpness, image motion, calibration and age. */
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

enum pd_status pd_wire_check_figures(const struct pd_coefficients_message *result, struct pd_error *err)
{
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
