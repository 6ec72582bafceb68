"""A loop with no user code: the testbed's camera, phasediv camera, phasedivd, phasediv loop and a mirror's stream."""

import os
import signal
import unittest
from contextlib import suppress

from camera_case import LOOP_CONFIG, CameraCase, needs_aravis
from daemon_case import QUICK_HEARTBEAT

MIRROR = ["--mirror", "./mirror.im.shm"]


@needs_aravis
class ClosedLoop(CameraCase):
    def await_strehl(self, condition, what: str) -> None:
        self.wait_until(lambda: condition(self.strehls()[-1]), f"the Strehl ratio to {what}")

    def test_it_sharpens_a_star_and_again_after_each_program_is_killed(self):
        lanes = {role: f"pd-loop-{os.getpid()}-{role}" for role in ("frames", "coefficients")}
        for name in lanes.values():
            self.addCleanup(remove, f"/dev/shm/{name}")
        sockets = "".join(f'{role} = "shm://{name}"; ' for role, name in lanes.items())
        self.configure(f"{QUICK_HEARTBEAT} sockets = {{ {sockets}}};", LOOP_CONFIG)
        limits = ["--stroke", "1000", "--slew", "100", "--max-age", "60000"]
        starts = {
            "camera": self.start_camera,
            "daemon": self.start_daemon,
            "loop": lambda: self.start("loop", *self.place, *MIRROR, "--create", *limits),
        }
        testbed = self.start_testbed(*MIRROR)
        self.assertAlmostEqual(self.strehls()[0], 0.3, delta=0.005)
        running = {name: start() for name, start in starts.items()}
        self.await_strehl(lambda strehl: strehl > 0.95, "rise")

        # The mirror keeps its shape, and the bench comes back with another aberration.
        testbed.kill()
        testbed.wait()
        testbed = self.start_testbed(*MIRROR, "--strehl", "0.6", "--seed", "2")
        self.assertLess(self.strehls()[0], 0.7)
        self.await_strehl(lambda strehl: strehl > 0.95, "recover from the testbed's death")

        for name, start in starts.items():
            running[name].kill()
            running[name].wait()
            seen = len(self.strehls())
            testbed.send_signal(signal.SIGUSR1)
            self.wait_until(lambda seen=seen: min(self.strehls()[seen - 1 :]) < 0.85, f"a knock without the {name}")
            running[name] = start()
            self.await_strehl(lambda strehl: strehl > 0.95, f"recover from the {name}'s death")
        self.assertEqual([process.poll() for process in (testbed, *running.values())], [None] * 4)


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


if __name__ == "__main__":
    unittest.main()
