"""Closes a loop on a star with one focused camera and no other optics: the mirror's own moves are the diversity."""

import argparse
import dataclasses
import json
import tempfile
from pathlib import Path

import command
import daemons
import hcipy
import numpy as np
from astropy.io import fits
from controller import Calibration
from scipy.optimize import brentq
from telescope import DIAMETER_M, Array, Cameras, Mirror, Pupil

import phasediv

PETAL_WAVELENGTH_NM = 1600.0  # as in petals.cfg
_SPIDER_M = 0.02 * DIAMETER_M
_LABELS_PX = 200
_ANSWER_S = 600.0


@dataclasses.dataclass(frozen=True)
class Bench:
    """Modes start at Z2, as a result's do. Paths are on the pupil's grid."""

    config: str
    pupil: Pupil
    aberration_nm: Array
    to_path: Array  # [sample, mode]: what the mirror makes when it is asked for a mode
    to_modes: Array  # [mode made, mode asked for]: the same, as a calibration gives it


def _config(name: str) -> str:
    return Path(__file__).with_name(name).read_text()


def polishing_errors(strehl: float, random: np.random.Generator) -> Bench:
    """Z4 to Z36, falling with the order, and a continuous mirror of 13 x 13 actuators."""
    pupil = Pupil()
    mirror = Mirror(pupil)
    calibration = Calibration(pupil, mirror, 2, daemons.LAST_MODE)
    orders = [hcipy.noll_to_zernike(noll)[0] for noll in range(4, daemons.LAST_MODE + 1)]
    shape = pupil.zernikes(4, daemons.LAST_MODE) @ (random.normal(size=len(orders)) / orders)
    shape *= pupil.wavelength_nm / (2 * np.pi) / pupil.rms(shape)
    rms_rad = brentq(lambda rad: pupil.strehl(rad * shape) - strehl, 0, 2)
    to_path = np.column_stack([mirror.path_nm(commands_nm) for commands_nm in calibration.to_actuators.T])
    to_modes = calibration.to_modes @ calibration.to_actuators
    return Bench(_config("one_camera.cfg"), pupil, rms_rad * shape, to_path, to_modes)


def _petal_numbers(grid: hcipy.Grid) -> Array:
    return np.asarray(1 + (grid.x > 0) + 2 * (grid.y > 0))


def low_wind(rms_nm: float, random: np.random.Generator, folder: Path) -> Bench:
    """A piston on each quarter between the spiders, and a mirror that is cut into the same petals."""
    pupil = Pupil(PETAL_WAVELENGTH_NM, _SPIDER_M)
    grid = hcipy.make_pupil_grid(_LABELS_PX, DIAMETER_M)
    labels = (_petal_numbers(grid) * np.asarray(pupil.outline(grid))).astype(np.int16)
    fits.writeto(folder / "petals.fits", labels.reshape(_LABELS_PX, _LABELS_PX))
    petals = _petal_numbers(pupil.grid)[:, None] == np.arange(1, 5)
    pistons_nm = random.normal(size=4)
    pistons_nm = rms_nm * (pistons_nm - pistons_nm.mean()) / pistons_nm.std()
    config = _config("petals.cfg").replace("petals.fits", str(folder / "petals.fits"))
    return Bench(config, pupil, petals @ pistons_nm, np.hstack([pupil.zernikes(2, 3), petals]), np.eye(6))


def close_loop(bench: Bench, daemon: phasediv.Daemon, gain: float, frames: int) -> list[dict[str, float | str]]:
    cameras = Cameras(bench.pupil, None, 0.0)
    path_nm = last_nm = bench.aberration_nm
    steps = []
    for _ in range(frames):
        result = daemon.measure(cameras.frame(path_nm), replayed=True, timeout_s=_ANSWER_S)
        mean_nm = (path_nm + last_nm) / 2  # in which the dither cancels
        step: dict[str, float | str] = {
            "strehl": bench.pupil.strehl(path_nm),
            "mean_nm": bench.pupil.rms(mean_nm - bench.pupil.weights @ mean_nm),
            "dither_nm": bench.pupil.rms(bench.to_path @ result.dither_nm),
            "lock": result.lock if result.valid else "invalid: " + ", ".join(result.flags),
        }
        steps.append(step)

        change_nm = result.dither_nm - gain * result.coefficients_nm  # those of an invalid result are zeros
        last_nm, path_nm = path_nm, path_nm + bench.to_path @ change_nm
        daemon.camera.mirror_moved(bench.to_modes @ change_nm)
    return steps


def _run(arguments: argparse.Namespace) -> None:
    random = np.random.default_rng(arguments.seed)
    np.random.seed(arguments.seed)  # HCIPy's detector draws from NumPy's global generator
    with tempfile.TemporaryDirectory() as folder:
        if arguments.aberration == "petals":
            bench = low_wind(arguments.petals, random, Path(folder))
        else:
            bench = polishing_errors(arguments.strehl, random)
        with daemons.started(bench.config, arguments.backend) as daemon:
            steps = close_loop(bench, daemon, arguments.gain, arguments.frames)
    if arguments.json:
        print(json.dumps(steps))
    else:
        rows = [
            (f"{step['strehl']:.3f}", f"{step['mean_nm']:.1f}", f"{step['dither_nm']:.1f}", step["lock"])
            for step in steps
        ]
        command.print_table(("Strehl ratio", "Mean of two frames, nm RMS", "Dither, nm RMS", "Lock"), rows)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = options.add_argument
    add("aberration", choices=("polishing", "petals"))
    add("--strehl", type=command.between(0.1, 0.99), default=0.5, help="at the start, under polishing errors")
    add("--petals", type=command.between(0.0, 1000.0), default=150.0, help="nm RMS of their pistons at the start")
    add("--gain", type=command.between(0.0, 1.0), default=0.4, help="of the integrator")
    add("--frames", type=command.between(1, 100_000), default=20, help="each with one step of the mirror")
    add("--seed", type=command.between(0, 2**32 - 1), default=1, help="of the aberration and the noise")
    add("--backend", default="auto", help="of the daemon that is started")
    add("--json", action="store_true", help="print each step as JSON")
    options.set_defaults(out=Path("."))  # nothing is written
    command.main(options, _run)
