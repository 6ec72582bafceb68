"""solve and calibrate with one channel, and with more than two."""

import math
import re

import fitsfile
import numpy as np
from calibration_case import CalibrationCase, star_config
from command_case import CONFIG
from filter_case import as_image

MICROSCOPE = "numerical_aperture = 0.5; pixel_um = 0.252;"


def with_channels(config, channels):
    return re.sub(r"channels = .*", f"channels = {channels};", config)


def star(channels, optics="sampling = 2.5;", size="48"):
    return with_channels(star_config(optics, size), channels)


def error_nm(result, truth):
    return math.dist(result["coefficients_nm"][2:], truth["coefficients_nm"][2:])


class Stacks(CalibrationCase):
    def test_the_planes_of_one_camera_share_masters_from_any_number_of_darks(self):
        self.write("sensor.cfg", star("{ count = 3; defocus_waves_pv = -0.7; step_waves_pv = 0.7; }"))
        darks = np.random.default_rng(1).normal(140, 2, (8, 48, 48))
        found = self.calibrate_and_paste("detector", self.write("darks.fits", fitsfile.primary(as_image(darks))))
        (camera,) = found["channels"]
        self.assertAlmostEqual(camera["bias_counts"]["value"], 140, delta=0.1)
        self.assertRegex(found["config"], r'(?s)count = 3;.*dark_file = "sensor-dark0.fits"')

    def test_each_entry_is_a_camera(self):
        self.write("sensor.cfg", star("( { count = 2; step_waves_pv = 1; }, { defocus_waves_pv = -1; } )"))
        darks = np.random.default_rng(1).normal(0, 2, (6, 3, 48, 48)) + np.reshape([140, 140, 90], (3, 1, 1))
        found = self.calibrate_and_paste("detector", self.write("darks.fits", fitsfile.primary(as_image(darks))))
        np.testing.assert_allclose([c["bias_counts"]["value"] for c in found["channels"]], [140, 90], atol=0.1)
        self.assertIn("sensor-dark2.fits", found["config"])

    def test_optics_corrects_the_step(self):
        self.write("sensor.cfg", star("{ count = 3; defocus_um = -3; step_um = 3; }", MICROSCOPE))
        self.write("true.cfg", star("{ count = 3; defocus_um = -3.6; step_um = 3.6; }", MICROSCOPE))
        (truth,) = self.simulate("a.fits", config="true.cfg")
        found = self.calibrate_and_paste("optics", "a.fits")
        self.assertAlmostEqual(float(re.search(r"step_um = ([\d.]+)", found["config"])[1]), 3.6, delta=0.04)
        self.assertLess(error_nm(self.solve("a.fits")[0], truth), 2)

    def test_one_channel_gives_the_sampling_and_has_no_geometry(self):
        channel = "( { zernike_nm = ((6, 90)); } )"
        self.write("sensor.cfg", star(channel))
        self.simulate("a.fits", "--rms=20", config=self.write("true.cfg", star(channel, "sampling = 2.6;")))
        found = self.calibrate("optics", "a.fits")
        self.assertAlmostEqual(found["sampling"]["value"], 2.6, delta=0.02)
        self.assertNotIn("channels", found["config"])
        self.assertEqual(self.calibrate("geometry", "a.fits")["config"], "")

    def test_geometry_turns_each_channel_to_the_sharpest(self):
        self.write("sensor.cfg", with_channels(CONFIG, "{ count = 3; defocus_waves_pv = -1; step_waves_pv = 1; }"))
        turned = "( { defocus_waves_pv = -1; flip_x = true; }, { }, { defocus_waves_pv = 1; transpose = true; } )"
        (truth,) = self.simulate("a.fits", config=self.write("true.cfg", with_channels(CONFIG, turned)))
        first, reference, last = self.calibrate_and_paste("geometry", "a.fits")["channels"]
        self.assertEqual((first["reference_channel"], reference), (1, {}))
        self.assertEqual(first["orientation"], {"transpose": False, "flip_x": True, "flip_y": False})
        self.assertEqual(last["orientation"], {"transpose": True, "flip_x": False, "flip_y": False})
        (result,) = self.solve("a.fits", "--restored=sharp.fits", "--residuals=left.fits")
        self.assertLess(error_nm(result, truth), 6)
        residuals, _ = fitsfile.read_primary(self.folder / "left.fits")
        self.assertEqual(residuals.shape, (1, 2, 128, 128))

    def test_tiles_follow_each_channel_s_shift(self):
        config = with_channels(CONFIG, "( { }, { defocus_waves_pv = 1; }, { defocus_waves_pv = -1; } )")
        self.write("sensor.cfg", config)
        self.write("wide.cfg", config.replace("size = 128", "size = [160, 128]"))
        (truth,) = self.simulate("a.fits", "--shift=3,0", config="wide.cfg")
        tiles = self.solve("a.fits", "--tile=128", "--restored=mosaic.fits")
        self.assertEqual([(tile["valid"], len(tile["files"])) for tile in tiles], [(True, 3)] * 2)
        for tile in tiles:
            self.assertLess(error_nm(tile, truth), 6)
            np.testing.assert_allclose([r["shift_x_px"] for r in tile["registrations"]], [3, 6], atol=0.3)
