"""Forces what views keep of their sources and stages, and says what they may then recompute."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random

KEEP = "DUCKSTRING_KEEP"
LEVELS = ("nothing", "digests", "partials", "mirror")
EVERYTHING = "mirror;0"


def drawn(random: Random, steps: int) -> list[str]:
    """A value of the variable for each step. Most last a while, so that changes meet them."""
    if random.random() < 0.25:
        return [""] * steps
    levels, state, keeps = "", "", []
    for _ in range(steps):
        if not levels or random.random() < 0.35:
            levels = ",".join(random.choices(LEVELS, [1, 3, 3, 2], k=random.choice([1, 1, 2])))
        if not state or random.random() < 0.35:
            state = random.choice(["0", "0", "0", "0", "1", "2", "9", "none"])
        keeps.append(f"{levels};{state}")
    return keeps


@contextmanager
def keeping(keep: str) -> Iterator[None]:
    if keep:
        os.environ[KEEP] = keep
    try:
        yield
    finally:
        os.environ.pop(KEEP, None)


def may_run_unasked(before: str) -> bool:
    """Whether a view may find work though no row of a source has changed."""
    return bool(before) and set(before.split(";")[0].split(",")) != {"mirror"}


def explains(before: str, now: str, reason: str, is_rewritten: bool = True) -> bool:
    """Whether a view that kept `before`, and is to keep `now`, may recompute for that `reason`."""
    (had, had_state), (has, has_state) = ((it or EVERYTHING).split(";") for it in (before, now))
    is_in_place = "digests" in had or "partials" in had
    causes = {
        "": "none" in (had_state, has_state),
        "keeps no state|kept no state": (had_state, has_state) != ("0", "0"),
        "nothing was kept of": "nothing" in had,
        "what is kept of|had to be built afresh|had no mirror": had != has,
        "read in another way|where its rows lie": is_in_place,
        "rewritten": is_in_place and is_rewritten,
    }
    return any(is_due and re.search(cause, reason) for cause, is_due in causes.items())
