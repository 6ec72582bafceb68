"""The daemon, replay and watch on the shared-memory lane."""

import json
import os
import signal
import subprocess
from pathlib import Path

import fitsfile
import lane
import wire
from command_case import CONFIG, PHASEDIV, SIZE
from daemon_case import BACKEND, PATIENCE_S, PHASEDIVD, QUICK_HEARTBEAT, DaemonCase


class LaneCase(DaemonCase):
    def setUp(self):
        super().setUp()
        self.names = {role: f"phasediv-test-{os.getpid()}-{role}" for role in ("frames", "coefficients")}
        self.files = [Path("/dev/shm", name) for name in self.names.values()]
        for file in self.files:
            self.addCleanup(file.unlink, missing_ok=True)
        self.use_lanes()

    def use_lanes(self, roles=("frames", "coefficients"), sockets: str = "", extra: str = "") -> None:
        sockets += "".join(f'{role} = "shm://{self.names[role]}"; ' for role in roles)
        self.configure(f"{QUICK_HEARTBEAT} sockets = {{ {sockets} }}; {extra}")

    def attach(self) -> None:
        self.camera, self.results = lane.Camera(self.names["frames"]), lane.Subscriber(self.names["coefficients"])
        self.addCleanup(self.camera.close)
        self.addCleanup(self.results.close)

    def command(self, name: str, *arguments: str) -> list[str]:
        return [name, "-c", "sensor.cfg", *self.place, "--json", *arguments]

    def start(self, name: str, *arguments: str) -> subprocess.Popen:
        return self.spawn(PHASEDIV, *self.command(name, *arguments), stdout=subprocess.PIPE, stderr=subprocess.PIPE)


class Commands(LaneCase):
    def test_any_mix_of_lanes_and_sockets_gives_the_results_and_images_of_solve(self):
        self.simulate("pairs.fits", "--pairs", "8", "--drift", "5")
        solved = self.solve("pairs.fits", "--backend", BACKEND, "--restored", "solved.fits")
        both = ("frames", "coefficients")
        for roles, wait in [(both, "block"), (both, "spin"), (both[:1], "block"), (both[1:], "spin")]:
            with self.subTest(roles=roles, wait=wait):
                self.use_lanes(roles, extra=f'realtime = {{ wait = "{wait}"; }}; images = {{ rate_hz = 1000; }};')
                daemon = self.start_daemon()
                lines = self.json_lines(*self.command("replay", "pairs.fits", "--restored", "got.fits", "--overwrite"))
                self.stop_if_running(daemon)
                self.assertFalse(any(file.exists() for file in self.files))
                for got, wanted in zip(lines, solved, strict=True):
                    self.assertEqual((got["valid"], got["lock"]), (True, wanted["lock"]))
                    self.assert_close(got["coefficients_nm"], wanted["coefficients_nm"], 0.02)
                got, wanted = (fitsfile.read_primary(self.folder / name)[0] for name in ("got.fits", "solved.fits"))
                self.assert_close(got.values, wanted.values, 1e-3 * max(wanted.values))

    def test_under_a_flood_every_pair_is_counted_and_each_image_is_of_its_own_pair(self):
        (bright,), _ = self.simulate_pairs()
        dark = [0.0] * SIZE * SIZE
        planes = [*bright[0].values, *bright[1].values, *(dark * 4)]
        self.write("mixed.fits", fitsfile.primary(fitsfile.Image((6, SIZE, SIZE), planes)))
        self.use_lanes(extra="images = { rate_hz = 200; };")
        self.start_daemon()
        images = self.subscribe(self.endpoint("images"))
        self.results = lane.Subscriber(self.names["coefficients"])
        self.addCleanup(self.results.close)
        self.heartbeat(lambda beat: beat.images_wanted)
        lines = self.json_lines(*self.command("replay", "mixed.fits", "--rate", "5000", "--loop", "500"))
        self.assertEqual((lines[-1]["pair"], lines[-1]["skipped"]), (1499, 1500 - len(lines)))
        self.assertEqual([line["valid"] for line in lines], [line["pair"] % 3 == 0 for line in lines])
        self.assertEqual([line for line in lines if line["latency_us"] > line["round_trip_us"]], [])
        pair = None
        while pair != 1499:
            image = self.receive(wire.IMAGE, socket=images)
            pair = image.counter0
            self.assertEqual(sum(value > 0 for value in image.pixels), 0 if pair % 3 else SIZE * SIZE)
        self.attach()
        counters = self.heartbeat().counters
        self.assertEqual((counters["received"], counters["missed"]), (1500, 0))

    def test_watch_carries_on_while_the_camera_and_the_daemon_are_killed_and_return(self):
        self.simulate("pairs.fits")
        watch, run_ids = self.start("watch"), set()
        for _ in range(2):
            daemon = self.start_daemon()
            camera = self.start("replay", "pairs.fits", "--loop", "0", "--rate", "100")
            run_id = json.loads(camera.stdout.readline())["run_id"]
            self.assert_refused(self.command("replay", "pairs.fits"), "another camera")
            camera.kill()
            camera.wait()
            (last,) = self.json_lines(*self.command("replay", "pairs.fits"))
            while (seen := json.loads(watch.stdout.readline()))["tag"] != last["tag"]:
                self.assertEqual(seen["run_id"], run_id)
            run_ids.add(run_id)
            daemon.kill()
            daemon.wait()
        self.assertEqual(len(run_ids), 2)

    def test_a_second_daemon_is_refused_whatever_its_run_directory(self):
        self.start_daemon()
        second = self.spawn(PHASEDIVD, "-c", "sensor.cfg", "--run-dir", "other", stderr=subprocess.PIPE)
        self.assertIn("another phasedivd is already using shm://", second.communicate(timeout=PATIENCE_S)[1])
        self.assertEqual(second.returncode, 1)
        self.attach()
        self.assertEqual(self.heartbeat().state, wire.NO_FRAMES)

    def test_larger_frames_need_their_key(self):
        self.write("large.cfg", CONFIG.replace(f"size = {SIZE}", "size = 192"))
        self.simulate("large.fits", config="large.cfg")
        daemon = self.start_daemon()
        self.assert_refused(self.command("replay", "large.fits"), "sockets.shm_frame_px")
        self.stop_if_running(daemon)
        self.use_lanes(sockets="shm_frame_px = 192;")
        self.start_daemon()
        self.assertTrue(self.json_lines(*self.command("replay", "large.fits"))[0]["valid"])

    def test_the_null_solver_needs_no_backend_and_nothing_that_it_says_is_valid(self):
        self.simulate("pairs.fits")
        for roles in ([], ["frames", "coefficients"]):
            self.use_lanes(roles)
            daemon = self.start_daemon([*self.place, "--null-solver", "--backend", "missing"])
            (line,) = self.json_lines(*self.command("replay", "pairs.fits"))
            self.assertEqual((line["valid"], line["flags"], line["coefficients_nm"]), (False, ["not_solved"], [0] * 10))
            self.stop_if_running(daemon)


class FromTheManual(LaneCase):
    def test_the_mirror_change_of_a_skipped_pair_keeps_the_lock(self):
        (before,), _ = self.simulate_pairs("--zernike", "4=80,6=60")
        (after,), _ = self.simulate_pairs("--zernike", "4=5,6=0")
        daemon = self.start_daemon()
        self.attach()
        self.ask(wire.frames(before, counter0=1))
        daemon.send_signal(signal.SIGSTOP)
        os.waitpid(daemon.pid, os.WUNTRACED)
        self.camera.send(wire.frames(before, blocks=wire.mirror_change(4, [-75, 0, -60]), counter0=2))
        self.camera.send(wire.frames(after, tag=7, counter0=6), overtaken_nm={4: -75, 6: -60})
        daemon.send_signal(signal.SIGCONT)
        result = self.receive(wire.COEFFICIENTS)
        self.assertEqual((result.tag, result.skipped, result.lock), (7, 1, wire.TRACKING))
        self.assertEqual(self.heartbeat().counters["missed"], 3)
        self.assertEqual(self.ask(wire.frames(before)).lock, wire.ACQUIRED)

    def test_bad_slots_are_counted_and_the_next_pair_is_answered(self):
        (pair,), _ = self.simulate_pairs()
        daemon = self.start_daemon()
        self.attach()
        good = wire.frames(pair)
        faults = [
            lambda: self.camera.send(good, length=2**32 - 1),
            lambda: self.camera.send(good, overtaken_nm={5: float("nan")}),
            lambda: self.camera.put(lane.NEWS, b"\xff" * 8),
            lambda: self.camera.send(b"junk" * 100),
        ]
        for count, fault in enumerate(faults, 1):
            fault()
            self.heartbeat(lambda beat, count=count: beat.counters["dropped_malformed"] == count)
        self.assertTrue(self.ask(good).valid)
        lane.Camera(self.names["frames"]).close()
        self.heartbeat(lambda beat: beat.counters["disconnects"] == 2)
        self.stop_if_running(daemon)
        self.heartbeat(lambda beat: beat.state == wire.STOPPING)
