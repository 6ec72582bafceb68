"""What phasediv solve prints and writes."""

import json
import math
import os
import signal
import statistics
import subprocess

from command_case import CONFIG, PHASEDIV, SIZE, TIMEOUT_S, CommandCase
from fitsfile import filled, primary, read_primary, stack

SOLVE = ["solve", "-c", "sensor.cfg"]


class Solve(CommandCase):
    def setUp(self):
        super().setUp()
        self.truths = self.simulate("pairs.fits", "--pairs", "3", "--zernike", "4=40,8=-30", "--drift", "5")
        self.planes = read_primary(self.folder / "pairs.fits")[0].planes()

    def test_json_has_the_wavefront_and_what_goes_with_it(self):
        results = self.solve("pairs.fits")
        self.assertEqual([result["pair"] for result in results], [0, 1, 2])
        for result, truth, plane in zip(results, self.truths, self.planes[::2], strict=True):
            self.assertEqual((result["valid"], result["flags"], result["first_mode"]), (True, [], 2))
            self.assertEqual((result["has_tip_tilt"], result["coefficients_nm"][:2]), (False, [0, 0]))
            self.assertLess(math.dist(result["coefficients_nm"][2:], truth["coefficients_nm"][2:]), 10)
            self.assertTrue(all(0 < sigma < 10 for sigma in result["sigma_nm"][2:]))
            self.assertAlmostEqual(result["misfit"], 1, delta=0.5)
            self.assertAlmostEqual(result["flux_counts"][0] / (sum(plane.values) - 100 * SIZE**2), 1, delta=1e-3)
            self.assertAlmostEqual(result["registration"]["gain"], 1, delta=0.05)
            self.assertEqual((result["wavelength_nm"], result["saturated_px"]), (630, [0, 0]))

    def test_pairs_follow_on_unless_cold(self):
        self.assertEqual([r["lock"] for r in self.solve("pairs.fits")], ["acquired", "tracking", "tracking"])
        self.assertEqual([r["lock"] for r in self.solve("pairs.fits", "--cold")], ["acquired"] * 3)

    def test_the_latency_budget_is_the_daemons_alone(self):
        hurried = self.write("hurried.cfg", CONFIG + "latency = { budget_us = 1; };")
        self.assertEqual(self.solve("pairs.fits", config=hurried), self.solve("pairs.fits"))

    def test_the_table_names_the_modes(self):
        done = self.succeeds(*SOLVE, "pairs.fits")
        first = self.solve("pairs.fits")[0]
        self.assertRegex(done.stdout, rf"Z4 +defocus +{first['coefficients_nm'][2]:.2f} +{first['sigma_nm'][2]:.2f}\n")
        self.assertEqual(done.stdout.count(": valid"), 3)
        self.assertRegex(done.stderr, r"\Aphasediv: the frames agree with the config: .*optics.sampling = .*\n\Z")

    def test_an_invalid_pair_is_a_result(self):
        dark = self.write("dark.fits", primary(stack([filled(SIZE, SIZE, 100)] * 2)))
        [result] = self.solve(dark)
        self.assertFalse(result["valid"] or any(result["coefficients_nm"]))
        self.assertRegex(self.succeeds(*SOLVE, dark).stdout, rf"INVALID.*\n  {result['flags'][0]}: \w+")

    def test_swapped_channels_bring_one_warning(self):
        done = self.succeeds(*SOLVE, self.write("swapped.fits", primary(stack(self.planes[::-1]))))
        self.assertEqual(done.stderr.count("may be swapped"), 1)

    def test_restored_has_a_plane_for_each_pair(self):
        self.write("mixed.fits", primary(stack([*self.planes[:3], filled(SIZE, SIZE, 100)])))
        results = self.solve("mixed.fits", "--restored", "!sharp [1].fits")
        self.assertEqual([result["valid"] for result in results], [True, False])
        image, keys = read_primary(self.folder / "!sharp [1].fits")
        self.assertEqual((image.shape, keys["BITPIX"]), ((2, SIZE, SIZE), "-32"))
        sharp, untouched = image.planes()
        self.assertGreater(statistics.pstdev(sharp.values), statistics.pstdev(self.planes[0].values))
        self.assertAlmostEqual(sum(sharp.values) / results[0]["flux_counts"][0], 1, delta=0.02)
        self.assertLess(
            max(abs(a + 100 - b) for a, b in zip(untouched.values, self.planes[2].values, strict=True)), 0.1
        )

    def snapshot(self) -> dict[str, bytes]:
        return {path.name: path.read_bytes() for path in self.folder.iterdir()}

    def test_a_refused_run_changes_no_file(self):
        os.link(self.folder / "pairs.fits", self.folder / "alias.fits")
        self.write("old.fits", "an earlier result")
        self.write("cut.fits", (self.folder / "pairs.fits").read_bytes()[:50000])
        before = self.snapshot()
        for source, output, cause in [
            ("pairs.fits", "./pairs.fits", "overwrite the input"),
            ("pairs.fits", "alias.fits", "overwrite the input"),
            ("pairs.fits", "sensor.cfg", "overwrite the input"),
            ("pairs.fits", "out.fits.gz", "plain FITS"),
            ("pairs.fits", "absent/out.fits", "No such file"),
            ("pairs.fits", ".", "directory"),
            ("cut.fits", "old.fits", "truncated"),
        ]:
            with self.subTest(output):
                self.assert_refused([*SOLVE, source, "--restored", output], cause)
                self.assertEqual(self.snapshot(), before)

    def test_an_interrupted_run_changes_no_file(self):
        self.write("old.fits", "an earlier result")
        before = self.snapshot()
        # More lines than a pipe holds, so that the run cannot end before the signal comes.
        command = [PHASEDIV, *SOLVE, "--json", "--restored", "old.fits", "--overwrite", *["pairs.fits"] * 300]
        for ending in (signal.SIGINT, signal.SIGPIPE):
            with (
                self.subTest(ending),
                subprocess.Popen(
                    command,
                    cwd=self.folder,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
                ) as process,
            ):
                self.assertTrue(json.loads(process.stdout.readline())["valid"])
                if ending == signal.SIGINT:
                    process.send_signal(ending)
                    process.stdout.read()
                process.stdout.close()
                self.assertEqual(process.wait(TIMEOUT_S), -ending)
                self.assertEqual(self.snapshot(), before)
