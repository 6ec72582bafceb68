"""phasediv watch, through a pipe and at a terminal."""

import fcntl
import json
import os
import pty
import re
import select
import struct
import subprocess
import termios

import wire
from command_case import CONFIG, PHASEDIV
from daemon_case import PATIENCE_S, QUICK_HEARTBEAT, DaemonCase


class Watch(DaemonCase):
    def test_json_lines_are_the_results_and_the_state_goes_to_standard_error(self):
        (pair,), _ = self.simulate_pairs()
        options = ["--json", "--count", "2", "--timeout", str(PATIENCE_S)]
        watch = self.spawn(PHASEDIV, "watch", *self.place, *options, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.assertIn("no daemon", watch.stderr.readline())
        self.start_daemon()
        self.assertIn("no frames", watch.stderr.readline())
        self.connect()
        results = [self.ask(wire.frames(pair, tag=2**63 + index)) for index in range(3)]
        lines = [json.loads(line) for line in watch.communicate(timeout=PATIENCE_S)[0].splitlines()]
        self.assertEqual(watch.returncode, 0)
        for line, result in zip(lines, results[:2], strict=True):
            self.assertEqual((line["sequence"], int(line["tag"]), line["valid"]), (result.sequence, result.tag, True))
            self.assertEqual((int(line["run_id"], 16), line["replayed"]), (result.run_id, False))
            self.assert_close(line["coefficients_nm"], result.coefficients_nm, 1e-5)

    def test_a_timeout_says_which_is_missing(self):
        self.assert_refused(["watch", *self.place, "--timeout", "1.5"], "error: no result for 1.5 s (no daemon")
        self.start_daemon()
        self.assert_refused(["watch", "-c", "sensor.cfg", *self.place, "--timeout", "1.5"], "(no frames")

    def test_the_live_table_fits_the_terminal_and_shows_staleness(self):
        output = "output = { reference_nm = ((4, 1000)); };"
        self.configure(QUICK_HEARTBEAT + output, CONFIG.replace("last_mode = 11", "last_mode = 28"))
        (pair,), _ = self.simulate_pairs()
        daemon = self.start_daemon()
        self.connect()
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 80, 0, 0))
        self.spawn(PHASEDIV, "watch", *self.place, stdout=terminal, env={**os.environ, "TERM": "xterm"})

        def page_with(*words: str) -> str:
            shown, pages = "", []

            def appears() -> bool:
                nonlocal shown
                while select.select([screen], [], [], 0)[0]:
                    shown += os.read(screen, 65536).decode()
                whole_pages = re.findall(r"\x1b\[H(.*?)\x1b\[J", shown, re.S)
                pages.extend(page for page in whole_pages if all(word in page for word in words))
                return bool(pages)

            self.wait_until(appears, f"{words} on the screen")
            return re.sub(r"\x1b\[\w*?[Km]", "", pages[0])

        page_with("no frames")
        result = self.ask(wire.frames(pair))
        page = page_with("result 1: valid")
        self.assertRegex(page, rf"Z4 +defocus +{result.coefficients_nm[2]:.2f} +{result.sigma_nm[2]:.2f}")
        self.assertEqual(sorted(map(int, re.findall(r"Z(\d+) ", page))), list(range(4, 29)))
        self.assertLess(len(page.splitlines()), 24)
        self.assertLessEqual(max(map(len, page.splitlines())), 80)
        page_with("no frames", "STALE", f"output: 27 from {result.coefficients_nm[2] - 1000:.4g} to ")
        self.stop_if_running(daemon)
        page_with("no daemon", "STALE")
