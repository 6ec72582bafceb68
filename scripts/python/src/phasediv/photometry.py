"""What frames tell of their object and their detector, for a caller who has not said."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Plane = NDArray[np.float64]

# The second difference along both axes. It keeps white noise's variance, and little of an image.
_HIGH_PASS = np.outer((1, -2, 1), (1, -2, 1)) / 6
_FULL_WELL_ELECTRONS = 1e5  # stands in for the peak of frames that have no photon noise
_GAIN_LIMITS = 1e-6, 1e6  # of the key
_MAD_TO_SIGMA = 1.4826


def _filtered(plane: Plane, weights: Plane) -> Plane:
    return np.asarray(np.einsum("yxij,ij->yx", sliding_window_view(plane, weights.shape), weights))


def _rim(plane: Plane) -> Plane:
    rim = np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]])
    return np.asarray(rim[np.isfinite(rim)] if np.isfinite(rim).any() else np.zeros(1))


def concentration(frame: Plane, sampling: float) -> float:
    """Of the light that stands out of the noise, the largest share that a square of 16 lambda/D holds.

    That is most of it for a point with a wave or two of aberration, and a sixth for the narrowest usable scene."""
    smooth, noise = _filtered(frame, np.full((3, 3), 1 / 9)), np.abs(_filtered(frame, _HIGH_PASS))
    if not np.isfinite(noise).any():
        return 0
    light = np.abs(smooth - np.median(_rim(smooth)))
    light = np.where(np.isfinite(light) & (light > 4 * _MAD_TO_SIGMA * np.nanmedian(noise) / 3), light, 0)
    squares = light
    for axis, length in enumerate(light.shape):
        squares = sliding_window_view(squares, min(round(16 * sampling), length), axis).sum(axis=-1)
    return float(squares.max() / light.sum()) if light.any() else 0


def electrons_per_count(images: Sequence[Plane], noises: Sequence[Plane]) -> float:
    """By photon transfer: the variance in counts rises with the light by one over the gain.

    `noises` are the frames less their model `images`. Whatever else they hold lowers the gain, and so widens the error
    bars; with no model, give the frames as both."""
    light = np.concatenate([_filtered(image - np.median(_rim(image)), _HIGH_PASS**2).ravel() for image in images])
    power = np.concatenate([_filtered(noise, _HIGH_PASS).ravel() ** 2 for noise in noises])
    known = np.isfinite(light) & np.isfinite(power)
    light, power = np.maximum(light[known], 0), power[known]
    if not light.any():
        return 1
    least_slope = light.max() / _FULL_WELL_ELECTRONS
    floor = max(_MAD_TO_SIGMA**2 * np.median(power[light <= np.median(light)]), least_slope**2)
    slope = max(np.sum(power - floor) / np.sum(light), least_slope)
    for _ in range(10):  # reweighted least squares, in which no pixel counts for more than 4 sigma
        variance = floor + slope * light
        weights = light / variance**2
        excess = np.minimum(power, 16 * variance) - floor
        slope = max(np.sum(weights * excess) / np.sum(weights * light), least_slope)
    return float(np.clip(1 / slope, *_GAIN_LIMITS))
