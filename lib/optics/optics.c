/* Chooses the wavelengths that stand for a passband, the shortest exact grid, and the room for each parameter. */
#include "lib/optics/optics.h"

#include <math.h>

#include "kernels/math/lengths.h"
#include "kernels/models/scene.h"
#include "kernels/models/star.h"
#include "lib/optics/legs.h"
#include "lib/optics/zernike.h"

/* The pupil may prove this much larger than the config says, and still fit its arrays. */
#define MAX_GROWTH 1.05
/* The Jacobian has a grid for each parameter, so on a larger grid than this the tail is shorter in proportion. */
#define FULL_TAIL_GRID_PX 384
#define MIN_TAIL 56
/* Where even the longest grid is short of the pupil that the modes need, it must give this share of it. */
#define MIN_PUPIL_SHARE 0.55
/* On fewer samples a wavefront of 2 rad folds its light back into the frame, which moves the fit by 0.3 rad. */
#define MIN_POINT_PUPIL_PX 32
/* With few pixels, each holds enough light to show the wings that a coarser pupil gets wrong. */
#define MIN_SUBSAMPLED_PUPIL_PX 80
/* A step throws light much further than a smooth mode does. */
#define SAMPLES_ACROSS_LOCAL_MODE 5
#define SAMPLES_ACROSS_SEGMENT 10
#define MIN_SEGMENTED_PUPIL_PX 48 /* however few they are, their gaps are as thin */
/* Past this many samples across its ring, a pupil is too slow to be finer than it must be. */
#define AFFORDABLE_PUPIL_PX 128
#define MIN_SAMPLED_SEGMENTS 12 /* a few petals have edges as long as this many segments */

/* Gauss-Legendre quadrature. Across a band of relative width b, the ring at r lambda/D runs through r b periods, and n
 * nodes follow it up to r = 0.4 n / b. Two more nodes for each 10% keep that past 10 lambda/D. */
struct pd_passband pd_passband_of(const struct pd_settings *settings)
{
    const double width = settings->bandwidth_nm / settings->wavelength_nm;
    const int count = width <= 0.005 ? 1 : width <= 0.1 ? 3 : width <= 0.2 ? 5 : PD_MAX_WAVELENGTHS;
    struct pd_passband band = { .wavelengths = count };
    for (int i = 0; i < count; i++) {
        double node = -cos(M_PI * (i + 0.75) / (count + 0.5)), slope = 1;
        for (int step = 0; step < 6; step++) { /* Newton's method on the Legendre polynomial */
            double value = node, before = 1;
            for (int degree = 2; degree <= count; degree++) {
                const double next = ((2 * degree - 1) * node * value - (degree - 1) * before) / degree;
                before = value;
                value = next;
            }
            slope = count * (node * value - before) / (node * node - 1);
            node -= value / slope;
        }
        band.wavenumbers[i] = 1 / (1 + node * width / 2);
        band.shares[i] = 1 / ((1 - node * node) * slope * slope);
    }
    return band;
}

int pd_subsamples_of(const struct pd_settings *settings)
{
    const double blue_sampling = settings->sampling / pd_passband_of(settings).wavenumbers[0];
    const bool is_fine = settings->sampling >= PD_MIN_SAMPLING && blue_sampling >= PD_MIN_BLUE_SAMPLING;
    return is_fine || settings->object != PD_OBJECT_POINT ? 1 : (int)ceil(2 / blue_sampling);
}

void pd_shape_set_grid(struct pd_shape *shape, const struct pd_settings *settings, int grid_px)
{
    const int window_px = settings->psf_window_px ? settings->psf_window_px : shape->padded_px;
    shape->grid_px = grid_px;
    shape->psf_half_px = 2 * (int)ceil(fmin(1, (double)window_px / shape->padded_px) * grid_px / 4);
}

/* High orders are steep at the rim, and throw light far out that a short grid folds back into the frame. With this many
 * samples across the open ring, the error from that can be thrice the noise of 10^7 photons. A file's planes count as
 * Zernike modes. */
static double pupil_needed_px(int last_mode, double obscuration)
{
    return 8.8 * (pd_zernike_order(last_mode) - 4) / (1 - obscuration);
}

/* That error falls with the square of the samples or faster, and with this many it is under the noise. */
static double pupil_wanted_px(int last_mode, double obscuration)
{
    const double fine_px = fmin(17.6 * (pd_zernike_order(last_mode) - 5.5), AFFORDABLE_PUPIL_PX);
    return fmax(fine_px / (1 - obscuration), pupil_needed_px(last_mode, obscuration));
}

/* Actuators and segments share the pupil evenly, and have no such rim. */
static double local_pupil_needed_px(const struct pd_settings *settings, double obscuration)
{
    const double open_area = M_PI / 4 * (1 - obscuration * obscuration);
    const int segments = settings->segments.count > 0 ? (int)fmax(settings->segments.count, MIN_SAMPLED_SEGMENTS) : 0;
    return fmax(SAMPLES_ACROSS_LOCAL_MODE * sqrt((settings->last_mode - 3) / open_area),
                SAMPLES_ACROSS_SEGMENT * sqrt(segments / open_area));
}

int pd_finest_point_mode(const struct pd_pupil *pupil)
{
    const struct pd_settings *settings = pupil->settings;
    const double longest_px = PD_MAX_LENGTH / (pd_subsamples_of(settings) * settings->sampling);
    int order = 2;
    while (MIN_PUPIL_SHARE * pupil_needed_px(pd_zernike_last_of_order(order + 1), pd_ring_obscuration(pupil)) <=
           longest_px)
        order++;
    return pd_zernike_last_of_order(order);
}

/* The copies must keep a third of the blur's width clear of the frame, as they do of a blur that just fills it. */
double pd_length_for_blur(const struct pd_settings *settings)
{
    const double width_px = settings->frame_px, height_px = pd_frame_height_px(settings);
    const double share = pd_diversity_of(settings).blur_share, blur_px = share * fmin(width_px, height_px);
    return share > 1 ? pd_subsamples_of(settings) * (fmax(width_px, height_px) / 2 + blur_px * 5 / 6) : 0;
}

/* A model's PSF repeats with the padded length. A point is fitted pixel by pixel, so the wings of its neighbours must
 * be kept away from the frame. */
static int padded_length(const struct pd_settings *settings)
{
    const int height_px = pd_frame_height_px(settings);
    const int longer_px = settings->frame_px > height_px ? settings->frame_px : height_px;
    if (settings->object != PD_OBJECT_POINT)
        return pd_next_length(longer_px);
    const int subsamples = pd_subsamples_of(settings);
    const int by_frame = (int)fmax(longer_px * subsamples * 4 / 3.0, fmin(pd_length_for_blur(settings), PD_MAX_LENGTH));
    struct pd_pupil pupil;
    const double obscuration = pd_pupil_init(&pupil, settings, NULL) == PD_OK ? pd_ring_obscuration(&pupil) : 0;
    const double pupil_px = fmax(pd_has_local_modes(settings) ? local_pupil_needed_px(settings, obscuration)
                                                              : pupil_wanted_px(settings->last_mode, obscuration),
                                 subsamples > 1 ? MIN_SUBSAMPLED_PUPIL_PX : MIN_POINT_PUPIL_PX);
    return pd_next_length((int)fmax(by_frame, fmin(pupil_px * subsamples * settings->sampling, PD_MAX_LENGTH)));
}

/* The tail ends where its modes would have under three of the pupil's samples each. */
static int tail_length(const struct pd_settings *settings, const struct pd_shape *shape)
{
    const double by_pupil = M_PI * shape->radius_px * shape->radius_px / 3 - settings->last_mode;
    const double by_grid = PD_MAX_TAIL * pow((double)FULL_TAIL_GRID_PX / shape->grid_px, 2);
    const double room =
        fmin(PD_MAX_TAIL, PD_MAX_BACKEND_PARAMETERS + pd_later_parameters(settings) - shape->tail_index);
    return (int)fmax(0, fmin(room, fmin(by_pupil, fmax(by_grid, MIN_TAIL))));
}

struct pd_shape pd_shape_of(const struct pd_settings *settings)
{
    const struct pd_passband band = pd_passband_of(settings);
    struct pd_shape shape = {
        .width_px = settings->frame_px,
        .height_px = pd_frame_height_px(settings),
        .padded_px = padded_length(settings),
        .subsamples = pd_subsamples_of(settings),
        .wavelengths = band.wavelengths,
        .is_point = settings->object == PD_OBJECT_POINT,
    };
    const double radius_px = shape.padded_px / (shape.subsamples * settings->sampling) / 2,
                 blue_radius_px = radius_px * band.wavenumbers[0];
    const int half_px = (int)ceil(blue_radius_px + 0.5) - 1; /* the last sample that the soft rim reaches */

    /* An OTF is the pupil's autocorrelation, so a grid over twice the pupil holds it exactly. Under two pixels per
     * lambda/D the frame's own grid aliases it just as the detector does. */
    const int exact_px = pd_next_length(4 * half_px + 2);
    pd_shape_set_grid(&shape, settings, exact_px < shape.padded_px && !shape.is_point ? exact_px : shape.padded_px);
    const int grown_half_px =
        (int)fmax(half_px, fmin(ceil(MAX_GROWTH * blue_radius_px - 0.5), 9.0 * shape.grid_px / 32));
    shape.pupil_px = 2 * grown_half_px + 1;
    /* A scene's filter ends before the Nyquist frequency. Cut off there, a point's model would ring. */
    const int max_bins = shape.grid_px / 2 - !shape.is_point;
    shape.band_bins = (int)fmin(2 * (shape.is_point ? grown_half_px : half_px), max_bins);
    const bool has_halo =
        !settings->omits_halo && pd_shorter_side_px(&shape) >= PD_MIN_HALO_FIELD_LAMBDA_D * settings->sampling;
    shape.pupil_index = !shape.is_point ? PD_SCENE_COLUMNS : has_halo ? PD_STAR_PARAMETERS : PD_PARAM_HALO;
    shape.pupil_index += pd_later_parameters(settings);
    shape.tilt_index = shape.pupil_index + PD_PUPIL_PARAMETERS;
    shape.mode_index = shape.tilt_index + (shape.is_point ? 4 : 2);
    shape.tail_index = pd_parameter_of_mode(&shape, settings->last_mode) + 1;
    shape.radius_px = (float)radius_px;
    shape.blue_radius_px = (float)blue_radius_px;
    shape.parameters = shape.tail_index + tail_length(settings, &shape);
    return shape;
}
