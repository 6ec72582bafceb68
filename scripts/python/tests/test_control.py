"""Commands against a stand-in that misbehaves, and the finding of endpoints, which opens no socket."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import zmq
from programs import PATIENCE_S

import phasediv
from phasediv import endpoints

FINE = b'{"ok": true}'


@pytest.fixture
def converse(context, folder):
    """converse(command, *replies) gives the command's future, and its requests. A reply of None is none."""
    server = context.socket(zmq.ROUTER)
    server.rcvtimeo = 1000 * PATIENCE_S
    server.bind(f"ipc://{folder}/control")

    def converse(command, *replies):
        outcome, requests = pool.submit(command, control), []
        for reply in replies:
            *envelope, request = server.recv_multipart()
            requests.append(json.loads(request))
            if reply is not None:
                server.send_multipart([*envelope, reply])
        return outcome, requests

    with phasediv.Control(f"ipc://{folder}/control", timeout_s=PATIENCE_S) as control, ThreadPoolExecutor(1) as pool:
        yield converse


@pytest.mark.parametrize("name", ["clear-reference", "record-start", "record-stop", "record-save", "set-reference"])
def test_requests_are_those_of_the_manual(converse, name):
    outcome, requests = converse(getattr(phasediv.Control, name.replace("-", "_")), FINE, b'{"ok": true, "new": 1}')
    defaults = {"average": 100, "timeout_s": 60, "replayed": False} if name == "set-reference" else {}
    assert requests[-1] == {"command": name} | defaults
    assert outcome.result() == {"new": 1}


@pytest.mark.parametrize("reply", [b"", b"\xff", b"[]", b'{"ok": "no"}'])
def test_another_programs_reply_is_no_success(converse, reply):
    assert isinstance(converse(phasediv.Control.status, reply)[0].exception(), phasediv.InputError)


def test_a_command_that_was_taken_and_not_answered_says_so(converse):
    def pause(control):
        control.timeout_s = 1.0
        try:
            control.pause()
        finally:
            control.timeout_s = PATIENCE_S

    assert isinstance(converse(pause, FINE, None)[0].exception(), phasediv.Unanswered)
    assert converse(phasediv.Control.status, FINE)[0].result() == {}


@pytest.mark.parametrize(
    ("bound", "control", "expected"),
    [
        ("tcp://0.0.0.0:5", "tcp://sensor.example:6", "tcp://sensor.example:5"),
        ("tcp://0.0.0.0:5", "ipc:///here/control", "tcp://127.0.0.1:5"),
        ("tcp://192.0.2.7:5", "tcp://sensor.example:6", "tcp://192.0.2.7:5"),
        ("ipc:///there/frames", "ipc:///here/control", "ipc:///here/frames"),
        ("ipc:///other/frames", "ipc:///here/control", "ipc:///other/frames"),
        ("shm://lane", "tcp://localhost:6", "shm://lane"),
    ],
)
def test_a_bound_endpoint_becomes_one_to_connect_to(bound, control, expected):
    assert endpoints.reachable("frames", {"frames": bound, "control": "ipc:///there/control"}, control) == expected


@pytest.mark.parametrize("bound", ["ipc:///run/phasediv/frames", "shm://lane", "tcp://127.0.0.1:5"])
def test_a_remote_daemons_local_socket_is_not_looked_for_here(bound):
    with pytest.raises(phasediv.ConfigError, match="only its own machine"):
        endpoints.reachable("frames", {"frames": bound}, "tcp://sensor.example:6")


@pytest.mark.parametrize("endpoint", ["", "/run/x", "ipc://", "ipc:///" + "x" * 107, "tcp://h:108563", "tcp://h:5abc"])
def test_a_mistyped_endpoint_is_refused(endpoint):
    with pytest.raises(phasediv.ConfigError):
        endpoints.checked(endpoint)
