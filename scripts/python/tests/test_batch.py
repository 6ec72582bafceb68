"""phasediv-batch as a user runs it, on a real scheduler with two workers and on its own local cluster."""

import gzip
import contextlib
import os
import socket
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import programs
import psutil
import pytest
from astropy.io import fits
from batch_support import (
    COMMAND,
    Cluster,
    WatchedProgram,
    assert_table_is_of,
    held_solver_and_worker,
    mark,
    paths_in,
    read_table,
    run_here,
    wait_until_gone,
)

import phasediv
from phasediv.batch import plot
from phasediv.batch.writing import PLOT_SIGNATURE


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.close()


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.restore_two_workers()
    return shared_cluster


@pytest.fixture
def program(tmp_path):
    return WatchedProgram(tmp_path)


@pytest.fixture
def night(tmp_path, simulation):
    """Three files of two pairs, no two alike."""
    (tmp_path / "night").mkdir()
    paths = [tmp_path / "night" / name for name in ("run1.fits", "run2.fits", "run10.fits")]
    for first, path in enumerate(paths):
        fits.writeto(path, simulation.pairs[first : first + 2])
    return paths


@pytest.fixture
def table(tmp_path):
    return tmp_path / "table.fits"


@pytest.fixture
def batch(capsys, cluster, program, table):
    return lambda *arguments: run_here(capsys, cluster.option, program.option, "-o", table, *arguments)


@pytest.fixture
def no_plot(monkeypatch):
    """Drawing takes longer than all the rest of a small run."""
    monkeypatch.setattr(plot, "write_plot", lambda file, *_: file.write(PLOT_SIGNATURE))


@pytest.fixture
def start_batch(tmp_path, program, table, config):
    """As a process of its own. Its standard error goes to `log`."""

    def start(*arguments, **variables):
        log = tmp_path / f"batch{len(started)}.log"
        with log.open("w") as errors:
            command = [*COMMAND, program.option, "-c", config, "-o", table, *arguments]
            heeding = ["env", "--default-signal=INT", *command]  # a shell's background job inherits it ignored
            process = subprocess.Popen(heeding, stderr=errors, start_new_session=True, env=os.environ | variables)
        process.log = log
        started.append(process)
        return process

    started = []
    yield start
    for process in started:
        process.kill()
        process.wait()


def test_a_later_programs_flags_and_members_cost_no_rows(batch, night, config, table, no_plot):
    mark(night[0], "sed").write_text('2s/"flags": \\[\\]/"flags": ["late", "windy"], "seeing": {"r0_m": 0.1}/')
    done = batch("-c", config, night[0])
    assert done.status == 0 and "windy" in done.errors
    _, rows, files = read_table(table)
    assert rows["VALID"].tolist() == [True, True] and rows["FLAGS"].tolist() == [0, 2**10 + 2**31]
    assert fits.getval(table, "FLAG31", "RESULTS") == "other" and "`other` stands for windy" in files["MESSAGE"][0]


def test_odd_names_are_solved_and_bad_files_listed(batch, simulation, config, tmp_path, monkeypatch):
    folder, table = tmp_path / "a night's data", tmp_path / "table.fits"
    folder.mkdir()
    odd = ["-rf.FITS", 'a "b" $(c) $^$ 100%.fit', os.fsdecode(b"caf\xe9\n\x1b[2J.fts"), "星[1].Fits"]
    for name, pair in zip(odd, simulation.pairs, strict=True):
        fits.writeto(folder / "new", pair)
        (folder / "new").rename(folder / name)
    (folder / "d.fits.gz").write_bytes(gzip.compress((folder / odd[0]).read_bytes()))
    fits.HDUList([fits.PrimaryHDU(), fits.CompImageHDU(simulation.pairs[1])]).writeto(folder / "e.fits.fz")
    fits.writeto(folder / "f-dark.fits", np.stack([simulation.pairs[0], np.full_like(simulation.pairs[0], 100)]))
    good = [folder / name for name in sorted([*odd, "d.fits.gz", "e.fits.fz", "f-dark.fits"])]

    (folder / "g $x^$.fits").write_text("notes")
    (folder / "h.fits").write_bytes(simulation.path.read_bytes()[:150_000])
    fits.writeto(folder / "i.fits", simulation.pairs[0, 0])
    (folder / "j.fits").symlink_to("gone")
    os.mkfifo(folder / "k.fits")
    fits.writeto(folder / "l.fits", simulation.pairs[0])
    mark(folder / "l.fits", "crash")
    causes = ["not a FITS file", "", "--channels", "link to nothing", "not a regular file", "Segmentation fault"]

    monkeypatch.chdir(tmp_path)
    done = batch("-c", config, folder.name)
    assert done.status == 1
    assert_table_is_of(table, good, "-c", config)
    header, rows, files = read_table(table)
    assert (header["PDVERS"], header["NFILES"], header["NFAILED"], header["NPAIRS"]) == (1, 13, 6, 8)
    assert header["NVALID"] == rows["VALID"].sum() == 7
    assert rows.columns["COEFFICIENTS_NM"].unit == rows.columns["SIGMA_NM"].unit == "nm"
    failed = files[~files["SOLVED"]]
    listed = done.errors.partition("6 files not solved")[2].splitlines()[1:]
    for path, message, line, cause in zip(paths_in(failed), failed["MESSAGE"], listed, causes, strict=True):
        assert message and cause in message and cause in line and os.path.basename(path) in line
    assert "[11/11]" in done.errors and "\x1b" not in done.errors and "\r" not in done.errors
    assert table.with_suffix(".png").read_bytes().startswith(b"\x89PNG")


def test_only_what_changed_is_solved_again(batch, program, night, table, tmp_path, no_plot):
    folder, names = night[0].parent, sorted(path.name for path in night)
    config, flat = folder / "sensor.cfg", folder / "flat.fits"
    config.write_text(programs.CONFIG.replace("= 0.0; }", '= 0.0; flat_file = "flat.fits"; }'))
    fits.writeto(flat, np.ones((programs.SIZE, programs.SIZE), np.float32))

    def solved(*options):
        done = batch("-c", config, folder, *options)
        assert done.status == 0, done.errors
        return program.solved()

    assert solved() == names
    config.touch()
    assert solved() == []

    before = night[0].stat()  # the same size and date, as from an archive
    shutil.copyfile(night[2], night[0])
    os.utime(night[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert solved() == [night[0].name]
    assert_table_is_of(table, night, "-c", config)

    damaged = min(tmp_path.glob("table.fits.work/*.part"))
    damaged.write_bytes(damaged.read_bytes()[8:])
    assert len(solved()) == 1

    fits.writeto(flat, np.full((programs.SIZE, programs.SIZE), 2, np.float32), overwrite=True)
    assert solved() == names
    config.write_text(config.read_text().replace("last_mode = 11", "last_mode = 10"))
    refused = batch("-c", config, folder)
    assert refused.status == 1 and "--overwrite" in refused.errors and program.solved() == []
    assert solved("--overwrite") == names
    program.path.with_suffix(".version").write_text("phasediv 9.9.9\n")
    assert solved() == names
    assert solved("--cold", "--overwrite") == names
    assert_table_is_of(table, night, "-c", config, "--cold")
    assert solved("--cold", "--planes=2,1", "--overwrite") == names
    assert_table_is_of(table, night, "-c", config, "--cold", "--planes=2,1")
    with fits.open(table) as hdus:
        assert {(hdu.verify_checksum(), hdu.verify_datasum()) for hdu in hdus} == {(1, 1)}
    assert len(list(tmp_path.glob("table.fits.work/*.part"))) == len(night)


def test_channels_in_files_of_their_own(batch, simulation, config, table, tmp_path, no_plot):
    pairs = [(tmp_path / f"focus_{n}.fits", tmp_path / f"defocus_{n}.fits") for n in range(3)]
    for channel in (0, 1):
        fits.writeto(pairs[0][channel], simulation.pairs[0, channel])
        fits.writeto(pairs[1][channel], simulation.pairs[1:, channel])
    fits.writeto(pairs[2][1], simulation.pairs[0, 1])

    refused = batch("-c", config, tmp_path)
    assert refused.status == 1 and "--channels" in refused.errors and not table.exists()

    done = batch("-c", config, tmp_path, "--channels", "focus_*.fits", "defocus_*.fits")
    assert done.status == 1 and "its partner focus_2.fits is missing" in done.errors
    assert_table_is_of(table, pairs[:2], "-c", config, "--cubes=channels")
    _, rows, files = read_table(table)
    assert paths_in(files[files["SOLVED"]], "PATH1") == [str(pair[1]) for pair in pairs[:2]]
    truths_nm = np.array([truth["coefficients_nm"] for truth in simulation.truths])
    np.testing.assert_allclose(rows["COEFFICIENTS_NM"][:, 2:], truths_nm[:, 2:], atol=5)


def test_a_night_of_recordings_with_several_configs(batch, start_daemon, simulation, table, tmp_path, no_plot):
    night, basis = tmp_path / "night", tmp_path / "mirror.fits"
    night.mkdir()
    y, x = np.mgrid[-1:1:64j, -1:1:64j]
    fits.writeto(basis, np.float32([x * x + y * y, x * y, x * x - y * y]))
    running = start_daemon(f'recording = {{ folder = "{night}"; start = true; min_free_mb = 0; }};\n')
    first_config, live = running.config.read_text(), []
    with phasediv.connect(running.run_dir, timeout_s=programs.PATIENCE_S) as daemon:
        for estimator in ("last_mode = 11", "last_mode = 14", f'basis_file = "{basis}"'):
            running.config.write_text(first_config.replace("last_mode = 11", estimator))
            daemon.reload()
            live += [daemon.measure(*pair, timeout_s=programs.PATIENCE_S) for pair in simulation.pairs]
    running.stop()
    shutil.copy(programs.ROOT / "tests/fixtures/reference-1.fits", night / "reference.fits")
    basis.unlink()  # a recording has its own copy

    done = batch(night)
    assert done.status == 0 and "reference.fits: the daemon's measured reference" in done.errors
    recordings = sorted(night.glob("rec-*.fits"))
    assert_table_is_of(table, recordings)
    _, rows, files = read_table(table)
    assert files["LAST_MODE"].tolist() == [11, 14, 6]
    assert list(files["BASIS_FILE"]) == ["", "", "mirror.fits"]
    assert rows["BASIS"].tolist() == [0] * 8 + [1] * 4
    assert rows["SEQUENCE"].tolist() == [result.sequence for result in live]
    assert rows["VALID"].tolist() == [result.valid for result in live] and rows["VALID"][:8].all()
    for row, result in zip(rows[:8], live[:8], strict=True):
        np.testing.assert_allclose(row["COEFFICIENTS_NM"][:10], result.coefficients_nm[:10], atol=0.05)
    for column in ("UTC_NS", "RECEIPT_NS", "PUBLICATION_NS", "TAG"):
        assert rows[column].tolist() == [each for path in recordings for each in fits.getdata(path, "PAIRS")[column]]

    os.truncate(recordings[0], recordings[0].stat().st_size - simulation.pairs[0].nbytes)
    for _ in ("solved", "resumed"):
        done = batch(night)
        assert done.status == 0 and "the solver warned of 1 file" in done.errors and "truncated" in done.errors
    files = read_table(table)[2]
    assert files["PAIRS"][0] < 4 and "truncated" in files["MESSAGE"][0]


def test_a_slow_file_is_given_up(batch, night, config, table):
    mark(night[0], "hold")
    done = batch("-c", config, night[0], "--timeout=1")
    assert done.status == 1 and "longer than the --timeout" in done.errors and not table.exists()


def test_a_config_that_changes_during_a_run_spoils_nothing(batch, program, night, tmp_path):
    config = tmp_path / "sensor.cfg"
    config.write_text(programs.CONFIG)
    program.path.write_text(program.path.read_text().replace("for file;", f"echo >>'{config}'; for file;"))
    done = batch("-c", config, night[0])
    assert done.status == 1 and "sensor.cfg has changed since the run began" in done.errors
    assert not list(tmp_path.glob("table.fits.work/*.part"))


def test_what_workers_lack_is_named(batch, night, config, tmp_path, monkeypatch):
    done = batch("-c", config, night[0], "--program=no-such-phasediv")
    assert done.status == 1 and "no worker can do the work: cannot run no-such-phasediv" in done.errors

    monkeypatch.chdir(tmp_path)  # so this path leads to the file here, and nowhere on a worker
    done = batch("-c", config, "/proc/self/cwd/night")
    assert done.status == 1 and "no worker can do the work: cannot see /proc/self/cwd/night" in done.errors


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_local_run_is_interrupted_and_resumed(
    capsys, start_batch, cluster, program, night, config, table, number, no_plot
):
    mark(night[2], "hold")
    process = start_batch(night[0].parent, "--workers=1")
    solver, worker = held_solver_and_worker(night[2])
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    assert solver in family
    listening = {c.laddr for each in family for c in each.net_connections() if c.status == psutil.CONN_LISTEN}
    assert {address.ip for address in listening} == {"127.0.0.1"}
    for address in listening:  # Dask greets a plain connection with its handshake
        with socket.create_connection(address, programs.PATIENCE_S) as stranger:
            stranger.sendall(b"no key\r\n\r\n")
            with contextlib.suppress(ConnectionError):
                assert b"pickle-protocol" not in stranger.recv(4096)
    arguments = [program.option, "-c", config, "-o", table, night[0].parent]
    assert "another phasediv-batch is working" in run_here(capsys, *arguments).errors

    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)  # Ctrl-C goes to the whole group
    status = process.wait(programs.PATIENCE_S)
    wait_until_gone(*family)
    assert not table.exists()
    if number == signal.SIGINT:
        assert status == 130
        assert process.log.read_text().splitlines()[-2:] == [
            f"phasediv-batch: [2/3] {night[1]}: 2 pairs, 2 valid",
            "phasediv-batch: interrupted; the same command goes on from the files that are finished",
        ]

    program.solved()
    elsewhere = [cluster.option] if number == signal.SIGINT else []
    done = run_here(capsys, *arguments, *elsewhere)
    assert done.status == 0 and "1 file to solve; 2 solved before" in done.errors
    assert program.solved() == [night[2].name]
    assert_table_is_of(table, night, "-c", config)


def test_a_killed_run_stops_its_solvers_on_the_cluster(start_batch, cluster, night):
    mark(night[0], "hold")
    process = start_batch(cluster.option, night[0])
    solver, worker = held_solver_and_worker(night[0])
    process.kill()
    wait_until_gone(solver)
    assert worker.status() != psutil.STATUS_ZOMBIE


def test_a_killed_worker_costs_nothing(batch, program, night, config, table, no_plot):
    def kill_the_worker():
        solver, worker = held_solver_and_worker(night[0])
        worker.kill()
        wait_until_gone(solver, worker)

    mark(night[0], "hold")
    with ThreadPoolExecutor() as pool:
        killing = pool.submit(kill_the_worker)
        done = batch("-c", config, night[0].parent)
        killing.result()
    assert done.status == 0 and "run1.fits will be solved again" in done.errors
    assert program.solved() == ["run1.fits", "run1.fits", "run10.fits", "run2.fits"]
    assert_table_is_of(table, night, "-c", config)
    assert not list(table.parent.glob("table.fits.work/*.unfinished"))


def test_a_file_that_kills_its_workers_is_given_up(batch, night, config, table, no_plot):
    mark(night[0], "lethal")
    done = batch("-c", config, night[0].parent)
    assert done.status == 1 and "run1.fits: 2 workers died" in done.errors
    assert_table_is_of(table, night[1:], "-c", config)


def test_a_cluster_without_a_usable_worker(capsys, shared_cluster, night, config, table, tmp_path):
    for worker in shared_cluster.processes[1:]:
        worker.kill()
        worker.wait()
    arguments = [shared_cluster.option, "-c", config, "-o", table, night[0]]
    done = run_here(capsys, *arguments, "--wait=1")
    assert done.status == 1 and "no worker for 1 s" in done.errors

    (tmp_path / "phasediv.py").write_text("raise ImportError('not here')")
    [worker] = shared_cluster.add_workers(1, PYTHONPATH=str(tmp_path))
    done = run_here(capsys, *arguments)
    worker.kill()
    worker.wait()
    assert done.status == 1 and "cannot import the Python package phasediv" in done.errors


def test_each_local_worker_has_its_own_gpu(capsys, program, night, config, table, monkeypatch, no_plot):
    """The program only says that it would use a GPU."""
    text = program.path.read_text()
    text = text.replace('[ "$1" = solve ]', '[ "$1" = check ] && exec echo "  backend fused"\n[ "$1" = solve ]')
    both_are_busy = 'until [ "$(wc -l <"$0.devices")" -ge 2 ]; do sleep 0.05; done\n'
    program.path.write_text(text.replace('[ -e "$file.crash" ]', both_are_busy + '[ -e "$file.crash" ]'))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    options = ["--backend=cpu", f"--timeout={programs.PATIENCE_S}"]
    done = run_here(capsys, program.option, "-c", config, "-o", table, *options, *night[:2])
    assert done.status == 0, done.errors
    assert sorted(program.path.with_suffix(".devices").read_text().split()) == ["3", "5"]
