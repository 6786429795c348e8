"""A copy of a dbt project, in which some models have one materialization or another."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import duckdb

from .measure import Connection, Settings, Timing, WrongResult, scalar
from .tpch_data import ROOT

SIDES = {"duckstring": "trickle", "recompute": "table"}


class Project:
    def __init__(self, settings: Settings, folder: str, name: str, materialized: str) -> None:
        self.directory = settings.scratch / f"{name}_{materialized}"
        self.file = self.directory / f"{name}.duckdb"
        self.environment = os.environ | {
            "MATERIALIZED": materialized,
            "DUCKSTRING_EXTENSION": str(settings.extension),
            "DO_NOT_TRACK": "1",
            # As after a plain `pip install`, dbt need not compile itself at each start.
            "PYTHONDONTWRITEBYTECODE": "",
        }
        shutil.copytree(Path(__file__).parent / folder, self.directory)
        shutil.copytree(ROOT / "dbt", self.directory / "dbt_packages/duckstring")

    def connect(self) -> Connection:
        return duckdb.connect(self.file).execute("SET enable_progress_bar = false")

    def megabytes_stored(self) -> float:
        """Without the free blocks, of which a rebuild leaves many."""
        with self.connect() as con:
            used = "SELECT used_blocks * block_size FROM pragma_database_size()"
            return float(scalar(con, used)) / 1e6

    def run(self) -> None:
        command = [str(Path(sys.executable).parent / "dbt"), "run"]
        done = subprocess.run(
            command, cwd=self.directory, env=self.environment, capture_output=True, text=True
        )
        if done.returncode:
            raise WrongResult(f"dbt failed:\n{done.stdout}")

    def results(self) -> Any:
        return json.loads((self.directory / "target/run_results.json").read_text())

    def models(self) -> dict[str, Timing]:
        """The time that dbt gives for each model of its last run, and its strategy."""
        return {
            it["unique_id"].split(".")[-1]: Timing(
                it["execution_time"] * 1000, it["adapter_response"].get("code") or ""
            )
            for it in self.results()["results"]
            if it["unique_id"].startswith("model.")
        }
