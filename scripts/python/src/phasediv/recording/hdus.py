"""Finds the HDUs of a FITS file that may end anywhere, or be growing.

astropy parses the headers. Its HDU list would map the data, and a scaled column would then be read whole."""

import gzip
import math
import os
import shutil
import stat
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

from .. import checksum
from ..errors import InputError

BLOCK_BYTES = 2880
_CARD_BYTES = 80
_MAX_CARDS = 1440
_SUMMED_BYTES = 1 << 22
_GZIP_MAGIC = b"\x1f\x8b"


@dataclass(frozen=True)
class Hdu:
    header: Any  # astropy's
    header_at: int
    data_at: int
    data_bytes: int
    present_bytes: int

    @property
    def name(self) -> str:
        return str(self.header.get("EXTNAME", ""))


def whole_number(header: Any, key: str, default: int | None = None, maximum: float = math.inf) -> int:
    value = header.get(key, default)
    if type(value) is not int or not 0 <= value <= maximum:
        raise InputError(
            f"{key} is {value!r}; expected a whole number from 0" + (f" to {maximum}" * (maximum < math.inf))
        )
    return value


def shape_of(header: Any) -> tuple[int, ...]:
    return tuple(
        whole_number(header, f"NAXIS{axis}") for axis in range(whole_number(header, "NAXIS", maximum=999), 0, -1)
    )


def first_block(path: str | os.PathLike[str]) -> bytes:
    """Unpacked if need be. Empty for what is no ordinary file, since opening a pipe would wait for ever."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        return b""
    with open(path, "rb") as file:
        block = file.read(BLOCK_BYTES)
    if block.startswith(_GZIP_MAGIC):
        with suppress(EOFError, zlib.error, gzip.BadGzipFile), gzip.open(path) as packed:
            return packed.read(BLOCK_BYTES)
    return block


class FitsFile:
    """Reads by offset, so threads may share it. A gzipped file is first unpacked into a temporary one."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file: IO[bytes] = open(path, "rb")
        self.is_cut_short = False
        if self._file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC:
            self._file.close()
            self._file = tempfile.TemporaryFile()
            try:
                with gzip.open(path) as packed:
                    shutil.copyfileobj(packed, self._file)
                self._file.flush()
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                self.close()
                raise InputError(f"it cannot be unpacked: {error}") from None

    def close(self) -> None:
        self._file.close()

    def read(self, at: int, size: int) -> bytes:
        data = os.pread(self._file.fileno(), size, at)
        if len(data) < size:
            raise InputError("it is truncated")
        return data

    def verify(self, hdu: Hdu) -> None:
        """Checks its DATASUM and CHECKSUM. One that is cut short cannot have them, and gives what is left of it."""
        data_sum, hdu_sum = (str(hdu.header.get(key) or "").strip() for key in ("DATASUM", "CHECKSUM"))
        if not (data_sum or hdu_sum) or hdu.present_bytes < hdu.data_bytes:
            return
        total, end = 0, hdu.data_at + hdu.data_bytes + -hdu.data_bytes % BLOCK_BYTES
        for at in range(hdu.data_at, end, _SUMMED_BYTES):
            total = checksum.add(total, os.pread(self._file.fileno(), min(_SUMMED_BYTES, end - at), at))
        whole = checksum.add(total, self.read(hdu.header_at, hdu.data_at - hdu.header_at))
        if (data_sum and data_sum != str(total)) or (hdu_sum and whole != checksum.ALL_ONES):
            raise InputError(f"the checksum of {hdu.name or 'the primary HDU'} fails, so it is damaged or was edited")

    def _header_bytes(self, at: int) -> bytes | None:
        """None if the file ends first."""
        header = b""
        while len(header) < _MAX_CARDS * _CARD_BYTES:
            block = os.pread(self._file.fileno(), BLOCK_BYTES, at + len(header))
            if len(block) < BLOCK_BYTES:
                return None
            header += block
            if any(block.startswith(b"END     ", card) for card in range(0, BLOCK_BYTES, _CARD_BYTES)):
                return header
        raise InputError(f"a header is too long; the limit is {_MAX_CARDS} cards")

    def hdus(self) -> Iterator[Hdu]:
        """Zeros in place of a header are the end: a writer that was killed may have left them."""
        from astropy.io import fits  # which takes longer than all that a control loop imports

        at = size = 0
        while at <= size and (start := os.pread(self._file.fileno(), 8, at))[:1] not in (b"", b"\0"):
            text = self._header_bytes(at) if at == 0 or start == b"XTENSION" else None
            if text is None:
                self.is_cut_short = True
                return
            header = fits.Header.fromstring(text)
            shape = shape_of(header)
            if header.get("BITPIX") not in (8, 16, 32, 64, -32, -64) or header.get("GCOUNT", 1) != 1:
                raise InputError("a header gives no usable size; the file is damaged")
            values = (math.prod(shape) if shape else 0) + whole_number(header, "PCOUNT", 0)
            data_at, data_bytes = at + len(text), abs(int(header["BITPIX"])) // 8 * values
            size = os.fstat(self._file.fileno()).st_size  # after the header: a writer lengthens it before it says so
            present_bytes = min(data_bytes, size - data_at)
            self.is_cut_short |= present_bytes < data_bytes
            yield Hdu(header, at, data_at, data_bytes, present_bytes)
            at = data_at + data_bytes + -data_bytes % BLOCK_BYTES
