"""One call from frames to a wavefront, with no config file."""

import math
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from . import photometry
from .errors import ConfigError, InputError, LibraryError
from .frames import plane_of, unstacked
from .keywords import config_text
from .messages import Floats, Modes, Result
from .names import FLAG_MEANINGS
from .photometry import Plane
from .sensor import Sensor, settings_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MIN_POINT_CONCENTRATION = 0.75  # a star with 2 rad RMS has 0.9, and a narrow scene with one dark spot 0.5
# Aberration costs a point less at the highest frequencies than at the middle ones. A disc of 1.2 lambda/D falls to this
# share of them, and wider ones leave next to nothing.
_MIN_HIGH_OVER_MIDDLE, _MIN_HIGH_TRANSFER = 0.3, 0.002
_TRUSTED_MISFIT = 1.2
_RIVAL_OBSCURATIONS = 0.3, 0.15
_EXPLAINED_SHARE, _CHANCE_CHI2 = 0.25, 50  # what the sensor's own diagnosis asks of a rival
_HIGHER_LAST_MODES = 36, 55  # each ends a radial order
_PUPIL_KEYS = {"obscuration", "pupil_file", "segments_file"}
_MODE_KEYS = {"last_mode", "basis_file", "segments_file", "reference_file", "matrix_file"}  # each settles the last mode


@dataclass(frozen=True, eq=False)
class Fit(Result):
    """A result with the pictures of its fit. Those are None for frames that were refused before any fit."""

    keys: Mapping[str, Any] = field(repr=False)  # as they were used, with those that were taken from the frames
    wavefront_nm: Floats | None = field(repr=False)  # [row, column], from mode 4; NaN off the pupil; None if invalid
    frames: Floats | None = field(repr=False)  # [channel, row, column], as fitted: cut, turned and corrected
    model: Floats | None = field(repr=False)  # likewise for a point; for a valid scene, one plane: the restored scene
    residual: Floats | None = field(repr=False)  # in units of the noise; a scene has a plane fewer than channels
    cause: str = ""  # why it is not valid, in words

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
    cause = "" if result.valid else "; ".join(FLAG_MEANINGS.get(flag, flag) for flag in result.flags)
    return Fit(
        **vars(result), keys=keys, wavefront_nm=wavefront_nm, frames=seen, model=model, residual=residual, cause=cause
    )


def _refused(fit: Fit, flag: str, cause: str) -> Fit:
    """As the sensor would have refused it."""
    if not fit.valid:
        return replace(fit, cause=cause)
    zeros = np.zeros_like(fit.coefficients_nm)
    zeros.flags.writeable = False
    return replace(
        fit,
        valid=False,
        flags=(flag,),
        cause=cause,
        lock="searching",
        coefficients_nm=zeros,
        sigma_nm=zeros,
        provisional=Modes(fit.basis, fit.first_mode, fit.coefficients_nm),
        output=fit.output and replace(fit.output, values=np.zeros_like(fit.output.values)),
        wavefront_nm=None,
        encoded=b"",
    )


def _shape_nm(fit: Fit, values: Floats) -> Floats:
    return values[4 - fit.first_mode :]


def _error_bar_nm(fit: Fit) -> float:
    return float(np.linalg.norm(_shape_nm(fit, fit.sigma_nm)))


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


def _fit_scene(channels: list[Any], keys: dict[str, Any]) -> Fit:
    """On a scene a wrong pupil leaves no misfit: the modes take it up, along with rings in the pupil's light."""
    fit = _fit(channels, {"object": "extended", **keys})
    if keys.keys() & _PUPIL_KEYS or not (
        fit.valid and fit.calibration and "amplitude_z11" in fit.calibration.differing
    ):
        return fit
    return _refused(
        fit,
        "pupil_shape",
        "the pupil was taken for a clear disc, but the frames show rings in its light; give pupil_file or obscuration, "
        "which is 0 for none",
    )


def _is_resolved(fit: Fit, sampling: float) -> bool:
    """A point's model has a blur, which takes up the source's size, and has no noise."""
    if fit.model is None:
        return False
    frames = list(fit.model.astype(float))
    high, middle = photometry.transfer(frames, sampling, 0.75, 0.9), photometry.transfer(frames, sampling, 0.3, 0.5)
    return high < max(_MIN_HIGH_OVER_MIDDLE * middle, _MIN_HIGH_TRANSFER)


def _fit_resolved(channels: list[Any], keys: dict[str, Any], point: Fit) -> Fit:
    """A Gaussian blur is not the source's shape, and the modes take up the difference. So it is fitted as a scene."""
    try:
        scene = _fit_scene(channels, keys)
        trouble = scene.cause
    except ConfigError as error:
        scene, trouble = None, str(error)
    if scene and scene.valid:
        apart_nm = np.linalg.norm(_shape_nm(scene, scene.coefficients_nm - point.coefficients_nm))
        allowed_nm = max(3 * math.hypot(_error_bar_nm(scene), _error_bar_nm(point)), 0.04 * scene.wavelength_nm)
        if not point.valid or apart_nm <= allowed_nm:
            return scene
        trouble = f"it lies {apart_nm:.3g} nm RMS from the point's"
    # A real bead can fail as a scene, and yet leave only noise as a point. In a stack its blur mimics no mode.
    if point.valid and (len(channels) > 2 or (scene and point.misfit <= _TRUSTED_MISFIT)):
        return point
    return _refused(
        point,
        "ambiguous",
        f"the source is over 1.2 lambda/D wide, so no point, and a scene's fit fails: {trouble}. "
        'For a bead or a blurred star, give object="point"',
    )


def _has_dark_centre(fit: Fit) -> bool:
    if not fit.calibration:
        return False
    at_centre = {"amplitude_z4": -math.sqrt(3), "amplitude_z11": math.sqrt(5)}
    value = sum(weight * fit.calibration.values[name] for name, weight in at_centre.items())
    return value < -3 * math.hypot(*(weight * fit.calibration.sigmas[name] for name, weight in at_centre.items()))


def _check_clear_pupil(channels: list[Any], fit: Fit) -> Fit:
    """Refuses a point's fit if an obscured pupil explains it far better. Spiders come with most, so none is adopted."""
    if fit.residual is None or not (fit.misfit > _TRUSTED_MISFIT or _has_dark_centre(fit)):
        return fit
    if not (fit.valid or {"misfit_high", "miscalibrated"} & set(fit.flags)):
        return fit
    chi2 = float(np.nansum(fit.residual**2))
    needed = max(_EXPLAINED_SHARE * chi2 * (1 - 1 / fit.misfit), _CHANCE_CHI2)
    for obscuration in _RIVAL_OBSCURATIONS:
        try:
            rival = _fit(channels, {**fit.keys, "obscuration": obscuration})
        except ConfigError:  # the frame is too narrow for so many modes on a ring
            continue
        if rival.residual is not None and chi2 - np.nansum(rival.residual**2) > needed:
            return _refused(
                fit,
                "pupil_shape",
                f"the pupil was taken for a clear disc, but an obscuration of {obscuration} fits far better; give "
                "pupil_file, or obscuration if there are no spiders",
            )
    return fit


def _with_enough_modes(channels: list[Any], fit: Fit) -> Fit:
    """Zernike modes are orthogonal only on a clear disc. On another pupil the lower ones take up those left out."""
    for last_mode in _HIGHER_LAST_MODES:
        if not fit.valid or (fit.misfit <= _TRUSTED_MISFIT and (fit.tail_rms_nm or 0) <= 3 * _error_bar_nm(fit)):
            break
        try:
            longer = _fit(channels, {**fit.keys, "last_mode": last_mode})
        except ConfigError:  # the frame is too narrow for them
            break
        moved_nm = _shape_nm(fit, longer.coefficients_nm[: len(fit.modes)] - fit.coefficients_nm)
        if not longer.valid or np.linalg.norm(moved_nm) <= 2 * min(_error_bar_nm(fit), _error_bar_nm(longer)):
            break
        fit = longer
    return fit


def _fit_object(channels: list[Any], planes: list[Plane], keys: dict[str, Any]) -> Fit:
    if keys.get("object", "point") != "point":
        return _fit_scene(channels, keys)
    with _config({"object": "point", "electrons_per_count": 1, "read_noise": 0, **keys}, len(planes)) as text:
        settings = settings_of(text)
    if any(min(plane.shape) < min(settings.frame_shape) for plane in planes):
        sides = [plane.shape[::-1] for plane in planes]
        raise InputError(f"the frames have the sides {sides}; expected at least the size, {keys['size']}")
    if "object" not in keys and all(
        photometry.concentration(plane, settings.sampling) <= _MIN_POINT_CONCENTRATION for plane in planes
    ):
        return _fit_scene(channels, keys)
    fit = _fit_point(channels, planes, keys)
    if not keys.keys() & _PUPIL_KEYS and (checked := _check_clear_pupil(channels, fit)) is not fit:
        return checked
    return _fit_resolved(channels, keys, fit) if "object" not in keys and _is_resolved(fit, settings.sampling) else fit


def solve(frames: ArrayLike | Iterable[ArrayLike], **keys: Any) -> Fit:
    """Finds the wavefront, from zero, of one frame for each channel.

        fit = phasediv.solve([focused, defocused], wavelength_nm=630, sampling=2, defocus_waves_pv=[0, 1])

    The keywords are a config's keys without their group: see docs/configuration.md. A channel's key takes a list with
    an entry for each frame, or one value for all. A `_file` key takes a path or an array. Unless they are given, `size`
    is the frames', `object` is a point if their light is compact and unresolved, a point's `electrons_per_count` is
    measured, and the pupil is a clear disc. On any other, `last_mode` rises from 21 while the frames show more.

    Check `valid` on what it returns, and read its `cause` if not. For a stream of frames a Sensor is far quicker."""
    channels = _channels(frames)
    planes = [plane_of(frame, channel).astype(float) for channel, frame in enumerate(channels)]
    keys = {key: value for key, value in keys.items() if value is not None}
    turned = np.resize(np.asarray(keys.get("transpose"), bool), len(planes))
    sides = [plane.shape[:: 1 if is_turned else -1] for plane, is_turned in zip(planes, turned, strict=True)]
    keys.setdefault("size", np.min(sides, axis=0).tolist())
    fit = _fit_object(channels, planes, keys)
    is_clear_disc = not keys.get("obscuration") and "pupil_file" not in keys
    return fit if is_clear_disc or keys.keys() & _MODE_KEYS else _with_enough_modes(channels, fit)
