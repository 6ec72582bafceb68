"""Each channel's origin, orientation, scale, rotation and calibration holds over the whole of a tiled field."""

import itertools
import math
import random

from command_case import SIZE
from fitsfile import Image, filled, primary, read_primary
from tiles_case import BIAS, TilesCase, at, config, difference, drawn, rms

WIDTH, HEIGHT = 200, 150


def as_camera(image: Image, transpose: bool, flip_x: bool, flip_y: bool) -> Image:
    """The frame that those keys turn into the image."""
    height, width = image.shape

    def flipped(x, y):
        return at(image, width - 1 - x if flip_x else x, height - 1 - y if flip_y else y)

    return drawn(height, width, lambda x, y: flipped(y, x)) if transpose else drawn(width, height, flipped)


def moved(image: Image, dx: int, dy: int, width: int, height: int) -> Image:
    return drawn(width, height, lambda x, y: at(image, x + dx, y + dy))


def orientation_keys(*flags: bool) -> str:
    return "".join(
        f"{key} = true; " for key, flag in zip(("transpose", "flip_x", "flip_y"), flags, strict=True) if flag
    )


class Cameras(TilesCase):
    def files(self, frames: list[Image]) -> list[str]:
        return [self.write(f"camera{c}.fits", primary(frame)) for c, frame in enumerate(frames)]

    def test_every_orientation_gives_the_same_mosaic(self):
        frames, _ = self.render(config([WIDTH, HEIGHT]))
        _, expected = self.tiles("field.fits")
        orientations = list(itertools.product((False, True), repeat=3))
        for both in zip(orientations, orientations[3:] + orientations[:3], strict=True):
            with self.subTest(both):
                turned = self.write("turned.cfg", config([140, SIZE], *(orientation_keys(*flags) for flags in both)))
                files = self.files([as_camera(frame, *flags) for frame, flags in zip(frames, both, strict=True)])
                self.assertTrue(self.tiles(*files, config=turned)[1] == expected)

    def test_origins_place_two_channels_on_one_camera(self):
        frames, _ = self.render(config([WIDTH, HEIGHT]))
        _, expected = self.tiles("field.fits")
        halves = [frames[0], as_camera(frames[1], False, True, False)]
        camera = drawn(2 * WIDTH, HEIGHT, lambda x, y: at(halves[x // WIDTH], x % WIDTH, y))
        self.write(
            "split.cfg", config(SIZE, "origin = [30, 7];", f"origin = [{2 * WIDTH - SIZE - 30}, 7]; flip_x = true;")
        )
        self.assertTrue(self.tiles(*self.files([camera, camera]), config="split.cfg")[1] == expected)

    def test_origins_register_two_cameras(self):
        frames, _ = self.render(config([WIDTH, HEIGHT]))
        _, expected = self.tiles("field.fits")
        first = drawn(WIDTH + 5, HEIGHT + 60, lambda x, y: at(frames[0], x % WIDTH, (y - 60) % HEIGHT))
        second = drawn(WIDTH + 70, HEIGHT + 3, lambda x, y: at(frames[1], (x - 70) % WIDTH, y % HEIGHT))
        self.write("apart.cfg", config(SIZE, "origin = [30, 67];", "origin = [100, 7];"))
        self.assertTrue(self.tiles(*self.files([first, second]), config="apart.cfg")[1] == expected)

    def test_scale_and_rotation_hold_far_from_the_centre(self):
        plain, truth = self.render(config([320, 200]))
        warps = "scale = 0.985; rotation_deg = -1.0;", "scale = 1.02; rotation_deg = 1.5;"
        for keys in ("", warps[1]), warps:
            with self.subTest(keys):
                self.render(config([320, 200], *keys))
                results, mosaic = self.tiles("field.fits", config=self.write("warped.cfg", config(SIZE, *keys)))
                self.assert_recovered(results, truth)
                for result in results:
                    self.assertLess(math.hypot(*(result["registration"][f"shift_{a}_px"] for a in "xy")), 0.15)
                # The field is trimmed to what channel 0 has, so its place in the whole is sought.
                whole, (height, width) = self.untiled(), mosaic.shape
                _, dx, dy = min(
                    (rms(at(mosaic, x, 90) - at(whole, x + dx, 90 + dy) for x in range(50, 250)), dx, dy)
                    for dx in range(321 - width)
                    for dy in range(201 - height)
                )
                whole, focused = (moved(image, dx, dy, width, height) for image in (whole, plain[0]))
                self.assert_seamless(mosaic, whole, focused, range(24, width - 24), range(24, height - 24))

    def flawed(self, frames: list[Image], chance: random.Random) -> tuple[list[Image], list[str]]:
        """The frames as cameras with a dark, a flat and dead pixels give them, and each camera's keys."""
        cameras, keys = [], []
        for c, frame in enumerate(frames):
            dark = [chance.uniform(0, 3000) for _ in frame.values]
            flat = [chance.choice((0.7, 1, 1, 1.3)) for _ in frame.values]
            bad = [chance.random() < 0.002 for _ in frame.values]
            pixels = zip(frame.values, dark, flat, bad, strict=True)
            cameras.append(Image(frame.shape, [0 if b else (v - BIAS) * f + d for v, d, f, b in pixels]))
            images = {"dark": dark, "flat": [500 * f for f in flat], "bad_pixel": bad}
            names = {key: self.write(f"{key}{c}.fits", primary(Image(frame.shape, v))) for key, v in images.items()}
            keys.append("".join(f'{key}_file = "{name}"; ' for key, name in names.items()))
        return cameras, keys

    def test_darks_flats_and_bad_pixels(self):
        frames, truth = self.render(config([WIDTH, HEIGHT]))
        _, expected = self.tiles("field.fits")
        cameras, keys = self.flawed([frames[0], as_camera(frames[1], True, True, False)], random.Random(2))
        self.write("flawed.cfg", config(SIZE, keys[0], keys[1] + orientation_keys(True, True, False)))
        results, mosaic = self.tiles(*self.files(cameras), config="flawed.cfg")
        self.assert_recovered(results, truth)
        self.assertTrue(all(10 < count < 60 for result in results for count in result["bad_px"]))
        area = range(WIDTH), range(HEIGHT)
        self.assertLess(difference(mosaic, expected, *area), 0.1 * difference(expected, frames[0], *area, BIAS))

    def test_saturation_is_seen_through_a_flat(self):
        frames, _ = self.render(config([256, SIZE]))
        cameras, keys = self.flawed(frames, random.Random(3))
        cameras[0] = drawn(256, SIZE, lambda x, y: 60000 if 20 <= x < 30 and 60 <= y < 70 else at(cameras[0], x, y))
        for level in "", "saturation = 60000.0;":
            with self.subTest(level):
                self.write("flawed.cfg", config(SIZE, *keys).replace("bias", level + "bias"))
                results, _ = self.tiles(*self.files(cameras), config="flawed.cfg")
                self.assertEqual([result["flags"] for result in results], [["saturated"], [], []])
                self.assertAlmostEqual(results[0]["saturated_px"][0], 100, delta=2)

    def test_a_dark_of_the_cut_alone_limits_the_field(self):
        frames, _ = self.render(config([WIDTH, HEIGHT]))
        self.write("dark.fits", primary(filled(SIZE, 160, BIAS)))
        self.write("cut.cfg", config([160, SIZE], 'origin = [9, 4]; dark_file = "dark.fits";', "origin = [9, 4];"))
        files = self.files([frames[0], filled(HEIGHT, WIDTH, BIAS)])
        done = self.succeeds(
            "solve", "-c", "cut.cfg", "--overwrite", *files, "--tile", str(SIZE), "--restored", "mosaic.fits"
        )
        self.assertIn("covers only 160 x 128 px", done.stderr)
        expected = moved(frames[0], 9, 4, 160, SIZE)
        mosaic, _ = read_primary(self.folder / "mosaic.fits")
        self.assertEqual(mosaic.shape, expected.shape)
        self.assertLess(difference(mosaic, expected, range(160), range(SIZE), BIAS), 0.01)
