/* The messages that cameras, phasedivd and control loops exchange, and their bytes. docs/protocol.md has the layout.
 *
 * Nothing here allocates or knows the transport. Zero a struct before filling it: later versions take new fields out
 * of `reserved`, and zero there keeps today's behaviour. */
#ifndef PHASEDIV_MESSAGE_H
#define PHASEDIV_MESSAGE_H

#include "phasediv/error.h"
#include "phasediv/types.h"

#ifdef __cplusplus
extern "C" {
#endif

#define PD_PROTOCOL_VERSION 1
#define PD_TOPIC_BYTES 6      /* the start of a message, which gives its type to a subscription filter */
#define PD_PIXEL_ALIGNMENT 64 /* each plane of pixels starts at a multiple of this within its message */
#define PD_MAX_PLANE_PX 16384 /* the longest side of a plane in a message */
#define PD_BACKEND_NAME_BYTES 16
#define PD_LABEL_NAME_BYTES 60
#define PD_MAX_OUTPUTS 4096

enum pd_message_type {
    PD_MESSAGE_FRAMES = 1,
    PD_MESSAGE_COEFFICIENTS = 2,
    PD_MESSAGE_IMAGE = 3,
    PD_MESSAGE_HEARTBEAT = 4,
};

enum pd_clock { PD_CLOCK_UNKNOWN = 0, PD_CLOCK_MONOTONIC = 1, PD_CLOCK_REALTIME = 2, PD_CLOCK_TAI = 3 };
enum pd_basis {
    PD_BASIS_NOLL = 1,
    PD_BASIS_FILE = 2, /* modes 2 and 3 are Noll's tip and tilt, and those from 4 on are planes of the daemon's file */
    PD_BASIS_SEGMENTS = 3, /* likewise, with those of its segments; see struct pd_segment_image */
    PD_BASIS_COMMANDS = 4, /* likewise, with its mirror's actuators, in their commands and not in nm */
    PD_KNOWN_BASES
};

/* NULL for one that this version does not know. */
static inline const char *pd_basis_name(int basis)
{
    static const char *const names[PD_KNOWN_BASES] = { NULL, "noll", "file", "segments", "commands" };
    return basis > 0 && basis < PD_KNOWN_BASES ? names[basis] : NULL;
}

enum pd_image_kind {
    PD_IMAGE_RESTORED = 1,
    PD_IMAGE_PREVIEW = 2,
    PD_IMAGE_CHANNEL_0 = 3, /* a frame as the sensor was given it */
    PD_IMAGE_CHANNEL_1 = 4,
    PD_IMAGE_RESIDUAL =
        5, /* what a refused fit left, over the noise. A point's has one channel's rows after another's */
    PD_IMAGE_CHANNEL_2 = 34, /* and so on, to the last channel */
};

static inline int pd_image_kind_of_channel(int channel)
{
    return channel < PD_CHANNELS ? PD_IMAGE_CHANNEL_0 + channel : PD_IMAGE_CHANNEL_2 + channel - PD_CHANNELS;
}

struct pd_exposure {
    uint64_t counter; /* the camera's, rising by one a frame */
    int64_t start_ns, duration_ns;
};

/* Values of the modes first_mode, first_mode + 1, ... */
struct pd_modes {
    uint16_t basis; /* of enum pd_basis */
    uint16_t first_mode, count;
    float nm[PD_MAX_MODE];
};

/* What a sender says about its frames. All of it is optional. */
struct pd_frame_notes {
    uint64_t tag;           /* echoed in the result */
    uint8_t exposure_clock; /* of enum pd_clock */
    uint8_t settling;       /* 1: the mirror was still moving */
    uint8_t replayed;       /* 1: not from a live camera */
    struct pd_exposure exposures[PD_MAX_CHANNELS];
    struct pd_modes mirror_change; /* the change of wavefront since the last message; none if its count is 0 */
    /* A change to any value but 0 asks for a new reference of image motion. Keep sending that value, so that the
     * request outlives a skipped pair. */
    uint32_t motion_epoch;
    uint32_t coadded; /* each frame is already the mean of this many exposures; 0 is 1 */
    uint64_t reserved[16];
};

/* frames[i], with notes.exposures[i], is from channel first_channel + i. All have one pixel type. */
struct pd_frames_message {
    uint8_t channel_count, first_channel;
    struct pd_frame frames[PD_MAX_CHANNELS];
    struct pd_frame_notes notes;
    /* The camera's calls set these two. Each is 0 if unknown. */
    int64_t sent_ns;    /* the sender's CLOCK_MONOTONIC */
    uint64_t sender_id; /* random, and new each time the sender starts */
};

/* Which pair a result is for, and whether it may be used. */
struct pd_stamp {
    uint64_t run_id;   /* changes when the daemon restarts */
    uint64_t sequence; /* of results, from 1 */
    uint64_t tag;
    int64_t receipt_ns, publication_ns;
    uint32_t config_generation;
    uint32_t flags; /* of enum pd_flag */
    uint8_t valid, replayed;
    uint8_t clock, exposure_clock;                 /* of enum pd_clock */
    uint32_t waited_us;                            /* by the pair before its receipt, as the budget counts it */
    struct pd_exposure exposures[PD_MAX_CHANNELS]; /* an image has only the first two */
};

/* Tells which data the daemon was given. The name is empty where there is none. */
struct pd_label {
    uint32_t checksum;              /* CRC-32 of the values */
    char name[PD_LABEL_NAME_BYTES]; /* a file's, without its folder, and cut to fit */
};

/* matrix x (coefficients - reference), or without a matrix the difference, for the same modes. */
struct pd_output {
    uint32_t count; /* 0: the daemon's config asks for none, or for a tip and tilt that image motion did not give */
    uint8_t takes_motion; /* 1: its tip and tilt are those of the image motion */
    struct pd_label reference, matrix;
    const void
        *values; /* borrowed floats; zeros when invalid. A subscriber's are aligned, as decoded ones may not be */
};

struct pd_coefficients_message {
    struct pd_stamp stamp;
    uint64_t skipped, dropped; /* since the daemon started: pairs overtaken by newer ones, and messages refused */
    uint8_t lock;              /* of enum pd_lock */
    uint8_t has_tip_tilt;      /* 0 for a scene: Z2 and Z3 are then zero */
    uint32_t iterations;
    float misfit;
    double wavelength_nm;
    float flux_counts[PD_MAX_CHANNELS];
    uint32_t saturated_px[PD_MAX_CHANNELS];
    char backend[PD_BACKEND_NAME_BYTES];
    struct pd_modes coefficients; /* zeros when invalid */
    float sigma_nm[PD_MAX_MODE];  /* for the same modes */
    uint8_t has_registration;
    float shift_x_px, shift_y_px, gain; /* of channel 1 against channel 0 */
    struct pd_modes provisional;        /* the best state of an invalid result that was fitted; else its count is 0 */
    uint32_t bad_px[PD_MAX_CHANNELS], cosmic_px[PD_MAX_CHANNELS];
    float strehl, halo_share;   /* of a point source; otherwise 0 */
    struct pd_label basis_file; /* under any basis but Noll's */
    struct pd_output output;
    uint8_t has_sharpness;
    float sharpness;         /* of channel 0 */
    struct pd_motion motion; /* valid by its own status, whatever the stamp says */
    float tail_rms_nm;       /* of the wavefront that was fitted beyond the reported modes */
    struct pd_calibration calibration;
    uint32_t readout_us; /* from the exposure's end to the start of stamp.waited_us; 0 if that is unknown */
    uint32_t grace_us; /* the part of the age that is this bench's own pace: its readout, and the cpu backend's work */
    uint8_t channel_count; /* of exposures, fluxes and counts of pixels; in a message to encode, 0 is 2 */
    /* Where the mirror is the diversity and has stood too still: a change of wavefront to add to the loop's next step,
     * and to announce with it, whether or not the result is valid. Otherwise its count is 0. */
    struct pd_modes dither;
    struct {
        float shift_x_px, shift_y_px, gain;
    } later_registrations[PD_MAX_CHANNELS - PD_CHANNELS]; /* of channels 2 and up against channel 0 */
    uint64_t reserved[16];
};

/* How old a result's light was at its publication: from the exposure's end, or else from the sending. */
static inline int64_t pd_age_at_publication_ns(const struct pd_coefficients_message *result)
{
    const struct pd_stamp *stamp = &result->stamp;
    const uint64_t taken_ns = (uint64_t)stamp->publication_ns - (uint64_t)stamp->receipt_ns;
    return (stamp->receipt_ns > 0 && taken_ns < INT64_MAX / 4 ? (int64_t)taken_ns : 0) +
           1000 * ((int64_t)stamp->waited_us + result->readout_us);
}

static inline int pd_calibration_is_fitted(const struct pd_calibration *calibration)
{
    return calibration->sigmas[PD_SLOW_SAMPLING] > 0;
}

struct pd_image_message {
    struct pd_stamp stamp; /* that of the pair's coefficients, but for publication_ns */
    uint16_t kind;         /* of enum pd_image_kind */
    struct pd_frame image;
    uint8_t channel_count; /* the frames in its pair; in a message to encode, 0 is 2 */
    uint64_t reserved[16];
};

enum pd_daemon_state {
    PD_STATE_NO_FRAMES = 1, /* no pair in the last second */
    PD_STATE_RUNNING = 2,
    PD_STATE_BUSY = 3, /* in the middle of a long solve */
    PD_STATE_STOPPING = 4,
    PD_STATE_PAUSED = 5, /* by an operator */
};

/* Totals since the daemon started. Each message received ends as published, skipped, merged, or one of the drops. */
enum pd_counter {
    PD_COUNT_RECEIVED = 0,
    PD_COUNT_PUBLISHED = 1,
    PD_COUNT_SKIPPED = 2,
    PD_COUNT_DROPPED_SHORT = 3,
    PD_COUNT_DROPPED_OVERSIZE = 4,
    PD_COUNT_DROPPED_MULTIPART = 5,
    PD_COUNT_DROPPED_VERSION = 6,
    PD_COUNT_DROPPED_MALFORMED = 7,
    PD_COUNT_DROPPED_UNSUPPORTED = 8,
    PD_COUNT_DROPPED_FRAME_SIZE = 9,
    PD_COUNT_MISSED = 10, /* gaps in channel 0's counter */
    PD_COUNT_INVALID = 11,
    PD_COUNT_LATE = 12,
    PD_COUNT_IMAGES = 13,
    PD_COUNT_DISCONNECTS = 14, /* of senders */
    PD_COUNT_PREVIEWS = 15,
    PD_COUNT_MERGED = 16, /* into a pair that another message stands for */
    PD_COUNT_DROPPED_UNPAIRED = 17,
    PD_COUNT_DROPPED_PAUSED = 18,
    PD_COUNT_DROPPED_REPLAYED = 19,
    PD_COUNT_RECORDED = 20,         /* pairs written to disk */
    PD_COUNT_UNRECORDED = 21,       /* pairs that were to be, and were not */
    PD_COUNT_DROPPED_REPEATED = 22, /* frames that are no newer than their camera's last */
    PD_COUNT_REFUSED_CLIENTS = 23,  /* connections that were refused or cut at a limit */
    PD_KNOWN_COUNTERS
};
#define PD_MAX_COUNTERS 64

struct pd_heartbeat_message {
    uint64_t run_id;
    int64_t publication_ns, started_ns;
    int64_t last_receipt_ns; /* of the last pair that was taken up; 0 before the first */
    uint32_t config_generation;
    uint32_t interval_ms;
    uint8_t state; /* of enum pd_daemon_state */
    uint8_t lock;  /* of the last result */
    uint8_t clock;
    uint8_t images_wanted; /* 1 while someone subscribes to images */
    float image_rate_hz;
    char backend[PD_BACKEND_NAME_BYTES];
    uint64_t counters[PD_MAX_COUNTERS]; /* by enum pd_counter */
    uint8_t previews_wanted;
    float preview_rate_hz;
    uint64_t reserved[32];
};

struct pd_message {
    enum pd_message_type type;
    union {
        struct pd_frames_message frames;
        struct pd_coefficients_message coefficients;
        struct pd_image_message image;
        struct pd_heartbeat_message heartbeat;
    };
};

/* The length of the encoded message. Fails with PD_ERR_INPUT for values that no message may carry. */
enum pd_status pd_message_measure(const struct pd_message *message, size_t *size, struct pd_error *err);

/* Writes *size bytes. A plane whose `pixels` is NULL is left as it is in `bytes`, for pixels written in place. */
enum pd_status pd_message_encode(const struct pd_message *message, void *bytes, size_t capacity, size_t *size,
                                 struct pd_error *err);

/* Where a plane of a frame or image message starts. It depends only on the planes' sizes and type. */
size_t pd_message_plane_offset(const struct pd_message *message, int plane);

/* `bytes` may have any alignment, and decoded pixels and output values point into it. On PD_ERR_INPUT, *cause (which
 * may be NULL) is the drop counter that fits. */
enum pd_status pd_message_decode(const void *bytes, size_t size, struct pd_message *message, enum pd_counter *cause,
                                 struct pd_error *err);

void pd_message_topic(enum pd_message_type type, uint8_t topic[PD_TOPIC_BYTES]);

/* "unknown" for a value that this version does not know. */
const char *pd_counter_name(enum pd_counter counter);
const char *pd_daemon_state_name(enum pd_daemon_state state);

/* The sum of the drop counters. */
uint64_t pd_counters_dropped(const uint64_t counters[PD_MAX_COUNTERS]);

#ifdef __cplusplus
}
#endif
#endif
