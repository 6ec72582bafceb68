"""The measured reference: `phasediv ctl set-reference`."""

import json
import shutil
import signal
import statistics
import subprocess

import fitsfile
import numpy as np
import wire
from command_case import CONFIG, PHASEDIV, ROOT, SIZE
from daemon_case import PATIENCE_S, PHASEDIVD, QUICK_HEARTBEAT
from stream_case import StreamCase

KEPT = f'{QUICK_HEARTBEAT} recording = {{ folder = "kept"; }};'
STORED_NM = [0.0, 0.0, 32.5, 6.77, -11.73, 1.29, 25.21, -40.11, 20.77, -6.6]


class MeasuredReference(StreamCase):
    def setUp(self):
        super().setUp()
        self.prepare_pairs()
        self.file = self.folder / "kept/reference.fits"

    def start(self, extra: str = "") -> None:
        self.configure(KEPT + extra)
        self.daemon = self.start_daemon()
        self.connect()

    def subtracted_nm(self) -> list[float] | None:
        result = self.ask(self.message(0))
        if wire.OUTPUT not in result.blocks:
            return None
        values = wire.output(result.blocks[wire.OUTPUT]).values
        return [raw - value for raw, value in zip(result.coefficients_nm, values, strict=True)]

    def measure(self) -> tuple[dict, list]:
        """Four valid results from live frames, among others that must not count."""
        ctl = self.spawn(PHASEDIV, "ctl", *self.place, "--json", "set-reference", "--average=4", stdout=subprocess.PIPE)
        self.wait_until(lambda: "measuring a reference" in self.log(), "the command to arrive")
        results = [self.ask(self.message(tag)) for tag in range(2)]
        self.assertFalse(self.ask(wire.frames([fitsfile.filled(SIZE, SIZE, 100)] * 2)).valid)
        self.assertTrue(self.ask(wire.frames(self.pairs[5], replayed=True)).valid)
        results += [self.ask(self.message(tag)) for tag in range(2, 5)]
        return json.loads(ctl.communicate(timeout=PATIENCE_S)[0]), results[:4]

    def test_it_is_the_mean_of_valid_live_results_and_outlives_reloads_and_a_kill(self):
        self.start()
        self.assertIsNone(self.subtracted_nm())
        reply, results = self.measure()
        modes = list(zip(*(result.coefficients_nm for result in results), strict=True))
        mean_nm = [statistics.mean(values) for values in modes]
        self.assert_close(reply["reference_nm"], mean_nm, 1e-4)
        self.assert_close(reply["error_nm"], [statistics.stdev(values) / 2 for values in modes], 1e-4)
        after = self.ask(self.message(4))
        self.assertEqual((reply["generation"], after.config_generation, after.lock), (2, 2, wire.TRACKING))
        self.assert_close(self.subtracted_nm(), mean_nm, 1e-4)

        self.ctl("reload")
        self.assert_close(self.subtracted_nm(), mean_nm, 1e-4)
        self.daemon.kill()
        self.daemon.wait()
        self.start()
        self.assert_close(self.subtracted_nm(), mean_nm, 1e-4)
        self.assertEqual(self.ctl("status")["reference"]["source"], "measured")
        self.assertEqual(subprocess.run(["fitsverify", "-q", self.file], capture_output=True).returncode, 0)

        self.ctl("set-reference", "--clear")
        self.assertIsNone(self.subtracted_nm())
        self.assertFalse(self.file.exists())

    def test_it_stands_in_for_the_configs_until_it_is_cleared(self):
        self.start("output = { reference_nm = ((4, 7.0)); };")
        reply, _ = self.measure()
        self.configure(KEPT + "output = { reference_nm = ((4, 9.0)); };")
        self.assertIn("measured reference still stands", self.succeeds("ctl", *self.place, "reload").stderr)
        self.assert_close(self.subtracted_nm(), reply["reference_nm"], 1e-4)
        self.ctl("set-reference", "--clear")
        self.assert_close(self.subtracted_nm(), [0, 0, 9] + [0] * 7, 1e-4)

    def test_the_first_format_is_read_and_is_refused_for_other_modes_or_when_damaged(self):
        self.file.parent.mkdir()
        shutil.copy(ROOT / "tests/fixtures/reference-1.fits", self.file)
        self.start()
        self.assert_close(self.subtracted_nm(), STORED_NM, 1e-2)
        self.configure(KEPT, CONFIG.replace("last_mode = 11", "last_mode = 15"))
        self.assert_refused(["ctl", *self.place, "reload"], "up to mode 11", "--clear")
        self.stop_if_running(self.daemon)
        self.configure(KEPT)
        self.file.write_bytes(self.file.read_bytes()[:2900])
        daemon = self.spawn(PHASEDIVD, "-c", "sensor.cfg", *self.place, stderr=subprocess.PIPE)
        self.assertIn("reference.fits", daemon.communicate(timeout=PATIENCE_S)[1])
        self.assertEqual(daemon.returncode, 78)

    def test_a_scene_keeps_the_configs_tip_and_tilt_which_it_cannot_measure(self):
        self.start("motion = { track = true; }; output = { motion = true; reference_nm = ((2, 70.0), (3, -9.0)); };")
        self.assertEqual(self.measure()[0]["reference_nm"][:2], [70, -9])
        result = self.ask(self.message(0))
        motion, values = wire.motion(result.blocks[wire.MOTION]), wire.output(result.blocks[wire.OUTPUT]).values
        self.assert_close(values[:2], [motion.z2_nm - 70, motion.z3_nm + 9], 1e-3)

    def test_it_is_refused_for_a_basis_that_has_been_turned_or_for_another_object(self):
        y, x = np.mgrid[-1:1:32j, -1:1:32j]
        planes = np.array([2 * (x * x + y * y) - 1, 2 * x * y, x * x - y * y])
        self.write("basis.fits", fitsfile.primary(fitsfile.Image(planes.shape, planes.ravel().tolist())))
        base = CONFIG.replace("last_mode = 11;", 'basis_file = "basis.fits";')
        base = base.replace("sampling = 2.0;", 'sampling = 2.0; pupil_flip = "x"; pupil_rotation_deg = 10.1;')
        self.configure(KEPT, base)
        self.messages = [wire.frames(pair) for pair in self.simulate_pairs("--pairs=1", "--rms=20")[0]] * 6
        self.start_daemon()
        self.connect()
        ctl = self.spawn(PHASEDIV, "ctl", *self.place, "set-reference", "--average=1", stdout=subprocess.PIPE)
        self.wait_until(lambda: self.ask(self.message(0)) and ctl.poll() is not None, "the reference")
        self.assertEqual((ctl.returncode, self.ctl("reload")["warnings"]), (0, []))
        point = base.replace("basis_file", 'object = "point"; basis_file').replace(
            "bias", "electrons_per_count = 1; bias"
        )
        for text, cause in (
            (base.replace("10.1", "55.1"), "pupil_rotation_deg"),
            (base.replace('"x"', '"y"'), "pupil_flip"),
            (point, "estimator.object"),
        ):
            self.configure(KEPT, text)
            self.assert_refused(["ctl", *self.place, "reload"], "reference.fits", cause)

    def test_a_reload_says_when_it_changes_it_or_the_sensor_under_it(self):
        self.start()
        self.measure()
        stored = self.file.read_bytes()
        self.configure(KEPT, CONFIG.replace("= 1.0; }", "= 1.1; }"))
        self.assertRegex(*self.ctl("reload")["warnings"], "measured with other sensor keys")
        self.assertEqual(self.ctl("status")["lock"], "none")
        self.file.unlink()
        self.assertRegex(*self.ctl("reload")["warnings"], "reference.fits has gone")
        self.file.write_bytes(stored)
        self.assertRegex(*self.ctl("reload")["warnings"], "reference.fits has changed")

    def test_ctrl_c_that_comes_too_late_does_not_hide_the_new_one(self):
        self.start()
        ctl = self.spawn(PHASEDIV, "ctl", *self.place, "set-reference", "--average=1", stdout=subprocess.PIPE)
        self.wait_until(lambda: "measuring a reference" in self.log(), "the command to arrive")
        ctl.send_signal(signal.SIGSTOP)
        self.ask(self.message(0))
        self.wait_until(lambda: self.ctl("status")["reference"]["source"] == "measured", "the reference")
        ctl.send_signal(signal.SIGINT)
        ctl.send_signal(signal.SIGCONT)
        self.assertIn("has this reference", ctl.communicate(timeout=PATIENCE_S)[0])

    def test_one_that_cannot_be_stored_is_not_used(self):
        self.start()
        self.file.mkdir()
        reply, _ = self.measure()
        self.assertIn("reference.fits", reply["error"])
        self.assertIsNone(self.subtracted_nm())

    def test_two_daemons_cannot_share_a_folder(self):
        self.start()
        second = self.spawn(PHASEDIVD, "-c", "sensor.cfg", "--run-dir", "other", stderr=subprocess.PIPE)
        self.assertIn("each needs its own folder", second.communicate(timeout=PATIENCE_S)[1])
        self.assertEqual(second.returncode, 1)
