"""phasediv loop: its steps, its limits, when it holds, and what the sensor is told of its moves."""

import contextlib
import itertools
import math
import os
import signal
import struct
import subprocess
import time
import zlib

import fitsfile
import streams
import wire
from bridge_case import MODES, STAR, BridgeCase
from command_case import PHASEDIV
from daemon_case import PATIENCE_S, QUICK_HEARTBEAT

LIMITS = ("--mirror", "dm", "--stroke", "100", "--slew", "30", "--settle", "0", "--max-age", "60000")
ONE_CAMERA = "\n".join(line for line in STAR.splitlines() if "channels" not in line)
ONE_CAMERA = ONE_CAMERA.replace("last_mode", "mirror_frames = 3; last_mode")
DITHER = 11


def modes(**by_name: float) -> list[float]:
    return [by_name.get(f"z{noll}", 0.0) for noll in range(2, 2 + MODES)]


class LoopCase(BridgeCase):
    def setUp(self):
        super().setUp()
        self.offer_results()
        self.mirror = self.make("dm", (MODES, 1), "f")

    def start_loop(self, *options: str):
        loop = self.start("loop", *LIMITS, "--leak", "0", *options)
        self.greet()
        return loop

    def step(self, values: list[float], **options) -> list[float]:
        count = self.mirror.count
        self.publish_until(lambda: self.mirror.count > count, "a step", values, **options)
        self.assertEqual(self.mirror.count, count + 1)
        return self.mirror.read()

    def assert_holds(self, words: str, values: list[float], **options) -> None:
        count, known = self.mirror.count, len(self.said("loop"))
        self.publish_until(lambda: words in self.said("loop")[known:], words, values, **options)
        self.assertEqual(self.mirror.count, count)

    def use_matrix(self, rows: list[list[float]]):
        """Returns what makes the output block for a result."""
        flat = [value for row in rows for value in row]
        self.write("matrix.fits", fitsfile.primary(fitsfile.Image((len(rows), MODES), flat)))
        self.configure('output = { matrix_file = "matrix.fits"; };')
        self.mirror = self.make("dm", (len(rows), 1), "d")
        label = struct.pack("<I60s", zlib.crc32(struct.pack(f"<{len(flat)}f", *flat)), b"matrix.fits")
        prefix = struct.pack("<I68x", len(rows)) + label
        return lambda *values: wire.block(wire.OUTPUT, prefix + struct.pack(f"<{len(values)}f", *values))


class Steps(LoopCase):
    def test_it_integrates_and_leaks_from_where_the_mirror_is(self):
        self.mirror = self.make("dm", (4, 2), "f")  # without tip and tilt
        self.mirror.write([40, 0, 0, 0, 0, 0, 0, -8])
        self.start_loop("--gain", "0.25", "--leak", "0.125")
        self.assertEqual(self.step(modes(z2=99, z4=20, z5=-8)), [30, 2, 0, 0, 0, 0, 0, -7])

    def test_the_limits_hold_across_restarts_and_other_writers(self):
        wavefront = modes(z4=-1e30, z5=-20)
        loop = self.start_loop()
        self.assertEqual(self.step(wavefront), modes(z4=30, z5=3))  # the step keeps its shape
        self.assertEqual(self.start("loop", *LIMITS).wait(PATIENCE_S), 1)
        loop.kill()
        loop.wait()
        self.mirror.begin(modes(z4=30))  # as if killed in mid-write
        self.start_loop()
        self.wait_until(lambda: self.mirror.count == 2, "the write to be ended")
        self.assert_close([self.step(wavefront)[2] for _ in range(4)], [60, 90, 100, 100], 1e-4)
        self.mirror.write(modes(z4=-50))
        self.assert_close([self.step(wavefront)[2]], [-20], 1e-4)
        self.mirror = self.make("dm", (MODES, 1), "f")
        self.assertEqual(self.step(wavefront)[2], 30)

    def test_it_never_writes_to_a_stream_that_was_replaced(self):
        self.start_loop()
        self.step(modes(z4=20))
        for _ in range(5):
            old, self.mirror = self.mirror, self.make("dm", (MODES, 1), "f")
            self.assertEqual((self.step(modes(z4=20)), old.count), (modes(z4=-10), 1))

    def test_it_leaves_a_mirror_alone_that_no_step_brings_within_both_limits(self):
        self.start_loop()
        for value in 150, math.nan:
            self.mirror.write(modes(z3=value))
            self.assert_holds(f"command 1 (from 0) is {value}", modes(z4=20))

    def test_it_holds_unless_a_result_is_valid_recent_live_and_of_light_after_its_move(self):
        self.start_loop()
        before_ns = time.monotonic_ns()
        self.step(modes(z4=20))
        for options in {"start_ns": before_ns}, {"age_s": 61}, {"replayed": True}:
            self.publish(modes(z5=20), **options)
            time.sleep(0.05)
        self.assert_holds("no brighter than its noise", modes(), valid=False, flags=["no_light"])
        self.assert_holds("after the latency budget", modes(z5=20), flags=["late"])
        self.assert_holds("not those of the loop's config", [20.0] * 14)
        self.beat(wire.PAUSED)
        self.assert_holds("open: the sensor is paused", modes(z5=20))
        self.publish(modes(), valid=False, flags=["no_light"])  # in place of any that is still on its way
        self.beat(wire.RUNNING)
        self.assertEqual(self.step(modes(z4=20)), modes(z4=-20))

    def test_it_holds_without_the_output_that_a_reload_gave_the_daemon(self):
        self.start_loop()
        output = wire.block(wire.OUTPUT, struct.pack(f"<IB131x{MODES}f", MODES, 1, *modes(z4=8)))
        self.assertEqual(self.step(modes(z4=20), blocks=output, config_generation=2), modes(z4=-4))
        self.assert_holds("motion is lost", modes(z4=20), config_generation=2)
        self.assertEqual(self.step(modes(z4=20), config_generation=3), modes(z4=-14))

    def test_it_adds_the_dither_of_an_invalid_result_to_and_fro(self):
        self.start_loop()
        dither = wire.block(DITHER, struct.pack(f"<HHH2x{MODES}f", 1, 2, MODES, *modes(z4=20)))
        for wanted in 20, 0:
            self.sequence += 1  # a result that was passed over had the other sign
            self.assertEqual(self.step(modes(), valid=False, flags=["no_diversity"], blocks=dither), modes(z4=wanted))

    def test_a_full_log_holds_up_neither_a_step_nor_a_stop(self):
        ends = os.pipe2(os.O_NONBLOCK)
        for end in ends:
            self.addCleanup(os.close, end)
        with contextlib.suppress(BlockingIOError):
            while os.write(ends[1], bytes(4096)):
                pass
        os.set_blocking(ends[1], True)
        loop = self.spawn(PHASEDIV, "loop", "-c", "sensor.cfg", *self.place, *LIMITS, "--mirror=./dm", stderr=ends[1])
        self.greet()
        self.assert_close([self.step(modes(z4=20))[2] for _ in range(2)], [-10, -19.99], 1e-4)
        loop.terminate()
        self.assertEqual(loop.wait(PATIENCE_S), -signal.SIGTERM)

    def test_what_cannot_work_is_named(self):
        loop = ["loop", "-c", "sensor.cfg", *self.place]
        self.assert_refused([*loop, "--mirror", "./dm", "--stroke", "1"], "--slew", status=2)
        self.assert_refused([*loop, *LIMITS, "--stroke", "1:0"], "LOW:HIGH", status=2)
        for shape, code, words in ((7, 1), "f", "it has 7 commands"), ((MODES, 1), "H", "integers"):
            self.make("dm", shape, code)
            self.assert_refused([*loop, *LIMITS, "--mirror", "./dm"], words, status=78)
        self.use_matrix([modes(z4=1), modes(z5=1)])
        self.write("response.fits", fitsfile.primary(fitsfile.filled(MODES, 2, -1)))
        self.assert_refused([*loop, *LIMITS, "--response", "response.fits"], "run away", status=78)


class Announcing(LoopCase):
    def start_camera(self, channels: int, options=("--exposure", "0.001")) -> subprocess.Popen:
        self.take_frames()
        self.camera = self.make("cam", (4, 3, channels), "H")
        return self.start_reading({"cam": self.camera}, *options)

    def expose(self, time_ns: int | None = None):
        self.camera.write([1] * 12, time_ns=time_ns)
        return self.receive(wire.FRAMES, lambda got: got.tag == self.camera.count, self.frames)

    def soon_after_the_move_ns(self) -> int:
        time.sleep(0.002)
        return self.mirror.get("q", 200) * 10**9 + self.mirror.get("q", 208) + 10**6

    def await_still_frames(self) -> None:
        time.sleep(0.1)  # for the bridge to find the log
        while self.next_frames(lambda: self.camera.write([1] * 12)).settling:
            pass

    def change_of(self, message) -> list[float]:
        self.assertFalse(message.settling)
        block = message.blocks.get(wire.MIRROR_CHANGE)
        return list(struct.unpack_from(f"<{MODES}f", block, 8)) if block else modes()

    def test_a_clipped_move_rides_on_the_first_exposure_that_saw_it(self):
        output = self.use_matrix([modes(z4=0.5, z5=0.5), modes(z4=0.5, z5=-0.5)])
        self.start_camera(2)
        self.start_loop("--stroke", "10", "--gain", "1", "--settle", "50")
        self.assertEqual(self.step(modes(), blocks=output(0, 0)), [0, 0])
        self.await_still_frames()
        before_ns = streams.tai_ns()
        self.assertEqual(self.step(modes(z4=20, z5=12), blocks=output(16, 4)), [-10, -4])
        moving_ns = self.soon_after_the_move_ns()
        self.step(modes(), blocks=output(0, 0))  # so the move before it is in the log
        self.assertEqual(self.change_of(self.expose(before_ns)), modes())  # exposed before, and sent after
        self.assertTrue(self.expose(moving_ns).settling)
        while (got := self.expose()).settling:
            pass
        self.assert_close(self.change_of(got), modes(z4=-14, z5=-6), 1e-4)
        self.assertEqual(self.change_of(self.expose()), modes())

    def start_still(self) -> subprocess.Popen:
        loop = self.start_loop("--settle", "50")
        self.step(modes())
        self.await_still_frames()
        return loop

    def test_a_move_is_marked_to_its_end_also_if_the_loop_has_gone(self):
        bridge = self.start_camera(2)
        loop = self.start_still()
        self.step(modes(z4=20))
        times_ns = itertools.count(self.soon_after_the_move_ns(), 1000)
        loop.kill()
        loop.wait()
        time.sleep(0.1)  # for the bridge to notice
        self.assertEqual([self.expose(next(times_ns)).settling for _ in range(3)], [True] * 3)
        bridge.kill()
        bridge.wait()
        self.start_reading({"cam": self.camera}, "--exposure", "0.001")
        self.assertTrue(self.next_frames(lambda: self.camera.write([1] * 12, time_ns=next(times_ns))).settling)
        self.assertFalse(self.expose().settling)

    def test_a_frame_may_have_been_exposed_since_the_one_before(self):
        self.start_camera(2, options=())
        self.start_still()
        before_ns = streams.tai_ns()
        time.sleep(0.002)
        for frame in range(3):
            self.assertFalse(self.expose(before_ns + frame * 100000).settling)
        self.step(modes(z4=20))
        time.sleep(0.1)
        self.assertTrue(self.expose().settling)
        self.assertEqual(self.change_of(self.expose()), modes(z4=-10))

    def test_a_frame_without_a_time_may_have_ended_as_late_as_it_was_found(self):
        bridge = self.start_camera(2)
        self.start_still()
        bridge.send_signal(signal.SIGSTOP)
        os.waitpid(bridge.pid, os.WUNTRACED)
        self.step(modes(z4=20))
        self.camera.write([1] * 12, time_ns=0)
        bridge.send_signal(signal.SIGCONT)
        self.assertTrue(self.receive(wire.FRAMES, lambda got: got.tag == self.camera.count, self.frames).settling)

    def test_frames_of_a_move_are_withheld_where_the_mirror_is_the_diversity(self):
        self.configure("", ONE_CAMERA)
        self.start_camera(1)
        self.start_still()
        last = self.expose()
        self.step(modes(z4=20))
        self.camera.write([1] * 12, time_ns=self.soon_after_the_move_ns())
        self.wait_until(lambda: not self.camera.posts(9), "the bridge to wake")
        time.sleep(1)
        got = self.expose()
        self.assertEqual((self.change_of(got), got.tag - last.tag), (modes(z4=-10), 2))
        self.assertEqual(got.counter0 - last.counter0, 1)


class WithTheDaemon(BridgeCase):
    """A mirror in front of a star. Each test sets `wavefront`, which its commands give."""

    def light(self, commands: list[float]) -> list[int]:
        terms = ",".join(f"{noll}={nm}" for noll, nm in self.wavefront(commands).items())
        pair = self.simulate_pairs(f"--zernike={terms}", f"--noise-seed={self.camera.count + 1}")[0][0]
        return [int(value) for plane in pair for value in plane.values]

    def expose(self) -> None:
        """The light is stamped with the time at which the mirror was read."""
        count, time_ns, commands = self.mirror.count, streams.tai_ns(), self.mirror.read()
        pixels = self.light(commands)
        if self.mirror.count == count:
            self.camera.write(pixels, time_ns=time_ns)
        time.sleep(0.05)

    def test_its_pokes_give_the_matrix_that_closes_it(self):
        self.configure(QUICK_HEARTBEAT + "images = { rate_hz = 1000; };", STAR)
        self.mirror, self.camera = self.make("dm", (2, 1), "f"), self.make("cam", (64, 64, 2), "H")
        self.wavefront = lambda commands: {4: 30 + 100 * commands[0] + 20 * commands[1], 6: -20 + 80 * commands[1]}
        daemon = self.start_daemon()
        self.start_reading({"cam": self.camera}, "--exposure", "0.1")
        limits = ["--mirror", "dm", "--stroke=-0.4:1", "--slew", "0.3", "--max-age", "60000"]
        poker = self.start("loop", *limits, "--poke", "0.5")
        self.wait_until(lambda: poker.poll() is not None or self.expose(), "the pokes")
        self.assertEqual((poker.returncode, self.mirror.read()), (0, [0, 0]), self.said("loop"))
        table = fitsfile.read_primary(self.folder / "pokes-commands.fits")[0]
        self.assert_close(table.values, [0, 0, 0.5, 0, -0.4, 0, 0, 0.5, 0, -0.4], 1e-6)
        self.succeeds(*self.said("loop").splitlines()[-1].split()[1:])
        self.assertEqual(self.start("loop", *limits, "--poke", "0.5").wait(PATIENCE_S), 1)
        self.assertIn("--overwrite", self.said("loop"))

        self.stop_if_running(daemon)
        self.configure(QUICK_HEARTBEAT + 'output = { matrix_file = "sensor-matrix.fits"; };', STAR)
        self.start_daemon()
        self.start("loop", *limits, "--gain", "0.8", "--response", "sensor-response.fits")
        count = self.mirror.count
        self.wait_until(lambda: self.mirror.count >= count + 5 or self.expose(), "five steps")
        self.assert_close(self.mirror.read(), [-0.35, 0.25], 0.02)

    def test_it_closes_on_one_camera_with_the_mirror_as_the_diversity(self):
        self.configure(QUICK_HEARTBEAT, ONE_CAMERA)
        self.mirror, self.camera = self.make("dm", (MODES, 1), "f"), self.make("cam", (64, 64), "H")
        static = modes(z4=-35, z6=30, z7=20)
        self.wavefront = lambda commands: dict(enumerate(map(sum, zip(static, commands, strict=True)), 2))
        self.start_daemon()
        self.start_reading({"cam": self.camera}, "--exposure", "0.1")
        self.start("loop", *LIMITS)
        self.results = self.subscribe(self.endpoint("coefficients"))
        valid_count = 0

        def is_flat():
            nonlocal valid_count
            while self.results.poll(0):
                valid_count += getattr(wire.decode(self.results.recv()), "valid", False)
            left = self.wavefront(self.mirror.read())
            return valid_count >= 6 and abs(left.pop(4)) < 25 and max(map(abs, left.values())) < 3  # Z4 is dithered

        self.wait_until(lambda: is_flat() or self.expose(), "a flat wavefront")
