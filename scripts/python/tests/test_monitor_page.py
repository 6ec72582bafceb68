"""The monitor's page in a real browser, against a real daemon."""

import json
import os
import re
import signal
import time

import numpy as np
import phasediv
import programs
import pytest
from astropy.io import fits
from monitoring import Feeder, RunningMonitor, start_browser
from programs import CONFIG, QUICK_HEARTBEAT, RunningDaemon, wait_until

pytest.importorskip("flask")
pytest.importorskip("selenium")

RESULT_PANELS = {"figures", "channel_0", "channel_1", "restored", "wavefront", "coefficients"}
STATUS_PANELS = {"latency", "calibration", "troubles", "daemon"}
MARKUP = "<img src=x onerror=alert(1)><b>&amp;"
LAST_REQUEST = """const url = performance.getEntriesByType("resource").at(-1)?.name ?? "";
performance.clearResourceTimings();
return url;"""
HAS_COLOUR = """const canvas = document.querySelector(arguments[0]);
const wanted = parseInt(getComputedStyle(canvas).getPropertyValue(arguments[1]).trim().slice(1), 16);
const levels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
return levels.some((r, i) => i % 4 == 0 && (r << 16 | levels[i + 1] << 8 | levels[i + 2]) == wanted);"""


class Page:
    def __init__(self, browser):
        self.browser = browser
        self.monitor_was_down = False

    def open(self, monitor):
        self.origin = monitor.url
        self.browser.get(monitor.url)

    def each(self, selector, expression):
        script = f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})"
        time.sleep(0.04)  # asking without pause would starve the page
        return self.browser.execute_script(script, selector)

    def text(self, selector):
        """What a user can see of it."""
        return "\n".join(self.each(selector, "e.checkVisibility() ? e.innerText : ''"))

    def await_text(self, selector, pattern):
        return wait_until(lambda: re.search(pattern, self.text(selector), re.DOTALL), f"{pattern} in {selector}")

    def await_verdict(self, title):
        self.await_text("#verdict strong", f"^{title}$")

    def await_stamps(self, panels, stamp=None):
        def stamps():
            return dict(self.each(".panel[data-stamp]", "[e.id, e.querySelector('.stamp').innerText]"))

        wait_until(lambda: stamps() == dict.fromkeys(panels, stamp), f"{stamp} on {panels}")

    def await_ageing(self, panel):
        first_s = float(self.await_text(f"#{panel} .age", r"[0-9.]+")[0])
        wait_until(lambda: float(self.await_text(f"#{panel} .age", r"[0-9.]+")[0]) > first_s, "the age to rise")

    def await_picture(self, panel):
        """As [row from the top, column, RGBA]."""
        read = "e.checkVisibility() && [e.width, [...e.getContext('2d').getImageData(0, 0, e.width, e.height).data]]"
        width, levels = wait_until(lambda: self.each(f"#{panel} canvas", read)[0], f"the picture {panel}")
        return np.reshape(levels, (-1, width, 4))

    def has_colour(self, panel, name):
        return self.browser.execute_script(HAS_COLOUR, f"#{panel} canvas", f"--{name}")

    def await_colour(self, panel, name):
        wait_until(lambda: self.has_colour(panel, name), f"{name} in {panel}")

    def check_logs(self):
        errors = [entry for entry in self.browser.get_log("browser") if entry["level"] == "SEVERE"]
        assert not [entry for entry in errors if not (self.monitor_was_down and entry["source"] == "network")]
        events = [json.loads(entry["message"])["message"] for entry in self.browser.get_log("performance")]
        requests = [event["params"]["request"] for event in events if event["method"] == "Network.requestWillBeSent"]
        assert requests
        assert {(request["method"], request["url"][: len(self.origin)]) for request in requests} == {
            ("GET", self.origin)
        }


@pytest.fixture(scope="module")
def browser():
    if not (browser := start_browser()):
        assert os.environ.get("CI") != "true", "chromium and chromium-driver are needed"
        pytest.skip("needs chromium and chromium-driver")
    yield browser
    browser.quit()


@pytest.fixture
def page(browser):
    browser.get("about:blank")
    for log in "browser", "performance":
        browser.get_log(log)
    return Page(browser)


def test_the_page_shows_what_the_daemon_measured(page, start_daemon, simulation):
    extra = "latency = { budget_us = 5e7; };\nmotion = { track = true; };\n"
    daemon = start_daemon(QUICK_HEARTBEAT + extra, base=CONFIG.replace("last_mode", "sharpness = true; last_mode"))
    pair = simulation.pairs[0]
    with RunningMonitor("--run-dir", daemon.run_dir) as monitor, Feeder(daemon.endpoint("frames"), pair) as feeder:
        page.open(monitor)
        page.await_verdict("LIVE")
        figures = page.await_text("#figures", r"RMS from Z4\s+([0-9.]+) nm.*tracking.*Sharpness.*0\.00, 0\.00 px")
        assert float(figures[1]) == pytest.approx(50, abs=3)
        rows = page.each(".modes .mode", "[e.children[0].innerText, e.children[1].innerText.replace('−', '-')]")
        assert rows[0] == ["Z2 tip x", "not measured"]
        assert [name for name, _ in rows[2:4]] == ["Z4 defocus", "Z5 astigmatism 45"]
        values_nm, sigmas_nm = np.array([value.split(" ± ") for _, value in rows[2:]], float).T
        assert values_nm == pytest.approx(simulation.truths[0]["coefficients_nm"][2:], abs=3)
        assert ((0 < sigmas_nm) & (sigmas_nm < 3)).all()
        assert page.each(".modes .track i", "e.classList.contains('positive')")[2:] == list(values_nm > 0)

        for panel, frame in ("channel_0", pair[0]), ("channel_1", pair[1]):
            assert np.corrcoef(page.await_picture(panel)[::-1, :, 0].ravel(), frame.ravel())[0, 1] > 0.999
        assert page.await_picture("restored").shape[:2] == pair[0].shape
        assert page.await_picture("wavefront")[..., 3].astype(bool).mean() == pytest.approx(np.pi / 4, abs=0.02)
        page.await_text("#wavefront", r"\+(\d+)\s+0 nm\s+−\1")
        page.await_text("#latency", r"median [0-9.]+ m?s.* 0 late")
        page.await_stamps([])
        page.await_colour("history", "data")
        page.await_colour("latency", "data")
        assert not page.has_colour("history", "bad")

        feeder.replayed = True
        page.await_verdict("REPLAY")
        wait_until(lambda: len(page.each(".picture.replayed", "1")) == 3, "the mark on each image")

        feeder.pair, feeder.replayed = np.full_like(pair, 100), False
        page.await_text("#verdict", "^INVALID.*no brighter than its noise")
        assert page.each("#wavefront canvas, .modes", "e.checkVisibility()") == [False, False]
        assert "nm" not in page.text("#figures")
        page.await_text("#restored h2", "Not restored")
        page.await_text("#troubles", r"\d+\s+no light\s+a channel is no brighter than its noise")
        page.await_colour("history", "bad")
        page.browser.find_element("css selector", "button[value='900']").click()
        wait_until(lambda: page.browser.execute_script(LAST_REQUEST).count("span_s=900"), "the longer span")
        page.check_logs()


def test_a_wrong_config_and_a_refused_fit_are_explained(page, start_daemon, config, tmp_path):
    daemon = start_daemon(base=CONFIG.replace("defocus_waves_pv = 1.0", "defocus_waves_pv = 0.86"))
    bright = "--rms=50", "--electrons=200000", "--type=float32"  # so that one pair shows the defocus
    (pair,) = programs.simulate(config, tmp_path / "bright.fits", *bright).pairs
    with RunningMonitor("--run-dir", daemon.run_dir) as monitor, Feeder(daemon.endpoint("frames"), pair) as feeder:
        page.open(monitor)
        page.await_text("#notices .sign", "CHECK CONFIG")
        defocus = page.await_text(
            "#calibration .alarm *", r"channels\[1\].defocus_waves_pv\s+([0-9.]+) ± .*config 0.86"
        )
        assert float(defocus[1]) == pytest.approx(1, abs=0.04)
        page.await_text("#figures", r"Tail RMS\s+[0-9.]+ nm")

        with phasediv.connect(daemon.run_dir, timeout_s=programs.PATIENCE_S) as control:
            feeder.pair = pair[::-1]
            page.await_verdict("INVALID")
            residual = control.residuals().receive(programs.PATIENCE_S)
        assert (residual.kind, residual.valid, residual.pixels.shape) == ("residual", False, pair[0].shape)
        page.await_text("#restored", "Residual.*times the noise")
        assert np.median(page.await_picture("restored")[..., 0]) == pytest.approx(128, abs=3)
        page.await_text("#coefficients", "not to steer by.*Z4 defocus\\s+−2[0-9][0-9]\\.")
        page.await_text("#wavefront", "not to steer by.*peak to valley")
        assert "nm" not in page.text("#figures")
        page.check_logs()


def test_each_way_of_going_quiet_is_told_apart(page, folder, simulation):
    daemon = RunningDaemon(folder, CONFIG + QUICK_HEARTBEAT, [])
    options = "--run-dir", daemon.run_dir, "--stale-after", 1
    with RunningMonitor(*options) as monitor, Feeder(daemon.endpoint("frames"), simulation.pairs[0]) as feeder:
        page.open(monitor)
        page.await_text("#verdict", f"^NO DAEMON.*{daemon.endpoint('control')}")
        try:
            daemon.start()
            page.await_verdict("LIVE")
            page.await_picture("channel_0")
            page.await_picture("restored")
            assert not page.text("#notices .sign")

            feeder.pair = None
            page.await_text("#verdict", "^STALE.*no frames arrive")
            page.await_stamps(RESULT_PANELS, "STALE")
            page.await_ageing("channel_1")

            with phasediv.connect(daemon.run_dir, timeout_s=programs.PATIENCE_S) as control:
                control.pause()
            page.await_verdict("PAUSED")
            page.await_stamps(RESULT_PANELS, "PAUSED")

            daemon.kill()
            page.await_verdict("NO DAEMON")
            page.await_stamps(RESULT_PANELS | STATUS_PANELS, "NO DAEMON")

            daemon.start()
            page.await_text("#notices .sign", "RESTARTED")
            page.await_verdict("PAUSED")
            with phasediv.connect(daemon.run_dir, timeout_s=programs.PATIENCE_S) as control:
                control.resume()
            page.await_verdict("NO RESULTS")
            assert not any(page.each(".picture canvas, .modes", "e.checkVisibility()"))  # nothing of the old daemon's
            feeder.pair = simulation.pairs[0]
            page.await_verdict("LIVE")
            page.await_picture("channel_0")
            page.await_picture("restored")
            page.await_stamps([])
            page.check_logs()

            page.monitor_was_down = True
            monitor.process.send_signal(signal.SIGSTOP)  # harder than its death, which refuses the connection
            page.await_verdict("MONITOR DOWN")
            page.await_stamps(RESULT_PANELS | STATUS_PANELS | {"history"}, "MONITOR DOWN")
            page.await_ageing("daemon")
            monitor.process.kill()
            monitor.process.wait()
            with RunningMonitor(*options, port=monitor.port):
                page.await_verdict("LIVE")
                page.check_logs()
        finally:
            monitor.process.kill()
            monitor.process.wait()
            daemon.kill()


def test_markup_is_text_and_a_hidden_page_takes_no_images(page, folder):
    place = folder / MARKUP
    place.mkdir()
    y, x = np.mgrid[-1:1:64j, -1:1:64j]
    fits.writeto(folder / "basis.fits", np.array([x * x + y * y, x * y, x * x - y * y]))
    (folder / "basis.fits").rename(place / f"{MARKUP}.fits")
    estimator = f'object = "point"; basis_file = "{MARKUP}.fits";'
    config = CONFIG.replace("last_mode = 11;", estimator).replace(f"size = {programs.SIZE}", "size = 64")
    config = config.replace("bias =", "electrons_per_count = 1.0; bias =")
    config += 'recording = { folder = "."; start = true; min_free_mb = 1e12; buffer_mb = 4; };\n'
    daemon = RunningDaemon(place, config + QUICK_HEARTBEAT, [])
    pair = programs.simulate(daemon.config, folder / "star.fits", "--rms=30").pairs[0]
    daemon.start()
    try:
        with (
            RunningMonitor("--run-dir", daemon.run_dir) as monitor,
            Feeder(daemon.endpoint("frames"), pair),
            phasediv.Heartbeats(daemon.endpoint("coefficients")) as heartbeats,
        ):

            def await_images_wanted(wanted):
                wait_until(lambda: heartbeats.newest(programs.PATIENCE_S).images_wanted == wanted, "the subscription")

            page.open(monitor)
            page.await_verdict("LIVE")
            page.await_text("#daemon", re.escape(f"generation 1 · {daemon.config}"))
            page.await_text("#notices .sign", "NOT RECORDING")
            page.await_text("#daemon .alarm dd", f"failed.*{re.escape(MARKUP)}.*min_free_mb")
            page.await_text("#wavefront", f"No map.*{re.escape(MARKUP)}")
            page.await_text("#coefficients", f"{re.escape(MARKUP)}.*M4")
            strehl = float(page.await_text("#figures", r"Strehl ratio\s+([0-9.]+)")[1])
            assert strehl == pytest.approx(np.exp(-((2 * np.pi * 30 / 630) ** 2)), abs=0.03)
            assert not page.each("img", "1")

            await_images_wanted(True)
            shown = page.browser.current_window_handle
            page.browser.switch_to.new_window("tab")
            await_images_wanted(False)
            page.browser.close()
            page.browser.switch_to.window(shown)
            await_images_wanted(True)
            page.check_logs()
    finally:
        daemon.kill()
