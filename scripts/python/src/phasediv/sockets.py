"""ZeroMQ sockets as every client here needs them."""

import zmq

from . import endpoints
from .errors import ConfigError
from .keys import Keys
from .waiting import Deadline

_RECONNECT_MS = 20


class Connection:
    """One socket at a time, in a context of its own: closing then waits for just its messages, and a fork is safe."""

    def __init__(self, kind: int, endpoint: str, keys: Keys | None, options: dict[int, int | bytes]) -> None:
        self.endpoint = endpoints.checked(endpoint)
        self._kind = kind
        self._options = {zmq.LINGER: 0, zmq.RECONNECT_IVL: _RECONNECT_MS, zmq.IPV6: "://[" in endpoint, **options}
        if keys and endpoints.is_tcp(endpoint):
            self._options |= keys.socket_options()
        self._context = zmq.Context()
        self._socket = self._open()

    def _open(self) -> "zmq.Socket[bytes]":
        socket = self._context.socket(self._kind)
        try:
            for option, value in self._options.items():
                socket.set(option, value)
            socket.connect(self.endpoint)
        except zmq.ZMQError as error:
            socket.close(0)
            raise ConfigError(f"cannot connect to {self.endpoint}: {error}") from None
        return socket

    @property
    def socket(self) -> "zmq.Socket[bytes]":
        if self._socket.closed:
            raise ValueError(f"the connection to {self.endpoint} is closed")
        return self._socket

    def renew(self) -> None:
        """Only a new socket empties every queue between here and the daemon."""
        self.socket.close(0)
        self._socket = self._open()

    def wait(self, event: int, deadline: Deadline) -> bool:
        while not self.socket.poll(deadline.next_wait_ms(), event):
            if deadline.passed:
                return False
        return True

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
        self._socket.close()
        self._context.term()
