"""Config files as people save them. tests/unit/test_config.c has the single keys and mistakes."""

import math
import re

import fitsfile
import wire
from command_case import CONFIG, ROOT, CommandCase
from daemon_case import DaemonCase


class ConfigFiles(CommandCase):
    def test_notepad_files_and_whole_numbers_give_the_same_answer(self):
        self.simulate("pair.fits")
        expected = self.solve("pair.fits")
        self.assertTrue(expected[0]["valid"])
        notepad = "\ufeff" + CONFIG.replace("\n", "\r\n") + "# 5 µm pixels, and no newline"
        for name, content in {
            "utf-8.cfg": notepad.encode(),
            "utf-16.cfg": notepad.encode("utf-16-le"),
            "ansi.cfg": notepad[1:].encode("cp1252"),
            "whole numbers.cfg": CONFIG.replace(".0;", ";"),
        }.items():
            with self.subTest(name):
                self.assertEqual(self.solve("pair.fits", config=self.write(name, content)), expected)

    def test_each_example_measures_a_simulated_wavefront(self):
        for name in ["solar", "night", "bench"]:
            with self.subTest(name):
                config = str(ROOT / f"config/examples/{name}.cfg")
                self.assertEqual(self.succeeds("check", "-c", config).stderr, "")
                [truth] = self.simulate("pair.fits", "--rms", "50", config=config)
                [result] = self.solve("pair.fits", config=config)
                self.assertTrue(result["valid"], result["flags"])
                self.assertLess(math.dist(result["coefficients_nm"][2:], truth["coefficients_nm"][2:]), 20)

    def test_each_examples_suggestions_load(self):
        for path in (ROOT / "config/examples").glob("*.cfg"):
            with self.subTest(path.name):
                text, count = re.subn(r"(?m)^# ((pairing|recording|validity) = )", r"\1", path.read_text())
                self.assertEqual(count, 3)
                self.succeeds("check", "-c", self.write(path.name, re.sub(r"/data/\w+", str(self.folder), text)))

    def test_the_manuals_example_loads(self):
        page = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
        example = re.search(r"```\n(.*?)```", page, re.DOTALL).group(1)
        self.assertIn("is valid", self.succeeds("check", "-c", self.write("page.cfg", example)).stdout)

    def test_errors_name_the_file_and_the_cause(self):
        (self.folder / "folder").mkdir()
        for name, *words in [
            (self.write("typo.cfg", CONFIG.replace("last_mode", "lastmode")), "typo.cfg:5:", "estimator.last_mode"),
            (self.write("flat.cfg", CONFIG.replace("pv = 1.0", "pv = 0.0")), "zero diversity"),
            (self.write("same.cfg", CONFIG.replace("pv = 0.0", "pv = 1.0")), "zero diversity"),
            (self.write("include.cfg", '@include "folder"\n'), "@include"),
            (self.write("huge.cfg", CONFIG + "#" * 2**20), "too large"),
            (self.write("many.cfg", "".join(f"k{n} = 1;" for n in range(50000))), "settings"),
            (self.write("empty.cfg", ""), "is empty"),
            (self.write("frames.fits", fitsfile.primary(fitsfile.filled(2, 2, 0))), "a FITS file"),
            ("missing.cfg", "No such file"),
            ("folder", "directory"),
            ("/dev/zero", "too large"),
        ]:
            with self.subTest(name):
                self.assert_refused(["check", "-c", name], name, *words)
                self.assert_refused(["solve", "-c", name, "frames.fits"], name, *words)


class ExampleServices(DaemonCase):
    def test_each_example_refuses_replayed_frames(self):
        pair = wire.frames([fitsfile.filled(256, 256, 0)] * 2, replayed=True)
        for path in (ROOT / "config/examples").glob("*.cfg"):
            with self.subTest(path.name):
                self.configure("", base=path.read_text().replace("service = {", "service = { heartbeat_ms = 50;"))
                daemon = self.start_daemon([*self.place, "--null-solver"])
                self.connect()
                self.camera.send(pair)
                counters = self.heartbeat(lambda beat: beat.counters["received"]).counters
                self.stop_if_running(daemon)
                self.assertEqual(counters["published"], 0)
                self.assertIn("dropped_replayed", self.log())
