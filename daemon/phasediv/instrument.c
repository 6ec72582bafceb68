#include "daemon/phasediv/instrument.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/phasediv/command.h"

static void release_at_exit(int exit_status, void *pupil_pixels)
{
    (void)exit_status;
    free(pupil_pixels);
}

enum pd_status instrument_load(struct instrument *instrument, const char *config_path, const char *backend,
                               struct pd_error *err)
{
    const struct pd_config *config = &instrument->config;
    PD_TRY(pd_config_load(&instrument->config, config_path, err));
    on_exit(release_at_exit, config->pupil_pixels);
    struct pd_error cause;
    if (pd_config_pupil_warning(config, &cause))
        command_warn("%s", cause.message);
    if (pd_backend_choose(backend ? backend : config->backend, &instrument->backend, &cause) != PD_OK)
        return backend ? pd_fail(err, cause.status, "--backend: %s", cause.message)
                       : pd_fail(err, cause.status, "%s: compute.backend: %s", config_path, cause.message);
    if (config->geometry.field_lambda_d < PD_GOOD_FIELD_LAMBDA_D)
        command_warn("%s: the frame is only %.1f lambda/D wide. Under %g (%.0f pixels), the errors can be much larger "
                     "than the error bars",
                     config_path, config->geometry.field_lambda_d, PD_GOOD_FIELD_LAMBDA_D,
                     ceil(PD_GOOD_FIELD_LAMBDA_D * config->settings.sampling));
    return PD_OK;
}
