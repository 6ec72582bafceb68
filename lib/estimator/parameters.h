/* The table of parameter blocks: where each lies in a state, and what is believed of it before the frames are seen. */
#ifndef PD_ESTIMATOR_PARAMETERS_H
#define PD_ESTIMATOR_PARAMETERS_H

#include <math.h>

#include "kernels/models/shape.h"

#define PD_MAX_BLOCKS 14
#define PD_MAX_SLOW 12 /* of one kind of object */
#define PD_MAX_SLOW_BLOCKS 7

enum pd_prior_kind {
    PD_PRIOR_FLAT,
    PD_PRIOR_FIXED, /* Gaussian about zero, with `sigma` */
    PD_PRIOR_MODES, /* Gaussian, with a learnt variance */
    PD_PRIOR_TAIL,  /* the same, shared out by the power law */
    PD_PRIOR_SLOW,  /* pooled over pairs; with `sigma` if the config is right, and `wide_sigma` if the frames deny it */
};

struct pd_block {
    const char *name;
    int first, count;
    enum pd_prior_kind prior;
    bool is_nonlinear; /* a step in it counts towards the step's length, in radians or as a logarithm */
    float sigma, wide_sigma;
    /* Not zero for a slow block that is built into the problem's tables. Within this of the value there, its columns of
     * the Jacobian stand for the difference. */
    float linear_range;
    float mimicked;         /* how far an unresolved wavefront moves a slow block; see pool.c */
    enum pd_slow published; /* a slow block's first entry in pd_calibration */
};

struct pd_parameters {
    int block_count, slow_count;
    struct pd_block blocks[PD_MAX_BLOCKS];
    int slow_indices[PD_MAX_SLOW], slow_blocks[PD_MAX_SLOW]; /* of each slow parameter */
    int fast_indices[PD_MAX_PARAMETERS];                     /* the others but the residual, in order */
    uint32_t quick_blocks;   /* a bit for each slow block whose tables are remade in microseconds, with no new load */
    uint32_t frame_blocks;   /* likewise for each that is no part of the pupil, and so hardly mimics a wavefront */
    uint32_t outline_blocks; /* likewise for the radius and the beam's shape, which a rim of another form mimics */
    uint32_t unknown_blocks; /* likewise for each that stays wide, since the config is not believed */
    bool sign_is_unknown;    /* of the diversity, so that no pair is refused for it */
    float step_weights[PD_MAX_PARAMETERS]; /* 1 in a nonlinear block, shared out over the legs; else 0 */
    float mode_shares[PD_MAX_MODE];        /* each reported mode's prior variance, over their mean */
};

/* The block of slow parameter `slow`. */
static inline const struct pd_block *pd_slow_block(const struct pd_parameters *parameters, int slow)
{
    return &parameters->blocks[parameters->slow_blocks[slow]];
}

/* The diversity's scale is the last slow parameter. */
static inline int pd_diversity_slow(const struct pd_parameters *parameters)
{
    return parameters->slow_count - 1;
}

static inline float pd_slow_sigma(const struct pd_parameters *parameters, int block, uint32_t wide_blocks)
{
    return wide_blocks >> block & 1 ? parameters->blocks[block].wide_sigma : parameters->blocks[block].sigma;
}

/* A slow parameter further than this from the config is not a flaw of that kind, but something else that it mimics. */
static inline float pd_slow_limit(const struct pd_block *block)
{
    return 3 * block->wide_sigma;
}

void pd_parameters_init(struct pd_parameters *parameters, const struct pd_shape *shape,
                        const struct pd_settings *settings, int leg_count);

#endif
