"""scripts/demo, on the programs under test."""

import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from command_case import PHASEDIV, ROOT, TIMEOUT_S, CommandCase
from PIL import Image, ImageChops, ImageStat


def detail(panel: Image.Image) -> float:
    return ImageStat.Stat(ImageChops.difference(panel, ImageChops.offset(panel, 2))).mean[0]


class Demo(CommandCase):
    def start(self, *arguments: str, **options) -> subprocess.Popen:
        """Runs it from the scratch folder, which also takes its temporary files."""
        demo = subprocess.Popen(
            [ROOT / "scripts/demo", "--backend", os.environ.get("PHASEDIV_BACKEND", "auto"), *arguments],
            cwd=self.folder,
            env={**os.environ, "PHASEDIV_BIN": str(PHASEDIV.parent), "TMPDIR": str(self.folder)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )
        self.addCleanup(demo.kill)
        return demo

    def programs_in_folder(self) -> list[str]:
        """The running programs whose arguments name the scratch folder."""
        names = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if bytes(self.folder) in (process / "cmdline").read_bytes():
                    names.append((process / "comm").read_text().strip())
        return names

    def test_it_tracks_the_truth_and_sharpens_the_picture(self):
        demo = self.start("--pairs", "4", "--picture", "before after.png")
        output, _ = demo.communicate(timeout=TIMEOUT_S)
        self.assertEqual(demo.returncode, 0, output)

        rows = [[float(cell) for cell in row.split()] for row in re.findall(r"^ +\d[-\d. ]+", output, re.MULTILINE)]
        self.assertEqual([row[0] for row in rows], [0, 1, 2, 3], output)
        for _, true_z4, found_z4, *_, wavefront_nm, error_nm, latency_ms in rows:
            self.assertLessEqual(abs(found_z4 - true_z4), error_nm + 0.15)
            self.assertLess(error_nm, 0.15 * wavefront_nm)
            self.assertGreater(latency_ms, 0)
        self.assertEqual(sorted(os.listdir(self.folder)), ["before after.png", "sensor.cfg"])

        with Image.open(self.folder / "before after.png") as sheet:
            third = sheet.width // 3
            boxes = [(place * third + 80, 120, (place + 1) * third - 80, sheet.height - 120) for place in range(3)]
            focused, defocused, restored = (detail(sheet.crop(box)) for box in boxes)
        self.assertLess(defocused, focused)
        self.assertGreater(restored, 1.5 * focused)

    def test_a_signal_stops_the_daemon_too(self):
        # The table does not fit the pipe, which nothing reads, so the demo cannot finish first.
        demo = self.start("--pairs", "64", "--picture", "demo.png", pipesize=4096)
        while "phasedivd" not in self.programs_in_folder():
            self.assertIsNone(demo.poll())
            time.sleep(0.05)
        demo.terminate()
        demo.communicate(timeout=TIMEOUT_S)

        self.assertEqual(demo.returncode, 128 + signal.SIGTERM)
        self.assertEqual(self.programs_in_folder(), [])
        self.assertEqual(os.listdir(self.folder), ["sensor.cfg"])

    def test_a_backend_that_cannot_run_is_an_error(self):
        demo = self.start("--backend", "abacus", "--picture", "demo.png")
        output, _ = demo.communicate(timeout=TIMEOUT_S)
        self.assertEqual(demo.returncode, 1)
        self.assertIn("abacus", output)
        self.assertEqual(os.listdir(self.folder), ["sensor.cfg"])
