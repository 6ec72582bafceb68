/* Keeps copies of pairs, and solves them on a sensor made for the trial. */
#include "lib/calibrate/pair_set.h"

#include <stdlib.h>
#include <string.h>

#include "lib/estimator/sensor.h"
#include "phasediv/message.h"

#define ANY_MISFIT 1e9
#define BRIEF_ITERATIONS 300 /* a few attempts at a strong aberration */
#define HOPELESS_PAIRS 2

enum pd_status pd_pair_set_add(struct pd_pair_set *set, const struct pd_pair *pair, int channel_count,
                               struct pd_error *err)
{
    struct pd_pair *kept = &set->pairs[set->pair_count++];
    *kept = (struct pd_pair){ 0 };
    for (int channel = 0; channel < channel_count; channel++) {
        const struct pd_frame *frame = &pair->frames[channel];
        const size_t bytes = (size_t)frame->width_px * (size_t)frame->height_px * pd_pixel_bytes(frame->type);
        void *pixels = bytes ? malloc(bytes) : NULL;
        if (!pixels)
            return pd_fail(err, PD_ERR_NOMEM, "no memory for a frame of %d x %d px", frame->width_px, frame->height_px);
        kept->frames[channel] = *frame;
        kept->frames[channel].pixels = memcpy(pixels, frame->pixels, bytes);
    }
    return PD_OK;
}

void pd_pair_set_free(struct pd_pair_set *set)
{
    for (int pair = 0; pair < set->pair_count; pair++)
        for (int channel = 0; channel < PD_MAX_CHANNELS; channel++)
            free((void *)set->pairs[pair].frames[channel].pixels);
    set->pair_count = 0;
}

static void add_result(struct pd_trial_solution *trial, const struct pd_result *result)
{
    trial->fitted_count += result->iterations > 0;
    trial->valid_count += result->valid;
    trial->swapped_count += !!(result->flags & PD_FLAG_CHANNELS_SWAPPED);
    trial->flags |= result->valid ? 0 : result->flags;
    if (result->iterations == 0 || (!result->valid && trial->valid_count))
        return;
    const int count = result->valid ? trial->valid_count : trial->fitted_count;
    trial->misfit += (result->misfit - trial->misfit) / count;
    trial->tail_rms_nm += (result->tail_rms_nm - trial->tail_rms_nm) / count;
    trial->z4_nm += (result->coefficients_nm[4 - PD_FIRST_MODE] - trial->z4_nm) / count;
    trial->registration = result->registration;
    if (pd_calibration_is_fitted(&result->calibration))
        trial->calibration = result->calibration;
}

static enum pd_status solve_pairs(struct pd_sensor *sensor, const struct pd_pair_set *set, int pair_count,
                                  enum pd_trial_kind kind, struct pd_trial_solution *trial, struct pd_error *err)
{
    const struct pd_request request = { .cold = kind != PD_TRIAL_POOLED,
                                        .max_iterations = kind == PD_TRIAL_BRIEF ? BRIEF_ITERATIONS : 0 };
    struct pd_result result = { 0 };
    const struct pd_pair *pair = NULL;
    for (int index = 0; index < set->pair_count && trial->fitted_count < pair_count; index++) {
        pair = &set->pairs[index];
        PD_TRY(pd_sensor_estimate(sensor, pair, &request, &result, err));
        add_result(trial, &result);
        pd_pair_set_report_progress(set);
        if (kind == PD_TRIAL_POOLED && trial->fitted_count - trial->swapped_count == HOPELESS_PAIRS &&
            trial->valid_count == 0)
            break;
    }
    /* A tracked pair joins the pool after its own result, so it takes one more result to see it there. */
    if (result.valid && result.lock == PD_LOCK_TRACKING) {
        PD_TRY(pd_sensor_estimate(sensor, pair, NULL, &result, err));
        trial->calibration = result.valid && result.lock == PD_LOCK_TRACKING ? result.calibration : trial->calibration;
    }
    return PD_OK;
}

enum pd_status pd_pair_set_solve(const struct pd_pair_set *set, int pair_count, const struct pd_settings *settings,
                                 enum pd_trial_kind kind, uint32_t unknown, struct pd_trial_solution *trial,
                                 struct pd_error *err)
{
    struct pd_settings tried = *settings;
    tried.gates.max_step_nm = 0; /* the pairs need not follow each other */
    if (kind != PD_TRIAL_POOLED)
        tried.gates.trusted_misfit = tried.gates.max_misfit = ANY_MISFIT;
    *trial = (struct pd_trial_solution){ 0 };
    struct pd_sensor *sensor;
    PD_TRY(pd_sensor_create(&sensor, &tried, set->backend, err));
    pd_sensor_set_unknown(sensor, unknown);
    const enum pd_status status = solve_pairs(sensor, set, pair_count, kind, trial, err);
    pd_sensor_destroy(&sensor);
    return status;
}
