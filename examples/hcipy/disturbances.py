"""What the loop has to correct. Each gives the path in nm at a time in seconds, which may only go forward."""

from collections.abc import Callable

import hcipy
import numpy as np
from telescope import DIAMETER_M, NM_PER_RAD, WAVELENGTH_NM, Array, Pupil

Disturbance = Callable[[float], Array]

DRIFT_RAD = 1.1
DRIFT_PERIOD_S = 1.0
POLISH_RAD = 0.05
_POLISH_EXPONENT = -2.5
OUTER_SCALE_M = 25.0
_WIND_DIRECTION_RAD = 0.5  # along neither axis of the grid

# Each tone shakes a mode of its own.
TONES_HZ = {4: 10.0, 5: 20.0, 6: 30.0, 7: 40.0, 8: 55.0, 9: 70.0, 10: 90.0, 11: 120.0, 12: 170.0, 13: 250.0}
TONE_RAD = 0.05


def _polishing_errors(pupil: Pupil, random: np.random.Generator) -> Array:
    """In rad. HCIPy's make_power_law_error would do, but takes no seed."""

    def power(frequencies: hcipy.Grid) -> hcipy.Field:
        radii = frequencies.as_("polar").r
        return hcipy.Field(np.where(radii > 0, radii, np.inf) ** _POLISH_EXPONENT, frequencies)

    errors: Array = np.asarray(hcipy.SpectralNoiseFactoryFFT(power, pupil.grid).make_random(random)())
    return errors * (POLISH_RAD / pupil.rms(errors - pupil.weights @ errors))


def drift(pupil: Pupil, seed: int) -> Disturbance:
    """Z4 to Z21 turn from one random aberration into another and back, over fixed polishing errors of every order."""
    random = np.random.default_rng(seed)
    modes = pupil.zernikes(4, 21)
    orders = np.array([hcipy.noll_to_zernike(mode)[0] for mode in range(4, 22)])
    ends, _ = np.linalg.qr(random.normal(size=(len(orders), 2)) / orders[:, None])  # at right angles: the RMS is steady
    polish_rad = _polishing_errors(pupil, random)

    def path_nm(time_s: float) -> Array:
        angle = 2 * np.pi * time_s / DRIFT_PERIOD_S
        path_rad: Array = DRIFT_RAD * (modes @ (ends @ [np.cos(angle), np.sin(angle)])) + polish_rad
        return NM_PER_RAD * path_rad

    return path_nm


def turbulence(pupil: Pupil, seed: int, d_over_r0: float, wind_m_s: float) -> Disturbance:
    """One frozen von Karman layer in the pupil, which never repeats. r0 is at the sensor's wavelength."""
    wavelength_m = WAVELENGTH_NM * 1e-9
    strength = hcipy.Cn_squared_from_fried_parameter(DIAMETER_M / d_over_r0, wavelength_m)
    velocity = wind_m_s * np.array([np.cos(_WIND_DIRECTION_RAD), np.sin(_WIND_DIRECTION_RAD)])
    layer = hcipy.InfiniteAtmosphericLayer(pupil.grid, strength, OUTER_SCALE_M, velocity, seed=seed)

    def path_nm(time_s: float) -> Array:
        layer.evolve_until(time_s)
        return np.asarray(NM_PER_RAD * layer.phase_for(wavelength_m))

    return path_nm


def with_tones(pupil: Pupil, disturbance: Disturbance) -> Disturbance:
    """Adds tones to measure the loop's response by, since turbulence has too little power at high frequencies."""
    modes = np.hstack([pupil.zernikes(mode, mode) for mode in TONES_HZ]) * TONE_RAD * NM_PER_RAD
    rates = 2 * np.pi * np.array(list(TONES_HZ.values()))
    return lambda time_s: disturbance(time_s) + modes @ np.sin(rates * time_s)


def rising(disturbance: Disturbance, rise_s: float) -> Disturbance:
    """Grows from nothing, so that the loop meets its full strength already locked."""
    return lambda time_s: min(time_s / rise_s, 1) * disturbance(time_s)
