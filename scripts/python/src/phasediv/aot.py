"""phasediv-aot: a recording as Adaptive Optics Telemetry.

AOT knows two kinds of wavefront sensor, and no focal-plane one. Only its pyramid may measure in one dimension, so the
sensor is a pyramid of no sides whose subapertures are the modes."""

import argparse
import os
import sys
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .batch.writing import atomically, printable
from .errors import Error, InputError
from .recording import Recording
from .version import __version__

PROGRAM = "phasediv-aot"
_CONTENTS = """\
The sensor's subapertures are the modes from 2 on. Its measurements, and the loop's modal coefficients, are
raw coefficients in nm, and NaN where invalid or not measured. The loop's commands are the announced moves, summed, in
metres of wavefront, and NaN after a pair that was not recorded. Each channel is a scoring camera, with its frames, dark
and flat. Times are those of receipt. Error bars, flags, and replayed pairs among live ones are left out. In Python,
phasediv.aot.to_system(recording) gives the AOSystem, to add to."""
_METRES_PER_NM = 1e-9


def _aotpy() -> Any:
    try:
        import aotpy
    except ImportError as error:
        raise Error(f"{error}; install this package with its extra `aot`") from None
    return aotpy


def _chosen_rows(results: Any) -> NDArray[np.intp]:
    """Replayed pairs are of another time, so they give way to live ones. A loss of power leaves blank rows."""
    written = np.asarray(results["sequence"]) != 0
    live = written & ~np.asarray(results["replayed"])
    return np.flatnonzero(live if live.any() else written)


def _time(rows: Any) -> Any:
    counters = np.asarray(rows["counter"][:, 0])
    numbers = counters if counters[-1] and (counters[1:] > counters[:-1]).all() else rows["sequence"]
    seconds = [ns / 10**9 for ns in rows["utc_ns"].tolist()] if rows["utc_ns"].all() else []
    return _aotpy().Time("pairs", timestamps=seconds, frame_numbers=numbers.tolist())


def _coefficients(rows: Any) -> NDArray[np.float32]:
    values = np.array(rows["coefficients_nm"], np.float32)
    values[~np.asarray(rows["valid"])] = np.nan
    values[~np.asarray(rows["has_tip_tilt"]), :2] = np.nan
    return values


def _commands_m(results: Any, chosen: NDArray[np.intp]) -> NDArray[np.float64]:
    """The wavefront that the mirror has added since the first pair. An unrecorded pair took its move along."""
    changes_nm = np.array(results["mirror_change_nm"][chosen], np.float64)
    changes_nm[0] = 0
    commands_m = np.cumsum(changes_nm, axis=0) * _METRES_PER_NM
    sequences = np.asarray(results["sequence"])[chosen]
    commands_m[sequences - sequences[0] != chosen - chosen[0]] = np.nan
    return commands_m


def _frames(recording: Recording, chosen: NDArray[np.intp]) -> list[NDArray[np.float32]]:
    cubes = [np.empty((len(chosen), *frame.shape), np.float32) for frame in recording[chosen[0]]]
    for at, index in enumerate(chosen):
        for cube, frame in zip(cubes, recording[index], strict=True):
            if frame.shape != cube.shape[1:]:
                raise InputError(f"{recording.path}: the frames' size changes at pair {index}; try --no-frames")
            cube[at] = frame
    return cubes


def _detector(recording: Recording, rows: Any, channel: int, cube: NDArray[np.float32] | None, time: Any) -> Any:
    aotpy = _aotpy()
    detector = aotpy.Detector(f"channel {channel}", coadds=max(int(rows["coadded"][0]), 1))
    durations_ns = set(rows["exposure_duration_ns"][:, channel].tolist())
    if len(durations_ns) == 1 and min(durations_ns) > 0 and detector.coadds == 1:  # a sum's spans its readouts too
        detector.integration_time = min(durations_ns) / 10**9
    if cube is None:
        return detector
    detector.pixel_intensities = aotpy.Image(f"frames {channel}", cube, unit="adu", time=time)

    def calibration(kind: str) -> NDArray[np.float32] | None:
        """Only one of the frames' own size is known to lie where they do."""
        values = recording.files.get(f"channels[{channel}].{kind}_file")
        fits = values is not None and values.size == cube[0].size and values.shape[-2:] == cube.shape[1:]
        return values.reshape(cube.shape[1:]) if fits and values is not None else None

    if (dark := calibration("dark")) is not None:
        detector.dark = aotpy.Image(f"dark {channel}", dark, unit="adu")
    if (flat := calibration("flat")) is not None:  # AOT's is the inverse of the response
        response = np.where(flat > 0, flat, np.nan)
        detector.flat_field = aotpy.Image(f"flat {channel}", np.nanmedian(response) / response)
    return detector


def to_system(recording: Recording, *, frames: bool = True) -> Any:
    """An `aotpy.AOSystem`, to which you may add what the recording does not know, such as the telescope's place."""
    aotpy = _aotpy()
    chosen = _chosen_rows(recording.results)
    if not len(chosen):
        raise InputError(f"{recording.path}: it holds no pair")
    rows, mode_count = recording.results[chosen], len(recording.modes)
    time, wavelength_m = _time(rows), recording.wavelength_nm * _METRES_PER_NM or None
    is_in_nm = recording.basis != "commands"

    def modal(name: str, values: NDArray[Any], **keywords: Any) -> Any:
        notes = [
            aotpy.Metadatum("BASIS", ascii(recording.basis)[1:-1], "of the modes from 4 on"),
            aotpy.Metadatum("FIRSTMOD", recording.modes[0], "2 and 3 are tip and tilt, in nm RMS"),
        ]
        return aotpy.Image(name, values, metadata=notes, **{"unit": "nm" if is_in_nm else None, **keywords})

    coefficients = _coefficients(rows)
    source = aotpy.NaturalGuideStar("object")
    sensor = aotpy.Pyramid(
        "phase diversity",
        source=source,
        n_sides=0,
        dimensions=1,
        n_valid_subapertures=mode_count,
        wavelength=wavelength_m,
        measurements=modal("measurements", coefficients[:, np.newaxis], time=time),
    )
    if recording.reference_nm is not None and recording.reference_nm.size == mode_count:
        sensor.ref_measurements = modal("reference", recording.reference_nm.reshape(1, mode_count))

    telescope = aotpy.MainTelescope("telescope")
    mirror = aotpy.DeformableMirror("announced modes", telescope=telescope, n_valid_actuators=mode_count)
    loop = aotpy.ControlLoop(
        "loop",
        input_sensor=sensor,
        commanded_corrector=mirror,
        time=time,
        closed=bool(rows["mirror_change_nm"].any()),
        modal_coefficients=modal("coefficients", coefficients, time=time),
    )
    if loop.closed and is_in_nm:
        loop.commands = modal("commands", _commands_m(recording.results, chosen), unit="m", time=time)
    if len(time.timestamps) > 1 and (period_s := float(np.median(np.diff(time.timestamps)))) > 0:
        loop.framerate = 1 / period_s

    cubes = _frames(recording, chosen) if frames else [None] * recording.channel_count
    system = aotpy.AOSystem(
        ao_mode="SCAO",
        name="phasediv",
        config=recording.config_text.encode("unicode_escape").decode(),  # a FITS card is one line of ASCII
        main_telescope=telescope,
        sources=[source],
        wavefront_sensors=[sensor],
        wavefront_correctors=[mirror],
        loops=[loop],
        scoring_cameras=[
            aotpy.ScoringCamera(
                f"channel {c}", wavelength=wavelength_m, detector=_detector(recording, rows, c, cube, time)
            )
            for c, cube in enumerate(cubes)
        ],
    )
    if time.timestamps:
        system.date_beginning = datetime.fromtimestamp(time.timestamps[0], timezone.utc)
        system.date_end = datetime.fromtimestamp(time.timestamps[-1], timezone.utc)
    strehls = np.asarray(rows["strehl"])[np.asarray(rows["valid"])]
    if strehls.any():
        system.strehl_ratio, system.strehl_wavelength = float(strehls.mean()), wavelength_m
    return system


def export(
    recording: str | os.PathLike[str], output: str | os.PathLike[str], *, frames: bool = True, overwrite: bool = False
) -> None:
    """The output takes its name only once it is whole."""
    output = Path(output)
    if output.exists() and output.samefile(recording):
        raise InputError(f"{output}: writing it would overwrite the recording; choose another name")
    if output.exists() and not output.is_file():
        raise InputError(f"{output} is not a plain file; choose another name")
    if not output.parent.is_dir():
        raise InputError(f"{output}: there is no folder {output.parent}")
    exists = InputError(f"{output} exists; choose another name, or give --overwrite")
    if os.path.lexists(output) and not overwrite:
        raise exists
    with Recording(recording) as opened:
        system = to_system(opened, frames=frames)
    with atomically(output) as file:
        # astropy goes by a file's mode, and does not know that of exclusive creation.
        with open(file.fileno(), "wb", closefd=False) as plain:
            system.write_to_file(plain, file_type="fits", checksum=True)
        try:
            output.touch(exist_ok=overwrite)  # should another have come meanwhile
        except FileExistsError:
            raise exists from None


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        description="Write a recording of phasedivd's as Adaptive Optics Telemetry (AOT), in FITS.",
        epilog=_CONTENTS,
    )
    parser.add_argument("recording")
    parser.add_argument("output")
    parser.add_argument("--no-frames", action="store_true", help="leave out the pixels, which take 4 bytes each")
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    options = parser.parse_args(arguments)
    try:
        export(options.recording, options.output, frames=not options.no_frames, overwrite=options.overwrite)
    except (Error, OSError, MemoryError) as error:
        remedy = "; try --no-frames" if isinstance(error, MemoryError) else ""
        print(f"{PROGRAM}: error: {printable(str(error))}{remedy}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
