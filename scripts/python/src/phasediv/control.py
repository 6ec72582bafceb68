"""Commands to a running daemon. docs/protocol.md#control-messages describes the members of each reply."""

import contextlib
import json
import warnings
from typing import Any

import zmq

from . import endpoints
from .closing import Closing
from .errors import InputError, NoDaemon, Refused, Timeout, Unanswered
from .sockets import Connection
from .waiting import Deadline

Reply = dict[str, Any]

_MAX_REQUEST_BYTES = 4096
_SLOW_COMMAND_S = 60.0  # to build a sensor, or to write a file
_FOR_EVER_S = 1e9


def _encoded(members: Reply) -> bytes:
    request = json.dumps(members, allow_nan=False).encode()
    if len(request) > _MAX_REQUEST_BYTES:
        raise ValueError(f"a request of {len(request)} bytes; expected up to {_MAX_REQUEST_BYTES}")
    return request


class Control(Closing):
    """Of the `control` endpoint. It belongs to one thread at a time.

    A command raises Refused with the daemon's reason; or NoDaemon if none answers within `timeout_s`, and is then never
    carried out; or Unanswered if a daemon that has just answered takes it and falls silent, and then it has either
    begun or never will."""

    def __init__(self, endpoint: str, *, timeout_s: float | None = 5.0) -> None:
        Deadline(timeout_s)
        self.endpoint = endpoint
        self.timeout_s = timeout_s
        self._connection = Connection(zmq.REQ, endpoint, {zmq.IMMEDIATE: 1})

    def close(self) -> None:
        self._connection.close()

    def _no_daemon(self) -> NoDaemon:
        address, key_parameters = endpoints.split(self.endpoint)
        return NoDaemon(f"no daemon answers at {address}" + (", or the server key is wrong" if key_parameters else ""))

    def _exchange(self, request: bytes, send_by: Deadline, reply_by: Deadline) -> Reply | None:
        """None if the request was sent and not answered."""
        answer = None
        try:
            if not self._connection.send(request, send_by):
                raise self._no_daemon()
            if not self._connection.wait(zmq.POLLIN, reply_by):
                return None
            answer = b"".join(self._connection.socket.recv_multipart())
        finally:
            if answer is None:  # also after Ctrl-C: the socket would wait for that reply for ever
                self._connection.renew()
        try:
            reply = json.loads(answer)
        except ValueError:
            reply = None
        if not isinstance(reply, dict) or not isinstance(reply.get("ok"), bool):
            raise InputError(f"the reply from {self.endpoint} is not phasedivd's: {answer[:80]!r}")
        if not reply.pop("ok"):
            raise Refused(str(reply.get("error", "the daemon gave no reason")))
        return reply

    def status(self) -> Reply:
        deadline = Deadline(self.timeout_s)
        reply = self._exchange(b'{"command": "status"}', deadline, deadline)
        if reply is None:
            raise self._no_daemon()
        return reply

    def request(self, members: Reply, work_s: float = 0.0) -> Reply:
        """Any request of docs/protocol.md#control-messages. The daemon may take `work_s` on top of the timeout."""
        _encoded(members)
        # The deadline is on the daemon's clock, which its status gives. So it holds whatever delays the command.
        clock_ns = self.status().get("clock_ns")
        reply_by = Deadline(None if self.timeout_s is None else self.timeout_s + work_s)
        deadline = {"deadline_ns": clock_ns + int(1e9 * min(reply_by.left_s, _FOR_EVER_S))} if clock_ns else {}
        reply = self._exchange(_encoded(deadline | members), Deadline(0), reply_by)
        if reply is None:
            raise Unanswered(f"the daemon at {self.endpoint} took `{members.get('command')}`, and has not replied")
        return reply

    def reload(self) -> Reply:
        """Takes up the config file anew. After Refused the old config runs on."""
        return self.request({"command": "reload"}, _SLOW_COMMAND_S)

    def _switch(self, command: str) -> None:
        for warning in self.request({"command": command}).get("warnings", ()):
            warnings.warn(warning, RuntimeWarning, stacklevel=3)

    def pause(self) -> None:
        """It lasts until `resume`, also over a restart of the daemon."""
        self._switch("pause")

    def resume(self) -> None:
        self._switch("resume")

    def reset(self) -> None:
        """The next pair starts from zero."""
        self.request({"command": "reset"})

    def set_reference(self, average: int = 100, *, timeout_s: float = 60.0, replayed: bool = False) -> Reply:
        """Makes the mean of the next valid results the output's reference. Frames must keep coming meanwhile."""
        members = {"command": "set-reference", "average": average, "timeout_s": timeout_s, "replayed": replayed}
        try:
            return self.request(members, max(timeout_s, 0))
        except KeyboardInterrupt:  # or the reference would change after the caller had given up
            with contextlib.suppress(Refused, Timeout):
                self.cancel_reference()
            raise

    def cancel_reference(self) -> None:
        """Ends a `set_reference` that is under way."""
        self.request({"command": "cancel-reference"})

    def clear_reference(self) -> Reply:
        return self.request({"command": "clear-reference"})

    def record_start(self) -> Reply:
        return self.request({"command": "record-start"}, _SLOW_COMMAND_S)

    def record_stop(self) -> Reply:
        return self.request({"command": "record-stop"}, _SLOW_COMMAND_S)

    def record_save(self) -> Reply:
        """Saves the last seconds from memory."""
        return self.request({"command": "record-save"}, _SLOW_COMMAND_S)
