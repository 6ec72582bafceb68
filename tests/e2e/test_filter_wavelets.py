"""phasediv filter dwt against PyWavelets."""

import unittest

import numpy as np
from filter_case import FilterCase, flawed, speckle
from numpy.testing import assert_allclose

try:
    import pywt
except ImportError:
    pywt = None

# PyWavelets' name, and the coefficients that it puts before the image's first.
WAVELETS = {"cdf53": ("bior2.2", 1), "cdf97": ("bior4.4", 2)}


def mallat(image, wavelet, levels):
    if levels == 0:
        return image
    name, crop = WAVELETS[wavelet]
    approximation, (horizontal, vertical, diagonal) = pywt.dwt2(image, name, mode="reflect")
    low_y, low_x = (slice(crop, crop + (side + 1) // 2) for side in image.shape)
    high_y, high_x = (slice(crop, crop + side // 2) for side in image.shape)
    return np.block(
        [
            [mallat(approximation[low_y, low_x] / 2, wavelet, levels - 1), -vertical[low_y, high_x]],
            [-horizontal[high_y, low_x], 2 * diagonal[high_y, high_x]],
        ]
    )


@unittest.skipUnless(pywt, "PyWavelets is not installed")
class Wavelets(FilterCase):
    def test_dwt_matches_pywavelets(self):
        for wavelet in WAVELETS:
            for lifting in ("separable", "non-separable"):
                for shape, levels in (((2, 3), 1), ((37, 131), 3), ((64, 260), 2)):
                    options = (f"--wavelet={wavelet}", f"--lifting={lifting}", f"--levels={levels}")
                    image = speckle(shape) - 1000
                    assert_allclose(self.filtered("dwt", image, *options), mallat(image, wavelet, levels), atol=0.05)

    def test_nan_spoils_no_more_than_in_pywavelets(self):
        for wavelet in WAVELETS:
            result = self.filtered("dwt", flawed(), f"--wavelet={wavelet}", "--levels=1")
            expected = mallat(flawed(), wavelet, 1)
            self.assertTrue(np.isnan(result[10, 15]))
            assert_allclose(result[np.isfinite(expected)], expected[np.isfinite(expected)], atol=0.05)
