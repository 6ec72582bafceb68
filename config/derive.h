/* From keys as a file gives them to the estimator's settings. */
#ifndef PD_CONFIG_DERIVE_H
#define PD_CONFIG_DERIVE_H

#include "config/config.h"

/* Works out the sampling, the numerical aperture and each channel's Z4, then checks the settings and fills the
 * geometry. Messages do not name the file. */
enum pd_status pd_config_derive(struct pd_config *config, struct pd_error *err);

#endif
