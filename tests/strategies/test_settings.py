import re
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedkin
from base.errors import FedkinError
from base.section import as_typed
from fedkin.config import merge, merge_words, parse_word
from strategies.registry import METHODS
from strategies.settings import Settings, accepted, defaults, definitions

from support import ROOT, as_file, regressions


def test_pyproject_has_a_default_for_each_definition_and_no_other():
    assert defaults().keys() == definitions().keys()
    assert Settings.load({}).flat() == defaults()


@pytest.mark.parametrize("name", sorted({method.name for method in METHODS}))
@pytest.mark.slow
def test_each_strategy_runs_on_the_demo_data_and_has_an_example(run, name):
    for config in ({"strategy": name}, ROOT / f"configs/{name}.toml"):
        result = run(config, rounds=3).result
        assert result["strategy"] == name
        assert result["test"]["accuracy"] > 0.3


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ("data.target=2020", "2020"),
        ("data.target=true", "true"),
        ('data.target="a b"', "a b"),
        (r"data.path=C:\new\a=b.csv", r"C:\new\a=b.csv"),
        ("train.lr=.5", 0.5),
        ("rounds=7", 7),
        ("rounds=", "auto"),
        ("data.standardize=false", False),
        ("data.ignore=a, b", "a,b"),
    ],
)
def test_a_word_is_read_by_its_settings_type(word, value):
    assert Settings.load({"data.path": "p"} | parse_word(word)).flat()[word.split("=")[0]] == value


@given(st.lists(st.text('ab ,"', min_size=1).map(str.strip).filter(bool)))
def test_lists_survive_flowers_flat_config(names):
    flat = Settings.load({"data.ignore": names}).flat()
    assert list(Settings.load(flat).data.ignore) == names


@pytest.mark.parametrize(
    ("key", "value", "remedy"),
    [
        ("train.lr", "nan", "a number > 0 or auto"),
        ("train.lr", True, "a number > 0 or auto"),
        ("rounds", 2.5, "a whole number > 0 and <= 10000000 or auto"),
        ("data.test", 1, "a number >= 0 and < 1"),
        ("fmtc.clusters", 1, "a whole number >= 2 and <= 1000 or auto"),
        ("gtv.penalty", "l3", "squared or l2 or l1"),
        ("resume", "perhaps", "true or false"),
    ],
)
def test_an_ill_typed_setting_says_what_it_takes(key, value, remedy):
    with pytest.raises(FedkinError, match=re.escape(f"{key} cannot be {value!r}. Give {remedy}.")):
        Settings.load({key: value})


#: Whole numbers that size no work, or only as far as the data go.
UNLIMITED = "seed federation.min-rows privacy.honest data.rows train.batch ifca.head ifca.recheck"
UNLIMITED += " federation.rows-per-input"


def test_the_map_auto_decides_as_the_default_before_it_did():
    auto, linear, other = (Settings.load({"fmtc.map": x}) for x in ("auto", "linear", "fourier"))
    assert auto.deciding == linear.deciding != other.deciding
    assert auto.deciding["fmtc.map"] == "linear"


def test_every_setting_that_sizes_work_has_a_limit():
    whole = [key for key, field in definitions().items() if "whole number" in accepted(field)]
    for key in {*whole, "data.groups"} - {*UNLIMITED.split(), "fedrep.head"}:
        with pytest.raises(FedkinError, match=f"{key} cannot be"):
            Settings.load({key: 100_000_000})
    with pytest.raises(FedkinError, match="1,000,000 models, and the limit is 10,000"):
        Settings.load({"ifca.clusters": 1000, "ifca.restarts": 1000})


def test_corrections_on_a_command_line_add_up():
    words = ["data.fill=a", "seed=1", "data.fill=b", "seed=2", "data.missing=9", "data.missing="]
    assert merge_words(words) == {"data.fill": "a,b", "seed": "2", "data.missing": ""}


@given(st.lists(st.text("ab ,\"'<$(", min_size=1).map(str.strip).filter(bool), min_size=1))
def test_a_printed_setting_comes_back_through_a_shell(names):
    typed = shlex.split(as_typed("data.ignore", *names))
    assert list(Settings.load(merge_words(typed)).data.ignore) == names


def test_too_many_weights_or_too_little_memory_is_explained(run, monkeypatch):
    def exhaust(*_):
        raise MemoryError

    with pytest.raises(FedkinError, match="500,000,000 weights in all"):
        run({"ifca.start": "random", "ifca.clusters": 1000, "model.hidden": 100_000})
    monkeypatch.setattr("server_app.external.fit_all", exhaust)
    with pytest.raises(FedkinError, match="more memory than there is"):
        run()


def test_a_run_that_failed_with_nothing_to_keep_leaves_its_folder_free():
    settings = as_file(regressions([[1, 2, 0], [2, 1, 1]])) | {"out": "first", "strategy": "pooled"}
    with pytest.raises(FedkinError, match="no column 'why'"):
        fedkin.run(settings, target="why")
    assert fedkin.run(settings).result["status"] == "completed"
    assert "data.target=why" in Path("first/run.log").read_text()
    with pytest.raises(FedkinError, match="already exists"):
        fedkin.run(settings)


def test_later_configs_win_key_by_key():
    Path("c.toml").write_text("\ufeffseed = 1\n[data]\nsites = 8\nrows = 9\n", "utf-8")
    assert merge("c.toml", {"data": {"rows": 5, "order_by": "t"}}) == {
        "seed": 1,
        "data.sites": 8,
        "data.rows": 5,
        "data.order-by": "t",
    }


def test_an_encoders_folder_is_anchored_and_its_name_on_the_hub_is_not(tmp_path):
    (tmp_path / "model").mkdir()
    for name, expected in {"model": str(tmp_path / "model"), "a/b": "a/b", "": ""}.items():
        assert Settings.load({"data.encoder": name}).anchored().data.encoder == expected
