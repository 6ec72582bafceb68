"""Receiving what the daemon publishes.

A subscriber belongs to one thread at a time. It connects, and reconnects, once there is a daemon. `newest` returns
nothing twice and nothing older than `max_age_s`; `receive` returns everything in order, however old. Both raise Timeout
when `timeout_s` runs out, and InputError for a message that cannot be read; the next one may be."""

import dataclasses
from collections.abc import Iterator
from typing import Generic

from . import feeds, names, wire
from .closing import Closing
from .decoding import decode
from .errors import ConfigError, NoDaemon, Timeout
from .feeds import DEFAULT_MAX_AGE_S, LaneFeed, MaxAge, SocketFeed, Wanted
from .messages import Heartbeat, Image, Pair, Result, Stamped
from .waiting import Deadline

_FIRST_HEARTBEAT_S = 2.0  # for a daemon's first heartbeat


class _Subscriber(Closing, Generic[Wanted]):
    def __init__(self, endpoint: str, feed: SocketFeed | LaneFeed, wanted: type[Wanted]) -> None:
        self.endpoint = endpoint
        self._feed = feed
        self._wanted = wanted

    def close(self) -> None:
        self._feed.close()

    def _timeout(self) -> Timeout:
        return Timeout(f"nothing new from {self.endpoint}")

    def receive(self, timeout_s: float | None = 1.0) -> Wanted:
        """The next one in order of publication, however old, and valid or not."""
        deadline = Deadline(timeout_s)
        while item := self._feed.next(deadline):
            if isinstance(item, self._wanted):
                return item
        raise self._timeout()

    def newest(self, timeout_s: float | None = 1.0) -> Wanted:
        """Discards all older ones. If the newest is too old, waits for the next."""
        if item := self._feed.newest(self._wanted, Deadline(timeout_s)):
            return item
        raise self._timeout()


class _WithHeartbeats(_Subscriber[Wanted]):
    @property
    def daemon(self) -> Heartbeat | None:
        """The last heartbeat that a call came across. None means "no daemon": there was none, it said that the daemon
        was stopping, or the last message read is older than three of its intervals and two seconds."""
        return self._feed.daemon()

    def _timeout(self) -> Timeout:
        if heartbeat := self.daemon:
            return Timeout(f'nothing new from {self.endpoint}; the daemon\'s state is "{heartbeat.state}"')
        return NoDaemon(f"nothing from {self.endpoint}, and no heartbeat")


class Heartbeats(_WithHeartbeats[Heartbeat]):
    """Of the `coefficients` endpoint, without the cost of its results."""

    def __init__(self, endpoint: str) -> None:
        super().__init__(endpoint, feeds.of_coefficients(endpoint, None, wire.topic(wire.HEARTBEAT)), Heartbeat)


def _describe_modes(result: Result) -> str:
    """Of its coefficients. A basis file may be renamed, but not changed."""
    planes = f" of checksum {result.basis_file.checksum:08x}" if result.basis_file else ""
    return f"modes {result.first_mode} to {result.modes.stop - 1} in the {result.basis} basis{planes}"


class Results(_WithHeartbeats[Result]):
    """Of the `coefficients` endpoint. `newest` and iteration give only what a mirror may be steered by.

    Age counts from the exposure's end, or else the sending. "auto" allows 0.1 s beyond the bench's own pace."""

    def __init__(
        self,
        endpoint: str,
        *,
        max_age_s: MaxAge = "auto",
        accept_late: bool = False,
        accept_replayed: bool = False,
    ) -> None:
        super().__init__(endpoint, feeds.of_coefficients(endpoint, max_age_s, b""), Result)
        self._accept_late = accept_late
        self._accept_replayed = accept_replayed

    def wait_for_daemon(self, timeout_s: float | None = 5.0) -> Heartbeat:
        """Waits for a heartbeat, and discards the results before it. No later result is missed."""
        deadline = Deadline(timeout_s)
        while item := self._feed.next(deadline):
            if isinstance(item, Heartbeat) and self.daemon:
                return item
        raise self._timeout()

    def _why_unusable(self, result: Result) -> str | None:
        if not result.valid and not result.dither_nm.any():
            return f"invalid ({', '.join(result.flags)})"
        if result.basis not in names.BASES.values():
            return f"in {result.basis}, which this version does not know"
        if "late" in result.flags and not self._accept_late:
            return "late"
        return "from replayed frames" if result.replayed and not self._accept_replayed else None

    def newest(self, timeout_s: float | None = 1.0, *, usable_only: bool = True) -> Result:
        """The newest result, if it is recent, valid, not late and from live frames; otherwise waits for one that is.

        It never falls back on an older result. Without `usable_only` it need only be recent. A Timeout is a NoDaemon
        if there is no heartbeat. Where the mirror is the diversity, an invalid result that asks for a dither is given
        too, since without the dither no valid one would come."""
        deadline = Deadline(timeout_s)
        reason = None
        while result := self._feed.newest(Result, deadline):
            reason = self._why_unusable(result) if usable_only else None
            if not reason:
                return result
            if deadline.passed:
                break
        if reason and (result or self.daemon):
            raise Timeout(f"no usable result from {self.endpoint}; the last was {reason}")
        raise self._timeout()

    def __iter__(self) -> Iterator[Result]:
        """Yields `newest` for as long as there is a daemon, and then raises NoDaemon.

        A mirror was set up for the modes that the loop began with, so a reload or restart that brings others raises
        ConfigError."""
        first = None
        while True:
            try:
                result = self.newest(_FIRST_HEARTBEAT_S)
            except NoDaemon:
                raise
            except Timeout:
                continue
            first = first or result
            if _describe_modes(result) != _describe_modes(first):
                raise ConfigError(
                    f"the daemon's results were {_describe_modes(first)}, and are now {_describe_modes(result)}"
                )
            yield result


class Images(_Subscriber[Image]):
    """Of the `images` or the `previews` endpoint. The daemon makes them only while someone subscribes."""

    def __init__(self, endpoint: str, *, max_age_s: float | None = DEFAULT_MAX_AGE_S) -> None:
        super().__init__(endpoint, feeds.of_images(endpoint, max_age_s, decode), Image)


class _PairJoiner:
    """Any image of a pair may be lost, so they are joined only if they are of one result, and come in order."""

    def __init__(self) -> None:
        self._images: list[Image] = []

    def __call__(self, data: bytes) -> Pair | None:
        image = decode(data)
        if not isinstance(image, Image):
            return None
        if image.kind == "channel_0":
            self._images = []
        first = self._images[0] if self._images else image
        is_of_first = (first.run_id, first.sequence) == (image.run_id, image.sequence)
        if image.kind != f"channel_{len(self._images)}" or not is_of_first:
            return None
        self._images.append(image)
        if len(self._images) < first.channel_count:
            return None
        images, self._images = self._images, []
        stamp = {field.name: getattr(first, field.name) for field in dataclasses.fields(Stamped)}
        return Pair(**stamp, frames=tuple(each.pixels for each in images))


class Pairs(_Subscriber[Pair]):
    """Of the `pairs` endpoint."""

    def __init__(self, endpoint: str, *, max_age_s: float | None = DEFAULT_MAX_AGE_S) -> None:
        super().__init__(endpoint, feeds.of_images(endpoint, max_age_s, _PairJoiner()), Pair)


def _residual(data: bytes) -> Image | None:
    image = decode(data)
    return image if isinstance(image, Image) and image.kind == "residual" else None


class Residuals(_Subscriber[Image]):
    """What refused fits left of their pairs, in units of the noise. Of the `pairs` endpoint, at most one a second."""

    def __init__(self, endpoint: str, *, max_age_s: float | None = DEFAULT_MAX_AGE_S) -> None:
        super().__init__(endpoint, feeds.of_images(endpoint, max_age_s, _residual), Image)
