"""Solving in this process, against the simulator's truth and `phasediv solve`."""

import dataclasses
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import programs
import pytest
from astropy.io import fits
from programs import CONFIG, SIZE

import phasediv

FIGURES = "valid lock basis first_mode has_tip_tilt iterations backend wavelength_nm".split()
NUMBERS = "coefficients_nm sigma_nm misfit strehl halo_share flux_counts saturated_px bad_px cosmic_px".split()


@pytest.fixture
def sensor(config):
    with phasediv.Sensor(config) as sensor:
        yield sensor


def assert_same(result, printed):
    """Nine digits give a float32 back exactly."""
    assert {name: getattr(result, name) for name in FIGURES} == {name: printed[name] for name in FIGURES}
    assert list(result.flags) == printed["flags"]
    for name in NUMBERS:
        np.testing.assert_array_equal(np.float32(getattr(result, name)), np.float32(printed[name]), name)
    assert dataclasses.asdict(result.registration) == pytest.approx(printed["registration"])


@pytest.mark.parametrize("cold", [False, True])
def test_results_and_images_are_those_of_the_command(sensor, simulation, tmp_path, cold):
    options = ["--restored", tmp_path / "sharp.fits"] + ["--cold"] * cold
    printed = programs.json_lines("solve", "-c", simulation.config, simulation.path, *options)
    images = fits.getdata(tmp_path / "sharp.fits")
    for pair, line, image, truth in zip(simulation.pairs, printed, images, simulation.truths, strict=True):
        result = sensor.solve(*pair, cold=cold)
        assert_same(result, line)
        assert result.valid
        np.testing.assert_allclose(result.coefficients_nm, truth["coefficients_nm"], atol=3)
        np.testing.assert_array_equal(sensor.restore(*pair, result), image)
    assert result.lock == ("acquired" if cold else "tracking")


def test_a_star_and_its_output_come_from_text_with_a_file_beside_it(tmp_path):
    text = CONFIG.replace("last_mode = 11;", 'last_mode = 11; object = "point";')
    text = text.replace("read_noise", "electrons_per_count = 1.0; read_noise").replace(f"= {SIZE};", "= 48;")
    text += 'output = { matrix_file = "matrix.fits"; reference_nm = ((4, 10.0)); };'
    matrix = np.arange(30, dtype="f4").reshape(3, 10)
    fits.writeto(tmp_path / "matrix.fits", matrix)
    (tmp_path / "star.cfg").write_text(text)
    star = programs.simulate(tmp_path / "star.cfg", tmp_path / "star.fits", "--zernike=2=20,4=40")
    with phasediv.Sensor(tmp_path / "unwritten.cfg", text="\ufeff" + text.replace("\n", "\r\n")) as sensor:
        assert sensor.settings == phasediv.Settings(630, 2, 0, (48, 48), "point", "noll", range(2, 12), 3, 1, 2, 0)
        assert sensor.settings.mode_names[-1] == "Z11 spherical"
        result = sensor.solve(*star.pairs[0])
    assert_same(result, programs.json_lines("solve", "-c", star.config, star.path)[0])
    assert result.valid and result.output.matrix.name == "matrix.fits"
    np.testing.assert_allclose(result.output.values, matrix @ (result.coefficients_nm - 10 * np.eye(10)[2]), rtol=1e-4)


@pytest.mark.parametrize(("change", "lock"), [(None, "acquired"), ([60, 0, 0, 0, -40], "tracking")])
def test_an_announced_mirror_change_keeps_the_lock(sensor, config, tmp_path, change, lock):
    before = programs.simulate(config, tmp_path / "before.fits", "--zernike=6=30")
    after = programs.simulate(config, tmp_path / "after.fits", "--zernike=4=60,6=30,8=-40")
    sensor.solve(*before.pairs[0])
    result = sensor.solve(*after.pairs[0], mirror_change_nm=change, first_mode=4, tag=7)
    assert (result.valid, result.lock, result.tag, result.sequence) == (True, lock, 7, 2)


def test_an_unusable_pair_is_a_result_and_a_small_one_an_error(sensor, simulation):
    pair = simulation.pairs[0]
    assert sensor.solve(*pair).valid
    assert sensor.solve(*pair, settling=True).flags == ("settling",)
    with pytest.raises(phasediv.InputError, match="100"):
        sensor.solve(pair[0], pair[1, :100])
    with pytest.raises(phasediv.InputError):
        sensor.solve(pair[0], pair[1, :100], cold=True)
    assert sensor.solve(*pair).lock == "tracking"
    dark = sensor.solve(*np.full_like(pair, 100))
    assert not dark.valid and "no_light" in dark.flags and not dark.coefficients_nm.any()


def test_frames_must_be_coadded_as_the_config_says(sensor, simulation):
    with pytest.raises(phasediv.InputError, match="pairing.coadd"):
        sensor.solve(*simulation.pairs[0], coadded=4)
    with phasediv.Sensor(text=CONFIG + "pairing = { coadd = 4; };") as of_means:
        with pytest.raises(phasediv.InputError, match="pairing.coadd"):
            of_means.solve(*simulation.pairs[0])
        assert of_means.solve(*simulation.pairs.mean(axis=0), coadded=of_means.settings.coadd).valid


def test_image_motion_counts_from_its_reference(simulation):
    pair = simulation.pairs[0]
    moved = np.roll(pair, 3, axis=2)
    with phasediv.Sensor(text=CONFIG + "motion = { track = true; };") as sensor:
        sensor.solve(*pair)
        assert sensor.solve(*moved).motion.x_px == pytest.approx(3, abs=0.2)
        sensor.renew_motion_reference()
        assert sensor.solve(*moved).motion.x_px == pytest.approx(0, abs=0.2)


def test_another_configs_result_restores_nothing(sensor, simulation):
    with phasediv.Sensor(text=CONFIG.replace("630", "500")) as other:
        with pytest.raises(phasediv.InputError, match="another config"):
            other.restore(*simulation.pairs[0], sensor.solve(*simulation.pairs[0]))


def test_faults_of_a_config_are_named(config, tmp_path):
    with pytest.raises(phasediv.ConfigError, match="absent.cfg"):
        phasediv.Sensor(tmp_path / "absent.cfg")
    with pytest.raises(phasediv.ConfigError, match=":5.*last_mod"):
        phasediv.Sensor(text=CONFIG.replace("last_mode", "last_mod"))
    with pytest.raises(phasediv.ConfigError, match="abacus"):
        phasediv.Sensor(config, backend="abacus")
    with pytest.raises(ValueError, match="null"):
        phasediv.Sensor(f"{config}\0")
    with pytest.warns(phasediv.ConfigWarning, match="lambda/D"):
        phasediv.Sensor(text=CONFIG.replace(f"= {SIZE};", "= 96;")).close()


def test_threads_take_turns_and_a_closed_sensor_says_so(sensor, simulation):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda tag: sensor.solve(*simulation.pairs[0], cold=True, tag=tag), range(4)))
    assert [result.tag for result in results] == [0, 1, 2, 3]
    assert len({result.coefficients_nm.tobytes() for result in results}) == 1
    sensor.close()
    with pytest.raises(ValueError, match="closed"):
        sensor.solve(*simulation.pairs[0])


def test_the_library_is_found_beside_the_program_unless_another_is_named(config, tmp_path):
    def start(**variables):
        environment = {name: value for name, value in os.environ.items() if name != "PHASEDIV_LIBRARY"} | variables
        command = [sys.executable, "-c", f"import phasediv; phasediv.Sensor({str(config)!r})"]
        return subprocess.run(command, env=environment, capture_output=True, text=True).stderr

    (tmp_path / "phasediv").symlink_to(programs.BIN / "phasediv")
    assert start(PATH=str(tmp_path)) == ""
    assert "LibraryError: cannot load libphasediv (/absent.so" in start(PHASEDIV_LIBRARY="/absent.so")
    assert "pd_instrument_load" in start(PHASEDIV_LIBRARY="libm.so.6")


def test_the_residual_never_falls_back_on_the_raw_coefficients(simulation):
    pair = simulation.pairs[0]
    config = programs.CONFIG + "motion = { track = true; }; output = { reference_nm = ((4, 25.0)); motion = true; };"
    with phasediv.Sensor(text=config) as sensor:
        result = sensor.solve(*pair)
        np.testing.assert_allclose(result.coefficients_nm - result.residual_nm, 25 * (np.arange(2, 12) == 4), atol=1e-4)
        elsewhere = sensor.solve(*np.roll(pair[:, ::-1, ::-1], 1, (1, 2)))
        assert elsewhere.valid and not elsewhere.motion.valid and elsewhere.residual_nm is None
        assert sensor.solve(*pair, settling=True).residual_nm is None


def test_a_matrix_has_no_residual(simulation, tmp_path):
    fits.writeto(tmp_path / "square.fits", -np.eye(10))
    config = programs.CONFIG + 'output = { matrix_file = "square.fits"; };'
    with phasediv.Sensor(tmp_path / "sensor.cfg", text=config) as sensor:
        result = sensor.solve(*simulation.pairs[0])
    with pytest.raises(phasediv.ConfigError, match="square.fits; steer by `output.values`"):
        _ = result.residual_nm


def test_a_decimal_comma_in_the_programs_locale_changes_nothing(simulation, tmp_path):
    numeric = 'LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n'
    subprocess.run(["localedef", "--force", tmp_path / "comma"], input=numeric, text=True, capture_output=True)
    reference = fits.PrimaryHDU(np.full(10, 3, np.int16))
    reference.header["BSCALE"] = 0.5
    reference.writeto(tmp_path / "reference.fits")
    config = tmp_path / "sensor.cfg"
    config.write_text(CONFIG.replace("630.0", "630.5") + 'output = { reference_file = "reference.fits"; };')
    script = """
import locale, sys, phasediv
from astropy.io import fits
pair = fits.getdata(sys.argv[2])[0]
locale.setlocale(locale.LC_NUMERIC, "comma")
result = phasediv.Sensor(sys.argv[1]).solve(*pair)
print(result.wavelength_nm, round(float(result.coefficients_nm[2] - result.output.values[2]), 3), locale.str(0.5))
"""
    command, environment = [sys.executable, "-c", script, config, simulation.path], os.environ | {"LOCPATH": tmp_path}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout.split() == ["630.5", "1.5", "0,5"], done.stderr
