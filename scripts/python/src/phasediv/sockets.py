"""ZeroMQ sockets as every client here needs them."""

import itertools
import weakref

import zmq
from zmq.utils.monitor import recv_monitor_message

from . import endpoints, keys
from .errors import ConfigError
from .waiting import Deadline

_RECONNECT_MS = 20
_SERIALS = itertools.count()


class Connection:
    """One socket at a time, in a context of its own: closing then waits for just its messages, and a fork is safe."""

    def __init__(self, kind: int, endpoint: str, options: dict[int, int | bytes]) -> None:
        address, parameters = endpoints.split(endpoint)
        self.endpoint = endpoints.checked(address)
        self._kind = kind
        self._options = {zmq.LINGER: 0, zmq.RECONNECT_IVL: _RECONNECT_MS, zmq.IPV6: "://[" in address, **options}
        if parameters is not None:
            self._options |= keys.socket_options(parameters)
        self._refusals: zmq.Socket[bytes] | None = None
        self._context = zmq.Context()
        weakref.finalize(self, self._context.destroy).atexit = False  # at exit a thread may still be using it
        self._socket = self._open()

    def _open(self) -> "zmq.Socket[bytes]":
        socket = self._context.socket(self._kind)
        try:
            for option, value in self._options.items():
                socket.set(option, value)
            if endpoints.is_tcp(self.endpoint):
                # A machine that loses its power closes no connection, so it is probed: after 5 s, five times.
                socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, 5
                socket.tcp_keepalive_intvl, socket.tcp_keepalive_cnt = 1, 5
                events = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
                self._refusals = socket.get_monitor_socket(events, f"inproc://refusals-{next(_SERIALS)}")
            socket.connect(self.endpoint)
        except zmq.ZMQError as error:
            self._context.destroy(0)
            raise ConfigError(f"cannot connect to {self.endpoint}: {error}") from None
        return socket

    @property
    def socket(self) -> "zmq.Socket[bytes]":
        if self._socket.closed:
            raise ValueError(f"the connection to {self.endpoint} is closed")
        return self._socket

    def renew(self) -> None:
        """Only a new socket empties every queue between here and the daemon."""
        self._stop_watching()
        self.socket.close(0)
        self._socket = self._open()

    def _stop_watching(self) -> None:
        if self._refusals:
            self._socket.disable_monitor()
            self._refusals.close(0)
            self._refusals = None

    def _raise_refusal(self) -> None:
        """ZeroMQ may not reconnect after one, so the next call starts with a new socket."""
        if not self._refusals or not self._refusals.poll(0):
            return
        event = recv_monitor_message(self._refusals)
        self.renew()
        if event["event"] == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            raise ConfigError(f"the daemon refused the key at {self.endpoint}; is it in sockets.allowed_keys?")
        if event["value"] == zmq.PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH:
            raise ConfigError(f"only one side uses keys at {self.endpoint}")

    def poll(self, event: int, timeout_ms: int) -> bool:
        if self.socket.poll(timeout_ms, event):
            return True
        self._raise_refusal()
        return False

    def wait(self, event: int, deadline: Deadline) -> bool:
        return any(self.poll(event, wait_ms) for wait_ms in deadline.waits_ms())

    def send(self, message: bytes | bytearray, deadline: Deadline) -> bool:
        """The message must not change afterwards. False means that it was not sent, and never will be."""
        while True:
            try:
                self.socket.send(message, zmq.DONTWAIT, copy=False)
                return True
            except zmq.Again:
                if not self.wait(zmq.POLLOUT, deadline):
                    return False

    def close(self) -> None:
        self._stop_watching()
        self._socket.close()
        self._context.term()
