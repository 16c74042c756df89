import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data.schema.words import words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't x1yzw, ab CAFÉ ﬁsh co\u00adop", "don yzw ab café fish coop"),
        ("ΟΔΟΣ Москва и мы", "οδος москва мы"),
        ("भारत की राजधानी", "भारत की राजधानी"),
        ("في البيت", "في البيت"),
        ("iPhone手机很好。猫", "iphone 手机 机很 很好 猫"),
        ("タワーは", "タワ ワー ーは"),
        ("ไม่ดี", "ไม่ ม่ดี"),
        ("서울은 수도", "서울 울은 수도"),
    ],
)
def test_words_of_each_script(text, expected):
    assert words(text) == expected.split()


@given(st.text(st.characters(codec="ascii")))
def test_the_shortcut_for_ascii_finds_the_same_words(text):
    assert words(text) == words(f"{text} £")


@given(st.text())
def test_composed_and_decomposed_text_have_the_same_words(text):
    assert words(unicodedata.normalize("NFD", text)) == words(unicodedata.normalize("NFC", text))
