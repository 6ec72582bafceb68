"""The checksum of the FITS standard's appendix J, for files that are streamed. Astropy would hold an HDU whole."""

import numpy as np

ALL_ONES = 0xFFFFFFFF
BLANK = "0" * 16
_PUNCTUATION = {*range(0x3A, 0x41), *range(0x5B, 0x61)}


def add(total: int, data: bytes, offset: int = 0) -> int:
    """The ones' complement sum with `data`, which lies at `offset` within its HDU."""
    words = np.frombuffer(data + bytes(-len(data) % 4), ">u4")
    total += int(words.sum(dtype=np.uint64)) << 8 * (-offset % 4)
    return (total - 1) % ALL_ONES + 1 if total else 0


def encode(total: int) -> str:
    """The CHECKSUM of an HDU that has this sum while its CHECKSUM is BLANK."""
    columns = []
    for byte in (ALL_ONES - total).to_bytes(4, "big"):
        codes = [ord("0") + byte // 4] * 4
        codes[0] += byte % 4
        for at in (0, 2):
            while _PUNCTUATION & {codes[at], codes[at + 1]}:
                codes[at] += 1
                codes[at + 1] -= 1
        columns.append(codes)
    text = "".join(chr(codes[row]) for row in range(4) for codes in columns)
    return text[-1] + text[:-1]
