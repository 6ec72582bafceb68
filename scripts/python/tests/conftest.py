"""Fixtures that the tests share: a small instrument, its frames, and daemons."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import programs
import pytest
import zmq

# The package finds the library beside the program. Processes that a test starts get the same programs and package.
os.environ["PATH"] = f"{programs.BIN}{os.pathsep}{os.environ['PATH']}"
os.environ["PYTHONPATH"] = str(programs.ROOT / "scripts/python/src")
for library in programs.BIN.parent.glob("lib/libphasediv.so.1"):
    os.environ.setdefault("PHASEDIV_LIBRARY", str(library))


@pytest.fixture(scope="session")
def config(tmp_path_factory):
    """The path of programs.CONFIG."""
    path = tmp_path_factory.mktemp("instrument") / "sensor.cfg"
    path.write_text(programs.CONFIG)
    return path


@pytest.fixture(scope="session")
def simulation(config):
    """Four pairs of a drifting wavefront."""
    return programs.simulate(config, config.with_name("pairs.fits"), "--pairs=4", "--rms=50", "--drift=5")


@pytest.fixture
def folder():
    """Like tmp_path, but short enough for the path of a socket."""
    with tempfile.TemporaryDirectory(prefix="pd-") as name:
        yield Path(name)


@pytest.fixture
def context():
    """For sockets of the test's own."""
    context = zmq.Context()
    yield context
    context.destroy(0)


@pytest.fixture
def start_daemon():
    """start_daemon(extra, *options, base=CONFIG) gives a RunningDaemon. Unless it was killed, it must stop cleanly."""

    def finish(daemon):
        if daemon.process and daemon.process.returncode is None:
            try:
                daemon.stop()
            finally:
                daemon.kill()

    def start(extra=programs.QUICK_HEARTBEAT, *options, base=programs.CONFIG):
        place = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="pd-")))
        daemon = programs.RunningDaemon(place, base + extra, options)
        cleanup.callback(finish, daemon)
        daemon.start()
        return daemon

    with ExitStack() as cleanup:
        yield start


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()
