/* A point source: the arithmetic on one frequency bin and on one pixel, for host and device.
 *
 * A channel's model is m = flux (PSF * pixel * blur * halo) + background, where * convolves, and the frame lies in the
 * corner of the grid. A coarse pixel lies on every second or third point of it, and its width is in the convolution.
 * With d the pixel, e = 2 (sqrt(m) - sqrt(d)) has unit variance under photon noise (Anscombe).
 *
 * A long exposure multiplies the OTF by a function that falls to a constant, the core. Here that is
 * 1 + sum of share_i Gaussian_i with fixed widths, and the flux is the core's. It is linear, so it stays well posed
 * when there is no halo, and a negative share can stand for the zone that adaptive optics clears. */
#ifndef PD_MODELS_STAR_H
#define PD_MODELS_STAR_H

#include "kernels/models/inputs.h"

enum pd_star_parameter {
    PD_PARAM_LOG_FLUX = 1,                                 /* one a channel */
    PD_PARAM_BACKGROUND = PD_PARAM_LOG_FLUX + PD_CHANNELS, /* one a channel, in electrons */
    PD_PARAM_BLUR = PD_PARAM_BACKGROUND + PD_CHANNELS,     /* a Gaussian's variance, in px^2 */
    PD_PARAM_BLUR_AXES,                                    /* its excess along x, and along the diagonal x = y */
    PD_PARAM_HALO = PD_PARAM_BLUR_AXES + 2,                /* the shares; a model without a halo ends before them */
    PD_STAR_PARAMETERS = PD_PARAM_HALO + PD_HALO_TERMS,
};

/* The part of a state that is no phase, with its weights. */
struct pd_star {
    struct pd_star_weights weights;
    float flux_electrons[PD_CHANNELS], background_electrons[PD_CHANNELS];
    float blur_px2[3], halo_shares[PD_HALO_TERMS];
};

PD_SHARED struct pd_star pd_star_at(const struct pd_weights *weights, const float *x)
{
    struct pd_star star;
    star.weights = weights->star;
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        star.flux_electrons[channel] = weights->star.flux_electrons[channel] * expf(x[PD_PARAM_LOG_FLUX + channel]);
        star.background_electrons[channel] = x[PD_PARAM_BACKGROUND + channel];
    }
    for (int i = 0; i < 3; i++)
        star.blur_px2[i] = x[PD_PARAM_BLUR + i];
    for (int i = 0; i < PD_HALO_TERMS; i++)
        star.halo_shares[i] = weights->star.halo_px2[i] > 0 ? x[PD_PARAM_HALO + i] : 0;
    return star;
}

#define PD_STAR_BIN_DERIVATIVES (PD_STAR_PARAMETERS - PD_PARAM_BLUR)

/* What takes the OTFs to the images' spectra. It is real and even, so both channels may stay packed. */
struct pd_star_bin {
    float transfer;
    float derivatives[PD_STAR_BIN_DERIVATIVES]; /* by each parameter from PD_PARAM_BLUR on */
};

PD_SHARED float pd_sinc(float angle)
{
    return angle != 0 ? sinf(angle) / angle : 1;
}

PD_SHARED struct pd_star_bin pd_star_bin_at(const struct pd_shape *shape, const struct pd_star *star, int kx, int ky)
{
    const int band = shape->band_bins;
    const float per_bin = (float)shape->subsamples / (float)shape->grid_px; /* in cycles a pixel */
    const float angle_x = (float)M_PI * (float)kx * per_bin, angle_y = (float)M_PI * (float)ky * per_bin;
    const float per_px2 = -2 * (angle_x * angle_x + angle_y * angle_y);
    const bool in_band = kx >= -band && kx <= band && ky >= -band && ky <= band;
    const float by_blur[3] = { per_px2, -2 * (angle_x * angle_x - angle_y * angle_y), -4 * angle_x * angle_y };
    const float exponent =
        by_blur[0] * star->blur_px2[0] + by_blur[1] * star->blur_px2[1] + by_blur[2] * star->blur_px2[2];
    const float blurred = in_band ? pd_sinc(angle_x) * pd_sinc(angle_y) * expf(exponent) * per_bin * per_bin : 0;

    struct pd_star_bin bin;
    bin.transfer = blurred;
    for (int i = 0; i < PD_HALO_TERMS; i++) {
        const float variance_px2 = star->weights.halo_px2[i];
        bin.derivatives[3 + i] = variance_px2 > 0 ? blurred * expf(per_px2 * variance_px2) : 0;
        bin.transfer += star->halo_shares[i] * bin.derivatives[3 + i];
    }
    for (int i = 0; i < 3; i++)
        bin.derivatives[i] = by_blur[i] * bin.transfer;
    return bin;
}

/* A parameter's column begins as the OTFs, or for a phase as their derivative. This takes it to its images' spectra. */
PD_SHARED float pd_star_factor(const struct pd_shape *shape, const struct pd_star_bin *bin, int parameter)
{
    return parameter >= PD_PARAM_BLUR && parameter < shape->pupil_index ? bin->derivatives[parameter - PD_PARAM_BLUR]
                                                                        : bin->transfer;
}

/* The pixel at a point of the grid, along an axis that has `count` of them; negative if there is none. */
PD_SHARED int pd_star_pixel_of(const struct pd_shape *shape, int point, int count)
{
    const int pixel = point / shape->subsamples;
    return pixel < count && pixel * shape->subsamples == point ? pixel : -1;
}

/* All three are zero for a flawed pixel. */
struct pd_star_pixel {
    float residual;
    float by_background, by_image; /* its derivatives */
};

/* `image` is the model of a unit flux there. */
PD_SHARED struct pd_star_pixel pd_star_pixel_at(const struct pd_star *star, int channel, float image, float counts)
{
    const float flux = star->flux_electrons[channel], min_electrons = 0.25f;
    const float model = flux * image + star->background_electrons[channel];
    const float seen = counts * star->weights.electrons_per_count + star->weights.offset_electrons[channel];
    /* Under the least the root goes on along its tangent, so that a step into the negative is drawn back. */
    const float held = model < min_electrons ? min_electrons : model, root = sqrtf(held);
    const bool counted = pd_is_light(counts);
    const float weight = counted ? 1 / root : 0;
    const struct pd_star_pixel pixel = { counted ? 2 * (root - sqrtf(seen > 0 ? seen : 0)) + (model - held) * weight
                                                 : 0,
                                         weight, weight * flux };
    return pixel;
}

/* A pixel's entry in a column of [e J], from that parameter's image. */
PD_SHARED float pd_star_entry(struct pd_star_pixel pixel, int channel, int parameter, float image)
{
    return parameter >= PD_PARAM_BLUR || parameter == PD_PARAM_LOG_FLUX + channel ? pixel.by_image * image
           : parameter == PD_PARAM_BACKGROUND + channel                           ? pixel.by_background
           : parameter == PD_PARAM_RESIDUAL                                       ? pixel.residual
                                                                                  : 0;
}

#endif
