"""A run folder for one site: enough to predict, with no other site's name, model or scores."""

import shutil
from pathlib import Path

from base.arrays import Json
from base.errors import FedkinError
from data.schema.splits import Split
from server_app.run_folder.folder import SOURCE, RunFolder
from server_app.run_folder.stored import Stored

_KEPT = "status", "strategy", "task", "model", "versions", "rounds", "converged", "exchanges"
_OF_SITE = "rows", "train", "test", "clusters"


def export(source: Path, result: Json, stored: Stored, site: str, out: Path) -> None:
    weights, schema = stored.weights_of(site), stored.schema
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise FedkinError(
            f"{out} already exists, and nothing is overwritten. Choose another --out."
        )
    folder = RunFolder(out)
    folder.make()
    if (source / SOURCE).exists():
        shutil.copyfile(source / SOURCE, out / SOURCE)
    absent = {site: schema.absent[site]} if site in schema.absent else {}
    own = schema.model_copy(update={"split": Split(), "absent": absent}).model_dump(mode="json")
    description = stored.description | {"schema": own, "sites": {site: 0}, "welcome": None}
    folder.replace_models(description, stored.model.unpack(weights[None]))
    folder.write_result(_own_result(result, site))


def _own_result(result: Json, site: str) -> Json:
    entry = {"group": None} | {k: v for k, v in result["sites"][site].items() if k in _OF_SITE}
    kept = {key: result[key] for key in _KEPT}
    if "blueprint" in kept["model"]:
        kept["model"] = {"name": kept["model"]["name"]}
    nothing = dict.fromkeys(("resumed_at", "data", "auto", "comparison"))
    return (
        kept
        | nothing
        | {
            "exported": True,
            "settings": {},
            "warnings": [],
            "train": entry["train"],
            "test": entry["test"],
            "details": {},
            "sites": {site: entry},
            "baselines": {},
        }
    )
