"""A pause and a stop always work, a pause outlasts the daemon, and a command has a deadline."""

import fcntl
import os
import shutil
import time

import wire
import zmq
from command_case import CONFIG, SIZE
from daemon_case import BACKEND, PATIENCE_S, PHASEDIVD, QUICK_HEARTBEAT
from stream_case import StreamCase


class Pause(StreamCase):
    def setUp(self):
        super().setUp()
        self.prepare_pairs()

    def assert_paused(self) -> None:
        before = self.ctl("status")["counters"]
        self.camera.send(self.message(0))
        beat = self.heartbeat(lambda beat: beat.counters["dropped_paused"] > before["dropped_paused"])
        self.assertEqual((beat.state, beat.counters["published"]), (wire.PAUSED, before["published"]))

    def test_a_blocked_log_holds_up_no_pause_no_result_and_no_stop(self):
        reader, writer = os.pipe()
        self.addCleanup(os.close, writer)
        with open(reader) as log:
            daemon = self.spawn(PHASEDIVD, "-c", "sensor.cfg", "--backend", BACKEND, *self.place, stderr=writer)
            self.assertIn("phasedivd: ready\n", log)
            os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)))
            self.connect()
            self.camera.send(b"junk, which is logged")
            self.assert_right(self.ask(self.message(0)))
            self.ctl("pause")
            self.assert_paused()
            self.ctl("reload")
            self.ctl("resume")
            self.assert_right(self.ask(self.message(1)))
            daemon.terminate()
            self.assertEqual(daemon.wait(PATIENCE_S), 0)

    def test_no_result_follows_a_pause_that_comes_in_its_solve(self):
        self.configure(QUICK_HEARTBEAT, CONFIG.replace(f"size = {SIZE}", "size = 256"))
        (pair,), _ = self.simulate_pairs("--rms=150")
        self.start_daemon(flags=["--backend", "cpu"])
        self.connect()
        self.camera.send(wire.frames(pair))
        self.heartbeat(lambda beat: beat.counters["received"])
        self.ctl("pause")
        paused_ns = time.monotonic_ns()
        while True:
            message = wire.decode(self.results.recv())
            if message.type == wire.COEFFICIENTS:  # the solve was the quicker
                self.assertLess(message.publication_ns, paused_ns)
            elif message.counters["published"] + message.counters["dropped_paused"]:
                break

    def test_it_outlasts_a_kill_and_the_run_directory_until_a_resume(self):
        for flags in [], ["--recording-dir", "kept"]:
            daemon = self.start_daemon(flags=flags)
            self.ctl("pause")
            daemon.kill()
            daemon.wait()
            if flags:
                shutil.rmtree(self.run_dir)  # as systemd does
            daemon = self.start_daemon(flags=flags)
            self.connect()
            self.assert_paused()
            self.ctl("resume")
            self.stop_if_running(daemon)
            daemon = self.start_daemon(flags=flags)
            self.connect()
            self.assert_right(self.ask(self.message(0)))
            self.stop_if_running(daemon)

    def control(self) -> zmq.Socket:
        control = self.socket(zmq.REQ)
        control.connect(self.endpoint("control"))
        control.send_json({"command": "status"})
        self.clock_ns = control.recv_json()["clock_ns"]
        return control

    def test_a_command_past_its_deadline_changes_nothing(self):
        self.start_daemon()
        self.connect()
        self.ask(self.message(0))
        self.ctl("pause")
        control = self.control()
        for command in "resume", "reset", "reload":
            control.send_json({"command": command, "deadline_ns": self.clock_ns})
            self.assertIn("deadline has passed", control.recv_json()["error"])
        self.assert_paused()
        control.send_json({"command": "resume", "deadline_ns": self.clock_ns + 3600 * 10**9})
        self.assertTrue(control.recv_json()["ok"])
        result = self.ask(self.message(1))
        self.assertEqual((result.lock, result.config_generation), (wire.TRACKING, 1))

    def test_a_command_whose_client_gave_up_is_not_carried_out(self):
        daemon = self.start_daemon()
        self.connect()
        self.ctl("pause")
        control = self.control()
        with self.stopped(daemon):
            control.send_json({"command": "resume"})
            self.assertFalse(control.poll(700))
            control.close()
            time.sleep(0.3)
        self.wait_until(lambda: "resume: the command's" in self.log(), "the refusal")
        self.assert_paused()
