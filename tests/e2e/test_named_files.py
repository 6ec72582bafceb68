"""The FITS files that a config names, and the instruments that they describe, through the commands and the daemon."""

import gzip
import json
import math
import os
import re

import fitsfile
import wire
from command_case import CONFIG
from daemon_case import BACKEND, QUICK_HEARTBEAT, DaemonCase

STAR = CONFIG.replace("size = 128", "size = [64, 48]").replace("3.0; }", "3.0; electrons_per_count = 1; }")
STAR = STAR.replace("last_mode = 11", 'object = "point"; last_mode = 11')
SHAPES = [
    lambda x, y: x,
    lambda x, y: x * x,
    lambda x, y: y * y,
    lambda x, y: x * y,
    lambda x, y: x**3,
    lambda x, y: y**3,
]


def drawn(shape, side: int = 32, outside: float = 0) -> fitsfile.Image:
    axis = [(2 * i + 1) / side - 1 for i in range(side)]
    return fitsfile.Image((side, side), [shape(x, y) if math.hypot(x, y) <= 1 else outside for y in axis for x in axis])


PUPIL = drawn(lambda x, y: float(abs(x) > 0.05))
CUBE = fitsfile.stack([drawn(shape, outside=math.nan) for shape in SHAPES])
BASIS = 'basis_file = "cube.fits"; basis_planes = [2, 6];'


def config(optics: str = "", channel: str = "", estimator: str = "last_mode = 11;", base: str = CONFIG) -> str:
    base = base.replace("sampling = 2.0;", f"sampling = 2.0; {optics}").replace("last_mode = 11;", estimator)
    return base.replace("pv = 1.0;", f"pv = 1.0; {channel}")


class NamedFilesCase(DaemonCase):
    def setUp(self):
        super().setUp()
        self.write("pupil.fits", fitsfile.primary(PUPIL))
        self.write("cube.fits", fitsfile.primary(CUBE))

    def check(self, text: str, name: str = "sensor.cfg"):
        return self.succeeds("check", "-c", self.write(name, text))


class Loading(NamedFilesCase):
    def test_a_path_starts_from_the_config_and_is_only_a_path(self):
        folder = os.path.join("Prüfstand [2]", *["long " * 30] * 3)
        (self.folder / folder).mkdir(parents=True)
        name = self.write(f"{folder}/~瞳 (x)[1].fits", gzip.compress(fitsfile.primary() + fitsfile.extension(PUPIL, 8)))
        wanted = self.check(config('pupil_file = "pupil.fits";')).stdout.partition("from pupil.fits")[2]
        self.assertIn("32 x 32 pixels, 92% open", wanted)
        for path in [os.path.relpath(name, "Prüfstand [2]"), self.folder / name]:
            done = self.check(config(f'pupil_file = "{path}";'), "Prüfstand [2]/a.cfg")
            self.assertEqual((done.stdout.partition(name)[2], done.stderr), (wanted, ""))

    def test_a_fault_names_the_line_the_key_and_the_file(self):
        self.write("good.fits", fitsfile.primary(fitsfile.filled(128, 128, 1)))
        good = 'dark_file = "good.fits";'
        places = {
            "pupil": (config('pupil_file = "x.fits";'), "sensor.cfg:1: optics.pupil_file: x.fits: "),
            "flat": (config(channel=f'{good} flat_file = "x.fits";'), "sensor.cfg:3: channels[1].flat_file: x.fits: "),
            "map": (config(channel=f'{good} bad_pixel_file = "x.fits";'), "channels[1].bad_pixel_file: x.fits: "),
            "basis": (config(estimator='basis_file = "x.fits";'), "sensor.cfg:5: estimator.basis_file: x.fits: "),
        }
        for place, content, cause in [
            ("pupil", b"pupil", "not a FITS file"),
            ("pupil", fitsfile.primary(PUPIL)[:4000], "truncated"),
            ("pupil", fitsfile.primary() + fitsfile.table(2), "no image"),
            ("pupil", fitsfile.primary(fitsfile.filled(32, 33, 1)), "must be square"),
            ("pupil", fitsfile.primary(fitsfile.filled(32, 32, 0)), "all dark"),
            ("flat", fitsfile.primary(CUBE), "a cube of 6 planes"),
            ("flat", fitsfile.primary(fitsfile.filled(100, 128, 1)), "128 x 100"),
            ("map", fitsfile.primary(fitsfile.filled(128, 128, 1), 8), "A good pixel is 0"),
            ("basis", fitsfile.primary(drawn(lambda x, y: 1 + x)), "nothing but piston, tip and tilt"),
            ("basis", fitsfile.primary(fitsfile.Image((32, 32, 6), CUBE.values)), "NumPy's first"),
        ]:
            with self.subTest(cause):
                self.write("x.fits", content)
                self.assert_refused(
                    ["check", "-c", self.write("sensor.cfg", places[place][0])], places[place][1], cause
                )

    def test_a_fault_of_the_config_is_not_laid_on_a_file(self):
        self.write("sensor.cfg", config('pupil_file = "pupil.fits";', estimator=BASIS).replace("pv = 1.0", "pv = 0"))
        self.assert_refused(["check", "-c", "sensor.cfg"], "sensor.cfg: zero diversity")

    def test_a_path_that_leads_nowhere_gets_its_cause(self):
        for path, cause in [
            (r"cal\flat.fits", "backslash"),
            ("März.fits", "save the config as UTF-8"),
            ("folder/" * 400 + "flat.fits", "folder/flat.fits: cannot open it: No such file"),
            ("folder/" * 600, "4095 for a path"),
        ]:
            with self.subTest(cause):
                self.write("sensor.cfg", config(channel=f'flat_file = "{path}";').encode("cp1252"))
                self.assert_refused(["check", "-c", "sensor.cfg"], "sensor.cfg:3: channels[1].flat_file", cause)

    def test_a_huge_image_is_refused_by_its_header(self):
        side = 16000
        self.write("x.fits", fitsfile.header({"SIMPLE": True, "BITPIX": 8, "NAXIS": 2, "NAXIS1": side, "NAXIS2": side}))
        os.truncate(self.folder / "x.fits", (side * side // fitsfile.BLOCK + 2) * fitsfile.BLOCK)
        for text in config('pupil_file = "x.fits";'), config(channel='dark_file = "x.fits";'):
            self.assert_refused(["check", "-c", self.write("sensor.cfg", text)], "x.fits", "too large at 16000")

    def test_a_margin_and_a_second_image_are_warned_of_but_a_narrow_point_is_not(self):
        self.write("x.fits", fitsfile.primary(drawn(lambda x, y: float(math.hypot(x, y) < 0.8))))
        self.assertRegex(self.check(config('pupil_file = "x.fits";')).stderr, r"x\.fits: the open part spans only 8\d%")
        masked = fitsfile.primary(PUPIL) + fitsfile.extension(PUPIL, EXTNAME="MASK")
        self.write("x.fits", masked)
        self.assertEqual(self.check(config('pupil_file = "x.fits";', base=STAR)).stderr, "")
        self.write("x.fits", masked + fitsfile.extension(PUPIL))
        self.assertIn("not the one in HDU 2", self.check(config('pupil_file = "x.fits";')).stderr)

    def test_the_basis_gives_last_mode_unless_the_config_does(self):
        self.assertRegex(self.check(config(estimator=BASIS)).stdout, r"modes +4 to 8 .*\n.*planes 2 to 6 of the 6")
        self.assertIn("planes 2 to 4 of", self.check(config(estimator=BASIS + "last_mode = 6;")).stdout)
        for estimator, cause in [(BASIS + "last_mode = 9;", "ends at mode 8"), (BASIS.replace("6", "7"), "ends at 7")]:
            self.assert_refused(["check", "-c", self.write("sensor.cfg", config(estimator=estimator))], cause)
        # Seven columns would do for modes 2 to 8, but are more likely meant for the seven planes.
        self.write("cube.fits", fitsfile.primary(fitsfile.stack([*CUBE.planes()[1:], *[PUPIL] * 2])))
        self.write("dm.fits", fitsfile.primary(fitsfile.filled(20, 7, 1)))
        text = config(estimator='basis_file = "cube.fits"; last_mode = 8;') + 'output = { matrix_file = "dm.fits"; };'
        self.assert_refused(["check", "-c", self.write("sensor.cfg", text)], "dm.fits", "only 5 of those are fitted")

    def test_check_gives_each_planes_factor(self):
        # Over a disc the RMS of x^2 about its mean is 1/4, and that of x y is 1/sqrt(24).
        factors = dict(re.findall(r"M(\d+) ([\d.]+)", self.check(config(estimator=BASIS)).stdout))
        self.assertEqual(list(factors), list("45678"))
        self.assert_close([float(factors[mode]) for mode in "456"], [4, 4, math.sqrt(24)], 0.02)

    def test_check_names_a_plane_that_holds_no_shape(self):
        self.assertRegex(self.check(config(estimator='basis_file = "cube.fits";')).stdout, r"unseen .*:\n +M4\n")

    def test_planes_that_are_not_fitted_still_show_where_the_mirror_is(self):
        halves = [drawn(lambda x, y: max(x, 0) ** 2), drawn(lambda x, y: min(x, 0) ** 2)]
        self.write("cube.fits", fitsfile.primary(fitsfile.stack(halves)))
        self.check(config(estimator='basis_file = "cube.fits"; last_mode = 4;'))
        alone = config(estimator='basis_file = "cube.fits"; basis_planes = [1, 1];')
        self.assert_refused(["check", "-c", self.write("sensor.cfg", alone)], "does not cover the pupil")

    def test_check_says_when_a_frame_is_too_narrow_for_a_halo(self):
        self.assertIn("a point, with a halo", self.check(STAR).stdout)
        self.assertIn("without a halo: in a frame under 24 ", self.check(STAR.replace("[64, 48]", "[64, 46]")).stdout)

    def test_no_command_writes_over_one(self):
        self.write("dark.fits", fitsfile.primary(fitsfile.filled(128, 128, 100)))
        self.write("sensor.cfg", config('pupil_file = "pupil.fits";', 'dark_file = "dark.fits";', BASIS))
        self.simulate("pair.fits")
        for name in "pupil.fits", "./dark.fits", "cube.fits":
            for command in ["simulate"], ["solve", "pair.fits", "--restored"], ["replay", "pair.fits", "--restored"]:
                with self.subTest(name=name, command=command):
                    place = self.place if command[0] == "replay" else []
                    self.assert_refused([*command, name, "-c", "sensor.cfg", *place], "would overwrite")


class Serving(NamedFilesCase):
    def describe_oblong_star(self, extra: str = "") -> None:
        """Both cameras have 96 x 80 pixels, and the second lies on its side."""
        self.write("dark é.fits", fitsfile.primary(fitsfile.filled(80, 96, 120)))
        marks = [float(at in (30 * 96 + 12, 31 * 96 + 50)) for at in range(80 * 96)]
        self.write("bad.fits", fitsfile.primary(fitsfile.Image((80, 96), marks), 8))
        keys = 'origin = [8, 4]; transpose = true; dark_file = "dark é.fits"; bad_pixel_file = "bad.fits";'
        self.configure(QUICK_HEARTBEAT + extra, config(channel=keys, base=STAR))

    def test_an_oblong_transposed_star_goes_through_the_lane(self):
        lane = f'sockets = {{ frames = "shm://phasediv-test-{os.getpid()}"; }};'
        self.describe_oblong_star(lane + "output = { reference_nm = ((2, 10)); };")
        printed = self.succeeds("check", "-c", "sensor.cfg").stdout
        for words in "64 x 48 pixels", "48 x 64 pixels cut from column 8, row 4", "96 x 80", "transposed", "a point":
            self.assertIn(words, printed)
        [truth] = self.simulate("pair.fits", "--type", "float32", "--zernike", "2=40,5=30", "--cosmic-rays", "1")
        self.start_daemon()
        [got] = self.json_lines(
            "replay", "-c", "sensor.cfg", *self.place, "--json", "pair.fits", "--restored", "a.fits"
        )
        self.assertEqual((got["valid"], got["has_tip_tilt"], got["bad_px"]), (True, True, [0, 2]))
        self.assertGreater(sum(got["cosmic_px"]), 0)
        self.assert_close(got["coefficients_nm"], truth["coefficients_nm"], 3)
        self.assertAlmostEqual(got["strehl"], math.exp(-((2 * math.pi * 30 / 630) ** 2)), delta=0.03)
        self.assertAlmostEqual(got["output"]["values"][0], got["coefficients_nm"][0] - 10, delta=1e-3)
        self.assertEqual(fitsfile.read_primary(self.folder / "a.fits")[0].shape, (1, 48, 64))
        table = self.succeeds("solve", "-c", "sensor.cfg", "pair.fits").stdout
        self.assertRegex(table, r"(?s)Z2 .*Strehl ratio 0\.9.*bad 0 and 2")

    def test_the_benchmarks_daemon_finds_the_files(self):
        self.describe_oblong_star()
        options = ["--backend", BACKEND, "--seconds", "0.02", "--json"]
        report = json.loads(self.succeeds("bench", "service", "-c", "sensor.cfg", *options).stdout)
        self.assertEqual((report["input"]["object"], report["input"]["frame_height_px"]), ("point", 48))

    def test_a_basis_is_named_in_each_result_and_is_that_of_mirror_changes(self):
        self.configure(QUICK_HEARTBEAT, config(estimator=BASIS))
        (pair,), (truth,) = self.simulate_pairs("--zernike", "4=30,8=-20")
        self.start_daemon()
        self.connect()
        self.camera.send(wire.frames(pair, blocks=wire.mirror_change(4, [1]), tag=1))
        result = self.ask(wire.frames(pair, blocks=wire.mirror_change(4, [1], basis=2), tag=2))
        self.assertEqual((result.tag, result.dropped, result.valid, result.basis), (2, 1, True, 2))
        self.assert_close(result.coefficients_nm, truth["coefficients_nm"], 5)
        [line] = self.solve("pairs.fits")
        name, checksum = wire.label(result.blocks[wire.BASIS_FILE])
        self.assertEqual((line["basis"], line["basis_file"]), ("file", {"name": name, "checksum": f"{checksum:08x}"}))
        self.assertEqual(name, "cube.fits")
        table = self.succeeds("replay", "-c", "sensor.cfg", *self.place, "pairs.fits").stdout
        self.assertRegex(table, r"\n  M4 +\d+\.\d\d ")
        self.assertNotIn("defocus", table)
