"""The package as its users get it: into an empty environment, from a wheel or from a git URL."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from programs import ROOT

CLIENT = """
import sys, phasediv
from astropy.io import fits
from importlib.metadata import version

assert phasediv.__file__.startswith(sys.prefix) and version("phasediv") == phasediv.__version__
config, frames, run_dir = sys.argv[1:]
pair = fits.getdata(frames)[0]
with phasediv.connect(run_dir, timeout_s=60) as daemon, phasediv.Sensor(config) as sensor:
    print(daemon.measure(*pair).rms_nm, sensor.solve(*pair).rms_nm)
"""
PIP = sys.executable, "-m", "pip", "--quiet"


def run(*command, cwd=None):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_"))}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def checkout(tmp_path):
    """Of the working tree, whether or not that is committed."""
    litter = shutil.ignore_patterns("__pycache__", "*.egg-info", "build")
    shutil.copytree(ROOT / "scripts/python", tmp_path / "checkout/scripts/python", ignore=litter)
    return tmp_path / "checkout"


def wheel(checkout):
    source = checkout / "scripts/python/src"
    files = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", checkout, source.parent)
    (path,) = checkout.glob("phasediv-*-py3-none-any.whl")
    with zipfile.ZipFile(path) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == files
    return path


def git_url(checkout):
    run("git", "init", cwd=checkout)
    run("git", "add", ".", cwd=checkout)
    settings = "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"
    run("git", *settings, "commit", "--message=Package", cwd=checkout)
    return f"git+{checkout.as_uri()}#subdirectory=scripts/python"


@pytest.mark.parametrize("origin", [wheel, git_url])
def test_the_installed_package_talks_to_the_daemon(origin, checkout, tmp_path, daemon, simulation):
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    run(*PIP, "--python", python, "install", "--no-compile", origin(checkout))
    printed = run(python, "-c", CLIENT, simulation.config, simulation.path, daemon.run_dir, cwd=tmp_path)
    assert [float(word) for word in printed.split()] == pytest.approx([50, 50], abs=3)
    assert {"phasediv-monitor", "phasediv-batch"} <= {path.name for path in python.parent.iterdir()}
    shutil.rmtree(tmp_path / "venv")
