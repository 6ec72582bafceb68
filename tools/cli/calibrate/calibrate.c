/* phasediv calibrate: the menu of calibrations, in the order in which to take them. */
#include "tools/cli/calibrate/calibration.h"
#include "tools/cli/commands.h"
#include "tools/cli/common/command.h"

int command_calibrate(int argc, char **argv)
{
    static const struct menu menu = {
        .program = "phasediv calibrate",
        .help = "Measures the instrument from recorded frames, and prints lines for its config.\v"
                "Each prints its findings as comments, and then whole groups to put in place of the config's. The exit "
                "status is 1 if the frames cannot tell. Take them in this order:\n\n"
                "Examples:\n"
                "  phasediv calibrate detector -c sensor.cfg darks.fits --flats flats.fits\n"
                "  phasediv calibrate geometry -c sensor.cfg pairs.fits\n"
                "  phasediv calibrate optics -c sensor.cfg pairs.fits\n"
                "  phasediv calibrate response -c sensor.cfg --pokes pokes.txt poked.fits",
        .items = {
            { "detector", "Master darks, flats and bad pixels; bias, noise and gain", calibrate_detector },
            { "geometry", "Each channel's orientation, shift, scale and rotation", calibrate_geometry },
            { "optics", "The true defocus and sampling", calibrate_optics },
            { "response", "The mirror's response matrix; the sign and the pupil's orientation", calibrate_response },
        },
    };
    return menu_run(&menu, argc, argv);
}
