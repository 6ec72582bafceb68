"""Solving arrays in this process, with the daemon's own estimator in libphasediv."""

import contextlib
import ctypes
import itertools
import math
import os
import threading
import warnings
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from . import frames, library, names
from .closing import Closing
from .decoding import decode
from .messages import Floats, Image, Result

_Reply = TypeVar("_Reply", Result, Image)
_SOLVE_COLD = 1
_MAPS = "wavefront", "frames", "model", "residual"


class ConfigWarning(UserWarning):
    """Something doubtful in a config, such as a narrow scene."""


class DeviceWarning(UserWarning):
    """The machine has a GPU, but it cannot be used, so the cpu backend runs."""


class _Summary(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_double) for name in ("wavelength_nm", "sampling", "obscuration")),
        *((name, ctypes.c_int32) for name in ("width_px", "height_px", "last_mode", "basis", "object")),
        *((name, ctypes.c_int32) for name in ("output_count", "coadd", "channel_count", "history_count")),
    )


@dataclass(frozen=True)
class Settings:
    """What a config comes to."""

    wavelength_nm: float
    sampling: float  # pixels per lambda/D
    obscuration: float
    frame_shape: tuple[int, int]  # the rows and columns that are analysed
    object: str  # "extended" or "point"
    basis: str  # "noll", "file", "segments" or "commands"
    modes: range
    output_count: int
    coadd: int  # the exposures of which each frame must be the mean
    channel_count: int  # the frames that one solve is given
    history_count: int  # where the mirror is the diversity, the frames in one fit; otherwise 0

    @property
    def mode_names(self) -> tuple[str, ...]:
        return tuple(names.mode_name(mode, self.basis) for mode in self.modes)


def _settings(instrument: library.Handle) -> Settings:
    summary = _Summary()
    library.load().pd_instrument_summarise(instrument.pointer, ctypes.byref(summary), ctypes.sizeof(summary))
    return Settings(
        wavelength_nm=summary.wavelength_nm,
        sampling=summary.sampling,
        obscuration=summary.obscuration,
        frame_shape=(summary.height_px, summary.width_px),
        object=names.name_of(names.OBJECTS, summary.object, "object"),
        basis=names.name_of(names.BASES, summary.basis, "basis"),
        modes=range(names.FIRST_MODE, summary.last_mode + 1),
        output_count=summary.output_count,
        coadd=summary.coadd,
        channel_count=summary.channel_count,
        history_count=summary.history_count,
    )


def _load(path: str | os.PathLike[str] | None, text: str | None) -> library.Handle:
    if text is not None:
        content = text.encode(errors="surrogateescape")
        name = library.c_text("config" if path is None else path)
        return library.Handle("pd_instrument_parse", "pd_instrument_destroy", name, content, len(content))
    if path is None:
        raise TypeError("a Sensor needs the path of a config, or its `text`")
    return library.Handle("pd_instrument_load", "pd_instrument_destroy", library.c_text(path))


def settings_of(text: str) -> Settings:
    """Of a config, without the cost of making its Sensor."""
    with contextlib.closing(_load(None, text)) as instrument:
        return _settings(instrument)


class Sensor(Closing):
    """The estimator for one config: the file at `path`, or `text`, for which `path` is only a name and a folder.

    The file may be a recording, whose own config and FITS files are then used. `backend` overrides the config's. A
    solve releases the interpreter's lock, so threads with a Sensor each run at once."""

    def __init__(
        self, path: str | os.PathLike[str] | None = None, *, text: str | None = None, backend: str | None = None
    ) -> None:
        instrument = _load(path, text)
        try:
            self.settings = _settings(instrument)
            for index in itertools.count():
                if not (warning := library.load().pd_instrument_warning(instrument.pointer, index)):
                    break
                warnings.warn(warning.decode(errors="replace"), ConfigWarning, stacklevel=2)
            requested = None if backend is None else library.c_text(backend)
            self._solver = library.Handle("pd_solver_create", "pd_solver_destroy", instrument.pointer, requested)
        finally:
            instrument.close()
        self.backend: str = library.load().pd_solver_backend(self._solver.pointer).decode()
        self._lock = threading.Lock()
        self._motion_epoch = 0
        if warning := library.load().pd_solver_warning(self._solver.pointer):
            warnings.warn(warning.decode(errors="replace"), DeviceWarning, stacklevel=2)

    def close(self) -> None:
        with self._lock:
            self._solver.close()

    def _ask(self, function: str, expected: type[_Reply], *arguments: object) -> _Reply:
        address, size = ctypes.c_void_p(), ctypes.c_size_t()
        with self._lock:
            library.call(function, self._solver.pointer, *arguments, address, size)
            reply = decode(ctypes.string_at(address, size.value))
        assert isinstance(reply, expected)
        return reply

    def _map(self, name: str) -> Floats:
        """Of the last solve's fit, as [plane, row, column]."""
        address, shape = ctypes.c_void_p(), (ctypes.c_int32 * 3)()
        with self._lock:
            library.call("pd_solver_map", self._solver.pointer, _MAPS.index(name), address, shape)
            values = ctypes.string_at(address, math.prod(shape) * ctypes.sizeof(ctypes.c_float))
        return np.frombuffer(values, np.float32).reshape(tuple(shape))

    def solve(
        self,
        *channels: ArrayLike,
        cold: bool = False,
        mirror_change_nm: ArrayLike | None = None,
        first_mode: int = names.FIRST_MODE,
        settling: bool = False,
        coadded: int = 1,
        tag: int = 0,
    ) -> Result:
        """Takes a frame of each channel, or one array of them. Starts from the last wavefront plus the mirror change
        (from `first_mode` on), or from zero if `cold`.

        An unusable pair gives a result that is not `valid`. Frames that cannot be cropped as the config says raise
        InputError, and so does a `coadded` other than `settings.coadd`. Neither changes the sensor."""
        notes = frames.Notes(
            tag=tag,
            settling=settling,
            coadded=coadded,
            motion_epoch=self._motion_epoch,
            mirror_change_nm=None if mirror_change_nm is None else frames.change_by_mode(mirror_change_nm, first_mode),
            basis=self.settings.basis,
        )
        message = frames.encode(frames.unstacked(channels), notes)
        return self._ask("pd_solver_answer", Result, *library.borrowed(message), _SOLVE_COLD if cold else 0)

    def restore(self, *arguments: ArrayLike | Result, result: Result | None = None) -> Floats:
        """The scene, from the frames and then their own result, in channel 0's bias-free counts and position.

        For a star or an invalid result it is channel 0, unsharpened."""
        channels = [each for each in arguments if not isinstance(each, Result)]
        result = result or next((each for each in arguments if isinstance(each, Result)), None)
        if result is None:
            raise TypeError("restore needs the result of these frames")
        pair = library.borrowed(frames.encode(frames.unstacked(channels), frames.Notes()))
        return self._ask("pd_solver_restore", Image, *pair, result.encoded, len(result.encoded)).pixels.copy()

    def renew_motion_reference(self) -> None:
        """Image motion counts from the next valid pair on."""
        self._motion_epoch += 1
