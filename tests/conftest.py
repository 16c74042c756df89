import gc
import itertools
import os
import sys
from functools import lru_cache
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings

import fedkin
from fedkin.cli import main
from fedkin.config import merge
from fedkin.runtimes.embedded import EmbeddedGrid
from server_app.run import prepare, serve
from strategies.settings import Settings, defaults

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = set()
    for item in items:
        if item.path.parent.name == "system":
            item.add_marker("slow")
        if item.get_closest_marker("grid") and item.function in seen:
            item.add_marker("long")
        seen.add(item.function)


def pytest_collection_finish():
    """Spare the garbage collector the libraries' objects, which it would scan again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True, scope="session")
def settings_converted_once():
    """Remember the latest conversions of settings from and to their flat form.

    Every exchange makes both at every node, which was a twentieth of the suite's time. Settings
    are frozen, and any that differ from the latest are still parsed and checked in full.
    """
    load, flat, loaded = Settings.load, lru_cache(maxsize=64)(Settings.flat), {}

    def load_once(given):
        if (text := repr(given)) not in loaded:  # in which True is not 1
            if len(loaded) == 64:
                loaded.clear()
            loaded[text] = load(given)
        return loaded[text]

    with (
        patch.object(Settings, "load", staticmethod(load_once)),
        patch.object(Settings, "flat", lambda self: dict(flat(self))),
    ):
        yield


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(tmp_path):
    """Carry out a run in a new folder, on a grid of the test's choice."""
    numbers = itertools.count()

    def run(*configs, grid=None, **settings):
        config = merge(
            {"out": tmp_path / f"run{next(numbers)}", "report": False}, *configs, settings
        )
        return fedkin.load(serve(grid or EmbeddedGrid(), prepare(config)).path)

    return run


@pytest.fixture
def cli(monkeypatch, capsys):
    """Carry out a command in this process. Return its exit code or error, and what it printed."""

    def cli(*words):
        monkeypatch.setattr(sys, "argv", ["fedkin", *map(str, words)])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, capsys.readouterr().out

    return cli


@pytest.fixture
def new_setting(monkeypatch):
    """Act as a later version, which has a setting `novelty` with the default 1."""
    later = {"novelty": 1}
    flat, load = Settings.flat, Settings.load
    monkeypatch.setitem(defaults(), "novelty", 1)
    monkeypatch.setattr(Settings, "flat", lambda self: flat(self) | later)
    monkeypatch.setattr(Settings, "load", staticmethod(lambda given: known(load, given)))
    return later


def known(load, given):
    with patch.dict(defaults()):
        del defaults()["novelty"]
        return load({key: value for key, value in given.items() if key != "novelty"})


@pytest.fixture
def real_data():
    if not (folder := os.environ.get("FEDKIN_DATA")) or not Path(folder, "mnist.npz").exists():
        pytest.skip("set FEDKIN_DATA to the folder of data sets; see benchmarks/datasets/README.md")
    return Path(folder)
