"""Generated views and change histories equal a recompute at every refresh."""

import os

import pytest
from differential.generate import PROFILES
from differential.runner import Options, report, run


@pytest.mark.parametrize("profile", PROFILES)
def test_generated_histories_equal_a_recompute(profile, soak):
    seeds = range(20_000 if soak else 60)
    options = Options(profile, jobs=(os.cpu_count() or 1) if soak else 1)
    outcome = run(options, seeds)
    if outcome.failures:
        pytest.fail(report(options, outcome), pytrace=False)
    # The rest are histories on which plain DuckDB fails or disagrees with itself.
    assert outcome.passed >= 0.98 * len(seeds), report(options, outcome)
