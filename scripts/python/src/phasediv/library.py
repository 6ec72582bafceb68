"""Finding and calling libphasediv.

Only opaque handles and encoded messages cross over, and the library is told the size of each buffer. The exception is
`struct pd_error`, whose layout is part of the library's major version."""

import ctypes
import functools
import importlib.util
import os
import shutil
import weakref
from collections.abc import Iterator
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from .errors import ConfigError, DeviceError, Error, InputError, LibraryError, Timeout

SONAME = "libphasediv.so.1"


class _Failure(ctypes.Structure):
    _fields_ = (("status", c_int), ("message", ctypes.c_char * 1024))


_EXCEPTIONS: dict[int, type[Exception]] = {1: ConfigError, 2: InputError, 3: MemoryError, 4: DeviceError, 6: Timeout}
_OUT, _SIZE_OUT, _ERROR = POINTER(c_void_p), POINTER(c_size_t), POINTER(_Failure)
_BYTES = c_void_p, c_size_t

# The return type, then the arguments.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "pd_instrument_load": (c_int, _OUT, c_char_p, _ERROR),
    "pd_instrument_parse": (c_int, _OUT, c_char_p, *_BYTES, _ERROR),
    "pd_instrument_destroy": (None, _OUT),
    "pd_instrument_key": (c_char_p, c_size_t, POINTER(c_char_p)),
    "pd_instrument_warning": (c_char_p, c_void_p, c_size_t),
    "pd_instrument_summarise": (None, c_void_p, *_BYTES),
    "pd_solver_create": (c_int, _OUT, c_void_p, c_char_p, _ERROR),
    "pd_solver_destroy": (None, _OUT),
    "pd_solver_backend": (c_char_p, c_void_p),
    "pd_solver_warning": (c_char_p, c_void_p),
    "pd_solver_map": (c_int, c_void_p, c_int, _OUT, POINTER(ctypes.c_int32), _ERROR),
    "pd_solver_answer": (c_int, c_void_p, *_BYTES, ctypes.c_uint32, _OUT, _SIZE_OUT, _ERROR),
    "pd_solver_restore": (c_int, c_void_p, *_BYTES, *_BYTES, _OUT, _SIZE_OUT, _ERROR),
    "pd_camera_open": (c_int, _OUT, c_char_p, _ERROR),
    "pd_camera_close": (None, _OUT),
    "pd_camera_send_bytes": (c_int, c_void_p, *_BYTES, c_int, _ERROR),
    "pd_subscriber_open": (c_int, _OUT, c_char_p, _ERROR),
    "pd_subscriber_close": (None, _OUT),
    "pd_subscriber_set_max_age": (None, c_void_p, c_int),
    "pd_subscriber_accept_replayed": (None, c_void_p, c_int),
    "pd_subscriber_next_bytes": (c_int, c_void_p, c_int, *_BYTES, _SIZE_OUT, _ERROR),
    "pd_subscriber_newest_bytes": (c_int, c_void_p, c_int, c_int, *_BYTES, _SIZE_OUT, _ERROR),
    "pd_subscriber_daemon_bytes": (c_int, c_void_p, *_BYTES, _SIZE_OUT, _ERROR),
}


def _candidates() -> Iterator[str]:
    if named := os.environ.get("PHASEDIV_LIBRARY"):
        yield named  # and no other, which might be another version
        return
    if (native := importlib.util.find_spec("phasediv_native")) and native.origin:  # the whole wheel has its own
        yield str(Path(native.origin).with_name("lib") / SONAME)
    yield SONAME
    if program := shutil.which("phasediv"):
        prefix = Path(program).resolve().parents[1]
        for folder in ("lib", "lib64", "lib/*-linux-gnu"):
            yield from map(str, sorted(prefix.glob(f"{folder}/{SONAME}")))


@functools.cache
def load() -> ctypes.CDLL:
    causes = []
    for path in _candidates():
        try:
            library = ctypes.CDLL(path)
            for name, (returned, *arguments) in _FUNCTIONS.items():
                function = getattr(library, name)
                function.restype, function.argtypes = returned, arguments
        except (OSError, AttributeError) as error:
            causes.append(str(error))
        else:
            return library
    raise LibraryError(
        f"cannot load libphasediv ({'; '.join(causes)}). Install phasediv whole, with pip from the root of its "
        f"sources, put the `phasediv` program on the PATH, or set PHASEDIV_LIBRARY to the path of {SONAME}"
    )


def call(name: str, *arguments: object) -> None:
    """Calls a function whose last argument is its error, and raises that."""
    failure = _Failure()
    if status := getattr(load(), name)(*arguments, failure):
        raise _EXCEPTIONS.get(status, Error)(failure.message.decode(errors="replace"))


def c_text(text: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise ValueError(f"{text!r} has a null character")
    return encoded


def borrowed(buffer: bytearray) -> tuple[object, int]:
    """A buffer and its size, as two arguments."""
    return (ctypes.c_char * len(buffer)).from_buffer(buffer), len(buffer)


class Handle:
    """An object of the library's, which is destroyed when this is closed or collected."""

    def __init__(self, constructor: str, destructor: str, *arguments: object) -> None:
        self._pointer = c_void_p()
        call(constructor, self._pointer, *arguments)
        self._finalizer = weakref.finalize(self, getattr(load(), destructor), self._pointer)
        self._finalizer.atexit = False  # a thread may still be inside a call

    @property
    def pointer(self) -> c_void_p:
        if not self._pointer:
            raise ValueError("it is closed")
        return self._pointer

    def close(self) -> None:
        self._finalizer()
