/* The solver's choices for a point source. */
#include <string.h>

#include "lib/estimator/centroid.h"
#include "lib/estimator/object.h"

/* A search goes on across pairs while the centroid stays this close to where it was. */
#define SAME_PLACE_LAMBDA_D 1.5
/* The halo's terms are spaced evenly in log width between these. A narrower one would mimic the modes, and a wider one
 * the background. */
#define NARROWEST_HALO_LAMBDA_D 2.5
#define WIDEST_HALO_FIELD_SHARE 0.28
#define WIDEST_HALO_LAMBDA_D 16.0
/* With this added, the root of a Poisson count has the steadiest variance. */
#define ANSCOMBE_ELECTRONS 0.375
/* A spot whose cells stand this far above their noise has a centroid, even if it is twice as wide as was expected. */
#define SURELY_SEEN_SNR 12
/* A spot this wide, as a share of the frame, covers the half of its pixels from which the background is measured. */
#define FILLING_SHARE 0.8
/* It then puts well over this share of its light into that. */
#define MIN_VEIL_SHARE 0.02
/* Under little diversity wrong minima are many, and leave only a few percent of the light unexplained. So a fit may
 * leave only this share of what the gate allows. */
#define NEAR_TWIN_GATE_SHARE 0.1

static void space_halo(const struct pd_problem *problem, float *halo_px2)
{
    const double sampling = problem->settings.sampling, narrowest_px = NARROWEST_HALO_LAMBDA_D * sampling;
    const double widest_px =
        fmin(WIDEST_HALO_FIELD_SHARE * pd_shorter_side_px(&problem->optics.shape), WIDEST_HALO_LAMBDA_D * sampling);
    for (int i = 0; i < problem->legs[0].optics.shape.pupil_index - PD_PARAM_HALO; i++) {
        const double width_px = narrowest_px * pow(widest_px / narrowest_px, i / (PD_HALO_TERMS - 1.0));
        halo_px2[i] = (float)(width_px * width_px);
    }
}

/* What Gaussian noise of that variance leaves in a dark pixel's residual. The root is far from linear over a read noise
 * of a few electrons, where this reaches 1.3. */
static double dark_residual_variance(double variance)
{
    double total = 0, sum = 0, squares = 0;
    for (int i = -16; i <= 16; i++) {
        const double normal = i / 4.0, weight = exp(-normal * normal / 2);
        const double root = 2 * sqrt(fmax(variance + ANSCOMBE_ELECTRONS + normal * sqrt(variance), 0));
        total += weight;
        sum += weight * root;
        squares += weight * root * root;
    }
    return fmax(squares / total - sum * sum / (total * total), 1);
}

/* Of a leg's first side, as Z2 and then Z3. */
static int position_index(const struct pd_leg *leg)
{
    return leg->indices[pd_parameter_of_mode(&leg->optics.shape, 2)];
}

/* The background's variance is measured, so the weights are right whatever the bias is. */
static void weigh_leg(const struct pd_problem *problem, int number, const struct pd_spot *spots,
                      struct pd_weighting *weighting, float *start)
{
    const struct pd_leg *leg = &problem->legs[number];
    const struct pd_shape *shape = &leg->optics.shape;
    const double gain = problem->settings.electrons_per_count, read_noise = problem->settings.read_noise_electrons;
    struct pd_leg_weighting *own = &weighting->legs[number];
    struct pd_star_weights *star = &own->weights.star;
    *own = (struct pd_leg_weighting){ .weights.reach_bins = shape->band_bins, .filter_sum = 1 };
    star->electrons_per_count = (float)gain;
    space_halo(problem, star->halo_px2);

    for (int side = 0; side < leg->sides; side++) {
        const struct pd_spot *spot = &spots[leg->channels[side]];
        const double measured = spot->background_variance * gain * gain;
        const double variance = fmax(measured, read_noise * read_noise + spot->wing_counts * gain) + ANSCOMBE_ELECTRONS;
        star->flux_electrons[side] = (float)(spot->flux_counts * gain);
        star->offset_electrons[side] = (float)(variance - spot->background_counts * gain);
        start[leg->indices[PD_PARAM_BACKGROUND + side]] =
            (float)fmax(variance - spot->veil_counts * gain, ANSCOMBE_ELECTRONS);
        own->expected_cost += (float)(spot->good_px * dark_residual_variance(variance - ANSCOMBE_ELECTRONS));
        weighting->noise_is_floor |= measured < variance / 2;
    }
    weighting->expected_cost += own->expected_cost;

    const double rad_per_px = pd_problem_tilt_rad_per_px(problem);
    const int axis_x_px = shape->width_px / 2, axis_y_px = shape->height_px / 2;
    const struct pd_spot *first = &spots[leg->channels[0]], *second = &spots[leg->channels[1]];
    start[position_index(leg)] = (float)((first->x_px - axis_x_px) * rad_per_px);
    start[position_index(leg) + 1] = (float)((first->y_px - axis_y_px) * rad_per_px);
    if (leg->sides == PD_CHANNELS) {
        start[leg->indices[shape->tilt_index]] = (float)((second->x_px - first->x_px) * rad_per_px);
        start[leg->indices[shape->tilt_index + 1]] = (float)((second->y_px - first->y_px) * rad_per_px);
    }
}

static void weigh(const struct pd_problem *problem, const struct pd_spot *spots, struct pd_weighting *weighting,
                  float *start)
{
    const struct pd_gates *gates = &problem->settings.gates;
    *weighting = (struct pd_weighting){ 0 };
    for (int i = 0; i < problem->leg_count; i++)
        weigh_leg(problem, i, spots, weighting, start);
    /* A bright source shows every flaw of the model, so its misfit is judged against its light. */
    const double share = gates->max_point_unexplained * (pd_has_near_twin(problem) ? NEAR_TWIN_GATE_SHARE : 1);
    weighting->max_misfit =
        (float)(gates->trusted_misfit + share * pd_total_flux_electrons(weighting, problem) / weighting->expected_cost);
    memcpy(weighting->centroid_rad, start + position_index(problem->legs), sizeof weighting->centroid_rad);
}

/* Of the clearest channel's light, were it as far out of focus as this one's. */
static double expected_width_px(const struct pd_problem *problem, int clearest, int channel)
{
    const struct pd_diversity *diversity = &problem->diversity;
    const double apart_nm = fabsf(diversity->shares[channel] - diversity->shares[clearest]) * diversity->difference_nm;
    return apart_nm > 0 ? apart_nm / diversity->rms_nm[diversity->blurrier] * diversity->blur_share *
                              pd_shorter_side_px(&problem->optics.shape)
                        : 0;
}

/* The signal of one of the centroid's cells, over its noise, were a spot's light spread that wide. */
static double cell_snr(const struct pd_problem *problem, const struct pd_spot *spot, double width_px)
{
    const double cell_px = 1.5 * problem->settings.sampling;
    return spot->flux_counts / (M_PI / 4 * pow(cell_px + width_px, 2)) * cell_px / sqrt(spot->background_variance);
}

static int clearest_channel(const struct pd_problem *problem, const struct pd_spot *spots)
{
    int clearest = 0;
    for (int channel = 1; channel < problem->settings.channel_count; channel++)
        clearest = spots[channel].snr > spots[clearest].snr ? channel : clearest;
    return clearest;
}

/* A stack is seldom centred on its focus, which its clearest plane shows. */
static void guess_focus(const struct pd_problem *problem, const struct pd_spot *spots, float *start)
{
    const double defocus_nm = problem->diversity.defocus_nm[clearest_channel(problem, spots)];
    if (pd_is_stack(problem) && !problem->sampler.settings.basis.planes)
        start[problem->optics.shape.mode_index] = (float)(-defocus_nm / pd_problem_nm_per_rad(problem));
}

/* A stack's far planes may be too faint for a centroid, or fill the frame and so hide the background. If two others
 * have a centroid, they start from the clearest. The fit must then find their light; see pd_gate_fit. */
static uint32_t gate_spots(const struct pd_problem *problem, struct pd_spot *spots)
{
    const int count = problem->settings.channel_count, clearest = clearest_channel(problem, spots);
    int lit_count = 0;
    for (int channel = 0; channel < count; channel++) {
        struct pd_spot *spot = &spots[channel];
        const double width_px = expected_width_px(problem, clearest, channel);
        const bool is_lit = spot->snr > 0 && spot->snr >= problem->settings.gates.min_point_snr;
        const bool fills_frame =
            pd_is_stack(problem) && width_px > FILLING_SHARE * pd_shorter_side_px(&problem->optics.shape);
        lit_count += is_lit;
        if (is_lit && !fills_frame)
            continue;
        spot->veil_counts = fills_frame ? fmax(spot->background_counts - spots[clearest].background_counts, 0) : 0;
        const bool is_veiled =
            spot->veil_counts * pd_frame_pixels(&problem->optics.shape) > MIN_VEIL_SHARE * spots[clearest].flux_counts;
        if (!is_lit && !is_veiled && !(cell_snr(problem, &spots[clearest], width_px) < SURELY_SEEN_SNR))
            return PD_FLAG_NO_LIGHT;
        spot->x_px = spots[clearest].x_px;
        spot->y_px = spots[clearest].y_px;
        spot->flux_counts = spots[clearest].flux_counts;
    }
    if (lit_count < count && lit_count < 2)
        return PD_FLAG_NO_LIGHT;
    for (int channel = 1; channel < count; channel++) {
        const struct pd_spot *spot = &spots[channel], *last = spot - 1;
        if (spot->flux_counts == last->flux_counts && spot->x_px == last->x_px &&
            spot->background_variance == last->background_variance)
            return PD_FLAG_MISFIT_LOW;
    }
    return 0;
}

static enum pd_status initial_guess(struct pd_problem *problem, bool searching, const float *warm,
                                    struct pd_weighting *weighting, struct pd_initial_guess *guess,
                                    struct pd_error *err)
{
    (void)warm;
    struct pd_spot spots[PD_MAX_CHANNELS] = { 0 };
    for (const struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++) {
        const float *frames = NULL;
        PD_TRY(problem->backend->read_frames(leg->state, &frames, err));
        for (ptrdiff_t side = 0; side < leg->sides; side++)
            spots[leg->channels[side]] =
                pd_find_spot(problem, leg->channels[side], frames + side * pd_frame_pixels(&problem->optics.shape));
    }
    *guess = (struct pd_initial_guess){ .failed = gate_spots(problem, spots) };
    if (guess->failed)
        return PD_OK;

    const struct pd_weighting held = *weighting;
    weigh(problem, spots, weighting, guess->start);
    guess_focus(problem, spots, guess->start);
    const double moved_rad =
        hypotf(weighting->centroid_rad[0] - held.centroid_rad[0], weighting->centroid_rad[1] - held.centroid_rad[1]);
    guess->is_unmoved = searching && moved_rad <= SAME_PLACE_LAMBDA_D * M_PI / 2;
    for (int i = 0; i < problem->leg_count && guess->is_unmoved; i++) { /* the search's states are relative to these */
        const struct pd_leg *leg = &problem->legs[i];
        const struct pd_star_weights *star = &held.legs[i].weights.star;
        weighting->legs[i].weights = held.legs[i].weights;
        for (int side = 0; side < leg->sides; side++)
            guess->start[leg->indices[PD_PARAM_LOG_FLUX + side]] = logf(
                (float)spots[leg->channels[side]].flux_counts * star->electrons_per_count / star->flux_electrons[side]);
    }
    return pd_apply_weighting(problem, weighting, err);
}

/* The start has the centroids, and coma moves a centroid as tilt does. */
static void centre(const struct pd_problem *problem, float *x)
{
    for (const struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++) {
        const struct pd_shape *shape = &leg->optics.shape;
        float own[PD_MAX_BACKEND_PARAMETERS];
        pd_leg_state(leg, x, problem->mirror_gain, own);
        for (int axis = 0; axis < 2; axis++) {
            const float *modes_rad = own + shape->mode_index;
            const float first_rad = pd_wavefront_slope_rad(problem->moments, modes_rad, leg->channels[0], axis);
            const float second_rad = pd_wavefront_slope_rad(problem->moments, modes_rad, leg->channels[1], axis);
            x[position_index(leg) + axis] -=
                first_rad + (leg->mirror_rad ? leg->mirror_rad[pd_parameter_of_mode(shape, 2) + axis] : 0);
            if (leg->sides == PD_CHANNELS)
                x[leg->indices[shape->tilt_index + axis]] -= second_rad - first_rad;
        }
    }
}

/* The blur and the halo, which are fitted, already smooth the cost far from a minimum. */
static enum pd_status narrow(struct pd_problem *problem, const struct pd_weighting *weighting, float width,
                             float *expected_cost, struct pd_error *err)
{
    (void)problem, (void)width, (void)err;
    *expected_cost = weighting->expected_cost;
    return PD_OK;
}

/* The Strehl ratio is Marechal's, times what the halo leaves of the peak. The core is close to a Gaussian of
 * 0.42 lambda/D, whose peak a term lowers in the ratio of the variances. */
static void describe(const struct pd_problem *problem, const struct pd_weighting *weighting, const struct pd_fit *fit,
                     struct pd_result *result)
{
    const struct pd_shape *shape = &problem->optics.shape;
    const struct pd_star star = pd_star_at(&weighting->legs[0].weights, fit->x);
    const float core_px = 0.42f * (float)problem->settings.sampling, core_px2 = core_px * core_px;
    float light = 1, peak = 1; /* over the core's */
    for (int i = 0; i < PD_HALO_TERMS; i++) {
        light += star.halo_shares[i];
        peak += star.halo_shares[i] * core_px2 / (core_px2 + star.weights.halo_px2[i]);
    }
    const float rms_rad = hypotf(pd_wavefront_rms_rad(problem->moments, PD_PART_SHAPE, fit->x + shape->mode_index, 0),
                                 result->tail_rms_nm / (float)pd_problem_nm_per_rad(problem));
    result->strehl = expf(-rms_rad * rms_rad) * (light > 1 ? fminf(fmaxf(peak / light, 0), 1) : 1);
    result->halo_share = light > 1 ? 1 - 1 / light : 0;

    const float *origin_rad = fit->x + position_index(problem->legs);
    for (int i = 0; i < problem->leg_count; i++) {
        const struct pd_leg *leg = &problem->legs[i];
        for (int side = 0; side < leg->sides; side++) {
            const struct pd_position at = pd_point_position(leg, side, fit->x);
            pd_set_registration(result, leg->channels[side],
                                (struct pd_registration){
                                    (float)((at.rad[0] - origin_rad[0]) / pd_problem_tilt_rad_per_px(problem)),
                                    (float)((at.rad[1] - origin_rad[1]) / pd_problem_tilt_rad_per_px(problem)),
                                    weighting->legs[i].weights.star.flux_electrons[side] *
                                        expf(fit->x[leg->indices[PD_PARAM_LOG_FLUX + side]]) / star.flux_electrons[0],
                                });
        }
    }
}

const struct pd_object_model pd_star_model = {
    .initial_guess = initial_guess,
    .centre = centre,
    .narrow = narrow,
    .describe = describe,
    /* Most pixels are dark, so a faint source's wrong minimum has a misfit near 1 too. */
    .traits = { .max_tail_rad = 1.2f,
                .max_searched_tail_rad = 1.2f,
                .max_error_share = 0.75f,
                .min_votes = 2,
                .hopeless_attempts = 24 },
};
