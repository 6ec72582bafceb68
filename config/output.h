/* From a wavefront to the values that a loop wants: matrix x (modes - reference). */
#ifndef PD_CONFIG_OUTPUT_H
#define PD_CONFIG_OUTPUT_H

#include "config/config.h"
#include "phasediv/sensor.h"

/* Each judges a file by its shape alone, and finds the mode that it starts with. Messages do not name the file. */
enum pd_status pd_output_fit_reference(struct pd_config *config, struct pd_error *err);
enum pd_status pd_output_fit_matrix(struct pd_config *config, struct pd_error *err);

/* Completes config->output, once the files are read. `terms_line` is that of output.reference_nm, or 0. */
enum pd_status pd_output_prepare(struct pd_config *config, const char *config_path, int terms_line,
                                 struct pd_error *err);

/* Puts a measured wavefront, laid out as a result's coefficients, in place of the config's reference. NULL
 * puts that back. */
void pd_output_set_reference(struct pd_config *config, const float *measured_nm);

/* Writes output->count values, returns how many may be sent, and allocates nothing. They are zeros for an invalid
 * result. Tip and tilt count only if the result has them, or if the output takes them from image motion. A valid result
 * whose motion is then unknown has no values, since any would state a tilt. */
int pd_output_apply(const struct pd_config_output *output, const struct pd_result *result, float *values);

#endif
