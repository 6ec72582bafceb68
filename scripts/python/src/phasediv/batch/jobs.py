"""What workers are asked, and what they answer."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import InputError
from ..version import __version__
from .channels import Source
from .inputs import named_files
from .parts import Summary, part_name
from .writing import short

_CONFIG_LIMIT_BYTES = 1 << 20


@dataclass(frozen=True)
class FileStamp:
    """Tells that a file has changed, without reading it."""

    path: Path
    size_bytes: int
    modified_ns: int
    changed_ns: int = field(compare=False)  # copies on other machines differ in it, but it cannot be set back

    @classmethod
    def of(cls, path: Path) -> "FileStamp":
        """A file that is not there has one too."""
        try:
            status = path.stat()
        except OSError:
            return cls(path, -1, 0, 0)
        return cls(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    @property
    def figures(self) -> tuple[int, int, int]:
        return self.size_bytes, self.modified_ns, self.changed_ns


@dataclass(frozen=True)
class Config:
    stamp: FileStamp
    digest: str
    files: tuple[FileStamp, ...]

    @classmethod
    def read(cls, path: Path) -> "Config":
        stamp = FileStamp.of(path)
        if not path.is_file():
            raise InputError(f"{short(path)}: there is no such config file")
        with path.open("rb") as file:
            content = file.read(_CONFIG_LIMIT_BYTES)  # the program refuses a longer one
        return cls(stamp, hashlib.sha256(content).hexdigest(), tuple(map(FileStamp.of, named_files(path, content))))

    @property
    def stamps(self) -> tuple[FileStamp, ...]:
        return self.stamp, *self.files


@dataclass(frozen=True)
class Setup:
    """What all the files of a run share."""

    program: str
    config: Config | None
    backend: str | None
    cold: bool
    timeout_s: int | None
    work: Path
    folders: tuple[Path, ...]  # of the inputs
    planes: str | None = None


@dataclass(frozen=True)
class Installation:
    """What a machine that can do the work has."""

    version: str
    backend: str


@dataclass(frozen=True)
class WorkerFault:
    """The fault is the worker's, and another may do better."""

    cause: str


@dataclass(frozen=True)
class Failure:
    cause: str


Outcome = Summary | Failure


@dataclass(frozen=True)
class Job:
    source: Source
    stamps: tuple[FileStamp, ...]
    part: Path

    @classmethod
    def plan(cls, source: Source, setup: Setup, program_version: str) -> "Job":
        stamps = tuple(map(FileStamp.of, source.paths))
        config = setup.config and [setup.config.digest, [stamp.figures for stamp in setup.config.files]]
        way = setup.backend, setup.cold, setup.planes
        dependencies = [[s.figures for s in stamps], config, *way, program_version, __version__]
        return cls(source, stamps, setup.work / part_name(source.paths, dependencies))

    @property
    def size_bytes(self) -> int:
        return sum(max(stamp.size_bytes, 1) for stamp in self.stamps)
