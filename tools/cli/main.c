/* The phasediv program: its version, its help, and the menu of its commands. */
#include "phasediv/version.h"
#include "tools/cli/commands.h"
#include "tools/cli/common/command.h"

const char *argp_program_version = "phasediv " PD_VERSION;

int main(int argc, char **argv)
{
    static const struct menu menu = {
        .program = "phasediv",
        .help = "Measures a wavefront from pairs of focused and defocused frames.\v"
                "'phasediv COMMAND --help' describes a command.\n\n"
                "Examples:\n"
                "  phasediv check -c sensor.cfg\n"
                "  phasediv solve -c sensor.cfg focused.fits defocused.fits",
        .items = {
            { "solve", "Estimate wavefronts from frames in FITS files or TIFFs", command_solve },
            { "replay", "Send frames in FITS files or TIFFs to the daemon", command_replay },
            { "watch", "Show the daemon's results as they come", command_watch },
            { "ctl", "See and change what the daemon does", command_ctl },
            { "camera", "Send a GenICam camera's frames to the daemon", command_camera },
            { "bridge", "Pass frames and results through ImageStreamIO streams", command_bridge },
            { "loop", "Steer a mirror's stream by the daemon's results", command_loop },
            { "check", "Check a config, and print what follows from it", command_check },
            { "calibrate", "Measure the instrument, and print lines for its config", command_calibrate },
            { "simulate", "Write frame pairs with a known wavefront", command_simulate },
            { "testbed", "Simulate a camera behind a mirror, to close a loop on", command_testbed },
            { "filter", "Run an image operator on a FITS file or TIFF", command_filter },
            { "bench", "Check the results, then measure speed and latency", command_bench },
            { "keygen", "Make a key for connections over TCP", command_keygen },
        },
    };
    argp_err_exit_status = COMMAND_EXIT_USAGE;
    return menu_run(&menu, argc, argv);
}
