"""phasediv-monitor as a command and a server, and what it asks of the daemon."""

import http.client
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import handmade
import phasediv
import programs
import pytest
import zmq
from monitoring import COMMAND, Feeder, RunningMonitor
from programs import PATIENCE_S, QUICK_HEARTBEAT, wait_until
from test_daemon import sockets_group, tcp_endpoints

pytest.importorskip("flask")


def refusal(*options):
    done = subprocess.run([*COMMAND, *map(str, options)], capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode != 0 and not done.stdout and "Traceback" not in done.stderr
    return done.stderr


def test_the_command_line_names_what_is_wrong(folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in refusal("--run-dir", folder, "--port", taken.getsockname()[1])
    assert "expected 0 to 65535" in refusal("--run-dir", folder, "--port", 70000)
    assert "expected ipc://PATH" in refusal("--endpoint", folder)
    assert "cannot read the key" in refusal("--run-dir", folder, "--key", folder / "a", "--server-key", folder / "b")


def test_the_version_needs_no_extra_and_serving_names_it(folder):
    script = "import sys; sys.modules['flask'] = None; from phasediv.monitor.cli import main; sys.exit(main())"
    command = sys.executable, "-c", script, "--run-dir", folder
    assert subprocess.check_output([*command, "--version"], text=True) == f"phasediv-monitor {phasediv.__version__}\n"
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == 1 and "needs flask" in done.stderr and "phasediv[monitor]" in done.stderr


def test_it_answers_only_reads_and_only_by_a_loopback_name(folder):
    with RunningMonitor("--run-dir", folder) as monitor:

        def ask(path, method="GET", **headers):
            connection = http.client.HTTPConnection("127.0.0.1", monitor.port, timeout=PATIENCE_S)
            connection.request(method, path, headers={name.replace("_", "-"): text for name, text in headers.items()})
            response = connection.getresponse()
            connection.close()
            assert response.headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
            return response.status

        for path in "/", "/state", "/static/main.js":
            assert [ask(path, Host=host) for host in ("localhost:9", "127.0.0.1", "[::1]:80")] == [200] * 3
            assert [ask(path, Host=host) for host in ("site.example", "localhost.example", "")] == [403] * 3
            assert [ask(path, method) for method in ("POST", "PUT", "DELETE")] == [405] * 3
        assert ask("/state", Sec_Fetch_Site="cross-site") == 403
        assert ask("/state?span_s=7") == 400
        assert ask("/static/../cli.py") == 404


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_is_refused(folder):
    with RunningMonitor("--run-dir", folder) as monitor:
        os.seteuid(65534)
        try:
            stranger = socket.create_connection(("127.0.0.1", monitor.port), PATIENCE_S)
        finally:
            os.seteuid(0)
        with stranger:
            stranger.sendall(b"GET /state HTTP/1.0\r\nHost: localhost\r\n\r\n")
            assert stranger.recv(4096).split()[1] == b"403"
        assert monitor.state()["verdict"]


class StandIn:
    """Sockets in place of a daemon's, which answer with its status and keep all that they are sent."""

    def __init__(self, status, context, folder):
        names = "coefficients", "images", "pairs"
        self.publishers = {name: handmade.Publisher(context, f"ipc://{folder}/{name}") for name in names}
        self.status = status | {
            "ok": True,
            "endpoints": {name: each.endpoint for name, each in self.publishers.items()},
        }
        self.sockets = {name: each.socket for name, each in self.publishers.items()} | {
            "control": context.socket(zmq.REP)
        }
        self.sockets["control"].bind(f"ipc://{folder}/control")
        self.heard = {name: [] for name in self.sockets}

    def has_heard(self, name, count):
        for each, connection in self.sockets.items():
            while connection.poll(0):
                self.heard[each].append(connection.recv())
                if each == "control":
                    connection.send_json(self.status)
        return len(self.heard[name]) >= count


@pytest.fixture
def stand_in(daemon, context, folder):
    with phasediv.connect(daemon.run_dir, timeout_s=PATIENCE_S) as real:
        return StandIn(real.status(), context, folder)


def test_the_daemon_is_asked_only_for_its_status_and_subscribed_to_once(stand_in, folder):
    heard = stand_in.heard
    with RunningMonitor("--run-dir", folder) as monitor:
        monitor.await_state(lambda state: stand_in.has_heard("control", 3) and state["status"], "a status")
        assert heard["images"] == heard["pairs"] == []
        monitor.await_state(lambda _: stand_in.has_heard("images", 1) and heard["pairs"], "subscriptions", "pictures")
        for _ in range(20):
            monitor.state("pictures")
        wait_until(lambda: stand_in.has_heard("images", 2) and heard["pairs"][1:], "the subscriptions' end")
    for name in "images", "pairs":  # never two at once; on a slow machine one may lapse and be renewed
        assert set(heard[name][::2]) == {b"\1"} and set(heard[name][1::2]) == {b"\0"}
    assert heard["coefficients"] == [b"\1"]
    assert all(json.loads(request) == {"command": "status"} for request in heard["control"])


def test_every_result_is_counted_by_what_its_bytes_say(stand_in, folder):
    def total(state, count):
        return sum(each[count] for each in state["history"]["bins"])

    with RunningMonitor("--run-dir", folder) as monitor:
        wait_until(lambda: stand_in.has_heard("coefficients", 1), "the subscription")
        marks = {10: {64: ("B", 0)}, 20: {60: ("I", 1 << 10)}, 21: {60: ("I", 1 << 10)}, 30: {65: ("B", 1)}}
        values = (70, 70, 3, 4) + (1,) * 4  # tip and tilt do not count
        sequences = [sequence for sequence in range(1, 3001) if not 100 <= sequence < 103]
        for each in sequences:
            stand_in.publishers["coefficients"].send(handmade.result(each, 0, marks.get(each), b"", 224, values))
        state = monitor.await_state(lambda state: total(state, "valid") == 2996, "all of them", "span_s=900")
        assert [total(state, count) for count in ("invalid", "late", "lost", "replayed")] == [1, 2, 3, 1]
        assert {tuple(each["rms_nm"]) for each in state["history"]["bins"] if each["valid"]} == {(5, 5, 5)}


def test_it_follows_a_lane_across_a_restart(start_daemon, simulation):
    lane = f"phasediv-pytest-{os.getpid()}-monitor"
    daemon = start_daemon(QUICK_HEARTBEAT + sockets_group({"coefficients": f"shm://{lane}"}))
    try:
        with (
            RunningMonitor("--run-dir", daemon.run_dir) as monitor,
            Feeder(daemon.endpoint("frames"), simulation.pairs[0]),
        ):
            assert monitor.await_verdict("LIVE")["result"]["rms_nm"] == pytest.approx(50, abs=3)
            daemon.stop()
            monitor.await_verdict("NO DAEMON")
            daemon.start()
            state = monitor.await_verdict("LIVE")
            assert [notice["title"] for notice in state["notices"]] == ["RESTARTED"]
            assert len(state["history"]["restart_ages_s"]) == 1
    finally:
        Path("/dev/shm", lane).unlink(missing_ok=True)


def test_a_refused_key_is_named_and_works_once_it_is_listed(start_daemon, folder, simulation):
    (folder / "allowed").mkdir()
    for name in "sensor", "monitor":
        programs.run_phasediv("keygen", folder / name)
    endpoints = tcp_endpoints("control", "coefficients", "images")
    access = {"key_file": folder / "sensor.key_secret", "allowed_keys": folder / "allowed"}
    daemon = start_daemon(QUICK_HEARTBEAT + sockets_group(endpoints | access))
    keys = "--key", folder / "monitor.key_secret", "--server-key", folder / "sensor.key"
    with (
        RunningMonitor("--endpoint", endpoints["control"], *keys) as monitor,
        Feeder(daemon.endpoint("frames"), simulation.pairs[0]),
    ):
        monitor.await_state(lambda state: "refused the key" in state["verdict"]["detail"], "the refusal")
        (folder / "monitor.key").rename(folder / "allowed/monitor.key")
        monitor.await_verdict("LIVE")
        state = monitor.await_state(
            lambda state: state["pictures"].get("restored", {}).get("png"), "an image", "pictures"
        )
        assert state["pictures"]["restored"]["size_px"] == [programs.SIZE, programs.SIZE]
