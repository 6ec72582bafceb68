"""The banner: the one thing that matters most, and notices beside it."""

from dataclasses import dataclass

from . import wording
from .history import Recent
from .results import Published
from .status import Status

_RESTART_NOTICE_S = 60


@dataclass(frozen=True)
class Banner:
    kind: str  # the page has a symbol, a pattern and a colour for each
    title: str
    detail: str
    since_s: float | None = None  # how long ago the detail's event was


def of_missing_daemon(address: str, problem: str | None, has_keys: bool, silent_s: float | None) -> Banner:
    detail = problem or f"Nothing answers at {address}" + (", or the server key is wrong" if has_keys else "")
    return Banner("missing", "NO DAEMON", detail + ("" if silent_s is None else ". Last heard"), silent_s)


def _why_no_results(status: Status, problem: str | None, now_s: float, stale_s: float) -> str:
    drops = [name for name, rose_s in status.rose_s.items() if name.startswith("dropped_") and now_s - rose_s < stale_s]
    if problem:
        return f"The monitor cannot read the results: {problem}"
    if drops:
        return f"The daemon drops {' and '.join(map(wording.meaning, drops))}"
    if status.reply["state"] == "no frames":
        return "The daemon is up, and no frames arrive"
    if status.reply["state"] == "busy":
        return "The daemon is busy with a long solve"
    return "The daemon takes frames, and no result has reached the monitor"


def _far_parameters(status: Status) -> str:
    parameters = (status.reply.get("calibration") or {}).get("parameters", ())
    return "; ".join(parameter["name"] for parameter in parameters if parameter["far"])


def of_daemon(
    status: Status, last: Published | None, recent: Recent, problem: str | None, now_s: float, stale_s: float
) -> Banner:
    """`problem` is the monitor's own in reading them."""
    if status.reply["state"] == "paused":
        return Banner("paused", "PAUSED", "The daemon drops every pair until “phasediv ctl resume”")
    if not last:
        return Banner("stale", "NO RESULTS", _why_no_results(status, problem, now_s, stale_s))
    if now_s - last.time_s > stale_s:
        detail = f"{_why_no_results(status, problem, now_s, stale_s)}. Last result"
        return Banner("stale", "STALE", detail, now_s - last.time_s)
    result = last.result
    reasons = "; ".join(map(wording.meaning, result.flags))
    reasons = reasons[:1].upper() + reasons[1:]
    if not result.valid:
        far = _far_parameters(status) if result.calibration else ""
        return Banner("invalid", "INVALID", reasons + (far and f". Far from the config: {far}"))
    # At a high rate the last result says little of those that came between two polls.
    if recent.invalid:
        return Banner("warning", "SOME INVALID", f"{recent.invalid} of the last {recent.read} results")
    if recent.late:
        return Banner("warning", "LATE", f"{recent.late} of the last {recent.read} results missed the budget")
    if set(result.flags) - {"wrapped"}:  # which is of the config, and never passes
        return Banner("warning", "FLAGGED", reasons)
    if result.replayed:
        return Banner("replay", "REPLAY", "Valid results, from frames that are not from a live camera")
    return Banner("live", "LIVE", reasons if result.flags else "Valid results")


def notices(status: Status, last: Published | None, headline: Banner, now_s: float) -> list[Banner]:
    found = []
    if status.restarts_s and now_s - status.restarts_s[-1] < _RESTART_NOTICE_S:
        found.append(Banner("restarted", "RESTARTED", "A new daemon started", now_s - status.restarts_s[-1]))
    if last and last.result.replayed and headline.kind != "replay":
        found.append(Banner("replay", "REPLAY", "Not a live camera"))
    if _far_parameters(status) and status.reply["calibration"]["valid"]:
        found.append(Banner("warning", "CHECK CONFIG", "The frames are far from it"))
    if (status.reply.get("recording") or {}).get("state") == "failed":
        found.append(Banner("invalid", "NOT RECORDING", "The recording has failed"))
    return found
