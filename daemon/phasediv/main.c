/* phasediv: picks the command and hands it the rest of the arguments. */
#include <stdlib.h>
#include <string.h>

#include "daemon/phasediv/command.h"
#include "phasediv/version.h"

const char *argp_program_version = "phasediv " PD_VERSION;

static const struct command {
    const char *name, *summary;
    int (*run)(int argc, char **argv);
} commands[] = {
    { "solve", "Estimate wavefronts from frames in FITS files", command_solve },
    { "replay", "Send frames in FITS files to the daemon", command_replay },
    { "watch", "Show the daemon's results as they come", command_watch },
    { "check", "Check a config, and print what follows from it", command_check },
    { "simulate", "Write frame pairs with a known wavefront", command_simulate },
    { "bench", "Check the results, then measure speed and latency", command_bench },
};

enum { COMMAND_COUNT = sizeof commands / sizeof *commands };

struct invocation {
    const struct command *command;
    int first_argument;
};

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct invocation *invocation = state->input;
    if (key == ARGP_KEY_NO_ARGS)
        argp_state_help(state, stderr, ARGP_HELP_SHORT_USAGE | ARGP_HELP_LONG | ARGP_HELP_EXIT_ERR);
    if (key != ARGP_KEY_ARG)
        return ARGP_ERR_UNKNOWN;
    if (strcmp(arg, "help") == 0)
        argp_state_help(state, stdout, ARGP_HELP_STD_HELP);
    char names[128] = "";
    for (const struct command *command = commands; command < commands + COMMAND_COUNT; command++) {
        if (strcmp(arg, command->name) == 0)
            *invocation = (struct invocation){ command, state->next - 1 };
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", names[0] ? ", " : "", command->name);
    }
    if (!invocation->command)
        argp_error(state, "unknown command '%s'; the commands are %s", arg, names);
    state->next = state->argc;
    return 0;
}

int main(int argc, char **argv)
{
    struct argp_option help[COMMAND_COUNT + 3] = { { .doc = "Commands:", .group = 1 } };
    for (int i = 0; i < COMMAND_COUNT; i++)
        help[i + 1] = (struct argp_option){ .name = commands[i].name,
                                            .flags = OPTION_DOC | OPTION_NO_USAGE,
                                            .doc = commands[i].summary };
    help[COMMAND_COUNT + 1] = (struct argp_option){ .doc = "Options:", .group = -1 };
    const struct argp argp = {
        .options = help,
        .parser = parse_option,
        .args_doc = "COMMAND [ARGUMENT...]",
        .doc = "Measures a wavefront from pairs of focused and defocused frames.\v"
               "'phasediv COMMAND --help' describes a command.\n\n"
               "Examples:\n"
               "  phasediv check -c sensor.cfg\n"
               "  phasediv solve -c sensor.cfg focused.fits defocused.fits",
    };
    argp_err_exit_status = COMMAND_EXIT_USAGE;
    struct invocation invocation = { 0 };
    if (argp_parse(&argp, argc, argv, ARGP_IN_ORDER, NULL, &invocation) != 0 || !invocation.command)
        return COMMAND_EXIT_USAGE;

    static char title[32];
    snprintf(title, sizeof title, "phasediv %s", invocation.command->name);
    argv[invocation.first_argument] = title;
    return invocation.command->run(argc - invocation.first_argument, argv + invocation.first_argument);
}
