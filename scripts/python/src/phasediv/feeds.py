"""The two ways that published messages arrive, with the rules on age of docs/protocol.md."""

import ctypes
import math
import time
from collections.abc import Callable
from typing import Literal, TypeVar

import zmq

from . import endpoints, library, wire
from .decoding import decode
from .errors import ConfigError, InputError, Timeout
from .messages import Heartbeat, Message, Pair, Result
from .sockets import Connection
from .waiting import DaemonClock, Deadline

Item = Message | Pair
Wanted = TypeVar("Wanted", bound=Item)

MaxAge = float | Literal["auto"] | None  # "auto" is the default, and a result's `grace_us` on top of it

DEFAULT_MAX_AGE_S = 0.1
_QUEUED_MESSAGES = 256
_SILENT_INTERVALS = 3
_MIN_SILENCE_NS = 2_000_000_000
_LANE_MESSAGE_BYTES = 1 << 16  # three times a result with every block and the most outputs


def _is_silent(heartbeat: Heartbeat, heard_ns: int) -> bool:
    return time.monotonic_ns() - heard_ns > max(_MIN_SILENCE_NS, _SILENT_INTERVALS * heartbeat.interval_ms * 1_000_000)


def _age_limit_s(max_age_s: MaxAge) -> float:
    if max_age_s == "auto":
        return DEFAULT_MAX_AGE_S
    if max_age_s is not None and not max_age_s >= 0.001:
        raise ValueError(f"max_age_s is {max_age_s}; expected 0.001 or more, or None for no limit")
    return math.inf if max_age_s is None else max_age_s


class SocketFeed:
    """`read` turns bytes into an item, or into None if there is none to pass on."""

    def __init__(self, endpoint: str, max_age_s: MaxAge, topic: bytes, read: Callable[[bytes], Item | None]) -> None:
        self._max_age_s, self._gives_grace = _age_limit_s(max_age_s), max_age_s == "auto"
        self._empty_ns = time.monotonic_ns()  # all that is waiting has come since
        self._connection = Connection(zmq.SUB, endpoint, {zmq.RCVHWM: _QUEUED_MESSAGES, zmq.SUBSCRIBE: topic})
        self._shares_clock = not endpoints.is_tcp(endpoint)
        self._daemon_clock = DaemonClock(endpoint)
        self._read = read
        self._heartbeat: Heartbeat | None = None
        self._heard_ns = 0  # when the last message read was published

    def close(self) -> None:
        self._connection.close()

    def daemon(self) -> Heartbeat | None:
        beat = self._heartbeat
        return None if not beat or beat.state == "stopping" or _is_silent(beat, self._heard_ns) else beat

    def _publication_ns(self, item: Item, arrival_ns: int, now_ns: int) -> int:
        """On our own clock. `arrival_ns` stands in where the item does not prove an earlier time."""
        if item.clock != "monotonic" or item.publication_ns <= 0:
            return arrival_ns
        if self._shares_clock:
            return item.publication_ns if item.publication_ns <= now_ns else arrival_ns
        return min(arrival_ns, round(1e9 * self._daemon_clock.local_s(item.run_id, item.publication_ns, now_ns / 1e9)))

    def _take(self, recent_only: bool) -> Item | None:
        """Raises zmq.Again if nothing is here. Without a shared clock, `recent_only` assumes the greatest age."""
        socket = self._connection.socket
        polled_ns = time.monotonic_ns()
        try:
            data = socket.recv(zmq.DONTWAIT)
        except zmq.Again:
            self._empty_ns = polled_ns
            raise
        try:
            item = self._read(data)
        except InputError as error:
            raise InputError(f"a message from {self._connection.endpoint} cannot be read: {error}") from None
        if item is None:
            return None
        now_ns = time.monotonic_ns()
        self._heard_ns = self._publication_ns(item, self._empty_ns if recent_only else now_ns, now_ns)
        if isinstance(item, Heartbeat):
            self._heartbeat = item
        return item

    def _wait(self, deadline: Deadline) -> bool:
        """What ends a wait may be old by the time that this thread runs again, so its age counts from before the wait.
        Short waits keep that error to a quarter of the limit. Returns whether there was time left."""
        had_time = not deadline.passed
        self._connection.poll(zmq.POLLIN, deadline.next_wait_ms(250 * self._max_age_s))
        return had_time

    def next(self, deadline: Deadline) -> Item | None:
        while deadline.allows_a_read():
            try:
                if item := self._take(recent_only=False):
                    return item
            except zmq.Again:
                if not self._wait(deadline):
                    break
        return None

    def _drain(self, wanted: type[Wanted]) -> tuple[Wanted, int] | None:
        """The last such item, and its time. A full queue keeps its oldest messages and loses the new ones, so nothing
        in it can be trusted to be the newest. ZeroMQ frees room in halves, so half a queue may be a full one."""
        found = None
        for _ in range(_QUEUED_MESSAGES // 2):
            try:
                item = self._take(recent_only=True)
            except zmq.Again:
                return found
            if isinstance(item, wanted):
                found = item, self._heard_ns
        self._empty_ns = time.monotonic_ns()
        self._connection.renew()
        return None

    def _is_recent(self, item: Item, published_ns: int) -> bool:
        if isinstance(item, Heartbeat):
            return not _is_silent(item, published_ns)
        earlier_us = item.age_us - self._gives_grace * item.grace_us if isinstance(item, Result) else 0
        return time.monotonic_ns() - published_ns + 1e3 * earlier_us <= 1e9 * self._max_age_s

    def newest(self, wanted: type[Wanted], deadline: Deadline) -> Wanted | None:
        while True:
            found = self._drain(wanted)
            if found and self._is_recent(*found):
                return found[0]
            if not self._wait(deadline):
                return None


class LaneFeed:
    """The C client, which keeps the same rules."""

    def __init__(self, endpoint: str, max_age_s: MaxAge) -> None:
        limit_s = _age_limit_s(max_age_s)
        self._subscriber = library.Handle("pd_subscriber_open", "pd_subscriber_close", library.c_text(endpoint))
        library.load().pd_subscriber_accept_replayed(self._subscriber.pointer, True)  # Results judges those
        if max_age_s != "auto":
            max_age_ms = -1 if limit_s > 1e6 else math.floor(1e3 * limit_s)
            library.load().pd_subscriber_set_max_age(self._subscriber.pointer, max_age_ms)
        self._buffer = ctypes.create_string_buffer(_LANE_MESSAGE_BYTES)

    def close(self) -> None:
        self._subscriber.close()

    def _fetch_bytes(self, function: str, *arguments: int) -> bytes | None:
        size = ctypes.c_size_t()
        try:
            library.call(function, self._subscriber.pointer, *arguments, self._buffer, len(self._buffer), size)
        except Timeout:
            return None
        return ctypes.string_at(self._buffer, size.value)

    def _fetch(self, function: str, *arguments: int) -> Message | None:
        data = self._fetch_bytes(function, *arguments)
        return None if data is None else decode(data)

    def take_bytes(self) -> bytes | None:
        """The next message if one is waiting, for a reader that cannot afford to decode them all."""
        return self._fetch_bytes("pd_subscriber_next_bytes", 0)

    def daemon(self) -> Heartbeat | None:
        message = self._fetch("pd_subscriber_daemon_bytes")
        return message if isinstance(message, Heartbeat) else None

    def next(self, deadline: Deadline) -> Item | None:
        for wait_ms in deadline.waits_ms():
            if deadline.allows_a_read() and (message := self._fetch("pd_subscriber_next_bytes", wait_ms)):
                return message
        return None

    def newest(self, wanted: type[Wanted], deadline: Deadline) -> Wanted | None:
        message_type = wire.COEFFICIENTS if wanted is Result else wire.HEARTBEAT
        for wait_ms in deadline.waits_ms():
            message = self._fetch("pd_subscriber_newest_bytes", message_type, wait_ms)
            if isinstance(message, wanted):
                return message
        return None


def of_coefficients(endpoint: str, max_age_s: MaxAge, topic: bytes) -> SocketFeed | LaneFeed:
    if endpoints.is_lane(endpoint):
        return LaneFeed(endpoint, max_age_s)
    return SocketFeed(endpoint, max_age_s, topic, decode)


def of_images(endpoint: str, max_age_s: float | None, read: Callable[[bytes], Item | None]) -> SocketFeed:
    if endpoints.is_lane(endpoint):
        raise ConfigError(f"{endpoint} is a lane, and no lane carries images")
    return SocketFeed(endpoint, max_age_s, b"", read)
