"""What the daemon publishes. docs/protocol.md gives the meaning of each field. The arrays are read-only."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import names
from .errors import ConfigError

Floats = NDArray[np.float32]
Pixels = NDArray[Any]  # [row, column], of uint8, uint16 or float32

# In the order of a message, and of a recording's columns.
SLOW_PARAMETERS = (
    "diversity_scale",
    "sampling",
    *(f"amplitude_z{noll}" for noll in (2, 3, 4, 5, 6, 11)),
    "scale",
    "rotation_deg",
    "flat_x",
    "flat_y",
    "blur_x_px2",
    "blur_xy_px2",
)


@dataclass(frozen=True)
class Exposure:
    counter: int = 0  # the camera's, rising by one a frame
    start_ns: int = 0
    duration_ns: int = 0


@dataclass(frozen=True)
class Label:
    """Tells which data the daemon was given."""

    name: str
    checksum: int


@dataclass(frozen=True)
class Registration:
    """A channel's image against channel 0's."""

    shift_x_px: float
    shift_y_px: float
    gain: float


@dataclass(frozen=True)
class Motion:
    """How far channel 0 has moved. The distances are None unless it is valid, lest they pass for no motion."""

    status: str
    reference: int
    x_px: float | None
    y_px: float | None
    z2_nm: float | None
    z3_nm: float | None
    quality: float

    @property
    def valid(self) -> bool:
        return self.status == "valid"


@dataclass(frozen=True)
class Calibration:
    """What the frames say of the instrument, by the names of the slow parameters that this kind of object has."""

    values: Mapping[str, float]
    sigmas: Mapping[str, float]
    differing: tuple[str, ...]  # those that the frames have shown not to be the config's


@dataclass(frozen=True, eq=False)
class Output:
    """The config's matrix x (coefficients - reference)."""

    values: Floats
    takes_motion: bool
    reference: Label | None
    matrix: Label | None


@dataclass(frozen=True, eq=False)
class Modes:
    basis: str
    first_mode: int
    nm: Floats


@dataclass(frozen=True, eq=False)
class Stamped:
    """Which pair a result or an image is for, and whether it may be used."""

    run_id: int
    sequence: int
    tag: int
    receipt_ns: int
    publication_ns: int
    config_generation: int
    flags: tuple[str, ...]
    valid: bool
    replayed: bool
    clock: str
    exposure_clock: str
    waited_us: int
    exposures: tuple[Exposure, ...]  # one a channel; an image has at most the first two


@dataclass(frozen=True, eq=False)
class Result(Stamped):
    """The wavefront of one pair, in nm RMS. If it is not valid, the coefficients and the output are zeros."""

    coefficients_nm: Floats  # [mode - first_mode], before any reference is subtracted
    sigma_nm: Floats
    first_mode: int
    basis: str
    basis_file: Label | None
    wavelength_nm: float
    lock: str
    has_tip_tilt: bool
    misfit: float
    iterations: int
    flux_counts: tuple[float, ...]  # this and the next three have one a channel
    saturated_px: tuple[int, ...]
    bad_px: tuple[int, ...]
    cosmic_px: tuple[int, ...]
    strehl: float
    halo_share: float
    sharpness: float | None
    registration: Registration | None  # of channel 1
    later_registrations: tuple[Registration, ...]  # of channels 2 and up
    motion: Motion | None
    output: Output | None
    provisional: Modes | None  # the best state of an invalid result that was fitted; not to steer by
    dither_nm: Floats  # [mode - first_mode], to add to the mirror's next step, valid or not; mostly zeros
    tail_rms_nm: float | None  # of the wavefront that was fitted beyond the last mode
    calibration: Calibration | None
    readout_us: int  # from the exposure's end to the start of `waited_us`; 0 if that is unknown
    grace_us: int  # the part of the age that is this bench's own pace: its readout, and the cpu backend's work
    backend: str
    skipped: int
    dropped: int
    encoded: bytes = field(repr=False)  # the whole message

    @property
    def modes(self) -> range:
        """The index of each coefficient."""
        return range(self.first_mode, self.first_mode + len(self.coefficients_nm))

    @property
    def mode_names(self) -> tuple[str, ...]:
        return tuple(names.mode_name(mode, self.basis) for mode in self.modes)

    @property
    def residual_nm(self) -> Floats | None:
        """What a loop is to drive to zero: the coefficients less the daemon's reference, if it has one.

        None means hold the mirror. That is so if the result is invalid; and if it has neither a valid image motion nor
        an output, as nothing then tells whether there is a reference. Raises ConfigError under an output matrix."""
        if self.output and self.output.matrix:
            raise ConfigError(f"the daemon applies the matrix {self.output.matrix.name}; steer by `output.values`")
        if not self.valid:
            return None
        if self.output:
            return self.output.values
        return None if self.motion and not self.motion.valid else self.coefficients_nm

    @property
    def rms_nm(self) -> float:
        """The root sum of squares from mode 4 up; NaN if the result is invalid, whose zeros are no flat wavefront."""
        values = self.coefficients_nm[max(4 - self.first_mode, 0) :]
        return float(np.linalg.norm(values)) if self.valid else float("nan")

    @property
    def latency_us(self) -> float:
        """Up to publication, as the daemon's budget counts it."""
        return self.waited_us + (self.publication_ns - self.receipt_ns) / 1e3

    @property
    def age_us(self) -> float:
        """Of its light at publication: from the exposure's end, or else from the sending."""
        is_dated = 0 < self.receipt_ns <= self.publication_ns
        return self.readout_us + (self.latency_us if is_dated else self.waited_us)


@dataclass(frozen=True, eq=False)
class Image(Stamped):
    kind: str  # "restored", "preview", "channel_0", "channel_1" and so on, or "residual"
    pixels: Pixels
    channel_count: int  # the frames in its pair


@dataclass(frozen=True, eq=False)
class Pair(Stamped):
    """The frames as the sensor was given them."""

    frames: tuple[Pixels, ...]


@dataclass(frozen=True)
class Heartbeat:
    run_id: int
    publication_ns: int
    started_ns: int
    last_receipt_ns: int
    config_generation: int
    interval_ms: int
    state: str
    lock: str
    clock: str
    images_wanted: bool
    image_rate_hz: float
    previews_wanted: bool
    preview_rate_hz: float
    backend: str
    counters: dict[str, int]


Message = Result | Image | Heartbeat
