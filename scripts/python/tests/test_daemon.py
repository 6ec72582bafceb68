"""The package against phasedivd, on each transport."""

import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import programs
import pytest
from programs import PATIENCE_S, QUICK_HEARTBEAT, wait_until

import phasediv


def connect(daemon, **options):
    return phasediv.connect(daemon.run_dir, timeout_s=PATIENCE_S, **options)


def tcp_endpoints(*names):
    probes = {name: socket.create_server(("127.0.0.1", 0)) for name in names}
    endpoints = {name: f"tcp://127.0.0.1:{probe.getsockname()[1]}" for name, probe in probes.items()}
    for probe in probes.values():
        probe.close()
    return endpoints


def sockets_group(keys):
    return "sockets = { " + "".join(f'{name} = "{value}"; ' for name, value in keys.items()) + "};\n"


@pytest.fixture(params=["ipc", "tcp", "shm"])
def any_daemon(request, start_daemon):
    names = "frames", "coefficients"
    lanes = {name: f"phasediv-pytest-{os.getpid()}-{name}" for name in names}
    keys = {"ipc": {}, "tcp": tcp_endpoints(*names), "shm": {name: f"shm://{lanes[name]}" for name in names}}
    yield start_daemon(QUICK_HEARTBEAT + sockets_group(keys[request.param]))
    for lane in lanes.values():
        Path("/dev/shm", lane).unlink(missing_ok=True)


def sent_until(send, receive):
    """A daemon makes images only once it has heard of their subscriber."""

    def attempt():
        send()
        try:
            return receive(0.1)
        except phasediv.Timeout:
            return None

    return wait_until(attempt, "a message")


def test_a_new_connection_may_count_and_time_its_frames_anew(any_daemon, simulation):
    for _ in range(2):
        with connect(any_daemon) as daemon:
            assert daemon.measure(*simulation.pairs[0], exposures=(phasediv.Exposure(1, 5, 6),) * 2).valid


def test_the_daemon_answers_as_the_sensor_in_this_process(any_daemon, simulation):
    with connect(any_daemon) as daemon, phasediv.Sensor(simulation.config) as sensor:
        results, beats = daemon.results(max_age_s=PATIENCE_S), daemon.heartbeats()
        for index, pair in enumerate(simulation.pairs):
            exposures = (phasediv.Exposure(index, 5 + 10 * index, 6),) * 2
            daemon.camera.mirror_moved([0, 0, 2, -1])
            result = daemon.measure(*pair, exposures=exposures)
            expected = sensor.solve(*pair, mirror_change_nm=[0, 0, 2, -1])
            assert result.valid and result.exposures == exposures
            np.testing.assert_array_equal(result.coefficients_nm, expected.coefficients_nm)
            assert results.newest(PATIENCE_S).tag == result.tag
        assert daemon.measure(*pair, settling=True).flags == ("settling",)
        with pytest.raises(phasediv.Timeout):
            results.newest(0.1)
        wait_until(lambda: beats.newest(PATIENCE_S).counters["published"] == 5, "the count")
        assert f"{beats.daemon.run_id:016x}" == daemon.status()["run_id"]
    with pytest.raises(ValueError, match="closed"):
        results.newest()


def test_a_stale_result_is_withheld_and_a_restart_survived(any_daemon, simulation):
    with connect(any_daemon) as daemon:
        results = daemon.results(max_age_s=0.05)
        first = daemon.measure(*simulation.pairs[0])
        time.sleep(0.2)
        with pytest.raises(phasediv.Timeout):
            results.newest(0)
        any_daemon.stop()

        def is_gone():
            with pytest.raises(phasediv.Timeout) as failure:
                results.newest(0.01)
            return failure.type is phasediv.NoDaemon

        wait_until(is_gone, "the daemon to be missed")
        any_daemon.start()
        assert daemon.measure(*simulation.pairs[0]).run_id != first.run_id


@pytest.mark.parametrize("transport", ["ipc", "shm"])
def test_single_channels_are_paired(start_daemon, simulation, transport):
    lane = {"frames": f"shm://phasediv-pytest-{os.getpid()}"} if transport == "shm" else {}
    running = start_daemon('pairing = { mode = "alternate"; max_wait_ms = 600000; };' + sockets_group(lane))
    with connect(running) as daemon:
        results = daemon.results()
        for channel in (0, 1):
            frame = simulation.pairs[0, channel]
            daemon.camera.send_channel(channel, frame, exposure=phasediv.Exposure(10 + channel), timeout_s=PATIENCE_S)
            wait_until(lambda sent=1 + channel: daemon.status()["counters"]["received"] == sent, "the frame")
        result = results.receive(PATIENCE_S)
    assert result.valid
    np.testing.assert_allclose(result.coefficients_nm, simulation.truths[0]["coefficients_nm"], atol=3)


def test_images_previews_and_pairs(start_daemon, simulation):
    pair = simulation.pairs[0]
    with connect(start_daemon("preview = { rate_hz = 50.0; }; images = { rate_hz = 50.0; };")) as daemon:
        subscribers = [make(max_age_s=PATIENCE_S) for make in (daemon.images, daemon.previews, daemon.pairs)]
        image, preview, frames = (sent_until(lambda: daemon.measure(*pair), each.newest) for each in subscribers)
    with phasediv.Sensor(simulation.config) as sensor:
        expected = sensor.restore(*pair, sensor.solve(*pair))
    assert (image.kind, image.valid, preview.kind, preview.pixels.dtype) == ("restored", True, "preview", np.uint8)
    assert np.std(image.pixels - expected) < 0.05 * expected.std()
    np.testing.assert_array_equal(frames.frames, pair)


def test_commands_and_refusals(daemon, simulation):
    pair = simulation.pairs[0]
    with connect(daemon) as link:
        link.measure(*pair)
        link.reset()
        assert link.measure(*pair).lock == "acquired"
        link.pause()
        assert link.status()["state"] == "paused"
        with pytest.raises(phasediv.Timeout, match="no result"):
            link.measure(*pair, timeout_s=0.3)
        link.resume()

        daemon.config.write_text("nonsense")
        with pytest.raises(phasediv.Refused, match="sensor.cfg"):
            link.reload()
        daemon.config.write_text(programs.CONFIG.replace("= 11", "= 15"))
        assert link.reload()["generation"] == 2
        assert link.measure(*pair).modes == range(2, 16)
        with pytest.raises(phasediv.Refused):
            link.request({"command": "dance"})


def test_a_reference_is_measured_unless_that_is_interrupted(start_daemon, folder, simulation):
    running = start_daemon("", "--recording-dir", folder)
    with connect(running) as operator, connect(running) as camera, ThreadPoolExecutor(1) as pool:
        ctrl_c = threading.Timer(0.5, signal.raise_signal, [signal.SIGUSR1])
        handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
        try:
            with pytest.raises(KeyboardInterrupt):
                ctrl_c.start()
                operator.set_reference(2)
        finally:
            signal.signal(signal.SIGUSR1, handler)
        for _ in range(3):
            camera.measure(*simulation.pairs[3])

        averaging = pool.submit(operator.set_reference, 2)
        wait_until(lambda: camera.measure(*simulation.pairs[0]) and averaging.done(), "the mean")
        assert averaging.result()["generation"] == 2
        assert np.abs(camera.measure(*simulation.pairs[0]).output.values).max() < 1


def test_a_command_that_timed_out_never_runs(daemon):
    with connect(daemon) as link:
        link.timeout_s = 0.1
        daemon.process.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(daemon.process.pid, os.WUNTRACED)
            with pytest.raises(phasediv.NoDaemon):
                link.pause()
        finally:
            daemon.process.send_signal(signal.SIGCONT)
        link.timeout_s = PATIENCE_S
        assert link.status()["state"] != "paused"

        daemon.kill()
        link.timeout_s = 0.1
        with pytest.raises(phasediv.NoDaemon):
            link.pause()
        daemon.start()
        link.timeout_s = PATIENCE_S
        assert link.status()["state"] != "paused"


def test_the_default_run_directory_is_the_programs(daemon, monkeypatch, simulation):
    daemon.stop()
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(daemon.config.parent))
    with pytest.raises(phasediv.NoDaemon, match="phasediv/control"):
        phasediv.connect(timeout_s=0.05)
    daemon.command[3:] = []
    daemon.start()
    with phasediv.connect(timeout_s=PATIENCE_S) as link:
        assert link.measure(*simulation.pairs[0]).valid


def test_a_daemon_with_a_relative_run_directory_is_reached_from_elsewhere(daemon, simulation):
    daemon.stop()
    daemon.command[4] = "run"
    daemon.start()
    with connect(daemon) as link:
        assert link.measure(*simulation.pairs[0]).valid


def test_curve_admits_a_listed_key_and_names_each_refusal(start_daemon, folder, simulation):
    place = folder / "keys & 100%"
    (place / "allowed").mkdir(parents=True)
    for name in ("sensor", "loop"):
        programs.run_phasediv("keygen", place / name)
    endpoints = tcp_endpoints("control", "frames", "coefficients")
    start_daemon(
        sockets_group(endpoints | {"key_file": place / "sensor.key_secret", "allowed_keys": place / "allowed"})
    )
    plain = {"endpoint": endpoints["control"], "timeout_s": PATIENCE_S}
    keys = {"key": place / "loop.key_secret", "server_key": place / "sensor.key"}
    with pytest.raises(phasediv.ConfigError, match="refused the key"):
        phasediv.connect(**plain, **keys)
    with pytest.raises(phasediv.ConfigError, match="only one side"):
        phasediv.connect(**plain)

    (place / "loop.key").rename(place / "allowed/loop.key")
    keys["server_key"].write_bytes(b"\xef\xbb\xbf" + keys["server_key"].read_bytes().replace(b"\n", b"\r\n"))
    with phasediv.connect(**plain, **keys) as daemon:
        assert daemon.measure(*simulation.pairs[0]).valid

    with pytest.raises(phasediv.NoDaemon, match="server key is wrong"):
        phasediv.connect(**plain | {"timeout_s": 0.2}, key=keys["key"], server_key=place / "allowed/loop.key")
    with pytest.raises(phasediv.ConfigError, match="secret-key"):
        phasediv.connect(**plain, key=keys["server_key"], server_key=keys["server_key"])
    keys["key"].chmod(0o644)
    with pytest.raises(phasediv.ConfigError, match="chmod 600"):
        phasediv.connect(**plain, **keys)
