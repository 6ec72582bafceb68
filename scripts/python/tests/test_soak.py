"""A short run of scripts/soak."""

import subprocess
import sys

import programs


def test_a_short_soak_passes(monkeypatch):
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "32768")  # glibc's heap would settle only after some fifty reloads
    small = "--size=128 --sampling=2 --last-mode=11 --path-pairs=6 --budget-us=1e6 --turn-s=0.1".split()
    command = [sys.executable, programs.ROOT / "scripts/soak", "--pairs=3000", "--rate=300", *small]
    done = subprocess.run([*command, "--backend", programs.BACKEND], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ok:     no valid result is wrong" in done.stdout
