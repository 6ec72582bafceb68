/* One frame is the same with the even part of its phase negated. Where the mirror is the diversity, only the even part
 * of its changes tells a wavefront from that twin, and in a quiet loop they are small. */
#include "lib/estimator/twin.h"

#include <string.h>

/* The lead in chi-square that tells two fits apart. */
#define TOLD_CHI2 25
#define TWIN_STEPS 3
#define PROJECTION_SWEEPS 3

/* The central wavelength's part of a plane of the optics. */
static const float *central(const struct pd_shape *shape, const float *planes, int plane)
{
    const size_t samples = (size_t)shape->pupil_px * (size_t)shape->pupil_px;
    return planes + (size_t)plane * (size_t)pd_pupil_samples(shape) + (size_t)(shape->wavelengths / 2) * samples;
}

/* Moves as much of `phase_rad` as a plane explains into its coefficient, which is returned. NULL stands for piston. */
static float take_out(const float *plane, const float *amplitude, int samples, float *phase_rad)
{
    float overlap = 0, power = 0;
#pragma omp simd reduction(+ : overlap, power)
    for (int i = 0; i < samples; i++) {
        const float value = plane ? plane[i] : 1, weighted = amplitude[i] * amplitude[i] * value;
        overlap += weighted * phase_rad[i];
        power += weighted * value;
    }
    const float amount = power > 0 ? overlap / power : 0;
    for (int i = 0; i < samples; i++)
        phase_rad[i] -= amount * (plane ? plane[i] : 1);
    return amount;
}

/* The change of phase is projected on the modes by Gauss-Seidel sweeps, which
 * serve any basis, and are nearly exact at once for one that is nearly orthogonal. */
void pd_make_twin(const struct pd_problem *problem, int parameters, float *x)
{
    const struct pd_optics *optics = &problem->optics;
    const struct pd_shape *shape = &optics->shape;
    const int samples = shape->pupil_px * shape->pupil_px;
    const float *amplitude = central(shape, optics->amplitude, 0);
    float *phase_rad = problem->scratch[0], *change_rad = problem->scratch[1];
    memcpy(phase_rad, central(shape, optics->diversity_rad, 0), (size_t)samples * sizeof *phase_rad);
    for (int parameter = shape->mode_index; parameter < parameters; parameter++) {
        const float *plane = central(shape, optics->modes, parameter);
        float amount = x[parameter];
        for (int i = 0; i < problem->leg_count && problem->legs[i].mirror_rad && parameter < shape->tail_index; i++)
            amount += problem->mirror_gain *
                      problem->legs[i].mirror_rad[parameter - problem->legs[i].later_parameters] /
                      (float)problem->leg_count;
        for (int i = 0; i < samples; i++)
            phase_rad[i] += amount * plane[i];
    }
    for (int i = 0; i < samples; i++)
        change_rad[i] = amplitude[samples - 1 - i] > 0 ? -phase_rad[i] - phase_rad[samples - 1 - i] : 0;
    for (int sweep = 0; sweep < PROJECTION_SWEEPS; sweep++) {
        take_out(NULL, amplitude, samples, change_rad);
        for (int parameter = shape->mode_index; parameter < parameters; parameter++)
            x[parameter] += take_out(central(shape, optics->modes, parameter), amplitude, samples, change_rad);
    }
}

enum pd_status pd_allow_for_twin(struct pd_problem *problem, const struct pd_weighting *weighting,
                                 const struct pd_prior *prior, struct pd_linearisation *scratch, struct pd_fit *fit,
                                 uint32_t *flags, struct pd_error *err)
{
    const struct pd_shape *shape = &problem->optics.shape;
    struct pd_budget unlimited = { 0 };
    struct pd_fit twin;
    memcpy(twin.x, fit->x, sizeof twin.x);
    pd_linearisation_set_full(scratch, problem, prior, weighting);
    scratch->learnt.concentration = prior->concentration;
    pd_make_twin(problem, scratch->parameters, twin.x);

    /* A step predicts a lower cost than it finds, so a twin is followed only while it seems to be a rival. */
    float lead_chi2 = 0;
    for (int step = 0; step < TWIN_STEPS; step++) {
        memcpy(scratch->x, twin.x, sizeof scratch->x);
        PD_TRY(pd_linearise(problem, scratch, 0, &unlimited, err));
        if (!scratch->solvable)
            break;
        pd_fit_step(scratch, problem, NULL, true, &twin);
        lead_chi2 = (twin.misfit - fit->misfit) * weighting->expected_cost / prior->noise_scale;
        const float distance_rad = pd_modes_distance_rad(problem, fit->x, twin.x);
        /* Between the two lie wavefronts with only some signs changed, so no error bar is narrower than the parabola
         * through the twin. */
        if (lead_chi2 > TOLD_CHI2)
            pd_fit_scale_sigma(fit, fmaxf(distance_rad / sqrtf(lead_chi2) / fit->sigma_rad, 1));
        if (lead_chi2 > TOLD_CHI2 || distance_rad < 2 * fit->sigma_rad)
            return PD_OK;
        if (pd_modes_distance_rad(problem, scratch->x, twin.x) < fit->sigma_rad)
            break;
    }
    for (int i = shape->mode_index; i < shape->tail_index; i++)
        fit->sigma[i] = hypotf(fit->sigma[i], twin.x[i] - fit->x[i]);
    fit->sigma_rad = hypotf(fit->sigma_rad, pd_modes_distance_rad(problem, fit->x, twin.x));
    *flags |= lead_chi2 < -TOLD_CHI2 ? PD_FLAG_AMBIGUOUS : 0;
    return PD_OK;
}
