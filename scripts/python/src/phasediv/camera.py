"""Sending frames to the daemon."""

import secrets
from collections.abc import Sequence

import numpy as np
import zmq
from numpy.typing import ArrayLike

from . import endpoints, frames, library, names
from .closing import Closing
from .errors import NoDaemon, Timeout
from .messages import Exposure
from .sockets import Connection
from .waiting import Deadline

# Without IMMEDIATE, pairs would queue while the daemon is down, and reach it stale.
_OPTIONS: dict[int, int | bytes] = {zmq.IMMEDIATE: 1, zmq.SNDHWM: 4, zmq.LINGER: 500}


class _Lane:
    def __init__(self, endpoint: str) -> None:
        self._camera = library.Handle("pd_camera_open", "pd_camera_close", library.c_text(endpoint))

    def send(self, message: bytearray, deadline: Deadline) -> bool:
        """The library stamps the time of each call, so one call does all the waiting, in which the pair ages."""
        while True:
            left_ms = int(min(1e3 * deadline.left_s + 0.999, 2**31 - 1))
            try:
                library.call("pd_camera_send_bytes", self._camera.pointer, *library.borrowed(message), left_ms)
                return True
            except Timeout:
                if deadline.passed:
                    return False

    def close(self) -> None:
        self._camera.close()


class Camera(Closing):
    """Sends to the daemon's `frames` endpoint. It belongs to one thread at a time.

    The connection is made, and remade, once there is a daemon. Frames are arrays of [row, column], of any real type
    and layout; masked pixels count as bad. They are copied before a call returns. `basis` is that of the daemon's
    results, and so of mirror changes."""

    def __init__(self, endpoint: str, *, basis: str = "noll") -> None:
        names.number_of(names.BASES, basis, "basis")
        self.endpoint = endpoint
        self.basis = basis
        self._transport = _Lane(endpoint) if endpoints.is_lane(endpoint) else Connection(zmq.PUSH, endpoint, _OPTIONS)
        self._unsent_change_nm = np.zeros(names.MAX_MODE)
        self._motion_epoch = 0
        self._sender_id = secrets.randbits(64)  # so its counters and times may start anew

    def close(self) -> None:
        """Gives frames that are on their way up to half a second to leave."""
        self._transport.close()

    def mirror_moved(self, change_nm: ArrayLike, first_mode: int = names.FIRST_MODE) -> None:
        """Notes a change of wavefront that you have caused, so that the daemon does not have to search for it.

        Changes add up until a send succeeds, and go with those frames."""
        total_nm = self._unsent_change_nm + frames.change_by_mode(change_nm, first_mode)
        self._unsent_change_nm = frames.change_by_mode(total_nm, 1)

    def renew_motion_reference(self) -> None:
        """Image motion counts from the next valid pair on."""
        self._motion_epoch = 1 + secrets.randbelow(2**32 - 1)  # a count could repeat an earlier camera's value

    def send(
        self,
        *channels: ArrayLike,
        tag: int = 0,
        exposures: Sequence[Exposure] | None = None,
        exposure_clock: str = "unknown",
        settling: bool = False,
        replayed: bool = False,
        coadded: int = 1,
        timeout_s: float | None = 1.0,
    ) -> None:
        """Sends a frame of each channel, or one array of them. After NoDaemon they are not sent, now or later.

        The result echoes `tag`. `settling` says that the mirror was still moving, `replayed` that the frames are not
        from a live camera, and `coadded` that each is the mean of so many exposures."""
        notes = self._notes(0, tag, exposures, exposure_clock, settling, replayed, coadded)
        self._send(frames.encode(frames.unstacked(channels), notes), timeout_s)

    def send_channel(
        self,
        channel: int,
        frame: ArrayLike,
        *,
        exposure: Exposure | None = None,
        tag: int = 0,
        exposure_clock: str = "unknown",
        settling: bool = False,
        replayed: bool = False,
        coadded: int = 1,
        timeout_s: float | None = 1.0,
    ) -> None:
        """Sends one channel's frame, which the daemon pairs as docs/pairing.md says. A split detector's is 0."""
        if channel not in range(names.MAX_CHANNELS):
            raise ValueError(f"channel is {channel}; expected 0 to {names.MAX_CHANNELS - 1}")
        notes = self._notes(channel, tag, (exposure or Exposure(),), exposure_clock, settling, replayed, coadded)
        self._send(frames.encode((frame,), notes), timeout_s)

    def _notes(
        self,
        first_channel: int,
        tag: int,
        exposures: Sequence[Exposure] | None,
        exposure_clock: str,
        settling: bool,
        replayed: bool,
        coadded: int,
    ) -> frames.Notes:
        given = first_channel, tag, exposures, exposure_clock, settling, replayed
        return frames.Notes(*given, self._motion_epoch, coadded, self._unsent_change_nm, self.basis, self._sender_id)

    def _send(self, message: bytearray, timeout_s: float | None) -> None:
        if not self._transport.send(message, Deadline(timeout_s)):
            raise NoDaemon(f"no daemon is taking frames at {self.endpoint}")
        self._unsent_change_nm = np.zeros(names.MAX_MODE)
