"""phasediv-pyrtc, between pyshmem streams and a real daemon."""

import os
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pyshmem
import pytest
from programs import PATIENCE_S, wait_until

import phasediv

VALID, FLAGS, TAG, MODES_COUNT, STATE = range(5)


class Rig:
    def __init__(self, daemon, cleanup):
        self.daemon, self._cleanup = daemon, cleanup
        self.prefix = f"phasediv-test-{os.getpid()}"
        self.log = daemon.config.with_name("bridge.log")
        for kind in "modes", "sigma", "output", "status":
            cleanup.callback(pyshmem.unlink_quiet, f"{self.prefix}_{kind}")

    def create(self, kind, shape, dtype):
        name = f"{self.prefix}_{kind}"
        pyshmem.unlink_quiet(name)
        self._cleanup.callback(pyshmem.unlink_quiet, name)
        return self._cleanup.enter_context(pyshmem.create(name, shape=shape, dtype=dtype, notify=True))

    def open(self, kind):
        name = f"{self.prefix}_{kind}"
        wait_until(lambda: name in pyshmem.list_streams(), name)
        return self._cleanup.enter_context(pyshmem.open(name))

    def start(self, *cameras):
        command = [sys.executable, "-m", "phasediv.pyrtc", "--run-dir", self.daemon.run_dir, "--max-age", "60000"]
        with self.log.open("w") as log:
            bridge = subprocess.Popen([*command, "--out", self.prefix, *(c.name for c in cameras)], stderr=log)
        self._cleanup.callback(bridge.wait)
        self._cleanup.callback(bridge.kill)
        return bridge


@pytest.fixture
def rig(daemon):
    with ExitStack() as cleanup:
        yield Rig(daemon, cleanup)


def assert_is_the_wavefront(modes, simulation):
    wanted = [truth["coefficients_nm"] for truth in simulation.truths]
    assert np.abs(np.array(wanted) - modes.read())[:, 2:].max(axis=1).min() < 3


def test_only_new_valid_results_are_commands_across_restarts(rig, simulation):
    def expose_until(condition, what, scale=1):
        wait_until(lambda: condition() or camera.write(scale * simulation.pairs[camera.count % 4]), what)

    camera = rig.create("camera", simulation.pairs.shape[1:], np.uint16)
    bridge = rig.start(camera)
    status, modes = rig.open("status"), rig.open("modes")
    expose_until(lambda: modes.count, "a command")
    assert_is_the_wavefront(modes, simulation)

    expose_until(lambda: int(status.read()[FLAGS]) & 1, "no light", scale=0)
    count, last = modes.count, camera.count
    expose_until(lambda: status.read()[TAG] > last, "another result", scale=0)
    assert (modes.count, status.read()[VALID], status.read()[MODES_COUNT]) == (count, 0, count)

    bridge.kill()
    bridge.wait()
    camera.write(simulation.pairs[0])  # a new bridge cannot know whether this was sent
    bridge = rig.start(camera)
    wait_until(lambda: "reading" in rig.log.read_text(), "the bridge")
    last = camera.count
    expose_until(lambda: status.read()[TAG] > last, "a result", scale=0)
    assert modes.count == count

    camera = rig.create("camera", simulation.pairs.shape[1:], np.int32)
    expose_until(lambda: modes.count > count, "a command from the new stream")
    with phasediv.connect(rig.daemon.run_dir, timeout_s=PATIENCE_S) as daemon:
        daemon.pause()
    wait_until(lambda: status.read()[STATE] == 5, "the pause")
    assert status.read()[VALID] == 0
    bridge.terminate()
    assert (bridge.wait(PATIENCE_S), status.read()[STATE]) == (0, 0)


def test_a_stream_for_each_channel(rig, simulation):
    cameras = [rig.create(name, simulation.pairs.shape[2:], np.float32) for name in "ab"]
    rig.start(*cameras)
    modes = rig.open("modes")

    def expose():
        for camera, frame in zip(cameras, simulation.pairs[cameras[0].count % 4], strict=True):
            camera.write(frame)

    wait_until(lambda: modes.count or expose(), "a command")
    assert_is_the_wavefront(modes, simulation)


def test_a_stream_of_another_shape_is_not_replaced_unasked(rig):
    rig.create("modes", (3,), np.float32).write([1, 2, 3])
    assert rig.start().wait(PATIENCE_S) == 78
    assert "--overwrite" in rig.log.read_text()
    assert list(rig.open("modes").read()) == [1, 2, 3]
