"""ImageStreamIO streams for the tests, written from the format so that they share nothing with the product."""

import ctypes
import math
import mmap
import struct
import sys
import time
from pathlib import Path

CODES = {"B": 1, "b": 2, "H": 3, "h": 4, "I": 5, "i": 6, "Q": 7, "q": 8, "f": 9, "d": 10}
SEMAPHORES, SEMAPHORE_BYTES, HEADER_BYTES, DAO_HEADER_BYTES = 10, 32, 384, 4496
LIBC = ctypes.CDLL(None)


def tai_ns() -> int:
    return time.clock_gettime_ns(time.CLOCK_TAI)


def empty(shape: tuple[int, ...], code: str, ring: bool = False, header_bytes: int = HEADER_BYTES) -> bytearray:
    """`shape` has x first."""
    pixel_bytes = math.prod(shape) * struct.calcsize(code)
    rest = (SEMAPHORES + 1) * SEMAPHORE_BYTES + 16 * SEMAPHORES + (40 * shape[2] if ring else 0)
    raw = bytearray(header_bytes + pixel_bytes + -pixel_bytes % 8 + rest)
    raw[:4], raw[32:36] = b"2.00", b"test"
    sides = (*shape, 0, 0)[:3]
    struct.pack_into("<B3x3IQB7xQ", raw, 112, len(shape), *sides, math.prod(shape), CODES[code], 0x20001 * ring)
    struct.pack_into("<qq", raw, 152, *divmod(tai_ns(), 10**9))
    struct.pack_into("<b", raw, 240, -1)
    struct.pack_into("<H", raw, 258, SEMAPHORES)
    struct.pack_into("<Q", raw, 312, pixel_bytes)
    return raw


class Stream:
    def __init__(self, path: Path, header_bytes: int = HEADER_BYTES):
        with path.open("r+b") as file:
            self.map = mmap.mmap(file.fileno(), 0)
        axes, *sides = struct.unpack_from("<B3x3I", self.map, 112)
        self.width, self.height, self.slices = (*sides[:axes], 1, 1)[:3]
        self.code = next(code for code, number in CODES.items() if number == self.map[136])
        self.pixels = header_bytes
        self.semaphores = header_bytes + -(-self.get("Q", 312) // 8) * 8 + 128 * self.get("H", 290)

    @classmethod
    def create(cls, path: Path, shape: tuple[int, ...], code: str, **options) -> "Stream":
        draft = path.with_name("draft")
        draft.write_bytes(empty(shape, code, **options))
        stream = cls(draft, options.get("header_bytes", HEADER_BYTES))
        for index in range(SEMAPHORES + 1):
            LIBC.sem_init(stream.semaphore(index), 1, 0)
        draft.rename(path)
        return stream

    def get(self, code: str, offset: int):
        return struct.unpack_from("<" + code, self.map, offset)[0]

    def semaphore(self, index: int):
        return ctypes.byref(ctypes.c_char.from_buffer(self.map, self.semaphores + index * SEMAPHORE_BYTES))

    def posts(self, index: int = 0) -> int:
        value = ctypes.c_int()
        LIBC.sem_getvalue(self.semaphore(index), ctypes.byref(value))
        return value.value

    @property
    def count(self) -> int:
        return self.get("Q", 264)

    @property
    def readers(self) -> set[int]:
        at = self.semaphores + (SEMAPHORES + 1) * SEMAPHORE_BYTES
        return set(struct.unpack_from(f"<{SEMAPHORES}i", self.map, at))

    def read(self) -> list:
        while True:
            count, was_writing = self.count, self.map[288]
            values = struct.unpack_from(f"<{self.width * self.height}{self.code}", self.map, self.pixels)
            if not was_writing and not self.map[288] and self.count == count:
                return list(values)

    def begin(self, values: list, index: int = 0) -> None:
        self.map[288] = 1
        at = self.pixels + index * self.width * self.height * struct.calcsize(self.code)
        struct.pack_into(f"<{len(values)}{self.code}", self.map, at, *values)

    def end(self, index: int = 0, time_ns: int | None = None) -> None:
        struct.pack_into("<4q", self.map, 184, *2 * divmod(tai_ns() if time_ns is None else time_ns, 10**9))
        struct.pack_into("<QQ", self.map, 264, self.count + 1, index)
        self.map[288] = 0
        for semaphore in range(SEMAPHORES):
            if self.posts(semaphore) < 10:
                LIBC.sem_post(self.semaphore(semaphore))

    def write(self, values: list, index: int = 0, time_ns: int | None = None) -> None:
        self.begin(values, index)
        self.end(index, time_ns)


if __name__ == "__main__":  # a seed for the fuzzer
    sys.stdout.buffer.write(empty((4, 3, 2), "H", ring=True))
