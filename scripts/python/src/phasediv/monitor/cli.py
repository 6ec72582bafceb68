"""The command line, and the life of the process."""

import argparse
import errno
import importlib.util
import logging
import math
import signal
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from types import FrameType

from .. import endpoints, keys
from ..errors import Error
from ..version import __version__

_PROGRAM = "phasediv-monitor"
_HOST = "127.0.0.1"
_EXTRA = {"flask": "flask", "PIL": "pillow", "waitress": "waitress"}  # by module


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog=_PROGRAM, description="Serves a read-only page about phasedivd, on loopback.", allow_abbrev=False
    )
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--run-dir", metavar="DIR", help="the daemon's run directory (default: that of the programs)")
    place.add_argument("--endpoint", help="the daemon's control socket, as ipc://PATH or tcp://HOST:PORT")
    parser.add_argument("--key", metavar="FILE", help="your secret key, for TCP sockets")
    parser.add_argument("--server-key", metavar="FILE", help="the daemon's public key")
    parser.add_argument("--port", type=int, default=8630, help="of the page; 0 for any (default: %(default)s)")
    parser.add_argument(
        "--stale-after", type=float, default=3, metavar="SECONDS", help="the age of stale data (default: %(default)s)"
    )
    parser.add_argument("--version", action="version", version=f"{_PROGRAM} {__version__}")
    options = parser.parse_args(arguments)
    if not 0 <= options.port <= 65535:
        parser.error(f"--port is {options.port}; expected 0 to 65535")
    if not 1 <= options.stale_after < math.inf:
        parser.error(f"--stale-after is {options.stale_after}; expected 1 second or more")
    return options


def _need_extra() -> None:
    if missing := [package for module, package in _EXTRA.items() if not importlib.util.find_spec(module)]:
        raise Error(f"needs {', '.join(missing)}; install phasediv with its extra, as phasediv[monitor]")


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        cause = "is in use, perhaps by another monitor" if error.errno == errno.EADDRINUSE else f"is refused: {error}"
        raise Error(f"port {port} {cause}; choose another with --port, or any with --port 0") from None


def _run_until_one_ends(jobs: Sequence[Callable[[], None]]) -> None:
    """None is meant to end. Without any one of them the page would mislead, so the process then goes too."""
    ended = threading.Event()

    def run(job: Callable[[], None]) -> None:
        try:
            job()
        except Exception:
            logging.exception("%s: stopped by a fault", _PROGRAM)
        finally:
            ended.set()

    for job in jobs:
        threading.Thread(target=run, args=(job,), daemon=True).start()
    ended.wait()


def _serve(options: argparse.Namespace) -> None:
    from .server import create_server
    from .view import View

    control = endpoints.in_run_dir("control", options.run_dir) if options.endpoint is None else options.endpoint
    address, parameters = endpoints.split(control)
    view = View(address, keys.query(options.key, options.server_key) or parameters, options.stale_after)
    listener = _listen(options.port)
    serve = create_server(view, listener)
    print(f"http://{_HOST}:{listener.getsockname()[1]}/", flush=True)
    _run_until_one_ends([serve, *(follower.run for follower in view.followers)])


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    signal.signal(signal.SIGTERM, _interrupt)
    try:
        _need_extra()
        _serve(options)
    except KeyboardInterrupt:
        return 0
    except Error as error:
        print(f"{_PROGRAM}: {error}", file=sys.stderr)
    return 1
