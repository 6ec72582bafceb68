/* The commands that become a program apart: bench because it replaces malloc to count allocations, and camera and
 * testbed because they alone need Aravis. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "tools/cli/commands.h"
#include "tools/cli/common/command.h"

#define NEEDS_ARAVIS "; it is built only with Aravis, so in a clone run 'scripts/setup install' and then make"

/* argv[0] goes along, so that the help and the usage errors say "phasediv bench". */
static int become(const char *name, const char *remedy, char **argv)
{
    char program[PATH_MAX];
    struct pd_error err = { 0 };
    if (command_find_program(name, program, &err) != PD_OK) {
        command_note("error: %s%s", err.message, remedy);
        return COMMAND_EXIT_FAILURE;
    }
    execv(program, argv);
    return command_finish(pd_fail(&err, PD_ERR_SYSTEM, "cannot run %s: %s", program, strerror(errno)), &err);
}

int command_bench(int argc, char **argv)
{
    (void)argc;
    return become("phasediv-bench", "", argv);
}

int command_camera(int argc, char **argv)
{
    (void)argc;
    return become("phasediv-camera", NEEDS_ARAVIS, argv);
}

int command_testbed(int argc, char **argv)
{
    (void)argc;
    return become("phasediv-testbed", NEEDS_ARAVIS, argv);
}
