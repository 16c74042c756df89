"""The registry of all kinds of feature."""

from typing import Annotated, Literal, TypeAlias, get_args

from pydantic import Field

from base.arrays import Array
from data.schema.columns import Category, Date, Number, Scaled, Sites, Text
from data.schema.embeddings import Embedding
from data.schema.moments import Moments
from data.schema.products import Product
from data.schema.summaries import NumberSummary, Summary
from data.schema.tensors import Image, Vector
from data.tables.stacked import Stacked

#: The kinds of term that a schema can store among its features.
Feature: TypeAlias = Annotated[
    Number | Date | Category | Text | Vector | Image | Embedding | Sites | Product,
    Field(discriminator="kind"),
]
#: The kinds of column that a site can be asked to summarise.
Kind: TypeAlias = Literal["number", "date", "category", "text", "vector", "image", "embedding"]
KINDS = {kind.model_fields["kind"].default: kind for kind in get_args(get_args(Feature)[0])}


def summarise_column(kind: str, stack: Stacked, name: str, training: Array) -> list[Summary]:
    """Return each site's summary of a column. Numbers and dates are read for all sites at once."""
    if not issubclass(KINDS[kind], Scaled):
        return [KINDS[kind].summarise(own, name, training[rows]) for own, rows in stack.apart()]
    values = KINDS[kind].checked(stack.table, name)[training]
    each = Moments.each(values, stack.owners[training], stack.sites)
    return [NumberSummary(moments=moments) for moments in each]
