"""Runs the examples in docs/python.md."""

import re
import shutil
import threading

import numpy as np
import programs
import pytest
from programs import PATIENCE_S, ROOT

import phasediv

ONE_WAVEFRONT, LOOP, SENDING, CONTROL, SOLVING, RECORDINGS = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL
)


class Enough(Exception):
    pass


class Mirror:
    def __init__(self):
        self.changes_nm = []

    def add(self, change_nm):
        self.changes_nm.append(change_nm)
        if len(self.changes_nm) == 2:
            raise Enough


@pytest.fixture
def scope(simulation, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(simulation.config, "sensor.cfg")
    focused, defocused = simulation.pairs[0]
    return {"phasediv": phasediv, "mirror": Mirror(), "focused": focused, "defocused": defocused}


@pytest.fixture
def truth_nm(simulation):
    return np.array(simulation.truths[0]["coefficients_nm"])


@pytest.fixture
def default_daemon(start_daemon, folder, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(folder))
    return start_daemon(programs.QUICK_HEARTBEAT, "--run-dir", folder / "phasediv")


@pytest.fixture(params=[0, 25], ids=["plain", "reference"])
def residual_nm(request, default_daemon, truth_nm):
    """Gives the daemon a reference of so much defocus."""
    if request.param:
        with default_daemon.config.open("a") as config:
            config.write(f"output = {{ reference_nm = ((4, {request.param})); }};")
        with phasediv.connect(timeout_s=PATIENCE_S) as daemon:
            daemon.reload()
    return truth_nm - request.param * (np.arange(2, 12) == 4)


def test_one_wavefront_in_five_lines(scope, tmp_path):
    point = programs.CONFIG.replace("last_mode", 'object = "point"; last_mode').replace(
        "bias", "electrons_per_count = 1; bias"
    )
    (tmp_path / "star.cfg").write_text(point.replace("128", "48"))
    (truth,) = programs.json_lines("simulate", "-c", "star.cfg", "star.fits")
    exec(ONE_WAVEFRONT, scope)
    assert len([line for line in ONE_WAVEFRONT.splitlines() if line]) <= 5 and (tmp_path / "fit.png").exists()
    np.testing.assert_allclose(scope["fit"].coefficients_nm[2:10], truth["coefficients_nm"][2:], atol=2)


def test_the_loop_of_five_lines(scope, simulation, residual_nm):
    done = threading.Event()

    def expose():
        with phasediv.connect(timeout_s=PATIENCE_S) as daemon:
            while not done.wait(0.02):
                daemon.measure(*simulation.pairs[0])

    camera = threading.Thread(target=expose)
    camera.start()
    try:
        with pytest.raises(Enough):
            exec(LOOP, scope)
    finally:
        done.set()
        camera.join()
    assert len([line for line in LOOP.splitlines() if line]) <= 5
    np.testing.assert_allclose(scope["mirror"].changes_nm, [-0.3 * residual_nm] * 2, atol=1)


def test_sending_and_control(default_daemon, scope, residual_nm, capsys):
    exec(SENDING, scope)
    np.testing.assert_allclose(scope["mirror"].changes_nm, [-0.5 * residual_nm], atol=1.5)
    default_daemon.config.write_text("nonsense")
    exec(CONTROL, scope)
    assert "the old config runs on" in capsys.readouterr().out


def test_solving(scope, capsys):
    exec(SOLVING, scope)
    assert "Z11 spherical" in capsys.readouterr().out
    assert scope["result"].valid and scope["sharp"].std() > scope["focused"].std()


def test_recordings(scope):
    shutil.copy(programs.RECORDING, "rec.fits")
    exec(RECORDINGS, scope)
    assert scope["result"].valid
