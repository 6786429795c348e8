"""Builds the extension for a wheel, which holds it and so is for one platform."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

NAME = "duckstring.duckdb_extension"


class ExtensionHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if not os.environ.get("SKIP_BUILD"):
            if not shutil.which("cargo"):
                raise SystemExit(
                    "Building duckstring from source needs Rust: see https://rustup.rs"
                )
            subprocess.run(
                [sys.executable, root / "scripts/build_extension.py", "release"], check=True
            )
        build_data["force_include"][str(root / "build/release" / NAME)] = (
            f"duckstring_duckdb/{NAME}"
        )
        # DuckDB loads it, so it depends on no version of Python.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(tag=f"py3-none-{platform}", pure_python=False)
