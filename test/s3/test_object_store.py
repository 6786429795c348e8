"""Publishing to an S3-compatible store, and drawing from it."""

import duckdb
import pytest
from support import assert_same_rows, call, literal

PUBLISH = "CALL trickle_publish('t', 's3://bucket/out/t')"
DRAW = "CALL trickle_draw('t', 's3://bucket/out/t')"
MANIFEST = "/bucket/out/t/manifest.json"


def with_secret(con, store):
    con.execute(
        f"CREATE SECRET (TYPE s3, KEY_ID '{store.key_id}', SECRET 'test-secret', "
        f"ENDPOINT '{store.endpoint}', URL_STYLE 'path', USE_SSL false)"
    )
    return con


def with_settings(con, store):
    con.execute(f"SET SESSION s3_access_key_id = '{store.key_id}'")
    con.execute("SET SESSION s3_secret_access_key = 'test-secret'")
    return con


def rows(count):
    return f"SELECT range AS id FROM range({count})"


def publish(con, count):
    con.execute(f"CALL trickle_merge('t', '{rows(count)}', pk := 'id')")
    return call(con, PUBLISH)[0]


def draw(con, count):
    [run] = call(con, DRAW)
    assert_same_rows(con, "FROM t", rows(count))
    return run["strategy"]


@pytest.mark.parametrize("sign_in", [with_secret, with_settings])
def test_credentials_reach_the_store(connect, store, sign_in):
    writer, reader = sign_in(connect(), store), sign_in(connect(), store)
    for count, strategy in [(3, "initial"), (5, "incremental"), (5, "skipped"), (2, "incremental")]:
        assert publish(writer, count)["strategy"] == strategy
        assert draw(reader, count) == strategy
    assert {request.key_id for request in store.requests} == {store.key_id}
    assert [path for path in store.objects if not path.endswith(".parquet")] == [MANIFEST]


def test_requests_do_not_grow_with_the_parts(connect, store):
    writer, reader = with_secret(connect(), store), with_secret(connect(), store)
    counts = []
    for count in range(1, 12):
        store.requests.clear()
        [part] = publish(writer, count)["files"]
        draw(reader, count)
        touched = {request.path for request in store.requests if request.path.endswith(".parquet")}
        assert touched == {f"/bucket/out/t/{part}"}
        counts.append(len(store.requests))
    assert len(set(counts[1:])) == 1, counts


def test_a_refused_manifest_is_not_taken_for_a_missing_one(connect, store):
    writer = with_secret(connect(), store)
    publish(writer, 3)
    before = dict(store.objects)
    store.refuses = lambda request: request.path == MANIFEST and request.method != "PUT"
    with pytest.raises(duckdb.Error, match="403"):
        publish(writer, 4)
    assert store.objects == before
    with pytest.raises(duckdb.Error, match="403"):
        call(connect(), DRAW)


def test_a_draw_needs_only_the_right_to_read_and_names_the_part_that_is_missing(connect, store):
    writer, reader = with_secret(connect(), store), with_secret(connect(), store)
    parts = [publish(writer, count)["files"][0] for count in (3, 4, 5)]
    store.refuses = lambda request: request.path == "/bucket/" or request.method in ("PUT", "POST")
    content = store.objects.pop(f"/bucket/out/t/{parts[1]}")
    with pytest.raises(duckdb.Error, match=f"the part {parts[1]} is missing"):
        call(reader, DRAW)
    store.objects[f"/bucket/out/t/{parts[1]}"] = content
    assert draw(reader, 5) == "initial"


@pytest.mark.parametrize("fault", ["missing", "cut"])
def test_a_broken_part_is_named_and_the_next_publish_repairs_it(connect, store, fault):
    writer, reader = with_secret(connect(), store), with_secret(connect(), store)
    with pytest.raises(duckdb.Error, match="has no manifest.json"):
        call(reader, DRAW)
    [part] = publish(writer, 3)["files"]
    content = store.objects.pop(f"/bucket/out/t/{part}")
    if fault == "cut":
        store.objects[f"/bucket/out/t/{part}"] = content[:-9]
    with pytest.raises(duckdb.Error, match=f"the part {part}"):
        call(reader, DRAW)
    assert publish(writer, 3)["strategy"] == "full"
    assert draw(reader, 3) == "initial"


def serve(con, store, tmp_path, name, query):
    con.execute(f"COPY ({query}) TO '{tmp_path / name}'")
    store.objects[f"/{name}"] = (tmp_path / name).read_bytes()


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("caches", [False, True])
def test_a_url_with_no_time_is_read_every_time(connect, store, tmp_path, name, caches):
    store.key_id, store.omitted = None, {"Last_Modified", "ETag"}
    con, url = connect(), f"http://{store.endpoint}/{name}"
    con.execute(f"SET GLOBAL enable_http_metadata_cache = {caches}")
    for value in (11, 22, 33):
        serve(con, store, tmp_path, name, f"SELECT range AS id, {value} AS v FROM range(50000)")
        if value == 11:
            con.execute(f"CALL trickle_view('v', $$SELECT max(v) FROM '{url}'$$)")
            con.execute(f"CALL trickle_follow('f', '{url}', pk := 'id')")
        con.execute("CALL trickle_refresh()")
        assert con.execute("SELECT DISTINCT v.*, f.v FROM v, f").fetchall() == [(value, value)]


def test_a_draw_over_http_sees_past_the_metadata_cache(connect, store):
    store.key_id = None
    writer, reader = connect(), connect()
    reader.execute("SET GLOBAL enable_http_metadata_cache = true")
    url = f"http://{store.endpoint}/bucket/out/t"
    for count in (3, 5, 8):
        publish(writer, count)
        if count == 3:
            reader.execute(f"FROM read_text('{url}/manifest.json')").fetchall()
        reader.execute(f"CALL trickle_draw('t', '{url}')")
        assert_same_rows(reader, "FROM t", rows(count))
    assert reader.execute("SELECT current_setting('enable_http_metadata_cache')").fetchone()[0]


def test_remote_files_are_checked_as_local_ones_are(connect, store):
    con = with_secret(connect(), store)
    log = "/bucket/last_modified=2026-03-01/a.csv"
    store.objects[log] = b"id,v\n1,5\n7,12"
    store.objects["/bucket/_temporary/a.csv"] = b"id,v\n9,9\n"
    con.execute("CALL trickle_follow('t', 's3://bucket/*/*.csv', mode := 'append', pk := 'id')")
    store.objects[log] += b"34\n"
    con.execute("CALL trickle_refresh()")
    assert con.execute("SELECT v, day(last_modified) FROM t ORDER BY id").fetchall() == [
        (5, 1),
        (1234, 1),
    ]
    store.objects["/bucket/a.json"] = b'[{"id": 1},'
    with pytest.raises(duckdb.Error, match="cut off"):
        con.execute("CALL trickle_merge('j', 's3://bucket/a.json')")


@pytest.mark.parametrize("keep", ["", "digests;0", "digests;none"])
@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_an_idle_refresh_reads_no_file(connect, store, tmp_path, monkeypatch, keep, kind):
    def open_database():
        con = with_secret(connect(), store)
        con.execute(f"ATTACH '{tmp_path / 'db'}'; USE db; SET enable_external_file_cache = false")
        return con

    def add(day):
        con.execute(f"COPY ({rows(5)}) TO 's3://bucket/lake/day={day}/a.{kind}'")

    def refresh():
        store.requests.clear()
        strategy = call(con, "CALL trickle_refresh()")[0]["strategy"]
        read = {it.path.split("/")[-2] for it in store.requests if it.path.endswith(kind)}
        # The mock shares this process, so the oracle must not be bound while Python waits.
        con.execute(f"CREATE OR REPLACE TEMP TABLE expected AS {query}")
        assert_same_rows(con, "FROM v", "FROM expected")
        return strategy, read

    monkeypatch.setenv("DUCKSTRING_KEEP", keep)
    con, query = (
        open_database(),
        "SELECT day, sum(id) AS total FROM lake WHERE day <> 4 GROUP BY day",
    )
    for day in range(1, 9):
        add(day)
    con.execute(f"CREATE VIEW lake AS FROM 's3://bucket/lake/*/*.{kind}'")
    con.execute(f"CALL trickle_view('v', '{query}')")
    assert refresh() == ("skipped", set())
    con.close()
    con = open_database()
    assert refresh() == ("skipped", set())
    add(9)
    strategy, read = refresh()
    assert "day=9" in read and ("day=4" not in read or kind == "csv")
    assert refresh() == ("skipped", set())
    con.execute(
        f"CREATE OR REPLACE VIEW lake AS SELECT day, id / 2 AS id FROM 's3://bucket/lake/*/*.{kind}'"
    )
    assert refresh()[0] == "full"


def test_a_sync_uploads_only_the_partitions_that_changed(connect, store):
    def sync():
        store.requests.clear()
        [report] = call(con, "CALL trickle_sync('t', 's3://bucket/gold', partition_by := 'size')")
        files = "read_parquet('s3://bucket/gold/**/*.parquet')"
        con.execute(f"CREATE OR REPLACE TABLE synced AS SELECT id, size FROM {files}")
        assert_same_rows(con, "FROM synced", "FROM t")
        written = {it.path.split("/")[-2] for it in store.requests if it.method == "PUT"}
        return report["strategy"], written - {"gold"}

    con = with_secret(connect(), store)
    rows = "SELECT i AS id, ['s', 'm', 'x l'][1 + i % 3] AS size FROM range(9) r(i)"
    call(con, f"CALL trickle_merge('t', {literal(rows)}, pk := 'id')")
    assert sync() == ("initial", {"size=s", "size=m", "size=x%20l"})
    assert sync() == ("skipped", set())
    call(con, "CALL trickle_delete('t', 'FROM t WHERE id % 3 = 2')")
    assert sync() == ("incremental", {"size=x%20l"})
    call(con, "CALL trickle_erase('t', 'FROM t WHERE id % 3 = 1')")
    store.refuses = lambda request: request.method == "PUT" and "size=m" in request.path
    with pytest.raises(duckdb.Error, match="403"):
        sync()
    store.refuses = lambda request: False
    assert sync()[0] == "full"
    assert sync() == ("skipped", set())
