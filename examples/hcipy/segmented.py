"""A segmented telescope and its two cameras, in a passband. Nothing here comes from phasediv."""

import hcipy
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

# segments.cfg tells the sensor the same.
WAVELENGTH_NM = 1650.0
BANDWIDTH_NM = 330.0
SAMPLING = 2.2
DEFOCUS_WAVES_PV = (-1.5, 1.5)
FRAME_PX = 64
BIAS_COUNTS = 100
READ_NOISE_ELECTRONS = 3.0

_RINGS = 2  # round an empty centre: 18 segments
_GAP_SHARE = 0.02  # of the pitch
_PUPIL_PX = 192
_WAVELENGTHS = 11
_SUBPIXELS = 3


def hexagons(rings: int = _RINGS) -> NDArray[np.int16]:
    """The image for `segments_file`: 0 in gaps, and k on segment k. Its width, 1, is that of the circle round them."""
    grid = hcipy.make_pupil_grid(_PUPIL_PX)
    pitch = 1 / np.hypot(2 * rings + 1, 1 / np.sqrt(3))
    _, segments = hcipy.make_hexagonal_segmented_aperture(
        rings, pitch * (1 - _GAP_SHARE), pitch * _GAP_SHARE, starting_ring=1, return_segments=True
    )
    labels = sum(number * np.asarray(segment(grid)) for number, segment in enumerate(segments, 1))
    return np.asarray(labels, np.int16).reshape(_PUPIL_PX, _PUPIL_PX)


class Telescope:
    """It looks at a star that gives each camera `electrons`."""

    def __init__(self, labels: NDArray[np.int16], electrons: float, rng: np.random.Generator) -> None:
        self._labels = labels.ravel()
        self._electrons = electrons
        self._rng = rng
        self._grid = hcipy.make_pupil_grid(len(labels))
        self._rho_squared = np.asarray(2 * self._grid.as_("polar").r) ** 2
        # Angles are in central wavelengths over the diameter, and the axis is at pixel FRAME_PX / 2.
        pixels = hcipy.make_focal_grid(SAMPLING, FRAME_PX / SAMPLING / 2)
        self._propagator = hcipy.FraunhoferPropagator(self._grid, hcipy.make_supersampled_grid(pixels, _SUBPIXELS))
        self._wavelengths = 1 + BANDWIDTH_NM / WAVELENGTH_NM * ((np.arange(_WAVELENGTHS) + 0.5) / _WAVELENGTHS - 0.5)

    def expose(self, pistons_nm: Array) -> list[Array]:
        """The pistons are of optical path, which is twice the surface."""
        path_nm = np.append(0, pistons_nm)[self._labels]
        return [self._frame(path_nm / WAVELENGTH_NM + defocus * self._rho_squared) for defocus in DEFOCUS_WAVES_PV]

    def _frame(self, path_waves: Array) -> Array:
        psf = np.zeros((FRAME_PX * _SUBPIXELS) ** 2)
        for wavelength in self._wavelengths:
            field = hcipy.Field((self._labels > 0) * np.exp(2j * np.pi * path_waves / wavelength), self._grid)
            light = hcipy.Wavefront(field, wavelength)
            light.total_power = self._electrons / len(self._wavelengths)
            psf += np.asarray(self._propagator(light).power)
        electrons = psf.reshape(FRAME_PX, _SUBPIXELS, FRAME_PX, _SUBPIXELS).sum(axis=(1, 3))
        noise = self._rng.normal(0, READ_NOISE_ELECTRONS, electrons.shape)
        return np.asarray(np.rint(self._rng.poisson(electrons) + noise) + BIAS_COUNTS)
