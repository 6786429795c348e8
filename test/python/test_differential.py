"""Generated views and change histories equal a recompute at every refresh."""

import os
import sys
from pathlib import Path

import pytest
import support
from differential.history import FAMILY
from differential.profiles import PROFILES
from differential.runner import Options, report, run

# Each DuckDB plays other seeds: a few from each of several families.
HISTORIES = {"edits": 15, "large": 2, "freeze": 15, "expire": 15}
SOAK_SEEDS = {"edits": 5_000, "large": 300}


@pytest.mark.parametrize("profile", PROFILES)
def test_generated_histories_equal_a_recompute(profile, soak):
    step = FAMILY // 4
    seeds = range(support.IS_OLDEST, step * HISTORIES.get(profile, 24), step)
    if soak:
        seeds = range(SOAK_SEEDS.get(profile, 20_000))
    jobs = (os.cpu_count() or 1) if soak and profile != "large" else 1
    options = Options(profile, jobs=jobs)
    outcome = run(options, seeds)
    if outcome.failures:
        pytest.fail(report(options, outcome), pytrace=False)
    # The rest are histories on which plain DuckDB fails or disagrees with itself.
    assert outcome.passed >= 0.98 * len(seeds), report(options, outcome)


def test_a_seed_gives_the_same_history_in_another_process():
    histories = "[generate(profile, seed) for profile in PROFILES for seed in range(0, 200, 7)]"
    code = f"from differential.profiles import *; print({histories})"
    first, second = (
        support.run(
            sys.executable,
            "-c",
            code,
            cwd=Path(__file__).parent,
            env={**os.environ, "PYTHONHASHSEED": salt},
        )
        for salt in "12"
    )
    assert first.splitlines() == second.splitlines()
