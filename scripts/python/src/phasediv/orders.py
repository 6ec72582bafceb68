"""Zernike coefficients in OSA/ANSI and Fringe order. Everything else in the package is in Noll's, in nm RMS."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from .errors import InputError

_LAST_RADIAL_ORDER = 30
_FRINGE_GROUPS = 6


def _noll(n: int, m: int) -> int:
    """A negative m is a sine, which has the odd index of its pair."""
    first = n * (n + 1) // 2 + (abs(m) or 1)
    return first if m == 0 or (first % 2 == 0) == (m > 0) else first + 1


def _terms(order: str) -> dict[int, tuple[int, float]]:
    """By index: the mode in Noll's order, and the coefficient for 1 nm RMS of it."""
    every = [(n, m) for n in range(_LAST_RADIAL_ORDER + 1) for m in range(-n, n + 1, 2)]
    match order.lower():
        case "noll":
            return {mode: (mode, 1.0) for mode in range(1, len(every) + 1)}
        case "osa" | "ansi":
            return {index: (_noll(n, m), 1.0) for index, (n, m) in enumerate(every)}
        case "fringe":
            ranked = sorted(every, key=lambda nm: (nm[0] + abs(nm[1]), -abs(nm[1]), nm[1] < 0))
            # The set ends with the next spherical term, out of turn.
            listed = [*ranked[: _FRINGE_GROUPS**2], (2 * _FRINGE_GROUPS, 0)]
            return {j: (_noll(n, m), math.sqrt((2 if m else 1) * (n + 1))) for j, (n, m) in enumerate(listed, 1)}
    raise InputError(f"the order is {order!r}; expected 'noll', 'osa', 'ansi' or 'fringe'")


def to_order(coefficients_nm: Iterable[float], order: str, first_mode: int = 2) -> dict[int, float]:
    """Zernike coefficients, or their error bars, by index in the order. Fringe's are peak values, and its 37 terms
    leave some modes out."""
    given = dict(enumerate(coefficients_nm, first_mode))
    return {index: scale * float(given[mode]) for index, (mode, scale) in _terms(order).items() if mode in given}


def from_order(terms_nm: Mapping[int, float], order: str, last_mode: int) -> NDArray[np.float64]:
    """Terms by index in the order, laid out as a result's coefficients, from Z2 to `last_mode`. Piston is ignored."""
    known, coefficients_nm = _terms(order), np.zeros(last_mode - 1)
    for index, nm in terms_nm.items():
        if index not in known:
            raise InputError(f"{order} order has no term {index}; expected {min(known)} to {max(known)}")
        mode, scale = known[index]
        if mode > last_mode and nm != 0:
            raise InputError(f"term {index} is Noll's Z{mode}, beyond the last mode, {last_mode}; leave it out")
        if 2 <= mode <= last_mode:
            coefficients_nm[mode - 2] = nm / scale
    return coefficients_nm
