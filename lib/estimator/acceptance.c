/* Which of a search's minima is the best, and when it is believed.
 *
 * Minima are ranked by their evidence. The best is believed once it has outlasted as many further attempts as its
 * strength and its misfit call for. */
#include "lib/estimator/acceptance.h"

#include <string.h>

/* Distinct minima lie further apart than this, and one minimum moves less between pairs that can be tracked. */
#define SAME_MINIMUM_RAD 0.3f
/* Nor are two minima rivals that lie within their error bars, which the nonlinear part of the error doubles. */
#define SAME_SIGMAS 5
#define MAX_SAME_RAD 0.8f
/* What the model leaves out splits the right minimum into several, within about this. */
#define SAME_BASIN_RAD 1.1f
#define DIRECT_STEPS 8
/* A minimum that is strong, or rugged, must outlast a few attempts if it is at the noise, and otherwise many. */
#define FEW_CHALLENGES 4
#define MANY_CHALLENGES 9
/* One misfit stands out from another that has this multiple of its excess over the noise. */
#define STANDING_OUT_FACTOR 2
/* Under little diversity, a tail this large may be what joins one part of the pupil to another part's twin. */
#define JOINING_TAIL_RAD 0.1f

static bool stands_out(const struct pd_problem *problem, float misfit, float other)
{
    return !(other - problem->settings.gates.trusted_misfit < STANDING_OUT_FACTOR * fmaxf(misfit - 1, 0));
}

bool pd_acceptance_may_improve(const struct pd_acceptance *acceptance, const struct pd_problem *problem, const float *x,
                               float rough_misfit)
{
    if (!acceptance->has_best)
        return true;
    const bool is_at_best = pd_modes_distance_rad(problem, acceptance->best_x, x) < SAME_MINIMUM_RAD;
    return is_at_best ? acceptance->best_votes == 0 : !stands_out(problem, acceptance->best_rough_misfit, rough_misfit);
}

/* One that stalled has no vote, but still shows that every less likely minimum is wrong. */
enum pd_rank pd_acceptance_add(struct pd_acceptance *acceptance, const struct pd_problem *problem,
                               const struct pd_candidate *candidate)
{
    const float trusted_misfit = (float)problem->settings.gates.trusted_misfit;
    const float distance_rad =
        acceptance->has_best ? pd_modes_distance_rad(problem, acceptance->best_x, candidate->x) : INFINITY;
    const bool same = distance_rad < fmaxf(SAME_MINIMUM_RAD, fminf(SAME_SIGMAS * candidate->sigma_rad, MAX_SAME_RAD));
    const bool lower =
        isfinite(candidate->score) && (!acceptance->has_best || candidate->score < acceptance->best_score);
    acceptance->rival_misfit = acceptance->has_best ? acceptance->rival_misfit : INFINITY;
    if (acceptance->has_best && distance_rad > SAME_BASIN_RAD)
        acceptance->rival_misfit = lower ? acceptance->best_misfit : fminf(acceptance->rival_misfit, candidate->misfit);
    acceptance->count++;
    acceptance->best_survived++;
    if (lower && !same) {
        acceptance->best_votes = acceptance->best_survived = 0;
        acceptance->is_direct = candidate->attempt == PD_ATTEMPT_FIRST_COLD && candidate->steps <= DIRECT_STEPS;
        acceptance->is_rugged = candidate->steps >= PD_FAST_DESCENT_STEPS ||
                                (candidate->is_cut_short && candidate->misfit > trusted_misfit) ||
                                (acceptance->has_best && acceptance->best_misfit <= trusted_misfit);
    }
    acceptance->is_rugged |= !lower && !same && candidate->converged && candidate->misfit <= trusted_misfit;
    const bool replaces =
        lower || (same && candidate->converged && isfinite(candidate->score) && acceptance->best_votes == 0);
    acceptance->best_votes += candidate->converged && (same || lower);
    const bool is_at_best = candidate->attempt == PD_ATTEMPT_POLISH ? same : distance_rad < SAME_MINIMUM_RAD;
    if (!replaces)
        return is_at_best ? PD_RANK_AT_BEST : PD_RANK_WORSE;
    acceptance->has_best = true;
    memcpy(acceptance->best_x, candidate->x, sizeof acceptance->best_x);
    acceptance->best_misfit = candidate->misfit;
    acceptance->best_rough_misfit = candidate->rough_misfit;
    acceptance->best_score = candidate->score;
    acceptance->is_precise = candidate->sigma_rad > 0 && candidate->sigma_rad < PD_PRECISE_RAD;
    return PD_RANK_NEW_BEST;
}

bool pd_acceptance_is_trusted(const struct pd_acceptance *acceptance, const struct pd_problem *problem)
{
    const bool at_noise = acceptance->best_misfit <= problem->settings.gates.trusted_misfit;
    /* A stack has far fewer wrong minima than two planes, and they fit far worse. */
    if (pd_is_stack(problem) && acceptance->is_precise &&
        acceptance->best_misfit <= STANDING_OUT_FACTOR * problem->settings.gates.trusted_misfit &&
        acceptance->best_votes >= (at_noise && acceptance->is_direct && !acceptance->is_rugged ? 1 : 2))
        return true;
    if (acceptance->best_votes < (at_noise ? problem->traits->min_votes : 2))
        return false;
    /* A start that belongs to another wavefront may lead to a shallow minimum near the truth. So may a descent in whose
     * course the wavefront jumped, which then takes more steps than a direct one. */
    const float tail_rad = pd_tail_rms_rad(problem, acceptance->best_x, problem->optics.shape.parameters);
    const float size_rad = hypotf(pd_modes_distance_rad(problem, NULL, acceptance->best_x), tail_rad);
    if (size_rad <= PD_WEAK_RAD && !acceptance->is_rugged && (at_noise || !problem->settings.mirror_is_diversity))
        return acceptance->is_direct || acceptance->best_survived > 0;
    if (at_noise && !(pd_has_near_twin(problem) && tail_rad > JOINING_TAIL_RAD))
        return acceptance->best_survived >= FEW_CHALLENGES;
    /* The misfit of a scene, or under little diversity, cannot tell a wrong minimum from the right one of real frames.
     * But wrong minima are many and much alike, so the best of them is not where most attempts arrive, and does not
     * stand out from the rest. */
    return acceptance->best_survived >= MANY_CHALLENGES &&
           (!(problem->traits->is_self_referenced || pd_has_near_twin(problem)) ||
            2 * acceptance->best_votes > acceptance->count ||
            stands_out(problem, acceptance->best_misfit, acceptance->rival_misfit));
}
