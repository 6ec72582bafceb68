"""A base for tests that run the phasediv command in a scratch folder."""

import json
import os
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PHASEDIV = Path(os.environ.get("PHASEDIV_BIN", ROOT / "build/bin")).resolve() / "phasediv"
BACKEND = os.environ.get("PHASEDIV_BACKEND", "auto")
TIMEOUT_S = 300

SIZE = 128
CONFIG = f"""\
optics = {{ wavelength_nm = 630.0; sampling = 2.0; }};
frame = {{ size = {SIZE}; }};
channels = ( {{ defocus_waves_pv = 0.0; }}, {{ defocus_waves_pv = 1.0; }} );
detector = {{ bias = 100.0; read_noise = 3.0; }};
estimator = {{ last_mode = 11; }};
compute = {{ backend = "{BACKEND}"; }};
"""


def give_children_default_signals() -> None:
    """A background job starts with SIGINT ignored and one under nohup with SIGHUP, and so would every program that a
    test starts and then signals. A handler, unlike SIG_IGN, ends at exec; this process goes on ignoring them."""
    endings = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
    for number in endings:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, endings)


give_children_default_signals()


class CommandCase(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.write("sensor.cfg", CONFIG)

    def write(self, name: str, content: str | bytes) -> str:
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def phasediv(self, *arguments: str, **options) -> subprocess.CompletedProcess:
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL, **options}
        return subprocess.run(
            [PHASEDIV, *arguments], cwd=self.folder, errors="surrogateescape", timeout=TIMEOUT_S, check=False, **options
        )

    def succeeds(self, *arguments: str) -> subprocess.CompletedProcess:
        done = self.phasediv(*arguments)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done

    def json_lines(self, *arguments: str) -> list[dict]:
        return [json.loads(line) for line in self.succeeds(*arguments).stdout.splitlines()]

    def simulate(self, name: str, *options: str, config: str = "sensor.cfg") -> list[dict]:
        """Writes the file, and returns the truth of each pair."""
        return self.json_lines("simulate", "-c", config, "--json", "--overwrite", *options, name)

    def solve(self, *arguments: str, config: str = "sensor.cfg") -> list[dict]:
        return self.json_lines("solve", "-c", config, "--json", "--overwrite", *arguments)

    def assert_refused(self, arguments: list[str], *words: str, status: int = 1) -> None:
        """The command prints no result, and its error has every one of the words."""
        done = self.phasediv(*arguments)
        self.assertEqual((done.returncode, done.stdout), (status, ""), done.stderr)
        for word in words:
            self.assertIn(word, done.stderr)
