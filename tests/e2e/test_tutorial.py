"""Follows docs/tutorial.md as it is written, and checks the rest of the manual's links and its example message."""

import os
import re
import signal
import struct
import subprocess
import unittest
from contextlib import suppress
from pathlib import Path

import fitsfile
import wire
from camera_case import needs_aravis, take_camera_port
from command_case import BACKEND, PHASEDIV, ROOT, TIMEOUT_S, CommandCase

FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page: str, language: str) -> list[str]:
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return [block for name, block in FENCED.findall(text) if name == language]


def prose(page: Path) -> str:
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page: Path) -> list[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def coefficients_nm(table: str) -> dict[int, float]:
    return {int(noll): float(nm) for noll, nm in re.findall(r"^  Z(\d+) .* (\S+) +\S+$", table, re.MULTILINE)}


class Tutorial(CommandCase):
    def shell(self, commands: str) -> str:
        """Also ends any daemon that a failing command leaves behind."""
        environment = {**os.environ, "PATH": f"{PHASEDIV.parent}:{os.environ['PATH']}", "TMPDIR": str(self.folder)}
        output = self.folder / "output"
        with output.open("w") as file:
            options = {"cwd": self.folder, "env": environment, "stdout": file, "stderr": subprocess.STDOUT}
            shell = subprocess.Popen(["sh", "-ec", commands + "wait"], start_new_session=True, **options)
        try:
            shell.wait(TIMEOUT_S)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            shell.wait()
        self.assertEqual(shell.returncode, 0, output.read_text())
        return output.read_text()

    def assert_finds(self, output: str, shown: str) -> None:
        self.assertIn("pair 0: valid, acquired", output)
        found, expected = coefficients_nm(output), coefficients_nm(shown)
        self.assertEqual(list(expected), [4, 8])
        for noll, nm in expected.items():
            self.assertAlmostEqual(found[noll], nm, delta=2)

    @needs_aravis
    def test_the_loop_closes(self):
        take_camera_port(self)
        (self.folder / "examples").mkdir()
        config = (ROOT / "examples/loop.cfg").read_text()
        self.write("examples/loop.cfg", f'{config}compute = {{ backend = "{BACKEND}"; }};\n')
        strehls = re.findall(r"Strehl ratio (\S+)", self.shell(blocks("tutorial.md", "sh")[1]))
        self.assertAlmostEqual(float(strehls[0]), 0.3, delta=0.005)
        self.assertGreaterEqual(float(strehls[-1]), 0.99)

    def test_the_steps_give_what_the_page_shows(self):
        demo, _, check, known, own, invalid, daemon = blocks("tutorial.md", "sh")
        config, solved, refused = blocks("tutorial.md", "")
        self.assertEqual(demo, "scripts/demo\nexport PATH=$PWD/build/demo/bin:$PATH\n", "test_demo.py runs this step")
        self.write("sensor.cfg", f'{config}compute = {{ backend = "{BACKEND}"; }};\n')
        self.assertIn("is valid", self.shell(check))
        self.assert_finds(self.shell(known), solved)

        pair, _ = fitsfile.read_primary(self.folder / "pair.fits")
        half = len(pair.values) // 2
        for name, values in (("focused.fits", pair.values[:half]), ("defocused.fits", pair.values[half:])):
            self.write(name, fitsfile.primary(fitsfile.Image(pair.shape[-2:], values)))
        self.assert_finds(self.shell(own), solved)
        self.assertTrue((self.folder / "sharp.fits").exists())

        self.assertIn(refused.splitlines()[-1], self.shell(invalid))
        output = self.shell(daemon)
        self.assertIn("20 answered (20 valid", output)
        self.assertIn("lock tracking", output)


class Manual(unittest.TestCase):
    def test_every_link_leads_somewhere_and_every_page_and_image_is_linked(self):
        linked = set()
        for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")]:
            for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
                target = (page.parent / path).resolve() if path else page
                linked.add(target)
                with self.subTest(f"{page.name}: {path}#{anchor}"):
                    self.assertTrue(target.exists())
                    if anchor:
                        self.assertIn(anchor, anchors(target))
        self.assertEqual({path for path in (ROOT / "docs").rglob("*") if path.is_file()} - linked, set())

    def test_the_example_message_is_the_fixture_and_means_what_the_page_says(self):
        raw = (ROOT / "tests/fixtures/frames-1.bin").read_bytes()
        (dump,) = blocks("../tests/fixtures/README.md", "hex")
        for line in dump.splitlines():
            offset, digits = re.match(r" *(\d+)  ((?:[0-9a-f]{2} )+)", line).groups()
            self.assertTrue(raw.startswith(bytes.fromhex(digits), int(offset)), line)

        message = wire.decode(raw)
        (change,) = message.blocks.values()
        _, first_mode, _, first_nm, second_nm = struct.unpack("<3H2x2f", change)
        notes = [
            f"length {len(raw)}",
            f"tag 2^63 + {message.tag - 2**63}, {message.channel_count} planes from channel {message.first_channel}",
            f"motion_epoch {message.motion_epoch}",
            f"{first_nm:+g} nm of Z{first_mode}, {second_nm:+g} nm of Z{first_mode + 1}",
        ]
        for channel, pixels in enumerate(message.planes):
            counter, start_ns, duration_ns, width, height = (
                getattr(message, name.format(channel))
                for name in ("counter{}", "start{}_ns", "duration{}_ns", "width{}", "height{}")
            )
            notes += [
                f"counter {counter}, start {start_ns} ns",
                f"duration {duration_ns} ns, {width} x {height}",
                f"channel {channel}: {pixels[0]}, {pixels[1]},",
            ]
        for note in notes:
            self.assertIn(note, dump)


if __name__ == "__main__":
    unittest.main()
