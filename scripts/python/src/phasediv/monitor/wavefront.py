"""The map of a wavefront, from its Zernike coefficients or those of a mirror."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..messages import Result
from .pictures import Picture, SteadyScale, encode

SIDE_PX = 192
FIRST_SHAPE_MODE = 4  # tip and tilt would drown the rest, and a scene has none

# From the most negative path to the most positive. Zero is dark, for a dark room; blue and orange part for every eye.
COLOURS = ((190, 228, 255), (58, 134, 214), (26, 29, 36), (208, 104, 40), (255, 222, 160))

Grid = NDArray[np.float64]


def _zernike(noll: int, radius: Grid, angle: Grid) -> Grid:
    """Unit RMS over the full disc (Noll 1976). Even indices take the cosine."""
    n = (math.isqrt(8 * noll - 7) - 1) // 2
    place = noll - n * (n + 1) // 2  # from 1, within the radial order
    m = n % 2 + 2 * ((place - n % 2) // 2)
    radial = np.zeros_like(radius)
    for k in range((n - m) // 2 + 1):
        radial += (-1) ** k * math.comb(n - k, k) * math.comb(n - 2 * k, (n - m) // 2 - k) * radius ** (n - 2 * k)
    if m == 0:
        return math.sqrt(n + 1) * radial
    return np.asarray(math.sqrt(2 * n + 2) * radial * (np.sin if noll % 2 else np.cos)(m * angle))


@functools.lru_cache(maxsize=1)
def _basis(modes: range, obscuration: float) -> tuple[NDArray[np.bool_], NDArray[np.float32]]:
    """The pupil as [row, column], and [mode, sample] within it."""
    y, x = (np.indices((SIDE_PX, SIDE_PX)) + 0.5) * 2 / SIDE_PX - 1
    radius, angle = np.hypot(x, y), np.arctan2(y, x)
    pupil = (radius <= 1) & (radius >= obscuration)
    planes = [_zernike(mode, radius[pupil], angle[pupil]) * (mode >= FIRST_SHAPE_MODE) for mode in modes]
    return pupil, np.array(planes, np.float32)


def path_nm(modes: range, coefficients_nm: NDArray[np.float32], obscuration: float) -> Grid:
    """As [row, column], and NaN outside the pupil."""
    pupil, planes = _basis(modes, obscuration)
    path = np.full(pupil.shape, np.nan)
    path[pupil] = np.einsum("m,ms->s", coefficients_nm, planes)  # not BLAS, whose threads spin beside the daemon
    return path


def mirror_path(coefficients: NDArray[np.float32], mirror: dict[str, Any]) -> Grid:
    """Likewise from the coefficients of modes 4 and up, and the `mirror` of a status. Actuators show their commands."""
    modes = np.repeat(mirror["map"][::2], mirror["map"][1::2]).reshape(mirror["map_px"], -1)
    nearest = np.arange(SIDE_PX) * len(modes) // SIDE_PX
    cells = modes[np.ix_(nearest, nearest)] - FIRST_SHAPE_MODE
    pupil = (cells >= 0) & (cells < len(coefficients))
    cell, count = cells[pupil], mirror["segments"]
    y, x = ((np.indices(pupil.shape) + 0.5) * 2 / SIDE_PX - 1)[:, pupil]
    inside = coefficients[cell].astype(float)
    if mirror["segment_tilts"]:
        areas = np.bincount(cell)[cell]
        for first, place in ((count, x), (2 * count, y)):
            offset = place - np.bincount(cell, place)[cell] / areas
            inside += coefficients[first + cell] * offset / np.sqrt(np.bincount(cell, offset**2)[cell] / areas)
    if count:
        zernikes = coefficients[count * (3 if mirror["segment_tilts"] else 1) :]
        for noll, nm in enumerate(zernikes, FIRST_SHAPE_MODE):
            inside += nm * _zernike(noll, np.hypot(x, y), np.arctan2(y, x))
    path = np.full(pupil.shape, np.nan)
    path[pupil] = inside
    return path


def fitted_nm(result: Result) -> NDArray[np.float32]:
    return result.provisional.nm if result.provisional else result.coefficients_nm


def least_limit(result: Result) -> float:
    """Of a scale. A nanometre is nothing, but commands come in any unit."""
    return 1e-15 if result.basis == "commands" else 1


def has_fit(result: Result) -> bool:
    """An invalid result's zeros are none."""
    return result.valid or bool(result.provisional and len(result.provisional.nm) == len(result.modes))


class Mapper:
    def __init__(self) -> None:
        self._scale = SteadyScale()

    def draw(self, result: Result, config: dict[str, Any]) -> Picture:
        """Of a result that is valid or has a provisional state, in Noll's basis or that of the config's `mirror`."""
        obscuration = config["obscuration"]
        if result.basis == "noll":
            path = path_nm(result.modes, fitted_nm(result), obscuration)
        else:
            path = mirror_path(fitted_nm(result)[FIRST_SHAPE_MODE - result.first_mode :], config["mirror"])
        pupil = np.isfinite(path)
        inside = path[pupil]
        limit_nm = self._scale.limit_for(float(np.abs(inside).max()), least_limit(result))
        stops_nm = np.linspace(-limit_nm, limit_nm, len(COLOURS))
        levels = np.zeros((*path.shape, 4), np.uint8)
        tones = [np.interp(inside, stops_nm, tone) for tone in zip(*COLOURS, strict=True)]
        levels[pupil] = np.stack([*tones, np.full(inside.shape, 255)], axis=1).round()
        facts = {"limit_nm": limit_nm, "peak_to_valley_nm": float(np.ptp(inside)), "obscuration": obscuration}
        return Picture(encode(levels), facts | {"colours": COLOURS, "basis": result.basis})
