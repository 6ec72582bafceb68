"""The messages, written from docs/protocol.md. It shares nothing with the C code."""

import struct
from types import SimpleNamespace

FRAMES, COEFFICIENTS, IMAGE, HEARTBEAT = 1, 2, 3, 4
NO_FRAMES, RUNNING, BUSY, STOPPING, PAUSED = range(1, 6)
LOCK_NONE, SEARCHING, ACQUIRED, TRACKING = range(4)
UINT8, UINT16, FLOAT32 = 1, 2, 3
PIXEL_CODES = {UINT8: "B", UINT16: "H", FLOAT32: "f"}
MIRROR_CHANGE, REGISTRATION, PROVISIONAL, BASIS_FILE, OUTPUT, SHARPNESS, MOTION, CALIBRATION, AGE = range(1, 10)
RESTORED, PREVIEW, CHANNEL_0, CHANNEL_1, RESIDUAL = range(1, 6)
MOTION_STATUSES = "off valid no_reference refused weak ambiguous out_of_range aberrated".split()
FLAGS = (
    "no_light no_contrast saturated bad_pixels different_scenes misfit_low misfit_high ambiguous uncertain "
    "unconverged late settling channels_swapped not_solved blurred skewed rms_high step_high "
    "miscalibrated turbulent second_source channel_mirrored pupil_shape diversity_sign stale no_diversity"
).split()
COUNTERS = (
    "received published skipped dropped_short dropped_oversize dropped_multipart dropped_version dropped_malformed "
    "dropped_unsupported dropped_frame_size missed invalid late images disconnects previews merged "
    "dropped_unpaired dropped_paused dropped_replayed recorded unrecorded dropped_repeated refused_clients"
).split()

STAMP = [
    (16, "QQQqqII", "run_id sequence tag receipt_ns publication_ns config_generation flags"),
    (64, "??BBI", "valid replayed clock exposure_clock waited_us"),
    (72, "QqqQqq", "counter0 start0_ns duration0_ns counter1 start1_ns duration1_ns"),
]
HEADERS = {
    FRAMES: [
        (16, "QBBBB??", "tag channel_count first_channel pixel_type exposure_clock settling replayed"),
        (32, "qIIQ", "sent_ns motion_epoch coadded sender_id"),
        (64, "QqqII", "counter0 start0_ns duration0_ns width0 height0"),
        (96, "QqqII", "counter1 start1_ns duration1_ns width1 height1"),
    ],
    COEFFICIENTS: [
        *STAMP,
        (120, "QQdHHHB?", "skipped dropped wavelength_nm basis first_mode count lock has_tip_tilt"),
        (152, "fIffII16s", "misfit iterations flux0 flux1 saturated0 saturated1 backend"),
        (192, "IIIIff", "bad0 bad1 cosmic0 cosmic1 strehl halo_share"),
    ],
    IMAGE: [*STAMP, (120, "IIHB", "width height kind pixel_type")],
    HEARTBEAT: [
        (16, "QqqqII", "run_id publication_ns started_ns last_receipt_ns config_generation interval_ms"),
        (56, "BBB?fI", "state lock clock images_wanted image_rate_hz counter_count"),
        (68, "?3xf", "previews_wanted preview_rate_hz"),
        (80, "16s", "backend"),
    ],
}
HEADER_BYTES = {FRAMES: 128, COEFFICIENTS: 216, IMAGE: 192, HEARTBEAT: 96}


def encode(kind: int, body: bytes, version: int = 1, extra_header: int = 0, **fields) -> bytes:
    """Fields that are not given are zero."""
    header = bytearray(HEADER_BYTES[kind] + extra_header)
    struct.pack_into("<4sHHII", header, 0, b"PDIV", kind, version, len(header), len(header) + len(body))
    for offset, codes, names in HEADERS[kind]:
        values = [fields.pop(name, b"" if name == "backend" else 0) for name in names.split()]
        struct.pack_into("<" + codes, header, offset, *values)
    if fields:
        raise TypeError(f"no such fields: {sorted(fields)}")
    return bytes(header) + body


def block(kind: int, payload: bytes) -> bytes:
    return struct.pack("<II", kind, len(payload)) + payload + bytes(-len(payload) % 8)


def mirror_change(first_mode: int, values_nm: list[float], basis: int = 1) -> bytes:
    return block(MIRROR_CHANGE, struct.pack(f"<HHH2x{len(values_nm)}f", basis, first_mode, len(values_nm), *values_nm))


def label(payload: bytes, at: int = 0) -> tuple[str, int]:
    checksum, name = struct.unpack_from("<I60s", payload, at)
    return name.rstrip(b"\0").decode(), checksum


def output(payload: bytes) -> SimpleNamespace:
    count, takes_motion = struct.unpack_from("<I?", payload)
    values = list(struct.unpack_from(f"<{count}f", payload, 136))
    labels = {"reference": label(payload, 8), "matrix": label(payload, 72)}
    return SimpleNamespace(**labels, takes_motion=takes_motion, values=values)


def sharpness(payload: bytes) -> float:
    return struct.unpack_from("<f", payload)[0]


def motion(payload: bytes) -> SimpleNamespace:
    status, *values = struct.unpack_from("<II5f", payload)
    fields = dict(zip("reference x_px y_px z2_nm z3_nm quality".split(), values, strict=True))
    return SimpleNamespace(status=MOTION_STATUSES[status], **fields)


def calibration(payload: bytes) -> SimpleNamespace:
    tail_rms_nm, differing, *numbers = struct.unpack_from("<fI28f", payload)
    return SimpleNamespace(tail_rms_nm=tail_rms_nm, differing=differing, values=numbers[:14], sigmas=numbers[14:])


def frames(planes: list, pixel_type: int = UINT16, blocks: bytes = b"", **fields) -> bytes:
    """Each plane has `shape` (rows, columns) and `values`."""
    body = b""
    for index, plane in enumerate(planes):
        values = plane.values if pixel_type == FLOAT32 else map(int, plane.values)
        body += struct.pack(f"<{len(plane.values)}{PIXEL_CODES[pixel_type]}", *values)
        body += bytes(-len(body) % 64)
        fields = {f"height{index}": plane.shape[0], f"width{index}": plane.shape[1], **fields}
    return encode(FRAMES, body + blocks, **{"channel_count": len(planes), "pixel_type": pixel_type, **fields})


def with_tag(message: bytes, tag: int) -> bytes:
    return message[:16] + struct.pack("<Q", tag) + message[24:]


def decode(raw: bytes) -> SimpleNamespace:
    magic, kind, version, at, length = struct.unpack_from("<4sHHII", raw)
    if (magic, version, length) != (b"PDIV", 1, len(raw)):
        raise ValueError(f"not a message: {raw[:16]!r}")
    message = SimpleNamespace(type=kind, blocks={})
    for offset, codes, names in HEADERS[kind]:
        vars(message).update(zip(names.split(), struct.unpack_from("<" + codes, raw, offset), strict=True))

    def take(count: int, code: str, alignment: int = 1) -> list:
        nonlocal at
        values = struct.unpack_from(f"<{count}{code}", raw, at)
        at += count * struct.calcsize(code)
        at += -at % alignment
        return list(values)

    if kind == FRAMES:
        sizes = [message.width0 * message.height0, message.width1 * message.height1][: message.channel_count]
        message.planes = [take(size, PIXEL_CODES[message.pixel_type], 64) for size in sizes]
    elif kind == COEFFICIENTS:
        message.coefficients_nm, message.sigma_nm = take(message.count, "f"), take(message.count, "f")
    elif kind == IMAGE:
        message.pixels = take(message.width * message.height, PIXEL_CODES[message.pixel_type], 64)
    else:
        message.counters = dict(zip(COUNTERS, take(message.counter_count, "Q"), strict=False))
    while at < length:
        block_type, size = take(2, "I")
        message.blocks[block_type] = bytes(take(size, "B", 8))
    if at != length:
        raise ValueError("the padding runs past the end")
    if hasattr(message, "backend"):
        message.backend = message.backend.rstrip(b"\0").decode("ascii")
    if hasattr(message, "flags"):
        message.flags = {name for bit, name in enumerate(FLAGS) if message.flags >> bit & 1}
    return message
