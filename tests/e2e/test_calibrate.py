"""phasediv calibrate detector, geometry and optics: what they print goes into the config, and makes it right."""

import math
import os
import re
import unittest

import fitsfile
from calibration_case import CalibrationCase, star_config
from command_case import CONFIG


def error_nm(result, truth):
    return math.dist(result["coefficients_nm"][2:], truth["coefficients_nm"][2:])


class Menu(CalibrationCase):
    def test_each_command_has_help_with_examples(self):
        for command in ("detector", "geometry", "optics", "response"):
            self.assertIn(command, self.succeeds("calibrate", "--help").stdout)
            self.assertIn(f"  phasediv calibrate {command} -c", self.succeeds("calibrate", command, "--help").stdout)
        self.assert_refused(["calibrate", "darks"], "detector, geometry, optics, response", status=2)


class Detector(CalibrationCase):
    def setUp(self):
        super().setUp()
        self.write("sensor.cfg", star_config(detector="electrons_per_count = 1; read_noise = 1; saturation = 60000;"))
        pixels = range(64 * 64)
        self.dark = [150 + i % 7 for i in pixels]
        self.flat = [1 + 0.1 * math.sin(i * i) for i in pixels]
        for name, values in (("d.fits", self.dark), ("f.fits", self.flat)):
            self.write(name, fitsfile.primary(fitsfile.Image((64, 64), values)))
        maps = 'dark_file = "d.fits"; flat_file = "f.fits";'
        self.write(
            "true.cfg", star_config(second=maps, detector="bias = 153; electrons_per_count = 2; read_noise = 6;")
        )
        self.flaws = ("--hot-pixels", "4", "--cosmic-rays", "2", "--flaw-electrons", "5000")
        for seed, scene in enumerate(("dark", "flat")):
            options = ("--scene", scene, "--pairs", "12", "--noise-seed", str(seed), *self.flaws)
            self.simulate(f"{scene}s.fits", *options, config="true.cfg")

    def test_the_masters_and_figures_make_a_flawed_camera_fit(self):
        truth = self.simulate("pair.fits", *self.flaws, config="true.cfg")[0]
        found = self.calibrate_and_paste("detector", "darks.fits", "--flats", "flats.fits")
        for camera in found["channels"]:
            self.assertEqual(camera["bad_px"], 4)
            self.assertAlmostEqual(camera["bias_counts"]["value"], 153, delta=0.1)
            self.assertAlmostEqual(camera["electrons_per_count"]["value"], 2, delta=0.04)
            self.assertAlmostEqual(camera["read_noise_counts"]["value"], 3, delta=0.06)
        self.assertIn("saturation = 60000;", found["config"])
        flat, bad = (fitsfile.read_primary(self.folder / f"sensor-{name}1.fits")[0].values for name in ("flat", "bad"))
        self.assertLess(max(abs(a - b) for a, b, is_bad in zip(flat, self.flat, bad, strict=True) if not is_bad), 0.02)
        result = self.solve("pair.fits")[0]
        self.assertAlmostEqual(result["misfit"], 1, delta=0.2)
        self.assertLess(error_nm(result, truth), 1.5)
        # The config now names the masters, which makes them inputs.
        self.assert_refused(
            ["calibrate", "detector", "-c", "sensor.cfg", "darks.fits"], "sensor-dark0.fits", "--prefix"
        )

    def test_a_source_in_the_darks_brings_a_warning(self):
        self.simulate("lit.fits", "--pairs", "4", "--electrons", "20000", config="true.cfg")
        for name in ("darks.fits", "lit.fits"):
            findings = " ".join(self.calibrate("detector", name, "--overwrite")["findings"])
            self.assertEqual("light reached it" in findings, name == "lit.fits")

    def test_a_strange_prefix_stays_text_and_is_found_from_the_config(self):
        (self.folder / "configs").mkdir()
        os.rename(self.folder / "sensor.cfg", self.folder / "configs/sensor.cfg")
        for prefix in ('configs/a"b\\c\n# é', os.fsdecode(b"\xff")):
            self.calibrate_and_paste("detector", "darks.fits", "--prefix", prefix, config="configs/sensor.cfg")
            self.assertTrue((self.folder / f"{prefix}-bad1.fits").exists())
            self.assertFalse((self.folder / f"{prefix}-flat1.fits").exists())

    def test_unusable_frames_are_refused_and_leave_no_file(self):
        self.simulate("two.fits", "--scene", "dark", "--pairs", "2", config="true.cfg")
        self.simulate("full.fits", "--scene", "flat", "--pairs", "3", "--electrons", "1e6", config="true.cfg")
        self.write("large.fits", fitsfile.primary(fitsfile.stack([fitsfile.filled(70, 70, 900)] * 6)))
        os.link(self.folder / "darks.fits", self.folder / "x-dark0.fits")
        before = sorted(os.listdir(self.folder))
        for arguments, words in (
            (["two.fits"], "too few darks"),
            (["flats.fits", "--flats", "darks.fits"], "other way round"),
            (["darks.fits", "--flats", "full.fits"], "saturated"),
            (["darks.fits", "--flats", "large.fits"], "70 x 70"),
            (["darks.fits", "--prefix", "x"], "overwrite"),
        ):
            self.assert_refused(["calibrate", "detector", "-c", "sensor.cfg", *arguments], words)
        self.assertEqual(sorted(os.listdir(self.folder)), before)


class Geometry(CalibrationCase):
    def test_the_lines_align_a_scene_and_move_the_cut(self):
        turned = "defocus_waves_pv = 1.0; transpose = true; flip_y = true; scale = 1.015; rotation_deg = -2;"
        self.write("true.cfg", CONFIG.replace("defocus_waves_pv = 1.0;", turned).replace("size = 128", "size = 176"))
        truth = self.simulate("pair.fits", "--shift", "15,-9", config="true.cfg")[0]
        self.assertFalse(self.solve("pair.fits")[0]["valid"])
        found = self.calibrate_and_paste("geometry", "pair.fits")
        self.assertEqual(found["orientation"], {"transpose": True, "flip_x": False, "flip_y": True})
        result = self.solve("pair.fits")[0]
        self.assertAlmostEqual(result["misfit"], 1, delta=0.15)
        self.assertLess(error_nm(result, truth), 8)
        self.assertLess(max(map(abs, self.calibrate("geometry", "pair.fits")["shift_px"])), 0.6)

    def test_aligned_channels_need_no_lines(self):
        self.simulate("pair.fits")
        self.assertEqual(self.calibrate("geometry", "pair.fits")["config"], "")

    def test_faint_frames_neither_remove_a_scale_nor_rule_one_out(self):
        self.write("true.cfg", CONFIG.replace("pv = 1.0;", "pv = 1.0; scale = 1.005;"))
        self.simulate("pair.fits", "--electrons", "2000", config="true.cfg")
        found = self.calibrate("geometry", "pair.fits", config="true.cfg")
        self.assertEqual(found["config"], "")
        self.assertIn("agrees with the config's", found["findings"][-1])
        self.assertIn("too uncertain", self.calibrate("geometry", "pair.fits")["findings"][-1])

    def test_a_symmetric_star_cannot_tell(self):
        self.write("sensor.cfg", star_config())
        self.simulate("pair.fits", "--rms", "0")
        self.assert_inconclusive(["geometry", "pair.fits"], "cannot tell", "too nearly symmetric")

    def test_darks_match_in_no_orientation(self):
        self.simulate("pair.fits", "--scene", "dark")
        self.assert_inconclusive(["geometry", "pair.fits"], "none of the eight")


class Optics(CalibrationCase):
    def test_every_way_to_give_the_sampling_and_the_defocus_is_corrected(self):
        self.write("true.cfg", star_config())
        truth = self.simulate("pair.fits", config="true.cfg")[0]
        for optics, defocus, pixel in (
            ("sampling = 2.625;", "defocus_waves_pv = 0.9;", ""),
            (
                "sampling = 2.38; diameter_m = 1; pixel_arcsec = 0.0546;",
                "zernike_nm = ((4, 100)); defocus_nm_rms = 100;",
                "pixel_arcsec = 0.0546;",
            ),
            ("f_number = 27; pixel_um = 6.5;", "defocus_mm = -3.4;", "pixel_um = 6.5;"),
            ("numerical_aperture = 0.02; pixel_um = 6.6;", "defocus_mm = -3.4;", "pixel_um = 6.6;"),
        ):
            with self.subTest(optics):
                self.write("sensor.cfg", star_config(optics=optics, defocus=defocus))
                found = self.calibrate_and_paste("optics", "pair.fits")
                self.assertAlmostEqual(found["sampling"]["value"] / 2.5, 1, delta=0.005)
                self.assertAlmostEqual(found["defocus_nm_rms"]["value"] / (630 / math.sqrt(12)), 1, delta=0.01)
                self.assertIn(pixel, found["config"])
                self.assertEqual(self.calibrate("optics", "pair.fits")["config"], "")
                result = self.solve("pair.fits")[0]
                self.assertAlmostEqual(result["misfit"], found["misfit"], delta=0.005)
                self.assertLess(error_nm(result, truth), 1.5)

    def test_a_diversity_that_is_no_defocus_is_scaled(self):
        self.write("true.cfg", star_config(defocus="zernike_nm = ((6, 180));"))
        self.simulate("pair.fits", config="true.cfg")
        self.write("sensor.cfg", star_config(defocus="zernike_nm = ((6, 150));"))
        found = self.calibrate_and_paste("optics", "pair.fits")
        self.assertAlmostEqual(found["diversity_nm_rms"]["value"], 180, delta=1.8)
        self.assertEqual(self.calibrate("optics", "pair.fits")["config"], "")

    def test_what_is_held_stays_even_if_it_is_wrong(self):
        self.write("true.cfg", star_config())
        self.simulate("pair.fits", config="true.cfg")
        self.write("sensor.cfg", star_config("sampling = 2.45;", defocus="defocus_waves_pv = 0.9;"))
        for held, fitted, key in (("defocus", "optics", "channels"), ("sampling", "channels", "optics")):
            found = self.calibrate("optics", f"--hold={held}", "pair.fits")
            self.assertIn(f"{fitted} =", found["config"])
            self.assertNotIn(f"{key} =", found["config"])
            self.assertIn(f"The {held} is held, but the frames disagree with it.", found["findings"])

    def test_a_gaussian_beam_is_named_and_changes_no_key(self):
        radii2 = [((x + 0.5) ** 2 + (y + 0.5) ** 2) / 64**2 for y in range(-64, 64) for x in range(-64, 64)]
        beam = [math.exp(-0.5 * r2) * (r2 < 1) for r2 in radii2]
        self.write("beam.fits", fitsfile.primary(fitsfile.Image((128, 128), beam)))
        self.write("true.cfg", star_config('sampling = 2.5; pupil_file = "beam.fits";'))
        self.simulate("pair.fits", config="true.cfg")
        self.write("sensor.cfg", star_config())
        found = self.calibrate("optics", "pair.fits")
        self.assertEqual(found["config"], "")
        self.assertAlmostEqual(found["log_amplitude"][2]["value"], -0.5 / math.sqrt(12), delta=0.01)
        self.assertIn("not lit as the config says", found["findings"][-1])

    def test_a_scene_gives_the_second_channels_scale_and_rotation(self):
        self.write("true.cfg", CONFIG.replace("pv = 1.0;", "pv = 1.0; scale = 1.01; rotation_deg = -0.5;"))
        self.simulate("pair.fits", config="true.cfg")
        found = self.calibrate_and_paste("optics", "pair.fits")
        self.assertAlmostEqual(found["scale"]["value"], 1.01, delta=0.001)
        self.assertAlmostEqual(found["rotation_deg"]["value"], -0.5, delta=0.06)
        self.assertNotIn("scale", self.calibrate("optics", "pair.fits"))

    def test_a_faint_scene_cannot_separate_them(self):
        self.simulate("pair.fits", "--electrons", "30000", "--seed", "6")
        found = self.calibrate("optics", "pair.fits")
        self.assertIn("cannot separate", found["findings"][0])
        self.assertNotIn("sampling", found)
        defocus = found["defocus_nm_rms"]
        self.assertAlmostEqual(defocus["value"], 630 / math.sqrt(12), delta=2 * defocus["sigma"])
        self.assertEqual(found["config"], "")

    def test_a_defocus_from_the_other_side_of_focus_is_named_if_it_fits_as_well(self):
        self.write("sensor.cfg", star_config())
        self.simulate("pair.fits", "--rms", "0", "--zernike", "4=30")
        (warning,) = (text for text in self.calibrate("optics", "pair.fits")["findings"] if "other side" in text)
        self.assertAlmostEqual(float(re.search(r"\d+", warning)[0]), 630 / math.sqrt(12) + 2 * 30, delta=3)
        self.simulate("pair.fits", "--rms", "0", "--zernike", "4=30,6=30")
        self.assertNotIn("other side", " ".join(self.calibrate("optics", "pair.fits")["findings"]))

    def test_a_fainter_scene_gives_no_lines(self):
        self.simulate("pair.fits", "--electrons", "1000", "--seed", "2")
        self.assert_inconclusive(["optics", "pair.fits"], "do not give the defocus")

    def test_a_sampling_under_the_sensors_least_gives_no_lines(self):
        self.write("true.cfg", star_config("sampling = 2.55;", size="72"))
        self.simulate("fine.fits", config="true.cfg")
        fine = fitsfile.read_primary(self.folder / "fine.fits")[0].values
        binned = [
            sum(fine[(row + y) * 72 + column + x] - 100 for y in range(3) for x in range(3)) + 100
            for row in range(0, 144, 3)
            for column in range(0, 72, 3)
        ]
        self.write("pair.fits", fitsfile.primary(fitsfile.Image((2, 24, 24), binned)))
        detector = "bias = 100; electrons_per_count = 2; read_noise = 9;"
        self.write("sensor.cfg", star_config("sampling = 0.92;", size="24", detector=detector))
        self.assert_inconclusive(["optics", "pair.fits"], "at a bound")

    def test_darks_give_no_lines(self):
        self.simulate("pair.fits", "--scene", "dark")
        self.assert_inconclusive(["optics", "pair.fits"], "No pair can be fitted", "no_light")


if __name__ == "__main__":
    unittest.main()
