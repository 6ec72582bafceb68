"""Follows docs/calibration.md as it is written, with its rehearsal for a bench."""

import math
import os
import re
import subprocess
import unittest

from calibration_case import CalibrationCase
from command_case import BACKEND, PHASEDIV, ROOT, TIMEOUT_S

BLOCKS = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / "docs/calibration.md").read_text(), re.DOTALL | re.MULTILINE)


def blocks_starting(start):
    return [text for _, text in BLOCKS if text.startswith(start)]


class Page(CalibrationCase):
    def shell(self, commands):
        environment = {**os.environ, "PATH": f"{PHASEDIV.parent}:{os.environ['PATH']}"}
        options = {"cwd": self.folder, "env": environment, "timeout": TIMEOUT_S, "text": True}
        done = subprocess.run(["sh", "-ec", commands], capture_output=True, check=False, **options)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def test_the_steps_end_in_a_sensor_that_reads_a_new_poke(self):
        drawn, true = blocks_starting("optics")
        self.write("sensor.cfg", f'{drawn}compute = {{ backend = "{BACKEND}"; }};\n')
        self.write("true.cfg", true)
        self.write("pokes.txt", blocks_starting("Z4")[0])
        self.shell(blocks_starting("record")[0])
        check, detector, geometry, optics, response, solve = blocks_starting("phasediv")
        self.shell(check)
        for step in (detector, geometry, optics, response):
            self.paste(self.shell(step))
        self.assertNotIn("WRONG", self.shell(response))
        self.paste(blocks_starting("output")[0])
        self.shell(solve)
        for result in self.solve("test.fits"):
            self.assertEqual((result["valid"], result["flags"]), (True, []))
            self.assertLess(result["misfit"], 1.2)
            self.assertLess(math.dist(result["output"]["values"], (20, 0, -15)), 0.6)


if __name__ == "__main__":
    unittest.main()
