"""Measures the loop's rejection on granulation, with and without turbulence, against the integrator's theory."""

import argparse
from dataclasses import replace

import command
import numpy as np
import plots
import response
import simulation
from scoring import SETTLING_FRAMES
from telescope import FRAME_RATE_HZ

_D_OVER_R0 = 2.0


def _measure(arguments: argparse.Namespace) -> None:
    plot_file = command.output(arguments, "loop-rejection.png")
    calm = simulation.Experiment(with_tones=True, frames=arguments.frames, rise_frames=SETTLING_FRAMES)
    drifting = simulation.run_alone(calm, arguments.backend)
    turbulent = simulation.run_alone(replace(calm, d_over_r0=_D_OVER_R0), arguments.backend)
    frequencies_hz = np.geomspace(5, FRAME_RATE_HZ / 2, 400)
    lines = {
        "Theory": (frequencies_hz, calm.law.rejection(frequencies_hz)),
        f"The turbulence itself, D/r0 = {_D_OVER_R0:g}": response.of_other_modes(turbulent),
    }
    points = {
        "Tones over the drift": response.at_tones(drifting),
        f"Tones over turbulence, D/r0 = {_D_OVER_R0:g}": response.at_tones(turbulent),
    }
    command.print_table(
        ("Measured by", "Half the power, Hz", "No rejection, Hz", "Amplitude left at 10 Hz", "At 30 Hz", "At 120 Hz"),
        (
            (name, *(command.figure(response.crossing_hz(hz, ratios, level), 0) for level in (0.5**0.5, 1)))
            + tuple(map(command.figure, np.interp((10, 30, 120), hz, ratios)))
            for name, (hz, ratios) in (lines | points).items()
        ),
    )
    plots.rejection(lines, points, plot_file)


if __name__ == "__main__":
    min_frames = SETTLING_FRAMES + response.SEGMENT_FRAMES
    command.main(command.parser(__doc__, frames=SETTLING_FRAMES + 600, min_frames=min_frames), _measure)
