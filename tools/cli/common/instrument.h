/* A config and the backend that is to run it, for the commands that estimate in their own process. */
#ifndef PD_CLI_COMMON_INSTRUMENT_H
#define PD_CLI_COMMON_INSTRUMENT_H

#include "config/config.h"
#include "phasediv/sensor.h"

struct instrument {
    struct pd_config config;
    struct pd_backend_choice backend;
};

/* `backend` overrides the config's unless it is NULL. Prints the config's warnings on standard error. Its
 * files are released when the program exits. */
enum pd_status instrument_load(struct instrument *instrument, const char *config_path, const char *backend,
                               struct pd_error *err);

/* Those warnings, for a command that loads the config itself. */
void instrument_warn(const struct pd_config *config, const char *config_path);
/* Of a GPU that goes unused; once in a process. */
void instrument_warn_of_backend(const struct pd_backend_choice *choice);

/* Fails if `output` is the config or a file that it names. */
enum pd_status instrument_protect_files(const char *output, const struct pd_config *config, const char *config_path,
                                        struct pd_error *err);

#endif
