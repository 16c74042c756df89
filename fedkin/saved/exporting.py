"""Exporting one site's model as a run folder of its own.

That is enough to predict, and has no other site's name, model, scores or rare values.
"""

import shutil
import warnings
from pathlib import Path

from base.arrays import Json
from base.errors import FedkinError, count
from base.files import write_whole
from data.schema.encoding import Schema
from data.schema.rare import withholding
from data.schema.salience import has_sign
from data.schema.splits import Split
from fedkin.saved.equation import equation
from models.linear.model import Linear
from server_app.result import Result
from server_app.run_folder.folder import SOURCE, RunFolder
from server_app.run_folder.stored import Stored

_KEPT = {"status", "strategy", "task", "model", "versions", "rounds", "converged", "exchanges"}
_OF_SITE = {"rows", "train", "test", "clusters"}


def export(
    source: Path, result: Result, stored: Stored, site: str, out: Path, earlier: int
) -> None:
    """Write the run folder `out` with the model and scores of `site` alone, `earlier` joins ago."""
    weights, schema, entry = stored.weights_of(site), stored.schema, result.sites[site].as_json()
    if earlier:
        if not 0 < earlier <= len(past := entry.get("earlier", ())):
            raise FedkinError(
                f"{site!r} has {count(len(past), 'earlier model')}. Correct or unset `earlier`."
            )
        entry = past[-earlier]
        weights = stored.weights_at(entry["row"])
        schema = schema.model_copy(
            update={"wild": {site: entry["wild"]} if "wild" in entry else {}}
        )
    folder = new_folder(out)
    if (source / SOURCE).exists():
        shutil.copyfile(source / SOURCE, out / SOURCE)
    needed = {x: getattr(schema, x) for x in ("features", "rules", "bounds", "target", "weight")}
    for field in "absent", "wild":
        needed[field] = {name: x for name, x in getattr(schema, field).items() if name == site}
    if (rare := stored.description.rare) is None and not all(map(has_sign, schema.features)):
        warnings.warn(
            "This run does not record which levels and words are other sites' rare ones, so the "
            "export has them all. Run it again to withhold those.",
            stacklevel=3,
        )
    corrected = {name: x for name, x in stored.description.corrected.items() if name == site}
    fills = stored.description.fill or "fill" in corrected.get(site, ())
    split = Split(person=schema.split.person if fills else "")
    encoding = withholding(Schema(**needed, split=split), rare or {}, site)
    alone: Json = {"encoding": encoding, "sites": {site: 0}, "welcome": None, "rare": {}}
    alone["corrected"] = corrected
    alone |= stored.description.corrections.lists(
        result.sites.keys() - {site}, stored.description.site_column
    )
    parameters = stored.model.unpack(weights[None])
    folder.write_new_models(stored.description.model_copy(update=alone), parameters)
    if isinstance(stored.model, Linear):
        text = equation(encoding, weights[stored.model.places], site)
        write_whole(out / "equation.txt", text.encode())

    entry = {key: x for key, x in entry.items() if key in _OF_SITE} | {"group": None}
    folder.write_result(stripped(result, {site: entry}, {x: entry[x] for x in ("train", "test")}))


def new_folder(out: Path) -> RunFolder:
    """Make a run folder, unless `out` already holds something."""
    if (folder := RunFolder(out)).occupied:
        raise FedkinError(
            f"{out} already exists, and nothing is overwritten. Choose another --out."
        )
    folder.make()
    return folder


def stripped(result: Result, sites: Json, more: Json) -> Result:
    """Return a result that has only these sites and `more`, and nothing on the run as a whole."""
    kept = result.model_dump(include=_KEPT) | more
    if "blueprint" in result.model.get("component", result.model):
        kept["model"] = {"name": result.model["name"]}
    kept |= dict.fromkeys(("resumed_at", "data", "auto", "comparison"))
    kept |= {"settings": {}, "warnings": [], "details": {}, "baselines": {}, "sites": sites}
    return Result.model_validate(kept | {"exported": True})
