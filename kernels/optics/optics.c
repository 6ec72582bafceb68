#include "kernels/optics/optics.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/math/lengths.h"
#include "kernels/optics/basis.h"

void pd_shape_set_grid(struct pd_shape *shape, const struct pd_settings *settings, int grid_px)
{
    const int window_px = settings->psf_window_px ? settings->psf_window_px : shape->padded_px;
    shape->grid_px = grid_px;
    shape->psf_half_px = 2 * (int)ceil(fmin(1, (double)window_px / shape->padded_px) * grid_px / 4);
}

struct pd_shape pd_shape_of(const struct pd_settings *settings)
{
    struct pd_shape shape = { .frame_px = settings->frame_px, .padded_px = pd_next_length(settings->frame_px) };
    const double radius_px = shape.padded_px / settings->sampling / 2;
    const int half_px = (int)ceil(radius_px + 0.5) - 1; /* the last sample that the soft rim reaches */

    /* An OTF is the pupil's autocorrelation, so a grid over twice the pupil holds it exactly. Under two pixels per
     * lambda/D the frame's own grid aliases it just as the detector does. */
    const int exact_px = pd_next_length(4 * half_px + 2);
    pd_shape_set_grid(&shape, settings, exact_px < shape.padded_px ? exact_px : shape.padded_px);
    shape.pupil_px = 2 * half_px + 1;
    shape.band_bins = 2 * half_px < shape.grid_px / 2 ? 2 * half_px : shape.grid_px / 2 - 1;
    shape.slots = pd_slot_of_mode(settings->last_mode) + 1;
    shape.radius_px = (float)radius_px;
    return shape;
}

enum pd_status pd_optics_init(struct pd_optics *optics, const struct pd_settings *settings,
                              const struct pd_shape *shape, struct pd_error *err)
{
    const int side = shape->pupil_px, half = side / 2;
    const size_t plane = (size_t)side * (size_t)side;
    struct pd_pupil pupil;
    *optics = (struct pd_optics){ 0 };
    PD_TRY(pd_pupil_init(&pupil, settings, err));
    struct pd_basis_table basis;
    PD_TRY(pd_basis_init(&basis, &pupil, err));
    *optics = (struct pd_optics){
        .shape = *shape,
        .amplitude = calloc(plane, sizeof(float)),
        .diversity_rad = calloc(PD_CHANNELS * plane, sizeof(float)),
        .modes = calloc((size_t)shape->slots * plane, sizeof(float)),
    };
    if (!optics->amplitude || !optics->diversity_rad || !optics->modes) {
        pd_optics_free(optics);
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a pupil of %d samples across", side);
    }

    const double rad_per_nm = 2 * M_PI / settings->wavelength_nm;
    double power = 0;
    for (size_t i = 0; i < plane; i++) {
        const int x_px = (int)i / side - half, y_px = (int)i % side - half;
        const double amplitude = pd_pupil_amplitude(&pupil, shape->radius_px, x_px, y_px);
        if (amplitude == 0)
            continue;
        optics->amplitude[i] = (float)amplitude;
        power += amplitude * amplitude;

        const double x = x_px / (double)shape->radius_px, y = y_px / (double)shape->radius_px;
        for (int channel = 0; channel < PD_CHANNELS; channel++)
            optics->diversity_rad[(size_t)channel * plane + i] =
                (float)(rad_per_nm * pd_diversity_nm(settings, channel, x, y));
        double modes[PD_MAX_MODE + 1];
        pd_basis_values(&basis, x, y, modes);
        for (int noll = PD_FIRST_MODE; noll <= settings->last_mode; noll++)
            optics->modes[(size_t)pd_slot_of_mode(noll) * plane + i] = (float)modes[noll];
    }
    const float scale = (float)(1 / (sqrt(power) * shape->grid_px));
    for (size_t i = 0; i < plane; i++)
        optics->amplitude[i] *= scale;
    return PD_OK;
}

void pd_optics_free(struct pd_optics *optics)
{
    free(optics->amplitude);
    free(optics->diversity_rad);
    free(optics->modes);
    *optics = (struct pd_optics){ 0 };
}
