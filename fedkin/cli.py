"""The command line. Each command imports what it needs, so that `--help` answers at once."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from fedkin.installation import refuse_shadowing

app = typer.Typer(
    help="Clustered and personalised federated learning on Flower.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def run(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[CONFIG.toml] [KEY=VALUE ...]")
    ] = None,
    runtime: Annotated[
        str, typer.Option(help="embedded (in this process) or simulation (Flower's, on Ray).")
    ] = "embedded",
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in `out`.")] = False,
) -> None:
    """Fit a strategy, and write a run folder. `fedkin settings` lists the keys."""
    from fedkin import api
    from fedkin.config import parse_word

    # Files come first, so that a setting wins wherever it stands.
    configs = sorted(map(parse_word, words or []), key=lambda config: isinstance(config, dict))
    finished = api.run(*configs, {"resume": True} if resume else {}, runtime=runtime)
    print(f"\n{finished.summary()}")


@app.command()
def predict(
    run: Annotated[Path, typer.Argument(help="The folder of a completed run.")],
    file: Annotated[Path, typer.Argument(help="The rows to predict for.")],
    site: Annotated[
        str | None, typer.Option(help="Whose model to use. By default, the site column says.")
    ] = None,
) -> None:
    """Print FILE's rows as CSV, with a `prediction` column."""
    from data.readers import read_table
    from fedkin.output import write_predictions
    from fedkin.saved import Run

    saved, table = Run(run), read_table(file)
    predictions = saved.predict(table, site)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    write_predictions(table, predictions, sys.stdout)


@app.command()
def join(
    run: Annotated[Path, typer.Argument(help="The folder of a completed run.")],
    file: Annotated[Path, typer.Argument(help="The new site's rows.")],
    site: Annotated[str, typer.Option(help="The new site's name.")],
) -> None:
    """Give a site that took no part a model, by its rows or coordinates, and add it to RUN."""
    from fedkin.saved import Run
    from server_app.summary import newcomer

    saved = Run(run)
    saved.join(file, site)
    print(newcomer(saved.result, site))


@app.command()
def settings() -> None:
    """List every setting, with its default and meaning."""
    from fedkin.output import settings_table

    print(settings_table())


def main() -> None:
    try:
        refuse_shadowing()
    except ImportError as error:
        sys.exit(f"Error: {error}")
    from data.errors import FedkinError

    try:
        app(prog_name="fedkin")
    except FedkinError as error:
        sys.exit(f"Error: {error}")
