"""Live results rest on nothing that the daemon did not see, and on nothing that was replayed."""

import math
import shutil

import fitsfile
import numpy as np
import wire
from command_case import CONFIG, SIZE
from daemon_case import QUICK_HEARTBEAT
from stream_case import StreamCase


class Continuity(StreamCase):
    def start(self, extra: str = ""):
        self.configure(QUICK_HEARTBEAT + extra)
        self.prepare_pairs()
        daemon = self.start_daemon()
        self.connect()
        return daemon

    def error_nm(self, result, truth: dict) -> float:
        return math.dist(result.coefficients_nm[2:], truth["coefficients_nm"][2:])

    def test_a_sum_does_not_span_lost_frames_that_held_a_move(self):
        self.start("pairing = { coadd = 2; max_wait_ms = 600000; };")
        moved, truths = self.simulate_pairs("--pairs=2", "--zernike=5=60", name="moved.fits")
        for counter, pair in (1, self.pairs[0]), (5, moved[0]), (6, moved[1]):
            self.camera.send(wire.frames(pair, tag=counter, counter0=counter, counter1=counter))
        result = self.receive(wire.COEFFICIENTS)
        self.assertEqual((result.tag, result.valid, result.counter0), (6, True, 5))
        self.assertLess(self.error_nm(result, truths[0]), 3)

    def test_a_move_that_was_lost_with_its_frames_is_found_or_refused(self):
        self.start()
        for counter, (mode, nm) in enumerate([(4, 25), (5, -70), (8, 120), (6, 220)]):
            (moved,), (truth,) = self.simulate_pairs("--rms=50", f"--zernike={mode}={nm}", name="moved.fits")
            self.ask(self.message(0))
            results = [self.ask(wire.frames(moved, counter0=100 * counter + n)) for n in (50, 51, 52)]
            for result in results:
                self.assertTrue(not result.valid or self.error_nm(result, truth) < 5, (mode, result))
            self.assertTrue(results[-1].valid)

    def larger_message(self) -> bytes:
        padded = [np.pad(np.reshape(frame.values, frame.shape), 8, "edge") for frame in self.pairs[1]]
        return wire.frames([fitsfile.Image(frame.shape, frame.ravel()) for frame in padded], tag=1)

    def test_the_frames_size_outlasts_a_restart_unless_it_is_reset_or_the_cut_changes(self):
        def restart():
            self.stop_if_running(daemon)
            if flags:
                shutil.rmtree(self.run_dir)  # as systemd does
            started = self.start_daemon(flags=flags)
            self.connect()
            return started

        self.prepare_pairs()
        for flags in [], ["--recording-dir", "kept"]:
            self.configure(QUICK_HEARTBEAT)
            daemon = self.start_daemon(flags=flags)
            self.connect()
            self.assert_right(self.ask(self.message(0)))
            daemon = restart()
            self.camera.send(self.larger_message())
            counters = self.heartbeat(lambda beat: beat.counters["published"] + beat.counters["dropped_frame_size"])
            self.assertEqual(counters.counters["published"], 0)
            self.ctl("reset")
            daemon = restart()
            self.assert_right(self.ask(self.larger_message()))
            self.configure(QUICK_HEARTBEAT, CONFIG.replace(f"size = {SIZE}", f"size = {SIZE - 2}"))
            daemon = restart()
            self.assertEqual(self.ask(self.message(2)).tag, 2)
            self.stop_if_running(daemon)

    def test_frames_of_another_size_are_refused_and_named_until_a_reset(self):
        self.start()
        self.assert_right(self.ask(self.message(0)))
        larger = self.larger_message()
        for _ in range(2):
            self.camera.send(larger)
            self.assertEqual(self.ask(self.message(2)).tag, 2)
            self.ctl("reload")
        self.assertEqual(self.ctl("status")["counters"]["dropped_frame_size"], 2)
        self.wait_until(lambda: f"changed from {SIZE} x {SIZE} px to {SIZE + 16} x" in self.log(), "the cause")
        self.ctl("reset")
        self.assert_right(self.ask(larger))

    def test_live_results_are_the_same_to_the_bit_with_a_replay_between_them(self):
        def live_results(replays: bool) -> list:
            daemon = self.start("motion = { track = true; }; output = { motion = true; };")
            results = []
            for tag in range(5):
                for pair, truth in zip(others, truths, strict=True) if replays else ():
                    change = wire.mirror_change(4, [0.5])
                    replayed = self.ask(wire.frames(pair, replayed=True, motion_epoch=9, blocks=change))
                    self.assertTrue(replayed.valid and replayed.replayed, replayed.flags)
                    self.assertLess(self.error_nm(replayed, truth), 10)
                result = self.ask(self.message(tag))
                self.assert_right(result)
                result.blocks.pop(wire.AGE, None)
                results.append((result.lock, result.iterations, result.coefficients_nm, result.sigma_nm, result.blocks))
            self.stop_if_running(daemon)
            return results

        others, truths = self.simulate_pairs("--pairs=2", "--seed=7", "--rms=90", "--drift=5", name="other.fits")
        self.assertEqual(live_results(True), live_results(False))
