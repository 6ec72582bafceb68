"""The daemon's counters of trouble, in words."""

from ..names import FLAG_MEANINGS
from .status import Status

_LOSSES = {
    "skipped": "pairs overtaken by a newer one",
    "missed": "frames that never arrived, by the camera's counter",
    "invalid": "results that may not be used",
    "disconnects": "senders that left or were cut off",
    "unrecorded": "pairs missing from the recording",
    "dropped_short": "messages that were cut short",
    "dropped_oversize": "messages over service.max_message_bytes",
    "dropped_multipart": "messages in several parts",
    "dropped_version": "messages of another protocol version",
    "dropped_malformed": "messages against the protocol",
    "dropped_unsupported": "messages that this config cannot take",
    "dropped_frame_size": "frames whose size has changed, or does not fit the config",
    "dropped_unpaired": "frames without a partner",
    "dropped_paused": "frames that came during a pause",
    "dropped_replayed": "replayed frames, which this config refuses",
    "dropped_repeated": "frames that are no newer than the last, as from a stuck camera",
    "refused_clients": "connections that were refused or cut at a limit",
}


def display_name(name: str) -> str:
    return name.replace("dropped_", "dropped: ").replace("_", " ")


def meaning(name: str) -> str:
    """Of a counter or a flag. One that a newer daemon has added is only named."""
    return _LOSSES.get(name) or FLAG_MEANINGS.get(name) or display_name(name)


def troubles(status: Status) -> dict[str, int]:
    """The totals of the drops and flags that have happened."""
    counters = status.reply["counters"].items()
    losses = {name: total for name, total in counters if name in _LOSSES or name.startswith("dropped_")}
    return {name: total for name, total in (losses | status.reply["flags"]).items() if total}
