"""The owner's log: a line for each message, written before the reply leaves."""

from datetime import UTC, datetime
from pathlib import Path

from base.errors import listing, printable
from base.files import must_be
from client_app.owner import Owner

FILE = "log.txt"


def write(owner: Owner, run: int, who: str, asked: str, outcome: str) -> None:
    line = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}Z  run {run}  {who} asked for {asked}: {outcome}"
    path, remedy = Path(owner.state, FILE), "The node sends nothing until its owner mends that."
    with must_be("written", path, remedy), path.open("a", encoding="utf-8") as file:
        print(printable(line), file=file)  # the coordinator has chosen some of the words


def described(steps: list[str], columns: list[str]) -> str:
    """Say what a message asks for."""
    named, columns = ", ".join(dict.fromkeys(steps)), [*dict.fromkeys(columns)]
    return f"{named} on {listing(columns, len(columns))}" if columns else named
