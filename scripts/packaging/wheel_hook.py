"""Has make build and install the files, and puts them into the wheel as data. The wheel holds no Python."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# What pip sets for its own build environment would mislead the one that make sets up.
BUILD_VARIABLES = ("PYTHON", "PIP_BUILD_TRACKER", "MAKE", "MFLAGS")


class MakeHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not shutil.which("make"):
            raise SystemExit("Building cudatrace needs make, on Debian or Ubuntu. Elsewhere, install a built wheel.")
        self.tree = Path(tempfile.mkdtemp())
        environment = {name: value for name, value in os.environ.items() if not name.startswith(BUILD_VARIABLES)}
        command = ["make", f"-j{os.cpu_count()}", "install", f"DESTDIR={self.tree}", "PREFIX=", "LIBDIR=/lib"]
        subprocess.run(command, cwd=self.root, env=environment, check=True)
        build_data["tag"] = "py3-none-manylinux_2_17_x86_64.manylinux2014_x86_64"
        build_data["pure_python"] = False
        data = [path for folder in ("lib", "share") for path in (self.tree / folder).rglob("*") if path.is_file()]
        build_data["shared_scripts"] = {str(self.tree / "bin/cudatrace"): "cudatrace"}
        build_data["shared_data"] = {str(path): str(path.relative_to(self.tree)) for path in data}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self.tree)
