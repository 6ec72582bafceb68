"""The functions that run on a worker. They return their faults, so that an exception is always one of Dask or a bug."""

import itertools
import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from distributed import get_worker

from ..errors import Error
from ..names import FIRST_MODE
from . import program
from .channels import ADVICE
from .jobs import Failure, Installation, Job, Outcome, Setup, Stamp, Unfit
from .parts import Summary, end_part, read_summary
from .rows import Line, to_rows
from .writing import atomically

PROGRESS_TOPIC = "phasediv-batch"
_LINES_AT_ONCE = 32
_PROGRESS_INTERVAL_S = 1

_one_file_at_a_time = threading.Lock()  # also among runs that share a cluster
_solvers: dict[str, subprocess.Popen[bytes]] = {}  # by run
_stopped_runs: set[str] = set()


def _check_stamps(stamps: Iterable[Stamp]) -> None:
    for stamp in stamps:
        if (here := Stamp.of(stamp.path)) == stamp:
            continue
        if here.size_bytes < 0:
            raise Error(f"the worker cannot see {stamp.path}")
        raise Error(f"{stamp.path} has changed since the run began, or the worker has another file of that name")


def inspect(setup: Setup) -> Installation | Unfit:
    """Whether this machine can do the work."""
    same_paths = "workers need the files under the same paths as phasediv-batch has them"
    try:
        for folder in (*setup.folders, setup.work):
            if not os.access(folder, os.X_OK):
                raise Error(f"cannot see {folder}; {same_paths}")
        if not os.access(setup.work, os.W_OK):
            raise Error(f"cannot write to {setup.work}")
        _check_stamps(setup.config.stamps if setup.config else ())
        config = setup.config.stamp.path if setup.config else None
        return Installation(
            program.version(setup.program), program.chosen_backend(setup.program, config, setup.backend)
        )
    except (Error, OSError) as error:
        return Unfit(str(error))


def _command(setup: Setup, job: Job) -> list[str | Path]:
    command: list[str | Path] = [setup.program, "solve", "--json"]
    command += ["-c", setup.config.stamp.path] if setup.config else []
    command += [f"--backend={setup.backend}"] if setup.backend else []
    command += ["--cold"] if setup.cold else []
    command += ["--cubes=channels"] if len(job.source.paths) == 2 else []
    return [*command, "--", *job.source.paths]


def _summary_from(line: Line) -> Summary:
    if line["first_mode"] != FIRST_MODE or line["basis"] not in ("noll", "file"):
        raise ValueError(f"the basis {line['basis']} from mode {line['first_mode']} is newer than this Python package")
    label = line["basis_file"] or {"name": "", "checksum": ""}
    return Summary(
        mode_count=len(line["coefficients_nm"]),
        basis_file=label["name"],
        basis_checksum=label["checksum"],
        wavelength_nm=line["wavelength_nm"],
        backend=line["backend"],
        run_id=line.get("run_id", ""),
        first_sequence=int(line.get("sequence", 0)),
    )


def _write_rows(output: Iterable[bytes], part: BinaryIO, job: Job) -> Summary | None:
    summary, told_s = None, time.monotonic()
    whole_lines = (json.loads(text) for text in output if text.endswith(b"\n"))  # a killed solver may leave half of one
    while lines := list(itertools.islice(whole_lines, _LINES_AT_ONCE)):
        summary = summary or _summary_from(lines[0])
        rows = to_rows(lines, summary.mode_count)
        part.write(rows.tobytes())
        summary.pair_count += len(rows)
        summary.valid_count += int(rows["VALID"].sum())
        summary.last_sequence = int(lines[-1].get("sequence", 0))
        if time.monotonic() - told_s > _PROGRESS_INTERVAL_S:
            get_worker().log_event(PROGRESS_TOPIC, [job.part.name, summary.pair_count])
            told_s = time.monotonic()
    return summary


def _run_solver(setup: Setup, job: Job, part: BinaryIO) -> Summary:
    with tempfile.TemporaryFile() as errors, program.start(_command(setup, job), errors) as process:
        assert process.stdout
        started_s, limit_s = time.monotonic(), setup.timeout_s or threading.TIMEOUT_MAX
        timer = threading.Timer(limit_s, process.kill)
        timer.daemon = True
        timer.start()
        _solvers[setup.run] = process
        try:
            if setup.run in _stopped_runs:
                process.kill()
            summary = _write_rows(process.stdout, part, job)
            status = process.wait()
        except (ValueError, KeyError, TypeError) as error:
            raise Error(f"cannot understand the results of {setup.program}: {error}") from None
        finally:
            del _solvers[setup.run]
            timer.cancel()
            process.kill()
        if status and time.monotonic() - started_s >= limit_s:
            raise Error(f"it took longer than the --timeout of {limit_s} s")
        if status:
            raise Error(program.cause_of_failure(status, errors))
        if not summary:
            raise Error("it holds no pairs")
        summary.warnings = program.warnings_in(errors)
        return summary


def _make_part(setup: Setup, job: Job) -> Summary:
    stamps = job.stamps + (setup.config.stamps if setup.config else ())
    _check_stamps(stamps)
    with atomically(job.part) as part:
        summary = _run_solver(setup, job, part)
        _check_stamps(stamps)  # or the part would be of something else than its name says
        end_part(part, summary)
    return summary


def solve(setup: Setup, job: Job) -> Outcome | Unfit:
    with _one_file_at_a_time:
        try:
            return read_summary(job.part) or _make_part(setup, job)  # a killed run's worker may have finished it since
        except (Error, OSError) as error:
            cause = str(error).removeprefix(f"{job.source.paths[0]}: ")
        # A worker that has lost its GPU or its mounts would otherwise fail every file that is left.
        if setup.run not in _stopped_runs and isinstance(state := inspect(setup), Unfit):
            return state
        return Failure(f"{cause}. {ADVICE}" if "an odd number of frames" in cause else cause)


def stop(run: str) -> None:
    """Dask cannot cancel a task that has begun."""
    _stopped_runs.add(run)
    if solver := _solvers.get(run):
        solver.kill()
