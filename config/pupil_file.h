/* The pupil image that a config names. */
#ifndef PD_CONFIG_PUPIL_FILE_H
#define PD_CONFIG_PUPIL_FILE_H

#include "config/config.h"

/* Sets pupil_path and the settings' image from pupil_file. Errors name the image's file. After a failure
 * pd_config_release is still due. */
enum pd_status pd_pupil_file_load(struct pd_config *config, const char *config_path, struct pd_error *err);

#endif
