/* Frame pairs with a known answer.
 *
 * The simulator shares the conventions of the estimator and none of its shortcuts: it renders a field at least half as
 * wide again as the frame, through a pupil that is sampled more finely by as much, and cuts the frame out of it. It
 * delivers what the camera that the settings describe would, so that the same settings undo it. The same arguments give
 * the same pixels. docs/commands.md#simulation has the model. */
#ifndef PHASEDIV_SIMULATE_H
#define PHASEDIV_SIMULATE_H

#include "phasediv/settings.h"

#ifdef __cplusplus
extern "C" {
#endif

enum pd_scene_kind {
    PD_SCENE_SUNSPOT = 0,     /* solar granulation around a spot */
    PD_SCENE_GRANULATION = 1, /* the quiet Sun: low contrast */
    PD_SCENE_GALAXIES = 2,    /* a deep field on a faint sky */
    PD_SCENE_SATELLITE = 3,   /* one object on a dark sky, well inside the frame */
    PD_SCENE_IMAGE = 4,       /* the caller's */
    PD_SCENE_STAR = 5,        /* one source on the axis; here alone a pixel sums over its area */
};

struct pd_scene {
    enum pd_scene_kind kind;
    uint64_t seed;
    /* For PD_SCENE_IMAGE, of any size; read only during creation. Each pixel is a source at one detector pixel, and
     * pixel (width / 2, height / 2) lies on the axis. Values must be finite, and negative ones count as zero. */
    const float *image;
    int image_width_px, image_height_px;
    bool on_dark_sky;       /* past the image's edges there is nothing, rather than its mirror image */
    double mean_electrons;  /* of the unblurred scene over channel 0's frame; 0 leaves it to peak_electrons */
    double peak_electrons;  /* in its brightest pixel there */
    double total_electrons; /* of a star, in place of those two: in channel 0, inside the frame or not; may be 0 */
    double source_lambda_d; /* the diameter of a star's uniform disc; 0 is a point */
    double sky_electrons;   /* added to each pixel of any scene */
    uint64_t reserved[8];
};

#define PD_DEFAULT_HALO_CUTOFF_LAMBDA_D 8.0

/* Pixels of each channel that the settings do not announce. They fall at random, so two may coincide. */
struct pd_flaws {
    int hot_px;       /* in the same places in every pair */
    int nan_px;       /* in new places in every pair; needs float32 pixels */
    int cosmic_rays;  /* likewise; every second one is a track of 2 to 5 pixels */
    double electrons; /* a hot or struck pixel gains half to one and a half times this */
    uint64_t seed;    /* of the hot pixels */
    uint64_t reserved[8];
};

/* What stays the same from pair to pair. The passband, the bias, the saturation level, and each channel's dark, flat,
 * orientation, scale and rotation are those of the settings. A pixel that they mark as bad is hot. */
struct pd_simulation {
    struct pd_scene scene;
    double shift_x_px, shift_y_px; /* of each channel's image against the last's, towards higher columns and rows */
    double gain;                   /* each channel's light over the last's */
    bool noisy;                    /* photon and read noise */
    double read_noise_electrons;
    double electrons_per_count;
    enum pd_pixel_type pixel_type; /* integers are rounded, and clipped to their range */
    double halo_strehl; /* exp(-variance) of the turbulence that adaptive optics leave in a long exposure; 0: none */
    double halo_cutoff_lambda_d; /* the radius of the corrected zone: half the actuators across the pupil */
    struct pd_flaws flaws;
    uint64_t reserved[32];
};

/* A sunspot peaking at 30000 electrons, matched channels, 3 electrons of read noise, 1 a count, float32 pixels.
 * A star would have a million electrons, and a flaw 30000. */
struct pd_simulation pd_simulation_default(void);

/* What changes from pair to pair. */
struct pd_simulated_exposure {
    /* RMS path common to all channels, by Noll index. With a basis, 4 to last_mode are its modes and the rest are 0.
     */
    double coefficients_nm[PD_MAX_MODE + 1];
    double scene_x_px, scene_y_px; /* moves every image; past a quarter frame the field's edge may show */
    uint64_t noise_seed;
    uint64_t reserved[16];
};

struct pd_simulator;

/* The settings need only describe optics: a pair that the estimator would refuse, such as one without diversity, can
 * be simulated. A channel's origin only places the cut in a dark, flat or bad-pixel map that is larger. */
enum pd_status pd_simulator_create(struct pd_simulator **simulator, const struct pd_settings *settings,
                                   const struct pd_simulation *simulation, struct pd_error *err);
void pd_simulator_destroy(struct pd_simulator **simulator);

/* Sets pd_camera_channels() frames. Each is its channel's cut, on its camera's axes. The pixels are the simulator's,
 * and last until it next renders. */
enum pd_status pd_simulator_render(struct pd_simulator *simulator, const struct pd_simulated_exposure *exposure,
                                   struct pd_pair *pair, struct pd_error *err);

/* Writes the frame, on the sensor's axes, that a perfect restoration would: the scene up to the diffraction cutoff, in
 * channel 0's bias-free counts, moved by the exposure's offset and its Z2 and Z3. */
void pd_simulator_object(struct pd_simulator *simulator, const struct pd_simulated_exposure *exposure, float *image);

/* These two add to coefficients_nm[4..last_mode], with amplitudes that fall with the radial order. */

/* Adds an aberration of exactly rms_nm. */
void pd_add_random_aberration(double *coefficients_nm, int last_mode, double rms_nm, uint64_t seed);

/* Adds where a closed path of pair_count steps, each of step_nm RMS, stands at `pair`. It is zero at pair 0 and again
 * at pair_count, so that a sequence can be looped, and however long it is it stays within six steps of zero. */
void pd_add_drift(double *coefficients_nm, int last_mode, double step_nm, int pair, int pair_count, uint64_t seed);

#ifdef __cplusplus
}
#endif
#endif
