"""Other numbers of channels than two, and many modes, from a camera to a subscriber and a recording."""

import os
import time

import numpy as np
import programs
import pytest
from astropy.io import fits

import phasediv
from phasediv.batch import cli

STAR = f"""\
optics = {{ wavelength_nm = 630.0; sampling = 2.0; }};
frame = {{ size = 32; }};
detector = {{ bias = 100.0; electrons_per_count = 1.0; read_noise = 3.0; }};
compute = {{ backend = "{programs.BACKEND}"; }};
"""
POINT = 'estimator = { object = "point"; last_mode = 11; };\n'


def config_of(count):
    if count == 1:
        return STAR + POINT + "channels = ( { zernike_nm = ((6, 90.0)); } );\n"
    groups = ", ".join(f"{{ defocus_nm_rms = {nm}; }}" for nm in np.linspace(-120, 150, count))
    return STAR + POINT + f"channels = ( {groups} );\n"


def lanes():
    name = f"shm://phasediv-test-{os.getpid()}"
    return f'sockets = {{ frames = "{name}-frames"; coefficients = "{name}-results"; }};\n'


def simulate(folder, text, *options):
    (folder / "sensor.cfg").write_text(text)
    truths = programs.json_lines("simulate", "-c", folder / "sensor.cfg", folder / "stacks.fits", "--rms=25", *options)
    return fits.getdata(folder / "stacks.fits", memmap=False), [truth["coefficients_nm"] for truth in truths]


@pytest.mark.parametrize(("count", "on_lane"), [(1, True), (3, False), (32, True)])
def test_a_stack_is_answered_shown_recorded_and_replayed(start_daemon, tmp_path, count, on_lane):
    stacks, truths = simulate(tmp_path, config_of(count), "--pairs=2", "--drift=3", "--gain=0.98")
    extra = f'recording = {{ folder = "{tmp_path}"; start = true; buffer_mb = 32; }};' + (lanes() if on_lane else "")
    running = start_daemon(extra, "--accept-replayed", base=config_of(count))
    exposures = tuple(phasediv.Exposure(100 + channel) for channel in range(count))
    with phasediv.connect(running.run_dir) as daemon:
        results = [daemon.measure(*stacks[0]), daemon.measure(stacks[1], exposures=exposures)]
        path = daemon.record_stop()["recording"]["file"]
        assert daemon.status()["config"]["channel_count"] == count
        pairs = daemon.pairs(max_age_s=None)

        def shown():
            daemon.measure(stacks[1])
            try:
                return pairs.newest(0.2)
            except phasediv.Timeout:
                return None

        np.testing.assert_array_equal(programs.wait_until(shown, "the frames").frames, stacks[1])

    for result, truth_nm in zip(results, truths, strict=True):
        assert result.valid
        np.testing.assert_allclose(result.coefficients_nm, truth_nm, atol=3)
    np.testing.assert_allclose(results[1].flux_counts, (stacks[1] - 100.0).sum(axis=(1, 2)), rtol=0.01)
    assert results[1].exposures == exposures
    assert len(results[1].later_registrations) == max(count - 2, 0)

    with phasediv.Recording(path) as recording:
        assert (recording.channel_count, recording.header["PDVERS"]) == (count, 2)
        np.testing.assert_array_equal(list(recording), stacks)
        assert list(recording.results["counter"][1]) == [exposure.counter for exposure in exposures]
    for line, result in zip(programs.json_lines("solve", path), results, strict=True):
        np.testing.assert_allclose(line["coefficients_nm"], result.coefficients_nm, atol=0.01)
        assert len(line["flux_counts"]) == count
    replayed = programs.json_lines("replay", "-c", running.config, "--run-dir", running.run_dir, "--lockstep", path)
    np.testing.assert_allclose([line["coefficients_nm"] for line in replayed], truths, atol=3)


def test_a_stepping_focus_is_joined_on_a_lane(start_daemon, tmp_path):
    stacks, truths = simulate(tmp_path, config_of(4))
    extra = lanes() + 'pairing = { mode = "alternate"; max_wait_ms = 60000; };'
    with phasediv.connect(start_daemon(extra, base=config_of(4)).run_dir) as daemon:
        results = daemon.results(max_age_s=None)
        for channel, frame in enumerate(stacks[0]):
            daemon.camera.send_channel(channel, frame, exposure=phasediv.Exposure(1 + channel, time.monotonic_ns()))
            programs.wait_until(lambda sent=channel: daemon.status()["counters"]["received"] > sent, "the frame")
        np.testing.assert_allclose(results.newest(programs.PATIENCE_S).coefficients_nm, truths[0], atol=3)


@pytest.mark.parametrize("on_lane", [False, True])
def test_496_modes_and_their_mirror_changes_pass(start_daemon, tmp_path, on_lane):
    text = config_of(2).replace("last_mode = 11", "last_mode = 496").replace("size = 32", "size = 160")
    extra = f'recording = {{ folder = "{tmp_path}"; start = true; buffer_mb = 32; }};' + (lanes() if on_lane else "")
    change_nm = np.arange(495.0)
    with phasediv.connect(start_daemon(extra, "--null-solver", base=text).run_dir) as daemon:
        daemon.camera.mirror_moved(change_nm)
        assert daemon.measure(np.zeros((2, 160, 160), np.uint16)).modes == range(2, 497)
        with phasediv.Recording(daemon.record_stop()["recording"]["file"]) as recording:
            np.testing.assert_array_equal(recording.results["mirror_change_nm"][0], change_nm)
            assert recording.header["PDVERS"] == 1


def test_a_scene_is_restored_from_three_shifted_channels(tmp_path):
    text = programs.CONFIG.replace("= 1.0; } )", "= 1.0; }, { defocus_waves_pv = -0.6; } )").replace("= 128", "= 96")
    stacks, _ = simulate(tmp_path, text, "--shift=1.5,-1", "--gain=0.9")
    programs.run_phasediv(
        "solve", "-c", tmp_path / "sensor.cfg", tmp_path / "stacks.fits", "--restored", tmp_path / "sharp.fits"
    )
    with pytest.warns(phasediv.ConfigWarning), phasediv.Sensor(text=text) as sensor:
        assert sensor.settings.channel_count == 3
        result = sensor.solve(stacks[0])
        last = result.later_registrations[0]
        np.testing.assert_allclose([last.shift_x_px, last.shift_y_px, last.gain], [3, -2, 0.81], atol=0.1)
        sharp = fits.getdata(tmp_path / "sharp.fits").squeeze()
        np.testing.assert_allclose(sensor.restore(*stacks[0], result), sharp, rtol=1e-3)
        with pytest.raises(phasediv.InputError, match="expected the config's 3"):
            sensor.solve(*stacks[0][:2])


def test_a_batch_takes_a_name_for_each_channel(tmp_path):
    stacks, truths = simulate(tmp_path, config_of(3))
    (tmp_path / "night").mkdir()
    for name, frame in zip("abc", stacks[0], strict=True):
        fits.writeto(tmp_path / f"night/{name}_1.fits", frame)
    words = ["-c", tmp_path / "sensor.cfg", "-o", tmp_path / "out.fits", "--workers=1", "--channels"]
    assert cli.main([*map(str, words), "a_*.fits", "b_*.fits", "c_*.fits", str(tmp_path / "night")]) == 0
    (row,) = fits.getdata(tmp_path / "out.fits", "RESULTS")
    np.testing.assert_allclose(row["COEFFICIENTS_NM"], truths[0], atol=3)
    assert len(row["FLUX_COUNTS"]) == 3
