"""Expressions on a row's cells, such as `age >= 18` or `log(crp)`, as plain data.

Text is only ever parsed into an `Expression`, whose operations are those listed here. Nothing is
passed to `eval`.
"""

import ast
import re
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import pairwise
from typing import Self

import numpy as np
from pydantic import BaseModel, model_validator

from base.arrays import Array
from base.errors import FedkinError, listing
from data.tables.cells import DAY, TEXT, is_missing, parse_times
from data.tables.labels import label_codes
from data.tables.table import Table

#: In an expression or a formula, this names each row's site, unless the file has such a column.
SITE = "site"

#: A truth value is 1, 0 or, where a cell is missing, NaN.
FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt")},
    "abs": np.abs,
    "floor": np.floor,
    "I": np.positive,
    "UAdd": np.positive,
    "USub": np.negative,
    "Not": lambda x: 1 - x,
    "missing": np.isnan,
}
_COMPARISONS = {"Eq": np.equal, "Lt": np.less, "LtE": np.less_equal}
_COMPARISONS |= {"Gt": np.greater, "GtE": np.greater_equal}
#: These take two arguments or more. The operators have the names that `ast` gives them.
_OPERATORS: dict[str, Callable[[Array, Array], Array]] = {
    **_COMPARISONS,
    "Add": np.add,
    "Sub": np.subtract,
    "Mult": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "min": np.minimum,
    "max": np.maximum,
    "And": lambda x, y: np.where((x == 0) | (y == 0), 0, x * y),
    "Or": lambda x, y: np.where((x == 1) | (y == 1), 1, x + y),
}
_TOKEN = re.compile(
    r"""`(?P<name>[^`]+)`|(?P<quote>['"])(?P<text>.*?)(?P=quote)|[\d.]+(?:[eE][+-]?\d+)?"""
    r"|(?P<word>[^\W\d][\w.]*)|[<>!=]=|&&?|\|\|?|[=^!]"
)
#: What those who come from R, Stata or SQL will type, in Python's syntax.
_SPELLINGS = {"=": "==", "^": "**", "!": "not", "&": "and", "&&": "and", "|": "or", "||": "or"}
_SPELLINGS |= {"true": "1", "false": "0"} | {word: word for word in ("and", "or", "not", "in")}
_CURLY_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


class Expression(BaseModel, frozen=True):
    operation: str
    """`column`, `constant`, or a function or an operator."""
    arguments: tuple["Expression", ...] = ()
    value: float | str = 0.0
    """A column's name, or a constant."""

    @model_validator(mode="after")
    def _check_operation(self) -> Self:
        known = [("column", "constant"), FUNCTIONS, _OPERATORS][min(len(self.arguments), 2)]
        if self.operation not in known:
            raise ValueError(f"unknown operation {self.operation!r}")
        return self

    @property
    def column(self) -> str:
        """The name of the column, if the expression is nothing else."""
        return str(self.value) if self.operation == "column" else ""

    @property
    def is_condition(self) -> bool:
        """Whether its value is true or false."""
        if self.operation == "I":
            return self.arguments[0].is_condition
        return self.operation in (*_COMPARISONS, "And", "Or", "Not")

    def parts(self) -> Iterator["Expression"]:
        """Yield itself, and all expressions inside it."""
        yield self
        for argument in self.arguments:
            yield from argument.parts()

    def columns(self) -> Iterator[str]:
        """Yield the names of the columns that it reads."""
        return (part.column for part in self.parts() if part.column)

    def is_date(self, table: Table) -> bool:
        """Whether its value is a date. The difference of two dates is a number of days."""
        if not self.arguments:
            return table.has_dates(self.column) if self.column else isinstance(self.value, str)
        dates = [argument.is_date(table) for argument in self.arguments]
        if self.operation == "Sub":
            return dates[0] and not dates[1]
        return self.operation in ("Add", "I", "floor", "min", "max") and any(dates)

    def on(self, table: Table) -> Array:
        """Return its value for each row. That is NaN where it needs a cell that is missing."""
        name, arguments = self.operation, self.arguments
        if self.column:
            return _numbers(table, self.column)
        if not arguments:
            return np.full(len(table), _days(self.value))
        match name, sorted(arguments, key=lambda x: x.operation):
            case "missing", [cells] if cells.column:
                return np.where(is_missing(table.cells(cells.column)), 1.0, 0.0)
            case "Eq", [cells, Expression(operation="constant", value=str(text))] if cells.column:
                labels = table.cells(cells.column)
                return np.where(is_missing(labels), np.nan, label_codes(labels, [text]) == 0)
        values = [argument.on(table) for argument in arguments]
        # Whatever is compared with a date, or has one subtracted, must be a date too.
        others = arguments if name in _COMPARISONS else arguments[1:] if name == "Sub" else ()
        if any(x.is_date(table) for x in others):
            for at, x in enumerate(arguments):
                values[at] = table.times(x.column) / DAY if x.column else values[at]
        if name in _COMPARISONS and not np.isnan(sum(values)).all():
            _refuse_date_against_number(arguments, table)
        with np.errstate(all="ignore"):
            if name in FUNCTIONS:
                return 1.0 * FUNCTIONS[name](values[0])
            result = reduce(_OPERATORS[name], values)
            return (
                np.where(np.isnan(sum(values)), np.nan, result) if name in _COMPARISONS else result
            )


def syntax_tree(text: str) -> ast.expr:
    """Parse text in which a name may hold dots or, between backticks, anything."""
    names: list[str] = []

    def in_python(token: re.Match[str]) -> str:
        if token["quote"]:
            return repr(token["text"])
        name = token["name"] or token["word"]
        if token[0].lower() in _SPELLINGS or not name:
            return f" {_SPELLINGS.get(token[0].lower(), token[0])} "
        names.append(name)
        return f" _{len(names) - 1} "

    try:
        source = _TOKEN.sub(in_python, text.translate(_CURLY_QUOTES))
        tree = ast.parse(f"({source})", mode="eval").body
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = names[int(node.id[1:])]
    except (LookupError, MemoryError, RecursionError, SyntaxError, ValueError):
        raise FedkinError(
            f"{text!r} cannot be read. Put text between quotes, and a name with spaces or signs "
            "between backticks, as in: `body weight` > 50 and arm != 'pilot'"
        ) from None
    return tree


def expression_of(node: ast.expr) -> Expression:
    """Convert a syntax tree, and refuse whatever is not one of the operations."""
    match node:
        case ast.Name(id=name):
            return Expression(operation="column", value=name)
        case ast.Constant(value=int() | float() | str() as value):
            return Expression(operation="constant", value=value)
        case ast.Compare(left=left, ops=[ast.In()], comparators=[members]):
            return _apply("Or", *(_apply("Eq", left, x) for x in listed(members)), ast.Constant(0))
        case ast.Compare(left=left, ops=[ast.NotIn() | ast.NotEq() as sign], comparators=right):
            opposite = ast.In() if isinstance(sign, ast.NotIn) else ast.Eq()
            return _apply("Not", ast.Compare(left, [opposite], right))
        case ast.Compare(left=left, ops=[sign], comparators=[right]):
            return _apply(sign, left, right)
        case ast.Compare(left=left, ops=signs, comparators=rights):
            pairs = zip(signs, pairwise([left, *rights]), strict=True)
            return _apply("And", *(ast.Compare(a, [sign], [b]) for sign, (a, b) in pairs))
        case ast.BinOp(left=left, op=sign, right=right):
            return _apply(sign, left, right)
        case ast.UnaryOp(op=sign, operand=operand):
            return _apply(sign, operand)
        case ast.BoolOp(op=sign, values=operands):
            return _apply(sign, *operands)
        case ast.Call(func=ast.Name(id=name), args=operands, keywords=[]):
            return _apply(name.removeprefix("np."), *operands)
    raise _unknown(ast.unparse(node))


def listed(node: ast.expr) -> list[ast.expr]:
    """Return the members of a list, written as in Python or as R's `c(...)`."""
    match node:
        case ast.Tuple(elts=members) | ast.List(elts=members):
            return members
        case ast.Call(func=ast.Name(id="c"), args=members):
            return members
    return [node]


def _apply(operation: str | ast.AST, *operands: ast.expr | Expression) -> Expression:
    name = operation if isinstance(operation, str) else type(operation).__name__
    arguments = tuple(x if isinstance(x, Expression) else expression_of(x) for x in operands)
    if not arguments or name not in (FUNCTIONS if len(arguments) == 1 else _OPERATORS):
        raise _unknown(name)
    return Expression(operation=name, arguments=arguments)


def _unknown(what: str) -> FedkinError:
    functions = ", ".join(name for name in (*FUNCTIONS, *_OPERATORS) if name.islower())
    return FedkinError(
        f"{what!r} is not something that fedkin can compute. Use arithmetic, comparisons, `in`, "
        f"`and`, `or`, `not` and the functions {functions}."
    )


def _refuse_date_against_number(compared: tuple[Expression, ...], table: Table) -> None:
    if len({x.is_date(table) for x in compared}) > 1:
        names = dict.fromkeys(name for x in compared for name in x.columns())
        raise FedkinError(
            f"A date is compared with a number, in the condition on {listing(names)}. "
            "Write a whole date between quotes, as in '2026-01-31'."
        )


def _numbers(table: Table, name: str) -> Array:
    """Return a column's numbers, or its dates as days."""
    if table.has_dates(name):
        return table.times(name) / DAY
    remedy = "Compare words or value labels by ==, != or `in`, as in: stage in ('II', 'III')"
    return table.numbers(name, remedy)


def _days(constant: float | str) -> float:
    """Return a number as it is, and a date as days."""
    if not isinstance(constant, str):
        return constant
    if np.isnan(seconds := parse_times(np.array([constant], TEXT))[0][0]):
        raise FedkinError(
            f"The text {constant!r} is used as a number. Compare a column with text by ==, != or "
            "`in`, and write a date as '2026-01-31'."
        )
    return float(seconds) / DAY
