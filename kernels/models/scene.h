/* An unknown extended scene: the arithmetic on one frequency bin, for host and device.
 *
 * With the frames' spectra d and the OTFs s, both whitened, eliminating the object by least squares leaves
 *     e = (d0 s1 - d1 s0) sqrt(filter / (|s0|^2 + |s1|^2)).
 * The cost is the mean over the grid of (mask * inverse transform of e)^2. */
#ifndef PD_MODELS_SCENE_H
#define PD_MODELS_SCENE_H

#include "kernels/models/inputs.h"

enum pd_scene_parameter {
    /* A state has no use for the residual's entry. If it is not zero there, the residual stands in for the scene, and
     * the normal matrix is then the part that noise alone gives it. */
    PD_PARAM_NOISE_FOR_SCENE = PD_PARAM_RESIDUAL,
    /* Of channel 1 at zero frequency, over that bin's noise. Two columns share a transform, so none may scale with the
     * frames' unit. */
    PD_PARAM_OFFSET,
    PD_PARAM_LOG_GAIN, /* of channel 1 over channel 0 */
    PD_SCENE_PARAMETERS,
    /* Slow parameters of channel 1, each by its effect at the frame's edge. Like the pupil's, they have only columns.
     */
    PD_PARAM_STRETCH_PX = PD_SCENE_PARAMETERS,
    PD_PARAM_ROTATION_PX,
    PD_PARAM_FLAT_GRADIENT, /* along x, and then y */
    PD_SCENE_COLUMNS = PD_PARAM_FLAT_GRADIENT + 2,
};

/* The part of a state that is no phase, in the form that a bin needs. */
struct pd_balance {
    float ratio;          /* s1 over channel 1's OTF; s0 is channel 0's OTF itself */
    float offset;         /* of d1, at zero frequency */
    float removed_level;  /* as in the weights */
    int reach_bins;       /* likewise; the spectra are not kept up past it */
    bool noise_for_scene; /* see PD_PARAM_NOISE_FOR_SCENE */
};

PD_SHARED struct pd_balance pd_balance_at(const struct pd_weights *weights, const float *x)
{
    const struct pd_balance balance = {
        expf(x[PD_PARAM_LOG_GAIN]) * (weights->view.scale[1] / weights->view.scale[0]),
        x[PD_PARAM_OFFSET],
        weights->removed_level,
        weights->reach_bins,
        x[PD_PARAM_NOISE_FOR_SCENE] != 0,
    };
    return balance;
}

PD_SHARED float pd_inverse_root(float value)
{
#ifdef __CUDA_ARCH__
    return rsqrtf(value);
#else
    return 1 / sqrtf(value);
#endif
}

/* The mask along one axis at a point of the grid. The factor makes a plain sum of squares the mean. */
PD_SHARED float pd_mask_at(const struct pd_shape *shape, struct pd_taper taper, int index)
{
    const float root_share = pd_inverse_root((float)shape->grid_px);
    return pd_taper_at(taper, (float)(index * shape->padded_px) * root_share * root_share) * root_share;
}

/* The point of the grid at or before a pixel of the frame. */
PD_SHARED int pd_grid_point(const struct pd_shape *shape, int position_px)
{
    return position_px * shape->subsamples * shape->grid_px / shape->padded_px;
}

/* The grid points along one axis where the mask is not zero. */
struct pd_span {
    size_t first, count;
};

static inline struct pd_span pd_mask_span(const struct pd_shape *shape, struct pd_taper taper)
{
    struct pd_span span = { 0, 0 };
    for (int i = shape->grid_px - 1; i >= 0; i--) {
        if (pd_mask_at(shape, taper, i) > 0) {
            span.first = (size_t)i;
            span.count++;
        }
    }
    return span;
}

#define PD_MIN_OTF_POWER 1e-9f /* guards the OTFs' zeros */

/* One bin's residual and all its derivatives. */
struct pd_scene_bin {
    pd_complex by_otf[PD_CHANNELS];          /* the residual's derivative by that channel's OTF */
    pd_complex columns[PD_SCENE_PARAMETERS]; /* the residual, and its derivative by each parameter that is no phase */
};

/* The derivative by a phase has two factors. This one needs only the OTFs and their changes, so an anchor stores it. */
PD_SHARED pd_complex pd_scene_cross(pd_complex otf0, pd_complex otf1, pd_complex change0, pd_complex change1)
{
    return pd_sub(pd_mul(otf0, change1), pd_mul(otf1, change0));
}

/* The derivatives hold the object at its least-squares value (Kaufman, BIT 15, 49, 1975). The exact ones also turn the
 * residual's phase. That hardly changes the cost, but in the normal matrix it would pass for information, and along a
 * shallow valley for most of it. *by_cross is the factor that needs the frames. */
PD_SHARED struct pd_scene_bin pd_scene_bin_factored(struct pd_balance balance, float root_filter, bool zero_frequency,
                                                    pd_complex d0, pd_complex d1, pd_complex otf0, pd_complex otf1,
                                                    pd_complex *by_cross)
{
    const pd_complex s0 = otf0, s1 = pd_scale(otf1, balance.ratio);
    const float inverse_norm = pd_inverse_root(pd_dot(s0, s0) + pd_dot(s1, s1) + PD_MIN_OTF_POWER);
    const float weight = root_filter * inverse_norm;
    d1.re -= zero_frequency ? balance.offset : 0;
    const pd_complex difference = pd_sub(pd_mul(d0, s1), pd_mul(d1, s0));
    const pd_complex sum =
        balance.noise_for_scene ? difference : pd_add(pd_mul(pd_conj(s0), d0), pd_mul(pd_conj(s1), d1));
    const pd_complex object = pd_scale(sum, weight * inverse_norm * inverse_norm);

    struct pd_scene_bin bin;
    *by_cross = pd_scale(object, balance.ratio);
    bin.by_otf[0] = pd_scale(pd_mul(object, s1), -1);
    bin.by_otf[1] = pd_scale(pd_mul(object, s0), balance.ratio);
    bin.columns[PD_PARAM_RESIDUAL] = pd_scale(difference, balance.noise_for_scene ? 0 : weight);
    bin.columns[PD_PARAM_OFFSET] = pd_scale(s0, zero_frequency ? weight : 0);
    bin.columns[PD_PARAM_LOG_GAIN] = pd_mul(bin.by_otf[1], otf1);
    return bin;
}

PD_SHARED struct pd_scene_bin pd_scene_bin_at(struct pd_balance balance, float root_filter, bool zero_frequency,
                                              pd_complex d0, pd_complex d1, pd_complex otf0, pd_complex otf1)
{
    pd_complex by_cross;
    return pd_scene_bin_factored(balance, root_filter, zero_frequency, d0, d1, otf0, otf1, &by_cross);
}

/* The distance from the frame's centre to its edge, to which the slow parameters of channel 1 refer. */
PD_SHARED float pd_edge_px(const struct pd_shape *shape)
{
    return (float)(shape->width_px + shape->height_px) / 4;
}

/* The spectrum of channel 1's image, or of its derivative along `along` (0 is x, 1 is y), times the distance from the
 * frame's centre along `axis`, in pixels. A ramp is a sum of sines, and each sine a difference of two neighbouring
 * bins. These eight follow the ramp to 1% over the central three quarters of the frame, where the mask is. */
PD_SHARED pd_complex pd_ramped_bin(const struct pd_shape *shape, const pd_complex *d1, int reach_bins, float level,
                                   int kx, int ky, int axis, int along)
{
    const float sines[] = { 0.30852f, -0.14027f, 0.07941f, -0.04683f, 0.02685f, -0.01424f, 0.00654f, -0.00228f };
    const float length = (float)shape->padded_px, rad_per_bin = 2 * (float)M_PI / length;
    const int centre_px = (axis ? shape->height_px : shape->width_px) / 2;
    const pd_complex turn = pd_cx(cosf(rad_per_bin * (float)centre_px), sinf(rad_per_bin * (float)centre_px));
    pd_complex phase = pd_cx(1, 0), sum = pd_cx(0, 0);
    for (int n = 1; n <= (int)(sizeof sines / sizeof *sines); n++) {
        phase = pd_mul(phase, turn);
        for (int sign = -1; sign <= 1; sign += 2) {
            const int x = kx + (axis ? 0 : sign * n), y = ky + (axis ? sign * n : 0), band = shape->band_bins;
            if (x > reach_bins || x < -reach_bins || y > band || y < -band)
                continue;
            pd_complex d = x < 0 ? pd_conj(d1[pd_band_index(shape, -x, -y)]) : d1[pd_band_index(shape, x, y)];
            d.re += x == 0 && y == 0 ? level : 0;
            d = along < 0 ? d : pd_scale(pd_times_i(d), rad_per_bin * (float)(along ? y : x));
            sum = pd_add(sum, pd_scale(pd_mul(d, sign > 0 ? phase : pd_conj(phase)), (float)sign * sines[n - 1]));
        }
    }
    return pd_scale(pd_times_i(sum), length / 2);
}

/* The change of channel 1's whitened spectrum, `d1`, with one of its slow parameters. */
PD_SHARED pd_complex pd_scene_slow_change(const struct pd_shape *shape, struct pd_balance balance, const pd_complex *d1,
                                          int kx, int ky, int parameter)
{
    pd_complex change;
    if (parameter >= PD_PARAM_FLAT_GRADIENT) {
        const int axis = parameter - PD_PARAM_FLAT_GRADIENT;
        change = pd_scale(pd_ramped_bin(shape, d1, balance.reach_bins, balance.removed_level, kx, ky, axis, -1), -1);
    } else { /* x d/dx + y d/dy, or x d/dy - y d/dx */
        const int rotates = parameter == PD_PARAM_ROTATION_PX;
        change = pd_add(
            pd_ramped_bin(shape, d1, balance.reach_bins, 0, kx, ky, 0, rotates),
            pd_scale(pd_ramped_bin(shape, d1, balance.reach_bins, 0, kx, ky, 1, !rotates), rotates ? -1.0f : 1.0f));
    }
    return change;
}

/* The residual's derivative by that parameter. */
PD_SHARED pd_complex pd_scene_slow_column(const struct pd_shape *shape, struct pd_balance balance, float root_filter,
                                          pd_complex change, pd_complex otf0, pd_complex otf1)
{
    const float power = pd_dot(otf0, otf0) + balance.ratio * balance.ratio * pd_dot(otf1, otf1) + PD_MIN_OTF_POWER;
    return pd_scale(pd_mul(change, otf0), -root_filter * pd_inverse_root(power) / pd_edge_px(shape));
}

/* A bin's share of a channel's sharpness: the filtered power of the image's gradient. It changes with the scene. */
PD_SHARED float pd_scene_sharpness(float root_filter, int kx, int ky, pd_complex d)
{
    return pd_band_multiplicity(kx) * root_filter * root_filter * (float)(kx * kx + ky * ky) * pd_dot(d, d);
}

/* The least-squares object, low-passed by the filter, on channel 0's scale. The floor caps the amplification at 50. */
PD_SHARED pd_complex pd_scene_object(struct pd_balance balance, float root_filter, bool zero_frequency, pd_complex d0,
                                     pd_complex d1, pd_complex otf0, pd_complex otf1)
{
    const pd_complex s0 = otf0, s1 = pd_scale(otf1, balance.ratio);
    const float floor = 1e-4f * (balance.ratio > 1 ? balance.ratio * balance.ratio : 1);
    if (zero_frequency)
        return pd_scale(d0, root_filter > 0); /* keeps channel 0's flux */
    return pd_scale(pd_add(pd_mul(pd_conj(s0), d0), pd_mul(pd_conj(s1), d1)),
                    root_filter * root_filter / (pd_dot(s0, s0) + pd_dot(s1, s1) + floor));
}

/* A restored pixel from the object's inverse transform. Where the window fades, channel 0 itself takes over. */
PD_SHARED float pd_scene_restored(const struct pd_shape *shape, const struct pd_view *view, float object,
                                  float frame_counts, float mean_counts, int x, int y)
{
    const float weight = pd_taper_at(view->window.x, (float)x) * pd_taper_at(view->window.y, (float)y);
    const float bins = (float)shape->padded_px * (float)shape->padded_px;
    return frame_counts + (object / bins / view->scale[0] - weight * (frame_counts - pd_view_level(view, mean_counts)));
}

#endif
