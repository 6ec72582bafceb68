"""phasediv bridge: frames from streams, results to streams, and what must never pass."""

import os
import shutil
import time
import unittest
from pathlib import Path

import streams
import wire
from bridge_case import MODES, STAR, BridgeCase
from command_case import CONFIG, ROOT, SIZE
from daemon_case import PATIENCE_S, QUICK_HEARTBEAT

SAMPLES = Path(os.environ.get("PHASEDIV_SHARED", ROOT / "../shared")) / "streams"
SPLIT = CONFIG.replace("0.0; }", "0.0; origin = [0, 0]; }").replace("1.0; }", f"1.0; origin = [{SIZE}, 0]; }}")
SPLIT += 'pairing = { mode = "split"; };'
RAMP = list(range(12))
VALID, FLAGS, TAG, MODES_COUNT, STATE = range(5)


class Frames(BridgeCase):
    def setUp(self):
        super().setUp()
        self.configure("", SPLIT)
        self.take_frames()

    def receive_until(self, condition) -> list:
        messages = [wire.decode(self.frames.recv())]
        while not condition(messages[-1]):
            messages.append(wire.decode(self.frames.recv()))
        return messages

    def test_every_type_arrives_as_the_stream_is_made_anew(self):
        self.start("bridge", "cam")
        for width, code in enumerate(streams.CODES, 2):
            values = [-v if code in "bhiqfd" else v for v in range(3 * width)]
            camera = self.make("cam", (width, 3), code, header_bytes=streams.DAO_HEADER_BYTES if code == "H" else 384)
            while (got := self.next_frames(lambda c=camera, v=values: c.write(v))).width0 != width:
                pass
            self.assertEqual((got.height0, got.planes), (3, [values]), code)
            self.assertEqual(got.pixel_type, {"B": wire.UINT8, "H": wire.UINT16}.get(code, wire.FLOAT32))

    def test_a_stream_that_is_cut_short_in_place_is_followed(self):
        self.make("cam", (4, 3), "H")
        bridge = self.start("bridge", "cam", "--wait=spin")
        self.wait_until(lambda: "reading" in self.said("bridge"), "the bridge")
        os.truncate(self.path("cam"), 0)
        self.wait_until(lambda: "no stream's header" in self.said("bridge") or bridge.poll(), "the bridge to notice")
        self.path("cam").write_bytes(streams.empty((6, 2), "H"))
        camera = streams.Stream(self.path("cam"))
        self.assertEqual(self.next_frames(lambda: camera.write(RAMP)).width0, 6)

    def test_no_frame_is_old_torn_or_repeated(self):
        camera = self.make("cam", (4, 3), "H")
        camera.write([9] * 12)
        self.start_reading({"cam": camera})
        self.assertEqual(self.next_frames(lambda: camera.write([1] * 12)).planes, [[1] * 12])
        camera.begin([2] * 6)
        streams.LIBC.sem_post(camera.semaphore(9))
        time.sleep(0.1)
        camera.begin([2] * 12)
        camera.end(time_ns=(time_ns := streams.tai_ns()))
        seen = self.receive_until(lambda got: got.planes == [[2] * 12])
        camera.write([3] * 12, time_ns=time_ns)
        self.wait_until(lambda: "time stands still" in self.said("bridge") or camera.end(time_ns=time_ns), "a notice")
        camera.write([4] * 12, time_ns=streams.tai_ns() - 5 * 10**9)
        seen += self.receive_until(lambda got: got.planes == [[4] * 12])
        self.assertLessEqual({frozenset(got.planes[0]) for got in seen}, {frozenset({v}) for v in (1, 2, 4)})
        self.assertEqual(len({got.counter0 for got in seen}), len(seen))
        self.assertGreater(seen[-1].sent_ns - seen[-1].start0_ns - seen[-1].duration0_ns, 4.9e9)  # the daemon's age

    def test_a_ring_gives_its_newest_slice_with_or_without_times(self):
        camera = self.make("cam", (4, 3, 5), "h", ring=True)
        self.start_reading({"cam": camera}, "--exposure", "0.5")
        for index, time_ns in (3, None), (1, 0):
            while (got := self.next_frames(lambda i=index, t=time_ns: camera.write([-i] * 12, i, t))).planes[0][0] != (
                -index
            ):
                self.assertEqual(got.planes, [[-3] * 12])
            self.assertEqual((got.exposure_clock, got.duration0_ns, got.tag), (1, 500000, got.counter0))

    @unittest.skipUnless(SAMPLES.is_dir(), "the sample streams are not here")
    def test_the_samples_of_the_library_are_read(self):
        self.start("bridge", "cam")
        for name, index, first in ("camera", 0, 2000), ("ring", 1, 5000):
            shutil.copyfile(SAMPLES / f"{name}.im.shm", self.path("sample"))
            camera = streams.Stream(self.path("sample").rename(self.path("cam")))
            while (got := self.next_frames(lambda c=camera, i=index: c.end(i))).planes[0][0] != first:
                self.assertEqual(got.planes[0][0], 2000)
            self.assertEqual((got.width0, got.height0, got.planes), (24, 16, [list(range(first, first + 384))]))

    def test_streams_of_each_channel_go_together_only_if_their_times_agree(self):
        self.configure('pairing = { mode = "time"; window_us = 100; };')
        cameras = {"a": self.make("a", (4, 3), "H"), "b": self.make("b", (6, 2), "d")}
        self.start_reading(cameras)

        def write(value, lag_ns):
            time_ns = streams.tai_ns()
            cameras["a"].write([value] * 12, time_ns=time_ns)
            cameras["b"].write([value + 0.5] * 12, time_ns=time_ns - lag_ns)

        self.wait_until(lambda: "do not match" in self.said("bridge") or write(1, 1000000), "a notice")
        got = self.next_frames(lambda: write(2, 1000))
        self.assertEqual((got.planes, got.width1), ([[2] * 12, [2.5] * 12], 6))

    def test_an_alternating_camera_has_the_channel_of_its_slice(self):
        self.configure('pairing = { mode = "alternate"; };')
        camera = self.make("cam", (4, 3, 2), "H", ring=True)
        self.start_reading({"cam": camera})
        self.assertEqual(self.next_frames(lambda: camera.write(RAMP, 1)).first_channel, 1)

    def test_what_cannot_work_is_named(self):
        self.configure("")
        self.assert_refused(["bridge", "-c", "sensor.cfg", *self.place, "./a", "./b", "./c"], "3 streams", status=78)
        self.assert_refused(["bridge", "-c", "sensor.cfg", "./a", "./a"], "named twice", status=2)
        self.assert_refused(["bridge", "-c", "sensor.cfg", "./a", "--wait=poll"], "auto, spin or block", status=2)
        self.path("cam").write_bytes(streams.empty((4, 3), "H") + bytes(8))
        self.start("bridge", "cam")
        self.wait_until(lambda: "where its header implies" in self.said("bridge"), "the size to be refused")
        camera = self.make("cam", (4, 3), "H")
        self.wait_until(lambda: "name a stream for each" in self.said("bridge") or camera.write(RAMP), "a notice")


class Results(BridgeCase):
    def setUp(self):
        super().setUp()
        self.offer_results()

    def connect_bridge(self):
        bridge = self.start("bridge", "--out", "wfs", "--max-age", "60000")
        self.greet()
        self.modes, self.sigma, self.status = (self.opened(f"wfs_{name}") for name in ("modes", "sigma", "status"))
        return bridge

    def answer(self, tag: int, values: list[float], **options) -> list[float]:
        self.publish(values, tag=tag, **options)
        self.wait_until(lambda: self.status.read()[TAG] == tag, "the status")
        return self.status.read()

    def test_only_a_result_to_steer_by_is_a_new_command(self):
        self.connect_bridge()
        self.assertEqual(self.answer(1, [8.0] * MODES)[:STATE], [1, 0, 1, 1])
        self.assertEqual(self.answer(2, [0.0] * MODES, valid=False, flags=["no_light"])[:STATE], [0, 1, 2, 1])
        self.assertEqual(self.answer(3, [5.0] * MODES, flags=["late"])[VALID], 0)
        for options in {"age_s": 61}, {"replayed": True}:
            self.publish([6.0] * MODES, **options)
            time.sleep(0.05)
        self.beat(wire.PAUSED)
        status = self.answer(4, [7.0] * MODES)
        self.assertEqual((status[VALID], status[STATE]), (0, wire.PAUSED))
        self.assertEqual((self.modes.read(), self.sigma.read()), ([8] * MODES, [1] * MODES))
        self.assertEqual((self.modes.count, self.modes.posts(), self.sigma.count), (1, 1, 1))

    def test_validity_ends_with_the_lights_age_and_with_the_bridge(self):
        bridge = self.connect_bridge()
        self.publish_until(lambda: self.modes.count, "a command", [8.0] * MODES, age_s=59.8)
        self.wait_until(lambda: self.status.read()[FLAGS] == 1 << wire.FLAGS.index("stale"), "the result to expire")
        self.assertEqual(self.status.read()[VALID], 0)
        self.assertEqual(self.answer(1, [8.0] * MODES)[VALID], 1)
        bridge.terminate()
        bridge.wait(PATIENCE_S)
        self.assertEqual(self.status.read()[VALID], 0)

    def test_a_restart_keeps_the_streams_and_other_modes_make_them_anew(self):
        bridge = self.connect_bridge()
        self.answer(1, [8.0] * MODES)
        self.assertEqual(self.start("bridge", "--out", "wfs").wait(PATIENCE_S), 1)
        self.assertIn("another phasediv is writing", self.said("bridge"))
        bridge.kill()
        bridge.wait()
        first = self.modes
        self.connect_bridge()
        self.assertEqual(self.answer(2, [4.0] * MODES)[MODES_COUNT], 2)
        self.assertEqual(first.read(), [4] * MODES)
        self.answer(3, [2.0] * 14)
        self.assertEqual(self.opened("wfs_modes").read(), [2] * 14)

    def test_another_programs_stream_is_not_replaced_unasked(self):
        self.make("wfs_modes", (4, 3), "H").write(RAMP)
        self.assertEqual(self.start("bridge", "--out", "wfs").wait(PATIENCE_S), 78)
        self.assertIn("--overwrite", self.said("bridge"))
        self.assertEqual(self.opened("wfs_modes").read(), RAMP)
        self.start("bridge", "--out", "wfs", "--overwrite")
        self.opened("wfs_status")
        self.assertEqual(self.opened("wfs_modes").read(), [0] * MODES)


class WithTheDaemon(BridgeCase):
    def test_three_channels_give_the_wavefront_also_after_a_restart(self):
        lanes = f"pd-bridge-{os.getpid()}"
        base = STAR.replace("1.0; }", "1.0; }, { defocus_waves_pv = -1.0; }")
        self.configure(f'sockets = {{ frames = "shm://{lanes}"; }};' + QUICK_HEARTBEAT, base)
        pairs = self.simulate_pairs("--pairs=4", "--zernike=4=30,7=-20")[0]
        planes = [plane for pair in pairs for plane in pair]
        stacks = [[int(v) for plane in planes[at : at + 3] for v in plane.values] for at in range(0, 12, 3)]
        camera = self.make("cam", (64, 64, 3), "H")
        self.start_reading({"cam": camera}, "--out", "wfs", "--max-age", "60000")
        modes = self.opened("wfs_modes")
        for _ in range(2):
            daemon, count = self.start_daemon(), modes.count
            self.wait_until(lambda n=count: modes.count > n or camera.write(stacks[camera.count % 4]), "a result")
            self.assert_close(modes.read()[2:], [30, 0, 0, -20, 0, 0, 0, 0], 2)
            self.stop_if_running(daemon)
            self.wait_until(lambda: self.opened("wfs_status").read()[STATE] == 0, "the daemon's end to show")
