"""The command line. Each command imports what it needs, so that `--help` answers at once."""

import atexit
import gc
import io
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer
import typer.core

import fedkin
from fedkin.deploy.cli import Words
from fedkin.deploy.cli import app as deploy
from fedkin.installation import refuse_shadowing

typer.core.HAS_RICH = False  # or the plain help has markup escapes, as in \[required]
app = typer.Typer(
    help="Clustered and personalised federated learning on Flower.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(deploy, name="deploy")

FileWords = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE ...]", help="How to read FILE, as in data.decimal=comma."),
]
Runtime = Annotated[
    str,
    typer.Option(
        help="embedded (in this process), simulation (Flower's, on all cores), ray:HOST:PORT (the "
        "same on a Ray cluster), or a deployment: the folder of the coordinator's kit, or a "
        "connection in Flower's config."
    ),
]
Resume = Annotated[bool, typer.Option("--resume", help="Continue the run in `out`.")]
Out = Annotated[Path | None, typer.Option(help="A new CSV file to write, which Excel can open.")]
SiteKit = Annotated[
    Path | None,
    typer.Option(
        help="The site's kit, whose site.toml says how to read and correct FILE. By default, one "
        "that holds FILE, is named by FEDKIN_KIT, or holds the working directory or RUN."
    ),
]
Folder = Annotated[Path, typer.Argument(help="The folder of a completed run.")]


def _starts_a_run(example: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register a command that takes settings. One typed as an option gets `parse_word`'s advice."""
    epilog = f"`fedkin settings` lists the keys. For example:\n\n\b\nfedkin {example}"
    return app.command(epilog=epilog, context_settings={"ignore_unknown_options": True})


def _show_version(asked: bool) -> None:
    if asked:
        from strategies.settings import project

        print(f"fedkin {project()['version']}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@_starts_a_run("compare data.path=hospitals/ data.target=outcome out=first")
def compare(words: Words = None, runtime: Runtime = "embedded", resume: Resume = False) -> None:
    """Find out whether learning together helps each site, and which sites belong together."""
    _carry_out(fedkin.compare, words, runtime, resume)


@_starts_a_run("describe data.path=hospitals/")
def describe(words: Words = None, runtime: Runtime = "embedded", resume: Resume = False) -> None:
    """Describe the cohort by site and overall, as in Table 1 of a paper. Nothing is fitted."""
    _carry_out(fedkin.describe, words, runtime, resume)


@_starts_a_run("study data.path=hospitals/ data.formula='outcome ~ treat + age'")
def study(words: Words = None, runtime: Runtime = "embedded", resume: Resume = False) -> None:
    """Estimate the effects of data.formula, adjusted for site, with tests and forest plots."""
    _carry_out(fedkin.study, words, runtime, resume)


@_starts_a_run("run strategy=ifca data.path=hospitals/ data.target=outcome")
def run(words: Words = None, runtime: Runtime = "embedded", resume: Resume = False) -> None:
    """Fit a strategy, and write a run folder."""
    _carry_out(fedkin.run, words, runtime, resume)


@app.command()
def predict(
    run: Folder,
    file: Annotated[Path, typer.Argument(help="The rows to predict for.")],
    words: FileWords = None,
    site: Annotated[
        str | None, typer.Option(help="Whose model to use. By default, the site column says.")
    ] = None,
    out: Out = None,
    times: Annotated[
        str | None, typer.Option(help="Add the survival until these times, as in 90,365.")
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(help="For --times, the site's own past rows. By default, FILE.")
    ] = None,
    kit: SiteKit = None,
) -> None:
    """Print FILE's rows as CSV, with a `prediction` column and any classes' probabilities."""
    from base.screen import progress
    from fedkin.config import file_overrides

    saved, settings = fedkin.load(run, kit), file_overrides(_given(words))
    with progress(quiet=False):
        saved.write_predictions(
            file, out or _for_csv(), site, times=times, baseline=baseline, **settings
        )


@app.command()
def effects(run: Folder, out: Out = None) -> None:
    """Print the effects with their 95% intervals as CSV, after `study`, `pooled` or `mixed`."""
    print(*fedkin.load(run).write_effects(out or _for_csv()), sep="\n", file=sys.stderr)


@app.command()
def join(
    run: Folder,
    site: Annotated[str, typer.Option(help="The site's name.")],
    file: Annotated[str | None, typer.Argument(help="The site's rows.")] = None,
    words: FileWords = None,
    runtime: Annotated[
        str, typer.Option(help="In place of FILE: the deployment where the site's node is.")
    ] = "",
    again: Annotated[
        bool, typer.Option("--again", help="Place a site that RUN already has anew, by new rows.")
    ] = False,
    kit: SiteKit = None,
) -> None:
    """Add a site to RUN, or place one again, and fit its model from its rows or coordinates."""
    from base.screen import progress
    from fedkin.saved.joining import placement
    from server_app.run_folder.folder import RunFolder

    saved = fedkin.load(run, kit)
    if runtime and file and "=" in file:  # There is no FILE, so this is the first setting.
        words = [file, *(words or [])]
        file = None
    with progress(quiet=False):
        saved.join(file, site, runtime, again=again, **_given(words))
    print(placement(RunFolder(saved.path).result(), saved._stored.known_as(site)))


@app.command()
def personalise(
    run: Folder,
    file: Annotated[Path, typer.Argument(help="The labelled rows of one site, or of several.")],
    out: Annotated[Path, typer.Option(help="The new folder, which `fedkin predict` takes.")],
    words: FileWords = None,
    site: Annotated[
        str | None, typer.Option(help="Whose rows to use. By default, the site column says.")
    ] = None,
    kit: SiteKit = None,
) -> None:
    """Adapt RUN's linear model to a site's own rows, locally, at no cost in privacy."""
    from base.screen import progress
    from fedkin.config import file_overrides

    saved, settings = fedkin.load(run, kit), file_overrides(_given(words))
    with progress(quiet=False):
        print(saved.personalise(file, out, site, **settings).summary())


@app.command()
def export(
    run: Folder,
    site: Annotated[str, typer.Option(help="Whose model to export.")],
    out: Annotated[Path | None, typer.Option(help="The new folder. By default, RUN-SITE.")] = None,
    earlier: Annotated[
        int, typer.Option(help="1 is the model from before the site's last `join --again`.")
    ] = 0,
) -> None:
    """Write a folder with one site's model, enough for `fedkin predict`, and print its path."""
    print(fedkin.load(run).export(site, out, earlier).path)


@app.command()
def report(run: Folder) -> None:
    """Write RUN's report.html again, and print its path."""
    print(fedkin.load(run).report(again=True))


@app.command()
def figures(
    run: Folder,
    format: Annotated[str, typer.Option(help="svg, pdf or png.")] = "svg",
    out: Annotated[Path | None, typer.Option(help="The folder. By default, RUN/figures.")] = None,
) -> None:
    """Write each of RUN's figures to a file, as for a paper, and print the paths."""
    print(*fedkin.load(run).write_figures(out, format), sep="\n")


@app.command()
def sweep(words: Words = None) -> None:
    """Run every combination of settings on all cores, as in gtv.alpha=0.1,1 seed=0..4.

    Give the same command, with its `out`, to go on after an interruption.
    """
    from fedkin.config import parse_words
    from fedkin.sweeping import grid, runs

    swept = runs.carry_out(*grid.from_words(parse_words(words)), quiet=False)
    print(f"\n{swept.summary}")
    if swept.failures:
        raise fedkin.FedkinError(swept.failures)


@app.command()
def check(
    strategy: Annotated[str, typer.Argument(metavar="FILE.py:Class", help="Or one of ours.")],
    words: Words = None,
) -> None:
    """Test a strategy with the checks that all of fedkin's own strategies pass."""
    fedkin.check(strategy, _given(words))


@app.command()
def settings() -> None:
    """List every setting, with its default and meaning."""
    from fedkin.settings_table import settings_table

    print(settings_table())


def _carry_out(
    start: "Callable[..., fedkin.Run]", words: list[str] | None, runtime: str, resume: bool
) -> None:
    """Start a run and print its summary, without the warnings that the run has just printed."""
    finished = start(_given(words), {"resume": True} if resume else {}, runtime=runtime)
    print(f"\n{finished.summary(warnings=False)}")


def _for_csv() -> TextIO:
    """Return stdout, set to write UTF-8 and to leave line endings as they are."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    return sys.stdout


def _given(words: list[str] | None) -> dict[str, Any]:
    """Return the settings that the command's TOML files and KEY=VALUE words give."""
    from fedkin.config import merge_words

    return merge_words(words)


def main() -> None:
    """Run the command line. Errors and warnings are printed as one line, with no traceback."""
    try:
        refuse_shadowing()
    except ImportError as error:
        sys.exit(f"Error: {error}")
    from base.errors import FedkinError
    from base.garbage import collected_rarely

    atexit.register(gc.freeze)  # or Python ends by walking all that the libraries have made
    # A name in any script must not stop a run on a console that cannot show it.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), collected_rarely():
            warnings.showwarning = lambda text, *_, **__: print(f"Warning: {text}", file=sys.stderr)
            app(prog_name="fedkin")
    except (FedkinError, OSError) as error:
        sys.exit(f"Error: {error}")
