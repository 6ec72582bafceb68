"""The command line. It imports nothing of the `batch` extra until there is work to do."""

import argparse
import itertools
import importlib.util
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from ..errors import Error
from ..version import __version__
from .writing import PROGRAM, say

EXTRA_MODULES = ("cryptography", "dask", "distributed", "matplotlib", "tqdm")
EXAMPLES = """\
examples:
  phasediv-batch night/ -o night.fits
  phasediv-batch -c sensor.cfg runs/ -o runs.fits --scheduler tcp://head:8786
  phasediv-batch -c sensor.cfg bench/ -o bench.fits --channels 'focus_*.fits' 'defocus_*.fits'

Run the same command again to resume. The exit status is 1 if any file was not solved."""


def _whole_number(minimum: int, maximum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isascii() and text.isdigit() and minimum <= int(text) <= maximum):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {minimum} to {maximum}")
        return int(text)

    return parse


def _path(text: str) -> Path:
    """Absolute, as workers have other folders than ours. Links stay: a config's files are relative to its name."""
    if not text:
        raise argparse.ArgumentTypeError("the name is empty")
    return Path(text).absolute()


def _planes(text: str) -> str:
    """The solver judges the rest, but the text must also suit a FITS card."""
    if not text or set(text) - set("0123456789,- "):
        raise argparse.ArgumentTypeError(f"{text!r} is no list of planes, such as 2,5,8 or 3-9")
    return text.strip()


def _pattern(text: str) -> str:
    if text.count("*") != 1:
        raise argparse.ArgumentTypeError(f"{text!r} needs exactly one *, in quotes so that the shell leaves it")
    return text


def _pattern_count(arguments: Sequence[str]) -> int:
    """How many names follow --channels: at least two, and those after them that have a *, which no input has."""
    after = arguments[arguments.index("--channels") + 3 :] if "--channels" in arguments else []
    return 2 + sum(1 for _ in itertools.takewhile(lambda text: "*" in text and not text.startswith("-"), after))


def _parser(pattern_count: int = 2) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        description="Solves recordings, FITS files or TIFFs on Dask, and writes one table and a summary plot.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    seconds = _whole_number(1, 1_000_000)
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    parser.add_argument("inputs", nargs="+", type=_path, metavar="INPUT", help="a folder or a file")
    parser.add_argument("-o", "--output", required=True, type=_path, metavar="OUT.fits", help="the table")
    parser.add_argument("--plot", type=_path, metavar="OUT.png", help="the plot (default: beside the table)")
    parser.add_argument("--overwrite", action="store_true", help="replace the table and plot of another run")
    parser.add_argument("-r", "--recursive", action="store_true", help="look in the folders within a folder too")

    add = parser.add_argument_group("solving").add_argument
    add("-c", "--config", type=_path, metavar="CFG", help="the instrument's config (default: each recording's own)")
    add("--backend", metavar="NAME", help="auto, fused, cufft or cpu (default: as for `phasediv solve`)")
    add("--planes", metavar="LIST", type=_planes, help="take only these planes of each stack, as `phasediv solve` does")
    add("--cold", action="store_true", help="solve each pair from zero, not from the one before")
    add("--timeout", type=seconds, metavar="S", help="give up a file after this many seconds (default: never)")
    add("--program", default="phasediv", metavar="PATH", help="the phasediv program (default: on the workers' PATH)")

    add = parser.add_argument_group("which frame is which channel").add_mutually_exclusive_group().add_argument
    add(
        "--channels",
        nargs=pattern_count,
        type=_pattern,
        metavar=tuple(f"NAME{channel}" for channel in range(pattern_count)),
        help="each channel has its own files: a name for each, in which * is what the files of a pair share",
    )
    add("--cubes", choices=["pairs"], help="the channels alternate within each file, even where that is in doubt")

    add = parser.add_argument_group("the cluster").add_argument
    add("--workers", type=_whole_number(1, 1024), metavar="N", help="local workers (default: one a GPU, or a core)")
    add("--dashboard", type=_whole_number(1, 65535), metavar="PORT", help="serve Dask's dashboard on loopback")
    add("--scheduler", metavar="ADDRESS", help="use this cluster, and start none")
    add("--wait", type=seconds, default=60, metavar="S", help="seconds to wait for a scheduler or worker (default: 60)")
    return parser


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    arguments = sys.argv[1:] if argv is None else argv
    parser = _parser(_pattern_count(arguments))
    options = parser.parse_args(arguments)
    if options.scheduler == "":
        parser.error("--scheduler is empty; expected an address such as tcp://head:8786")
    if options.scheduler and (options.workers or options.dashboard):
        parser.error("--workers and --dashboard are for a local cluster, and do not go with --scheduler")
    if options.output.suffix.lower() not in (".fits", ".fit", ".fts"):
        parser.error("the table is an uncompressed FITS file; end its name in .fits")
    options.plot = options.plot or options.output.with_suffix(".png")
    if options.plot.suffix.lower() != ".png":
        parser.error("the plot is a PNG file; end its name in .png")
    if os.sep in options.program:
        options.program = str(_path(options.program))
    return options


class _Signalled(BaseException):
    pass


def _raise_signal(number: int, _frame: object) -> None:
    signal.signal(number, signal.SIG_DFL)  # a second one ends it at once
    raise _Signalled(number)


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(argv)
    if missing := [name for name in EXTRA_MODULES if not importlib.util.find_spec(name)]:
        say(f"error: this needs {', '.join(missing)}. Install the package with its extra: phasediv[batch]")
        return 1
    if options.dashboard and not importlib.util.find_spec("bokeh"):
        say("error: --dashboard needs bokeh: pip install bokeh")
        return 1
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    for number, handler in handlers.items():
        if handler != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _raise_signal)
    try:
        from .run import run

        return 0 if run(options) else 1
    except (Error, OSError) as error:
        say(f"error: {error}")
        return 1
    except _Signalled as signalled:
        say("interrupted; the same command goes on from the files that are finished")
        return 128 + int(signalled.args[0])
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
