"""TIFFs laid out as ImageJ 1.x saves them, written from the format so that they share nothing with libtiff.

As a program, it writes seeds for the fuzzer into a folder.
"""

import struct
import sys
import zlib
from array import array
from pathlib import Path

SHORT, LONG, ASCII = 3, 4, 2


def directory(tags: dict[int, tuple[int, int, int]], following_at: int, order: str) -> bytes:
    entries = (
        struct.pack(f"{order}HHI{'H2x' if kind == SHORT else 'I'}", tag, kind, count, value)
        for tag, (kind, count, value) in sorted(tags.items())
    )
    return struct.pack(f"{order}H", len(tags)) + b"".join(entries) + struct.pack(f"{order}I", following_at)


def imagej(
    planes: list[array], width: int, *lines: str, order: str = ">", one_directory: bool = False, photometric: int = 1
) -> bytes:
    """Planes of type B, H or f. The first directory comes first, then the description and all the pixels, and last the
    other directories, which a stack of over 4 GB lacks."""
    height, plane_bytes = len(planes[0]) // width, len(planes[0]) * planes[0].itemsize
    images = [f"images={len(planes)}"] if len(planes) > 1 else []
    description = "".join(f"{line}\n" for line in ["ImageJ=1.54p", *images, *lines]).encode() + b"\0"
    palette = bytes(37 * i % 256 for i in range(3 * 256 * 2)) if photometric == 3 else b""
    tags = {
        254: (LONG, 1, 0),
        256: (LONG, 1, width),
        257: (LONG, 1, height),
        258: (SHORT, 1, 8 * planes[0].itemsize),
        259: (SHORT, 1, 1),
        262: (SHORT, 1, photometric),
        270: (ASCII, 0, 0),
        273: (LONG, 1, 0),
        277: (SHORT, 1, 1),
        278: (SHORT, 1, height),
        279: (LONG, 1, plane_bytes),
        **({320: (LONG, 0, 0)} if palette else {}),
        **({339: (SHORT, 1, 3)} if planes[0].typecode == "f" else {}),
    }
    directory_bytes = len(directory(tags, 0, order))
    tags[270] = (ASCII, len(description), 8 + directory_bytes)
    pixels_at = 8 + directory_bytes + len(description) + len(palette)
    end = pixels_at + len(planes) * plane_bytes
    directories = []
    for index in range(1 if one_directory else len(planes)):
        tags[273] = (LONG, 1, pixels_at + index * plane_bytes)
        is_last = one_directory or index == len(planes) - 1
        packed = directory(tags, 0 if is_last else end + index * directory_bytes, order)
        if palette:
            start = struct.pack(f"{order}HH", 320, LONG) + bytes(8)
            packed = packed.replace(start, struct.pack(f"{order}HHII", 320, SHORT, 768, pixels_at - len(palette)))
        directories.append(packed)
    pixels = b"".join(struct.pack(f"{order}{len(plane)}{plane.typecode}", *plane) for plane in planes)
    start = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 8)
    return start + directories[0] + description + palette + pixels + b"".join(directories[1:])


def deflated_tile() -> bytes:
    tile = zlib.compress(bytes(range(256)) * 2)
    values = {256: 12, 257: 10, 258: 16, 259: 8, 262: 1, 322: 16, 323: 16, 324: 8, 325: len(tile), 339: 2}
    tags = {tag: (SHORT, 1, value) for tag, value in values.items()}
    return b"II" + struct.pack("<HI", 42, 8 + len(tile)) + tile + directory(tags, 0, "<")


if __name__ == "__main__":
    seeds = [
        imagej([array("H", range(12))] * 6, 4, "channels=2", "slices=3", "cf=0", "c0=-32768.0", "c1=1.0"),
        imagej([array("f", range(12))] * 4, 4, "slices=2", "frames=2", one_directory=True),
        imagej([array("B", range(12))], 4, "8bitcolor=false", order="<", photometric=3),
        deflated_tile(),
    ]
    for number, seed in enumerate(seeds):
        (Path(sys.argv[1]) / f"seed-{number}.tif").write_bytes(seed)
