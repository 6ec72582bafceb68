"""A base for tests that run phasediv calibrate, and paste what it prints as a user would."""

import json
import re

from command_case import BACKEND, CommandCase


def star_config(
    optics: str = "sampling = 2.5;",
    size: str = "64",
    first: str = "",
    second: str = "",
    defocus: str = "defocus_waves_pv = 1;",
    detector: str = "bias = 100; electrons_per_count = 2; read_noise = 3;",
) -> str:
    return f"""\
optics = {{ wavelength_nm = 630; {optics} }};
frame = {{ size = {size}; }};
channels = ( {{ {first} }}, {{ {defocus} {second} }} );
detector = {{ {detector} }};
estimator = {{ object = "point"; last_mode = 11; }};
compute = {{ backend = "{BACKEND}"; }};
"""


class CalibrationCase(CommandCase):
    def calibrate(self, command: str, *arguments: str, config: str = "sensor.cfg") -> dict:
        (found,) = self.json_lines("calibrate", command, "-c", config, "--json", *arguments)
        return found

    def calibrate_and_paste(self, command: str, *arguments: str, config: str = "sensor.cfg") -> dict:
        found = self.calibrate(command, *arguments, config=config)
        self.paste(found["config"], config)
        return found

    def paste(self, lines: str, config: str = "sensor.cfg") -> None:
        """Puts the groups in place of the config's, which must then load."""
        groups = re.split(r"^(?=\w+ += )", (self.folder / config).read_text(), flags=re.MULTILINE)
        replaced = tuple(re.findall(r"^\w+ (?== )", lines, flags=re.MULTILINE))
        self.write(config, "".join(group for group in groups if not group.startswith(replaced)) + lines)
        self.succeeds("check", "-c", config)

    def assert_inconclusive(self, arguments: list[str], *words: str) -> None:
        """The command fails, and prints only comments, which have every one of the words."""
        done = self.phasediv("calibrate", *arguments, "-c", "sensor.cfg")
        self.assertEqual(done.returncode, 1, done.stdout + done.stderr)
        self.assertEqual([line for line in done.stdout.splitlines() if not line.startswith("# ")], [])
        for word in words:
            self.assertIn(word, done.stdout.replace("\n# ", " "))
        found = json.loads(self.phasediv("calibrate", *arguments, "-c", "sensor.cfg", "--json").stdout)
        self.assertEqual((found["conclusive"], found["config"]), (False, ""))
