"""What phasediv solve --tile finds in a field, and the mosaic that it makes."""

import json
import math
import random

from command_case import CONFIG, SIZE
from fitsfile import filled, primary, read_primary, stack
from tiles_case import BIAS, TilesCase, at, config, difference, drawn

TILED = ["solve", "-c", "sensor.cfg", "--overwrite", "--tile"]
RIM = SIZE // 8  # of the field, where no tile has the light from outside


def where(results: list[dict], min_x: float, max_x: float) -> list[dict]:
    return [result for result in results if min_x <= result["tile"]["x_px"] <= max_x]


class Fields(TilesCase):
    def test_the_mosaic_has_no_seams(self):
        frames, truth = self.render(config([301, 219]))
        results, mosaic = self.tiles("field.fits")
        self.assertEqual((mosaic.shape, len(results)), ((219, 301), 4 * 3))
        self.assert_recovered(results, truth)
        self.assert_seamless(mosaic, self.untiled(), frames[0], range(RIM, 301 - RIM), range(RIM, 219 - RIM))

    def test_tiles_report_no_image_motion(self):
        self.render(config([134, 128]))
        self.write("sensor.cfg", CONFIG + "motion = { track = true; };\noutput = { motion = true; };\n")
        done = self.succeeds(*TILED, "128", "--json", "field.fits")
        self.assertIn("no image motion", done.stderr)
        results = [json.loads(line) for line in done.stdout.splitlines()]
        self.assertEqual([(r["valid"], r.get("motion"), r.get("output")) for r in results], [(True, None, None)] * 2)

    def test_a_shift_between_the_channels_is_followed(self):
        frames, truth = self.render(config(256), "--shift", "26,-17")
        results, mosaic = self.tiles("field.fits")
        self.assert_recovered(results, truth)
        for result in results:
            found = result["registration"]
            self.assertLess(math.dist((found["shift_x_px"], found["shift_y_px"]), (26, -17)), 0.2)
        self.assert_seamless(mosaic, self.untiled(), frames[0], range(RIM, 230 - RIM), range(17 + RIM, 256 - RIM))

    def test_each_region_has_its_own_wavefront(self):
        left, left_truth = self.render(config([384, 160]))
        left_whole = self.untiled()
        right, right_truth = self.render(config([384, 160]), wavefront="4=-30,5=50,11=25")
        frames = [drawn(384, 160, lambda x, y, c=c: at((left if x < 192 else right)[c], x, y)) for c in (0, 1)]
        results, mosaic = self.tiles(self.save(frames))
        self.assert_recovered(where(results, 0, 128), left_truth)
        self.assert_recovered(where(results, 255, 384), right_truth)
        rows = range(RIM, 160 - RIM)
        self.assert_seamless(mosaic, left_whole, frames[0], range(24, 144), rows)
        self.assert_seamless(mosaic, self.untiled(), frames[0], range(240, 360), rows)

    def test_a_blank_region_is_flagged_and_left_unsharpened(self):
        lit, truth = self.render(config([384, SIZE]))
        noise = random.Random(1)
        frames = [
            drawn(384, SIZE, lambda x, y, f=f: noise.gauss(BIAS, 3) if 128 <= x < 256 else at(f, x, y)) for f in lit
        ]
        results, mosaic = self.tiles(self.save(frames))
        [blank] = where(results, 191, 192)
        self.assertEqual((blank["valid"], blank["flags"]), (False, ["no_light"]))
        self.assertLess(difference(mosaic, frames[0], range(176, 208), range(SIZE), BIAS), 0.01)
        self.assert_recovered([results[0], results[-1]], truth)
        self.assertRegex(self.succeeds(*TILED, str(SIZE), "frames.fits").stdout, r"191.5 +63.5 +INVALID no_light\n")

    def test_a_field_with_no_valid_tile_is_channel_0_at_any_size(self):
        ramp = drawn(1100, 131, lambda x, y: 200 + x + 3 * y)
        results, mosaic = self.tiles(self.save([ramp, filled(131, 1100, BIAS)]))
        self.assertFalse(any(result["valid"] for result in results))
        self.assertLess(max(abs(a + BIAS - b) for a, b in zip(mosaic.values, ramp.values, strict=True)), 0.01)

    def test_one_tile_is_the_plain_solution_with_an_unsharpened_rim(self):
        frames, _ = self.render(CONFIG)
        [plain] = self.solve("field.fits")
        [tiled], mosaic = self.tiles("field.fits")
        self.assertEqual(tiled.pop("tile"), {"column": 0, "row": 0, "x_px": 63.5, "y_px": 63.5, "size_px": SIZE})
        self.assertEqual(tiled, plain)
        inner, everywhere = range(RIM, SIZE - RIM), range(SIZE)
        self.assertEqual(difference(mosaic, self.untiled(), inner, inner), 0)
        for rim in range(3), range(SIZE - 3, SIZE):
            self.assertLess(difference(mosaic, frames[0], rim, everywhere, BIAS), 0.01)
            self.assertLess(difference(mosaic, frames[0], everywhere, rim, BIAS), 0.01)

    def test_without_tiles_an_oblong_frame_is_restored_whole(self):
        frames, _ = self.render(config([192, SIZE]), "--object")
        self.solve("field.fits", "--restored", "plain.fits", config="field.cfg")
        image, _ = read_primary(self.folder / "plain.fits")
        self.assertEqual(image.shape, (1, SIZE, 192))
        scene, area = self.true_object(), (range(24, 168), range(RIM, SIZE - RIM))
        self.assertLess(difference(scene, image, *area), 0.5 * difference(scene, frames[0], *area, BIAS))

    def test_neighbours_spare_a_strong_wavefront_its_search(self):
        _, truth = self.render(config([256, SIZE]), wavefront="4=60,5=70,8=-70")
        following, cold = (self.tiles("field.fits", *options)[0] for options in ([], ["--cold"]))
        self.assert_recovered(following + cold, truth)
        self.assertLess(2 * sum(r["iterations"] for r in following), sum(r["iterations"] for r in cold))

    def test_the_three_tables_agree_over_several_pairs(self):
        self.render(config([180, SIZE]), "--pairs", "2", "--drift", "20")
        results, mosaic = self.tiles("field.fits")
        self.assertEqual(mosaic.shape, (2, SIZE, 180))
        self.assertNotEqual(*mosaic.planes())
        self.assertEqual(
            [(r["pair"], r["tile"]["x_px"]) for r in results], [(p, x) for p in (0, 1) for x in (63.5, 115.5)]
        )
        printed = self.succeeds(*TILED, str(SIZE), "field.fits").stdout
        for result, row in zip(results, self.table(), strict=True):
            tile, modes = result["tile"], result["coefficients_nm"]
            stored = [
                row[name][0] for name in ("PAIR", "COLUMN", "ROW", "X_PX", "Y_PX", "VALID", "FLAGS", "ITERATIONS")
            ]
            self.assertEqual(
                stored, [result["pair"], tile["column"], 0, tile["x_px"], 63.5, 1, 0, result["iterations"]]
            )
            self.assertLess(math.dist(row["COEFFICIENTS_NM"] + row["SIGMA_NM"], modes + result["sigma_nm"]), 1e-4)
            self.assertRegex(printed, rf"{tile['x_px']} +63.5 .* " + " +".join(f"{nm:.1f}" for nm in modes[2:]) + "\n")
        iterations = sum(result["iterations"] for result in results[:2])
        done = self.succeeds(*TILED, str(SIZE), "field.fits", "--json", "--restored", "mosaic.fits")
        self.assertRegex(done.stderr, rf"pair 0: 2 of 2 tiles valid, {iterations} iterations, solving \S+ s, restoring")

    def test_a_narrow_tile_and_swapped_channels_bring_warnings(self):
        frames, _ = self.render(CONFIG)
        self.assertIn("--tile 100 is only 50.0 lambda/D", self.succeeds(*TILED, "100", "field.fits").stderr)
        self.assertEqual(self.succeeds(*TILED, "124", self.save(frames[::-1])).stderr.count("may be swapped"), 1)

    def test_bad_input_is_refused_and_changes_no_file(self):
        self.write("dark.fits", primary(stack([filled(140, 200, BIAS)] * 2)))
        self.write("other.fits", primary(stack([filled(141, 200, BIAS)] * 2)))
        self.write(
            "star.cfg",
            CONFIG.replace("last_mode", 'object = "point"; last_mode').replace(
                "bias", "electrons_per_count = 1.0; bias"
            ),
        )
        self.write("old.fits", "an earlier result")
        names = sorted(self.folder.iterdir())
        for options, words, status in [
            (["60"], ["--tile 60", "80 px"], 1),
            (["1"], ["--tile 1"], 1),
            (["141"], ["--tile 141", "200 x 140"], 1),
            (["128", "-c", "star.cfg"], ["--tile", "point"], 1),
            (["128", "--restored", "dark.fits"], ["overwrite the input"], 1),
            *(([text], ["--tile", "1024"], 2) for text in ("0", "-128", "1025", "128px", "")),
        ]:
            with self.subTest(options):
                command = ["solve", "-c", "sensor.cfg", "dark.fits", "--restored", "old.fits", "--tile", *options]
                command.append("--overwrite")
                self.assert_refused(command, *words, status=status)
        done = self.phasediv(*TILED, "128", "--cubes=pairs", "dark.fits", "other.fits", "--restored", "old.fits")
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stderr, "other.fits: pair 1: .* 200 x 141 px, but 200 x 140")
        self.assertEqual(sorted(self.folder.iterdir()), names)
        self.assertEqual((self.folder / "old.fits").read_text(), "an earlier result")
