"""The pretrained encoder of a completed run, on the machine that uses the run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from base.files import copy_files
from data.encoders.encoder import Encoder
from data.schema.encoding import Schema
from server_app.result import Result
from strategies.settings import defaults

#: In a run's folder, a copy that takes the place of the encoder's address.
COPY = "encoder"


def encoder_of(run: Path, result: Result, schema: Schema) -> Encoder | None:
    """Return the run's encoder, if it has one. A copy in the run's folder is preferred."""
    if not (features := schema.embeddings):
        return None
    name = str(run / COPY) if (run / COPY).is_dir() else features[0].encoder
    # A run may come from another machine, and an export has no settings.
    home = Path((defaults() | result.settings)["data.home"]).expanduser()
    remedy = f"Put the run's own in {run / COPY}."
    return Encoder.at_home(name, home if home.is_dir() else defaults()["data.home"], remedy=remedy)


@contextmanager
def taken_along(encoder: Encoder | None, schema: Schema, out: Path) -> Iterator[None]:
    """Copy the encoder into `out` once the block has written that, if it is a local folder.

    Its files are verified first, so that a changed encoder leaves no half-written folder.
    """
    folder, files = Path(encoder.name if encoder else ""), []
    if encoder and folder.is_absolute():
        files = [*encoder.verified(schema.embeddings[0].digest).files.values()]
    yield
    copy_files(files, folder, out / COPY)
