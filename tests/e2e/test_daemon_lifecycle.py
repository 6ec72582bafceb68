"""How phasedivd starts, claims its sockets, and stops."""

import os
import signal
import socket
import subprocess

import wire
from command_case import CONFIG, SIZE
from daemon_case import BACKEND, PATIENCE_S, PHASEDIVD, QUICK_HEARTBEAT, DaemonCase

EXIT_CONFIG = 78


class Lifecycle(DaemonCase):
    def assert_daemon_refuses(self, arguments: list[str], status: int, *words: str) -> None:
        command = [PHASEDIVD, "--backend", BACKEND, *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=PATIENCE_S, check=False)
        self.assertEqual((done.returncode, done.stdout), (status, ""), done.stderr)
        for word in words:
            self.assertIn(word, done.stderr)

    def test_it_logs_its_backend_and_endpoints_and_warns_of_a_narrow_field(self):
        self.configure("", CONFIG.replace(f"size = {SIZE}", "size = 100"))
        self.start_daemon()
        self.assertRegex(self.log(), r"backend (cpu|fused|cufft): \w")
        self.assertRegex(self.log(), r"warning: .* 50\.0 lambda/D")
        for name in ("frames", "coefficients", "images"):
            self.assertIn(f"{name}: {self.endpoint(name)}\n", self.log())

    def test_a_signal_stops_it_cleanly(self):
        for number in (signal.SIGTERM, signal.SIGINT):
            with self.subTest(number.name):
                daemon = self.start_daemon()
                self.connect()
                daemon.send_signal(signal.SIGHUP)
                self.wait_until(lambda: "SIGHUP" in self.log(), "the hang-up to be logged")
                daemon.send_signal(number)
                self.heartbeat(lambda beat: beat.state == wire.STOPPING)
                self.assertEqual(daemon.wait(PATIENCE_S), 0, self.log())
                self.assertEqual([path for path in self.run_dir.iterdir() if path.is_socket()], [])

    def test_it_tells_systemd_when_it_is_ready_and_when_it_stops(self):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.bind(str(self.folder / "notify"))
            manager.settimeout(PATIENCE_S)
            daemon = self.start_daemon(env={**os.environ, "NOTIFY_SOCKET": str(self.folder / "notify")})
            self.assertIn(b"READY=1", manager.recv(4096).split())
            self.stop_if_running(daemon)
            self.assertIn(b"STOPPING=1", manager.recv(4096).split())

    def test_a_second_daemon_is_refused_and_the_first_keeps_its_sockets(self):
        self.start_daemon()
        self.assert_daemon_refuses(["-c", "sensor.cfg", *self.place], 1, "another phasedivd", str(self.run_dir))
        self.connect()
        self.assertEqual(self.greeting.state, wire.NO_FRAMES)

    def test_it_takes_over_from_a_killed_daemon_and_clients_return(self):
        (pair,), _ = self.simulate_pairs()
        daemon = self.start_daemon()
        self.connect()
        daemon.kill()
        daemon.wait()
        self.assertTrue((self.run_dir / "frames").is_socket())
        self.start_daemon()
        self.heartbeat(lambda beat: beat.run_id != self.greeting.run_id)
        self.assertEqual(self.ask(wire.frames(pair)).sequence, 1)

    def test_an_ordinary_file_in_a_sockets_place_is_kept(self):
        self.run_dir.mkdir()
        (self.run_dir / "images").write_text("a night's work")
        self.assert_daemon_refuses(["-c", "sensor.cfg", *self.place], EXIT_CONFIG, "images", "not a socket")
        self.assertEqual((self.run_dir / "images").read_text(), "a night's work")

    def test_mistakes_have_their_own_status_and_message(self):
        self.write("typo.cfg", CONFIG + "latency = { budget_ms = 5; };")
        self.write("port.cfg", CONFIG + 'sockets = { frames = "tcp://127.0.0.1:108563"; };')
        for arguments, status, word in [
            ([], 2, "-c CFG"),
            (["-c", "missing.cfg"], EXIT_CONFIG, "missing.cfg"),
            (["-c", "typo.cfg"], EXIT_CONFIG, "budget_us"),
            (["-c", "port.cfg"], EXIT_CONFIG, "1 to 65535"),
            (["-c", "sensor.cfg", "--backend", "abacus"], EXIT_CONFIG, "abacus"),
            (["-c", "sensor.cfg", "--run-dir", "d" * 120], EXIT_CONFIG, "shorter directory"),
            (["-c", "sensor.cfg", "--run-dir", "sensor.cfg/run"], 1, "Not a directory"),
        ]:
            with self.subTest(arguments):
                self.assert_daemon_refuses([*self.place, *arguments], status, word)

    def test_the_run_directory_comes_from_the_option_the_config_or_the_environment(self):
        self.simulate("pairs.fits")
        environment = {**os.environ, "XDG_RUNTIME_DIR": str(self.folder)}
        configured = f'sockets = {{ run_dir = "{self.folder}/configured"; }};'
        for extra, place, directory in [
            ("", [], "phasediv"),
            (configured, [], "configured"),
            (configured, ["--run-dir", "a b/\u00e9"], "a b/\u00e9"),
        ]:
            with self.subTest(directory):
                self.configure(extra)
                daemon = self.start_daemon(place, env=environment)
                self.assertTrue((self.folder / directory / "frames").is_socket())
                done = self.phasediv("replay", "-c", "sensor.cfg", "pairs.fits", *place, env=environment)
                self.assertEqual(done.returncode, 0, done.stderr)
                self.stop_if_running(daemon)

    def test_it_serves_over_tcp_and_reports_a_port_in_use(self):
        (pair,), _ = self.simulate_pairs()
        with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
            frames, results = (f"tcp://localhost:{holder.getsockname()[1]}" for holder in (first, second))
            self.configure(QUICK_HEARTBEAT + f'sockets = {{ frames = "{frames}"; coefficients = "{results}"; }};')
            self.assert_daemon_refuses(["-c", "sensor.cfg", *self.place], 1, "already in use")
        self.start_daemon()
        self.connect(frames, results)
        self.assertTrue(self.ask(wire.frames(pair)).valid)
        self.assertNotIn("warning", self.log())
