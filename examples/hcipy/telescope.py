"""The telescope, its deformable mirror and its cameras, all from HCIPy. Nothing here comes from phasediv."""

import hcipy
import numpy as np
from numpy.typing import NDArray
from scipy import fft

Array = NDArray[np.float64]
Frame = NDArray[np.uint16]

# star.cfg and scene.cfg tell the daemon the same.
DIAMETER_M = 1.0
WAVELENGTH_NM = 630.0
SAMPLING = 2
DEFOCUS_WAVES_PV = 2.0
BIAS_COUNTS = 100
READ_NOISE_ELECTRONS = 3.0
STAR_FRAME_PX = 64
SCENE_FRAME_PX = 128

NM_PER_RAD = WAVELENGTH_NM / (2 * np.pi)
FRAME_RATE_HZ = 1000.0
STAR_ELECTRONS = 1e5  # in each channel
SCENE_ELECTRONS = 3e4  # in a pixel; see scenes.py

ACTUATORS_ACROSS = 13  # 11 on the diameter, and a ring outside that shapes the rim
ACTUATOR_PITCH_M = DIAMETER_M / 10
ACTUATOR_COUPLING = 0.2  # an actuator's Gaussian influence function at its neighbour

_PUPIL_PX = 96  # half as many again as the daemon's model has
_MARGIN_PX = 4  # HCIPy's moving screen is interpolated, and is wrong along its edges
_PSF_PX = SAMPLING * _PUPIL_PX  # all the light that these samples can scatter
_STAR_SUBPIXELS = 3
SCENE_PX = SCENE_FRAME_PX + _PSF_PX  # every point that can throw light into the frame


class Pupil:
    """A disc, clear or crossed by four spiders along the axes. A path is in nm, on the whole of `grid`."""

    def __init__(self, wavelength_nm: float = WAVELENGTH_NM, spider_m: float = 0.0) -> None:
        self.wavelength_nm = wavelength_nm
        side_px = _PUPIL_PX + 2 * _MARGIN_PX
        self.grid = hcipy.make_pupil_grid(side_px, DIAMETER_M * side_px / _PUPIL_PX)
        self.outline = hcipy.make_obstructed_circular_aperture(DIAMETER_M, 0, 4 if spider_m else 0, spider_m)
        self.aperture = hcipy.evaluate_supersampled(self.outline, self.grid, 4)
        self.weights: Array = np.asarray(self.aperture / self.aperture.sum())
        self._perfect_on_axis = self.wavefront(np.zeros(self.grid.size)).electric_field.sum()

    def zernikes(self, first_mode: int, last_mode: int) -> Array:
        """[sample, mode], in Noll's order and of unit RMS."""
        basis = hcipy.make_zernike_basis(
            last_mode - first_mode + 1, DIAMETER_M, self.grid, starting_mode=first_mode, radial_cutoff=False
        )
        return np.asarray(basis.transformation_matrix)

    def fitter(self, shapes: Array, damping: float = 0.0) -> Array:
        """The matrix that takes a path to the amounts of `shapes` that are nearest to it over the disc."""
        weighted = shapes.T * self.weights
        normal = weighted @ shapes
        return np.linalg.solve(normal + damping * normal.diagonal().max() * np.eye(len(normal)), weighted)

    def rms(self, path: Array) -> float:
        return float(np.sqrt(self.weights @ path**2))

    def wavefront(self, path_nm: Array) -> hcipy.Wavefront:
        light = hcipy.Wavefront(
            self.aperture * np.exp(2j * np.pi * path_nm / self.wavelength_nm), self.wavelength_nm * 1e-9
        )
        light.total_power = 1
        return light

    def strehl(self, path_nm: Array) -> float:
        """The intensity on the axis over that of a perfect wavefront, with no approximation."""
        return float(abs(self.wavefront(path_nm).electric_field.sum() / self._perfect_on_axis) ** 2)


class Mirror:
    """A square of actuators with Gaussian influence functions. Commands are nm of surface."""

    def __init__(self, pupil: Pupil) -> None:
        pokes = hcipy.make_gaussian_influence_functions(
            pupil.grid, ACTUATORS_ACROSS, ACTUATOR_PITCH_M, crosstalk=ACTUATOR_COUPLING
        )
        self._mirror = hcipy.DeformableMirror(pokes)
        self.actuator_count = len(pokes)

    def path_nm(self, commands_nm: Array) -> Array:
        self._mirror.actuators = commands_nm
        return np.asarray(self._mirror.opd)


def _pixel_grid(pupil: Pupil, side_px: int) -> hcipy.Grid:
    """The axis is at pixel side_px / 2."""
    lambda_d = pupil.wavelength_nm * 1e-9 / DIAMETER_M
    return hcipy.make_focal_grid(SAMPLING, side_px / SAMPLING / 2, spatial_resolution=lambda_d)


class Cameras:
    """A focused and a defocused camera, which look at a star or, if it is given, at `scene` (electrons a pixel)."""

    def __init__(self, pupil: Pupil, scene: Array | None, defocus_waves_pv: float) -> None:
        self._pupil = pupil
        self._side_px = STAR_FRAME_PX if scene is None else SCENE_FRAME_PX
        self._scene_spectrum = None if scene is None else fft.rfft2(scene)
        # A pixel sums a star's light over its area. A scene is given in pixels, so it has that blur already.
        pixels = _pixel_grid(pupil, self._side_px)
        subpixels = _STAR_SUBPIXELS if scene is None else 1
        self._detector = hcipy.NoisyDetector(pixels, read_noise=READ_NOISE_ELECTRONS, subsampling=subpixels)
        psf_grid = self._detector.input_grid if scene is None else _pixel_grid(pupil, _PSF_PX)
        self._propagator = hcipy.FraunhoferPropagator(pupil.grid, psf_grid)
        rho_squared = np.asarray(pupil.grid.as_("polar").r / (DIAMETER_M / 2)) ** 2
        self._defocus_nm = defocus_waves_pv * pupil.wavelength_nm * rho_squared

    def expose(self, path_nm: Array) -> tuple[Frame, Frame]:
        return self.frame(path_nm), self.frame(path_nm + self._defocus_nm)

    def frame(self, path_nm: Array) -> Frame:
        """Of the focused camera."""
        psf = self._propagator(self._pupil.wavefront(path_nm)).power
        self._detector.integrate(psf * STAR_ELECTRONS if self._scene_spectrum is None else self._blurred(psf), 1)
        counts = np.rint(np.asarray(self._detector.read_out())) + BIAS_COUNTS
        frame: Frame = np.clip(counts, 0, 65535).astype(np.uint16).reshape(self._side_px, self._side_px)
        return frame

    def _blurred(self, psf: hcipy.Field) -> hcipy.Field:
        """The part of the convolution that does not wrap round, so that the scene runs off the frame's edges."""
        spectrum = fft.rfft2(np.asarray(psf.shaped), (SCENE_PX, SCENE_PX)) * self._scene_spectrum
        image = fft.irfft2(spectrum)[_PSF_PX:, _PSF_PX:]
        return hcipy.Field(np.maximum(image, 0).ravel(), self._detector.input_grid)
