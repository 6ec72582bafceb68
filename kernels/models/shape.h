/* The sizes of one estimation problem, and how its arrays are laid out.
 *
 * Every two-dimensional array but the frames has x as its slow index. One pupil sample is one frequency bin of the
 * padded frame. The pupil sits in a corner of its grid, since moving it changes no PSF. */
#ifndef PD_MODELS_SHAPE_H
#define PD_MODELS_SHAPE_H

#include "kernels/math/complex.h"
#include "phasediv/settings.h"

/* A state (x), a gradient and a row of the normal matrix are indexed by parameter. Parameter 0 is the residual itself,
 * so that one Gram matrix holds the cost, the gradient and the normal matrix. The object model's own parameters follow
 * (scene.h, star.h), then the pupil's slow ones, and then its phases, in radians: Z2 and Z3 of channel 1 alone, for a
 * point those of both channels, the reported modes, and the tail. An evaluation may end after any mode; the state is
 * zero from there on. */
#define PD_PARAM_RESIDUAL 0
#define PD_MAX_BACKEND_PARAMETERS 624 /* of a shape: a point's 28, 500 modes, and 96 of the tail */
#define PD_MAX_PARAMETERS 832         /* of a state on the host, with room for those of further channels */
#define PD_MAX_TAIL 200

#define PD_AMPLITUDE_TERMS 6

/* From pupil_index on. They are part of the optics' tables, so a backend ignores their values in a state and leaves
 * them out of a gradient. It gives only their columns of the Jacobian. */
enum pd_pupil_parameter {
    PD_PUPIL_LOG_RADIUS,
    PD_PUPIL_LOG_AMPLITUDE,                                           /* as Z2 to Z6, and Z11 */
    PD_PUPIL_DIVERSITY = PD_PUPIL_LOG_AMPLITUDE + PD_AMPLITUDE_TERMS, /* its scale, less 1 */
    PD_PUPIL_PARAMETERS,
};

struct pd_shape {
    int width_px, height_px; /* of a frame */
    int padded_px;           /* length of the frames' transforms */
    int grid_px;             /* length of the optical and residual transforms; for a point, padded_px */
    int subsamples;          /* of a point's grid to a pixel, along one axis: over 1 if the pixels alias the image */
    int pupil_px;            /* side of the square that holds the pupil; odd */
    int wavelengths;         /* wavelengths of the passband, each with a pupil of its own size; odd */
    int band_bins;   /* spectra are kept for 0 <= kx <= band_bins and |ky| <= band_bins; the rest is mirror or zero */
    int psf_half_px; /* the PSF is kept for -psf_half_px <= x, y < psf_half_px on the grid; even */
    int pupil_index; /* the end of the object model's parameters */
    int tilt_index;  /* the first phase */
    int mode_index;  /* mode 4 */
    int tail_index;  /* the end of the reported modes */
    int parameters;
    int is_point;
    float diversity_shares[PD_CHANNELS]; /* each channel's diversity, over their difference */
    float radius_px;                     /* of the pupil at the central wavelength; the cutoff is at twice this */
    float blue_radius_px;                /* at the shortest */
};

/* Of a mode that both channels share: for a scene from 4 on, and for a point from 2. */
PD_SHARED int pd_parameter_of_mode(const struct pd_shape *shape, int noll)
{
    return noll - 4 + shape->mode_index;
}

PD_SHARED bool pd_parameter_moves_channel(const struct pd_shape *shape, int parameter, int channel)
{
    return parameter >= shape->tilt_index + (channel ? 0 : 2);
}

/* The field's derivative by a parameter of the pupil is this, times that parameter's plane, times the field. */
PD_SHARED pd_complex pd_field_factor(const struct pd_shape *shape, int parameter, int channel)
{
    if (parameter >= shape->tilt_index)
        return pd_cx(0, pd_parameter_moves_channel(shape, parameter, channel) ? 1.0f : 0.0f);
    if (parameter == shape->pupil_index + PD_PUPIL_DIVERSITY)
        return pd_cx(0, channel ? shape->diversity_shares[1] : shape->diversity_shares[0]);
    return pd_cx(1, 0);
}

/* The tail is fitted up to one of a few counts, each about half as much again as the last. The first is none. */
#define PD_TAIL_STEPS 7

static inline int pd_parameters_with_tail(const struct pd_shape *shape, int tail_step)
{
    static const int counts[PD_TAIL_STEPS] = { 0, 16, 32, 56, 88, 136, PD_MAX_TAIL };
    const int parameters = shape->tail_index + counts[tail_step];
    return parameters < shape->parameters ? parameters : shape->parameters;
}

PD_SHARED int pd_frame_pixels(const struct pd_shape *shape)
{
    return shape->width_px * shape->height_px;
}

PD_SHARED int pd_shorter_side_px(const struct pd_shape *shape)
{
    return shape->width_px < shape->height_px ? shape->width_px : shape->height_px;
}

/* The wavelengths' pupils follow one another along x. */
PD_SHARED int pd_pupil_samples(const struct pd_shape *shape)
{
    return shape->wavelengths * shape->pupil_px * shape->pupil_px;
}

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
    const float min_bins = 2.04f * shape->blue_radius_px;
    return (float)(kx * kx + ky * ky) > min_bins * min_bins;
}

#endif
