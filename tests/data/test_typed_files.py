"""Files whose cells have types: each type that their library returns gives the right value."""

import datetime as dt
import io
import struct
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
import xlsxwriter
import xlwt
from pyarrow import parquet

from base.errors import FedkinError
from data.cleaning.columns import clean
from data.formats.frames import from_columns
from data.formats.registry import read_table
from data.reading import Reading
from data.sources.discovery import passed_over
from data.tables.notation import in_days
from fedkin.checks.case import weights_of
from strategies.settings import Settings

NAN = np.nan
DAY = dt.date(2024, 3, 13)


def cleaned(path, **reading):
    return clean(read_table(Path(path), Reading(**reading)), Reading(**reading))


def book(change=None, path="t.xlsx", **sheets):
    made = openpyxl.Workbook()
    made.remove(made.active)
    for name, rows in sheets.items():
        sheet = made.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if change:
        change(made)
    made.save(path)
    return path


def test_each_type_of_a_workbooks_cell():
    cells = {
        "long": (dt.timedelta(hours=30), "1.25"),
        "negative": (dt.timedelta(hours=-3), "-0.125"),
        "clock": (dt.time(6), "0.25"),
        "day": (DAY, "2024-03-13"),
        "last": (dt.date(9999, 12, 31), "9999-12-31"),
        "moment": (dt.datetime(2024, 3, 13, 8, 30), "2024-03-13T08:30:00"),
        "truth": (True, "1"),
        "error": ("#DIV/0!", ""),
        "code": ("007", "007"),
        "number": (2.5, "2.5"),
    }
    table = cleaned(book(rows=[[*cells], [cell for cell, _ in cells.values()]]))
    assert {name: table[name][0] for name in cells} == {k: x for k, (_, x) in cells.items()}


def test_merged_cells_hold_their_value_in_every_row():
    def merge(made):
        for cells in "A1:C1", "A3:A5", "B4:C5", "A7:C7":
            made["rows"].merge_cells(cells)

    rows = [["Title"], ["a", "b", "c"], ["u", 1, 2], [None, 3], [], ["v", 4, 5], ["A note"]]
    table = cleaned(book(merge, rows=rows), names=("a",))
    assert table["a"].tolist() == ["u", "u", "u", "v", "A note"]
    assert table["c"].tolist() == ["2", "3", "3", "5", ""]


def cell(text, more=""):
    return (
        f'<table:table-cell office:value-type="string" {more}><text:p>{text}</text:p>'
        "</table:table-cell>"
    )


def ods(**sheets):
    spaces = (
        f'xmlns:{x}="urn:oasis:names:tc:opendocument:xmlns:{x}:1.0"'
        for x in ("office", "table", "text")
    )
    tables = (
        f'<table:table table:name="{name}">'
        + "".join(
            x if "table-row" in x else f"<table:table-row>{x}</table:table-row>" for x in rows
        )
        + "</table:table>"
        for name, rows in sheets.items()
    )
    with zipfile.ZipFile("t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {' '.join(spaces)}><office:body><office:spreadsheet>"
            f"{''.join(tables)}</office:spreadsheet></office:body></office:document-content>",
        )
    return "t.ods"


def test_merged_cells_in_an_ods_file():
    spanning = cell("u", 'table:number-rows-spanned="2"')
    rows = cell("a") + cell("b"), cell("x") + spanning, cell("y") + "<table:covered-table-cell/>"
    assert cleaned(ods(rows=rows))["b"].tolist() == ["u", "u"]


@pytest.mark.parametrize(
    "formula", ['<table:table-cell table:formula="of:=1"/>', cell("#REF!", 'table:formula="of:=A"')]
)
def test_a_formula_without_a_value_in_an_ods_file(formula):
    rows = cell("a") + cell("b"), cell("u", 'table:formula="of:=1"') + cell(2), cell("v") + formula
    assert [*cleaned(ods(rows=rows)).faults] == ["b"]


def test_a_stray_far_cell_in_an_ods_file():
    across = '<table:table-cell table:number-columns-repeated="16383"/>'
    down = f'<table:table-row table:number-rows-repeated="1048574">{across}</table:table-row>'
    path = ods(
        notes=[cell("Read"), down, across + cell("x")],
        rows=[cell("a") + cell("b"), cell(1) + cell(2)],
    )
    assert cleaned(path, names=("a",))["b"].tolist() == ["2"]


def test_merged_cells_and_formulas_in_an_xls_file():
    sheet = (made := xlwt.Workbook()).add_sheet("rows")
    for at, name in enumerate(["merged", "broken", "uncalculated", "plain"]):
        sheet.write(0, at, name)
        sheet.write(1, at, 1)
    sheet.write_merge(2, 3, 0, 0, 7)
    sheet.row(2).set_cell_error(1, "#REF!")
    sheet.write(2, 2, xlwt.Formula("1+1"))
    sheet.write(2, 3, "")
    sheet.write(3, 3, 4)
    made.save("t.xls")
    table = cleaned("t.xls")
    assert table["merged"].tolist() == ["1", "7", "7"]
    assert table["broken"].tolist() == table["uncalculated"].tolist() == ["1", "", ""]


@pytest.mark.parametrize("target", ["id", "crp"])
def test_a_header_with_names_that_are_merged_over_two_rows(target):
    def merge(made):
        for cells in "A1:A2", "B1:C1":
            made["rows"].merge_cells(cells)

    path = book(merge, rows=[["id", "Laboratory"], [None, "crp", "hb"], [1, 2, 3], [4, 5, 6]])
    table = cleaned(path, names=(target,))
    assert {k: table[k][0] for k in table.columns} == {"id": "1", "crp": "2", "hb": "3"}


@pytest.mark.parametrize(
    ("cells", "note"), [("D1:F3", None), ("D1:D2", "A note"), ("D1:E4", "A note")]
)
def test_a_merged_range_beside_the_header_changes_nothing(cells, note):
    rows = [["a", "b", None, note], *[["u", "v"]] * 5]
    table = cleaned(book(lambda made: made["rows"].merge_cells(cells), rows=rows), names=("a",))
    assert table["a"].tolist() == ["u"] * 5


def test_hours_beyond_a_day_under_a_clocks_format():
    def shown(made):
        for (one,) in made["rows"]["A2:A5"]:
            one.number_format = "h:mm"

    days = [0.25, 1, 1.75, 70.5]
    assert cleaned(book(shown, rows=[["a"], *([x] for x in days)])).numbers("a").tolist() == days


@pytest.mark.parametrize("stored", [None, 0, "#REF!"])
def test_a_formula_without_a_value_stops_only_a_run_that_uses_it(stored):
    if stored is None:
        book(rows=[["a", "b"], [1, 2], ["=B3*2", 4]])
    else:
        with xlsxwriter.Workbook("t.xlsx") as made:
            sheet = made.add_worksheet()
            for at, row in enumerate([["a", "b"], [1, 2], [None, "=2+2"]]):
                sheet.write_row(at, 0, row)
            sheet.write_formula("A3", "=B3*2", None, stored)
            sheet.write_formula("B3", "=2+2", None, 4)
    table = cleaned("t.xlsx")
    assert table.numbers("b").tolist() == [2, 4]
    with pytest.raises(FedkinError, match=r"'a' of t\.xlsx has a formula with no value, in line 3"):
        table.numbers("a")


def test_a_named_sheet_is_read_even_if_hidden_and_a_misspelt_one_is_refused():
    def hide(made):
        made["new rows"].sheet_state = "hidden"

    book(hide, old=[["a", "b"], [1, 1]], **{"new rows": [["a", "b"], [2, 2]]})
    assert cleaned("t.xlsx")["a"][0] == "1"
    assert cleaned("t.xlsx", sheet="New Rows")["a"][0] == "2"
    for name in "new row", "other":
        with pytest.raises(FedkinError, match=f"no sheet '{name}', only 'old', 'new rows'"):
            cleaned("t.xlsx", sheet=name)
    with pytest.raises(FedkinError, match=r"no sheet 'rows', only 'Tabelle1'.*SITE:SHEET"):
        cleaned(book(Tabelle1=[["a", "b"], [3, 3]]), sheet="rows")


def test_a_stray_far_cell_matters_only_on_the_sheet_that_is_read():
    def stray(made):
        made["notes"]["XFD1048576"] = "x"

    book(stray, notes=[["Read", "me"]], rows=[["a", "b"], [1, 2]])
    assert cleaned("t.xlsx", names=("a",))["b"].tolist() == ["2"]
    with pytest.raises(FedkinError, match=r"limit of 100 million cells\. Clear any stray cell"):
        cleaned("t.xlsx", sheet="notes")


def test_date_cells_beside_dates_as_text_can_be_swapped_back(run):
    days = [dt.date(2024, 1 + at % 5, 1 + at) for at in range(24)]
    opened = [dt.date(x.year, x.day, x.month) if x.day <= 12 else f"{x:%d/%m/%Y}" for x in days]
    opened[-1] = days[-1]  # retyped
    for folder, cells in ("saved", opened), ("tidy", days):
        Path(folder).mkdir()
        for site, own in ("east", days), ("west", cells):
            rows = [["seen", "y"], *([x, at / 7] for at, x in enumerate(own))]
            book(path=f"{folder}/{site}.xlsx", rows=rows)
    settings = {"data.path": "saved", "data.target": "y", "strategy": "pooled"}
    (warning,) = (x for x in run(settings).result["warnings"] if "date cells" in x)
    assert "'west', 'seen'" in warning
    assert "data.date-cells=swapped" in warning
    mended = run(settings, {"data.date-cells": "west:swapped"})
    tidy = run(settings, {"data.path": "tidy"})
    np.testing.assert_array_equal(weights_of(mended), weights_of(tidy))
    assert mended.result["warnings"] == tidy.result["warnings"]


MOMENT = dt.datetime(2024, 3, 13, 8, 30)
END = dt.datetime(9999, 12, 31, 23, 59, 59)
ARROW = [
    (pa.array([7, None], pa.int8()), "7"),
    (pa.array([2**63 + 1, None], pa.uint64()), str(2**63 + 1)),
    (pa.array([0.1, None], pa.float32()), "0.1"),
    (pa.array(np.array([0.5, NAN], np.float16)), "0.5"),
    (pa.array([True, None]), "1"),
    (pa.array([Decimal("1.250"), None]), "1.25"),
    (pa.array(["é".encode(), None]), "é"),
    (pa.array(["u", None]).dictionary_encode(), "u"),
    (pa.array(["u", None], pa.large_string()), "u"),
    (pa.array([DAY, None]), "2024-03-13"),
    (pa.array([MOMENT, None], pa.timestamp("ns")), "2024-03-13T08:30:00"),
    (pa.array([MOMENT, None], pa.timestamp("us", "UTC")), "2024-03-13T08:30:00+00:00"),
    (pa.array([END, None], pa.timestamp("us")), "9999-12-31T23:59:59"),
    (pa.array([END, None], pa.timestamp("us", "Asia/Tokyo")), "9999-12-31T23:59:59"),
    (pa.array([dt.time(6), None]), "0.25"),
    (pa.array([dt.timedelta(hours=30), None], pa.duration("s")), "1.25"),
    (pa.array([dt.timedelta(hours=-3), None], pa.duration("ns")), "-0.125"),
    (pa.array([None, None]), ""),
    (pa.array([{"u": 1}, None]), "{'u': 1}"),
    (pa.array([["u", "v"], None]), "['u', 'v']"),
    (pa.array([[4], None]), "4"),
]


@pytest.mark.parametrize(("column", "first"), ARROW, ids=[str(x.type) for x, _ in ARROW])
def test_each_type_of_a_parquet_column(column, first):
    parquet.write_table(pa.table({"a": column, "b": [1, 2]}), "t.parquet")
    assert cleaned("t.parquet")["a"].tolist() == [first, ""]


@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.large_list(pa.int64())])
def test_a_null_vector_or_entry_is_missing(kind):
    parquet.write_table(pa.table({"v": pa.array([None, [1, 2], [3, None]], kind)}), "t.parquet")
    expected = [[NAN, NAN], [1, 2], [3, NAN]]
    np.testing.assert_array_equal(cleaned("t.parquet")["v"], expected)
    np.testing.assert_array_equal(from_columns(pd.read_parquet("t.parquet"), "")["v"], expected)


@pytest.mark.parametrize("index", [pd.RangeIndex(2020, 2026, 2), pd.Index([2020, 2022, 2024])])
def test_a_named_index_is_a_column_however_pandas_stores_it(index):
    pd.DataFrame({"a": [5, 3, 4]}, index.rename("year")).to_parquet("t.parquet")
    assert cleaned("t.parquet").numbers("year").tolist() == [2020, 2022, 2024]


@pytest.mark.parametrize(
    ("array", "cells"),
    [
        (np.array(["é".encode(), b"\xff"]), ["é", "\ufffd"]),
        (np.array(["2024-03-13", "NaT"], "M8[s]"), ["2024-03-13", ""]),
        (np.array([30, "NaT"], "m8[h]"), ["1.25", ""]),
        (np.array([(1, b"u"), (2.5, b"v")], [("a", float), ("c", "S1")]), ["1", "2.5"]),
        (np.array([True, False]), ["1", "0"]),
        (np.array([1j, 2]), ["1j", "(2+0j)"]),
        (np.array([b"ab", b"cd"], "V2"), ["ab", "cd"]),
    ],
)
def test_each_type_of_an_array(array, cells):
    np.savez("t.npz", a=array, b=[1, 2])
    assert cleaned("t.npz")["a"].tolist() == cells
    assert len(from_columns({"a": array}, "")) == 2


@pytest.mark.parametrize(
    "cell", ["1 days 06:00:00", "1 day, 6:00:00", "30:00:00", "PT30H00M00S", "P1DT6H"]
)
def test_a_duration_in_text_is_days_unless_it_is_named_a_category(cell):
    pd.DataFrame({"a": [cell], "ratio": "1:40"}).to_csv("t.csv", index=False)
    assert (cleaned("t.csv")["a"][0], cleaned("t.csv")["ratio"][0]) == ("1.25", "1:40")
    assert cleaned("t.csv", labels=("a",))["a"][0] == cell


@pytest.mark.parametrize(
    ("cell", "days"), [("54 days", 54), ("6:00:00 PM", 0.75), ("-PT12H", -0.5), ("P6D", 6)]
)
def test_whole_days_and_other_ways_to_write_a_duration(cell, days):
    assert clean(from_columns({"a": [cell]}, ""), Reading()).numbers("a")[0] == days


def test_arrays_without_dimensions_are_numbers():
    assert from_columns({"a": [np.array(1.0), np.array(2.0)]}, "").numbers("a").tolist() == [1, 2]


def test_an_empty_vector_is_missing():
    np.testing.assert_array_equal(from_columns({"v": [[], [1, 2]]}, "")["v"], [[NAN, NAN], [1, 2]])


DAYS = (DAY - dt.date(1960, 1, 1)).days
SECONDS = (DAY - dt.date(1582, 10, 14)).days * 86_400


@pytest.mark.parametrize(
    ("suffix", "shown_as", "stored", "meant"),
    [
        ("dta", "%tdDD/NN/CCYY", DAYS, "2024-03-13"),
        ("dta", "%tcDDmonCCYY_HH:MM", (DAYS * 24 + 8.5) * 3_600_000, "2024-03-13T08:30:00"),
        ("dta", "%tcHH:MM:SS", 30 * 3_600_000, "1.25"),
        ("dta", "%ty", 2024, "2024"),
        ("sav", "EDATE10", SECONDS, "2024-03-13"),
        ("sav", "MOYR8", SECONDS, "2024-03-13"),
        ("sav", "DATETIME20", SECONDS + 30_600, "2024-03-13T08:30:00"),
        ("sav", "DTIME11", 30 * 3600, "1.25"),
        ("sav", "DOLLAR8", 30, "30"),
        ("xpt", "WORDDATE18.", DAYS, "2024-03-13"),
        ("xpt", "DATETIME22.3", DAYS * 86_400 + 30_600, "2024-03-13T08:30:00"),
        ("xpt", "TIME8.", 30 * 3600, "1.25"),
        ("xpt", "BEST12.", 30, "30"),
        ("xpt", "DTYPE.", 3, "3"),
    ],
)
def test_dates_and_durations_however_a_statistics_program_shows_them(
    suffix, shown_as, stored, meant
):
    write = getattr(pyreadstat, f"write_{suffix.replace('xpt', 'xport')}")
    frame = pd.DataFrame({"a": [stored, NAN], "b": [1, 2]})
    write(frame, f"t.{suffix}", variable_format={"a": shown_as})
    assert cleaned(f"t.{suffix}")["a"].tolist() == [meant, ""]


def test_what_labels_would_hide_of_their_codes(run):
    Path("saved").mkdir()
    labels = {"y": {0: "Control", 1: "Case"}, "sex": {1: "male", 2: "female", -99: "Refused"}}
    for at in range(2):
        sex, y = np.resize([1, 2, 1, 2, -99], 30), (visits(at).y > 0) * 1
        pyreadstat.write_dta(
            pd.DataFrame({"sex": sex, "y": y}), f"saved/{at}.dta", variable_value_labels=labels
        )
    settings = {"data.path": "saved", "data.target": "y", "strategy": "pooled"}
    (warning,) = run(settings).result["warnings"]
    assert warning.split()[-1] == "data.missing=sex:Refused"
    mended = run(settings, {"data.missing": "sex:Refused"}).result
    assert (mended["warnings"], mended["data"]["classes"]) == ([], ["Control", "Case"])


def visits(seed):
    rng = np.random.default_rng(seed)
    columns = {"crp": rng.gamma(2, 9, 30).round(1), "sex": rng.choice(["male", "féminin"], 30)}
    seen = [DAY + dt.timedelta(int(x)) for x in rng.integers(90, size=30)]
    frame = pd.DataFrame(columns | {"seen": seen, "y": rng.normal(size=30).round(3)})
    return frame.assign(crp=frame["crp"].mask(frame.index == 3))


def write_coded(frame, path):
    coded = frame.assign(sex=frame["sex"].map({"male": 1, "féminin": 2}))
    labels = {"sex": {1: "male", 2: "féminin"}}
    if path.endswith("sav"):
        labels["crp"], missing = {-99: "not measured"}, {"crp": [-99]}
        pyreadstat.write_sav(
            coded.fillna(-99),
            path,
            variable_value_labels=labels,
            missing_ranges=missing,
            compress=path.endswith("zsav"),
        )
    elif path.endswith("dta"):
        coded["crp"] = coded["crp"].astype(object).fillna("a")
        options = {"variable_value_labels": labels, "missing_user_values": {"crp": ["a"]}}
        pyreadstat.write_dta(coded, path, **options)
    else:
        pyreadstat.write_xport(frame, path)


@pytest.mark.parametrize("suffix", ["dta", "sav", "zsav", "xpt"])
def test_a_statistics_programs_file_gives_the_clean_files_model(run, suffix):
    for folder in "tidy", "saved":
        Path(folder).mkdir()
        visits(0).to_csv(f"{folder}/a.csv", index=False)
    visits(1).to_csv("tidy/b.csv", index=False)
    write_coded(visits(1), f"saved/b.{suffix}")
    settings = {"data.target": "y", "strategy": "pooled"}
    saved, tidy = (run(settings, {"data.path": folder}) for folder in ("saved", "tidy"))
    # The labels' codes put the levels in another order.
    np.testing.assert_allclose(saved.predict(visits(2), "b"), tidy.predict(visits(2), "b"), 1e-9)
    assert saved.result["warnings"] == tidy.result["warnings"]


@pytest.mark.parametrize("version", [114, 117, 118, 119])
def test_statas_floats_and_text_in_each_version(version):
    frame = pd.DataFrame({"a": np.array([26.4, NAN], np.float32), "town": ["Genève", "Bern"]})
    frame.to_stata("t.dta", write_index=False, version=version)
    table = cleaned("t.dta")
    assert (table["a"].tolist(), table["town"].tolist()) == (["26.4", ""], ["Genève", "Bern"])


def test_a_scale_with_labels_at_its_ends_stays_numbers():
    labels = {"pain": {1: "none", 5: "worst"}}
    pyreadstat.write_sav(pd.DataFrame({"pain": [1, 3, 5]}), "t.sav", variable_value_labels=labels)
    table = cleaned("t.sav")
    assert table.numbers("pain").tolist() == [1, 3, 5]
    assert table.suspicions["pain"].kind == "partly labelled"


@pytest.mark.parametrize("suffix", ["dta", "sav", "sas7bdat", "xpt"])
def test_a_damaged_statistics_file_is_explained(suffix):
    pd.DataFrame({"a": range(99)}).to_stata(whole := io.BytesIO())
    Path(f"t.{suffix}").write_bytes(whole.getvalue()[:400])
    with pytest.raises(FedkinError, match=rf"t\.{suffix} is not a file of"):
        cleaned(f"t.{suffix}")


@pytest.mark.parametrize("name", ["formats", "a", "Study Formats"])
def test_sas_takes_its_labels_from_a_catalogue_beside_the_files(monkeypatch, name):
    """pyreadstat cannot write a catalogue. It reads a format's name from one with the dot."""
    frame, formats = pd.DataFrame({"sex": [2, 1], "n": [1, 2]}), {"sex": "SEXF8.", "n": "BEST12."}
    pyreadstat.write_xport(frame, "a.xpt", variable_format=formats)
    assert cleaned("a.xpt").suspicions == {"sex": ("no catalogue", ())}
    Path(f"{name}.sas7bcat").touch()
    with pytest.raises(FedkinError, match=rf"{name}\.sas7bcat is not a catalogue"):
        cleaned("a.xpt")
    catalogue = pyreadstat.metadata_container(value_labels={"SEXF.": {1.0: "male", 2.0: "female"}})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda path: (None, catalogue))
    assert cleaned("a.xpt")["sex"].tolist() == ["female", "male"]
    assert passed_over(Settings.load({"data.path": "."}).data) == []


EITHER_WAY = pytest.mark.parametrize("by_cell", [False, True])


@EITHER_WAY
@pytest.mark.parametrize("version", [5, 8])
def test_a_transport_file_with_two_data_sets_is_refused(version, by_cell):
    pyreadstat.write_xport(pd.DataFrame({"a": [1, 2]}), "t.xpt", file_format_version=version)
    assert cleaned("t.xpt", by_cell=by_cell)["a"].tolist() == ["1", "2"]
    one = Path("t.xpt").read_bytes()
    Path("t.xpt").write_bytes(one + one[3 * 80 :])  # without the library's header
    with pytest.raises(FedkinError, match=r"t\.xpt holds several data sets\. Export the one"):
        cleaned("t.xpt", by_cell=by_cell)


def in_code_page(path, text, encoding):
    """Put text where the file has a placeholder of as many letters."""
    stored = text.encode(encoding)
    Path(path).write_bytes(Path(path).read_bytes().replace(b"Q" * len(stored), stored))


@EITHER_WAY
@pytest.mark.parametrize("version", [114, 117, 118])
def test_a_stata_file_in_a_code_page_follows_the_setting(version, by_cell):
    pd.DataFrame({"QQQQ": ["QQQQ", "Brno"]}).to_stata("t.dta", write_index=False, version=version)
    in_code_page("t.dta", "Łódź", "cp1250")
    table = cleaned("t.dta", encoding="cp1250", by_cell=by_cell)
    assert table["Łódź"].tolist() == ["Łódź", "Brno"]


def spss_file(text, encoding, stated):
    pyreadstat.write_sav(pd.DataFrame({"town": ["Q" * len(text.encode(encoding))]}), "t.sav")
    in_code_page("t.sav", text, encoding)
    utf8, other = (x.to_bytes(4, "little") for x in (65001, stated))
    name = struct.pack("<4i", 7, 20, 1, 5) + b"UTF-8"  # a record that old files lack
    Path("t.sav").write_bytes(Path("t.sav").read_bytes().replace(utf8, other).replace(name, b""))
    return "t.sav"


@EITHER_WAY
@pytest.mark.parametrize("stated", [2, 1250, 1252, 65001])
def test_an_spss_file_in_a_code_page_follows_the_setting(stated, by_cell):
    path = spss_file("Třebíč", "cp1250", stated)
    assert cleaned(path, encoding="cp1250", by_cell=by_cell)["town"][0] == "Třebíč"


@pytest.mark.parametrize(("encoding", "stated"), [("cp1251", 1251), ("utf-8", 65001)])
def test_the_setting_leaves_alone_an_spss_file_that_states_its_encoding(encoding, stated):
    assert cleaned(spss_file("София", encoding, stated), encoding="cp1250")["town"][0] == "София"


@EITHER_WAY
@pytest.mark.parametrize("suffix", ["xlsx", "xls"])
@pytest.mark.parametrize("mac", [False, True])
def test_durations_and_dates_in_either_date_system(mac, suffix, by_cell):
    days = [0.25, 1, 1.5, 70.5, -0.125 if suffix == "xlsx" else 0]
    born = DAY if mac else dt.date(1904, 5, 6)
    if suffix == "xlsx":
        with xlsxwriter.Workbook("t.xlsx", {"date_1904": mac}) as made:
            sheet = made.add_worksheet()
            clock, day = (made.add_format({"num_format": x}) for x in ("h:mm", "yyyy-mm-dd"))
            sheet.write_row(0, 0, ["stay", "born"])
            sheet.write_column(1, 0, days, clock)
            sheet.write_column(1, 1, [born] * 5, day)
    else:
        (made := xlwt.Workbook()).dates_1904 = mac
        sheet = made.add_sheet("rows")
        for at, row in enumerate([("stay", "born"), *((x, born) for x in days)]):
            for column, shown_as in enumerate(["h:mm", "yyyy-mm-dd"]):
                sheet.write(at, column, row[column], xlwt.easyxf(num_format_str=shown_as))
        made.save("t.xls")
    table = cleaned(f"t.{suffix}", by_cell=by_cell)
    assert [float(in_days(x)) for x in table["stay"]] == days
    assert table["born"][0] == str(born)
