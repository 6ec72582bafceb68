/* The instrument, as the estimator needs to know it. docs/protocol.md#the-sign-convention has the conventions.
 *
 * Start from pd_settings_default(). Later versions take new fields out of `reserved`, and zero there keeps today's
 * behaviour. */
#ifndef PHASEDIV_SETTINGS_H
#define PHASEDIV_SETTINGS_H

#include <stdbool.h>

#include "phasediv/error.h"
#include "phasediv/types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Borrowed values, [row][column]. A call reads them only until it returns. All zero: there is none. */
struct pd_image {
    const float *pixels;
    int width_px, height_px;
};

/* What brings a camera's pixels to the sensor's axes: the transposition first, then the flips. */
enum pd_orientation {
    PD_ORIENT_FLIP_X = 1, /* reverses the order of the columns */
    PD_ORIENT_FLIP_Y = 2, /* of the rows */
    PD_ORIENT_TRANSPOSE = 4,
    PD_ORIENTATIONS = 8,
};

#define PD_MAX_SCALE_ERROR 0.1
#define PD_MAX_ROTATION_DEG 10.0

/* A channel's known diversity is the sum of zernike_nm and defocus_mm, on the sensor's axes. Its pixels are cut out of
 * the camera's frame, corrected, oriented, and then freed of their scale and rotation. */
struct pd_channel {
    double zernike_nm[PD_MAX_MODE + 1]; /* RMS path, by Noll index */
    double defocus_mm;                  /* along the axis; needs the numerical aperture */
    bool has_origin;                    /* false: a larger image is cut at its centre */
    int origin_x_px, origin_y_px;       /* the cut's first column and row, from 0 */

    /* Each is as the camera gives it, and has the size of either its frames or the cut. */
    struct pd_image dark;       /* in counts, with the bias, whose place it takes */
    struct pd_image flat;       /* free of the dark, on any scale; a pixel under a tenth of the median is bad */
    struct pd_image bad_pixels; /* not zero where a pixel is bad */

    int orientation;     /* of enum pd_orientation */
    double scale;        /* by which the oriented image is too large; 0 is 1 */
    double rotation_deg; /* by which it is turned from +x towards +y; both are about pixel size / 2 of the cut */
    uint64_t reserved[16];
};

#define PD_DEFAULT_MIN_LIGHT 0.05
#define PD_DEFAULT_MIN_CONTRAST 3.0
#define PD_DEFAULT_MAX_SATURATED 0.001
#define PD_DEFAULT_MIN_CORRELATION 0.6
#define PD_DEFAULT_MIN_MISFIT 0.4
#define PD_DEFAULT_TRUSTED_MISFIT 1.2
#define PD_DEFAULT_MAX_MISFIT 60.0
#define PD_DEFAULT_MAX_UNEXPLAINED 0.004
#define PD_DEFAULT_MAX_SIGMA_RAD 0.3
#define PD_DEFAULT_MAX_TRACKING_STEP_RAD 0.3
#define PD_DEFAULT_MAX_BAD 0.05
#define PD_DEFAULT_MIN_POINT_SNR 5.0
#define PD_DEFAULT_MAX_POINT_SATURATED 0.01
#define PD_DEFAULT_MAX_POINT_UNEXPLAINED 0.1

/* The thresholds of validity. */
struct pd_gates {
    double min_light;             /* each channel's mean above the bias, over one pixel's noise */
    double min_contrast;          /* each channel's power at low frequencies, over the noise's */
    double max_saturated;         /* share of a channel's pixels */
    double min_correlation;       /* of the two channels' low frequencies */
    double min_misfit;            /* 1 is a fit that leaves only noise */
    double trusted_misfit;        /* above this, searches from two starts must agree */
    double max_misfit;            /* above this, no fit is valid */
    double max_unexplained;       /* the misfit above the trusted one, over the weaker channel's contrast */
    double max_sigma_rad;         /* norm of the error bars */
    double max_tracking_step_rad; /* a larger change between pairs is lost lock */
    double max_bad;               /* share of a channel's pixels that are marked bad, not numbers, or cosmic rays */

    /* A point source has these in place of those on light, contrast, correlation, saturation and misfit. */
    double min_point_snr;         /* of the source against the background, in each channel */
    double max_point_saturated;   /* share of a channel's pixels */
    double max_point_unexplained; /* the cost above the trusted misfit's, over the source's electrons */

    double min_sharpness; /* of channel 0; 0: no gate. Needs measures_sharpness */
    /* What a mirror may be asked to follow, over Z4 and up; 0: no gate. */
    double max_rms_nm;
    double max_step_nm; /* from one result to the next, less the change that was announced */
    uint64_t reserved[16];
};

enum pd_metric {
    PD_METRIC_MASKED = 0,  /* the residual is summed in the image, away from the frame's edges: for any scene */
    PD_METRIC_FOURIER = 1, /* it is summed over frequencies, with no window: only for an object on a dark sky */
};

enum pd_object {
    PD_OBJECT_EXTENDED = 0, /* an unknown scene */
    PD_OBJECT_POINT = 1,    /* one star, fibre or bead; needs electrons_per_count */
};

/* Where a scene's noise is measured. */
enum pd_noise_estimate {
    PD_NOISE_AUTO = 0,     /* by wavelets only where too few frequencies lie past the cutoff */
    PD_NOISE_SPECTRUM = 1, /* past the cutoff */
    PD_NOISE_WAVELET = 2,  /* in the finest diagonal wavelet band */
};

enum pd_flip {
    PD_FLIP_NONE = 0,
    PD_FLIP_X = 1, /* reverses the order of the columns */
    PD_FLIP_Y = 2, /* of the rows */
};

#define PD_MIN_PUPIL_IMAGE_PX 16
#define PD_MAX_PUPIL_IMAGE_PX 4096
#define PD_GOOD_PUPIL_SPAN_SHARE 0.95 /* an open part that spans less of the image deserves a warning */

/* The pupil's amplitude, on any scale, as a square image whose width is the diameter. x runs along a row, and the axis
 * is at (side_px - 1) / 2. A call reads the pixels only until it returns. All zero: the pupil is a disc or a ring. */
struct pd_pupil_image {
    const float *amplitude; /* [row][column] */
    int side_px;
    enum pd_flip flip;
    double rotation_deg; /* after the flip, from +x towards +y */
};

#define PD_FIRST_BASIS_MODE 4
#define PD_MAX_BASIS_PLANES (PD_MAX_MODE - PD_FIRST_BASIS_MODE + 1) /* later ones are never read */

/* Modes to fit in place of Z4 and up: plane i is mode 4 + i. Planes are laid out, flipped and turned as the pupil's
 * image is. Over the pupil, each loses its piston, tip and tilt, and is scaled to unit RMS, unless the settings have an
 * influence_nm. A call reads the values only until it returns. All zero: Zernike modes. */
struct pd_basis_cube {
    const float *planes; /* [plane][row][column] */
    int side_px, plane_count;
};

/* A segmented mirror, or a pupil's petals. The image is laid out, flipped and turned as the pupil's is, which is given
 * apart. Mode 3 + k is segment k's piston, and the pistons average zero. Any tips of the segments follow, then their
 * tilts, each as RMS over its segment, and then Z4 and up as far as last_mode. A call reads the values only until it
 * returns. All zero: there are none. */
struct pd_segment_image {
    const float *labels; /* [row][column]: 0 in gaps, and k on segment k */
    int side_px;
    int count; /* the highest k */
    bool has_tilts;
    bool is_within_wave; /* whole waves of piston are not searched for, even in a passband */
};

/* Which pixels of a window 9 wide and 7 high the census transform compares. */
enum pd_census_window {
    PD_CENSUS_SYMMETRIC = 0, /* each with the one opposite: 31 bits */
    PD_CENSUS_DENSE = 1,     /* each with the centre: 62 bits */
    PD_CENSUS_SPARSE = 2,    /* every other one, as on a chessboard, with the centre: 30 bits */
    PD_CENSUS_WINDOWS
};

#define PD_DEFAULT_MOTION_RANGE_PX 8
#define PD_MAX_MOTION_RANGE_PX 16

/* The tracker of image motion. Only for a scene. */
struct pd_motion_settings {
    bool is_tracked;
    enum pd_census_window window;
    int range_px; /* along each axis, from the reference frame */
    uint64_t reserved[4];
};

#define PD_MAX_BANDWIDTH_SHARE 0.3

struct pd_settings {
    double wavelength_nm;      /* the centre of the passband */
    double bandwidth_nm;       /* its full width, over which photons are spread evenly; 0 is one wavelength */
    double sampling;           /* pixels per lambda/D */
    double obscuration;        /* inner over outer diameter */
    double numerical_aperture; /* at the detector; 0 if unknown */
    double refractive_index;
    int frame_px;        /* the width that is analysed, on the sensor's axes */
    int frame_height_px; /* 0: the same */
    enum pd_object object;
    int last_mode;
    int channel_count; /* 1 to PD_MAX_CHANNELS; one is only for a point */
    struct pd_channel channels[PD_MAX_CHANNELS];
    double bias_counts;
    double saturation_counts;                         /* 0: a plateau at a frame's highest value counts as saturated */
    double electrons_per_count, read_noise_electrons; /* a scene needs neither */
    bool keeps_cosmic_rays;                           /* for a camera whose single photons look like them */
    enum pd_metric metric;
    int psf_window_px; /* the model keeps only this central square of the PSF; 0 keeps all */
    struct pd_gates gates;
    struct pd_pupil_image pupil; /* in place of the obscuration */
    struct pd_basis_cube basis;
    bool omits_halo;       /* from the model of a point source */
    double denoise_sigmas; /* the wavelet threshold on a restored image, over its noise; 0: none */
    enum pd_noise_estimate noise_estimate;
    bool measures_sharpness;
    struct pd_motion_settings motion;
    bool mirror_is_diversity; /* the channels are successive frames of a point; see pd_request.diversity_nm */
    /* Not 0: the basis's planes are influence functions, in which a value of 1 is this path. Its modes are then in the
     * mirror's commands wherever nm are named. */
    double influence_nm;
    struct pd_segment_image segments; /* in place of a basis */
    uint64_t reserved[64];
};

/* Whether every mode is Noll's of that index. */
static inline bool pd_has_noll_modes(const struct pd_settings *settings)
{
    return settings->basis.side_px == 0 && settings->segments.side_px == 0;
}

static inline int pd_frame_height_px(const struct pd_settings *settings)
{
    return settings->frame_height_px ? settings->frame_height_px : settings->frame_px;
}

/* How many frames make one exposure. Where the mirror is the diversity that is one: channel 0, the newest. */
static inline int pd_camera_channels(const struct pd_settings *settings)
{
    return settings->mirror_is_diversity ? 1 : settings->channel_count;
}

/* The size of a channel's cut, on its camera's axes. */
static inline int pd_cut_width_px(const struct pd_settings *settings, int channel)
{
    return settings->channels[channel].orientation & PD_ORIENT_TRANSPOSE ? pd_frame_height_px(settings)
                                                                         : settings->frame_px;
}

static inline int pd_cut_height_px(const struct pd_settings *settings, int channel)
{
    return settings->channels[channel].orientation & PD_ORIENT_TRANSPOSE ? settings->frame_px
                                                                         : pd_frame_height_px(settings);
}

/* The defaults. Wavelength, sampling, frame size, last mode and a diversity remain to be set. */
struct pd_settings pd_settings_default(void);

#define PD_MIN_SAMPLING 1.9 /* of a scene */
#define PD_MIN_POINT_SAMPLING 0.9
#define PD_MIN_FIELD_LAMBDA_D 40.0  /* a narrower scene is refused */
#define PD_GOOD_FIELD_LAMBDA_D 60.0 /* a narrower one deserves a warning */
#define PD_MIN_POINT_FIELD_LAMBDA_D 12.0
#define PD_MIN_HALO_FIELD_LAMBDA_D 24.0 /* in a narrower frame a halo is part of the background */

/* What follows from the settings. */
struct pd_geometry {
    double field_lambda_d;                  /* the frame's shorter side */
    double pupil_diameter_px;               /* samples across the pupil */
    int pupil_px;                           /* samples inside it */
    int padded_px;                          /* length of the frames' transforms */
    int grid_px;                            /* the least length of the optical transforms */
    int max_mode;                           /* the highest last_mode that these samples support */
    double defocus_nm_rms[PD_MAX_CHANNELS]; /* the Z4 part of each channel's known diversity */
    double diversity_nm_rms;                /* the channels' difference, less piston, tip and tilt */
    double pupil_open_share;                /* of the disc's area */
    double pupil_span_share;                /* the circle round the open part, over the diameter */
    int wavelengths;                        /* at which the passband is modelled */
    int fitted_modes;                       /* from 4 on: the basis's independent combinations that make a wavefront */
    bool pistons_wrap;                      /* segments' pistons are known only within a wave */
    uint64_t reserved[16];
};

/* Fails with PD_ERR_CONFIG, and the cause, where pd_sensor_create would refuse the settings. Needs no backend.
 * `geometry` may be NULL. */
enum pd_status pd_settings_check(const struct pd_settings *settings, struct pd_geometry *geometry,
                                 struct pd_error *err);

/* Fails with PD_ERR_INPUT, and the cause, if the configured frame cannot be cut from such a frame. Reads no pixels. */
enum pd_status pd_settings_check_frame(const struct pd_settings *settings, int channel, const struct pd_frame *frame,
                                       struct pd_error *err);

/* A mode's usual name ("defocus", "coma x"), or NULL where it has none. */
const char *pd_mode_name(int noll);

#ifdef __cplusplus
}
#endif
#endif
