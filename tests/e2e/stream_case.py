"""A base for tests of a daemon under a stream of pairs whose wavefronts are known."""

import math
import os
import re
import threading
import time
from pathlib import Path

import wire
from daemon_case import PHASEDIVD, DaemonCase

PATH_PAIRS = 6
# glibc would keep the holes that old sensors leave, and the longest backlog that a busy machine happened to cause.
RETURNS_MEMORY = os.environ | {"MALLOC_MMAP_THRESHOLD_": "32768"}


def resident_kib(pid: int) -> int:
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


class StreamCase(DaemonCase):
    def prepare_pairs(self) -> None:
        """A closed path. The pair of a tag is that at its remainder, as `replay --loop` has them too."""
        self.pairs, self.truths = self.simulate_pairs(f"--pairs={PATH_PAIRS}", "--rms=50", "--drift=8")
        self.messages = [wire.frames(pair) for pair in self.pairs]

    def message(self, tag: int) -> bytes:
        return wire.with_tag(self.messages[tag % PATH_PAIRS], tag)

    def assert_right(self, result) -> None:
        """Closer to its own pair's truth than to the next pair's, which is 8 nm away."""
        self.assertTrue(result.valid, result.flags)
        truth_nm = self.truths[result.tag % PATH_PAIRS]["coefficients_nm"]
        self.assertLess(math.dist(result.coefficients_nm[2:], truth_nm[2 : result.count]), 4, f"pair {result.tag}")

    def assert_flat(self, resident: list[int], slack_kib: int = 4096) -> None:
        """Compares the least at the end with the least in the first half, since queues come and go."""
        if b"__asan_init" in PHASEDIVD.read_bytes() or b"__tsan_init" in PHASEDIVD.read_bytes():
            return  # a sanitizer holds on to freed memory, and ASan finds leaks by itself
        half = len(resident) // 2
        self.assertLess(min(resident[-half // 2 :]) - min(resident[:half]), slack_kib, resident)

    def stream(self, period_s: float) -> None:
        """Another thread has the camera until `end_stream`."""
        self.sent_count, self.stopping = 0, threading.Event()

        def send():
            start_s = time.monotonic()
            while not self.stopping.wait(start_s + self.sent_count * period_s - time.monotonic()):
                self.camera.send(self.message(self.sent_count))
                self.sent_count += 1

        self.sender = threading.Thread(target=send)
        self.sender.start()
        self.addCleanup(self.sender.join)
        self.addCleanup(self.stopping.set)

    def end_stream(self) -> dict[str, int]:
        """Every pair must end up answered or counted. Returns the daemon's counters."""
        self.stopping.set()
        self.sender.join()

        def settled():
            counters = self.counters = self.ctl("status")["counters"]
            return counters["published"] + counters["skipped"] == counters["received"] == self.sent_count

        self.wait_until(settled, "every pair to be answered or skipped")
        return self.counters
