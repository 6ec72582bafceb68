/* What pairs have said of the slow parameters, and which blocks that shows to differ from the config. */
#ifndef PD_ESTIMATOR_POOL_H
#define PD_ESTIMATOR_POOL_H

#include "kernels/models/pixels.h"
#include "lib/estimator/parameters.h"

/* Of the slow parameters s, with the fast ones integrated out: twice its logarithm is 2 vector's - s' information s. */
struct pd_likelihood {
    double information[PD_MAX_SLOW][PD_MAX_SLOW], vector[PD_MAX_SLOW];
};

/* On a weak scene the diversity's scale trades with the focus along a valley, which curves too much for a Gaussian. So
 * searches measure their chi-square at these points of it, half of them on each side of the config's scale. */
#define PD_VALLEY_POINTS 4

static inline float pd_valley_scale(int point)
{
    const int steps = point - PD_VALLEY_POINTS / 2 + (point >= PD_VALLEY_POINTS / 2);
    return 0.1f * (float)steps;
}

struct pd_valley {
    float chi2[PD_VALLEY_POINTS]; /* above that at the config's scale */
    int pairs;
};

/* Plain data, so that it can be saved. Pairs that repeat a wavefront are kept apart from those that bring a new one, so
 * that they cannot crowd them out. */
struct pd_pool {
    struct pd_likelihood all, repeats; /* the second is part of the first */
    int new_pairs, repeat_pairs;
    struct pd_valley valley;
};

/* How a pair joins the pool. */
enum pd_pooling {
    PD_POOLING_NEW,
    PD_POOLING_REPEAT, /* of an earlier pair's wavefront; the prior on the reported modes then has no part in it */
    PD_POOLING_NONE,
};

struct pd_pair_evidence {
    struct pd_likelihood likelihood;
    double
        unresolved_rad2;   /* the variance of the wavefront that noise leaves unresolved, or 0 if that biases nothing */
    double tail_rad2;      /* the variance of the tail, or 0 if that biases nothing */
    double mimicked_share; /* of its noise scale, that stands for what the model lacks */
    enum pd_pooling pooling;
};

struct pd_slow_estimate {
    float mean[PD_MAX_SLOW];  /* given the blocks that are chosen to be wide */
    float sigma[PD_MAX_SLOW]; /* about that, over all choices */
    /* The covariance that the chance of other choices adds to the error of a fit under the choice before. */
    float doubt[PD_MAX_SLOW][PD_MAX_SLOW];
};

/* A pair's weight in the pool falls by e over this many later ones that join it. */
#define PD_POOLED_PAIRS 512

/* The frames that are in the pool, known by their sums and peaks. A file that is replayed in a loop brings the same
 * noise again, which would pass for evidence. */
struct pd_pooled {
    uint64_t fingerprints[PD_POOLED_PAIRS];
    int next;
};

/* Returns whether the pair's first `frame_count` frames are all new, and if so notes them. */
bool pd_pooled_note(struct pd_pooled *pooled, const struct pd_frame_stats *frame_stats, int frame_count);

/* Adds a pair, or starts the pool afresh with it if the two disagree. Returns whether they agree. */
bool pd_pool_add(struct pd_pool *pool, const struct pd_parameters *table, const struct pd_pair_evidence *pair);

/* Adds what a pair with a new wavefront has measured. */
void pd_pool_add_valley(struct pd_pool *pool, const float *chi2);

/* The fit leaves the config's diversity once the valley gives it this chance of being wrong. */
#define PD_MOVING_CHANCE 0.7

/* Writes the chance that the diversity's scale lies at each point of the valley, and returns their sum. */
double pd_pool_valley_chances(const struct pd_pool *pool, const struct pd_parameters *table, uint32_t wide_blocks,
                              double *chances);

/* Leaves the pool worth no more than a few pairs. */
void pd_pool_discount(struct pd_pool *pool);

/* Chooses `wide_blocks` anew, from among `allowed_blocks`. */
struct pd_slow_estimate pd_pool_choose(const struct pd_pool *pool, const struct pd_parameters *table,
                                       uint32_t allowed_blocks, uint32_t *wide_blocks);

#endif
