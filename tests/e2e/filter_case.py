"""A base for tests that take NumPy arrays through phasediv filter."""

import fitsfile
import numpy as np
from command_case import BACKEND, CommandCase

# One pixel, single lines, sizes off every block, and rows that do and do not hold whole runs of four.
SHAPES = [(1, 1), (1, 9), (7, 1), (2, 3), (37, 131), (67, 260)]


def speckle(shape, seed=1):
    return np.random.default_rng(seed).uniform(100, 4000, shape).astype(np.float32).astype(float)


def flawed(shape=(40, 52)):
    image = speckle(shape)
    image[0, 0] = image[20, 30] = np.nan
    image[9, 9], image[30, 5], image[-1, -1] = 0, -250, -1
    return image


def as_image(array):
    return fitsfile.Image(array.shape, array.ravel().tolist())


class FilterCase(CommandCase):
    def filter_file(self, name, source, target, *options):
        """Returns the output's primary image and its header."""
        self.succeeds("filter", name, source, target, "--overwrite", "--backend", BACKEND, *options)
        image, keys = fitsfile.read_primary(self.folder / target)
        if keys["BITPIX"] != "64":
            return np.reshape(image.values, image.shape), keys
        raw = (self.folder / target).read_bytes()  # read_primary's floats would round these
        start = len(raw) - -(-8 * len(image.values) // fitsfile.BLOCK) * fitsfile.BLOCK
        return np.frombuffer(raw, ">i8", len(image.values), start).reshape(image.shape), keys

    def filtered(self, name, array, *options):
        self.write("in.fits", fitsfile.primary(as_image(array)))
        result, _ = self.filter_file(name, "in.fits", "out.fits", *options)
        self.assertEqual(result.shape, array.shape)
        return result
