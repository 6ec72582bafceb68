"""Draws docs/images/operators.png. After a build, run: /usr/bin/python3 scripts/lib/operator_pictures.py"""

import math
import struct
import subprocess
import tempfile
from pathlib import Path

from picture import FITS_BLOCK_BYTES, FITS_CARD_BYTES, INK, PAPER, read_plane
from PIL import Image, ImageDraw, ImageFont

ROOT = Path(__file__).resolve().parents[2]
SIDE_PX, GAP_PX, LABEL_PX, COLUMNS, GREYS = 192, 6, 22, 5, 32
CONFIG = f"""\
optics = {{ wavelength_nm = 630.0; sampling = 3.0; }};
frame = {{ size = {SIDE_PX}; }};
channels = ( {{ defocus_waves_pv = 0.0; }}, {{ defocus_waves_pv = 1.0; }} );
"""


def phasediv(*arguments: str | Path) -> None:
    subprocess.run([ROOT / "build/bin/phasediv", *arguments], check=True, stdout=subprocess.DEVNULL)


def padded(data: bytes, filler: bytes) -> bytes:
    return data + filler * (-len(data) % FITS_BLOCK_BYTES)


def write_plane(path: Path, values: list[float]) -> None:
    keys = {"SIMPLE": "T", "BITPIX": -32, "NAXIS": 2, "NAXIS1": SIDE_PX, "NAXIS2": SIDE_PX}
    cards = "".join(f"{key:8}= {value:>20}".ljust(FITS_CARD_BYTES) for key, value in keys.items()) + "END"
    path.write_bytes(padded(cards.encode(), b" ") + padded(struct.pack(f">{len(values)}f", *values), b"\0"))


def sunspot(folder: Path, electrons: int) -> list[float]:
    config, frames = folder / "sensor.cfg", folder / "frames.fits"
    config.write_text(CONFIG)
    phasediv("simulate", "-c", config, "--rms=10", f"--electrons={electrons}", "--type=float32", "--overwrite", frames)
    return read_plane(frames, 0).values


def filtered(folder: Path, values: list[float], name: str, *options: str) -> list[float]:
    source, result = folder / "in.fits", folder / "out.fits"
    write_plane(source, values)
    phasediv("filter", name, source, result, "--overwrite", *options)
    if name == "census":  # shown as the number of bits set
        codes = struct.unpack_from(f">{SIDE_PX**2}q", result.read_bytes(), FITS_BLOCK_BYTES)
        return [code.bit_count() for code in codes]
    return read_plane(result, 0).values


def vignetted(values: list[float]) -> list[float]:
    radii = (math.hypot(i % SIDE_PX - SIDE_PX / 4, i // SIDE_PX - SIDE_PX / 4) / SIDE_PX for i in range(len(values)))
    return [value * math.exp(-2.5 * radius**2) for value, radius in zip(values, radii, strict=True)]


def panel(values: list[float]) -> Image.Image:
    ranked = sorted(values)
    black, white = ranked[len(ranked) // 1000], ranked[-1 - len(ranked) // 1000]
    shares = (min(max((value - black) / (white - black), 0), 1) for value in values)
    greys = bytes(round(share * (GREYS - 1)) * 255 // (GREYS - 1) for share in shares)
    return Image.frombytes("L", (SIDE_PX, SIDE_PX), greys)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        bright, faint = sunspot(folder, 50000), sunspot(folder, 60)
        shaded = vignetted(bright)
        panels = {
            "a sunspot": bright,
            "invert": filtered(folder, bright, "invert"),
            "gamma": filtered(folder, bright, "gamma"),
            "sobel": filtered(folder, bright, "sobel"),
            "dwt, 3 levels (log)": [math.log(30 + abs(c)) for c in filtered(folder, bright, "dwt", "--levels=3")],
            "vignetted": shaded,
            "homomorphic of that": filtered(folder, shaded, "homomorphic"),
            "census of that (bits set)": filtered(folder, shaded, "census"),
            "faint": faint,
            "denoise of that": filtered(folder, faint, "denoise"),
        }
    step_x, step_y = SIDE_PX + GAP_PX, SIDE_PX + LABEL_PX + GAP_PX
    sheet = Image.new("L", (COLUMNS * step_x + GAP_PX, math.ceil(len(panels) / COLUMNS) * step_y), PAPER)
    pen, font = ImageDraw.Draw(sheet), ImageFont.truetype("DejaVuSans.ttf", 13)
    for place, (label, values) in enumerate(panels.items()):
        left, top = GAP_PX + place % COLUMNS * step_x, place // COLUMNS * step_y
        pen.text((left, top + 4), label, INK, font)
        sheet.paste(panel(values), (left, top + LABEL_PX))
    sheet.save(ROOT / "docs/images/operators.png", optimize=True)


if __name__ == "__main__":
    main()
