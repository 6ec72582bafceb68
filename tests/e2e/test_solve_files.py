"""phasediv solve on the same frames stored in many ways, and on files that it must refuse."""

import gzip
import os
import shutil
import subprocess
import unittest

from command_case import CONFIG, SIZE, CommandCase
from fitsfile import BLOCK, Image, extension, filled, header, primary, read_primary, stack, table

needs_fpack = unittest.skipUnless(shutil.which("fpack"), "fpack (libcfitsio-bin) is not installed")


def framed(plane: Image, left: int, top: int, side: int) -> Image:
    """The plane set into a larger, dark image."""
    values = [0.0] * side**2
    for y in range(SIZE):
        at = (top + y) * side + left
        values[at : at + SIZE] = plane.values[y * SIZE : (y + 1) * SIZE]
    return Image((side, side), values)


class SameFrames(CommandCase):
    def setUp(self):
        super().setUp()
        self.write("sensor.cfg", CONFIG.replace("bias = 100.0;", "bias = 10; electrons_per_count = 150;"))
        self.simulate("pairs.fits", "--pairs", "2", "--drift", "10", "--type", "uint8")  # fits every BITPIX
        self.planes = read_primary(self.folder / "pairs.fits")[0].planes()
        self.cube = stack(self.planes)
        self.expected = self.answers("pairs.fits")
        self.assertEqual([answer["valid"] for answer in self.expected], [True, True])
        self.assertNotEqual(self.expected[0]["coefficients_nm"], self.expected[1]["coefficients_nm"])

    def answers(self, *arguments: str, **options) -> list[dict]:
        return [{**result, "files": None} for result in self.solve(*arguments, **options)]

    def assert_same(self, files: dict[str, bytes]):
        for name, content in files.items():
            with self.subTest(name):
                self.assertEqual(self.answers("--", self.write(name, content)), self.expected)

    def test_any_bitpix(self):
        self.assert_same({f"{bitpix}.fits": primary(self.cube, bitpix) for bitpix in (8, 16, 32, 64, -32, -64)})
        self.assert_same(
            {
                "unsigned.fits": primary(self.cube, 16, BZERO=32768),
                "scaled.fits": primary(self.cube, 32, BZERO=-7, BSCALE=0.25),
            }
        )

    def test_any_arrangement_of_hdus(self):
        a, b, c, d = (extension(plane) for plane in self.planes)
        thumbnail, blank = filled(16, 16, 1), filled(SIZE, SIZE, 0)
        self.assert_same(
            {
                "extensions.fits": primary() + a + b + c + d,
                "mixed.fits": primary(self.planes[0]) + extension(stack(self.planes[1:]), 16),
                "degenerate.fits": primary(stack(self.planes, 1, 4, 1)),
                "tables.fits": primary(Image((0, 0), [])) + a + table(500) + b + extension() + c + d + table(1),
                "spectrum.fits": primary(Image((3,), [1, 2, 3])) + a + b + c + d,
                "thumbnail.fits": primary(thumbnail) + a + b + c + d,
                "previews.fits": primary() + extension(thumbnail, EXTNAME="Thumbnail").join([a, b, c, d]),
                "masks.fits": primary(self.cube) + extension(blank, EXTNAME="MASK") + extension(blank, EXTNAME="ERR"),
                "truth.fits": primary(self.cube) + extension(self.cube, EXTNAME="TRUTH_OBJECT"),
                "padded.fits": primary(self.cube) + bytes(2 * BLOCK),
            }
        )

    def test_gzip(self):
        plain = primary(self.cube, 16, BZERO=32768)
        packed = gzip.compress(plain)
        joined = gzip.compress(plain[:9000]) + gzip.compress(plain[9000:])
        self.assert_same({"a.fits.gz": packed, "no suffix": packed, "b.Z.fits.gz": packed, "joined.gz": joined})

    @needs_fpack
    def test_tile_compression(self):
        for name, content, options in [
            ("rice", primary(self.cube, 16, BZERO=32768), []),
            ("four-axes", primary(stack(self.planes, 2, 2), 16), []),
            ("lossless-float", primary(self.cube), ["-g", "-q", "0"]),
        ]:
            with self.subTest(name):
                subprocess.run(["fpack", *options, self.write(name, content)], cwd=self.folder, check=True)
                self.assertEqual(self.answers(f"{name}.fz"), self.expected)

    def test_any_file_name(self):
        names = ["a[1].fits", "!b.fits", " c d.fits", "-e.fits", "~f", "g.fits+1", "h.gz", 'i"\\\n%s', "太陽.FIT"]
        self.assert_same(dict.fromkeys(names, primary(self.cube, 8)))
        latin1 = self.write(os.fsdecode(b"caf\xe9 \xc3\xa9.fits"), primary(self.cube, 8))
        self.assertEqual(self.solve(latin1)[0]["files"], ["caf\ufffd é.fits"] * 2)

    def test_a_file_for_each_frame(self):
        names = [self.write(f"{n}.fits", primary(stack([plane]))) for n, plane in enumerate(self.planes)]
        self.assertEqual(self.answers(*names), self.expected)
        self.assertEqual([result["files"] for result in self.solve(*names)], [names[:2], names[2:]])
        done = self.succeeds("solve", "-c", "sensor.cfg", *names[:2])
        self.assertIn("channel 0 is 0.fits, channel 1 is 1.fits", done.stderr)

    def test_two_cubes_need_a_flag(self):
        cameras = [self.write(f"camera{c}.fits", primary(stack(self.planes[c::2]))) for c in (0, 1)]
        halves = [self.write(f"half{n}.fits", primary(stack(self.planes[n : n + 2]))) for n in (0, 2)]
        self.assert_refused(["solve", "-c", "sensor.cfg", *cameras], *cameras, "--cubes=channels", "--cubes=pairs")
        self.assertEqual(self.answers("--cubes=channels", *cameras), self.expected)
        self.assertEqual(self.answers("--cubes=pairs", *halves), self.expected)
        self.assertEqual(len(self.answers("pairs.fits", "pairs.fits")), 4)  # a channel axis leaves no doubt

    def test_a_larger_image_is_cut_at_its_centre_or_origin(self):
        self.assert_same({"large.fits": primary(stack([framed(plane, 6, 6, SIZE + 12) for plane in self.planes]))})
        moved = [framed(plane, *((6, 6), (11, 2))[n % 2], SIZE + 12) for n, plane in enumerate(self.planes)]
        config = (self.folder / "sensor.cfg").read_text().replace("pv = 1.0;", "pv = 1.0; origin = [11, 2];")
        self.write("origin.cfg", config)
        self.assertEqual(self.answers(self.write("b.fits", primary(stack(moved))), config="origin.cfg"), self.expected)
        self.assert_refused(["solve", "-c", "origin.cfg", "pairs.fits"], "pairs.fits", "origin")


class BadFiles(CommandCase):
    def setUp(self):
        super().setUp()
        self.frame = filled(SIZE, SIZE, 500)
        self.good = self.write("good.fits", primary(stack([self.frame] * 2, 1, 2)))

    def test_the_error_names_the_file_and_the_cause_before_any_result(self):
        cube, small = primary(stack([self.frame] * 4)), filled(SIZE - 1, SIZE, 500)
        packed = gzip.compress(cube)
        layout = {"SIMPLE": True, "BITPIX": -32, "NAXIS": 3, "NAXIS1": SIZE, "NAXIS2": SIZE, "NAXIS3": 2}
        cases = [
            (cube[: -2 * BLOCK], "truncated"),
            (cube[:1000], "truncated"),
            (cube + extension(self.frame)[:100], "truncated"),
            (packed[: len(packed) // 2], "truncated"),
            (packed[:-4], "truncated"),
            (packed[:-8] + bytes(4) + packed[-4:], "damaged"),
            (gzip.compress(cube[:-BLOCK]), "truncated"),
            (gzip.compress(b"notes"), "not a FITS file"),
            (primary(stack([self.frame] * 3)), "odd number of frames"),
            (primary(stack([small] * 2)), "smaller than the configured"),
            (primary(self.frame) + extension(small), "smaller than the configured"),
            (primary() + 2 * (extension(self.frame) + extension(small)), "smaller than the configured"),
            (primary() + table(3), "no image"),
            (cube + cube, "second FITS file"),
            (cube + b"x" * BLOCK, "damaged"),
            (header({**layout, "NAXIS1": 10**6, "NAXIS2": 10**6}), "limit"),
            (header({**layout, "NAXIS3": 10**15}), "limit"),
            (header({**layout, "NAXIS3": 10**6}), "truncated"),
            (header({**layout, "BITPIX": 12}), "BITPIX"),
            (b"", "empty"),
            (b"x,y\n1,2\n", "not a FITS file"),
            (b"\x89PNG\r\n\x1a\n", "PNG"),
        ]
        for number, (content, cause) in enumerate(cases):
            with self.subTest(number=number, cause=cause):
                bad = self.write("bad.fits", content)
                self.assert_refused(["solve", "-c", "sensor.cfg", "--json", self.good, bad], "error: bad.fits: ", cause)

    @needs_fpack
    def test_a_damaged_compressed_file(self):
        subprocess.run(["fpack", self.write("a", primary(stack([self.frame] * 2), 16))], cwd=self.folder, check=True)
        packed = (self.folder / "a.fz").read_bytes()
        self.assert_refused(["solve", "-c", "sensor.cfg", self.write("cut.fz", packed[:-BLOCK])], "cut.fz", "truncated")
        for key in (b"ZTILE2  = ", b"ZVAL1   = "):
            with self.subTest(key):
                at = packed.index(key) + len(key)
                self.write("bad.fz", packed[:at] + b"%20d" % 0 + packed[at + 20 :])
                self.assert_refused(["solve", "-c", "sensor.cfg", "bad.fz"], "bad.fz", "damaged")

    def test_paths_that_are_not_files(self):
        self.write("only.fits.gz", gzip.compress((self.folder / self.good).read_bytes()))
        os.mkfifo(self.folder / "fifo")
        for name, cause in [("only.fits", "No such file"), (".", "directory"), ("fifo", "pipe")]:
            with self.subTest(name):
                self.assert_refused(["solve", "-c", "sensor.cfg", name], f"{name}: ", cause)

    def test_each_channel_needs_its_cube(self):
        self.assert_refused(["solve", "-c", "sensor.cfg", "--cubes=channels", self.good], "exactly 2 files")

    def test_cubes_of_unequal_length_cannot_be_channels(self):
        longer = self.write("longer.fits", primary(stack([self.frame] * 4)))
        self.assert_refused(["solve", "-c", "sensor.cfg", "--cubes=channels", self.good, longer], longer, "4", "2")
