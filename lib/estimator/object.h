/* The solver's choices that depend on the kind of object: one table for a scene, and one for a point. */
#ifndef PD_ESTIMATOR_OBJECT_H
#define PD_ESTIMATOR_OBJECT_H

#include "lib/estimator/fit.h"
#include "phasediv/sensor.h"

/* Where a search on the loaded pair starts. */
struct pd_initial_guess {
    uint32_t failed;                /* gates; if there are any, nothing else is set */
    bool is_unmoved;                /* so that a search under way can go on */
    float start[PD_MAX_PARAMETERS]; /* where a search starts */
};

struct pd_object_model {
    /* Chooses the weights and hands them to the backend. If `searching`, `weighting` is that of a search under way.
     * `warm` is the state that a new search will try first, or NULL. */
    enum pd_status (*initial_guess)(struct pd_problem *problem, bool searching, const float *warm,
                                    struct pd_weighting *weighting, struct pd_initial_guess *guess,
                                    struct pd_error *err);
    /* Moves a search's start to suit the modes that it has been given. */
    void (*centre)(const struct pd_problem *problem, float *x);
    /* Has the backend see only frequencies up to about `width` pupil radii, or all of them at 0. */
    enum pd_status (*narrow)(struct pd_problem *problem, const struct pd_weighting *weighting, float width,
                             float *expected_cost, struct pd_error *err);
    /* Writes what a valid result holds besides the modes. */
    void (*describe)(const struct pd_problem *problem, const struct pd_weighting *weighting, const struct pd_fit *fit,
                     struct pd_result *result);

    struct pd_object_traits traits;
};

/* Where a channel lies against channel 0. */
static inline struct pd_registration pd_registration_of(const struct pd_result *result, int channel)
{
    return channel == 0   ? (struct pd_registration){ 0, 0, 1 }
           : channel == 1 ? result->registration
                          : result->later_registrations[channel - 2];
}

/* Channel 1's place serves for channel 0 too, in case that is the only one. */
static inline void pd_set_registration(struct pd_result *result, int channel, struct pd_registration registration)
{
    *(channel < 2 ? &result->registration : &result->later_registrations[channel - 2]) = registration;
}

extern const struct pd_object_model pd_scene_model, pd_star_model;

static inline const struct pd_object_model *pd_object_model_of(const struct pd_problem *problem)
{
    return problem->settings.object == PD_OBJECT_POINT ? &pd_star_model : &pd_scene_model;
}

#endif
