"""Reloading the config of a running daemon."""

import os
import signal
from pathlib import Path

import fitsfile
import lane
import wire
import zmq
from command_case import CONFIG, SIZE
from daemon_case import QUICK_HEARTBEAT
from stream_case import RETURNS_MEMORY, StreamCase, resident_kib


class Reload(StreamCase):
    def start(self, extra: str = "") -> None:
        self.prepare_pairs()
        self.configure(QUICK_HEARTBEAT + extra)
        self.daemon = self.start_daemon()

    def test_a_key_that_the_estimator_does_not_see_keeps_the_lock(self):
        self.start()
        self.connect()
        self.ask(self.message(0))
        self.configure("service = { heartbeat_ms = 40; }; output = { reference_nm = ((4, 10.0)); };")
        reply = self.ctl("reload")
        self.assertEqual(reply["changed"], ["output.reference_nm", "service.heartbeat_ms"])
        result = self.ask(self.message(1))
        self.assertEqual((reply["kept_lock"], result.config_generation, result.lock), (True, 2, wire.TRACKING))
        self.assertAlmostEqual(wire.output(result.blocks[wire.OUTPUT]).values[2], result.coefficients_nm[2] - 10, 3)
        self.assertEqual(self.heartbeat().interval_ms, 40)

    def test_sighup_takes_up_other_optics_and_another_frame(self):
        self.start()
        self.connect()
        images = self.subscribe(self.endpoint("images"))
        self.heartbeat(lambda beat: beat.images_wanted)
        before = self.ask(self.message(0))
        changed = CONFIG.replace("630.0", "1260.0").replace(f"size = {SIZE}", "size = 112")
        self.configure(QUICK_HEARTBEAT, changed)
        self.daemon.send_signal(signal.SIGHUP)
        self.heartbeat(lambda beat: beat.config_generation == 2)
        after = self.ask(self.message(0))
        self.assertEqual((after.lock, after.wavelength_nm), (wire.ACQUIRED, 1260))
        self.assert_close(after.coefficients_nm, [2 * value for value in before.coefficients_nm], 4)
        self.assertEqual(self.receive(wire.IMAGE, lambda image: image.config_generation == 2, images).width, 112)

    def test_a_file_counts_as_changed_by_its_values(self):
        self.write("dark.fits", fitsfile.primary(fitsfile.filled(SIZE, SIZE, 100)))
        self.configure("", CONFIG.replace("_pv = 1.0;", '_pv = 1.0; dark_file = "dark.fits";'))
        self.start_daemon()
        self.assertEqual(self.ctl("reload")["changed"], [])
        self.write("dark.fits", fitsfile.primary(fitsfile.filled(SIZE, SIZE, 101)))
        reply = self.ctl("reload")
        self.assertEqual((reply["changed"], reply["kept_lock"]), (["channels[1].dark_file"], False))

    def test_a_bad_config_is_refused_with_its_reason_and_the_old_one_runs_on(self):
        self.start()
        self.connect()
        self.ask(self.message(0))
        configs = {
            CONFIG + "latency = { budget = 5; };": "sensor.cfg:7: unknown key 'latency.budget'",
            CONFIG[:100]: "never closed",
            "": "empty",
            CONFIG + 'output = { matrix_file = "absent.fits"; };': "absent.fits",
            CONFIG.replace("_pv = 1.0", "_pv = 0.0"): "diversity",
            CONFIG + 'sockets = { frames = "ipc://elsewhere"; }; realtime = { priority = 5; };': (
                "sockets.frames, realtime.priority needs a restart"
            ),
            CONFIG + 'recording = { folder = "elsewhere"; };': "recording.folder needs a restart",
        }
        for text, reason in configs.items():
            with self.subTest(reason):
                self.write("sensor.cfg", text)
                self.assert_refused(["ctl", *self.place, "reload"], reason)
                self.assertIn(reason, self.log())
        (self.folder / "sensor.cfg").unlink()
        self.daemon.send_signal(signal.SIGHUP)
        self.wait_until(lambda: "cannot open the config" in self.log(), "the refusal to be logged")
        os.mkfifo(self.folder / "sensor.cfg")
        self.assert_refused(["ctl", *self.place, "reload"], "not an ordinary file")
        result = self.ask(self.message(1))
        self.assertEqual((result.config_generation, result.lock), (1, wire.TRACKING))
        self.assertFalse((self.folder / "elsewhere").exists())

    def test_what_does_not_fit_a_lane_needs_a_restart(self):
        names = [f"phasediv-test-{os.getpid()}-{role}" for role in ("frames", "coefficients")]
        for name in names:
            self.addCleanup(Path("/dev/shm", name).unlink, missing_ok=True)
        lanes = f'sockets = {{ frames = "shm://{names[0]}"; coefficients = "shm://{names[1]}"; }};'
        self.start(lanes)
        self.camera, self.results = lane.Camera(names[0]), lane.Subscriber(names[1])
        self.addCleanup(self.camera.close)
        self.addCleanup(self.results.close)
        self.write("matrix.fits", fitsfile.primary(fitsfile.filled(600, 10, 1)))
        self.configure(lanes + 'output = { matrix_file = "matrix.fits"; };')
        self.assert_refused(["ctl", *self.place, "reload"], "600 outputs need a restart")
        self.configure(lanes, CONFIG.replace("last_mode = 11", "last_mode = 121"))
        self.assert_refused(["ctl", *self.place, "reload"], "only to mode 120")
        self.configure(lanes, CONFIG.replace(f"size = {SIZE}", "size = 256"))
        self.assert_refused(["ctl", *self.place, "reload"], "restart")
        self.write("matrix.fits", fitsfile.primary(fitsfile.filled(120, 10, 1)))
        self.configure(lanes + 'output = { matrix_file = "matrix.fits"; };', CONFIG.replace("3.0;", "3.5;"))
        self.assertFalse(self.ctl("reload")["kept_lock"])
        result = self.ask(self.message(0))
        self.assert_right(result)
        self.assertEqual(len(wire.output(result.blocks[wire.OUTPUT]).values), 120)

    def test_a_hundred_reloads_under_load(self):
        """Each result must be wholly of one generation: its mode count and its reference tell which."""

        def last_mode(generation: int) -> int:
            return 11 + generation // 2 % 2

        def configure(generation: int) -> None:
            extra = f"output = {{ reference_nm = ((4, {generation})); }};"
            extra += f"images = {{ rate_hz = {200 + generation // 3}; }};"
            self.configure(QUICK_HEARTBEAT + extra, CONFIG.replace("= 11;", f"= {last_mode(generation)};"))

        self.prepare_pairs()
        configure(1)
        daemon = self.start_daemon(env=RETURNS_MEMORY)
        self.connect()
        self.subscribe(self.endpoint("images"))
        self.subscribe(self.endpoint("pairs"))
        control = self.socket(zmq.REQ)
        control.connect(self.endpoint("control"))
        self.stream(0.002)
        results, resident = [self.receive(wire.COEFFICIENTS)], {}
        for generation in range(2, 102):
            configure(generation)
            control.send_json({"command": "reload"})
            self.assertEqual(control.recv_json().get("generation"), generation)
            while results[-1].config_generation < generation:
                results.append(self.receive(wire.COEFFICIENTS))
            resident[generation] = resident_kib(daemon.pid)
        self.end_stream()

        self.assertEqual([result.sequence for result in results], list(range(1, len(results) + 1)))
        self.assertEqual([result.tag for result in results], sorted({result.tag for result in results}))
        for result in results:
            self.assertEqual(result.count, last_mode(result.config_generation) - 1)
            output = wire.output(result.blocks[wire.OUTPUT]).values
            self.assertAlmostEqual(result.coefficients_nm[2] - output[2], result.config_generation, 3)
            result.coefficients_nm, result.count = result.coefficients_nm[:10], 10
            self.assert_right(result)
        self.assert_flat([resident[generation] for generation in range(30, 102)])
