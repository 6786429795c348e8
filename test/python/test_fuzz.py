"""Random names and metrics either work or get a plain error. The manifest is fuzzed in Rust."""

import random

import duckdb
from support import call

NOISE = [*'""\'.,;()[] \n\\$%*-', "--", "/*", "é", "🦆", "\0", "a", "B", "main", "memory", "select"]
METRICS = [
    *("count()", "sum(x)", "min(x)", "first(x)", "lag(x, 2)", "product(x + id)"),
    *("ema(x, 0.5)", "tema(x, 1e-3)", "convolution(x, [1, -0.5])"),
]
METRIC_NOISE = [*NOISE, "x", "0", "-1", "1e999", "NULL", "'nan'", "[]", " OVER ()", "DISTINCT "]


def attempt(con, sql, parameters):
    """The call's report, or None if it was refused."""
    try:
        return call(con, sql, parameters)[0]
    except duckdb.InvalidInputException as error:
        assert "trickle_" in str(error), (parameters, error)
        assert not any(word in str(error) for word in ("INTERNAL", "panic")), (parameters, error)
        return None


def test_names(con, soak):
    rng, accepted, rounds = random.Random(1), 0, 3000 if soak else 60
    call(con, "CREATE TABLE bystander AS SELECT 1 AS id")
    for _ in range(rounds):
        name = "".join(rng.choices(NOISE, k=rng.randint(0, 5)))
        if rng.random() < 0.2:
            name = '"' + name.replace('"', '""') + '"'
        if report := attempt(con, "CALL trickle_merge(?, 'bystander')", [name]):
            accepted += 1
            stored = '"' + report["name"].replace('"', '""') + '"'
            assert call(con, f"FROM {stored}") == [{"id": 1}], name
            call(con, "CALL trickle_drop(?)", [name])
        assert call(con, "SHOW TABLES") == [{"name": "bystander"}], name
    assert 0.1 * rounds < accepted < 0.9 * rounds


def test_metrics(con, soak):
    rng, accepted, rounds = random.Random(2), 0, 3000 if soak else 60
    call(con, "CALL trickle_merge('t', 'SELECT range AS id, range / 2 AS x FROM range(3)')")
    define = "CALL trickle_accumulate('v', 't', along := 'id', metrics := {m: ?})"
    for _ in range(rounds):
        metric = rng.choice(METRICS)
        start = rng.randrange(len(metric))
        metric = metric[:start] + rng.choice(METRIC_NOISE) + metric[start + rng.randrange(3) :]
        accepted += bool(attempt(con, define, [metric]))
        if accepted:
            assert [list(row) for row in call(con, "FROM v")] == [["id", "x", "m"]] * 3, metric
    assert 0 < accepted < rounds / 2
