"""From arrays to a frame message, for a camera and for the solver in this process."""

import struct
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import names, wire
from .errors import InputError
from .messages import Exposure, Pixels

_HEADER = struct.Struct("<4sHHIIQBBBB??2xqIIQ8x")
_CHANNEL = struct.Struct("<QqqII")
_PIXEL_CODES = {dtype: code for code, dtype in wire.PIXEL_TYPES.items()}
_FLOAT32 = np.finfo(np.float32)
MAX_MIRROR_CHANGE_NM = 1e6


@dataclass(frozen=True)
class Notes:
    """What a sender says about its frames."""

    first_channel: int = 0
    tag: int = 0
    exposures: Sequence[Exposure] | None = None
    exposure_clock: str = "unknown"
    settling: bool = False
    replayed: bool = False
    motion_epoch: int = 0
    coadded: int = 1
    mirror_change_nm: NDArray[np.float64] | None = None  # as from change_by_mode
    basis: str = "noll"
    sender_id: int = 0


def change_by_mode(change_nm: ArrayLike, first_mode: int) -> NDArray[np.float64]:
    """A checked mirror change, with an entry for each mode from 1."""
    values = np.asarray(change_nm)
    if values.ndim != 1 or values.dtype.kind not in "iuf":
        raise InputError(f"a mirror change of shape {values.shape} and type {values.dtype}; expected a list of numbers")
    last_mode = first_mode + len(values) - 1
    if first_mode < 1 or last_mode > names.MAX_MODE:
        raise InputError(f"a mirror change in modes {first_mode} to {last_mode}; expected 1 to {names.MAX_MODE}")
    by_mode = np.zeros(names.MAX_MODE)
    by_mode[first_mode - 1 : last_mode] = values
    if not (np.abs(by_mode) <= MAX_MIRROR_CHANGE_NM).all():
        raise InputError(f"a mirror change must be finite, and within {MAX_MIRROR_CHANGE_NM:g} nm in each mode")
    return by_mode


def _as_float32(frame: Pixels, channel: int) -> Pixels:
    """Rounds to 24 bits, far below any camera's noise, but refuses to turn values into infinities or zeros."""
    if frame.dtype.kind == "f" and frame.dtype.itemsize > 4:
        peak = np.abs(frame).max(initial=0, where=np.isfinite(frame))
        if peak > _FLOAT32.max or 0 < peak < _FLOAT32.tiny / _FLOAT32.eps:
            raise InputError(f"channel {channel} peaks at {peak:g}, beyond the range of float32; scale it to counts")
    return frame.astype("<f4")


def plane_of(frame: ArrayLike, channel: int) -> Pixels:
    plane = np.asarray(frame)
    if plane.dtype.kind not in "iuf":
        raise InputError(f"channel {channel} has pixels of type {plane.dtype}; expected integers or floats")
    if plane.ndim != 2 or not all(1 <= side <= wire.MAX_PLANE_PX for side in plane.shape):
        raise InputError(
            f"channel {channel} has the shape {plane.shape}; expected rows and columns, 1 to {wire.MAX_PLANE_PX} each"
        )
    mask = np.ma.getmask(frame)  # also of astropy's CCDData and Masked, which are no MaskedArray
    if mask is not None and np.any(mask):  # the sensor takes a NaN for a bad pixel
        plane = np.where(mask, np.float32("nan"), plane)
    return plane if plane.dtype.newbyteorder("<") in _PIXEL_CODES else _as_float32(plane, channel)


def unstacked(frames: Sequence[ArrayLike]) -> Sequence[ArrayLike]:
    """A frame for each channel, from those or from one array of [channel, row, column]."""
    if len(frames) == 1 and np.ndim(frames[0]) == 3:
        frames = list(cast("Iterable[ArrayLike]", frames[0]))
    if not 1 <= len(frames) <= names.MAX_CHANNELS:
        raise InputError(f"{len(frames)} frames; expected one for each channel, 1 to {names.MAX_CHANNELS}")
    return frames


def _mirror_block(notes: Notes) -> bytes:
    change_nm = notes.mirror_change_nm
    if change_nm is None or not change_nm.any():
        return b""
    values = np.trim_zeros(change_nm, "b").astype("<f4")
    payload = wire.MODES_PREFIX.pack(names.number_of(names.BASES, notes.basis, "basis"), 1, len(values))
    payload += values.tobytes()
    block = wire.BLOCK_HEADER.pack(wire.MIRROR_CHANGE, len(payload)) + payload
    return block.ljust(wire.padded(len(block), wire.BLOCK_ALIGNMENT), b"\0")


def encode(frames: Sequence[ArrayLike], notes: Notes) -> bytearray:
    """uint8, uint16 and float32 go as they are, whatever their layout and byte order; any other type as float32."""
    sent_ns = time.monotonic_ns()
    planes = [plane_of(frame, channel) for channel, frame in enumerate(frames, notes.first_channel)]
    exposures = [Exposure()] * len(planes) if notes.exposures is None else notes.exposures
    if len(exposures) != len(planes):
        raise ValueError(f"{len(exposures)} exposures for {len(planes)} frames; expected one each")
    if notes.coadded < 1:
        raise ValueError(f"coadded is {notes.coadded}; expected 1 or more")
    dtype = np.result_type(*(plane.dtype for plane in planes)).newbyteorder("<")  # the wider one holds both
    sizes = [wire.padded(plane.size * dtype.itemsize, wire.PLANE_ALIGNMENT) for plane in planes]
    block = _mirror_block(notes)
    header_bytes = wire.padded(_HEADER.size + len(planes) * _CHANNEL.size, wire.PLANE_ALIGNMENT)
    message = bytearray(header_bytes + sum(sizes) + len(block))
    clock = names.number_of(names.CLOCKS, notes.exposure_clock, "exposure_clock")
    try:
        preamble = wire.MAGIC, wire.FRAMES, wire.VERSION, header_bytes, len(message)
        layout = len(planes), notes.first_channel, _PIXEL_CODES[dtype]
        remarks = clock, notes.settling, notes.replayed, sent_ns, notes.motion_epoch, notes.coadded, notes.sender_id
        _HEADER.pack_into(message, 0, *preamble, notes.tag, *layout, *remarks)
        for index, (plane, exposure) in enumerate(zip(planes, exposures, strict=True)):
            times = exposure.counter, exposure.start_ns, exposure.duration_ns
            _CHANNEL.pack_into(message, _HEADER.size + index * _CHANNEL.size, *times, plane.shape[1], plane.shape[0])
    except struct.error as error:
        raise ValueError(f"the tag, `coadded` or an exposure is not a whole number in its range: {error}") from None
    at = header_bytes
    for plane, size in zip(planes, sizes, strict=True):
        np.ndarray(plane.shape, dtype, message, at)[...] = plane
        at += size
    message[at:] = block
    return message
