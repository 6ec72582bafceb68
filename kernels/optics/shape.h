/* The sizes of one estimation problem, and how its arrays are laid out.
 *
 * Every two-dimensional array but the frames has x as its slow index. One pupil sample is one frequency bin of the
 * padded frame. The pupil sits in a corner of its grid, since moving it changes no PSF. */
#ifndef PD_OPTICS_SHAPE_H
#define PD_OPTICS_SHAPE_H

#include "kernels/math/complex.h"
#include "phasediv/settings.h"

/* A state, a gradient and a row of the normal matrix are indexed by slot. Slot 0 is the residual itself, so that one
 * Gram matrix holds the cost, the gradient and the normal matrix. From PD_SLOT_TILT_X on a slot is a pupil phase, in
 * radians. */
enum pd_slot {
    PD_SLOT_RESIDUAL,
    /* A state has no use for that slot. If it is not zero there, the residual stands in for the scene, and the normal
     * matrix is then the part that noise alone gives it. */
    PD_SLOT_NOISE_FOR_SCENE = PD_SLOT_RESIDUAL,
    /* Of channel 1 at zero frequency, over that bin's noise. Two columns share a transform, so none may scale with the
     * frames' unit. */
    PD_SLOT_OFFSET,
    PD_SLOT_LOG_GAIN, /* of channel 1 over channel 0 */
    PD_SLOT_TILT_X,   /* Z2 and Z3 of channel 1 alone: what the whole-pixel shift leaves */
    PD_SLOT_TILT_Y,
    PD_SLOT_DEFOCUS, /* Z4, and the modes after it, common to both channels */
};

#define PD_MAX_SLOTS 128

PD_SHARED int pd_slot_of_mode(int noll)
{
    return noll - 4 + PD_SLOT_DEFOCUS;
}

PD_SHARED bool pd_slot_moves_channel(int slot, int channel)
{
    return slot >= (channel ? PD_SLOT_TILT_X : PD_SLOT_DEFOCUS);
}

struct pd_shape {
    int frame_px;
    int padded_px;   /* length of the frames' transforms */
    int grid_px;     /* length of the optical and residual transforms */
    int pupil_px;    /* side of the square that holds the pupil; odd */
    int band_bins;   /* spectra are kept for 0 <= kx <= band_bins and |ky| <= band_bins; the rest is mirror or zero */
    int psf_half_px; /* the PSF is kept for -psf_half_px <= x, y < psf_half_px on the grid; even */
    int slots;
    float radius_px; /* of the pupil; the cutoff is at twice this */
};

PD_SHARED bool pd_psf_keeps(const struct pd_shape *shape, int index)
{
    return index < shape->psf_half_px || index >= shape->grid_px - shape->psf_half_px;
}

PD_SHARED int pd_band_width(const struct pd_shape *shape)
{
    return 2 * shape->band_bins + 1;
}

PD_SHARED int pd_band_size(const struct pd_shape *shape)
{
    return (shape->band_bins + 1) * pd_band_width(shape);
}

PD_SHARED int pd_band_index(const struct pd_shape *shape, int kx, int ky)
{
    return kx * pd_band_width(shape) + shape->band_bins + ky;
}

/* How many bins of the whole plane a bin of the band stands for. */
PD_SHARED float pd_band_multiplicity(int kx)
{
    return kx ? 2.0f : 1.0f;
}

/* Past the cutoff, with room for the window's leakage, a frame holds only noise. */
PD_SHARED bool pd_is_noise_bin(const struct pd_shape *shape, int kx, int ky)
{
    const float least = 2.04f * shape->radius_px;
    return (float)(kx * kx + ky * ky) > least * least;
}

#ifdef __cplusplus
extern "C" {
#endif

/* On the shortest grid that is exact. */
struct pd_shape pd_shape_of(const struct pd_settings *settings);
/* Moves a shape to a longer grid, up to its padded_px. */
void pd_shape_set_grid(struct pd_shape *shape, const struct pd_settings *settings, int grid_px);

#ifdef __cplusplus
}
#endif
#endif
