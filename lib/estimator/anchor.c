/* The Gauss-Newton step x = x0 - N0^-1 g(x0, pair), in a few microseconds. It is pd_fit_step's, but with the inverse in
 * place of the factor, and nothing else that grows as the square of the parameters. */
#include "lib/estimator/anchor.h"

#include <string.h>

#include "kernels/math/simd.h"

void pd_anchor_take(struct pd_anchor *anchor, const struct pd_problem *problem,
                    const struct pd_linearisation *linearisation)
{
    const int tail = problem->optics.shape.tail_index;
    anchor->parameters = linearisation->parameters;
    anchor->doubt = linearisation->doubt;
    anchor->concentration = linearisation->learnt.concentration;
    memcpy(anchor->x, linearisation->x, pd_used_bytes(problem));
    memcpy(anchor->remainder, linearisation->remainder, pd_used_bytes(problem));
    memcpy(anchor->variance, linearisation->variance, pd_used_bytes(problem));
    for (int i = 0; i < anchor->parameters; i++)
        anchor->prior_weights[i] = linearisation->prior.noise_scale * linearisation->precision[i];
    pd_tail_overlap(&problem->sampler.tail, anchor->x + tail, anchor->parameters - tail, anchor->tail_overlap + tail);
}

void pd_anchor_copy(struct pd_anchor *to, const struct pd_anchor *from, const struct pd_problem *problem)
{
    memcpy(to, from, offsetof(struct pd_anchor, x));
    memcpy(to->x, from->x, pd_used_bytes(problem));
    memcpy(to->remainder, from->remainder, pd_used_bytes(problem));
    memcpy(to->variance, from->variance, pd_used_bytes(problem));
    memcpy(to->prior_weights, from->prior_weights, pd_used_bytes(problem));
    memcpy(to->tail_overlap, from->tail_overlap, pd_used_bytes(problem));
}

/* The tail's modes are nearly orthogonal, so their overlap is taken to first order in the step. */
PD_VECTORISED static float tail_rms_rad(const struct pd_anchor *anchor, int first, const float *x)
{
    float variance = 0;
#pragma omp simd reduction(+ : variance)
    for (int i = first; i < anchor->parameters; i++)
        variance += x[i] * x[i] + (2 * x[i] - anchor->x[i]) * anchor->tail_overlap[i];
    return variance < 0 ? 0 : sqrtf(variance);
}

/* From the first phase on, every parameter is fast. */
PD_VECTORISED void pd_anchor_step(const struct pd_anchor *anchor, const float *inverse_root,
                                  const struct pd_problem *problem, const struct pd_footing *footing,
                                  struct pd_fit *fit)
{
    const struct pd_parameters *table = &problem->parameters;
    const int parameters = anchor->parameters, skipped = 1 + table->slow_count;
    const int head = problem->optics.shape.tilt_index - skipped;
    const float *x = anchor->x, *gradient = footing->gradient->values;
    _Alignas(64) float by_prior[PD_MAX_PARAMETERS], descent[PD_MAX_PARAMETERS], solution[PD_MAX_PARAMETERS],
        step[PD_MAX_PARAMETERS];
    for (int i = 0; i < parameters; i++) {
        by_prior[i] = anchor->prior_weights[i] * (x[i] - footing->prior_mean[i]);
        step[i] = -(gradient[i] + anchor->remainder[i] + by_prior[i]);
    }
    const size_t phase_bytes = (size_t)(parameters - skipped - head) * sizeof *step;
    for (int i = 0; i < head; i++)
        descent[i] = step[table->fast_indices[i]];
    memcpy(descent + head, step + head + skipped, phase_bytes);
    const float drop = pd_apply_inverse(inverse_root, parameters - skipped, descent, solution);
    memset(step, 0, (size_t)(head + skipped) * sizeof *step);
    for (int i = 0; i < head; i++)
        step[table->fast_indices[i]] = solution[i];
    memcpy(step + head + skipped, solution + head, phase_bytes);

    /* The remainder's share of the cost is from the anchor's own pair. This one's wavefront is the step further on. */
    float others = 0;
#pragma omp simd reduction(+ : others)
    for (int i = 0; i < parameters; i++) {
        fit->x[i] = x[i] + step[i];
        others += step[i] * (2 * (anchor->remainder[i] + by_prior[i]) + anchor->prior_weights[i] * step[i]);
    }
    memset(fit->x + parameters, 0, pd_used_bytes(problem) - (size_t)parameters * sizeof *fit->x);
    const struct pd_origin origin = { .x = x,
                                      .variance = anchor->variance,
                                      .parameters = parameters,
                                      .doubt = anchor->doubt,
                                      .concentration = anchor->concentration,
                                      .mimicry = PD_MIMICRY,
                                      .expected_cost = footing->weighting->expected_cost,
                                      .rim_cost = pd_rim_cost(footing->weighting, problem),
                                      .lit_misfit = anchor->lit_misfit };
    pd_fit_complete(&origin, problem, (double)gradient[0] + anchor->remainder[0] - drop - others, drop, fit);
    fit->tail_rad = tail_rms_rad(anchor, problem->optics.shape.tail_index, fit->x);
}
