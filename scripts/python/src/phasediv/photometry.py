"""What frames tell of their object and their detector, for a caller who has not said."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Plane = NDArray[np.float64]

_HIGHER_ORDERS = 6, 12, 16, 22
_MAX_GAIN_ERROR = 0.3
_MAX_PEAK_ELECTRONS = 1e12  # beyond which float32 is coarser than the noise
_GAIN_LIMITS = 1e-6, 1e6  # of the key
_MAD_TO_SIGMA = 1.4826


def _high_pass(order: int) -> Plane:
    """The taps of a difference. Along both axes it keeps white noise's variance, and little of an image.

    Past the second order they follow Kaiser's window, whose band is narrower than a binomial's of that length."""
    taps = (np.kaiser(order + 1, 0.75 * order) if order > 2 else np.array([1.0, 2, 1])) * (-1) ** np.arange(order + 1)
    return np.asarray(taps / np.linalg.norm(taps))


def _filtered(plane: Plane, taps: Plane) -> Plane:
    for axis in 0, 1:
        plane = sliding_window_view(plane, len(taps), axis) @ taps
    return plane


def _rim(plane: Plane) -> Plane:
    rim = np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]])
    return np.asarray(rim[np.isfinite(rim)] if np.isfinite(rim).any() else np.zeros(1))


def concentration(frame: Plane, sampling: float) -> float:
    """Of the light that stands out of the noise, the largest share that a square of 16 lambda/D holds.

    That is most of it for a point with a wave or two of aberration, and a sixth for the narrowest usable scene."""
    smooth, noise = _filtered(frame, np.full(3, 1 / 3)), np.abs(_filtered(frame, _high_pass(2)))
    if not np.isfinite(noise).any():
        return 0
    light = np.abs(smooth - np.median(_rim(smooth)))
    light = np.where(np.isfinite(light) & (light > 4 * _MAD_TO_SIGMA * np.nanmedian(noise) / 3), light, 0)
    squares = light
    for axis, length in enumerate(light.shape):
        squares = sliding_window_view(squares, min(round(16 * sampling), length), axis).sum(axis=-1)
    return float(squares.max() / light.sum()) if light.any() else 0


def transfer(frames: Sequence[Plane], sampling: float, low: float, high: float) -> float:
    """What the sharpest of these noiseless frames holds of a perfect point's spectrum, in a band.

    Its ends are shares of the cutoff, or of the highest frequency that coarse pixels carry."""
    height, width = frames[0].shape
    frequency = sampling * np.hypot(np.fft.fftfreq(height)[:, np.newaxis], np.fft.fftfreq(width))
    is_in_band = np.abs(frequency / min(sampling / 2, 1) - (low + high) / 2) < (high - low) / 2
    band = frequency[is_in_band]
    perfect = 2 / np.pi * (np.arccos(band) - band * np.sqrt(1 - band**2))
    window = np.sqrt(np.outer(np.hanning(height), np.hanning(width)))
    spectra = [np.abs(np.fft.fft2(np.nan_to_num(frame - np.median(_rim(frame))) * window)) for frame in frames]
    brightest = max(spectrum[0, 0] for spectrum in spectra)
    best = max(np.linalg.norm(one[is_in_band]) / one[0, 0] for one in spectra if one[0, 0] >= brightest / 10)
    return float(best / np.linalg.norm(perfect))


def _photon_transfer(images: Sequence[Plane], noises: Sequence[Plane], order: int) -> tuple[float, float]:
    """The rise of the variance with the light, and its relative error, in the difference of that order."""
    taps = _high_pass(order)
    light = np.concatenate([_filtered(image - np.median(_rim(image)), taps**2).ravel() for image in images])
    power = np.concatenate([_filtered(noise, taps).ravel() ** 2 for noise in noises])
    known = np.isfinite(light) & np.isfinite(power)
    light, power = np.maximum(light[known], 0), power[known]
    if not light.any():
        return 1, np.inf
    least_slope = light.max() / _MAX_PEAK_ELECTRONS
    faint = light <= np.quantile(light, 0.25)
    floor = max(_MAD_TO_SIGMA**2 * np.median(power[faint]), least_slope**2)
    light = np.maximum(light - np.median(light[faint]), 0)  # the floor has that much's photon noise
    if not light.any():
        return 1, np.inf
    slope = max(np.sum(power - floor) / np.sum(light), least_slope)
    for _ in range(10):  # reweighted least squares, in which no pixel counts for more than 4 sigma
        variance = floor + slope * light
        weights = light / variance**2
        excess = np.minimum(power, 16 * variance) - floor
        slope = max(np.sum(weights * excess) / np.sum(weights * light), least_slope)
    pixels_per_sample = np.sum(np.correlate(taps, taps, "full") ** 2) ** 2
    return slope, float(np.sqrt(2 * pixels_per_sample / np.sum((slope * light / (floor + slope * light)) ** 2)))


def electrons_per_count(images: Sequence[Plane], noises: Sequence[Plane]) -> float:
    """By photon transfer: the variance in counts rises with the light by one over the gain.

    `noises` are the frames less their model `images`; with no model, give the frames as both. What the model lacks
    grows with the square of the light, and so outweighs a very bright point's noise. But it ends at the cutoff, so
    higher differences let less of it through. They have fewer samples, so one counts only if it is clearly lower."""
    slope, _ = _photon_transfer(images, noises, 2)
    for order in (order for order in _HIGHER_ORDERS if 2 * order < min(np.min(image.shape) for image in images)):
        other, error = _photon_transfer(images, [np.nan_to_num(noise) for noise in noises], order)
        if error < _MAX_GAIN_ERROR and other * math.exp(3 * error) < slope:
            slope = other
    return float(np.clip(1 / slope, *_GAIN_LIMITS))
