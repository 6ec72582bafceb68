#include "kernels/solver/rig.h"

#include <stdlib.h>

#include "kernels/math/lengths.h"
#include "kernels/solver/filter.h"
#include "kernels/solver/shift.h"
#include "phasediv/sensor.h"

static int count_noise_bins(const struct pd_shape *shape)
{
    int count = 0;
    for (int kx = 0; kx < shape->padded_px / 2; kx++)
        for (int ky = -shape->padded_px / 2; ky < shape->padded_px / 2; ky++)
            count += pd_is_noise_bin(shape, kx, ky);
    return count;
}

/* Runs every operation once on a blank pair, which loads the kernels and touches the buffers. */
static enum pd_status warm_up(struct pd_rig *rig, enum pd_purpose purpose, struct pd_error *err)
{
    const struct pd_shape *shape = &rig->optics.shape;
    float *blank = calloc((size_t)shape->frame_px * (size_t)shape->frame_px, sizeof *blank);
    if (!blank)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a frame of %d px", shape->frame_px);
    const struct pd_cut cut = { (unsigned char *)blank, (size_t)shape->frame_px * sizeof *blank, PD_PIXEL_F32 };
    const struct pd_cut cuts[PD_CHANNELS] = { cut, cut };
    const struct pd_taper taper = { 0, (float)shape->frame_px, 1 };
    const struct pd_weights weights = {
        .view = { .window = { taper, taper }, .scale = { 1, 1 } },
        .mask = { taper, taper },
        .reach_bins = shape->band_bins,
    };
    const float at[PD_MAX_SLOTS] = { 0 };
    struct pd_survey survey;
    struct pd_slope slope;
    struct pd_normal normal;

    enum pd_status status = pd_rig_load(rig, cuts, err);
    if (status == PD_OK)
        status = rig->backend->survey(rig->state, &weights.view, &survey, err);
    if (status == PD_OK)
        status = rig->backend->set_weights(rig->state, &weights, rig->root_filter, err);
    if (status == PD_OK && purpose == PD_PURPOSE_RESTORING)
        status = rig->backend->restore(rig->state, at, blank, err);
    if (status == PD_OK && purpose == PD_PURPOSE_SENSING)
        status = rig->backend->gradient(rig->state, cuts, rig->tallies, at, &slope, err);
    if (status == PD_OK && purpose == PD_PURPOSE_SENSING)
        status = rig->backend->linearise(rig->state, at, shape->slots, &normal, err);
    free(blank);
    return status;
}

enum pd_status pd_rig_init(struct pd_rig *rig, const struct pd_settings *settings, const struct pd_shape *shape,
                           const char *backend, enum pd_purpose purpose, struct pd_error *err)
{
    *rig = (struct pd_rig){ .settings = *settings, .diversity = pd_diversity_of(settings) };
    rig->settings.pupil.amplitude = NULL; /* the caller's; the optics keep its samples */
    struct pd_backend_choice choice;
    PD_TRY(pd_backend_find(backend, &rig->backend, choice.reason, sizeof choice.reason, err));
    struct pd_shape suited = pd_shape_of(settings);
    if (rig->backend->slow_at_elevens && suited.grid_px % 11 == 0 && suited.grid_px < suited.padded_px)
        pd_shape_set_grid(&suited, settings, pd_next_length(suited.grid_px + 1));
    shape = shape ? shape : &suited;
    PD_TRY(pd_optics_init(&rig->optics, settings, shape, err));

    const size_t band = (size_t)pd_band_size(shape);
    const size_t for_filter = pd_filter_scratch_floats(shape), for_shift = pd_shift_scratch_floats(rig);
    rig->noise_bins = count_noise_bins(shape);
    rig->root_filter = calloc(band, sizeof *rig->root_filter);
    rig->pending_bins = calloc(2 * band, sizeof *rig->pending_bins);
    for (int i = 0; i < 2; i++)
        rig->scratch[i] = calloc(for_filter > for_shift ? for_filter : for_shift, sizeof(float));
    if (!rig->root_filter || !rig->pending_bins || !rig->scratch[0] || !rig->scratch[1])
        return pd_fail(err, PD_ERR_NOMEM, "no memory for the noise filter");

    const struct pd_detector detector = {
        (float)settings->bias_counts,
        settings->saturation_counts > 0 ? (float)settings->saturation_counts : INFINITY,
    };
    PD_TRY(rig->backend->create(&rig->state, &rig->optics, detector, purpose, err));
    return warm_up(rig, purpose, err);
}

void pd_rig_free(struct pd_rig *rig)
{
    if (rig->state)
        rig->backend->destroy(rig->state);
    pd_optics_free(&rig->optics);
    free(rig->root_filter);
    free(rig->pending_bins);
    free(rig->scratch[0]);
    free(rig->scratch[1]);
    *rig = (struct pd_rig){ 0 };
}

enum pd_status pd_rig_cut(const struct pd_rig *rig, const struct pd_pair *pair, struct pd_cut *cuts,
                          struct pd_error *err)
{
    const int size_px = rig->settings.frame_px;
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        const struct pd_frame *frame = &pair->frames[channel];
        const struct pd_channel *known = &rig->settings.channels[channel];
        PD_TRY(pd_settings_check_frame(&rig->settings, channel, frame, err));
        if (!frame->pixels)
            return pd_fail(err, PD_ERR_INPUT, "channel %d has no pixels", channel);

        /* The axis, at pixel size / 2 of the frame, stays at size / 2 of the cut. */
        const size_t x = (size_t)(known->has_origin ? known->origin_x_px : frame->width_px / 2 - size_px / 2);
        const size_t y = (size_t)(known->has_origin ? known->origin_y_px : frame->height_px / 2 - size_px / 2);
        const size_t pixel_bytes = pd_pixel_bytes(frame->type), row_bytes = (size_t)frame->width_px * pixel_bytes;
        cuts[channel] = (struct pd_cut){ (const unsigned char *)frame->pixels + y * row_bytes + x * pixel_bytes,
                                         row_bytes, frame->type };
    }
    return PD_OK;
}

enum pd_status pd_rig_load(struct pd_rig *rig, const struct pd_cut *cuts, struct pd_error *err)
{
    return rig->backend->load(rig->state, cuts, rig->tallies, err);
}
