/* The pupil's tables.
 *
 * Each wavelength has a pupil of its own size: at a shorter one the same path is more phase, and the pupil more
 * samples.
 *
 * The open area and the modes follow the fitted radius. Tilt, the diversity and the amplitude's terms keep to the
 * configured one, so that a new radius neither moves an image nor changes its defocus. */
#include "lib/optics/sampler.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/math/simd.h"
#include "lib/optics/optics.h"
#include "lib/optics/zernike.h"

/* A sample that is less open than this at the rim gets a smaller derivative than its own, which keeps that finite. */
#define MIN_RIM_AMPLITUDE 0.02

/* The phase that moves a point's PSF from the grid's corner to the frame's axis. */
static double centring_rad(const struct pd_shape *shape, int x_px, int y_px)
{
    const int steps =
        (x_px * (shape->width_px / 2) + y_px * (shape->height_px / 2)) * shape->subsamples % shape->grid_px;
    return shape->is_point ? 2 * M_PI * steps / shape->grid_px : 0;
}

/* Of the amplitude's logarithm by the radius's. */
static double rim_derivative(const struct pd_pupil *pupil, double radius_px, int x_px, int y_px, double amplitude)
{
    const double step_px = 0.05;
    const double change = pd_pupil_amplitude(pupil, radius_px + step_px, x_px, y_px) -
                          pd_pupil_amplitude(pupil, radius_px - step_px, x_px, y_px);
    return change * radius_px / (2 * step_px) / fmax(amplitude, MIN_RIM_AMPLITUDE);
}

/* Writes a sample of each plane from pupil_index to the tail, and returns the open share. */
static double sample_point(const struct pd_sampler *sampler, const struct pd_shape *shape, double wavenumber,
                           double growth, int x_px, int y_px, double *known_rad, double *planes)
{
    const double configured_px = shape->radius_px * wavenumber, radius_px = configured_px * growth;
    const double open_share = pd_pupil_amplitude(&sampler->pupil, radius_px, x_px, y_px);
    if (open_share == 0)
        return 0;
    const double x = x_px / configured_px, y = y_px / configured_px;
    for (int channel = 0; channel < sampler->settings.channel_count; channel++)
        known_rad[channel] = 2 * M_PI / sampler->settings.wavelength_nm * wavenumber *
                                 pd_diversity_nm(&sampler->settings, channel, x, y) +
                             centring_rad(shape, x_px, y_px);

    static const int amplitude_terms[PD_AMPLITUDE_TERMS] = { 2, 3, 4, 5, 6, 11 };
    double modes[PD_MAX_MODE + 1], *slow = planes + shape->pupil_index;
    pd_zernike_values(amplitude_terms[PD_AMPLITUDE_TERMS - 1], x, y, modes);
    slow[PD_PUPIL_LOG_RADIUS] = rim_derivative(&sampler->pupil, radius_px, x_px, y_px, open_share);
    for (int i = 0; i < PD_AMPLITUDE_TERMS; i++)
        slow[PD_PUPIL_LOG_AMPLITUDE + i] = modes[amplitude_terms[i]];
    slow[PD_PUPIL_DIVERSITY] = known_rad[sampler->diversity.ends[1]] - known_rad[sampler->diversity.ends[0]];
    for (int parameter = shape->tilt_index; parameter < shape->mode_index; parameter++)
        planes[parameter] = wavenumber * modes[2 + (parameter - shape->tilt_index) % 2];

    pd_fitted_modes_values(&sampler->modes, x / growth, y / growth, 1 / radius_px, modes);
    for (int parameter = shape->mode_index; parameter < shape->tail_index; parameter++)
        planes[parameter] = wavenumber * modes[4 + parameter - shape->mode_index];
    return open_share;
}

static void sample_planes(struct pd_sampler *sampler, struct pd_optics *optics, int wavelength, double wavenumber,
                          double growth)
{
    const struct pd_shape *shape = &optics->shape;
    const int side = shape->pupil_px, half = side / 2;
    const size_t samples = (size_t)pd_pupil_samples(shape), plane = (size_t)side * (size_t)side;
    const size_t first = (size_t)wavelength * plane;
    const double radius_px = shape->radius_px * wavenumber * growth;
    for (int i = 0; i < side * side; i++) {
        double known_rad[PD_MAX_CHANNELS] = { 0 }, planes[PD_MAX_PARAMETERS] = { 0 };
        const size_t sample = first + (size_t)i;
        const int x_px = i / side - half, y_px = i % side - half;
        sampler->open_shares[sample] =
            (float)sample_point(sampler, shape, wavenumber, growth, x_px, y_px, known_rad, planes);
        for (int channel = 0; channel < sampler->settings.channel_count; channel++)
            sampler->known_rad[(size_t)channel * samples + sample] = (float)known_rad[channel];
        for (int parameter = shape->pupil_index; parameter < shape->tail_index; parameter++)
            optics->modes[(size_t)parameter * samples + sample] = (float)planes[parameter];
        if (sampler->open_shares[sample] > 0)
            pd_edges_note(&sampler->edges, sample, x_px / radius_px, y_px / radius_px, 1 / radius_px,
                          2 * M_PI / sampler->settings.wavelength_nm * wavenumber);
    }

    const int tip = shape->mode_index - 2;
    const struct pd_planes reported = { optics->modes + (size_t)tip * samples + first, shape->tail_index - tip, plane,
                                        samples };
    const struct pd_planes tail = { optics->modes + (size_t)shape->tail_index * samples + first, sampler->tail.count,
                                    plane, samples };
    pd_tail_sample(&sampler->tail, radius_px, side, sampler->open_shares + first, reported, tail, sampler->scratch);
    for (size_t k = 0; k < (size_t)tail.count && wavenumber != 1; k++)
        for (size_t i = 0; i < plane; i++)
            tail.values[k * samples + i] *= (float)wavenumber;
}

PD_VECTORISED static void shape_beam(const struct pd_sampler *sampler, const float *slow, int wavelength,
                                     double light_share, struct pd_optics *optics)
{
    const struct pd_shape *shape = &optics->shape;
    const size_t samples = (size_t)pd_pupil_samples(shape), plane = samples / (size_t)shape->wavelengths;
    const size_t first = (size_t)wavelength * plane;
    const float *planes = optics->modes + (size_t)shape->pupil_index * samples + first;
    float *amplitude = optics->amplitude + first;
    memset(amplitude, 0, plane * sizeof *amplitude); /* its logarithm, at first */
    for (size_t term = PD_PUPIL_LOG_AMPLITUDE; term < PD_PUPIL_DIVERSITY; term++) {
        const float amount = slow[term];
        for (size_t i = 0; i < (amount != 0 ? plane : 0); i++)
            amplitude[i] += amount * planes[term * samples + i];
    }
    double power = 0;
    for (size_t i = 0; i < plane; i++) {
        amplitude[i] = sampler->open_shares[first + i] * (amplitude[i] == 0 ? 1 : expf(amplitude[i]));
        power += (double)amplitude[i] * amplitude[i];
    }
    const float scale = (float)(sqrt(light_share / power) / shape->grid_px);
    for (size_t i = 0; i < plane; i++)
        amplitude[i] *= scale;
}

PD_VECTORISED static void scale_diversity(const struct pd_sampler *sampler, float change, struct pd_optics *optics)
{
    const size_t samples = (size_t)pd_pupil_samples(&optics->shape);
    const float *plane = optics->modes + (size_t)(optics->shape.pupil_index + PD_PUPIL_DIVERSITY) * samples;
    for (size_t channel = 0; channel < (size_t)sampler->settings.channel_count; channel++) {
        const float amount = change * sampler->diversity.shares[channel];
        for (size_t i = 0; i < samples; i++)
            optics->diversity_rad[channel * samples + i] =
                sampler->known_rad[channel * samples + i] + amount * plane[i];
    }
}

void pd_sample_optics(struct pd_sampler *sampler, const float *slow, enum pd_optics_change change,
                      struct pd_optics *optics)
{
    const struct pd_passband band = pd_passband_of(&sampler->settings);
    sampler->edges.count = change == PD_CHANGE_RADIUS ? 0 : sampler->edges.count;
    for (int wavelength = 0; wavelength < band.wavelengths; wavelength++) {
        if (change == PD_CHANGE_RADIUS)
            sample_planes(sampler, optics, wavelength, band.wavenumbers[wavelength],
                          exp((double)slow[PD_PUPIL_LOG_RADIUS]));
        if (change >= PD_CHANGE_BEAM || sampler->edges.count > 0) /* the edges are corrected from plain values */
            shape_beam(sampler, slow, wavelength, band.shares[wavelength], optics);
    }
    scale_diversity(sampler, slow[PD_PUPIL_DIVERSITY], optics);
    pd_edges_correct(&sampler->edges, optics);
}

enum pd_status pd_sampler_init(struct pd_sampler *sampler, const struct pd_settings *settings, struct pd_error *err)
{
    *sampler = (struct pd_sampler){ .settings = *settings, .diversity = pd_diversity_of(settings) };
    const size_t bytes = (size_t)settings->pupil.side_px * (size_t)settings->pupil.side_px * sizeof(float);
    if (settings->pupil.amplitude) {
        float *copy = malloc(bytes);
        sampler->settings.pupil.amplitude = copy ? memcpy(copy, settings->pupil.amplitude, bytes) : NULL;
        if (!copy)
            return pd_fail(err, PD_ERR_NOMEM, "no memory for the pupil's image");
    }
    PD_TRY(pd_pupil_init(&sampler->pupil, &sampler->settings, err));
    PD_TRY(pd_fitted_modes_init(&sampler->modes, &sampler->pupil, err));
    sampler->settings.basis.planes = sampler->settings.segments.labels = NULL;
    sampler->settings.last_mode = sampler->modes.last_mode;
    return PD_OK;
}

enum pd_status pd_sampler_make_optics(struct pd_sampler *sampler, const struct pd_shape *shape,
                                      struct pd_optics *optics, struct pd_error *err)
{
    const struct pd_settings *settings = &sampler->settings;
    const size_t samples = (size_t)pd_pupil_samples(shape);
    sampler->open_shares = calloc(samples, sizeof(float));
    sampler->known_rad = calloc((size_t)settings->channel_count * samples, sizeof(float));
    sampler->scratch = calloc(samples, sizeof(float));
    *optics = (struct pd_optics){ .shape = *shape,
                                  .amplitude = calloc(samples, sizeof(float)),
                                  .diversity_rad = calloc((size_t)settings->channel_count * samples, sizeof(float)),
                                  .modes = calloc((size_t)shape->parameters * samples, sizeof(float)) };
    if (!sampler->open_shares || !sampler->known_rad || !sampler->scratch || !optics->amplitude ||
        !optics->diversity_rad || !optics->modes)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a pupil of %d samples across", shape->pupil_px);

    PD_TRY(pd_edges_init(&sampler->edges, &sampler->modes.basis.segments, samples, settings->channel_count, err));
    PD_TRY(pd_tail_init(&sampler->tail, &sampler->pupil, &sampler->modes, shape->parameters - shape->tail_index, err));
    pd_sample_optics(sampler, (const float[PD_PUPIL_PARAMETERS]){ 0 }, PD_CHANGE_RADIUS, optics);
    return PD_OK;
}

void pd_sampler_free(struct pd_sampler *sampler, struct pd_optics *optics)
{
    pd_tail_free(&sampler->tail);
    pd_edges_free(&sampler->edges);
    pd_fitted_modes_free(&sampler->modes);
    void *const arrays[] = { (void *)sampler->settings.pupil.amplitude,

                             sampler->open_shares,
                             sampler->known_rad,
                             sampler->scratch,
                             optics->amplitude,
                             optics->diversity_rad,
                             optics->modes };
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        free(arrays[i]);
    *sampler = (struct pd_sampler){ 0 };
    *optics = (struct pd_optics){ 0 };
}
