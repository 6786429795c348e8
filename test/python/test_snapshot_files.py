"""CSV snapshots as people save them: the clean file's result, or a message with the remedy."""

import duckdb
import pytest
from support import assert_same_rows, call, literal

CLEAN = "id,code,price,day\n1,007,2.50,2026-03-01\n2,012,1234.75,2026-03-14\n"
SEMICOLONS = CLEAN.replace(",", ";")

SAME = {
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "byte order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "title line": "Price list\n" + CLEAN,
    "padded title row": "Price list,,,\n" + CLEAN,
    "rows of metadata": "Shop,Tea\nYear,2026\n\n" + CLEAN,
    "comments": "# Shop: Tea\n# Year: 2026\n" + CLEAN,
    "empty rows": CLEAN.replace("\n2", "\n\n,,,\n2") + ",,,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "space after separator": CLEAN.replace(",", ", "),
    "untidy header": CLEAN.replace("id,code,price", " id,code ,price"),
    "line of spaces": CLEAN.replace("\n2", "\n  \n2"),
    "month names": CLEAN.replace("2026-03-01", "1 Mar 2026").replace("2026-03-14", "14-MARCH-26"),
    "separator line": "sep=;\n" + SEMICOLONS,
    "CR": CLEAN.replace("\n", "\r"),
    "day first": CLEAN.replace("2026-03-01", "01/03/2026").replace("2026-03-14", "14/03/2026"),
}

REFUSED = {
    "title of two cells": ("Price list,March,,\n" + CLEAN, "skip"),
    "one long line": ("id,name\n1,Ann\n2,Bo\n3,Smith, John\n", "line 4.*null_padding"),
    "thousands": (CLEAN.replace("1234.75", '"1,234.75"'), "'1,234.75'.*thousands"),
    "points": (SEMICOLONS.replace("2.50", "2,50").replace("1234.75", "1.234"), "thousands"),
    "either order": ("id,code,price,day\n1,007,2.50,01/03/2026\n", "'01/03/2026'.*dateformat"),
}


@pytest.fixture
def merge(con, tmp_path):
    def merge(text, name="t"):
        path = tmp_path / "snapshot.csv"
        path.write_bytes(text.encode())
        return call(con, f"CALL trickle_merge('{name}', {literal(path)}, pk := 'id')")[0]

    return merge


@pytest.mark.parametrize("form", SAME)
def test_same_content_gives_the_same_rows(con, merge, form):
    merge(CLEAN)
    assert not merge(SAME[form])["changed"]
    merge(SAME[form], "first")
    assert_same_rows(con, "FROM first", "FROM t")


@pytest.mark.parametrize("form", REFUSED)
def test_an_ambiguous_file_is_refused(merge, form):
    text, message = REFUSED[form]
    with pytest.raises(duckdb.Error, match=message):
        merge(text)


def test_a_padded_title_above_two_columns_is_left_out(con, merge):
    merge("Report,\nid,name\n1,Ann\n")
    assert con.execute("SELECT id, name FROM t").fetchall() == [(1, "Ann")]


def test_stored_types_guide_the_next_file(con, merge):
    merge("id,code\n007,1.50\n100,x\n")
    run = merge("ID,Code\n100,1.50\n")
    assert (run["updated"], run["deleted"]) == (1, 1)
    assert con.execute("FROM t").fetchall() == [("100", "1.50")]


def test_a_header_with_no_rows_fixes_no_types(con, merge):
    merge(CLEAN, "clean")
    merge("id,code,price,day\n")
    merge(CLEAN)
    assert_same_rows(con, "FROM t", "FROM clean")
    assert merge("id,code,price,day\n")["deleted"] == 2


def test_text_in_a_number_column_names_the_option(merge):
    merge(CLEAN)
    with pytest.raises(duckdb.Error, match=r"'NA' does not fit.*nullstr"):
        merge(CLEAN.replace("2.50", "NA"))


def test_long_identifiers_keep_every_digit(con, merge):
    merge("id\n123456789012345678901\n123456789012345678902\n")
    assert con.execute("SELECT max(id)::VARCHAR FROM t").fetchall() == [("123456789012345678902",)]


def test_a_fraction_past_the_sniffers_sample_is_not_rounded(con, merge):
    merge("id,v\n" + "".join(f"{i},1\n" for i in range(30000)) + "-1,2.6\n")
    assert con.execute("SELECT v FROM t WHERE id = -1").fetchall() == [(2.6,)]


@pytest.mark.parametrize("extension", ["csv", "parquet", "json"])
def test_rereading_a_glob_appends_only_new_files(con, tmp_path, extension):
    glob = literal(tmp_path / f"*.{extension}")
    for part in range(3):
        path = literal(tmp_path / f"{part}.{extension}")
        con.execute(f"COPY (SELECT {part} AS id, 'x' AS v) TO {path}")
        assert call(con, f"CALL trickle_append('t', {glob}, pk := 'id')")[0]["inserted"] == 1


def test_a_glob_of_untidy_files(con, tmp_path):
    for part in range(2):
        (tmp_path / f"{part}.csv").write_text(f"id, 2026\n{part}, x\n")
    call(con, f"CALL trickle_merge('t', {literal(tmp_path / '*.csv')})")
    assert con.execute("FROM t ORDER BY id").fetchall() == [(0, "x"), (1, "x")]


def test_a_row_that_starts_with_a_hash_is_data(con, merge):
    merge("id,name\n#1,a\n2,b\n3,c\n")
    assert con.execute("SELECT min(id), count(*) FROM t").fetchall() == [("#1", 3)]


def test_spaces_in_the_rows_alone_keep_the_header(con, merge):
    merge("id,name\n1, a\n2, b\n")
    assert con.execute("SELECT name FROM t WHERE id = 1").fetchall() == [(" a",)]


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_the_files_of_a_glob_may_differ(con, tmp_path, extension):
    for part, columns in enumerate(["1 AS v", "2.6::DOUBLE AS v, 'x' AS note"]):
        con.execute(f"COPY (SELECT {columns}) TO {literal(tmp_path / f'{part}.{extension}')}")
    call(con, f"CALL trickle_merge('t', {literal(tmp_path / f'*.{extension}')})")
    assert con.execute("FROM t ORDER BY v").fetchall() == [(1, None), (2.6, "x")]
