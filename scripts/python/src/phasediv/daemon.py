"""All of a running daemon, found from its control socket."""

import os
import secrets
import time
import weakref
from collections.abc import Sequence
from typing import TypeVar

from numpy.typing import ArrayLike

from . import endpoints, keys
from .camera import Camera
from .closing import Closing
from .control import Control
from .errors import NoDaemon, Timeout
from .feeds import DEFAULT_MAX_AGE_S, MaxAge
from .messages import Exposure, Result
from .subscribers import Heartbeats, Images, Pairs, Residuals, Results
from .waiting import Deadline

_Part = TypeVar("_Part", bound=Closing)

_MAX_UNREAD_S = 1.0  # as long as the daemon lets a pair wait


def _await_result(results: Results, tag: int, deadline: Deadline) -> Result:
    while True:
        try:
            result = results.receive(min(deadline.left_s, 1.0))
            if result.tag == tag:
                return result
        except NoDaemon:
            raise
        except Timeout:
            pass
        if deadline.passed:
            state = results.daemon.state if results.daemon else "gone"
            raise Timeout(f'no result for the pair; the daemon\'s state is "{state}", and its log tells of drops')


class Daemon(Control):
    """The daemon's commands, its camera, and new subscribers. Closing it closes them all. See `connect`."""

    def __init__(self, address: str, key_parameters: str | None, timeout_s: float | None) -> None:
        super().__init__(endpoints.joined(address, key_parameters), timeout_s=timeout_s)
        self._address = address
        self._key_parameters = key_parameters
        self._parts: weakref.WeakSet[Closing] = weakref.WeakSet()
        self._camera: Camera | None = None
        self._measured_results: Results | None = None

    def close(self) -> None:
        for part in list(self._parts):
            part.close()
        super().close()

    def _own(self, part: _Part) -> _Part:
        self._parts.add(part)
        return part

    def endpoint_of(self, socket: str) -> str:
        """Asks the daemon where to reach "frames", "coefficients", "images", "previews" or "pairs"."""
        address = endpoints.reachable(socket, self.status()["endpoints"], self._address)
        return endpoints.joined(address, self._key_parameters)

    @property
    def camera(self) -> Camera:
        """Opened at its first use, in the daemon's basis."""
        if self._camera is None:
            basis = self.status()["config"]["basis"]
            self._camera = self._own(Camera(self.endpoint_of("frames"), basis=basis))
        return self._camera

    def results(
        self, *, max_age_s: MaxAge = "auto", accept_late: bool = False, accept_replayed: bool = False
    ) -> Results:
        """Returns once the subscription has taken effect, so no later result is missed."""
        endpoint = self.endpoint_of("coefficients")
        results = Results(endpoint, max_age_s=max_age_s, accept_late=accept_late, accept_replayed=accept_replayed)
        self._own(results).wait_for_daemon(self.timeout_s)
        return results

    def heartbeats(self) -> Heartbeats:
        return self._own(Heartbeats(self.endpoint_of("coefficients")))

    def images(self, *, max_age_s: float | None = DEFAULT_MAX_AGE_S) -> Images:
        return self._own(Images(self.endpoint_of("images"), max_age_s=max_age_s))

    def previews(self, *, max_age_s: float | None = DEFAULT_MAX_AGE_S) -> Images:
        return self._own(Images(self.endpoint_of("previews"), max_age_s=max_age_s))

    def pairs(self, *, max_age_s: float | None = DEFAULT_MAX_AGE_S) -> Pairs:
        return self._own(Pairs(self.endpoint_of("pairs"), max_age_s=max_age_s))

    def residuals(self, *, max_age_s: float | None = DEFAULT_MAX_AGE_S) -> Residuals:
        return self._own(Residuals(self.endpoint_of("pairs"), max_age_s=max_age_s))

    def measure(
        self,
        *channels: ArrayLike,
        exposures: Sequence[Exposure] | None = None,
        exposure_clock: str = "unknown",
        settling: bool = False,
        replayed: bool = False,
        coadded: int = 1,
        timeout_s: float | None = 30.0,
    ) -> Result:
        """Sends a pair through `camera`, and waits for that pair's own result, which may be invalid.

        A pair that the daemon drops, or that another sender's overtakes, ends in Timeout. So does a valid result that
        grew old on its way here, as when this process was suspended."""
        deadline = Deadline(timeout_s)
        results = self._drained_results(deadline)
        tag = secrets.randbits(64)
        self.camera.send(
            *channels,
            tag=tag,
            exposures=exposures,
            exposure_clock=exposure_clock,
            settling=settling,
            replayed=replayed,
            coadded=coadded,
            timeout_s=deadline.left_s,
        )
        sent_s = time.monotonic()
        result = _await_result(results, tag, deadline)
        unread_s = time.monotonic() - sent_s - result.latency_us / 1e6
        if result.valid and unread_s > _MAX_UNREAD_S:
            raise Timeout(f"the pair's result is stale: it took {unread_s:.1f} s from the daemon to this thread")
        return result

    def _drained_results(self, deadline: Deadline) -> Results:
        """A full queue would lose the answer, and so would a subscription that a restarted daemon has yet to get."""
        if self._measured_results is None:
            self._measured_results = self.results()
        try:
            while True:
                self._measured_results.receive(0)
        except NoDaemon:
            wait_s = deadline.left_s if self.timeout_s is None else min(deadline.left_s, self.timeout_s)
            self._measured_results.wait_for_daemon(wait_s)
        except Timeout:
            pass
        return self._measured_results


def connect(
    run_dir: str | os.PathLike[str] | None = None,
    *,
    endpoint: str | None = None,
    key: keys.KeyPath | None = None,
    server_key: keys.KeyPath | None = None,
    timeout_s: float | None = 5.0,
) -> Daemon:
    """Finds the daemon by its `run_dir` (by default that of the programs), or by the `endpoint` of its control socket.

    TCP sockets use the files `key` (your secret one) and `server_key`. Raises NoDaemon if none answers within
    `timeout_s`, which also limits each command."""
    if run_dir is not None and endpoint is not None:
        raise TypeError("give a run directory or an endpoint, not both")
    address, parameters = endpoints.split(endpoints.in_run_dir("control", run_dir) if endpoint is None else endpoint)
    daemon = Daemon(address, keys.query(key, server_key) or parameters, timeout_s)
    try:
        daemon.status()
    except BaseException:
        daemon.close()
        raise
    return daemon
