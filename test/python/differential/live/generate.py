"""A seed becomes a history of the `large` or the `edits` profile."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from random import Random

from ..aggregates import Aggregates
from ..expressions import Expressions, Value
from ..history import FAMILY, History, Source, Step, View
from ..joins import Joins, Relation
from ..nested import Nested
from ..queries import queries
from ..recursive import Recursive
from ..tuning import tuned
from .bounded import Bounded, BoundedAggregates, BoundedNested, BoundedRecursive, Unbounded
from .events import COLUMNS, FOLLOWER, PLAIN, SECRET_IDS, Event, Rows, scatter

PROFILES: dict[str, list[type[Joins]]] = {
    "edits": [Joins, Nested, Aggregates, Recursive],
    "large": [Bounded, BoundedNested, BoundedAggregates, BoundedRecursive],
}
# Mode, key and storage.
KINDS = {
    "merge": ("merge", ("id",), ""),
    "follower": ("merge", ("id",), FOLLOWER),
    "append": ("append", ("id",), ""),
    "bag": ("merge", (), ""),
    "append_bag": ("append", (), ""),
    "plain": ("merge", ("id",), PLAIN),
    "plain_bag": ("merge", (), PLAIN),
}
# Families take these in turn, so that a short run has them all.
ROTATION = ("follower", "append", "bag", "follower", "append_bag")
CURSOR_TYPES = ("TIMESTAMP", "VARCHAR", "BIGINT", "TIMESTAMPTZ")
LARGE = 300_000


def generate(profile: str, seed: int, without: Collection[str] = ()) -> History:
    family, member = divmod(seed, FAMILY)
    draw = Expressions(Random(f"{profile} family {family}"), without)
    is_large = profile == "large"
    size = (
        LARGE + draw.random.randrange(0, 80_000, 1000) if is_large else draw.random.randint(6, 14)
    )
    kinds = ["merge", draw.one("plain", "plain_bag"), ROTATION[family % len(ROTATION)]]
    kinds += [draw.one(*KINDS)] if is_large else []
    if not is_large:
        kinds[:2] = draw.one("merge", "merge", "follower"), draw.one(*KINDS)
    columns = tuple((name, type_) for name, (type_, _) in COLUMNS.items())
    sources = [
        Source(f"t{number}", columns, mode, key, False, storage)
        for number, (mode, key, storage) in enumerate(KINDS[kind] for kind in kinds)
    ]
    # DuckDB 1.5 can store the sign of a zero only in a column that has one of the two.
    rows = Rows(size, ("-0.0", "0.0") if family % 3 == 2 else ("-0.0",))
    batches = Events(draw, rows, sources, family).batches()
    together = [draw.chance(0.5) for _ in batches[1:-1]]

    draw = Joins(Random(f"{profile} {seed}"), without, [])
    grammars = PROFILES[profile]
    views = drawn_views(draw, f"v{member}", grammars[seed % len(grammars)], grammars[0], sources)
    names = [view.name for view in views if view.kind != "sql"]
    alone = [draw.random.choice([*names, names[-1], names[-1], None]) for _ in together]
    refreshes = ["", *("" if it else own for it, own in zip(together, alone, strict=True)), ""]
    steps = tuple(Step((), *step) for step in zip(refreshes, batches, strict=True))
    threads = 4 if is_large else 1
    history = History(profile, seed, tuple(sources), tuple(views), steps, threads, rows=size)
    history = tuned(history, family)
    return replace(history, is_large=history.is_large and not is_large)


def drawn_views(
    draw: Joins, name: str, grammar: type[Joins], simplest: type[Joins], sources: list[Source]
) -> list[View]:
    tables = [
        Relation(it.name, [Value(n, kind, it.key == (n,)) for n, (_, kind) in COLUMNS.items()])
        for it in sources
    ]
    while True:
        try:
            views = queries(draw, name, grammar, simplest, tables)
        except Unbounded:
            continue
        if not issubclass(grammar, Bounded):
            return views
        # Only a whole part is sure to be bounded. Under the default strategy, size picks the way.
        strategy = draw.one(views[0].strategy, "strategy := 'auto'")
        parts = ([it for it in view.simpler if it[0] == view.query] for view in views)
        return [
            replace(view, simpler=tuple(simpler), strategy=strategy)
            for view, simpler in zip(views, parts, strict=True)
        ]


class Events:
    """Draws what happens before each refresh."""

    def __init__(self, draw: Expressions, rows: Rows, sources: list[Source], family: int) -> None:
        self.draw, self.rows, self.sources, self.family = draw, rows, sources, family
        self.is_large = rows.size >= LARGE
        # A fourth table is small beside the others.
        self.sizes = {it.name: rows.size if n < 3 else 500 for n, it in enumerate(sources)}
        self.ends = dict(self.sizes)
        self.count = 0

    def event(self, kind: str, target: str = "", method: str = "", **fields: object) -> Event:
        self.count += 1
        # On time, which text orders otherwise from 1000 on; late; or in the next century.
        stamp = str(self.count + self.draw.random.choice([990, 990, 990, 0, 2_600_000_000]))
        stamp = "NULL" if self.draw.chance(0.08) else stamp
        return replace(Event(kind, target, self.count, method, stamp=stamp), **fields)

    def some(self, source: Source) -> str:
        """A condition that holds for anything from no row to every row."""
        random, size = self.draw.random, self.sizes[source.name]
        start = random.randrange(size)
        percent = random.choice([1, 1, 10, 50, 90] if self.is_large else [20, 30, 50])
        forms = {
            "false": 1,
            f"id IS NOT DISTINCT FROM {random.choice([start, start, 1])}": 3,
            f"coalesce(id, 0) BETWEEN {start} AND {start + size * percent // 100}": 2,
            f"{scatter(random.randrange(60_000), 100)} < {percent}": 5,
            "true": 0.7,
        }
        return random.choices(list(forms), list(forms.values()))[0]

    def new_rows(self, source: Source) -> str:
        """Mostly past the last id; at times over ids that may have been deleted."""
        size = self.sizes[source.name]
        count = self.draw.random.choice([1, 2, 3, 1 + size // 100, size // 4])
        if self.draw.chance(0.25):
            return self.rows.select(source, 0, 2 * count, self.count)
        self.ends[source.name] += count
        return self.rows.select(source, self.ends[source.name] - count, count, self.count)

    def all_rows(self, source: Source) -> str:
        return self.rows.select(source, 0, self.sizes[source.name], self.count)

    def assignment(self) -> dict[str, str]:
        column = self.draw.one("n", "k", "k", "j", "s", "y", "m", "w")
        value = self.rows.value(column, self.count + 1)
        if column == "s" and self.draw.chance(0.5):
            value = "if(s = 'a', 'A', lower(s))"
        if column == "w" and len(self.rows.zeros) > 1:
            value = "if(w = 0, -w, w)"
        return {"column": column, "value": value}

    def difference(self, source: Source, parts: Collection[str]) -> dict[str, str]:
        fields = {part: self.some(source) for part in ("gone", "changed") if part in parts}
        added = self.new_rows(source) if "added" in parts else ""
        return {**fields, **self.assignment(), "added": added}

    def method(self, source: Source) -> str:
        if source.storage:
            ways = ["statements"] * 4 + ["rebuild"] + ["filter"] * 2 * (source.storage == FOLLOWER)
            return self.draw.one(*ways)
        if source.mode == "append":
            return "append"
        return self.draw.one("merge", "merge", "apply", *["upsert", "delete"] * bool(source.key))

    def write(self, source: Source) -> list[Event]:
        method = self.method(source)
        parts = {"append": ["added"], "upsert": ["changed", "added"], "delete": ["gone"]}.get(
            method, [it for it in ("gone", "changed", "added") if self.draw.chance(0.65)]
        )
        fields = self.difference(source, parts)
        return [self.event("write", source.name, method, staged=self.draw.chance(0.3), **fields)]

    def fill(self, source: Source) -> list[Event]:
        method = self.method(source).replace("delete", "upsert")
        return [self.event("write", source.name, method, added=self.all_rows(source), staged=True)]

    def empty(self, source: Source) -> list[Event]:
        if source.mode == "append":
            return self.write(source)
        method = "statements" if source.storage else "merge"
        return [self.event("write", source.name, method, gone="true")]

    def update_all(self, source: Source) -> list[Event]:
        if source.mode == "append":
            return self.write(source)
        method = "statements" if source.storage else "merge"
        fields = {"changed": "true", "column": "j", "value": "coalesce(j + 1, 0)"}
        return [self.event("write", source.name, method, **fields)]

    def purge(self, source: Source) -> list[Event]:
        """Most rows go, and a checkpoint closes the gaps while the next snapshot is merged."""
        if source.storage or source.mode == "append":
            return self.write(source)
        most, few = (f"{scatter(self.count + n, 100)} < {n}" for n in (60, 5))
        fields = {"changed": few, "column": "k", "value": "coalesce(3 - k, 0)"}
        kind = "write_in_checkpoint" if self.is_large else "write"
        return [
            self.event("checkpoint"),
            self.event("write", source.name, "delete" if source.key else "apply", gone=most),
            self.event(kind, source.name, "merge", **fields),
            *self.fill(source),
        ]

    def take_over(self, source: Source, is_empty: bool = False) -> list[Event]:
        if source.storage == FOLLOWER:
            return [
                self.event("write", source.name, "rebuild", changed="true", **self.assignment())
            ]
        method = "upsert" if source.key and source.mode == "merge" else source.mode
        is_empty = is_empty or self.draw.chance(0.3)
        added = self.all_rows(source) if is_empty else self.new_rows(source)
        fields = {"gone": str(is_empty).lower(), "added": added, "staged": True}
        return [self.event("take_over", source.name, method, **fields)]

    def pause(self) -> list[Event]:
        return [self.event(it) for it in ("checkpoint", "reopen") if self.draw.chance(0.3)]

    def edit(self, source: Source) -> list[Event]:
        form = self.draw.construct(edit_rows=5, edit_twice=2, edit_columns=1.5, edit_swap=2)
        if form == "edit_columns":
            how = self.draw.one("add", "add", "widen", "drop", "rename", "retype")
            return [self.event("alter", source.name, how), *self.pause()]
        if form == "edit_swap":
            # One row for another, so that the table keeps its size.
            gone = f"id IS NOT DISTINCT FROM {self.draw.random.randrange(self.sizes[source.name])}"
            added = self.rows.select(source, self.ends[source.name], 1, self.count)
            self.ends[source.name] += 1
            return [self.event("edit", source.name, gone=gone, added=added), *self.pause()]
        events = []
        for _ in range(1 + (form == "edit_twice")):
            part = "changed" if form == "edit_twice" else self.draw.one("gone", "changed", "added")
            events.append(self.event("edit", source.name, **self.difference(source, [part])))
            events += [self.event("checkpoint")] * (form == "edit_twice")
        return events + self.pause() + (self.write(source) if self.draw.chance(0.4) else [])

    def edit_views(self, _: Source) -> list[Event]:
        how = self.draw.one("insert", "update", "update", "delete", "alter")
        events = [self.event("edit_views", method=how)]
        if how == "update" and self.draw.chance(0.5):
            events = [*events, self.event("checkpoint")] * 2
        return events + self.pause()

    def columns(self, source: Source) -> list[Event]:
        how = self.draw.one("add", "add", "widen", "drop", "retype")
        return [self.event("change_columns", source.name, how, added=self.new_rows(source))]

    def erase(self, source: Source) -> list[Event]:
        if source.storage == PLAIN or not source.key:
            source = self.sources[0]
        step = 7 + self.sizes[source.name] // self.draw.random.choice([3, 1000])
        keys = f"SELECT i::INT AS id FROM range({self.ends[source.name] + 12}) r(i) "
        keys += f"WHERE i IN ({SECRET_IDS}) OR i % {step} = 6"
        return [self.event("erase", source.name, added=keys)]

    def anything(self) -> list[Event]:
        source = self.draw.random.choice([*self.sources, self.sources[2]])
        form = self.draw.construct(
            write=12,
            fill=1,
            empty=0.6,
            update_all=0.5,
            purge=0.3,
            take_over=0.7,
            edit=3.5,
            edit_views=1.5,
            columns=2,
            erase=1.5,
        )
        events: list[Event] = getattr(self, form)(source)
        return events

    def batches(self) -> list[tuple[Event, ...]]:
        draw, sources = self.draw, self.sources
        cursor = CURSOR_TYPES[self.family // 2 % len(CURSOR_TYPES)]
        steps: list[list[Event]] = [[] for _ in range(5 if self.is_large else 7)]
        for source in sources:
            is_empty = source is not sources[0] and draw.chance(0.2)
            added = self.rows.select(source, 0, 0, 0) if is_empty else self.all_rows(source)
            how = draw.construct(no_cursor=1, cursor=6)
            steps[0].append(self.event("create", source.name, how, added=added, value=cursor))
            steps[draw.random.randint(1, 2)] += self.fill(source) if is_empty else []
        if self.is_large:
            # What DuckDB gets wrong only at this size, and only in a race, is in every family.
            inlet = sources[0 if sources[2].storage else 2]
            steps[1] += self.purge(sources[0])
            steps[draw.random.randint(2, 3)] += self.update_all(sources[1])
            steps[draw.random.randint(1, 3)] += self.take_over(inlet, is_empty=True)
        for step in steps[1:]:
            if self.is_large and draw.construct(alone=1, rival=1) == "rival":
                step.insert(len(step) * (step is steps[1]), self.event("admit_rival"))
            for _ in range(draw.random.randint(2, 3)):
                step += self.anything()
            step += self.pause()
        return [tuple(step) for step in steps]
