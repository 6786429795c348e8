"""Every profile, and the generator that draws its histories."""

from __future__ import annotations

from collections.abc import Collection

from . import generate as literal
from .history import History
from .live import generate as live

PROFILES = [*literal.PROFILES, *live.PROFILES]


def generate(profile: str, seed: int, without: Collection[str] = ()) -> History:
    return (live if profile in live.PROFILES else literal).generate(profile, seed, without)
