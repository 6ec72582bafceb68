/* The prior on the wavefront. Its two variances are learnt by their evidence, in a fixed-point step (MacKay, Neural
 * Computation 4, 415, 1992), so a calm bench pays almost nothing for the tail. */
#include "lib/estimator/prior.h"

#include <string.h>

/* A closed loop empties the reported modes, but a disturbance must then be measured in full. So each is allowed this
 * RMS, and the first tail mode's variance, since the same air drives both. */
#define MIN_MODE_RAD 0.06f
/* A bench is often out of focus by far more than its other modes, so the prior stretches to hold that within this. A
 * weak scene's would otherwise be blamed on the diversity. */
#define MAX_FOCUS_SIGMAS 2
/* The tail's RMS starts small, since a free one hides a wrong minimum. From the least it can still grow at once. */
#define FIRST_TAIL_RAD 0.05f
#define MIN_TAIL_RAD 1e-3f
/* The air's strength changes faster than it is learnt, and a prior that is too narrow costs more than one too wide. */
#define TAIL_ALLOWANCE 1.5f
/* As for a small object on a dark sky, so that no noise is taken for a tail before this is measured. */
#define FIRST_CONCENTRATION 4
/* The tail is lengthened while its last modes have more signal than this share of their noise, in variance. It is
 * shortened well below that, so that its length does not flicker. */
#define LENGTHEN_SNR 0.6f
#define SHORTEN_SNR (LENGTHEN_SNR / 3)
#define LAST_MODES 8
/* Past 32 modes a tail that mimics the pupil's amplitude grows without end, and takes the reported modes with it. */
#define MAX_MIMICKING_TAIL_STEP 2

struct pd_prior pd_prior_initial(const struct pd_problem *problem)
{
    const struct pd_shape *shape = &problem->optics.shape;
    return (struct pd_prior){ .mode_variance = 1.0f / (float)(shape->tail_index - shape->mode_index),
                              .tail_variance = FIRST_TAIL_RAD * FIRST_TAIL_RAD,
                              .tail_step = 1,
                              .noise_scale = 1,
                              .concentration = FIRST_CONCENTRATION,
                              .wide_blocks = problem->parameters.unknown_blocks };
}

bool pd_tail_mimics_amplitude(const struct pd_problem *problem, uint32_t wide_blocks)
{
    const struct pd_parameters *table = &problem->parameters;
    return pd_is_stack(problem) && wide_blocks >> table->slow_blocks[pd_diversity_slow(table) - 1] & 1;
}

void pd_prior_precision(const struct pd_prior *prior, const struct pd_problem *problem, int parameters,
                        float *precision)
{
    const struct pd_parameters *table = &problem->parameters;
    const float *shares = problem->sampler.tail.variance_shares;
    memset(precision, 0, PD_MAX_PARAMETERS * sizeof *precision);
    for (int b = 0; b < table->block_count; b++) {
        const struct pd_block *block = &table->blocks[b];
        const float sigma = pd_slow_sigma(table, b, prior->wide_blocks);
        for (int i = 0; i < block->count && block->first + i < parameters && block->prior != PD_PRIOR_FLAT; i++)
            precision[block->first + i] =
                1 / (block->prior == PD_PRIOR_MODES
                         ? fmaxf(prior->mode_variance * table->mode_shares[i], MIN_MODE_RAD * MIN_MODE_RAD) +
                               prior->tail_variance * shares[0]
                     : block->prior == PD_PRIOR_TAIL ? TAIL_ALLOWANCE * prior->tail_variance * shares[i]
                                                     : sigma * sigma);
    }
    float *focus = &precision[problem->optics.shape.mode_index];
    *focus = *focus * prior->focus_variance > 1 ? 1 / prior->focus_variance : *focus;
}

/* The mean over the last modes of a tail of that length. */
static float end_snr(const struct pd_prior *prior, const struct pd_problem *problem, const float *information, int step)
{
    const struct pd_shape *shape = &problem->optics.shape;
    const int end = pd_parameters_with_tail(shape, step);
    float sum = 0;
    for (int i = end - 1; i >= end - LAST_MODES && i >= shape->tail_index; i--)
        sum += prior->tail_variance * problem->sampler.tail.variance_shares[i - shape->tail_index] * information[i];
    return sum / LAST_MODES;
}

void pd_prior_learn_reported(struct pd_prior *prior, const struct pd_problem *problem, const float *x,
                             const float *variance)
{
    const struct pd_shape *shape = &problem->optics.shape;
    float power = 0;
    for (int i = shape->mode_index; i < shape->tail_index; i++)
        power += (x[i] * x[i] + variance[i]) / problem->parameters.mode_shares[i - shape->mode_index];
    prior->mode_variance = fmaxf(power / (float)(shape->tail_index - shape->mode_index), MIN_MODE_RAD * MIN_MODE_RAD);
    prior->focus_variance = powf(x[shape->mode_index] / MAX_FOCUS_SIGMAS, 2);
}

void pd_prior_learn_modes(struct pd_prior *prior, const struct pd_problem *problem, const float *x,
                          const float *variance, const float *information)
{
    const struct pd_shape *shape = &problem->optics.shape;
    const int end = pd_parameters_with_tail(shape, prior->tail_step);
    pd_prior_learn_reported(prior, problem, x, variance);

    /* The fitted power, over the number of modes that the frames decide and the prior does not. */
    double fitted = 0, decided = 0;
    for (int i = shape->tail_index; i < end; i++) {
        const double share = problem->sampler.tail.variance_shares[i - shape->tail_index];
        fitted += x[i] * x[i] / share;
        decided += 1 - variance[i] / (TAIL_ALLOWANCE * prior->tail_variance * share);
    }
    prior->tail_variance = fmaxf((float)(fitted / fmax(decided, 1e-3)), MIN_TAIL_RAD * MIN_TAIL_RAD);

    const bool may_lengthen =
        prior->tail_step < MAX_MIMICKING_TAIL_STEP || !pd_tail_mimics_amplitude(problem, prior->wide_blocks);
    if (may_lengthen && end < shape->parameters &&
        end_snr(prior, problem, information, prior->tail_step) > LENGTHEN_SNR)
        prior->tail_step++;
    else if (prior->tail_step > 1 && end_snr(prior, problem, information, prior->tail_step - 1) < SHORTEN_SNR)
        prior->tail_step--;
}
