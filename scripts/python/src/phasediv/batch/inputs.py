"""Finding the files to solve, and those that a config names. What is in them is for `phasediv` to say."""

import codecs
import gzip
import os
import re
import stat
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from .writing import PROGRAM, say, short

_FITS_NAME = re.compile(r"\.(?:(?:fits?|fts)(?:\.gz)?|fz)\Z", re.IGNORECASE)
_TIFF_NAME = re.compile(r"\.(?:tiff?|btf|tf[28])\Z", re.IGNORECASE)
_CARD = re.compile(r"([A-Z0-9_-]+) *= *'?([^'/]*)")
_BLOCK_BYTES, _CARD_BYTES = 2880, 80

_TEXT = rb'"(?:[^"\\]|\\.)*"'
_TEXT_OR_COMMENT = re.compile(rb"(%s)|(?:#|//)[^\r\n]*|/\*.*?\*/" % _TEXT, re.DOTALL)
_TEXT_OR_SETTING = re.compile(rb"%s|(?<!\w)(\w+_file)\s*[=:]\s*((?:%s\s*)+)" % (_TEXT, _TEXT))
_ESCAPE = re.compile(rb'\\(?:[xX]([0-9a-fA-F]{2})|([\\"fnrt]))')
_ESCAPED = {b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t"}
_NOT_FITS = (b"key_file",)


@dataclass(frozen=True)
class Input:
    path: Path
    recorded_backend: str | None  # None unless it is a recording


def _first_block(path: Path) -> str:
    """Empty if it cannot be read, which the solver will then explain."""
    try:
        if not path.is_file():  # a pipe would block
            return ""
        with path.open("rb") as file:
            source = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            return source.read(_BLOCK_BYTES).decode("latin-1")
    except (OSError, EOFError, zlib.error):
        return ""


def _header(path: Path) -> dict[str, str]:
    block = _first_block(path)
    cards = (_CARD.match(block, at, at + _CARD_BYTES) for at in range(0, len(block), _CARD_BYTES))
    return {card[1]: card[2].rstrip() for card in cards if card}


def _natural_order(name: str) -> tuple[list[tuple[str, int]], str]:
    """run2 comes before run10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"([^0-9]*)([0-9]*)", name)], name


def _is_fits(path: Path) -> bool:
    is_packed = path.name.lower().endswith(".gz")
    return bool(_FITS_NAME.search(path.name)) or (is_packed and _first_block(path).startswith("SIMPLE"))


def _in_folder(folder: Path, recursive: bool) -> Iterator[Path]:
    """Beside FITS files, TIFFs are more often pictures of them than frames."""
    paths = [folder / name for name in sorted(os.listdir(folder), key=_natural_order) if not name.startswith(".")]
    fits_paths = set(filter(_is_fits, paths))
    for path in paths:
        if os.path.isdir(path):
            if recursive and not path.is_symlink():
                yield from _in_folder(path, recursive)
        elif path in fits_paths or (not fits_paths and _TIFF_NAME.search(path.name)):
            yield path


def _identity(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return path
    return status.st_dev, status.st_ino


def _why_no_input(header: dict[str, str]) -> str | None:
    creator = header.get("CREATOR", "")
    if creator.startswith(PROGRAM):
        return "an earlier table"
    if re.match(r"phasedivd? \d", creator):  # restored images would be solved as if they were frames
        return "an output of phasediv, not frames"
    return "the daemon's measured reference" if "PDREFVER" in header else None


def find(named: Sequence[Path], recursive: bool, config_files: Sequence[Path]) -> list[Input]:
    """In the order given. A file comes once, however many names it has."""
    paths: list[Path] = []
    for path in named:
        try:
            paths += _in_folder(path, recursive) if stat.S_ISDIR(path.stat().st_mode) else [path]
        except OSError as error:
            raise InputError(f"{short(Path(error.filename))}: {error.strerror}") from None

    of_config, seen, inputs = set(map(_identity, config_files)), set(), []
    for path in paths:
        if (identity := _identity(path)) in seen:
            continue
        seen.add(identity)
        header = _header(path)
        if header.get("PDFORMAT") == "phasediv recording":
            inputs.append(Input(path, header.get("BACKEND", "")))
        elif why := "part of the config" if identity in of_config else _why_no_input(header):
            say(f"leaving out {short(path)}: {why}")
        else:
            inputs.append(Input(path, None))
    if not inputs:
        advice = "" if recursive else "; --recursive looks in the folders within"
        raise InputError(f"found no FITS file or TIFF to solve in {', '.join(map(short, named))}{advice}")
    return inputs


def _unescaped(match: re.Match[bytes]) -> bytes:
    return bytes([int(match[1], 16)]) if match[1] else _ESCAPED.get(match[2], match[2])


def named_files(config: Path, content: bytes) -> list[Path]:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", errors="replace").encode()
    bare = _TEXT_OR_COMMENT.sub(lambda match: match[1] or b" ", content)
    paths = []
    for key, texts in _TEXT_OR_SETTING.findall(bare):
        name = b"".join(_ESCAPE.sub(_unescaped, text[1:-1]) for text in re.findall(_TEXT, texts))  # "a" "b" is "ab"
        if name and key not in _NOT_FITS:
            paths.append(config.parent / os.fsdecode(name.replace(b"\0", b"")))
    return paths
