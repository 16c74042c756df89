"""The run folder: claiming it, and what goes into it. docs/run-folder.md describes the format."""

import csv
import io
import json
import secrets
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from filelock import FileLock, Timeout
from pydantic import Field

from base.arrays import Array, Json
from base.errors import FedkinError
from base.files import digest, must_be, write_whole
from base.spreadsheets import write_csv
from data.corrections import Corrections
from data.schema.encoding import Schema
from data.schema.rare import Rare
from server_app.report.tables import tables
from server_app.result import Record, Result
from server_app.run_folder import checksums
from strategies.engine import Fit, Job

FORMAT = 1
RESULT = "result.json"
MODEL = "model.json"
WEIGHTS = "weights.safetensors"
SOURCE = "model.py"
REPORT = "report.html"
TABLES = "tables"
HISTORY = "history.csv"
CHECKPOINT = "checkpoint.safetensors"
LOG = "run.log"
LOCK = ".lock"


class Description(Record):
    """model.json."""

    model: Json
    """Its kind and sizes, with its loss's `family` or, for clustering, its feature map (`lift`)."""
    encoding: Schema = Field(alias="schema")
    """Each of its `rules` lists conditions: an input's number, a cut, whether to lie above it, and
    a ramp's width. An input beyond its `bounds` is clipped."""
    site_column: str
    missing: tuple[str, ...]
    sites: dict[str, int]
    """Each one's place in the parameters' stacks."""
    welcome: Json | None
    """For a new site's cold start. The site chooses among the first so many `models`, and takes
    `steps` at the learning `rate`. Under GTVMin it gets `alpha` and the sites' `places`, and under
    `mixed` the relative `variances` around the first row of weights."""
    rare: Rare | None = None
    """What an export must withhold. Runs of 0.1.0 do not know."""
    source: str = ""
    """The SHA-256 of model.py."""
    fit: str = ""
    """A hash of the weights as they were first written, which a site's joining does not change."""
    where: str = ""
    frequency: str = ""
    """These two apply to the rows of a site that joins or personalises. `where` is kept only if it
    does not name the site."""
    recode: tuple[str, ...] = ()
    units: tuple[str, ...] = ()
    latest_year: tuple[str, ...] = ()
    fill: tuple[str, ...] = ()
    corrected: dict[str, list[str]] = Field(default_factory=dict)
    """The kinds of correction that each site's owner made. New rows of the site need them too."""

    @property
    def corrections(self) -> Corrections:
        return Corrections.model_construct(**self.model_dump(include=set(Corrections.model_fields)))


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def choose(cls, out: str, strategy: str, resume: bool) -> Self:
        """Return the folder for a run, if it is free for it. Nothing is written yet."""
        if resume and not out:
            raise FedkinError("`resume` needs to know which run. Set `out` to its folder.")
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{strategy}-{secrets.token_hex(2)}"
        folder = cls((Path(out).expanduser() if out else Path("runs", name)).absolute())
        if folder.occupied and not (resume and (folder.path / LOG).exists()):
            raise folder._taken()
        return folder

    @property
    def occupied(self) -> bool:
        """Whether its path is a file, or a folder that holds something."""
        with self._making():
            return self.path.exists() and (self.path.is_file() or any(self.path.iterdir()))

    def claim(self, resume: bool) -> None:
        """Make the folder. Of two runs that start in it at once, only one gets past this."""
        self.make()
        with self._making():
            try:
                (self.path / LOG).touch(exist_ok=resume)
            except FileExistsError:
                raise self._taken() from None

    def make(self) -> None:
        with self._making():
            self.path.mkdir(parents=True, exist_ok=True)

    def written(self) -> Json:
        """Return the content of result.json, or nothing if the run has not ended."""
        path = self.path / RESULT
        with _undamaged(path):
            return dict(json.loads(checksums.read_json(path))) if path.is_file() else {}

    def result(self) -> Result:
        written = self.written()
        if "format" not in written:
            raise FedkinError(f"{self.path} has no {RESULT}. Give the folder of a completed run.")
        if (format := written.pop("format")) > FORMAT:
            raise FedkinError(f"A later fedkin wrote {self.path} (format {format}). Upgrade.")
        with _undamaged(self.path / RESULT):
            return Result.model_validate(written)

    @property
    def completed(self) -> bool:
        return self.written().get("status") == "completed"

    @property
    def holds_only_a_failure(self) -> bool:
        """Whether a run failed here before it had anything to keep."""
        with suppress(FedkinError, OSError):
            names = {x.name for x in self.path.iterdir()} - {REPORT, LOCK}
            return names == {RESULT, LOG} and self.written().get("status") == "failed"
        return False

    def write_result(self, result: Result) -> None:
        """Write the report first: whoever waits for a run takes result.json as its end."""
        # A report that was drawn on request must not go stale when a site joins.
        if result.settings.get("report", True) or (self.path / REPORT).exists():
            self.write_report(result)
        for name, rows in tables(result).items():
            write_csv([*rows[0]], (row.values() for row in rows), text := io.StringIO(newline=""))
            type(self)(self.path / TABLES).make()
            write_whole(
                self.path / TABLES / f"{name}.csv",
                text.getvalue().encode("utf-8-sig", "backslashreplace"),
            )
        self._write_json(RESULT, result.as_json())

    def write_report(self, result: Result) -> None:
        from server_app.report.page import page  # which loads matplotlib and Jinja2

        text = page(result, self.history(result))
        write_whole(self.path / REPORT, text.encode(errors="backslashreplace"))

    def history(self, result: Result) -> list[Json]:
        """Return the rows of history.csv, whose cells are text. An export has none."""
        path, completed = self.path / HISTORY, result.status == "completed"
        if result.exported or not (completed or path.is_file()):
            return []
        with _undamaged(path):
            if result.history_sha256:
                checksums.confirm(path, result.history_sha256)
            rows = list(csv.DictReader(path.read_text("utf-8").splitlines()))
            # Releases before 0.3.0 stored no checksum.
            cut = len(rows) != result.exchanges - 1 or any(None in x.values() for x in rows)
            if completed and cut:
                raise ValueError
        return rows

    def write_models(self, job: Job, fit: Fit, rare: Rare, corrected: Json) -> None:
        rows, plugin = zip(job.sites, fit.weights.index.tolist(), strict=True), fit.model.plugin
        description = Description(
            model=fit.model.model_dump(mode="json"),
            schema=job.schema,
            site_column=job.settings.data.site_column,
            sites={site: row for site, row in rows if row >= 0},
            welcome=fit.welcome,
            rare=rare,
            corrected=corrected,
            where="" if job.settings.data.selects_sites else job.settings.data.where,
            frequency=job.settings.data.frequency,
            fit="",
            source=checksums.of(plugin.source) if plugin else "",
            **job.settings.data.lists(),
        )
        if plugin:
            write_whole(self.path / SOURCE, plugin.source)
        self.write_new_models(description, fit.model.unpack_heads(fit.trunk, fit.weights.options))

    def write_new_models(self, description: Description, parameters: dict[str, Array]) -> None:
        named = description.model_copy(update={"fit": digest(None, parameters)})
        self.replace_models(named, parameters)

    def replace_models(self, description: Description, parameters: dict[str, Array]) -> None:
        """Write the weights first: an earlier description does not mind further rows."""
        contiguous = {name: np.ascontiguousarray(array) for name, array in parameters.items()}
        write_whole(self.path / WEIGHTS, checksums.signed_arrays(contiguous, description.fit))
        self._write_json(MODEL, description.model_dump(by_alias=True))

    @contextmanager
    def locked(self, wait: bool = True) -> Iterator[None]:
        """Keep other processes from changing the folder meanwhile."""
        with must_be("changed", self.path):
            try:
                lock = FileLock(self.path / LOCK).acquire(blocking=wait)
            except Timeout:
                raise FedkinError(
                    f"A run is still going on in {self.path}. Wait for it, or stop it first."
                ) from None
        with lock:
            yield

    def is_free(self) -> bool:
        try:
            with self.locked(wait=False) if self.path.exists() else nullcontext():
                return True
        except FedkinError:
            return False

    def write_history(self, rows: list[Json]) -> str:
        """Write history.csv, and return its checksum."""
        text = io.StringIO()
        writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)
        write_whole(self.path / HISTORY, content := text.getvalue().encode())
        return checksums.of(content)

    def _write_json(self, name: str, content: Json) -> None:
        text = json.dumps({"format": FORMAT} | content, indent=1, ensure_ascii=False)
        write_whole(
            self.path / name, checksums.signed_json(f"{text}\n".encode(errors="backslashreplace"))
        )

    def _making(self) -> AbstractContextManager[None]:
        return must_be("made", f"The folder {self.path}", "Choose another `out`.")

    def _taken(self) -> FedkinError:
        resumable = (self.path / LOG).exists() and not self.completed
        return FedkinError(
            f"{self.path} already exists, and a run never overwrites anything. Choose another "
            + ("`out`, or go on with the run there by resume=true." if resumable else "`out`.")
        )


@contextmanager
def _undamaged(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, TypeError, ValueError, csv.Error):
        raise FedkinError(
            f"{path} is damaged or missing. Restore it, or run again. If the run is unfinished, "
            "delete the file and resume."
        ) from None
