"""A random table, written in a random dialect, loads as the values that were written."""

import json
import random
from datetime import date, datetime, timedelta

from support import call, literal

WORDS = ["NO", "007", "1,5", "'tis", "in'", 'a "b"', '"', "x;y", "#N/A", "é\t|", "two\nlines", "a "]
WORDS += ["C:\\", "+31 6 123 456", "1e5", "10-11-12", "01/02/2026", "true", "a\r\nb", "9" * 45]
DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y"]


def moment(draw):
    return datetime(1990, 1, 1) + timedelta(seconds=draw.randrange(2 * 10**9))


# A first value that settles the type and the style, and how to draw the others.
KINDS = [
    (1, lambda draw: draw.choice([draw.randint(-9, 9999), draw.randint(-(2**63), 2**63 - 1)])),
    (0.5, lambda draw: draw.choice([draw.randint(-9999, 9999) / 1000, draw.random() ** 9, 3.0])),
    (True, lambda draw: draw.random() < 0.5),
    ("text", lambda draw: draw.choice(WORDS)),
    (date(2026, 3, 14), lambda draw: moment(draw).date()),
    (datetime(2026, 3, 14, 15, 9, 26), moment),
]


def table(draw):
    kinds = draw.choices(KINDS, k=draw.randint(1, 5))
    rows = [[0, *(first for first, _ in kinds)]]
    for number in range(1, draw.randint(2, 30)):
        rows.append([number, *(None if draw.random() < 0.1 else how(draw) for _, how in kinds)])
    return ["id", *(f"it's {number}" for number in range(len(kinds)))], rows


def spelling(draw):
    day, clock = draw.choice(DAYS), draw.choice([" %H:%M:%S", " %I:%M:%S %p"])
    return lambda value: value.strftime(day + clock if isinstance(value, datetime) else day)


def csv_writer(draw):
    separator, dated = draw.choice([",", ";", "\t", "|"]), spelling(draw)
    mark, cased = "." if separator == "," else draw.choice(".,"), draw.choice([str, str.upper])
    ends = draw.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"]])
    above = draw.choice([[], [], ["Stock report"], ["Stock report", ""], ["# a", "# b"], [""]])
    quotes_all, start = draw.random() < 0.3, draw.choice(["", "\ufeff"])
    gap = "" if quotes_all else draw.choice(["", "", " "])

    def field(value):
        if value is None:
            return ""
        text = dated(value) if isinstance(value, date) else str(value)
        text = text.replace(".", mark) if isinstance(value, float) else text
        text = cased(text) if isinstance(value, bool) else text
        if quotes_all or any(special in text for special in separator + '"\r\n'):
            return '"' + text.replace('"', '""') + '"'
        return text

    def write(names, rows):
        lines = [(separator + gap).join(map(field, row)) for row in [names, *rows]]
        for blank in ["", "  ", separator * (len(names) - 1)]:
            if draw.random() < 0.2:
                lines.insert(draw.randint(1, len(lines)), blank)
        return start + "".join(line + draw.choice(ends) for line in above + lines)

    return write


def json_writer(draw):
    dated, start = spelling(draw), draw.choice(["", "\ufeff"])
    is_array, is_sparse = draw.random() < 0.5, draw.random() < 0.5

    def write(names, rows):
        pairs = [zip(names, row, strict=True) for row in rows]
        records = [{k: v for k, v in row if v is not None or not is_sparse} for row in pairs]
        if is_array:
            return start + json.dumps(records, default=dated, indent=draw.choice([None, 2]))
        end = draw.choice(["\n", "\r\n"])
        return start + "".join(json.dumps(record, default=dated) + end for record in records)

    return write


def test_what_was_written_is_loaded(con, tmp_path, soak):
    for seed in range(1000 if soak else 18):
        draw = random.Random(seed)
        kind, writer = ("json", json_writer) if seed % 3 == 0 else ("csv", csv_writer)
        (names, rows), write, file = table(draw), writer(draw), tmp_path / f"{seed}.{kind}"
        # Without its first row, only what is remembered may settle a file.
        for load, part in enumerate([rows, rows, rows[1:]]):
            file.write_bytes(write(names, part).encode())
            options = "pk := 'id', on_schema_change := 'fill'"
            [run] = call(con, f"CALL trickle_merge('t', {literal(file)}, {options})")
            found = call(con, "FROM t ORDER BY id")
            assert repr(found) == repr([dict(zip(names, row, strict=True)) for row in part]), seed
            assert run["changed"] == (load != 1) and run["updated"] == 0, seed
        call(con, "CALL trickle_drop('t')")
