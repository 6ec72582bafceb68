"""phasediv camera and phasediv testbed as programs. tests/unit/test_camera_*.c have the formats, stamps and faults."""

import json
import math
import os
import re
import shutil
import signal
import subprocess
import unittest
from contextlib import suppress
from pathlib import Path

import wire
from camera_case import ADDRESS, LOOP_CONFIG, CameraCase, needs_aravis
from command_case import CONFIG, PHASEDIV, ROOT, CommandCase
from daemon_case import PATIENCE_S


@needs_aravis
class Camera(CameraCase):
    def valid_result(self, condition=lambda result: True):
        return self.receive(wire.COEFFICIENTS, lambda result: result.valid and condition(result))

    def test_results_have_its_counters_and_times_and_it_waits_for_a_daemon_and_a_camera(self):
        testbed = self.start_testbed("--strehl", "0.8")
        camera = self.start_camera("--json", "--set", "ExposureTimeAbs=7000")
        self.await_output("camera", "no daemon is taking frames")
        self.start_daemon()
        self.results = self.subscribe(self.endpoint("coefficients"))
        first, second = self.valid_result(), self.valid_result()
        phase_rad = 2 * math.pi / 635 * math.hypot(*second.coefficients_nm[2:])
        self.assertAlmostEqual(math.exp(-(phase_rad**2)), 0.8, delta=0.03)
        self.assertTrue(65400 < first.counter0 < second.counter0, "the fake's ids start there")
        self.assertEqual((second.exposure_clock, second.duration0_ns), (1, 7_000_000))
        self.assertTrue(first.start0_ns < second.start0_ns < second.receipt_ns - second.duration0_ns)

        testbed.kill()
        self.await_output("camera", f"{ADDRESS}: waiting")
        self.start_testbed("--strehl", "1")
        self.valid_result(lambda result: math.hypot(*result.coefficients_nm) < 5)
        camera.terminate()
        self.assertEqual(camera.wait(PATIENCE_S), -signal.SIGTERM)
        counts = json.loads(self.output("camera").splitlines()[-1])
        self.assertEqual((counts["device"], counts["repeated"], counts["unmatched"]), (ADDRESS, 0, 0))
        self.assertTrue(counts["sent"] >= 3 and counts["unsent"] >= 1 and counts["reconnections"] >= 1, counts)

    def test_a_log_that_is_stuck_holds_up_neither_frames_nor_a_stop(self):
        self.start_testbed()
        self.start_daemon()
        self.results = self.subscribe(self.endpoint("coefficients"))
        unread, log = os.pipe2(os.O_NONBLOCK)
        self.addCleanup(os.close, unread)
        with open(log, "wb", buffering=0) as pipe:
            while pipe.write(b"x" * 4096):
                pass
            os.set_blocking(log, True)
            camera = self.spawn(PHASEDIV, "camera", "-c", "sensor.cfg", *self.place, "--device", ADDRESS, stderr=pipe)
        for _ in range(10):
            self.valid_result()
        camera.terminate()
        self.assertLess(camera.wait(PATIENCE_S), 0)

    def test_a_cameras_thread_takes_the_fault_of_a_stream_that_is_cut_short(self):
        self.start_testbed()
        camera = self.start_camera()
        self.await_output("camera", "no daemon is taking frames")
        masks = []
        for task in Path(f"/proc/{camera.pid}/task").iterdir():
            with suppress(OSError):  # it has just ended
                masks += [int(mask, 16) for mask in re.findall(r"SigBlk:\s*(\w+)", (task / "status").read_text())]
        blocked = [(mask >> signal.SIGTERM - 1 & 1, mask >> signal.SIGBUS - 1 & 1) for mask in masks]
        self.assertIn((1, 0), blocked)

    def test_its_unit_starts_it(self):
        unit = (ROOT / "systemd/phasediv-camera@.service").read_text()
        command = re.search(r"^ExecStart=\S+ (.*)", unit, re.MULTILINE)[1].replace("/etc/phasediv/%i", "sensor")
        command = command.replace("/run/phasediv/%i", "run").replace("$ARGUMENTS", f"--device {ADDRESS}")
        self.start_testbed()
        self.start_daemon()
        self.results = self.subscribe(self.endpoint("coefficients"))
        self.spawn(PHASEDIV, *command.split(), stderr=subprocess.DEVNULL)
        self.valid_result()

    def test_what_cannot_work_is_refused_with_its_remedy(self):
        self.start_testbed()
        self.write("two.cfg", CONFIG)
        self.write("alternate.cfg", CONFIG + 'pairing = { mode = "alternate"; };\n')
        for status, config, options, words in [
            (2, "sensor.cfg", [], "Give --device"),
            (2, "two.cfg", ["--device", ADDRESS] * 2, "twice"),
            (78, "two.cfg", ["--device", ADDRESS], 'pairing.mode = "split"'),
            (78, "alternate.cfg", ["--device", ADDRESS], "pairing.parity"),
            (78, "sensor.cfg", ["--set", "Colour=Red", "--device", ADDRESS], "no feature 'Colour'"),
        ]:
            with self.subTest(words):
                self.assert_refused(["camera", "-c", config, *self.place, *options], words, status=status)
        self.assert_refused(["testbed", "-c", "two.cfg"], "one camera", status=78)
        self.write("other.cfg", LOOP_CONFIG)
        self.assert_refused(["testbed", "-c", "other.cfg"], "stop the simulated camera")


class WithoutAravis(CommandCase):
    def test_the_commands_say_how_to_get_them(self):
        alone = shutil.copy(PHASEDIV, self.folder)
        for command in ("camera", "testbed"):
            done = subprocess.run([alone, command], capture_output=True, text=True, check=False)
            self.assertEqual(done.returncode, 1)
            self.assertIn("only with Aravis", done.stderr)


if __name__ == "__main__":
    unittest.main()
