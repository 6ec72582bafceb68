"""What phasedivd publishes, seen by a client that knows only docs/protocol.md."""

import math
import runpy
import struct
import time
import unittest

import fitsfile
import wire
from command_case import CONFIG, ROOT, SIZE
from daemon_case import BACKEND, QUICK_HEARTBEAT, DaemonCase

SAME_NM = 0.02  # two runs of one backend differ only in the order of sums
TRUE_NM = 5


class Results(DaemonCase):
    def test_a_result_has_the_wavefront_and_echoes_the_frame_message(self):
        (pair,), (truth,) = self.simulate_pairs("--zernike", "4=30,5=20,7=-25", "--shift", "2,-1")
        self.start_daemon()
        self.connect()
        echoed = {"tag": 2**64 - 5, "replayed": True, "exposure_clock": 3, "counter0": 7, "counter1": 9}
        echoed |= {"start0_ns": 10**18, "start1_ns": -4, "duration0_ns": 500, "duration1_ns": 600}
        before_ns = time.monotonic_ns()
        result = self.ask(wire.frames(pair, **echoed))

        self.assertEqual({name: getattr(result, name) for name in echoed}, echoed)
        self.assertTrue(before_ns < result.receipt_ns < result.publication_ns < time.monotonic_ns())
        self.assertEqual((result.valid, result.lock, result.flags), (True, wire.ACQUIRED, set()))
        self.assertEqual((result.run_id, result.sequence, result.config_generation), (self.greeting.run_id, 1, 1))
        self.assertEqual((result.basis, result.first_mode, result.count, result.has_tip_tilt), (1, 2, 10, False))
        self.assertEqual((result.wavelength_nm, result.clock, result.backend), (630, 1, self.greeting.backend))
        self.assertIn(BACKEND, ("auto", result.backend))
        self.assert_close(result.coefficients_nm, truth["coefficients_nm"], TRUE_NM)
        self.assertTrue(all(0 < sigma < TRUE_NM for sigma in result.sigma_nm[2:]), result.sigma_nm)
        self.assertAlmostEqual(result.flux0 / sum(value - 100 for value in pair[0].values), 1, places=3)
        self.assertEqual(set(result.blocks) - {wire.AGE}, {wire.REGISTRATION, wire.CALIBRATION})
        self.assert_close(struct.unpack("<3f", result.blocks[wire.REGISTRATION]), [2, -1, 1], 0.2)

    def test_every_pixel_type_gives_the_same_result(self):
        (pair,), _ = self.simulate_pairs("--zernike", "4=40", "--type", "uint8")
        results = []
        for pixel_type in wire.PIXEL_CODES:
            daemon = self.start_daemon()
            self.connect()
            results.append(self.ask(wire.frames(pair, pixel_type)))
            self.stop_if_running(daemon)
        self.assertEqual(len({result.run_id for result in results}), 3)
        for result in results:
            self.assertTrue(result.valid, result.flags)
            self.assert_close(result.coefficients_nm, results[0].coefficients_nm, SAME_NM)

    def test_a_message_from_a_later_version_is_understood(self):
        (pair,), _ = self.simulate_pairs()
        self.start_daemon()
        self.connect()
        unknown_blocks = wire.block(0x80000001, b"odd") + wire.block(999, b"")
        self.assertTrue(self.ask(wire.frames(pair, blocks=unknown_blocks, extra_header=64)).valid)

    def test_the_example_in_the_manual_works(self):
        (pair,), (truth,) = self.simulate_pairs()
        self.start_daemon()
        example = runpy.run_path(str(ROOT / "examples/python/client.py"))
        planes = [struct.pack(f"<{SIZE * SIZE}H", *map(int, plane.values)) for plane in pair]
        by_mode = example["measure"](str(self.run_dir), *planes, SIZE, SIZE)
        self.assert_close([by_mode[noll] for noll in range(2, 12)], truth["coefficients_nm"], TRUE_NM)

    def test_pairs_without_signal_are_published_as_invalid(self):
        (pair,), _ = self.simulate_pairs()
        self.start_daemon()
        self.connect()
        for value in (100.0, 0.0, math.nan, math.inf, 3e38, -3e38):
            with self.subTest(value):
                result = self.ask(wire.frames([fitsfile.filled(SIZE, SIZE, value)] * 2, wire.FLOAT32))
                self.assertEqual((result.valid, set(result.coefficients_nm + result.sigma_nm)), (False, {0}))
                self.assertTrue(result.flags)
        self.assertTrue(self.ask(wire.frames(pair)).valid)
        self.assertEqual(self.heartbeat().counters["invalid"], 6)

    def test_swapped_channels_are_refused_and_explained_once(self):
        (pair,), _ = self.simulate_pairs()
        daemon = self.start_daemon()
        self.connect()
        for _ in range(2):
            self.assertIn("channels_swapped", self.ask(wire.frames(pair[::-1])).flags)
        self.stop_if_running(daemon)
        self.assertEqual(self.log().count("check that the camera sends them in the order"), 1)

    def test_a_settling_pair_is_refused_and_keeps_the_lock(self):
        (pair,), _ = self.simulate_pairs()
        self.start_daemon()
        self.connect()
        self.ask(wire.frames(pair))
        settling = self.ask(wire.frames(pair, settling=True))
        self.assertEqual((settling.valid, settling.flags), (False, {"settling"}))
        self.assertEqual(self.ask(wire.frames(pair)).lock, wire.TRACKING)

    def test_an_announced_mirror_change_keeps_the_lock(self):
        (before,), _ = self.simulate_pairs("--zernike", "4=80,6=60")
        (after,), (truth,) = self.simulate_pairs("--zernike", "4=5,6=0")
        self.start_daemon()
        self.connect()
        self.ask(wire.frames(before))
        announced = self.ask(wire.frames(after, blocks=wire.mirror_change(4, [-75, 0, -60])))
        self.assertEqual(announced.lock, wire.TRACKING)
        self.assert_close(announced.coefficients_nm, truth["coefficients_nm"], TRUE_NM)
        self.assertEqual(self.ask(wire.frames(after)).lock, wire.TRACKING)
        self.assertEqual(self.ask(wire.frames(before)).lock, wire.ACQUIRED)

    def test_a_burst_is_answered_in_order_up_to_its_last_pair_and_all_are_counted(self):
        (pair,), _ = self.simulate_pairs()
        self.start_daemon()
        self.connect()
        message, count = wire.frames(pair), 300
        for tag in range(1, count + 1):
            self.camera.send(wire.with_tag(message, tag))
        self.camera.send(b"junk at the very end")
        results = [self.receive(wire.COEFFICIENTS)]
        while results[-1].tag != count:
            results.append(self.receive(wire.COEFFICIENTS))
        self.assertEqual([result.sequence for result in results], list(range(1, len(results) + 1)))
        self.assertEqual([result.tag - result.skipped for result in results], [result.sequence for result in results])
        counters = self.heartbeat(lambda beat: beat.counters["received"] == count + 1).counters
        self.assertEqual((counters["published"], counters["skipped"]), (len(results), count - len(results)))

    def test_under_an_impossible_budget_results_are_late_and_the_search_goes_on(self):
        (pair,), (truth,) = self.simulate_pairs()
        self.configure(QUICK_HEARTBEAT + "latency = { budget_us = 1; };")
        self.start_daemon()
        self.connect()
        message = wire.frames(pair)
        results = [self.ask(message)]
        self.assertEqual((results[0].valid, results[0].lock), (False, wire.SEARCHING))
        self.assertIn("unconverged", results[0].flags)
        self.assertTrue(any(struct.unpack_from("<10f", results[0].blocks[wire.PROVISIONAL], 8)))
        while not results[-1].valid and len(results) < 100:
            results.append(self.ask(message))
        self.assertTrue(all("late" in result.flags for result in results))
        self.assert_close(results[-1].coefficients_nm, truth["coefficients_nm"], TRUE_NM)
        self.assertEqual(self.heartbeat().counters["late"], len(results))


class Heartbeats(DaemonCase):
    def test_the_state_follows_the_frames(self):
        (pair,), _ = self.simulate_pairs()
        self.start_daemon()
        self.connect()
        self.assertEqual((self.greeting.state, self.greeting.interval_ms), (wire.NO_FRAMES, 50))
        self.assertEqual((self.greeting.last_receipt_ns, set(self.greeting.counters.values())), (0, {0}))
        self.ask(wire.frames(pair, counter0=10))
        result = self.ask(wire.frames(pair, counter0=14))
        idle = self.heartbeat(lambda beat: beat.state == wire.NO_FRAMES)
        self.assertGreaterEqual(idle.publication_ns - result.receipt_ns, 10**9)
        self.assertEqual((idle.last_receipt_ns, idle.lock), (result.receipt_ns, wire.TRACKING))
        self.assertEqual((idle.counters["published"], idle.counters["missed"]), (2, 3))

    def test_each_new_subscriber_is_greeted(self):
        self.configure("service = { heartbeat_ms = 60000; };")
        self.start_daemon()
        for _ in range(2):
            self.connect()
            self.assertLess(self.greeting.publication_ns - self.greeting.started_ns, 59 * 10**9)

    @unittest.skipUnless(BACKEND == "cpu", "a GPU has no solve that long")
    def test_the_heartbeat_goes_on_during_a_long_solve(self):
        large = CONFIG.replace(f"size = {SIZE}", "size = 512").replace("last_mode = 11", "last_mode = 66")
        self.configure("service = { heartbeat_ms = 10; }; images = { rate_hz = 0; };", large)
        (pair,), _ = self.simulate_pairs()
        self.start_daemon()
        self.connect()
        self.camera.send(wire.frames(pair))
        busy = self.heartbeat(lambda beat: beat.state == wire.BUSY)
        self.assertEqual((busy.counters["received"], busy.counters["published"]), (1, 0))


class BadMessages(DaemonCase):
    def test_each_is_counted_by_cause_and_logged_and_the_lock_survives(self):
        (pair,), _ = self.simulate_pairs()
        self.configure("service = { heartbeat_ms = 50; max_message_bytes = 200000; };")
        self.start_daemon()
        self.connect()
        good = wire.frames(pair)
        small = fitsfile.filled(SIZE - 1, SIZE, 500)
        cases = [
            ("short", [b""]),
            ("short", [good[:15]]),
            ("short", [good[:-1]]),
            ("oversize", [bytes(200001)]),
            ("multipart", [good[:128], good[128:]]),
            ("multipart", [good, good, b""]),
            ("version", [wire.frames(pair, version=2)]),
            ("malformed", [b"JUNK" + good[4:]]),
            ("malformed", [good + bytes(8)]),
            ("malformed", [wire.frames(pair, width1=SIZE + 1)]),
            ("malformed", [wire.frames(pair, width0=2**32 - 1, height0=2**32 - 1)]),
            ("malformed", [wire.frames(pair, channel_count=3)]),
            ("malformed", [wire.frames(pair, blocks=wire.mirror_change(4, [math.nan]))]),
            ("unsupported", [wire.frames(pair[:1])]),
            ("unsupported", [wire.encode(wire.HEARTBEAT, b"")]),
            ("unsupported", [wire.frames(pair, blocks=wire.mirror_change(4, [1], basis=7))]),
            ("unsupported", [wire.frames(pair, blocks=wire.mirror_change(4, [3e38]))]),
            ("frame_size", [wire.frames([pair[0], small])]),
        ]
        self.ask(good)
        expected = {name: 0 for name in wire.COUNTERS if name.startswith("dropped_")}
        for index, (cause, parts) in enumerate(cases, 1):
            with self.subTest(index=index, cause=cause):
                self.camera.send_multipart(parts)
                result = self.ask(wire.with_tag(good, index))
                self.assertEqual((result.tag, result.lock, result.dropped), (index, wire.TRACKING, index))
                expected[f"dropped_{cause}"] += 1
                counters = self.heartbeat().counters
                self.assertEqual({name: counters[name] for name in expected}, expected)
        self.wait_until(
            lambda: all(f"dropped_{cause}" in self.log() for cause, _ in cases), "a log line for each cause"
        )
        self.assertIn("protocol version 2; expected 1", self.log())
        self.assertRegex(self.log(), rf"dropped_frame_size.*{SIZE - 1}")

    def test_a_flood_of_junk_does_not_flood_the_log(self):
        start_s = time.monotonic()
        daemon = self.start_daemon()
        self.connect()
        for _ in range(20):
            for _ in range(100):
                self.camera.send(b"junk")
            self.heartbeat()
        self.heartbeat(lambda beat: beat.counters["dropped_short"] == 2000)
        self.stop_if_running(daemon)
        self.assertIn(self.log().count("dropped_short"), range(1, 3 + int(time.monotonic() - start_s) // 5))
        self.assertIn("dropped 2000", self.log())

    def test_the_sender_of_a_huge_message_is_cut_off_and_can_return(self):
        (pair,), _ = self.simulate_pairs()
        self.configure("service = { heartbeat_ms = 50; max_message_bytes = 200000; };")
        self.start_daemon()
        self.connect()
        self.camera.send(bytes((64 << 20) + 1))
        self.assertEqual(self.heartbeat(lambda beat: beat.counters["disconnects"]).counters["received"], 0)
        self.connect()
        self.assertTrue(self.ask(wire.frames(pair)).valid)


class Images(DaemonCase):
    def subscribe_to_images(self, topic: bytes = b""):
        images = self.subscribe(self.endpoint("images"), topic)
        self.heartbeat(lambda beat: beat.images_wanted)
        return images

    def test_a_single_pair_yields_the_image_that_solve_restores(self):
        (pair,), _ = self.simulate_pairs()
        self.solve("pairs.fits", "--backend", BACKEND, "--restored", "solved.fits")
        self.start_daemon()
        self.connect()
        images = self.subscribe_to_images(b"PDIV\x03\x00")
        result = self.ask(wire.frames(pair, tag=77))
        image = self.receive(wire.IMAGE, socket=images)
        self.assertEqual((image.tag, image.sequence, image.run_id, image.valid), (77, 1, result.run_id, True))
        self.assertEqual((image.width, image.height, image.kind, image.pixel_type), (SIZE, SIZE, 1, wire.FLOAT32))
        self.assertGreater(image.publication_ns, result.publication_ns)
        solved = fitsfile.read_primary(self.folder / "solved.fits")[0].values
        self.assert_close(image.pixels, solved, 1e-3 * max(solved))

    def test_images_keep_to_their_rate_and_end_with_the_last_pair(self):
        (pair,), _ = self.simulate_pairs()
        self.configure(QUICK_HEARTBEAT + "images = { rate_hz = 2; };")
        self.start_daemon()
        self.connect()
        images = self.subscribe_to_images()
        message = wire.frames(pair)
        first, *_ = [self.ask(wire.with_tag(message, tag)) for tag in range(1, 21)]
        last = self.receive(wire.IMAGE, lambda image: image.tag == 20, images)
        count = self.heartbeat(lambda beat: beat.publication_ns > last.publication_ns + 10**9).counters["images"]
        self.assertLessEqual(count, 1 + 2 * (last.publication_ns - first.publication_ns) / 1e9)

    def test_nothing_is_restored_while_nobody_subscribes(self):
        (pair,), _ = self.simulate_pairs()
        self.start_daemon()
        self.connect()
        self.subscribe(self.endpoint("images"), b"another topic")
        self.subscribe_to_images().close()
        self.heartbeat(lambda beat: not beat.images_wanted)
        self.ask(wire.frames(pair, tag=1))
        self.heartbeat(lambda beat: beat.state != wire.BUSY)
        images = self.subscribe_to_images()
        self.assertEqual(self.heartbeat().counters["images"], 0)
        self.ask(wire.frames(pair, tag=2))
        self.assertEqual(self.receive(wire.IMAGE, socket=images).tag, 2)
