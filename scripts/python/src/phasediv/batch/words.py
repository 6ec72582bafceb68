"""Text for people. Names and messages may hold any bytes, and stay text wherever they are shown."""

import os
import sys
from pathlib import Path

PROGRAM = "phasediv-batch"


def printable(text: str) -> str:
    """With \\xNN for each byte of a control character, and for each that is not UTF-8."""
    return "".join(c if c.isprintable() else "".join(f"\\x{byte:02x}" for byte in os.fsencode(c)) for c in text)


def say(text: str) -> None:
    print(f"{PROGRAM}: {printable(text)}", file=sys.stderr, flush=True)


def short(path: Path) -> str:
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
