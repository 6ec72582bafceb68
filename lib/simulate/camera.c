/* Resamples the image by a windowed sinc, then adds photon and read noise, flaws, the flat and the dark. */
#include "lib/simulate/camera.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/math/numerics.h"

/* Where the pixels lie on the canvas. The image has no detail past the diffraction cutoff, so a windowed sinc gives it
 * between the samples. With the cutoff at two thirds of the canvas's Nyquist frequency or less, the error is under
 * 1e-4. */
#define TAPS 24
#define WINDOW_STEEPNESS 12.0
#define RESAMPLED_SAMPLING 3.0

/* From an offset on the oriented camera to the same on the sensor's axes: (c x + s y, c y - s x). */
struct warp {
    double c, s;
};

static struct warp warp_of(const struct pd_channel *known)
{
    const double angle_rad = known->rotation_deg * M_PI / 180, scale = pd_view_scale(known);
    return (struct warp){ cos(angle_rad) / scale, sin(angle_rad) / scale };
}

static bool is_resampled(const struct pd_channel *known)
{
    return pd_view_scale(known) != 1 || known->rotation_deg != 0;
}

double pd_view_min_sampling(const struct pd_settings *settings)
{
    for (int channel = 0; channel < pd_camera_channels(settings); channel++)
        if (is_resampled(&settings->channels[channel]))
            return RESAMPLED_SAMPLING;
    return 2;
}

static double sinc(double x)
{
    return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x);
}

void pd_view_pixel_response(const struct pd_channel *known, const struct pd_canvas *canvas, float *response)
{
    const struct warp warp = warp_of(known);
    const int half = canvas->side / 2;
    const double cycles_per_px = (double)canvas->samples_per_px / canvas->side;
    for (int y = -half; y < half; y++)
        for (int x = -half; x < half; x++)
            response[pd_canvas_bin(canvas, x, y)] = (float)(sinc(cycles_per_px * (warp.c * x - warp.s * y)) *
                                                            sinc(cycles_per_px * (warp.s * x + warp.c * y)));
}

/* Returns the first of the samples that the weights are for. The window is the exponential of a semicircle. */
static int weights_at(double place, double weights[TAPS])
{
    const int first = (int)floor(place) - (TAPS / 2 - 1);
    const double sine = sin(M_PI * (place - floor(place)));
    for (int tap = 0; tap < TAPS; tap++) {
        const double distance = place - (first + tap), reach = 2 * distance / TAPS;
        const double window = expf((float)(WINDOW_STEEPNESS * (sqrt(1 - reach * reach) - 1)));
        const double sign = (TAPS / 2 - 1 - tap) % 2 ? -1 : 1;
        weights[tap] = fabs(distance) < 1e-6 ? 1 : window * sign * sine / (M_PI * distance);
    }
    return first;
}

/* (x, y) is in samples from the axis. */
static double between_samples(const struct pd_canvas *canvas, const float *image, double x, double y)
{
    double along[TAPS], across[TAPS], sum = 0;
    const int column = weights_at(x + 0.5 * canvas->side, along), row = weights_at(y + 0.5 * canvas->side, across);
    for (int i = 0; i < TAPS; i++) {
        double line = 0;
        for (int j = 0; j < TAPS; j++)
            line += across[j] * image[pd_canvas_bin(canvas, column + i, row + j)];
        sum += along[i] * line;
    }
    return sum;
}

void pd_view_take(const struct pd_channel *known, const struct pd_canvas *canvas, const float *image, double *roi)
{
    const int width_px = canvas->width_px, height_px = canvas->height_px;
    const struct warp warp = warp_of(known);
    const double pixel_area = warp.c * warp.c + warp.s * warp.s;
    const bool resampled = is_resampled(known);
    for (int y = 0; y < height_px; y++) {
        for (int x = 0; x < width_px; x++) {
            const int u = (x - width_px / 2) * canvas->samples_per_px, v = (y - height_px / 2) * canvas->samples_per_px;
            const size_t column = (size_t)(known->orientation & PD_ORIENT_FLIP_X ? width_px - 1 - x : x);
            const size_t row = (size_t)(known->orientation & PD_ORIENT_FLIP_Y ? height_px - 1 - y : y);
            roi[known->orientation & PD_ORIENT_TRANSPOSE ? column * height_px + row : row * width_px + column] =
                resampled
                    ? pixel_area * between_samples(canvas, image, warp.c * u + warp.s * v, warp.c * v - warp.s * u)
                    : image[pd_canvas_index(canvas, x, y)];
        }
    }
}

#define LONGEST_TRACK_PX 5

static size_t area_of(const struct pd_readout *self)
{
    return (size_t)self->width_px * (size_t)self->height_px;
}

/* Copies the region of interest out of one of the channel's maps, or fills it with `otherwise` if there is none. */
static enum pd_status take_map(const struct pd_readout *self, const struct pd_channel *known, const char *name,
                               const struct pd_image *map, double otherwise, double *roi, struct pd_error *err)
{
    if (!map->pixels) {
        for (size_t i = 0; i < area_of(self); i++)
            roi[i] = otherwise;
        return PD_OK;
    }
    const int spare_x_px = map->width_px - self->width_px, spare_y_px = map->height_px - self->height_px;
    const bool placed = known->has_origin && (spare_x_px != 0 || spare_y_px != 0);
    const int x_px = placed ? known->origin_x_px : map->width_px / 2 - self->width_px / 2;
    const int y_px = placed ? known->origin_y_px : map->height_px / 2 - self->height_px / 2;
    if (x_px < 0 || y_px < 0 || x_px > spare_x_px || y_px > spare_y_px)
        return pd_fail(err, PD_ERR_CONFIG,
                       "cannot simulate: a %s of %d x %d px does not hold its channel's cut of %d x %d", name,
                       map->width_px, map->height_px, self->width_px, self->height_px);
    for (int y = 0; y < self->height_px; y++)
        for (int x = 0; x < self->width_px; x++)
            roi[(size_t)y * self->width_px + x] = map->pixels[(size_t)(y + y_px) * map->width_px + x + x_px];
    return PD_OK;
}

/* The median pixel gets a response of 1. One whose flat is negative or not a number is dead. */
static enum pd_status normalise_flat(struct pd_readout *self, struct pd_error *err)
{
    const size_t area = area_of(self);
    float *scratch = self->pixels;
    for (size_t i = 0; i < area; i++) {
        self->response[i] = isfinite(self->response[i]) ? fmax(self->response[i], 0) : 0;
        scratch[i] = (float)self->response[i];
    }
    const double median = pd_median(scratch, (int)area);
    if (median == 0)
        return pd_fail(err, PD_ERR_CONFIG, "cannot simulate: most of a flat's pixels are not positive numbers");
    for (size_t i = 0; i < area; i++)
        self->response[i] /= median;
    return PD_OK;
}

static size_t random_pixel(const struct pd_readout *self, struct pd_random *random)
{
    return (size_t)(pd_random_uniform(random) * (double)area_of(self));
}

static double flaw_electrons(const struct pd_readout *self, struct pd_random *random)
{
    return self->simulation->flaws.electrons * (0.5 + pd_random_uniform(random));
}

/* hot_electrons holds the bad-pixel map on entry. */
static void heat_pixels(struct pd_readout *self, int channel)
{
    struct pd_random random =
        pd_random_seeded(pd_scramble(self->simulation->flaws.seed) + channel, PD_STREAM_HOT_PIXELS);
    for (int i = 0; i < self->simulation->flaws.hot_px; i++)
        self->hot_electrons[random_pixel(self, &random)] = 1;
    for (size_t i = 0; i < area_of(self); i++)
        if (self->hot_electrons[i] != 0)
            self->hot_electrons[i] = flaw_electrons(self, &random);
}

enum pd_status pd_readout_init(struct pd_readout *readout, const struct pd_settings *settings,
                               const struct pd_simulation *simulation, int channel, struct pd_error *err)
{
    const struct pd_channel *known = &settings->channels[channel];
    const int width_px = pd_cut_width_px(settings, channel), height_px = pd_cut_height_px(settings, channel);
    const size_t area = (size_t)width_px * (size_t)height_px;
    *readout = (struct pd_readout){
        .simulation = simulation,
        .width_px = width_px,
        .height_px = height_px,
        .gain = pow(simulation->gain, channel),
        .full_counts = settings->saturation_counts > 0 ? settings->saturation_counts : INFINITY,
        .electrons = calloc(area, sizeof(double)),
        .dark_counts = calloc(area, sizeof(double)),
        .response = calloc(area, sizeof(double)),
        .hot_electrons = calloc(area, sizeof(double)),
        .pixels = calloc(area, sizeof(float)),
    };
    if (!readout->electrons || !readout->dark_counts || !readout->response || !readout->hot_electrons ||
        !readout->pixels)
        return pd_fail(err, PD_ERR_NOMEM, "out of memory for a simulated frame of %d x %d px", width_px, height_px);
    PD_TRY(take_map(readout, known, "dark", &known->dark, settings->bias_counts, readout->dark_counts, err));
    PD_TRY(take_map(readout, known, "flat", &known->flat, 1, readout->response, err));
    PD_TRY(take_map(readout, known, "bad-pixel map", &known->bad_pixels, 0, readout->hot_electrons, err));
    heat_pixels(readout, channel);
    return known->flat.pixels ? normalise_flat(readout, err) : PD_OK;
}

void pd_readout_free(struct pd_readout *readout)
{
    free(readout->electrons);
    free(readout->dark_counts);
    free(readout->response);
    free(readout->hot_electrons);
    free(readout->pixels);
    *readout = (struct pd_readout){ 0 };
}

/* A straight line that advances one pixel a step along its steeper axis. */
static void strike(struct pd_readout *self, int length_px, struct pd_random *random)
{
    const int start = (int)random_pixel(self, random);
    const double angle_rad = 2 * M_PI * pd_random_uniform(random), c = cos(angle_rad), s = sin(angle_rad);
    const double steeper = fmax(fabs(c), fabs(s));
    for (int step = 0; step < length_px; step++) {
        const int x = start % self->width_px + (int)rint(step * c / steeper);
        const int y = start / self->width_px + (int)rint(step * s / steeper);
        if (x >= 0 && x < self->width_px && y >= 0 && y < self->height_px)
            self->electrons[(size_t)y * self->width_px + x] += flaw_electrons(self, random);
    }
}

static void store(void *pixels, enum pd_pixel_type type, size_t index, double counts)
{
    if (type == PD_PIXEL_U8)
        ((uint8_t *)pixels)[index] = (uint8_t)fmin(fmax(rint(counts), 0), UINT8_MAX);
    else if (type == PD_PIXEL_U16)
        ((uint16_t *)pixels)[index] = (uint16_t)fmin(fmax(rint(counts), 0), UINT16_MAX);
    else
        ((float *)pixels)[index] = (float)counts;
}

struct pd_frame pd_readout_frame(struct pd_readout *readout, struct pd_random *noise, struct pd_random *flaws)
{
    const struct pd_simulation *camera = readout->simulation;
    for (size_t i = 0; i < area_of(readout); i++) {
        const double light = fmax(readout->electrons[i], 0) + camera->scene.sky_electrons;
        double electrons = light * readout->gain * readout->response[i];
        if (camera->noisy) {
            electrons = pd_random_poisson(noise, electrons);
            electrons += camera->read_noise_electrons * pd_random_normal(noise);
        }
        readout->electrons[i] = electrons + readout->hot_electrons[i];
    }
    for (int ray = 0; ray < camera->flaws.cosmic_rays; ray++)
        strike(readout, ray % 2 ? 2 + (int)((LONGEST_TRACK_PX - 1) * pd_random_uniform(flaws)) : 1, flaws);
    for (int i = 0; i < camera->flaws.nan_px; i++)
        readout->electrons[random_pixel(readout, flaws)] = NAN;

    for (size_t i = 0; i < area_of(readout); i++) {
        const double counts = readout->electrons[i] / camera->electrons_per_count + readout->dark_counts[i];
        store(readout->pixels, camera->pixel_type, i, counts > readout->full_counts ? readout->full_counts : counts);
    }
    return (struct pd_frame){ readout->pixels, camera->pixel_type, readout->width_px, readout->height_px };
}
