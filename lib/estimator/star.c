/* The solver's choices for a point source. */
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

static void space_halo(const struct pd_problem *problem, float *halo_px2)
{
    const double sampling = problem->settings.sampling, narrowest_px = NARROWEST_HALO_LAMBDA_D * sampling;
    const double widest_px =
        fmin(WIDEST_HALO_FIELD_SHARE * pd_shorter_side_px(&problem->optics.shape), WIDEST_HALO_LAMBDA_D * sampling);
    for (int i = 0; i < problem->optics.shape.pupil_index - PD_PARAM_HALO; i++) {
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

/* The background's variance is measured, so the weights are right whatever the bias is. */
static void weigh(const struct pd_problem *problem, const struct pd_spot *spots, struct pd_weighting *weighting,
                  float *start)
{
    const struct pd_shape *shape = &problem->optics.shape;
    const struct pd_gates *gates = &problem->settings.gates;
    const double gain = problem->settings.electrons_per_count, read_noise = problem->settings.read_noise_electrons;
    struct pd_star_weights *star = &weighting->weights.star;
    *weighting = (struct pd_weighting){ .weights.reach_bins = shape->band_bins, .filter_sum = 1 };
    star->electrons_per_count = (float)gain;
    space_halo(problem, star->halo_px2);

    double flux_electrons = 0;
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        const struct pd_spot *spot = &spots[channel];
        const double measured = spot->background_variance * gain * gain;
        const double variance = fmax(measured, read_noise * read_noise + spot->wing_counts * gain) + ANSCOMBE_ELECTRONS;
        flux_electrons += star->flux_electrons[channel] = (float)(spot->flux_counts * gain);
        star->offset_electrons[channel] = (float)(variance - spot->background_counts * gain);
        start[PD_PARAM_BACKGROUND + channel] = (float)variance;
        weighting->expected_cost += (float)(spot->good_px * dark_residual_variance(variance - ANSCOMBE_ELECTRONS));
        weighting->noise_is_floor |= measured < variance / 2;
    }
    /* A bright source shows every flaw of the model, so its misfit is judged against its light. */
    weighting->max_misfit =
        (float)(gates->trusted_misfit + gates->max_point_unexplained * flux_electrons / weighting->expected_cost);

    const double rad_per_px = pd_problem_tilt_rad_per_px(problem);
    const int axis_x_px = shape->width_px / 2, axis_y_px = shape->height_px / 2;
    start[shape->tilt_index] = (float)((spots[1].x_px - spots[0].x_px) * rad_per_px);
    start[shape->tilt_index + 1] = (float)((spots[1].y_px - spots[0].y_px) * rad_per_px);
    start[pd_parameter_of_mode(shape, 2)] = weighting->centroid_rad[0] =
        (float)((spots[0].x_px - axis_x_px) * rad_per_px);
    start[pd_parameter_of_mode(shape, 3)] = weighting->centroid_rad[1] =
        (float)((spots[0].y_px - axis_y_px) * rad_per_px);
}

static enum pd_status initial_guess(struct pd_problem *problem, bool searching, const float *warm,
                                    struct pd_weighting *weighting, struct pd_initial_guess *guess,
                                    struct pd_error *err)
{
    (void)warm;
    const float *frames = NULL;
    struct pd_spot spots[PD_CHANNELS];
    PD_TRY(problem->backend->read_frames(problem->state, &frames, err));
    *guess = (struct pd_initial_guess){ 0 };
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        spots[channel] =
            pd_find_spot(problem, channel, frames + (ptrdiff_t)channel * pd_frame_pixels(&problem->optics.shape));
        if (!(spots[channel].snr > 0 && spots[channel].snr >= problem->settings.gates.min_point_snr))
            guess->failed = PD_FLAG_NO_LIGHT;
    }
    if (!guess->failed && spots[0].flux_counts == spots[1].flux_counts && spots[0].x_px == spots[1].x_px &&
        spots[0].background_variance == spots[1].background_variance)
        guess->failed = PD_FLAG_MISFIT_LOW;
    if (guess->failed)
        return PD_OK;

    const struct pd_weighting held = *weighting;
    weigh(problem, spots, weighting, guess->start);
    const double moved_rad =
        hypotf(weighting->centroid_rad[0] - held.centroid_rad[0], weighting->centroid_rad[1] - held.centroid_rad[1]);
    guess->is_unmoved = searching && moved_rad <= SAME_PLACE_LAMBDA_D * M_PI / 2;
    if (guess->is_unmoved) { /* the search's states are relative to these */
        weighting->weights = held.weights;
        for (int channel = 0; channel < PD_CHANNELS; channel++)
            guess->start[PD_PARAM_LOG_FLUX + channel] =
                logf((float)spots[channel].flux_counts * held.weights.star.electrons_per_count /
                     held.weights.star.flux_electrons[channel]);
    }
    return pd_apply_weighting(problem, weighting, err);
}

/* The start has the centroids, and coma moves a centroid as tilt does. */
static void centre(const struct pd_problem *problem, float *x)
{
    const struct pd_shape *shape = &problem->optics.shape;
    for (int axis = 0; axis < 2; axis++) {
        const float first_rad = pd_wavefront_slope_rad(problem->moments, x + shape->mode_index, 0, axis);
        const float second_rad = pd_wavefront_slope_rad(problem->moments, x + shape->mode_index, 1, axis);
        x[pd_parameter_of_mode(shape, 2) + axis] -= first_rad;
        x[shape->tilt_index + axis] -= second_rad - first_rad;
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
    const struct pd_star star = pd_star_at(&weighting->weights, fit->x);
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
    result->registration = (struct pd_registration){
        (float)(fit->x[shape->tilt_index] / pd_problem_tilt_rad_per_px(problem)),
        (float)(fit->x[shape->tilt_index + 1] / pd_problem_tilt_rad_per_px(problem)),
        star.flux_electrons[1] / star.flux_electrons[0],
    };
}

const struct pd_object_model pd_star_model = {
    .initial_guess = initial_guess,
    .centre = centre,
    .narrow = narrow,
    .describe = describe,
    /* Most pixels are dark, so a faint source's wrong minimum has a misfit near 1 too. */
    .traits = { .max_tail_rad = 1.2f, .min_votes = 2, .hopeless_attempts = 24 },
};
