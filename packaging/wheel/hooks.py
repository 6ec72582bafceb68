"""Hatchling's hooks for the pyproject.toml at the root. They describe no build: the Makefile does."""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


class Metadata(MetadataHookInterface):  # type: ignore[misc]
    def update(self, metadata: dict[str, Any]) -> None:
        package = tomllib.loads(Path(self.root, "scripts/python/pyproject.toml").read_text("utf-8"))["project"]
        metadata.update({field: package[field] for field in metadata["dynamic"] if field in package})
        metadata["dependencies"] += package["optional-dependencies"]["plot"]
        metadata["scripts"] |= {program: f"phasediv_native:{program}" for program in ("phasediv", "phasedivd")}


class Build(BuildHookInterface):  # type: ignore[misc]
    def _output(self, script: str) -> str:
        return " ".join(
            subprocess.run(["bash", "-c", script], cwd=self.root, stdout=subprocess.PIPE, text=True).stdout.split()
        )

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._staged = tempfile.TemporaryDirectory()
        # make's options come from the environment. A build for the cards at hand takes a fraction of the time.
        environment = {"BUILD": "build/pip", **os.environ, "MAKEFLAGS": ""}
        if "CUDA_ARCHS" not in environment and (archs := self._output("source scripts/lib/cards.sh; archs_of_cards")):
            environment["CUDA_ARCHS"] = archs
        make = 'make --silent -j"$(nproc)" wheel-files DESTDIR="$0"'
        if subprocess.run(["bash", "-c", make, self._staged.name], cwd=self.root, env=environment).returncode:
            missing = self._output("scripts/setup --dry-run")
            remedy = (
                f"Install what it lacks, and try again: sudo apt-get install {missing}" if missing else "See above."
            )
            sys.exit(f"phasediv could not be built. {remedy}")
        build_data["force_include"][self._staged.name] = "phasediv_native"
        build_data["pure_python"] = False
        # The library is called through ctypes, so one wheel serves every Python.
        build_data["tag"] = f"py3-none-{sysconfig.get_platform().replace('-', '_')}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._staged.cleanup()
