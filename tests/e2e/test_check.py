"""phasediv check, and the program's own options."""

from command_case import CONFIG, ROOT, CommandCase

COMMANDS = ["solve", "replay", "watch", "check", "simulate"]


class Check(CommandCase):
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
