"""What a night brings: programs that die and return, a subscriber that stalls, too many frames, and junk."""

import contextlib
import itertools
import json
import os
import random
import signal
import socket
import subprocess

import fitsfile
import wire
from command_case import CONFIG, PHASEDIV, SIZE
from daemon_case import PATIENCE_S, PHASEDIVD, QUICK_HEARTBEAT
from stream_case import PATH_PAIRS, RETURNS_MEMORY, StreamCase, resident_kib


class Faults(StreamCase):
    def setUp(self):
        super().setUp()
        self.prepare_pairs()

    def start_camera(self) -> subprocess.Popen:
        command = [PHASEDIV, "replay", "-c", "sensor.cfg", *self.place, "--loop=0", "--rate=100", "--quiet"]
        return self.spawn(*command, "pairs.fits", stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)

    def start_subscriber(self) -> subprocess.Popen:
        command = [PHASEDIV, "watch", *self.place, "--json", f"--timeout={PATIENCE_S}"]
        return self.spawn(*command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)

    def read_after(self, subscriber: subprocess.Popen, is_new) -> dict:
        """The first such result, which must be valid and that of some pair of the file."""
        result = next(filter(is_new, map(json.loads, subscriber.stdout)))
        self.assertTrue(result["valid"])
        errors = [
            max(abs(a - b) for a, b in zip(result["coefficients_nm"][2:], truth["coefficients_nm"][2:], strict=True))
            for truth in self.truths
        ]
        self.assertLess(min(errors), 3)
        return result

    def kill(self, process: subprocess.Popen) -> None:
        process.kill()
        process.wait()

    def test_camera_subscriber_and_daemon_are_each_killed_and_restarted(self):
        daemon, subscriber, camera = self.start_daemon(), self.start_subscriber(), self.start_camera()
        run_id = self.read_after(subscriber, lambda _: True)["run_id"]

        self.kill(camera)
        self.wait_until(lambda: self.ctl("status")["state"] == "no frames", "the silence to be noticed")
        published = self.ctl("status")["counters"]["published"]
        camera = self.start_camera()
        self.assertEqual(self.read_after(subscriber, lambda result: result["sequence"] > published)["run_id"], run_id)

        self.kill(subscriber)
        published = self.ctl("status")["counters"]["published"]
        subscriber = self.start_subscriber()
        self.assertGreater(self.read_after(subscriber, lambda _: True)["sequence"], published)

        self.kill(daemon)
        self.start_daemon()
        self.assertEqual(camera.wait(PATIENCE_S), 1)  # replay does not go on with another daemon
        self.start_camera()
        result, status = self.read_after(subscriber, lambda result: result["run_id"] != run_id), self.ctl("status")
        self.assertEqual(result["run_id"], status["run_id"])
        self.assertLessEqual(result["sequence"], status["counters"]["received"])

    def test_a_stalled_subscriber_holds_up_nobody_and_takes_no_more_memory(self):
        daemon = self.start_daemon(flags=["--null-solver"])
        stalled = self.start_subscriber()
        self.connect()
        self.stream(0.01)
        stalled.stdout.readline()
        stalled.send_signal(signal.SIGSTOP)
        first = self.end_stream()["published"]
        self.heartbeat(lambda beat: beat.counters["published"] == first)

        resident = []
        for tag in range(6000):  # several times what the queues to the stalled one hold
            self.assertEqual(self.ask(self.message(tag)).tag, tag)
            if tag >= 3000 and tag % 100 == 0:
                resident.append(resident_kib(daemon.pid))
        self.assert_flat(resident, 512)
        stalled.send_signal(signal.SIGCONT)
        self.stream(0.01)
        sequences = (json.loads(line)["sequence"] for line in stalled.stdout)
        backlog = list(itertools.takewhile(lambda sequence: sequence <= first + 6000, sequences))
        self.assertLess(len(backlog), 4000)

    def test_in_bursts_the_last_pair_is_answered_and_memory_stays_flat(self):
        daemon = self.start_daemon(env=RETURNS_MEMORY)
        self.connect()
        resident = []
        for last in range(12, 13 * 40, 13):
            for tag in range(last - 12, last + 1):
                self.camera.send(self.message(tag))
            self.assert_right(self.receive(wire.COEFFICIENTS, lambda result, tag=last: result.tag == tag))
            resident.append(resident_kib(daemon.pid))
        counters = self.heartbeat(lambda beat: beat.counters["published"] + beat.counters["skipped"] == 520).counters
        self.assertEqual(counters["received"], 520)
        self.assert_flat(resident[10:], 1024)

    def test_the_first_good_pair_after_junk_is_valid(self):
        (stranger,), _ = self.simulate_pairs("--seed=7", name="stranger.fits")
        noise = random.Random(1)
        focused = self.pairs[0][0]
        junk = {
            "dark": [fitsfile.filled(SIZE, SIZE, 100)] * 2,
            "saturated": [fitsfile.filled(SIZE, SIZE, 65535)] * 2,
            "noise": [fitsfile.Image((SIZE, SIZE), [noise.gauss(5000, 70) for _ in focused.values]) for _ in range(2)],
            "one frame twice": [focused, focused],
            "two scenes": [focused, stranger[1]],
            "a shut channel": [focused, fitsfile.filled(SIZE, SIZE, 100)],
            "swapped": self.pairs[0][::-1],
        }
        self.start_daemon()
        self.connect()
        self.assert_right(self.ask(self.message(0)))
        for tag, (name, pair) in enumerate(junk.items(), 1):
            with self.subTest(name):
                refused = self.ask(wire.frames(pair))
                self.assertEqual((refused.valid, any(refused.coefficients_nm)), (False, False))
                self.camera.send(noise.randbytes(1000))
                self.assert_right(self.ask(self.message(tag)))
                self.assertEqual(self.ask(self.message(tag + PATH_PAIRS)).lock, wire.TRACKING)

    def test_a_config_can_refuse_replayed_frames_and_a_flag_overrides_it(self):
        self.configure("service = { heartbeat_ms = 50; accept_replayed = false; };")
        daemon = self.start_daemon()
        self.connect()
        self.ask(self.message(0))
        self.camera.send(wire.frames(self.pairs[0], replayed=True, blocks=wire.mirror_change(4, [90])))
        result = self.ask(self.message(1))
        self.assertEqual((result.tag, result.dropped, result.lock), (1, 1, wire.TRACKING))
        self.stop_if_running(daemon)
        self.start_daemon(flags=["--accept-replayed"])
        self.ctl("reload")
        self.connect()
        self.assertTrue(self.ask(wire.frames(self.pairs[0], replayed=True)).replayed)

    def test_the_limits_on_size_and_step_reach_the_results(self):
        self.configure(QUICK_HEARTBEAT + "validity = { max_step_nm = 4; };")
        self.start_daemon()
        self.connect()
        flags = [self.ask(self.message(tag)).flags for tag in (0, 1, 1)]
        self.assertEqual(flags, [set(), {"step_high"}, set()])
        self.configure(QUICK_HEARTBEAT + "validity = { max_rms_nm = 30; };")
        self.ctl("reload")
        result = self.ask(self.message(0))
        self.assertEqual((result.valid, result.flags), (False, {"rms_high"}))


class Systemd(StreamCase):
    def test_the_watchdog_is_fed_while_idle_and_not_while_the_sensing_thread_is_stuck(self):
        slow = CONFIG.replace(f"size = {SIZE}", "size = 512").replace("last_mode = 11", "last_mode = 66")
        self.configure(QUICK_HEARTBEAT, slow)
        (pair,), _ = self.simulate_pairs("--rms=400")
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.bind(str(self.folder / "notify"))
            manager.settimeout(PATIENCE_S)
            told = {"NOTIFY_SOCKET": str(self.folder / "notify"), "WATCHDOG_USEC": "40000"}
            self.start_daemon(flags=["--backend", "cpu"], env=os.environ | told)
            self.assertEqual([manager.recv(4096) for _ in range(4)][1:], [b"WATCHDOG=1"] * 3)
            self.connect()
            self.camera.send(wire.frames(pair))
            manager.setblocking(False)

            def feedings() -> int:
                count = 0
                with contextlib.suppress(BlockingIOError):
                    while True:
                        count += manager.recv(4096) == b"WATCHDOG=1"
                return count

            # The main thread sends these heartbeats, and would feed the watchdog between them.
            busy = 0
            while busy < 2:
                feedings()
                busy += self.heartbeat().state == wire.BUSY
            feedings()
            self.assertEqual([self.heartbeat().state for _ in range(5)], [wire.BUSY] * 5)
            self.assertEqual(feedings(), 0)
            self.assertEqual(self.ctl("status")["state"], "busy")

    def test_the_journal_gets_priorities_and_one_line_an_event(self):
        path = self.folder / "journal"
        with path.open("w") as journal:
            stream = f"{path.stat().st_dev}:{path.stat().st_ino}"
            command = [PHASEDIVD, "-c", "no\n<0>such.cfg", *self.place]
            self.spawn(*command, stderr=journal, env=os.environ | {"JOURNAL_STREAM": stream}).wait(PATIENCE_S)
        self.assertRegex(path.read_text(), r"\A<3>error: no <0>such.cfg: [^\n]*\n\Z")
        elsewhere = self.spawn(*command, stderr=subprocess.PIPE, env=os.environ | {"JOURNAL_STREAM": stream})
        self.assertRegex(elsewhere.communicate(timeout=PATIENCE_S)[1], "^phasedivd: error: ")
