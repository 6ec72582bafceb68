/* Turns each channel's dark, flat, bad-pixel map and geometry into the tables that the backends read. */
#include "lib/optics/detector.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/math/numerics.h"
#include "kernels/models/repair.h"

/* Noise alone passes this in under one pixel of a million. */
#define MIN_SPIKE_RATIO 5.0f

struct pd_corner pd_roi_corner(const struct pd_settings *settings, int channel, int width_px, int height_px)
{
    const struct pd_channel *known = &settings->channels[channel];
    if (known->has_origin)
        return (struct pd_corner){ known->origin_x_px, known->origin_y_px };
    return (struct pd_corner){ width_px / 2 - pd_cut_width_px(settings, channel) / 2,
                               height_px / 2 - pd_cut_height_px(settings, channel) / 2 };
}

static bool is_roi_sized(const struct pd_settings *settings, int channel, const struct pd_image *image)
{
    return image->width_px == pd_cut_width_px(settings, channel) &&
           image->height_px == pd_cut_height_px(settings, channel);
}

/* Pixel i of the region of interest. */
static float image_at(const struct pd_settings *settings, int channel, const struct pd_image *image, int i)
{
    if (is_roi_sized(settings, channel, image))
        return image->pixels[i];
    const struct pd_corner corner = pd_roi_corner(settings, channel, image->width_px, image->height_px);
    const int width_px = pd_cut_width_px(settings, channel);
    return image
        ->pixels[(size_t)(corner.y_px + i / width_px) * (size_t)image->width_px + (size_t)(corner.x_px + i % width_px)];
}

static enum pd_status check_size(const struct pd_settings *settings, int channel, const char *name,
                                 const struct pd_image *image, struct pd_error *err)
{
    if (!image->pixels || is_roi_sized(settings, channel, image))
        return PD_OK;
    const int width_px = pd_cut_width_px(settings, channel), height_px = pd_cut_height_px(settings, channel);
    const struct pd_corner corner = pd_roi_corner(settings, channel, image->width_px, image->height_px);
    if (image->width_px < width_px || image->height_px < height_px || corner.x_px > image->width_px - width_px ||
        corner.y_px > image->height_px - height_px)
        return pd_fail(err, PD_ERR_CONFIG, "channel %d: the %s is %d x %d px, too small for the cut of %d x %d%s",
                       channel, name, image->width_px, image->height_px, width_px, height_px,
                       settings->channels[channel].has_origin ? " from its origin" : "");
    return PD_OK;
}

static enum pd_status check_values(const struct pd_settings *settings, int channel, struct pd_error *err)
{
    const struct pd_channel *known = &settings->channels[channel];
    const int pixels = settings->frame_px * pd_frame_height_px(settings);
    int without_dark = 0, without_flat = 0, marked = 0;
    for (int i = 0; i < pixels; i++) {
        without_dark += known->dark.pixels && !pd_is_light(image_at(settings, channel, &known->dark, i));
        const float flat = known->flat.pixels ? image_at(settings, channel, &known->flat, i) : 1;
        without_flat += !(flat > 0 && pd_is_light(flat));
        marked += known->bad_pixels.pixels && image_at(settings, channel, &known->bad_pixels, i) != 0;
    }
    const double max_count = settings->gates.max_bad * pixels;
    if (without_dark > max_count || without_dark == pixels)
        return pd_fail(err, PD_ERR_CONFIG, "channel %d: %.3g%% of the dark's cut is not numbers; max_bad allows %g%%",
                       channel, 100.0 * without_dark / pixels, 100 * settings->gates.max_bad);
    if (without_flat > max_count || without_flat == pixels)
        return pd_fail(err, PD_ERR_CONFIG, "channel %d: %.3g%% of the flat's cut is not positive; max_bad allows %g%%",
                       channel, 100.0 * without_flat / pixels, 100 * settings->gates.max_bad);
    if (marked > max_count)
        return pd_fail(err, PD_ERR_CONFIG,
                       "channel %d: the bad-pixel map marks %.3g%% of the cut; max_bad allows %g%%. A good pixel is 0",
                       channel, 100.0 * marked / pixels, 100 * settings->gates.max_bad);
    return PD_OK;
}

enum pd_status pd_detector_check(const struct pd_settings *settings, struct pd_error *err)
{
    for (int channel = 0; channel < settings->channel_count; channel++) {
        const struct pd_channel *known = &settings->channels[channel];
        PD_TRY(check_size(settings, channel, "dark", &known->dark, err));
        PD_TRY(check_size(settings, channel, "flat", &known->flat, err));
        PD_TRY(check_size(settings, channel, "bad-pixel map", &known->bad_pixels, err));
        PD_TRY(check_values(settings, channel, err));
    }
    return PD_OK;
}

/* Over the region's values above `min_value`, of which there is one or more. */
static float median_above(const struct pd_settings *settings, int channel, const struct pd_image *image,
                          float min_value, float *scratch)
{
    int count = 0;
    for (int i = 0; i < settings->frame_px * pd_frame_height_px(settings); i++) {
        scratch[count] = image_at(settings, channel, image, i);
        count += scratch[count] > min_value && pd_is_light(scratch[count]);
    }
    return pd_median(scratch, count);
}

static void fill_corrections(float *bias_counts, const struct pd_settings *settings, int channel,
                             struct pd_correction *corrections, float *scratch)
{
    const struct pd_channel *known = &settings->channels[channel];
    const float typical_flat = known->flat.pixels ? median_above(settings, channel, &known->flat, 0, scratch) : 1;
    if (known->dark.pixels)
        *bias_counts = median_above(settings, channel, &known->dark, -INFINITY, scratch);
    for (int i = 0; i < settings->frame_px * pd_frame_height_px(settings); i++) {
        const float flat = known->flat.pixels ? image_at(settings, channel, &known->flat, i) / typical_flat : 1;
        const bool bad = known->bad_pixels.pixels && image_at(settings, channel, &known->bad_pixels, i) != 0;
        corrections[i] = (struct pd_correction){
            known->dark.pixels ? image_at(settings, channel, &known->dark, i) : *bias_counts,
            bad ? PD_MARK_BAD : pd_flat_gain(flat),
        };
    }
}

struct pd_placement pd_placement_of(const struct pd_settings *settings, int channel, int orientation)
{
    const int width_px = settings->frame_px, height_px = pd_frame_height_px(settings);
    const bool flips_x = orientation & PD_ORIENT_FLIP_X, flips_y = orientation & PD_ORIENT_FLIP_Y;
    const bool transposes = orientation & PD_ORIENT_TRANSPOSE;
    const int across = flips_x ? -1 : 1, down = flips_y ? -width_px : width_px;
    return (struct pd_placement){
        .roi_width_px = pd_cut_width_px(settings, channel),
        .roi_height_px = pd_cut_height_px(settings, channel),
        .first = (flips_x ? width_px - 1 : 0) + (flips_y ? (height_px - 1) * width_px : 0),
        .x_step = transposes ? down : across,
        .y_step = transposes ? across : down,
    };
}

/* Of the shortest wavelength, at a place that is counted in points of the grid. */
static double perfect_psf(const struct pd_optics *optics, double x_points, double y_points)
{
    const int side = optics->shape.pupil_px;
    double re = 0, im = 0;
    for (int x = 0; x < side; x++) {
        for (int y = 0; y < side; y++) {
            const float phase_rad = (float)(2 * M_PI * (x * x_points + y * y_points) / optics->shape.padded_px);
            re += optics->amplitude[x * side + y] * cosf(phase_rad);
            im += optics->amplitude[x * side + y] * sinf(phase_rad);
        }
    }
    return re * re + im * im;
}

/* Well over what the perfect PSF gives, where that is more than noise needs. */
static float spike_ratio(const struct pd_optics *optics)
{
    const int n = optics->shape.subsamples;
    float highest[PD_SPIKE_TRIM + 1], lowest[PD_SPIKE_TRIM + 1], peak = 0; /* the second is negated */
    for (int i = 0; i <= PD_SPIKE_TRIM; i++)
        highest[i] = lowest[i] = -INFINITY;
    for (int i = 0; i < 25; i++) {
        const int x_px = i % 5 - 2, y_px = i / 5 - 2;
        float intensity = 0;
        for (int x = 0; x < n; x++)
            for (int y = 0; y < n; y++)
                intensity += (float)perfect_psf(optics, n * x_px + x - (n - 1) / 2.0, n * y_px + y - (n - 1) / 2.0);
        if (x_px == 0 && y_px == 0) {
            peak = intensity;
            continue;
        }
        pd_keep_highest(highest, intensity);
        pd_keep_highest(lowest, -intensity);
    }
    const float high = highest[PD_SPIKE_TRIM], low = -lowest[PD_SPIKE_TRIM];
    return fmaxf(MIN_SPIKE_RATIO, 2.5f * (peak - high) / (high - low));
}

void pd_detector_set_warps(struct pd_detector *detector, const struct pd_settings *settings, const int *channels,
                           double more_scale, double more_rad)
{
    detector->resamples = false;
    for (int side = 0; side < PD_CHANNELS; side++) {
        const struct pd_channel *known = &settings->channels[channels[side]];
        const double scale = (known->scale != 0 ? known->scale : 1) * (channels[side] == 1 ? more_scale : 1);
        const double angle_rad = known->rotation_deg * M_PI / 180 + (channels[side] == 1 ? more_rad : 0);
        detector->warps[side] = pd_cx((float)(scale * cos(angle_rad)), (float)(scale * sin(angle_rad)));
        detector->resamples |= detector->warps[side].re != 1 || detector->warps[side].im != 0;
    }
}

enum pd_status pd_detector_init(struct pd_detector *detector, const struct pd_settings *settings, const int *channels,
                                const struct pd_optics *optics, struct pd_error *err)
{
    *detector = (struct pd_detector){
        .masks = optics->shape.is_point,
        .spike_ratio = settings->keeps_cosmic_rays ? INFINITY : spike_ratio(optics),
        .min_spread_counts = optics->shape.is_point ? (float)(2 / settings->electrons_per_count) : 0,
    };
    pd_detector_set_warps(detector, settings, channels, 1, 0);
    bool corrects = false;
    for (int side = 0; side < PD_CHANNELS; side++) {
        const struct pd_channel *known = &settings->channels[channels[side]];
        detector->bias_counts[side] = (float)settings->bias_counts;
        detector->placements[side] = pd_placement_of(settings, channels[side], known->orientation);
        corrects |= known->dark.pixels || known->flat.pixels || known->bad_pixels.pixels;
    }
    if (!corrects)
        return PD_OK;

    const size_t pixels = (size_t)pd_frame_pixels(&optics->shape);
    struct pd_correction *corrections = calloc(PD_CHANNELS * pixels, sizeof *corrections);
    float *scratch = calloc(pixels, sizeof *scratch);
    const bool taken = corrections && scratch;
    detector->corrections = corrections;
    for (int side = 0; taken && side < PD_CHANNELS; side++)
        fill_corrections(&detector->bias_counts[side], settings, channels[side], corrections + (size_t)side * pixels,
                         scratch);
    free(scratch);
    return taken ? PD_OK : pd_fail(err, PD_ERR_NOMEM, "no memory for the darks and flats");
}

void pd_detector_free(struct pd_detector *detector)
{
    free((void *)detector->corrections);
    detector->corrections = NULL;
}

/* The mean over points that are spread evenly but on no lattice, since the fraction of a pixel repeats. */
struct pd_warp_noise pd_warp_noise_of(const struct pd_detector *detector, const struct pd_shape *shape, int channel,
                                      struct pd_window window)
{
    const int points = 1024;
    struct pd_warp_noise noise = { 0 };
    double total = 0;
    for (int n = 0; n < points; n++) {
        const int x = (int)(shape->width_px * fmod(n * 0.7548777, 1)),
                  y = (int)(shape->height_px * fmod(n * 0.5698403, 1));
        const double weight = pow(pd_taper_at(window.x, (float)x) * pd_taper_at(window.y, (float)y), 2);
        for (int axis = 0; axis < 2 && weight > 0; axis++) {
            float first[PD_WARP_TAPS], taps[PD_WARP_TAPS];
            for (int lag = 0, first_px = 0; lag < PD_WARP_TAPS; lag++) {
                const pd_complex from = pd_warp_point(detector->warps[channel], shape->width_px, shape->height_px,
                                                      x + (axis ? 0 : lag), y + (axis ? lag : 0));
                const float place = axis ? from.im : from.re;
                first_px = lag ? first_px : (int)floorf(place);
                pd_warp_taps(place - floorf(place), taps);
                if (lag == 0)
                    memcpy(first, taps, sizeof first);
                const int apart_px = (int)floorf(place) - first_px;
                for (int i = apart_px > 0 ? apart_px : 0; i < PD_WARP_TAPS && i - apart_px < PD_WARP_TAPS; i++)
                    noise.correlations[axis][lag] += weight * first[i] * taps[i - apart_px];
            }
        }
        total += weight;
    }
    for (int i = 0; i < 2 * PD_WARP_TAPS; i++)
        noise.correlations[i % 2][i / 2] /= total;
    return noise;
}

double pd_warp_response(const struct pd_warp_noise *noise, int axis, double frequency)
{
    double sum = noise->correlations[axis][0];
    for (int lag = 1; lag < PD_WARP_TAPS; lag++)
        sum += 2 * noise->correlations[axis][lag] * cos(2 * M_PI * frequency * lag);
    return sum;
}

double pd_warp_margin_px(const struct pd_detector *detector, const struct pd_shape *shape)
{
    double margin_px = 0;
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        const double grown = detector->warps[channel].re - 1, rotated = fabsf(detector->warps[channel].im);
        margin_px = fmax(margin_px, (grown * shape->width_px + rotated * shape->height_px) / 2);
        margin_px = fmax(margin_px, (grown * shape->height_px + rotated * shape->width_px) / 2);
    }
    return margin_px;
}
