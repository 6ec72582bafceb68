"""Starting a local Dask cluster, or connecting to one that exists."""

# Much of Dask has no types.
# mypy: allow-untyped-calls

import itertools
import logging
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dask
from dask.system import CPU_COUNT
from distributed import Client, Nanny, Scheduler, Security, SpecCluster

from ..errors import Error
from .writing import counted, say

_LOOPBACK = "127.0.0.1"
_DEVICES = "CUDA_VISIBLE_DEVICES"


def _gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them. Empty if that cannot be told."""
    if _DEVICES in os.environ:
        named = (name.strip() for name in os.environ[_DEVICES].split(","))
        return list(itertools.takewhile(lambda name: name and not name.startswith("-"), named))  # as CUDA reads it
    try:
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]  # its numbers may not be CUDA's
        return subprocess.run(query, capture_output=True, text=True, check=True, timeout=60).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []


def worker_environments(backend: str, asked_count: int | None, file_count: int) -> list[dict[str, str]]:
    """One for each local worker. More workers than GPUs take them in turn."""
    places: list[dict[str, str]] = [{}] * CPU_COUNT
    if backend != "cpu":
        places = [{_DEVICES: gpu} for gpu in _gpus()] or [{}]
    return list(itertools.islice(itertools.cycle(places), min(asked_count or len(places), file_count)))


@contextmanager
def local(environments: list[dict[str, str]], scratch: Path, dashboard_port: int | None) -> Iterator[Client]:
    """Whoever reaches a scheduler can run code on its workers, so it takes only a key that is made for this run.

    Dask opens its HTTP ports even without a dashboard, so they too are put on loopback, and given no pages."""
    settings: dict[str, object] = {
        "temporary-directory": str(scratch),
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,
        "distributed.diagnostics.nvml": False,
    }
    if not dashboard_port:
        settings["distributed.scheduler.http.routes"] = []
    security = Security.temporary()
    place = {"host": _LOOPBACK, "protocol": "tls://", "security": security, "dashboard_address": f"{_LOOPBACK}:0"}
    scheduler = place | {
        "port": 0,
        "dashboard": bool(dashboard_port),
        "dashboard_address": f"{_LOOPBACK}:{dashboard_port or 0}",
    }
    worker = place | {
        "nthreads": 1,
        "memory_limit": 0,
        "silence_logs": logging.CRITICAL,
        "preload": ["import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)\n"],  # Ctrl-C is ours to handle
    }
    workers = {n: {"cls": Nanny, "options": worker | {"env": env}} for n, env in enumerate(environments)}
    with (
        dask.config.set(settings),
        SpecCluster(
            workers, {"cls": Scheduler, "options": scheduler}, security=security, silence_logs=logging.CRITICAL
        ) as cluster,
        Client(cluster) as client,
    ):
        gpus = ", ".join(dict.fromkeys(env[_DEVICES] for env in environments if env))
        say(f"started {counted(len(workers), 'worker')}{f' on GPU {gpus}' if gpus else ''}")
        if dashboard_port:
            say(f"the dashboard is at {cluster.dashboard_link}")
        yield client


@contextmanager
def existing(address: str, wait_s: int) -> Iterator[Client]:
    for name in ("distributed", "distributed.client"):  # they log tracebacks for what we put in words
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=wait_s)
    except (OSError, ValueError, TypeError) as error:
        raise Error(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        yield client
