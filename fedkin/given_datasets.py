"""The data sets of torch, Hugging Face and Flower Datasets. None of these libraries is imported."""

from collections.abc import Mapping
from typing import Any

from base.errors import FedkinError, listing
from data.formats.objects import as_arrays, is_a
from data.settings import LABEL
from data.tables.table import Table

_LABEL_NAMES = LABEL, "labels", "target", "y"


def is_dataset(rows: object) -> bool:
    return _is_hugging_face(rows) or is_a(rows, "torch.utils.data", "Dataset")


def columns_of(dataset: Any, target: str) -> dict[str, Any]:
    """Read a data set once, as its format or transform gives it. A ClassLabel gets its names."""
    import pandas as pd

    features = (dataset.features if _is_hugging_face(dataset) else None) or {}
    if is_a(dataset, "datasets", "Dataset") and (shown := dataset.format)["type"] != "custom":
        plain = dataset.with_format(None)
        plain = plain if shown["output_all_columns"] else plain.select_columns(shown["columns"])
        # pandas keeps the numbers' types, and an Image feature knows its mode and where files are.
        columns = {
            name: [*plain[name]] if is_a(features[name], "datasets", "Image") else cells
            for name, cells in plain.to_pandas().items()
        }
    else:
        columns = _from_items(dataset, target)
    for name, cells in columns.items():
        if is_a(features.get(name), "datasets", "ClassLabel"):
            # A name that is just its number stays a number, and -1 marks a row without a label.
            names = [at if x == str(at) else x for at, x in enumerate(features[name].names)]
            codes = pd.Series(as_arrays(cells), dtype=float).fillna(-1)
            if codes.isin(range(-1, len(names))).all():  # a transform may have changed them
                columns[name] = pd.Categorical.from_codes(codes.astype(int), names)
    return columns


def label_column(table: Table) -> str:
    """Name a data set's column of labels, if that is plain."""
    found = {*table.levels, *table.columns.keys() & _LABEL_NAMES}
    return LABEL if LABEL in found else found.pop() if len(found) == 1 else ""


def partitions(sites: Any) -> Any:
    """Return the partitions of a partitioner or FederatedDataset by name. Other `sites` pass."""
    if is_a(sites, "flwr_datasets", "FederatedDataset"):
        if len(splits := sites.partitioners) != 1:
            raise FedkinError(
                f"The FederatedDataset partitions {listing(splits)}. Give one of its "
                "`partitioners` as `sites`."
            )
        (sites,) = splits.values()
    if not is_a(sites, "flwr_datasets.partitioner", "Partitioner"):
        return sites
    if not sites.is_dataset_assigned():
        raise FedkinError("The partitioner has no rows. Set its `dataset`.")
    parts = {at: sites.load_partition(at) for at in range(sites.num_partitions)}
    if names := getattr(sites, "partition_id_to_natural_id", None):
        return {names[at]: part.remove_columns(sites._partition_by) for at, part in parts.items()}
    return parts


def _is_hugging_face(rows: object) -> bool:
    return any(is_a(rows, "datasets", x) for x in ("Dataset", "IterableDataset", "DatasetDict"))


def _from_items(dataset: Any, target: str) -> dict[str, Any]:
    """Gather items that are `x`, `(x, y)` or dicts into columns."""

    def named(item: Any) -> dict[str, Any]:
        x, *y = item if isinstance(item, tuple | list) else [item]
        if len(y) > 1:
            raise FedkinError(
                f"An item has {len(item)} parts. Return (x, y), or a dict of columns."
            )
        return dict(x if isinstance(x, Mapping) else {"x": x}) | dict(
            zip([target], y, strict=False)
        )

    streamed = _is_hugging_face(dataset) or is_a(dataset, "torch.utils.data", "IterableDataset")
    try:
        items = [*dataset] if streamed else [dataset[at] for at in range(len(dataset))]
    except Exception as error:  # of the user's own code
        raise FedkinError(f"Its data set fails with {error!r}. Mend that.") from error
    if not (rows := [*map(named, items)]):
        raise FedkinError("Its data set is empty. Add rows, or leave the site out.")
    return {name: [row.get(name) for row in rows] for name in {k: 0 for x in rows for k in x}}
