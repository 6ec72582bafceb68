/* What a recording holds. docs/recording.md has the format; writer.h and reader.h handle files. */
#ifndef PD_PROTO_RECORDING_RECORDING_H
#define PD_PROTO_RECORDING_RECORDING_H

#include <stdbool.h>

#include "phasediv/message.h"

#define PD_RECORDING_FORMAT "phasediv recording"
#define PD_RECORDING_VERSION 2 /* that of two channels is 1, which has no NCHANNEL */

#define PD_RECORDING_MAX_CONFIG_BYTES (2 << 20) /* a config of the largest size may grow on its way to UTF-8 */
#define PD_RECORDING_MAX_FILES 128
#define PD_RECORDING_MAX_STATE_BYTES (64 << 20)
#define PD_RECORDING_MAX_ROW_BYTES ((1 << 30) + (1 << 20))

/* The values that a config took from a FITS file. */
struct pd_recorded_file {
    char key[72]; /* as messages name it, such as "channels[0].dark_file" */
    int width_px, height_px, plane_count;
    int first_plane, stored_plane_count; /* where those lay in the file, from 0, and how many it had */
    const float *values;                 /* for the writer; a reader has pd_recording_read_file */
};

static inline size_t pd_recorded_file_value_count(const struct pd_recorded_file *file)
{
    return (size_t)file->width_px * (size_t)file->height_px * (size_t)file->plane_count;
}

/* What all the pairs of one file share. */
struct pd_recording_head {
    uint64_t run_id;
    uint32_t generation;
    char backend[PD_BACKEND_NAME_BYTES];
    char cause[16]; /* "started", "saved" or "lost" */
    int64_t first_utc_ns;
    double wavelength_nm;
    enum pd_basis basis;
    int mode_count, output_count; /* the modes start at PD_FIRST_MODE */
    int channel_count;            /* the frames in a row */
    int history_count;            /* where the mirror is the diversity, the rows in one fit; otherwise 0 */

    const char *config_text; /* UTF-8 */
    size_t config_bytes;
    struct pd_recorded_file files[PD_RECORDING_MAX_FILES];
    int file_count;
    bool has_reference; /* a measured one */
    float reference_nm[PD_MAX_MODE];
};

/* What the sensor was given, and what was published. */
struct pd_recorded_pair {
    struct pd_pair pair;
    int64_t utc_ns; /* of the receipt */

    /* Those of the sender's notes that the result does not repeat. */
    uint8_t settling;
    uint32_t motion_epoch, coadded;

    /* As in struct pd_request. */
    uint8_t cold, new_reference;
    uint32_t refusal;
    int32_t cut, anchor_age, just_skipped;
    float mirror_change_nm[PD_MAX_MODE];
    uint8_t follows_gap; /* so that the frames before it were forgotten */

    struct pd_coefficients_message result; /* but for its labels and output.takes_motion, which the config gives */

    /* The sensor's state before this pair, if it does not follow from the last pair in the file. It may be empty. */
    bool starts_segment;
    const void *state;
    size_t state_bytes;
};

static inline size_t pd_frame_bytes(const struct pd_frame *frame)
{
    return (size_t)frame->width_px * (size_t)frame->height_px * pd_pixel_bytes(frame->type);
}

#endif
