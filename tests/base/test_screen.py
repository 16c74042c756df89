"""What the user sees of a run's log."""

import io
import re
from pathlib import Path

import pytest

from base import screen
from base.logs import log, log_progress, log_warnings, logging_to
from base.screen import Screen

from support import as_file, regressions

HIDE_CURSOR, SHOW_CURSOR, ERASE_LINE = "\x1b[?25l", "\x1b[?25h", "\x1b[2K"


@pytest.fixture
def stream(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    return io.StringIO()


def test_a_terminal_gets_one_bar_below_the_messages(stream):
    with logging_to(Screen(stream, terminal=True)):
        log_progress("Fitting [red]ifca", "train 3/30", "loss 0.5")
        log.info("Site '[bold]a' is here")
        log_progress("Fitting gtv", "admm 30/30")
    shown = stream.getvalue()
    plain = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", shown)
    assert re.search(r"0:00:0\d .* Fitting \[red\]ifca: train 3/30", plain)
    assert "loss" not in plain
    # A carriage return starts a line afresh, and the last bar is erased.
    message, bar, _ = (line.rpartition("\r")[2] for line in plain.split("\n"))
    assert (message, "Fitting gtv: admm 30/30" in bar) == ("Site '[bold]a' is here", True)
    assert shown.endswith(ERASE_LINE)
    assert shown.count(HIDE_CURSOR) == shown.count(SHOW_CURSOR) == 1


@pytest.mark.parametrize("terminal", [False, True])
def test_a_file_or_a_dumb_terminal_gets_a_line_for_each_stage(stream, monkeypatch, terminal):
    monkeypatch.setenv("TERM", "dumb" if terminal else "xterm")
    with logging_to(Screen(stream, terminal)):
        for round in range(1, 4):
            log_progress("Fitting ifca", f"train {round}/3")
        # So run.log arrives from a server in another process.
        log.info("Progress: Fitting gtv | fit, exchange 9\nSites: 2")
    lines = re.sub(r"\[0:00:0\d\]", "[time]", stream.getvalue()).splitlines()
    assert lines == ["[time] Fitting ifca: train 1/3", "[time] Fitting gtv", "Sites: 2"]


def test_a_long_stage_is_printed_again(stream, monkeypatch):
    monkeypatch.setattr(screen, "_REPEAT_SECONDS", 0)
    with logging_to(Screen(stream, terminal=False)):
        log_progress("Fitting ifca", "train 1/3")
        log_progress("Fitting ifca", "train 2/3")
    assert stream.getvalue().count("Fitting ifca") == 2


def test_a_warning_is_printed_once_however_it_arrives(stream):
    with logging_to(Screen(stream, terminal=False)):
        log.info("Warning: One.\nWarning: Two,\n  on two lines.\nWarning: One.")
        log_warnings("One.", "Two,\n  on two lines.", "Three.")
    assert stream.getvalue() == "Warning: One.\nWarning: Two,\n  on two lines.\nWarning: Three.\n"


def test_the_command_prints_a_warning_once_and_again_for_a_run_that_was_complete(cli, monkeypatch):
    settings = as_file(regressions([[1, 2]] * 2).assign(same=1))
    words = [f"{key}={value}" for key, value in settings.items()]
    for more in [], ["--resume"]:
        monkeypatch.setattr("sys.stderr", errors := io.StringIO())
        _, printed = cli("run", *words, "strategy=fedavg", "report=false", "out=out", *more)
        assert errors.getvalue().count("Warning: The column 'same' is left out") == 1
        assert ("Warning:" in printed, "See 1 warning above" in printed) == (False, True)
    logged = Path("out/run.log").read_text()
    assert logged.count("Warning:") == 1
    assert re.search(r"Fitting fedavg: .* \d+/\d+ \| exchange \d+, loss \d", logged)
