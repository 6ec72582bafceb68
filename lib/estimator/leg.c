/* Gathers a leg's state from the problem's, and scatters its gradient and Gram matrix back. */
#include "lib/estimator/leg.h"

#include <stdlib.h>
#include <string.h>

#include "lib/estimator/equations.h"
#include "lib/optics/detector.h"

/* Writes where one side's own parameters lie in a backend's state, by enum pd_channel_parameter. */
static void find_own(const struct pd_shape *shape, int side, int *own)
{
    own[PD_CHANNEL_LOG_GAIN] = shape->is_point ? PD_PARAM_LOG_FLUX + side : PD_PARAM_LOG_GAIN;
    own[PD_CHANNEL_LEVEL] = shape->is_point ? PD_PARAM_BACKGROUND + side : PD_PARAM_OFFSET;
    own[PD_CHANNEL_TILT] = side ? shape->tilt_index : pd_parameter_of_mode(shape, 2);
    own[PD_CHANNEL_TILT + 1] = own[PD_CHANNEL_TILT] + 1;
}

static void map_parameters(struct pd_leg *leg, int number, int *later)
{
    const struct pd_shape *shape = &leg->optics.shape;
    for (int i = 0; i < shape->mode_index; i++)
        leg->indices[i] = i < shape->pupil_index ? i : i + leg->later_parameters;
    for (int side = !shape->is_point; side < PD_CHANNELS && number > 0; side++) {
        int own[PD_CHANNEL_PARAMETERS];
        find_own(shape, side, own);
        for (int i = 0; i < PD_CHANNEL_PARAMETERS; i++)
            leg->indices[own[i]] = side < leg->sides ? (*later)++ : PD_NO_PARAMETER;
    }
    leg->frame_sign = (float)((leg->channels[1] == 1) - (leg->channels[0] == 1));
}

enum pd_status pd_leg_init(struct pd_leg *leg, int number, const int *channels, const struct pd_settings *settings,
                           const struct pd_diversity *diversity, const struct pd_optics *optics, int *later,
                           struct pd_error *err)
{
    const int moved = pd_later_parameters(settings);
    const size_t samples = (size_t)pd_pupil_samples(&optics->shape);
    *leg = (struct pd_leg){
        .channels = { channels[0], channels[1] },
        .planes = { channels[0], channels[1] },
        .sides = channels[0] == channels[1] ? 1 : PD_CHANNELS,
        .optics = *optics,
        .later_parameters = moved,
        .filter_sum = 1,
    };
    struct pd_shape *shape = &leg->optics.shape;
    shape->pupil_index -= moved;
    shape->tilt_index -= moved;
    shape->mode_index -= moved;
    shape->tail_index -= moved;
    shape->parameters -= moved;
    for (int side = 0; side < PD_CHANNELS; side++)
        shape->diversity_shares[side] = diversity->shares[channels[side]];
    leg->optics.modes += (size_t)moved * samples; /* the planes before pupil_index are all zero */
    leg->optics.diversity_rad = calloc(PD_CHANNELS * samples, sizeof(float));
    if (settings->mirror_is_diversity)
        leg->mirror_rad = calloc((size_t)shape->tail_index, sizeof(float));
    if (!leg->optics.diversity_rad || (settings->mirror_is_diversity && !leg->mirror_rad))
        return pd_fail(err, PD_ERR_NOMEM, "no memory for channel %d", channels[1]);
    pd_leg_follow_optics(leg, optics);
    map_parameters(leg, number, later);
    return pd_detector_init(&leg->detector, settings, channels, &leg->optics, err);
}

void pd_leg_free(struct pd_leg *leg)
{
    pd_detector_free(&leg->detector);
    pd_wavelet_noise_destroy(&leg->wavelet_noise);
    free(leg->optics.diversity_rad);
    free(leg->mirror_rad);
    *leg = (struct pd_leg){ 0 };
}

void pd_leg_follow_optics(struct pd_leg *leg, const struct pd_optics *optics)
{
    const size_t samples = (size_t)pd_pupil_samples(&optics->shape);
    for (size_t side = 0; side < PD_CHANNELS; side++)
        memcpy(leg->optics.diversity_rad + side * samples, optics->diversity_rad + (size_t)leg->planes[side] * samples,
               samples * sizeof(float));
}

struct pd_position pd_point_position(const struct pd_leg *leg, int side, const float *x)
{
    const int common = pd_parameter_of_mode(&leg->optics.shape, 2), own = leg->optics.shape.tilt_index;
    struct pd_position position;
    for (int axis = 0; axis < 2; axis++)
        position.rad[axis] = x[leg->indices[common + axis]] + (side ? x[leg->indices[own + axis]] : 0) +
                             (leg->mirror_rad ? leg->mirror_rad[common + axis] : 0);
    return position;
}

void pd_leg_state(const struct pd_leg *leg, const float *x, float mirror_gain, float *own)
{
    const struct pd_shape *shape = &leg->optics.shape;
    for (int i = 0; i < shape->mode_index; i++)
        own[i] = leg->indices[i] == PD_NO_PARAMETER ? 0 : x[leg->indices[i]];
    memcpy(own + shape->mode_index, x + shape->mode_index + leg->later_parameters,
           (size_t)(shape->parameters - shape->mode_index) * sizeof *own);
    /* Each frame's position is fitted, so the mirror's tip and tilt say nothing of its gain. */
    for (int i = shape->tilt_index; i < shape->tail_index && leg->mirror_rad; i++)
        own[i] += (i < shape->mode_index ? 1 : mirror_gain) * leg->mirror_rad[i];
}

int pd_leg_parameters(const struct pd_leg *leg, int parameters)
{
    const int own = parameters - leg->later_parameters;
    return leg->mirror_rad && own < leg->optics.shape.tail_index ? leg->optics.shape.tail_index : own;
}

static float sign_of(const struct pd_leg *leg, int parameter)
{
    const bool is_of_frame =
        !leg->optics.shape.is_point && parameter >= PD_SCENE_PARAMETERS && parameter < PD_SCENE_COLUMNS;
    return is_of_frame ? leg->frame_sign : 1;
}

/* The slow parameters are no part of a gradient. */
void pd_leg_add_gradient(const struct pd_leg *leg, const struct pd_gradient *own, int parameters,
                         struct pd_gradient *sum)
{
    const int head = leg->optics.shape.mode_index, moved = leg->later_parameters;
    for (int i = 0; i < head; i++)
        if (leg->indices[i] != PD_NO_PARAMETER)
            sum->values[leg->indices[i]] += own->values[i];
#pragma omp simd
    for (int i = head; i < parameters - moved; i++)
        sum->values[i + moved] += own->values[i];
    for (int side = 0; side < PD_CHANNELS; side++)
        sum->sharpness[side] += own->sharpness[side];
}

/* The diversity's scale is then the mirror's gain, whose column is the sum of the modes' under what the mirror added.
 */
static void write_mirror_column(const struct pd_leg *leg, int parameters, struct pd_normal *own)
{
    const struct pd_shape *shape = &leg->optics.shape;
    const int scale = shape->pupil_index + PD_PUPIL_DIVERSITY;
    float diagonal = 0;
    for (int i = 0; i < parameters; i++) {
        float entry = 0;
        for (int mode = shape->mode_index; mode < shape->tail_index; mode++)
            entry += leg->mirror_rad[mode] * pd_gram_entry(own, i, mode);
        own->gram[i > scale ? pd_triangle(i, scale) : pd_triangle(scale, i)] = entry;
        diagonal += i >= shape->mode_index && i < shape->tail_index ? leg->mirror_rad[i] * entry : 0;
    }
    own->gram[pd_triangle(scale, scale)] = diagonal;
}

void pd_leg_add_normal(const struct pd_leg *leg, struct pd_normal *own, int parameters, struct pd_normal *sum)
{
    const int head = leg->optics.shape.mode_index, moved = leg->later_parameters;
    if (leg->mirror_rad)
        write_mirror_column(leg, pd_leg_parameters(leg, parameters), own);
    for (int row = 0; row < parameters - moved; row++) {
        const int i = pd_leg_index(leg, row);
        if (i == PD_NO_PARAMETER)
            continue;
        const float *entries = &own->gram[pd_triangle(row, 0)], sign = sign_of(leg, row);
        for (int column = 0; column <= row && column < head; column++) {
            const int j = leg->indices[column];
            if (j != PD_NO_PARAMETER)
                sum->gram[i > j ? pd_triangle(i, j) : pd_triangle(j, i)] +=
                    sign * sign_of(leg, column) * entries[column];
        }
        float *sums = &sum->gram[pd_triangle(i, moved)];
        for (int column = head; column <= row; column++)
            sums[column] += entries[column];
    }
    for (int side = 0; side < PD_CHANNELS; side++)
        sum->sharpness[side] += own->sharpness[side];
    sum->informed_cost += own->informed_cost;
    sum->informed_weight += own->informed_weight;
}
