"""The benchmarks take hours, so here their commands are only parsed, and their tools tested."""

import runpy
import sys
import time

import pytest

from base.errors import FedkinError
from benchmarks import plan
from benchmarks.scale.meters import Stopwatch

from manual import commands


class ParsedError(Exception):
    pass


def stop(*arguments):
    raise ParsedError


@pytest.mark.parametrize(
    "words", [x for x in commands("test_benchmarks") if "-m" in x], ids=lambda x: " ".join(x[2:])
)
def test_the_manuals_commands_name_parts_that_exist(words, monkeypatch):
    module, *options = words[words.index("-m") + 1 :]
    monkeypatch.setattr(sys, "argv", [module, *options])
    monkeypatch.setattr("logging.disable", stop)  # the first thing after the parsing
    monkeypatch.setattr("benchmarks.datasets.store.provide", stop)
    monkeypatch.delitem(sys.modules, f"{module}.__main__", raising=False)  # or runpy warns
    with pytest.raises(ParsedError):
        runpy.run_module(module, run_name="__main__")


def test_a_part_that_lacks_its_data_does_not_stop_the_others(monkeypatch, capsys):
    def lacking(given):
        raise FedkinError("Fetch it.")

    monkeypatch.setattr(sys, "argv", ["benchmark", "--quick", "--first-seed", "7"])
    monkeypatch.setattr("logging.disable", lambda: None)
    with pytest.raises(SystemExit, match=r"failed: first$"):
        plan.main("", {"first": lacking, "second": lambda given: print(*given.seeds(5))})
    assert capsys.readouterr() == ("7\n", "\nError in first: Fetch it.\n")


def outer():
    inner()
    inner()


def inner():
    pass


def test_a_stopwatch_counts_nested_calls_once(monkeypatch):
    ticks, watch = iter([10, 13, 20, 21]), Stopwatch()
    with monkeypatch.context() as patch, watch.watching(f"{__name__}.outer", f"{__name__}.inner"):
        patch.setattr(time, "perf_counter", lambda: next(ticks))
        outer()
        inner()
    assert watch.seconds == 4
