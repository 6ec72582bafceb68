"""TIFFs as ImageJ, tifffile and Pillow save them, and --planes."""

import json
import os
import unittest
from array import array
from pathlib import Path

import fitsfile
import numpy as np
import tifffile
from command_case import BACKEND, ROOT, CommandCase
from filter_case import FilterCase, as_image
from PIL import Image
from tiff import imagej

REAL_STACK = Path(os.environ.get("PHASEDIV_SHARED", ROOT.parent / "shared")) / "cases/real-stack"

STAR = f"""\
optics = {{ wavelength_nm = 630.0; sampling = 2.0; }};
frame = {{ size = 32; }};
channels = ( {{ defocus_waves_pv = 0.0; }}, {{ defocus_waves_pv = 0.6; }} );
detector = {{ bias = 100.0; electrons_per_count = 1; read_noise = 3.0; }};
estimator = {{ object = "point"; last_mode = 8; }};
compute = {{ backend = "{BACKEND}"; }};
"""


def from_imagej(stack, *lines, **options):
    planes = stack.reshape(-1, *stack.shape[-2:])
    return imagej([array(stack.dtype.char, plane.tobytes()) for plane in planes], stack.shape[-1], *lines, **options)


def ramp(dtype, shape=(5, 21, 37)):
    """Values that use every byte of their type, and its sign."""
    if np.dtype(dtype).kind == "f":
        return np.random.default_rng(1).uniform(-1e4, 1e4, shape).astype(dtype)
    limits = np.iinfo(dtype)
    return np.random.default_rng(1).integers(limits.min, limits.max, shape, dtype, endpoint=True)


class Pixels(FilterCase):
    def assert_holds(self, content, expected):
        """Inverting from -1 to 1 negates each value."""
        name = self.write("in.tif", content) if isinstance(content, bytes) else content
        negated, _ = self.filter_file("invert", name, "out.fits", "--black=-1", "--white=1")
        np.testing.assert_allclose(-negated, expected.astype(float), rtol=2e-7, atol=2e-7)

    def saved(self, pixels, **options):
        tifffile.imwrite(self.folder / "in.tif", pixels, **{"photometric": "minisblack", **options})
        return "in.tif"

    def test_every_type_in_both_byte_orders(self):
        for dtype in ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"):
            for order in "<>":
                with self.subTest(dtype=dtype, order=order):
                    self.assert_holds(self.saved(ramp(dtype), byteorder=order), ramp(dtype))

    def test_every_layout(self):
        for options in (
            {"rowsperstrip": 4},
            {"tile": (16, 16)},
            {"tile": (64, 64), "compression": "zlib", "byteorder": ">"},
            {"compression": "zlib", "predictor": True, "rowsperstrip": 8},
            {"bigtiff": True, "byteorder": ">"},
            {"ome": True, "metadata": {"axes": "ZYX"}},
            {"imagej": True},
            {"imagej": True, "truncate": True, "byteorder": "<"},
        ):
            with self.subTest(options):
                self.assert_holds(self.saved(ramp("u2"), **options), ramp("u2"))
        for compression in ("tiff_lzw", "packbits"):
            with self.subTest(compression):
                first, *others = map(Image.fromarray, ramp("f4"))
                first.save(self.folder / "in.tif", save_all=True, append_images=others, compression=compression)
                self.assert_holds("in.tif", ramp("f4"))

    def test_as_imagej_saves(self):
        for dtype in ("u1", "u2", "f4"):
            for options in ({}, {"order": "<"}, {"one_directory": True}, {"photometric": 0}):
                with self.subTest(dtype=dtype, **options):
                    self.assert_holds(from_imagej(ramp(dtype), "slices=5", "loop=false", **options), ramp(dtype))
        self.assert_holds(from_imagej(ramp("u1"), "slices=5", photometric=3), ramp("u1"))
        signed = from_imagej(ramp("u2"), "slices=5", "cf=0", "c0=-32768.0", "c1=1.0", "vunit=Gray Value")
        self.assert_holds(signed, ramp("u2") - 32768.0)
        hyperstack = ramp("u2", (4, 3, 2, 8, 9))
        self.assert_holds(from_imagej(hyperstack, "channels=2", "slices=3", "frames=4", "hyperstack=true"), hyperstack)

    def test_a_stack_of_over_4_gb(self):
        """The file is sparse, and only its last two planes are solved."""
        self.write("sensor.cfg", STAR)
        self.simulate("pair.fits", "--type", "uint16")
        pair, _ = fitsfile.read_primary(self.folder / "pair.fits")
        frames = np.pad(np.reshape(pair.values, (2, 32, 32)), ((0, 0), (240, 240), (240, 240))).astype("u2")
        count = 8200
        head = from_imagej(frames, "slices=8200", "pad=xyz", one_directory=True)
        head = head.replace(b"images=2\n", b"images=8200\n").replace(b"pad=xyz", b"pad=")
        with open(self.folder / "long.tif", "wb") as file:
            file.write(head[: -frames.nbytes])
            file.seek((count - 2) * frames[0].nbytes, os.SEEK_CUR)
            file.write(head[-frames.nbytes :])
            self.assertGreater(file.tell(), 2**32)
        (found,) = self.solve("long.tif", "--planes", "8199-8200")
        self.assertEqual(found["coefficients_nm"], self.solve("pair.fits")[0]["coefficients_nm"])

    def test_a_marked_thumbnail_is_left_out(self):
        with tifffile.TiffWriter(self.folder / "in.tif") as file:
            for plane in ramp("u2"):
                file.write(plane, metadata=None)
                file.write(np.zeros((4, 4, 3), "u1"), subfiletype=1, photometric="rgb", metadata=None)
        self.assert_holds("in.tif", ramp("u2"))

    def test_a_page_split_off_a_stack_is_one_plane(self):
        plane = ramp("u1")[0]
        Image.fromarray(plane).save(
            self.folder / "in.tif", description="ImageJ=1.54p\nimages=6\nchannels=2\nslices=3\n", compression="tiff_lzw"
        )
        self.assert_holds("in.tif", plane)

    def test_what_is_not_counts_is_refused_with_a_remedy(self):
        def refused(name, *words):
            self.assert_refused(["filter", "invert", name, "out.fits"], f"{name}: ", *words)

        whole = from_imagej(ramp("u2"), "slices=5")
        refused(self.saved(ramp("u1", (8, 8, 3)), photometric="rgb"), "colour", "Split Channels")
        refused(self.saved(ramp("u2", (3, 8, 8)), photometric="rgb", planarconfig="separate"), '"minisblack"')
        refused(self.saved(ramp("u1"), photometric="palette", colormap=ramp("u2", (3, 256))), "palette", "grey")
        refused(self.write("a.tif", from_imagej(ramp("u1"), "8bitcolor=true", photometric=3)), "palette")
        refused(self.saved(ramp("f2")), "16-bit floats")
        refused(self.saved(ramp("u1") > 9), "1-bit integers")
        refused(self.write("a.tif", whole[:-100]), "truncated")
        refused(self.write("a.tif", whole[:3000]), "truncated")
        refused(self.write("a.tif", whole[:6]), "truncated")
        refused(self.write("a.tif", from_imagej(ramp("u2"), one_directory=True)[:-1]), "counts 5 planes", "holds 4")
        refused(self.write("a.tif", from_imagej(ramp("u2"), "channels=2", "slices=3")), "order is unknown")
        refused(self.write("a.tif", from_imagej(ramp("u2"), "slices=five")), "description")
        with tifffile.TiffWriter(self.folder / "a.tif") as file:
            file.write(ramp("u2", (8, 8)))
            file.write(ramp("u2", (9, 8)))
        refused("a.tif", "page 2 has 8 x 9", "different files")


class Planes(CommandCase):
    def setUp(self):
        super().setUp()
        self.write("sensor.cfg", STAR)
        self.simulate("pairs.fits", "--pairs", "2", "--drift", "20", "--type", "uint16")
        image, _ = fitsfile.read_primary(self.folder / "pairs.fits")
        self.pairs = np.reshape(image.values, (2, 2, 32, 32)).astype("u2")
        self.expected = self.found("pairs.fits")
        self.assertNotEqual(*self.expected)
        self.stacks = np.full((2, 5, 32, 32), 100, "u2")  # the pairs are planes 4 and 2 of each
        self.stacks[:, [3, 1]] = self.pairs

    def found(self, *arguments, **options):
        results = self.solve("--cold", *arguments, **options)
        self.assertTrue(all(result["valid"] for result in results))
        return [result["coefficients_nm"] for result in results]

    def test_planes_are_picked_from_each_stack(self):
        planes = [as_image(plane) for plane in self.stacks[0]]
        self.write("hyper.tif", from_imagej(self.stacks, "slices=5", "frames=2", "hyperstack=true"))
        self.write("axes.fits", fitsfile.primary(as_image(self.stacks)))
        self.write("hdus.fits", fitsfile.primary() + b"".join(map(fitsfile.extension, planes)))
        self.write("cubes.fits", fitsfile.primary() + b"".join(fitsfile.extension(as_image(s)) for s in self.stacks))
        apart = [self.write(f"{i}.tif", from_imagej(stack)) for i, stack in enumerate(self.stacks)]
        singles = [self.write(f"z{i}.tif", from_imagej(plane)) for i, plane in enumerate(self.stacks[0])]
        for files in (["hyper.tif"], ["axes.fits"], ["cubes.fits"], ["--cubes=pairs", *apart]):
            with self.subTest(files):
                self.assertEqual(self.found(*files, "--planes", "4,2"), self.expected)
        for files in (["hdus.fits"], apart[:1], singles):
            with self.subTest(files):
                self.assertEqual(self.found(*files, "--planes", "4-1-2"), self.expected[:1])

    def test_a_hyperstack_s_channels_are_the_config_s_unless_that_is_ambiguous(self):
        self.write("cameras.tif", from_imagej(self.pairs, "channels=2", "frames=2"))
        self.assertEqual(self.found("cameras.tif"), self.expected)
        self.write("slices.tif", from_imagej(self.pairs[[0, 1, 0]], "channels=2", "slices=3"))
        self.assertEqual(self.found("slices.tif")[:2], self.expected)
        self.write("colours.tif", from_imagej(self.pairs.swapaxes(0, 1), "channels=2", "slices=2"))
        self.assert_refused(["solve", "-c", "sensor.cfg", "colours.tif"], "2 channels and 2 slices", "--planes 1-4-2")
        self.assertEqual(self.found("colours.tif", "--planes", "1-4-2"), self.expected[:1])

    def test_planes_that_do_not_fit_are_refused(self):
        solve = ["solve", "-c", "sensor.cfg", self.write("a.tif", from_imagej(self.stacks, "slices=5", "frames=2"))]
        self.assert_refused(solve, "stacks of 5 planes", "2 channels", "--planes")
        self.assert_refused([*solve, "--planes", "1-3"], "picks 3", "2 channels")
        self.assert_refused([*solve, "--planes", "5,6"], "plane 6", "1 to 5")
        for text in ("0,1", "1:3", "", "1,", "1-", "1-4-0", "2.5", "99999999999999999999"):
            self.assert_refused([*solve, f"--planes={text}"], "count them from 1", status=2)

    def test_an_output_that_is_named_as_a_tiff_is_refused(self):
        solve = ["solve", "-c", "sensor.cfg", self.write("a.tif", from_imagej(self.pairs[0], "slices=2"))]
        self.assert_refused([*solve, "--restored", "sharp.TIF"], "name it .fits")
        self.assertFalse(list(self.folder.glob("sharp*")))

    def test_a_config_s_images_may_be_tiffs(self):
        dark = np.random.default_rng(2).integers(0, 3000, (32, 32), dtype="u2")
        self.write("dark.tif", from_imagej(dark + 100))
        self.write("dark.cfg", STAR.replace("{ defocus", '{ dark_file = "dark.tif"; defocus'))
        self.write("a.fits", fitsfile.primary(as_image(self.pairs + dark.astype(float))))
        np.testing.assert_allclose(self.found("a.fits", config="dark.cfg"), self.expected, atol=0.05)


@unittest.skipUnless(REAL_STACK.is_dir(), "the outside data is not there")
class RealStack(CommandCase):
    def test_the_recipe_gives_the_wavefront_of_a_bead(self):
        recipe = (ROOT / "docs/recipes.md").read_text().split("## A microscope")[1].split("```")[1]
        self.write("sensor.cfg", recipe + f'compute = {{ backend = "{BACKEND}"; }};')
        image, _ = fitsfile.read_primary(REAL_STACK / "pairs.fits")
        stack = np.reshape(image.values, image.shape)[2].astype("u2")
        self.write("bead.tif", from_imagej(stack, "slices=7", "unit=\\u00B5m", "loop=false", "min=0.0", "max=4095.0"))
        (result,) = self.solve("bead.tif")
        expected = json.loads((REAL_STACK / "expected.json").read_text())
        self.assertTrue(result["valid"])
        error_nm = np.linalg.norm(np.subtract(result["coefficients_nm"][2:], expected["coefficients_nm"][2]))
        self.assertLess(error_nm, expected["limit_nm"])
