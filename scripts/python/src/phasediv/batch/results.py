"""The parts of a run, read as one table."""

from collections.abc import Iterator, Mapping

import numpy as np

from .jobs import Failure, Job, Outcome
from .parts import Summary, read_rows
from .rows import Column, Rows, result_columns, row_type


class Results:
    def __init__(self, outcomes: Mapping[Job, Outcome]) -> None:
        self.outcomes = outcomes
        self.solved = {job: each for job, each in outcomes.items() if isinstance(each, Summary)}
        self.failed = {job: each for job, each in outcomes.items() if isinstance(each, Failure)}
        summaries = self.solved.values()
        self.pair_count = sum(each.pair_count for each in summaries)
        self.valid_count = sum(each.valid_count for each in summaries)
        self.mode_count = max((each.mode_count for each in summaries), default=3)
        self.channel_count = max((each.channel_count for each in summaries), default=2)
        self.has_recordings = any(each.run_id for each in summaries)
        # The checksum is of the planes in use, so it tells bases apart where names do not. Zernikes have none.
        checksums = dict.fromkeys(["", *(each.basis_checksum for each in summaries)])
        self._basis_numbers = {checksum: number for number, checksum in enumerate(checksums)}

    def basis_number(self, summary: Summary) -> int:
        return self._basis_numbers[summary.basis_checksum]

    @property
    def columns(self) -> list[Column]:
        return [
            Column("FILE", "i4", "its row in FILES, from 0"),
            Column("BASIS", "i4", "0 for Zernikes; else as in FILES"),
            *(
                c
                for c in result_columns(self.mode_count, self.channel_count)
                if self.has_recordings or not c.of_recordings
            ),
        ]

    def blocks(self) -> Iterator[Rows]:
        """Each is of one file. Modes and channels that it does not have are NaN, or 0 in a count."""
        kind = row_type(self.columns)
        for number, (job, summary) in enumerate(self.outcomes.items()):
            if isinstance(summary, Failure):
                continue
            for stored in read_rows(job.part, summary):
                rows = np.empty(len(stored), kind)
                rows["FILE"], rows["BASIS"] = number, self.basis_number(summary)
                for name in set(kind.names or ()) - {"FILE", "BASIS"}:
                    if rows[name].ndim == 1:
                        rows[name] = stored[name]
                    else:
                        rows[name] = np.nan if rows[name].dtype.kind == "f" else 0
                        rows[name][:, : stored[name].shape[1]] = stored[name]
                yield rows

    def overlaps(self) -> Iterator[tuple[Job, Job]]:
        """Recordings of the same stretch of one daemon's run, as a saved history is of a recording that was on."""
        recordings = [(job, each) for job, each in self.solved.items() if each.run_id]
        furthest: dict[str, Job] = {}
        for job, each in sorted(recordings, key=lambda entry: entry[1].first_sequence):
            before = furthest.get(each.run_id)
            if before and each.first_sequence <= self.solved[before].last_sequence:
                yield before, job
            if not before or each.last_sequence > self.solved[before].last_sequence:
                furthest[each.run_id] = job
