"""What the package raises. An argument of the wrong kind or range is a plain TypeError or ValueError."""


class Error(Exception):
    """The base of all the others."""


class ConfigError(Error, ValueError):
    """A config, endpoint or key that cannot work."""


class InputError(Error, ValueError):
    """A frame, message or file that cannot be used."""


class DeviceError(Error):
    """No usable GPU, or a CUDA fault, which ends all CUDA work in the process."""


class LibraryError(Error):
    """libphasediv was not found, or lacks what this package needs."""


class Refused(Error):
    """The daemon would not carry out a command."""


class Timeout(Error, TimeoutError):
    """Nothing usable came in time."""


class NoDaemon(Timeout):
    """Nothing came in time, and there is no sign of a daemon."""


class Unanswered(Timeout):
    """The daemon was given a command, and did not reply in time. Its status tells whether it was carried out."""
