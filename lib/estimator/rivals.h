/* Fits of a pair under other set-ups than the config's: another diversity, order of channels or orientation. */
#ifndef PD_ESTIMATOR_RIVALS_H
#define PD_ESTIMATOR_RIVALS_H

#include "lib/estimator/minimiser.h"

/* A rival has to explain this share of the excess cost, and more than noise gives the best of thousands by chance. */
#define PD_EXPLAINED_SHARE 0.25
#define PD_CHANCE_CHI2 50

/* Of a minimum that a search has ended at. */
struct pd_suspect {
    const float *x;
    struct pd_prior prior;
};

struct pd_diagnosis {
    struct pd_minimiser minimiser;
    struct pd_problem *problem;
    const struct pd_roi *rois;
    const struct pd_suspect *suspect;
    float misfit, score; /* the suspect's */
    float rough_misfit;  /* and without its tail */
    double excess;       /* of the suspect's cost over the noise's */
};

static inline bool pd_explains(double chi2, double excess)
{
    return chi2 > fmax(PD_EXPLAINED_SHARE * excess, PD_CHANCE_CHI2);
}

/* Each of these sets *found if its rival explains the pair far better than the suspect does. */

/* It starts from that multiple of the config's diversity, since the suspect's own may be part of its error. */
enum pd_status pd_try_rival(const struct pd_diagnosis *diagnosis, float factor, bool *found, struct pd_error *err);
enum pd_status pd_try_other_order(const struct pd_diagnosis *diagnosis, const struct pd_leg *worst_leg, bool *found,
                                  struct pd_error *err);
enum pd_status pd_try_other_orientation(const struct pd_diagnosis *diagnosis, int channel, bool *found,
                                        struct pd_error *err);

/* Whether a scene's frames are as well explained by no diversity at all, as from a stuck stage. It spoils the
 * minimiser's linearisations. */
enum pd_status pd_lacks_diversity(const struct pd_minimiser *minimiser, const struct pd_fit *fit, bool *lacks,
                                  struct pd_error *err);

#endif
