/* phasedivd: reads its options, and runs the service. */
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>

#include "daemon/daemon.h"
#include "daemon/system.h"
#include "phasediv/version.h"
#include "proto/control/endpoints.h"

#define EXIT_USAGE 2

const char *argp_program_version = "phasedivd " PD_VERSION;

enum { OPTION_BACKEND = 0x100, OPTION_NULL_SOLVER, OPTION_RECORDING_DIR, OPTION_ACCEPT_REPLAYED };

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct options *options = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &options->run_dir;
        return 0;
    case 'c':
        options->config_path = arg;
        return 0;
    case OPTION_BACKEND:
        options->backend = arg;
        return 0;
    case OPTION_RECORDING_DIR:
        if (!arg[0] || strlen(arg) >= PATH_MAX)
            argp_error(state, "--recording-dir has %zu bytes; expected a directory", strlen(arg));
        options->recording_dir = arg;
        return 0;
    case OPTION_ACCEPT_REPLAYED:
        options->accepts_replayed = true;
        return 0;
    case OPTION_NULL_SOLVER:
        options->null_solver = true;
        return 0;
    case ARGP_KEY_END:
        if (!options->config_path)
            argp_error(state, "no config file; name one with -c CFG");
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const struct argp argp = {
    .options =
        (const struct argp_option[]){
            { "config", 'c', "CFG", 0, "The instrument's config file", 0 },
            { "backend", OPTION_BACKEND, "NAME", 0, "auto, fused, cufft or cpu (default: the config's compute.backend)",
              0 },
            { "recording-dir", OPTION_RECORDING_DIR, "DIR", 0,
              "The folder for recordings and the measured reference (default: the config's recording.folder)", 0 },
            { "accept-replayed", OPTION_ACCEPT_REPLAYED, NULL, 0,
              "Solve replayed frames whatever the config says: for a trial with no mirror listening", 0 },
            { "null-solver", OPTION_NULL_SOLVER, NULL, 0,
              "Answer every pair as invalid, with no backend and no images: for timing the transport", 0 },
            { 0 },
        },
    .parser = parse_option,
    .children = (const struct argp_child[]){ { .argp = &daemon_run_dir_argp }, { 0 } },
    .doc = "The wavefront sensor as a service: takes frame pairs from ZeroMQ or shared memory, and publishes Zernike "
           "coefficients and "
           "restored images. It stays in the foreground, and logs to standard error. SIGHUP reloads the config.\v"
           "Exit status: 0 after SIGTERM or SIGINT, 2 for a wrong command line, 78 for a config that cannot work, "
           "and 1 for any other failure.\n\n"
           "Examples:\n"
           "  phasedivd -c sensor.cfg &\n"
           "  phasediv replay -c sensor.cfg pairs.fits\n"
           "  phasedivd -c sensor.cfg --run-dir /tmp/bench --backend cpu",
};

int main(int argc, char **argv)
{
    struct options options = { 0 };
    argp_err_exit_status = EXIT_USAGE;
    if (argp_parse(&argp, argc, argv, 0, NULL, &options) != 0)
        return EXIT_USAGE;
    /* With CUDA's eight queues, one of the daemon's streams could share that of the kernel that waits for pairs. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    bool abandoned = false;
    struct pd_error err = { 0 };
    const enum pd_status status = service_run(&options, &abandoned, &err);
    if (status != PD_OK)
        log_line(LOG_ERR, "%s", err.message);
    log_flush();
    const int exit_status = status == PD_OK ? EXIT_SUCCESS : status == PD_ERR_CONFIG ? EX_CONFIG : EXIT_FAILURE;
    if (abandoned)
        _Exit(exit_status);
    return exit_status;
}
