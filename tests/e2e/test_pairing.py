"""Pairing and coadding, through the daemon and the commands."""

import math

import wire
import zmq
from command_case import CONFIG, SIZE
from daemon_case import BACKEND, QUICK_HEARTBEAT, DaemonCase

MS = 1_000_000
PATIENT = "max_wait_ms = 600000;"
SPLIT = CONFIG.replace("= 0.0; }", "= 0.0; origin = [0, 0]; }").replace(
    "= 1.0; }", f"= 1.0; origin = [{SIZE + 4}, 2]; }}"
)
STAR = f"""\
optics = {{ wavelength_nm = 630.0; sampling = 2.0; }};
frame = {{ size = 32; }};
channels = ( {{ defocus_waves_pv = 0.0; }}, {{ defocus_waves_pv = 1.0; }} );
detector = {{ bias = 100.0; read_noise = 3.0; electrons_per_count = 0.5; saturation = 60000; }};
estimator = {{ object = "point"; last_mode = 11; }};
compute = {{ backend = "{BACKEND}"; }};
"""


def single(plane, channel: int, counter: int, start_ms: int) -> bytes:
    stamps = {"counter0": counter, "start0_ns": start_ms * MS, "duration0_ns": 8 * MS, "exposure_clock": 3}
    return wire.frames([plane], first_channel=channel, tag=counter, **stamps)


class Daemon(DaemonCase):
    def serve(self, keys: str, base: str = CONFIG) -> None:
        self.configure(f"{QUICK_HEARTBEAT} pairing = {{ {keys} {PATIENT} }};", base)
        self.start_daemon()
        self.connect()

    def test_two_cameras_give_the_result_of_solve_and_none_after_one_restarts(self):
        (pair, second, third, fourth), _ = self.simulate_pairs("--pairs=4")
        solved, *_ = self.solve("pairs.fits", "--backend", BACKEND)
        self.serve('mode = "counter"; max_skew_us = 1000;')
        other = self.socket(zmq.PUSH)
        other.connect(self.endpoint("frames"))

        other.send(single(pair[1], 1, 1, 100))
        result = self.ask(single(pair[0], 0, 1, 100))
        self.assertTrue(result.valid)
        self.assert_close(result.coefficients_nm, solved["coefficients_nm"], 0.01)
        other.send(single(second[1], 1, 2, 112))
        result = self.ask(single(second[0], 0, 2, 110))
        self.assertEqual((result.valid, result.flags, result.lock), (False, {"skewed"}, wire.TRACKING))

        self.camera.send(single(third[0], 0, 3, 120))
        other.send(single(third[1], 1, 3, 130))
        other.send(single(fourth[1], 1, 4, 140))
        self.assertEqual(self.ask(single(fourth[0], 0, 4, 140)).tag, 4)
        counters = self.heartbeat(lambda beat: beat.counters["published"] == 3).counters
        self.assertEqual([counters[name] for name in ("received", "merged", "dropped_unpaired")], [8, 3, 2])
        self.wait_until(lambda: "a camera restarted" in self.log(), "the reason in the log")

    def test_the_daemon_replay_and_solve_agree_on_sums_of_an_alternating_camera(self):
        self.serve('mode = "alternate"; coadd = 2;', STAR)
        pairs, _ = self.simulate_pairs("--pairs", "2", "--electrons", "20000")
        (solved,) = self.solve("pairs.fits")
        for counter, plane in enumerate([*pairs[0], *pairs[1]]):
            self.camera.send(single(plane, counter % 2, counter, 100 + 10 * counter))
        result = self.receive(wire.COEFFICIENTS)
        self.assertEqual((result.valid, result.start1_ns, result.duration1_ns), (True, 110 * MS, 28 * MS))
        self.assert_close(result.coefficients_nm, solved["coefficients_nm"], 0.01)
        (replayed,) = self.json_lines("replay", "-c", "sensor.cfg", *self.place, "--json", "pairs.fits")
        self.assert_close(replayed["coefficients_nm"], solved["coefficients_nm"], min(solved["sigma_nm"]) / 2)

    def test_a_split_detector_gives_what_two_frames_give(self):
        self.simulate("apart.fits")
        (apart,) = self.solve("apart.fits", "--backend", BACKEND)
        self.serve('mode = "split";', SPLIT)
        ((plane,),), _ = self.simulate_pairs()
        self.assertEqual(self.solve("pairs.fits", "--backend", BACKEND)[0]["coefficients_nm"], apart["coefficients_nm"])
        self.assert_close(self.ask(wire.frames([plane])).coefficients_nm, apart["coefficients_nm"], 0.01)
        (replayed,) = self.json_lines("replay", "-c", "sensor.cfg", *self.place, "--json", "pairs.fits")
        self.assert_close(replayed["coefficients_nm"], apart["coefficients_nm"], 1)
        self.assert_refused(["solve", "-c", "sensor.cfg", "pairs.fits", "--tile", "128"], "--tile", "pairing.mode")
        self.assert_refused(["solve", "-c", "sensor.cfg", "--cubes=channels", "pairs.fits", "pairs.fits"], "split")


class Sums(DaemonCase):
    def error_and_bar_nm(self, base: str, coadd: int, count: int, electrons: str) -> tuple[float, float]:
        """RMS over the results, and over modes 5 and up: the first bars of Z4 also hold the doubt about the defocus."""
        self.configure(f"pairing = {{ coadd = {coadd}; }};", base)
        truths = self.simulate("faint.fits", "--pairs", str(coadd * count), "--electrons", electrons, "--rms", "40")
        results = self.solve("faint.fits")
        self.assertEqual([result["valid"] for result in results], [True] * count)
        truth = truths[0]["coefficients_nm"]
        errors = [a - b for result in results for a, b in zip(result["coefficients_nm"][3:], truth[3:], strict=True)]
        bars = [sigma for result in results for sigma in result["sigma_nm"][3:]]
        self.assertAlmostEqual(sum(result["misfit"] for result in results) / count, 1, delta=0.1)
        return math.hypot(*errors) / math.sqrt(len(errors)), math.hypot(*bars) / math.sqrt(len(bars))

    def test_errors_match_the_error_bars_and_fall_with_the_root_of_the_count(self):
        for base, count, electrons in ((STAR, 20, "3000"), (CONFIG, 6, "2000")):
            with self.subTest(electrons=electrons):
                _, single_bar_nm = self.error_and_bar_nm(base, 1, 2, electrons)
                error_nm, bar_nm = self.error_and_bar_nm(base, 4, count, electrons)
                self.assertAlmostEqual(error_nm / bar_nm, 1, delta=0.35)
                self.assertAlmostEqual(single_bar_nm / bar_nm, 2, delta=0.4)

    def test_pairs_that_fill_no_sum_are_named(self):
        self.configure("pairing = { coadd = 2; };", STAR)
        self.simulate("three.fits", "--pairs", "3")
        self.assertIn("leaving out the last 1 of 3", self.succeeds("solve", "-c", "sensor.cfg", "three.fits").stderr)
        self.simulate("one.fits")
        self.assert_refused(["solve", "-c", "sensor.cfg", "one.fits"], "too few pairs", "pairing.coadd")
        checked = self.succeeds("check", "-c", "sensor.cfg").stdout
        self.assertIn("0.5 electrons a count, read noise 3 electrons", checked)
        self.assertIn("with 1 electrons a count and read noise 4.243 electrons", checked)

    def test_calibrate_takes_a_split_detectors_single_exposures(self):
        self.configure('pairing = { mode = "split"; coadd = 4; };', SPLIT)
        self.simulate("pair.fits")
        (findings,) = self.json_lines("calibrate", "geometry", "-c", "sensor.cfg", "--json", "pair.fits")
        self.assertIn(f"[{SIZE + 4}, 2]", str(findings))
