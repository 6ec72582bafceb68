/* From keys as a file gives them to the estimator's settings. */
#ifndef PD_CONFIG_DERIVE_H
#define PD_CONFIG_DERIVE_H

#include "config/config.h"

/* Works out the sampling, the numerical aperture, each channel's Z4, and what the switches and choices mean. Messages
 * do not name the file. */
enum pd_status pd_config_derive(struct pd_config *config, struct pd_error *err);

#endif
