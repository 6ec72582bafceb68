"""Files that take their name only once they are whole."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..errors import InputError
from .words import PROGRAM, short

UNFINISHED = ".unfinished"

# What the first block of each output holds.
TABLE_FORMAT = "phasediv batch"
TABLE_SIGNATURE = f"PDFORMAT= '{TABLE_FORMAT}'".encode()
PLOT_SIGNATURE = f"Software\0{PROGRAM}".encode()


@contextmanager
def atomically(path: Path, draft: Path | None = None) -> Iterator[BinaryIO]:
    """Without a `draft`, several processes may write one path at once. With one, a draft that a killed process left is
    used again, so they do not pile up."""
    draft = draft or path.with_name(f"{uuid.uuid4().hex}{UNFINISHED}")
    try:
        draft.unlink(missing_ok=True)
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.filename is None:
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def draft_of(output: Path) -> Path:
    return output.with_name(f".{output.name}{UNFINISHED}")


def check_output(path: Path, signature: bytes) -> None:
    """Only an earlier output is replaced. That guards every input, whether it is part of this run or not."""
    if not path.parent.is_dir():
        raise InputError(f"{short(path)}: there is no folder {short(path.parent)}")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{short(path)}: its folder cannot be written to")
    if not os.path.lexists(path):
        return
    if path.is_file():
        with path.open("rb") as file:
            if signature in file.read(2880):
                return
    raise InputError(f"{short(path)} exists, and {PROGRAM} did not write it; choose another name")
