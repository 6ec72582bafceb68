"""examples/hcipy: the daemon closes a loop on optics that share no code with it."""

import importlib
import json
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import programs
import pytest
from astropy.io import fits

import phasediv

EXAMPLE = programs.ROOT / "examples/hcipy"
STAR_CONFIG = (EXAMPLE / "star.cfg").read_text()


@pytest.fixture
def module(monkeypatch):
    """module(name) imports a part of the example."""
    monkeypatch.syspath_prepend(EXAMPLE)
    return importlib.import_module


@pytest.fixture
def command(module, monkeypatch, capsys, tmp_path):
    """command(script, *words) gives its standard output. It runs in this process, since HCIPy is slow to import."""

    def run(script, *words):
        monkeypatch.setattr(
            sys, "argv", [script, f"--out={tmp_path}", f"--backend={programs.BACKEND}", *map(str, words)]
        )
        runpy.run_path(str(EXAMPLE / script), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture
def close_loop(command):
    return lambda *words: json.loads(command("close_loop.py", "--json", *words))


def is_png(path):
    return path.read_bytes().startswith(b"\x89PNG")


def test_a_star_goes_from_a_strehl_ratio_under_0_4_to_over_0_95(close_loop, tmp_path):
    figures = close_loop("star", "--frames=35")
    assert figures["first_strehl"] < 0.4 and figures["strehl"] > 0.95
    assert figures["open_rad"] > 1
    # The mirror's first steps are over the limit on tracking, so the lock holds only if they are announced in time.
    assert figures["lost_locks"] == figures["invalid"] == figures["off"] == 0
    assert is_png(tmp_path / "loop-star.png")
    with pytest.raises(SystemExit, match="loop-star.png exists; give --overwrite"):
        close_loop("star")


@pytest.fixture
def one_camera(module, monkeypatch, capsys):
    def run(aberration):
        monkeypatch.setattr(sys, "argv", ["", aberration, "--frames=16", "--json", f"--backend={programs.BACKEND}"])
        runpy.run_path(str(EXAMPLE / "one_camera.py"), run_name="__main__")
        steps = json.loads(capsys.readouterr().out)
        assert all(step["lock"] == "tracking" for step in steps[3:])
        assert min(step["strehl"] for step in steps[8:]) > 0.95
        return steps

    return run


def test_one_focused_camera_takes_a_strehl_ratio_of_0_5_to_over_0_95(one_camera):
    assert one_camera("polishing")[0]["strehl"] == pytest.approx(0.5)


def test_one_focused_camera_removes_150_nm_of_petals(one_camera):
    steps = one_camera("petals")
    assert steps[0]["mean_nm"] == pytest.approx(150, rel=0.01) and steps[-1]["mean_nm"] < 3


def test_a_scene_falls_under_a_tenth_of_a_radian(close_loop):
    figures = close_loop("scene", "--frames=35")
    assert figures["open_rad"] > 1
    assert 0.02 < figures["floor_rad"] < figures["residual_rad"] < 0.1
    assert figures["lost_locks"] == figures["invalid"] == figures["off"] == 0
    assert 0.5 < figures["median_error_nm"] / figures["median_sigma_nm"] < 2


def test_turbulence_is_reduced_and_its_worst_pair_can_be_solved_again(close_loop, tmp_path):
    figures = close_loop("scene", "--d-over-r0=2", "--rise=10", "--frames=45", "--save-worst")
    assert figures["floor_rad"] < figures["perfect_sensor_rad"] < figures["residual_rad"] < 0.6 * figures["open_rad"]
    noll_rad = np.sqrt(0.2944 * 36 ** (-np.sqrt(3) / 2) * 2 ** (5 / 3))  # what 36 modes leave of Kolmogorov turbulence
    assert figures["floor_rad"] == pytest.approx(noll_rad, rel=0.25)
    assert figures["invalid"] == figures["gross"] == 0

    saved = tmp_path / "loop-scene-turbulence-worst.fits"
    truth = fits.getdata(saved, "TRUTH")
    assert np.linalg.norm(truth["REPORTED_NM"] - truth["TRUE_NM"]) == pytest.approx(figures["worst_error_nm"])
    (again,) = programs.json_lines("solve", "-c", EXAMPLE / "scene.cfg", saved, "--backend", programs.BACKEND)
    assert np.linalg.norm(again["coefficients_nm"][2:] - truth["REPORTED_NM"]) < 10


def test_the_rejection_is_that_of_the_integrator(module):
    simulation, response = module("simulation"), module("response")
    experiment = simulation.Experiment(on_star=True, with_tones=True, rise_frames=10, frames=120)
    frequencies_hz, measured = response.at_tones(simulation.run_alone(experiment, programs.BACKEND, last_mode=21))
    resolved = frequencies_hz >= 40  # from the drift, by so short a run
    assert measured[resolved] == pytest.approx(experiment.law.rejection(frequencies_hz[resolved]), rel=0.15)
    assert response.crossing_hz(frequencies_hz, measured, 1) == pytest.approx(60, abs=5)


def test_a_seed_gives_the_same_frames_again(module):
    simulation = module("simulation")
    experiment = simulation.Experiment(on_star=True, rise_frames=10, frames=3)
    one, other = (simulation.run_alone(experiment, programs.BACKEND, last_mode=11) for _ in range(2))
    np.testing.assert_array_equal(one.pairs["last"], other.pairs["last"])


def test_a_command_reaches_the_mirror_after_the_delay_and_is_then_held(module):
    telescope, control = module("telescope"), module("controller")
    pupil = telescope.Pupil()
    calibration = control.Calibration(pupil, telescope.Mirror(pupil), 4, 6)
    controller = control.Controller(control.Law(gain=0.5, leak=0.1, delay_frames=2), calibration)
    changes_nm = [controller.step(wavefront_nm) for wavefront_nm in (np.array([0.0, 40.0, 0.0]), None, None, None)]
    np.testing.assert_allclose(changes_nm, [[0, 0, 0], [0, -20, 0], [0, 0, 0], [0, 0, 0]], atol=0.1)


def test_the_mirror_stays_flat_while_a_running_daemon_refuses_every_pair(close_loop, start_daemon):
    daemon = start_daemon("validity = { min_point_snr = 1e8; };\n", base=STAR_CONFIG)
    figures = close_loop("star", "--frames=22", "--run-dir", daemon.run_dir)
    assert figures["flags"] == {"no_light": 22} and figures["worst_error_nm"] is None
    assert figures["residual_rad"] == figures["open_rad"]


@pytest.mark.parametrize(
    ("target", "extra", "cause"),
    [("scene", "", "object is point"), ("star", "service = { accept_replayed = false; };\n", "accept_replayed")],
)
def test_a_daemon_of_another_instrument_or_of_a_real_mirror_gets_no_frames(
    close_loop, start_daemon, target, extra, cause
):
    daemon = start_daemon(extra, base=STAR_CONFIG)
    with pytest.raises(SystemExit, match=cause):
        close_loop(target, "--run-dir", daemon.run_dir)
    with phasediv.connect(daemon.run_dir, timeout_s=programs.PATIENCE_S) as control:
        assert not any(control.status()["counters"].values())


def test_an_image_keeps_its_centre_and_runs_off_the_frame(module, tmp_path):
    telescope = module("telescope")
    image = np.zeros((200, 400), np.float32)
    image[100 + 10, 200 - 30] = 1
    image[100 - 20, 200 + 68] = 1  # 4 px past the frame's last column
    image[0, :2] = np.nan, -1
    fits.HDUList([fits.PrimaryHDU(), fits.ImageHDU(image[None])]).writeto(tmp_path / "image.fits")
    pupil = telescope.Pupil()
    cameras = telescope.Cameras(pupil, module("scenes").from_fits(tmp_path / "image.fits"), 2.0)
    np.random.seed(1)
    focused, defocused = (frame - float(telescope.BIAS_COUNTS) for frame in cameras.expose(np.zeros(pupil.grid.size)))
    assert np.unravel_index(focused.argmax(), focused.shape) == (64 + 10, 64 - 30)
    assert defocused[36:52, -8:].mean() > 15  # the second source's disc reaches in
    assert abs(defocused[36:52, :8].mean()) < 2  # and does not come back at the other edge


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "cannot read"), (np.ones((64, 200)), "200 x 64 px"), (np.zeros((128, 128)), "no light")],
)
def test_an_unusable_image_is_named(close_loop, tmp_path, content, cause):
    path = tmp_path / "image.fits"
    if content is None:
        path.write_text("not FITS")
    else:
        fits.writeto(path, content)
    with pytest.raises(SystemExit, match=f"(?=.*image.fits).*{cause}"):
        close_loop("scene", "--image", path)


def test_the_sweep_prints_its_tables_and_draws_its_plot(module, command, monkeypatch, tmp_path):
    simulation = module("simulation")
    history = simulation.run_alone(simulation.Experiment(d_over_r0=1, rise_frames=10, frames=22), programs.BACKEND)
    monkeypatch.setattr(simulation, "run_alone", lambda *_: history)  # one run stands for every case
    tables = [table.splitlines()[2:] for table in command("sweep.py", "--seeds=2").strip().split("\n\n")]
    assert [len(rows) for rows in tables] == [14, 14, 5]
    assert all(row.split("|")[2] == " 44 " for row in tables[0] + tables[1])
    assert sum(int(row.split("|")[2]) for row in tables[2]) == 5 * 44
    assert is_png(tmp_path / "loop-sweep.png")


def test_a_wrong_result_is_counted_only_while_it_is_valid(module):
    simulation = module("simulation")
    history = simulation.History(simulation.Experiment(), first_mode=4)
    truth = simulation.Truth(1, 1, 1, 1, 1, np.zeros(1), modes_nm=np.array([100.0]))
    for valid, lock, error_nm, sigma_nm in (
        (True, "acquired", 20, 1),  # too small to be off
        (True, "tracking", 30, 10),  # within four error bars
        (True, "tracking", 30, 1),
        (True, "acquired", 60, 1),
        (False, "none", -100, 0),
        (True, "acquired", 0, 1),
    ):
        modes = {"coefficients_nm": [0, 0, 100 + error_nm], "sigma_nm": [0, 0, sigma_nm]}
        history.add(None, SimpleNamespace(valid=valid, lock=lock, flags=(), misfit=1, iterations=1, **modes), truth)
    score = module("scoring").score([history])
    assert (score.off, score.gross, score.worst_error_nm, score.invalid, score.lost_locks) == (2, 1, 60, 1, 2)
    assert history.worst_frame == 3
