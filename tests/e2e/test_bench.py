"""phasediv bench: what it reports, what it refuses to time, and what it leaves behind. Speed is never asserted."""

import json
import math
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import fitsfile
from command_case import BACKEND, CONFIG, PHASEDIV, SIZE, TIMEOUT_S, CommandCase

BENCH = PHASEDIV.with_name("phasediv-bench")
QUICK = ("--backend", BACKEND, "--seconds", "0.02")
SMALL = ("-c", "sensor.cfg")


class BenchCase(CommandCase):
    def setUp(self):
        super().setUp()
        self.temporary = self.folder / "tmp"
        self.temporary.mkdir()
        self.environment = {**os.environ, "TMPDIR": str(self.temporary)}

    def bench(self, *arguments: str, status: int = 0) -> subprocess.CompletedProcess:
        done = self.phasediv("bench", *QUICK, *arguments, env=self.environment)
        self.assertEqual(done.returncode, status, done.stderr)
        return done

    def report(self, *arguments: str, status: int = 0) -> dict:
        report = json.loads(self.bench("--json", *arguments, status=status).stdout)
        self.summary = {row["name"]: row for row in report["summary"]}
        return report

    def assert_times(self, times: dict) -> None:
        self.assertEqual(times["p99_us"] is not None, times["count"] >= 100)
        self.assertEqual(times["p999_us"] is not None, times["count"] >= 1000)
        figures = [times[name] for name in ("median_us", "p99_us", "p999_us", "max_us") if times[name] is not None]
        self.assertEqual(figures, sorted(figures))
        self.assertGreater(times["median_us"], 0)

    def assert_close(self, got: float, want: float) -> None:
        self.assertAlmostEqual(got, want, delta=1e-4 * abs(want))


class Program(BenchCase):
    def test_the_command_and_the_program_differ_only_in_name(self):
        for arguments, status in (["--help"], 0), (["--version"], 0), (["kernel"], 2), (["-c", "none.cfg"], 1):
            command = self.phasediv("bench", *arguments)
            program = subprocess.run([BENCH, *arguments], cwd=self.folder, capture_output=True, text=True)
            self.assertEqual((command.returncode, program.returncode), (status, status), arguments)
            said = (program.stdout + program.stderr).replace("phasediv-bench", "phasediv bench")
            self.assertEqual((command.stdout + command.stderr).split(), said.split())

    def test_a_missing_program_is_named(self):
        alone = shutil.copy(PHASEDIV, self.folder)
        done = subprocess.run([alone, "bench"], capture_output=True, text=True, timeout=TIMEOUT_S)
        self.assertEqual((done.returncode, done.stdout), (1, ""))
        self.assertIn(f"cannot run {self.folder.resolve()}/phasediv-bench: No such file", done.stderr)

    def test_only_the_benchmark_holds_its_code(self):
        """A sanitizer may bring a malloc of its own, so the hook is known by the function that reads its count."""
        own = {"allocations_so_far", "time_interleaved", "section_kernels"}
        self.assertLessEqual(own | {"malloc"}, symbols_defined_in(BENCH))
        for path in PHASEDIV, PHASEDIV.with_name("phasedivd"), PHASEDIV.parents[1] / "lib/libphasediv.so":
            symbols = symbols_defined_in(path)
            self.assertEqual(symbols & (own | {"pd_npp_run"}), set(), path)
            self.assertTrue("malloc" not in symbols or "__interceptor_malloc" in symbols, path)


class InProcess(BenchCase):
    def test_the_baseline_is_the_fastest_grid(self):
        report = self.report("kernels")
        self.assertEqual(set(report) & {"kernels", "paper", "scan", "sensor", "service"}, {"kernels"})
        self.assertEqual(
            report["input"],
            {
                "simulated": True,
                "pairs": 12,
                "frame_px": 256,
                "frame_height_px": 256,
                "object": "extended",
                "pixel_type": "uint16",
                "sampling": 3,
                "last_mode": 36,
            },
        )
        self.assertEqual(self.summary, {}, "one backend is no comparison of fused with cufft")
        for rows in report["kernels"]["gradient"], report["kernels"]["normal"]:
            self.assertEqual([row["grid_px"] for row in rows], [176, 192, 256])
            best_us = min(row["device"]["median_us"] for row in rows)
            self.assertEqual([row["device"]["median_us"] for row in rows if row["baseline"]], [best_us])
            for row in rows:
                self.assert_times(row["call"])
                self.assert_close(row["speedup"], best_us / row["device"]["median_us"])
                self.assertTrue(0 < row["relative_error"] < 5e-3, row)
        longest = report["kernels"]["normal_longest_tail"][0]
        self.assertTrue(0 < longest["relative_error"] < 5e-3, longest)
        self.assert_times(longest["device"])

    def test_a_narrower_window_adds_more_error(self):
        methods = self.report("paper")["paper"]["methods"]
        self.assertEqual(
            [(row["method"], row["grid_px"], row["window_px"], row["gates_opened"]) for row in methods],
            [(1, 256, None, False), (2, 176, None, False), (2, 176, 128, True), (2, 176, 64, True)],
        )
        whole, wide, narrow = (row["from_exact_nm"] for row in methods[1:])
        self.assertTrue(whole < narrow / 10 and 0 < wide < narrow, methods)
        self.assertLess(methods[1]["from_truth_nm"], 5)

    def test_the_scan_covers_sizes_and_modes(self):
        scan = self.report("scan")["scan"]
        sizes = {row["frame_px"]: row for row in scan["sizes"]}
        self.assertEqual(list(sizes), [64, 128, 256, 512, 1024])
        self.assertEqual([row["last_mode"] for row in scan["modes"]], [15, 36, 66, 120])
        self.assert_close(sizes[512]["normal_per_n2_log_n_ps"], sizes[512]["normal_us"] * 1e6 / (512**2 * 9))
        slowdown = max(sizes[1024][name] / sizes[256][name] for name in ("gradient_us", "normal_us"))
        self.assert_close(self.summary["growth_1024"]["measured"], slowdown / (16 * 10 / 8))

    def test_each_instrument_is_tracked_beside_the_scene(self):
        rows = self.report("instruments")["instruments"]["tracking"]
        scene, star, bright, *corrected = rows
        self.assertEqual((scene["instrument"], star["instrument"]), ("scene", "star"))
        self.assertEqual([row["frame_px"] for row in (star, bright, scene, *corrected)], [128] * 2 + [256] * 7)
        self.assertTrue(0.85 < star["sigma_norm_nm"] / scene["sigma_norm_nm"] < 1.15, (star, scene))
        self.assertLess(bright["sigma_norm_nm"], star["sigma_norm_nm"] / 3)
        self.assertGreater(bright["iterations"], star["iterations"])
        for row in rows:
            self.assertEqual((row["tracked_percent"], row["allocations_per_pair"]), (100, 0), row["instrument"])
        for call in "estimate", "prepare":
            ratio = star[call]["median_us"] / scene[call]["median_us"]
            self.assert_close(self.summary[f"star_{call}"]["measured"], ratio)
        for name, row in zip(("sharpness_adds", "motion_adds", "both_add"), rows[-3:], strict=True):
            self.assertEqual(self.summary[name]["measured"], row["estimate_added_us"])

    def test_stacks_are_solved_and_tracked(self):
        rows = self.report("channels")["channels"]["stacks"]
        counts = [1, 2, 3] if rows[0]["cold"]["backend"] == "cpu" else [1, 2, 3, 7, 25]
        expected = [("star", count) for count in counts] + [("scene", count) for count in counts[1:]]
        self.assertEqual([(row["object"], row["channels"]) for row in rows], expected)
        for row in rows:
            self.assert_times(row["cold"]["estimate"])
            self.assertEqual((row["tracking"]["tracked_percent"], row["tracking"]["allocations_per_pair"]), (100, 0))

    def test_operators_are_timed_against_the_cpu_a_copy_and_npp(self):
        report = self.report("operators")
        figures = report["operators"]
        on_gpu = figures["backend"] != "cpu"
        sides = [256, 512, 1024, 2048, 4096] if on_gpu else [256, 512]
        bandwidth = {row["operator"]: row for row in figures["bandwidth"]}
        sizes = {(row["operator"], row["side_px"]): row for row in figures["sizes"]}
        self.assertEqual(len(bandwidth), 15 if on_gpu else 16)  # denoising stops at 2048 px
        self.assertLessEqual({(name, side) for side in sides for name in bandwidth}, set(sizes))
        for name, row in bandwidth.items():
            bytes_per_px = 12 if name == "census, dense" else 8
            self.assert_close(row["gb_per_s"], bytes_per_px * sides[-1] ** 2 / row["device_us"] / 1e3)
            self.assert_close(row["share_percent"], 100 * row["gb_per_s"] / row["copy_gb_per_s"])
        for (name, _), row in sizes.items():
            self.assert_close(row["speedup_with_transfers"], row["cpu_us"] / row["with_transfers_us"])
            self.assertEqual(row["published_speedup"], {"sobel": 25, "homomorphic": 49}.get(name))
        self.assertEqual(len(figures["schemes"]), 4 * len(sides))
        for row in figures["schemes"]:
            for scheme, suffix in ("separable_us", ""), ("non_separable_us", ", non-separable"):
                self.assertEqual(row[scheme], sizes[row["operator"] + suffix, row["side_px"]]["device_us"])
        self.assertEqual([row["operator"] for row in figures["npp"]], ["invert", "gamma", "sobel"])
        for row in figures["npp"]:
            self.assertEqual(row["npp_us"] is None, row["remark"].startswith("absent"), row)
        self.assertEqual((bool(figures["blocks"]), len(self.summary)), (on_gpu, 8 if on_gpu else 0))
        if on_gpu:
            slowest = min(row["share_percent"] for name, row in bandwidth.items() if name.startswith("census"))
            self.assertEqual(self.summary["census_share"]["measured"], slowest)

    def test_the_sensor_tracks_and_allocates_nothing(self):
        sensor = self.report("sensor", *SMALL)["sensor"]
        (cold,), (tracking,) = sensor["cold"], sensor["tracking"]
        for times in cold["estimate"], tracking["estimate"], tracking["prepare"]:
            self.assert_times(times)
        self.assertGreater(cold["iterations"], tracking["iterations"])
        self.assertEqual(tracking["tracked_percent"], 100)
        self.assertEqual(cold["device_bytes"] == 0, cold["backend"] == "cpu")
        self.assertEqual((cold["allocations_per_pair"], tracking["allocations_per_pair"]), (0, 0))
        figure = self.summary["cold_start"]
        self.assertEqual(list(figure), ["name", "description", "unit", "measured"])
        self.assert_close(figure["measured"], cold["estimate"]["median_us"] / 1e3)
        alone, threaded = sensor["anchors"]
        self.assertEqual(
            [(row["thread"], row["allocations_per_pair"]) for row in (alone, threaded)], [(False, 0), (True, 0)]
        )
        self.assertEqual(self.summary["anchor"]["measured"], threaded["prepare"]["median_us"])
        self.assertEqual(self.summary["allocations"]["measured"], 0)

    def test_the_text_names_the_hardware_and_ends_with_a_summary(self):
        text = self.bench("sensor", "kernels", *SMALL).stdout
        for words in "GPU: ", "CPU: ", f"{SIZE} px, uint16", "Normal matrix", "Cold start, median", "\nSummary\n":
            self.assertIn(words, text)
        self.assertNotRegex(text, r"\b(must|aim|missed|verdict)\b")

    def test_an_invalid_pair_is_not_timed(self):
        self.write("dark.fits", fitsfile.primary(fitsfile.stack([fitsfile.filled(SIZE, SIZE, 100)] * 2)))
        report = self.report("kernels", "sensor", "service", *SMALL, "dark.fits", status=1)
        self.assertEqual(self.summary, {})
        for name, words in ("kernels", "no structure"), ("sensor", "pair 0 is invalid"), ("service", "is invalid"):
            self.assertEqual(list(report[name]), ["error"])
            self.assertIn(words, report[name]["error"])

    def test_mistakes_are_named(self):
        self.assert_refused(["bench", "kernel"], "'kernel'", "kernels, paper", status=2)
        self.assert_refused(["bench", "pairs.fits"], "-c CFG", status=2)
        self.assert_refused(["bench", "--seconds", "0"], "--seconds", status=2)
        self.assert_refused(["bench", "--backend", "gpu"], "'gpu'", "cufft", status=2)
        self.assert_refused(["bench", "--wait", "poll"], "'poll'", "spin", status=2)
        self.assert_refused(["bench", "--run", "scene,stars"], "'stars'", "star-rates", status=2)
        self.assert_refused(["bench", "--run", "star", *SMALL], "with -c", status=2)
        self.assert_refused(["bench", "--rate", "0"], "--rate", status=2)
        self.assert_refused(["bench", "-c", "none.cfg"], "none.cfg", "No such file")
        self.assert_refused(["bench", *SMALL, "none.fits"], "none.fits")


class Bridge(BenchCase):
    def test_it_is_timed_beside_a_copy_and_leaves_nothing(self):
        figures = self.report("bridge", *SMALL)["bridge"]
        alone, bridged = figures["routes"]
        self.assert_times(figures["copy"])
        for way in "in", "out":
            for route in bridged, *figures["slow_routes"]:
                self.assert_times(route[way])
            medians = bridged[way]["median_us"], alone[way]["median_us"]
            added = self.summary[f"bridge_{way}"]["measured"]
            self.assertAlmostEqual(added, medians[0] - medians[1], delta=1e-4 * max(medians))
        self.assertEqual(list(self.temporary.iterdir()), [])


class Service(BenchCase):
    def start_on_shm(self) -> tuple[subprocess.Popen, str, int]:
        """A run that has reached the shared-memory lane, the name of its segments, and its daemon's PID."""
        command = [PHASEDIV, "bench", "--run", "scene,rates", *SMALL, "--backend", BACKEND, "--seconds", "0.3"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(command, cwd=self.folder, env=self.environment, text=True, **pipes)
        self.addCleanup(process.communicate)
        self.addCleanup(process.terminate)
        deadline = time.monotonic() + TIMEOUT_S
        while process.poll() is None and time.monotonic() < deadline:
            for name in os.listdir(self.temporary):
                if Path(f"/dev/shm/{name}-coefficients").exists() and (children := children_of(process.pid)):
                    return process, name, children[0]
            time.sleep(0.005)
        process.terminate()
        self.fail(f"no segment appeared: {process.communicate()[1]}")

    def assert_nothing_left(self, name: str, daemon: int) -> None:
        self.assertEqual([*self.temporary.iterdir(), *Path("/dev/shm").glob(f"{name}*")], [])
        self.assertFalse(Path(f"/proc/{daemon}").exists())

    def test_both_lanes_are_timed_beside_a_null_solver(self):
        service = self.report("service", *SMALL)["service"]
        loops = {(row["lane"], row["run"]): row for row in service["loops"]}  # the later of two is not the blocking one
        runs = ("null solver", "solver", "with images")
        self.assertEqual(set(loops), {(lane, run) for lane in ("ipc", "shm") for run in runs})
        self.assertEqual(len(service["loops"]), len(loops) + 1)
        rates_khz = [row["asked_hz"] / 1000 for row in service["rates"]]
        self.assertEqual(rates_khz, [2, 5, 10, 15, 20, 25][: len(rates_khz)])
        self.assertTrue(rates_khz[-1] == 25 or service["rates"][-1]["skipped_percent"] > 10, service["rates"])
        for name in "shm", "ipc", "blocking":
            self.assertGreater(self.summary[f"{name}_floor"]["measured"], 0)
        for row in [*service["loops"], *service["rates"]]:
            self.assert_times(row["in_daemon"])
            self.assertLessEqual(row["in_daemon"]["median_us"], row["round_trip"]["median_us"])
            self.assertEqual(sum(bin["count"] for bin in row["histogram"]), row["answered"])
            self.assert_close(row["skipped_percent"], 100 * (row["sent"] - row["answered"]) / row["sent"])
        for lane in "ipc", "shm":
            null_us, solver_us = (loops[lane, run]["round_trip"]["median_us"] for run in runs[:2])
            self.assertAlmostEqual(self.summary[f"{lane}_over_null"]["measured"], solver_us - null_us, delta=1)
            self.assertEqual(
                self.summary[f"{lane}_median"]["measured"], loops[lane, "solver"]["in_daemon"]["median_us"]
            )
        sent, answered, kept_up_hz = 0, 0, []
        for row in service["rates"]:
            sent, answered = sent + row["sent"], answered + row["answered"]
            if row["skipped_percent"] < 0.1 and answered > 0.999 * sent:
                kept_up_hz.append(row["asked_hz"])
        self.assertLessEqual(self.summary["sustained_rate"]["measured"] * 1000, max(kept_up_hz, default=0))
        self.assertEqual(list(self.temporary.iterdir()), [])

    def test_files_are_cropped_and_the_instruments_own_sockets_are_left_alone(self):
        self.write("wide.cfg", CONFIG.replace(f"size = {SIZE}", f"size = {SIZE + 32}"))
        self.simulate("wide.fits", "--pairs", "3", "--drift", "5", config="wide.cfg")
        sockets = f'sockets = {{ frames = "ipc://{self.folder}/live/frames"; run_dir = "{self.folder}/live"; }};'
        sockets += f'recording = {{ folder = "{self.folder}/live"; start = true; }};'
        self.write("sensor.cfg", f"{CONFIG}{sockets}\nimages = {{ rate_hz = 0; }};\nlatency = {{ budget_us = 1; }};")
        text = self.bench("service", "--wait", "spin", *SMALL, "wide.fits").stdout
        for words in "3 pairs from files", "clients spin", "shm, with images", "wait for a busy daemon", "#":
            self.assertIn(words, text)
        self.assertFalse((self.folder / "live").exists())

    def test_the_long_run_lasts_for_its_share_of_a_million_pairs(self):
        service = self.report("--run", "long", "--rate", "50000", *SMALL)["service"]
        (row,) = service["long"]
        self.assertEqual((service["loops"], service["rates"], row["asked_hz"]), ([], [], 50000))
        self.assertGreater(row["sent"] / row["achieved_hz"], 0.5 * 0.02 * 1e6 / 50000)
        self.assertEqual(list(self.summary), ["long_p999_over_median"])

    def test_the_long_run_shows_the_wait_before_a_receipt(self):
        text = self.bench("--run", "long", "--rate", "50000", *SMALL).stdout
        self.assertRegex(text, r"The long run, and send to receipt.*\n.*median.*\n(.*\n)?\s*input\s")

    def test_the_closed_loops_have_kolmogorovs_tail_and_are_tracked(self):
        report = self.report("--run", "star")
        self.assertNotIn("input", report)
        self.assert_tracked(report, "star", "star", d_over_r0=6)
        if report["service"]["backend"] != "cpu":  # where the scene takes several times as long
            self.assert_tracked(self.report("--run", "scene"), "scene", "shm", d_over_r0=4)

    def assert_tracked(self, report: dict, name: str, prefix: str, d_over_r0: float) -> None:
        (row,) = report["service"]["loops"]
        self.assertEqual((row["workload"], row["lane"]), (name, "shm"))
        tail_nm = 630 / (2 * math.pi) * math.sqrt(0.2944 * 36 ** -(math.sqrt(3) / 2) * d_over_r0 ** (5 / 3))  # Noll
        self.assertAlmostEqual(row["tail_rms_nm"], tail_nm, delta=0.25 * tail_nm)
        self.assertGreater(min(row["valid_percent"], row["tracked_percent"]), 90)
        self.assertTrue(0.4 < row["error_over_sigma"] < 2, row)
        self.assertEqual(self.summary[f"{prefix}_median"]["measured"], row["in_daemon"]["median_us"])
        self.assertEqual(self.summary[f"{prefix}_floor"]["measured"], row["floor"]["median_us"])
        self.assertEqual(list(self.temporary.iterdir()), [])

    def errors_with_the_defocus_negated(self, *arguments: str) -> str:
        """A phasedivd that takes the defocus with the wrong sign fits just as well, and negates every even mode."""
        shutil.copy(BENCH, self.folder)
        edit = 'sed -i -E "s/(defocus_waves_pv = )([12])/\\1-\\2/" "$2"'
        self.write("phasedivd", f'#!/bin/sh\n{edit}\nexec "{PHASEDIV}d" "$@"\n')
        (self.folder / "phasedivd").chmod(0o700)
        command = ["./phasediv-bench", *arguments, *QUICK]
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment, capture_output=True, text=True, timeout=TIMEOUT_S
        )
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertNotIn("median", done.stdout)
        self.assertEqual(list(self.temporary.iterdir()), [])
        return done.stderr

    def test_a_wrong_answer_from_the_daemon_is_not_timed(self):
        errors = self.errors_with_the_defocus_negated("--run", "scene,blocking", *SMALL)
        self.assertEqual(len(re.findall(r"shm, solver at 1000 Hz: the daemon: pair \d+ is .* nm RMS from", errors)), 2)

    def test_a_wrong_answer_in_a_closed_loop_is_not_timed(self):
        self.assertRegex(self.errors_with_the_defocus_negated("--run", "star"), "star, shm, .* RMS from the truth")

    def test_an_interrupt_leaves_nothing(self):
        process, name, daemon = self.start_on_shm()
        process.send_signal(signal.SIGINT)
        self.assertEqual(process.wait(TIMEOUT_S), -signal.SIGINT)
        self.assert_nothing_left(name, daemon)

    def test_a_killed_daemon_is_reported_and_cleared_away(self):
        process, name, daemon = self.start_on_shm()
        os.kill(daemon, signal.SIGKILL)
        self.assertIn("the daemon ended with signal 9", process.communicate(timeout=TIMEOUT_S)[1])
        self.assertEqual(process.returncode, 1)
        self.assert_nothing_left(name, daemon)


def symbols_defined_in(path: Path) -> set[str]:
    listing = subprocess.run(["nm", "--defined-only", path], capture_output=True, text=True, check=True).stdout
    return {line.split()[-1] for line in listing.splitlines()}


def children_of(pid: int) -> list[int]:
    children = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            if int(stat.read_text(errors="replace").rpartition(")")[2].split()[1]) == pid:
                children.append(int(stat.parent.name))
        except OSError:
            continue  # it has just ended
    return children
