/* Evaluates the legs on the loaded pair, and adds up what they find. */
#include "lib/estimator/problem.h"

#include <string.h>

#include "lib/estimator/coefficients.h"

enum pd_status pd_problem_set_optics(struct pd_problem *problem, enum pd_optics_change change, struct pd_error *err)
{
    for (struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++) {
        pd_leg_follow_optics(leg, &problem->optics);
        PD_TRY(problem->backend->set_optics(leg->state, &leg->optics, change, leg->detector, err));
    }
    return PD_OK;
}

enum pd_status pd_problem_follow_edges(struct pd_problem *problem, const float *x, struct pd_error *err)
{
    if (problem->sampler.edges.count == 0)
        return PD_OK;
    float coefficients[PD_MAX_MODE];
    pd_coefficients_of(problem, x, coefficients);
    return pd_edges_follow(&problem->sampler.edges, coefficients + PD_FIRST_BASIS_MODE - PD_FIRST_MODE,
                           &problem->optics)
               ? pd_problem_set_optics(problem, PD_CHANGE_BEAM, err)
               : PD_OK;
}

/* One leg at a time, since a fused gradient takes the whole GPU. */
enum pd_status pd_problem_gradient(struct pd_problem *problem, const float *x, int parameters,
                                   struct pd_gradient *gradient, struct pd_error *err)
{
    PD_TRY(pd_problem_follow_edges(problem, x, err));
    memset(gradient->values, 0, (size_t)parameters * sizeof *gradient->values);
    memset(gradient->sharpness, 0, sizeof gradient->sharpness);
    for (const struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++) {
        struct pd_gradient own;
        float own_x[PD_MAX_BACKEND_PARAMETERS];
        pd_leg_state(leg, x, problem->mirror_gain, own_x);
        PD_TRY(problem->backend->gradient(leg->state, own_x, pd_leg_parameters(leg, parameters), &own, err));
        pd_leg_add_gradient(leg, &own, parameters, gradient);
    }
    return PD_OK;
}

/* The first leg keeps the places of a side that does not count. Nothing moves them, but they must be solvable. */
static void hold_unused(const struct pd_leg *first, struct pd_normal *normal)
{
    const int tilt = first->optics.shape.tilt_index;
    const int unused[] = { PD_PARAM_LOG_FLUX + 1, PD_PARAM_BACKGROUND + 1, tilt, tilt + 1 };
    for (size_t i = 0; i < sizeof unused / sizeof *unused && first->sides < PD_CHANNELS; i++)
        normal->gram[pd_triangle(first->indices[unused[i]], first->indices[unused[i]])] = 1;
}

enum pd_status pd_problem_linearise(struct pd_problem *problem, const float *x, int parameters,
                                    struct pd_normal *normal, struct pd_error *err)
{
    PD_TRY(pd_problem_follow_edges(problem, x, err));
    const struct pd_backend *backend = problem->backend;
    struct pd_leg *const end = problem->legs + problem->leg_count;
    struct pd_normal *own = problem->leg_count > 1 ? problem->leg_normal : normal;
    float own_x[PD_MAX_BACKEND_PARAMETERS];
    if (own != normal) {
        for (const struct pd_leg *leg = problem->legs; leg < end && backend->start_linearising; leg++) {
            pd_leg_state(leg, x, problem->mirror_gain, own_x);
            PD_TRY(backend->start_linearising(leg->state, own_x, pd_leg_parameters(leg, parameters), err));
        }
        memset(normal->gram, 0, (size_t)pd_triangle(parameters, 0) * sizeof *normal->gram);
        memset(normal->sharpness, 0, sizeof normal->sharpness);
        normal->informed_cost = normal->informed_weight = 0;
    }
    for (struct pd_leg *leg = problem->legs; leg < end; leg++) {
        pd_leg_state(leg, x, problem->mirror_gain, own_x);
        PD_TRY(backend->linearise(leg->state, own_x, pd_leg_parameters(leg, parameters), own, err));
        own->informed_weight *= leg->filter_sum;
        leg->cost = own->gram[0];
        if (own != normal)
            pd_leg_add_normal(leg, own, parameters, normal);
    }
    hold_unused(problem->legs, normal);
    return PD_OK;
}

enum pd_status pd_problem_read_residual(const struct pd_problem *problem, float *frames, struct pd_error *err)
{
    const struct pd_shape *shape = &problem->optics.shape;
    for (const struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++) {
        const float *residual = NULL, scale = 1 / sqrtf(leg->filter_sum);
        PD_TRY(problem->backend->read_residual(leg->state, &residual, err));
        for (int i = 0; i < (shape->is_point ? leg->sides : 1) * pd_frame_pixels(shape); i++)
            *frames++ = scale * residual[i];
    }
    return PD_OK;
}

float pd_modes_distance_rad(const struct pd_problem *problem, const float *from, const float *to)
{
    static const float zero[PD_MAX_PARAMETERS];
    from = from ? from : zero;
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = problem->optics.shape.mode_index; i < problem->optics.shape.tail_index; i++)
        sum += (to[i] - from[i]) * (to[i] - from[i]);
    return sqrtf(sum);
}
