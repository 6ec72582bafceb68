/* What a backend is given besides the frames and the filter: the sampled optics, and the cost's weights. */
#ifndef PD_MODELS_INPUTS_H
#define PD_MODELS_INPUTS_H

#include "kernels/models/pixels.h"

/* Each plane is [wavelength][x][y], pupil_px on a side. */
struct pd_optics {
    struct pd_shape shape;
    float *amplitude;     /* scaled so that the wavelengths' PSFs on the grid sum to 1 */
    float *diversity_rad; /* a plane a channel */
    float *modes;         /* a plane a parameter; zero outside the pupil, and before pupil_index */
};

/* What has changed of the tables: the diversity, the amplitude too, or the modes' planes as well. */
enum pd_optics_change { PD_CHANGE_DIVERSITY, PD_CHANGE_BEAM, PD_CHANGE_RADIUS };

#define PD_HALO_TERMS 4

struct pd_star_weights {
    float electrons_per_count;
    float flux_electrons[PD_CHANNELS];   /* at a log flux of zero */
    float offset_electrons[PD_CHANNELS]; /* added to a pixel, it makes the pixel's mean its variance */
    float halo_px2[PD_HALO_TERMS];       /* each term's variance; all zero without a halo */
};

struct pd_weights {
    int reach_bins; /* the spectra count for nothing at kx past this */

    /* For a scene. */
    struct pd_view view; /* its scales give each bin's noise unit variance */
    struct pd_window mask;
    float removed_level; /* what the view takes from channel 1's zero frequency, had the frame no edges */
    bool mask_is_flat;   /* the cost is then also the plain sum over bins, which saves two transforms */

    struct pd_star_weights star;
};

#endif
