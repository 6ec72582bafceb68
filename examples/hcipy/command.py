"""What the three commands share: options, errors, Markdown tables and writing files."""

import argparse
import signal
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import phasediv

_Number = TypeVar("_Number", int, float)


def between(minimum: _Number, maximum: _Number) -> Callable[[str], _Number]:
    """An option's type: that of `minimum`."""

    def number(text: str) -> _Number:
        value = type(minimum)(text)
        if not minimum <= value <= maximum:
            raise argparse.ArgumentTypeError(f"{text} is not from {minimum} to {maximum}")
        return value

    return number


def parser(description: str | None, frames: int, min_frames: int = 1) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    options.add_argument("--frames", type=between(min_frames, 100_000), default=frames, help="of 1 ms, in a run")
    options.add_argument("--backend", default="auto", help="of the daemon that is started")
    options.add_argument("--out", type=Path, default=Path("."), help="the folder for plots")
    options.add_argument("--overwrite", action="store_true", help="replace files that are already there")
    return options


def main(options: argparse.ArgumentParser, work: Callable[[argparse.Namespace], None]) -> None:
    arguments = options.parse_args()
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C: a started daemon is stopped too
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
        work(arguments)
    except (phasediv.Error, OSError, ValueError) as error:
        sys.exit(f"{options.prog}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        signal.signal(signal.SIGTERM, before)


def output(arguments: argparse.Namespace, name: str) -> Path:
    """The path of a file that is to be written. Ask for it before the run, which a refusal would waste."""
    path = Path(arguments.out, name)
    if path.exists() and not arguments.overwrite:
        raise FileExistsError(f"{path} exists; give --overwrite, or another --out")
    return path


def figure(value: float | None, decimals: int = 2) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print("| " + " | ".join(headings) + " |\n" + "|---" * len(headings) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |")
    print()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a name to write to, and makes that file `path` once it is whole."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        yield Path(folder, path.name)
        Path(folder, path.name).replace(path)
