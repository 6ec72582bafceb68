"""One call from frames to a wavefront, with no config file."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from . import photometry
from .errors import ConfigError, InputError, LibraryError
from .frames import plane_of, unstacked
from .keywords import config_text
from .messages import Floats, Result
from .photometry import Plane
from .sensor import Sensor, settings_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MIN_POINT_CONCENTRATION = 0.75  # a star with 2 rad RMS has 0.9, and a narrow scene with one dark spot 0.5


@dataclass(frozen=True, eq=False)
class Fit(Result):
    """A result with the pictures of its fit. Those are None for frames that were refused before any fit."""

    keys: Mapping[str, Any] = field(repr=False)  # as they were used, with those that were taken from the frames
    wavefront_nm: Floats | None = field(repr=False)  # [row, column], from mode 4; NaN off the pupil; None if invalid
    frames: Floats | None = field(repr=False)  # [channel, row, column], as fitted: cut, turned and corrected
    model: Floats | None = field(repr=False)  # likewise for a point; for a valid scene, one plane: the restored scene
    residual: Floats | None = field(repr=False)  # in units of the noise; a scene has a plane fewer than channels

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draws the wavefront, its coefficients, the frames, the model and the residual: into the file, or else as a
        pyplot figure."""
        try:
            from .plotting import draw
        except ImportError as error:
            raise LibraryError(f"{error}; plotting needs `pip install matplotlib`") from None
        return draw(self, path)


def _channels(frames: Any) -> list[Any]:
    channels = list(frames) if isinstance(frames, list | tuple) or np.ndim(frames) > 2 else [frames]
    if len(channels) == 1 and np.ndim(channels[0]) == 3:  # a file of one pair
        channels = list(channels[0])
    for channel, frame in enumerate(channels):
        if np.ndim(frame) != 2:
            raise InputError(
                f"channel {channel} has the shape {np.shape(frame)}; expected one exposure, as an array of "
                "[channel, row, column] or a list of [row, column] arrays. Of several, give frames[0]"
            )
    return list(unstacked(channels))


@contextmanager
def _config(keys: dict[str, Any], channel_count: int) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="phasediv-") as folder:
        try:
            yield config_text(keys, channel_count, Path(folder))
        except ConfigError as error:  # its lines are none that the caller wrote
            raise ConfigError(re.sub(r"^config(:\d+)?: ", "", str(error))) from None


def _fit(channels: list[Any], keys: dict[str, Any]) -> Fit:
    with _config(keys, len(channels)) as text, Sensor(text=text) as sensor:
        result = sensor.solve(*channels)
        wavefront_nm, seen, model, residual = None, None, None, None
        if result.valid or result.provisional:
            seen, residual = sensor._map("frames"), sensor._map("residual")
            if result.valid:
                wavefront_nm = sensor._map("wavefront")[0]
            if sensor.settings.object == "point":
                model = sensor._map("model")
            elif result.valid:
                model = sensor.restore(*channels, result)[np.newaxis]
    return Fit(**vars(result), keys=keys, wavefront_nm=wavefront_nm, frames=seen, model=model, residual=residual)


def _fit_point(channels: list[Any], planes: list[Plane], keys: dict[str, Any]) -> Fit:
    keys = {"object": "point", "read_noise": 0, **keys}  # the sensor measures the background's noise itself
    if "electrons_per_count" in keys:
        return _fit(channels, keys)
    keys = {"min_misfit": 0, **keys}  # that gate is for a wrong gain, and would refuse frames without noise
    rough = _fit(channels, keys | {"electrons_per_count": photometry.electrons_per_count(planes, planes)})
    if rough.model is None or rough.frames is None:
        return rough
    gain = photometry.electrons_per_count(list(rough.model.astype(float)), list(rough.frames - rough.model))
    return _fit(channels, keys | {"electrons_per_count": gain})


def solve(frames: ArrayLike | Iterable[ArrayLike], **keys: Any) -> Fit:
    """Finds the wavefront, from zero, of one frame for each channel.

        fit = phasediv.solve([focused, defocused], wavelength_nm=630, sampling=2, defocus_waves_pv=[0, 1])

    The keywords are a config's keys without their group: see docs/configuration.md. A channel's key takes a list with
    an entry for each frame, or one value for all. A `_file` key takes a path or an array. Unless they are given, `size`
    is the frames', `object` is a point if their light is compact, and a point's `electrons_per_count` is
    measured.

    Check `valid` on what it returns. For a stream of frames a Sensor is far quicker."""
    channels = _channels(frames)
    planes = [plane_of(frame, channel).astype(float) for channel, frame in enumerate(channels)]
    keys = {key: value for key, value in keys.items() if value is not None}
    turned = np.resize(np.asarray(keys.get("transpose"), bool), len(planes))
    sides = [plane.shape[:: 1 if is_turned else -1] for plane, is_turned in zip(planes, turned, strict=True)]
    keys.setdefault("size", np.min(sides, axis=0).tolist())

    if keys.get("object", "point") != "point":
        return _fit(channels, keys)
    with _config({"object": "point", "electrons_per_count": 1, "read_noise": 0, **keys}, len(planes)) as text:
        settings = settings_of(text)
    if any(min(plane.shape) < min(settings.frame_shape) for plane in planes):
        raise InputError(f"the frames have the sides {sides}; expected at least the size, {keys['size']}")
    if "object" in keys or any(
        photometry.concentration(plane, settings.sampling) > _MIN_POINT_CONCENTRATION for plane in planes
    ):
        return _fit_point(channels, planes, keys)
    return _fit(channels, {"object": "extended", **keys})
