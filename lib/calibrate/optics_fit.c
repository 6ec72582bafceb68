/* Moves the settings to where the sensor's slow parameters point, and then pools those over all the pairs. */
#include "lib/calibrate/optics_fit.h"

#include <math.h>
#include <string.h>

#include "phasediv/message.h"

#define MAX_APPROACHES 8
#define MAX_PASSES 4
#define MAX_HALVINGS 5
#define BETTER_MISFIT_SHARE 0.95 /* two fits at one minimum differ by less */
/* The model's pupil is a few dozen samples wide, which places its rim to about this share in any light. */
#define MODEL_SIGMA 0.001
#define MAX_RIVAL_FACTOR 2

static const struct {
    enum pd_slow slow;
    double scale; /* three times the widest uncertainty that is of use, as a logarithm */
    double reach; /* the factor up to which a sensor's estimate can be followed */
} optics[PD_OPTICS] = { { PD_SLOW_DIVERSITY_SCALE, 0.1, 1.45 }, { PD_SLOW_SAMPLING, 0.03, 1.09 } };

/* Factors on the best so far, for a diversity that is too wrong to follow, or that has led to a false minimum. */
static const double starts[][PD_OPTICS] = { { 1, 1 }, { 0.7, 1 }, { 1.5, 1 }, { 2, 1.15 }, { 0.5, 0.87 } };

bool pd_is_diversity_term(const struct pd_settings *settings, int noll)
{
    for (int channel = 1; channel < settings->channel_count && noll > 4; channel++)
        if (settings->channels[channel].zernike_nm[noll] != settings->channels[0].zernike_nm[noll])
            return true;
    return noll == 4;
}

struct pd_settings pd_scaled_settings(const struct pd_settings *settings, const double *factors, bool aperture_follows)
{
    const double path = pd_path_factor(factors);
    struct pd_settings scaled = *settings;
    scaled.sampling *= factors[PD_OPTIC_SAMPLING];
    scaled.numerical_aperture /= aperture_follows ? factors[PD_OPTIC_SAMPLING] : 1;
    for (int channel = 0; channel < settings->channel_count; channel++) {
        scaled.channels[channel].defocus_mm *= aperture_follows ? factors[PD_OPTIC_DEFOCUS] : path;
        for (int noll = 4; noll <= PD_MAX_MODE; noll++)
            if (pd_is_diversity_term(settings, noll))
                scaled.channels[channel].zernike_nm[noll] *= path;
    }
    return scaled;
}

struct problem {
    const struct pd_pair_set *set;
    const struct pd_settings *settings;
    struct pd_optics_fit *fit;
};

static bool is_allowed(const struct problem *problem, const double *factors)
{
    const struct pd_settings scaled = pd_scaled_settings(problem->settings, factors, problem->fit->aperture_follows);
    return pd_settings_check(&scaled, NULL, NULL) == PD_OK;
}

static bool has_minimum(const struct pd_optics_fit *fit)
{
    return pd_calibration_is_fitted(&fit->trial.calibration);
}

static bool differs(const struct pd_optics_fit *fit, int optic)
{
    return fit->trial.calibration.differing >> optics[optic].slow & 1;
}

/* Runs a sensor whose settings have the factors `from`, and writes the logarithm of each one's error. */
static enum pd_status run_pass(const struct problem *problem, const double *from, enum pd_trial_kind kind,
                               double *errors, struct pd_error *err)
{
    struct pd_optics_fit *fit = problem->fit;
    const struct pd_settings scaled = pd_scaled_settings(problem->settings, from, fit->aperture_follows);
    uint32_t unknown = 0;
    for (int i = 0; i < PD_OPTICS; i++)
        unknown |= (uint32_t)(kind == PD_TRIAL_POOLED && fit->is_free[i]) << optics[i].slow;
    PD_TRY(pd_pair_set_solve(problem->set, kind == PD_TRIAL_BRIEF ? 1 : problem->set->pair_count, &scaled, kind,
                             unknown, &fit->trial, err));
    const float *values = fit->trial.calibration.values;
    const double sampling = has_minimum(fit) ? values[PD_SLOW_SAMPLING] / scaled.sampling : 1;
    const double ratios[PD_OPTICS] = { values[PD_SLOW_DIVERSITY_SCALE] * sampling * sampling, sampling };
    for (int i = 0; i < PD_OPTICS; i++)
        errors[i] = differs(fit, i) ? log(fmax(1 / optics[i].reach, fmin(ratios[i], optics[i].reach))) : 0;
    return PD_OK;
}

/* Moves one factor as near to `wanted` as the sensor's limits allow. A held defocus keeps its path. */
static void move(const struct problem *problem, int optic, double wanted)
{
    double *factors = problem->fit->factors, moved[PD_OPTICS] = { factors[0], factors[1] };
    moved[optic] = wanted;
    for (int halvings = 0; halvings < MAX_HALVINGS; halvings++) {
        if (!problem->fit->is_free[PD_OPTIC_DEFOCUS])
            moved[PD_OPTIC_DEFOCUS] /= pd_path_factor(moved);
        if (is_allowed(problem, moved)) {
            memcpy(factors, moved, sizeof moved);
            return;
        }
        moved[optic] = (moved[optic] + factors[optic]) / 2;
    }
}

static bool is_near(const double *factors, const double *others, double scales)
{
    return fabs(log(factors[0] / others[0])) < scales * optics[0].scale &&
           fabs(log(factors[1] / others[1])) < scales * optics[1].scale;
}

/* Follows one pair, however badly it fits, until a sensor could do the rest by itself. */
static enum pd_status approach(const struct problem *problem, struct pd_error *err)
{
    struct pd_optics_fit *fit = problem->fit;
    for (int round = 0; round < MAX_APPROACHES; round++) {
        double errors[PD_OPTICS], from[PD_OPTICS];
        memcpy(from, fit->factors, sizeof from);
        PD_TRY(run_pass(problem, from, PD_TRIAL_BRIEF, errors, err));
        fit->first_misfit = fit->first_misfit > 0 ? fit->first_misfit : fit->trial.misfit;
        for (int i = 0; i < PD_OPTICS; i++)
            if (fit->is_free[i])
                move(problem, i, from[i] * exp(errors[i]));
        if (is_near(fit->factors, from, 2))
            break;
    }
    return PD_OK;
}

/* Tries further starts for as long as the best leaves more than noise, and no second start has led to it. */
static enum pd_status search(const struct problem *problem, struct pd_error *err)
{
    struct pd_optics_fit *fit = problem->fit;
    double best[PD_OPTICS] = { 1, 1 }, best_misfit = INFINITY;
    for (size_t start = 0; start < sizeof starts / sizeof *starts; start++) {
        memcpy(fit->factors, best, sizeof best);
        for (int i = 0; i < PD_OPTICS; i++)
            if (fit->is_free[i])
                move(problem, i, best[i] * starts[start][i]);
        if (start > 0 && fit->factors[0] == best[0] && fit->factors[1] == best[1])
            continue;
        PD_TRY(approach(problem, err));
        if (has_minimum(fit) && isfinite(best_misfit) && is_near(fit->factors, best, 1))
            break;
        if (has_minimum(fit) && fit->trial.misfit < BETTER_MISFIT_SHARE * best_misfit) {
            memcpy(best, fit->factors, sizeof best);
            best_misfit = fit->trial.misfit;
        }
        if (best_misfit <= problem->settings->gates.trusted_misfit || fit->trial.fitted_count == 0)
            break;
    }
    memcpy(fit->factors, best, sizeof best);
    return PD_OK;
}

static enum pd_status measure(const struct problem *problem, struct pd_error *err)
{
    struct pd_optics_fit *fit = problem->fit;
    fit->converged = false;
    for (int pass = 0; pass < MAX_PASSES && !fit->converged; pass++) {
        double errors[PD_OPTICS], from[PD_OPTICS];
        memcpy(from, fit->factors, sizeof from);
        PD_TRY(run_pass(problem, from, PD_TRIAL_POOLED, errors, err));
        const struct pd_calibration *found = &fit->trial.calibration;
        if (!has_minimum(fit))
            return PD_OK;
        const double sigmas[PD_OPTICS] = { found->sigmas[PD_SLOW_DIVERSITY_SCALE] / exp(errors[PD_OPTIC_DEFOCUS]),
                                           found->sigmas[PD_SLOW_SAMPLING] / found->values[PD_SLOW_SAMPLING] };
        fit->converged = true;
        for (int i = 0; i < PD_OPTICS; i++) {
            if (!fit->is_free[i])
                continue;
            fit->sigmas[i] = hypot(sigmas[i], MODEL_SIGMA);
            const double wanted = from[i] * exp(errors[i]);
            move(problem, i, wanted);
            fit->at_bound[i] = fabs(fit->factors[i] / wanted - 1) > 2 * fit->sigmas[i];
            fit->converged &= fabs(errors[i]) < optics[i].scale && !fit->at_bound[i];
        }
        if (fit->at_bound[PD_OPTIC_DEFOCUS] || fit->at_bound[PD_OPTIC_SAMPLING])
            break;
    }
    return PD_OK;
}

/* A channel near focus looks much the same from the other side of it, where it differs from the other channel by
 * another amount. Only its other even modes, a third channel, or pairs at another focus tell the two apart. */
static enum pd_status try_rival(const struct problem *problem, struct pd_error *err)
{
    struct pd_optics_fit *fit = problem->fit, other = *fit;
    const struct pd_settings fitted = pd_scaled_settings(problem->settings, fit->factors, fit->aperture_follows);
    struct pd_geometry geometry;
    PD_TRY(pd_settings_check(&fitted, &geometry, err));
    const double first_nm = fit->trial.z4_nm + geometry.defocus_nm_rms[0];
    const double second_nm = fit->trial.z4_nm + geometry.defocus_nm_rms[1];
    const double factor = fabs((second_nm + first_nm) / (second_nm - first_nm));
    const double distance = fabs(log(factor)), resolution = 3 * fit->sigmas[PD_OPTIC_DEFOCUS];
    other.factors[PD_OPTIC_DEFOCUS] *= factor;
    if (!pd_has_noll_modes(&fitted) || !(distance > resolution && distance < log(MAX_RIVAL_FACTOR)) ||
        !is_allowed(problem, other.factors))
        return PD_OK;
    double errors[PD_OPTICS];
    PD_TRY(run_pass(&(struct problem){ problem->set, problem->settings, &other }, other.factors, PD_TRIAL_POOLED,
                    errors, err));
    if (other.trial.valid_count < fit->trial.valid_count || fabs(errors[PD_OPTIC_DEFOCUS]) > distance / 2)
        return PD_OK;
    if (other.trial.misfit < BETTER_MISFIT_SHARE * fit->trial.misfit) {
        *fit = other;
        return measure(problem, err);
    }
    if (BETTER_MISFIT_SHARE * other.trial.misfit < fit->trial.misfit)
        fit->rival_factor = factor * exp(errors[PD_OPTIC_DEFOCUS]);
    return PD_OK;
}

enum pd_status pd_fit_optics(const struct pd_pair_set *set, const struct pd_settings *settings,
                             struct pd_optics_fit *fit, struct pd_error *err)
{
    *fit = (struct pd_optics_fit){ .is_free = { fit->is_free[0], fit->is_free[1] },
                                   .aperture_follows = fit->aperture_follows,
                                   .sigmas = { fit->is_free[0] ? INFINITY : 0, fit->is_free[1] ? INFINITY : 0 } };
    const struct problem problem = { set, settings, fit };
    PD_TRY(search(&problem, err));
    if (fit->trial.fitted_count)
        PD_TRY(measure(&problem, err));
    const bool is_measured = fit->converged && fit->trial.valid_count && isfinite(fit->sigmas[0] + fit->sigmas[1]);
    return is_measured && fit->is_free[PD_OPTIC_DEFOCUS] && settings->channel_count == 2 ? try_rival(&problem, err)
                                                                                         : PD_OK;
}
