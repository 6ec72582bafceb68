"""phasediv calibrate detector, geometry and optics: what they print goes into the config, and makes it right."""

import math
import os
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
            findings = " ".join(self.calibrate("detector", name)["findings"])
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
        for optics, defocus in (
            ("sampling = 2.625;", "defocus_waves_pv = 0.9;"),
            (
                "sampling = 2.38; diameter_m = 1; pixel_arcsec = 0.0546;",
                "zernike_nm = ((4, 100)); defocus_nm_rms = 100;",
            ),
            ("f_number = 27; pixel_um = 6.5;", "defocus_mm = -3.4;"),
            ("numerical_aperture = 0.02; pixel_um = 6.6;", "defocus_mm = -3.4;"),
        ):
            with self.subTest(optics):
                self.write("sensor.cfg", star_config(optics=optics, defocus=defocus))
                found = self.calibrate_and_paste("optics", "pair.fits")
                self.assertAlmostEqual(found["sampling"]["value"] / 2.5, 1, delta=0.005)
                self.assertAlmostEqual(found["defocus_nm_rms"]["value"] / (630 / math.sqrt(12)), 1, delta=0.01)
                result = self.solve("pair.fits")[0]
                self.assertAlmostEqual(result["misfit"], found["misfit"], delta=0.005)
                self.assertLess(error_nm(result, truth), 1.5)

    def test_a_faint_scene_cannot_separate_them(self):
        self.simulate("pair.fits", "--electrons", "10000", "--seed", "2")
        found = self.calibrate("optics", "pair.fits")
        self.assertIn("cannot separate", found["findings"][0])
        self.assertNotIn("sampling", found["config"])
        self.assertIn("defocus_waves_pv", found["config"])

    def test_a_fainter_scene_gives_no_lines(self):
        self.simulate("pair.fits", "--electrons", "1000", "--seed", "2")
        self.assert_inconclusive(["optics", "pair.fits"], "do not give the defocus")

    def test_a_fit_at_a_bound_gives_no_lines(self):
        self.write("true.cfg", star_config())
        self.simulate("pair.fits", config="true.cfg")
        self.write("sensor.cfg", star_config(defocus="defocus_waves_pv = 0.45;"))
        self.assert_inconclusive(["optics", "--hold=sampling", "pair.fits"], "at a bound")

    def test_darks_give_no_lines(self):
        self.simulate("pair.fits", "--scene", "dark")
        self.assert_inconclusive(["optics", "pair.fits"], "No pair can be fitted", "no_light")


if __name__ == "__main__":
    unittest.main()
