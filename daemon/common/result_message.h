/* Between the estimator's result and the message that carries it. */
#ifndef PD_COMMON_RESULT_MESSAGE_H
#define PD_COMMON_RESULT_MESSAGE_H

#include "phasediv/message.h"
#include "phasediv/sensor.h"

/* Sets the fields of a zeroed message that a result knows. */
void result_to_message(const struct pd_result *result, struct pd_coefficients_message *message);
struct pd_result result_from_message(const struct pd_coefficients_message *message);

#endif
