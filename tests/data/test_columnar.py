"""A large text file that pyarrow reads gives the same table as our own rules do."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from base.errors import FedkinError
from data.cleaning.columns import clean
from data.formats import delimited
from data.formats.registry import read_table
from data.reading import Layout
from data.sources.opening import open_own, open_source
from strategies.settings import Settings

#: More than the first rows, which our own rules always read.
ROWS = 215
COLUMNS = [
    ["0.5", "-1.25", "3", "1e-05", "0.1234567890123456789", "2.50", "-0.0"],
    ["0", "1", "2", "10"],
    ["1.5", "", "NA", "7", "NaN", "."],
    ["1.234", "2.345"],
    ["1,5", "0,25", "3", ""],
    ["1,234", "5"],
    ["low", "é", "NA", "a, b", 'a "b"', ""],
    ["01/02/2026", "25/02/2026"],
    ["TRUE", "FALSE"],
    [""],
]
ODD_CELLS = [
    *("007", "038.9", "00", "0e1", "-007", "+1", "5.", ".5", "1,5", "1.5", "1.234", "1,234", "1_0"),
    *("0x1F", "1e400", "1e15", "inf", "-nan", "NAN", "None", "-", "?", ".a", "-99", "-9.9", "12%"),
    *("(3)", "\uff13", "x", '"1"', '"a"b', 'a"b', '"', "\x1a", "\ufeff1", " 1", "1 ", " 007"),
    *(' "a"', '"a\nb"', '"a,b"', " ", "\t", "a\rb"),
]
SETTINGS = [
    {},
    {"data.target": "c0"},
    {"data.categories": "C1", "data.person": "c2"},
    {"data.missing": "-99,c0:0.5"},
    {"data.missing": "-9.9,1.5"},
    {"data.recode": "c1:007=7,c0:NA=3", "data.units": "c2:x10"},
    {"data.decimal": "comma"},
]


@pytest.fixture
def by_pyarrow(monkeypatch):
    """Let pyarrow read files of any size. Return whether it took each one that it was offered."""
    taken, read = [], delimited._in_columns

    def noting(text, separator, header, origin, reading):
        table = read(text, separator, header, origin, reading)
        if reading.spelt is not None:
            taken.append(table is not None)
        return table

    monkeypatch.setattr(delimited, "_MANY_ROWS", 0)
    monkeypatch.setattr(delimited, "_MANY_CELLS", 0)
    monkeypatch.setattr(delimited, "_in_columns", noting)
    return taken


def write(rng):
    def pick(options):
        return options[rng.integers(len(options))]

    def quoted(cell):
        return '"' + cell.replace('"', '""') + '"' if sign in cell or '"' in cell else cell

    sign, names = pick(",;\t|"), ["c0", "c1", "c2", pick(["c3"] * 17 + ["", "c0", "C0"])]
    pools = [pick(x) for x in (COLUMNS[:2], COLUMNS[:2], COLUMNS, COLUMNS)]
    columns = [[*map(quoted, rng.choice(pool, ROWS).tolist())] for pool in pools]
    for _ in range(rng.integers(3)):
        pick(columns)[pick([5, -5, -5, -1])] = pick(ODD_CELLS)
    lines = [sign.join(row) for row in (names, *zip(*columns, strict=True))]
    if rng.random() < 0.1:
        lines[1:] = [f"{at}{sign}{line}" for at, line in enumerate(lines[1:])]
    if rng.random() < 0.2:
        lines.insert(-3, pick(["", " ", sign * 3, lines[0], "1", lines[1] + sign]))
    end = pick(["\n", "\r\n", "\r"])
    text = pick(["", "", f"A title{end}{end}"]) + end.join(lines) + end * rng.integers(3)
    Path("t.csv").write_text(text, pick(["utf-8", "utf-8-sig", "utf-16", "cp1252"]), "replace", "")


def outcome(reading):
    try:
        table = clean(read_table(Path("t.csv"), reading), reading)
    except FedkinError:  # of two faults, either may be named
        return None
    doubts = {name: x.rows.tolist() for name, x in table.doubts.items()}
    rest = replace(
        table, columns=[*table.columns], lines=table.lines.tolist(), doubts=doubts, shown={}
    )
    return table.digest(), rest


@pytest.mark.long
def test_any_file_gives_the_same_table_or_is_refused_alike(by_pyarrow):
    readings = [
        Settings.load({"data.path": "t.csv", "data.target": "c1"} | x).data.reading("t")
        for x in SETTINGS
    ]
    for seed in range(80):
        write(np.random.default_rng(seed))
        reading = readings[seed % len(readings)]
        assert outcome(reading.before_cleaning()) == outcome(reading), seed
    assert 30 < sum(by_pyarrow) < len(by_pyarrow) - 10


def test_a_run_reads_by_pyarrow_and_keeps_the_spelling_of_categories(by_pyarrow):
    Path("sites").mkdir()
    Path("sites/a.csv").write_text("x,Dose,y\n" + "0.5,2.50,1\n" * ROWS)
    data = Settings.load({"data.path": "sites", "data.target": "y", "data.categories": "dose"}).data
    for source in open_source(data, 0), open_own("a", Path("sites/a.csv"), Layout(), data):
        table = source["a"]()
        assert (table.columns["x"][-1], table["dose"][-1]) == (0.5, "2.50")
    assert by_pyarrow == [True, True]


def test_a_column_that_the_owner_withholds_shows_no_decimal_mark(by_pyarrow):
    Path("a.csv").write_text("secret;x;y\n" + "0,5;1,234;1\n" * ROWS)
    data = Settings.load({"data.path": "a.csv", "data.target": "y"}).data
    assert open_own("a", Path("a.csv"), Layout(), data)["a"]().numbers("x")[0] == 1.234
    assert [*open_own("a", Path("a.csv"), Layout(), data, ["x", "y"])["a"]().doubts] == ["x"]
    assert by_pyarrow == [True, True]
