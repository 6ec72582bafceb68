/* Loads a config, passes on its warnings, chooses its backend, and keeps outputs off its files. */
#include "tools/cli/common/instrument.h"

#include <stdlib.h>

#include "kernels/backends/choose.h"
#include "tools/cli/common/command.h"

static void release_at_exit(int exit_status, void *config)
{
    (void)exit_status;
    pd_config_release(config);
    free(config);
}

static void warn(const char *warning, void *config_path)
{
    command_warn("%s: %s", (const char *)config_path, warning);
}

void instrument_warn(const struct pd_config *config, const char *config_path)
{
    pd_config_list_warnings(config, warn, (void *)config_path);
}

void instrument_warn_of_backend(const struct pd_backend_choice *choice)
{
    static bool has_warned;
    if (has_warned || !pd_backend_warning(choice))
        return;
    command_warn("%s", choice->reason);
    has_warned = true;
}

enum pd_status instrument_load(struct instrument *instrument, const char *config_path, const char *backend,
                               struct pd_error *err)
{
    const struct pd_config *config = &instrument->config;
    PD_TRY(pd_config_load(&instrument->config, config_path, err));
    struct pd_config *kept = malloc(sizeof *kept); /* the instrument may be gone by then */
    if (!kept) {
        pd_config_release(&instrument->config);
        return pd_fail(err, PD_ERR_NOMEM, "out of memory");
    }
    *kept = *config;
    on_exit(release_at_exit, kept);
    instrument_warn(config, config_path);
    struct pd_error cause;
    if (pd_backend_choose(backend ? backend : config->backend, &instrument->backend, &cause) != PD_OK)
        return backend ? pd_fail(err, cause.status, "--backend: %s", cause.message)
                       : pd_fail(err, cause.status, "%s: compute.backend: %s", config_path, cause.message);
    instrument_warn_of_backend(&instrument->backend);
    return PD_OK;
}

enum pd_status instrument_protect_files(const char *output, const struct pd_config *config, const char *config_path,
                                        struct pd_error *err)
{
    for (int role = 0; role < PD_CONFIG_FILES; role++)
        PD_TRY(command_protect_input(output, config->files[role].path, err));
    return command_protect_input(output, config_path, err);
}
