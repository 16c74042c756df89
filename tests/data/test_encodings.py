"""Text files read as they were saved, whatever their length and language."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data.formats.text_files import decoded, open_text

UNICODE = "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"
#: A word, and a code page that has it.
WORDS = [
    ("Genève", "cp1252"),
    ("Zoë", "cp1252"),
    ("São João", "cp1252"),
    ("37 °C ± 2", "cp1252"),
    ("Łódź", "cp1250"),
    ("Москва", "cp1251"),
    ("Αθήνα", "cp1253"),
    ("İzmir", "cp1254"),
    ("クラレンドン", "cp932"),
    ("北京市", "gbk"),
    ("서울", "cp949"),
]


def read(text, encoding, code_page=""):
    return open_text(io.BytesIO(text.encode(encoding)), "", code_page).file.read()


@pytest.mark.parametrize("plain_rows", [0, 30_000])
@pytest.mark.parametrize(("word", "code_page"), WORDS)
def test_one_word_at_the_very_end_is_read_rightly(word, code_page, plain_rows):
    text = "age,sex,town\r\n" + "61,f,Bern\r\n" * plain_rows + f"47,m,{word}"
    for encoding in (*UNICODE, code_page):
        assert read(text, encoding, code_page) == text, encoding


@given(
    st.sampled_from(["age,sex,outcome", "PAR1,ID3,BMI", '<meta charset="koi8-r">,b']),
    st.text("ab1,\néñÅµ°€", max_size=30),
    st.sampled_from([*UNICODE, "cp1252"]),
)
def test_unicode_and_cp1252_need_no_setting(header, rows, encoding):
    text = f"{header}\n{rows}\n"
    try:
        # A few strings of cp1252 are valid UTF-8 too, which is then far more likely.
        expected = text.encode(encoding).decode() if encoding == "cp1252" else text
    except UnicodeDecodeError:
        expected = text
    assert read(text, encoding) == expected


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_an_old_program_may_end_its_file_with_ctrl_z(encoding):
    text = "age,town\r\n" + "61,Genève\r\n" * 10 + "\x1a"
    assert read(text, encoding) == text


@pytest.mark.parametrize(("word", "code_page"), [*WORDS, ("é", "cp1252")])
def test_a_private_run_decodes_a_cell_by_itself(word, code_page):
    for encoding in "utf-8", code_page:
        assert decoded(word.encode(encoding).decode("latin1"), code_page) == word


@given(st.binary(), st.sampled_from(["", "cp1250", "cp932"]))
def test_no_cell_can_stop_a_private_run(cell, code_page):
    assert isinstance(decoded(cell.decode("latin1"), code_page), str)
