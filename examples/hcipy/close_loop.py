"""Closes a loop round phasedivd on a telescope that HCIPy simulates, prints its figures and saves a plot."""

import argparse
import dataclasses
import json
from pathlib import Path

import command
import daemons
import numpy as np
import plots
import scoring
import simulation
from astropy.io import fits
from astropy.table import Table
from command import between
from controller import Law
from simulation import Experiment, History

import phasediv


def _options() -> argparse.ArgumentParser:
    default = Experiment()
    options = command.parser(__doc__, default.frames)
    add = options.add_argument
    add("object", choices=("star", "scene"))
    add("--image", type=Path, help="a FITS image for the scene, in place of granulation")
    add("--d-over-r0", type=between(0.01, 100.0), help="turbulence of this strength, in place of the drift")
    add("--wind", type=between(0.0, 200.0), default=default.wind_m_s, help="in m/s")
    add("--rise", type=between(0, 100_000), default=default.rise_frames, help="frames over which the disturbance grows")
    add("--gain", type=between(0.0, 2.0), default=default.law.gain, help="of the integrator")
    add("--leak", type=between(0.0, 1.0), default=default.law.leak, help="the share of a command that a frame forgets")
    add("--delay", type=between(1, 100), default=default.law.delay_frames, help="frames until a command takes effect")
    add("--defocus", type=between(0.1, 4.0), default=default.defocus_waves_pv, help="in waves peak to valley")
    add("--seed", type=between(0, 2**32 - 1), default=default.seed, help="of the scene, the disturbance and the noise")
    add("--save-worst", action="store_true", help="also write the valid pair with the largest error, and its truth")
    add("--json", action="store_true", help="print the figures as one JSON object")
    daemon = options.add_mutually_exclusive_group()
    daemon.add_argument("--last-mode", type=between(4, 120), default=daemons.LAST_MODE, help="to sense and correct")
    daemon.add_argument("--run-dir", type=Path, help="use this running daemon, whose config must fit the telescope")
    return options


def _run(arguments: argparse.Namespace) -> History:
    experiment = Experiment(
        on_star=arguments.object == "star",
        image=arguments.image,
        defocus_waves_pv=arguments.defocus,
        d_over_r0=arguments.d_over_r0,
        wind_m_s=arguments.wind,
        rise_frames=arguments.rise,
        law=Law(arguments.gain, arguments.leak, arguments.delay),
        frames=arguments.frames,
        seed=arguments.seed,
    )
    if arguments.run_dir is None:
        return simulation.run_alone(experiment, arguments.backend, arguments.last_mode)
    with phasediv.connect(arguments.run_dir) as daemon:
        return simulation.run(experiment, daemon)


def _save_pair(history: History, frame: int, path: Path) -> None:
    """For `phasediv solve`."""
    truth_nm = history.truths[frame].modes_nm
    columns = {
        "MODE": history.first_mode + np.arange(len(truth_nm)),
        "TRUE_NM": truth_nm,
        "REPORTED_NM": history.steered(history.results[frame].coefficients_nm),
    }
    pair = fits.PrimaryHDU(np.stack(history.pairs["worst"]), fits.Header({"FRAME": frame}))
    table = fits.BinTableHDU(Table(columns), name="TRUTH")
    with command.replacing(path) as draft:
        fits.HDUList([pair, table]).writeto(draft)


def _close_loop(arguments: argparse.Namespace) -> None:
    name = arguments.object if arguments.d_over_r0 is None else f"{arguments.object}-turbulence"
    plot_file = command.output(arguments, f"loop-{name}.png")
    pair_file = command.output(arguments, f"loop-{name}-worst.fits") if arguments.save_worst else None
    if arguments.image and arguments.object == "star":
        raise ValueError("--image is for a scene")
    if arguments.image and pair_file and arguments.image.resolve() == pair_file.resolve():
        raise ValueError(f"{pair_file} is the scene, and would be overwritten; give another --out")

    history = _run(arguments)
    figures = dataclasses.asdict(scoring.score([history]))
    if arguments.json:
        print(json.dumps(figures))
    else:
        for key, value in figures.items():
            print(f"{key:20}{value if isinstance(value, int | dict) else command.figure(value, 3)}")
    plots.run(history, plot_file)
    if pair_file:
        if history.worst_frame is None:
            raise ValueError("no result was valid, so there is no worst one to save")
        _save_pair(history, history.worst_frame, pair_file)


if __name__ == "__main__":
    command.main(_options(), _close_loop)
