"""Phases a mirror of 18 segments, whose pistons start whole waves apart, on a star in a 20% passband."""

import argparse
import json
import tempfile
from pathlib import Path

import command
import numpy as np
import segmented
from astropy.io import fits

import phasediv

FIRST_PISTON = 4  # the mode of segment 1
ACTUATOR_GAIN_ERROR = 0.03  # RMS; the loop does not know it


def close_loop(arguments: argparse.Namespace) -> None:
    rng = np.random.default_rng(arguments.seed)
    labels = segmented.hexagons()
    telescope = segmented.Telescope(labels, arguments.electrons, rng)
    pistons_nm = rng.uniform(-arguments.waves, arguments.waves, labels.max()) * segmented.WAVELENGTH_NM
    gains = rng.normal(1, ACTUATOR_GAIN_ERROR, len(pistons_nm))
    with tempfile.TemporaryDirectory() as folder:
        fits.writeto(Path(folder, "segments.fits"), labels)
        config = Path(__file__).with_name("segments.cfg").read_text()
        sensor = phasediv.Sensor(Path(folder, "segments.cfg"), text=config, backend=arguments.backend)

    steps, change_nm = [], np.zeros_like(pistons_nm)
    with sensor:
        for _ in range(arguments.frames):
            before_nm = float(pistons_nm.std())
            result = sensor.solve(*telescope.expose(pistons_nm), mirror_change_nm=change_nm, first_mode=FIRST_PISTON)
            change_nm = -result.coefficients_nm[FIRST_PISTON - result.first_mode :].astype(float)  # zeros if invalid
            pistons_nm += gains * change_nm
            lock = result.lock if result.valid else "invalid: " + ", ".join(result.flags)
            steps.append((before_nm, lock, float(pistons_nm.std())))
    if arguments.json:
        print(json.dumps([dict(zip(("before_nm", "lock", "after_nm"), step, strict=True)) for step in steps]))
    else:
        rows = [(command.figure(before), lock, command.figure(after)) for before, lock, after in steps]
        command.print_table(("RMS piston before, nm", "Lock", "After, nm"), rows)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    options.add_argument("--frames", type=command.between(1, 1000), default=4, help="pairs, each with one correction")
    options.add_argument("--waves", type=command.between(0.0, 10.0), default=2.0, help="of piston either way, at most")
    options.add_argument("--electrons", type=command.between(1.0, 1e9), default=1e6, help="in each channel")
    options.add_argument("--seed", type=command.between(0, 2**32), default=0)
    options.add_argument("--backend", default="auto")
    options.add_argument("--json", action="store_true", help="print each step as JSON")
    options.set_defaults(out=Path("."))  # nothing is written
    command.main(options, close_loop)
