"""Files as people save them give what the clean file gives, or a message that settles them."""

import gzip
import io
import tempfile
import zipfile
from contextlib import nullcontext
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedkin
from base.errors import FedkinError
from data.cleaning.columns import clean
from data.formats.registry import read_table
from data.reading import Reading
from data.tables import limits
from fedkin.checks.case import weights_of
from fedkin.config import merge

from support import as_file, as_folder, regressions


def patients(seed, rows=24):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "code": rng.choice(["007", "070", "7a"], rows),
            "body weight": rng.normal(70, 9, rows).round(2),
            "income": rng.normal(4000, 900, rows).round(1),
            "seen": pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(60, size=rows), "D"),
            "town": rng.choice(["Genève", "None", "Basel, Stadt", "NA"], rows),
            "smoker": rng.random(rows) < 0.5,
            "y": rng.normal(size=rows).round(4),
        }
    )
    frame.loc[[2, 5], "body weight"] = np.nan
    return frame


def text(frame, encoding="utf-8", top="", **options):
    return (top + frame.to_csv(**{"index": False} | options)).encode(encoding)


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def workbook(frame):
    def write(file):
        with pd.ExcelWriter(file, engine="openpyxl") as book:
            pd.DataFrame({"Read me": ["Ask first"], "by": ["us"]}).to_excel(book, index=False)
            frame.to_excel(book, sheet_name="rows", index=False, startrow=2, startcol=1)
            book.sheets["rows"]["A1"] = "Patients, 2026"

    return written(write)


def zipped(frame):
    def write(file):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("export.csv", text(frame))
            archive.writestr("__MACOSX/._export.csv", "")

    return written(write)


def arrays(frame):
    columns = {name: x.to_numpy(None if x.dtype.kind in "bf" else str) for name, x in frame.items()}
    return written(lambda file: np.savez_compressed(file, **columns))


GERMAN = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y"}
WAYS = {
    "tabs.tsv": lambda x: text(x, sep="\t", na_rep="NA", date_format="%d %b %Y"),
    "pipes.csv": lambda x: text(x, sep="|", na_rep="?", date_format="%Y/%m/%d"),
    "german.csv": lambda x: text(x, "cp1252", "Klinik;;\r\n\r\n", lineterminator="\r\n", **GERMAN),
    "quoted commas.csv": lambda x: text(x, decimal=",", na_rep="-", date_format="%d/%m/%y"),
    "thousands.csv": lambda x: text(x.assign(income=x["income"].map("${:,}".format))),
    "american.csv": lambda x: text(x, "utf-8-sig", "sep=,\n", date_format="%m/%d/%Y 12:00 AM"),
    "unicode.txt": lambda x: text(x, "utf-16", sep="\t", na_rep="#N/A"),
    "no mark.csv": lambda x: text(x, "utf-16-be", lineterminator="\r", na_rep="NULL"),
    "untidy.csv": lambda x: text(x, lineterminator=",,\n,,,,,,,\n\n"),
    "index.csv": lambda x: text(x, index=True),
    "names.csv": lambda x: text(x[x.columns[::-1]].rename(columns=lambda k: f" {k.upper()} ")),
    "truths.csv": lambda x: text(x.assign(smoker=x["smoker"].map({True: "TRUE", False: "FALSE"}))),
    "digits.csv": lambda x: text(x.assign(smoker=x["smoker"] * 1), date_format="%d%b%Y 00:00 UTC"),
    "joined.csv": lambda x: text(x[:9], "utf-8-sig") + text(x[9:], "utf-8-sig"),
    "book.xlsx": workbook,
    "book.xlsx.gz": lambda x: gzip.compress(workbook(x)),
    "table.parquet": lambda x: x.set_index(x.index[::-1] ** 2).to_parquet(),
    "lines.jsonl": lambda x: x.to_json(orient="records", lines=True, date_format="iso").encode(),
    "arrays.npz": arrays,
    "packed.zip": zipped,
}


@pytest.mark.grid
@pytest.mark.parametrize("way", WAYS)
def test_each_way_gives_the_clean_files_models_and_predictions(way, run):
    first, second, name = patients(0), patients(1), "b." + way.partition(".")[2]
    quick = {"strategy": "finetune", "rounds": 2}
    tidy = run(as_folder({"a.csv": text(first), "b.csv": text(second)}, "tidy"), quick)
    saved = run(as_folder({"a.csv": text(first), name: WAYS[way](second)}), quick)
    assert tidy.result["model"]["inputs"] == 3 + 1 + 1 + 1 + 4 + 1
    np.testing.assert_array_equal(weights_of(saved), weights_of(tidy))
    predicted = saved.predict(Path("sites", name), "b")
    np.testing.assert_array_equal(predicted, tidy.predict(second, "b"))


def cleaned(content, name="t.csv", **reading):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content.encode() if isinstance(content, str) else content)
        return clean(read_table(Path(folder, name), Reading(**reading)), Reading(**reading))


@given(
    st.lists(st.tuples(*[st.decimals(-(10**7), 10**7, places=2)] * 2), min_size=1, max_size=5),
    st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]),
    st.sampled_from(",;\t|"),
    st.sampled_from(["", "Title\n", "Made on 1 May, by us\n\n"]),
    st.sampled_from([(), ("b",)]),
)
def test_numbers_survive_any_notation_and_separator(rows, marks, separator, top, names):
    cells = [[f"{x:,}".translate(str.maketrans(",.", marks)) for x in row] for row in rows]
    frame = pd.DataFrame(cells, columns=["a", "b"]).assign(c="x")
    table = cleaned(top + frame.to_csv(sep=separator, index=False), names=names)
    assert [*zip(table.numbers("a"), table.numbers("b"), strict=True)] == [
        (float(a), float(b)) for a, b in rows
    ]


@given(
    st.lists(st.dates(date(1970, 1, 1), date(2060, 1, 1)), min_size=1, max_size=4),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%m-%d-%y", "%d.%m.%y", "%B %d, %Y", "%d-%b-%y"]),
)
def test_a_date_is_read_rightly_or_not_at_all(days, form):
    content = "n;day\n" + "".join(f"1;{day:{form}}\n" for day in days)
    said = "month-first" if form.startswith("%m") else "day-first"
    assert cleaned(content, dates=said)["day"].tolist() == [*map(str, days)]
    if "day" not in (unaided := cleaned(content)).doubts:
        assert unaided["day"].tolist() == [*map(str, days)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a;b\n1,234;2,5\n", [1.234]),
        ("a;b\n1.234;2,5\n", [1234]),
        ("a;b\n1.234;2.5\n", [1.234]),
        ("a,b\n1.234,2\n", [1.234]),
        ('a,b\n"1,234",2.5\n', [1234]),
        ("a;b\n1,234;2.5\n0,125;1\n", [1.234, 0.125]),
        ("a\n1,5\n2\n", [1.5, 2]),
        ("a;b\n12,5 %;1\n(3);1\n\N{MINUS SIGN}4;1\n5-;1\n", [0.125, -3, -4, -5]),
    ],
)
def test_a_number_follows_its_column_and_then_its_file(content, expected):
    assert cleaned(content).numbers("a").tolist() == expected


@pytest.mark.parametrize(
    ("first", "second", "setting", "value"),
    [
        ("1,234", "2,500", "data.decimal=b:comma", 1.234),
        ("1.234", "980", "data.decimal=comma", 1234),
        ("01/02/1970", "03/04/1970", "data.dates=b:day-first", 31),
    ],
)
def test_doubt_stops_a_run_until_a_setting_settles_it(run, first, second, setting, value):
    other = "1970-01-20" if "/" in first else "5.125"
    folder = as_folder({"a.csv": f"x,y\n{other},1\n", "b.csv": f"x;y\n{first};1\n{second};2\n"})
    settings = folder | {"strategy": "fedavg", "task": "regression", "data.standardize": False}
    key, _, said = setting.partition("=")
    with pytest.raises(FedkinError, match=rf"Site 'b'.*line 2, column 'x': '{first}'.*{key}="):
        run(settings)
    assert run(settings, {"data.ignore": "x"}).sites == ["a", "b"]

    saved = run(settings, {key: said})
    with pytest.raises(FedkinError, match=key):
        saved.predict("sites/b.csv")
    assert saved.encode("sites/b.csv", **{key: said})[0, 0] == value
    assert saved.encode("sites/a.csv", **{key: said})[0, 0] == (19 if "/" in first else 5.125)


def test_dotted_dates_start_with_the_day_unless_something_says_otherwise():
    assert cleaned("a\n02.01.2025\n")["a"][0] == "2025-01-02"
    assert cleaned("a\n02.01.2025\n", dates="month-first")["a"][0] == "2025-02-01"
    assert cleaned("a\n02.01.2025\n02.13.2025\n")["a"][0] == "2025-02-01"


@pytest.mark.parametrize(
    ("last", "refused"),
    [("78,Total,1", True), ("78,,156", True), ("6.5,Mean,1", True), ("7,Total,9", False)],
)
def test_a_row_of_totals_is_refused_if_it_adds_up(last, refused):
    content = "a,kind,b\n" + "".join(f"{n},x,{2 * n}\n" for n in range(1, 13)) + last
    with pytest.raises(FedkinError, match="line 14 holds the totals") if refused else nullcontext():
        assert len(cleaned(content)) == 13


def test_an_average_grade_in_the_last_row_is_no_row_of_means():
    content = "year,grade\n1990,Average\n2010,Good\n2001,Average\n"
    assert len(cleaned(content)) == 3


def test_the_other_settings_settle_their_doubts():
    assert list(cleaned("a,b;c\n1,5;2\n", separator="semicolon").columns) == ["a,b", "c"]
    assert list(cleaned("Made by,us\na,b\nx,y\n", header="2").columns) == ["a", "b"]
    assert cleaned("a\nčaj\n".encode("cp1250"), encoding="cp1250")["a"].tolist() == ["čaj"]
    book = workbook(pd.DataFrame({"a": [1.234, "1,5"], "b": 2}))
    with pytest.raises(FedkinError, match=r"'Sheet1', 'rows'.*data\.sheet="):
        cleaned(book, "t.xlsx")
    assert cleaned(book, "t.xlsx", sheet="rows").numbers("a").tolist() == [1.234, 1.5]


@pytest.mark.parametrize("setting", ["decimal=dot", "encoding=a:rot13", "header=0", "dates=a:b"])
def test_a_wrong_setting_is_refused(run, setting):
    key, _, value = setting.partition("=")
    with pytest.raises(FedkinError, match=rf"data\.{key} cannot be"):
        run({f"data.{key}": value})


def test_a_file_that_is_no_sites_is_named(run):
    rows = "x,y\n1,0.5\n2,1.5\n"
    files = {"a.csv": rows, "b.csv": rows, "c.rds": "?", "notes.txt": "Hello, world\nYes, it is\n"}
    saved = run(as_folder(files), strategy="fedavg")
    assert saved.sites == ["a", "b"]
    assert "'c.rds', 'notes.txt'" in saved.result["warnings"][0]


def test_an_edge_file_is_read_like_any_other(run):
    settings = as_file(regressions([[1, 2], [2, 1], [0, 3]])) | {"strategy": "gtv", "gtv.alpha": 1}
    Path("a.csv").write_text("source,target,weight\ns00,s01,0.5\ns01,s02,2\n")
    Path("b.csv").write_text("Links\nWeight;Source; TARGET\n0,5;s00;s01\n2;s01;s02;\n", "utf-16")
    first, second = (weights_of(run(settings, {"gtv.graph": f"{x}.csv"})) for x in "ab")
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_saved_on_windows(encoding):
    Path("new/tö").mkdir(parents=True)
    as_file(regressions([[1, 2]] * 2), "new/tö/rows.csv")
    lines = ["[data]", r'path = "new\tö\rows.csv" # ours', 'target = "y"', 'site-column = "site"']
    Path("c.toml").write_text("\n".join(lines), encoding, newline="\r\n")
    assert merge("c.toml")["data.path"] == r"new\tö\rows.csv"
    assert fedkin.run("c.toml", strategy="local", quiet=True).sites == ["s00", "s01"]


@pytest.mark.parametrize(
    ("limit", "name", "content", "complaint"),
    [
        ("MOST_BYTES", "t.csv", b"a\n" + b"1\n" * 999, "holds more than"),
        ("MOST_BYTES", "t.csv.gz", gzip.compress(b"a\n" + b"1\n" * 999), "holds more than"),
        ("MOST_COLUMNS", "t.csv", b"a," * 999, "1,000 columns"),
        ("MOST_CELLS", "t.csv", b"a,b\n" + b"broken\n" * 2 + b"1,2\n" * 300, "303 rows of 2"),
        ("MOST_CELLS", "t.parquet", pd.DataFrame({"a": range(999)}).to_parquet(), "999 rows"),
    ],
    ids=["bytes", "unpacked", "columns", "cells", "parquet"],
)
def test_limits_are_checked_before_the_rows_are_read(monkeypatch, limit, name, content, complaint):
    monkeypatch.setattr(limits, limit, 500)
    with pytest.raises(FedkinError, match=complaint):
        cleaned(content, name)
