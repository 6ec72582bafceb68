"""The mirror as the diversity: the history of frames, its gaps, the dither, and each way to solve."""

import functools
import re
import subprocess
from types import SimpleNamespace

import numpy as np
import programs
import pytest
from astropy.io import fits

import phasediv

NM_PER_RAD = 630 / (2 * np.pi)
DITHER_NM = 0.2 * NM_PER_RAD
CONFIG = f"""\
optics = {{ wavelength_nm = 630.0; sampling = 2.0; }};
frame = {{ size = 32; }};
detector = {{ bias = 100.0; electrons_per_count = 1.0; read_noise = 3.0; }};
estimator = {{ object = "point"; last_mode = 8; mirror_frames = 3; }};
pairing = {{ max_wait_ms = 600000; }};
compute = {{ backend = "{programs.BACKEND}"; }};
"""
DEFOCUS, ASTIGMATISM, COMA = np.eye(7)[[2, 4, 6]]  # from Z2
ABERRATION_NM = np.array([5.0, -8, -30, 20, 25, -15, 10])
DARK = np.full((32, 32), 100, np.uint16)

_Y, _X = (np.indices((64, 64)) - 31.5) / 32
_R2 = _X**2 + _Y**2
_ZERNIKES = np.array([2 * _X, 2 * _Y, 3**0.5 * (2 * _R2 - 1), 24**0.5 * _X * _Y, 6**0.5 * (_X**2 - _Y**2)])
_ZERNIKES = np.concatenate([_ZERNIKES, [8**0.5 * (3 * _R2 - 2) * axis for axis in (_Y, _X)]])


@pytest.fixture
def expose():
    """expose(wavefront_nm) is a frame of a star. Each pixel sums 3 x 3 samples."""
    random = np.random.default_rng(1)

    def frame(wavefront_nm):
        field = (_R2 <= 1) * np.exp(1j * np.tensordot(wavefront_nm, _ZERNIKES, 1) / NM_PER_RAD)
        transform = np.exp(-2j * np.pi * np.outer(np.arange(-49, 47), np.arange(64)) / 384)
        light = (np.abs(transform @ field @ transform.T) ** 2).reshape(32, 3, 32, 3).sum(axis=(1, 3))
        return np.rint(random.poisson(3e5 * light / light.sum()) + random.normal(100, 3, light.shape)).astype(np.uint16)

    return frame


def places_nm(count):
    """Of a mirror that goes on moving."""
    return np.array([25 * (step % 2) * DEFOCUS + 20 * (step % 3) * ASTIGMATISM for step in range(count)])


@pytest.mark.parametrize("delay", [1, 3])
def test_a_loop_of_any_delay_starts_from_rest_and_stays_flat_under_its_dither(expose, delay):
    wavefront_nm, change_nm, pending_nm, results, rms_nm = ABERRATION_NM, None, [0 * DEFOCUS] * (delay - 1), [], []
    with phasediv.Sensor(text=CONFIG) as sensor:
        assert (sensor.settings.channel_count, sensor.settings.history_count) == (1, 3)
        for _ in range(24):
            results.append(sensor.solve(expose(wavefront_nm), mirror_change_nm=change_nm))
            rms_nm.append(np.linalg.norm(wavefront_nm))
            pending_nm.append(results[-1].dither_nm - 0.25 * results[-1].coefficients_nm)
            change_nm = pending_nm.pop(0)
            wavefront_nm = wavefront_nm + change_nm
    assert results[0].flags == results[1].flags == ("no_diversity",)
    assert all(result.valid for result in results[4:])
    np.testing.assert_allclose(results[-1].dither_nm, -results[-2].dither_nm)
    np.testing.assert_allclose(np.abs(results[-1].dither_nm), DITHER_NM * DEFOCUS, rtol=0.02)
    assert max(rms_nm[-8:]) < 0.7 * DITHER_NM


@pytest.mark.parametrize(("move_nm", "dithers"), [(30 * ASTIGMATISM, False), (70 * DEFOCUS, False), (30 * COMA, True)])
def test_only_a_mirror_that_is_quiet_in_its_even_modes_is_dithered(move_nm, dithers):
    with phasediv.Sensor(text=CONFIG) as sensor:
        sensor.solve(DARK)
        assert sensor.solve(DARK, mirror_change_nm=move_nm).dither_nm.any() == dithers


@pytest.mark.parametrize("announces", [True, False])
def test_in_the_dark_the_dither_takes_the_mirror_nowhere(announces):
    """A loop that announces its moves may also miss every second result."""
    place_nm, change_nm, furthest_nm = 0 * DEFOCUS, None, []
    with phasediv.Sensor(text=CONFIG) as sensor:
        for step in range(200):
            change_nm = sensor.solve(DARK, mirror_change_nm=change_nm if announces else None).dither_nm
            change_nm = change_nm * (step % 2 == 0 or not announces)
            place_nm = place_nm + change_nm
            furthest_nm.append(np.linalg.norm(place_nm))
    assert 0 < max(furthest_nm) == max(furthest_nm[:40])


def test_a_cut_of_a_larger_camera_with_its_dark_gives_the_wavefront(expose, tmp_path):
    dark = np.random.default_rng(2).integers(0, 500, (40, 50)).astype(np.uint16)
    fits.writeto(tmp_path / "dark.fits", dark + np.float32(100))
    text = CONFIG + f'channels = ( {{ origin = [11, 3]; flip_x = true; dark_file = "{tmp_path}/dark.fits"; }} );'
    with phasediv.Sensor(text=text) as sensor:
        for place_nm, change_nm in zip(places_nm(3), np.diff(places_nm(3), axis=0, prepend=0), strict=True):
            frame = dark + 100
            frame[3:35, 11:43] = dark[3:35, 11:43] + expose(ABERRATION_NM + place_nm)[:, ::-1]
            with pytest.raises(phasediv.InputError):
                sensor.solve(frame[:, :45], mirror_change_nm=change_nm)
            result = sensor.solve(frame, mirror_change_nm=change_nm)
        np.testing.assert_allclose(result.coefficients_nm, ABERRATION_NM + place_nm, atol=2)
        assert sensor.restore(frame, result).shape == (32, 32)
        assert sensor.solve(frame, mirror_change_nm=1e5 * DEFOCUS).flags == ("no_diversity",)


def test_gaps_end_the_history_and_a_recording_repeats_it(start_daemon, expose, tmp_path):
    running = start_daemon(f'recording = {{ folder = "{tmp_path}"; buffer_mb = 32; }};', base=CONFIG)
    places, results, counter = iter(places_nm(99)), [], 0
    with phasediv.connect(running.run_dir) as daemon:
        last_nm = 0 * DEFOCUS

        def validity(count, advance=1, **notes):
            nonlocal last_nm, counter
            for _ in range(count):
                place_nm, counter, advance = next(places), counter + advance, 1
                daemon.camera.mirror_moved(place_nm - last_nm)
                exposures, last_nm = [phasediv.Exposure(counter)], place_nm
                results.append(daemon.measure(expose(ABERRATION_NM + place_nm), exposures=exposures, **notes))
                if results[-1].valid:
                    np.testing.assert_allclose(results[-1].coefficients_nm, ABERRATION_NM + place_nm, atol=2)
            return [result.valid for result in results[-count:]]

        refilling = [False, False, True]
        assert validity(3) == refilling
        daemon.record_start()
        assert validity(2) == [True, True]
        assert validity(3, advance=2) == refilling
        assert validity(1, settling=True) + validity(3) == [False, *refilling]
        daemon.pause()
        programs.wait_until(lambda: daemon.status()["state"] == "paused", "the pause")
        daemon.camera.send(DARK)
        programs.wait_until(lambda: daemon.status()["counters"]["dropped_paused"], "the frame")
        daemon.resume()
        assert validity(3) == refilling
        path = daemon.record_stop()["recording"]["file"]
        daemon.reset()
        assert validity(3) == refilling
        assert not daemon.measure(expose(ABERRATION_NM), replayed=True).valid
        assert validity(1) == [True]

    recorded = results[3:15]
    lines = programs.json_lines("solve", path)
    assert [line["valid"] for line in lines] == [result.valid for result in recorded]
    for line, result in zip(lines, recorded, strict=True):
        np.testing.assert_allclose(line["coefficients_nm"], result.coefficients_nm, atol=0.005)
    with phasediv.Recording(path) as recording:
        np.testing.assert_array_equal(recording.results["dither_nm"], [result.dither_nm for result in recorded])
    replayed = programs.json_lines("replay", "--run-dir", running.run_dir, "--lockstep", path)
    assert [line["valid"] for line in replayed] == [False, False, *(result.valid for result in recorded[2:])]


def test_solve_and_replay_take_the_mirrors_moves_from_a_file(start_daemon, expose, tmp_path):
    running, frames, mirror = start_daemon(base=CONFIG), tmp_path / "frames.fits", tmp_path / "mirror.fits"
    fits.writeto(frames, np.array([expose(ABERRATION_NM + place_nm) for place_nm in places_nm(4)]))
    fits.writeto(mirror, places_nm(4)[:, 2:])
    for command in (["solve"], ["replay", "--run-dir", running.run_dir]):
        lines = programs.json_lines(*command, "-c", running.config, frames, "--mirror", mirror)
        assert [line["flags"] for line in lines] == [["no_diversity"], ["no_diversity"], [], []]
        np.testing.assert_allclose(lines[3]["coefficients_nm"], ABERRATION_NM + places_nm(4)[3], atol=2)

    fits.writeto(mirror, places_nm(3), overwrite=True)
    for words, cause in ([], "--mirror FILE"), (["--mirror", mirror], "one for each of the 4 frames"):
        command = [programs.BIN / "phasediv", "solve", "-c", running.config, frames, *words]
        assert cause in subprocess.run(command, capture_output=True, text=True).stderr


def test_its_camera_can_be_calibrated_but_not_its_optics(tmp_path):
    config, darks = tmp_path / "sensor.cfg", tmp_path / "darks.fits"
    config.write_text(CONFIG)
    programs.run_phasediv("simulate", "-c", config, "--scene=dark", "--pairs=20", darks)
    assert "dark_file" in programs.run_phasediv("calibrate", "detector", "-c", config, darks)
    assert fits.getdata(tmp_path / "sensor-dark0.fits").mean() == pytest.approx(100, abs=0.2)
    command = [programs.BIN / "phasediv", "calibrate", "optics", "-c", config, darks]
    assert "do not say how it moved" in subprocess.run(command, capture_output=True, text=True).stderr


def test_the_recipe_closes_a_loop(start_daemon, expose, monkeypatch):
    recipe = (programs.ROOT / "docs/recipes.md").read_text().partition("## Non-common-path errors")[2]
    config, loop = re.findall(r"```(?:python)?\n(.*?)```", recipe, re.DOTALL)[:2]
    running = start_daemon(base=re.sub(r"wavelength_nm = \d+", "wavelength_nm = 630", config).replace("= 64", "= 32"))
    monkeypatch.setattr(phasediv, "connect", functools.partial(phasediv.connect, running.run_dir))
    wavefronts_nm = [np.pad(ABERRATION_NM, (0, 13))]
    mirror = SimpleNamespace(add=lambda change_nm: wavefronts_nm.append(wavefronts_nm[-1] + change_nm))
    camera = SimpleNamespace(expose=lambda: expose(wavefronts_nm[-1][:7]))
    exec(loop, {"phasediv": phasediv, "mirror": mirror, "camera": camera})
    assert np.linalg.norm((wavefronts_nm[-1] + wavefronts_nm[-2])[:7] / 2) < 3


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        (CONFIG + "channels = ( {}, {} );", "keep only the first"),
        (CONFIG.replace('object = "point";', ""), 'set estimator.object = "point"'),
        (CONFIG.replace("max_wait_ms = 600000", 'mode = "alternate"'), "remove it"),
        (CONFIG.replace("mirror_frames = 3", "dither_rad = 0.1") + "channels = ({});", "needs estimator.mirror_frames"),
    ],
)
def test_keys_that_do_not_go_with_it_are_refused(text, remedy):
    with pytest.raises(phasediv.ConfigError, match=remedy):
        phasediv.Sensor(text=text)
