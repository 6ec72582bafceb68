"""phasediv replay, against the daemon and against a stand-in that misbehaves on cue."""

import json
import math
import signal
import struct
import subprocess
import time

import fitsfile
import wire
import zmq
from command_case import CONFIG, PHASEDIV, SIZE
from daemon_case import BACKEND, PATIENCE_S, QUICK_HEARTBEAT, DaemonCase


class ReplayCase(DaemonCase):
    def command(self, *arguments: str) -> list[str]:
        return ["replay", "-c", "sensor.cfg", *self.place, *arguments]

    def start_replay(self, *arguments: str) -> subprocess.Popen:
        return self.spawn(PHASEDIV, *self.command(*arguments), stdout=subprocess.PIPE, stderr=subprocess.PIPE)


class WithTheDaemon(ReplayCase):
    def test_results_and_images_are_those_of_solve(self):
        self.simulate("pairs.fits", "--pairs", "3", "--drift", "5")
        solved = self.solve("pairs.fits", "--backend", BACKEND, "--restored", "solved.fits")
        replay = self.start_replay("pairs.fits", "--json", "--restored", "replayed.fits")
        self.start_daemon()
        output, summary = replay.communicate(timeout=PATIENCE_S)
        self.assertEqual(replay.returncode, 0, summary)
        for got, wanted in zip(map(json.loads, output.splitlines()), solved, strict=True):
            for key in ("pair", "valid", "flags", "lock", "first_mode", "backend", "saturated_px", "wavelength_nm"):
                self.assertEqual(got[key], wanted[key])
            self.assert_close(got["coefficients_nm"], wanted["coefficients_nm"], 0.02)
            self.assert_close(got["sigma_nm"], wanted["sigma_nm"], 0.02)
            self.assertTrue(got["replayed"] and 0 < got["latency_us"] < got["round_trip_us"])
        self.assertIn("3 answered (3 valid, 0 late), 0 skipped", summary)
        got, wanted = (fitsfile.read_primary(self.folder / name)[0] for name in ("replayed.fits", "solved.fits"))
        self.assertEqual(got.shape, (3, SIZE, SIZE))
        self.assert_close(got.values, wanted.values, 1e-3 * max(wanted.values))

    def test_the_table_names_modes_and_ends_with_percentiles(self):
        self.simulate("pairs.fits")
        self.start_daemon()
        self.assertRegex(self.succeeds(*self.command("pairs.fits")).stdout, r"(?s)Z4 +defocus.*median.*99%")
        self.assertRegex(self.succeeds(*self.command("pairs.fits", "--quiet")).stdout, r"^1 pair sent: 1 answered")

    def test_at_a_high_rate_the_last_pair_is_answered_and_the_rest_are_accounted_for(self):
        self.simulate("pairs.fits", "--pairs", "4", "--drift", "5")
        self.start_daemon()
        done = self.succeeds(*self.command("pairs.fits", "--json", "--rate", "50000", "--loop", "100"))
        lines = [json.loads(line) for line in done.stdout.splitlines()]
        self.assertEqual((lines[-1]["pair"], lines[-1]["skipped"]), (399, 400 - len(lines)))
        self.assertIn(f"{400 - len(lines)} skipped", done.stderr)

    def test_an_endless_loop_keeps_its_images_and_summary_when_interrupted(self):
        self.simulate("pairs.fits")
        self.start_daemon()
        replay = self.start_replay("pairs.fits", "--json", "--loop", "0", "--restored", "out.fits")
        self.assertEqual([json.loads(replay.stdout.readline())["pair"] for _ in range(3)], [0, 1, 2])
        replay.send_signal(signal.SIGINT)
        self.assertIn("pairs sent", replay.communicate(timeout=PATIENCE_S)[1])
        self.assertEqual(replay.returncode, -signal.SIGINT)
        self.assertGreaterEqual(fitsfile.read_primary(self.folder / "out.fits")[0].shape[0], 2)

    def test_it_ends_when_the_daemon_dies_and_keeps_an_earlier_output(self):
        self.simulate("pairs.fits")
        self.write("out.fits", "earlier")
        for options in (["--restored", "out.fits", "--overwrite"], ["--rate", "200"]):
            with self.subTest(options):
                daemon = self.start_daemon()
                replay = self.start_replay("pairs.fits", "--json", "--loop", "1000000", *options)
                replay.stdout.readline()
                daemon.kill()
                daemon.wait()
                self.assertIn("the daemon has stopped", replay.communicate(timeout=PATIENCE_S)[1])
                self.assertEqual(replay.returncode, 1)
        self.assertEqual((self.folder / "out.fits").read_text(), "earlier")

    def test_it_says_why_the_daemon_refused_a_pair(self):
        self.simulate("pairs.fits")
        self.configure(QUICK_HEARTBEAT, CONFIG.replace(f"size = {SIZE}", f"size = {SIZE + 32}"))
        self.start_daemon()
        self.configure("")
        self.assert_refused(self.command("pairs.fits", "--json"), "refused pair 0", "frame_size")

    def test_images_cannot_be_saved_when_the_daemon_makes_none(self):
        self.simulate("pairs.fits")
        self.configure("images = { rate_hz = 0; };")
        self.start_daemon()
        self.assert_refused(self.command("pairs.fits", "--restored", "out.fits"), "images.rate_hz")
        self.assertFalse((self.folder / "out.fits").exists())


class WithoutADaemon(ReplayCase):
    def test_it_says_where_it_looked(self):
        self.simulate("pairs.fits")
        self.assert_refused(self.command("pairs.fits", "--json"), "no daemon", str(self.run_dir))

    def test_bad_arguments_are_refused_before_waiting(self):
        self.simulate("pairs.fits")
        self.assert_refused(self.command("missing.fits"), "missing.fits")
        self.assert_refused(self.command("pairs.fits", "--restored", "./pairs.fits"), "overwrite")
        self.assert_refused(self.command("pairs.fits", "--rate", "0"), "--rate", status=2)
        self.assert_refused(self.command("pairs.fits", "--loop", "1.5"), "--loop", status=2)


class WithAStandIn(ReplayCase):
    def serve(self, replay: subprocess.Popen, answers) -> list:
        """Publishes answers(frames) for each frame message until replay ends, and returns those messages."""
        self.run_dir.mkdir()
        frames, results = self.socket(zmq.PULL), self.socket(zmq.PUB)
        frames.bind(self.endpoint("frames"))
        results.bind(self.endpoint("coefficients"))
        received = []

        def step() -> bool:
            results.send(wire.encode(wire.HEARTBEAT, b"", state=wire.NO_FRAMES, interval_ms=50))
            while frames.poll(0):
                received.append(wire.decode(frames.recv()))
                for answer in answers(received[-1]):
                    results.send(answer)
            return replay.poll() is not None

        self.wait_until(step, "replay to end")
        return received

    @staticmethod
    def answer(frames, tag_offset: int = 0, defocus_nm: float = 1) -> bytes:
        fields = {"valid": True, "basis": 1, "first_mode": 4, "count": 1, "start0_ns": frames.start0_ns}
        return wire.encode(wire.COEFFICIENTS, struct.pack("<ff", defocus_nm, 1), tag=frames.tag ^ tag_offset, **fields)

    def test_pixels_go_as_uint16_only_where_that_loses_nothing(self):
        odd_values = [65535, 0, 65536, -1, 0.5, math.inf]
        planes = []
        for value in odd_values:
            planes += [fitsfile.filled(SIZE + 1, SIZE + 3, 7), fitsfile.filled(SIZE + 1, SIZE + 3, 9)]
            planes[-1].values[-1] = value
        self.write("pairs.fits", fitsfile.primary(fitsfile.stack(planes)))
        received = self.serve(self.start_replay("pairs.fits", "--quiet"), lambda frames: [self.answer(frames)])
        self.assertEqual([frames.pixel_type for frames in received], [wire.UINT16] * 2 + [wire.FLOAT32] * 4)
        self.assertEqual([frames.planes[1][-1] for frames in received[:5]], odd_values[:5])
        for counter, frames in enumerate(received):
            self.assertEqual((frames.counter0, frames.replayed), (counter, True))
            self.assertEqual((frames.height0, frames.width0, set(frames.planes[0])), (SIZE + 1, SIZE + 3, {7}))

    def test_results_for_other_senders_are_passed_over(self):
        self.simulate("pairs.fits")
        replay = self.start_replay("pairs.fits", "--json")
        self.serve(replay, lambda frames: [self.answer(frames, 1 << 40, 99), self.answer(frames, 0, 5)])
        self.assertEqual(json.loads(replay.communicate()[0])["coefficients_nm"], [5])

    def test_the_rate_is_never_exceeded(self):
        self.simulate("pairs.fits")
        replay = self.start_replay("pairs.fits", "--quiet", "--rate", "20", "--loop", "11")
        received = self.serve(replay, lambda frames: [self.answer(frames)])
        self.assertEqual(len(received), 11)
        self.assertGreater(received[-1].start0_ns - received[0].start0_ns, 9 * 50e6)

    def test_its_own_suspension_is_not_taken_for_the_daemons_death(self):
        self.simulate("pairs.fits")
        replay = self.start_replay("pairs.fits", "--json")

        def answer_after_suspension(frames) -> list[bytes]:
            replay.send_signal(signal.SIGSTOP)
            time.sleep(2.2)
            replay.send_signal(signal.SIGCONT)
            time.sleep(0.1)  # as if ZeroMQ's thread were the last to wake
            return [self.answer(frames, 0, 5)]

        self.serve(replay, answer_after_suspension)
        printed, said = replay.communicate()
        self.assertEqual(replay.returncode, 0, said)
        self.assertEqual(json.loads(printed)["coefficients_nm"], [5])

    def test_it_gives_up_on_a_daemon_that_never_answers(self):
        self.simulate("pairs.fits", "--pairs", "2")
        replay = self.start_replay("pairs.fits")
        self.assertEqual(len(self.serve(replay, lambda frames: [])), 1)
        self.assertIn("did not answer pair 0", replay.communicate()[1])
        self.assertEqual(replay.returncode, 1)
