"""Write the parts of the manual that come from the code: `make docs`."""

import ast
import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import fedkin
import fedkin.exports  # which declares every step
from client_app.roll_call import ROLL_CALL
from fedkin.settings_table import settings_table
from strategies.engine.outputs import Outputs, parsed
from strategies.engine.steps import STEPS

_DOCS = Path(__file__).parent
_BLOCK = re.compile(r"(<!-- make docs: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
#: The steps' tables, by the prefixes of their names. Any other prefix is a supervised method's.
_TOPICS = {
    "In every run": ("roll_call", "column_survey", "scoring"),
    "Supervised training": (),
    "Summaries, the mixed model, effects and trees": ("summaries", "mixed", "effects", "trees"),
    "The blend": ("blend",),
    "Describing a cohort": ("describe",),
    "Secure sums and private runs": ("privacy", "summed"),
    "GTVMin": ("gtv",),
    "FMTC": ("fmtc",),
}
_SECTIONS = {
    "Running": "run compare describe study sweep load Run FedkinError __version__",
    "Strategies": "FMTC IFCA GTVMin Mixed Pooled FedAvg FineTune Local OneShot Sattler connect "
    "site_app",
    "Writing a strategy": "",
}
#: Names that have no docstring of their own, as the manual introduces them.
_VALUES = {
    "__version__": "The version, as text.",
    "site_app": "The ClientApp, for the nodes of [a Flower app of your own](extending.md).",
    "Given": "What a step gets of its request: the arrays and options by name, and the `round`.",
    "Plan": "`Plan[T]` is a generator that yields phases, gets their last states, and returns T.",
}
#: The same for members.
_MEMBERS = {
    "Run": {"path": "Its folder."},
    "Job": {
        "model": "The [model](extending.md#the-model) to fit.",
        "settings": "The run's settings, as in `settings.train.lr`.",
    },
    "Method": {
        "tasks": "The tasks that the strategy can do.",
        "federation": "The sites' nodes, and the `journal` with the run's `warnings`.",
        "job": "The `Job`, with the settings and the sites.",
        "outcome": "After `start`, its `fit` and each site's `scores`.",
        "start": "Run the strategy to its end on a ServerApp's grid.",
    },
    "Phase": {
        "name": "The phase's label in the log and the history.",
        "ended": "Say whether there are no more rounds.",
        "job": "The `Job`, with the settings and the sites.",
        "rounds": "The most rounds that the phase may take.",
    },
}


def pages() -> Iterator[tuple[Path, str]]:
    """Yield each page that has such parts, with the text that it should have."""
    parts = {"settings": settings_table(), "steps": _steps(), "api": _api()}
    for page in sorted(_DOCS.glob("*.md")):
        text, count = _BLOCK.subn(lambda x: f"{x[1]}{parts[x[2]]}\n{x[3]}", page.read_text("utf-8"))
        if count:
            yield page, text


def _steps() -> str:
    declared = {"roll_call": ROLL_CALL} | {
        k: x.outputs for k, x in sorted(STEPS.items()) if x.outputs
    }
    topics = {prefix: topic for topic, prefixes in _TOPICS.items() for prefix in prefixes}
    lines = []
    for topic in _TOPICS:
        lines += [f"### {topic}", "", "| Step | Sends | What that reveals |", "|---|---|---|"]
        lines += [
            f"| `{name}` | {_fields(outputs)} | {' '.join(outputs.reveals.split())} |"
            for name, outputs in declared.items()
            if topics.get(name.partition(".")[0], "Supervised training") == topic
        ]
        lines.append("")
    return "\n".join(lines)


def _fields(outputs: Outputs) -> str:
    kinds = {"own": outputs.own, "sum": outputs.sums, "note": outputs.note}
    return "<br>".join(
        f"{kind}: "
        + ", ".join(
            f"`{name}{'*' if copies else ''}{sizes and f'[{sizes}]'}`"
            for name, copies, sizes, _ in parsed(fields)
        )
        for kind, fields in kinds.items()
        if fields
    )


def _api() -> str:
    sections = {title: names.split() for title, names in _SECTIONS.items()}
    placed = [name for names in sections.values() for name in names]
    sections["Writing a strategy"] = [name for name in fedkin.__all__ if name not in placed]
    lines = []
    for title, names in sections.items():
        lines += [f"## {title}", ""]
        for name in names:
            value = getattr(fedkin, name)
            lines += [f"### `{name}`", ""]
            if inspect.isfunction(value) or dataclasses.is_dataclass(value):
                lines += [f"    fedkin.{name}{_signature(value)}", ""]
            lines += [_VALUES.get(name) or inspect.cleandoc(value.__doc__), ""]
            members = [*_members(name, value)] if inspect.isclass(value) else []
            lines += [*members, ""] if members else []
    return "\n".join(lines)


def _members(name: str, kind: type) -> Iterator[str]:
    """Those that tests/public_names.txt lists, with any docstring."""
    listed = (_DOCS.parent / "tests/public_names.txt").read_text("utf-8")
    fields, texts = getattr(kind, "__dataclass_fields__", {}), dict(_docstrings(kind))
    texts = _MEMBERS.get(name, {}) | texts
    public = re.findall(rf" {name}\.(\w+)", listed) if name not in _SECTIONS["Strategies"] else []
    for member in dict.fromkeys([*(x for x in texts if x in fields or x in public), *public]):
        value = getattr(kind, member, None)
        call = _signature(value) if inspect.isfunction(value) else ""
        text = textwrap.indent(inspect.cleandoc(texts[member]), "  ").strip()
        yield f"- `{member}{call}`: {text}"


def _docstrings(kind: type) -> Iterator[tuple[str, str]]:
    for node in ast.walk(ast.parse(inspect.getsource(kind))):
        if isinstance(node, ast.FunctionDef) and (text := ast.get_docstring(node)):
            yield node.name, text
        body = node.body if isinstance(node, ast.ClassDef | ast.FunctionDef) else []
        for first, second in pairwise(body):
            match first, second:
                case (
                    ast.AnnAssign(target=target) | ast.Assign(targets=[target]),
                    ast.Expr(ast.Constant(str(text))),
                ):
                    yield ast.unparse(target).removeprefix("self."), text


def _signature(function: Any) -> str:
    signature = inspect.signature(function)
    shown = (x for x in signature.parameters.values() if x.name != "self" and x.name[0] != "_")
    bare = [x.replace(annotation=x.empty) for x in shown]
    return str(inspect.Signature(bare)).replace("<factory>", "...")


if __name__ == "__main__":
    for page, text in pages():
        page.write_text(text, "utf-8")
