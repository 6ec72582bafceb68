"""No command replaces a file unasked, each FITS file has checksums, and none is read whose checksum fails."""

import warnings

import numpy as np
from astropy.io import fits
from command_case import CONFIG
from recording_case import RecordingCase

SENSOR = ("-c", "sensor.cfg")


class Files(RecordingCase):
    def assert_sealed(self, path) -> None:
        with warnings.catch_warnings(), fits.open(self.folder / path) as hdus:
            warnings.simplefilter("error")
            self.assertEqual({(hdu.verify_checksum(), hdu.verify_datasum()) for hdu in hdus}, {(1, 1)}, path)

    def damage(self, path, hdu: int | str = 0, in_header: bool = False) -> None:
        with fits.open(self.folder / path) as hdus:
            place = hdus[hdu].fileinfo()
        content = bytearray((self.folder / path).read_bytes())
        content[place["hdrLoc"] + 79 if in_header else place["datLoc"] + 3] ^= 4
        (self.folder / path).write_bytes(content)

    def test_an_output_replaces_a_file_only_with_overwrite_and_has_checksums(self):
        self.simulate("pairs.fits")
        self.simulate("darks.fits", "--scene=dark", "--pairs=20")
        self.start_daemon()
        for output, command in [
            ("a.fits", ["simulate", *SENSOR, "a.fits"]),
            ("b.fits", ["filter", "census", "pairs.fits", "b.fits"]),
            ("c.fits", ["solve", *SENSOR, "pairs.fits", "--restored", "c.fits"]),
            ("d.fits", ["solve", *SENSOR, "pairs.fits", "--residuals", "d.fits"]),
            ("e.fits", ["solve", *SENSOR, "pairs.fits", "--tile", "96", "--restored", "e.fits"]),
            ("f.fits", ["replay", *SENSOR, *self.place, "pairs.fits", "--restored", "f.fits"]),
            ("g-dark1.fits", ["calibrate", "detector", *SENSOR, "darks.fits", "--prefix", "g"]),
        ]:
            with self.subTest(command):
                self.write(output, "a night's data")
                before = set(self.folder.iterdir())
                self.assert_refused(command, output, "--overwrite")
                self.assertEqual((self.folder / output).read_text(), "a night's data")
                self.assertEqual(set(self.folder.iterdir()), before)
                self.succeeds(*command, "--overwrite")
                self.assert_sealed(output)
        self.assert_refused(["watch", *self.place, "--preview", self.write("h.png", "")], "h.png", "--overwrite")

    def test_one_flipped_bit_is_noticed_in_frames_and_in_a_configs_files(self):
        for in_header in False, True:
            self.simulate("pairs.fits")
            self.damage("pairs.fits", in_header=in_header)
            self.assert_refused(["solve", *SENSOR, "pairs.fits"], "pairs.fits", "checksum fails")
        fits.writeto(self.folder / "reference.fits", np.full(10, 2, np.float32), checksum=True)
        self.write("sensor.cfg", CONFIG + 'output = { reference_file = "reference.fits"; };')
        self.succeeds("check", *SENSOR)
        self.damage("reference.fits")
        self.assert_refused(["check", *SENSOR], "reference.fits", "checksum fails")

    def test_a_recording_has_checksums_and_damage_to_any_part_is_noticed(self):
        self.begin("start = true;")
        self.send_good(3)
        path = self.ctl("record", "stop")["recording"]["file"]
        self.assert_sealed(path)
        for hdu in "CONFIG", "STATE", "PAIRS":
            self.damage(path, hdu)
            self.assert_refused(["solve", "--json", path], "checksum fails")
            self.damage(path, hdu)
        self.assertEqual(len(self.assert_repeated([path])), 3)
