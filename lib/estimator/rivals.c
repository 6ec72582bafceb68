/* Changes the problem's tables, descends briefly, compares the evidence, and changes them back. */
#include "lib/estimator/rivals.h"

#include <string.h>

#include "lib/estimator/calibration.h"
#include "lib/estimator/loading.h"
#include "lib/estimator/search.h"

/* The evidence for two orientations of a point that is its own mirror image differs by up to half of this. */
#define RIVAL_CHI2 25
#define RIVAL_STEPS 8
/* A wavefront with its tail takes up to a fifth off the cost of two frames that differ by noise alone. */
#define ALIKE_MISFIT_FACTOR 1.25f

/* A short descent of the first `parameters`, or a full one, outside the pair's budget. */
static enum pd_status fit_rival(struct pd_minimiser *minimiser, struct pd_descent *descent, int parameters,
                                bool keeps_tables, struct pd_fit *fit, struct pd_error *err)
{
    const struct pd_goal goal = { parameters,  PD_COMPARING_TAIL_STEP,
                                  PD_MIMICRY,  minimiser->weighting->expected_cost,
                                  RIVAL_STEPS, false,
                                  keeps_tables };
    enum pd_ending ending;
    descent->steps = 0;
    descent->damping = 0;
    return pd_descend(minimiser, &goal, descent, &ending, fit, err);
}

static struct pd_descent rival_from(const struct pd_problem *problem, const float *start, int parameters)
{
    struct pd_descent descent = { .prior = pd_prior_initial(problem) };
    memcpy(descent.x, start, (size_t)parameters * sizeof *start);
    descent.prior.wide_blocks |= problem->parameters.frame_blocks;
    for (int slow = 0; slow < problem->parameters.slow_count; slow++) {
        descent.x[problem->parameters.slow_indices[slow]] = problem->tabulated[slow];
        descent.prior.wide_blocks |= (uint32_t)(problem->tabulated[slow] != 0) << problem->parameters.slow_blocks[slow];
    }
    return descent;
}

/* Makes the tables for that multiple of the config's diversity, and takes it for the config's own, about which the
 * prior lies. Writes the values that they had. */
static enum pd_status tabulate_diversity(struct pd_problem *problem, float factor, float *own, struct pd_error *err)
{
    const int slow = pd_diversity_slow(&problem->parameters);
    float changed[PD_MAX_SLOW];
    memcpy(own, problem->tabulated, sizeof changed);
    memcpy(changed, own, sizeof changed);
    changed[slow] = factor - 1;
    PD_TRY(pd_tabulate(problem, changed, err));
    problem->tabulated[slow] = 0;
    return PD_OK;
}

/* After a rival's fit, which has ended with that status. */
static enum pd_status restore_diversity(struct pd_problem *problem, const float *own, enum pd_status status,
                                        struct pd_error *err)
{
    struct pd_error later;
    problem->tabulated[pd_diversity_slow(&problem->parameters)] = NAN; /* differs from any */
    const enum pd_status restored = pd_tabulate(problem, own, status == PD_OK ? err : &later);
    return status == PD_OK ? restored : status;
}

enum pd_status pd_lacks_diversity(const struct pd_minimiser *minimiser, const struct pd_fit *fit, bool *lacks,
                                  struct pd_error *err)
{
    struct pd_problem *problem = minimiser->problem;
    float own[PD_MAX_SLOW];
    struct pd_fit alike;
    PD_TRY(tabulate_diversity(problem, 0, own, err));
    const int parameters = problem->optics.shape.mode_index + 1;
    struct pd_budget unlimited = { 0 };
    struct pd_minimiser rival = { problem, minimiser->weighting, minimiser->here, minimiser->trial, &unlimited };
    struct pd_descent descent = rival_from(problem, fit->x, parameters);
    const enum pd_status status = fit_rival(&rival, &descent, parameters, true, &alike, err);
    *lacks = status == PD_OK && alike.misfit < ALIKE_MISFIT_FACTOR * fit->misfit;
    return restore_diversity(problem, own, status, err);
}

/* Whether a short descent from the problem's present tables has far more evidence than the suspect. */
static enum pd_status fits_better(const struct pd_diagnosis *diagnosis, bool keeps_tables, bool *better,
                                  struct pd_error *err)
{
    struct pd_problem *problem = diagnosis->problem;
    struct pd_weighting weighting = { 0 };
    struct pd_initial_guess guess;
    PD_TRY(pd_problem_set_optics(problem, PD_CHANGE_BEAM, err));
    PD_TRY(pd_problem_load(problem, diagnosis->rois, err));
    PD_TRY(pd_object_model_of(problem)->initial_guess(problem, false, NULL, &weighting, &guess, err));
    if (guess.failed)
        return PD_OK;
    if (problem->optics.shape.is_point) { /* its pixels are the same, and so must their weights be */
        weighting = *diagnosis->minimiser.weighting;
        const int later = problem->legs[0].optics.shape.pupil_index;
        for (int i = 0; i < problem->optics.shape.pupil_index; i++)
            if (i < later || (i - later) % PD_CHANNEL_PARAMETERS < PD_CHANNEL_TILT)
                guess.start[i] = diagnosis->suspect->x[i];
        PD_TRY(pd_apply_weighting(problem, &weighting, err));
    }
    pd_object_model_of(problem)->centre(problem, guess.start);
    struct pd_minimiser minimiser = diagnosis->minimiser;
    minimiser.weighting = &weighting;
    struct pd_fit fit;
    struct pd_descent descent = rival_from(problem, guess.start, problem->optics.shape.tail_index);
    descent.prior.wide_blocks |= diagnosis->suspect->prior.wide_blocks;
    PD_TRY(fit_rival(&minimiser, &descent, problem->optics.shape.tail_index, keeps_tables, &fit, err));
    if (!(fit.misfit < diagnosis->rough_misfit))
        return PD_OK;
    PD_TRY(fit_rival(&minimiser, &descent, 0, keeps_tables, &fit, err));
    const double per_chi2 = minimiser.here->prior.concentration / weighting.expected_cost;
    *better |= minimiser.here->solvable &&
               diagnosis->score - pd_evidence_score(minimiser.here, &fit) > RIVAL_CHI2 * per_chi2 &&
               diagnosis->misfit - fit.misfit >
                   PD_EXPLAINED_SHARE * diagnosis->excess / diagnosis->minimiser.weighting->expected_cost;
    return PD_OK;
}

enum pd_status pd_try_rival(const struct pd_diagnosis *diagnosis, float factor, bool *found, struct pd_error *err)
{
    float own[PD_MAX_SLOW];
    PD_TRY(tabulate_diversity(diagnosis->problem, factor, own, err));
    return restore_diversity(diagnosis->problem, own, fits_better(diagnosis, factor != 1, found, err), err);
}

/* Gives the channels from `first` to `last` their diversities in reverse order, and the others their own. */
static void reverse(struct pd_problem *problem, int first, int last)
{
    for (struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++) {
        for (int side = 0; side < PD_CHANNELS; side++) {
            const int channel = leg->channels[side];
            leg->planes[side] = channel >= first && channel <= last ? first + last - channel : channel;
        }
    }
}

/* Two neighbours that are exchanged leave the fit near the truth, so one linearisation there shows it. A whole stack in
 * reverse needs a fit of its own, unless that is exactly as good; see pd_channels_are_swapped. */
enum pd_status pd_try_other_order(const struct pd_diagnosis *diagnosis, const struct pd_leg *worst_leg, bool *found,
                                  struct pd_error *err)
{
    struct pd_problem *problem = diagnosis->problem;
    struct pd_linearisation *at = diagnosis->minimiser.here;
    const int last = problem->settings.channel_count - 1;
    const uint32_t suspects = 1u << worst_leg->channels[0] | 1u << worst_leg->channels[1];
    enum pd_status status = PD_OK;
    for (int first = 0; first < last && status == PD_OK && !*found; first++) {
        if (!(suspects >> first & 3))
            continue;
        reverse(problem, first, first + 1);
        status = pd_problem_set_optics(problem, PD_CHANGE_BEAM, err);
        if (status == PD_OK)
            status = pd_linearise(problem, at, 0, diagnosis->minimiser.budget, err);
        if (status == PD_OK && at->solvable) {
            struct pd_fit fit;
            pd_fit_step(at, problem, NULL, true, &fit);
            *found = pd_explains((diagnosis->misfit - fit.misfit) * at->expected_cost, diagnosis->excess);
        }
    }
    reverse(problem, 0, last);
    if (status == PD_OK && !*found && !problem->diversity.is_reversible)
        status = pd_try_rival(diagnosis, 1, found, err);
    reverse(problem, 0, 0);
    return status;
}

static void orient(struct pd_problem *problem, int channel, int orientation)
{
    for (struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++)
        for (int side = 0; side < leg->sides; side++)
            if (leg->channels[side] == channel)
                leg->detector.placements[side] = pd_placement_of(&problem->settings, channel, orientation);
}

enum pd_status pd_try_other_orientation(const struct pd_diagnosis *diagnosis, int channel, bool *found,
                                        struct pd_error *err)
{
    struct pd_problem *problem = diagnosis->problem;
    const bool is_square = problem->optics.shape.width_px == problem->optics.shape.height_px;
    const int own = problem->settings.channels[channel].orientation;
    enum pd_status status = PD_OK;
    for (int change = 1; change < (is_square ? PD_ORIENTATIONS : PD_ORIENT_TRANSPOSE) && status == PD_OK && !*found;
         change++) {
        orient(problem, channel, own ^ change);
        status = pd_try_rival(diagnosis, 1, found, err);
    }
    orient(problem, channel, own);
    return status;
}
