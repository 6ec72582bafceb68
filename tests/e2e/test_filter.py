"""The image operators against SciPy and NumPy."""

import numpy as np
from filter_case import SHAPES, FilterCase, flawed, speckle
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage


def sobel(image):
    return np.hypot(ndimage.sobel(image, 0, mode="nearest"), ndimage.sobel(image, 1, mode="nearest"))


def homomorphic(image, sigma, low, high):
    usable = np.isfinite(image) & (image > 0)
    level = np.log(np.where(usable, image, 1))
    total, weight = (ndimage.gaussian_filter(part, sigma, mode="reflect", truncate=7) for part in (level, 1.0 * usable))
    return np.where(usable, np.exp(high * level - (high - low) * total / weight), np.where(image <= 0, 0, np.nan))


def census(image, window):
    patches = np.lib.stride_tricks.sliding_window_view(np.pad(image, ((3, 3), (4, 4)), mode="edge"), (7, 9))
    values = patches.reshape(*image.shape, 63)
    if window == "symmetric":
        bits = values[..., :31] < values[..., :31:-1]
    else:
        places = [place for place in range(63) if place != 31 and (window == "dense" or place % 2)]
        bits = values[..., places] < image[..., None]
    return bits @ (1 << np.arange(bits.shape[-1], dtype=np.int64))[::-1]


class Operators(FilterCase):
    def images(self):
        return [*map(speckle, SHAPES), flawed()]

    def test_invert_swaps_the_extremes(self):
        for image in self.images():
            assert_allclose(self.filtered("invert", image), np.nanmax(image) + np.nanmin(image) - image, atol=1e-3)
        assert_allclose(self.filtered("invert", flawed(), "--black=0", "--white=255"), 255 - flawed(), atol=1e-3)

    def test_gamma_follows_the_power_law(self):
        for image in self.images():
            black, span = np.nanmin(image), np.nanmax(image) - np.nanmin(image)
            expected = black + span * ((image - black) / (span or 1)) ** (1 / 2.2)
            assert_allclose(self.filtered("gamma", image), expected, atol=0.01)

    def test_gamma_clips_to_given_levels(self):
        image = flawed()
        for gamma in (0.1, 0.5, 10):
            result = self.filtered("gamma", image, f"--gamma={gamma}", "--black=0", "--white=3000")
            assert_allclose(result, 3000 * np.clip(image / 3000, 0, 1) ** (1 / gamma), atol=0.02)

    def test_a_plane_of_nan_stays_so(self):
        for name in ("invert", "gamma", "sobel", "homomorphic"):
            self.assertTrue(np.isnan(self.filtered(name, np.full((3, 4), np.nan))).all(), name)

    def test_sobel_matches_scipy(self):
        for image in self.images():
            assert_allclose(self.filtered("sobel", image), sobel(image), atol=0.005)

    def test_sobel_takes_fluxes_whose_squares_leave_float32(self):
        image = speckle((9, 12))
        for unit in (2.0**-100, 2.0**100):
            assert_allclose(self.filtered("sobel", image * unit) / unit, sobel(image), atol=0.005)

    def test_homomorphic_matches_scipy(self):
        for image in self.images():
            expected = homomorphic(image, max(1, min(image.shape) / 16), 0.25, 1)
            assert_allclose(self.filtered("homomorphic", image), expected, rtol=1e-4)

    def test_homomorphic_wraps_round_at_no_width(self):
        image = flawed((43, 61)) * np.geomspace(1, 1000, 61) * np.geomspace(30, 1, 43)[:, None]
        for sigma in (0.5, 3.9, 5, 100):
            result = self.filtered("homomorphic", image, f"--sigma={sigma}", "--low=0.5", "--high=1.5")
            assert_allclose(result, homomorphic(image, sigma, 0.5, 1.5), rtol=2e-4)

    def test_census_matches_numpy(self):
        for window in ("dense", "symmetric", "sparse"):
            for image in (speckle((1, 1)), speckle((2, 3)), speckle((37, 131)) // 500, flawed()):
                assert_array_equal(self.filtered("census", image, "--window", window), census(image, window))

    def test_a_cube_goes_plane_by_plane(self):
        cube = speckle((3, 10, 12))
        assert_allclose(self.filtered("sobel", cube), [sobel(plane) for plane in cube], atol=0.005)
        assert_array_equal(self.filtered("census", cube), [census(plane, "dense") for plane in cube])

    def test_idwt_undoes_dwt_with_no_options(self):
        choices = [(), ("--wavelet=cdf53", "--levels=2"), ("--lifting=non-separable", "--levels=15")]
        for i, shape in enumerate(SHAPES):
            self.filtered("dwt", speckle(shape), *choices[i % len(choices)])
            again, keys = self.filter_file("idwt", "out.fits", "again.fits")
            assert_allclose(again, speckle(shape), atol=0.05)
            self.assertNotIn("DWTNAME", keys)

    def test_denoise_halves_the_error_of_a_smooth_scene(self):
        truth = 10 * ndimage.gaussian_filter(speckle((90, 101)), 5)
        noisy = truth + np.random.default_rng(2).normal(0, 300, truth.shape)
        noisy[40, 40] = np.nan
        error = self.filtered("denoise", noisy) - truth
        assert_array_equal(np.isnan(error), np.isnan(noisy))
        self.assertLess(np.sqrt(np.nanmean(error**2)), 150)
        assert_allclose(self.filtered("denoise", np.array([[7.0]])), 7)
