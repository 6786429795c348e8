"""A profile and a seed become a history."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from random import Random

from .ageing import FOLLOWER
from .ageing import PROFILES as AGEING
from .aggregates import Aggregates
from .clock import TRANSITIONS, Clocked, ClockedAggregates, ClockedNested, Transition
from .expressions import TEMPORAL, Value
from .history import (
    FAMILY,
    HUGE,
    NON_FINITE,
    History,
    Operation,
    Row,
    Source,
    SourceState,
    Step,
    View,
    Write,
)
from .joins import Joins, Relation
from .nested import Nested
from .operations import EXPORTS, LAYOUTS, VIEWS
from .plain import FORMATS
from .queries import queries
from .recursive import Recursive
from .tuning import tuned

# The seeds of a profile take its grammars in turn.
PROFILES: dict[str, list[type[Joins]]] = {
    "joins": [Joins],
    "aggregates": [Aggregates],
    "nested": [Nested],
    "operations": [Joins, Nested],
    "plain": [Joins, Nested, Aggregates, Recursive],
    "clock": [Clocked, ClockedNested, ClockedAggregates],
    "recursion": [Recursive],
    "freeze": [Joins, Nested, Aggregates, Nested, Aggregates, Recursive],
    "expire": [Joins, Nested, Aggregates, Nested, Aggregates, Recursive],
}

SMALL = ("0", "1", "1", "2", "2", "3", "NULL")
# Name: type, kind, values. `id` counts rows and `n` is a clock, so they are drawn separately.
COLUMNS: dict[str, tuple[str, str, tuple[str, ...]]] = {
    "id": ("INT", "int", ()),
    "n": ("INT", "int", ()),
    "k": ("INT", "int", SMALL),
    "j": ("BIGINT", "int", ("-1", *SMALL)),
    "s": ("TEXT", "text", ("'a'", "'a'", "'A'", "'b'", "''", "NULL")),
    "x": ("DOUBLE", "hostile", ("1e0", "2e0", "1e-1", "7e-1", "-25e-1", "33e-1", "NULL")),
    "y": ("DOUBLE", "real", ("0e0", "5e-1", "-15e-1", "2e0", "3e-1", "NULL")),
    "m": ("DECIMAL(9,2)", "decimal", ("0.10", "19.99", "-0.10", "5.00", "NULL")),
    "g": ("BIGINT", "big", ("9007199254740993", "9223372036854775807", "1", "7", "NULL")),
    "tz": ("TIMESTAMPTZ", "zoned", ()),
    "ts": ("TIMESTAMP", "local", ()),
    "d": ("DATE", "date", ()),
}
PROFILE_COLUMNS = {
    "joins": ["id", "k", "j", "s"],
    "aggregates": ["id", "n", "k", "s", "x", "y", "m", "g"],
    "nested": ["id", "n", "k", "j", "s"],
    "operations": ["id", "n", "k", "j", "s"],
    "plain": ["id", "n", "k", "j", "s"],
    "clock": ["id", "n", "k", "s", "tz", "ts", "d"],
    "recursion": ["id", "n", "k", "j", "s"],
    "freeze": ["id", "n", "k", "j", "s"],
    "expire": ["id", "n", "k", "j", "s"],
}


def generate(profile: str, seed: int, without: Collection[str] = ()) -> History:
    """`without` names constructs to leave out: the keywords of `Expressions.construct`."""
    family, member = divmod(seed, FAMILY)
    random = Random(f"{profile} family {family}")
    draw = Joins(random, without, [])
    shape = draw.construct(
        ordinary=20,
        append_mode={"joins": 1.5, "expire": 6}.get(profile, 0),
        first_write_wins=1.5 * (profile == "joins"),
        accumulate=3 * (profile == "aggregates"),
    )
    columns = tuple((name, COLUMNS[name][0]) for name in PROFILE_COLUMNS[profile])
    sources = []
    for number in range(random.randint(2, 3)):
        mode = "append" if shape == "append_mode" or draw.chance(0.25) else "merge"
        key = random.choices([("id",), ("id", "k"), ()], [5, 1, 3])[0]
        if shape in ("first_write_wins", "accumulate"):
            key = ("id",)
        dated = draw.construct(undated=2, replay=shape != "append_mode") == "replay"
        storage = draw.one("table", "table", "table", *FORMATS, "") if profile == "plain" else ""
        if profile in AGEING and shape == "ordinary":
            storage = draw.one("", "", "", FOLLOWER if profile == "expire" else "table")
        # A replay would be of a state from which rows have since expired.
        dated &= profile not in AGEING
        sources.append(Source(f"t{number}", columns, mode, key, dated, storage))

    layout = draw.one(*LAYOUTS) if profile == "operations" else ""
    if layout:
        sources[1] = replace(sources[0], name="t1")

    threads = 2 if draw.chance(0.05) else 1
    transition = TRANSITIONS[family % len(TRANSITIONS)]
    has_parents = profile in ("joins", "aggregates", "nested") and family % 5 == 3
    batches = writes(draw, sources, transition, 2 * has_parents)
    if profile == "clock":
        # A step in which only the clock moves.
        batches.insert(random.randint(1, len(batches)), ())
    clocks = transition.walk(random, len(batches)) if profile == "clock" else [""] * len(batches)
    done = operations(draw, layout, sources, len(batches)) if layout else [()] * len(batches)

    draw, name = Joins(Random(f"{profile} {seed}"), without, []), f"v{member}"
    if shape == "first_write_wins":
        views = [first_write_wins(draw, name)]
    elif shape == "accumulate":
        views = [accumulate(draw, name)]
    else:
        grammar = PROFILES[profile][seed % len(PROFILES[profile])]
        simplest = Clocked if profile == "clock" else Joins
        tables = [table(source) for source in sources]
        views = queries(draw, name, grammar, simplest, tables, shape == "append_mode")
    layout = "together" if profile == "plain" else layout
    drawn = zip(steps(draw, batches, views), done, clocks, strict=True)
    played = tuple(replace(step, operations=before, clock=clock) for step, before, clock in drawn)
    history = History(profile, seed, tuple(sources), tuple(views), played, threads, layout)
    history = tuned(replace(history, is_large=has_parents), family)
    if profile != "clock":
        return history
    # 'incremental' would refuse the clock in every row, so the check itself refuses a recompute.
    views = [replace(view, strategy="p := 1") for view in history.views]
    return replace(history, views=tuple(views), zone=transition.zone)


def table(source: Source) -> Relation:
    columns = [Value(name, COLUMNS[name][1], source.key == (name,)) for name, _ in source.columns]
    return Relation(source.name, columns)


def first_write_wins(draw: Joins, name: str) -> View:
    """An append view keyed by its first source, which keeps each key's first row."""
    scope = [Value("a.j", "int"), Value("b.j", "int"), Value("b.s", "text")]
    where = f" WHERE {draw.predicate(scope)}" if draw.chance(0.4) else ""
    query = f"SELECT a.id, a.s, b.j FROM t0 a {draw.one('', 'LEFT ')}JOIN t1 b ON a.k = b.id{where}"
    options = ", mode := 'append', pk := 'id', fail_on_conflict := false"
    options += f", log_drops := {draw.one('true', 'false')}"
    return View(name, query, "first_write_wins", options, ((where, ""),) if where else ())


def accumulate(draw: Joins, name: str) -> View:
    """`trickle_accumulate`, with the window query that must give the same rows."""
    x, real = draw.one("k", "m", "g", "y"), draw.one("y", "k")
    seen = f"list({{'v': {real}::DOUBLE, 't': n}}) FILTER ({real} IS NOT NULL) OVER w"
    decay = "exp(-0.5 * (b.t - a.t))"
    metrics = {
        "count()": "count(*) OVER w",
        **{f"{f}({x})": f"{f}({x}) OVER w" for f in ("sum", "min", "max", "lag")},
        f"lag({x}, 2)": f"lag({x}, 2) OVER w",
        f"first({x})": f"first_value({x} IGNORE NULLS) OVER w",
        f"product({real})": f"product({real}) OVER w",
        f"ema({real}, 0.25)": (
            f"list_reduce({seen}, lambda a, b: {{'v': 0.25 * b.v + 0.75 * a.v, 't': b.t}}).v"
        ),
        f"tema({real}, 0.5)": (
            f"list_reduce({seen}, lambda a, b: "
            f"{{'v': (1 - {decay}) * b.v + {decay} * a.v, 't': b.t}}).v"
        ),
        "convolution(y, [0.5, 2.0])": (
            "CASE WHEN count(*) OVER w > 1 "
            "THEN 0.5 * coalesce(lag(y) OVER w, 0) + 2 * coalesce(y, 0) END"
        ),
    }
    chosen = list(enumerate(draw.random.sample(list(metrics), draw.random.randint(1, 3))))
    by = draw.random.choice([[], ["k"], ["s"], ["k", "s"]])
    partition = f"PARTITION BY {', '.join(by)} " if by else ""
    items = ", ".join(f"{metrics[metric]} AS c{n}" for n, metric in chosen)
    query = f"SELECT *, {items} FROM t0 "
    query += f"WINDOW w AS ({partition}ORDER BY n, id ROWS UNBOUNDED PRECEDING)"
    spec = ", ".join(f"c{n}: '{metric}'" for n, metric in chosen)
    options = f", 't0', along := 'n'{f', by := {by}' if by else ''}, metrics := {{{spec}}}"
    return View(name, query, "accumulate", options)


class Changes:
    """Draws the writes to one source."""

    def __init__(self, draw: Joins, source: Source, transition: Transition) -> None:
        self.draw, self.source, self.transition = draw, source, transition
        self.state = SourceState(source)
        self.clock = 0
        self.hostile: tuple[str, ...] = HUGE

    def cell(self, name: str) -> str:
        draw = self.draw
        if name == "id":
            return "NULL" if draw.chance(0.03) else str(draw.random.randint(0, 3 + self.clock // 2))
        if name == "n":
            return str(draw.random.randint(0, self.clock) if draw.chance(0.25) else self.clock)
        if COLUMNS[name][1] in TEMPORAL:
            return self.transition.cell(draw.random, COLUMNS[name][1])
        if name == "x" and self.hostile and draw.chance(0.25):
            return draw.one(*self.hostile)
        return draw.one(*COLUMNS[name][2])

    def add(self, rows: list[Row], count: int) -> list[Row]:
        rows = list(rows)
        for _ in range(count):
            self.clock += self.draw.chance(0.8)
            if rows and not self.source.key and self.draw.chance(0.3):
                rows.append(self.draw.random.choice(rows))
                continue
            taken = {self.source.key_of(row) for row in rows if self.source.key}
            drawn = (tuple(self.cell(name) for name, _ in self.source.columns) for _ in range(9))
            if row := next((r for r in drawn if self.source.key_of(r) not in taken), None):
                rows.append(row)
        return rows

    def edit(self, row: Row) -> Row:
        names = [name for name, _ in self.source.columns]
        name = self.draw.one(*(name for name in names if name not in self.source.key))
        return tuple(self.cell(n) if n == name else v for n, v in zip(names, row, strict=True))

    def retract_hostile(self, rows: list[Row]) -> list[Row]:
        wild = {*HUGE, *NON_FINITE}
        kept = [row for row in rows if wild.isdisjoint(row) or self.draw.chance(0.5)]
        return [tuple("2e0" if value in wild else value for value in row) for row in kept]

    def next_write(self, last: bool) -> Write:
        draw, source, state = self.draw, self.source, self.state
        replay = source.dated and state.runs > 0 and draw.chance(0.4)
        base = state.before_last_run if replay else state.rows
        if last or source.mode == "append":
            self.hostile = ()
        elif state.runs:
            self.hostile = (*HUGE, *NON_FINITE)

        method = source.mode
        if not state.runs:
            rows = self.add([], 0 if draw.chance(0.07) else draw.random.randint(2, 5))
        elif method == "append":
            if replay and draw.chance(0.3):
                rows = state.rows[len(base) :]
            else:
                rereads = source.key and draw.chance(0.3)
                rows = self.add(base, draw.random.randint(0, 3))[0 if rereads else len(base) :]
        else:
            method = draw.one("merge", "merge", "apply", *(["upsert", "delete"] * bool(source.key)))
            rows = self.next_state(base, last)
            if last and base != self.retract_hostile(base):
                method = "merge"
            if method == "upsert":
                rows = [row for row in rows if row not in base or draw.chance(0.2)]
            elif method == "delete":
                rows = [row for row in base if row not in rows]
        write = Write(source.name, method, tuple(rows), replay)
        state.write(write)
        return write

    def keyed_write(self, new: range, gone: range) -> Write:
        """Rows come and go by keys that every source has, as lines do with their orders."""
        draw, source = self.draw, self.source
        names = [name for name, _ in source.columns]

        def row(**keys: int) -> Row:
            return tuple(str(keys[name]) if name in keys else self.cell(name) for name in names)

        rows = [row(id=it, n=it, k=draw.random.choice([it, it, new[0]]), j=it) for it in new]
        rows += rows[:1] * (not source.key and draw.chance(0.3))
        # A row comes before its parent.
        rows += [row(id=-new[0], k=new.stop, j=new.stop)] * draw.chance(0.2)
        if source.mode == "merge":
            leaving = [str(it) for it in gone if draw.chance(0.93)]
            rows += [it for it in self.state.rows if it[names.index("id")] not in leaving]
        write = Write(source.name, source.mode, tuple(rows))
        self.state.write(write)
        return write

    def next_state(self, base: list[Row], last: bool) -> list[Row]:
        draw = self.draw
        if draw.chance(0.07):
            return []
        rows = self.retract_hostile(base) if last or draw.chance(0.5) else base
        if draw.chance(0.07):
            return rows
        if draw.chance(0.75):
            rows = [self.edit(r) if draw.chance(0.3) else r for r in rows if draw.chance(0.8)]
        return self.add(rows, draw.random.randint(0 if rows else 1, 2))


def writes(
    draw: Joins, sources: list[Source], transition: Transition, keyed: int
) -> list[tuple[Write, ...]]:
    """The writes before each refresh. In `keyed` of them, all sources get the same keys."""
    changes = [Changes(draw, source, transition) for source in sources]
    batches = [tuple(change.next_write(last=False) for change in changes)]
    for start in range(20, 20 + 2 * keyed, 2):
        new, gone = range(start, start + 2), range(start - 2, start)
        batches.append(tuple(change.keyed_write(new, gone) for change in changes))
    count = draw.random.randint(3, 4) - keyed // 2
    for number in range(1, count + 1):
        last = number == count
        # The last step retracts every hostile float, so that any trace of one shows.
        chosen = [
            change
            for change in changes
            if draw.chance(0.7)
            or (last and any(set(r) & {*HUGE, *NON_FINITE} for r in change.state.rows))
        ]
        chosen = chosen or [draw.random.choice(changes)]
        batches.append(tuple(change.next_write(last) for change in chosen))
    return batches


def operations(
    draw: Joins, layout: str, sources: list[Source], count: int
) -> list[tuple[Operation, ...]]:
    """The operations before each of `count` batches of writes."""
    databases = LAYOUTS[layout]
    on_databases = dict.fromkeys(["copy_file", "copy_database", *EXPORTS], 1)
    on_databases |= {"swap_files": 2 * (layout == "copies"), "swap_tables": 2, "rename_views": 1}
    drawn: list[list[Operation]] = [[] for _ in range(count)]
    for database in databases:
        if draw.chance(0.4 if database == VIEWS else 0.7):
            first, last = sorted(draw.random.sample(range(1, count), 2))
            drawn[first].append(Operation("back_up", database))
            drawn[last].append(Operation("restore", database))
    for before in drawn[1:]:
        kind = draw.construct(**on_databases, replace_table=1, take_over=1, rename_source=1)
        targets = databases if kind in on_databases else [source.name for source in sources]
        before.append(Operation(kind, draw.one(*targets)))
    return [tuple(before) for before in drawn]


def steps(draw: Joins, batches: list[tuple[Write, ...]], views: list[View]) -> tuple[Step, ...]:
    def refresh() -> str | None:
        one_view = draw.random.choice([view for view in views if view.kind != "sql"]).name
        return draw.random.choices(["", one_view, None], [6, 2, 1.5])[0]

    first, *middle, last = batches
    return (Step(first, ""), *(Step(batch, refresh()) for batch in middle), Step(last, ""))
