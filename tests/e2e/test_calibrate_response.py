"""phasediv calibrate response: the verdict on the sign and the pupil, the matrix, and the table of pokes."""

import itertools
import math
import os
import unittest

import fitsfile
from calibration_case import CalibrationCase, star_config
from command_case import CONFIG

NOLLS = (4, 7, 8)
POKES = [(0, 0, 0), (30, 0, 0), (0, 30, 0), (0, 0, 30), (-15, -15, -15)]
FILES = [f"poke{row}.fits" for row in range(len(POKES))]
RESPONSE = ("response", "--overwrite", "--pokes", "pokes.txt", *FILES)
ORIENTATIONS = list(itertools.product((False, True), repeat=3))


def table(rows, heading="Z4 Z7 Z8\n", separator=" "):
    return heading + "".join(separator.join(map(str, row)) + "\n" for row in rows)


def orientation_keys(turn):
    return "".join(f"{key} = true; " for key, on in zip(("transpose", "flip_x", "flip_y"), turn, strict=True) if on)


class PokedCase(CalibrationCase):
    def record(self, config="sensor.cfg", *options):
        self.write("pokes.txt", table(POKES))
        for row, poke in enumerate(POKES):
            terms = ",".join(f"{noll}={nm}" for noll, nm in zip(NOLLS, poke, strict=True))
            self.simulate(
                FILES[row], "--rms", "30", "--zernike", terms, "--noise-seed", str(row), *options, config=config
            )

    def assert_reads(self, pokes, max_nm=1.5):
        """The sensor fits every pair, and reads the pokes as they are given."""
        results = self.solve(*FILES)
        for result, poke in zip(results, pokes, strict=True):
            self.assertTrue(result["valid"])
            self.assertLess(result["misfit"], 1.2)
            read = [result["coefficients_nm"][noll - 2] - results[0]["coefficients_nm"][noll - 2] for noll in NOLLS]
            self.assertLess(math.dist(read, poke), max_nm)


class Verdict(PokedCase):
    def test_each_orientation_of_the_cameras_with_either_sign_is_put_right(self):
        self.write("true.cfg", star_config())
        self.record("true.cfg")
        for turn, sign in itertools.product(ORIENTATIONS, (1, -1)):
            with self.subTest(turn=turn, sign=sign):
                keys = orientation_keys(turn)
                self.write("sensor.cfg", star_config(first=keys, second=keys, defocus=f"defocus_waves_pv = {sign};"))
                found = self.calibrate_and_paste(*RESPONSE)
                self.assertEqual(found["sign_is_wrong"], sign < 0)
                self.assertEqual("WRONG: the pupil" in " ".join(found["findings"]), any(turn))
                self.assertEqual("matrix_file" in found["config"], sign > 0 and not any(turn))
                pasted = (self.folder / "sensor.cfg").read_text()
                self.assertIn("defocus_waves_pv = 1;", pasted)
                self.assertNotIn("true", pasted)

    def test_all_that_is_on_the_sensors_axes_turns_with_them(self):
        side = range(-24, 24)
        pupil = [float(math.hypot(x + 0.5, y + 0.5) < 24 and math.hypot(x - 12, y - 5) > 7) for y in side for x in side]
        self.write("pupil.fits", fitsfile.primary(fitsfile.Image((48, 48), pupil)))
        config = star_config(
            optics='sampling = 2.5; pupil_file = "pupil.fits"; pupil_flip = "x"; pupil_rotation_deg = 20;',
            size="[64, 60]",
            second="flip_x = true; rotation_deg = 5; zernike_nm = ((4, 20), (5, 25), (6, 40), (8, 20), (9, 15));",
        )
        self.write("sensor.cfg", config)
        self.record()
        for (transpose, flip_x, flip_y), sign in zip(ORIENTATIONS, (-1, 1, 1, -1, 1, -1, 1, -1), strict=True):
            # What the same pokes are called on a mirror with other axes. Coma turns as a vector.
            pokes = [(z4, z8, z7) if transpose else (z4, z7, z8) for z4, z7, z8 in POKES]
            pokes = [(sign * z4, -z7 if flip_y else z7, -z8 if flip_x else z8) for z4, z7, z8 in pokes]
            with self.subTest(pokes=pokes):
                self.write("sensor.cfg", config)
                self.write("pokes.txt", table(pokes))
                self.calibrate_and_paste(*RESPONSE)
                self.assert_reads(pokes)

    def test_a_pupil_image_on_the_mirrors_axes_stays(self):
        side = range(-24, 24)
        pupil = [float(math.hypot(x + 0.5, y + 0.5) < 24 and math.hypot(x - 12, y - 5) > 3) for y in side for x in side]
        self.write("pupil.fits", fitsfile.primary(fitsfile.Image((48, 48), pupil)))
        optics = 'sampling = 2.5; pupil_file = "pupil.fits";'
        self.write("true.cfg", star_config(optics))
        self.record("true.cfg", "--electrons", "100000")
        for sign, keys in ((-1, ""), (1, "flip_y = true;")):
            with self.subTest(sign=sign):
                defocus = f"defocus_waves_pv = {sign};"
                self.write("sensor.cfg", star_config(optics, first=keys, second=keys, defocus=defocus))
                self.assertNotIn("pupil_", self.calibrate_and_paste(*RESPONSE)["config"])
                self.assert_reads(POKES, max_nm=3)

    def test_pokes_of_a_basis_that_read_negated_bring_a_warning(self):
        places = [((x + 0.5) / 16, (y + 0.5) / 16) for y in range(-16, 16) for x in range(-16, 16)]
        planes = [x * x + y * y for x, y in places] + [x * y for x, y in places]
        self.write("basis.fits", fitsfile.primary(fitsfile.Image((2, 32, 32), planes)))
        config = star_config().replace("last_mode = 11;", 'basis_file = "basis.fits";')
        self.write("true.cfg", config)
        self.write("pokes.txt", table([(0, 0), (30, 0), (0, 30)], ""))
        for name, terms in zip(FILES, ("4=0", "4=30", "5=30"), strict=False):
            self.simulate(name, "--zernike", terms, config="true.cfg")
        for sign in (1, -1):
            self.write("sensor.cfg", config.replace("pv = 1;", f"pv = {sign};"))
            findings = " ".join(self.calibrate(*RESPONSE[:-2])["findings"])
            self.assertEqual("2 of them read negated" in findings, sign < 0)

    def test_swapped_channels_are_named_by_every_command(self):
        self.write("true.cfg", star_config(first="defocus_waves_pv = 1;", defocus="defocus_waves_pv = 0;"))
        self.write("sensor.cfg", star_config())
        self.record("true.cfg")
        for arguments in (RESPONSE, ("optics", FILES[0]), ("geometry", FILES[0])):
            with self.subTest(arguments[0]):
                self.assert_inconclusive(list(arguments), "channels look swapped")
        self.assertFalse((self.folder / "sensor-matrix.fits").exists())

    def test_a_poke_that_looks_swapped_is_left_out_unless_it_is_needed(self):
        self.write("sensor.cfg", star_config())
        self.record()
        self.simulate(FILES[1], "--rms", "30", "--zernike", "4=-170")
        self.assertEqual(self.solve(FILES[1])[0]["flags"], ["channels_swapped"])
        for count, invalid, words in ((5, 1, "left out"), (4, 0, "The response needs them")):
            self.write("pokes.txt", table([POKES[0], (-170, 0, 0), *POKES[2:count]]))
            found = self.calibrate(*RESPONSE[: 4 + count])
            self.assertEqual((found["pairs"], found["invalid_pairs"], found["sign_is_wrong"]), (4, invalid, False))
            self.assertAlmostEqual(found["gain"]["value"], 1, delta=0.03)
            self.assertIn(words, " ".join(found["findings"]))

    def test_a_scene_shows_a_wrong_sign_and_a_flip(self):
        self.write(
            "true.cfg",
            CONFIG.replace("pv = 1.0;", "pv = -1.0; flip_y = true;").replace("pv = 0.0;", "pv = 0; flip_y = true;"),
        )
        self.record("true.cfg")
        findings = " ".join(self.calibrate_and_paste(*RESPONSE)["findings"])
        for words in ("WRONG: the sign", "flipped in y", "mirror's own sign"):
            self.assertIn(words, findings)
        self.assert_reads(POKES, max_nm=6)


class Motion(CalibrationCase):
    def test_a_scenes_motion_gives_the_columns_of_tip_and_tilt(self):
        self.write("sensor.cfg", CONFIG + "motion = { track = true; };\noutput = { motion = true; };\n")
        pokes = [(0, 0, 0), (150, 0, 0), (0, 150, 0), (0, 0, 30)]
        self.write("pokes.txt", table(pokes, "Z2 Z3 Z4\n"))
        for row, (z2, z3, z4) in enumerate(pokes):
            self.simulate(FILES[row], "--zernike", f"2={z2},3={z3},4={z4}", "--noise-seed", str(row))
        self.calibrate_and_paste(*RESPONSE[:-1])
        for result, poke in zip(self.solve(*FILES[:-1]), pokes, strict=True):
            self.assertLess(math.dist(result["output"]["values"], poke), 8)


class Matrix(PokedCase):
    def setUp(self):
        super().setUp()
        self.write("sensor.cfg", star_config())
        self.record()

    def test_the_output_gives_back_the_commands(self):
        commands = [((z4 + z7) / 100, (z4 - z7) / 100, -z8 / 50) for z4, z7, z8 in POKES]
        self.write("pokes.txt", table(commands, heading="left right top\n"))
        found = self.calibrate_and_paste(*RESPONSE)
        self.assertNotIn("sign_is_wrong", found)
        response, _ = fitsfile.read_primary(self.folder / "sensor-response.fits")
        self.assertEqual(response.shape, (10, 3))
        self.assertAlmostEqual(response.values[(8 - 2) * 3 + 2], -50, delta=1)
        pasted = (self.folder / "sensor.cfg").read_text()
        self.write("sensor.cfg", pasted.replace("output = {", 'output = { reference_file = "sensor-rest.fits";'))
        for result, expected in zip(self.solve(*FILES), commands, strict=True):
            self.assertLess(math.dist(result["output"]["values"], expected), 0.01)

    def test_tables_as_people_save_them_give_one_matrix(self):
        self.calibrate(*RESPONSE)
        expected = (self.folder / "sensor-matrix.fits").read_bytes()
        values = [float(value) for row in POKES for value in row]
        for content in (
            table(POKES, '"Z4","Z7","Z8"\n', ",").replace("\n", "\r\n").encode("utf-8-sig"),
            table(POKES, "z4_nm\tz7_nm\tz8_nm\n", "\t").encode("utf-16"),
            table(POKES, "# today's pokes\n\nZ4; Z7; Z8;\n", " ; ").rstrip() + " # the last",
            table([[f"{value:+.18e}" for value in row] for row in POKES], "# Z4 Z7 Z8\n"),
            table(POKES, ""),
            fitsfile.primary(fitsfile.Image((5, 3), values), 16),
            fitsfile.primary(fitsfile.Image((5, 1, 3), values), -64),
        ):
            with self.subTest(content[:30]):
                self.write("pokes.txt", content)
                found = self.calibrate(*RESPONSE)
                self.assertEqual((self.folder / "sensor-matrix.fits").read_bytes(), expected)
                self.assertEqual("gain" in found, content[:1] not in ("0", b"S"))

    def test_a_bias_and_unused_actuators_change_nothing_else(self):
        def written(name):
            return fitsfile.read_primary(self.folder / f"sensor-{name}.fits")[0].values

        self.calibrate(*RESPONSE)
        matrix, rest = written("matrix"), written("rest")
        self.write("pokes.txt", table([(0, 32768 + z4, 500 + z7, z8 - 10, 32768) for z4, z7, z8 in POKES], ""))
        self.assertIn("medians are from -10 to 32768", " ".join(self.calibrate(*RESPONSE)["findings"]))
        self.assertLess(math.dist(written("matrix"), [0] * 10 + list(matrix) + [0] * 10), 1e-5)
        self.assertLess(math.dist(written("rest"), rest), 1e-3)

    def test_an_option_names_unnamed_columns(self):
        self.write("pokes.txt", table([(z7 / 2, z8 / 2) for _, z7, z8 in POKES], ""))
        found = self.calibrate(*RESPONSE, "--zernike", "7")
        self.assertAlmostEqual(found["gain"]["value"], 2, delta=0.05)

    def test_a_bad_table_is_refused_with_its_cause(self):
        before = sorted(os.listdir(self.folder))
        for content, words in (
            (table(POKES[:4]), "4 rows"),
            (table(zip(*POKES, strict=True), ""), "transposed"),
            (table(POKES).replace("0 30 0", "0 30"), "pokes.txt:4: 2 values"),
            (table(POKES, "", ";").replace("30", "30,5"), "decimal point"),
            (table(POKES).replace("30", "30,5"), "decimal point"),
            (table(POKES).replace("30", "nan"), "'nan'"),
            (table([(i, *row) for i, row in enumerate(POKES)], ",Z4,Z7,Z8\n", ","), "index"),
            (table([POKES[1], POKES[1], POKES[2], POKES[3], POKES[3]]), "column 3 cannot be told"),
            (table([POKES[1]] * 5), "nothing was poked"),
            ("", "no row"),
            (fitsfile.primary() + fitsfile.table(5), "not as a FITS table"),
        ):
            self.write("pokes.txt", content)
            self.assert_refused(["calibrate", *RESPONSE, "-c", "sensor.cfg"], words)
        self.assertEqual(sorted(os.listdir(self.folder)), before)

    def test_invalid_pairs_are_left_out_while_the_rest_suffice(self):
        self.simulate(FILES[2], "--scene", "dark")
        found = self.calibrate(*RESPONSE)
        self.assertEqual((found["pairs"], found["invalid_pairs"]), (4, 1))
        self.assertAlmostEqual(found["gain"]["value"], 1, delta=0.03)
        self.simulate(FILES[3], "--scene", "dark")
        self.assert_refused(["calibrate", *RESPONSE, "-c", "sensor.cfg"], "2 of 5 pairs are invalid", "no_light")

    def test_modes_under_other_numbers_get_no_verdict_and_replace_no_file(self):
        names = [self.write(f"sensor-{name}.fits", "earlier") for name in ("response", "matrix", "rest")]
        self.write("pokes.txt", table(POKES, "Z5 Z9 Z10\n"))
        self.assert_inconclusive(list(RESPONSE), "numbered as Noll's", "No file was written")
        self.assertEqual([(self.folder / name).read_bytes() for name in names], [b"earlier"] * 3)


if __name__ == "__main__":
    unittest.main()
