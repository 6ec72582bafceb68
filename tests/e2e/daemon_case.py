"""A base for tests that run phasedivd in a scratch folder, and talk to it as a client would."""

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import fitsfile
import wire
import zmq
from command_case import CONFIG, PHASEDIV, CommandCase

PHASEDIVD = PHASEDIV.with_name("phasedivd")
BACKEND = os.environ.get("PHASEDIV_BACKEND", "cpu")
PATIENCE_S = 60  # only a failing test waits this long
QUICK_HEARTBEAT = "service = { heartbeat_ms = 50; };"
NEVER_STALE = "latency = { max_age_ms = 600000; }; "


class DaemonCase(CommandCase):
    def setUp(self):
        super().setUp()
        self.run_dir = self.folder / "run"
        self.place = ["--run-dir", str(self.run_dir)]
        self.context = zmq.Context()
        self.sockets = []
        self.addCleanup(self.context.destroy, 0)
        self.configure(QUICK_HEARTBEAT)

    def configure(self, extra: str, base: str = CONFIG) -> None:
        """No result goes stale on a busy machine, unless the test has a latency group of its own."""
        self.write("sensor.cfg", base + ("" if "latency" in base + extra else NEVER_STALE) + extra + "\n")

    def spawn(self, *command, **options) -> subprocess.Popen:
        """Starts a program that is killed, if it still runs, when the test ends."""
        process = subprocess.Popen(command, cwd=self.folder, stdin=subprocess.DEVNULL, text=True, **options)
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        return process

    def wait_until(self, condition, what: str) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            self.assertLess(time.monotonic(), deadline, f"waited in vain for {what}")
            time.sleep(0.01)

    def log(self) -> str:
        return (self.folder / "daemon.log").read_text()

    def ctl(self, *words: str) -> dict:
        return json.loads(self.succeeds("ctl", *self.place, "--json", *words).stdout)

    def start_daemon(self, place: list[str] | None = None, flags: Sequence[str] = (), **options) -> subprocess.Popen:
        command = [PHASEDIVD, "-c", "sensor.cfg", "--backend", BACKEND, *(self.place if place is None else place)]
        with (self.folder / "daemon.log").open("w") as log:
            daemon = self.spawn(*command, *flags, stderr=log, **options)
        self.addCleanup(self.stop_if_running, daemon)
        self.wait_until(lambda: "ready" in self.log().split() or daemon.poll() is not None, "the daemon to start")
        self.assertIsNone(daemon.poll(), self.log())
        return daemon

    def stop_if_running(self, daemon: subprocess.Popen) -> None:
        """A daemon that the test has not waited for must still be alive, and must stop cleanly."""
        if daemon.returncode is None:
            daemon.terminate()
            self.assertEqual(daemon.wait(PATIENCE_S), 0, self.log())

    @contextlib.contextmanager
    def stopped(self, daemon: subprocess.Popen) -> Iterator[None]:
        daemon.send_signal(signal.SIGSTOP)
        os.waitpid(daemon.pid, os.WUNTRACED)
        try:
            yield
        finally:
            daemon.send_signal(signal.SIGCONT)

    def socket(self, kind: int) -> zmq.Socket:
        socket = self.context.socket(kind)
        socket.linger, socket.immediate = 0, kind == zmq.PUSH
        socket.sndtimeo = socket.rcvtimeo = 1000 * PATIENCE_S
        self.sockets.append(socket)
        return socket

    def endpoint(self, name: str) -> str:
        return f"ipc://{self.run_dir}/{name}"

    def subscribe(self, endpoint: str, topic: bytes = b"") -> zmq.Socket:
        socket = self.socket(zmq.SUB)
        socket.subscribe(topic)
        socket.connect(endpoint)
        return socket

    def connect(self, frames: str | None = None, coefficients: str | None = None) -> None:
        self.camera = self.socket(zmq.PUSH)
        self.camera.connect(frames or self.endpoint("frames"))
        self.results = self.subscribe(coefficients or self.endpoint("coefficients"))
        self.greeting = self.heartbeat()

    def receive(self, kind: int, condition=lambda message: True, socket: zmq.Socket | None = None):
        deadline = time.monotonic() + PATIENCE_S
        while not ((message := wire.decode((socket or self.results).recv())).type == kind and condition(message)):
            self.assertLess(time.monotonic(), deadline, f"the awaited message never came; the last was {message}")
        return message

    def heartbeat(self, condition=lambda message: True):
        return self.receive(wire.HEARTBEAT, condition)

    def ask(self, message: bytes):
        self.camera.send(message)
        return self.receive(wire.COEFFICIENTS)

    def simulate_pairs(self, *options: str, name: str = "pairs.fits") -> tuple[list[list[fitsfile.Image]], list[dict]]:
        """The pairs that it writes to the file, and their truth."""
        truths = self.simulate(name, *options)
        planes = fitsfile.read_primary(Path(self.folder, name))[0].planes()
        return [planes[at : at + 2] for at in range(0, len(planes), 2)], truths

    def assert_close(self, got: list[float], wanted: list[float], tolerance: float) -> None:
        errors = [abs(a - b) for a, b in zip(got, wanted, strict=True)]
        self.assertTrue(all(error <= tolerance for error in errors), f"off by {max(errors)}; allowed {tolerance}")
