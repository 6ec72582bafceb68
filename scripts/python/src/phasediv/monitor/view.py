"""All that the page shows, put together from what the followers keep. Every time is given as an age."""

import dataclasses
import time
from collections.abc import Collection
from typing import Any

from ..messages import Result
from . import banner, wording
from .history import BINS, SPANS_S
from .images import ImageFollower, PairPictures
from .pictures import Picture, SteadyScale
from .results import Published, ResultFollower
from .status import Status, StatusFollower
from .wavefront import FIRST_SHAPE_MODE, Mapper, fitted_nm, has_fit, least_limit

Json = dict[str, Any]

_SILENCE_S = 2.5  # with neither a status nor a message for this long, there is no daemon
_PANELS = {"pairs": ("channel_0", "channel_1"), "images": ("restored",)}  # by stream
_RESIDUAL_INTERVAL_S = 1  # the daemon's
_SHOWN_STATUS = "version", "uptime_s", "backend", "state", "config", "rates_hz", "window_s", "latency_us", "reference"


def _describe_modes(result: Result, scale: SteadyScale) -> Json:
    rows, reach_nm = [], 0.0
    for mode, name, nm, sigma_nm in zip(
        result.modes, result.mode_names, fitted_nm(result).tolist(), result.sigma_nm.tolist(), strict=True
    ):
        is_tilt = mode < FIRST_SHAPE_MODE
        rows.append({"name": name, "nm": None if is_tilt and not result.has_tip_tilt else nm, "sigma_nm": sigma_nm})
        if not is_tilt:  # a star's can dwarf the rest
            reach_nm = max(reach_nm, abs(nm) + sigma_nm)
    return {"rows": rows, "limit_nm": scale.limit_for(reach_nm, least_limit(result))}


def _describe_result(result: Result, scale: SteadyScale) -> Json:
    """An invalid result has only its provisional values here, if any, so that the page cannot draw its zeros."""
    return {
        "valid": result.valid,
        "lock": result.lock,
        "basis": result.basis,
        "basis_file": result.basis_file and result.basis_file.name,
        "modes": _describe_modes(result, scale) if has_fit(result) else None,
        "rms_nm": result.rms_nm if result.valid else None,
        "tail_rms_nm": result.tail_rms_nm if result.valid else None,
        "strehl": result.strehl if result.valid and result.strehl > 0 else None,
        "misfit": result.misfit or None,
        "sharpness": result.sharpness,
        "motion": result.motion and dataclasses.asdict(result.motion),
    }


def _describe_status(status: Status, now_s: float) -> Json:
    ages_s = {name: now_s - rose_s for name, rose_s in status.rose_s.items()}
    troubles = [
        {
            "name": wording.display_name(name),
            "meaning": wording.meaning(name),
            "total": total,
            "age_s": ages_s.get(name),
        }
        for name, total in wording.troubles(status).items()
    ]
    shown = {member: status.reply.get(member) for member in (*_SHOWN_STATUS, "recording", "calibration")}
    return shown | {"age_s": now_s - status.taken_s, "troubles": troubles}


def _with_png(name: str, picture: Picture, have: Collection[str]) -> Json:
    """The page names the pictures that it has, and is not sent them again."""
    identity = f"{name}{hash(picture.png_base64):x}"
    return picture.facts | {"id": identity, "png": None if identity in have else picture.png_base64}


class View:
    def __init__(self, address: str, key_parameters: str | None, stale_s: float) -> None:
        self._status = StatusFollower(address, key_parameters)
        self._results = ResultFollower(self._status)
        self._images = {stream: ImageFollower(self._status, stream) for stream in _PANELS}
        self._residuals = ImageFollower(self._status, "residuals")
        self.followers = self._status, self._results, self._residuals, *self._images.values()
        self._stale_s = stale_s
        self._mapper = Mapper()
        self._mode_scale = SteadyScale()
        self._history_scales = {span_s: SteadyScale() for span_s in SPANS_S}

    def _choose_banner(self, status: Status | None, last: Published | None, now_s: float) -> banner.Banner:
        silent_s = now_s - max(status.taken_s, self._results.heard_s) if status else None
        if not status or (silent_s or 0) > _SILENCE_S or self._results.stopped_run_id == status.run_id:
            follower = self._status
            return banner.of_missing_daemon(follower.address, follower.problem, follower.has_keys, silent_s)
        recent = self._results.count_recent(self._stale_s, now_s)
        return banner.of_daemon(status, last, recent, self._results.problem, now_s, self._stale_s)

    def _describe_picture(
        self, panel: str, shown: PairPictures, interval_s: float, now_s: float, have: Collection[str]
    ) -> Json:
        return _with_png(panel, shown.pictures[panel], have) | {
            "valid": shown.valid,
            "replayed": shown.replayed,
            "age_s": now_s - shown.time_s,
            "stale_s": self._stale_s + interval_s,
        }

    def _describe_images(self, status: Status, now_s: float, have: Collection[str]) -> Json:
        rate_hz = status.reply["config"]["image_rate_hz"]
        described: Json = {}
        for stream, follower in self._images.items():
            follower.want()
            shown = follower.latest
            for panel in _PANELS[stream]:
                if follower.problem or not rate_hz:
                    described[panel] = {"absent": follower.problem or "Turned off by images.rate_hz = 0"}
                elif shown and panel not in shown.pictures:
                    described[panel] = {"absent": "There is one channel"}
                elif shown and shown.run_id == status.run_id:
                    described[panel] = self._describe_picture(panel, shown, 1 / rate_hz, now_s, have)
        return described

    def _describe_residual(self, last: Published, now_s: float, have: Collection[str]) -> Json:
        """It takes the panel of the restored image, which an invalid result does not have."""
        if last.result.valid or not last.result.provisional:
            return {}
        self._residuals.want()
        shown = self._residuals.latest
        is_of_this_spell = shown and last.time_s - shown.time_s < self._stale_s + _RESIDUAL_INTERVAL_S
        if not shown or not is_of_this_spell or shown.run_id != last.result.run_id:
            return {}
        return {"restored": self._describe_picture("restored", shown, _RESIDUAL_INTERVAL_S, now_s, have)}

    def _describe_map(self, result: Result, status: Status, have: Collection[str]) -> Json:
        if not has_fit(result):
            return {"absent": "The result is invalid"}
        config = status.reply["config"]
        is_mapped = config.get("mirror") and (config["basis"], config["last_mode"]) == (result.basis, result.modes[-1])
        if result.basis != "noll" and not is_mapped:
            source = result.basis_file.name if result.basis_file else result.basis
            return {"absent": f"No map: the modes are those of {source}, which only the daemon has"}
        return _with_png("wavefront", self._mapper.draw(result, config), have)

    def _describe_history(self, span_s: int, status: Status | None, now_s: float) -> Json:
        bins = self._results.describe_history(span_s, now_s)
        peak_nm = max((each["rms_nm"][-1] for each in bins if each["rms_nm"]), default=0)
        return {
            "span_s": span_s,
            "bin_s": span_s / BINS,
            "bins": bins,
            "limit_nm": self._history_scales[span_s].limit_for(peak_nm),
            "restart_ages_s": [now_s - start_s for start_s in status.restarts_s] if status else [],
        }

    def describe(self, span_s: int, with_pictures: bool, have: Collection[str]) -> Json:
        status, last = self._status.latest, self._results.latest
        now_s = time.monotonic()
        if last and (not status or last.result.run_id != status.run_id):
            last = None
        headline = self._choose_banner(status, last, now_s)
        notices = banner.notices(status, last, headline, now_s) if status else []
        pictures = self._describe_images(status, now_s, have) if status and with_pictures else {}
        if status and last and with_pictures:
            pictures["wavefront"] = self._describe_map(last.result, status, have)
            pictures |= self._describe_residual(last, now_s, have)
        return {
            "stale_s": self._stale_s,
            "verdict": dataclasses.asdict(headline),
            "notices": [dataclasses.asdict(notice) for notice in notices],
            "status": status and _describe_status(status, now_s),
            "result": last and _describe_result(last.result, self._mode_scale) | {"age_s": now_s - last.time_s},
            "pictures": pictures,
            "history": self._describe_history(span_s, status, now_s),
        }
