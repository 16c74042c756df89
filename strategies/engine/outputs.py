"""What a step sends. A node refuses to send anything else, and docs/disclosure.md lists it."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from base.arrays import Json
from strategies.engine.contract import Job, Shapes

JOB_SIZES: dict[str, Callable[[Job], int]] = {
    "inputs": lambda job: job.schema.width,
    "parameters": lambda job: job.model.size,
    "classes": lambda job: job.model.classes or 1,
}


@dataclass(frozen=True)
class Outputs:
    """The arrays and the note that a step may send.

    Each field is a list such as `loss, gradient[parameters] if derivatives`.
    A size is a number, an option of the request, the length of one of its shared arrays, or one of
    `JOB_SIZES`. `if` names an option, and `head.{models}` stands for `head.0`, `head.1` and so on.
    """

    own: str = ""
    """Arrays that the server gets from each site."""
    sums: str = ""
    """Arrays of which it gets only a node's total."""
    note: str = ""
    """The keys of the JSON that it gets from each site: `columns.*.rows`."""
    reveals: str = ""
    """What these outputs can disclose, in prose."""

    def shapes(self, job: Job, given: Mapping[str, Any]) -> tuple[Shapes, Shapes]:
        """Return the shapes of the `own` arrays and of the `sums`, for a request's contents."""

        def size(name: str) -> int:
            if name not in given:
                return int(name) if name.isdecimal() else JOB_SIZES[name](job)
            return len(given[name]) if getattr(given[name], "ndim", 0) else int(given[name])

        def listed(fields: str) -> Shapes:
            shapes: dict[str, tuple[int, ...]] = {}
            for name, copies, sizes, option in parsed(fields):
                if not option or given.get(option):
                    names = [f"{name}{at}" for at in range(size(copies))] if copies else [name]
                    shapes |= dict.fromkeys(names, tuple(map(size, re.findall(r"\w+", sizes))))
            return shapes

        return listed(self.own), listed(self.sums)

    def undeclared_keys(self, note: Any, tree: Json | None = None) -> Iterator[str]:
        """Yield the keys of a note that are not declared, or a remark if it is no dict."""
        if isinstance(note, dict):
            tree = self._tree if tree is None else tree
            for key, item in note.items():
                if (branch := tree.get(key, tree.get("*"))) is None:
                    yield key
                elif isinstance(item, (dict, list)):
                    yield from self.undeclared_keys(item, branch)
        elif tree is None and note is not None:
            yield "a bare value"
        elif isinstance(note, list):
            yield from (key for item in note for key in self.undeclared_keys(item, tree))

    @cached_property
    def _tree(self) -> Json:
        tree: Json = {}
        for path, *_ in parsed(self.note):
            branch = tree
            for key in path.split("."):
                branch = branch.setdefault(key, {})
        return tree


@cache
def parsed(fields: str) -> list[tuple[str, str, str, str]]:
    """Return each field's name, the number of its copies, its sizes, and the option for it."""
    return re.findall(r"([\w.*]+)(?:{(\w+)})?(?:\[(.*?)\])?(?: if (\w+))?", fields)
