"""phasediv solve and replay on what a daemon has recorded."""

import gzip
import json
import os
import subprocess
import time
from pathlib import Path

import fitsfile
import numpy as np
import wire
from astropy.io import fits
from command_case import PHASEDIV, ROOT, TIMEOUT_S
from daemon_case import PATIENCE_S, QUICK_HEARTBEAT
from recording_case import SMALL, RecordingCase

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


class Solve(RecordingCase):
    def record(self, count: int = 3) -> list[str]:
        self.begin("start = true;")
        self.send_good(count)
        return [self.ctl("record", "stop")["recording"]["file"]]

    def test_it_repeats_mirror_changes_refusals_resets_references_and_reloads(self):
        self.write("dark.fits", fitsfile.primary(fitsfile.filled(96, 96, 100.5)))
        self.write("matrix.fits", fitsfile.primary(fitsfile.Image((3, 10), list(range(30)))))
        extra = 'motion = { track = true; }; output = { matrix_file = "matrix.fits"; };'
        self.begin(extra=extra)
        self.send_good(2)
        self.ctl("record", "start")
        self.send(wire.frames(self.pairs[2], blocks=wire.mirror_change(4, [40.0, -30.0]), settling=True))
        self.send(self.messages[3], self.dark, wire.frames(self.pairs[0], motion_epoch=9))
        self.ctl("reset")
        self.send_good(2)
        measuring = self.spawn(PHASEDIV, "ctl", *self.place, "set-reference", "--average", "2", stdout=subprocess.PIPE)
        self.wait_until(lambda: self.send_good(1) and measuring.poll() is not None, "the reference")
        self.send_good(2)
        self.set_keys(extra=extra, base=SMALL.replace("= 1.0; }", '= 1.0; dark_file = "dark.fits"; }'))
        self.ctl("reload")
        self.send_good(2)
        self.ctl("record", "stop")
        for name in ("dark.fits", "matrix.fits", "sensor.cfg", "night/reference.fits"):
            (self.folder / name).unlink()

        self.assert_verified(self.files())
        lines = self.assert_repeated(self.files())
        self.assertEqual((len(self.files()), lines[-1]["output"]["reference"]["name"]), (3, "measured"))
        for line, answer, recorded in zip(lines, self.answers[2:], self.column("OUTPUT"), strict=True):
            self.assertEqual(line["config_generation"], answer.config_generation)
            self.assertEqual(line["run_id"], f"{answer.run_id:016x}")
            self.assertEqual(line["motion"]["reference"], wire.motion(answer.blocks[wire.MOTION]).reference)
            self.assertEqual(recorded.tolist(), wire.output(answer.blocks[wire.OUTPUT]).values)
            self.assert_close(line["output"]["values"], recorded, 0.01)

    def test_it_repeats_deadline_cuts(self):
        self.begin("start = true;", "latency = { budget_us = 1; };")
        self.wait_until(lambda: self.send_good(1)[0].valid, "a lock")
        self.send(*self.messages, self.dark, self.dark, *self.messages)
        self.ctl("record", "stop")
        self.assertEqual({answer.lock for answer in self.answers}, set(range(4)))
        self.assert_repeated(self.files())
        self.set_keys()
        self.assert_repeated(self.files(), "-c", "sensor.cfg")
        self.assertTrue(self.json_lines("solve", "--json", "--cold", *self.files())[0]["valid"])

    def assert_old_anchors_are_repeated(self, wait: str) -> None:
        self.begin("start = true; file_mb = 2.0;", f'realtime = {{ wait = "{wait}"; }};')
        self.simulate("slow.fits", "--pairs", "4", "--drift", "1")
        replay = ["replay", "-c", "sensor.cfg", *self.place, "--quiet", "slow.fits"]
        self.succeeds(*replay)

        def flood() -> bool:
            self.ctl("record", "start")
            self.succeeds(*replay, "--rate", "50000", "--loop", "200")
            self.ctl("record", "stop")
            return sum(age > 1 for age in self.column("ANCHOR_AGE")) >= 10

        self.wait_until(flood, "pairs that come before their anchor")
        self.assertGreater(max(self.column("JUST_SKIPPED")), 0)
        lines = self.json_lines("solve", "--json", *self.files())
        self.assertEqual([line["iterations"] for line in lines], self.column("ITERATIONS"))
        np.testing.assert_array_equal(
            np.float32([line["coefficients_nm"] for line in lines]), self.column("COEFFICIENTS_NM")
        )

    def test_it_repeats_steps_from_old_anchors(self):
        self.assert_old_anchors_are_repeated("block")

    def test_it_repeats_a_spinning_daemon_that_takes_up_anchors_between_pairs(self):
        self.assert_old_anchors_are_repeated("spin")

    def test_a_config_with_other_sensor_keys_is_honoured(self):
        paths = self.record()
        self.assertRegex(self.succeeds("solve", *paths).stderr, "3 pairs repeated: .* validity differs in 0")
        self.set_keys(base=SMALL.replace("= 11", "= 8"))
        done = self.succeeds("solve", "-c", "sensor.cfg", "--json", *paths)
        self.assertIn("solved afresh", done.stderr)
        lines = [json.loads(line) for line in done.stdout.splitlines()]
        self.assertEqual(
            [line["coefficients_nm"] for line in lines], [x["coefficients_nm"] for x in self.solve("pairs.fits")[:3]]
        )

    def test_restored_images_are_those_of_the_same_frames(self):
        paths = self.record(4)
        self.succeeds("solve", *paths, "--restored", "recorded.fits")
        self.solve("pairs.fits", "--restored", "plain.fits")
        np.testing.assert_allclose(*(fits.getdata(self.folder / n) for n in ("recorded.fits", "plain.fits")), atol=1)
        self.assert_refused(["solve", *paths, "--restored", paths[0]], "input")
        self.assert_refused(["solve", *paths, "--tile", "96"], "--tile", "is a recording")
        self.assert_refused(["solve", "-c", "sensor.cfg", *paths, "pairs.fits"], "pairs.fits is not")
        self.assert_refused(["solve", "pairs.fits"], "-c CFG", status=2)

    def test_a_state_that_cannot_be_loaded_or_a_cut_end_brings_a_warning(self):
        path = Path(self.record()[0])
        self.write("packed.fits.gz", gzip.compress(path.read_bytes()))
        self.assertEqual(len(self.assert_repeated(["packed.fits.gz"])), 3)
        self.write("cut.fits", path.read_bytes()[:-5000])
        self.assertEqual(len(self.assert_repeated(["cut.fits"])), 2)
        self.assertIn("truncated or damaged after 2 pairs", self.succeeds("solve", "cut.fits").stderr)
        with fits.open(path) as hdus:
            hdus["STATE"].data = hdus["STATE"].data[:1000]
            hdus.writeto(self.folder / "edited.fits", checksum=True)
        self.assertIn("cannot load the sensor's state", self.succeeds("solve", "edited.fits").stderr)
        self.assertEqual(len(self.assert_repeated(["edited.fits"])), 3)

    def test_a_file_that_grows_meanwhile_takes_no_pairs_from_the_next(self):
        self.begin("start = true;")
        settling = wire.frames(self.pairs[0], settling=True)
        self.send(*[settling] * 40)
        first = self.ctl("record", "stop")["recording"]["file"]
        self.ctl("record", "start")
        self.send(settling)
        self.wait_until(lambda: self.counter("recorded") == 41, "the pair")
        paths = [*self.files(), first]
        solve = self.spawn(PHASEDIV, "solve", "--json", *paths, stdout=subprocess.PIPE, pipesize=4096)
        start = os.read(solve.stdout.fileno(), 1).decode()  # it has counted, and the pipe holds it in the first file
        self.send(*[settling] * 3)
        self.ctl("record", "stop")
        sequences = [json.loads(line)["sequence"] for line in (start + solve.stdout.read()).splitlines()]
        self.assertEqual(sequences, [*range(1, 42), *range(1, 41)])

    def test_the_first_format_is_still_solved(self):
        """Within an error bar, since a later version may not load the state."""
        path = str(ROOT / "tests/fixtures/recording-1.fits")
        self.assertNotIn("ANCHOR_AGE", fits.getdata(path, "PAIRS").names)
        lines = self.json_lines("solve", "--json", path)
        self.assertEqual([(x["sequence"], x["valid"]) for x in lines], [(4, True), (5, True), (6, False), (7, True)])
        self.assert_close(lines[1]["coefficients_nm"], [-0.176, -0.008, 58.495, 14.592, -25.479], 0.2)

    def peak_kib(self, path: str) -> int:
        """From /proc, since the peak that wait4 gives would include this process's, from before the exec."""
        # Or freed memory would count, and so would the sanitizer's own growing record of each allocation's stack.
        sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=0:malloc_context_size=0"
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "pipesize": 4096}  # it cannot run ahead
        solve = self.spawn(PHASEDIV, "solve", "--json", path, env={**os.environ, "ASAN_OPTIONS": sanitizer}, **options)
        peak_kib = 0
        for _ in solve.stdout:
            status = Path(f"/proc/{solve.pid}/status").read_text()
            peak_kib = int(status.split("VmHWM:")[1].split()[0]) if "VmHWM:" in status else peak_kib
        self.assertEqual(solve.wait(TIMEOUT_S), 0)
        return peak_kib

    def test_a_recording_ten_times_as_long_is_solved_in_the_same_memory(self):
        self.begin()
        settling = wire.frames(self.pairs[0], settling=True)
        for tens in (10, 100):
            self.ctl("record", "start")
            self.send(*[self.messages[0], *[settling] * 9] * tens)
            self.ctl("record", "stop")
        short, long = map(self.peak_kib, self.files())
        self.assertGreater(Path(self.files()[1]).stat().st_size, 20e6)
        self.assertTrue(0 < long < short + 2000, (short, long))


class Replay(RecordingCase):
    def replay(self, *arguments: str) -> list[str]:
        return ["replay", *self.place, "--json", *arguments]

    def test_a_daemon_is_sent_what_the_first_one_was(self):
        self.begin("start = true;")
        notes = {"counter0": 77, "start1_ns": 123456, "duration0_ns": 500, "exposure_clock": 3}
        self.send(self.messages[0], wire.frames(self.pairs[1], blocks=wire.mirror_change(5, [7.0]), **notes))
        self.send(wire.frames(self.pairs[2], settling=True), wire.frames(self.pairs[3], motion_epoch=4))
        self.ctl("record", "stop")
        self.ctl("reset")
        self.ctl("record", "start")
        lines = self.json_lines(*self.replay("--lockstep", *self.files()))
        self.ctl("record", "stop")
        first, second = ([path] for path in self.files())
        for name in "FRAME0 FRAME1 COUNTER EXPOSURE_START_NS EXPOSURE_DURATION_NS SETTLING MIRROR_CHANGE_NM".split():
            np.testing.assert_array_equal(self.column(name, second), self.column(name, first), name)
        self.assertEqual(self.column("NEW_REFERENCE", second), [True, False, False, True])
        for line, answer in zip(lines, self.answers, strict=True):
            self.assertTrue(line["replayed"] and line["round_trip_us"] < 1e6 * PATIENCE_S)
            self.assert_close(line["coefficients_nm"], answer.coefficients_nm, 0.02)

    def test_the_pace_is_the_recordings_own_or_a_multiple(self):
        self.begin("start = true;", flags=["--null-solver"])
        self.send_good(2)
        with fits.open(self.ctl("record", "stop")["recording"]["file"]) as hdus:
            hdus["PAIRS"].data["WAITED_US"] = 0
            for name, pause_ns in (("short.fits", 0.3e9), ("long.fits", 3600e9)):
                hdus["PAIRS"].data["RECEIPT_NS"] = [10**9, 10**9 + pause_ns]
                hdus.writeto(self.folder / name, checksum=True)
        for arguments, min_s in (
            (["short.fits"], 0.3),
            (["short.fits", "--speed", "0.5"], 0.6),
            (["long.fits", "--speed", "10"], 0.2),
        ):
            start_s = time.monotonic()
            self.assertEqual(self.json_lines(*self.replay(*arguments))[-1]["pair"], 1)
            self.assertTrue(min_s <= time.monotonic() - start_s < PATIENCE_S)
        self.assert_refused(self.replay("short.fits", "--speed", "2", "--rate", "5"), "give one", status=2)
        self.assert_refused(self.replay("-c", "sensor.cfg", "pairs.fits", "--speed", "2"), "--speed is for recordings")
        self.set_keys(extra="pairing = { coadd = 2; };")
        self.assert_refused(self.replay("-c", "sensor.cfg", "short.fits"), "pairing.coadd = 1")

    def test_sums_need_a_config_that_expects_them_and_a_refused_pair_does_not(self):
        self.begin("start = true;", "pairing = { coadd = 2; max_wait_ms = 600000; };")
        self.send(wire.frames(self.pairs[0], settling=True))
        self.camera.send(self.messages[0])
        self.send(self.messages[0])
        self.ctl("record", "stop")
        self.assert_repeated(self.files(), "-c", "sensor.cfg")
        lines = self.json_lines(*self.replay("-c", "sensor.cfg", "--lockstep", *self.files()))
        self.assertEqual([line["valid"] for line in lines], [answer.valid for answer in self.answers])
        self.set_keys()
        refused = self.spawn(PHASEDIV, "solve", "-c", "sensor.cfg", *self.files(), **PIPES)
        self.assertIn("recorded with pairing.coadd = 2", refused.communicate(timeout=TIMEOUT_S)[1])
        self.assertEqual(refused.returncode, 1)

    def test_a_daemon_that_is_paused_or_refuses_replayed_frames_is_named(self):
        self.simulate("pairs.fits")
        self.configure(QUICK_HEARTBEAT.replace("}", "accept_replayed = false; }"))
        self.start_daemon()
        self.assert_refused(self.replay("-c", "sensor.cfg", "pairs.fits"), "service.accept_replayed")
        self.ctl("pause")
        self.assert_refused(self.replay("-c", "sensor.cfg", "pairs.fits"), "is paused", "ctl resume")
