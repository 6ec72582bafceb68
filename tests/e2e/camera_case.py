"""A base for tests with the testbed's camera, which they reach by its loopback address and never look for."""

import socket
import subprocess
import time
import unittest

from command_case import PHASEDIV, ROOT
from daemon_case import QUICK_HEARTBEAT, DaemonCase

LOOP_CONFIG = (ROOT / "examples/loop.cfg").read_text()
ADDRESS = "127.0.0.1"
needs_aravis = unittest.skipUnless(PHASEDIV.with_name("phasediv-camera").exists(), "built without Aravis")


def take_camera_port(case: unittest.TestCase) -> None:
    """There is one port for all tests, here and in tests/unit/test_camera_device.c, so they take turns."""
    turn = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    case.addCleanup(turn.close)
    deadline = time.monotonic() + 600
    while True:
        try:
            turn.bind("\0phasediv-test-camera".ljust(108, "\0"))
            break
        except OSError:
            case.assertLess(time.monotonic(), deadline, "another test keeps the camera's port")
            time.sleep(0.05)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as port:
        port.bind((ADDRESS, 3956))  # a camera that is not the test's own must not be touched


class CameraCase(DaemonCase):
    def setUp(self):
        super().setUp()
        take_camera_port(self)
        self.configure(QUICK_HEARTBEAT, LOOP_CONFIG)

    def start(self, command: str, *options: str) -> subprocess.Popen:
        """Its output goes to a new COMMAND.log."""
        with (self.folder / f"{command}.log").open("w") as log:
            return self.spawn(PHASEDIV, command, "-c", "sensor.cfg", *options, stdout=log, stderr=log)

    def output(self, command: str) -> str:
        return (self.folder / f"{command}.log").read_text()

    def await_output(self, command: str, words: str, count: int = 1) -> None:
        self.wait_until(lambda: self.output(command).count(words) >= count, f"{command} to say '{words}'")

    def start_testbed(self, *options: str) -> subprocess.Popen:
        testbed = self.start("testbed", *options)
        self.await_output("testbed", "\n")
        self.assertRegex(self.output("testbed"), "^Strehl")
        return testbed

    def start_camera(self, *options: str) -> subprocess.Popen:
        return self.start("camera", *self.place, "--device", ADDRESS, *options)

    def strehls(self) -> list[float]:
        """The true ones so far, less a line that is half written."""
        return [float(line.removeprefix("Strehl ratio ")) for line in self.output("testbed").split("\n")[:-1]]
