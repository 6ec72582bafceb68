/* What follows from a valid config, topic by topic: the optics, the modes, the channels and what is published. */
#ifndef PD_CLI_CHECK_DESCRIBE_H
#define PD_CLI_CHECK_DESCRIBE_H

#include "config/config.h"
#include "tools/cli/check/sheet.h"

enum pd_status describe_config(struct sheet *sheet, const struct pd_config *config, struct pd_error *err);

#endif
