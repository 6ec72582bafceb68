"""phasediv simulate for stars, real cameras and calibration."""

import math
import random
import statistics

import fitsfile
from command_case import CONFIG, SIZE, CommandCase

BIAS = 100
STAR = CONFIG.replace("last_mode = 11;", 'last_mode = 11; object = "point";').replace(
    "bias = 100.0;", "bias = 100.0; electrons_per_count = 2.0;"
)


def second_channel(config: str, keys: str) -> str:
    return config.replace("defocus_waves_pv = 1.0;", f"defocus_waves_pv = 1.0; {keys}")


class Instrument(CommandCase):
    def planes(self, *options: str) -> list[fitsfile.Image]:
        self.truths = self.simulate("a.fits", *options)
        frames, self.keys = fitsfile.read_primary(self.folder / "a.fits")
        return frames.planes()

    def assert_solved(self, *options: str, within_nm: float, first_mode: int = 4) -> None:
        truths = self.simulate("a.fits", *options)
        for truth, result in zip(truths, self.solve("a.fits"), strict=True):
            self.assertTrue(result["valid"], result["flags"])
            error_nm = math.dist(*(line["coefficients_nm"][first_mode - 2 :] for line in (truth, result)))
            self.assertLess(error_nm, within_nm)

    def test_a_point_gets_a_star_with_the_light_that_was_asked_for(self):
        self.write("sensor.cfg", STAR)
        self.assertLess(max(self.planes("--rms=0")[0].values), BIAS + 30000 / 2)
        self.assertEqual(self.keys["OBJECT"].strip("' "), "star")

        options = ("--rms=0", "--no-noise", "--type=float32", "--electrons=1e5", "--sky=6")
        sharp = [counts - BIAS - 3 for counts in self.planes(*options)[0].values]
        self.assertAlmostEqual(sum(sharp) / 5e4, 0.995, delta=0.005)
        self.assertAlmostEqual((max(self.planes(*options, "--halo=0.7")[0].values) - BIAS) / max(sharp), 0.7, 1)
        self.assertEqual([float(self.keys[key]) for key in ("STARFLUX", "SKY", "HALO", "HALO_CUT")], [1e5, 6, 0.7, 8])
        self.assertLess(max(self.planes(*options, "--source-size=4")[0].values), max(sharp) / 5)

    def test_a_stars_jitter_is_its_tip_and_tilt(self):
        planes = self.planes("--scene=star", "--rms=0", "--jitter=20", "--pairs=3")
        for truth, plane in zip(self.truths, planes[::2], strict=True):
            row, column = divmod(plane.values.index(max(plane.values)), SIZE)
            expected = [SIZE / 2 + 4 * 2.0 * nm / 630 for nm in truth["coefficients_nm"][:2]]
            self.assertLess(math.dist((column, row), expected), 0.8)
            self.assertGreater(math.dist((SIZE / 2, SIZE / 2), expected), 2)

    def test_darks_and_flats_show_the_configs_maps_and_the_same_hot_pixels(self):
        shape, count = (SIZE + 6, SIZE + 10), (SIZE + 6) * (SIZE + 10)
        dark = fitsfile.Image(shape, random.Random(1).choices(range(200, 300), k=count))
        flat = fitsfile.Image(shape, random.Random(2).choices((9, 10, 11), k=count))
        self.write("dark.fits", fitsfile.primary(dark))
        self.write("flat.fits", fitsfile.primary(flat))
        keys = 'dark_file = "dark.fits"; flat_file = "flat.fits"; origin = [9, 1];'
        self.write("sensor.cfg", second_channel(CONFIG, keys))
        cut = [(row + 1) * shape[1] + column + 9 for row in range(SIZE) for column in range(SIZE)]

        hot = []
        for level, options in ((0, ["--scene=dark"]), (1000, ["--scene=flat", "--electrons=1000", "--seed=5"])):
            plane = self.planes(*options, "--no-noise", "--hot-pixels=4")[1]
            self.assertEqual(plane.shape, shape)
            hot.append([at for at in cut if plane.values[at] != dark.values[at] + level * flat.values[at] / 10])
        self.assertEqual(len(hot[0]), 4)
        self.assertEqual(hot[0], hot[1])

        self.write("sensor.cfg", second_channel(CONFIG, keys).replace("pv = 0.0;", "pv = 0.0; origin = [50, 0];"))
        self.assert_refused(["simulate", "-c", "sensor.cfg", "a.fits"], "channel 1", "crop")

    def test_rays_and_nans_are_in_each_frame(self):
        for plane in self.planes("--scene=dark", "--nan-pixels=3", "--cosmic-rays=1", "--flaw-electrons=1000"):
            self.assertEqual(sum(map(math.isnan, plane.values)), 3)
            (struck,) = (counts - BIAS for counts in plane.values if counts > 2 * BIAS)
            self.assertAlmostEqual(struck, 1000, delta=520)

    def test_a_poke_keeps_the_wavefront_under_it_and_has_noise_of_its_own(self):
        rest, (rest_truth,) = self.planes("--rms=40", "--electrons=400")[0], self.truths
        again = self.planes("--rms=40", "--electrons=400", "--noise-seed=6")[0]
        change = [a - b for a, b in zip(rest.values, again.values, strict=True)]
        self.assertAlmostEqual(statistics.variance(change) / 2, 400 + 3**2, delta=20)
        (poked,) = self.simulate("a.fits", "--rms=40", "--zernike=6=30", "--noise-seed=6")
        poked["coefficients_nm"][6 - 2] -= 30
        self.assertLess(math.dist(poked["coefficients_nm"], rest_truth["coefficients_nm"]), 1e-5)

    def test_solve_finds_the_modes_of_a_basis(self):
        axis = [(2 * i + 1) / 48 - 1 for i in range(48)]
        bumps = [
            math.exp(-6 * math.dist((x, y), place) ** 2) if math.hypot(x, y) <= 1 else math.nan
            for place in ((0, 0), (0.6, 0), (-0.3, 0.5), (-0.3, -0.5))
            for y in axis
            for x in axis
        ]
        self.write("modes.fits", fitsfile.primary(fitsfile.Image((4, 48, 48), bumps)))
        self.write("sensor.cfg", CONFIG.replace("last_mode = 11;", 'basis_file = "modes.fits";'))
        self.assert_solved("--zernike=4=30,5=-40,7=25", within_nm=5)
        self.assert_refused(["simulate", "-c", "sensor.cfg", "--zernike=8=1", "b.fits"], "mode 8", "last_mode")
        self.assertFalse((self.folder / "b.fits").exists())

    def test_solve_finds_a_star_through_a_band_a_halo_and_flaws(self):
        self.write("sensor.cfg", STAR.replace("sampling = 2.0;", "sampling = 2.5; bandwidth_nm = 100.0;"))
        flaws = ("--hot-pixels=3", "--nan-pixels=3", "--cosmic-rays=2")
        self.assert_solved("--halo=0.8", "--sky=5", "--jitter=2", *flaws, within_nm=8, first_mode=2)

    def test_solve_undoes_a_turned_mirrored_oblong_channel_at_its_origin(self):
        keys = "origin = [41, 7]; transpose = true; flip_y = true; scale = 1.02; rotation_deg = -1.5;"
        self.write("sensor.cfg", second_channel(CONFIG, keys).replace(f"size = {SIZE};", "size = [128, 111];"))
        self.assert_solved(within_nm=8)
        self.assertEqual(self.planes("--object")[0].shape, (128 + 7, 111 + 41))
        self.assertEqual([float(self.keys[key]) for key in ("ORIENT1", "SCALE1", "ROTATE1")], [6, 1.02, -1.5])
