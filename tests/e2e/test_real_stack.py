"""A few planes of a real bead: a rough pupil, and a noise that is known too poorly for the misfit to show it."""

import json
import os
import unittest
from array import array
from pathlib import Path

import fitsfile
import numpy as np
from command_case import BACKEND, ROOT, CommandCase
from tiff import imagej

CASE = Path(os.environ.get("PHASEDIV_SHARED", ROOT.parent / "shared")) / "cases/real-stack"

CONFIG = """\
optics = {{ wavelength_nm = 532; numerical_aperture = 1.2; pixel_um = 0.08; refractive_index = 1.333; }};
frame = {{ size = {size}; }};
channels = {{ count = {count}; defocus_um = {first_um}; step_um = {step_um}; }};
detector = {{ bias = 330; electrons_per_count = 0.274; read_noise = 6.9; }};
estimator = {{ object = "point"; last_mode = 21; }};
compute = {{ backend = "{backend}"; }};
"""


@unittest.skipUnless(CASE.is_dir(), "the outside data is not there")
class FewPlanes(CommandCase):
    def solve_planes(self, planes, size, second_share=0.0):
        """That share of the bead's light comes again, 20 px away. The planes are a micron apart about the fourth."""
        image, _ = fitsfile.read_primary(CASE / "pairs.fits")
        stack = np.reshape(image.values, image.shape)[0, planes].astype(float)
        stack += second_share * (np.roll(stack, 20, axis=-1) - 330)
        focus = {"count": len(planes), "first_um": planes.start - 3, "step_um": planes.step}
        self.write("sensor.cfg", CONFIG.format(size=size, backend=BACKEND, **focus))
        self.write("bead.tif", imagej([array("f", plane.ravel()) for plane in stack], stack.shape[-1]))
        (result,) = self.solve("bead.tif")
        return result

    def assert_right(self, result):
        self.assertEqual(result["flags"], [])
        expected = json.loads((CASE / "expected.json").read_text())
        error_nm = np.linalg.norm(np.subtract(result["coefficients_nm"][2:], expected["coefficients_nm"][0]))
        self.assertLess(error_nm, expected["limit_nm"])

    def test_a_rough_pupil_is_not_taken_for_a_flaw(self):
        self.assert_right(self.solve_planes(range(2, 5), 96))

    def test_a_second_bead_is_still_found(self):
        self.assertIn("second_source", self.solve_planes(range(2, 5), 96, 0.1)["flags"])

    def test_a_block_that_is_neither_narrow_nor_wide_does_not_keep_the_fit_from_ending(self):
        self.assert_right(self.solve_planes(range(0, 7, 2), 128))
