"""The design matrix is its terms' columns side by side, whatever kind of term each is."""

import numpy as np
import pytest

from base.arrays import dense, is_sparse
from data.formats.frames import from_columns
from data.schema.columns import Category, Number
from data.schema.encoding import Schema
from data.schema.rules import Condition, units
from data.schema.terms import Term

TABLE = from_columns({"Age": [30.0, 50.0, 70.0], "dose": [1.0, 2.0, 3.0], "ward": [*"aba"]}, "")
AGE = Number(name="age", mean=50, shift=50, scale=20)
OLD_ON_WARD_A = (Condition(0, 0.5, True), Condition(1, 0.5, True))


class Product(Term, frozen=True):
    """A kind of term that the schema knows nothing of."""

    name: str
    factors: tuple[str, str]

    @property
    def sources(self):
        return [Number(name=name, mean=0, shift=0, scale=1) for name in self.factors]

    def encode(self, table, earlier):
        return np.prod([table.numbers(name) for name in self.factors], axis=0)[:, None]


def test_rules_are_a_term_on_the_columns_before_them():
    ward = Category(name="ward", levels=("a", "b"))
    schema = Schema(features=(AGE, ward), rules=(OLD_ON_WARD_A,))
    names = [name for term in schema.terms for name in term.inputs]
    assert names == ["age", "ward=a", "ward=b", "age > 60 and ward is a"]
    assert schema.encode(TABLE).tolist() == [[-1, 1, 0, 0], [0, 0, 1, 0], [1, 1, 0, 1]]
    assert (schema.plain, schema.width) == (3, 4)
    assert units(schema.terms).tolist() == [[50, 20], [0, 1], [0, 1], [0, 1]]


@pytest.mark.parametrize("rules", [(), (OLD_ON_WARD_A,)])
def test_many_levels_stay_sparse_unless_there_are_rules(rules):
    ward = Category(name="ward", levels=("a", "b", *map(str, range(100))))
    x = Schema(features=(AGE, ward), rules=rules).encode(TABLE)
    assert is_sparse(x) == (not rules)
    assert dense(x).sum(axis=1).tolist() == [0, 1, 2 + len(rules)]


def test_a_new_kind_of_term_needs_nothing_of_the_schema():
    product = Product(name="age:dose", factors=("age", "dose"))
    schema = Schema.model_construct(features=(product,), rules=((Condition(0, 99, True),),))
    assert schema.encode(TABLE).tolist() == [[30, 0], [100, 1], [210, 1]]
