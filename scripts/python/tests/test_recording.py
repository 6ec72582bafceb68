"""Recordings, against astropy's own reading of the stored example and against what a daemon published."""

import gzip
import os
import random

import numpy as np
import programs
import pytest
from astropy.io import fits
from programs import PATIENCE_S, RECORDING, wait_until

import phasediv


@pytest.fixture
def hdus():
    with fits.open(RECORDING, memmap=False) as hdus:
        yield hdus


def tables(hdus):
    return [hdu for hdu in hdus if hdu.name == "PAIRS"]


def rewritten(hdus, tmp_path):
    hdus.writeto(tmp_path / "changed.fits")
    return tmp_path / "changed.fits"


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda data: data + bytes(5000)])
def test_the_stored_example_reads_as_astropy_reads_it(hdus, tmp_path, pack):
    (tmp_path / "rec").write_bytes(pack(RECORDING.read_bytes()))
    with phasediv.Recording(tmp_path / "rec") as recording:
        assert recording.config_text == hdus["CONFIG"].data.tobytes().decode()
        assert (recording.run_id, recording.is_cut_short) == (int(hdus[0].header["RUNID"], 16), False)
        names = {name.lower() for name in hdus["PAIRS"].columns.names}
        later = {"tail_rms_nm", "calibration", "calibration_sigma", "calibration_differing"}
        later |= {"anchor_age", "just_skipped"}
        assert set(recording.results.colnames) == names - {"frame0", "frame1"} | later
        assert not any(recording.results[name].any() for name in later)
        for name in set(recording.results.colnames) - later:
            stored = np.concatenate([table.data[name] for table in tables(hdus)])
            np.testing.assert_array_equal(recording.results[name], stored, name)
        pairs = [
            pair for table in tables(hdus) for pair in zip(table.data["FRAME0"], table.data["FRAME1"], strict=True)
        ]
        for got, stored in zip([*recording, recording[-1]], [*pairs, pairs[-1]], strict=True):
            np.testing.assert_array_equal(got[0], stored[0])
            np.testing.assert_array_equal(got[1], stored[1])
        with pytest.raises(IndexError):
            recording[len(pairs)]


def test_a_file_cut_anywhere_gives_its_whole_pairs(hdus, tmp_path):
    data = RECORDING.read_bytes()
    ends = [
        table.fileinfo()["datLoc"] + (row + 1) * table.header["NAXIS1"]
        for table in tables(hdus)
        for row in range(table.header["NAXIS2"])
    ]
    config_end = hdus["CONFIG"].fileinfo()["datLoc"] + hdus["CONFIG"].size
    for size in [
        100,
        config_end - 1,
        ends[0] - 1,
        ends[0],
        ends[-1] - 1,
        *random.Random(1).sample(range(len(data)), 20),
    ]:
        (tmp_path / "cut.fits").write_bytes(data[:size])
        if size < config_end:
            with pytest.raises(phasediv.InputError, match="cut.fits"):
                phasediv.Recording(tmp_path / "cut.fits")
            continue
        with phasediv.Recording(tmp_path / "cut.fits") as recording:
            assert len(recording.results) == len(list(recording)) == sum(end <= size for end in ends)
            assert recording.is_cut_short or size + 1 not in ends


def test_a_later_writers_additions_are_skipped_and_its_omissions_are_zero(hdus, tmp_path):
    table = hdus["PAIRS"]
    kept = [column for column in reversed(table.columns) if column.name != "MISFIT"]
    novel = fits.Column("NOVEL", "3D", array=np.ones((len(table.data), 3)))
    columns = [fits.Column(c.name, c.format, bzero=c.bzero, dim=c.dim, array=table.data[c.name]) for c in kept]
    changed = fits.BinTableHDU.from_columns([novel, *columns], name="PAIRS")
    path = rewritten(fits.HDUList([hdus[0], hdus["CONFIG"], fits.ImageHDU(np.ones(5), name="NEWS"), changed]), tmp_path)
    with phasediv.Recording(path) as recording:
        assert table.data["MISFIT"].any() and not recording.results["misfit"].any()
        np.testing.assert_array_equal(recording.results["coefficients_nm"], table.data["COEFFICIENTS_NM"])
        np.testing.assert_array_equal(recording[0][1], table.data["FRAME1"][0])


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("PDVERS", "3", "format 3"),
        ("PDFORMAT", "'other'", "not a recording"),
        ("NMODES", "99", "wrong type, scale or length"),
        ("NMODES", "1e9", "NMODES"),
        ("TTYPE1", "'OTHER'", "lacks the columns SEQUENCE"),
        ("TFORM1", "'9999999999K'", "SEQUENCE"),
        ("TFIELDS", "-1", "TFIELDS"),
        ("WAVELNTH", "6 3 0", "WAVELNTH"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_with_the_cause(tmp_path, key, value, cause):
    data = RECORDING.read_bytes()
    at = data.index(f"{key:8}=".encode())
    (tmp_path / "bad.fits").write_bytes(data[:at] + f"{key:8}= {value:70}".encode() + data[at + 80 :])
    with pytest.raises(phasediv.InputError, match=f"bad.fits: .*{cause}"):
        phasediv.Recording(tmp_path / "bad.fits")


def test_a_table_whose_checksum_fails_is_refused(hdus, tmp_path):
    hdus.writeto(path := tmp_path / "sealed.fits", checksum=True)
    with phasediv.Recording(path) as recording, fits.open(path) as sealed:
        assert len(recording.results) == len(list(recording)) > 0
        at = sealed["PAIRS"].fileinfo()["datLoc"]
    content = bytearray(path.read_bytes())
    content[at + 3] ^= 4
    path.write_bytes(content)
    with pytest.raises(phasediv.InputError, match="checksum of PAIRS fails"), phasediv.Recording(path) as recording:
        recording[0]


def test_other_things_are_told_from_recordings(simulation, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert phasediv.is_recording(RECORDING)
    assert not any(map(phasediv.is_recording, [simulation.path, tmp_path, tmp_path / "pipe", tmp_path / "absent"]))


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        (b"PDFORMAT=   'phasediv recording'", True),
        (b"PDFORMAT= 'phasediv recording  '", True),
        (b"COMMENT PDFORMAT= 'phasediv recording'", False),
    ],
)
def test_the_mark_is_a_card_in_any_layout(card, expected, tmp_path):
    data = RECORDING.read_bytes()
    at = data.index(b"PDFORMAT")
    (tmp_path / "marked.fits").write_bytes(data[:at] + card.ljust(80) + data[at + 80 :])
    assert phasediv.is_recording(tmp_path / "marked.fits") == expected


def test_a_killed_daemons_recording_has_what_it_published(start_daemon, simulation, folder):
    flat = np.linspace(0.999, 1.001, programs.SIZE**2, dtype="f4").reshape(programs.SIZE, -1)
    fits.writeto(folder / "flat.fits", flat)
    config = programs.CONFIG.replace("= 0.0; }", f'= 0.0; flat_file = "{folder}/flat.fits"; }}')
    running = start_daemon("", "--recording-dir", folder, base=config)
    sent = [*simulation.pairs[:2], *simulation.pairs[2:].astype("f4")]  # and so two tables

    def recorded_count():
        return sum(len(phasediv.Recording(path)) for path in folder.glob("rec-*.fits"))

    with phasediv.connect(running.run_dir, timeout_s=PATIENCE_S) as daemon:
        daemon.record_start()
        published = [daemon.measure(*pair) for pair in sent]
        wait_until(lambda: recorded_count() == len(sent), "the pairs to be written")
    running.kill()
    (folder / "flat.fits").unlink()

    (path,) = folder.glob("rec-*.fits")
    with phasediv.Recording(path) as recording, phasediv.Sensor(path) as sensor:
        assert (recording.config_text, recording.run_id) == (running.config.read_text(), published[0].run_id)
        assert recording.results["tag"].tolist() == [result.tag for result in published]
        np.testing.assert_array_equal(recording.files["channels[0].flat_file"].squeeze(), flat)
        np.testing.assert_array_equal(list(recording), sent)
        for pair, row, result in zip(recording, recording.results, published, strict=True):
            np.testing.assert_array_equal(row["coefficients_nm"], result.coefficients_nm)
            np.testing.assert_allclose(sensor.solve(*pair).coefficients_nm, result.coefficients_nm, atol=0.01)


def test_the_stored_messages_and_the_stored_recording_agree():
    result = phasediv.decode(RECORDING.with_name("coefficients-point-1.bin").read_bytes())
    with phasediv.Recording(RECORDING) as recording, phasediv.Sensor(RECORDING, backend=programs.BACKEND) as sensor:
        row = recording.results[1]
        for name in ("sequence", "tag", "valid", "coefficients_nm", "sigma_nm", "strehl", "flux_counts"):
            np.testing.assert_array_equal(row[name], getattr(result, name), name)
        np.testing.assert_array_equal(row["output"], result.output.values)
        assert recording.reference_nm.shape == result.coefficients_nm.shape
        again = sensor.solve(*recording[1])
    assert (np.abs(again.coefficients_nm - result.coefficients_nm) < result.sigma_nm).all()
    assert (again.output.reference, again.output.matrix) == (result.output.reference, result.output.matrix)
