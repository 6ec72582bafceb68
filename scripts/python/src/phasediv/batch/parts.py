"""The work folder, which holds one part for each finished file.

A part has the file's rows, then its summary as JSON, then the length of that. Its name is a hash of all that it depends
on, so one that exists is up to date."""

import fcntl
import hashlib
import json
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..errors import Error
from .rows import Rows, result_columns, row_type
from .writing import PROGRAM, UNFINISHED, short

BLOCK_ROWS = 8192
_LENGTH_BYTES = 8
_PART_NAME = re.compile(r"([0-9a-f]{32})-[0-9a-f]{32}\.part")


@dataclass
class Summary:
    """What holds for a whole file."""

    mode_count: int
    basis_file: str  # empty for Zernikes, like the checksum
    basis_checksum: str
    wavelength_nm: float
    backend: str
    run_id: str  # empty unless it is a recording
    first_sequence: int
    last_sequence: int = 0
    pair_count: int = 0
    valid_count: int = 0
    warnings: str = ""
    channel_count: int = 2


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:32]


def part_name(paths: Iterable[Path], dependencies: object) -> str:
    layout = row_type(result_columns(2, 2)).descr
    return f"{_digest([path.resolve() for path in paths])}-{_digest([layout, dependencies])}.part"


def end_part(file: BinaryIO, summary: Summary) -> None:
    text = json.dumps(asdict(summary)).encode()
    file.write(text + len(text).to_bytes(_LENGTH_BYTES, "big"))


def read_summary(part: Path) -> Summary | None:
    """None if the part is missing or damaged."""
    try:
        with part.open("rb") as file:
            end = file.seek(-_LENGTH_BYTES, 2)
            rows_bytes = file.seek(end - int.from_bytes(file.read(), "big"))
            summary = Summary(**json.loads(file.read(end - rows_bytes)))
        is_whole = (
            rows_bytes
            == summary.pair_count * row_type(result_columns(summary.mode_count, summary.channel_count)).itemsize
        )
    except (OSError, ValueError, TypeError, OverflowError):
        return None
    return summary if is_whole else None


def read_rows(part: Path, summary: Summary) -> Iterator[Rows]:
    kind = row_type(result_columns(summary.mode_count, summary.channel_count))
    with part.open("rb") as file:
        for first in range(0, summary.pair_count, BLOCK_ROWS):
            count = min(BLOCK_ROWS, summary.pair_count - first)
            yield np.frombuffer(file.read(count * kind.itemsize), kind, count)


def scratch_folder(work: Path) -> Path:
    return work / "dask-scratch"


@contextmanager
def work_folder(table: Path) -> Iterator[Path]:
    """Held by one run at a time."""
    work = table.with_name(f"{table.name}.work")
    work.mkdir(exist_ok=True)
    with (work / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(f"another {PROGRAM} is working on {short(table)}") from None
        except OSError:
            pass  # some cluster file systems have no locks
        try:
            yield work
        finally:
            shutil.rmtree(scratch_folder(work), ignore_errors=True)


def remove_stale(work: Path, current: Iterable[Path]) -> None:
    """Removes what killed workers left, and the parts that `current` ones replace. Those of other files stay."""
    names = {part.name for part in current}
    files = {name.partition("-")[0] for name in names}
    for path in work.iterdir():
        match = _PART_NAME.fullmatch(path.name)
        if path.suffix == UNFINISHED or (match and match[1] in files and path.name not in names):
            with suppress(OSError):
                path.unlink()
