"""A GPU that is present but unusable is reported wherever a backend is chosen."""

import re
import subprocess
import sys

import programs
import pytest

import phasediv

# Shows the programs the PCI bus of a folder, and no other sign of a GPU.
OTHER_BUS = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found)
{
    if (strstr(pattern, "nvidia"))
        pattern = "/dev/null/none";
    else if (strstr(pattern, "/sys/bus/pci/"))
        pattern = getenv("DEVICES");
    return ((__typeof__(glob) *)dlsym(RTLD_NEXT, "glob"))(pattern, flags, on_error, found);
}
"""
GPU = "pci:v000010DEd00002330sv000010DEsd000016C1bc03sc02i00"
ITS_AUDIO = "pci:v000010DEd000010F8sv000010DEsd000012A3bc04sc03i00"
OTHER_MAKER = "pci:v00008086d00009A49sv00001028sd00000A20bc03sc00i00"
AUTO = programs.CONFIG.replace(f'"{programs.BACKEND}"', '"auto"')
WARNING = r"GPU cannot be used, so the slower cpu backend runs: .*; (install|check|build) "


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", tmp_path / "bus.so", "-xc", "-"], input=OTHER_BUS.encode(), check=True
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "auto.cfg").write_text(AUTO)
    monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "bus.so"))
    monkeypatch.setenv("DEVICES", f"{tmp_path}/*.alias")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "999")  # so that a real one is unusable too
    return lambda *aliases: [(tmp_path / f"{n}.alias").write_text(alias + "\n") for n, alias in enumerate(aliases)]


def said(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=programs.PATIENCE_S, check=True)
    return done.stdout + done.stderr


def test_every_way_in_warns_with_a_remedy(simulation, plug_in, start_daemon):
    plug_in(OTHER_MAKER, GPU)
    (warning,) = programs.json_lines("check", "-c", "auto.cfg")[0]["warnings"]
    assert re.search(WARNING, warning)
    assert said("phasediv", "solve", "-c", "auto.cfg", simulation.path).count(f"warning: {warning}") == 1
    assert f"DeviceWarning: {warning}" in said(sys.executable, "-c", "import phasediv; phasediv.Sensor('auto.cfg')")
    daemon = start_daemon(base=AUTO)
    assert f"warning: backend cpu: {warning}" in daemon.log.read_text()
    assert f"WARNING    {warning}" in said("phasediv", "ctl", "--run-dir", daemon.run_dir, "status")
    with phasediv.connect(daemon.run_dir, timeout_s=programs.PATIENCE_S) as connection:
        assert connection.status()["backend_warning"] == warning


def test_no_gpu_a_hidden_one_and_a_chosen_cpu_are_no_cause(plug_in, monkeypatch):
    check = "phasediv", "check", "-c", "auto.cfg"
    plug_in(OTHER_MAKER, ITS_AUDIO)
    assert "warning" not in said(*check)
    plug_in(GPU)
    assert "warning" in said(*check) and "warning" not in said(*check, "--backend", "cpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "warning" not in said(*check)
