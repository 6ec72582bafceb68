"""A base for tests of the bridges, in which the test plays the daemon."""

import os
import struct
import subprocess
import time
from pathlib import Path

import wire
import zmq
from command_case import CONFIG, PHASEDIV, SIZE
from daemon_case import DaemonCase
from streams import Stream

MODES = 10  # 2 to 11
STAR = CONFIG.replace("last_mode", 'object = "point"; last_mode').replace(f"= {SIZE};", "= 64;")
STAR = STAR.replace("read_noise", "electrons_per_count = 1.0; read_noise")


class BridgeCase(DaemonCase):
    def setUp(self):
        super().setUp()
        self.run_dir.mkdir()
        self.sequence, self.state = 0, wire.RUNNING

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.im.shm"

    def make(self, name: str, shape: tuple[int, ...], code: str, **options) -> Stream:
        return Stream.create(self.path(name), shape, code, **options)

    def opened(self, name: str) -> Stream:
        self.wait_until(self.path(name).exists, name)
        return Stream(self.path(name))

    def start(self, command: str, *arguments: str) -> subprocess.Popen:
        environment = {**os.environ, "MILK_SHM_DIR": str(self.folder)}
        with (self.folder / f"{command}.log").open("w") as log:
            words = [PHASEDIV, command, "-c", "sensor.cfg", *self.place, *arguments]
            return self.spawn(*words, stderr=log, stdout=log, env=environment)

    def said(self, command: str) -> str:
        return (self.folder / f"{command}.log").read_text()

    def start_reading(self, streams: dict[str, Stream], *options: str) -> subprocess.Popen:
        bridge = self.start("bridge", *streams, *options)
        self.wait_until(lambda: bridge.pid in next(iter(streams.values())).readers, "the bridge")
        return bridge

    def take_frames(self) -> None:
        self.frames = self.socket(zmq.PULL)
        self.frames.bind(self.endpoint("frames"))

    def next_frames(self, write):
        """Writes until a message comes, since frames are dropped while the bridge connects."""

        def has_come():
            write()
            return self.frames.poll(100)

        self.wait_until(has_come, "frames")
        return wire.decode(self.frames.recv())

    def offer_results(self) -> None:
        self.publisher = self.socket(zmq.XPUB)
        self.publisher.xpub_verbose = 1
        self.publisher.bind(self.endpoint("coefficients"))

    def greet(self) -> None:
        while self.publisher.recv()[0] != 1:
            pass
        self.beat(wire.RUNNING)

    def beat(self, state: int) -> None:
        fields = {"publication_ns": time.monotonic_ns(), "interval_ms": 600000, "state": state, "clock": 1}
        self.publisher.send(wire.encode(wire.HEARTBEAT, b"", **fields))

    def publish(self, values: list[float], start_ns: int | None = None, age_s=0.0, flags=(), blocks=b"", **fields):
        """A result whose light began at `start_ns` and ended `age_s` ago."""
        now_ns = time.monotonic_ns()
        end_ns = now_ns - int(1e9 * age_s)
        start_ns = start_ns or end_ns - 1000
        self.sequence += 1
        exposures = {f"start{c}_ns": start_ns for c in "01"} | {f"duration{c}_ns": end_ns - start_ns for c in "01"}
        stamp = {"sequence": self.sequence, "receipt_ns": end_ns, "publication_ns": now_ns, "clock": 1, "valid": True}
        modes = {"basis": 1, "first_mode": 2, "count": len(values), "exposure_clock": 1}
        bits = sum(1 << wire.FLAGS.index(flag) for flag in flags)
        body = struct.pack(f"<{2 * len(values)}f", *values, *(abs(value) / 8 for value in values)) + blocks
        self.publisher.send(wire.encode(wire.COEFFICIENTS, body, flags=bits, **(exposures | stamp | modes | fields)))

    def publish_until(self, condition, what: str, values: list[float], **options) -> None:
        """All the light begins before the condition is last found false, so a loop steps at most once."""

        def has_happened():
            start_ns = time.monotonic_ns() - 1000
            if condition():
                return True
            self.publish(values, start_ns, **options)
            return False

        self.wait_until(has_happened, what)
