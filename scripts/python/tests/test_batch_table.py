"""The table and the plot's figures, from parts whose values are known."""

import io
import tracemalloc

import numpy as np
import programs
import pytest
from batch_support import read_table

from phasediv.batch import parts, plot, table
from phasediv.batch.channels import Source
from phasediv.batch.jobs import Job, Setup
from phasediv.batch.results import Results
from phasediv.batch.rows import NO_INTEGER, to_rows
from phasediv.batch.statistics import Statistics
from phasediv.batch.writing import PLOT_SIGNATURE


@pytest.fixture(scope="module")
def line(simulation):
    return programs.json_lines("solve", "-c", simulation.config, simulation.path)[0]


def results_of(folder, *files):
    """Each file is its rows, and the checksum of its basis."""
    outcomes = {}
    for number, (rows, checksum) in enumerate(files):
        first, last = rows["SEQUENCE"][[0, -1]].tolist()
        mode_count, run_id = rows["SIGMA_NM"].shape[1], "" if first == NO_INTEGER else "7"
        summary = parts.Summary(mode_count, checksum and "mirror.fits", checksum, 630, "cpu", run_id, first, last)
        summary.pair_count, summary.valid_count = len(rows), int(rows["VALID"].sum())
        job = Job(Source((folder / f"{number}.fits",)), (), folder / f"{number}.part")
        with job.part.open("wb") as part:
            part.write(rows.tobytes())
            parts.end_part(part, summary)
        outcomes[job] = parts.read_summary(job.part)
    return Results(outcomes)


def rows_of(line, *coefficients_nm, **members):
    lines = [line | {"coefficients_nm": each, "sigma_nm": [1] * len(each)} | members for each in coefficients_nm]
    return to_rows(lines, len(coefficients_nm[0]), 2)


def write(folder, results):
    with (folder / "table.fits").open("wb") as file:
        table.write_table(file, results, Setup("phasediv", None, None, False, None, folder, ()), "phasediv 1")
    return folder / "table.fits"


def test_modes_bases_and_kinds_of_file_are_kept_apart(tmp_path, line):
    recorded = {"sequence": 5, "utc_ns": "1803936600123456789", "tag": str(2**64 - 2)}
    results = results_of(
        tmp_path,
        (rows_of(line, [9, 9, 3, 4], [9, 9, 5, 12]), ""),
        (rows_of(line, [0, 0, 100, 0, 0], **recorded), "0badcafe"),
        (rows_of(line, [0, 0, 7]), ""),
        (rows_of(line, [0, 0, 0], valid=False, flags=["no_light", "flag_20", "windy"]), ""),
    )
    _, rows, files = read_table(write(tmp_path, results))
    nan = np.nan
    expected_nm = [[9, 9, 3, 4, nan], [9, 9, 5, 12, nan], [0, 0, 100, 0, 0], [0, 0, 7, nan, nan], [nan] * 5]
    np.testing.assert_array_equal(rows["COEFFICIENTS_NM"], expected_nm)
    np.testing.assert_array_equal(np.isnan(rows["SIGMA_NM"]), np.isnan(expected_nm))
    assert rows["BASIS"].tolist() == [0, 0, 1, 0, 0]
    assert rows["VALID"].tolist() == [True, True, True, True, False]
    assert rows["FLAGS"].tolist() == [0, 0, 0, 0, 2**31 + 1]
    assert rows["TAG"].tolist() == [0, 0, 2**64 - 2, 0, 0]
    assert rows["UTC_NS"].tolist()[1:3] == [rows.columns["UTC_NS"].null, 1803936600123456789]
    assert files["LAST_MODE"].tolist() == [5, 6, 4, 4]
    assert list(files["BASIS_CHECKSUM"]) == ["", "0badcafe", "", ""]

    statistics = Statistics(results)
    np.testing.assert_allclose(statistics.rms_nm.means[:, 0], [5, 13, 100, 7, nan])
    np.testing.assert_allclose(statistics.bases[0].coefficients_nm.overall_mean, [5, 8])
    np.testing.assert_allclose(statistics.bases[0].coefficients_nm.overall_scatter, [np.std([3, 5, 7]), 4])
    np.testing.assert_allclose(statistics.bases[1].coefficients_nm.overall_mean, [100, 0, 0])
    assert statistics.flags == {("no_light", False): 1, ("other", False): 1}


def test_a_run_with_no_valid_pair_has_a_plot(tmp_path, line):
    picture = io.BytesIO()
    plot.write_plot(picture, results_of(tmp_path, (rows_of(line, [0, 0, 0], valid=False), "")), "$\\bad{$")
    assert PLOT_SIGNATURE in picture.getvalue()[:2880]


def test_recordings_that_overlap_are_found(tmp_path, line):
    def recording(first, last):
        return np.hstack([rows_of(line, [0, 0, 1], sequence=each) for each in (first, last)], dtype=kind), ""

    kind = rows_of(line, [0, 0, 1]).dtype
    results = results_of(tmp_path, recording(1, 100), recording(101, 200), recording(20, 30), recording(90, 95))
    assert [(a.part.stem, b.part.stem) for a, b in results.overlaps()] == [("0", "2"), ("0", "3")]


def test_memory_does_not_grow_with_the_rows(tmp_path, line):
    rows = rows_of(line, [0, 0, 3, 4]).repeat(20 * parts.BLOCK_ROWS + 1)
    rows["PAIR"] = np.arange(len(rows))
    results = results_of(tmp_path, (rows, ""))
    tracemalloc.start()
    path, statistics = write(tmp_path, results), Statistics(results)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < rows.nbytes / 3
    np.testing.assert_array_equal(read_table(path)[1]["PAIR"], rows["PAIR"])
    np.testing.assert_allclose(statistics.rms_nm.means, 5)
