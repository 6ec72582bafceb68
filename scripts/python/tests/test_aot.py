"""The export to AOT, as aotpy reads it back at its strictest."""

import shutil
import sys

import aotpy
import numpy as np
import pytest
from aotpy.io.fits import AOTFITSErrorLevel
from astropy.io import fits
from programs import RECORDING

from phasediv import aot


@pytest.fixture
def hdus():
    with fits.open(RECORDING, memmap=False) as hdus:
        yield hdus


def tables(hdus):
    return [hdu.data for hdu in hdus if hdu.name == "PAIRS"]


def column(hdus, name):
    return np.concatenate([table[name] for table in tables(hdus)])


def fill(hdus, **columns):
    for name, values in columns.items():
        values = np.broadcast_to(values, column(hdus, name).shape)
        for table in tables(hdus):
            table[name][:], values = values[: len(table)], values[len(table) :]


def exported(hdus, tmp_path, *options):
    hdus.writeto(tmp_path / "rec.fits", checksum=True)
    assert aot.main([str(tmp_path / "rec.fits"), str(tmp_path / "aot.fits"), *options]) == 0
    return aotpy.AOSystem.read_from_file(tmp_path / "aot.fits", exception_level=AOTFITSErrorLevel.PEDANTIC)


def test_it_holds_the_results_frames_and_times_in_the_shapes_of_the_standard(hdus, tmp_path):
    count = len(column(hdus, "VALID"))
    fill(hdus, REPLAYED=False, HAS_TIP_TILT=True, VALID=np.arange(count) != 1, EXPOSURE_DURATION_NS=400_000, COADDED=1)
    system = exported(hdus, tmp_path)
    (sensor,), (loop,) = system.wavefront_sensors, system.loops
    expected = column(hdus, "COEFFICIENTS_NM")
    expected[1] = np.nan
    assert np.nanmax(np.abs(expected)) > 1
    assert sensor.measurements.data.shape == (count, sensor.dimensions, sensor.n_valid_subapertures)
    np.testing.assert_array_equal(sensor.measurements.data[:, 0], expected)
    np.testing.assert_array_equal(loop.modal_coefficients.data, expected)
    assert (sensor.measurements.unit, sensor.measurements.metadata_to_dict()["FIRSTMOD"]) == ("nm", 2)
    assert sensor.wavelength == pytest.approx(hdus[0].header["WAVELNTH"] * 1e-9)
    np.testing.assert_allclose(loop.time.timestamps, column(hdus, "UTC_NS") / 1e9, rtol=0, atol=1e-6)
    assert system.date_beginning.timestamp() == pytest.approx(loop.time.timestamps[0], abs=1)
    assert system.config.encode().decode("unicode_escape") == hdus["CONFIG"].data.tobytes().decode()
    assert len(system.scoring_cameras) == 2
    for channel, camera in enumerate(system.scoring_cameras):
        np.testing.assert_array_equal(camera.detector.pixel_intensities.data, column(hdus, f"FRAME{channel}"))
        assert camera.detector.integration_time == pytest.approx(400e-6)
    with fits.open(tmp_path / "aot.fits") as written:
        assert [hdu.verify_checksum() for hdu in written] == [1] * len(written)


def test_commands_are_the_announced_moves_in_metres_until_a_pair_is_missing(hdus, tmp_path):
    count = len(column(hdus, "VALID"))
    fill(hdus, REPLAYED=False, MIRROR_CHANGE_NM=5, SEQUENCE=[*range(1, count), count + 1])
    (loop,) = exported(hdus, tmp_path, "--no-frames").loops
    assert loop.closed
    np.testing.assert_allclose(loop.commands.data[:, 2], [*(5e-9 * np.arange(count - 1)), np.nan])


def test_what_was_not_measured_or_not_live_is_not_exported_as_if_it_were(hdus, tmp_path):
    count = len(column(hdus, "VALID"))
    fill(hdus, REPLAYED=np.arange(count) == 0, VALID=True, HAS_TIP_TILT=False, MIRROR_CHANGE_NM=0)
    system = exported(hdus, tmp_path, "--no-frames")
    (loop,) = system.loops
    assert (loop.closed, loop.commands, system.scoring_cameras[0].detector.pixel_intensities) == (False, None, None)
    assert np.isnan(loop.modal_coefficients.data[:, :2]).all()
    np.testing.assert_array_equal(loop.modal_coefficients.data[:, 2:], column(hdus, "COEFFICIENTS_NM")[1:, 2:])


def test_a_flat_is_inverted_and_a_dark_is_not(hdus, tmp_path):
    image = np.full(column(hdus, "FRAME1").shape[1:], 4, np.float32)
    image[0, :2] = 8, 0
    while "FILE" in hdus:
        del hdus["FILE"]
    for kind in ("dark", "flat"):
        hdus.insert(2, fits.ImageHDU(image, fits.Header({"KEY": f"channels[1].{kind}_file"}), "FILE"))
    detector = exported(hdus, tmp_path).scoring_cameras[1].detector
    np.testing.assert_array_equal(detector.dark.data, image)
    np.testing.assert_array_equal(detector.flat_field.data[0, :3], [0.5, np.nan, 1])


def test_no_file_is_replaced_unasked_and_the_recording_never(tmp_path, capsys):
    recording, output = shutil.copy(RECORDING, tmp_path / "rec.fits"), tmp_path / "aot.fits"
    output.write_text("mine")
    (tmp_path / "link.fits").symlink_to(recording)
    assert aot.main([str(recording), str(output)]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert aot.main([str(recording), str(tmp_path / "link.fits"), "--overwrite"]) == 1
    assert aot.main([str(output), str(recording), "--overwrite"]) == 1
    assert "not a recording" in capsys.readouterr().err
    assert (output.read_text(), recording.read_bytes()) == ("mine", RECORDING.read_bytes())
    assert aot.main([str(recording), str(output), "--overwrite"]) == 0
    assert aotpy.AOSystem.read_from_file(output).name == "phasediv"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["aot.fits", "link.fits", "rec.fits"]


def test_without_aotpy_it_names_the_extra(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "aotpy", None)
    assert aot.main([str(RECORDING), str(tmp_path / "aot.fits")]) == 1
    assert "extra `aot`" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
