/* Copies a result into its coefficient message, with the config's output values, and back out of one. */
#include "lib/pipeline/formats.h"

#include <string.h>

#include "kernels/math/simd.h"
#include "proto/wire/wire.h"

#define TILTS (PD_FIRST_BASIS_MODE - PD_FIRST_MODE)

PD_VECTORISED static void add_column(float *restrict values, const float *restrict column, float weight, int count)
{
    for (int i = 0; i < count; i++)
        values[i] += weight * column[i];
}

/* Writes the output->count values of matrix x (modes - reference), returns how many may be sent, and allocates nothing.
 * They are zeros for an invalid result. Tip and tilt count only if the result has them, or if the output takes them
 * from image motion. A valid result whose motion is then unknown has no values, since any would state a tilt. */
static int apply_output(const struct pd_config_output *output, const struct pd_result *result, float *values)
{
    memset(values, 0, (size_t)output->count * sizeof *values);
    if (!result->valid || output->count == 0)
        return output->count;
    if (output->takes_motion && result->motion.status != PD_MOTION_VALID)
        return 0;
    const float motion_nm[TILTS] = { result->motion.z2_nm, result->motion.z3_nm };
    for (int i = result->has_tip_tilt || output->takes_motion ? 0 : TILTS; i < result->mode_count; i++) {
        const float mode_nm = output->takes_motion && i < TILTS ? motion_nm[i] : result->coefficients_nm[i];
        const float difference_nm = mode_nm - output->reference_nm[i];
        if (output->columns)
            add_column(values, output->columns + (size_t)i * (size_t)output->count, difference_nm, output->count);
        else
            values[i] = difference_nm;
    }
    return output->count;
}

static void set_modes(struct pd_modes *modes, enum pd_basis basis, const struct pd_result *result,
                      const float *values_nm)
{
    modes->basis = (uint16_t)basis;
    modes->first_mode = (uint16_t)result->first_mode;
    modes->count = (uint16_t)result->mode_count;
    memcpy(modes->nm, values_nm, modes->count * sizeof(float));
}

bool pd_result_is_refused_fit(const struct pd_result *result)
{
    return !result->valid && result->lock != PD_LOCK_SEARCHING &&
           pd_wire_has_provisional(result->lock, result->provisional_nm);
}

void pd_result_withdraw(struct pd_result *result, uint32_t flags)
{
    result->valid = false;
    result->flags |= flags;
    memset(result->coefficients_nm, 0, sizeof result->coefficients_nm);
    memset(result->sigma_nm, 0, sizeof result->sigma_nm);
    if (result->motion.status == PD_MOTION_VALID)
        result->motion = (struct pd_motion){ .status = PD_MOTION_REFUSED, .reference = result->motion.reference };
}

void pd_result_to_message(const struct pd_result *result, const struct pd_config *config,
                          float output_values[PD_MAX_OUTPUTS], struct pd_coefficients_message *message)
{
    message->stamp.valid = result->valid;
    message->stamp.flags = result->flags;
    message->lock = (uint8_t)result->lock;
    message->has_tip_tilt = result->has_tip_tilt;
    message->iterations = (uint32_t)result->iterations;
    message->misfit = result->misfit;
    const size_t channel_count = (size_t)pd_camera_channels(&config->settings);
    message->channel_count = (uint8_t)channel_count;
    memcpy(message->flux_counts, result->flux_counts, channel_count * sizeof *message->flux_counts);
    memcpy(message->saturated_px, result->saturated_px, channel_count * sizeof *message->saturated_px);
    memcpy(message->bad_px, result->bad_px, channel_count * sizeof *message->bad_px);
    memcpy(message->cosmic_px, result->cosmic_px, channel_count * sizeof *message->cosmic_px);
    message->strehl = result->strehl;
    message->halo_share = result->halo_share;
    message->has_sharpness = result->has_sharpness;
    message->sharpness = result->sharpness;
    message->motion = result->motion;
    message->tail_rms_nm = result->tail_rms_nm;
    message->calibration = result->calibration;
    message->basis_file = config->basis_file;
    set_modes(&message->coefficients, pd_config_basis(config), result, result->coefficients_nm);
    memcpy(message->sigma_nm, result->sigma_nm, message->coefficients.count * sizeof(float));
    message->has_registration = 1;
    message->shift_x_px = result->registration.shift_x_px;
    message->shift_y_px = result->registration.shift_y_px;
    message->gain = result->registration.gain;
    if (channel_count > PD_CHANNELS)
        memcpy(message->later_registrations, result->later_registrations,
               (channel_count - PD_CHANNELS) * sizeof *result->later_registrations);
    if (!result->valid && pd_wire_has_provisional(result->lock, result->provisional_nm))
        set_modes(&message->provisional, pd_config_basis(config), result, result->provisional_nm);
    const struct pd_config_output *output = &config->output;
    const int count = output->count ? apply_output(output, result, output_values) : 0;
    if (count)
        message->output = (struct pd_output){ (uint32_t)count, output->takes_motion, output->reference, output->matrix,
                                              output_values };
}

struct pd_result pd_result_from_message(const struct pd_coefficients_message *message)
{
    struct pd_result result = {
        .valid = message->stamp.valid != 0,
        .has_tip_tilt = message->has_tip_tilt != 0,
        .lock = message->lock,
        .flags = message->stamp.flags,
        .first_mode = message->coefficients.first_mode,
        .mode_count = message->coefficients.count,
        .channel_count = message->channel_count ? message->channel_count : PD_CHANNELS,
        .misfit = message->misfit,
        .iterations = (int)message->iterations,
        .registration = { message->shift_x_px, message->shift_y_px, message->gain },
        .strehl = message->strehl,
        .halo_share = message->halo_share,
        .has_sharpness = message->has_sharpness != 0,
        .sharpness = message->sharpness,
        .motion = message->motion,
        .tail_rms_nm = message->tail_rms_nm,
        .calibration = message->calibration,
    };
    memcpy(result.coefficients_nm, message->coefficients.nm, sizeof result.coefficients_nm);
    memcpy(result.sigma_nm, message->sigma_nm, sizeof result.sigma_nm);
    memcpy(result.provisional_nm, message->provisional.nm, sizeof result.provisional_nm);
    memcpy(result.flux_counts, message->flux_counts, sizeof result.flux_counts);
    memcpy(result.saturated_px, message->saturated_px, sizeof result.saturated_px);
    memcpy(result.bad_px, message->bad_px, sizeof result.bad_px);
    memcpy(result.cosmic_px, message->cosmic_px, sizeof result.cosmic_px);
    memcpy(result.later_registrations, message->later_registrations, sizeof result.later_registrations);
    return result;
}
