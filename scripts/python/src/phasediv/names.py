"""The words for the numbers in messages. A number that this version does not know is named like `flag_20`."""

from collections.abc import Mapping
from types import MappingProxyType

FIRST_MODE = 2
MAX_MODE = 503
MAX_CHANNELS = 32

FLAG_MEANINGS: Mapping[str, str] = MappingProxyType(
    {
        "no_light": "a channel is no brighter than its noise",
        "no_contrast": "a channel shows no structure above its noise",
        "saturated": "too many pixels are saturated",
        "bad_pixels": "too many pixels are bad, not numbers or struck, or a hole is too wide to fill",
        "different_scenes": "the two channels do not show the same scene",
        "misfit_low": "the fit is better than noise allows, as when one frame is sent twice",
        "misfit_high": "the optical model does not explain the frames",
        "ambiguous": "more than one wavefront explains the frames",
        "uncertain": "the error bars are too large to steer by",
        "unconverged": "the fit stopped before it settled",
        "late": "published after the latency budget",
        "settling": "the sender said that the mirror was still moving",
        "channels_swapped": "the frames fit far better, or a far smaller wavefront, in another order",
        "not_solved": "the daemon runs with --null-solver, and estimates nothing",
        "blurred": "channel 0 is less sharp than the gate asks, as under cloud or in bad seeing",
        "skewed": "the two exposures are too far apart in time",
        "rms_high": "the wavefront is larger than the config allows",
        "step_high": "the wavefront changed by more than the config allows",
        "miscalibrated": "the instrument is further from its config than can be fitted",
        "turbulent": "too much of the wavefront lies above the last mode",
        "second_source": "a second star or bead is in the frames",
        "channel_mirrored": "a channel fits far better flipped or turned than as configured",
        "pupil_shape": "the pupil's outline is not the configured one, as when a stop is off centre",
        "diversity_sign": "the frames fit far better with the diversity negated",
        "stale": "the light is too old, counted from the exposure's end or else the sending",
        "no_diversity": "too few frames have come, or the mirror has moved too little between them",
        "wrapped": "the segments' pistons are known only within a wave",
    }
)
FLAGS = dict(enumerate(FLAG_MEANINGS))  # by bit
COUNTERS = dict(
    enumerate(
        [
            "received",
            "published",
            "skipped",
            "dropped_short",
            "dropped_oversize",
            "dropped_multipart",
            "dropped_version",
            "dropped_malformed",
            "dropped_unsupported",
            "dropped_frame_size",
            "missed",
            "invalid",
            "late",
            "images",
            "disconnects",
            "previews",
            "merged",
            "dropped_unpaired",
            "dropped_paused",
            "dropped_replayed",
            "recorded",
            "unrecorded",
            "dropped_repeated",
            "refused_clients",
        ]
    )
)
BASES = {1: "noll", 2: "file", 3: "segments", 4: "commands"}
CLOCKS = {0: "unknown", 1: "monotonic", 2: "realtime", 3: "tai"}
IMAGE_KINDS = {1: "restored", 2: "preview", 3: "channel_0", 4: "channel_1", 5: "residual"}
IMAGE_KINDS |= {32 + channel: f"channel_{channel}" for channel in range(2, MAX_CHANNELS)}
LOCKS = {0: "none", 1: "searching", 2: "acquired", 3: "tracking"}
MOTION_STATUSES = {
    1: "valid",
    2: "no_reference",
    3: "refused",
    4: "weak",
    5: "ambiguous",
    6: "out_of_range",
    7: "aberrated",
}
OBJECTS = {0: "extended", 1: "point"}
STATES = {1: "no frames", 2: "running", 3: "busy", 4: "stopping", 5: "paused"}

_ZERNIKES = dict(
    enumerate(
        [
            "piston",
            "tip x",
            "tilt y",
            "defocus",
            "astigmatism 45",
            "astigmatism 0",
            "coma y",
            "coma x",
            "trefoil y",
            "trefoil x",
            "spherical",
            "2nd astigmatism 0",
            "2nd astigmatism 45",
            "quadrafoil x",
            "quadrafoil y",
            "2nd coma x",
            "2nd coma y",
            "2nd trefoil x",
            "2nd trefoil y",
            "pentafoil x",
            "pentafoil y",
            "2nd spherical",
            "3rd astigmatism 45",
            "3rd astigmatism 0",
            "2nd quadrafoil y",
            "2nd quadrafoil x",
            "hexafoil y",
            "hexafoil x",
            "3rd coma y",
            "3rd coma x",
            "3rd trefoil y",
            "3rd trefoil x",
            "2nd pentafoil y",
            "2nd pentafoil x",
            "heptafoil y",
            "heptafoil x",
            "3rd spherical",
        ],
        1,
    )
)
_FIRST_FILE_MODE = 4


def name_of(names: Mapping[int, str], number: int, kind: str) -> str:
    return names.get(number) or f"{kind}_{number}"


def number_of(names: Mapping[int, str], name: str, kind: str) -> int:
    for number, known in names.items():
        if known == name:
            return number
    raise ValueError(f"{kind} is {name!r}; expected one of {', '.join(names.values())}")


def flag_names(bits: int) -> tuple[str, ...]:
    """For a number such as a recording holds."""
    bits = int(bits)
    return tuple(name_of(FLAGS, bit, "flag") for bit in range(bits.bit_length()) if bits >> bit & 1)


def mode_name(mode: int, basis: str = "noll") -> str:
    """Such as "Z4 defocus"; "Z50" where there is no usual name, and "M4" for a plane, segment or actuator."""
    if basis == "noll" or (basis in BASES.values() and mode < _FIRST_FILE_MODE):
        return f"Z{mode} {_ZERNIKES.get(mode, '')}".rstrip()
    return f"M{mode}"
