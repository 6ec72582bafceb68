"""Just enough FITS for the tests, written from the standard so that it shares nothing with the product."""

import math
import struct
from dataclasses import dataclass
from pathlib import Path

BLOCK = 2880
CARD = 80
CODES = {8: "B", 16: "h", 32: "i", 64: "q", -32: "f", -64: "d"}


@dataclass
class Image:
    shape: tuple[int, ...]  # slowest axis first, as in NumPy
    values: list[float]

    def planes(self) -> list["Image"]:
        size = math.prod(self.shape[-2:])
        return [Image(self.shape[-2:], self.values[at : at + size]) for at in range(0, len(self.values), size)]


def stack(planes: list[Image], *leading_axes: int) -> Image:
    return Image((*(leading_axes or (len(planes),)), *planes[0].shape), [v for plane in planes for v in plane.values])


def filled(height: int, width: int, value: float) -> Image:
    return Image((height, width), [value] * (height * width))


def _card(key: str, value: object) -> str:
    if isinstance(value, str):
        return f"{key:8}= '{value:8}'".ljust(CARD)
    return f"{key:8}= {'T' if value is True else value:>20}".ljust(CARD)


def header(keys: dict) -> bytes:
    text = "".join(_card(key, value) for key, value in keys.items()) + "END"
    return (text + " " * (-len(text) % BLOCK)).encode()


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % BLOCK)


def _hdu(first: dict, last: dict, image: Image | None, bitpix: int, keys: dict) -> bytes:
    shape, values = (image.shape, image.values) if image else ((), [])
    axes = {f"NAXIS{n}": length for n, length in enumerate(reversed(shape), 1)}
    stored = [(v - keys.get("BZERO", 0)) / keys.get("BSCALE", 1) for v in values]
    data = struct.pack(f">{len(stored)}{CODES[bitpix]}", *(map(round, stored) if bitpix > 0 else stored))
    return header({**first, "BITPIX": bitpix, "NAXIS": len(shape), **axes, **last, **keys}) + _padded(data)


def primary(image: Image | None = None, bitpix: int = -32, **keys: object) -> bytes:
    """A file is a primary HDU with any number of extensions added to it."""
    return _hdu({"SIMPLE": True}, {"EXTEND": True}, image, bitpix, keys)


def extension(image: Image | None = None, bitpix: int = -32, **keys: object) -> bytes:
    return _hdu({"XTENSION": "IMAGE"}, {"PCOUNT": 0, "GCOUNT": 1}, image, bitpix, keys)


def table(rows: int) -> bytes:
    layout = {"XTENSION": "BINTABLE", "BITPIX": 8, "NAXIS": 2, "NAXIS1": 8, "NAXIS2": rows, "PCOUNT": 0, "GCOUNT": 1}
    return header({**layout, "TFIELDS": 1, "TTYPE1": "TIME", "TFORM1": "D"}) + _padded(bytes(8 * rows))


def read_primary(path: Path) -> tuple[Image, dict[str, str]]:
    """The primary image, scaled, and its header's values as text."""
    raw, keys, at = path.read_bytes(), {}, 0
    while (key := raw[at : at + 8].decode().strip()) != "END":
        if at >= len(raw):
            raise ValueError(f"{path} has no END card")
        keys[key] = raw[at + 10 : at + CARD].decode().split(" /")[0].strip()
        at += CARD
    shape = tuple(int(keys[f"NAXIS{n}"]) for n in range(int(keys["NAXIS"]), 0, -1))
    stored = struct.unpack_from(f">{math.prod(shape)}{CODES[int(keys['BITPIX'])]}", raw, (at // BLOCK + 1) * BLOCK)
    scale, zero = float(keys.get("BSCALE", 1)), float(keys.get("BZERO", 0))
    return Image(shape, [v * scale + zero for v in stored]), keys
