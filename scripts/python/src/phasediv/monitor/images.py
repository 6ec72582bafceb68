"""Follows the frames, the restored image and the residual, only while a page shows them: they cost the daemon work."""

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import Timeout
from ..messages import Image, Pair, Stamped
from ..subscribers import Images, Pairs, Residuals
from ..waiting import DaemonClock
from . import pictures
from .status import Follower, StatusFollower

_LEASE_S = 1.5  # how long one request of a visible page keeps the subscription
_WAIT_S = 0.05
_STAR_ROI_LAMBDA_D = 16
# By stream: its socket, and its subscriber.
_STREAMS: dict[str, tuple[str, type[Pairs | Images | Residuals]]] = {
    "pairs": ("pairs", Pairs),
    "images": ("images", Images),
    "residuals": ("pairs", Residuals),
}


@dataclass(frozen=True)
class PairPictures:
    """Pictures of one pair, by their panels' names."""

    pictures: dict[str, pictures.Picture]
    run_id: int
    valid: bool
    replayed: bool
    time_s: float


def _draw(item: Stamped, config: dict[str, Any]) -> dict[str, pictures.Picture]:
    is_point = config["object"] == "point"
    if isinstance(item, Pair):
        return {f"channel_{index}": pictures.of_frame(frame, is_point) for index, frame in enumerate(item.frames[:2])}
    assert isinstance(item, Image)
    if item.kind == "residual":  # the first two planes go side by side
        planes = np.array_split(item.pixels, max(len(item.pixels) // config["frame_px"][1], 1))
        return {"restored": pictures.of_residual(np.hstack(planes[:2]))}
    # A point is not restored, so its panel is put to use for a closer look.
    side_px = round(_STAR_ROI_LAMBDA_D * config["sampling"])
    pixels = pictures.around_peak(item.pixels, side_px) if is_point else item.pixels
    return {"restored": pictures.of_frame(pixels, is_point)}


class ImageFollower(Follower):
    """Of the stream "pairs", "images" or "residuals"."""

    interval_s = 0.15

    def __init__(self, status: StatusFollower, stream: str) -> None:
        self.latest: PairPictures | None = None
        self._status = status
        self._socket, self._subscribe = _STREAMS[stream]
        self._wanted_s = -math.inf
        self._subscriber: Pairs | Images | Residuals | None = None
        self._clock = DaemonClock(status.address)

    def want(self) -> None:
        self._wanted_s = time.monotonic()

    def poll(self) -> None:
        status = self._status.latest
        is_wanted = time.monotonic() - self._wanted_s < _LEASE_S
        endpoint = self._status.endpoint_of(self._socket, status) if status and is_wanted else None
        if self._subscriber and self._subscriber.endpoint != endpoint:
            self._subscriber.close()
            self._subscriber = None
        if not status or not endpoint:
            return
        if not self._subscriber:
            self._subscriber = self._subscribe(endpoint, max_age_s=None)
            self._clock = DaemonClock(endpoint)
        try:
            item = self._subscriber.newest(_WAIT_S)
        except Timeout:
            return
        time_s = self._clock.local_s(item.run_id, item.publication_ns, time.monotonic())
        drawn = _draw(item, status.reply["config"])
        self.latest = PairPictures(drawn, item.run_id, item.valid, item.replayed, time_s)
