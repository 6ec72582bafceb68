/* Refuses a wavefront that is too large, or too far from the last valid one.
 *
 * Method: a step is taken from the last valid state, so a glitch costs one result. A true jump must not lock the sensor
 * out for good, so it is believed once the next pair, which is solved from zero, ends near it too. */
#include "lib/estimator/slew_limit.h"

#include <string.h>

#include "lib/estimator/fit.h"

static bool is_within(const struct pd_problem *problem, const float *from, const float *to, double limit_nm)
{
    return limit_nm == 0 || pd_modes_distance_rad(problem, from, to) * pd_problem_nm_per_rad(problem) <= limit_nm;
}

uint32_t pd_slew_limit_check(struct pd_slew_limit *slew_limit, const struct pd_problem *problem, const float *x)
{
    const struct pd_gates *gates = &problem->settings.gates;
    const bool follows =
        !slew_limit->has_accepted || is_within(problem, slew_limit->accepted_x, x, gates->max_step_nm) ||
        (slew_limit->has_rejected && is_within(problem, slew_limit->rejected_x, x, gates->max_step_nm));
    const uint32_t flags =
        (is_within(problem, NULL, x, gates->max_rms_nm) ? 0 : PD_FLAG_RMS_HIGH) | (follows ? 0 : PD_FLAG_STEP_HIGH);
    slew_limit->has_rejected = flags == PD_FLAG_STEP_HIGH;
    slew_limit->has_accepted |= !flags;
    memcpy(flags ? slew_limit->rejected_x : slew_limit->accepted_x, x, pd_used_bytes(problem));
    return flags;
}
