/* The channels' OTFs from the pupil, averaged over the passband.
 *
 * Method: at each wavelength the pupil is sampled anew at its own size, PSF = |FFT(P exp(i phase))|^2, and the PSF's
 * transform is multiplied by the halo's. The passband is the mean of those. */
#include "lib/simulate/transfer.h"

#include <string.h>

#include "kernels/math/numerics.h"
#include "lib/optics/basis.h"
#include "lib/optics/zernike.h"
#include "lib/simulate/camera.h"

/* At the middles of equal parts of the band. They smear the rings as the whole band does, out to this many lambda/D
 * over the band's relative width. */
#define BAND_WAVELENGTHS 21

/* The turbulence that adaptive optics leave, averaged over a long exposure.
 *
 * Method: a phase with the radial power spectrum W(k) has the structure function
 *     D(r) = 2 integral of W(k) (1 - J0(2 pi k r)) 2 pi k dk,
 * and over a long exposure it multiplies the OTF by exp(-D / 2). k is in cycles across the pupil, which is lambda/D in
 * the image. */
#define HALO_STEPS 1024

/* Half the phase's structure function at the central wavelength, at even steps from 0 to one diameter. */
struct halo {
    double half_structure_rad2[HALO_STEPS + 1];
};

#define CYCLES_PER_STEP 0.125
#define LAST_CUTOFFS 16 /* 1% of the uncorrected variance lies further out */
#define LEAK_AT_CUTOFF 0.1

/* Kolmogorov's k^(-11/3), with an outer scale of one diameter. In the corrected zone a loop that lags behind the wind
 * leaves a share that grows as k^2, to a tenth at the zone's edge. */
static double residual_power(double cycles, double cutoff)
{
    const double left = cycles < cutoff ? LEAK_AT_CUTOFF * cycles * cycles / (cutoff * cutoff) : 1;
    return left * pow(cycles * cycles + 1, -11.0 / 6);
}

static void halo_init(struct halo *halo, double strehl, double cutoff_lambda_d)
{
    *halo = (struct halo){ 0 };
    const int steps = (int)(LAST_CUTOFFS * cutoff_lambda_d / CYCLES_PER_STEP);
    double variance = 0;
    for (int step = 0; step < steps; step++) {
        const double cycles = (step + 0.5) * CYCLES_PER_STEP, ring = cycles * residual_power(cycles, cutoff_lambda_d);
        variance += ring;
        for (int i = 1; i <= HALO_STEPS; i++)
            halo->half_structure_rad2[i] += ring * (1 - j0(2 * M_PI * cycles * i / HALO_STEPS));
    }
    for (int i = 1; i <= HALO_STEPS; i++)
        halo->half_structure_rad2[i] *= -log(strehl) / variance;
}

/* What multiplies the OTF between two points of the pupil. `wavenumber` is over the central wavelength's. */
static double halo_transfer(const struct halo *halo, double separation_diameters, double wavenumber)
{
    const double place = fmin(separation_diameters, 1) * HALO_STEPS;
    const int before = (int)fmin(place, HALO_STEPS - 1);
    const double *near = &halo->half_structure_rad2[before];
    return exp(-wavenumber * wavenumber * (near[0] + (near[1] - near[0]) * (place - before)));
}

struct pupil_sample {
    int16_t x, y; /* from the axis */
    float amplitude;
    double common_rad; /* of the exposure at hand */
    float kept;        /* the share of its amplitude that a step between segments leaves */
};

struct band_sample {
    double wavelength_nm;
    double radius; /* of the pupil, in samples */
    double power;  /* the sum of the squared amplitudes */
    struct pupil_sample *samples;
    size_t count;
    float *known_rad; /* [sample][channel]: the diversity, and the shift as a tilt */
};

struct pd_transfer {
    const struct pd_settings *settings;
    struct pd_canvas canvas;
    double wavelength_nm;
    struct band_sample band_samples[BAND_WAVELENGTHS];
    int wavelength_count;
    struct pd_basis_table basis;

    bool has_halo;
    struct halo halo;
    struct pd_canvas_plane field; /* scratch */
    struct pd_canvas_plane psfs;  /* scratch for the wavelengths after the first */
    struct pd_canvas_plane pixel; /* each channel's pixel response, which is real; none for point samples */
    int pixel_channel;            /* the first of those two, or -1 */
};

static enum pd_status sample_pupil(struct band_sample *band_sample, const struct pd_pupil *pupil,
                                   const struct pd_simulation *simulation, const struct pd_canvas *canvas,
                                   struct pd_error *err)
{
    const double radius = band_sample->radius, rad_per_nm = 2 * M_PI / band_sample->wavelength_nm;
    const int reach = (int)ceil(radius);
    const int channel_count = pd_camera_channels(pupil->settings);
    const size_t max_count = (size_t)(2 * reach + 1) * (2 * reach + 1);
    band_sample->samples = calloc(max_count, sizeof *band_sample->samples);
    float *known_rad = band_sample->known_rad = calloc(max_count * channel_count, sizeof *known_rad);
    if (!band_sample->samples || !known_rad)
        return pd_fail(err, PD_ERR_NOMEM, "out of memory for a simulated pupil of %d samples across", 2 * reach);
    for (int y = -reach; y <= reach; y++) {
        for (int x = -reach; x <= reach; x++) {
            const double amplitude = pd_pupil_amplitude(pupil, radius, x, y);
            if (amplitude == 0)
                continue;
            struct pupil_sample *sample = &band_sample->samples[band_sample->count++];
            *sample = (struct pupil_sample){ .x = (int16_t)x, .y = (int16_t)y, .amplitude = (float)amplitude };
            const double shift_rad = pd_canvas_tilt_rad(canvas, x, y, simulation->shift_x_px, simulation->shift_y_px);
            for (int channel = 0; channel < channel_count; channel++)
                *known_rad++ = (float)(rad_per_nm * pd_diversity_nm(pupil->settings, channel, x / radius, y / radius) +
                                       channel * shift_rad);
            band_sample->power += amplitude * amplitude;
        }
    }
    if (band_sample->count == 0)
        return pd_fail(err, PD_ERR_CONFIG, "cannot simulate: the obscuration leaves no pupil at this sampling");
    return PD_OK;
}

static enum pd_status sample_band(struct pd_transfer *self, const struct pd_pupil *pupil,
                                  const struct pd_simulation *simulation, struct pd_error *err)
{
    const double central_radius = self->canvas.side / self->canvas.samples_per_lambda_d / 2;
    const double bandwidth_nm = pupil->settings->bandwidth_nm;
    self->wavelength_count = bandwidth_nm > 0 ? BAND_WAVELENGTHS : 1;
    for (int i = 0; i < self->wavelength_count; i++) {
        struct band_sample *band_sample = &self->band_samples[i];
        band_sample->wavelength_nm = self->wavelength_nm + bandwidth_nm * ((i + 0.5) / self->wavelength_count - 0.5);
        band_sample->radius = central_radius * (self->wavelength_nm / band_sample->wavelength_nm);
        PD_TRY(sample_pupil(band_sample, pupil, simulation, &self->canvas, err));
    }
    return PD_OK;
}

enum pd_status pd_transfer_create(struct pd_transfer **transfer, const struct pd_settings *settings,
                                  const struct pd_simulation *simulation, const struct pd_canvas *canvas,
                                  struct pd_error *err)
{
    struct pd_transfer *self = *transfer = calloc(1, sizeof **transfer);
    if (!self)
        return pd_fail(err, PD_ERR_NOMEM, "out of memory for the simulator");
    self->settings = settings;
    self->pixel_channel = -1;
    self->canvas = *canvas;
    self->wavelength_nm = settings->wavelength_nm;
    struct pd_pupil pupil;
    PD_TRY(pd_pupil_init(&pupil, settings, err));
    PD_TRY(pd_basis_init(&self->basis, &pupil, err));
    PD_TRY(sample_band(self, &pupil, simulation, err));

    const bool sums_pixels = simulation->scene.kind == PD_SCENE_STAR;
    if (!pd_canvas_plane_allocate(&self->field, canvas) ||
        (self->wavelength_count > 1 && !pd_canvas_plane_allocate(&self->psfs, canvas)) ||
        (sums_pixels && !pd_canvas_plane_allocate(&self->pixel, canvas)))
        return pd_fail(err, PD_ERR_NOMEM, "out of memory for a simulated field of %d samples", canvas->side);
    self->has_halo = simulation->halo_strehl > 0;
    if (self->has_halo)
        halo_init(&self->halo, simulation->halo_strehl, simulation->halo_cutoff_lambda_d);
    return PD_OK;
}

void pd_transfer_destroy(struct pd_transfer **transfer)
{
    struct pd_transfer *self = *transfer;
    if (!self)
        return;
    for (int i = 0; i < self->wavelength_count; i++) {
        free(self->band_samples[i].samples);
        free(self->band_samples[i].known_rad);
    }
    pd_basis_free(&self->basis);
    free(self->field.re);
    free(self->psfs.re);
    free(self->pixel.re);
    free(self);
    *transfer = NULL;
}

/* For up to a run of samples. */
static void find_paths(const struct pd_transfer *self, const struct pupil_sample *samples, int count, double radius,
                       const double *coefficients_nm, double paths_nm[PD_ZERNIKE_RUN])
{
    int last = PD_MAX_MODE;
    while (last > 1 && coefficients_nm[last] == 0)
        last--;
    double x[PD_ZERNIKE_RUN] = { 0 }, y[PD_ZERNIKE_RUN] = { 0 };
    for (int i = 0; i < count; i++) {
        x[i] = samples[i].x / radius;
        y[i] = samples[i].y / radius;
    }
    if (pd_basis_is_zernike(&self->basis) || last < PD_FIRST_BASIS_MODE) {
        pd_zernike_sums(last, coefficients_nm, x, y, paths_nm);
        return;
    }
    for (int i = 0; i < count; i++) {
        double modes[PD_MAX_MODE + 1];
        pd_basis_values(&self->basis, x[i], y[i], 1 / radius, modes);
        paths_nm[i] = 0;
        for (int mode = PD_FIRST_MODE; mode <= last; mode++)
            paths_nm[i] += coefficients_nm[mode] * modes[mode];
    }
}

static void set_common_phase(struct pd_transfer *self, const struct band_sample *band_sample,
                             const struct pd_simulated_exposure *exposure)
{
    double paths_nm[PD_ZERNIKE_RUN] = { 0 };
    for (size_t i = 0; i < band_sample->count; i++) {
        struct pupil_sample *sample = &band_sample->samples[i];
        if (i % PD_ZERNIKE_RUN == 0)
            find_paths(self, sample, (int)fmin(PD_ZERNIKE_RUN, (double)(band_sample->count - i)), band_sample->radius,
                       exposure->coefficients_nm, paths_nm);
        sample->common_rad =
            2 * M_PI * paths_nm[i % PD_ZERNIKE_RUN] / band_sample->wavelength_nm +
            pd_canvas_tilt_rad(&self->canvas, sample->x, sample->y, exposure->scene_x_px, exposure->scene_y_px);
        sample->kept = 1;
    }
}

/* A sample on more than one segment has the mean of their fields. */
static void add_steps(const struct pd_transfer *self, const struct band_sample *band_sample,
                      const struct pd_simulated_exposure *exposure)
{
    const struct pd_segments *segments = &self->basis.segments;
    float modes_nm[PD_MAX_BASIS_PLANES];
    for (int i = 0; i < pd_segments_mode_count(segments); i++)
        modes_nm[i] = (float)exposure->coefficients_nm[PD_FIRST_BASIS_MODE + i];
    const double width = 1 / band_sample->radius;
    for (size_t i = 0; i < band_sample->count && segments->count > 0; i++) {
        struct pupil_sample *sample = &band_sample->samples[i];
        const struct pd_cover cover = pd_segments_cover(segments, sample->x * width, sample->y * width, width);
        const pd_complex factor =
            pd_segments_edge_factor(segments, &cover, modes_nm, (float)(2 * M_PI / band_sample->wavelength_nm));
        sample->common_rad += atan2f(factor.im, factor.re);
        sample->kept = hypotf(factor.re, factor.im);
    }
}

void pd_transfer_expose(struct pd_transfer *transfer, const struct pd_simulated_exposure *exposure)
{
    for (int i = 0; i < transfer->wavelength_count; i++) {
        set_common_phase(transfer, &transfer->band_samples[i], exposure);
        add_steps(transfer, &transfer->band_samples[i], exposure);
    }
}

/* Centred on sample 0. Its sum is the wavelength's share of the light, and 0 past the last channel. */
static void make_psf(struct pd_transfer *self, const struct band_sample *band_sample, int channel, float *psf)
{
    const size_t area = pd_canvas_area(&self->canvas);
    const int channel_count = pd_camera_channels(self->settings);
    if (channel == channel_count) {
        memset(psf, 0, area * sizeof *psf);
        return;
    }
    float *re = self->field.re, *im = self->field.im;
    memset(re, 0, 2 * area * sizeof *re);
    for (size_t i = 0; i < band_sample->count; i++) {
        const struct pupil_sample *sample = &band_sample->samples[i];
        const double phase_rad = sample->common_rad + band_sample->known_rad[i * channel_count + channel];
        const size_t index = pd_canvas_bin(&self->canvas, sample->x, sample->y);
        re[index] = (float)(sample->kept * sample->amplitude * cos(phase_rad));
        im[index] = (float)(sample->kept * sample->amplitude * sin(phase_rad));
    }
    pd_fft_2d(re, im, self->canvas.side, -1);
    const float scale = (float)(1 / (band_sample->power * (double)area * self->wavelength_count));
    for (size_t i = 0; i < area; i++)
        psf[i] = (re[i] * re[i] + im[i] * im[i]) * scale;
}

static void apply_halo(const struct pd_transfer *self, const struct band_sample *band_sample,
                       struct pd_canvas_plane packed)
{
    const int reach = (int)fmin(2 * band_sample->radius + 2, 0.5 * self->canvas.side);
    for (int y = -reach; y < reach; y++) {
        for (int x = -reach; x < reach; x++) {
            const float kept = (float)halo_transfer(&self->halo, sqrt(x * x + y * y) / (2 * band_sample->radius),
                                                    self->wavelength_nm / band_sample->wavelength_nm);
            packed.re[pd_canvas_bin(&self->canvas, x, y)] *= kept;
            packed.im[pd_canvas_bin(&self->canvas, x, y)] *= kept;
        }
    }
}

/* Each channel's function is Hermitian, so with H = H0 + i H1 and real, even responses M0 and M1,
 *     M0 H0 + i M1 H1 = (M0 + M1) / 2 H(k) + (M0 - M1) / 2 conj H(-k). */
static void apply_pixels(struct pd_transfer *self, int channel, struct pd_canvas_plane packed)
{
    const struct pd_canvas *canvas = &self->canvas;
    if (channel != self->pixel_channel) {
        pd_view_pixel_response(&self->settings->channels[channel], canvas, self->pixel.re);
        if (channel + 1 < pd_camera_channels(self->settings))
            pd_view_pixel_response(&self->settings->channels[channel + 1], canvas, self->pixel.im);
        self->pixel_channel = channel;
    }
    const struct pd_canvas_plane before = self->field;
    memcpy(before.re, packed.re, 2 * pd_canvas_area(canvas) * sizeof(float));
    for (int y = 0; y < canvas->side; y++) {
        for (int x = 0; x < canvas->side; x++) {
            const size_t index = pd_canvas_bin(canvas, x, y), opposite = pd_canvas_bin(canvas, -x, -y);
            const float mean = (self->pixel.re[index] + self->pixel.im[index]) / 2, rest = self->pixel.re[index] - mean;
            packed.re[index] = mean * before.re[index] + rest * before.re[opposite];
            packed.im[index] = mean * before.im[index] - rest * before.im[opposite];
        }
    }
}

void pd_transfer_compute(struct pd_transfer *transfer, int channel, struct pd_canvas_plane packed)
{
    for (int i = 0; i < transfer->wavelength_count; i++) {
        const struct band_sample *band_sample = &transfer->band_samples[i];
        const struct pd_canvas_plane own = i == 0 ? packed : transfer->psfs;
        make_psf(transfer, band_sample, channel, own.re);
        make_psf(transfer, band_sample, channel + 1, own.im);
        pd_fft_2d(own.re, own.im, transfer->canvas.side, -1);
        if (transfer->has_halo)
            apply_halo(transfer, band_sample, own);
        for (size_t index = 0; i > 0 && index < 2 * pd_canvas_area(&transfer->canvas); index++)
            packed.re[index] += own.re[index];
    }
    if (transfer->pixel.re)
        apply_pixels(transfer, channel, packed);
}
