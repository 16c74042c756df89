"""A column that may be misread gets a warning, and the warning's remedy gives the clean result."""

import io
import re
import shlex
import unicodedata
import warnings
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from base.errors import FedkinError
from data.checks.one_site import suspects
from data.checks.units import other_unit
from data.cleaning import by_cell
from data.cleaning.columns import clean
from data.codebook import Codebook
from data.formats.frames import from_columns
from data.reading import Reading
from data.schema.moments import Moments
from fedkin.checks.case import weights_of
from fedkin.config import merge_words
from fedkin.runtimes.embedded import EmbeddedGrid
from strategies.settings import Settings

from support import as_file, as_folder

SITES = "east", "north", "west"
POOLED = {"strategy": "pooled"}


def patients(seed, rows=60):
    rng = np.random.default_rng(seed)
    born = pd.Timestamp("1940-01-13") + pd.to_timedelta(rng.integers(20_000, size=rows), "D")
    frame = pd.DataFrame(
        {
            "id": [f"p{seed}{at:03}" for at in range(rows)],
            "weight": rng.normal(75, 12, rows).round(1),
            "temp": rng.normal(37, 0.6, rows).round(1),
            "crp": np.where(rng.random(rows) < 0.7, 2.5, rng.integers(6, 14, rows)),
            "pain": rng.integers(1, 6, rows),
            "born": born,
            "sex": rng.choice(["female", "male"], rows),
            "y": rng.choice(["no", "yes"], rows),
        }
    )
    frame.loc[::9, ["weight", "pain"]] = np.nan
    return frame


def folder(name, west=lambda x: x, everywhere=lambda x: x):
    frames = {site: everywhere(patients(at)) for at, site in enumerate(SITES)}
    frames["west"] = west(frames["west"])
    texts = {k: x if isinstance(x, str) else x.to_csv(index=False) for k, x in frames.items()}
    files = {f"{site}.csv": text for site, text in texts.items()}
    return as_folder(files, name) | POOLED | {"data.person": "id"}


def assert_same(first, second):
    np.testing.assert_allclose(weights_of(first), weights_of(second), atol=1e-9)


def on_rows_of_their_own(frame):
    return pd.concat([frame.drop(columns="temp"), frame[["id", "temp"]]]).sort_values("id")


def wide(text):
    return "".join(chr(ord(x) + 0xFEE0) for x in text)


@pytest.mark.grid
@pytest.mark.parametrize(
    ("column", "west", "remedy"),
    [
        ("weight", lambda x: x.fillna({"weight": -99}), "missing=weight:-99"),
        ("weight", lambda x: x.fillna({"weight": 999.9}), "missing=west:weight:999.9"),
        ("pain", lambda x: x.fillna({"pain": 9}), "missing=pain:9"),
        ("weight", lambda x: x.assign(weight=x.weight * 2.2046), "units=west:weight:/2.2046"),
        ("temp", lambda x: x.assign(temp=x.temp * 1.8 + 32), "units=west:temp:-32/1.8"),
        ("crp", lambda x: x.replace({"crp": {2.5: "<5"}}), "recode=crp:<5=2.5"),
        ("born", lambda x: x.assign(born=x.born.dt.strftime("%d/%m/%y")), "latest-year=born:2000"),
        ("temp", on_rows_of_their_own, "fill=temp"),
        ("sex", lambda x: x.replace({"female": "female."}), "recode=sex:female.=female"),
        (
            "sex",
            lambda x: x.replace({"female": "F", "male": "M"}),
            "recode=sex:f=female,sex:m=male",
        ),
    ],
)
def test_the_warning_names_site_column_and_a_remedy_that_works(run, column, west, remedy):
    # Rows that are not fitted would count for the scales.
    plain = {
        "data.standardize": west is not on_rows_of_their_own,
        "data.ignore": "born" * (column != "born"),
    }
    saved, tidy = folder("saved", west) | plain, run(folder("tidy"), plain)
    key, _, value = f"data.{remedy}".partition("=")
    try:
        said = run(saved).result["warnings"]
    except FedkinError as error:
        said = [str(error)]
    assert any("'west'" in x and repr(column) in x and key in x for x in said), said
    assert tidy.result["warnings"] == []

    mended = run(saved, {key: value})
    assert_same(mended, tidy)
    assert [x for x in mended.result["warnings"] if "are not fitted" not in x] == []
    for model in mended, mended.export("west"):
        chances = model.probabilities("saved/west.csv", "west")["yes"].round(9)
        assert set(tidy.probabilities(patients(2), "west")["yes"].round(9)) <= set(chances)


#: What a user who knows the data puts in place of a remedy's placeholders.
FILLED_IN = {":F=NEW": ":F=female", ":M=NEW": ":M=male", ":No=NUMBER": ":No=0"}
FILLED_IN |= {":Yes=NUMBER": ":Yes=1", "=NUMBER": "=2.5"}


def pasted(run, settings):
    """Run again with the first setting of each message, filled in and as a shell would pass it."""
    try:
        said = run(settings).result["warnings"]
    except FedkinError as error:
        said = [str(error)]
    typed = [
        x[0].rstrip(",") for text in said if (x := re.search(r"data\.[\w-]+=('.*?'|\S+)", text))
    ]
    assert typed, said
    line = " ".join(typed)
    for printed, filled_in in FILLED_IN.items():
        line = line.replace(printed, filled_in)
    return run(settings, merge_words(shlex.split(line)))


def marked(frame, name, *marks):
    """Put marks of a missing value where the weight is missing."""
    gaps = frame.weight.isna()
    return frame.assign(
        **{name: frame[name].astype(object).mask(gaps, np.resize(marks, len(frame)))}
    )


def with_commas(frame):
    return frame.replace({"crp": {2.5: "<5,0"}}).to_csv(index=False, sep=";")


@pytest.mark.grid
@pytest.mark.parametrize(
    "west",
    [
        lambda x: marked(x, "weight", 996, 997, 998, 999),
        lambda x: marked(x, "weight", -99, 999),
        lambda x: marked(x, "weight", -32768),
        lambda x: marked(x, "weight", 0),
        lambda x: marked(x, "pain", 8, 9),
        lambda x: marked(x, "pain", -1),
        lambda x: marked(marked(x, "pain", 9), "weight", -9),
        lambda x: x.replace({"crp": {2.5: "< 5"}}),
        lambda x: x.replace({"crp": {2.5: "\uff1c5 mg/L"}}),
        with_commas,
        lambda x: x.replace({"female": "female*", "male": "“male”"}),
        lambda x: x.replace({"female": "F", "male": "M"}),
    ],
)
def test_a_remedy_can_be_pasted_and_filled_in(run, west):
    plain = {"data.ignore": "born"}
    mended = pasted(run, folder("saved", west) | plain)
    assert_same(mended, run(folder("tidy"), plain))
    assert mended.result["warnings"] == []


@pytest.mark.parametrize(
    ("name", "factor", "offset"),
    [
        ("weight", 2.2046, 0),
        ("weight", 1000, 0),
        ("weight", 1 / 1.611, 0),
        ("temp", 1.8, 32),
        ("temp", 1, 273.15),
        ("temp", 1, 10),  # which no usual unit explains
    ],
)
def test_another_unit_is_named_and_its_conversion_left_to_the_user(run, name, factor, offset):
    saved = folder("saved", lambda x: x.assign(**{name: factor * x[name] + offset}))
    (warning,) = run(saved, {"data.ignore": "born"}).result["warnings"]
    assert warning.endswith(f"data.units=west:{name}:xFACTOR")


@pytest.mark.parametrize(
    ("name", "mark"), [("born", "01/01/1900"), ("born", "9999-12-31"), ("sex", -99)]
)
def test_a_missing_code_among_dates_or_words(run, name, mark):
    def named(frame):
        return frame.rename(columns={name: f"{name} (a, b)"})

    def west(mark):
        return lambda x: named(marked(x.rename(columns={f"{name} (a, b)": name}), name, mark))

    tidy = run(folder("tidy", west(None), named))
    assert_same(pasted(run, folder("saved", west(mark), named)), tidy)


@pytest.mark.parametrize("word", ["BLQ", "not detected", "trace"])
def test_any_word_for_a_low_result_is_named(word):
    assert suspected([word] * 30 + [*np.arange(5, 9, 0.25)]) == ("detection limit", (word,))


def test_a_yes_or_no_feature_beside_zeros_and_ones(run):
    def smoking(frame):
        return frame.assign(sex=(frame.sex == "male") * 1)

    saved = folder("saved", lambda x: x.replace({"sex": {0: "No", 1: "Yes"}}), smoking)
    assert_same(pasted(run, saved), run(folder("tidy", everywhere=smoking)))


@pytest.mark.parametrize("mark", ["NA", ".a"])
def test_a_missing_outcome_beside_a_yes_and_a_no_is_no_class(run, mark):
    saved = folder("saved", lambda x: marked(x.assign(y=x.y == "yes"), "y", mark))
    assert_same(run(saved), run(folder("tidy", lambda x: marked(x, "y", None))))


@pytest.mark.grid
@pytest.mark.parametrize("positive", ["", "ja", "1"])
@pytest.mark.parametrize("west", [{}, {"nein": 0, "ja": 1}])
def test_a_yes_is_the_event_in_any_language(run, west, positive):
    def german(frame):
        return frame.replace({"no": "nein", "yes": "ja"})

    saved = run(folder("saved", lambda x: x.replace(west), german), {"data.positive": positive})
    np.testing.assert_allclose(saved.effects["estimate"], run(folder("tidy")).effects["estimate"])


@pytest.mark.parametrize(
    ("first", "second", "twins"),
    [
        ("18-24", "18\N{EN DASH}24", True),
        ("COVID-19", "COVID 19", True),
        ("E11.9", "E119", True),
        ("female", "[female-]", True),
        ("AB", "AB-", False),
        ("1.5 mg", "15 mg", False),
        ("ER+", "ER-", False),
    ],
)
def test_levels_that_differ_only_in_punctuation(run, first, second, twins):
    saved = folder("saved", everywhere=lambda x: x.replace({"female": first, "male": second}))
    assert any("count as different" in x for x in run(saved).result["warnings"]) == twins


def test_a_site_that_is_written_in_two_ways(run):
    tidy = pd.concat(patients(at).assign(site=site) for at, site in enumerate(SITES))
    saved = tidy.assign(site=tidy.site.mask((tidy.site == "west") & (tidy.pain == 1), "west."))
    mended = pasted(run, as_file(saved, "saved.csv") | POOLED | {"data.ignore": "id"})
    assert_same(mended, run(as_file(tidy), POOLED, {"data.ignore": "id"}))
    assert "west" not in (mended.export("east").path / "model.json").read_text()


@pytest.mark.parametrize("top", [[["Response"] * 2], [["Sex?", "Ill?"], ['{"ImportId":"Q1"}'] * 2]])
def test_further_headers_show_among_words_too(run, top):
    def answers(frame):
        return frame[["sex", "y"]]

    saved = folder("saved", lambda x: pd.concat([pd.DataFrame(top, columns=x.columns), x]), answers)
    anonymous = {"data.person": ""}
    assert_same(pasted(run, saved | anonymous), run(folder("tidy", everywhere=answers), anonymous))


def test_a_setting_that_names_no_site_is_pointed_out(run):
    tidy = folder("tidy")
    assert "Did you mean 'west'?" in run(tidy, {"data.sheet": "wset:new"}).result["warnings"][0]


def test_a_few_values_on_the_main_row_do_not_hide_a_repeating_form(run):
    saved = folder("saved", lambda x: pd.concat([on_rows_of_their_own(x[3:]), x[:3]]))
    assert "data.fill=temp" in run(saved).result["warnings"][0]


@pytest.mark.parametrize(
    "classes",
    [["None", "Yes"], ["neg", "None", "pos"], ["30 days", "90 days"], ["30 days", "never"]],
)
def test_classes_that_only_look_like_something_else(run, classes):
    saved = folder("saved", everywhere=lambda x: x.assign(y=np.resize(classes, len(x))))
    assert run(saved).result["data"]["classes"] == classes


def test_a_positive_letter_is_no_other_letter(run):
    saved = folder("saved", everywhere=lambda x: x.assign(y=np.resize([*"YNT"], len(x))))
    tidy = folder("tidy", everywhere=lambda x: x.assign(y=np.resize([1, 0, 0], len(x))))
    assert_same(run(saved, {"data.positive": "Y"}), run(tidy))


def test_days_among_other_answers_stay_words():
    answers = ["0 days", "1 day", "2 days", "3 or more days"]
    assert clean(from_columns({"a": answers}, ""), Reading())["a"].tolist() == answers


def test_joining_with_other_words_for_a_category_is_pointed_out(run):
    with pytest.warns(UserWarning, match="'F', 'M', which no training row had"):
        run(folder("tidy")).join(patients(5).replace({"female": "F", "male": "M"}), "south")


def test_an_outcome_of_codes(run):
    saved = folder("saved", everywhere=lambda x: x.assign(y=np.resize(["038.9", "410.7"], len(x))))
    assert "task=classification" in run(saved).result["warnings"][0]
    assert run(saved, task="classification").result["warnings"] == []


@given(st.integers(0, 999), st.sampled_from([10, 100, 1000]), st.floats(0.1, 0.6))
def test_a_power_of_ten_is_found_and_a_like_site_is_not(seed, factor, skew):
    a, b, c = np.random.default_rng(seed).lognormal(2, skew, (3, 200))
    sites = {"a": Moments.of(a), "b": Moments.of(b)}
    assert other_unit(sites | {"c": Moments.of(c)}) == []
    assert other_unit(sites | {"c": Moments.of(c / factor)}) == ["c"]


def test_limits_at_every_site_would_make_categories(run):
    saved = folder("saved", everywhere=lambda x: x.replace({"crp": {2.5: "< 5"}}))
    assert "'crp' holds numbers and limits" in run(saved).result["warnings"][0]
    assert run(saved, {"data.categories": "crp"}).result["warnings"] == []


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("dx2", ["428.0", "486"]),
        ("ICD9_DGNS_CD_1", ["428.0", "486"]),
        ("PrimaryDiagnosis", ["428.0", "486"]),
        ("cause", ["038.9", "486", "410.71"]),
    ],
)
def test_codes_that_look_like_amounts(run, name, codes):
    saved = folder("saved", everywhere=lambda x: x.assign(**{name: np.resize(codes, len(x))}))
    assert f"data.categories={name}" in run(saved).result["warnings"][0]
    mended = run(saved, {"data.categories": name}).result
    assert (mended["data"]["columns"][name]["inputs"], mended["warnings"]) == (len(codes), [])


def r_table(separator):
    def write(frame):
        frame = frame.set_axis(map(str, range(1, len(frame) + 1)))
        return frame.to_csv(sep=separator, index_label=False, quoting=2, na_rep="NA")

    return write


@pytest.mark.grid
@pytest.mark.parametrize(
    "west",
    [
        lambda x: x.to_csv(index=False, na_rep=".b"),
        lambda x: x.assign(born=x.born.dt.strftime("%d%b%Y:00:00:00").str.upper()),
        lambda x: pd.concat([x, x.sex, x.temp * np.nan], axis=1),
        lambda x: x.assign(sex=x.sex.map(wide), temp=x.temp.astype(str).map(wide)),
        lambda x: x.rename(columns=wide),
        lambda x: x.replace({"no": 0, "yes": 1}),
        lambda x: x.replace({"no": "N", "yes": "Y"}),
        lambda x: x.replace({"no": "nein", "yes": "ja"}),
        lambda x: x.assign(y=x.y == "yes"),
        lambda x: x.replace({"no": "Unchecked", "yes": "Checked"}),
        lambda x: x.replace({"no": "0 - No", "yes": "1 - Yes"}),
        lambda x: x.replace({"female": "fe\xadmale\u200b"}),
        lambda x: x.to_csv(index=False, na_rep="._"),
        lambda x: x.set_axis(range(1, 61)).to_csv(sep=" ", index_label=False, na_rep="NA"),
        *map(r_table, " \t,"),
    ],
)
def test_an_ordinary_form_gives_the_clean_files_result(run, west):
    saved = run(folder("saved", west))
    assert_same(saved, run(folder("tidy")))
    assert saved.result["warnings"] == []
    assert set(saved.predict("saved/west.csv", "west")) <= {"no", "yes"}


def test_spellings_of_yes_and_no_are_one_under_secure_sums_too(run):
    saved = run(
        folder("saved", lambda x: x.replace({"no": 0, "yes": 1})), {"privacy.sums": "secure"}
    )
    np.testing.assert_allclose(weights_of(saved), weights_of(run(folder("tidy"))), atol=1e-6)


def test_the_positive_class_has_all_its_spellings(run):
    saved = folder("saved", lambda x: x.replace({"no": 0, "yes": 1}))
    assert_same(found := run(saved, {"data.positive": "yes"}), run(folder("tidy")))
    assert found.result["data"]["classes"] == ["no", "yes"]


def test_a_third_class_is_no_spelling(run):
    three = folder("saved", everywhere=lambda x: x.assign(y=np.resize(["pos", "neg", "n"], len(x))))
    assert run(three).result["data"]["classes"] == ["n", "neg", "pos"]


def test_a_repeated_name_stops_only_a_run_that_uses_it(run):
    notes = pd.DataFrame([["u", "v"]] * 60, columns=["notes"] * 2)
    saved = folder("saved", lambda x: pd.concat([x, notes], axis=1))
    with pytest.raises(FedkinError, match=r"Site 'west'.*'notes'.* twice.*data\.ignore"):
        run(saved)
    assert_same(run(saved, {"data.ignore": "notes"}), run(folder("tidy")))


def test_the_remedy_for_a_surveys_further_headers_works(run):
    def exported(frame):
        top = [[f"Your\n{name}?" for name in frame], [f'{{"ImportId":"{x}"}}' for x in frame]]
        return pd.concat([pd.DataFrame(top, columns=frame.columns), frame.astype(object)])

    saved = folder("saved", exported)
    with pytest.raises(FedkinError, match=r"Site 'west'.*a second header") as error:
        run(saved)
    lines = re.search(r"data\.header=(\S+)", str(error.value))[1]
    assert_same(run(saved, {"data.header": lines}), run(folder("tidy")))


def test_decomposed_accents_name_the_same_site(run):
    def named(form, path):
        name = unicodedata.normalize(form, "Zürich")
        files = {f"{x}.csv": patients(at).to_csv(index=False) for at, x in enumerate([name, "Zy"])}
        Path(f"{path}.csv").write_text(f"source,target\n{name},Zy\n", "utf-8")
        graph = {"strategy": "gtv", "gtv.graph": f"{path}.csv", "gtv.alpha": 1}
        return run(as_folder(files, path), graph), name

    (first, _), (second, name) = named("NFC", "composed"), named("NFD", "decomposed")
    assert_same(first, second)
    assert second.parameters(name).keys() == first.parameters("Zürich").keys()


def test_a_correction_for_one_site_of_a_file_with_a_site_column(run):
    tidy = pd.concat(patients(at).assign(site=site) for at, site in enumerate(SITES))
    saved = tidy.assign(temp=tidy.temp * np.where(tidy.site == "west", 10, 1))
    mended = run(as_file(saved, "saved.csv"), POOLED, {"data.units": "west:temp:/10"})
    assert_same(mended, whole := run(as_file(tidy), POOLED))
    np.testing.assert_allclose(mended.probabilities(saved), whole.probabilities(tidy))
    assert "west" not in (mended.export("east").path / "model.json").read_text()


@pytest.mark.parametrize("said", ["west:tmp:x10", "wets:temp:x10"])
def test_a_correction_that_names_nothing_is_pointed_out(run, said):
    assert repr(said) in run(folder("tidy"), {"data.units": said}).result["warnings"][0]


@pytest.mark.parametrize("setting", ["units=temp", "units=a:/0", "recode=a:b", "latest-year=a:26"])
def test_a_malformed_correction_is_refused(run, setting):
    key, _, value = f"data.{setting}".partition("=")
    with pytest.raises(FedkinError, match=f"{key} cannot hold"):
        run({key: value})


def at_nodes(path, **west):
    nodes = [{"site": site, "data": f"{path}/{site}.csv", "min-rows": 2} for site in SITES]
    return EmbeddedGrid([*nodes[:2], nodes[2] | west])


@pytest.mark.long
def test_an_owner_corrects_their_file_and_a_run_does_not_do_it_twice(run):
    def west(frame):
        return frame.assign(temp=frame.temp * 10).fillna({"weight": -99}).replace({"male": "m"})

    settings = (
        folder("saved", west) | folder("tidy") | {"data.path": "@nodes", "strategy": "fedavg"}
    )
    said = " ".join(run(settings, grid=at_nodes("saved")).result["warnings"])
    assert "'weight' holds a value such as -99 or 999 at 'west'" in said
    owner = {"units": "temp:/10", "missing": "-99", "recode": "sex:m=male"}
    mended = run(settings, {"data.units": "west:temp:x0.1"}, grid=at_nodes("saved", **owner))
    assert_same(mended, run(settings, grid=at_nodes("tidy")))


def test_predictions_line_up_with_a_file_that_has_empty_rows(run):
    saved, lines = run(folder("tidy")), patients(2).to_csv(index=False).splitlines()
    Path("new.csv").write_text(
        "\n".join([*lines[:3], ",,,,,,,", lines[3], "", lines[0], *lines[4:], ",,,"])
    )
    with pytest.warns(UserWarning, match=r"Line 4 of new\.csv is empty"):
        saved.write_predictions("new.csv", out := io.StringIO(), "west")
    written, given = out.getvalue().splitlines(), Path("new.csv").read_text().splitlines()
    assert [x.split(",")[0] for x in written] == [
        x.split(",")[0] * (at != 6) for at, x in enumerate(given[:-1])
    ]


def test_after_a_run_on_a_folder_a_column_can_name_the_sites(run):
    saved, rows = run(folder("tidy"), strategy="local"), patients(5, 6)
    names = np.resize(SITES, 6)
    expected = [saved.probabilities(rows, x)["yes"][at] for at, x in enumerate(names)]
    assert saved.probabilities(rows.assign(Site=names))["yes"].tolist() == expected
    found = saved.probabilities(rows.assign(clinic=names), site_column="clinic")
    assert found["yes"].tolist() == expected
    with pytest.raises(FedkinError, match="Nothing says whose model"):
        saved.predict(rows.assign(site="lung"))


def test_new_rows_are_checked_too(run):
    saved = run(folder("tidy"))
    with pytest.warns(UserWarning, match="data.missing=weight:-99"):
        saved.predict(rows := patients(5).fillna({"weight": -99}))
    with warnings.catch_warnings(action="error"):
        found = saved.probabilities(rows, missing="weight:-99")
    np.testing.assert_array_equal(found, saved.probabilities(patients(5)))


def test_new_rows_in_another_unit_are_named_wherever_they_are_used(run):
    saved, rows = run(folder("tidy"), strategy="fedavg"), patients(5)
    pounds = rows.assign(weight=rows.weight * 2.2046)
    for use in (
        lambda: saved.predict(pounds),
        lambda: saved.personalise(pounds, "own", "west"),
        lambda: saved.join(pounds, "south"),
    ):
        with pytest.warns(UserWarning, match=r"data\.units=weight:xFACTOR"):
            use()
    with warnings.catch_warnings(action="error"):
        found = saved.probabilities(pounds, "west", units="weight:/2.2046")
    np.testing.assert_allclose(found, saved.probabilities(rows, "west"))


def test_an_amount_that_is_named_after_a_diagnosis_is_no_code():
    table = clean(from_columns({"days_since_dx": range(400), "psa_dx": range(400)}, ""), Reading())
    assert suspects(table, [*table.columns], Reading()) == {}


def suspected(cells):
    table = clean(from_columns({"a": cells}, ""), Reading())
    return suspects(table, ["a"], Reading()).get("a")


@given(
    st.integers(0, 999),
    st.sampled_from([-9, -66, -99, -999, 777, 888, 999, 9999]),
    st.integers(1, 20),
)
def test_a_missing_code_is_found_among_ages(seed, code, rows):
    ages = np.random.default_rng(seed).integers(18, 90, 60).tolist()
    assert suspected(ages) is None
    assert suspected(ages + [code] * rows) == ("missing code", (str(code),))


@pytest.mark.parametrize(
    "cells",
    [
        [-1, 0, 1] * 9,
        [9] * 9,
        [*range(10)] * 3,
        [*range(60, 100)],
        [*range(-9, 20)],
        ["<18", "18-64", ">64"] * 9,
        [str(date.today())] * 9,
        [0] * 30 + [1] * 12 + [2] * 5 + [3, 4, 6, 9],  # a count
        [0] * 20 + [*range(5, 200, 6)],  # a dose that many do not take
        [*range(1, 30)] * 2 + [88],
        [12.5, 37.5, 125, 250, 500] * 20,
        [9.99, 149.99, 499.99] * 20,
        [95, 96, 97, 98, 98, 99, 99, 99, 100] * 9,
    ],
)
def test_ordinary_columns_raise_no_suspicion(cells):
    assert suspected(cells) is None


def test_a_codebooks_yes_is_the_event_too():
    Path("codebook.csv").write_text("column,low,high,levels\nx,0,1,\ny,,,ja|nein\n")
    given = {"data.path": "sites", "data.target": "y", "data.codebook": "codebook.csv"}
    schema = Codebook(Settings.load(given | {"privacy.epsilon": 1}).data).schema(
        {"x": ()}, "auto", 0
    )
    assert schema.target.labels == ("nein", "ja")


def dates_in(cells, setting="", **reading):
    table = clean(from_columns({"a": cells}, "it"), Reading(dates=setting, **reading))
    return (by_cell.dates_in(table, "a") if reading.get("by_cell") else table["a"]).tolist()


@pytest.mark.parametrize(
    ("cells", "meant"),
    [
        (["24-10-12"], ["2024-10-12"]),
        (["24-10-12 08:30", "2024-10-13", ""], ["2024-10-12T08:30:00", "2024-10-13", ""]),
        (["24/10/12", "24/1/5"], ["2024-10-12", "2024-01-05"]),
        (["24.10.12", "24.10.31"], ["2024-10-12", "2024-10-31"]),
        (["85/10/12", "05/10/12"], ["1985-10-12", "2005-10-12"]),
    ],
)
def test_dates_that_may_have_their_year_first_need_the_setting(cells, meant):
    with pytest.raises(FedkinError, match=r"'a' of it .* data\.dates=west:year-first or"):
        dates_in(cells, sites=("west",))
    assert dates_in(cells, "year-first") == dates_in(cells, "year-first", by_cell=True) == meant


@pytest.mark.parametrize(
    ("cells", "setting", "first"),
    [
        (["24-10-12"], "day-first", "2012-10-24"),
        (["10-12-24"], "month-first", "2024-10-12"),
        (["24-10-12", "24-10-85"], "", "2012-10-24"),
        (["24-10-12", "24-10-85"], "year-first", "2012-10-24"),
        (["24-10-2012"], "year-first", "2012-10-24"),
        (["10-24-12"], "", "2012-10-24"),
        (["24/10/12", "25/10/12"], "", "2012-10-24"),
    ],
)
def test_a_year_comes_last_by_the_setting_the_column_or_custom(cells, setting, first):
    assert dates_in(cells, setting)[0] == first


def test_a_setting_that_fits_neither_reading_settles_nothing():
    with pytest.raises(FedkinError, match="year may come first or last"):
        dates_in(["24-10-12"], "month-first")


def test_a_site_with_the_year_first_gives_the_clean_model_once_it_is_named(run):
    def recent(frame):
        return frame.assign(born=pd.Timestamp("2024-01-13") + pd.to_timedelta(frame.index, "D"))

    saved = folder("saved", lambda x: x.assign(born=x["born"].dt.strftime("%y-%m-%d")), recent)
    with pytest.raises(FedkinError, match=r"'west'.*'born'.*data\.dates=west:year-first"):
        run(saved)
    missing = {"data.missing": "born:2024-01-14"}
    mended = run(saved, missing, {"data.dates": "west:year-first"})
    tidy = run(folder("tidy", everywhere=recent), missing)
    np.testing.assert_array_equal(weights_of(mended), weights_of(tidy))


@pytest.mark.parametrize(
    "use",
    [
        {"data.features": "temp,born"},
        {"data.order-by": "born"},
        {"data.where": "born > '1950-01-01'"},
        {"data.where": "born - '1950-01-01' > 30"},
        {"data.where": "born < seen"},
    ],
)
def test_dates_that_one_site_saved_as_serial_numbers_stop_the_run(run, use):
    def serial(frame):
        return frame.assign(born=(frame["born"] - pd.Timestamp("1899-12-30")).dt.days)

    saved = folder("saved", serial, lambda x: x.assign(seen="1990-01-01"))
    with pytest.raises(FedkinError, match=r"'west'.*serial numbers, give the column a date format"):
        run(saved, {"data.features": "temp"}, use)
