"""The columns of a recording's table, found by name wherever they are."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import wire
from ..errors import InputError
from ..messages import SLOW_PARAMETERS
from .hdus import whole_number

_REQUIRED = "sequence", "valid", "coefficients_nm", "sigma_nm"

# By the code in TFORM and by TZERO, with which FITS makes an integer unsigned.
_TYPES = {
    ("L", 0): "?",
    ("B", 0): "u1",
    ("I", 2**15): "u2",
    ("J", 0): "i4",
    ("J", 2**31): "u4",
    ("K", 0): "i8",
    ("K", 2**63): "u8",
    ("E", 0): "f4",
}
_BITS = dict(zip("LXBIJKAEDCMPQ", (8, 1, 8, 16, 32, 64, 8, 32, 64, 64, 128, 64, 128), strict=True))


def frame_names(channel_count: int) -> list[str]:
    return [f"frame{channel}" for channel in range(channel_count)]


def result_columns(mode_count: int, output_count: int, channel_count: int, has_history: bool) -> np.dtype[np.void]:
    """All but the frames."""
    groups: list[tuple[str, str, tuple[int, ...]]] = [
        ("sequence utc_ns", "i8", ()),
        ("valid", "?", ()),
        ("flags", "u4", ()),
        ("lock", "u1", ()),
        ("coefficients_nm sigma_nm provisional_nm mirror_change_nm", "f4", (mode_count,)),
        ("misfit shift_x_px shift_y_px gain strehl halo_share sharpness tail_rms_nm", "f4", ()),
        ("calibration calibration_sigma", "f4", (len(SLOW_PARAMETERS),)),
        ("calibration_differing", "u4", ()),
        ("has_tip_tilt has_sharpness replayed settling cold new_reference", "?", ()),
        ("iterations waited_us motion_epoch coadded refusal motion_reference output_count", "u4", ()),
        ("cut anchor_age just_skipped motion_status", "i4", ()),
        ("motion_x_px motion_y_px motion_z2_nm motion_z3_nm motion_quality", "f4", ()),
        ("flux_counts", "f4", (channel_count,)),
        ("saturated_px bad_px cosmic_px", "u4", (channel_count,)),
        ("tag skipped dropped", "u8", ()),
        ("receipt_ns publication_ns", "i8", ()),
        ("clock exposure_clock", "u1", ()),
        ("counter", "u8", (channel_count,)),
        ("exposure_start_ns exposure_duration_ns", "i8", (channel_count,)),
        ("dither_nm" if has_history else "", "f4", (mode_count,)),
        ("follows_gap" if has_history else "", "?", ()),
        ("output" if output_count else "", "f4", (output_count,)),
    ]
    return np.dtype([(name, kind, shape) for names, kind, shape in groups for name in names.split()])


@dataclass(frozen=True)
class Cell:
    start: int  # in a row
    dtype: np.dtype[Any]  # of a value, once it is read
    shape: tuple[int, ...]
    size: int

    def values(self, stored: NDArray[np.uint8]) -> NDArray[Any]:
        """From its bytes, as [row, byte]."""
        if self.dtype == bool:
            values: NDArray[Any] = stored == ord("T")
        else:
            values = np.ascontiguousarray(stored).view(self.dtype.newbyteorder(">")).astype(self.dtype)
        if self.dtype.kind == "u" and self.dtype.itemsize > 1:  # adding TZERO turns over the sign bit
            values ^= self.dtype.type(1 << 8 * self.dtype.itemsize - 1)
        return values.reshape(len(stored), *self.shape)


def _frame_shape(name: str, dimensions: object) -> tuple[int, ...]:
    sides = re.fullmatch(r"\( *(\d+) *, *(\d+) *\)", str(dimensions))
    if not sides or not all(1 <= int(side) <= wire.MAX_PLANE_PX for side in sides.groups()):
        raise InputError(f"{name} has the shape {dimensions}; expected (width,height), each 1 to {wire.MAX_PLANE_PX}")
    return int(sides[2]), int(sides[1])


def find_cells(header: Any, known: np.dtype[np.void], frames: list[str]) -> dict[str, Cell]:
    """Those of the frames and the known columns. Each lies inside the row."""
    cells: dict[str, Cell] = {}
    start = 0
    for number in range(1, whole_number(header, "TFIELDS", maximum=999) + 1):
        name = str(header.get(f"TTYPE{number}", "")).lower()
        form = re.match(rf"(\d*)([{''.join(_BITS)}])", str(header.get(f"TFORM{number}")))
        if not form:
            raise InputError(f"column {number} has no usable TFORM")
        count = int(form[1] or 1)
        size = -(-count * _BITS[form[2]] // 8)
        if name in cells:
            raise InputError(f"two columns are named {name.upper()}")
        if name in frames or name in (known.names or ()):
            is_frame = name in frames
            shape = _frame_shape(name.upper(), header.get(f"TDIM{number}")) if is_frame else known[name].shape
            allowed = ("u1", "u2", "f4") if is_frame else (known[name].base,)
            kind = _TYPES.get((form[2], header.get(f"TZERO{number}", 0)))
            is_scaled = header.get(f"TSCAL{number}", 1) != 1
            if not kind or np.dtype(kind) not in allowed or is_scaled or count != np.prod(shape):
                raise InputError(f"the column {name.upper()} has the wrong type, scale or length")
            cells[name] = Cell(start, np.dtype(kind), shape, size)
        start += size
    if missing := [name.upper() for name in (*_REQUIRED, *frames) if name not in cells]:
        raise InputError(f"a table lacks the columns {', '.join(missing)}")
    if start != whole_number(header, "NAXIS1"):
        raise InputError(f"a table's columns take {start} bytes, and its rows have {header['NAXIS1']}")
    return cells
