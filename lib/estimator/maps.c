/* Draws the last fit's wavefront from the optics' tables, and a point's model from its frames and their residual. */
#include "lib/estimator/maps.h"

#include "lib/estimator/sensor.h"

int pd_sensor_pupil_px(const struct pd_sensor *sensor)
{
    return sensor->problem.optics.shape.pupil_px;
}

enum pd_status pd_sensor_map_wavefront(struct pd_sensor *sensor, float *path_nm, struct pd_error *err)
{
    PD_TRY(pd_sensor_borrow_problem(sensor, err));
    const struct pd_optics *optics = &sensor->problem.optics;
    const struct pd_shape *shape = &optics->shape;
    const int side = shape->pupil_px;
    const size_t samples = (size_t)pd_pupil_samples(shape);
    for (int y = 0; y < side; y++) {
        for (int x = 0; x < side; x++) {
            const int sample = (shape->wavelengths / 2 * side + x) * side + y; /* at the central wavelength */
            float rad = 0;
            for (int i = shape->mode_index; i < shape->tail_index; i++)
                rad += sensor->fitted_x[i] * optics->modes[(size_t)i * samples + (size_t)sample];
            path_nm[y * side + x] =
                optics->amplitude[sample] > 0 ? (float)(rad * pd_problem_nm_per_rad(&sensor->problem)) : NAN;
        }
    }
    return PD_OK;
}

enum pd_status pd_sensor_map_frames(struct pd_sensor *sensor, float *frames, struct pd_error *err)
{
    PD_TRY(pd_sensor_borrow_problem(sensor, err));
    const struct pd_problem *problem = &sensor->problem;
    const int pixels = pd_frame_pixels(&problem->optics.shape);
    for (const struct pd_leg *leg = problem->legs; leg < problem->legs + problem->leg_count; leg++) {
        const float *counts = NULL;
        PD_TRY(problem->backend->read_frames(leg->state, &counts, err));
        for (int i = 0; i < leg->sides * pixels; i++)
            frames[leg->channels[i / pixels] * pixels + i % pixels] = pd_is_light(counts[i]) ? counts[i] : NAN;
    }
    return PD_OK;
}

/* The residual is 2 (sqrt(model) - sqrt(frame)), in electrons with an offset: see kernels/models/star.h. */
enum pd_status pd_sensor_map_model(struct pd_sensor *sensor, float *frames, struct pd_error *err)
{
    const struct pd_problem *problem = &sensor->problem;
    if (!problem->optics.shape.is_point)
        return pd_fail(err, PD_ERR_INPUT, "a scene's frames are not modelled; restore its image instead");
    PD_TRY(pd_sensor_residual(sensor, frames, err));
    const int pixels = pd_frame_pixels(&problem->optics.shape);
    for (int number = 0; number < problem->leg_count; number++) {
        const struct pd_leg *leg = &problem->legs[number];
        const struct pd_star_weights *star = &sensor->memory.weighting.legs[number].weights.star;
        const float *counts = NULL;
        PD_TRY(problem->backend->read_frames(leg->state, &counts, err));
        for (int i = 0; i < leg->sides * pixels; i++, frames++) {
            const float offset = star->offset_electrons[i / pixels];
            const float root = sqrtf(fmaxf(counts[i] * star->electrons_per_count + offset, 0)) + *frames / 2;
            *frames = pd_is_light(counts[i]) ? (root * root - offset) / star->electrons_per_count : NAN;
        }
    }
    return PD_OK;
}
