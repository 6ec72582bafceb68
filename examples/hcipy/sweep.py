"""Granulation under turbulence of rising strength, then with one setting changed at a time, and with remedies."""

import argparse
import sys
from dataclasses import replace
from itertools import pairwise

import command
import daemons
import numpy as np
import plots
import scoring
import simulation
from command import figure
from controller import Law
from simulation import Experiment, History

_STRENGTHS = (1.0, 2.0, 3.0, 4.0, 6.0)  # D/r0
_USUAL_STRENGTH = 3.0
_FAILING_STRENGTH = 4.0
_RISE_FRAMES = 20
# Tracking takes one iteration a frame, and a search that fails over a thousand: a lost loop would run for hours.
_ITERATIONS_A_FRAME = 4
_FLOOR_EDGES_RAD = (0.0, 0.15, 0.25, 0.35, 0.45, np.inf)


def _cases(frames: int) -> dict[str, tuple[Experiment, int]]:
    """Each with its last mode."""
    usual = Experiment(
        d_over_r0=_USUAL_STRENGTH, rise_frames=_RISE_FRAMES, frames=frames, max_iterations=_ITERATIONS_A_FRAME * frames
    )
    modes = daemons.LAST_MODE
    cases = {f"{strength:g}": (replace(usual, d_over_r0=strength), modes) for strength in _STRENGTHS}
    changes = {
        "1 wave of defocus": (replace(usual, defocus_waves_pv=1.0), modes),
        "to Z21": (usual, 21),
        "to Z45": (usual, 45),
        "wind 30 m/s": (replace(usual, wind_m_s=30.0), modes),
        "gain 0.2": (replace(usual, law=Law(gain=0.2)), modes),
        "no rise": (replace(usual, rise_frames=0), modes),
    }
    failing = replace(usual, d_over_r0=_FAILING_STRENGTH)
    leaky = replace(failing, law=Law(leak=0.05))
    remedies = {"leak 0.05": (leaky, modes), "to Z45": (failing, 45), "to Z45, leak 0.05": (leaky, 45)}
    for strength, variants in ((_USUAL_STRENGTH, changes), (_FAILING_STRENGTH, remedies)):
        cases |= {f"{strength:g}, {name}": case for name, case in variants.items()}
    return cases


def _print_loops(scores: dict[str, scoring.Score]) -> None:
    command.print_table(
        ("D/r0", "Frames", "Open", "Closed", "Perfect sensor", "Floor", "Worse than open", "Lost locks", "Invalid"),
        (
            (name, of.frames, *map(figure, (of.open_rad, of.residual_rad, of.perfect_sensor_rad, of.floor_rad)))
            + (of.worse_than_open, of.lost_locks, of.invalid)
            for name, of in scores.items()
        ),
    )


def _print_errors(scores: dict[str, scoring.Score]) -> None:
    command.print_table(
        ("D/r0", "Valid", "Off", "Gross", "Error, nm", "Error bars, nm", "Worst, nm", "Misfit"),
        (
            (name, of.frames - of.invalid, of.off, of.gross)
            + tuple(figure(nm, 0) for nm in (of.median_error_nm, of.median_sigma_nm, of.worst_error_nm))
            + (figure(of.median_misfit),)
            for name, of in scores.items()
        ),
    )


def _print_by_floor(histories: list[History]) -> None:
    valid = scoring.valid_results(histories)
    rows = []
    for low, high in pairwise(_FLOOR_EDGES_RAD):
        inside = (low <= valid["floor_rad"]) & (valid["floor_rad"] < high)
        part = {name: column[inside] for name, column in valid.items()}
        rows.append(
            (
                f"{low:g} to {high:g}" if np.isfinite(high) else f"over {low:g}",
                inside.sum(),
                scoring.is_off(part).sum(),
                np.sum(part["error_nm"] > scoring.GROSS_NM),
                figure(scoring.median(part["error_nm"] / part["sigma_nm"]), 1),
                figure(scoring.median(part["misfit"])),
            )
        )
    command.print_table(("Floor, rad", "Valid", "Off", "Gross", "Error over error bars", "Misfit"), rows)


def _sweep(arguments: argparse.Namespace) -> None:
    runs, plot_file = {}, command.output(arguments, "loop-sweep.png")
    for name, (experiment, last_mode) in _cases(arguments.frames).items():
        print(f"D/r0 = {name}", file=sys.stderr)
        seeded = (replace(experiment, seed=seed) for seed in range(1, arguments.seeds + 1))
        runs[name] = [simulation.run_alone(each, arguments.backend, last_mode) for each in seeded]
    scores = {name: scoring.score(histories) for name, histories in runs.items()}
    _print_loops(scores)
    _print_errors(scores)
    by_strength = {strength: runs[f"{strength:g}"] for strength in _STRENGTHS}
    _print_by_floor([history for histories in by_strength.values() for history in histories])
    plots.sweep(by_strength, plot_file)


if __name__ == "__main__":
    options = command.parser(__doc__, frames=200)
    options.add_argument("--seeds", type=command.between(1, 1000), default=3, help="runs of each case")
    command.main(options, _sweep)
