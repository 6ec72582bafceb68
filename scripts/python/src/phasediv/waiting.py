"""Timeouts. Everywhere they are in seconds: 0 never waits, and None waits for ever."""

import math
import time
from collections.abc import Iterator

# No one wait is longer, so that Python sees to its signals during a call into the library.
_LONGEST_WAIT_MS = 100
_OVERTIME_READS = 2048  # twice the longest queue


class Deadline:
    def __init__(self, timeout_s: float | None) -> None:
        if timeout_s is not None and not timeout_s >= 0:
            raise ValueError(f"the timeout is {timeout_s} s; expected 0 or more, or None for no limit")
        self._end_s = math.inf if timeout_s is None else time.monotonic() + timeout_s
        self._overtime_reads = 0

    @property
    def left_s(self) -> float:
        return max(self._end_s - time.monotonic(), 0.0)

    @property
    def passed(self) -> bool:
        return self.left_s == 0

    def allows_a_read(self) -> bool:
        """What is already waiting may be read after the time is up, but a flood may not hold the caller for ever."""
        self._overtime_reads += self.passed
        return self._overtime_reads <= _OVERTIME_READS

    def next_wait_ms(self, longest_ms: float = _LONGEST_WAIT_MS) -> int:
        return math.ceil(min(1e3 * self.left_s, longest_ms, _LONGEST_WAIT_MS))

    def waits_ms(self) -> Iterator[int]:
        """The last is 0, so that what came while this thread was held up is still found."""
        while wait_ms := self.next_wait_ms():
            yield wait_ms
        yield 0
