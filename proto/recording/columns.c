/* The table of a recording's columns, and the packing of each into a row. */
#include "proto/recording/columns.h"

#include <string.h>

#include "proto/fits/cards.h"

static const struct pd_cell_type logical = { 'L', 1, NULL }, u8 = { 'B', 1, NULL }, u16 = { 'I', 2, "32768" },
                                 i32 = { 'J', 4, NULL }, u32 = { 'J', 4, "2147483648" }, i64 = { 'K', 8, NULL },
                                 u64 = { 'K', 8, "9223372036854775808" }, f32 = { 'E', 4, NULL };

_Static_assert(sizeof(enum pd_motion_status) == 4, "MOTION_STATUS is copied as four bytes");

#define AT(field) .offset = offsetof(struct pd_recorded_pair, field)
#define RESULT(field) AT(result.field)
#define STAMP(field) AT(result.stamp.field)
#define EXPOSURES(field) PD_COLUMN_CHANNELS, STAMP(exposures[0].field), .stride = sizeof(struct pd_exposure)
#define FRAME(channel)                                                                                                 \
    {                                                                                                                  \
        "FRAME" #channel, "count", .shape = PD_COLUMN_FRAME + (channel), .is_required = true                           \
    }
_Static_assert(PD_MAX_CHANNELS == 32, "each channel has a column");

/* A column keeps its name and type for good. New ones may go anywhere, and read as zero from an older file. */
const struct pd_column pd_columns[] = {
    { "SEQUENCE", NULL, &i64, STAMP(sequence), .is_required = true },
    { "TAG", NULL, &u64, STAMP(tag) },
    { "UTC_NS", "ns", &i64, AT(utc_ns) },
    { "RECEIPT_NS", "ns", &i64, STAMP(receipt_ns) },
    { "PUBLICATION_NS", "ns", &i64, STAMP(publication_ns) },
    { "CLOCK", NULL, &u8, STAMP(clock) },
    { "WAITED_US", "us", &u32, STAMP(waited_us) },
    { "SKIPPED", NULL, &u64, RESULT(skipped) },
    { "DROPPED", NULL, &u64, RESULT(dropped) },

    { "COUNTER", NULL, &u64, EXPOSURES(counter) },
    { "EXPOSURE_START_NS", "ns", &i64, EXPOSURES(start_ns) },
    { "EXPOSURE_DURATION_NS", "ns", &i64, EXPOSURES(duration_ns) },
    { "EXPOSURE_CLOCK", NULL, &u8, STAMP(exposure_clock) },
    { "REPLAYED", NULL, &logical, STAMP(replayed) },
    { "SETTLING", NULL, &logical, AT(settling) },
    { "MOTION_EPOCH", NULL, &u32, AT(motion_epoch) },
    { "COADDED", NULL, &u32, AT(coadded) },

    { "COLD", NULL, &logical, AT(cold) },
    { "NEW_REFERENCE", NULL, &logical, AT(new_reference) },
    { "REFUSAL", NULL, &u32, AT(refusal) },
    { "CUT", NULL, &i32, AT(cut) },
    { "ANCHOR_AGE", NULL, &i32, AT(anchor_age) },
    { "JUST_SKIPPED", NULL, &i32, AT(just_skipped) },
    { "MIRROR_CHANGE_NM", "nm", &f32, PD_COLUMN_MODES, AT(mirror_change_nm) },
    { "FOLLOWS_GAP", NULL, &logical, AT(follows_gap), .is_of_history = true },

    { "VALID", NULL, &logical, STAMP(valid), .is_required = true },
    { "FLAGS", NULL, &u32, STAMP(flags) },
    { "LOCK", NULL, &u8, RESULT(lock) },
    { "COEFFICIENTS_NM", "nm", &f32, PD_COLUMN_MODES, RESULT(coefficients.nm), .is_required = true },
    { "SIGMA_NM", "nm", &f32, PD_COLUMN_MODES, RESULT(sigma_nm), .is_required = true },
    { "PROVISIONAL_NM", "nm", &f32, PD_COLUMN_MODES, RESULT(provisional.nm) },
    { "DITHER_NM", "nm", &f32, PD_COLUMN_MODES, RESULT(dither.nm), .is_of_history = true },
    { "HAS_TIP_TILT", NULL, &logical, RESULT(has_tip_tilt) },
    { "MISFIT", NULL, &f32, RESULT(misfit) },
    { "ITERATIONS", NULL, &u32, RESULT(iterations) },
    { "FLUX_COUNTS", "count", &f32, PD_COLUMN_CHANNELS, RESULT(flux_counts) },
    { "SATURATED_PX", "pixel", &u32, PD_COLUMN_CHANNELS, RESULT(saturated_px) },
    { "BAD_PX", "pixel", &u32, PD_COLUMN_CHANNELS, RESULT(bad_px) },
    { "COSMIC_PX", "pixel", &u32, PD_COLUMN_CHANNELS, RESULT(cosmic_px) },
    { "SHIFT_X_PX", "pixel", &f32, RESULT(shift_x_px) },
    { "SHIFT_Y_PX", "pixel", &f32, RESULT(shift_y_px) },
    { "GAIN", NULL, &f32, RESULT(gain) },
    { "STREHL", NULL, &f32, RESULT(strehl) },
    { "HALO_SHARE", NULL, &f32, RESULT(halo_share) },
    { "HAS_SHARPNESS", NULL, &logical, RESULT(has_sharpness) },
    { "SHARPNESS", NULL, &f32, RESULT(sharpness) },
    { "MOTION_STATUS", NULL, &i32, RESULT(motion.status) },
    { "MOTION_REFERENCE", NULL, &u32, RESULT(motion.reference) },
    { "MOTION_X_PX", "pixel", &f32, RESULT(motion.x_px) },
    { "MOTION_Y_PX", "pixel", &f32, RESULT(motion.y_px) },
    { "MOTION_Z2_NM", "nm", &f32, RESULT(motion.z2_nm) },
    { "MOTION_Z3_NM", "nm", &f32, RESULT(motion.z3_nm) },
    { "MOTION_QUALITY", NULL, &f32, RESULT(motion.quality) },
    { "TAIL_RMS_NM", "nm", &f32, RESULT(tail_rms_nm) },
    { "CALIBRATION", NULL, &f32, PD_COLUMN_SLOW, RESULT(calibration.values) },
    { "CALIBRATION_SIGMA", NULL, &f32, PD_COLUMN_SLOW, RESULT(calibration.sigmas) },
    { "CALIBRATION_DIFFERING", NULL, &u32, RESULT(calibration.differing) },
    { "OUTPUT_COUNT", NULL, &u32, RESULT(output.count) },
    { "OUTPUT", NULL, &f32, .shape = PD_COLUMN_OUTPUT },

    /* clang-format off */
    FRAME(0), FRAME(1), FRAME(2), FRAME(3), FRAME(4), FRAME(5), FRAME(6), FRAME(7),
    FRAME(8), FRAME(9), FRAME(10), FRAME(11), FRAME(12), FRAME(13), FRAME(14), FRAME(15),
    FRAME(16), FRAME(17), FRAME(18), FRAME(19), FRAME(20), FRAME(21), FRAME(22), FRAME(23),
    FRAME(24), FRAME(25), FRAME(26), FRAME(27), FRAME(28), FRAME(29), FRAME(30), FRAME(31),
    /* clang-format on */
};
const int pd_column_count = sizeof pd_columns / sizeof *pd_columns;
_Static_assert(sizeof pd_columns / sizeof *pd_columns <= PD_MAX_COLUMNS, "raise PD_MAX_COLUMNS");

const struct pd_cell_type *pd_cell_type_of_pixels(enum pd_pixel_type type)
{
    return type == PD_PIXEL_U8 ? &u8 : type == PD_PIXEL_U16 ? &u16 : type == PD_PIXEL_F32 ? &f32 : NULL;
}

bool pd_column_is_in(const struct pd_column *column, const struct pd_recording_head *head)
{
    return (int)column->shape < PD_COLUMN_FRAME + head->channel_count &&
           (head->history_count || !column->is_of_history);
}

struct pd_cell pd_column_cell(const struct pd_column *column, const struct pd_recording_head *head,
                              const struct pd_pair *pair)
{
    if (!pd_column_is_in(column, head))
        return (struct pd_cell){ &u8, 0 };
    if (column->shape >= PD_COLUMN_FRAME) {
        const struct pd_frame *frame = &pair->frames[column->shape - PD_COLUMN_FRAME];
        return (struct pd_cell){ pd_cell_type_of_pixels(frame->type),
                                 (size_t)frame->width_px * (size_t)frame->height_px };
    }
    const int counts[] = { [PD_COLUMN_SCALAR] = 1,
                           [PD_COLUMN_CHANNELS] = head->channel_count,
                           [PD_COLUMN_MODES] = head->mode_count,
                           [PD_COLUMN_SLOW] = PD_SLOW_COUNT,
                           [PD_COLUMN_OUTPUT] = head->output_count };
    return (struct pd_cell){ column->type, (size_t)counts[column->shape] };
}

static const char *values_of(const struct pd_column *column, const struct pd_recorded_pair *pair)
{
    if (column->shape >= PD_COLUMN_FRAME)
        return pair->pair.frames[column->shape - PD_COLUMN_FRAME].pixels;
    return column->shape == PD_COLUMN_OUTPUT ? pair->result.output.values : (const char *)pair + column->offset;
}

void pd_column_pack(const struct pd_column *column, struct pd_cell cell, const struct pd_recorded_pair *pair,
                    char *stored)
{
    const char *values = values_of(column, pair);
    const size_t bytes = cell.type->bytes, run = column->stride ? 1 : cell.count;
    if (column->shape == PD_COLUMN_OUTPUT && pair->result.output.count != cell.count)
        memset(stored, 0, cell.count * bytes);
    else if (cell.type == &logical)
        *stored = *values ? 'T' : 'F';
    else
        for (size_t i = 0; i < cell.count; i += run)
            pd_fits_pack(stored + i * bytes, values + i * column->stride, run, bytes, cell.type->zero);
}

void pd_column_unpack(const struct pd_column *column, struct pd_cell cell, const char *stored,
                      struct pd_recorded_pair *pair)
{
    char *values = (char *)values_of(column, pair);
    const size_t bytes = cell.type->bytes, run = column->stride ? 1 : cell.count;
    if (cell.type == &logical)
        *values = (char)(*stored == 'T');
    else
        for (size_t i = 0; i < cell.count; i += run)
            pd_fits_unpack(values + i * column->stride, stored + i * bytes, run, bytes, cell.type->zero);
}
