"""What phasediv filter does with files, headers and options."""

import os

import fitsfile
from filter_case import FilterCase, as_image, speckle
from numpy.testing import assert_array_equal

IMAGE = as_image(speckle((6, 8)) // 1)


class Files(FilterCase):
    def setUp(self):
        super().setUp()
        self.write("in.fits", fitsfile.primary(IMAGE, 16, BZERO=32768, BUNIT="adu", OBJECT="spot", DATAMAX=4000))

    def test_the_header_keeps_what_still_holds(self):
        for name, options, bitpix, has_unit in (
            ("sobel", [], "-32", True),
            ("homomorphic", [], "-32", False),
            ("census", [], "64", False),
            ("census", ["--window=sparse"], "32", False),
        ):
            _, keys = self.filter_file(name, "in.fits", "out.fits", *options)
            self.assertEqual((keys["BITPIX"], "BUNIT" in keys), (bitpix, has_unit))
            self.assertIn("spot", keys["OBJECT"])
            self.assertFalse({"BZERO", "DATAMAX"} & keys.keys())
            self.assertIn(f"HISTORY phasediv filter {name}".encode(), (self.folder / "out.fits").read_bytes())

    def test_every_extension_is_filtered(self):
        other = as_image(speckle((5, 3)))
        extensions = fitsfile.extension(IMAGE) + fitsfile.table(2) + fitsfile.extension(other, EXTNAME="FAR")
        self.write("many.fits", fitsfile.primary(OBJECT="spot") + extensions)
        for name, *options in (["invert"], ["census", "--window=sparse"]):
            first, keys = self.filter_file(name, "many.fits", "out.fits", *options)
            assert_array_equal(first, self.filter_file(name, "in.fits", "one.fits", *options)[0])
            self.assertIn("spot", keys["OBJECT"])
            self.assertNotIn("BUNIT", keys)
            self.assertIn(b"EXTNAME = 'FAR", (self.folder / "out.fits").read_bytes())

    def test_a_refusal_loses_nothing(self):
        os.link(self.folder / "in.fits", self.folder / "same.fits")
        self.write("out.fits", "earlier")
        self.write("cut.fits", fitsfile.primary(as_image(speckle((50, 50))))[:6000])
        self.write("odd.fits", fitsfile.primary(IMAGE, DWTNAME="haar", DWTLEVEL=1))
        self.write("bands.fits", fitsfile.primary(IMAGE, DWTNAME="cdf53", DWTLEVEL=2))
        before = {path: path.read_bytes() for path in self.folder.iterdir()}
        for arguments, words in (
            ("sobel in.fits same.fits", "overwrite the input"),
            ("sobel absent.fits out.fits", "absent.fits"),
            ("sobel cut.fits out.fits", "cut.fits"),
            ("sobel in.fits out.fits --backend=tpu", "unknown backend"),
            ("idwt in.fits out.fits", "give --wavelet and --levels"),
            ("idwt odd.fits out.fits", "DWTNAME is 'haar'"),
            ("idwt bands.fits out.fits --levels=3", "DWTLEVEL is 2"),
        ):
            self.assert_refused(["filter", "--overwrite", *arguments.split()], words)
        self.assertEqual({path: path.read_bytes() for path in self.folder.iterdir()}, before)

    def test_too_large_a_plane_is_refused(self):
        self.write(
            "big.fits", fitsfile.header({"SIMPLE": True, "BITPIX": 8, "NAXIS": 2, "NAXIS1": 8640, "NAXIS2": 8192})
        )
        os.truncate(self.folder / "big.fits", fitsfile.BLOCK * (1 + 3 * 8192))
        self.assert_refused(["filter", "sobel", "big.fits", "out.fits"], "8640 x 8192", "8192 x 8192")

    def test_usage_errors_name_their_cause(self):
        for arguments, words in (
            ("blur in.fits out.fits", "idwt or denoise"),
            ("sobel in.fits", "an output file"),
            ("sobel in.fits out.fits --gamma=2", "--gamma is not an option of sobel"),
            ("gamma in.fits out.fits --gamma=0", "0.1 to 10"),
            ("invert in.fits out.fits --black=5 --white=5", "white to be higher"),
            ("denoise in.fits out.fits --levels=9", "denoise takes 1 to"),
        ):
            self.assert_refused(["filter", *arguments.split()], words, status=2)
