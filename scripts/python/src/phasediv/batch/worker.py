"""The functions that run on a worker. They return their faults, so that an exception is always one of Dask or a bug."""

import itertools
import json
import math
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from distributed import Status, get_worker

from ..errors import Error
from ..names import BASES, FIRST_MODE
from . import program
from .channels import ADVICE
from .jobs import Failure, FileStamp, Installation, Job, Outcome, Setup, WorkerFault
from .parts import Summary, end_part, read_summary
from .rows import Line, other_flags, to_rows
from .writing import atomically

PROGRESS_TOPIC = "phasediv-batch"
_LINES_AT_ONCE = 32
_PROGRESS_INTERVAL_S = 1
_WATCH_INTERVAL_S = 0.2
_CLOSING = Status.closing, Status.closed

_one_file_at_a_time = threading.Lock()  # also among runs that share a cluster


def _check_stamps(stamps: Iterable[FileStamp]) -> None:
    for stamp in stamps:
        if (here := FileStamp.of(stamp.path)) == stamp:
            continue
        if here.size_bytes < 0:
            raise Error(f"the worker cannot see {stamp.path}")
        raise Error(f"{stamp.path} has changed since the run began, or the worker has another file of that name")


def inspect(setup: Setup) -> Installation | WorkerFault:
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
        return WorkerFault(str(error))


def _command(setup: Setup, job: Job) -> list[str | Path]:
    command: list[str | Path] = [setup.program, "solve", "--json"]
    command += ["-c", setup.config.stamp.path] if setup.config else []
    command += [f"--backend={setup.backend}"] if setup.backend else []
    command += ["--cold"] if setup.cold else []
    command += [f"--planes={setup.planes}"] if setup.planes else []
    command += ["--cubes=channels"] if len(job.source.paths) > 1 else []
    return [*command, "--", *job.source.paths]


def _summary_from(line: Line) -> Summary:
    if line["first_mode"] != FIRST_MODE or line["basis"] not in BASES.values():
        raise ValueError(f"the basis {line['basis']} from mode {line['first_mode']} is newer than this Python package")
    label = line["basis_file"] or {"name": "", "checksum": ""}
    return Summary(
        mode_count=len(line["coefficients_nm"]),
        basis_file=label["name"],
        basis_checksum=label["checksum"],
        wavelength_nm=line["wavelength_nm"],
        backend=line["backend"],
        run_id=line.get("run_id", ""),
        channel_count=len(line["flux_counts"]),
        first_sequence=int(line.get("sequence", 0)),
    )


def _write_rows(output: Iterable[bytes], part: BinaryIO, job: Job) -> Summary | None:
    summary, reported_s = None, time.monotonic()
    others: set[str] = set()
    whole_lines = (json.loads(text) for text in output if text.endswith(b"\n"))  # a killed solver may leave half of one
    while lines := list(itertools.islice(whole_lines, _LINES_AT_ONCE)):
        summary = summary or _summary_from(lines[0])
        rows = to_rows(lines, summary.mode_count, summary.channel_count)
        part.write(rows.tobytes())
        summary.pair_count += len(rows)
        summary.valid_count += int(rows["VALID"].sum())
        summary.last_sequence = int(lines[-1].get("sequence", 0))
        others |= other_flags(lines)
        if time.monotonic() - reported_s > _PROGRESS_INTERVAL_S:
            get_worker().log_event(PROGRESS_TOPIC, [job.part.name, summary.pair_count])
            reported_s = time.monotonic()
    if summary and others:
        summary.warnings = f"the flag `other` stands for {', '.join(sorted(others))}, newer than this Python package"
    return summary


@contextmanager
def _watched(process: subprocess.Popen[bytes], timeout_s: int | None) -> Iterator[None]:
    """Kills the process when its time is up, or when nobody waits for it any more. Dask cannot stop a task that has
    begun: it only marks it as cancelled, as it does when the client ends or is killed."""
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    deadline_s = time.monotonic() + (timeout_s or math.inf)
    is_over, is_late = threading.Event(), threading.Event()

    def watch() -> None:
        while not is_over.wait(_WATCH_INTERVAL_S):
            if time.monotonic() > deadline_s:
                is_late.set()
            if is_late.is_set() or task.state == "cancelled" or worker.status in _CLOSING:
                process.kill()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()
        process.kill()
    if is_late.is_set() and process.returncode:
        raise Error(f"it took longer than the --timeout of {timeout_s} s")


def _run_solver(setup: Setup, job: Job, part: BinaryIO) -> Summary:
    with tempfile.TemporaryFile() as errors, program.start(_command(setup, job), errors) as process:
        assert process.stdout
        with _watched(process, setup.timeout_s):
            try:
                summary = _write_rows(process.stdout, part, job)
            except (ValueError, KeyError, TypeError) as error:
                raise Error(f"cannot understand the results of {setup.program}: {error}") from None
            status = process.wait()
        if status:
            raise Error(program.cause_of_failure(status, errors))
        if not summary:
            raise Error("it holds no pairs")
        summary.warnings = "; ".join(filter(None, (program.warnings_in(errors), summary.warnings)))
        return summary


def _make_part(setup: Setup, job: Job) -> Summary:
    stamps = job.stamps + (setup.config.stamps if setup.config else ())
    _check_stamps(stamps)
    with atomically(job.part) as part:
        summary = _run_solver(setup, job, part)
        _check_stamps(stamps)  # or the part would be of something else than its name says
        end_part(part, summary)
    return summary


def solve(setup: Setup, job: Job) -> Outcome | WorkerFault:
    with _one_file_at_a_time:
        try:
            return read_summary(job.part) or _make_part(setup, job)  # a lost worker may have finished it
        except (Error, OSError) as error:
            cause = str(error).removeprefix(f"{job.source.paths[0]}: ")
        if get_worker().status in _CLOSING:
            return WorkerFault("it is shutting down")
        # A worker that has lost its GPU or its mounts would otherwise fail every file that is left.
        if isinstance(state := inspect(setup), WorkerFault):
            return state
        return Failure(f"{cause}. {ADVICE}" if "an odd number of frames" in cause else cause)
