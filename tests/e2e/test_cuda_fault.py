"""A CUDA fault ends the daemon, for a restart, and no result follows it."""

import os
import unittest

import wire
from command_case import PHASEDIV
from daemon_case import BACKEND, PATIENCE_S
from stream_case import StreamCase


@unittest.skipIf(BACKEND == "cpu", "a CUDA fault needs a GPU")
class CudaFault(StreamCase):
    def test_it_is_logged_and_the_daemon_exits_with_a_status_that_systemd_restarts(self):
        self.prepare_pairs()
        trigger = self.folder / "fault"
        preload = {"LD_PRELOAD": str(PHASEDIV.parents[1] / "tests/cuda_fault.so"), "PHASEDIV_FAULT_FILE": str(trigger)}
        daemon = self.start_daemon(env=os.environ | preload)
        self.connect()
        self.assert_right(self.ask(self.message(0)))
        trigger.touch()
        self.wait_until(lambda: not trigger.exists(), "the fault")
        self.camera.send(self.message(1))

        self.assertEqual(daemon.wait(PATIENCE_S), 1, self.log())
        self.assertRegex(self.log(), "error: .*(launch failure|illegal instruction)")
        self.assertEqual(self.heartbeat(lambda beat: beat.state == wire.STOPPING).counters["published"], 1)
        self.start_daemon()
        self.connect()
        self.assert_right(self.ask(self.message(2)))
