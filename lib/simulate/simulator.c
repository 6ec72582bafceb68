/* Renders a pair by multiplying the scene's spectrum by each channel's transfer function.
 *
 * Method: on a canvas wider than the frame, the scene's spectrum times each channel's transfer function gives the light
 * in its focal plane. Two channels at a time ride through as the real and imaginary parts of one array, since the scene
 * is real. Below two pixels per lambda/D the canvas has more samples than the frame has pixels, so that detail past the
 * detector's Nyquist frequency aliases as it does in a camera. */
#include <string.h>

#include "kernels/math/numerics.h"
#include "lib/optics/zernike.h"
#include "lib/simulate/camera.h"
#include "lib/simulate/transfer.h"

#define MIN_CANVAS_PX 256 /* room for the PSF's wings around a small frame */
#define MAX_ELECTRONS 1e12
#define MAX_PATH_NM 1e9

struct pd_simulator {
    struct pd_settings settings; /* its images are the caller's, and are not read after creation */
    struct pd_simulation simulation;
    struct pd_canvas canvas; /* its values become spectrum.re */
    struct pd_canvas_plane spectrum, images;
    struct pd_transfer *transfer;
    struct pd_readout readouts[PD_MAX_CHANNELS];
};

struct pd_simulation pd_simulation_default(void)
{
    return (struct pd_simulation){
        .scene = { .kind = PD_SCENE_SUNSPOT, .seed = 1, .peak_electrons = 30000, .total_electrons = 1e6 },
        .gain = 1,
        .noisy = true,
        .read_noise_electrons = 3,
        .electrons_per_count = 1,
        .pixel_type = PD_PIXEL_F32,
        .halo_cutoff_lambda_d = PD_DEFAULT_HALO_CUTOFF_LAMBDA_D,
        .flaws = { .electrons = 30000 },
    };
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
    const double frame_px = settings->frame_px, height_px = pd_frame_height_px(settings);
    const struct pd_flaws *flaws = &simulation->flaws;
    const int channel_count = pd_camera_channels(settings), last = channel_count > 1 ? channel_count - 1 : 1;
    const struct {
        const char *name;
        double value, min, max;
    } ranges[] = {
        { "the number of channels", channel_count, 1, PD_MAX_CHANNELS },
        { "the frame size", frame_px, 1, PD_MAX_FRAME_PX },
        { "the wavelength in nm", settings->wavelength_nm, 1e-3, MAX_PATH_NM },
        { "the frame's height", height_px, 1, PD_MAX_FRAME_PX },
        { "the bandwidth in nm", settings->bandwidth_nm, 0, settings->wavelength_nm },
        { "the sampling", settings->sampling, 0.5, 64 },
        { "the obscuration", settings->obscuration, 0, 0.99 },
        { "the refractive index", settings->refractive_index, 0.1, 10 },
        { "the bias", settings->bias_counts, -MAX_ELECTRONS, MAX_ELECTRONS },
        { "the mean light in electrons", simulation->scene.mean_electrons, 0, MAX_ELECTRONS },
        { "the peak light in electrons", simulation->scene.peak_electrons, 0, MAX_ELECTRONS },
        { "the star's light in electrons", simulation->scene.total_electrons, 0, MAX_ELECTRONS },
        { "the star's diameter in lambda/D", simulation->scene.source_lambda_d, 0, frame_px / settings->sampling },
        { "the sky in electrons", simulation->scene.sky_electrons, 0, MAX_ELECTRONS },
        { "the halo's Strehl ratio", simulation->halo_strehl, 0, 1 },
        { "the number of hot pixels", flaws->hot_px, 0, frame_px * height_px },
        { "the number of NaN pixels", flaws->nan_px, 0, frame_px * height_px },
        { "the number of cosmic rays", flaws->cosmic_rays, 0, frame_px * height_px },
        { "a flaw's electrons", flaws->electrons, 0, MAX_ELECTRONS },
        { "channel 1's shift in x", simulation->shift_x_px, -frame_px / last, frame_px / last },
        { "channel 1's shift in y", simulation->shift_y_px, -height_px / last, height_px / last },
        { "channel 1's gain", simulation->gain, 0, pow(1e3, 1.0 / last) },
        { "the read noise in electrons", simulation->read_noise_electrons, 0, MAX_ELECTRONS },
        { "electrons per count", simulation->electrons_per_count, 1e-9, MAX_ELECTRONS },
        { "the pixel type", simulation->pixel_type, PD_PIXEL_U8, PD_PIXEL_F32 },
    };
    for (size_t i = 0; i < sizeof ranges / sizeof *ranges; i++)
        PD_TRY(check_range(ranges[i].name, ranges[i].value, ranges[i].min, ranges[i].max, err));
    if (simulation->halo_strehl > 0)
        PD_TRY(check_range("the halo's cutoff in lambda/D", simulation->halo_cutoff_lambda_d, 1, 64, err));
    if (flaws->nan_px > 0 && simulation->pixel_type != PD_PIXEL_F32)
        return pd_fail(err, PD_ERR_CONFIG, "cannot simulate: NaN pixels need float32 frames");
    for (const struct pd_channel *known = settings->channels; known < settings->channels + channel_count; known++) {
        PD_TRY(check_range("a channel's orientation", known->orientation, 0, PD_ORIENTATIONS - 1, err));
        PD_TRY(check_range("a channel's scale", pd_view_scale(known), 1 - PD_MAX_SCALE_ERROR, 1 + PD_MAX_SCALE_ERROR,
                           err));
        PD_TRY(check_range("a channel's rotation in degrees", known->rotation_deg, -PD_MAX_ROTATION_DEG,
                           PD_MAX_ROTATION_DEG, err));
    }
    return PD_OK;
}

static struct pd_canvas canvas_for(const struct pd_settings *settings)
{
    const int width_px = settings->frame_px, height_px = pd_frame_height_px(settings);
    const double bluest_sampling = settings->sampling * (1 - settings->bandwidth_nm / settings->wavelength_nm / 2);
    int canvas_px = MIN_CANVAS_PX, samples_per_px = 1;
    while (2 * canvas_px < 3 * width_px || 2 * canvas_px < 3 * height_px)
        canvas_px *= 2;
    /* High orders are steep at the rim, and a point shows the light that a coarse pupil folds back from there. */
    const int pupil_px = settings->object == PD_OBJECT_POINT
                             ? 12 * (pd_zernike_order((int)fmin(settings->last_mode, PD_MAX_MODE)) - 4)
                             : 0;
    while (canvas_px < pupil_px * settings->sampling && canvas_px < PD_MAX_FRAME_PX)
        canvas_px *= 2;
    while (bluest_sampling * samples_per_px < pd_view_min_sampling(settings))
        samples_per_px *= 2;
    return (struct pd_canvas){ .side = canvas_px * samples_per_px,
                               .samples_per_px = samples_per_px,
                               .samples_per_lambda_d = settings->sampling * samples_per_px,
                               .width_px = width_px,
                               .height_px = height_px };
}

static enum pd_status build(struct pd_simulator *self, struct pd_error *err)
{
    self->canvas = canvas_for(&self->settings);
    for (int channel = 0; channel < pd_camera_channels(&self->settings); channel++)
        PD_TRY(pd_readout_init(&self->readouts[channel], &self->settings, &self->simulation, channel, err));
    PD_TRY(pd_transfer_create(&self->transfer, &self->settings, &self->simulation, &self->canvas, err));
    if (!pd_canvas_plane_allocate(&self->spectrum, &self->canvas) ||
        !pd_canvas_plane_allocate(&self->images, &self->canvas))
        return pd_fail(err, PD_ERR_NOMEM, "out of memory for a simulated field of %d samples", self->canvas.side);
    self->canvas.values = self->spectrum.re;
    return pd_scene_spectrum(&self->simulation.scene, &self->canvas, self->spectrum, err);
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
    if (status != PD_OK)
        pd_simulator_destroy(simulator);
    return status;
}

void pd_simulator_destroy(struct pd_simulator **simulator)
{
    struct pd_simulator *self = *simulator;
    if (!self)
        return;
    pd_transfer_destroy(&self->transfer);
    free(self->spectrum.re);
    free(self->images.re);
    for (int channel = 0; channel < PD_MAX_CHANNELS; channel++)
        pd_readout_free(&self->readouts[channel]);
    free(self);
    *simulator = NULL;
}

/* Turns the transfer function in `images` into the scene as seen through it. */
static void image_scene(struct pd_simulator *self)
{
    float *re = self->images.re, *im = self->images.im;
    const size_t area = pd_canvas_area(&self->canvas);
    const float scale = 1 / (float)area;
    for (size_t i = 0; i < area; i++) {
        const float scene_re = self->spectrum.re[i] * scale, scene_im = self->spectrum.im[i] * scale;
        const float product_re = re[i] * scene_re - im[i] * scene_im;
        im[i] = re[i] * scene_im + im[i] * scene_re;
        re[i] = product_re;
    }
    pd_fft_2d(re, im, self->canvas.side, +1);
}

enum pd_status pd_simulator_render(struct pd_simulator *simulator, const struct pd_simulated_exposure *exposure,
                                   struct pd_pair *pair, struct pd_error *err)
{
    const int width_px = simulator->canvas.width_px, height_px = simulator->canvas.height_px;
    for (int noll = PD_FIRST_MODE; noll <= PD_MAX_MODE; noll++)
        PD_TRY(check_range("a coefficient in nm", exposure->coefficients_nm[noll], -MAX_PATH_NM, MAX_PATH_NM, err));
    const int last_mode = !pd_has_noll_modes(&simulator->settings) ? simulator->settings.last_mode : PD_MAX_MODE;
    for (int mode = last_mode + 1; mode <= PD_MAX_MODE; mode++)
        if (exposure->coefficients_nm[mode] != 0)
            return pd_fail(err, PD_ERR_CONFIG, "cannot simulate mode %d: the basis ends at last_mode, which is %d",
                           mode, last_mode);
    PD_TRY(check_range("the scene's offset in x", exposure->scene_x_px, -width_px, width_px, err));
    PD_TRY(check_range("the scene's offset in y", exposure->scene_y_px, -height_px, height_px, err));

    pd_transfer_expose(simulator->transfer, exposure);
    struct pd_random noise = pd_random_seeded(exposure->noise_seed, PD_STREAM_NOISE);
    struct pd_random flaws = pd_random_seeded(exposure->noise_seed, PD_STREAM_FLAWS);
    for (int channel = 0; channel < pd_camera_channels(&simulator->settings); channel++) {
        if (channel % 2 == 0) {
            pd_transfer_compute(simulator->transfer, channel, simulator->images);
            image_scene(simulator);
        }
        const float *image = channel % 2 ? simulator->images.im : simulator->images.re;
        struct pd_readout *readout = &simulator->readouts[channel];
        pd_view_take(&simulator->settings.channels[channel], &simulator->canvas, image, readout->electrons);
        pair->frames[channel] = pd_readout_frame(readout, &noise, &flaws);
    }
    return PD_OK;
}

void pd_simulator_object(struct pd_simulator *simulator, const struct pd_simulated_exposure *exposure, float *image)
{
    /* Z2 = 2x, so a path of a nm RMS slopes by 4a across the pupil, and moves the image by 4a / lambda of lambda/D. */
    const struct pd_settings *settings = &simulator->settings;
    const struct pd_canvas *canvas = &simulator->canvas;
    const double px_per_nm = 4 * settings->sampling / settings->wavelength_nm;
    const double cutoff = canvas->side / canvas->samples_per_lambda_d;
    const double *known_nm = settings->channels[0].zernike_nm;
    const double shift_x_px = exposure->scene_x_px + px_per_nm * (exposure->coefficients_nm[2] + known_nm[2]);
    const double shift_y_px = exposure->scene_y_px + px_per_nm * (exposure->coefficients_nm[3] + known_nm[3]);

    /* Detail past the detector's Nyquist frequency cannot be restored either. */
    const int reach = canvas->side / canvas->samples_per_px / 2 - 1;
    memset(simulator->images.re, 0, 2 * pd_canvas_area(canvas) * sizeof(float));
    for (int y = -reach; y <= reach; y++) {
        for (int x = -reach; x <= reach; x++) {
            if (x * x + y * y > cutoff * cutoff)
                continue;
            const double phase_rad = -pd_canvas_tilt_rad(canvas, x, y, shift_x_px, shift_y_px);
            simulator->images.re[pd_canvas_bin(canvas, x, y)] = (float)cos(phase_rad);
            simulator->images.im[pd_canvas_bin(canvas, x, y)] = (float)sin(phase_rad);
        }
    }
    image_scene(simulator);

    const struct pd_simulation *simulation = &simulator->simulation;
    for (int y = 0; y < canvas->height_px; y++) {
        for (int x = 0; x < canvas->width_px; x++) {
            const double electrons =
                simulator->images.re[pd_canvas_index(canvas, x, y)] + simulation->scene.sky_electrons;
            image[(size_t)y * canvas->width_px + x] = (float)(electrons / simulation->electrons_per_count);
        }
    }
}
