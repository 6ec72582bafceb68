"""The phasediv wavefront sensor: talk to its daemon, solve arrays in this process, and open its recordings.

    with phasediv.connect() as daemon:
        for result in daemon.results():
            if result.residual_nm is not None:
                mirror.add(-0.3 * result.residual_nm)

The names listed here are the public ones. docs/python.md is the manual."""

from .camera import Camera
from .control import Control
from .daemon import Daemon, connect
from .decoding import decode
from .endpoints import default_run_dir, in_run_dir
from .errors import ConfigError, DeviceError, Error, InputError, LibraryError, NoDaemon, Refused, Timeout, Unanswered
from .fit import Fit, solve
from .messages import (
    SLOW_PARAMETERS,
    Calibration,
    Exposure,
    Heartbeat,
    Image,
    Label,
    Modes,
    Motion,
    Output,
    Pair,
    Registration,
    Result,
)
from .names import FLAG_MEANINGS, flag_names, mode_name
from .orders import from_order, to_order
from .recording import Recording, is_recording
from .sensor import ConfigWarning, DeviceWarning, Sensor, Settings
from .subscribers import Heartbeats, Images, Pairs, Residuals, Results
from .version import __version__

__all__ = [
    "Calibration",
    "Camera",
    "ConfigError",
    "ConfigWarning",
    "Control",
    "Daemon",
    "DeviceError",
    "DeviceWarning",
    "Error",
    "Exposure",
    "FLAG_MEANINGS",
    "Fit",
    "Heartbeat",
    "Heartbeats",
    "Image",
    "Images",
    "InputError",
    "Label",
    "LibraryError",
    "Modes",
    "Motion",
    "NoDaemon",
    "Output",
    "Pair",
    "Pairs",
    "Recording",
    "Refused",
    "Registration",
    "Residuals",
    "Result",
    "Results",
    "SLOW_PARAMETERS",
    "Sensor",
    "Settings",
    "Timeout",
    "Unanswered",
    "__version__",
    "connect",
    "decode",
    "default_run_dir",
    "flag_names",
    "from_order",
    "in_run_dir",
    "is_recording",
    "mode_name",
    "solve",
    "to_order",
]
