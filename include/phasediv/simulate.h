/* Frame pairs with a known answer.
 *
 * The simulator shares the conventions of the estimator and none of its shortcuts: it renders a field at least half as
 * wide again as the frame, through a pupil that is sampled more finely by as much, and cuts the frame out of it. Light
 * is monochromatic and a pixel is a point sample. The same arguments give the same pixels. */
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
};

struct pd_scene {
    enum pd_scene_kind kind;
    uint64_t seed;
    /* For PD_SCENE_IMAGE, of any size; read only during creation. Each pixel is a source at one detector pixel, and
     * pixel (width / 2, height / 2) lies on the axis. Values must be finite, and negative ones count as zero. */
    const float *image;
    int image_width_px, image_height_px;
    bool on_dark_sky;      /* past the image's edges there is nothing, rather than its mirror image */
    double mean_electrons; /* of the unblurred scene over channel 0's frame; 0 leaves it to peak_electrons */
    double peak_electrons; /* in its brightest pixel there */
    uint64_t reserved[8];
};

/* What stays the same from pair to pair. The bias and the saturation level are those of the settings. */
struct pd_simulation {
    struct pd_scene scene;
    double shift_x_px, shift_y_px; /* of channel 1's image, towards higher columns and rows */
    double gain;                   /* channel 1's light over channel 0's */
    bool noisy;                    /* photon and read noise */
    double read_noise_electrons;
    double electrons_per_count;
    enum pd_pixel_type pixel_type; /* integers are rounded, and clipped to their range */
    uint64_t reserved[32];
};

/* A sunspot peaking at 30000 electrons, matched channels, 3 electrons of read noise, 1 a count, float32 pixels. */
struct pd_simulation pd_simulation_default(void);

/* What changes from pair to pair. */
struct pd_simulated_exposure {
    double coefficients_nm[PD_MAX_MODE + 1]; /* RMS path common to both channels, by Noll index */
    double scene_x_px, scene_y_px;           /* moves both images; past a quarter frame the field's edge may show */
    uint64_t noise_seed;
    uint64_t reserved[16];
};

struct pd_simulator;

/* The settings need only describe optics: a pair that the estimator would refuse, such as one without diversity, can
 * be simulated. The channels' origins are not used. */
enum pd_status pd_simulator_create(struct pd_simulator **simulator, const struct pd_settings *settings,
                                   const struct pd_simulation *simulation, struct pd_error *err);
void pd_simulator_destroy(struct pd_simulator **simulator);

/* The frames are frame_px square. Their pixels are the simulator's, and last until it next renders. */
enum pd_status pd_simulator_render(struct pd_simulator *simulator, const struct pd_simulated_exposure *exposure,
                                   struct pd_pair *pair, struct pd_error *err);

/* Writes the frame_px x frame_px values that a perfect restoration would: the scene up to the diffraction cutoff, in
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
