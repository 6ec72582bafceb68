"""Arrays as PNG for the page, with row 0 at the bottom as a FITS viewer has it, and the scales of what is drawn."""

import base64
import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from ..messages import Pixels

_MAX_SIDE_PX = 512
_CLIPPED_PERCENT = 0.05  # of a scene at either end, so that a hot pixel does not darken it
# A star's stretch is logarithmic down to the greater of these, and linear below, so that the noise stays dark.
_STAR_KNEE_OF_PEAK = 1 / 300
_STAR_KNEE_SIGMAS = 5
_RESIDUAL_MIN_SIGMAS = 4  # so that plain noise stays grey

_ROUND_STEPS = 1, 1.5, 2, 3, 4, 6, 8, 10
_HEADROOM = 1.1


@dataclass(frozen=True)
class Picture:
    png_base64: str
    facts: dict[str, Any]


def encode(levels: NDArray[np.uint8]) -> str:
    """Of grey or RGBA levels."""
    file = io.BytesIO()
    PIL.Image.fromarray(np.ascontiguousarray(levels[::-1])).save(file, "PNG", compress_level=1)
    return base64.b64encode(file.getvalue()).decode()


def around_peak(pixels: Pixels, side_px: int) -> Pixels:
    """The square that holds a star in its middle, as far as the edges allow."""
    values = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    # The least of four neighbours, so that one hot pixel is not taken for the star.
    darkest = np.minimum.reduce([values[1:, 1:], values[1:, :-1], values[:-1, 1:], values[:-1, :-1]])
    peak = np.unravel_index(darkest.argmax(), darkest.shape)
    top, left = (
        max(min(int(at) + 1 - side_px // 2, size - side_px), 0) for at, size in zip(peak, pixels.shape, strict=True)
    )
    return pixels[top : top + side_px, left : left + side_px]


def _binned(pixels: Pixels) -> NDArray[np.float64]:
    """Means and not samples, between which a star could fall."""
    factor = math.ceil(max(pixels.shape) / _MAX_SIDE_PX)
    down, across = (min(factor, size) for size in pixels.shape)
    rows, columns = pixels.shape[0] // down, pixels.shape[1] // across
    blocks = pixels[: rows * down, : columns * across].reshape(rows, down, columns, across)
    with np.errstate(invalid="ignore"):
        return np.asarray(blocks.mean(axis=(1, 3), dtype=np.float64))


def of_frame(pixels: Pixels, is_point: bool) -> Picture:
    """Pixels that are not numbers are black."""
    values = _binned(pixels)
    is_number = np.isfinite(values)
    numbers = values[is_number] if is_number.any() else np.zeros(1)
    black, white = np.percentile(numbers, (50, 100) if is_point else (_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT))
    fractions = np.clip((np.where(is_number, values, black) - black) / (white - black or 1), 0, 1)
    if is_point:
        sigma = black - np.percentile(numbers, 16)
        knee = max(_STAR_KNEE_OF_PEAK, _STAR_KNEE_SIGMAS * sigma / (white - black or 1))
        fractions = np.arcsinh(fractions / knee) / np.arcsinh(1 / knee)
    facts = {"size_px": pixels.shape[::-1], "counts": [float(black), float(white)], "logarithmic": is_point}
    return Picture(encode(np.rint(255 * fractions).astype(np.uint8)), facts)


def of_residual(pixels: Pixels) -> Picture:
    """Zero is mid grey."""
    values = np.nan_to_num(_binned(pixels), posinf=0, neginf=0)
    limit = max(float(np.percentile(np.abs(values), 100 - _CLIPPED_PERCENT)), _RESIDUAL_MIN_SIGMAS)
    levels = np.rint(127.5 * (1 + np.clip(values / limit, -1, 1))).astype(np.uint8)
    return Picture(encode(levels), {"size_px": pixels.shape[::-1], "limit_sigmas": limit})


class SteadyScale:
    """The end of an axis or a colour bar. It stays as it is while it can, so that a length keeps its meaning."""

    def __init__(self) -> None:
        self._limit = 1.0

    def limit_for(self, peak: float, least: float = 1) -> float:
        """A round number that is no less than the peak, nor than `least`."""
        limit = self._limit
        if not limit / 2 <= peak <= limit:
            wanted = max(_HEADROOM * peak, least)
            decade = 10.0 ** math.floor(math.log10(wanted))
            limit = self._limit = next(
                float(f"{step * decade:.3g}") for step in _ROUND_STEPS if step * decade >= wanted
            )
        return limit
