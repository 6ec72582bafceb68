"""From keyword arguments to the text of a config. The library lists the keys, and judges their values."""

import ctypes
import difflib
import functools
import itertools
import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import library
from .errors import ConfigError

# The others are about a stream of pairs, or the daemon.
_GROUPS = "optics", "frame", "channels", "detector", "estimator", "validity", "output", "compute"


@functools.cache
def _group_of_key() -> dict[str, str]:
    groups: dict[str, str] = {}
    group = ctypes.c_char_p()
    for index in itertools.count():
        if not (name := library.load().pd_instrument_key(index, group)):
            break
        if group.value and group.value.decode() in _GROUPS:
            groups[name.decode()] = group.value.decode()
    return groups


def _literal(key: str, value: Any, folder: Path) -> str:
    if isinstance(value, str | os.PathLike):
        plain = (
            chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\x{byte:02x}" for byte in library.c_text(value)
        )
        return f'"{"".join(plain)}"'
    if key.endswith("_file"):
        from astropy.io import fits  # which takes longer than all that a control loop imports

        image = np.asarray(value)
        if image.ndim == 0 or image.dtype.kind not in "biuf":
            raise ConfigError(f"{key} is {value!r}; expected a path, or an array of numbers")
        path = folder / f"{key}-{len(os.listdir(folder))}.fits"
        fits.writeto(path, image.astype(np.float32))
        return _literal(key, path, folder)
    if hasattr(value, "unit"):
        raise ConfigError(f"{key} is the quantity {value}; expected a plain number, in the unit that the key names")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        if not np.isfinite(float(value)):
            raise ConfigError(f"{key} has {value}; expected a finite number")
        return repr(value)
    if isinstance(value, Mapping | list | tuple | range):
        items = value.items() if isinstance(value, Mapping) else value
        return f"({', '.join(_literal(key, item, folder) for item in items)})"
    raise ConfigError(f"{key} has {value!r}; expected a number, a text, True or False, or a list")


def _group(keys: Mapping[str, Any], folder: Path) -> str:
    settings = (f"{key} = {_literal(key, value, folder)};" for key, value in keys.items() if value is not None)
    return f"{{ {' '.join(settings)} }}"


def _is_by_channel(key: str, value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > (2 if key.endswith("_file") else 0)
    return isinstance(value, list | tuple | range)


def _channels(keys: Mapping[str, Any], count: int, folder: Path) -> str:
    lists = {key: value for key, value in keys.items() if _is_by_channel(key, value)}
    if not lists:  # one entry, so that the `step_` keys apply
        return f"({_group({'count': count, **keys}, folder)})"
    for key, values in lists.items():
        if len(values) != count:
            raise ConfigError(f"{key} is a list of {len(values)}; expected an entry for each frame, {count}")
    entries = ({**keys, **{key: values[channel] for key, values in lists.items()}} for channel in range(count))
    return f"({', '.join(_group(entry, folder) for entry in entries)})"


def config_text(keys: Mapping[str, Any], channel_count: int, folder: Path) -> str:
    """Arrays that stand for files are written to `folder`."""
    known = _group_of_key()
    groups: dict[str, dict[str, Any]] = defaultdict(dict, channels={})
    for key, value in keys.items():
        if key not in known:
            near = [name for name in known if name.startswith(key + "_")] or difflib.get_close_matches(key, known)
            hint = f"did you mean {' or '.join(near)}?" if near else f"expected one of the groups {', '.join(_GROUPS)}"
            raise TypeError(f"solve() got the unknown key {key!r}; {hint}")
        groups[known[key]][key] = value
    channels = _channels(groups.pop("channels"), channel_count, folder)
    return (
        "".join(f"{name} = {_group(group, folder)};\n" for name, group in groups.items()) + f"channels = {channels};\n"
    )
