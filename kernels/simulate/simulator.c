/* Method: on a canvas wider than the frame, PSF = |FFT(P exp(i phase))|^2, and a frame is the scene convolved with it.
 * The two channels' PSFs ride through the convolution as the real and imaginary parts of one array, since the scene is
 * real. Below two pixels per lambda/D the canvas has two samples a pixel and the frame keeps every other one, so that
 * detail past the detector's Nyquist frequency aliases as it does in a camera. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/math/fft.h"
#include "kernels/math/random.h"
#include "kernels/optics/pupil.h"
#include "kernels/optics/zernike.h"
#include "kernels/simulate/scene.h"

#define MIN_CANVAS_PX 256 /* room for the PSF's wings around a small frame */
#define MAX_ELECTRONS 1e12
#define MAX_PATH_NM 1e9

struct plane {
    float *re, *im;
};

struct pupil_sample {
    int x, y; /* from the axis */
    double amplitude;
    double known_rad[PD_CHANNELS]; /* the diversity, and channel 1's shift as a tilt */
    double common_rad;             /* of the pair at hand */
};

struct pd_simulator {
    struct pd_settings settings;
    struct pd_simulation simulation;
    struct pd_canvas canvas; /* its values become spectrum.re */
    size_t area;
    double pupil_radius; /* in samples */
    struct pupil_sample *pupil;
    size_t pupil_count;
    double psf_sum;
    struct plane spectrum, field, images;
    void *pixels[PD_CHANNELS];
};

struct pd_simulation pd_simulation_default(void)
{
    return (struct pd_simulation){ .scene = { .kind = PD_SCENE_SUNSPOT, .seed = 1, .peak_electrons = 30000 },
                                   .gain = 1,
                                   .noisy = true,
                                   .read_noise_electrons = 3,
                                   .electrons_per_count = 1,
                                   .pixel_type = PD_PIXEL_F32 };
}

static enum pd_status check_range(const char *name, double value, double min, double max, struct pd_error *err)
{
    if (value >= min && value <= max)
        return PD_OK;
    return pd_fail(err, PD_ERR_CONFIG, "cannot simulate: %s is %g; expected %g to %g", name, value, min, max);
}

static enum pd_status check_inputs(const struct pd_settings *settings, const struct pd_simulation *simulation,
                                   struct pd_error *err)
{
    const double frame_px = settings->frame_px;
    const struct {
        const char *name;
        double value, min, max;
    } ranges[] = {
        { "the frame size", frame_px, 1, PD_MAX_FRAME_PX },
        { "the wavelength in nm", settings->wavelength_nm, 1e-3, MAX_PATH_NM },
        { "the sampling", settings->sampling, 1, 64 },
        { "the obscuration", settings->obscuration, 0, 0.99 },
        { "the refractive index", settings->refractive_index, 0.1, 10 },
        { "the bias", settings->bias_counts, -MAX_ELECTRONS, MAX_ELECTRONS },
        { "the mean light in electrons", simulation->scene.mean_electrons, 0, MAX_ELECTRONS },
        { "the peak light in electrons", simulation->scene.peak_electrons, 0, MAX_ELECTRONS },
        { "channel 1's shift in x", simulation->shift_x_px, -frame_px, frame_px },
        { "channel 1's shift in y", simulation->shift_y_px, -frame_px, frame_px },
        { "channel 1's gain", simulation->gain, 0, 1e3 },
        { "the read noise in electrons", simulation->read_noise_electrons, 0, MAX_ELECTRONS },
        { "electrons per count", simulation->electrons_per_count, 1e-9, MAX_ELECTRONS },
        { "the pixel type", simulation->pixel_type, PD_PIXEL_U8, PD_PIXEL_F32 },
    };
    for (size_t i = 0; i < sizeof ranges / sizeof *ranges; i++)
        PD_TRY(check_range(ranges[i].name, ranges[i].value, ranges[i].min, ranges[i].max, err));
    return PD_OK;
}

/* The phase at frequency or pupil sample (x, y) that moves an image towards higher columns and rows. */
static double tilt_rad(const struct pd_simulator *self, int x, int y, double shift_x_px, double shift_y_px)
{
    return 2 * M_PI * (x * shift_x_px + y * shift_y_px) * self->canvas.samples_per_px / self->canvas.side;
}

static size_t wrapped_index(const struct pd_simulator *self, int x, int y)
{
    const int side = self->canvas.side;
    return (size_t)((y + side) % side) * side + (x + side) % side;
}

static void sample_pupil(struct pd_simulator *self, const struct pd_pupil *pupil, int reach)
{
    const double radius = self->pupil_radius, rad_per_nm = 2 * M_PI / self->settings.wavelength_nm;
    for (int y = -reach; y <= reach; y++) {
        for (int x = -reach; x <= reach; x++) {
            const double amplitude = pd_pupil_amplitude(pupil, radius, x, y);
            if (amplitude == 0)
                continue;
            struct pupil_sample *sample = &self->pupil[self->pupil_count++];
            *sample = (struct pupil_sample){ .x = x, .y = y, .amplitude = amplitude };
            for (int channel = 0; channel < PD_CHANNELS; channel++)
                sample->known_rad[channel] =
                    rad_per_nm * pd_diversity_nm(&self->settings, channel, x / radius, y / radius);
            sample->known_rad[1] += tilt_rad(self, x, y, self->simulation.shift_x_px, self->simulation.shift_y_px);
            self->psf_sum += amplitude * amplitude * (double)self->area;
        }
    }
}

static bool allocate_plane(struct plane *plane, size_t area)
{
    plane->re = calloc(2 * area, sizeof(float));
    plane->im = plane->re ? plane->re + area : NULL;
    return plane->re;
}

static enum pd_status build(struct pd_simulator *self, struct pd_error *err)
{
    const int frame_px = self->settings.frame_px, samples_per_px = self->settings.sampling < 2 ? 2 : 1;
    struct pd_pupil pupil;
    PD_TRY(pd_pupil_init(&pupil, &self->settings, err));
    int canvas_px = MIN_CANVAS_PX;
    while (2 * canvas_px < 3 * frame_px)
        canvas_px *= 2;
    self->canvas = (struct pd_canvas){ .side = canvas_px * samples_per_px,
                                       .samples_per_px = samples_per_px,
                                       .samples_per_lambda_d = self->settings.sampling * samples_per_px,
                                       .frame_px = frame_px };
    self->area = (size_t)self->canvas.side * self->canvas.side;
    self->pupil_radius = canvas_px / self->settings.sampling / 2;

    const int reach = (int)ceil(self->pupil_radius);
    self->pupil = calloc((size_t)(2 * reach + 1) * (2 * reach + 1), sizeof *self->pupil);
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        self->pixels[channel] = calloc((size_t)frame_px * frame_px, sizeof(float));
    if (!self->pupil || !self->pixels[0] || !self->pixels[1] || !allocate_plane(&self->spectrum, self->area) ||
        !allocate_plane(&self->field, self->area) || !allocate_plane(&self->images, self->area))
        return pd_fail(err, PD_ERR_NOMEM, "out of memory for a simulated field of %d px", canvas_px);

    self->canvas.values = self->spectrum.re;
    PD_TRY(pd_scene_draw(&self->simulation.scene, &self->canvas, err));
    pd_fft_2d(self->spectrum.re, self->spectrum.im, self->canvas.side, -1);
    sample_pupil(self, &pupil, reach);
    if (self->pupil_count == 0)
        return pd_fail(err, PD_ERR_CONFIG, "cannot simulate: the obscuration leaves no pupil at this sampling");
    return PD_OK;
}

enum pd_status pd_simulator_create(struct pd_simulator **simulator, const struct pd_settings *settings,
                                   const struct pd_simulation *simulation, struct pd_error *err)
{
    *simulator = NULL;
    PD_TRY(check_inputs(settings, simulation, err));
    *simulator = calloc(1, sizeof **simulator);
    if (!*simulator)
        return pd_fail(err, PD_ERR_NOMEM, "out of memory for the simulator");
    (*simulator)->settings = *settings;
    (*simulator)->simulation = *simulation;
    const enum pd_status status = build(*simulator, err);
    (*simulator)->settings.pupil.amplitude = NULL; /* the caller's */
    if (status != PD_OK)
        pd_simulator_destroy(simulator);
    return status;
}

void pd_simulator_destroy(struct pd_simulator **simulator)
{
    struct pd_simulator *self = *simulator;
    if (!self)
        return;
    free(self->pupil);
    free(self->spectrum.re);
    free(self->field.re);
    free(self->images.re);
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        free(self->pixels[channel]);
    free(self);
    *simulator = NULL;
}

static void set_common_phase(struct pd_simulator *self, const struct pd_simulated_exposure *exposure)
{
    int last = PD_MAX_MODE;
    while (last > 1 && exposure->coefficients_nm[last] == 0)
        last--;
    for (struct pupil_sample *sample = self->pupil; sample < self->pupil + self->pupil_count; sample++) {
        double modes[PD_MAX_MODE + 1], path_nm = 0;
        pd_zernike_values(last, sample->x / self->pupil_radius, sample->y / self->pupil_radius, modes);
        for (int noll = PD_FIRST_MODE; noll <= last; noll++)
            path_nm += exposure->coefficients_nm[noll] * modes[noll];
        sample->common_rad = 2 * M_PI * path_nm / self->settings.wavelength_nm +
                             tilt_rad(self, sample->x, sample->y, exposure->scene_x_px, exposure->scene_y_px);
    }
}

/* Centred on sample 0, with a sum of 1. */
static void make_psf(struct pd_simulator *self, int channel, float *psf)
{
    float *re = self->field.re, *im = self->field.im;
    memset(re, 0, 2 * self->area * sizeof *re);
    for (const struct pupil_sample *sample = self->pupil; sample < self->pupil + self->pupil_count; sample++) {
        const double phase_rad = sample->common_rad + sample->known_rad[channel];
        const size_t at = wrapped_index(self, sample->x, sample->y);
        re[at] = (float)(sample->amplitude * cos(phase_rad));
        im[at] = (float)(sample->amplitude * sin(phase_rad));
    }
    pd_fft_2d(re, im, self->canvas.side, -1);
    const float scale = (float)(1 / self->psf_sum);
    for (size_t i = 0; i < self->area; i++)
        psf[i] = (re[i] * re[i] + im[i] * im[i]) * scale;
}

/* Turns the transfer function in `images` into the scene as seen through it. */
static void image_scene(struct pd_simulator *self)
{
    float *re = self->images.re, *im = self->images.im;
    const float scale = 1 / (float)self->area;
    for (size_t i = 0; i < self->area; i++) {
        const float scene_re = self->spectrum.re[i] * scale, scene_im = self->spectrum.im[i] * scale;
        const float product_re = re[i] * scene_re - im[i] * scene_im;
        im[i] = re[i] * scene_im + im[i] * scene_re;
        re[i] = product_re;
    }
    pd_fft_2d(re, im, self->canvas.side, +1);
}

static double light_at(const struct pd_canvas *canvas, const float *image, int x_px, int y_px)
{
    return image[pd_canvas_index(canvas, y_px) * canvas->side + pd_canvas_index(canvas, x_px)];
}

static void store(void *pixels, enum pd_pixel_type type, size_t at, double counts)
{
    if (type == PD_PIXEL_U8)
        ((uint8_t *)pixels)[at] = (uint8_t)fmin(fmax(rint(counts), 0), UINT8_MAX);
    else if (type == PD_PIXEL_U16)
        ((uint16_t *)pixels)[at] = (uint16_t)fmin(fmax(rint(counts), 0), UINT16_MAX);
    else
        ((float *)pixels)[at] = (float)counts;
}

static void detect(struct pd_simulator *self, int channel, const float *image, struct pd_random *random)
{
    const struct pd_simulation *camera = &self->simulation;
    const int frame_px = self->settings.frame_px;
    const double full_counts = self->settings.saturation_counts > 0 ? self->settings.saturation_counts : INFINITY;
    for (int y = 0; y < frame_px; y++) {
        for (int x = 0; x < frame_px; x++) {
            double electrons = fmax(light_at(&self->canvas, image, x, y), 0) * (channel == 1 ? camera->gain : 1);
            if (camera->noisy) {
                electrons = pd_random_poisson(random, electrons);
                electrons += camera->read_noise_electrons * pd_random_normal(random);
            }
            const double counts = electrons / camera->electrons_per_count + self->settings.bias_counts;
            store(self->pixels[channel], camera->pixel_type, (size_t)y * frame_px + x, fmin(counts, full_counts));
        }
    }
}

enum pd_status pd_simulator_render(struct pd_simulator *simulator, const struct pd_simulated_exposure *exposure,
                                   struct pd_pair *pair, struct pd_error *err)
{
    const int frame_px = simulator->settings.frame_px;
    for (int noll = PD_FIRST_MODE; noll <= PD_MAX_MODE; noll++)
        PD_TRY(check_range("a coefficient in nm", exposure->coefficients_nm[noll], -MAX_PATH_NM, MAX_PATH_NM, err));
    PD_TRY(check_range("the scene's offset in x", exposure->scene_x_px, -frame_px, frame_px, err));
    PD_TRY(check_range("the scene's offset in y", exposure->scene_y_px, -frame_px, frame_px, err));

    float *const images[PD_CHANNELS] = { simulator->images.re, simulator->images.im };
    set_common_phase(simulator, exposure);
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        make_psf(simulator, channel, images[channel]);
    pd_fft_2d(images[0], images[1], simulator->canvas.side, -1);
    image_scene(simulator);

    struct pd_random random = pd_random_seeded(exposure->noise_seed, PD_STREAM_NOISE);
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        detect(simulator, channel, images[channel], &random);
        pair->frames[channel] =
            (struct pd_frame){ simulator->pixels[channel], simulator->simulation.pixel_type, frame_px, frame_px };
    }
    return PD_OK;
}

void pd_simulator_object(struct pd_simulator *simulator, const struct pd_simulated_exposure *exposure, float *image)
{
    /* Z2 = 2x, so a path of a nm RMS slopes by 4a across the pupil, and moves the image by 4a / lambda of lambda/D. */
    const struct pd_settings *settings = &simulator->settings;
    const double px_per_nm = 4 * settings->sampling / settings->wavelength_nm, cutoff = 2 * simulator->pupil_radius;
    const double *known_nm = settings->channels[0].zernike_nm;
    const double shift_x_px = exposure->scene_x_px + px_per_nm * (exposure->coefficients_nm[2] + known_nm[2]);
    const double shift_y_px = exposure->scene_y_px + px_per_nm * (exposure->coefficients_nm[3] + known_nm[3]);

    /* Detail past the detector's Nyquist frequency cannot be restored either. */
    const int reach = simulator->canvas.side / simulator->canvas.samples_per_px / 2 - 1;
    memset(simulator->images.re, 0, 2 * simulator->area * sizeof(float));
    for (int y = -reach; y <= reach; y++) {
        for (int x = -reach; x <= reach; x++) {
            if (x * x + y * y > cutoff * cutoff)
                continue;
            const double phase_rad = -tilt_rad(simulator, x, y, shift_x_px, shift_y_px);
            simulator->images.re[wrapped_index(simulator, x, y)] = (float)cos(phase_rad);
            simulator->images.im[wrapped_index(simulator, x, y)] = (float)sin(phase_rad);
        }
    }
    image_scene(simulator);

    for (int y = 0; y < settings->frame_px; y++)
        for (int x = 0; x < settings->frame_px; x++)
            image[(size_t)y * settings->frame_px + x] =
                (float)(light_at(&simulator->canvas, simulator->images.re, x, y) /
                        simulator->simulation.electrons_per_count);
}
