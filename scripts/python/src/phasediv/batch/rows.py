"""The table's columns, and how a JSON line of `phasediv solve` fills them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..names import FLAGS

Line = dict[str, Any]
Rows = NDArray[np.void]

NO_INTEGER = -(2**63)
_OTHER_FLAG_BIT = 31  # for all of a later program's flags that this package has no bit for
TABLE_FLAGS = FLAGS | {_OTHER_FLAG_BIT: "other"}
_FLAG_BITS = {name: bit for bit, name in FLAGS.items()}


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # as NumPy writes it
    meaning: str
    unit: str = ""
    count: int | None = None  # of a list
    null: int | None = None
    read: Callable[[Line], Any] | None = None  # by default, the member of the same name
    of_recordings: bool = False


def _flag_bits(line: Line) -> int:
    return sum({1 << _FLAG_BITS.get(name, _OTHER_FLAG_BIT) for name in line["flags"]})


def other_flags(lines: Sequence[Line]) -> set[str]:
    return {name for line in lines for name in line["flags"]} - _FLAG_BITS.keys()


def _if_valid(*path: str) -> Callable[[Line], Any]:
    """An invalid result's zeros would pass for a flat wavefront, so they become NaN."""

    def read(line: Line) -> Any:
        value: Any = line if line["valid"] else None
        for member in path:
            value = value and value.get(member)
        return math.nan if value is None else value

    return read


def _motion(member: str) -> Callable[[Line], Any]:
    return lambda line: line["motion"] and line["motion"][member]


def _slow(name: str, meaning: str) -> Column:
    return Column(name, "f4", meaning, read=_if_valid("calibration", "values", name.lower()))


def _recorded(name: str, meaning: str, unit: str = "") -> Column:
    member = name.lower()
    return Column(
        name,
        "i8",
        meaning,
        unit,
        null=NO_INTEGER,
        read=lambda line: int(line.get(member, NO_INTEGER)),
        of_recordings=True,
    )


def result_columns(mode_count: int, channel_count: int) -> list[Column]:
    return [
        Column("PAIR", "i8", "its number in the file, from 0"),
        _recorded("SEQUENCE", "of the daemon's result"),
        _recorded("UTC_NS", "the receipt, in POSIX time", "ns"),
        _recorded("RECEIPT_NS", "the receipt, on the daemon's clock", "ns"),
        _recorded("PUBLICATION_NS", "the publication, on that clock", "ns"),
        Column("TAG", "u8", "the sender's", read=lambda line: int(line.get("tag", 0)), of_recordings=True),
        Column("VALID", "?", "if false, the coefficients are NaN"),
        Column("FLAGS", "u4", "bit n is FLAGn", read=_flag_bits),
        Column("LOCK", "S12", "acquired, tracking, searching or none"),
        Column("HAS_TIP_TILT", "?", "if false, modes 2 and 3 are not measured"),
        Column("COEFFICIENTS_NM", "f4", "RMS, from FIRSTMOD", "nm", mode_count, read=_if_valid("coefficients_nm")),
        Column("SIGMA_NM", "f4", "their error bars", "nm", mode_count, read=_if_valid("sigma_nm")),
        Column("TAIL_RMS_NM", "f4", "beyond the last mode", "nm", read=_if_valid("tail_rms_nm")),
        _slow("DIVERSITY_SCALE", "fitted, over the config's"),
        _slow("SAMPLING", "fitted, in pixels per lambda/D"),
        Column("MISFIT", "f4", "near 1 when only noise is left"),
        Column("ITERATIONS", "i4", "of the fit"),
        Column("STREHL", "f4", "of a point; 0 for a scene", read=_if_valid("strehl")),
        Column("SHARPNESS", "f4", "of channel 0, if it is measured"),
        Column("MOTION_X_PX", "f4", "image motion, if it was found", "pixel", read=_motion("x_px")),
        Column("MOTION_Y_PX", "f4", "image motion, if it was found", "pixel", read=_motion("y_px")),
        Column("SHIFT_X_PX", "f4", "channel 1 against 0", "pixel", read=_if_valid("registration", "shift_x_px")),
        Column("SHIFT_Y_PX", "f4", "channel 1 against 0", "pixel", read=_if_valid("registration", "shift_y_px")),
        Column("GAIN", "f4", "channel 1 against 0", read=_if_valid("registration", "gain")),
        Column("FLUX_COUNTS", "f4", "each channel's sum above the bias", "count", channel_count),
        Column("SATURATED_PX", "i4", "in each channel", "pixel", channel_count),
    ]


def row_type(columns: Sequence[Column]) -> np.dtype[np.void]:
    """Big-endian, so that machines of any kind can share a work folder."""
    return np.dtype([(c.name, f">{c.kind}", (c.count,) if c.count else ()) for c in columns])


def to_rows(lines: Sequence[Line], mode_count: int, channel_count: int) -> Rows:
    columns = result_columns(mode_count, channel_count)
    rows = np.zeros(len(lines), row_type(columns))
    for column in columns:
        member, values = column.name.lower(), rows[column.name]
        for index, line in enumerate(lines):
            values[index] = column.read(line) if column.read else line[member]  # NumPy makes None a NaN
    return rows
