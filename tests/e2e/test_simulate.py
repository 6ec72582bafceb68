"""phasediv simulate: what it writes, and that solve finds the truth in it."""

import math
import os
import random
import signal
import statistics
import struct
import subprocess
import time
import zlib

import fitsfile
from command_case import CONFIG, PHASEDIV, SIZE, TIMEOUT_S, CommandCase

SIMULATE = ["simulate", "-c", "sensor.cfg", "--overwrite"]
BACKEND = ["--backend", os.environ.get("PHASEDIV_BACKEND", "auto")]
BIAS = 100


def png(image: fitsfile.Image, depth: int = 8, colour: bool = False) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width = image.shape
    samples = b"".join(value.to_bytes(depth // 8, "big") * (3 if colour else 1) for value in image.values)
    stride = len(samples) // height
    rows = b"".join(b"\0" + samples[at : at + stride] for at in range(0, len(samples), stride))
    layout = struct.pack(">IIBBBBB", width, height, depth, 2 if colour else 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", layout) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def speckles(height: int, width: int, top: int = 255) -> fitsfile.Image:
    return fitsfile.Image((height, width), random.Random(1).choices(range(top + 1), k=height * width))


def brightest(plane: fitsfile.Image) -> tuple[int, int]:
    row, column = divmod(plane.values.index(max(plane.values)), plane.shape[1])
    return column, row


class SimulateCase(CommandCase):
    def frames(self, name: str) -> fitsfile.Image:
        return fitsfile.read_primary(self.folder / name)[0]

    def from_extension(self, name: str, kind: str) -> bytes:
        raw = (self.folder / name).read_bytes()
        return raw[raw.index(f"XTENSION= '{kind}".encode()) :]


class Truth(SimulateCase):
    def assert_solved(self, truths: list[dict], results: list[dict]) -> None:
        """The aberrations are 50 nm or more, and noise leaves a few."""
        self.assertEqual(len(results), len(truths))
        for truth, result in zip(truths, results, strict=True):
            self.assertTrue(result["valid"], result["flags"])
            self.assertLess(math.dist(truth["coefficients_nm"][2:], result["coefficients_nm"][2:]), 8)

    def test_solve_finds_the_truth_in_each_scene(self):
        for scene in ("sunspot", "granulation", "galaxies", "satellite"):
            with self.subTest(scene):
                truths = self.simulate("a.fits", "--scene", scene, "--pairs", "3", "--drift", "9", "--jitter", "2")
                self.assert_solved(truths, self.solve("a.fits", *BACKEND))

    def test_solve_finds_terms_shift_and_gain(self):
        options = ["--zernike", "4=40, 7 = -25", "--zernike=4=10", "--shift", "2.5,-1.25", "--gain", "0.8", "--object"]
        truths = self.simulate("a.fits", *options)
        self.assertEqual(truths[0]["first_mode"], 2)
        self.assertEqual(truths[0]["coefficients_nm"], [0, 0, 50, 0, 0, -25, 0, 0, 0, 0])
        results = self.solve("a.fits", *BACKEND)
        self.assert_solved(truths, results)
        for key, expected, delta in (("shift_x_px", 2.5, 0.15), ("shift_y_px", -1.25, 0.15), ("gain", 0.8, 0.02)):
            self.assertAlmostEqual(results[0]["registration"][key], expected, delta=delta)

    def test_frames_lie_at_the_configured_origins(self):
        self.write("sensor.cfg", CONFIG.replace("defocus_waves_pv = 1.0;", "defocus_waves_pv = 1.0; origin = [41, 6];"))
        truths = self.simulate("a.fits")
        results = self.solve("a.fits", *BACKEND)
        self.assert_solved(truths, results)
        self.assertAlmostEqual(results[0]["registration"]["shift_x_px"], 0, delta=0.15)

    def test_the_table_holds_what_json_prints(self):
        truths = self.simulate("a.fits", "--pairs", "4", "--rms", "30", "--drift", "5", "--jitter", "3")
        table = self.from_extension("a.fits", "BINTABLE")
        self.assertIn(b"EXTNAME = 'TRUTH", table[: fitsfile.BLOCK])
        for pair, truth in enumerate(truths):
            row = struct.unpack_from(">12d", table, fitsfile.BLOCK + pair * 12 * 8)
            self.assertLess(math.dist(row, [truth["scene_x_px"], truth["scene_y_px"], *truth["coefficients_nm"]]), 1e-6)
            self.assertAlmostEqual(math.dist(truth["coefficients_nm"], truths[pair - 1]["coefficients_nm"]), 5, 5)
            self.assertTrue(0 < abs(truth["scene_x_px"]) <= 3)
        self.assertAlmostEqual(math.hypot(*truths[0]["coefficients_nm"]), 30, 5)

    def test_modes_past_those_fitted_are_in_the_truth(self):
        (truth,) = self.simulate("a.fits", "--rms", "20", "--last-mode", "15", "--zernike", "120=3")
        nonzero = [noll for noll, nm in enumerate(truth["coefficients_nm"], 2) if nm]
        self.assertEqual(nonzero, [*range(4, 16), 120])

    def test_the_default_output_is_a_table_with_names(self):
        self.assertRegex(self.succeeds(*SIMULATE, "--zernike", "8=-12.5", "a.fits").stdout, r"Z8 +coma x +-12\.50")


class Frames(SimulateCase):
    def test_the_seed_decides_the_file(self):
        for name, seed in (("a.fits", "7"), ("b.fits", "7"), ("c.fits", "8")):
            self.simulate(name, "--seed", seed)
        self.assertEqual(self.frames("a.fits"), self.frames("b.fits"))
        self.assertNotEqual(self.frames("a.fits"), self.frames("c.fits"))

    def test_pairs_differ_by_their_noise_alone(self):
        self.simulate("a.fits", "--pairs", "2", "--electrons", "400")
        first, _, second, _ = self.frames("a.fits").planes()
        self.assertAlmostEqual(statistics.fmean(first.values), 400 + BIAS, delta=4)
        change = [a - b for a, b in zip(first.values, second.values, strict=True)]
        self.assertAlmostEqual(statistics.variance(change) / 2, 400 + 3**2, delta=20)

        self.simulate("a.fits", "--pairs", "2", "--no-noise")
        first, _, second, _ = self.frames("a.fits").planes()
        self.assertEqual(first, second)

    def test_each_type_is_exposed_within_its_range(self):
        cases = (([], "16", 65535), (["--type=uint8"], "8", 255), (["--type=float32"], "-32", math.inf))
        for options, bitpix, full in cases:
            with self.subTest(bitpix):
                self.assertEqual(self.succeeds(*SIMULATE, *options, "a.fits").stderr, "")
                frames, keys = fitsfile.read_primary(self.folder / "a.fits")
                self.assertEqual((frames.shape, keys["BITPIX"]), ((1, 2, SIZE, SIZE), bitpix))
                self.assertTrue(BIAS < min(frames.values) < max(frames.values) < full)

    def test_saturation_brings_a_warning(self):
        self.assertIn("saturate at 65535", self.succeeds(*SIMULATE, "--electrons", "1e5", "a.fits").stderr)

    def test_an_image_gives_the_same_frames_as_fits_or_png(self):
        shallow, deep = speckles(150, 141), speckles(150, 141, 65535)
        for image, data in ((shallow, png(shallow)), (shallow, png(shallow, colour=True)), (deep, png(deep, 16))):
            self.simulate("a.fits", "--no-noise", "--image", self.write("scene[1].dat", fitsfile.primary(image)))
            self.simulate("b.fits", "--no-noise", "--image", self.write("scene[1].dat", data))
            self.assertEqual(self.frames("a.fits"), self.frames("b.fits"))

    def test_an_image_is_centred_and_keeps_its_axes(self):
        star = fitsfile.filled(20, 30, 0)
        star.values[(10 - 4) * 30 + 15 + 7] = 200
        self.simulate("a.fits", "--image", self.write("star.png", png(star)), "--dark-sky", "--rms=0", "--object")
        self.write("object.fits", self.from_extension("a.fits", "IMAGE"))
        for name in ("a.fits", "object.fits"):
            self.assertEqual(brightest(self.frames(name).planes()[0]), (SIZE // 2 + 7, SIZE // 2 - 4))
        self.assertIn("mirrored", self.succeeds(*SIMULATE, "--image", "star.png", "a.fits").stderr)


class Refusals(SimulateCase):
    def test_bad_options_are_named(self):
        for options, word in (
            (["--pairs", "0"], "--pairs"),
            (["--rms", "nan"], "--rms"),
            (["--scene", "moon"], "galaxies"),
            (["--zernike", "4"], "4=50"),
            (["--zernike", "504=5"], "503"),
            (["--zernike", "4=1,5"], "'5'"),
            (["--shift", "3"], "two numbers"),
            (["--type", "int7"], "uint16"),
            (["--drift", "5"], "--pairs"),
            (["--dark-sky"], "--image"),
            (["--scene", "galaxies", "--image", "a.png"], "keep one"),
            (["scene.fits"], "--image"),
            (["--scene", "image"], "--image"),
            (["--scene", "dark", "--sky", "5"], "no light"),
            (["--halo", "80"], "--halo"),
            (["--halo-cutoff", "5"], "needs --halo"),
            (["--nan-pixels", "1", "--type", "uint16"], "float32"),
        ):
            with self.subTest(options):
                self.assert_refused([*SIMULATE, *options, "a.fits"], word, status=2)
        self.assert_refused([*SIMULATE, "--jitter", "33", "a.fits"], "quarter of the frame")
        self.assert_refused([*SIMULATE, "--source-size", "1", "a.fits"], "--scene star")
        self.assert_refused([*SIMULATE, "--hot-pixels", "20000", "a.fits"], "hot pixels", "16384")
        self.assertEqual(os.listdir(self.folder), ["sensor.cfg"])

    def test_a_bad_image_is_named_and_leaves_the_old_output(self):
        self.write("a.fits", "precious")
        for data, word in (
            (png(speckles(64, 64))[:900], "cut short"),
            (png(fitsfile.filled(1, 20000, 1)), "limit"),
            (png(fitsfile.filled(8, 8, 0)), "no light"),
            (fitsfile.primary(fitsfile.filled(8, 8, math.nan)), "not a finite number"),
            (fitsfile.primary(), "no image"),
            (b"\xff\xd8\xff\xe0 a photograph", "not FITS, TIFF or PNG"),
            (b"", "not FITS, TIFF or PNG"),
        ):
            with self.subTest(word):
                self.assert_refused([*SIMULATE, "--image", self.write("scene", data), "a.fits"], "scene: ", word)
        self.assert_refused([*SIMULATE, "--image", "absent.png", "a.fits"], "absent.png", "No such file")
        self.assertEqual((self.folder / "a.fits").read_text(), "precious")

    def test_an_input_is_never_overwritten(self):
        scene = fitsfile.primary(speckles(16, 16))
        self.assert_refused([*SIMULATE, "--image", self.write("scene.fits", scene), "./scene.fits"], "overwrite")
        self.assert_refused([*SIMULATE, "sensor.cfg"], "overwrite")
        self.assertEqual((self.folder / "scene.fits").read_bytes(), scene)

    def test_an_interrupted_run_leaves_no_file(self):
        with subprocess.Popen([PHASEDIV, *SIMULATE, "--pairs", "5000", "a.fits"], cwd=self.folder) as process:
            while len(os.listdir(self.folder)) == 1 and process.poll() is None:
                time.sleep(0.01)
            process.terminate()
            self.assertEqual(process.wait(TIMEOUT_S), -signal.SIGTERM)
        self.assertEqual(os.listdir(self.folder), ["sensor.cfg"])
