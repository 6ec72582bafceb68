"""examples/c/loop.c: against phasedivd and a simulated telescope, and against a daemon that the test plays."""

import os
import struct
import subprocess
import tempfile
from pathlib import Path

import wire
import zmq
from command_case import PHASEDIV, ROOT
from daemon_case import PATIENCE_S, DaemonCase

EXAMPLES = ROOT / "examples/c"
LIBRARIES = PHASEDIV.parents[1] / "lib"
SIDE_PX, MODES = 16, 8
LATE = 1 << wire.FLAGS.index("late")
ZEROS = [0.0] * MODES


def result(tag: int, nm: float = 100, count: int = 10, blocks: bytes = b"", **fields) -> bytes:
    """Mode j is j times `nm`."""
    body = struct.pack(f"<{2 * count}f", *(nm * noll for noll in range(2, 2 + count)), *[1] * count)
    fields = {"valid": True, "lock": wire.TRACKING, "basis": 1, "wavelength_nm": 630, **fields}
    return wire.encode(wire.COEFFICIENTS, body + blocks, tag=tag, first_mode=2, count=count, **fields)


def block(kind: int, payload: bytes) -> bytes:
    return struct.pack("<II", kind, len(payload)) + payload + bytes(-len(payload) % 8)


MATRIX_OUTPUT = block(wire.OUTPUT, struct.pack("<I68xI60s10f", 10, 1, b"control.fits", *range(10)))
LOST_MOTION = block(wire.MOTION, struct.pack("<II5f", wire.MOTION_STATUSES.index("weak"), 1, *[0] * 5))


class CLoop(DaemonCase):
    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.programs = Path(scratch.name)
        flags = ["-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include", f"-L{LIBRARIES}", f"-Wl,-rpath,{LIBRARIES}"]
        if sanitizers := os.environ.get("SANITIZE"):
            flags.append(f"-fsanitize={sanitizers}")
        for name, libraries in (("loop", ["-lphasediv-client"]), ("telescope", ["-lphasediv", "-lm"])):
            command = ["cc", EXAMPLES / f"{name}.c", *flags, *libraries, "-o", cls.programs / name]
            subprocess.run(command, check=True)

    def start(self, *command, **options) -> subprocess.Popen:
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **options}
        process = subprocess.Popen(command, **options)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def start_loop(self, side_px: int = SIDE_PX, wait_ms: int = 1000 * PATIENCE_S, **options) -> None:
        endpoints = self.endpoint("frames"), self.endpoint("coefficients")
        self.loop = self.start(self.programs / "loop", *endpoints, str(side_px), str(wait_ms), **options)

    def play_daemon(self, **options) -> None:
        self.run_dir.mkdir()
        self.frames, self.results = self.socket(zmq.PULL), self.socket(zmq.XPUB)
        self.frames.bind(self.endpoint("frames"))
        self.results.bind(self.endpoint("coefficients"))
        self.start_loop(**options)
        self.results.recv()  # its subscription
        self.grab()
        while not self.frames.poll(20):
            self.assertIsNone(self.loop.poll())
            self.results.send(wire.encode(wire.HEARTBEAT, b"", state=wire.RUNNING, interval_ms=60000))

    def grab(self) -> None:
        self.loop.stdin.write(bytes(4 * SIDE_PX**2))
        self.loop.stdin.flush()

    def mirror(self) -> tuple[list[float], str]:
        *commands, word = self.loop.stdout.readline().decode().strip().split(maxsplit=MODES)
        return [float(command) for command in commands], word

    def step(self, answer) -> tuple[list[float], str]:
        """Answers the pair that waits, keeps the change that it announced, and has the next one sent."""
        pair = wire.decode(self.frames.recv())
        change = pair.blocks.get(wire.MIRROR_CHANGE)
        self.announced = change and list(struct.unpack(f"<HHH2x{MODES}f", change))
        self.results.send(answer(pair.tag))
        state = self.mirror()
        self.grab()
        return state

    def steer_the_telescope(self, extra_config: str) -> str:
        self.configure(
            extra_config, base=(EXAMPLES / "telescope.cfg").read_text().replace("false;", "false; heartbeat_ms = 50;")
        )
        self.start_daemon()
        telescope = self.start(self.programs / "telescope", stderr=subprocess.PIPE)
        self.start_loop(128, stdin=telescope.stdout, stdout=telescope.stdin)
        report = telescope.stderr.read().decode()
        self.assertEqual((telescope.wait(), self.loop.wait(PATIENCE_S)), (0, 0), report)
        return report

    def test_it_steers_to_the_reference(self):
        report = self.steer_the_telescope("output = { reference_nm = ((4, 30.0), (7, -40.0)); };")
        self.assert_close([float(line.split()[0]) for line in report.splitlines()[-4:]], [50] * 4, 6)

    def test_it_flattens_a_simulated_telescope(self):
        report = self.steer_the_telescope("")
        residuals_nm = [float(line.split()[0]) for line in report.splitlines()]
        self.assert_close(residuals_nm[:3], [80, 40, 20], 4)
        self.assertLess(max(residuals_nm[8:]), 8, report)

    def test_it_integrates_with_a_leak_and_a_limit_and_announces_each_change_once(self):
        self.play_daemon()
        first = [-5.0 * noll for noll in range(4, 12)]
        self.assertEqual(self.step(lambda tag: result(tag, 10)), (first, "moved"))
        self.assertIsNone(self.announced)

        leaked, _ = self.step(lambda tag: result(tag, 0))
        self.assertEqual(self.announced, [1, 4, MODES, *first])
        self.assert_close(leaked, [0.99 * nm for nm in first], 0.01)

        self.assertEqual(self.step(lambda tag: result(tag, 5000)), ([-1000] * MODES, "moved"))
        self.step(lambda tag: result(tag, 0, valid=False, flags=1))
        self.assert_close(self.announced[3:], [-1000 - nm for nm in leaked], 0.01)
        self.step(result)
        self.assertIsNone(self.announced)

    def test_it_holds_the_mirror_on_a_result_that_it_may_not_use(self):
        self.play_daemon()
        commands, _ = self.step(result)
        for why, fields in [
            ("invalid", {"valid": False, "flags": 1}),
            ("late", {"flags": LATE}),
            ("not the mirror's modes", {"count": 8}),
            ("not the mirror's modes", {"basis": 2}),
            ("the daemon applies a matrix", {"blocks": MATRIX_OUTPUT}),
            ("image motion is lost", {"blocks": LOST_MOTION}),
        ]:
            with self.subTest(fields):
                self.assertEqual(self.step(lambda tag, f=fields: result(tag, **f)), (commands, f"held: {why}"))

    def test_it_holds_the_mirror_on_the_answer_to_another_pair(self):
        self.play_daemon(wait_ms=500)
        commands, word = self.step(lambda tag: result(tag - 1))
        self.assertEqual(commands, ZEROS)
        self.assertRegex(word, "^held: no ")

    def test_it_holds_the_mirror_on_the_answer_to_a_replayed_pair(self):
        self.play_daemon(wait_ms=500)
        commands, word = self.step(lambda tag: result(tag, replayed=True))
        self.assertEqual(commands, ZEROS)
        self.assertRegex(word, "^held: no ")

    def test_it_holds_the_mirror_without_a_daemon(self):
        self.start_loop(wait_ms=20)
        self.grab()
        self.assertEqual(self.mirror(), (ZEROS, "held: no daemon takes the pair"))
