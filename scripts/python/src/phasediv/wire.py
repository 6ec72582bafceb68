"""The parts that all messages share: the preamble, planes and blocks. See docs/protocol.md."""

import struct
from typing import Any

import numpy as np

MAGIC = b"PDIV"
VERSION = 1
FRAMES, COEFFICIENTS, IMAGE, HEARTBEAT = 1, 2, 3, 4
MIRROR_CHANGE, REGISTRATION, PROVISIONAL, BASIS_FILE, OUTPUT, SHARPNESS, MOTION, CALIBRATION, AGE = range(1, 10)
CHANNELS, DITHER = 10, 11

PREAMBLE = struct.Struct("<4sHHII")
BLOCK_HEADER = struct.Struct("<II")
MODES_PREFIX = struct.Struct("<HHH2x")
BLOCK_ALIGNMENT = 8
PLANE_ALIGNMENT = 64
MAX_PLANE_PX = 16384
PIXEL_TYPES: dict[int, np.dtype[Any]] = {1: np.dtype("u1"), 2: np.dtype("<u2"), 3: np.dtype("<f4")}


def padded(size: int, alignment: int) -> int:
    return size + -size % alignment


def topic(message_type: int) -> bytes:
    return MAGIC + struct.pack("<H", message_type)
