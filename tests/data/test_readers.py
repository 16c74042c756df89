import csv
import gzip
import io
import json
import lzma
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from base.errors import FedkinError
from data.formats.registry import read_table, stem
from data.tables.cells import TEXT, parse_numbers

cells = st.text(
    st.characters(codec="utf-8", exclude_characters="\0"), max_size=8
) | st.sampled_from(["007", "NA", "", "1,5", '"', "a\r\nb", "=1+1"])
rows = st.tuples(cells, cells).filter(lambda row: "".join(row).strip() and row != ("a", "b"))
tables = st.lists(rows, min_size=1, max_size=6)


def read(name, content):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content)
        return read_table(Path(folder, name))


def as_rows(table):
    return list(zip(table["a"].tolist(), table["b"].tolist(), strict=True))


@given(tables, st.sampled_from(["\n", "\r\n"]), st.sampled_from(["utf-8", "utf-8-sig"]))
def test_csv_cells_arrive_as_written(rows, ending, encoding):
    text = io.StringIO()
    csv.writer(text, lineterminator=ending, quoting=csv.QUOTE_ALL).writerows([("a", " b"), *rows])
    assert as_rows(read("t.csv", text.getvalue().encode(encoding))) == rows
    assert as_rows(read("t.CSV.gz", gzip.compress(text.getvalue().encode(encoding)))) == rows


@given(tables, st.booleans())
def test_json_lines_cells_arrive_as_written(rows, escaped):
    text = "\n".join(json.dumps({"b": b, "a": a}, ensure_ascii=escaped) for a, b in rows)
    assert as_rows(read("t.jsonl.xz", lzma.compress(text.encode()))) == rows


@given(st.binary(max_size=40) | st.text('ab,;"\n{}[]:1', max_size=20).map(str.encode))
def test_any_bytes_give_a_table_or_our_error(content):
    for name in (
        "t.csv",
        "t.jsonl",
        "t.csv.gz",
        "t.jsonl.xz",
        "t.csv.bz2",
        "t.xlsx",
        "t.pq",
        "t.zip",
    ):
        try:
            table = read(name, content)
        except FedkinError as error:
            message = str(error)
        else:
            message = name
            assert {len(column) for column in table.columns.values()} == {len(table)}
        assert name in message


def test_json_values_keep_their_spelling():
    table = read("t.jsonl", b'{"a": 1.50, "b": true}\n\n{"a": null}\n')
    assert as_rows(table) == [("1.50", "true"), ("", "")]
    assert table.lines.tolist() == [1, 3]


def test_lines_count_blank_and_broken_ones():
    assert read("t.csv", b'a,b\n\n"x\ny",1\nz,2\n').lines.tolist() == [3, 5]


def test_a_saved_row_index_is_no_column():
    assert list(read("t.csv", b",a,b\n0,1,2\n").columns) == ["a", "b"]


def test_a_sites_name_keeps_its_dots():
    assert stem(Path("St. Mary v1.2.CSV.gz")) == "St. Mary v1.2"


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False)), st.sampled_from(["", "NA", "x"]))
def test_numbers_are_read_exactly_beside_any_other_cell(values, other):
    numbers, words = parse_numbers(np.array([*map(repr, values), other], dtype=TEXT))
    assert numbers[:-1].tolist() == values
    assert np.isnan(numbers[-1])
    assert words.tolist() == [False] * len(values) + [other == "x"]


@pytest.mark.parametrize("cell", ["1_000", "inf", "1e999", "1,5"])
def test_near_numbers_are_words(cell):
    assert parse_numbers(np.array([cell], dtype=TEXT))[1].all()


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("t.csv", b"", "is empty"),
        ("t.csv", b"a,b\n1,2\n3\n", "line 3 has 1 cells"),
        ("t.csv", b'a,b\n1,"2\n3,4\n', "line 2 cannot be split"),
        ("t.csv", b"a,b;c\n1,5;2\n", "line 1 can be split.*data.separator=comma"),
        ("t.csv", b"1.5,2\n3,4\n", "No line .* names all its columns.*data.header"),
        ("t.csv", b"a,b\nkg,cm\n1,2\n3,4\n", "line 2, column 'a'.*a unit"),
        ("t.csv", b"a,b\n1,\x002\n" + b"3,4\n" * 9, "line 2 holds a zero byte"),
        ("t.csv", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "holds binary data"),
        ("t.csv", b"a\nx\n\x81\n", "line 3 is not cp1252 text.*data.encoding"),
        ("t.jsonl", b'{"a": 1}\n[1]\n', "line 2 is not a JSON object"),
        ("t.xlsx", b"", "not a workbook"),
        ("t.parquet", b"PAR1", "not a Parquet file"),
        ("t.pdf", b"", "not in a format"),
    ],
)
def test_a_bad_file_is_explained(name, content, complaint):
    with pytest.raises(FedkinError, match=complaint):
        read(name, content)
