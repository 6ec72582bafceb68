"""Opening one file of a recording."""

import bisect
import functools
import itertools
import operator
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import names
from ..closing import Closing
from ..errors import InputError
from ..messages import Floats, Pixels
from . import columns, hdus
from .hdus import whole_number

FORMAT_VERSIONS = 1, 2
_MARK = re.compile(rb"(?:.{80})*?PDFORMAT= +'phasediv recording *'", re.DOTALL)  # as a card of its own
_MAX_CONFIG_BYTES = 2 << 20
_MAX_OUTPUTS = 4096


def is_recording(path: str | os.PathLike[str]) -> bool:
    """Reads one block. False for whatever cannot be read."""
    try:
        return bool(_MARK.match(hdus.first_block(path)))
    except OSError:
        return False


@dataclass(frozen=True)
class _Table:
    hdu: hdus.Hdu
    row_bytes: int
    row_count: int
    cells: dict[str, columns.Cell]

    def runs(self, frames: list[str]) -> Iterator[dict[str, columns.Cell]]:
        """The cells that are not frames, grouped so that no frame lies within a group."""
        for is_frame, run in itertools.groupby(self.cells.items(), lambda entry: entry[0] in frames):
            if not is_frame:
                yield dict(run)


class Recording(Closing):
    """One file, plain or gzipped, as a sequence of pairs of frames, each read when it is asked for.

    A file that is still being written, or whose writer was killed, gives the pairs that are whole. One that ends inside
    an HDU does too, and `is_cut_short`. Any other fault is an InputError. `Sensor(path)` takes up its config."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        with self._errors_with_path():
            if not _MARK.match(hdus.first_block(path)):
                raise InputError("not a recording of phasedivd's")
            self._file = hdus.FitsFile(path)
            try:
                self._scan_hdus()
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def _errors_with_path(self) -> Iterator[None]:
        from astropy.io.fits import VerifyError

        try:
            yield
        except (InputError, VerifyError, UnicodeError) as error:
            raise InputError(f"{self.path}: {error}") from None

    def _take_primary(self, header: Any) -> None:
        if (version := header.get("PDVERS")) not in FORMAT_VERSIONS:
            raise InputError(f"a recording in format {version}; this version reads formats 1 and 2")
        mode_count = whole_number(header, "NMODES", maximum=names.MAX_MODE - names.FIRST_MODE + 1)
        if header.get("FIRSTMOD") != names.FIRST_MODE or not mode_count:
            raise InputError(f"FIRSTMOD must be {names.FIRST_MODE}, and NMODES 1 or more")
        self.header: Any = header  # astropy's
        self.modes = range(names.FIRST_MODE, names.FIRST_MODE + mode_count)
        self.basis = str(header.get("BASIS", "noll"))
        self.backend = str(header.get("BACKEND", ""))
        self.cause = str(header.get("CAUSE", ""))
        self.config_generation = whole_number(header, "CONFGEN", 0)
        try:
            self.run_id = int(str(header.get("RUNID", 0)), 16)
            self.wavelength_nm = float(header.get("WAVELNTH", 0))
        except (TypeError, ValueError):
            raise InputError("RUNID or WAVELNTH is not a number") from None
        self.channel_count = whole_number(header, "NCHANNEL", 2, names.MAX_CHANNELS)
        if not self.channel_count:
            raise InputError("NCHANNEL must be 1 or more")
        self._frames = columns.frame_names(self.channel_count)
        output_count = whole_number(header, "NOUTPUTS", 0, _MAX_OUTPUTS)
        has_history = whole_number(header, "NHISTORY", 0, names.MAX_CHANNELS) > 0
        self._columns = columns.result_columns(mode_count, output_count, self.channel_count, has_history)

    def _find_table(self, hdu: hdus.Hdu) -> _Table:
        cells = columns.find_cells(hdu.header, self._columns, self._frames)
        row_bytes = hdu.header["NAXIS1"]
        row_count = min(whole_number(hdu.header, "NAXIS2"), hdu.present_bytes // row_bytes)
        return _Table(hdu, row_bytes, row_count, cells)

    def _scan_hdus(self) -> None:
        found = self._file.hdus()
        if not (primary := next(found, None)):
            raise InputError("it is truncated")
        self._take_primary(primary.header)
        self._file.verify(primary)
        self._verified: set[int] = set()  # the tables that have been, by their place
        self._tables: list[_Table] = []
        self._images: list[hdus.Hdu] = []
        config = None
        for hdu in found:
            if hdu.name == "PAIRS":
                self._tables.append(self._find_table(hdu))
            elif hdu.name in ("FILE", "REFERENCE"):
                self._images.append(hdu)
            elif hdu.name == "CONFIG":
                if hdu.data_bytes > _MAX_CONFIG_BYTES:
                    raise InputError(f"a CONFIG of {hdu.data_bytes} bytes; the limit is {_MAX_CONFIG_BYTES}")
                config = self._file.read(hdu.data_at, hdu.data_bytes)
                self._file.verify(hdu)
        if config is None:
            raise InputError("it has no CONFIG; the file is truncated or damaged")
        self.config_text = config.decode(errors="replace")
        self.is_cut_short = self._file.is_cut_short
        self._starts = [0, *itertools.accumulate(table.row_count for table in self._tables)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[tuple[Pixels, ...]]:
        return (self[index] for index in range(len(self)))

    def _read(self, table: _Table, rows: range, cells: dict[str, columns.Cell]) -> dict[str, NDArray[Any]]:
        """Of each row, only the bytes from the first of these cells to the last."""
        if (data_at := table.hdu.data_at) not in self._verified:
            self._file.verify(table.hdu)
            self._verified.add(data_at)
        start = min(cell.start for cell in cells.values())
        size = max(cell.start + cell.size for cell in cells.values()) - start
        data = b"".join(self._file.read(data_at + row * table.row_bytes + start, size) for row in rows)
        stored = np.frombuffer(data, np.uint8).reshape(len(rows), size)
        return {name: cell.values(stored[:, cell.start - start :][:, : cell.size]) for name, cell in cells.items()}

    def __getitem__(self, index: int) -> tuple[Pixels, ...]:
        """Each channel's frame, as the sensor was given them."""
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"pair {index} of a recording that has {len(self)}")
        index = operator.index(index) % len(self)
        number = bisect.bisect_right(self._starts, index) - 1
        table, row = self._tables[number], index - self._starts[number]
        wanted = {name: table.cells[name] for name in ("sequence", *self._frames)}
        with self._errors_with_path():
            values = self._read(table, range(row, row + 1), wanted)
            if values["sequence"][0] == 0:
                raise InputError(f"pair {index} is blank, as after a loss of power")
        return tuple(values[name][0] for name in self._frames)

    @functools.cached_property
    def results(self) -> Any:
        """An astropy Table with a row for each pair, and the format's columns but the frames, named in lower case."""
        from astropy.table import Table

        rows = np.zeros(len(self), self._columns)
        with self._errors_with_path():
            for table, start in zip(self._tables, self._starts, strict=False):
                for run in table.runs(self._frames):
                    for name, values in self._read(table, range(table.row_count), run).items():
                        rows[name][start : start + table.row_count] = values
        return Table(rows, copy=False)

    def _image(self, hdu: hdus.Hdu) -> Floats:
        with self._errors_with_path():
            shape = hdus.shape_of(hdu.header)
            is_whole = hdu.present_bytes == hdu.data_bytes and not hdu.header.get("PCOUNT")
            if hdu.header["BITPIX"] != -32 or not 1 <= len(shape) <= 3 or not all(shape) or not is_whole:
                raise InputError(f"a {hdu.name} that is truncated, or not a float32 image")
            self._file.verify(hdu)
            return np.frombuffer(self._file.read(hdu.data_at, hdu.data_bytes), ">f4").astype(np.float32).reshape(shape)

    @functools.cached_property
    def files(self) -> dict[str, Floats]:
        """The values of the FITS files that the config names, by its key, such as "channels[0].dark_file"."""
        return {str(hdu.header.get("KEY")): self._image(hdu) for hdu in self._images if hdu.name == "FILE"}

    @functools.cached_property
    def reference_nm(self) -> Floats | None:
        """The measured reference, if there was one."""
        return next((self._image(hdu) for hdu in self._images if hdu.name == "REFERENCE"), None)
