/* phasediv keygen: makes a pair of keys for TCP. */
#include <fnmatch.h>
#include <string.h>

#include "proto/client/key_file.h"
#include "tools/cli/commands.h"
#include "tools/cli/common/command.h"

static error_t parse_name(int key, char *arg, struct argp_state *state)
{
    const char **name = state->input;
    if (key == ARGP_KEY_NO_ARGS)
        argp_error(state, "no name for the key; give one such as 'camera'");
    if (key != ARGP_KEY_ARG || *name)
        return ARGP_ERR_UNKNOWN;
    if (!arg[0] || arg[strlen(arg) - 1] == '/')
        argp_error(state, "'%s' names no file; give a name such as 'keys/camera'", arg);
    if (fnmatch("*" PD_PUBLIC_KEY_SUFFIX, arg, 0) == 0 || fnmatch("*" PD_SECRET_KEY_SUFFIX, arg, 0) == 0)
        argp_error(state, "give the name without '%s', which is added", strrchr(arg, '.'));
    *name = arg;
    return 0;
}

static const struct argp argp = {
    .parser = parse_name,
    .args_doc = "NAME",
    .doc = "Writes a new CURVE key for TCP: the public NAME.key, and NAME.key_secret, which only you can read. It "
           "replaces no file.\v"
           "The daemon needs one (sockets.key_file), and so does each client. A client is admitted once its NAME.key "
           "is in the daemon's sockets.allowed_keys.\n\n"
           "Examples:\n"
           "  phasediv keygen sensor\n"
           "  phasediv keygen ~/keys/camera",
};

int command_keygen(int argc, char **argv)
{
    const char *name = NULL;
    if (argp_parse(&argp, argc, argv, 0, NULL, &name) != 0)
        return COMMAND_EXIT_USAGE;
    struct pd_curve_keys keys;
    struct pd_error err = { 0 };
    const enum pd_status status = pd_key_files_create(&keys, name, &err);
    if (status == PD_OK)
        printf("%s" PD_PUBLIC_KEY_SUFFIX ": the public key, %s\n%s" PD_SECRET_KEY_SUFFIX ": the secret key\n", name,
               keys.public_z85, name);
    return command_finish(status, &err);
}
