"""In every format and runtime, one person moves a private release by its bound at most.

With the noise off, a recorded run's requests are answered again from a file with one more person.
"""

import datetime as dt
import json
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
import xlwt
from flwr.app import Context, RecordDict
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from client_app.exit import reply
from client_app.hosting import forget
from client_app.privacy import releasing
from fedkin.checks.case import weights_of
from fedkin.given_rows import handed_over
from strategies.engine import wire

from wards import Tap, rewritten

CODEBOOK = """column,low,high,levels
x,0,4,
day,2024-01-01,2025-01-01,
kind,,,red|grün|blue
v,-1,1,
y,,,none|mild|severe
"""
KINDS, CLASSES = ("red", "grün", "blue"), ("none", "mild", "severe")
RUN = {"strategy": "pooled", "privacy.epsilon": 4, "data.codebook": "codebook.csv"}
RUN |= {"data.target": "y", "data.positive": "severe", "data.person": "who"}
RUN |= {"data.features": "x,day,kind", "data.dates": "month-first", "data.missing": "-99"}

ODD_TEXT = "1,5", "1.5", "1.234", "25/01/2024", "01/25/2024", "NA", "007", "Total", "who", "[1, 2]"
ODD_TEXT += "Ã©", "é", "", " ", "a;b|c\td", '"', "2 days", "true", "severe", "1e999", "line\nbreak"
LETTERS = st.characters(codec="cp1252", exclude_categories=["Cc"])
texts = st.sampled_from(ODD_TEXT) | st.text(LETTERS, max_size=6)
numbers = st.sampled_from([9.0, -99.0, 0.5, 1e16, 1e70, 1.0, np.nan]) | st.floats(-1e6, 1e6)
moments = st.datetimes(dt.datetime(1900, 3, 1), dt.datetime(2200, 1, 1))
moments = moments.map(lambda x: x.replace(microsecond=0))
anything = texts | numbers.filter(np.isfinite) | moments | st.booleans() | st.none()
lists = st.none() | st.lists(st.floats(width=32), max_size=4)
ANY_CELLS = dict.fromkeys(["x", "day", "kind", "y"], anything)
TYPED_CELLS = {"x": numbers, "day": moments, "kind": texts, "y": texts}
CODED_CELLS = TYPED_CELLS | {"kind": numbers, "y": numbers}


def people(count=24):
    """Return rows in which every number and date could be read in two ways."""
    rng = np.random.default_rng(0)
    return [
        {
            "who": f"p{at // 2}",
            "x": (10 * int(rng.integers(100, 400)) + 1) / 1000,
            "day": dt.datetime(2024, int(rng.integers(1, 5)), int(rng.integers(5, 13))),
            "kind": KINDS[at % 3],
            "y": CLASSES[int(rng.integers(3))],
        }
        for at in range(count)
    ]


def written(cell):
    if isinstance(cell, dt.datetime):
        return f"{cell:%m/%d/%Y}"
    return str(round(cell, 3)) if isinstance(cell, float) else cell


def as_text(rows):
    return pd.DataFrame([{k: written(x) for k, x in row.items()} for row in rows], dtype=object)


def save_json_lines(rows, path):
    lines = ({k: written(x) for k, x in row.items() if x is not None} for row in rows)
    path.write_text("\n".join(json.dumps(x, ensure_ascii=False) for x in lines), "utf-8")


def save_xlsx(rows, path):
    book = openpyxl.Workbook()
    for row in [[*rows[0]], *([*row.values()] for row in rows)]:
        book.active.append(row)
    book.save(path)


def save_xls(rows, path):
    sheet = (book := xlwt.Workbook()).add_sheet("rows")
    plain, dated = xlwt.easyxf(), xlwt.easyxf(num_format_str="yyyy-mm-dd")
    for line, row in enumerate([[*rows[0]], *([*row.values()] for row in rows)]):
        for at, cell in enumerate(row):
            sheet.write(line, at, cell, dated if isinstance(cell, dt.datetime) else plain)
    book.save(str(path))


def save_ods(rows, path):
    def cell(value):
        if isinstance(value, dt.datetime):
            kind = f'"date" office:date-value="{value.isoformat()}"'
        else:
            kind = f'"float" office:value="{value}"' if isinstance(value, float) else '"string"'
        text = f"<text:p>{escape(str(value))}</text:p>"
        return f"<table:table-cell office:value-type={kind}>{text}</table:table-cell>"

    grid = [[*rows[0]], *([*row.values()] for row in rows)]
    body = "".join(f"<table:table-row>{''.join(map(cell, x))}</table:table-row>" for x in grid)
    prefix = "urn:oasis:names:tc:opendocument:xmlns"
    spaces = " ".join(f'xmlns:{x}="{prefix}:{x}:1.0"' for x in ("office", "table", "text"))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="rows">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )


def labelled(write, **options):
    def save(rows, path):
        labels = {"kind": dict(enumerate(KINDS, 1)), "y": dict(enumerate(CLASSES, 1))}
        codes = {name: {x: code for code, x in own.items()} for name, own in labels.items()}
        coded = [row | {k: float(x.get(row[k], row[k])) for k, x in codes.items()} for row in rows]
        write(pd.DataFrame(coded), path, variable_value_labels=labels, **options)

    return save


def with_vectors(rows):
    return [{"v": [row["x"] / 4, -0.5]} | row for row in rows]


def save_npz(rows, path):
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    if isinstance(rows[0]["day"], dt.datetime):
        columns["day"] = np.array(columns["day"], "M8[s]")
    np.savez(path, **columns)


#: Each format's writer, and what it can store of the further person.
FORMATS = {
    "a.csv": (lambda rows, path: as_text(rows).to_csv(path, index=False), ANY_CELLS),
    "windows.csv": (
        lambda rows, path: as_text(rows).to_csv(path, sep=";", encoding="cp1252", index=False),
        ANY_CELLS,
    ),
    "a.tsv.gz": (
        lambda rows, path: as_text(rows).to_csv(path, sep="\t", encoding="utf-16", index=False),
        ANY_CELLS,
    ),
    "a.jsonl": (save_json_lines, ANY_CELLS | {"Kind": anything, "other": lists}),
    "a.xlsx": (save_xlsx, ANY_CELLS),
    "a.xls": (save_xls, ANY_CELLS),
    "a.ods": (save_ods, ANY_CELLS),
    "a.sav": (labelled(pyreadstat.write_sav), CODED_CELLS),
    "a.dta": (labelled(pyreadstat.write_dta), CODED_CELLS),
    "a.xpt": (lambda rows, path: pyreadstat.write_xport(pd.DataFrame(rows), path), TYPED_CELLS),
    "a.parquet": (
        lambda rows, path: parquet.write_table(pa.Table.from_pylist(rows), path),
        TYPED_CELLS | {"v": lists},
    ),
    "a.npz": (save_npz, TYPED_CELLS | {"v": st.lists(st.floats(), min_size=2, max_size=2)}),
}


@pytest.fixture(autouse=True)
def noiseless(monkeypatch):
    monkeypatch.setattr(releasing, "noised", lambda sums, size: sums)
    Path("codebook.csv").write_text(CODEBOOK, "utf-8")


@st.composite
def with_one_more(draw, rows, cells):
    further = draw(st.lists(st.fixed_dictionaries(cells), min_size=1, max_size=3))
    at = draw(st.sampled_from([0, 1, len(rows) // 2, len(rows)]))
    return rows[:at] + [rows[0] | {"who": "new"} | row for row in further] + rows[at:]


def assert_bounded(recorded, node, meddle=lambda sent: sent):
    forget()
    for sent, before in recorded:
        after = reply(meddle(sent), Context(0, 0, node, RecordDict(), {}), lasting=True)
        assert after.content["header"]["json"] == before.content["header"]["json"]
        if "own" in before.content:
            first, second = (
                wire.unpack_batch(x.content)[0].own["release"] for x in (before, after)
            )
            assert np.linalg.norm(first - second) <= 1 + 1e-6


def settings_for(name):
    cells, rows = FORMATS[name][1], people()
    more = {"data.features": "x,day,kind,v"} if "v" in cells else {}
    # A number that is stored as one has no decimal mark to misread.
    more |= {} if "sv" in name or "json" in name else {"data.decimal": "comma"}
    return (with_vectors(rows) if "v" in cells else rows), RUN | more


@pytest.mark.grid
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("own", [True, False], ids=["own file", "folder"])
def test_a_further_person_in_a_file(run, name, own):
    (save, cells), (rows, asked) = FORMATS[name], settings_for(name)
    Path("sites").mkdir()
    save(rows, path := Path("sites", name).absolute())
    node = {"site": "a", "data": str(path)} if own else {"partition-id": 0}
    more = {"data.path": "@nodes" if own else "sites", "data.date-cells": "swapped"}
    run(asked, more, grid=(grid := Tap([node])))

    @settings(max_examples=25 if own else 10)
    @given(with_one_more(rows, cells))
    def check(more_rows):
        save(more_rows, path)
        assert_bounded(grid.seen, node)

    check()


def test_a_further_person_in_one_file_of_all_sites(run):
    def save(rows):
        as_text(rows).assign(site="a").to_csv("all.csv", index=False)

    save(rows := people())
    run(RUN, {"data.path": "all.csv", "data.site-column": "site"}, grid=(grid := Tap(1)))

    @given(with_one_more(rows, ANY_CELLS))
    def check(more_rows):
        save(more_rows)
        assert_bounded(grid.seen, {"partition-id": 0})

    check()


def test_a_further_row_in_a_leaf_file(run):
    def save(rows):
        own = {"x": [row["v"] for row in rows], "y": [row["y"] for row in rows]}
        Path("all.json").write_text(json.dumps({"user_data": {"a": own}}))

    save(rows := with_vectors(people()))
    asked = RUN | {"data.path": "all.json", "data.person": "", "data.features": "x"}
    run(asked, grid=(grid := Tap(1)))

    @given(st.integers(0, len(rows)), lists | texts, texts | numbers | lists)
    def check(at, v, y):
        save([*rows[:at], {"v": v, "y": y}, *rows[at:]])
        assert_bounded(grid.seen, {"partition-id": 0})

    check()


def test_a_further_person_in_a_table_in_memory(run):
    def handed(rows):
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        return handed_over({"a": columns}, RUN | asked, by_cell=True)

    rows, asked = with_vectors(people()), {"data.features": "x,day,kind,v", "data.decimal": "comma"}
    with handed(rows) as config:
        run(config, grid=(grid := Tap(1)))

    @given(with_one_more(rows, ANY_CELLS | {"x": anything | lists, "v": anything | lists}))
    def check(more_rows):
        with handed(more_rows) as config:
            path = {"data.path": config["data.path"]}

            def redirected(sent):
                return rewritten(sent, lambda header: header["settings"].update(path))

            assert_bounded(grid.seen, {"partition-id": 0}, redirected)

    check()


@pytest.mark.parametrize("spelling", ["who", "Who", " WHO"])
@pytest.mark.parametrize("correction", ["units", "recode"])
def test_no_correction_splits_a_person(run, spelling, correction):
    def save(rows):
        as_text(rows).rename(columns={"who": "Who"}).to_csv("a.csv", index=False)

    save(rows := [row | {"who": int(row["who"][1:]), "visit": "v0"} for row in people()])
    rule = "+0.{}" if correction == "units" else "99=99.{}"
    entries = [f"v{at}:{spelling}:{rule.format(at)}" for at in range(1, 9)]
    asked = {"data.ignore": "Who", "data.site-column": "visit", f"data.{correction}": entries}
    node = {"site": "a", "data": str(Path("a.csv").absolute()), "person": "who"}
    run(RUN, asked, {"data.path": "@nodes"}, grid=(grid := Tap([node])))
    save(rows + [rows[0] | {"who": 99, "visit": f"v{at}"} for at in range(9)])
    assert_bounded(grid.seen, node)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_model_of_a_tidy_file(run, name):
    rows, asked = settings_for(name)
    asked |= {"data.features": "x,day,kind"}
    for folder in "tidy", "saved":
        Path(folder).mkdir()
    pd.DataFrame(people()).to_csv("tidy/a.csv", index=False)
    FORMATS[name][0](rows, Path("saved", name))
    tidy = run(asked, {"data.path": "tidy", "data.decimal": ""})
    saved = run(asked, {"data.path": "saved"})
    np.testing.assert_allclose(weights_of(saved), weights_of(tidy), atol=1e-5)


@pytest.mark.parametrize("name", ["a.npz", "a.parquet", "a.sav", "a.xlsx"])
def test_a_further_number_changes_no_other_cells_spelling(run, name):
    """20240101 is a date, and 20240101.0 is not."""
    rows = [row | {"day": 20240101.0} for row in people()]
    (save := FORMATS[name][0])(rows, path := Path(name).absolute())
    run(
        RUN, {"data.path": "@nodes"}, grid=(grid := Tap([node := {"site": "a", "data": str(path)}]))
    )
    for odd in 1e15, np.inf, 0.5:
        save([*rows, rows[0] | {"who": "new", "day": odd}], path)
        assert_bounded(grid.seen, node)
