"""The real-time settings, as the kernel reports them."""

import ctypes
import os
import re
import resource
import subprocess
import sys
import unittest
from pathlib import Path

from daemon_case import PHASEDIVD, DaemonCase

PR_CAPBSET_DROP, CAP_IPC_LOCK, CAP_SYS_NICE, CAP_SYS_RESOURCE = 24, 14, 23, 24
CORES = os.sched_getaffinity(0)
SANITIZED = re.search(rb"__[at]san_init", PHASEDIVD.read_bytes()) is not None  # mlockall then does nothing


def may_raise_priority() -> bool:
    command = [sys.executable, "-c", "import os; os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(7))"]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def give_up_privileges() -> None:
    resource.setrlimit(resource.RLIMIT_RTPRIO, (0, 0))
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (1 << 16, 1 << 16))
    for capability in (CAP_IPC_LOCK, CAP_SYS_NICE, CAP_SYS_RESOURCE):  # fails for a user who has none anyway
        ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, ctypes.c_ulong(capability))


class RealTime(DaemonCase):
    def start_with(self, settings: str, **options) -> None:
        self.simulate("pairs.fits")
        self.configure(f"realtime = {{ {settings} }};")
        self.daemon = self.start_daemon(**options)
        self.assertTrue(self.json_lines("replay", "-c", "sensor.cfg", *self.place, "--json", "pairs.fits")[0]["valid"])

    def by_thread(self, question) -> tuple:
        """The sensing thread's answer, and the list of the others'."""
        tasks = Path(f"/proc/{self.daemon.pid}/task").iterdir()
        answers = [((task / "comm").read_text() == "sensing\n", question(int(task.name))) for task in tasks]
        return next(answer for hot, answer in answers if hot), [answer for hot, answer in answers if not hot]

    @unittest.skipIf(len(CORES) < 2, "there is one core")
    def test_the_sensing_thread_has_its_core_to_itself(self):
        core = max(CORES)
        self.start_with(f'cpu = {core}; wait = "spin";')
        hot, others = self.by_thread(os.sched_getaffinity)
        self.assertEqual(hot, {core})
        self.assertGreaterEqual(len(others), 4)
        self.assertEqual(others, [CORES - {core}] * len(others))

    @unittest.skipUnless(may_raise_priority(), "this user may not use SCHED_FIFO")
    def test_the_sensing_thread_alone_gets_the_priority(self):
        self.start_with("priority = 7;")
        hot, others = self.by_thread(lambda task: (os.sched_getscheduler(task), os.sched_getparam(task).sched_priority))
        self.assertEqual((hot, set(others)), ((os.SCHED_FIFO, 7), {(os.SCHED_OTHER, 0), (os.SCHED_BATCH, 0)}))

    @unittest.skipIf(SANITIZED, "a sanitizer locks nothing")
    def test_memory_is_locked_unless_the_log_says_why_not(self):
        self.start_with("lock_memory = true;")
        locked_kb = int(re.search(r"VmLck:\s*(\d+)", Path(f"/proc/{self.daemon.pid}/status").read_text())[1])
        self.assertEqual(locked_kb > 0, "warning: realtime.lock_memory" not in self.log())

    def test_what_is_not_permitted_is_a_warning(self):
        self.start_with("cpu = 1023; priority = 7; lock_memory = true;", preexec_fn=give_up_privileges)
        for key in ("cpu", "priority", "lock_memory"):
            self.assertIn(f"warning: realtime.{key}", self.log())
