import unicodedata
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from base.errors import FedkinError
from data.schema import summaries
from data.schema.words import words
from data.tables.limits import MOST_LEVELS
from fedkin.checks.case import weights_of
from fedkin.runtimes.embedded import EmbeddedGrid
from strategies.engine import wire

from support import as_file, regressions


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


def noted(*notes):
    """Return the settings of two sites that each have these notes, from ten people each."""
    frame = regressions([[1, 0], [1, 0]], rows=10 * len(notes))
    frame = frame.assign(note=notes * 20, who=[f"p{row}" for row in range(len(frame))])
    return as_file(frame) | {"data.text": "note", "data.person": "who", "strategy": "local"}


class Listening(EmbeddedGrid):
    def answer(self, sent):
        reply = super().answer(sent)
        if wire.read_header(sent.content).get("step") == "column_survey.summarise":
            self.surveys = wire.read_header(reply.content)["notes"]
        return reply


@pytest.mark.parametrize("minimum", [1, 5])
def test_a_site_sends_only_its_commonest_words_and_the_model_is_the_same(run, monkeypatch, minimum):
    rare = ["".join(letters) for letters in product("bcd", repeat=3)]
    notes = "fever cough", f"fever cough {' '.join(rare)}", f"fever {'acgt' * 26}"
    settings = noted(*notes) | {"data.vocabulary": 2, "federation.min-rows": minimum}
    whole = run(settings, grid=(grid := Listening()))
    assert {*grid.surveys[0]["columns"]["note"]["counts"]} == {"fever", "cough", *rare}
    monkeypatch.setattr(summaries, "_MOST_WORDS", 3)
    bounded = run(settings, grid=grid)
    for survey in grid.surveys:  # twice the vocabulary
        text = survey["columns"]["note"]
        assert [*text["counts"]] == [*text["holders"]] == ["bbb", "bbc", "cough", "fever"]
    np.testing.assert_array_equal(weights_of(bounded), weights_of(whole))


def test_a_site_names_only_so_many_classes_and_the_run_says_why_it_stops(run):
    rows = range(MOST_LEVELS + 50)
    frame = pd.DataFrame({"x": [row % 7 for row in rows], "y": [f"c{row}" for row in rows]})
    with pytest.raises(
        FedkinError, match="2 to 1000 classes, and the target 'y' has 10000 or more"
    ):
        run(as_file(frame.assign(site="a")), {"data.test": 0}, grid=(grid := Listening()))
    assert len(grid.surveys[0]["target"]["counts"]) == MOST_LEVELS
