"""The loop's rejection, measured from a run: the residual's amplitude over the disturbance's, by frequency."""

import numpy as np
from disturbances import TONES_HZ
from scipy import signal
from scoring import settled
from simulation import History
from telescope import FRAME_RATE_HZ, Array

SEGMENT_FRAMES = 200  # resolves 5 Hz


def _modes_nm(history: History) -> tuple[Array, Array]:
    """The disturbance and the residual, as [frame, mode]."""
    return history.series("open_modes_nm")[settled(history)], history.series("modes_nm")[settled(history)]


def at_tones(history: History) -> tuple[Array, Array]:
    """Frequencies and ratios. The window keeps the slow and far stronger part of the disturbance out of the tones."""
    frequencies_hz = np.array(list(TONES_HZ.values()))
    open_nm, residual_nm = (nm[:, np.array(list(TONES_HZ)) - history.first_mode] for nm in _modes_nm(history))
    times_s = np.arange(len(open_nm)) / FRAME_RATE_HZ
    probes = signal.get_window("hann", len(times_s))[:, None] * np.exp(-2j * np.pi * np.outer(times_s, frequencies_hz))
    before, after = (np.abs(np.sum(signal.detrend(nm, axis=0) * probes, axis=0)) for nm in (open_nm, residual_nm))
    return frequencies_hz, after / before


def of_other_modes(history: History) -> tuple[Array, Array]:
    """The same from the power spectra of all the modes above the tones', which counts what the sensor adds."""
    first = max(TONES_HZ) + 1 - history.first_mode
    (frequencies_hz, before), (_, after) = (
        signal.welch(nm[:, first:], FRAME_RATE_HZ, nperseg=SEGMENT_FRAMES, axis=0) for nm in _modes_nm(history)
    )
    return frequencies_hz[1:], np.sqrt(after.sum(axis=1) / before.sum(axis=1))[1:]


def crossing_hz(frequencies_hz: Array, ratios: Array, level: float) -> float | None:
    """Where the ratio first rises through `level`, interpolated between logarithms."""
    rises = np.flatnonzero((ratios[:-1] < level) & (ratios[1:] >= level))
    if not rises.size:
        return None
    around = slice(rises[0], rises[0] + 2)
    return float(np.exp(np.interp(np.log(level), np.log(ratios[around]), np.log(frequencies_hz[around]))))
