"""Reading a formula. formulaic expands its operators, and never evaluates anything here."""

import ast
import re
from functools import lru_cache
from typing import Any, NamedTuple

from base.arrays import Json
from base.errors import FedkinError
from data.expressions import Expression, expression_of, listed, syntax_tree

#: For each kind of spline, its knots beyond its `df`. `cr` counts as patsy does, and `ns` as R.
_SPLINES = {"cr": 0, "ns": 1}
_MOST_KNOTS = 12


class Written(NamedTuple):
    """A factor as the formula has it, before the sites have agreed on it."""

    name: str
    expression: Expression
    function: str = ""
    """`C`, `center`, `scale`, `poly`, or that of a spline."""
    size: int = 1
    """A polynomial's degree, or a spline's number of knots."""
    knots: tuple[float, ...] = ()

    @property
    def is_spline(self) -> bool:
        return self.function in _SPLINES


class Formula(NamedTuple):
    settings: Json
    """The `data.*` settings that it stands for."""
    terms: list[tuple[Written, ...]]
    """In the order in which they are written."""

    @property
    def products(self) -> dict[str, list[Expression]]:
        """The factors of each term that is more than a column, by the term's name."""
        return {
            ":".join(x.name for x in term): [x.expression for x in term]
            for term in self.terms
            if len(term) > 1 or not term[0].expression.column
        }

    @property
    def splines_without_knots(self) -> list[Written]:
        """The splines whose knots are to be placed at quantiles."""
        return [x for term in self.terms for x in term if x.is_spline and not x.knots]


@lru_cache(maxsize=8)
def parse_formula(text: str) -> Formula:
    import formulaic

    try:
        if "|" in re.sub(r"`.*?`|I\(.*\)", "", text):
            raise FedkinError(
                "random effects are not written out. `fedkin run strategy=mixed` fits them for the "
                "sites, and data.person allows for a person's repeated rows."
            )
        if re.search(r"[~+]\s*\.\s*($|[+-])", text):
            raise FedkinError(
                "name the columns in place of the dot. Without a formula, all are used."
            )
        if re.fullmatch(r"[^(`]*=[^(`]*~.*", text):
            raise FedkinError("name the event in data.positive, and not before the ~.")
        parsed = formulaic.Formula(text, _ordering="none")
        if not hasattr(parsed, "lhs") or len(parsed.lhs) != 1 or len(parsed.lhs[0].factors) != 1:
            raise FedkinError("one outcome must stand before the ~, as in y ~ treat + age.")
        return _read(
            _tree(parsed.lhs[0].factors[0]), [[*map(_tree, x.factors)] for x in parsed.rhs]
        )
    except (FedkinError, formulaic.errors.FormulaicError, SyntaxError) as error:
        cause = str(error).partition("\n")[0]
        if not isinstance(error, FedkinError):
            cause = f"{cause.rstrip('.')}. Put a name with spaces or signs between backticks."
        raise FedkinError(f"data.formula cannot be used: {cause}") from None


def _tree(factor: Any) -> ast.expr:
    """Return the syntax tree of one of formulaic's factors."""
    return (
        ast.Name(factor.expr) if factor.eval_method.value == "lookup" else syntax_tree(factor.expr)
    )


def _read(outcome: ast.expr, products: list[list[ast.expr]]) -> Formula:
    settings: Json = _outcome(outcome) | {"categories": [], "reference": []}
    terms, intercept = [], False
    for factors in products:
        match factors:
            case [ast.Constant(value=1)]:
                intercept = True
            case [ast.Call(func=ast.Name(id="offset"), args=[offset])]:
                log = expression_of(offset)
                if log.operation != "log" or not log.arguments[0].column:
                    raise FedkinError(
                        "an offset must be the log of one column: offset(log(years))."
                    )
                settings["exposure"] = log.arguments[0].column
            case [ast.Call(func=ast.Name(id="strata" | "cluster" as function))]:
                raise FedkinError(
                    f"take {function}() out. Each site has its own baseline hazard already, and "
                    "data.person gives errors that are clustered by person."
                )
            case _:
                terms.append(tuple(_factor(factor, settings) for factor in factors))
    if not intercept:
        raise FedkinError("a model always has its intercept. Take out the -1 or the 0.")
    columns = (name for term in terms for x in term for name in x.expression.columns())
    settings["features"] = [*dict.fromkeys(columns)]
    return Formula({f"data.{key}": value for key, value in settings.items() if value}, terms)


def _outcome(node: ast.expr) -> Json:
    match node:
        case ast.Name(id=name):
            return {"target": name}
        case ast.Call(func=ast.Name(id="Surv"), args=[*times, event]) if 0 < len(times) < 3:
            names = [expression_of(time).column for time in reversed(times)]
            if all(names):
                return dict(zip(("time", "entry"), names, strict=False)) | _outcome(event)
        case ast.Call(func=ast.Name(id=function), args=[ast.Name(id=name)]):
            return {"target": name, "transform": function.removeprefix("np.")}
        case ast.Compare(
            left=ast.Name(id=name), ops=[ast.Eq()], comparators=[ast.Constant(value=x)]
        ):
            return {"target": name, "positive": [str(x)]}
    raise FedkinError(
        "the outcome is a column, its log or sqrt, Surv(time, event) or Surv(start, stop, event)."
    )


def _factor(node: ast.expr, settings: Json) -> Written:
    """Read one factor, and add to the `settings` any category or reference level that it names."""
    name, function, options = ast.unparse(node), "", list[ast.expr]()
    match node:
        case ast.Call(func=ast.Name(id=called), args=[first, *rest]) if called in (
            *_SPLINES,
            *("C", "factor", "center", "scale", "poly"),
        ):
            node, function, options = first, called, rest
    expression, given = expression_of(node), dict(map(_option, options))
    if any(part.operation == "missing" for part in expression.parts()):
        raise FedkinError("a row with a missing value is left out, so missing() cannot be a term.")
    if not any(expression.columns()):
        raise FedkinError(f"{name} reads no column.")
    inner = ast.unparse(node)
    match function, [*given.items()]:
        case (("C" | "factor"), ([] | [("" | "ref", [str() | int()])])) if expression.column:
            settings["categories"].append(inner)
            settings["reference"] += [f"{inner}:{level}" for (level,) in given.values()]
            return Written(inner, expression)
        case "", _:
            return Written(name, expression)
        case (("center" | "scale"), []) if expression.column:
            return Written(name, expression, function)
        case "poly", [("" | "degree", [int(degree)]), *_] if 0 < degree <= 10:
            return Written(inner, expression, function, degree)
        case (("cr" | "ns"), [("" | "df", [int(df)])]) if (
            3 <= df + _SPLINES[function] <= _MOST_KNOTS
        ):
            return Written(f"{function}({inner})", expression, function, df + _SPLINES[function])
        case (("cr" | "ns"), [("knots", knots)]) if len(set(knots)) > 2 and str not in map(
            type, knots
        ):
            return Written(
                f"{function}({inner})", expression, function, knots=tuple(sorted({*knots}))
            )
    raise FedkinError(
        f"{name} is not one of C(x), C(x, ref='level'), center(x), scale(x), poly(x, 2), "
        f"cr(x, df=4), ns(x, df=3) and ns(x, knots=[20, 40, 60]), with 3 to {_MOST_KNOTS} knots."
    )


def _option(node: ast.expr) -> tuple[str, list[Any]]:
    """Return an argument's keyword, if it has one, and its constants."""
    match node:
        case ast.Compare(left=ast.Name(id=keyword), ops=[ast.Eq()], comparators=[value]):
            return keyword, _option(value)[1]
        case ast.Call(func=ast.Name(id="Treatment" | "contr.treatment"), args=[level]):
            return "ref", _option(level)[1]
    try:
        return "", [ast.literal_eval(member) for member in listed(node)]
    except ValueError:
        raise FedkinError(
            f"{ast.unparse(node)} must be a number, or text between quotes."
        ) from None
