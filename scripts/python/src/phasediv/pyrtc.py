"""phasediv-pyrtc: frames from pyRTC's streams to the daemon, and its results to streams, by phasediv bridge's rules."""

import argparse
import logging
import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from typing import Any

import numpy as np

from . import endpoints, names
from .camera import Camera
from .daemon import connect
from .errors import ConfigError, Error, InputError, NoDaemon, Timeout
from .feeds import DEFAULT_MAX_AGE_S
from .messages import Exposure, Floats, Pixels, Result
from .subscribers import Results
from .version import __version__

try:
    import pyshmem
except ImportError:
    pyshmem = None

_PROGRAM = "phasediv-pyrtc"
_CHECK_S = 0.05  # between looks at whether a stream has been made anew
_FIRST_PERIOD_S = 0.1  # stands in until two frames have been seen
_STATUS = ("valid", "flags", "tag", "modes_count", "state", "lock", "misfit", "strehl")
_log = logging.getLogger(_PROGRAM)


class _Notice:
    """A state that is logged when it changes, but at most once a second."""

    def __init__(self) -> None:
        self._text, self._told_s = "", -math.inf

    def tell(self, text: str) -> None:
        if text != self._text and time.monotonic() - self._told_s >= 1:
            self._text, self._told_s = text, time.monotonic()
            _log.info("%s", text)


def _is_current(stream: Any) -> bool:
    try:
        return stream is not None and pyshmem.stat(stream.name)["instance_id"] == stream.instance_id
    except (FileNotFoundError, ValueError):  # gone, or half made
        return False


def _open(name: str, *, readonly: bool) -> Any:
    """A stream on a GPU is read through its copy on the host."""
    on_gpu = pyshmem.stat(name)["gpu_enabled"]
    return pyshmem.open(name, gpu_device=False if on_gpu else None, readonly=readonly)


class _Source:
    """A camera's stream. The time of a write is taken as the end of its light."""

    def __init__(self, name: str, exposure_s: float | None) -> None:
        self.name, self._exposure_s = name, exposure_s
        self._stream: Any = None
        self._notice = _Notice()
        self._checked_s, self._is_first = -math.inf, True
        self.count, self.end_s, self.period_s = 0, 0.0, 0.0
        self.exposure = Exposure()
        self.frame: Pixels | None = None  # new, and yet to be sent

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
        self._stream = self.frame = None

    def _follow(self) -> None:
        if time.monotonic() - self._checked_s < _CHECK_S:
            return
        self._checked_s = time.monotonic()
        if not _is_current(self._stream):
            self.close()
            is_first, self._is_first = self._is_first, False
            try:
                self._stream = _open(self.name, readonly=True)
            except (FileNotFoundError, ValueError) as error:
                self._notice.tell(f"waiting: {error}")
                return
            # The frame that it holds at the start may have been sent before, by an earlier bridge.
            self.count, self.end_s, self.period_s = self._stream.count if is_first else 0, 0.0, 0.0
        self._notice.tell(f"reading {self.name}, of shape {self._stream.shape}")

    def poll(self, timeout_s: float) -> None:
        self._follow()
        if self._stream is None:
            time.sleep(timeout_s)
            return
        try:
            if self._stream.count <= self.count:
                self._stream.wait_for_count(after=self.count, timeout=timeout_s)
            read = self._stream.read_publication(timeout=_CHECK_S)
        except TimeoutError:
            return
        except pyshmem.InconsistentStreamError:  # its writer died in mid-write
            time.sleep(timeout_s)
            return
        end_s = time.monotonic() - max(time.time() - read.write_time, 0)
        if self.end_s and end_s > self.end_s:  # a pause is not a long exposure
            self.period_s = min((end_s - self.end_s) / (read.count - self.count), 2 * self.period_s or math.inf)
        span_s = self._exposure_s or self.period_s or _FIRST_PERIOD_S
        # Starts must rise, or the daemon takes the frame for an old one.
        start_ns = max(int(1e9 * (end_s - span_s)), self.exposure.start_ns + 1)
        self.exposure = Exposure(read.count, start_ns, max(int(1e9 * end_s) - start_ns, 1))
        self.count, self.end_s, self.frame = read.count, end_s, read.payload


def _send_frames(sources: Sequence[_Source], endpoint: str, stop: threading.Event) -> None:
    notice = _Notice()
    with ExitStack() as cleanup:
        camera = cleanup.enter_context(Camera(endpoint))
        for source in sources:
            cleanup.callback(source.close)
        while not stop.is_set():
            awaited = next((source for source in sources if source.frame is None), None)
            for source in sorted(sources, key=lambda source: source is not awaited):
                source.poll(_CHECK_S if source is awaited else 0)
            frames = [source.frame for source in sources if source.frame is not None]
            if len(frames) < len(sources):
                continue
            first = min(sources, key=lambda source: source.end_s)
            if max(source.end_s for source in sources) - first.end_s > min(s.period_s for s in sources) / 2:
                first.frame = None
                if first.period_s:
                    notice.tell("dropping frames: the streams' times do not match; trigger the cameras together")
                continue
            exposures = [source.exposure for source in sources]
            if len(frames) == 1 and frames[0].ndim == 3:
                exposures *= len(frames[0])
            try:
                camera.send(*frames, tag=sources[0].count, exposures=exposures, exposure_clock="monotonic", timeout_s=0)
                notice.tell("sending frames")
            except (NoDaemon, InputError) as error:
                notice.tell(f"dropping frames: {error}")
            for source in sources:
                source.frame = None


class _Outputs:
    """A controller takes any write for a new command, so only results to steer by are written, but for the status."""

    def __init__(self, prefix: str, overwrite: bool) -> None:
        self._prefix, self._overwrite = prefix, overwrite
        self._streams: dict[str, Any] = {}
        self._checked_s = time.monotonic()
        self.status = dict.fromkeys(_STATUS, 0.0)

    def close(self) -> None:
        """The streams stay, for their readers and for the next bridge."""
        if "status" in self._streams:
            self.write_status(valid=0, state=0)
        for stream in self._streams.values():
            stream.close()

    def provide(self, kind: str, count: int) -> Any:
        """A stream that fits is kept, since its readers would go on waiting on the old one."""
        name, dtype = f"{self._prefix}_{kind}", np.dtype(np.float64 if kind == "status" else np.float32)
        known = self._streams.get(kind)
        if known is not None and math.prod(known.shape) == count:
            return known
        if known is not None:
            self._streams.pop(kind).close()
        with suppress(FileNotFoundError):
            found = pyshmem.stat(name)
            if (math.prod(found["shape"]), found["dtype"]) == (count, dtype.name):
                return self._streams.setdefault(kind, pyshmem.open(name))
            if known is None and not self._overwrite:
                raise ConfigError(f"{name} does not hold {count} values of {dtype}; give --overwrite, or another --out")
            pyshmem.unlink(name)
        return self._streams.setdefault(kind, pyshmem.create(name, shape=(count,), dtype=dtype, notify=True))

    def follow(self) -> None:
        if time.monotonic() - self._checked_s < _CHECK_S:
            return
        self._checked_s = time.monotonic()
        for kind, stream in list(self._streams.items()):
            if not _is_current(stream):
                self._streams.pop(kind).close()
                self.provide(kind, math.prod(stream.shape))

    def _write(self, kind: str, values: Floats | Sequence[float]) -> None:
        stream = self.provide(kind, len(values))
        stream.write(np.reshape(values, stream.shape), frame_id=int(self.status["tag"]) % 2**63)

    def write_status(self, **values: float) -> None:
        self.status |= values
        self._write("status", [self.status[name] for name in _STATUS])

    def write_result(self, result: Result, state: int) -> None:
        is_usable = result.valid and not {"late", "not_solved"} & set(result.flags) and _is_serving(state)
        self.status["tag"] = result.tag
        if is_usable:
            self._write("sigma", result.sigma_nm)
            if result.output:
                self._write("output", result.output.values)
            self._write("modes", result.coefficients_nm)
        self.write_status(
            valid=is_usable,
            flags=sum(1 << bit for bit, name in names.FLAGS.items() if name in result.flags),
            modes_count=self._streams["modes"].count,
            state=state,
            lock=_number_of(names.LOCKS, result.lock),
            misfit=result.misfit,
            strehl=result.strehl,
        )


def _number_of(table: dict[int, str], name: str) -> int:
    return next((number for number, each in table.items() if each == name), 0)


def _is_serving(state: int) -> bool:
    return state not in (0, _number_of(names.STATES, "paused"))


def _write_results(outputs: _Outputs, results: Results, max_age_s: float | None, stop: threading.Event) -> None:
    expiry_s = 0.0
    outputs.write_status()  # a bridge that was killed has left its last word
    while not stop.is_set():
        try:
            result = results.newest(_CHECK_S / 2, usable_only=False)
        except (Timeout, InputError):
            result = None
        state = _number_of(names.STATES, results.daemon.state) if results.daemon else 0
        if result and not result.replayed:
            outputs.write_result(result, state)
            now_ns = time.monotonic_ns()
            light_s = (now_ns if endpoints.is_tcp(results.endpoint) else result.publication_ns) / 1e9
            expiry_s = light_s - result.age_us / 1e6 + (max_age_s or DEFAULT_MAX_AGE_S + result.grace_us / 1e6)
        elif time.monotonic() > expiry_s or not _is_serving(state):
            if outputs.status["valid"]:
                outputs.write_status(valid=0, flags=1 << _number_of(names.FLAGS, "stale"), state=state)
            elif outputs.status["state"] != state:
                outputs.write_status(state=state)
        outputs.follow()


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog=_PROGRAM, description="Joins phasedivd to pyRTC's streams: frames in, and results out.", allow_abbrev=False
    )
    parser.add_argument("streams", nargs="*", metavar="STREAM", help="one with all the channels, or one for each")
    parser.add_argument("--out", metavar="NAME", help="write NAME_modes, NAME_sigma, NAME_output and NAME_status")
    parser.add_argument("--overwrite", action="store_true", help="replace such a stream if it has another shape")
    parser.add_argument("--exposure", type=float, metavar="MS", help="a frame's light (default: the frame period)")
    parser.add_argument("--max-age", type=float, metavar="MS", help="of a result (default: 100, and the bench's pace)")
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--run-dir", metavar="DIR", help="the daemon's run directory (default: that of the programs)")
    place.add_argument("--endpoint", help="the daemon's control socket, as ipc://PATH or tcp://HOST:PORT")
    parser.add_argument("--key", metavar="FILE", help="your secret key, for TCP sockets")
    parser.add_argument("--server-key", metavar="FILE", help="the daemon's public key")
    parser.add_argument("--version", action="version", version=f"{_PROGRAM} {__version__}")
    options = parser.parse_args(arguments)
    if not options.streams and not options.out:
        parser.error("nothing to do; name the cameras' streams, or give --out NAME, or both")
    if len(set(options.streams)) < len(options.streams):
        parser.error("a stream is named twice; name one that has all the channels only once")
    for name, value in ("--exposure", options.exposure), ("--max-age", options.max_age):
        if value is not None and not 0 < value < math.inf:
            parser.error(f"{name} is {value}; expected a positive number of milliseconds")
    return options


def _find_daemon(options: argparse.Namespace, stop: threading.Event) -> tuple[dict[str, Any], str, str] | None:
    """Its config, and its endpoints for frames and results."""
    notice = _Notice()
    keys = {"key": options.key, "server_key": options.server_key}
    while not stop.is_set():
        try:
            with connect(options.run_dir, endpoint=options.endpoint, timeout_s=1, **keys) as daemon:
                return daemon.status()["config"], daemon.endpoint_of("frames"), daemon.endpoint_of("coefficients")
        except Timeout as error:
            notice.tell(f"waiting: {error}")
    return None


def _run(options: argparse.Namespace, stop: threading.Event) -> None:
    if pyshmem is None:
        raise ConfigError("needs pyshmem; install phasediv with its extra, as phasediv[pyrtc]")
    if not (found := _find_daemon(options, stop)):
        return
    config, frames_endpoint, results_endpoint = found
    if len(options.streams) not in (0, 1, config["channel_count"]):
        raise ConfigError(
            f"{len(options.streams)} streams, and the daemon has {config['channel_count']} channels; "
            "name one stream, or one for each"
        )

    def inward() -> None:
        sources = [_Source(name, options.exposure and options.exposure / 1e3) for name in options.streams]
        _send_frames(sources, frames_endpoint, stop)

    def outward() -> None:
        max_age_s = options.max_age and options.max_age / 1e3
        with (
            closing(_Outputs(options.out, options.overwrite)) as outputs,
            Results(results_endpoint, max_age_s=max_age_s or "auto") as results,
        ):
            for kind in "sigma", "modes":
                outputs.provide(kind, config["last_mode"] - names.FIRST_MODE + 1)
            _write_results(outputs, results, max_age_s, stop)

    halves: list[Callable[[], None]] = [inward] * bool(options.streams) + [outward] * bool(options.out)
    with ThreadPoolExecutor(len(halves)) as pool:
        futures = [pool.submit(half) for half in halves]
        for future in futures:
            future.add_done_callback(lambda _: stop.set())
        for future in futures:
            future.result()


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    logging.basicConfig(level=logging.INFO, format=f"{_PROGRAM}: %(message)s")
    stop = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: stop.set())
    try:
        _run(options, stop)
    except (Error, OSError) as error:
        _log.error("error: %s", error)
        return 78 if isinstance(error, ConfigError) else 1  # EX_CONFIG, which a unit does not restart
    return 0


if __name__ == "__main__":
    sys.exit(main())
