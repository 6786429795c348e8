"""DuckDB's access settings bind our connections as they bind the caller's."""

import duckdb
import pipeline
import pytest
from pipeline import REFRESH
from support import call, connect, literal


def readers_of(file):
    """A call for each way in which a path can reach one of our connections."""
    rows, count = f"FROM {literal(file)}", f"(SELECT count(*) FROM {literal(file)})"
    metric = "trickle_accumulate('{}', 't', along := 'id', metrics := {{m: {}}})".format
    return [
        f"trickle_merge('a', {literal(file)})",
        f"trickle_append('b', {literal(rows)})",
        f"trickle_view('c', {literal(rows)})",
        f"trickle_view('d', {literal(f'SELECT id, {count} AS n FROM t')})",
        f"trickle_view('e', {literal(f'SELECT content FROM read_text({literal(file)})')})",
        f"trickle_join('f', 't', {literal(file)}, keys := 'id')",
        metric("g", literal(f"sum({count})")),
        # A metric's constant is evaluated on the second, probing connection.
        metric("h", literal(f"lag(id, {count})")),
    ]


@pytest.mark.parametrize("is_locked", [False, True])
def test_only_allowed_directories_are_read(con, tmp_path, is_locked):
    for folder in ["open", "shut"]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.csv").write_text("id\n1\n")
    call(con, "CALL trickle_merge('t', 'SELECT 1 AS id')")
    call(con, f"CALL trickle_view('early', $$FROM {literal(tmp_path / 'shut/a.csv')}$$)")
    call(con, f"SET allowed_directories = [{literal(tmp_path / 'open')}]")
    call(con, f"SET enable_external_access = false; SET lock_configuration = {is_locked}")
    for function in [*readers_of(tmp_path / "shut/a.csv"), "trickle_refresh(name := 'early')"]:
        with pytest.raises(duckdb.Error, match="disabled by configuration|must be a whole number"):
            call(con, f"CALL {function}")
    for function in readers_of(tmp_path / "open/a.csv"):
        assert call(con, f"CALL {function}")[0]["inserted"] == 1
    for function in ["trickle_publish('c', {})", "trickle_draw('drawn', {})"]:
        with pytest.raises(duckdb.Error, match="disabled by configuration"):
            call(con, "CALL " + function.format(literal(tmp_path / "shut/c")))
        assert call(con, "CALL " + function.format(literal(tmp_path / "open/c")))
    assert [file.name for file in (tmp_path / "shut").iterdir()] == ["a.csv"]


def test_a_disabled_file_system_stays_disabled(con, tmp_path):
    (tmp_path / "a.csv").write_text("id\n1\n")
    call(con, "CALL trickle_merge('t', 'SELECT 1 AS id')")
    call(con, f"CALL trickle_publish('t', {literal(tmp_path / 'old')})")
    call(con, "SET disabled_filesystems = 'LocalFileSystem'")
    for function in [
        *readers_of(tmp_path / "a.csv"),
        f"trickle_publish('t', {literal(tmp_path / 'new')})",
        f"trickle_draw('drawn', {literal(tmp_path / 'old')})",
    ]:
        with pytest.raises(duckdb.Error, match="disabled by configuration|must be a whole number"):
            call(con, f"CALL {function}")
    assert not (tmp_path / "new").exists()


def test_a_pipeline_runs_in_a_locked_down_database(con):
    call(con, "CREATE SCHEMA shop; USE shop")
    call(con, "SET enable_external_access = false; SET lock_configuration = true")
    pipeline.build(con)
    pipeline.advance(con, 1)
    pipeline.assert_whole(con)


def test_a_view_cannot_change_a_locked_setting(con):
    call(con, "SET TimeZone = 'Asia/Tokyo'")
    call(con, "CALL trickle_merge('t', 'SELECT to_timestamp(0) AS moment')")
    call(con, "CALL trickle_view('v', 'SELECT hour(moment) AS h FROM t')")
    call(con, "SET GLOBAL TimeZone = 'America/Lima'; SET TimeZone = 'America/Lima'")
    call(con, "SET lock_configuration = true")
    call(con, "CALL trickle_merge('t', 'SELECT to_timestamp(3600) AS moment')")
    with pytest.raises(duckdb.Error, match="TimeZone = 'Asia/Tokyo'.*lock_configuration"):
        call(con, REFRESH)
    assert call(con, "FROM v") == [{"h": 9}]


def test_a_source_is_only_ever_one_select(con):
    call(con, "CREATE TABLE kept AS SELECT 1 AS id")
    for text in ["FROM kept; DROP TABLE kept", "FROM kept); DROP TABLE kept; (FROM range(1)"]:
        for function in ["trickle_merge", "trickle_view"]:
            with pytest.raises(duckdb.Error, match=function):
                call(con, f"CALL {function}('x', ?)", [text])
    assert call(con, "FROM kept") == [{"id": 1}]


@pytest.mark.parametrize("is_attached", [False, True])
def test_a_read_only_database_is_read_and_never_written(tmp_path, is_attached):
    path, published = tmp_path / "shop.duckdb", literal(tmp_path / "out")
    with connect(path) as con:
        pipeline.build(con)
        call(con, pipeline.writes(1)[0])
    before = path.read_bytes()
    with connect() if is_attached else connect(path, access_mode="read_only") as con:
        if is_attached:
            call(con, f"ATTACH {literal(path)} AS other (READ_ONLY); USE other")
        pipeline.assert_verified(con)
        stale = call(con, "SELECT name FROM trickle_tables() WHERE stale ORDER BY name")
        assert [row["name"] for row in stale] == ["ranked", "sales", "totals"]
        assert call(con, "FROM trickle_explain('totals', sql := true)")
        assert call(con, f"CALL trickle_publish('totals', {published})")
        for statement in [
            REFRESH,
            *pipeline.writes(2),
            "CALL trickle_view('x', 'FROM orders')",
            "CALL trickle_drop('ranked')",
            f"CALL trickle_draw('x', {published})",
            "COPY orders TO 'trickle:x' (FORMAT trickle_merge)",
        ]:
            with pytest.raises(duckdb.Error, match="read-only"):
                call(con, statement)
        if is_attached:
            view = call(con, "CALL trickle_view('memory.n', 'SELECT count(*) FROM other.orders')")
            assert view[0]["inserted"] == 1
    assert path.read_bytes() == before
