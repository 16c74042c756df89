"""HTML from parts. A plain `str` is always escaped, so users' text stays text."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import TypeAlias

from base.errors import count
from server_app.report.formatting import figure


class Html(str):
    """Text that is already markup."""

    __slots__ = ()


Content: TypeAlias = "str | Iterable[Content] | None"
Cell: TypeAlias = str | float | None

#: A table with more rows scrolls, and can be filtered.
LONG = 25


def joined(content: Content) -> Html:
    if isinstance(content, str):
        return content if isinstance(content, Html) else Html(escape(content))
    return Html("".join(map(joined, content or ())))


def tag(name: str, *content: Content, **attributes: object) -> Html:
    """`name` may end in a class, as in `p.note`. In an attribute's name, `_` is `-`."""
    name, _, style = name.partition(".")
    pairs = {"class": style} | attributes if style else attributes
    said = "".join(f' {key.replace("_", "-")}="{_value(x)}"' for key, x in pairs.items())
    return Html(f"<{name}{said}>{joined(content)}</{name}>")


def _value(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else escape(str(value))


def section(title: str, *content: Content) -> Html:
    """A section with nothing to show is left out."""
    body = joined(content)
    return tag("section", tag("h2", title), body) if body else Html()


def note(*content: Content) -> Html:
    return tag("p.note", *content)


def folded(title: str, *content: Content) -> Html:
    return tag("details", tag("summary", title), *content)


def table(
    header: Sequence[str], rows: Iterable[Sequence[Cell]], words: int = 1, chosen: int | None = None
) -> Html:
    """The first `words` columns are text, and the others figures. One row may be `chosen`."""

    def line(kind: str, cells: Sequence[Cell]) -> Html:
        texts = (x if isinstance(x, str) else figure(x) for x in cells)
        return joined(tag(kind + ".w" * (at < words), x) for at, x in enumerate(texts))

    body = [tag("tr" + ".chosen" * (at == chosen), line("td", x)) for at, x in enumerate(rows)]
    whole = tag("table", tag("thead", tag("tr", line("th", header))), tag("tbody", body))
    if len(body) <= LONG:
        return tag("div.wide", whole)
    hint = f"Filter {count(len(body), 'row')}"
    search = Html(f'<input type="search" placeholder="{hint}" aria-label="{hint}">')
    return tag("div", search, tag("div.long", whole))
