"""phasediv-monitor as a process, a camera that keeps sending, and a browser."""

import json
import shutil
import subprocess
import sys
import threading
import urllib.request
from contextlib import suppress

import phasediv
from programs import PATIENCE_S, wait_until

COMMAND = sys.executable, "-m", "phasediv.monitor"


class RunningMonitor:
    def __init__(self, *options, port=0):
        command = [*COMMAND, "--port", str(port), *map(str, options)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        self.url = self.process.stdout.readline().strip()
        assert self.url.startswith("http://127.0.0.1:"), self.process.communicate()
        self.port = int(self.url.rstrip("/").rpartition(":")[2])

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        """Unless it was killed, it must stop cleanly, having had nothing to complain of."""
        was_running = self.process.returncode is None
        self.process.terminate()
        _, complaints = self.process.communicate(timeout=PATIENCE_S)
        assert not was_running or (self.process.returncode, complaints) == (0, "")

    def state(self, query=""):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.url}state?{query}", timeout=PATIENCE_S) as response:
            return json.load(response)

    def await_state(self, condition, what, query=""):
        return wait_until(lambda: state if condition(state := self.state(query)) else None, what)

    def await_verdict(self, title):
        return self.await_state(lambda state: state["verdict"]["title"] == title, title)


class Feeder(threading.Thread):
    """Sends `pair` five times a second, unless it is None, to whichever daemon is there."""

    def __init__(self, endpoint, pair):
        super().__init__()
        self.endpoint, self.pair, self.replayed = endpoint, pair, False
        self._done = threading.Event()

    def run(self):
        with phasediv.Camera(self.endpoint) as camera:
            while not self._done.wait(0.2):
                if (pair := self.pair) is not None:
                    with suppress(phasediv.Timeout):
                        camera.send(*pair, replayed=self.replayed, timeout_s=0.1)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self._done.set()
        self.join()


def start_browser():
    """The system's own, so that nothing is downloaded. None if there is none."""
    from selenium import webdriver

    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not program or not driver:
        return None
    options = webdriver.ChromeOptions()
    options.binary_location = program
    # Its sandbox does not start in a container, and it opens only the monitor's page.
    for flag in "--headless=new", "--no-sandbox", "--disable-dev-shm-usage", "--disable-gpu", "--window-size=1366,900":
        options.add_argument(flag)
    options.add_argument("--no-proxy-server")
    options.add_argument("--disable-background-networking")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))
