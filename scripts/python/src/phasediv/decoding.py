"""From bytes to the daemon's messages, by the compatibility rules of docs/protocol.md. No length is trusted."""

import math
import struct
from typing import Any

import numpy as np

from . import names, wire
from .errors import InputError
from .messages import (
    SLOW_PARAMETERS,
    Calibration,
    Exposure,
    Floats,
    Heartbeat,
    Image,
    Label,
    Message,
    Modes,
    Motion,
    Output,
    Registration,
    Result,
)
from .names import name_of

_STAMP = struct.Struct("<16xQQQqqII??BBIQqqQqq")
_RESULT = struct.Struct("<120xQQdHHHB?fI2f2I16s2I2Iff")
_IMAGE = struct.Struct("<120xIIHBB60x")
_HEARTBEAT = struct.Struct("<16xQqqqIIBBB?fI?3xf4x16s")
_REGISTRATION = struct.Struct("<3f")
_LABEL = struct.Struct("<I60s")
_OUTPUT = struct.Struct("<I?3x64s64s")
_AGE = struct.Struct("<II")
_SHARPNESS = struct.Struct("<f")
_MOTION = struct.Struct("<II5f")
_CHANNEL_COUNT = struct.Struct("<I4x")
_CHANNEL = struct.Struct("<Qqqf3I3f4x")
_CALIBRATION = struct.Struct("<fI14f14f")


def _need(data: bytes, size: int, what: str) -> None:
    if len(data) < size:
        raise InputError(f"{what} needs {size} bytes, and has {len(data)}")


def _unpack(layout: struct.Struct, data: bytes, what: str) -> tuple[Any, ...]:
    _need(data, layout.size, what)
    values = layout.unpack_from(data)
    if not all(math.isfinite(value) for value in values if type(value) is float):
        raise InputError(f"a value of {what} is not finite")
    return values


def _floats(data: bytes, offset: int, count: int, what: str) -> Floats:
    _need(data, offset + 4 * count, what)
    values: Floats = np.frombuffer(data, "<f4", count, offset)
    if not np.isfinite(values).all():
        raise InputError(f"a value of {what} is not finite")
    return values


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")


def _blocks(data: bytes, at: int) -> dict[int, bytes]:
    """The payloads of the known types."""
    payloads = {}
    while at < len(data):
        _need(data, at + wire.BLOCK_HEADER.size, "a message with a further block")
        block_type, size = wire.BLOCK_HEADER.unpack_from(data, at)
        start = at + wire.BLOCK_HEADER.size
        at = wire.padded(start + size, wire.BLOCK_ALIGNMENT)
        _need(data, at, f"a message with a block of {size} bytes")
        if block_type in payloads:
            raise InputError(f"block {block_type} is given twice")
        if wire.REGISTRATION <= block_type <= wire.DITHER:
            payloads[block_type] = data[start : start + size]
    return payloads


def _stamp(header: bytes) -> dict[str, Any]:
    values = _unpack(_STAMP, header, "the header")
    run_id, sequence, tag, receipt_ns, publication_ns, generation, flags, valid, replayed = values[:9]
    clock, exposure_clock, waited_us = values[9:12]
    return {
        "run_id": run_id,
        "sequence": sequence,
        "tag": tag,
        "receipt_ns": receipt_ns,
        "publication_ns": publication_ns,
        "config_generation": generation,
        "flags": names.flag_names(flags),
        "valid": valid,
        "replayed": replayed,
        "clock": name_of(names.CLOCKS, clock, "clock"),
        "exposure_clock": name_of(names.CLOCKS, exposure_clock, "clock"),
        "waited_us": waited_us,
        "exposures": (Exposure(*values[12:15]), Exposure(*values[15:18])),
    }


def _label(payload: bytes) -> Label | None:
    checksum, name = _unpack(_LABEL, payload, "a label")
    return Label(_text(name), checksum) if name[0] else None


def _check_modes(first_mode: int, count: int, what: str) -> None:
    if count and not 1 <= first_mode <= names.MAX_MODE - count + 1:
        raise InputError(f"{what} has {count} modes from {first_mode}; expected modes within 1 to {names.MAX_MODE}")


def _modes(payload: bytes, what: str) -> Modes:
    basis, first_mode, count = _unpack(wire.MODES_PREFIX, payload, what)
    _check_modes(first_mode, count, what)
    values = _floats(payload, wire.MODES_PREFIX.size, count, what)
    return Modes(name_of(names.BASES, basis, "basis"), first_mode, values)


def _dither_nm(payload: bytes | None, first_mode: int, count: int) -> Floats:
    """For the result's own modes."""
    if payload is None:
        return np.frombuffer(bytes(4 * count), "<f4")
    dither = _modes(payload, "the dither")
    if (dither.first_mode, len(dither.nm)) != (first_mode, count):
        raise InputError("the dither is for other modes than the result")
    return dither.nm


def _channels(payload: bytes | None) -> tuple[int, list[tuple[Any, ...]]]:
    """Their number, and a row for each after the second."""
    if payload is None:
        return 2, []
    what = "the list of channels"
    (count,) = _unpack(_CHANNEL_COUNT, payload, what)
    if not 1 <= count <= names.MAX_CHANNELS:
        raise InputError(f"{count} channels; expected 1 to {names.MAX_CHANNELS}")
    starts = [_CHANNEL_COUNT.size + index * _CHANNEL.size for index in range(count - 2)]
    return count, [_unpack(_CHANNEL, payload[start : start + _CHANNEL.size], what) for start in starts]


def _output(payload: bytes) -> Output:
    count, takes_motion, reference, matrix = _unpack(_OUTPUT, payload, "the output")
    return Output(_floats(payload, _OUTPUT.size, count, "the output"), takes_motion, _label(reference), _label(matrix))


def _motion(payload: bytes) -> Motion:
    number, reference, *distances, quality = _unpack(_MOTION, payload, "the image motion")
    status = name_of(names.MOTION_STATUSES, number, "status")
    x_px, y_px, z2_nm, z3_nm = distances if status == "valid" else [None] * 4
    return Motion(status, reference, x_px, y_px, z2_nm, z3_nm, quality)


def _registration(payload: bytes) -> Registration:
    return Registration(*_unpack(_REGISTRATION, payload, "the registration"))


def _sharpness(payload: bytes) -> float:
    return float(_unpack(_SHARPNESS, payload, "the sharpness")[0])


def _tail_and_calibration(payload: bytes) -> tuple[float, Calibration]:
    tail_rms_nm, differing, *numbers = _unpack(_CALIBRATION, payload, "the calibration")
    values, sigmas = numbers[: len(SLOW_PARAMETERS)], numbers[len(SLOW_PARAMETERS) :]
    fitted = {name: index for index, name in enumerate(SLOW_PARAMETERS) if sigmas[index]}
    return tail_rms_nm, Calibration(
        {name: values[index] for name, index in fitted.items()},
        {name: sigmas[index] for name, index in fitted.items()},
        tuple(name for name, index in fitted.items() if differing >> index & 1),
    )


def _result(data: bytes, header: bytes) -> Result:
    values = _unpack(_RESULT, header, "the header")
    skipped, dropped, wavelength_nm, basis, first_mode, count, lock, has_tip_tilt, misfit, iterations = values[:10]
    _check_modes(first_mode, count, "the result")
    body = _floats(data, len(header), 2 * count, "a message with these coefficients")
    blocks = _blocks(data, len(header) + body.nbytes)
    tail_rms_nm, calibration = (
        _tail_and_calibration(blocks[wire.CALIBRATION]) if wire.CALIBRATION in blocks else (None, None)
    )
    readout_us, grace_us = _unpack(_AGE, blocks[wire.AGE], "the age") if wire.AGE in blocks else (0, 0)
    channel_count, rows = _channels(blocks.get(wire.CHANNELS))

    def by_channel(at: int, column: int) -> tuple[Any, ...]:
        return (*values[at : at + 2], *(row[column] for row in rows))[:channel_count]

    stamp = _stamp(header)
    stamp["exposures"] = (*stamp["exposures"], *(Exposure(*row[:3]) for row in rows))[:channel_count]
    return Result(
        **stamp,
        coefficients_nm=body[:count],
        sigma_nm=body[count:],
        first_mode=first_mode,
        basis=name_of(names.BASES, basis, "basis"),
        wavelength_nm=wavelength_nm,
        lock=name_of(names.LOCKS, lock, "lock"),
        has_tip_tilt=has_tip_tilt,
        misfit=misfit,
        iterations=iterations,
        flux_counts=by_channel(10, 3),
        saturated_px=by_channel(12, 4),
        backend=_text(values[14]),
        bad_px=by_channel(15, 5),
        cosmic_px=by_channel(17, 6),
        strehl=values[19],
        halo_share=values[20],
        skipped=skipped,
        dropped=dropped,
        basis_file=_label(blocks[wire.BASIS_FILE]) if wire.BASIS_FILE in blocks else None,
        sharpness=_sharpness(blocks[wire.SHARPNESS]) if wire.SHARPNESS in blocks else None,
        registration=_registration(blocks[wire.REGISTRATION]) if wire.REGISTRATION in blocks else None,
        later_registrations=tuple(Registration(*row[7:]) for row in rows),
        dither_nm=_dither_nm(blocks.get(wire.DITHER), first_mode, count),
        motion=_motion(blocks[wire.MOTION]) if wire.MOTION in blocks else None,
        output=_output(blocks[wire.OUTPUT]) if wire.OUTPUT in blocks else None,
        provisional=_modes(blocks[wire.PROVISIONAL], "the provisional result") if wire.PROVISIONAL in blocks else None,
        tail_rms_nm=tail_rms_nm,
        calibration=calibration,
        readout_us=readout_us,
        grace_us=grace_us,
        encoded=data,
    )


def _image(data: bytes, header: bytes) -> Image:
    width, height, kind, pixel_type, channel_count = _unpack(_IMAGE, header, "the header")
    if pixel_type not in wire.PIXEL_TYPES:
        raise InputError(f"pixel type {pixel_type}; expected 1 (uint8), 2 (uint16) or 3 (float32)")
    if not (1 <= width <= wire.MAX_PLANE_PX and 1 <= height <= wire.MAX_PLANE_PX):
        raise InputError(f"a plane of {width} x {height} pixels; expected sides of 1 to {wire.MAX_PLANE_PX}")
    if len(header) % wire.PLANE_ALIGNMENT:
        raise InputError(f"pixels start at offset {len(header)}; expected a multiple of {wire.PLANE_ALIGNMENT}")
    dtype = wire.PIXEL_TYPES[pixel_type]
    end = wire.padded(len(header) + width * height * dtype.itemsize, wire.PLANE_ALIGNMENT)
    _need(data, end, f"a message with {width} x {height} pixels")
    _blocks(data, end)
    pixels = np.frombuffer(data, dtype, width * height, len(header)).reshape(height, width)
    return Image(
        **_stamp(header), kind=name_of(names.IMAGE_KINDS, kind, "kind"), pixels=pixels, channel_count=channel_count or 2
    )


def _heartbeat(data: bytes, header: bytes) -> Heartbeat:
    values = _unpack(_HEARTBEAT, header, "the header")
    run_id, publication_ns, started_ns, last_receipt_ns, generation, interval_ms, state, lock, clock = values[:9]
    images_wanted, image_rate_hz, count, previews_wanted, preview_rate_hz, backend = values[9:]
    _need(data, len(header) + 8 * count, f"a message with {count} counters")
    _blocks(data, len(header) + 8 * count)
    totals = struct.unpack_from(f"<{count}Q", data, len(header))
    return Heartbeat(
        run_id=run_id,
        publication_ns=publication_ns,
        started_ns=started_ns,
        last_receipt_ns=last_receipt_ns,
        config_generation=generation,
        interval_ms=interval_ms,
        state=name_of(names.STATES, state, "state"),
        lock=name_of(names.LOCKS, lock, "lock"),
        clock=name_of(names.CLOCKS, clock, "clock"),
        images_wanted=images_wanted,
        image_rate_hz=image_rate_hz,
        previews_wanted=previews_wanted,
        preview_rate_hz=preview_rate_hz,
        backend=_text(backend),
        counters={name_of(names.COUNTERS, index, "counter"): total for index, total in enumerate(totals)},
    )


def decode(message: bytes | bytearray | memoryview) -> Message | None:
    """None for a type that a subscriber does not know, and is to skip. Raises InputError if it cannot be read."""
    data = bytes(message)
    magic, message_type, version, header_bytes, message_bytes = _unpack(wire.PREAMBLE, data, "a message")
    if magic != wire.MAGIC:
        raise InputError(f"a message starts with {magic!r}; expected {wire.MAGIC!r}")
    if version != wire.VERSION:
        raise InputError(f"protocol version {version}; expected {wire.VERSION}")
    if message_bytes != len(data):
        raise InputError(f"a message of {len(data)} bytes, where its header states {message_bytes}")
    if header_bytes > len(data) or header_bytes % wire.BLOCK_ALIGNMENT:
        raise InputError(f"a header of {header_bytes} bytes in a message of {len(data)}; expected a multiple of 8")
    header = data[:header_bytes]
    if message_type == wire.COEFFICIENTS:
        return _result(data, header)
    if message_type == wire.IMAGE:
        return _image(data, header)
    return _heartbeat(data, header) if message_type == wire.HEARTBEAT else None
