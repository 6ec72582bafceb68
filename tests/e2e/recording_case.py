"""A base for tests that have a daemon record, and look at its files with astropy, fitsverify and `phasediv solve`."""

import itertools
import subprocess
import warnings
from types import SimpleNamespace

import numpy as np
import wire
from astropy.io import fits
from command_case import CONFIG, SIZE
from daemon_case import QUICK_HEARTBEAT, DaemonCase

SMALL = CONFIG.replace(f"size = {SIZE}", "size = 96")


class RecordingCase(DaemonCase):
    def setUp(self):
        super().setUp()
        self.tags = itertools.count(2**63)
        self.answers = []

    def set_keys(self, keys: str = "", extra: str = "", base: str = SMALL) -> None:
        keys += "" if "buffer_mb" in keys else " buffer_mb = 32;"
        self.configure(f'{QUICK_HEARTBEAT} recording = {{ folder = "night"; {keys} }}; {extra}', base)

    def begin(self, keys: str = "", extra: str = "", flags=(), **options) -> subprocess.Popen:
        """Starts a daemon, and makes pairs for it: `self.dark` has no light."""
        self.set_keys(keys, extra)
        self.pairs, _ = self.simulate_pairs("--pairs", "4", "--drift", "5")
        self.messages = [wire.frames(pair) for pair in self.pairs]
        self.dark = wire.frames([SimpleNamespace(shape=(96, 96), values=[100] * 96**2)] * 2)
        daemon = self.start_daemon(flags=flags, **options)
        self.connect()
        return daemon

    def send(self, *messages: bytes) -> list:
        """Each when the last is answered."""
        answers = [self.ask(wire.with_tag(message, next(self.tags))) for message in messages]
        self.answers += answers
        return answers

    def send_good(self, count: int) -> list:
        return self.send(*itertools.islice(itertools.cycle(self.messages), count))

    def counter(self, name: str) -> int:
        return self.ctl("status")["counters"][name]

    def files(self, pattern: str = "rec-*Z.fits") -> list[str]:
        return sorted(str(path) for path in (self.folder / "night").glob(pattern) if path.name != "frame-size")

    def column(self, name: str, paths: list[str] | None = None, strict: bool = True) -> list:
        values = []
        for path in self.files() if paths is None else paths:
            with warnings.catch_warnings():
                warnings.simplefilter("error" if strict else "ignore")
                with fits.open(path, memmap=False) as hdus:
                    values += [value for hdu in hdus if hdu.name == "PAIRS" for value in hdu.data[name]]
        return values

    def assert_holds(self, answers: list, paths: list[str] | None = None) -> None:
        self.assertEqual([int(tag) for tag in self.column("TAG", paths)], [answer.tag for answer in answers])
        np.testing.assert_array_equal(self.column("COEFFICIENTS_NM", paths), [a.coefficients_nm for a in answers])

    def assert_verified(self, paths: list[str]) -> None:
        self.assertTrue(paths)
        done = subprocess.run(["fitsverify", "-q", *paths], capture_output=True, text=True, check=False)
        self.assertEqual(done.stdout.count("verification OK"), len(paths), done.stdout + done.stderr)

    def assert_repeated(self, paths: list[str], *options: str) -> list[dict]:
        """Against what the daemon published, and not what the files say that it did."""
        lines = self.json_lines("solve", "--json", *options, *paths)
        published = {answer.sequence: answer for answer in self.answers}
        self.assertTrue(lines)
        for line in lines:
            answer = published[line["sequence"]]
            got = (int(line["tag"]), line["valid"], line["iterations"], set(line["flags"]) & set(wire.FLAGS))
            self.assertEqual(got, (answer.tag, answer.valid, answer.iterations, answer.flags - {"late"}), line)
            off_nm = np.abs(np.float32(line["coefficients_nm"]) - np.float32(answer.coefficients_nm))
            self.assertTrue(np.all(off_nm <= 0.01 * np.array(answer.sigma_nm)), f"{line}\n{answer}")
        return lines
