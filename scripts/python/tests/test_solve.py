"""phasediv.solve: frames and keywords in, a fit and its pictures out."""

import numpy as np
import programs
import pytest
from astropy import units
from astropy.io import fits

import phasediv
from phasediv.monitor.wavefront import _zernike

OPTICS = {"wavelength_nm": 630, "sampling": 2, "last_mode": 11, "backend": programs.BACKEND}
STACK = OPTICS | {"defocus_waves_pv": [-0.5, 0, 0.5]}
PAIR = OPTICS | {"defocus_waves_pv": (0, 1)}
TRUTH_NM = np.array([0, 30, 0, -25, 0, 0, 0, 15])  # from Z4
STAR = """
optics = { wavelength_nm = 630; sampling = 2; obscuration = 0.3; };
frame = { size = [48, 40]; };
channels = ( { defocus_waves_pv = -0.5; count = 3; step_waves_pv = 0.5; } );
detector = { bias = 100; electrons_per_count = 5; read_noise = 3; };
estimator = { object = "point"; last_mode = 11; };
"""


def simulate_star(folder, *options, config=STAR):
    (folder / "star.cfg").write_text(config)
    flaws = "--zernike=5=30,7=-25,11=15", "--electrons=2e5"
    programs.run_phasediv("simulate", "-c", folder / "star.cfg", folder / "star.fits", *flaws, *options)
    return np.squeeze(fits.getdata(folder / "star.fits", memmap=False))


@pytest.fixture(scope="module")
def star(tmp_path_factory):
    return simulate_star(tmp_path_factory.mktemp("star"))


@pytest.fixture(scope="module")
def fit(star):
    return phasediv.solve(star, **STACK, obscuration=0.3)


def assert_right(fit, tolerance_nm=1):
    assert fit.valid, fit.flags
    np.testing.assert_allclose(fit.coefficients_nm[2:], TRUTH_NM, atol=tolerance_nm)


def test_a_star_is_known_for_one_and_its_gain_is_measured(fit):
    assert_right(fit)
    assert fit.keys["object"] == "point" and fit.keys["size"] == [48, 40]
    assert fit.keys["electrons_per_count"] == pytest.approx(5, rel=0.3)


def test_the_pictures_are_those_of_the_fit(fit, star):
    side = len(fit.wavefront_nm)
    y, x = np.indices((side, side)) - side // 2
    inside = np.isfinite(fit.wavefront_nm)
    assert not inside[side // 2, side // 2] and not inside[0, 0]
    x, y, path_nm = x[inside], y[inside], fit.wavefront_nm[inside]
    plane = np.stack([x, y, np.ones(len(x))], axis=1)  # coma has some tilt on this pupil

    def error_nm(radius_px):
        radius, angle = np.hypot(x, y) / radius_px, np.arctan2(y, x)
        difference = path_nm - sum(nm * _zernike(noll, radius, angle) for noll, nm in enumerate(TRUTH_NM, 4))
        return np.std(difference - plane @ np.linalg.lstsq(plane, difference, rcond=None)[0])

    assert min(map(error_nm, x.max() + np.linspace(-1, 0.5, 16))) < 2  # the rim lies within the last samples

    np.testing.assert_array_equal(fit.frames, star)
    variance = ((fit.model - 100).clip(0) * 5 + 3**2) / 5**2 + 1 / 12
    assert np.mean((fit.model - star) ** 2 / variance) == pytest.approx(1, abs=0.2)
    assert fit.residual.shape == star.shape and fit.residual.std() == pytest.approx(1, abs=0.2)


def test_frames_without_noise_and_on_any_scale(tmp_path):
    frames = simulate_star(tmp_path, "--no-noise") - 100
    assert_right(phasediv.solve(frames / frames.sum(), **STACK, obscuration=0.3))


@pytest.mark.parametrize("electrons", [1e8, 1e10])
def test_the_gain_of_a_very_bright_star(tmp_path, electrons):
    fit = phasediv.solve(
        simulate_star(tmp_path, f"--electrons={electrons}", "--type=float32"), **STACK, obscuration=0.3
    )
    assert_right(fit)
    assert fit.keys["electrons_per_count"] == pytest.approx(5, rel=0.4)


def simulate_disc(folder, size_px, diameter):
    config = STAR.replace("[48, 40]", str(size_px)).replace("-0.5; count = 3", "0; count = 2").replace("= 0.5", "= 1")
    return simulate_star(folder, f"--source-size={diameter}", "--electrons=1e7", "--type=float32", config=config)


@pytest.mark.filterwarnings("ignore::phasediv.ConfigWarning")
@pytest.mark.parametrize(("diameter", "kind"), [(0.5, "point"), (2, "extended"), (8, "extended")])
def test_a_compact_disc_is_a_scene_once_it_is_resolved(tmp_path, diameter, kind):
    fit = phasediv.solve(simulate_disc(tmp_path, 96, diameter), **PAIR, obscuration=0.3)
    assert fit.keys["object"] == kind
    assert_right(fit, 1.5)


def test_a_disc_in_a_frame_too_narrow_for_a_scene_is_refused(tmp_path):
    frames = simulate_disc(tmp_path, 48, 2)
    fit = phasediv.solve(frames, **PAIR, obscuration=0.3)
    assert not fit.valid and not fit.coefficients_nm.any() and "lambda/D wide" in fit.cause
    assert 'object="point"' in fit.cause and phasediv.solve(frames, **PAIR, obscuration=0.3, object="point").valid


def test_an_obscured_pupil_is_not_taken_for_a_clear_one(star, tmp_path):
    fit = phasediv.solve(star, **STACK)
    assert (fit.valid, fit.flags, fit.wavefront_nm) == (False, ("pupil_shape",), None)
    assert not fit.coefficients_nm.any() and fit.provisional.nm.any() and fit.residual_nm is None
    assert "give pupil_file" in " ".join(fit.plot(tmp_path / "fit.png").get_suptitle().split())

    clear = simulate_star(
        tmp_path, "--source-size=1", "--electrons=1e8", "--type=float32", config=STAR.replace("obscuration = 0.3;", "")
    )
    fit = phasediv.solve(clear, **STACK)
    assert_right(fit)
    assert fit.misfit > 1.2 and fit.cause == ""  # so the rivals were tried


def test_nor_is_it_on_a_scene(tmp_path):
    config = programs.CONFIG.replace("wavelength_nm", "obscuration = 0.3; wavelength_nm")
    frames = simulate_star(tmp_path, "--scene=sunspot", "--electrons=3e3", "--type=float32", config=config)
    fit = phasediv.solve(frames, **PAIR, bias=100)
    assert not fit.valid and "clear disc" in fit.cause
    assert_right(phasediv.solve(frames, **PAIR, bias=100, obscuration=0.3), 2)


def test_higher_modes_do_not_pass_for_lower_ones_on_an_obscured_pupil(tmp_path):
    config = STAR.replace("[48, 40]", "64").replace("last_mode = 11", "last_mode = 22")
    frames = simulate_star(tmp_path, "--zernike=22=25", config=config)
    fit = phasediv.solve(frames, **STACK | {"last_mode": None}, obscuration=0.3)
    np.testing.assert_allclose(fit.coefficients_nm[2:], [*TRUTH_NM, *[0] * 10, 25, *[0] * 14], atol=1)


@pytest.mark.parametrize("noll", [22, 29])
def test_a_lone_high_order_leaves_the_lower_ones_alone_on_a_clear_pupil(tmp_path, noll):
    config = STAR.replace("[48, 40]", "64").replace("last_mode = 11", "last_mode = 36")
    config = config.replace("obscuration = 0.3;", "").replace("-0.5; count = 3", "0; count = 2").replace("= 0.5", "= 1")
    frames = simulate_star(tmp_path, f"--zernike={noll}=25", "--electrons=1e6", config=config)
    fit = phasediv.solve(frames, **PAIR | {"last_mode": 21})
    assert fit.valid, fit.flags
    np.testing.assert_allclose(fit.coefficients_nm[2:], [*TRUTH_NM, *[0] * 10], atol=0.8)


def test_keys_as_people_give_them(star, tmp_path):
    y, x = np.indices((128, 128)) / 63.5 - 1
    pupil = (np.hypot(x, y) < 1) & (np.hypot(x, y) > 0.3)
    known = {"object": "point", "electrons_per_count": np.float32(5), "read_noise": 3, "obscuration": None}
    steps = OPTICS | {"defocus_waves_pv": -0.5, "step_waves_pv": 0.5}
    assert_right(phasediv.solve(list(star), **steps, **known, pupil_file=pupil))

    dark = tmp_path / 'the "dark"; é\\.fits'
    fits.writeto(dark, np.full((40, 48), 100.0))
    turned = [star[0], np.ma.masked_greater(star[1], star[1].max() - 1), star[2][:, ::-1]]
    keys = {"flip_x": [None, False, True], "dark_file": dark, "zernike_nm": [{5: 10}] * 3, "obscuration": 0.3}
    fit = phasediv.solve(turned, **STACK, **known | keys)
    assert fit.coefficients_nm[3] == pytest.approx(20, abs=1) and np.isnan(fit.frames[1]).sum() == 1
    np.testing.assert_array_equal(fit.frames[2], star[2] - 100.0)


def test_a_scene_has_its_restored_image_for_a_model(simulation, tmp_path):
    fit = phasediv.solve(simulation.pairs[0], **PAIR, bias=100)
    np.testing.assert_allclose(fit.coefficients_nm, simulation.truths[0]["coefficients_nm"], atol=3)
    assert fit.keys["object"] == "extended" and fit.model.shape == fit.residual.shape == (1, 128, 128)
    assert fit.model.std() > fit.frames[0].std()
    titles = [axes.get_title() for axes in fit.plot(tmp_path / "fit.png").axes if axes.get_visible()]
    assert {"Wavefront", "Channel 1", "Model: the restored scene", "Residual"} <= set(titles)


def test_it_plots_a_fit_and_a_refusal(fit, tmp_path):
    shown = [axes.images[0].get_array() for axes in fit.plot(tmp_path / "fit.png").axes if axes.get_title() == "Model"]
    np.testing.assert_array_equal(shown, fit.model)
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    dark = phasediv.solve(np.zeros((2, 128, 128)), **PAIR)
    assert not dark.valid and dark.wavefront_nm is None and dark.residual is None
    assert "no_light" in dark.plot(tmp_path / "dark.png").get_suptitle()


@pytest.mark.parametrize(
    ("keys", "error", "words"),
    [
        ({"wavelength": 630}, TypeError, "did you mean wavelength_nm"),
        ({"wavelength_nm": None}, phasediv.ConfigError, "^optics.wavelength_nm"),
        ({"wavelength_nm": 630 * units.nm}, phasediv.ConfigError, "a plain number"),
        ({"sampling": float("nan")}, phasediv.ConfigError, "sampling has nan"),
        ({"sampling": '2; obscuration = "'}, phasediv.ConfigError, "^optics.sampling is"),
        ({"defocus_waves_pv": [0, 1]}, phasediv.ConfigError, "a list of 2; expected an entry for each frame, 3"),
        ({"size": 64}, phasediv.InputError, "at least the size, 64"),
    ],
)
def test_a_bad_key_is_named(star, keys, error, words):
    with pytest.raises(error, match=words):
        phasediv.solve(star, **STACK | keys)


def test_several_exposures_are_not_taken_for_one(star):
    with pytest.raises(phasediv.InputError, match="expected one exposure"):
        phasediv.solve(np.stack([star] * 3), **STACK)
