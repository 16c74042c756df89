import csv
import io

import pytest

from fedkin.saved.output import write_csv


@pytest.mark.parametrize(
    ("cell", "written"),
    [
        ("=SUM(A1)", "'=SUM(A1)"),
        (" @cmd", "' @cmd"),
        ("a;=SUM(A1)", "a;'=SUM(A1)"),
        ("a\t+cmd|x!y", "a\t'+cmd|x!y"),
        *((plain, plain) for plain in ("-1.5e3", "+2%", "-", "1;-2", "a\rb")),
    ],
)
def test_no_spreadsheet_runs_a_cell_whatever_its_separator(cell, written):
    write_csv([cell], [[cell]], file := io.StringIO(newline=""))
    file.seek(0)
    assert list(csv.reader(file)) == [[written], [written]]
