"""A value is stored as it was written, in whichever file, load or line it comes."""

import re
from datetime import date, datetime

import duckdb
import pytest
from support import call, literal

# More lines than DuckDB's readers look at before they choose a type or a dialect.
MANY = 30_000


def many(line, count=MANY):
    return "".join(line.replace("#", str(number)) for number in range(-count, 0))


def rows(column, *values, separator=","):
    lines = [f"{number}{separator}{value}\n" for number, value in enumerate(values, 1)]
    return f"id{separator}{column}\n" + "".join(lines)


def records(*values):
    return "".join(f'{{"id": {number}, "v": {value}}}\n' for number, value in enumerate(values, 1))


@pytest.fixture(params=["inlet", "follower"])
def load(request, con, tmp_path):
    """Writes files, and loads all of their kind into t. Returns its column v, by id."""

    def load(files, mode="merge", options=""):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        source = literal(
            tmp_path / (name if name[:2] == "a." else re.sub(r"[^/.]+(?=[/.])", "*", name))
        )
        if request.param == "inlet":
            call(con, f"CALL trickle_{mode}('t', {source}, pk := 'id'{options})")
        else:
            call(con, f"CALL trickle_follow('t', {source}, pk := 'id', mode := '{mode}'{options})")
        return [row["v"] for row in call(con, "SELECT v FROM t WHERE id::INT > 0 ORDER BY id")]

    return load


WIDE = {"ratio": 0.5} | {f"c{number}": 2**53 + 3 for number in range(220)}

# The files of each load in turn, and then the column v.
READ = {
    "a sibling proves the date order": (
        [{"1.csv": rows("v", "04/19/2025"), "2.csv": "id,v\n2,05/06/2025\n"}],
        [date(2025, 4, 19), date(2025, 5, 6)],
    ),
    "the first file proved the date order": (
        [{"1.csv": rows("v", "04/19/2025")}, {"2.csv": "id,v\n2,05/06/2025\n"}],
        [date(2025, 4, 19), date(2025, 5, 6)],
    ),
    "the first snapshot proved the date order": (
        [{"a.csv": rows("v", "05/06/2025", "05/19/2025")}, {"a.csv": rows("v", "05/06/2025")}],
        [date(2025, 5, 6)],
    ),
    "a timestamp beside it proves the date order": (
        [{"a.csv": rows("v,made", "05/06/2025,04/19/2025 02:30:00 PM")}],
        [date(2025, 5, 6)],
    ),
    "each column keeps its own date order": (
        [
            {"a.csv": rows("v,w", "19/04/2025,04/19/2025")},
            {"a.csv": rows("v,w", "05/06/2025,05/06/2025")},
        ],
        [date(2025, 6, 5)],
    ),
    "a short year that can only be last": ([{"a.csv": rows("v", "4/19/25")}], [date(2025, 4, 19)]),
    "the first snapshot proved a decimal comma": (
        [{"a.csv": rows("v", "2,5", separator=";")}, {"a.csv": rows("v", "1,234", separator=";")}],
        [1.234],
    ),
    "a country": ([{"a.csv": rows("v", "NO")}, {"a.csv": rows("v", "NO", "DK")}], ["NO", "DK"]),
    "apostrophes": (
        [{"a.csv": rows("v", "'Twas night", "day", "rockin'", "dawn")}],
        ["'Twas night", "day", "rockin'", "dawn"],
    ),
    "a late quote": ([{"a.csv": "id,v\n" + many("#,nail\n") + '1,"3"" nail"\n'}], ['3" nail']),
    "a late offset": (
        [{"a.csv": "id,v\n" + many("#,2025-04-19 09:00:00\n") + "1,2025-04-19 09:00:00+02:00\n"}],
        [datetime.fromisoformat("2025-04-19 07:00Z")],
    ),
    "long integers and a fraction": (
        [{"a.csv": rows("v", "98765432109876543211", "0.5")}],
        ["98765432109876543211", "0.5"],
    ),
    **{
        f"a late {text}": (
            [{"a.csv": "id,v\n" + many(f"#,{usual}\n", 150) + f"1,{text}\n"}],
            [text],
        )
        for usual, texts in [(1.5, ["1_000", "01.5", "1e999"]), ("2025-04-19", ["2025-02-30"])]
        for text in texts
    },
    "phone numbers": ([{"a.csv": rows("v", "+44 700 900 123")}], ["+44 700 900 123"]),
    "addresses": ([{"a.csv": rows("v", "172.116.200.105")}], ["172.116.200.105"]),
    "a header alone, with an index": ([{"a.csv": ",id,v\n"}, {"a.csv": ",id,v\n0,1,x\n"}], ["x"]),
    "mixed line ends": ([{"a.csv": "id,v\r\n1,x\r\n2,y\n3,z\n"}], ["x", "y", "z"]),
    "a value of many lines": (
        [{"a.csv": rows("v", '"' + "x;\n" * 20 + '"')}],
        ["x;\n" * 20],
    ),
    "more comments than rows": ([{"a.csv": "# a\n# b\n# c\n" + rows("v", "x")}], ["x"]),
    "a space after most separators": ([{"a.csv": 'id, v\n1,"x, y"\n2, z\n'}], ["x, y", "z"]),
    "late mixed line ends": ([{"a.csv": "id,v\r\n" + many("#,x\r\n") + "1,y\n"}], ["y"]),
    "files with other line ends": (
        [{"1.csv": "id,v\r\n1,x\r\n", "2.csv": "id,v\n2,y\n", "3[].csv": "id,v\r3,z\r"}],
        ["x", "y", "z"],
    ),
    "a last line of spaces": ([{"a.csv": rows("v", "x") + "   \n"}], ["x"]),
    "folders named by date": (
        [{"v=2025-04-19/p.csv": "id\n1\n"}, {"v=2025-04-20/p.csv": "id\n2\n"}],
        [date(2025, 4, 19), date(2025, 4, 20)],
    ),
    "a folder named like a column": ([{"v=west/p.csv": rows("v", "far west")}], ["far west"]),
    "files in two dialects": (
        [{"1.csv": rows("v", "x"), "2.csv": "Stock\nV;ID\ny;2\n"}],
        ["x", "y"],
    ),
    "a late fraction": ([{"a.jsonl": many('{"id": #, "v": 1}\n') + records(2.6)}], [2.6]),
    "a late key": ([{"a.jsonl": many('{"id": #}\n') + records('"x"')}], ["x"]),
    "a late first value": ([{"a.jsonl": many('{"id": #, "v": null}\n') + records('"x"')}], ["x"]),
    "part numbers": ([{"a.jsonl": records('"11-12-10"', '"12-31-99"')}], ["11-12-10", "12-31-99"]),
    "long integers": ([{"a.jsonl": records(10**20 + 1, 10**20 + 2)}], [10**20 + 1, 10**20 + 2]),
    "a long fraction": ([{"a.jsonl": records("0." + "1" * 25, 2.5)}], ["0." + "1" * 25, "2.5"]),
    "keys in either case": ([{"a.jsonl": records(1) + '{"ID": 2, "V": 2}'}], [1, 2]),
    "two keys that differ by case": ([{"a.jsonl": '{"id": 1, "v": 1, "V": 2, "": 3}'}], [1]),
    "nested text stays text": (
        [{"a.jsonl": records('[{"a": "x"}]')}, {"a.jsonl": records('[{"a": "19/04/2025"}]')}],
        [[{"a": "19/04/2025"}]],
    ),
    "JSON in folders": ([{"v=2025-04-19/p.json": '{"id": 1}'}], [date(2025, 4, 19)]),
    "an empty list first": (
        [{"a.jsonl": records("[]")}, {"a.jsonl": records('["x"]', "[]")}],
        [['"x"'], []],
    ),
    "an empty object first": (
        [{"a.jsonl": records("{}")}, {"a.jsonl": records('{"size": "L"}')}],
        [{"size": '"L"'}],
    ),
    "an array after a BOM": ([{"a.json": "\ufeff[" + records('"x"') + "]"}], ["x"]),
    "lines after a BOM": ([{"a.jsonl": "\ufeff" + records(1, 2)}], [1, 2]),
    "an empty array": ([{"a.json": records(1)}, {"a.json": "[]"}], []),
    "sparse records": (
        [{"a.jsonl": "".join(f'{{"id": -{n}, "q{n}": 1}}\n' for n in range(40)) + records(7)}],
        [7],
    ),
    "a wide object": (
        [{"a.jsonl": records(str(WIDE).replace("'", '"'))}],
        [{key: str(value) for key, value in WIDE.items()}],
    ),
}


@pytest.mark.parametrize("case", READ)
def test_values_are_kept(con, load, case):
    loads, expected = READ[case]
    con.execute("SET TimeZone = 'UTC'")
    assert [load(files) for files in loads][-1] == expected


@pytest.mark.parametrize("case", ["a country", "folders named by date"])
def test_values_are_kept_by_an_append(load, case):
    loads, expected = READ[case]
    assert [load(files, "append") for files in loads][-1] == expected


REFUSED = {
    "either date order": (rows("v", "05/06/2025"), "'05/06/2025'.*dateformat"),
    "a short year at either end": (rows("v", "19/04/25", "28/04/25"), "'19/04/25'.*dateformat"),
    "a list of codes": (rows("v", '"15,25"', 35), "'15,25'.*decimal_separator"),
    "a point that may group": (rows("v", "1.234", separator=";"), "'1.234'.*thousands"),
    "rows longer than the header": (rows("v", "x", "y,1", "z,2", "w,3"), "null_padding"),
    "a late extra field": ("id,v\n" + many("#,x\n") + "1,nut, brass\n", f"line {MANY + 2}"),
    "a late open quote": ("id,v\n" + many("#,x\n") + '1,"x\n2,y\n3,z\n', "quote"),
    "a cut-off last line": ("id,v,w\n" + many("#,x,1\n") + "1,x", f"line {MANY + 2}"),
    "mixed line ends and an extra field": ("id,v\r\n1,x\n2,y\n3,nut, brass\n", "line 4"),
    "mixed line ends and an open quote": ('id,v\r\n1,x\n2,"y\n3,z\n', "line 3.*quote"),
    "another encoding": (rows("v", "café").encode("cp1252"), "encoding"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_file_is_refused_with_its_cause(con, load, case):
    text, message = REFUSED[case]
    with pytest.raises(duckdb.Error, match=message):
        load({"a.csv": text})
    assert call(con, "FROM trickle_tables()") == []


def test_another_date_order_is_refused_until_it_replaces_the_first(load):
    load({"a.csv": rows("v", "19/04/2025")})
    month_first = {"a.csv": rows("v", "04/19/2025", "05/06/2025")}
    with pytest.raises(duckdb.Error, match="'04/19/2025'.*dateformat"):
        load(month_first)
    load(month_first, options=", on_schema_change := 'replace'")
    assert load({"a.csv": rows("v", "05/06/2025")}) == [date(2025, 5, 6)]


@pytest.mark.parametrize(
    ("text", "message"),
    [(" ", "is empty"), (records(1) + '{"id": 2, "v": 1, "v": 2}', "one key twice")],
)
def test_faulty_json_changes_nothing(con, load, text, message):
    load({"a.json": records(7)})
    with pytest.raises(duckdb.Error, match=message):
        load({"a.json": text})
    assert call(con, "SELECT v FROM t") == [{"v": 7}]


def test_a_trickle_that_no_file_has_loaded_takes_files(con, load):
    """As one of format 1, it has types, and remembers no style."""
    row = "SELECT 1 AS id, DATE '2025-01-01' AS v, true AS paid, 1.5::DECIMAL(9, 3) AS price"
    call(con, f"CALL trickle_merge('t', {literal(row)}, pk := 'id')")
    with pytest.raises(duckdb.Error, match="'05/06/2025'.*dateformat"):
        load({"a.csv": "id;v;paid;price\n1;05/06/2025;no;1.234\n"})
    for day in [19, 5]:
        assert load({"a.csv": f"id;v;paid;price\n1;{day}/06/2025;no;1.234\n"}) == [
            date(2025, 6, day)
        ]
    assert con.execute("SELECT paid, price::VARCHAR FROM t").fetchall() == [(False, "1.234")]


def test_a_list_of_codes_does_not_widen_an_integer(load):
    load({"a.csv": rows("v", 35)})
    with pytest.raises(duckdb.Error, match="'15,25'.*decimal_separator"):
        load({"a.csv": rows("v", '"15,25"')})


def test_an_untidy_file_may_have_values_of_several_lines(load):
    text = "Notes\n" + rows("v", '"x"', '"y\n1,2,3\n"') + "  \n"
    assert load({"a.csv": text}) == ["x", "y\n1,2,3\n"]
    with pytest.raises(duckdb.Error, match="line 8 .*quote"):
        load({"a.csv": text + '3,"3" nail"\n'})


@pytest.mark.parametrize("inlet", ["merge", "follow"])
@pytest.mark.parametrize(
    "values, cause",
    [
        (["4.50", "3", "Total"], "Total"),
        (["kg", "4.50", "3"], "kg"),
        (["$4.50", "$3"], "$4.50"),
        (["4.50", "(20.25)"], "(20.25)"),
        (["2026-03-14", "2026-02-30"], "2026-02-30"),
        (["1"] * MANY + ["٣"], "٣"),
        (["north", "12", "south"], None),
        (["007", "12"], None),
        (["555-1234", "555-9999"], None),
        (["1.5", "1", "2026-01-01"], "2026-01-01"),
        (["10:30", "11:30", "1"], "1"),
    ],
)
def test_a_first_load_says_what_keeps_figures_text(con, tmp_path, inlet, values, cause):
    (tmp_path / "a.csv").write_text(rows("v", *values), encoding="utf-8")
    run = call(con, f"CALL trickle_{inlet}('t', {literal(tmp_path / 'a.csv')}, pk := 'id')")[0]
    assert run["reason"] == (cause and f"the column v is text, because of '{cause}'")
    assert [row["v"] for row in call(con, "SELECT v FROM t ORDER BY id")] == values
    run = call(con, f"CALL trickle_{inlet}('t', {literal(tmp_path / 'a.csv')})")[0]
    assert "because of" not in (run["reason"] or "")
