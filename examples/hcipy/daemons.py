"""Getting a daemon whose config fits the telescope."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import telescope

import phasediv

LAST_MODE = 36  # as in the configs
_START_S = 60


def config_text(on_star: bool, defocus_waves_pv: float, last_mode: int) -> str:
    """star.cfg or scene.cfg, with these two values in place of its own."""
    text = Path(__file__).with_name("star.cfg" if on_star else "scene.cfg").read_text()
    text = text.replace(f"defocus_waves_pv = {telescope.DEFOCUS_WAVES_PV};", f"defocus_waves_pv = {defocus_waves_pv};")
    return text.replace(f"last_mode = {LAST_MODE};", f"last_mode = {last_mode};")


@contextmanager
def started(config: str, backend: str) -> Iterator[phasediv.Daemon]:
    """Runs the phasedivd on the PATH, with the text `config`, in a scratch directory."""
    with tempfile.TemporaryDirectory(prefix="pd-") as name:
        config_file, log_file, run_dir = (Path(name, part) for part in ("sensor.cfg", "log", "run"))
        config_file.write_text(config)
        command = ["phasedivd", "-c", str(config_file), "--run-dir", str(run_dir), "--backend", backend]
        with log_file.open("w") as log:
            try:
                process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log)
            except FileNotFoundError:
                raise phasediv.NoDaemon("phasedivd is not on the PATH; in a checkout it is in build/bin") from None
        try:
            with _connected(process, run_dir, log_file) as daemon:
                yield daemon
        finally:
            process.kill()  # it has nothing to save, and may be deep in a search
            process.wait()


def _connected(process: subprocess.Popen[bytes], run_dir: Path, log_file: Path) -> phasediv.Daemon:
    for _ in range(_START_S):
        try:
            phasediv.connect(run_dir, timeout_s=1).close()
            return phasediv.connect(run_dir, timeout_s=_START_S)
        except phasediv.NoDaemon:
            if process.poll() is not None:
                break
    raise phasediv.NoDaemon(f"phasedivd did not start: {log_file.read_text().strip()}")


def checked_last_mode(daemon: phasediv.Daemon, on_star: bool) -> int:
    """Refuses a daemon that is set up for another instrument, as far as its status tells."""
    config = daemon.status()["config"]
    side_px = telescope.STAR_FRAME_PX if on_star else telescope.SCENE_FRAME_PX
    needed = {
        "accept_replayed": True,
        "object": "point" if on_star else "extended",
        "frame_px": [side_px, side_px],
        "basis": "noll",
        "wavelength_nm": telescope.WAVELENGTH_NM,
        "sampling": telescope.SAMPLING,
        "obscuration": 0,
    }
    for key, value in needed.items():
        if config[key] != value:
            raise phasediv.ConfigError(f"the daemon's {key} is {config[key]}; this simulation needs {value}")
    return int(config["last_mode"])
