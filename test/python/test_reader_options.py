"""Each option settles one question about a text file, and leaves the rest of its reading alone."""

import gzip
from datetime import date, datetime

import duckdb
import pytest
from support import call, literal

pytestmark = pytest.mark.once

WAYS = {
    "merge": "trickle_merge('t', {}, pk := 'id'{})",
    "follow": "trickle_follow('t', {}, pk := 'id'{})",
    "log": "trickle_follow('t', {}, pk := 'id', mode := 'append'{})",
}


@pytest.fixture(params=WAYS)
def load(request, con, tmp_path):
    def load(text, options="", name="a.csv", columns="v"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        call(
            con,
            "CALL "
            + WAYS[request.param].format(literal(tmp_path / name), options and f", {options}"),
        )
        found = con.execute(f"SELECT {columns} FROM t ORDER BY id").fetchall()
        return [row if len(row) > 1 else row[0] for row in found]

    return load


# Two values of a column, the options, and what they are read as.
READ = [
    (
        ["01/03/2026", "02/03/2026"],
        "dateformat := '%d/%m/%Y'",
        [date(2026, 3, 1), date(2026, 3, 2)],
    ),
    (
        ["01/03/2026", "02/03/2026"],
        "dateformat := '%m/%d/%Y'",
        [date(2026, 1, 3), date(2026, 2, 3)],
    ),
    (["01/03/26", "02/03/26"], "dateformat := '%y/%m/%d'", [date(2001, 3, 26), date(2002, 3, 26)]),
    (["20260301", ""], "dateformat := '%Y%m%d'", [date(2026, 3, 1), None]),
    (["202631", "2026111"], "dateformat := '%Y%m%d'", [202631, 2026111]),
    (["03/14/2026", ""], "dateformat := '%d/%m/%Y'", [date(2026, 3, 14), None]),
    (["01/03/2026 10:00", ""], "dateformat := '%d/%m/%Y'", [datetime(2026, 3, 1, 10), None]),
    (["1.3.26 10h", ""], "timestampformat := '%d.%m.%y %Hh'", [datetime(2026, 3, 1, 10), None]),
    (["1,234", "12"], "thousands := ','", [1234, 12]),
    (["1,234.50", "-1,23,456"], "thousands := ','", [1234.5, -123456.0]),
    (["1.234.567", "1.234"], "thousands := '.'", [1234567, 1234]),
    (["1.234,5", "2"], "thousands := '.', decimal_separator := ','", [1234.5, 2.0]),
    (["1\u00a0234,5", "2 000"], "thousands := ' ', decimal_separator := ','", [1234.5, 2000.0]),
    (["1'234.5", "2"], "thousands := ''''", [1234.5, 2.0]),
    (["1,234", "2,500"], "decimal_separator := ','", [1.234, 2.5]),
    (["1.234", "2.500"], "decimal_separator := '.'", [1.234, 2.5]),
    (["38,40", "42,44"], "decimal_separator := '.'", ["38,40", "42,44"]),
    (["38,40", "42,44"], "decimal_separator := ','", [38.4, 42.44]),
]


@pytest.mark.parametrize(("values", "options", "expected"), READ)
def test_an_option_settles_one_column(load, values, options, expected):
    text = "id;v;country;code;price\n" + "".join(
        f"{n};{v};NO;007;19.90\n" for n, v in enumerate(values)
    )
    found = load(text, options, columns="v, country, code, price")
    assert repr(found) == repr([(it, "NO", "007", 19.9) for it in expected])


@pytest.mark.parametrize(
    ("content", "options", "name"),
    [
        ("id,v\n1,café\n".encode("cp1252"), "encoding := 'windows-1252'", "a.csv"),
        ("id,v\n1,café".encode("latin1"), "encoding := 'latin-1'", "a.csv"),
        ("id,v\n1,café\n".encode("utf-8-sig"), "encoding := 'latin1'", "a.csv"),
        ("id\tv\r\n1\tcafé\r\n".encode("utf-16"), "", "a.txt"),
        ("\ufeffid,v\n1,café".encode("utf-16-be"), "", "a.csv"),
        (gzip.compress("id,v\n1,café\n".encode("utf-16"), mtime=0), "", "a.csv.gz"),
        ('[{"id": 1, "v": "café"}]'.encode("utf-16"), "", "a.json"),
        ('{"id": 1, "v": "café"}\n'.encode("cp1252"), "encoding := 'cp1252'", "a.jsonl"),
        ("Report,March\nid,v\n1,café\n", "skip := 1", "a.csv"),
        ('"two\nlines"\n' + "\n" * 299 + "id,v\n1,café", "skip := 301", "a.csv"),
        ("Stock on 3 March,,\n,,\nid,v,n\n1,café,40\n2,café,7\n", "", "a.csv"),
        ("Stock;\nid;v\n1;café\n", "", "a.csv"),
        ("Stock,,\r\nid,v,w\r\na,café,b\r\n", "", "a.csv"),
        ("As of,2026-03-03,\n,,\nid,v,n\n1,café,40\n", "", "a.csv"),
    ],
    ids=lambda it: it if isinstance(it, str) and len(it) < 30 else "",
)
def test_a_file_as_it_was_saved(load, content, options, name):
    assert set(load(content, options, name)) == {"café"}


@pytest.mark.parametrize(
    ("content", "options", "name", "message"),
    [
        ("id,v\n1,café\n".encode("cp1252"), "", "a.csv", "a.csv is not UTF-8.*encoding :="),
        (
            '{"id": 1, "v": "é "}\n'.encode("cp1252"),
            "",
            "a.json",
            "a.json is not UTF-8.*encoding :=",
        ),
        (b"id,v\n1,\x81\x20\n", "encoding := 'shift_jis'", "a.csv", "not Shift_JIS.*encoding :="),
        ("id,v\n1,x\n", "encoding := 'klingon'", "a.csv", "'klingon' is not known"),
        ("id;v;w\n1;38,40;19.90\n", "", "a.csv", "column v .*list.*decimal_separator :="),
        ("id,v\n1,01/03/2026\n", "", "a.csv", "with dateformat :="),
        ("id;v\n1;1,234.5\n", "thousands := ' '", "a.csv", "with thousands :="),
        ("id,v\n1,x\n", "dateformat := '%Q'", "a.csv", "dateformat must be"),
        ("id,v\n1,x\n", "thousands := ',', decimal_separator := ','", "a.csv", "must differ"),
        ('"open\nid,v\n1,x\n', "skip := 1", "a.csv", "quote does not close"),
        ("id,v\n1,x\n", "skip := -1", "a.csv", "skip must"),
        ('{"id": 1}', "header := true", "a.json", "header says how"),
        ("", "skip := 1", "a.parquet", "skip says how"),
    ],
)
def test_a_refusal_names_the_option(con, load, content, options, name, message):
    with pytest.raises(duckdb.Error, match=message) as refusal:
        load(content, options, name)
    assert "read_csv" not in str(refusal.value)
    assert call(con, "FROM trickle_tables()") == []


def merge(con, file, text, options=""):
    file.write_text(text)
    call(con, f"CALL trickle_merge('t', {literal(file)}{options})")
    return con.sql("FROM t").columns, con.execute("SELECT count(*) FROM t").fetchall()[0][0]


@pytest.mark.parametrize("header", ["2024,2025,2026", "2026-01,2026-02,2026-03", "1,2,3"])
def test_a_first_line_of_periods_may_be_a_header(con, tmp_path, header):
    file, text = tmp_path / "a.csv", f"region,{header}\nnorth,10,2012,4\nsouth,7,9,8\n"
    with pytest.raises(duckdb.Error, match="header := true or false"):
        merge(con, file, text)
    named, made_up = (["region", *header.split(",")], 2), ([f"column{n}" for n in range(4)], 3)
    for options, expected in [
        ("header := true", named),
        ("pk := 'region'", named),
        ("header := false", made_up),
    ]:
        assert merge(con, file, text, f", {options}") == expected
        assert merge(con, file, text) == expected
        call(con, "CALL trickle_drop('t')")


def test_rows_of_dates_are_no_header(con, tmp_path):
    assert merge(con, tmp_path / "a.csv", "a,2026-01-01\nb,2026-01-02\n") == (
        ["column0", "column1"],
        2,
    )


def test_a_made_up_name_does_not_depend_on_the_width(con, tmp_path):
    def text(width):
        return "".join(f",c{n}" for n in range(width)) + "\nx" + ",1" * width + "\n"

    for width in (9, 11):
        assert merge(con, tmp_path / "a.csv", text(width))[0][0] == "column0"
    con.execute("ALTER TABLE t RENAME column0 TO column00")
    assert merge(con, tmp_path / "a.csv", text(120))[0][:2] == ["column00", "c0"]


@pytest.mark.parametrize("place", ["{}", "[{}]", '{{"deep": {}}}'])
@pytest.mark.parametrize(
    ("value", "text"),
    [('"AB 12"', "AB 12"), ('"true"', "true"), ('"2026-03-01"', "2026-03-01"), ("7", "7")],
)
def test_a_nested_field_that_was_null_takes_the_type_of_its_first_value(
    con, tmp_path, place, value, text
):
    for plate in ("null", "null", value):
        car = place.format(f'{{"make": "Fiat", "plate": {plate}}}')
        merge(con, tmp_path / "a.json", f'{{"id": 1, "car": {car}}}', ", pk := 'id'")
    path = {"{}": "car", "[{}]": "car[1]"}.get(place, "car.deep") + ".plate"
    [(found, kind)] = con.execute(f"SELECT {path}::TEXT, typeof({path}) FROM t").fetchall()
    assert found == text and kind != "JSON"


def test_a_follower_keeps_its_options_and_knows_which_file_gave_a_row(con, tmp_path):
    def write(number):
        (folder := tmp_path / f"batch={number}").mkdir()
        (folder / "a.csv").write_bytes(f"id;day;v\n{number};0{number}/03/2026;é\n".encode("cp1252"))

    write(1)
    options = "pk := 'id', encoding := 'cp1252', dateformat := '%d/%m/%Y'"
    call(con, f"CALL trickle_follow('t', '{tmp_path}/*/a.csv', {options})")
    write(2)
    (tmp_path / "batch=1/a.csv").unlink()
    assert call(con, "CALL trickle_refresh()")[0]["strategy"] == "incremental"
    assert con.execute("FROM t").fetchall() == [(2, date(2026, 3, 2), "é", 2)]


def test_a_log_in_utf_16_may_end_within_a_character(con, tmp_path):
    file, content = tmp_path / "a.csv", "id,v\n1,a\n2,b😀c\n3,d\n".encode("utf-16")
    for size in range(20, len(content) + 1):
        file.write_bytes(content[:size])
        call(con, f"CALL trickle_follow('t', {literal(file)}, pk := 'id', mode := 'append')")
    assert con.execute("SELECT v FROM t ORDER BY id").fetchall() == [("a",), ("b😀c",), ("d",)]
