/* The prior: Gaussian on every block that has one, with the variances that earlier fits have taught it. */
#ifndef PD_ESTIMATOR_PRIOR_H
#define PD_ESTIMATOR_PRIOR_H

#include "lib/estimator/pool.h"
#include "lib/estimator/problem.h"

/* Plain data, so that it can be saved. */
struct pd_prior {
    float mode_variance;  /* of each reported mode, in rad^2 */
    float focus_variance; /* the least that the first of them has */
    float tail_variance;  /* of the whole tail */
    int tail_step;        /* how much of it is fitted; see pd_parameters_with_tail */
    float noise_scale;    /* the variance of a residual, in effect: the prior's weight against the cost */
    float concentration;  /* the residual's variance where the information lies, over that everywhere */
    uint32_t wide_blocks; /* a bit for each slow block that is not as the config says */
    struct pd_pool pool;
};

/* Before any pair. */
struct pd_prior pd_prior_initial(const struct pd_problem *problem);

/* All but the tail's length and the pool. */
static inline void pd_prior_take_variances(struct pd_prior *prior, const struct pd_prior *from)
{
    prior->mode_variance = from->mode_variance;
    prior->focus_variance = from->focus_variance;
    prior->tail_variance = from->tail_variance;
    prior->noise_scale = from->noise_scale;
    prior->concentration = from->concentration;
    prior->wide_blocks = from->wide_blocks;
}

/* Whether a stack has shown light that is uneven in the last terms of the pupil's amplitude. Such a pupil is rougher
 * than either model: a real one had a turned edge, a speck and a mirror's print-through. Tail and amplitude then mimic
 * each other, since steep phases throw a part of the pupil's light away. */
bool pd_tail_mimics_amplitude(const struct pd_problem *problem, uint32_t wide_blocks);

/* Writes the inverse variance of the first `parameters`, by parameter. The pool is not in it. */
void pd_prior_precision(const struct pd_prior *prior, const struct pd_problem *problem, int parameters,
                        float *precision);

/* The variances of the reported modes that suit the fit `x`, which has those posterior variances. */
void pd_prior_learn_reported(struct pd_prior *prior, const struct pd_problem *problem, const float *x,
                             const float *variance);

/* One step towards the variances of the modes that make the frames most likely, given the fit `x` under this prior with
 * those posterior variances. `information` is the normal matrix's diagonal, over the noise scale. */
void pd_prior_learn_modes(struct pd_prior *prior, const struct pd_problem *problem, const float *x,
                          const float *variance, const float *information);

#endif
