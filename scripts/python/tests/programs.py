"""The built programs, which PHASEDIV_BIN names, and a small instrument for them."""

import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[3]
BIN = Path(os.environ.get("PHASEDIV_BIN", ROOT / "build/bin")).resolve()
RECORDING = ROOT / "tests/fixtures/recording-1.fits"
BACKEND = os.environ.get("PHASEDIV_BACKEND", "cpu")
PATIENCE_S = 60  # only a failing test waits this long

SIZE = 128
CONFIG = f"""\
optics = {{ wavelength_nm = 630.0; sampling = 2.0; }};
frame = {{ size = {SIZE}; }};
channels = ( {{ defocus_waves_pv = 0.0; }}, {{ defocus_waves_pv = 1.0; }} );
detector = {{ bias = 100.0; read_noise = 3.0; }};
estimator = {{ last_mode = 11; }};
compute = {{ backend = "{BACKEND}"; }};
"""
QUICK_HEARTBEAT = "service = { heartbeat_ms = 50; };\n"
NEVER_STALE = "latency = { max_age_ms = 600000; };\n"  # however busy the machine


def wait_until(condition, what):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.01)
    return value


def run_phasediv(*arguments):
    """The command's standard output."""
    done = subprocess.run([BIN / "phasediv", *map(str, arguments)], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def json_lines(*arguments):
    return [json.loads(line) for line in run_phasediv(*arguments, "--json").splitlines()]


@dataclass
class Simulation:
    config: Path
    path: Path
    pairs: np.ndarray  # [pair, channel, row, column]
    truths: list[dict]  # as `phasediv simulate --json` prints them


def simulate(config, path, *options):
    from astropy.io import fits

    truths = json_lines("simulate", "-c", config, path, *options)
    frames = fits.getdata(path, memmap=False)
    return Simulation(config, path, frames.reshape(-1, 2, *frames.shape[-2:]), truths)


class RunningDaemon:
    """phasedivd, with its config, log and run directory in `folder`."""

    def __init__(self, folder, config_text, options):
        self.config, self.log, self.run_dir = folder / "sensor.cfg", folder / "daemon.log", folder / "run"
        self.config.write_text(config_text + ("" if "latency" in config_text else NEVER_STALE))
        self.command = [BIN / "phasedivd", "-c", self.config, "--run-dir", self.run_dir, *options]
        self.process = None

    def start(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(self.command, cwd=self.config.parent, stdin=subprocess.DEVNULL, stderr=log)
        wait_until(lambda: "ready" in self.log.read_text().split() or self.process.poll() is not None, "the daemon")
        assert self.process.poll() is None, self.log.read_text()

    def endpoint(self, socket):
        return f"ipc://{self.run_dir}/{socket}"

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE_S) == 0, self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()
