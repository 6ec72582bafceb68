import math

_ROUND_STEPS = 1, 1.5, 2, 3, 4, 6, 8, 10
_HEADROOM = 1.1


class SteadyScale:
    """The end of an axis or a colour bar. It stays as it is while it can, so that a length keeps its meaning."""

    def __init__(self) -> None:
        self._limit = 1.0

    def limit_for(self, peak: float) -> float:
        """A round number that is no less than the peak, nor than 1."""
        limit = self._limit
        if not limit / 2 <= peak <= limit:
            wanted = max(_HEADROOM * peak, 1)
            decade = 10.0 ** math.floor(math.log10(wanted))
            limit = self._limit = next(step * decade for step in _ROUND_STEPS if step * decade >= wanted)
        return limit
