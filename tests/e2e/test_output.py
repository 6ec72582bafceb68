"""The output group: matrix x (modes - reference), from the files to each program that gives it."""

import json
import math
import os
import struct
import subprocess
import zlib

import fitsfile
import wire
from command_case import CONFIG, PHASEDIV, SIZE
from daemon_case import BACKEND, PATIENCE_S, QUICK_HEARTBEAT, DaemonCase

MODES = range(2, 12)
REFERENCE_NM = {mode: 3.0 * mode - 20 for mode in MODES}
BOTH_FILES = 'output = { reference_file = "ref.fits"; matrix_file = "dm.fits"; };'


def weight(row: int, mode: int) -> float:
    return (7 * row + 3 * mode * mode) % 11 - 5.0


def matrix(rows: int, modes: range = MODES) -> fitsfile.Image:
    return fitsfile.Image((rows, len(modes)), [weight(row, mode) for row in range(rows) for mode in modes])


def reference(*shape: int, modes: range = MODES) -> fitsfile.Image:
    return fitsfile.Image(shape or (len(modes),), [REFERENCE_NM.get(mode, 99.0) for mode in modes])


def expected(coefficients_nm: list[float], rows: int, first_mode: int = 4) -> list[float]:
    differences = {mode: coefficients_nm[mode - 2] - REFERENCE_NM[mode] for mode in range(first_mode, 12)}
    return [sum(weight(row, mode) * nm for mode, nm in differences.items()) for row in range(rows)]


def checksum(image: fitsfile.Image) -> int:
    return zlib.crc32(struct.pack(f"<{len(image.values)}f", *image.values))


class OutputCase(DaemonCase):
    def setUp(self):
        super().setUp()
        self.save("ref.fits", reference())
        self.save("dm.fits", matrix(5))

    def save(self, name: str, image: fitsfile.Image, bitpix: int = -32) -> None:
        self.write(name, fitsfile.primary(image, bitpix))


class Files(OutputCase):
    def test_every_usual_layout_gives_the_same_values_and_the_raw_modes(self):
        self.simulate("pair.fits")
        [plain] = self.solve("pair.fits")
        self.assertEqual((plain["valid"], plain["output"], plain["basis"]), (True, None, "noll"))
        self.configure(BOTH_FILES)
        no_tilt, with_piston = range(4, 12), range(1, 12)
        for name, reference_bytes, weights, bitpix in [
            ("a list", fitsfile.primary(reference(), -64), matrix(5), -64),
            ("a row", fitsfile.primary(reference(1, 8, modes=no_tilt)), matrix(5, with_piston), 16),
            ("a column", fitsfile.primary(reference(11, 1, modes=with_piston), 32), matrix(5, no_tilt), -32),
            ("an extension", fitsfile.primary() + fitsfile.table(1) + fitsfile.extension(reference()), matrix(10), -32),
        ]:
            with self.subTest(name):
                self.write("ref.fits", reference_bytes)
                self.save("dm.fits", weights, bitpix)
                [result] = self.solve("pair.fits")
                self.assertEqual(result["coefficients_nm"], plain["coefficients_nm"])
                self.assert_close(
                    result["output"]["values"], expected(plain["coefficients_nm"], weights.shape[0]), 0.01
                )
                self.assertEqual(
                    result["output"]["matrix"], {"name": "dm.fits", "checksum": f"{checksum(weights):08x}"}
                )
        self.assertRegex(self.succeeds("check", "-c", "sensor.cfg").stdout, r"10 outputs.*\n.*modes 2 to 11 from dm")
        table = self.succeeds("solve", "-c", "sensor.cfg", "pair.fits").stdout
        self.assertRegex(table, r"output: 10 from .* as dm\.fits \[\w{8}\] x \(modes - ref\.fits \[\w{8}\]\)")
        self.assertRegex(table, rf"\n +8: +{result['output']['values'][8]:.4g} ")

    def test_without_a_matrix_it_is_the_difference_and_a_scene_has_no_tip_or_tilt_to_correct(self):
        self.simulate("pair.fits")
        self.configure('output = { reference_file = "ref.fits"; reference_nm = ((2, 5), (7, -1.5)); };')
        [result] = self.solve("pair.fits")
        total_nm = [REFERENCE_NM[mode] + {2: 5, 7: -1.5}.get(mode, 0) for mode in MODES]
        differences = [nm - wanted for nm, wanted in zip(result["coefficients_nm"], total_nm, strict=True)]
        self.assert_close(result["output"]["values"], [0, 0, *differences[2:]], 1e-4)
        self.assertIsNone(result["output"]["matrix"])
        self.assertEqual(int(result["output"]["reference"]["checksum"], 16), checksum(fitsfile.Image((10,), total_nm)))

    def test_a_wrong_file_is_refused_with_its_cause(self):
        self.configure(BOTH_FILES)
        for name, image, *words in [
            ("dm.fits", fitsfile.filled(10, 97, 1), "transposed", "response matrix"),
            ("dm.fits", fitsfile.filled(97, 9, 1), "9 columns", "expected 10 for modes 2 to 11, or 8"),
            ("dm.fits", fitsfile.filled(8, 11, 1), "either its 8 rows or its 11 columns", "first_mode = 1"),
            ("dm.fits", fitsfile.filled(4097, 8, 1), "limit is 4096"),
            ("dm.fits", fitsfile.stack([matrix(3)] * 2), "a cube"),
            ("dm.fits", fitsfile.Image((2, 8), [0] * 11 + [math.nan] + [0] * 4), "row 1, column 3", "nan"),
            ("ref.fits", fitsfile.filled(64, 64, 0), "an image of 64 x 64", "one a mode"),
            ("ref.fits", fitsfile.Image((9,), [0] * 9), "9 values"),
            ("ref.fits", fitsfile.Image((5000,), [0] * 5000), "5000 values"),
            ("ref.fits", fitsfile.Image((8,), [1e9] * 8), "is 1e+09"),
            ("ref.fits", None, "no image"),
        ]:
            with self.subTest(words):
                good = (self.folder / name).read_bytes()
                self.save(name, image)
                self.assert_refused(["check", "-c", "sensor.cfg"], "sensor.cfg:7: output.", f"_file: {name}: ", *words)
                self.write(name, good)
        self.configure("output = { reference_nm = ((12, 1)); };")
        self.assert_refused(["check", "-c", "sensor.cfg"], "sensor.cfg:7:", "mode 12")

    def test_first_mode_settles_a_shape_that_could_be_read_either_way(self):
        self.save("dm.fits", fitsfile.filled(10, 8, 1))
        self.configure('output = { matrix_file = "dm.fits"; first_mode = 4; };')
        self.assertRegex(self.succeeds("check", "-c", "sensor.cfg").stdout, r"10 outputs.*\n.*modes 4 to 11")
        self.configure('output = { matrix_file = "dm.fits"; first_mode = 2; };')
        self.assert_refused(["check", "-c", "sensor.cfg"], "transposed")


class Service(OutputCase):
    def test_the_block_names_its_files_and_an_invalid_result_has_zeros(self):
        name = "d" + "é" * 40 + ".fits"
        self.save(name, matrix(5))
        self.configure(QUICK_HEARTBEAT + BOTH_FILES.replace("dm.fits", name))
        (pair,), _ = self.simulate_pairs()
        self.start_daemon()
        self.connect()
        result = self.ask(wire.frames(pair))
        output = wire.output(result.blocks[wire.OUTPUT])
        self.assertTrue(result.valid)
        self.assert_close(output.values, expected(result.coefficients_nm, 5), 0.01)
        self.assertEqual(output.reference, ("ref.fits", checksum(reference())))
        self.assertEqual(output.matrix, (name[:30], checksum(matrix(5))))
        dark = self.ask(wire.frames([fitsfile.filled(SIZE, SIZE, 100)] * 2))
        self.assertEqual((dark.valid, wire.output(dark.blocks[wire.OUTPUT]).values), (False, [0] * 5))

    def test_replay_and_watch_get_the_most_outputs_on_either_transport(self):
        self.save("dm.fits", matrix(4096))
        self.simulate("pair.fits")
        for sockets in ["", f'sockets = {{ coefficients = "shm://phasediv-test-{os.getpid()}"; }};']:
            with self.subTest(sockets):
                self.configure(QUICK_HEARTBEAT + BOTH_FILES + sockets, CONFIG)
                daemon = self.start_daemon()
                options = ["-c", "sensor.cfg", *self.place, "--json"]
                pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
                watch = self.spawn(PHASEDIV, "watch", *options, "--count", "1", **pipes)
                while "no frames" not in (said := watch.stderr.readline()):
                    self.assertIn("no daemon", said)
                [replayed] = self.json_lines("replay", *options, "pair.fits")
                watched = json.loads(watch.communicate(timeout=PATIENCE_S)[0])
                self.stop_if_running(daemon)
                self.assertTrue(replayed["valid"])
                self.assert_close(replayed["output"]["values"], expected(replayed["coefficients_nm"], 4096), 0.01)
                self.assertEqual(watched["output"], replayed["output"])
        [solved] = self.solve("pair.fits", "--backend", BACKEND)
        self.assert_close(solved["output"]["values"], replayed["output"]["values"], 0.5)
