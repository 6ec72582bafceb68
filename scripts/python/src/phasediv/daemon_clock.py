import math

from . import endpoints

_MOST_DRIFT = 1e-3  # twice what NTP will slew


class DaemonClock:
    """Puts the daemon's times on this machine's clock, so that a message which lay in a queue shows its true age.

    Over TCP the clocks may differ. The offset is then the least delay seen, let go as fast as two clocks can drift."""

    def __init__(self, endpoint: str) -> None:
        self._is_shared = not endpoints.is_tcp(endpoint)
        self._run_id: int | None = None
        self._offset_s = 0.0
        self._seen_s = 0.0

    def local_s(self, run_id: int, publication_ns: int, now_s: float) -> float:
        """When a message that is read now was published."""
        if self._is_shared:
            return publication_ns / 1e9
        if not run_id:
            return now_s
        allowed_s = self._offset_s + _MOST_DRIFT * (now_s - self._seen_s) if run_id == self._run_id else math.inf
        self._run_id, self._offset_s, self._seen_s = run_id, min(allowed_s, now_s - publication_ns / 1e9), now_s
        return publication_ns / 1e9 + self._offset_s
