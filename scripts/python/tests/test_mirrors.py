"""Segments, petals and a mirror's commands. The frames are HCIPy's, or the simulator's where that is under test."""

import importlib
import json
import runpy
import subprocess
import sys

import hcipy
import numpy as np
import programs
import pytest
from astropy.io import fits

import phasediv
from phasediv.monitor import wavefront

EXAMPLE = programs.ROOT / "examples/hcipy"
WAVE_NM = 1650.0
SIDE_PX = 96
FRAME_PX = 40
Y, X = (np.indices((SIDE_PX, SIDE_PX)) + 0.5) * 2 / SIDE_PX - 1
DISC = np.hypot(X, Y) < 1
# Three unequal petals, so that no flip or turn of the image goes unnoticed.
PETALS = (np.select([X < -0.2, Y < 0.1], [1, 2], 3) * DISC * (abs(X + 0.2) > 0.02)).astype(np.int16)


def config_text(estimator, optics="", channels="{ defocus_waves_pv = -0.75; }, { defocus_waves_pv = 0.75; }"):
    return f"""\
optics = {{ wavelength_nm = {WAVE_NM}; sampling = 2.2; {optics} }};
frame = {{ size = {FRAME_PX}; }};
channels = ( {channels} );
detector = {{ bias = 100.0; electrons_per_count = 1.0; read_noise = 3.0; }};
estimator = {{ object = "point"; {estimator} }};
compute = {{ backend = "{programs.BACKEND}"; }};
"""


@pytest.fixture
def configure(tmp_path):
    """configure(image, keys, ...) saves the image as m.fits, and gives the path of a config with those keys."""

    def write(image, *arguments, **options):
        fits.writeto(tmp_path / "m.fits", image, overwrite=True)
        (tmp_path / "sensor.cfg").write_text(config_text(*arguments, **options))
        return tmp_path / "sensor.cfg"

    return write


class Camera:
    def __init__(self, aperture, electrons=2e5, band=0.0):
        self._grid = hcipy.make_pupil_grid(SIDE_PX)
        pixels = hcipy.make_focal_grid(2.2, FRAME_PX / 2.2 / 2)
        self._propagator = hcipy.FraunhoferPropagator(self._grid, hcipy.make_supersampled_grid(pixels, 3))
        self._aperture, self.electrons, self._rng = aperture, electrons, np.random.default_rng(1)
        self._wavelengths = 1 + band * np.linspace(-3 / 7, 3 / 7, 7) if band else [1.0]

    def expose(self, path_nm, defocus_waves=(-0.75, 0.75)):
        return [self._frame(path_nm / WAVE_NM + waves * (X**2 + Y**2)) for waves in defocus_waves]

    def _frame(self, path_waves):
        psf = 0
        for wavelength in self._wavelengths:
            field = (self._aperture * np.exp(2j * np.pi * path_waves / wavelength)).ravel()
            light = hcipy.Wavefront(hcipy.Field(field, self._grid), wavelength)
            light.total_power = self.electrons / len(self._wavelengths)
            psf += np.asarray(self._propagator(light).power).reshape(FRAME_PX, 3, FRAME_PX, 3).sum(axis=(1, 3))
        return self._rng.poisson(psf) + self._rng.normal(100, 3, psf.shape)


def of_pistons(pistons_nm):
    return np.append(0, pistons_nm)[PETALS]


def actuators():
    """A square of 5 x 5, in µm of surface; then a copy of the middle one, and one far outside the pupil."""
    centres = [(x, y) for y in np.linspace(-1, 1, 5) for x in np.linspace(-1, 1, 5)] + [(0, 0), (3, 0)]
    return np.array([0.15 ** (((X - x) ** 2 + (Y - y) ** 2) / 0.25) for x, y in centres], np.float32)


def shape_rms_nm(path_nm):
    plane = np.c_[np.ones(DISC.sum()), X[DISC], Y[DISC]]
    return np.std(path_nm[DISC] - plane @ np.linalg.lstsq(plane, path_nm[DISC], rcond=None)[0])


def test_the_example_phases_18_segments_from_two_waves_either_way(monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setattr(sys, "argv", ["", f"--backend={programs.BACKEND}", "--json", "--frames=2", "--seed=6"])
    assert importlib.import_module("segmented").hexagons().max() == 18
    runpy.run_path(str(EXAMPLE / "phase_segments.py"), run_name="__main__")
    first, second = json.loads(capsys.readouterr().out)
    assert first["before_nm"] > WAVE_NM and second["after_nm"] < 10


def test_pistons_tilts_and_zernikes_are_within_their_error_bars(configure):
    config = configure(PETALS, 'segments_file = "m.fits"; segment_tilts = true; last_zernike = 6;')
    masks = [PETALS == k for k in (1, 2, 3)]
    tilts = [mask * (axis - axis[mask].mean()) / axis[mask].std() for axis in (X, Y) for mask in masks]
    zernikes = [3**0.5 * (2 * (X**2 + Y**2) - 1), 6**0.5 * 2 * X * Y, 6**0.5 * (X**2 - Y**2)]
    widths = np.array([axis[mask].std() for axis in (X, Y) for mask in masks])
    truth_nm = np.r_[90, -60, 150, -210, 60, widths * [100, -250, 150, -80, -40, 120], 40, -30, 50]
    path_nm = np.tensordot(truth_nm, [2 * X, 2 * Y, *masks, *tilts, *zernikes], 1)
    camera = Camera(PETALS > 0, 5e4)
    with phasediv.Sensor(config) as sensor:
        results = [sensor.solve(*camera.expose(path_nm)) for _ in range(12)]
    assert all(result.valid and result.flags == ("wrapped",) and result.basis == "segments" for result in results)
    assert results[-1].lock == "tracking" and abs(results[-1].coefficients_nm[2:5].sum()) < 0.01
    errors = np.array([(result.coefficients_nm - truth_nm) / result.sigma_nm for result in results])
    assert 0.5 < np.sqrt(np.mean(errors**2)) < 1.5 and abs(errors).max() < 4.5
    assert results[-1].sigma_nm.max() < 15


def test_one_wavelength_gives_the_smallest_pistons_that_fit(configure):
    with phasediv.Sensor(configure(PETALS, 'segments_file = "m.fits";')) as sensor:
        result = sensor.solve(*Camera(PETALS > 0).expose(of_pistons([1100 + WAVE_NM, 0, 0])))
    assert result.valid and "wrapped" in result.flags
    assert result.coefficients_nm[2:] == pytest.approx(np.array([-2, 1, 1]) * 550 / 3, abs=5)


def test_a_passband_tells_whole_waves_even_if_they_jump_unannounced(configure):
    camera = Camera(PETALS > 0, band=0.2)
    with phasediv.Sensor(configure(PETALS, 'segments_file = "m.fits";', "bandwidth_nm = 330;")) as sensor:
        for waves in ([2.1, 0, -1.2], [1.1, 0, -1.2], [0.1, 0, -0.2], [0.1, 0, -0.2], [0.1, 1, -0.2]):
            pistons_nm = (waves - np.mean(waves)) * WAVE_NM
            result = sensor.solve(*camera.expose(of_pistons(pistons_nm)))
            assert result.valid and not result.flags
            assert result.coefficients_nm[2:] == pytest.approx(pistons_nm, abs=8)


def test_waves_that_a_narrow_band_cannot_tell_are_refused_unless_they_are_ruled_out(configure):
    frames = Camera(PETALS > 0, 2e4, band=0.01).expose(of_pistons([100, 0, -100]))
    with phasediv.Sensor(configure(PETALS, 'segments_file = "m.fits";', "bandwidth_nm = 16.5;")) as sensor:
        result = sensor.solve(*frames)
    assert not result.valid and "ambiguous" in result.flags
    config = configure(PETALS, 'segments_file = "m.fits"; whole_waves = false;', "bandwidth_nm = 16.5;")
    with phasediv.Sensor(config) as sensor:
        result = sensor.solve(*frames)
    assert result.flags == ("wrapped",) and result.coefficients_nm[2:] == pytest.approx([100, 0, -100], abs=15)


def test_floats_nan_and_gaps_in_the_numbering_change_nothing(configure):
    frames = Camera(PETALS > 0).expose(of_pistons([100, 50, -150]))
    results = []
    for labels in (PETALS, np.array([np.nan, 1.0001, 3, 4])[PETALS]):
        with phasediv.Sensor(configure(labels, 'segments_file = "m.fits";')) as sensor:
            results.append(sensor.solve(*frames))
    clean, saved = results
    assert saved.coefficients_nm[[2, 4, 5]] == pytest.approx(clean.coefficients_nm[2:], abs=0.1)
    assert saved.coefficients_nm[3] == 0 and saved.sigma_nm[3] > 10 * saved.sigma_nm[2]


def smoothed(labels):
    return (labels + np.roll(labels, 1, 0) + np.roll(labels, 1, 1) + np.roll(labels, (1, 1), (0, 1))) / 4


@pytest.mark.parametrize(
    ("labels", "keys", "words"),
    [
        (PETALS - 1, "", "add 1 to every pixel"),
        (np.where(PETALS > 0, PETALS - 1, np.nan), "", "number the segments from 1"),
        (smoothed(PETALS), "", "nearest-neighbour"),
        (np.rint(smoothed(5 * PETALS)), "", "nearest-neighbour"),
        (np.sign(PETALS), "", "a number of its own"),
        (255 * np.sign(PETALS), "", "a number of its own"),
        (60 * PETALS, "segment_tilts = true;", "number them without gaps"),
        (np.array([PETALS == 1, PETALS == 2], np.int16), "", "make one image"),
        (PETALS, "last_mode = 21;", "last_zernike"),
    ],
)
def test_an_image_that_is_not_labels_is_refused_with_a_remedy(configure, labels, keys, words):
    with pytest.raises(phasediv.ConfigError, match=words):
        phasediv.Sensor(configure(labels, 'segments_file = "m.fits";' + keys))


@pytest.mark.parametrize(("labels", "words"), [(np.pad(PETALS, 10), "Crop"), (np.maximum(PETALS - 1, 0), "from 1")])
def test_a_margin_and_a_segment_0_are_warned_of(configure, labels, words):
    with pytest.warns(phasediv.ConfigWarning, match=f"m.fits.*{words}"):
        phasediv.Sensor(configure(labels, 'segments_file = "m.fits";')).close()


def test_the_monitors_map_adds_tilts_and_zernikes_to_the_pistons():
    halves = {"segments": 2, "segment_tilts": True, "map_px": 64, "map": [4, 32, 5, 32] * 64}
    y, x = (np.indices((wavefront.SIDE_PX,) * 2) + 0.5) * 2 / wavefront.SIDE_PX - 1
    left_nm, right_nm = 10 + 3 * 12**0.5 * (x + 0.5), -10 + 7 * 3**0.5 * y
    expected_nm = np.where(x < 0, left_nm, right_nm) + 5 * 3**0.5 * (2 * (x**2 + y**2) - 1)
    assert wavefront.mirror_path(np.float32([10, -10, 3, 0, 0, 7, 5]), halves) == pytest.approx(expected_nm, abs=0.01)


def test_a_loop_in_commands_flattens_the_wavefront_and_leaves_unseen_ones_alone(configure):
    planes = actuators()
    commands = np.random.default_rng(2).normal(0, 0.08, len(planes))
    beyond_nm = 15 * np.sin(9 * X + 4 * Y)  # which the mirror cannot make
    camera, change, sizes = Camera(DISC), np.zeros(len(planes)), []
    twins, outside = commands[12] - commands[25], commands[26]
    with phasediv.Sensor(configure(planes, 'basis_file = "m.fits"; influence_nm = 2000;')) as sensor:
        for step in range(20):
            mirror_nm = 2000 * np.tensordot(commands, planes, 1)
            result = sensor.solve(*camera.expose(mirror_nm + beyond_nm), mirror_change_nm=change, first_mode=4)
            assert result.valid and result.basis == "commands"
            assert step != 1 or result.lock == "tracking"  # too large a move to follow, unless its commands are known
            change = -0.8 * result.coefficients_nm[2:]
            commands += change
            sizes.append(np.abs(commands).max())
    assert shape_rms_nm(mirror_nm + beyond_nm) < 1.25 * shape_rms_nm(beyond_nm)
    assert max(sizes[5:]) < 1.1 * sizes[5]
    assert (commands[12] - commands[25], commands[26]) == pytest.approx((twins, outside), abs=1e-4)
    assert min(result.sigma_nm[2:][[12, 25, 26]]) > 2 * result.sigma_nm[2:][11]


def test_all_of_a_long_basis_is_fitted_and_a_longer_one_is_refused(configure):
    config = configure(np.tile(actuators()[:20, ::3, ::3], (7, 1, 1)), 'basis_file = "m.fits"; influence_nm = 1;')
    config.write_text(config.read_text().replace(f"size = {FRAME_PX}", "size = 64"))
    (found,) = programs.json_lines("check", "-c", config)
    assert (found["modes"]["last_mode"], found["basis"]["last_plane"]) == (143, 140)
    assert 15 <= found["modes"]["fitted_combinations"] <= 20
    with pytest.raises(phasediv.ConfigError, match="501 planes.*basis_planes"):
        phasediv.Sensor(configure(np.ones((501, 16, 16), np.float32), 'basis_file = "m.fits";'))


def test_no_plane_is_left_out_in_silence(configure):
    planes = actuators()
    keys = f'basis_file = "m.fits"; last_mode = {len(planes)};'  # as if the first were mode 1
    with pytest.raises(phasediv.ConfigError, match=f"last 3 of its {len(planes)} actuators.*remove last_mode"):
        phasediv.Sensor(configure(planes, keys + "influence_nm = 2000;"))
    with pytest.warns(phasediv.ConfigWarning, match=f"only {len(planes) - 3} of its {len(planes)} planes"):
        phasediv.Sensor(configure(planes, keys)).close()
    with pytest.raises(phasediv.ConfigError, match="reshape it"):
        phasediv.Sensor(configure(planes.reshape(len(planes), -1), 'basis_file = "m.fits";'))


def test_the_simulators_default_aberration_is_within_range_in_commands_too(configure, tmp_path):
    config = configure(actuators(), 'basis_file = "m.fits"; influence_nm = 2000;')
    (truth,) = programs.json_lines("simulate", "-c", config, tmp_path / "pair.fits")
    assert np.linalg.norm(truth["coefficients_nm"]) * 2000 * actuators().max() == pytest.approx(WAVE_NM / 10, rel=0.01)
    assert programs.json_lines("solve", "-c", config, tmp_path / "pair.fits")[0]["valid"]


def test_segments_pass_through_check_simulate_solve_a_daemon_and_a_recording(configure, start_daemon, tmp_path):
    config = configure(PETALS, f'segments_file = "{tmp_path}/m.fits";', 'pupil_flip = "y";')
    assert "known only within a wave" in programs.run_phasediv("check", "-c", config)
    simulation = programs.simulate(config, tmp_path / "p.fits", "--zernike=4=400,5=-300,6=-100", "--electrons=1e6")
    table = programs.run_phasediv("solve", "-c", config, simulation.path)
    assert "known only within a wave" in table and "segment 3 piston" in table

    daemon = start_daemon(f'recording = {{ folder = "{tmp_path}"; start = true; }};', base=config.read_text())
    (line,) = programs.json_lines("replay", "-c", daemon.config, "--run-dir", daemon.run_dir, simulation.path)
    assert line["basis"] == "segments" and line["coefficients_nm"][2:] == pytest.approx([400, -300, -100], abs=3)
    with phasediv.connect(daemon.run_dir) as connection:
        mirror = connection.status()["config"]["mirror"]
    picture = wavefront.mirror_path(np.float32([1, 2, 3]), mirror)[::2, ::2]
    assert np.mean(np.nan_to_num(picture) == PETALS[::-1]) > 0.93
    daemon.stop()
    (recording,) = set(tmp_path.glob("*.fits")) - {simulation.path, tmp_path / "m.fits"}
    (tmp_path / "m.fits").unlink()
    (again,) = programs.json_lines("solve", recording)
    assert (again["basis"], again["coefficients_nm"]) == ("segments", line["coefficients_nm"])


def test_a_response_in_commands_from_three_channels_can_leave_out_a_wandering_star(configure, tmp_path):
    planes, rng, defocus_waves = actuators(), np.random.default_rng(3), (-0.75, 0.0, 0.75)
    channels = ", ".join(f"{{ defocus_waves_pv = {waves}; }}" for waves in defocus_waves)
    config = configure(planes, 'basis_file = "m.fits"; influence_nm = 2000;', channels=channels)
    driven, camera = [6, 7, 13, 17], Camera(DISC, 1e6)
    pokes = np.r_[np.eye(4), -np.eye(4)] * 10  # in volts, of which one is 0.005 in the file's commands
    paths_nm = [np.tensordot(10 * poke, planes[driven], 1) + rng.normal(0, 60) * X for poke in pokes]
    fits.writeto(tmp_path / "p.fits", np.float32([camera.expose(path_nm, defocus_waves) for path_nm in paths_nm]))
    np.savetxt(tmp_path / "pokes.txt", pokes)
    words = ["calibrate", "response", "-c", config, "--pokes", "pokes.txt", "--no-tilt", "p.fits"]
    done = subprocess.run([programs.BIN / "phasediv", *words], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "WARNING" not in done.stdout, done.stdout + done.stderr
    matrix = fits.getdata(tmp_path / "sensor-matrix.fits")
    assert not matrix[:, :2].any()
    assert 0.005 * matrix[:, 2:][:, driven] == pytest.approx(np.eye(4), abs=0.05)
    assert matrix @ fits.getdata(tmp_path / "sensor-response.fits") == pytest.approx(np.eye(4), abs=1e-3)
