"""The systemd unit, as far as it can be checked without starting it."""

import re
import shutil
import subprocess
import unittest

from command_case import CONFIG, ROOT
from daemon_case import BACKEND, PHASEDIVD, DaemonCase

UNIT = (ROOT / "systemd/phasedivd@.service").read_text()
SETTINGS = dict(line.split("=", 1) for line in UNIT.splitlines() if "=" in line and not line.startswith("#"))


class UnitFile(DaemonCase):
    def analyse(self, unit: str, *arguments: str) -> subprocess.CompletedProcess:
        unit = re.sub(r"/usr/local/bin/(\w+)", lambda found: f'"{PHASEDIVD.with_name(found[1])}"', unit)
        name = self.write("phasedivd@bench.service", unit)
        command = ["systemd-analyze", *arguments, str(self.folder / name)]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    @unittest.skipUnless(shutil.which("systemd-analyze"), "systemd is not installed")
    def test_systemd_accepts_every_line(self):
        done = self.analyse(UNIT, "verify", "--recursive-errors=no")
        self.assertEqual(done.returncode, 0, done.stderr)
        misspelt = UNIT.replace("ProtectHome=", "ProtectHomes=")
        self.assertNotEqual(self.analyse(misspelt, "verify", "--recursive-errors=no").returncode, 0)

    @unittest.skipUnless(shutil.which("systemd-analyze"), "systemd is not installed")
    def test_it_is_hardened_but_leaves_the_gpu_in_reach(self):
        done = self.analyse(UNIT, "security", "--offline=true", "--threshold=30")
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertFalse({"PrivateDevices", "MemoryDenyWriteExecute", "ProcSubset"} & set(SETTINGS))

    @unittest.skipUnless(shutil.which("systemd-analyze"), "systemd is not installed")
    def test_the_units_of_the_bridges_and_the_loop_are_accepted_and_hardened(self):
        for name in "camera", "bridge", "loop", "pyrtc":
            unit = (ROOT / f"systemd/phasediv-{name}@.service").read_text()
            for arguments in ("verify", "--recursive-errors=no"), ("security", "--offline=true", "--threshold=30"):
                done = self.analyse(unit.replace("=phasedivd@%i.service", "=network.target"), *arguments)
                self.assertEqual(done.returncode, 0, done.stdout + done.stderr)

    def test_its_command_starts_the_daemon_and_a_bad_config_is_not_restarted(self):
        def arguments(key):
            return (
                re.sub("/etc/phasediv/|/run/|/var/lib/phasediv/", "", SETTINGS[key]).replace("%i", "bench").split()[1:]
            )

        command = [PHASEDIVD, *arguments("ExecStart"), "--backend", BACKEND]
        status = self.spawn(*command, stderr=subprocess.DEVNULL).wait()
        self.assertIn(str(status), SETTINGS["RestartPreventExitStatus"].split())
        self.write("bench.cfg", CONFIG)
        self.start_daemon(command[1:])
        self.assertTrue((self.folder / SETTINGS["RuntimeDirectory"].replace("%i", "bench") / "frames").is_socket())
        self.assertIn("generation 2", self.succeeds(*arguments("ExecReload")).stdout)
