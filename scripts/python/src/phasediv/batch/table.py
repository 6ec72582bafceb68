"""The FITS table. Astropy makes the headers, but it would hold all the rows in memory, so those are streamed."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

import numpy as np
from astropy.io import fits

from .. import checksum
from ..names import FIRST_MODE
from ..version import __version__
from .channels import Source
from .jobs import Config, Failure, Job, Outcome, Setup
from .results import Results
from .rows import TABLE_FLAGS, Column, Rows, row_type
from .writing import PROGRAM, TABLE_FORMAT

FORMAT_VERSION = 1
_BLOCK_BYTES = 2880
_FORMS = {"?": "L", "i4": "J", "u4": "J", "i8": "K", "u8": "K", "f4": "E"}
_PLAIN_CHARACTERS = "".join(map(chr, range(32, 127))).replace("%", "")

_FILE_COLUMNS = [
    Column("PATH", "S", "the file, or that of channel 0"),
    Column("PATH1", "S", "that of channel 1, if it has its own"),
    Column("SOLVED", "?", "if false, it has no rows"),
    Column("MESSAGE", "S", "why not, or the solver's warnings"),
    Column("FIRST_ROW", "i8", "in RESULTS, from 0"),
    Column("PAIRS", "i8", "how many rows it has"),
    Column("VALID_PAIRS", "i8", "how many of them are valid"),
    Column("LAST_MODE", "i4", "the last that was fitted"),
    Column("BASIS", "i4", "0 for Zernikes; one number a basis file", null=-1),
    Column("BASIS_FILE", "S", "its name"),
    Column("BASIS_CHECKSUM", "S", "of its values"),
    Column("WAVELENGTH_NM", "f4", "of the config", "nm"),
    Column("BACKEND", "S", "the one that ran"),
    Column("RUN_ID", "S", "of the daemon that made a recording"),
]


def _ascii(text: str | os.PathLike[str]) -> str:
    """FITS has only printable ASCII, and drops trailing spaces. The rest is written as in a URL."""
    quoted = quote(os.fsencode(text), safe=_PLAIN_CHARACTERS)
    return quoted[:-1] + "%20" if quoted.endswith(" ") else quoted


def _sign_bit(column: Column) -> int | None:
    return 1 << 8 * int(column.kind[1:]) - 1 if column.kind.startswith("u") else None


def _fits_column(column: Column) -> Any:
    form = f"{column.kind[1:]}A" if column.kind.startswith("S") else f"{column.count or 1}{_FORMS[column.kind]}"
    return fits.Column(column.name, form, unit=column.unit or None, null=column.null, bzero=_sign_bit(column))


def _write_hdu(file: BinaryIO, header: Any, parts: Iterable[bytes]) -> None:
    header["DATASUM"], header["CHECKSUM"] = "0", checksum.BLANK
    header_at = file.tell()
    file.write(header.tostring().encode())
    data_sum = 0
    for part in parts:
        data_sum = checksum.add(data_sum, part, file.tell())
        file.write(part)
    file.write(bytes(-file.tell() % _BLOCK_BYTES))
    header["DATASUM"] = str(data_sum)
    header["CHECKSUM"] = checksum.encode(checksum.add(data_sum, header.tostring().encode()))
    file.seek(header_at)
    file.write(header.tostring().encode())
    file.seek(0, os.SEEK_END)


def _stored(rows: Rows, columns: Sequence[Column]) -> bytes:
    """It changes the rows."""
    for column in columns:
        if column.kind == "?":
            rows[column.name].view("u1")[:] = np.where(rows[column.name], ord("T"), ord("F"))
        elif sign_bit := _sign_bit(column):  # the same as taking TZERO away
            rows[column.name] ^= np.array(sign_bit, column.kind)
    return rows.tobytes()


def _write_extension(
    file: BinaryIO, name: str, columns: Sequence[Column], row_count: int, blocks: Iterable[Rows], cards: Sequence[Any]
) -> None:
    """It changes the blocks."""
    header = fits.BinTableHDU.from_columns(list(map(_fits_column, columns)), name=name).header
    header["NAXIS2"] = row_count
    for number, column in enumerate(columns, 1):
        header.comments[f"TTYPE{number}"] = column.meaning
    header.extend(cards)
    _write_hdu(file, header, (_stored(rows, columns) for rows in blocks))


def _file_row(results: Results, job: Job, outcome: Outcome, first_row: int) -> tuple[object, ...]:
    paths = [*map(_ascii, job.source.paths), ""][:2]
    if isinstance(outcome, Failure):
        return *paths, False, _ascii(outcome.cause), first_row, 0, 0, 0, -1, "", "", math.nan, "", ""
    return (
        *paths,
        True,
        _ascii(outcome.warnings),
        first_row,
        outcome.pair_count,
        outcome.valid_count,
        FIRST_MODE + outcome.mode_count - 1,
        results.basis_number(outcome),
        _ascii(outcome.basis_file),
        outcome.basis_checksum,
        outcome.wavelength_nm,
        outcome.backend,
        outcome.run_id,
    )


def _write_files(file: BinaryIO, results: Results) -> None:
    rows, first_row = [], 0
    for job, outcome in results.outcomes.items():
        rows.append(_file_row(results, job, outcome, first_row))
        first_row += 0 if isinstance(outcome, Failure) else outcome.pair_count
    columns = [
        replace(column, kind=f"S{max(len(str(row[at])) or 1 for row in rows)}") if column.kind == "S" else column
        for at, column in enumerate(_FILE_COLUMNS)
    ]
    _write_extension(file, "FILES", columns, len(rows), (np.array([row], row_type(columns)) for row in rows), [])


def is_continued(path: Path, sources: Iterable[Source], config: Config | None, cold: bool, planes: str | None) -> bool:
    """Whether a run has the config and all the files of the table at `path`, so that to replace it loses nothing."""
    try:
        with path.open("rb") as file, fits.open(file) as hdus:
            header, earlier = hdus[0].header, set(hdus["FILES"].data["PATH"])
    except (OSError, KeyError, TypeError, ValueError):
        return False
    is_same_way = (header.get("CONFHASH"), header.get("COLD"), header.get("PLANES")) == (
        config and config.digest,
        cold,
        planes,
    )
    return is_same_way and earlier <= {_ascii(source.paths[0]) for source in sources}


def write_table(file: BinaryIO, results: Results, setup: Setup, program_version: str) -> None:
    header = fits.PrimaryHDU().header
    header["PDFORMAT"] = TABLE_FORMAT
    header["PDVERS"] = FORMAT_VERSION, "of this format"
    header["CREATOR"] = f"{PROGRAM} {__version__}"
    header["DATE"] = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S"), "UTC"
    header["SOLVER"] = _ascii(program_version)
    header["COLD"] = setup.cold, "each pair was solved from zero"
    if setup.planes:
        header["PLANES"] = setup.planes
    header["NFILES"] = len(results.outcomes), "rows of FILES"
    header["NFAILED"] = len(results.failed), "files that were not solved"
    header["NPAIRS"] = results.pair_count, "rows of RESULTS"
    header["NVALID"] = results.valid_count, "valid ones"
    if setup.config:
        header["LONGSTRN"] = "OGIP 1.0", "a long text goes on in CONTINUE cards"
        header["CONFIG"] = _ascii(setup.config.stamp.path).replace("'", "%27")  # astropy misreads some quotes
        header["CONFHASH"] = setup.config.digest
    _write_hdu(file, header, ())

    cards = [
        ("FIRSTMOD", FIRST_MODE, "the first of each list of modes"),
        ("NMODES", results.mode_count, "their length"),
        *((f"FLAG{bit}", name) for bit, name in TABLE_FLAGS.items()),
    ]
    _write_extension(file, "RESULTS", results.columns, results.pair_count, results.blocks(), cards)
    _write_files(file, results)
