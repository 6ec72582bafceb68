/* Between the pipeline's structs and the formats that carry them out of the process. */
#ifndef PD_PIPELINE_FORMATS_H
#define PD_PIPELINE_FORMATS_H

#include "config/config.h"
#include "phasediv/sensor.h"
#include "proto/recording/reader.h"

/* ---- result_message.c: a result, and its coefficient message ---- */

/* Sets the fields of a zeroed message that a result and its config know. The output is written to `output_values`,
 * which the message borrows. */
void pd_result_to_message(const struct pd_result *result, const struct pd_config *config,
                          float output_values[PD_MAX_OUTPUTS], struct pd_coefficients_message *message);
struct pd_result pd_result_from_message(const struct pd_coefficients_message *message);
/* Makes a result invalid after the fact. */
void pd_result_withdraw(struct pd_result *result, uint32_t flags);
/* An invalid result whose fit ran to its end, so that its residual may show why. */
bool pd_result_is_refused_fit(const struct pd_result *result);

/* ---- recorded_config.c: a config, and the head of a recording ---- */

/* Fills the fields of the head that a config knows. They borrow from it. */
void pd_config_describe(const struct pd_config *config, struct pd_recording_head *head);

/* As pd_config_parse, for the config in a recording. It opens no path: the files' values come from the recording. */
enum pd_status pd_config_from_recording(struct pd_config *config, const char *name,
                                        struct pd_recording_reader *recording, struct pd_error *err);

#endif
