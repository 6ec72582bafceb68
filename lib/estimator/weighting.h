/* Chooses the weights for the loaded pair, and hands them to the backend. */
#ifndef PD_ESTIMATOR_WEIGHTING_H
#define PD_ESTIMATOR_WEIGHTING_H

#include "lib/estimator/filter.h"

struct pd_leg_weighting {
    struct pd_weights weights;
    float filter_sum;    /* the variance that noise alone leaves in a residual pixel */
    float expected_cost; /* that noise alone leaves */
};

/* With the legs' root filters, all that defines the cost. */
struct pd_weighting {
    struct pd_leg_weighting legs[PD_MAX_LEGS];
    float expected_cost; /* of them all */
    float max_misfit;    /* of a valid fit */
    bool noise_is_floor;
    float extra_margin;    /* of a scene's mask, for the wavefront's blur; an input to pd_weigh */
    float contrast;        /* a scene's, in the weakest channel */
    float centroid_rad[2]; /* a point's, in channel 0, as Z2 and Z3 */
};

/* For a scene. `shifts` has each leg's, or is NULL for those that the weighting holds. */
enum pd_status pd_weigh(struct pd_problem *problem, const struct pd_shift *shifts, struct pd_weighting *weighting,
                        struct pd_error *err);

/* The extra margin that a scene's mask needs at that state, or with NULL for the diversity alone. */
float pd_margin_for(const struct pd_problem *problem, const float *x);

/* Whether that is enough more than the weighting has to be worth weighing again. */
bool pd_needs_wider_margin(const struct pd_problem *problem, const struct pd_weighting *weighting, const float *x);

/* Sets the windows that follow from the legs' shifts and the problem's tables. */
void pd_weighting_set_windows(struct pd_weighting *weighting, const struct pd_problem *problem);

/* Has the backend use the weighting again. */
enum pd_status pd_apply_weighting(struct pd_problem *problem, const struct pd_weighting *weighting,
                                  struct pd_error *err);
/* The same with its filter narrowed to `width` pupil radii. */
enum pd_status pd_narrow_weighting(struct pd_problem *problem, const struct pd_weighting *weighting, float width,
                                   float *expected_cost, struct pd_error *err);

/* A point's, in all channels. */
static inline double pd_total_flux_electrons(const struct pd_weighting *weighting, const struct pd_problem *problem)
{
    double sum = 0;
    for (int i = 0; i < problem->leg_count; i++)
        sum += weighting->legs[i].weights.star.flux_electrons[0] + weighting->legs[i].weights.star.flux_electrons[1];
    return sum;
}

/* What a pupil of a few samples leaves unexplained of a point, even on a perfect bench: its soft rim dims the rings,
 * and folds those past the grid back in. Against the Airy pattern that is about the light over the cube of the radius.
 * It counts as far as it exceeds the scatter of the noise's own cost. */
static inline float pd_rim_cost(const struct pd_weighting *weighting, const struct pd_problem *problem)
{
    const struct pd_shape *shape = &problem->optics.shape;
    if (!shape->is_point)
        return 0;
    const float radius_px = shape->radius_px, flux_electrons = (float)pd_total_flux_electrons(weighting, problem);
    return fmaxf(flux_electrons / (radius_px * radius_px * radius_px) - sqrtf(2 * weighting->expected_cost), 0);
}

static inline struct pd_shift pd_weighting_shift(const struct pd_weighting *weighting, int leg)
{
    const struct pd_view *view = &weighting->legs[leg].weights.view;
    return (struct pd_shift){ view->shift_x_px, view->shift_y_px };
}

#endif
