"""phasediv check, and the program's own options."""

import re

import fitsfile
from command_case import CONFIG, ROOT, CommandCase

COMMANDS = ["solve", "replay", "watch", "check", "simulate"]

MICROSCOPE = """
optics = { wavelength_nm = 532; bandwidth_nm = 30; numerical_aperture = 1.2; pixel_um = 0.08;
           refractive_index = 1.333; };
frame = { size = [64, 80]; };
channels = ( { count = 6; defocus_um = -1.5; step_um = 0.5; },
             { zernike_nm = ((6, 12.5)); origin = [3, 4]; transpose = true; scale = 1.01; dark_file = "dark.fits"; } );
detector = { bias = 330; electrons_per_count = 0.274; read_noise = 6.9; };
estimator = { object = "point"; last_mode = 11; };
pairing = { mode = "alternate"; coadd = 3; };
output = { reference_file = "fringe.fits"; reference_order = "fringe"; };
preview = { rate_hz = 5; flatten = true; };
latency = { budget_us = 250; };
"""


def leaves(value):
    items = value.values() if isinstance(value, dict) else value
    return [leaf for item in items for leaf in leaves(item)] if isinstance(value, dict | list) else [value]


class Check(CommandCase):
    def write_microscope(self, fringe_nm=(7, 0, 0, 30, 0, 0, 0, 0, 50)):
        self.write("dark.fits", fitsfile.primary(fitsfile.filled(200, 100, 330)))
        self.write("fringe.fits", fitsfile.primary(fitsfile.Image((len(fringe_nm),), list(fringe_nm))))
        return self.write("a.cfg", MICROSCOPE)

    def test_a_microscopists_mistakes_are_refused_with_the_line_that_mends_them(self):
        self.write_microscope()
        for right, wrong, remedy in [
            ("refractive_index = 1.333;", "", "optics.refractive_index, such as 1.333"),
            ("pixel_um = 0.08", "pixel_um = 6.5", "over the magnification"),
            ("defocus_um", "start_um", "defocus_um = -3.0; step_um = 1.0;"),
            ("step_um = 0.5", "step_nm = 500", "defocus_um = -3.0; step_um = 1.0;"),
        ]:
            with self.subTest(wrong):
                self.assert_refused(["check", "-c", self.write("b.cfg", MICROSCOPE.replace(right, wrong))], remedy)

    def test_json_has_every_figure_of_the_text(self):
        for config in ("sensor.cfg", self.write_microscope()):
            (found,) = self.json_lines("check", "-c", config, "--json")
            text = self.succeeds("check", "-c", config).stdout
            for words in (leaf for leaf in leaves(found) if isinstance(leaf, str) and len(leaf) > 8):
                text = text.replace(words, "")
            numbers = [leaf for leaf in leaves(found) if type(leaf) in (int, float)]
            for figure in re.findall(r"[-+]?\d+\.?\d*", re.sub(r"(channel|mode) \d+", "", text)):
                places = len(figure.partition(".")[2])
                self.assertTrue(any(abs(n - float(figure)) <= 0.501 * 10**-places for n in numbers), figure)
        self.assertEqual([round(c["defocus_um"], 6) for c in found["channels"]], [-1.5, -1, -0.5, 0, 0.5, 1, 0])
        self.assertEqual(found["channels"][6]["zernike"], [{"mode": 6, "nm_rms": 12.5}])
        self.assertAlmostEqual(found["diversity"]["defocus_um"], 2.5, 6)
        self.assertAlmostEqual(found["reference"]["nm_rms"], (30**2 / 3 + 50**2 / 5) ** 0.5, 4)
        self.assertIn("max_skew_us", found["warnings"][0])
        (listed,) = self.json_lines("check", "--keys", "--json")
        self.assertEqual(len(listed["keys"]), self.succeeds("check", "--keys").stdout.count("\n") - 2)

    def test_a_fringe_reference_without_its_piston_is_refused(self):
        self.assert_refused(["check", "-c", self.write_microscope([0, 0, 30, 0, 0, 0, 0, 50])], "8 values", "piston")

    def test_prints_what_it_derived(self):
        config = CONFIG.replace("sampling = 2.0", "f_number = 20; pixel_um = 6.3")
        done = self.succeeds("check", "-c", self.write("f20.cfg", config))
        self.assertRegex(done.stdout, r"sampling +2\.000 ")
        self.assertRegex(done.stdout, r"pupil +64\.0 pixels across, 32\d\d inside")  # pi 32^2 is 3217
        # One wave is 630 / (2 sqrt 3) nm RMS, and 8 F^2 wavelengths along the axis.
        self.assertRegex(done.stdout, r"diversity .*\+1\.000 waves PV = \+181\.9 nm RMS = \+1\.814 rad .* -2\.01\d mm")
        self.assertRegex(done.stdout, r"backend +(cpu|fused|cufft) \(.+\)")
        self.assertEqual(done.stderr, "")

    def test_warns_of_a_narrow_field_and_refuses_a_narrower_one(self):
        done = self.succeeds("check", "-c", self.write("a.cfg", CONFIG.replace("size = 128", "size = 100")))
        self.assertRegex(done.stderr, r"warning: a\.cfg: .*50\.0 lambda/D")
        self.write("b.cfg", CONFIG.replace("size = 128", "size = 64"))
        self.assert_refused(["check", "-c", "b.cfg"], "b.cfg", "lambda/D")

    def test_an_unknown_backend_is_an_error(self):
        self.assert_refused(["check", "-c", "sensor.cfg", "--backend", "abacus"], "abacus")

    def test_the_reference_page_lists_the_keys_as_they_are(self):
        page = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
        table = self.phasediv("check", "--keys", encoding="utf-8").stdout
        self.assertIn("| `optics.wavelength_nm` | required |", table)
        self.assertTrue(page.endswith("\n\n" + table), "replace the page's last table with `phasediv check --keys`")


class Program(CommandCase):
    def test_every_command_is_listed_and_has_help_with_examples(self):
        overview = self.succeeds("--help").stdout
        for command in COMMANDS:
            with self.subTest(command):
                self.assertRegex(overview, rf"\n  {command}  ")
                self.assertRegex(self.succeeds(command, "--help").stdout, rf"(?s)Examples?:.*phasediv {command}")

    def test_version(self):
        self.assertRegex(self.succeeds("--version").stdout, r"^phasediv \d+\.\d+\.\d+\n$")

    def test_a_usage_error_exits_2(self):
        for arguments, word in [
            ([], "Commands"),
            (["slove"], "solve"),
            (["check"], "-c CFG"),
            (["check", "sensor.cfg"], "-c"),
            (["solve", "a.fits"], "-c CFG"),
            (["solve", "-c", "sensor.cfg"], "no FITS files"),
            (["solve", "-c", "sensor.cfg", "a.fits", "--cubes", "both"], "'channels' or 'pairs'"),
            (["simulate", "-c", "sensor.cfg", "a.fits", "--pairs", "2x"], "whole number"),
            (["simulate", "-c", "sensor.cfg", "a.fits", "--rms", "nan"], "expected a number"),
        ]:
            with self.subTest(arguments):
                self.assert_refused(arguments, word, status=2)

    def test_output_that_cannot_be_written_is_an_error(self):
        with open("/dev/full", "w") as full:
            done = self.phasediv("check", "-c", "sensor.cfg", stdout=full)
        self.assertEqual(done.returncode, 1)
        self.assertIn("standard output", done.stderr)
