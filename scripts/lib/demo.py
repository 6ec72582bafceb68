"""Streams a simulated, drifting wavefront through phasedivd, and compares what comes back with the truth."""

import argparse
import json
import math
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import picture

RMS_NM, DRIFT_NM = 70, 8
FIRST_SEEN_MODE = 4  # a scene does not reveal tip and tilt
SHOWN_MODES = {4: "Z4 defocus", 6: "Z6 astigmatism", 8: "Z8 coma"}
STOP_SECONDS = 10


class DemoError(Exception):
    pass


@dataclass
class Row:
    """One pair. Coefficients are by Noll index, and the estimate is empty if the result is invalid."""

    truth_nm: dict[int, float]
    estimate_nm: dict[int, float]
    state: str
    backend: str
    latency_ms: float

    @property
    def wavefront_nm(self) -> float:
        return math.hypot(*self.truth_nm.values())

    @property
    def error_nm(self) -> float:
        return math.hypot(*(self.estimate_nm[noll] - true for noll, true in self.truth_nm.items()))


def by_mode(line: dict[str, Any]) -> dict[int, float]:
    return {noll: nm for noll, nm in enumerate(line["coefficients_nm"], line["first_mode"]) if noll >= FIRST_SEEN_MODE}


def make_row(truth: dict[str, Any], result: dict[str, Any]) -> Row:
    valid = result["valid"]
    state = result["lock"] if valid else "invalid: " + ", ".join(result["flags"])
    return Row(by_mode(truth), by_mode(result) if valid else {}, state, result["backend"], result["latency_us"] / 1e3)


def print_heading() -> None:
    print("\n    " + "".join(f"{name:>16}" for name in [*SHOWN_MODES.values(), "all modes"]) + "  latency")
    print("pair" + f"{'true':>9}{'found':>7}" * len(SHOWN_MODES) + f"{'true':>9}{'error':>7}{'ms':>9}  state")


def print_row(pair: int, row: Row) -> None:
    cells = [(row.truth_nm[noll], row.estimate_nm.get(noll)) for noll in SHOWN_MODES]
    cells.append((row.wavefront_nm, row.error_nm if row.estimate_nm else None))
    text = "".join(f"{true:9.1f}" + (f"{'-':>7}" if found is None else f"{found:7.1f}") for true, found in cells)
    print(f"{pair:4}{text}{row.latency_ms:9.3f}  {row.state}", flush=True)


@contextmanager
def running(command: list[str | Path], stdout: int, stderr: IO[str] | None = None) -> Iterator[subprocess.Popen[str]]:
    """The program is stopped on the way out, and by the kernel if this process is killed."""
    guarded = ["setpriv", "--pdeathsig", "TERM", *command]
    with subprocess.Popen(guarded, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()


def json_lines(command: list[str | Path], stderr: IO[str] | None = None) -> Iterator[dict[str, Any]]:
    with running([*command, "--json"], subprocess.PIPE, stderr) as process:
        yield from map(json.loads, process.stdout or [])
        if process.wait():
            raise DemoError(f"phasediv {command[1]} failed")


def stream(args: argparse.Namespace, scratch: Path) -> list[Row]:
    """Leaves pairs.fits and restored.fits in `scratch`."""
    phasediv, config, pairs = args.bin / "phasediv", ["-c", args.config], scratch / "pairs.fits"
    backend, place = ["--backend", args.backend], ["--run-dir", str(scratch)]
    if subprocess.run([phasediv, "check", *config, *backend], stdout=subprocess.DEVNULL, check=False).returncode:
        raise DemoError(f"the sensor cannot run on backend '{args.backend}'")

    print(f"Simulating {args.pairs} pairs of a sunspot, through {RMS_NM} nm of aberration", end=" ")
    print(f"that drifts {DRIFT_NM} nm a pair", flush=True)
    wavefront = [f"--pairs={args.pairs}", f"--rms={RMS_NM}", f"--drift={DRIFT_NM}"]
    truths = list(json_lines([phasediv, "simulate", *config, *wavefront, pairs]))

    print("Starting phasedivd, and sending it the pairs. Wavefronts are in nm RMS", flush=True)
    rows: list[Row] = []
    log = scratch / "stream.log"
    daemon = [args.bin / "phasedivd", *config, *place, *backend, "--accept-replayed"]
    try:
        with log.open("w") as sink, running(daemon, sink.fileno(), sink):
            replay = [phasediv, "replay", *config, *place, "--restored", scratch / "restored.fits", pairs]
            for pair, result in enumerate(json_lines(replay, sink)):
                if pair == 0:
                    print_heading()
                rows.append(make_row(truths[pair], result))
                print_row(pair, rows[-1])
    except DemoError as error:
        raise DemoError(f"{error}. It and the daemon said:\n{log.read_text().rstrip()}") from None
    return rows


def report(rows: list[Row], scratch: Path, picture_path: Path) -> None:
    valid = {pair: row for pair, row in enumerate(rows) if row.estimate_nm}
    if not valid:
        raise DemoError("no pair gave a valid result")
    error_nm = math.sqrt(statistics.fmean(row.error_nm**2 for row in valid.values()))
    latency_ms = statistics.median(row.latency_ms for row in rows)
    pair, row = max(valid), valid[max(valid)]
    modes = f"Z{min(row.truth_nm)} to Z{max(row.truth_nm)}"
    print(f"\n{len(valid)} of {len(rows)} pairs valid, with an error of {error_nm:.1f} nm RMS over {modes}")
    print(f"Median latency, from receipt to publication: {latency_ms:.3f} ms on backend {row.backend}")

    panels = {
        "Focused frame": picture.read_plane(scratch / "pairs.fits", 2 * pair),
        "Defocused frame": picture.read_plane(scratch / "pairs.fits", 2 * pair + 1),
        "Restored by phasedivd": picture.read_plane(scratch / "restored.fits", pair),
    }
    caption = f"A simulated sunspot through {row.wavefront_nm:.0f} nm RMS of aberration"
    picture.draw(picture_path, panels, f"{caption}, measured to {row.error_nm:.1f} nm from these two frames")
    print(f"Before and after: {picture_path}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="demo", description=__doc__)
    parser.add_argument("--bin", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--config", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--pairs", type=int, default=24)
    parser.add_argument("--picture", type=Path)
    parser.add_argument("--overwrite", action="store_true")
    args = parser.parse_args()
    if args.picture.exists() and not args.overwrite:
        parser.error(f"{args.picture} exists; choose another --picture, or give --overwrite to replace it")
    if args.pairs < 2:
        parser.error(f"--pairs is {args.pairs}; a drift needs 2 or more")

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    try:
        with tempfile.TemporaryDirectory(prefix="phasediv-") as scratch:
            report(stream(args, Path(scratch)), Path(scratch), args.picture)
    except (DemoError, OSError) as error:
        print(f"demo: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
