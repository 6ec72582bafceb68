/* The object from all of a scene's channels, as the sum of the legs' parts. */
#ifndef PD_RESTORE_COMBINE_H
#define PD_RESTORE_COMBINE_H

#include "lib/estimator/object.h"

struct pd_combination {
    struct pd_weighting weighting;
    float x[PD_MAX_PARAMETERS];
    float gains[PD_MAX_LEGS]; /* of each leg's first channel */
    float *part;              /* a frame */
};

/* After a failure pd_combination_free is still due. */
enum pd_status pd_combination_init(struct pd_combination *combination, const struct pd_problem *problem,
                                   struct pd_error *err);
void pd_combination_free(struct pd_combination *combination);

/* Weighs the loaded pair, and sets the legs to the state that its valid result stands for. */
enum pd_status pd_combination_take_result(struct pd_combination *combination, struct pd_problem *problem,
                                          const struct pd_result *result, struct pd_error *err);

/* Of the pair that is loaded now, in channel 0's counts and position. */
enum pd_status pd_combination_restore(const struct pd_combination *combination, const struct pd_problem *problem,
                                      float *image, struct pd_error *err);

#endif
