/* The vocabulary that the estimator and the wire format share. The numbers are sent as they stand, so none changes. */
#ifndef PHASEDIV_TYPES_H
#define PHASEDIV_TYPES_H

#include <stddef.h>
#include <stdint.h>

#define PD_CHANNELS 2 /* of a pair */
#define PD_MAX_CHANNELS 32
#define PD_FIRST_MODE 2 /* Noll index of the first coefficient in a result */
#define PD_MAX_MODE 503 /* the highest index of any basis: 500 modes from 4 on */
#define PD_MAX_ZERNIKE 496
#define PD_MAX_FRAME_PX 1024

enum pd_pixel_type { PD_PIXEL_U8 = 1, PD_PIXEL_U16 = 2, PD_PIXEL_F32 = 3 };

/* 0 for a type that this version does not know. */
static inline size_t pd_pixel_bytes(enum pd_pixel_type type)
{
    return type == PD_PIXEL_U8 ? 1 : type == PD_PIXEL_U16 ? 2 : type == PD_PIXEL_F32 ? 4 : 0;
}

/* Borrowed pixels, row after row without gaps, at any alignment. x runs along a row. */
struct pd_frame {
    const void *pixels;
    enum pd_pixel_type type;
    int width_px, height_px;
};

/* A frame for each channel. Those past the last channel are never read. */
struct pd_pair {
    struct pd_frame frames[PD_MAX_CHANNELS];
};

enum pd_lock {
    PD_LOCK_NONE = 0,      /* the pair was refused; the next one starts from zero */
    PD_LOCK_SEARCHING = 1, /* time ran out; the search goes on with the next pair */
    PD_LOCK_ACQUIRED = 2,  /* found by a search on this pair */
    PD_LOCK_TRACKING = 3,  /* followed from the pair before */
};

static inline const char *pd_lock_name(enum pd_lock lock)
{
    static const char *const names[] = { "none", "searching", "acquired", "tracking" };
    return (size_t)lock < sizeof names / sizeof *names ? names[lock] : "unknown";
}

/* Why a result is invalid, or what to know about a valid one. Only `valid` says whether a result may be used. */
enum pd_flag {
    PD_FLAG_NO_LIGHT = 1 << 0,
    PD_FLAG_NO_CONTRAST = 1 << 1,
    PD_FLAG_SATURATED = 1 << 2,
    PD_FLAG_BAD_PIXELS = 1 << 3,
    PD_FLAG_DIFFERENT_SCENES = 1 << 4,
    PD_FLAG_MISFIT_LOW = 1 << 5,
    PD_FLAG_MISFIT_HIGH = 1 << 6,
    PD_FLAG_AMBIGUOUS = 1 << 7,
    PD_FLAG_UNCERTAIN = 1 << 8,
    PD_FLAG_UNCONVERGED = 1 << 9,
    PD_FLAG_LATE = 1 << 10,
    PD_FLAG_SETTLING = 1 << 11,
    PD_FLAG_CHANNELS_SWAPPED = 1 << 12,
    PD_FLAG_NOT_SOLVED = 1 << 13,
    PD_FLAG_BLURRED = 1 << 14,
    PD_FLAG_SKEWED = 1 << 15,
    PD_FLAG_RMS_HIGH = 1 << 16,
    PD_FLAG_STEP_HIGH = 1 << 17,
    PD_FLAG_MISCALIBRATED = 1 << 18,
    PD_FLAG_TURBULENT = 1 << 19,
    PD_FLAG_SECOND_SOURCE = 1 << 20,
    PD_FLAG_CHANNEL_MIRRORED = 1 << 21,
    PD_FLAG_PUPIL_SHAPE = 1 << 22,
    PD_FLAG_DIVERSITY_SIGN = 1 << 23,
    PD_FLAG_STALE = 1 << 24,
    PD_FLAG_NO_DIVERSITY = 1 << 25,
    PD_FLAG_WRAPPED = 1 << 26,
};

struct pd_flag_text {
    const char *name, *meaning;
};

/* The words for flag 1 << bit, or NULL past the last flag that this version knows. */
static inline const struct pd_flag_text *pd_flag_text(int bit)
{
    static const struct pd_flag_text texts[] = {
        { "no_light", "a channel is no brighter than its noise" },
        { "no_contrast", "a channel shows no structure above its noise" },
        { "saturated", "too many pixels are saturated" },
        { "bad_pixels", "too many pixels are bad, not numbers or struck, or a hole is too wide to fill" },
        { "different_scenes", "the two channels do not show the same scene" },
        { "misfit_low", "the fit is better than noise allows, as when one frame is sent twice" },
        { "misfit_high", "the optical model does not explain the frames" },
        { "ambiguous", "more than one wavefront explains the frames" },
        { "uncertain", "the error bars are too large to steer by" },
        { "unconverged", "the fit stopped before it settled" },
        { "late", "published after the latency budget" },
        { "settling", "the sender said that the mirror was still moving" },
        { "channels_swapped", "the frames fit far better, or a far smaller wavefront, in another order" },
        { "not_solved", "the daemon runs with --null-solver, and estimates nothing" },
        { "blurred", "channel 0 is less sharp than the gate asks, as under cloud or in bad seeing" },
        { "skewed", "the two exposures are too far apart in time" },
        { "rms_high", "the wavefront is larger than the config allows" },
        { "step_high", "the wavefront changed by more than the config allows" },
        { "miscalibrated", "the instrument is further from its config than can be fitted" },
        { "turbulent", "too much of the wavefront lies above the last mode" },
        { "second_source", "a second star or bead is in the frames" },
        { "channel_mirrored", "a channel fits far better flipped or turned than as configured" },
        { "pupil_shape", "the pupil's outline is not the configured one, as when a stop is off centre" },
        { "diversity_sign", "the frames fit far better with the diversity negated" },
        { "stale", "the light is too old, counted from the exposure's end or else the sending" },
        { "no_diversity", "too few frames have come, or the mirror has moved too little between them" },
        { "wrapped", "the segments' pistons are known only within a wave" },
    };
    return (size_t)bit < sizeof texts / sizeof *texts ? &texts[bit] : NULL;
}

/* The slow parameters: what the frames say of the instrument itself, pooled over pairs. */
enum pd_slow {
    PD_SLOW_DIVERSITY_SCALE = 0, /* the true diversity over the configured one */
    PD_SLOW_SAMPLING = 1,        /* pixels per lambda/D */
    PD_SLOW_AMPLITUDE = 2,       /* six: the logarithm of the pupil's amplitude, as Z2 to Z6 and Z11 */
    PD_SLOW_SCALE = 8,           /* a scene's: channel 1's `scale`... */
    PD_SLOW_ROTATION_DEG = 9,    /* ...and `rotation_deg` */
    PD_SLOW_FLAT_GRADIENT = 10,  /* a scene's, two: the rise of channel 1's gain across the frame, along x and y */
    PD_SLOW_BLUR_PX2 = 12,       /* a point's, two: the excess of its blur's variance along x, and along x = y */
    PD_SLOW_COUNT = 14,
};

/* All zero if nothing was fitted. */
struct pd_calibration {
    float values[PD_SLOW_COUNT];
    float sigmas[PD_SLOW_COUNT]; /* 0 for one that this kind of object does not have */
    uint32_t differing;          /* bit i: the frames have shown that value i is not the config's */
};

/* Whether image motion was found, or why not. */
enum pd_motion_status {
    PD_MOTION_OFF = 0,          /* the settings do not ask for it */
    PD_MOTION_VALID = 1,        /* the only one to steer by */
    PD_MOTION_NO_REFERENCE = 2, /* no pair has been fit to be one yet */
    PD_MOTION_REFUSED = 3,      /* the pair was refused for a fault of its frames, or was settling */
    PD_MOTION_WEAK = 4,         /* nothing in the range is enough like the reference to place it well */
    PD_MOTION_AMBIGUOUS = 5,    /* more than one shift matches, or the match fixes only one direction */
    PD_MOTION_OUT_OF_RANGE = 6, /* the best match lies past the range */
    PD_MOTION_ABERRATED = 7,    /* the wavefront is unknown or far from the reference's, which moves an image too */
};

static inline const char *pd_motion_status_name(enum pd_motion_status status)
{
    static const char *const names[] = { "off",  "valid",     "no_reference", "refused",
                                         "weak", "ambiguous", "out_of_range", "aberrated" };
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown";
}

/* How far channel 0's image has moved since the last reference that counted from zero. The four
 * distances are zero unless it is valid. */
struct pd_motion {
    enum pd_motion_status status;
    uint32_t reference; /* counts the reference frames, from 1; 0 before the first */
    float x_px, y_px;   /* towards higher columns and rows, on the sensor's axes */
    float z2_nm, z3_nm; /* the tip and tilt that move an image so */
    float quality;      /* of the match: 1 for the same frame, 0 for an unrelated one */
};

#endif
