/* Looks in the residual for the cause of what a fit leaves unexplained, and has the rival set-ups fitted.
 *
 * A real bench always leaves something unexplained, so its size alone only widens the error bars. A pair is refused
 * when one rival explanation accounts for a good part of it. */
#include "lib/estimator/diagnosis.h"

#include <string.h>

#include "lib/estimator/loading.h"
#include "lib/estimator/search.h"

/* Of the excess cost, that the legs of a turned channel hold. The fit bends towards it, and passes on the rest. */
#define ODD_LEG_SHARE 0.5
/* Of the diversity, for a stage that has hardly moved. With none at all, the even modes would have no gradient. */
#define STUCK_SHARE 0.15f
/* Of the light, or of the pupil's radius. A bright source shows smaller flaws, the model's own among them, but they
 * move no mode by a nanometre. */
#define MIN_FLAW_SHARE 0.004
/* A rough pupil looks less like a second source than like the other rivals, so only this share of it counts there. */
#define SOURCE_SHARE 0.4
/* Nearer than this, in lambda/D, a second source is a blur along one axis, which is fitted. */
#define RESOLVED_LAMBDA_D 1.5

size_t pd_diagnosis_scratch_floats(const struct pd_problem *problem)
{
    const struct pd_shape *shape = &problem->optics.shape;
    return (size_t)fmax((shape->is_point ? problem->settings.channel_count : 0) * pd_frame_pixels(shape),
                        PD_AMPLITUDE_TERMS * pd_pupil_samples(shape));
}

/* The noise is known only to a few percent, which over a point's dark pixels can hide all of the excess cost. But what
 * the model lacks is smooth, so the products of neighbouring residuals add up to most of it, whatever the noise is.
 * Those on a diagonal share no row's or column's noise. */
static double smooth_cost(const struct pd_problem *problem, const float *residual)
{
    const int lag = problem->optics.shape.width_px + 1;
    double sum = 0;
    for (int i = lag; i < problem->settings.channel_count * pd_frame_pixels(&problem->optics.shape); i++)
        sum += residual[i] * residual[i - lag];
    return sum;
}

static double raw_pixel(const struct pd_roi *roi, int x, int y)
{
    const unsigned char *bytes = roi->first_pixel + (size_t)y * roi->row_bytes + (size_t)x * pd_pixel_bytes(roi->type);
    uint16_t word;
    float value;
    if (roi->type == PD_PIXEL_U8)
        return *bytes;
    if (roi->type == PD_PIXEL_U16) {
        memcpy(&word, bytes, sizeof word);
        return word;
    }
    memcpy(&value, bytes, sizeof value);
    return value;
}

/* A row that was lost on its way from the camera has one value throughout, and breaks off from a lit neighbour. */
static bool has_lost_rows(const struct pd_problem *problem, const struct pd_roi *roi, int channel)
{
    const int width_px = pd_cut_width_px(&problem->settings, channel);
    const double step_counts = pd_problem_mean_counts(problem, channel) / 2;
    double last_mean = 0;
    bool last_is_flat = false;
    for (int y = 0; y < pd_cut_height_px(&problem->settings, channel); y++) {
        double mean = 0;
        bool is_flat = true;
        for (int x = 0; x < width_px; x++) {
            mean += raw_pixel(roi, x, y) / width_px;
            is_flat &= raw_pixel(roi, x, y) == raw_pixel(roi, 0, y);
        }
        if (y > 0 && is_flat != last_is_flat && fabs(mean - last_mean) > step_counts)
            return true;
        last_mean = mean;
        last_is_flat = is_flat;
    }
    return false;
}

/* The chi-square of a copy of the model's light, moved by (dx, dy), in the residual; 0 for a slight or negative one. */
static double copy_chi2(const struct pd_problem *problem, const float *residual, const float *model,
                        const float *background, int dx, int dy)
{
    const struct pd_shape *shape = &problem->optics.shape;
    double overlap = 0, power = 0;
    for (int channel = 0, i = 0; channel < problem->settings.channel_count; channel++) {
        for (int y = 0; y < shape->height_px; y++) {
            for (int x = 0; x < shape->width_px; x++, i++) {
                if (x < dx || x - dx >= shape->width_px || y < dy || y - dy >= shape->height_px || !(model[i] > 0))
                    continue;
                /* The fit's residual is 2 (sqrt m - sqrt d), whose weight lies between the model's and the pixel's. */
                const double copy = fmax(model[i - dy * shape->width_px - dx] - background[channel], 0) /
                                    (sqrtf(model[i]) - residual[i] / 4);
                overlap -= residual[i] * copy;
                power += copy * copy;
            }
        }
    }
    return overlap > MIN_FLAW_SHARE * power ? overlap * overlap / power : 0;
}

/* A matched filter, tried round the shift that takes the model's peak to the brightest spot of the residual. */
static enum pd_status find_second_source(const struct pd_diagnosis *diagnosis, const float *residual, bool *found,
                                         struct pd_error *err)
{
    struct pd_problem *problem = diagnosis->problem;
    const struct pd_shape *shape = &problem->optics.shape;
    const int pixels = pd_frame_pixels(shape), width = shape->width_px;
    float *model = problem->scratch[1], background[PD_MAX_CHANNELS] = { 0 };
    int peak = 0;
    for (int number = 0, i = 0; number < problem->leg_count; number++) {
        const struct pd_leg *leg = &problem->legs[number];
        const struct pd_star_weights *star = &diagnosis->minimiser.weighting->legs[number].weights.star;
        const float *values = NULL;
        PD_TRY(problem->backend->read_frames(leg->state, &values, err));
        for (int side = 0; side < leg->sides; side++)
            background[leg->channels[side]] = diagnosis->suspect->x[leg->indices[PD_PARAM_BACKGROUND + side]];
        for (int k = 0; k < leg->sides * pixels; k++, i++) {
            const float root =
                sqrtf(fmaxf(values[k] * star->electrons_per_count + star->offset_electrons[k / pixels], 0)) +
                residual[i] / 2;
            model[i] = pd_is_light(values[k]) ? root * root : 0;
            peak = model[i] > model[peak] ? i : peak;
        }
    }

    const int first = peak / pixels * pixels, peak_x = peak % width, peak_y = (peak - first) / width;
    int spot_x = 0, spot_y = 0;
    float brightest = 0;
    for (int y = 1; y + 1 < shape->height_px; y++) {
        for (int x = 1; x + 1 < width; x++) {
            float light = 0;
            for (int near = 0; near < 9; near++)
                light -= residual[first + (y + near / 3 - 1) * width + x + near % 3 - 1];
            if (light > brightest && hypot(x - peak_x, y - peak_y) > RESOLVED_LAMBDA_D * problem->settings.sampling) {
                brightest = light;
                spot_x = x;
                spot_y = y;
            }
        }
    }
    *found = false;
    for (int near = 0; near < 9 && brightest > 0; near++)
        *found |= pd_explains(copy_chi2(problem, residual, model, background, spot_x - peak_x + near % 3 - 1,
                                        spot_y - peak_y + near / 3 - 1),
                              diagnosis->excess);
    return PD_OK;
}

/* The rim's plane times the harmonics of order 2, 3 and 4. The first order only moves the pupil. */
static void sample_rim_harmonics(const struct pd_shape *shape, const float *rim, float *planes)
{
    const int side = shape->pupil_px, half = side / 2, samples = pd_pupil_samples(shape);
    for (int i = 0; i < samples; i++) {
        const int x_px = i / side % side - half, y_px = i % side - half;
        for (int term = 0, order = 2; term < PD_AMPLITUDE_TERMS; order += term++ % 2)
            planes[term * samples + i] =
                rim[i] == 0 ? 0 : rim[i] * (float)cos(order * atan2(y_px, x_px) + term % 2 * M_PI / 2);
    }
}

/* A second stop that clips the pupil also moves its centre, which no frame shows, and with it every mode. What the
 * frames do show is an outline that is out of shape. This is a score test: the amplitude's planes stand in for the
 * rim's harmonics, and the factor's trailing rows tell what those would gain. */
static enum pd_status find_other_outline(const struct pd_diagnosis *diagnosis, bool *found, struct pd_error *err)
{
    struct pd_problem *problem = diagnosis->problem;
    struct pd_linearisation *at = diagnosis->minimiser.here;
    const size_t samples = (size_t)pd_pupil_samples(&problem->optics.shape),
                 bytes = PD_AMPLITUDE_TERMS * samples * sizeof(float);
    const float *rim =
        problem->optics.modes + (size_t)(problem->optics.shape.pupil_index + PD_PUPIL_LOG_RADIUS) * samples;
    float *planes =
        problem->optics.modes + (size_t)(problem->optics.shape.pupil_index + PD_PUPIL_LOG_AMPLITUDE) * samples;
    memcpy(problem->scratch[0], planes, bytes);
    sample_rim_harmonics(&problem->optics.shape, rim, planes);
    PD_TRY(pd_problem_set_optics(problem, PD_CHANGE_RADIUS, err));
    PD_TRY(pd_problem_linearise(problem, at->x, at->parameters, &at->normal, err));
    memcpy(planes, problem->scratch[0], bytes);
    PD_TRY(pd_problem_set_optics(problem, PD_CHANGE_RADIUS, err));

    const int first = problem->optics.shape.pupil_index, known = at->fast_count + 1,
              unknowns = known + PD_AMPLITUDE_TERMS;
    double v[PD_MAX_PARAMETERS];
    for (int i = 0; i <= PD_AMPLITUDE_TERMS; i++)
        at->indices[at->fast_count + i] = first + i;
    pd_factor_load(&at->factor, &at->normal, at->indices, unknowns, 1e-4);
    for (int i = 0; i < unknowns; i++) {
        const double weight = i < at->fast_count ? at->prior.noise_scale * at->precision[at->indices[i]] : 0;
        *pd_factor_entry(&at->factor, i, i) += (float)weight;
        v[i] = pd_gram_entry(&at->normal, at->indices[i], PD_PARAM_RESIDUAL) + weight * at->x[at->indices[i]];
    }
    *found = pd_factorise(&at->factor);
    if (*found) {
        pd_solve_forward(&at->factor, 0, known, v);
        const double chi2 = pd_solve_forward(&at->factor, known, unknowns, v);
        pd_solve_backward(&at->factor, unknowns, v);
        double squares = 0;
        for (int i = known; i < unknowns; i++)
            squares += v[i] * v[i];
        *found = pd_explains(chi2, diagnosis->excess) && sqrt(squares) > MIN_FLAW_SHARE;
    }
    return PD_OK;
}

/* A bit for each channel that may be the one at fault: its legs fit badly, and hold most of the last linearisation's
 * excess cost. One camera's frames all lie alike. */
static uint32_t find_odd_channels(const struct pd_problem *problem, const struct pd_weighting *weighting, double excess)
{
    double cost[PD_MAX_CHANNELS] = { 0 }, expected[PD_MAX_CHANNELS] = { 0 };
    uint32_t channels = 0;
    for (int i = 0; i < problem->leg_count; i++) {
        for (int side = 0; side < problem->legs[i].sides; side++) {
            cost[problem->legs[i].channels[side]] += problem->legs[i].cost;
            expected[problem->legs[i].channels[side]] += weighting->legs[i].expected_cost;
        }
    }
    for (int channel = 0; channel < problem->settings.channel_count; channel++) {
        const bool is_odd = cost[channel] > problem->settings.gates.trusted_misfit * expected[channel] &&
                            cost[channel] - expected[channel] > ODD_LEG_SHARE * excess;
        channels |= (uint32_t)(problem->leg_count == 1 || is_odd) << channel;
    }
    return problem->settings.mirror_is_diversity ? 0 : channels;
}

static const struct pd_leg *find_worst_leg(const struct pd_problem *problem, const struct pd_weighting *weighting)
{
    int worst = 0;
    for (int i = 1; i < problem->leg_count; i++)
        if (problem->legs[i].cost - weighting->legs[i].expected_cost >
            problem->legs[worst].cost - weighting->legs[worst].expected_cost)
            worst = i;
    return &problem->legs[worst];
}

enum pd_status pd_diagnose(const struct pd_minimiser *minimiser, const struct pd_roi *rois,
                           const struct pd_suspect *suspect, uint32_t *flag, struct pd_error *err)
{
    struct pd_problem *problem = minimiser->problem;
    const struct pd_weighting *weighting = minimiser->weighting;
    struct pd_budget unlimited = { 0 };
    struct pd_diagnosis diagnosis = { .minimiser = *minimiser, .problem = problem, .rois = rois, .suspect = suspect };
    struct pd_linearisation *here = minimiser->here;
    diagnosis.minimiser.budget = &unlimited;
    memcpy(here->x, suspect->x, sizeof here->x);
    pd_linearisation_set_full(here, problem, &suspect->prior, weighting);
    here->prior.pool = (struct pd_pool){ 0 }; /* as a rival has none */
    PD_TRY(pd_problem_linearise(problem, here->x, problem->optics.shape.tail_index, &here->normal, err));
    diagnosis.rough_misfit = here->normal.gram[0] / weighting->expected_cost;
    PD_TRY(pd_linearise(problem, here, 0, &unlimited, err));
    diagnosis.misfit = here->normal.gram[0] / weighting->expected_cost;
    diagnosis.score = here->solvable ? pd_evidence_score(here, &(struct pd_fit){ 0 }) : INFINITY;
    diagnosis.excess = here->normal.gram[0] - weighting->expected_cost;
    const struct pd_leg *worst_leg = find_worst_leg(problem, weighting);
    const uint32_t odd_channels = find_odd_channels(problem, weighting, diagnosis.excess);

    bool has_companion = false, is_clipped = false, is_disordered = false, is_turned = false, is_negated = false,
         is_stuck = false;
    *flag = 0;
    for (int channel = 0; channel < problem->settings.channel_count; channel++)
        *flag |= has_lost_rows(problem, &rois[channel], channel) ? PD_FLAG_BAD_PIXELS : 0;
    if (*flag)
        return PD_OK;
    if (problem->optics.shape.is_point) {
        float *residual = problem->scratch[0];
        PD_TRY(pd_problem_read_residual(problem, residual, err));
        const double smooth = smooth_cost(problem, residual);
        diagnosis.excess = fmax(diagnosis.excess, SOURCE_SHARE * smooth);
        PD_TRY(find_second_source(&diagnosis, residual, &has_companion, err));
        diagnosis.excess = fmax(diagnosis.excess, fmax(smooth, here->rim_cost / PD_EXPLAINED_SHARE));
    }
    PD_TRY(find_other_outline(&diagnosis, &is_clipped, err));
    if (problem->settings.channel_count > PD_CHANNELS && !problem->settings.mirror_is_diversity &&
        pd_judged_misfit(problem, diagnosis.misfit, &suspect->prior) > problem->settings.gates.trusted_misfit)
        PD_TRY(pd_try_other_order(&diagnosis, worst_leg, &is_disordered, err));
    /* No slow parameter can make up for a turned scene. */
    for (int channel = 1; channel < problem->settings.channel_count; channel++)
        if (odd_channels >> channel & 1 &&
            (!problem->traits->is_self_referenced || diagnosis.misfit > problem->settings.gates.trusted_misfit))
            PD_TRY(pd_try_other_orientation(&diagnosis, channel, &is_turned, err));
    /* Only a pupil that is not its own point reflection can tell the sign. */
    if (problem->sampler.settings.pupil.amplitude && !problem->parameters.sign_is_unknown &&
        problem->settings.channel_count > 1)
        PD_TRY(pd_try_rival(&diagnosis, -1, &is_negated, err));
    if (problem->settings.channel_count > 1)
        PD_TRY(pd_try_rival(&diagnosis, STUCK_SHARE, &is_stuck, err));
    /* A rival that fits the whole pair is the cause of whatever the others see. */
    *flag = is_disordered   ? PD_FLAG_CHANNELS_SWAPPED
            : is_negated    ? PD_FLAG_DIVERSITY_SIGN
            : is_stuck      ? PD_FLAG_MISCALIBRATED
            : is_turned     ? PD_FLAG_CHANNEL_MIRRORED
            : has_companion ? PD_FLAG_SECOND_SOURCE
            : is_clipped    ? PD_FLAG_PUPIL_SHAPE
                            : 0;

    PD_TRY(pd_problem_set_optics(problem, PD_CHANGE_BEAM, err));
    PD_TRY(pd_problem_load(problem, rois, err));
    if (problem->traits->is_self_referenced) { /* a rival's weighing has replaced the filter */
        struct pd_weighting again = *weighting;
        return pd_weigh(problem, NULL, &again, err);
    }
    return pd_apply_weighting(problem, weighting, err);
}
