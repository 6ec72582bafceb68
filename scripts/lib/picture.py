"""The demo's before/after picture."""

import array
import sys
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

FITS_CARD_BYTES, FITS_BLOCK_BYTES = 80, 2880
PANEL_PX, GAP_PX, LABEL_PX, TEXT_PX = 512, 12, 42, 22
PAPER, INK = 20, 235


@dataclass
class Plane:
    size: tuple[int, int]
    values: list[float]


def read_plane(path: Path, index: int) -> Plane:
    """A plane of the primary image, as phasediv writes it: 16-bit integers or float32."""
    cards: dict[bytes, bytes] = {}
    with path.open("rb") as file:
        while (card := file.read(FITS_CARD_BYTES)) and card[:8].strip() != b"END":
            cards[card[:8].strip()] = card[10:].split(b"/")[0]
        width, height = int(cards[b"NAXIS1"]), int(cards[b"NAXIS2"])
        stored: array.array[float] = array.array({16: "h", -32: "f"}[int(cards[b"BITPIX"])])
        file.seek(-file.tell() % FITS_BLOCK_BYTES + index * width * height * stored.itemsize, 1)
        stored.fromfile(file, width * height)
    if sys.byteorder == "little":
        stored.byteswap()
    zero = float(cards.get(b"BZERO", b"0"))
    return Plane((width, height), [value + zero for value in stored])


def draw(path: Path, panels: dict[str, Plane], caption: str) -> None:
    """The panels side by side under their labels. All share the last one's grey scale, about their own means."""
    try:
        font = ImageFont.truetype("DejaVuSans.ttf", TEXT_PX)
    except OSError:
        raise OSError("the picture needs the font DejaVu Sans; install fonts-dejavu-core") from None
    sheet = Image.new("L", (len(panels) * (PANEL_PX + GAP_PX) + GAP_PX, PANEL_PX + 2 * LABEL_PX), PAPER)
    pen = ImageDraw.Draw(sheet)

    ranked = sorted(list(panels.values())[-1].values)
    tail = len(ranked) // 500
    black, white, level = ranked[tail], ranked[-1 - tail], sum(ranked) / len(ranked)
    for place, (label, plane) in enumerate(panels.items()):
        floor = black + sum(plane.values) / len(plane.values) - level
        greys = bytes(min(max(round(255 * (value - floor) / (white - black)), 0), 255) for value in plane.values)
        panel = Image.frombytes("L", plane.size, greys).resize((PANEL_PX, PANEL_PX))
        left = GAP_PX + place * (PANEL_PX + GAP_PX)
        sheet.paste(panel, (left, LABEL_PX))
        pen.text((left, LABEL_PX // 2), label, INK, font, anchor="lm")
    pen.text((GAP_PX, sheet.height - LABEL_PX // 2), caption, INK, font, anchor="lm")

    path.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(path, "PNG", optimize=True)
